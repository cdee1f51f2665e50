//! The float model's outputs for the first samples, so that later passes need not run it again.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use qgraph::{Graph, Tensor};

/// Enough for the usual hundred samples of a classifier, and too little to matter to memory.
const MOST_ANSWERS: usize = 128;
const BYTES_OF_ANY_MODEL: usize = 4 << 20;
/// A large model is slow to run again, and has room in proportion to its weights.
const BYTES_PER_WEIGHT_BYTE: usize = 2;
/// Beyond this, the weights and their copies need the memory.
const MOST_BYTES: usize = 1 << 30;

/// By the fingerprint of the inputs. By default it has room for none.
#[derive(Default)]
pub struct Answers {
    room: usize,
    known: Mutex<BTreeMap<u64, Vec<Tensor>>>,
}

impl Answers {
    /// With as much room as suits this model.
    pub fn of(graph: &Graph) -> Self {
        let weights = graph.values().iter().filter_map(|it| it.constant.as_ref());
        Self {
            room: MOST_BYTES.min(BYTES_OF_ANY_MODEL + BYTES_PER_WEIGHT_BYTE * bytes(weights)),
            ..Self::default()
        }
    }

    pub(crate) fn get(&self, fingerprint: u64) -> Option<Vec<Tensor>> {
        self.known().get(&fingerprint).cloned()
    }

    pub(crate) fn offer(&self, fingerprint: u64, outputs: &[Tensor]) {
        let mut known = self.known();
        if known.len() < MOST_ANSWERS && bytes(known.values().flatten().chain(outputs)) <= self.room
        {
            known.insert(fingerprint, outputs.to_vec());
        }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<u64, Vec<Tensor>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bytes<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> usize {
    tensors.map(|tensor| tensor.bytes().len()).sum()
}
