//! Cases for the operators that take their scales at run time.

use proptest::prelude::*;

use super::operands::{rarities, zero_points};
use super::random::Random;
use super::trial::{Case, Trial, Verdict};
use crate::{Image, MatMul, RowScales, Serial, Strides};

/// What a [`RowScales`] borrows.
pub(super) struct DrawnScales {
    scales: Vec<f32>,
    zero_points: Option<Vec<u8>>,
    pixels: usize,
}

impl DrawnScales {
    /// For a quarter of the convolutions: scales for each pixel, each line or each image of `result`.
    pub(super) fn sometimes(result: Image, zero: u8, random: &mut Random) -> Option<Self> {
        if !random.one_in(4) || result.pixels() == 0 {
            return None;
        }
        let pixels = random.pick(&[1, result.width, result.width * result.height]);
        let rows = result.pixels() / pixels;
        let scale = |random: &mut Random| {
            let usual = random.real(0.5, 2.0);
            random.wild_or(50, usual)
        };
        let near = |random: &mut Random| zero.saturating_add_signed(random.between(-3, 3) as i8);
        Some(Self {
            scales: random.many(rows, scale),
            zero_points: random.one_in(2).then(|| random.many(rows, near)),
            pixels,
        })
    }

    pub(super) fn view(&self) -> RowScales<'_> {
        RowScales {
            scales: &self.scales,
            zero_points: self.zero_points.as_deref(),
            pixels: self.pixels,
        }
    }
}

/// Values of one sign, of both, all zero or all at one extreme, at any magnitude, with rare special ones.
fn values(len: usize, rarity: usize, random: &mut Random) -> Vec<f32> {
    let (low, high) = random.pick(&[
        (-1.0, 1.0),
        (-1.0, 1.0),
        (0.0, 1.0),
        (-1.0, 0.0),
        (0.0, 0.0),
        (1.0, 1.0),
        (-1.0, -1.0),
    ]);
    let magnitude = random.pick(&[1.0, 1.0, 37.0, 1e-3, 1e-39, 1e37]);
    random.many(len, |random| {
        let usual = magnitude * random.real(low, high);
        random.wild_or(rarity, usual)
    })
}

#[derive(Debug)]
pub(super) struct Rows {
    rows: usize,
    len: usize,
    zero_point: u8,
    rarity: usize,
}

pub(super) fn rows() -> impl Strategy<Value = Rows> {
    let lens = prop_oneof![9 => 0..200usize, 1 => 3000..4000usize];
    (0..12usize, lens, zero_points(), rarities()).prop_map(|(rows, len, zero_point, rarity)| Rows {
        rows,
        len,
        zero_point,
        rarity,
    })
}

impl Case for Rows {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let input: Vec<f32> = (0..self.rows)
            .flat_map(|_| values(self.len, self.rarity, &mut trial.random))
            .collect();
        let input = trial.place(input);
        trial.compare(trial.backends(), 2, |backend, range, _| {
            range.copy_from_slice(&backend.range(&input))
        })?;
        trial.compare(trial.backends(), self.rows, |backend, scales, _| {
            backend.quantize_rows(
                self.zero_point,
                &input,
                &mut vec![0; input.len()],
                scales,
                &mut Serial::default(),
            );
        })?;
        trial.compare(trial.backends(), input.len(), |backend, bytes, workers| {
            backend.quantize_rows(
                self.zero_point,
                &input,
                bytes,
                &mut vec![0.0; self.rows],
                workers,
            );
        })
    }
}

#[derive(Debug)]
pub(super) struct Product {
    matmul: MatMul,
    rarity: usize,
}

/// Row-major or column-major matrices with a gap between lines, perhaps repeated along the inner batch axis.
fn strides(
    [rows, columns]: [usize; 2],
    inner: usize,
    (transposed, gap, repeated): (bool, usize, bool),
) -> Strides {
    let (row, column) = if transposed {
        (1, rows + gap)
    } else {
        (columns + gap, 1)
    };
    let size = (rows + gap) * (columns + gap);
    Strides {
        batch: [inner * size, if repeated { 0 } else { size }],
        row,
        column,
    }
}

pub(super) fn products() -> impl Strategy<Value = Product> {
    let layout = || (any::<bool>(), 0..3usize, any::<bool>());
    let rows = prop_oneof![19 => 0..20usize, 1 => 250..270usize];
    let sizes = ([1..3usize, 1..3usize], rows, 0..80usize, 0..70usize);
    (sizes, layout(), layout(), any::<[bool; 2]>(), rarities()).prop_map(
        |((batch, rows, depth, columns), left, right, [interleaved, integer], rarity)| {
            let (left, right) = (
                strides([rows, depth], batch[1], left),
                strides([depth, columns], batch[1], right),
            );
            Product {
                matmul: MatMul {
                    batch,
                    rows,
                    depth,
                    columns,
                    left,
                    right,
                    interleaved,
                    integer,
                },
                rarity,
            }
        },
    )
}

impl Case for Product {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let matmul = &self.matmul;
        let [left, right] = [matmul.left, matmul.right].map(|strides| {
            values(
                matmul.batch[0] * strides.batch[0],
                self.rarity,
                &mut trial.random,
            )
        });
        let [left, right] = [left, right].map(|operand| trial.place(operand));
        trial.compare(
            trial.backends(),
            matmul.outputs(),
            |backend, output, workers| backend.matmul(matmul, [&left, &right], output, workers),
        )
    }
}
