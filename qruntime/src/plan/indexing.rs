//! Picking by index.

use std::sync::Arc;

use qgraph::ops::position;
use qkernels::{Code, Dequantizer};

use super::builder::{Builder, View};
use super::floats_mut;
use crate::Result;
use crate::layout::row_major;
use crate::program::{Kernel, Layer};

impl Builder<'_> {
    pub(super) fn gather(
        &mut self,
        layer: &Layer,
        axis: usize,
        grids: Option<Arc<[Dequantizer]>>,
    ) -> Result<View> {
        let (table, flip) = match self.signed_constant(layer.inputs[0]) {
            Some(table) => (table, i8::ZERO_BYTE),
            None => {
                let order = self.view(layer.inputs[0])?.layout.order();
                (self.dense(layer.inputs[0], &order)?, 0)
            }
        };
        let rank = self.shape(layer.inputs[1])?.len();
        let indices = self.dense(layer.inputs[1], &row_major(rank))?;
        // The result lies as the table does, with the indices' axes in the place of one.
        let order = table.layout.order();
        let renumbered = order.iter().flat_map(|&old| match old.cmp(&axis) {
            std::cmp::Ordering::Less => old..old + 1,
            std::cmp::Ordering::Equal => axis..axis + rank,
            std::cmp::Ordering::Greater => old + rank - 1..old + rank,
        });
        let result = self.result(layer, &renumbered.collect::<Vec<_>>())?;
        let inside = order.iter().skip_while(|&&old| old != axis).skip(1);
        let inner: usize = inside.map(|&old| table.shape()[old]).product();
        let [from, to] = [&table, &result].map(|view| inner * view.dtype.size());
        let (len, count, dtype) = (table.shape()[axis], indices.layout.len(), indices.dtype);
        self.try_step(
            "gather",
            [&table, &indices],
            &result,
            move |[table, indices], y, _| {
                for (outer, y) in y.chunks_mut(count * to).enumerate() {
                    for (number, y) in y.chunks_mut(to).enumerate() {
                        let position =
                            position(indices, dtype, number, len).map_err(|it| it.to_string())?;
                        let entry = &table[(outer * len + position) * from..][..from];
                        if let Some(grids) = &grids {
                            let grid = grids[position];
                            for (y, code) in floats_mut(y).iter_mut().zip(entry) {
                                *y = grid.dequantize(code ^ flip);
                            }
                        } else {
                            y.iter_mut()
                                .zip(entry)
                                .for_each(|(y, byte)| *y = byte ^ flip);
                        }
                    }
                }
                Ok(())
            },
        );
        Ok(result)
    }

    pub(super) fn filters(
        &mut self,
        layer: &Layer,
        kernel: Kernel,
        grids: Arc<[Dequantizer]>,
    ) -> Result<View> {
        let rank = self.shape(layer.inputs[0])?.len();
        let indices = self.dense(layer.inputs[0], &row_major(rank))?;
        let result = self.result(layer, &row_major(rank + 1))?;
        let (width, dtype) = (result.shape()[rank], indices.dtype);
        let pick = move |[indices]: [&[u8]; 1], y: &mut [u8], _: &mut dyn qkernels::Workers| {
            for (number, row) in floats_mut(y).chunks_mut(width).enumerate() {
                let position =
                    position(indices, dtype, number, grids.len()).map_err(|it| it.to_string())?;
                kernel.read_filter(position, row);
                let scale = grids[position].scale;
                row.iter_mut().for_each(|weight| *weight *= scale);
            }
            Ok(())
        };
        self.try_step("gather packed", [&indices], &result, pick);
        Ok(result)
    }
}
