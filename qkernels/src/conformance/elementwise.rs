//! Cases of quantize, dequantize, add and lookup.

use proptest::prelude::*;
use proptest::sample::select;

use super::guard::Guarded;
use super::operands::rarities;
use super::random::Random;
use super::shapes;
use super::trial::{Cases, Trial, cases};
use crate::{Addition, Code, Dequantizer, Quantizer, Rounding};

/// The scales of two operands and of their sum.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scales {
    /// Powers of two, with which half of all sums are ties.
    Ties,
    /// The same times 0.3 or the like, where the two rules of rounding part.
    NearTies,
    Ordinary,
    /// Some overflow or vanish in `f32`, or their reciprocals do.
    Extreme,
}

impl Scales {
    pub(super) fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            2 => Just(Self::Ties),
            3 => Just(Self::NearTies),
            3 => Just(Self::Ordinary),
            2 => Just(Self::Extreme),
        ]
    }

    pub(super) fn draw(self, random: &mut Random) -> [f64; 3] {
        const EXTREME: [f64; 7] = [1e-300, 1e-44, 1e-38, 1e-30, 1.3e36, 3e38, 1e300];
        let any = f64::from(random.real(0.001, 2.0)) / 3.0;
        let sum = match self {
            Self::Ties => random.pick(&[1.0, 2.0, 0.125]),
            Self::NearTies => random.pick(&[0.3, any]),
            Self::Ordinary => any,
            Self::Extreme => random.pick(&EXTREME),
        };
        let [left, right] = [(); 2].map(|()| match self {
            Self::Ties | Self::NearTies => sum / 2.0,
            Self::Extreme if random.one_in(3) => random.pick(&EXTREME),
            _ => sum * f64::from(random.real(0.2, 1.0)),
        });
        [left, right, sum]
    }
}

pub(super) fn rules() -> impl Strategy<Value = Rounding> {
    select(&[Rounding::PyTorch, Rounding::Onnx][..])
}

/// A quantizer to signed or unsigned codes, which differ in the byte of NaN.
pub(super) fn quantizer(scale: f64, rule: Rounding, random: &mut Random) -> Quantizer {
    let grid = random.grid();
    let bytes = [grid.zero_point(), grid.min(), grid.max()];
    if random.one_in(2) {
        let [zero_point, min, max] = bytes;
        Quantizer::new(scale, zero_point, min..=max, rule)
    } else {
        let [zero_point, min, max] = bytes.map(i8::from_byte);
        Quantizer::new(scale, zero_point, min..=max, rule)
    }
}

/// Tails of every length, and enough to be shared among threads.
fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![6 => 0..=200usize, 3 => 0..=3000usize, 1 => 30_000..=70_000usize]
}

/// How the values of a quantizer are drawn: its scale, its rule, and the rarity of wild ones.
type Reals = (Scales, Rounding, usize);

fn any_reals() -> impl Strategy<Value = Reals> {
    (Scales::any(), rules(), rarities())
}

/// A quantizer, and values over its range and beyond, most of them on or next to a tie.
fn draw(
    (scales, rule, rarity): Reals,
    len: usize,
    trial: &mut Trial<'_>,
) -> (Quantizer, Guarded<f32>) {
    let [.., scale] = scales.draw(&mut trial.random);
    let quantizer = quantizer(scale, rule, &mut trial.random);
    let [low, high] = quantizer.grid().steps();
    let values = trial.input(len, |random| {
        let steps = random.real(low - 8.0, high + 8.0);
        let [any, tie] =
            [steps, steps.floor() + 0.5].map(|steps| (f64::from(steps) * scale) as f32);
        let usual = random.pick(&[any, tie, tie.next_down(), tie.next_up()]);
        random.wild_or(rarity, usual)
    });
    (quantizer, values)
}

pub(super) fn quantize() -> Cases {
    cases!([len = lengths(), reals = any_reals()], move |trial| {
        let (quantizer, input) = draw(reals, len, trial);
        trial.compare(len, |backend, output, workers| {
            backend.quantize(&quantizer, &input, output, workers)
        })
    })
}

pub(super) fn quantize_planes() -> Cases {
    let sizes = prop_oneof![
        4 => (shapes::pixels(20, 20), 0..=5usize),
        2 => (shapes::pixels(90, 90), Just(3)),
        3 => (shapes::pixels(12, 12), shapes::channels(300)),
    ];
    cases!(
        [image = shapes::images(sizes), reals = any_reals()],
        move |trial| {
            let (quantizer, input) = draw(reals, image.elements(), trial);
            trial.compare(input.len(), |backend, output, workers| {
                backend.quantize_planes(&quantizer, image, &input, output, workers)
            })
        }
    )
}

pub(super) fn dequantize() -> Cases {
    cases!([len = lengths(), scales = Scales::any()], move |trial| {
        let random = &mut trial.random;
        let dequantizer = Dequantizer::new(scales.draw(random)[0], random.zero_point());
        let input = trial.input(len, Random::byte);
        trial.compare(len, |backend, output, workers| {
            backend.dequantize(&dequantizer, &input, output, workers)
        })
    })
}

pub(super) fn add() -> Cases {
    cases!(
        [len = lengths(), scales = Scales::any(), rule = rules()],
        move |trial| {
            let random = &mut trial.random;
            let [scales @ .., sum] = scales.draw(random);
            let add = Addition {
                inputs: scales.map(|scale| Dequantizer::new(scale, random.zero_point())),
                sum: quantizer(sum, rule, random),
            };
            let [left, right] = [(); 2].map(|()| trial.input(len, Random::byte));
            trial.compare(len, |backend, output, workers| {
                backend.add(&add, [&left, &right], output, workers)
            })
        }
    )
}

pub(super) fn lookup() -> Cases {
    cases!([len = lengths()], move |trial| {
        let (table, input) = (trial.random.table(), trial.input(len, Random::byte));
        trial.compare(len, |backend, output, workers| {
            backend.lookup(&table, &input, output, workers)
        })
    })
}
