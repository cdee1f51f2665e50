//! A few of the samples, picked by their content, so that order and sharding do not matter.

use std::collections::BTreeMap;

use qgraph::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::feed::Round;
use crate::Result;

/// The model's inputs for the runs whose hashes are greatest, and so are held out. By default it has room for none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Exemplars {
    room: usize,
    by_hash: BTreeMap<u64, StoredRun>,
}

/// The inputs of one run.
pub(crate) struct Exemplar {
    pub inputs: Vec<Tensor>,
    pub samples: usize,
}

type StoredRun = (Vec<StoredTensor>, usize);

type StoredTensor = (DType, Vec<usize>, Vec<u8>);

impl Exemplars {
    pub(crate) fn with_room(room: usize) -> Self {
        Self {
            room,
            ..Self::default()
        }
    }

    pub(crate) fn offer(&mut self, fingerprint: u64, inputs: &[Tensor], round: &Round) {
        if self.room > 0 {
            let stored = |t: &Tensor| (t.dtype(), t.shape().to_vec(), t.bytes().to_vec());
            self.insert(
                fingerprint,
                (
                    inputs.iter().map(stored).collect(),
                    round.batch.labels.len(),
                ),
            );
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (&hash, run) in &other.by_hash {
            self.insert(hash, run.clone());
        }
    }

    pub(crate) fn runs(&self) -> Result<Vec<Exemplar>> {
        let tensor = |(dtype, shape, bytes): &StoredTensor| {
            Ok(Tensor::from_le_bytes(*dtype, shape.clone(), bytes)?)
        };
        let run = |&(ref inputs, samples): &StoredRun| {
            let inputs = inputs.iter().map(tensor).collect::<Result<_>>()?;
            Ok(Exemplar { inputs, samples })
        };
        self.by_hash.values().rev().map(run).collect()
    }

    fn insert(&mut self, hash: u64, run: StoredRun) {
        self.by_hash.insert(hash, run);
        if self.by_hash.len() > self.room {
            self.by_hash.pop_first();
        }
    }
}
