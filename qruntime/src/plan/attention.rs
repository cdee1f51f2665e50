//! The step for two products and the softmax between them.

use std::ops::Range;
use std::sync::OnceLock;

use qkernels::float::Binary;
use qkernels::{Attention, Backend, LARGEST_SCORE, MatMul, Operands, Weighing, Workers};

use super::builder::{Builder, View};
use super::links::{Linker, Stage};
use super::matmul::Product;
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{Layout, row_major};
use crate::padding::{CLOSED, OPEN};
use crate::program::{self, Layer};

/// What the scores may be multiplied by on their way to the mask.
const LARGEST_GAIN: f32 = -OPEN / 10.0 / LARGEST_SCORE;

/// A mask that is the last stage before the softmax, and that only scalar factors precede.
struct Mask {
    /// Its place among the operands.
    operand: usize,
    /// Where its own rows start, and which of those each row of the scores has.
    starts: Layout,
    rows: Layout,
    /// Unless it is added: the condition under which a score stays, and the scalar operand that otherwise replaces it.
    selection: Option<(bool, usize)>,
    factors: Vec<(Binary, usize)>,
}

impl Mask {
    fn of(stages: &[Stage], linker: &Linker) -> Option<Self> {
        let scalar =
            |operand: usize| (linker.operands[operand].layout.span() == 1).then_some(operand);
        let [scalings @ .., masking, Stage::Softmax(form, _)] = stages else {
            return None;
        };
        let (operand, selection) = match *masking {
            Stage::Binary(Binary::Add, _, [None, Some(mask)] | [Some(mask), None]) => (mask, None),
            Stage::Where(_, [Some(mask), None, Some(fill)]) => (mask, Some((true, scalar(fill)?))),
            Stage::Where(_, [Some(mask), Some(fill), None]) => (mask, Some((false, scalar(fill)?))),
            _ => return None,
        };
        let factor = |stage: &Stage| match *stage {
            Stage::Binary(op @ (Binary::Mul | Binary::Div), _, [None, Some(factor)])
            | Stage::Binary(op @ Binary::Mul, _, [Some(factor), None]) => {
                Some((op, scalar(factor)?))
            }
            _ => None,
        };
        let layout = linker.operands[operand].layout.broadcast(&linker.shape);
        let factors = scalings.iter().map(factor).collect::<Option<_>>()?;
        let fits = layout.strides.last() == Some(&1) && *form != qkernels::float::Softmax::Log;
        let order = row_major(layout.rank() - 1);
        let mut starts = layout.permuted(&order);
        for (len, _) in starts
            .shape
            .iter_mut()
            .zip(&starts.strides)
            .filter(|(_, stride)| **stride == 0)
        {
            *len = 1;
        }
        let rows = Layout::dense(&starts.shape, &order).broadcast(&linker.shape[..order.len()]);
        fits.then_some(Self {
            operand,
            starts,
            rows,
            selection,
            factors,
        })
    }

    /// For each of its own rows, the keys that may have any weight.
    fn open_keys(&self, operands: &[&[u8]], keys: usize) -> Vec<Range<usize>> {
        let entries = operands[self.operand];
        let open = |start: usize| match self.selection {
            None => open_range(
                &floats(entries)[start..][..keys],
                |x| x <= CLOSED,
                |x| x >= OPEN,
            ),
            Some((stays, _)) => {
                let is_open = |condition: u8| (condition != 0) == stays;
                open_range(&entries[start..][..keys], |x| !is_open(x), is_open)
            }
        };
        Vec::from_iter(
            (0..self.starts.len()).map(|row| open(self.starts.offset(row)).unwrap_or(0..keys)),
        )
    }

    /// Whether its scalars leave a closed key no weight.
    fn closes(&self, operands: &[&[u8]]) -> bool {
        let scalar = |operand: usize| floats(operands[operand])[0];
        let gain = |&(op, factor): &(Binary, usize)| op.apply(1.0, scalar(factor)).abs().max(1.0);
        self.factors
            .iter()
            .all(|&(_, factor)| scalar(factor).is_finite())
            && self.factors.iter().map(gain).product::<f32>() <= LARGEST_GAIN
            && self
                .selection
                .is_none_or(|(_, fill)| scalar(fill) <= CLOSED)
    }
}

/// A range that holds all of `row` that is not closed, unless none of it is open.
fn open_range<T: Copy>(
    row: &[T],
    is_closed: impl Fn(T) -> bool,
    is_open: impl Fn(T) -> bool,
) -> Option<Range<usize>> {
    const RUN: usize = 32;
    let matters = |run: &[T]| !run.iter().fold(true, |all, &entry| all & is_closed(entry));
    let start = RUN * row.chunks(RUN).position(matters)?;
    let end = row
        .len()
        .min(RUN * (row.chunks(RUN).rposition(matters)? + 1));
    row[start..end]
        .iter()
        .any(|&entry| is_open(entry))
        .then_some(start..end)
}

/// The stages, with the operands of one run.
struct Weights<'a> {
    backend: &'a dyn Backend,
    stages: &'a [Stage],
    mask: Option<&'a Mask>,
    operands: &'a [&'a [u8]],
    keys: usize,
    open: OnceLock<Vec<Range<usize>>>,
}

impl Weighing for Weights<'_> {
    fn has_mask(&self) -> bool {
        self.mask.is_some_and(|mask| mask.closes(self.operands))
    }

    fn open_keys(&self, rows: Range<usize>) -> Range<usize> {
        let hull = self.mask.and_then(|mask| {
            let open = self
                .open
                .get_or_init(|| mask.open_keys(self.operands, self.keys));
            let ranges = rows.map(|row| open[mask.rows.offset(row)].clone());
            ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        });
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
        let scores = MatMul {
            interleaved: false,
            ..Product::new([&q.layout, &k.layout], &shape, scoring).matmul
        };
        let Product {
            matmul: values,
            order,
            ..
        } = Product::new([&weights, &v.layout], &self.shape(layer.output)?, summing);

        let mut linker = Linker::new(shape, weights.rank() - 1, Some(attention.scores));
        let stages = linker.stages(self, &attention.links)?;
        let (mask, backend, result) = (
            Mask::of(&stages, &linker),
            self.backend(),
            self.result(layer, &order)?,
        );
        let run = move |operands: &[&[u8]], y: &mut [u8], workers: &mut dyn Workers| {
            let weighing = &Weights {
                backend: &*backend,
                stages: &stages,
                mask: mask.as_ref(),
                operands: &operands[3..],
                keys: scores.columns,
                open: OnceLock::new(),
            };
            let matrices = [0, 1, 2].map(|at| floats(operands[at]));
            backend.attention(
                &Attention {
                    scores,
                    values,
                    weighing,
                },
                matrices,
                floats_mut(y),
                workers,
            );
            Ok(())
        };
        let is_integer = attention.operands != [Operands::Floats; 2];
        let operands = Vec::from_iter([&q, &k, &v].into_iter().chain(&linker.operands));
        self.add_step(
            if is_integer {
                "attention words"
            } else {
                "attention"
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
