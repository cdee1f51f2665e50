//! Weights in blocks. Each is packed once, for all the layers and embeddings that read it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use qgraph::{Blocks, Data, Op, Tensor};
use qkernels::BlockKernel;

use super::{Kind, Program};
use crate::options::Target;
use crate::pool::lock;

pub(crate) struct BlockWeight {
    pub blocks: Blocks,
    pub rows: usize,
    form: Mutex<Form>,
}

enum Form {
    Stored(Tensor),
    Packed(Arc<dyn BlockKernel>),
}

impl BlockWeight {
    /// Packs it unless that is done, and lets go of the graph's copy.
    pub fn kernel(&self, target: &Target) -> Result<Arc<dyn BlockKernel>, qkernels::Error> {
        let mut form = lock(&self.form);
        let bytes = match &mut *form {
            Form::Packed(kernel) => return Ok(Arc::clone(kernel)),
            Form::Stored(stored) if stored.is_shared() => stored.bytes().into(),
            Form::Stored(stored) => {
                match std::mem::replace(stored, Tensor::scalar(0u8)).into_data() {
                    Data::U8(bytes) => bytes.into(),
                    _ => return Err(qkernels::Error::Invalid("blocks must be bytes")),
                }
            }
        };
        let kernel = Arc::from(target.backend.blocks(self.blocks, bytes)?);
        *form = Form::Packed(Arc::clone(&kernel));
        Ok(kernel)
    }
}

/// Moves each constant weight into the layers that read it.
pub(super) fn adopt(program: &mut Program) {
    let mut weights: BTreeMap<_, Vec<Arc<BlockWeight>>> = BTreeMap::new();
    for layer in &mut program.layers {
        if let Kind::Generic(op) = &layer.kind
            && let Some((position, blocks)) = op.blocks()
            && let Some(stored) = &program.slots[layer.inputs[position]].constant
        {
            let known = weights.entry(layer.inputs.remove(position)).or_default();
            let alike = known.iter().find(|it| it.blocks == blocks).cloned();
            let weight = alike.unwrap_or_else(|| {
                let (rows, form) = (stored.shape()[0], Form::Stored(stored.clone()).into());
                known.push(Arc::new(BlockWeight { blocks, rows, form }));
                Arc::clone(&known[known.len() - 1])
            });
            layer.kind = match op {
                Op::BlockLinear(_) => Kind::BlockLinear(weight),
                _ => Kind::BlockGather(weight),
            };
        }
    }
}
