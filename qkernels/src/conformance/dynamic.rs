//! Cases for the operators that take their scales at run time.

use proptest::prelude::*;
use proptest::sample::select;

use super::operands::{rarities, zero_points};
use super::random::Random;
use super::shapes::channels;
use super::trial::{Cases, cases};
use crate::{Backend, Image, LARGEST_WORD, MatMul, Operands, RowScales, Strides};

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
        let near = |random: &mut Random| zero.saturating_add_signed(random.between(-3, 3) as i8);
        Some(Self {
            scales: random.many(rows, Self::scale),
            zero_points: random.one_in(2).then(|| random.many(rows, near)),
            pixels,
        })
    }

    /// With any zero points, as the extremes of each pixel give them.
    pub(super) fn by_pixel(result: Image, random: &mut Random) -> Self {
        Self {
            scales: random.many(result.pixels(), Self::scale),
            zero_points: Some(random.many(result.pixels(), Random::zero_point)),
            pixels: 1,
        }
    }

    fn scale(random: &mut Random) -> f32 {
        let usual = random.real(0.5, 2.0);
        random.wild_or(50, usual)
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
pub(super) fn values(len: usize, rarity: usize, random: &mut Random) -> Vec<f32> {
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

pub(super) fn rows() -> Cases {
    let lens = prop_oneof![9 => 0..200usize, 1 => 3000..4000usize];
    cases!(
        [
            rows = 0..12usize,
            len = lens,
            zero = zero_points(),
            rarity = rarities()
        ],
        move |trial| {
            let input = trial
                .random
                .many(rows, |random| values(len, rarity, random));
            let input = trial.place(input.concat());
            trial.compare(2, |backend, range, _| {
                range.copy_from_slice(&backend.range(&input))
            })?;
            trial.compare(rows, |backend, scales, workers| {
                backend.quantize_rows(zero, &input, &mut vec![0; input.len()], scales, workers)
            })?;
            trial.compare(input.len(), |backend, bytes, workers| {
                backend.quantize_rows(zero, &input, bytes, &mut vec![0.0; rows], workers)
            })
        }
    )
}

/// `[groups, len, inner]`, with one call of `draw` for each run of values along the middle axis.
pub(super) fn along_middle(
    [groups, len, inner]: [usize; 3],
    random: &mut Random,
    mut draw: impl FnMut(usize, &mut Random) -> Vec<f32>,
) -> Vec<f32> {
    let runs = random.many(groups * inner, |random| draw(len, random));
    let at =
        |index: usize| runs[index / (len * inner) * inner + index % inner][index / inner % len];
    (0..groups * len * inner).map(at).collect()
}

/// `[groups, len, inner]`: rows, the channels of images, and whole images that threads share.
pub(super) fn slabs() -> impl Strategy<Value = [usize; 3]> {
    prop_oneof![
        4 => [0..=70usize, 0..=70, 1..=1],
        2 => [1..=20usize, 1..=400, 1..=1],
        1 => [1..=2usize, 20_000..=90_000, 1..=1],
        6 => [0..=3usize, 0..=70, 1..=70],
        2 => [1..=2usize, 1..=70, 200..=700],
        1 => [1..=2usize, 1000..=3000, 2..=40],
    ]
}

pub(super) fn min_max() -> Cases {
    let sizes = prop_oneof![
        4 => (0..=70usize, 0..=70usize),
        4 => (0..=70usize, channels(200)),
        1 => (200..=700usize, channels(40)),
        1 => (1..=20usize, 500..=4000usize),
    ];
    cases!([sizes = sizes, rarity = rarities()], move |trial| {
        let (rows, len) = sizes;
        let input = along_middle([rows, len, 1], &mut trial.random, |len, random| {
            if len < 2 || !random.one_in(4) {
                return values(len, rarity, random);
            }
            // Steps of 1, so that the zero point and half of the values are ties.
            let low = random.between(-508, 0);
            let mut halves = random.many(len, |random| random.between(low, low + 508));
            halves[..2].copy_from_slice(&[low, low + 508]);
            halves.rotate_left(random.below(len));
            halves.into_iter().map(|half| half as f32 / 2.0).collect()
        });
        let gains = values(len, rarity, &mut trial.random);
        let gains = trial.random.one_in(2).then(|| trial.place(gains));
        let input = trial.place(input);
        // Only the scale of a row that is not finite is specified.
        let quantize =
            |backend: &dyn Backend, bytes: &mut [u8], scales: &mut [f32], zeros: &mut [u8]| {
                let vectors = backend.vectors();
                vectors.quantize_min_max(&input, gains.as_deref(), bytes, scales, zeros);
                for row in (0..rows).filter(|&row| scales[row].is_nan()) {
                    bytes[row * len..][..len].fill(0);
                    zeros[row] = 0;
                }
            };
        let (bytes, scales, zeros) = (
            || vec![0; input.len()],
            || vec![0.0; rows],
            || vec![0; rows],
        );
        trial.compare(rows, |backend, scales, _| {
            quantize(backend, &mut bytes(), scales, &mut zeros())
        })?;
        trial.compare(rows, |backend, zeros, _| {
            quantize(backend, &mut bytes(), &mut scales(), zeros)
        })?;
        trial.compare(input.len(), |backend, bytes, _| {
            quantize(backend, bytes, &mut scales(), &mut zeros())
        })
    })
}

pub(super) fn peaks() -> Cases {
    let limits = prop_oneof![Just(1), Just(LARGEST_WORD), 1..=LARGEST_WORD];
    cases!([axes = slabs(), limit = limits], move |trial| {
        let [groups, _, inner] = axes;
        let input = along_middle(axes, &mut trial.random, |len, random| {
            let mut values = values(len, 0, random);
            let (any, last) = (random.below(len), len.saturating_sub(1));
            if let Some(peak) = values.get_mut(random.pick(&[0, any, last])) {
                *peak = random.wild_or(5, *peak * 4.0);
            }
            values
        });
        let input = trial.place(input);
        trial.compare(groups * inner, |backend, scales, workers| {
            let vectors = backend.vectors();
            vectors.word_scales(limit, &input, inner, scales, workers)
        })
    })
}

/// Row-major or column-major matrices with a gap between lines, perhaps repeated along the inner batch axis.
pub(super) fn strides(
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

pub(super) fn products() -> Cases {
    let layout = || (any::<bool>(), 0..3usize, any::<bool>());
    let rows = prop_oneof![19 => 0..20usize, 1 => 250..270usize];
    let depths = prop_oneof![9 => 0..80usize, 1 => 250..530usize];
    let sizes = ([1..3usize, 1..3usize], rows, depths, 0..70usize);
    // The reference is slow on a product that is both deep and tall.
    let sizes = sizes.prop_map(|(batch, rows, depth, columns)| {
        (
            batch,
            if depth > 80 { rows % 20 } else { rows },
            depth,
            columns,
        )
    });
    let forms = select(&[Operands::Floats, Operands::Words, Operands::WeightedRows][..]);
    let products = (sizes, layout(), layout(), any::<bool>(), forms).prop_map(
        |((batch, rows, depth, columns), left, right, interleaved, operands)| MatMul {
            batch,
            rows,
            depth,
            columns,
            left: strides([rows, depth], batch[1], left),
            right: strides([depth, columns], batch[1], right),
            interleaved,
            operands,
        },
    );
    cases!([matmul = products, rarity = rarities()], move |trial| {
        let [left, right] = [matmul.left, matmul.right].map(|strides| {
            let len = matmul.batch[0] * strides.batch[0];
            let operand = values(len, rarity, &mut trial.random);
            trial.place(operand)
        });
        trial.compare(matmul.outputs(), |backend, output, workers| {
            backend.matmul(&matmul, [&left, &right], output, workers)
        })
    })
}
