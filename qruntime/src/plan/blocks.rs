//! Steps on weights in blocks.

use std::sync::Arc;

use qgraph::ops::position;
use qkernels::{BlockKernel, Workers};

use super::builder::{Builder, View};
use super::{floats, floats_mut};
use crate::layout::row_major;
use crate::program::{BlockWeight, Layer};
use crate::{Error, Result};

impl Builder<'_> {
    pub(super) fn block_linear(&mut self, layer: &Layer, weight: &BlockWeight) -> Result<View> {
        let (kernel, operands, result) = self.on_blocks(layer, weight)?;
        let name = kernel.name();
        let compute = move |x: &[&[u8]], y: &mut [u8], workers: &mut dyn Workers| {
            let bias = x.get(1).map_or(&[][..], |bias| floats(bias));
            kernel.multiply(floats(x[0]), bias, floats_mut(y), workers);
            Ok(())
        };
        self.add_step(name, &Vec::from_iter(&operands), &result, Box::new(compute));
        self.count_products(&result, weight.blocks.depth, true);
        Ok(result)
    }

    pub(super) fn block_gather(&mut self, layer: &Layer, weight: &BlockWeight) -> Result<View> {
        let (kernel, operands, result) = self.on_blocks(layer, weight)?;
        let (rows, depth, dtype) = (weight.rows, weight.blocks.depth, operands[0].dtype);
        self.try_step("gather", [&operands[0]], &result, move |[indices], y, _| {
            for (number, y) in floats_mut(y).chunks_mut(depth).enumerate() {
                let row = position(indices, dtype, number, rows).map_err(|it| it.to_string())?;
                kernel.row(row, y);
            }
            Ok(())
        });
        Ok(result)
    }

    /// The kernel, the operands and room for the result, all row-major.
    fn on_blocks(
        &mut self,
        layer: &Layer,
        weight: &BlockWeight,
    ) -> Result<(Arc<dyn BlockKernel>, Vec<View>, View)> {
        let kernel = (weight.kernel(self.target)).map_err(|it| Error::layer(&layer.path, it))?;
        let mut operands = Vec::new();
        for &slot in &layer.inputs {
            operands.push(self.dense(slot, &row_major(self.shape(slot)?.len()))?);
        }
        let result = self.result(layer, &row_major(self.shape(layer.output)?.len()))?;
        Ok((kernel, operands, result))
    }
}
