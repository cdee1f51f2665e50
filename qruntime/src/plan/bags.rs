//! Embedding bags.

use std::sync::Arc;

use qgraph::DType;
use qgraph::ops::position;
use qkernels::float::{Bag, Sums};
use qkernels::{Code, Dequantizer, Workers};

use super::builder::{Builder, View};
use super::{floats, floats_mut, in_parts};
use crate::Result;
use crate::layout::row_major;
use crate::program::{BagSum, Layer};

/// What `indices` stand for on an axis of `len`.
fn positions(indices: &[u8], dtype: DType, len: usize) -> Result<Vec<usize>, String> {
    let all = (0..indices.len() / dtype.size()).map(|number| position(indices, dtype, number, len));
    all.collect::<Result<_, _>>()
        .map_err(|error| error.to_string())
}

impl Builder<'_> {
    pub(super) fn bags(
        &mut self,
        layer: &Layer,
        grids: Arc<[Dequantizer]>,
        sum: BagSum,
    ) -> Result<View> {
        let signed = self.signed_constant(layer.inputs[0]);
        let flip = signed.as_ref().map_or(0, |_| i8::ZERO_BYTE);
        let mut operands = Vec::from_iter(signed);
        for &slot in &layer.inputs[operands.len()..] {
            operands.push(self.dense(slot, &row_major(self.shape(slot)?.len()))?);
        }
        let result = self.result(layer, &row_major(self.shape(layer.output)?.len()))?;
        let (backend, dtypes) = (
            self.backend(),
            Vec::from_iter(operands.iter().map(|view| view.dtype)),
        );
        let (width, length) = (
            operands[0].shape()[1],
            operands[1].shape().last().copied().unwrap_or(1),
        );
        let compute = move |x: &[&[u8]], y: &mut [u8], workers: &mut dyn Workers| {
            let rows = positions(x[1], dtypes[1], grids.len())?;
            let weights = x
                .get(if sum == BagSum::Scatter { 4 } else { 2 })
                .map_or(&[][..], |it| floats(it));
            let add = |first: usize, len: usize, sums: Sums<'_>| {
                let (rows, weights) = (
                    &rows[first..][..len],
                    weights.get(first..).unwrap_or_default(),
                );
                backend.vectors().add_bag(
                    &Bag {
                        table: x[0],
                        flip,
                        grids: &grids,
                        rows,
                        weights,
                    },
                    sums,
                );
            };
            if sum == BagSum::Scatter {
                y.copy_from_slice(x[2]);
                let (y, mut first) = (floats_mut(y), 0);
                for run in positions(x[3], dtypes[3], y.len() / width)?.chunk_by(PartialEq::eq) {
                    add(
                        first,
                        run.len(),
                        Sums::Single(&mut y[run[0] * width..][..width]),
                    );
                    first += run.len();
                }
                return Ok(());
            }
            let divisor = if sum == BagSum::Mean {
                length as f64
            } else {
                1.0
            };
            in_parts(workers, y, width, length, |first, part: &mut [f32]| {
                let mut sums = vec![0.0; width];
                for (bag, y) in (first..).zip(part.chunks_mut(width)) {
                    add(bag * length, length, Sums::Double(&mut sums));
                    for (y, sum) in y.iter_mut().zip(&mut sums) {
                        *y = (std::mem::take(sum) / divisor) as f32;
                    }
                }
            });
            Ok(())
        };
        self.add_step(
            "bags",
            &Vec::from_iter(&operands),
            &result,
            Box::new(compute),
        );
        Ok(result)
    }
}
