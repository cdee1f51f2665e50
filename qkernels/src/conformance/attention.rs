//! Cases of attention.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;

use super::dynamic::{strides, values};
use super::trial::{Cases, cases};
use crate::float::Softmax;
use crate::{
    Attention, CACHE_BLOCK, Cache, MatMul, Operands, Reference, Scratch, VectorKernels, Weighing,
};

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

/// Each cache gets some rows while it is smaller, and more that overlap those. The last may stay zeros.
pub(super) fn cached() -> Cases {
    let layouts = [(); 3].map(|()| (proptest::bool::ANY, 0..3usize, proptest::bool::ANY));
    let width = || prop_oneof![4 => 1..20usize, 1 => 60..70usize];
    let sizes = (
        [1..3usize, 1..4usize],
        prop_oneof![3 => Just(1), 3 => 0..6usize, 1 => 25..30usize],
        prop_oneof![1..70usize, 120..300usize],
        [width(), width()],
    );
    cases!(
        [
            sizes = sizes,
            layouts = layouts,
            cuts = [0..=8usize, 0..=8usize, 0..=8usize],
            reach = select(&[20, 1000][..]),
            rarity = select(&[0, 0, 0, 2000][..])
        ],
        move |trial| {
            let ([heads, group], queries, keys, [depth, width]) = sizes;
            let (left, weights) = (
                strides([queries, depth], heads * group, layouts[0]),
                strides([queries, keys], heads * group, (false, 0, false)),
            );
            let scores = MatMul {
                batch: [1, heads * group],
                rows: queries,
                depth,
                columns: keys,
                left,
                right: left,
                interleaved: false,
                operands: Operands::Words,
            };
            let summed = MatMul {
                depth: keys,
                columns: width,
                left: weights,
                interleaved: trial.random.one_in(2),
                operands: Operands::WeightedRows,
                ..scores
            };
            let rows = [(depth, layouts[1]), (width, layouts[2])]
                .map(|(len, layout)| strides([keys, len], heads, layout));
            let [q, k, v] = [left, rows[0], rows[1]].map(|strides| {
                let operand = values(strides.batch[0], rarity, &mut trial.random);
                trial.place(operand)
            });
            let weighing = &Sliding {
                keys,
                reach,
                form: Softmax::Exact,
            };
            let attention = Attention {
                scores,
                values: summed,
                weighing,
            };
            let mut cuts = cuts.map(|eighths| keys * eighths / 8);
            cuts.sort();
            trial.compare(summed.outputs(), |backend, output, workers| {
                let (caches, mut scratch) = (attention.caches(group), Scratch::default());
                let mut memories = scratch.take(caches.map(|cache| backend.cache_bytes(&cache)));
                for (((cache, memory), strides), rows) in
                    caches.iter().zip(&mut memories).zip(rows).zip([&k, &v])
                {
                    let capacity = cuts[1].next_multiple_of(CACHE_BLOCK).min(keys);
                    let smaller = Cache { capacity, ..*cache };
                    let start = &mut memory[..backend.cache_bytes(&smaller)];
                    backend.write_cache(&smaller, 0..cuts[1], (rows, strides), start);
                    backend.write_cache(cache, cuts[0]..cuts[2], (rows, strides), memory);
                }
                let memories = memories.map(|memory| &*memory);
                backend.attention_over_caches(&attention, (&q, group), memories, output, workers)
            })
        }
    )
}
