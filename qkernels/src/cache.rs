//! Attention's keys and values, kept from call to call in the form that a backend multiplies.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::{Attention, Backend, MatMul, Strides, Workers};

/// A cache whose capacity is a multiple of this grows by zeros at the end of its memory.
pub const CACHE_BLOCK: usize = 64;

/// Which operand of attention a cache holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Each is rounded as a column of [`Operands::Words`](crate::Operands::Words).
    Keys,
    /// Each is rounded as a row of [`Operands::WeightedRows`](crate::Operands::WeightedRows).
    Values,
}

/// The sizes of a cache. Its memory starts on a cache line, and holds rows of zeros while it is all zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    /// What it holds.
    pub side: Side,
    /// The samples, and the heads of each.
    pub batch: [usize; 2],
    /// The rows of each head.
    pub capacity: usize,
    /// The values in a row; not 0.
    pub width: usize,
}

impl Cache {
    pub(crate) fn heads(&self) -> usize {
        self.batch[0] * self.batch[1]
    }

    /// The first element of a head's rows, where they lie so.
    pub(crate) fn start(&self, head: usize, strides: Strides) -> usize {
        strides.start([head / self.batch[1], head % self.batch[1]])
    }

    /// The definition keeps floats, by position and then by head.
    pub(crate) fn plain_bytes(&self) -> usize {
        [self.heads(), self.width, 4]
            .into_iter()
            .fold(self.capacity, usize::saturating_mul)
    }

    pub(crate) fn write_plain(
        &self,
        positions: Range<usize>,
        (rows, strides): (&[f32], Strides),
        memory: &mut [u8],
    ) {
        let len = self.heads() * self.width;
        let kept =
            &mut cast_slice_mut::<u8, f32>(memory)[positions.start * len..positions.end * len];
        for (at, kept) in kept.iter_mut().enumerate() {
            let head = self.start(at % len / self.width, strides);
            *kept = rows[head + at / len * strides.row + at % self.width * strides.column];
        }
    }
}

impl Attention<'_> {
    /// The caches of its keys and values, if each of their heads serves `group` neighbouring heads of the queries.
    pub fn caches(&self, group: usize) -> [Cache; 2] {
        let [samples, heads] = self.scores.batch;
        [
            (Side::Keys, self.scores.depth),
            (Side::Values, self.values.columns),
        ]
        .map(|(side, width)| Cache {
            side,
            batch: [samples, heads / group],
            capacity: self.scores.columns,
            width,
        })
    }

    /// The definition, which copies the rows out for each head of the queries.
    pub(crate) fn over_plain(
        &self,
        backend: &(impl Backend + ?Sized),
        (queries, group): (&[f32], usize),
        memories: [&[u8]; 2],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        let [(keys, of_keys), (values, of_values)] = [0, 1].map(|side| {
            let (cache, kept) = (
                self.caches(group)[side],
                cast_slice::<u8, f32>(memories[side]),
            );
            let Cache {
                capacity, width, ..
            } = cache;
            let rows = (0..cache.heads() * group * capacity).flat_map(|row| {
                let (head, position) = (row / capacity / group, row % capacity);
                &kept[(position * cache.heads() + head) * width..][..width]
            });
            let batch = [self.scores.batch[1], 1].map(|heads| heads * capacity * width);
            (
                Vec::from_iter(rows.copied()),
                Strides {
                    batch,
                    row: width,
                    column: 1,
                },
            )
        });
        let transposed = Strides {
            row: 1,
            column: of_keys.row,
            ..of_keys
        };
        let dense = Self {
            scores: MatMul {
                right: transposed,
                ..self.scores
            },
            values: MatMul {
                right: of_values,
                ..self.values
            },
            ..*self
        };
        dense.whole(backend, [queries, &keys, &values], output, workers);
    }
}
