//! What one sequence has left behind, and the memory of its calls.

use std::sync::Arc;

use qgraph::{DType, Tensor};

use super::Signature;
use super::stepping::Stepping;
use crate::arena::Arena;
use crate::plan::Plan;
use crate::{Input, Result};

/// One sequence's state: caches, recurrent values, and the last call's outputs.
///
/// It belongs to the session that made it. A clone goes on by itself, and shares what came of the fixed inputs.
#[derive(Clone)]
pub struct State {
    pub(super) owner: Arc<Stepping>,
    /// The fixed inputs, and what follows from them.
    pub(super) fixed: Arc<[Fixed]>,
    /// Empty until the first call.
    pub(super) carried: Vec<Buffer>,
    /// Those that the caller sees, and then the next of each carried value that is not written in place.
    pub(super) outputs: Vec<Buffer>,
    pub(super) position: usize,
    /// At least the positions so far.
    pub(super) capacity: usize,
    /// The shapes of the last call's inputs, and their plan unless sizes depend on the data.
    pub(super) shapes: Signature,
    pub(super) plan: Option<Arc<Plan>>,
    pub(super) lists: Lists,
}

pub(super) enum Fixed {
    Tensor(Tensor),
    Cache(Buffer),
}

impl Fixed {
    pub fn as_input(&self) -> Input<'_> {
        match self {
            Self::Tensor(tensor) => tensor.into(),
            Self::Cache(cache) => cache.as_input(),
        }
    }
}

/// Empty between calls. They are kept for their memory.
#[derive(Default)]
pub(super) struct Lists {
    pub inputs: Vec<&'static [u8]>,
    pub outputs: Vec<&'static mut [u8]>,
}

impl Clone for Lists {
    fn clone(&self) -> Self {
        Self {
            inputs: Vec::with_capacity(self.inputs.capacity()),
            outputs: Vec::with_capacity(self.outputs.capacity()),
        }
    }
}

/// The memory of `list`, emptied, for references that live otherwise.
pub(super) fn recycled<T, U>(list: Vec<T>) -> Vec<U> {
    list.into_iter().filter_map(|_| None).collect()
}

/// A tensor, or a cache that stands for one of this shape.
pub(super) struct Buffer {
    dtype: DType,
    pub shape: Vec<usize>,
    len: usize,
    memory: Arena,
}

impl Buffer {
    pub fn empty() -> Self {
        Self {
            dtype: DType::U8,
            shape: vec![0],
            len: 0,
            memory: Arena::default(),
        }
    }

    pub fn zeros(dtype: DType, shape: &[usize], len: usize) -> Result<Self> {
        let mut buffer = Self::empty();
        buffer.reuse(dtype, shape, len).map(|()| buffer)
    }

    /// Makes it another tensor, whose elements are yet to be written.
    pub fn reuse(&mut self, dtype: DType, shape: &[usize], len: usize) -> Result<()> {
        self.len = 0;
        self.memory.reserve(len)?;
        shape.clone_into(&mut self.shape);
        (self.dtype, self.len) = (dtype, len);
        Ok(())
    }

    /// The same with zeros after each of so many equal runs of its bytes.
    pub fn padded(&self, runs: usize, shape: &[usize], len: usize) -> Result<Self> {
        let mut larger = Self::zeros(self.dtype, shape, len)?;
        if self.len > 0 {
            let old = self.as_input().bytes.chunks(self.len / runs);
            for (new, old) in larger.bytes().chunks_mut(len / runs).zip(old) {
                new[..old.len()].copy_from_slice(old);
            }
        }
        Ok(larger)
    }

    pub fn as_input(&self) -> Input<'_> {
        Input {
            dtype: self.dtype,
            shape: &self.shape,
            bytes: self.memory.start(self.len),
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory.bytes()[..self.len]
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self {
            shape: self.shape.clone(),
            memory: Arena::holding(self.as_input().bytes),
            ..*self
        }
    }
}

impl State {
    /// Goes back to the start of a sequence with the same fixed inputs. The memory is kept.
    pub fn reset(&mut self) {
        self.carried
            .iter_mut()
            .for_each(|value| value.bytes().fill(0));
        self.position = 0;
    }

    /// The positions so far, such as tokens; for a model without a context, the calls.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Has the next call make room for a sequence of this length, so that no later one has to. Otherwise a cache
    /// doubles when it is full.
    pub fn reserve(&mut self, positions: usize) {
        self.capacity = self.capacity.max(self.owner.capacity_for(positions));
    }

    /// One of the last call's outputs. Before the first call it is empty.
    ///
    /// # Panics
    /// If the model has no such output.
    pub fn output(&self, index: usize) -> Input<'_> {
        self.outputs[..self.owner.shown][index].as_input()
    }

    /// Copies of all of the last call's outputs.
    pub fn outputs(&self) -> Result<Vec<Tensor>> {
        (0..self.owner.shown)
            .map(|index| self.output(index).to_tensor())
            .collect()
    }
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("State")
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
