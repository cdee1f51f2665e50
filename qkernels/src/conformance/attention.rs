//! Cases of attention.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;

use super::dynamic::{strides, values};
use super::trial::{Cases, cases};
use crate::float::Softmax;
use crate::{Attention, MatMul, Operands, Reference, VectorKernels, Weighing};

/// Each query sees a run of keys, which moves with it.
struct Sliding {
    keys: usize,
    reach: usize,
    form: Softmax,
}

impl Sliding {
    fn open(&self, row: usize) -> Range<usize> {
        let last = 5 * row % self.keys;
        last.saturating_sub(self.reach)..last + 1
    }
}

impl Weighing for Sliding {
    fn has_mask(&self) -> bool {
        true
    }

    fn open_keys(&self, rows: Range<usize>) -> Range<usize> {
        let hull = rows
            .map(|row| self.open(row))
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        hull.expect("a block has rows")
    }

    fn weigh(&self, first_row: usize, keys: Range<usize>, scores: &mut [f32], spare: &mut [f32]) {
        for (row, scores) in (first_row..).zip(scores.chunks_mut(keys.len())) {
            for ((key, score), masked) in keys.clone().zip(&*scores).zip(&mut *spare) {
                *masked = score
                    + if self.open(row).contains(&key) {
                        0.0
                    } else {
                        f32::MIN
                    };
            }
            Reference.softmax(self.form, keys.len(), &spare[..keys.len()], scores);
        }
    }
}

pub(super) fn any() -> Cases {
    use Operands::{Floats, WeightedRows, Words};
    let layouts = [(); 3].map(|()| (proptest::bool::ANY, 0..3usize, proptest::bool::ANY));
    let sizes = (
        1..3usize,
        prop_oneof![3 => 0..12usize, 1 => 45..55usize],
        prop_oneof![0..70usize, 120..340usize],
        [0..20usize, 0..20usize],
    );
    let forms = select(&[[Floats; 2], [Words; 2], [Words, WeightedRows]][..]);
    let weighings = (
        select(&[20, 1000][..]),
        select(&[Softmax::Plain, Softmax::Exact][..]),
    );
    cases!(
        [
            sizes = sizes,
            layouts = layouts,
            forms = forms,
            weighing = weighings,
            rarity = select(&[0, 0, 0, 2000][..])
        ],
        move |trial| {
            let ((heads, queries, keys, [depth, width]), (reach, form)) = (sizes, weighing);
            let shapes = [[queries, depth], [depth, keys], [keys, width]];
            let [left, right, third] = [0, 1, 2].map(|at| strides(shapes[at], heads, layouts[at]));
            let scores = MatMul {
                batch: [1, heads],
                rows: queries,
                depth,
                columns: keys,
                left,
                right,
                interleaved: false,
                operands: forms[0],
            };
            let weights = strides([queries, keys], heads, (false, 0, false));
            let summed = MatMul {
                depth: keys,
                columns: width,
                left: weights,
                right: third,
                interleaved: trial.random.one_in(2),
                operands: forms[1],
                ..scores
            };
            let [q, k, v] = [left, right, third].map(|strides| {
                let operand = values(strides.batch[0], rarity, &mut trial.random);
                trial.place(operand)
            });
            let attention = Attention {
                scores,
                values: summed,
                weighing: &Sliding { keys, reach, form },
            };
            trial.compare(summed.outputs(), |backend, output, workers| {
                backend.attention(&attention, [&q, &k, &v], output, workers)
            })
        }
    )
}
