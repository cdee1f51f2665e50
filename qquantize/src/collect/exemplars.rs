//! A few of the samples, picked by their content, so that order and sharding do not matter.

use std::collections::BTreeMap;

use qgraph::{DType, Tensor};
use serde::{Deserialize, Serialize};

use crate::Result;

/// The model's inputs for the runs whose hashes are least. By default it has room for none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Exemplars {
    room: usize,
    by_hash: BTreeMap<u64, Vec<StoredTensor>>,
}

type StoredTensor = (DType, Vec<usize>, Vec<u8>);

impl Exemplars {
    pub(crate) fn with_room(room: usize) -> Self {
        Self {
            room,
            ..Self::default()
        }
    }

    pub(crate) fn offer(&mut self, fingerprint: u64, inputs: &[Tensor]) {
        if self.room > 0 {
            let stored = |t: &Tensor| (t.dtype(), t.shape().to_vec(), t.bytes().to_vec());
            self.insert(fingerprint, inputs.iter().map(stored).collect());
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (&hash, inputs) in &other.by_hash {
            self.insert(hash, inputs.clone());
        }
    }

    pub(crate) fn inputs(&self) -> Result<Vec<Vec<Tensor>>> {
        let tensor = |(dtype, shape, bytes): &StoredTensor| {
            Ok(Tensor::from_le_bytes(*dtype, shape.clone(), bytes)?)
        };
        let runs = self.by_hash.values();
        runs.map(|inputs| inputs.iter().map(tensor).collect())
            .collect()
    }

    fn insert(&mut self, hash: u64, inputs: Vec<StoredTensor>) {
        self.by_hash.insert(hash, inputs);
        if self.by_hash.len() > self.room {
            self.by_hash.pop_last();
        }
    }
}
