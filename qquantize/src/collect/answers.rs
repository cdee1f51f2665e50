//! The float model's outputs for the first samples, so that later passes need not run it again.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use qgraph::Tensor;

/// Enough for the usual hundred samples of a classifier, and too little to matter to memory.
const MOST_ANSWERS: usize = 128;
const MOST_BYTES: usize = 4 << 20;

/// By the fingerprint of the inputs.
#[derive(Default)]
pub struct Answers(Mutex<BTreeMap<u64, Vec<Tensor>>>);

impl Answers {
    pub(crate) fn get(&self, fingerprint: u64) -> Option<Vec<Tensor>> {
        self.known().get(&fingerprint).cloned()
    }

    pub(crate) fn offer(&self, fingerprint: u64, outputs: &[Tensor]) {
        let bytes: usize = outputs.iter().map(|output| output.bytes().len()).sum();
        let mut known = self.known();
        if known.len() < MOST_ANSWERS && bytes <= MOST_BYTES / MOST_ANSWERS {
            known.insert(fingerprint, outputs.to_vec());
        }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<u64, Vec<Tensor>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
