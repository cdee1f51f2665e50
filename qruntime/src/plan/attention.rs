//! The step for two products and the softmax between them.

use std::ops::Range;

use qkernels::{Attention, Backend, MatMul, Operands, Weighing, Workers};

use super::builder::{Builder, View};
use super::links::{Linker, Stage};
use super::mask::Mask;
use super::matmul::Product;
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{Layout, row_major};
use crate::program::{self, Layer};

/// The stages, with the operands of one run.
struct Weights<'a> {
    backend: &'a dyn Backend,
    stages: &'a [Stage],
    mask: Option<&'a Mask>,
    operands: &'a [&'a [u8]],
    keys: usize,
    /// What the mask's scan gave.
    open: &'a [u8],
}

impl Weighing for Weights<'_> {
    fn has_mask(&self) -> bool {
        self.mask.is_some_and(|mask| mask.closes(self.operands))
    }

    fn open_keys(&self, rows: Range<usize>) -> Range<usize> {
        let hull = self.mask.and_then(|mask| mask.open_keys(self.open, rows));
        hull.unwrap_or(0..self.keys)
    }

    fn weigh(&self, first_row: usize, keys: Range<usize>, scores: &mut [f32], spare: &mut [f32]) {
        let (vectors, len) = (self.backend.vectors(), keys.len());
        // Only whole rows are neighbours in the other operands too.
        let rows = if len == self.keys {
            spare.len() / len
        } else {
            1
        };
        for (row, scores) in (first_row..)
            .step_by(rows)
            .zip(scores.chunks_mut(rows * len))
        {
            let (mut next, mut block) = (&mut spare[..scores.len()], scores);
            for stage in self.stages {
                stage.run(
                    vectors,
                    self.operands,
                    [row * self.keys + keys.start, len],
                    block,
                    next,
                );
                std::mem::swap(&mut block, &mut next);
            }
            if self.stages.len() % 2 == 1 {
                next.copy_from_slice(block);
            }
        }
    }
}

impl Builder<'_> {
    pub(super) fn attention(
        &mut self,
        layer: &Layer,
        attention: &program::Attention,
    ) -> Result<View> {
        let [q, k, v] = [
            self.view(layer.inputs[0])?,
            self.view(layer.inputs[1])?,
            self.view(layer.inputs[2])?,
        ];
        let (shape, [scoring, summing]) = (self.shape(attention.scores)?, attention.operands);
        let weights = Layout::dense(&shape, &row_major(shape.len()));
        let (result, group) = (self.shape(layer.output)?, attention.group);
        let [keys, values] = match (group, &shape[..], &result[..]) {
            // A cache has a layout of its own. As if the heads lay side by side, which the next layer wants of the result.
            (Some(_), &[samples, heads, _, keys], &[.., width]) => [
                Layout::dense(
                    &[samples, heads, q.shape()[q.layout.rank() - 1], keys],
                    &row_major(4),
                ),
                Layout::dense(&[samples, heads, keys, width], &[0, 2, 1, 3]),
            ],
            _ => [k.layout.clone(), v.layout.clone()],
        };
        let scores = MatMul {
            interleaved: false,
            ..Product::new([&q.layout, &keys], &shape, scoring).matmul
        };
        let Product {
            matmul: values,
            order,
            ..
        } = Product::new([&weights, &values], &result, summing);

        let mut linker = Linker::new(shape, weights.rank() - 1, Some(attention.scores));
        let stages = linker.stages(self, &attention.links)?;
        let (mask, linked) = (Mask::of(&stages, &linker), linker.operands.len());
        let open = mask.as_ref().map(|mask| mask.scan(self, &linker));
        let (backend, result) = (self.backend(), self.result(layer, &order)?);
        let run = move |operands: &[&[u8]], y: &mut [u8], workers: &mut dyn Workers| {
            let weighing = &Weights {
                backend: &*backend,
                stages: &stages,
                mask: mask.as_ref(),
                operands: &operands[3..],
                keys: scores.columns,
                open: operands.get(3 + linked).copied().unwrap_or_default(),
            };
            let (attention, y) = (
                &Attention {
                    scores,
                    values,
                    weighing,
                },
                floats_mut(y),
            );
            match group {
                Some(group) => {
                    let (queries, caches) =
                        ((floats(operands[0]), group), [operands[1], operands[2]]);
                    backend.attention_over_caches(attention, queries, caches, y, workers);
                }
                None => backend.attention(
                    attention,
                    [0, 1, 2].map(|at| floats(operands[at])),
                    y,
                    workers,
                ),
            }
            Ok(())
        };
        let is_integer = attention.operands != [Operands::Floats; 2];
        let operands = Vec::from_iter(
            [&q, &k, &v]
                .into_iter()
                .chain(&linker.operands)
                .chain(&open),
        );
        self.add_step(
            match (group, is_integer) {
                (Some(_), _) => "attention over a cache",
                (None, true) => "attention words",
                (None, false) => "attention",
            },
            &operands,
            &result,
            Box::new(run),
        );
        self.count_products(
            &result,
            values.depth + scores.depth * scores.columns / values.columns,
            is_integer,
        );
        Ok(result)
    }
}
