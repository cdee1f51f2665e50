//! Cases of quantize, dequantize, add and lookup.

use proptest::prelude::*;
use proptest::sample::select;

use super::operands::rarities;
use super::random::Random;
use super::shapes;
use super::trial::{Case, Trial, Verdict};
use crate::{Addition, Code, Dequantizer, Image, Quantizer, Rounding};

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

#[derive(Clone, Copy, Debug)]
struct Reals {
    scales: Scales,
    rule: Rounding,
    wild_rarity: usize,
}

impl Reals {
    fn any() -> impl Strategy<Value = Self> {
        (Scales::any(), rules(), rarities()).prop_map(|(scales, rule, wild_rarity)| Self {
            scales,
            rule,
            wild_rarity,
        })
    }

    /// A quantizer, and values over its range and beyond, most of them on or next to a tie.
    fn draw(self, len: usize, random: &mut Random) -> (Quantizer, Vec<f32>) {
        let [.., scale] = self.scales.draw(random);
        let quantizer = quantizer(scale, self.rule, random);
        let [low, high] = quantizer.grid().steps();
        let values = random.many(len, |random| {
            let steps = random.real(low - 8.0, high + 8.0);
            let [any, tie] =
                [steps, steps.floor() + 0.5].map(|steps| (f64::from(steps) * scale) as f32);
            let usual = random.pick(&[any, tie, tie.next_down(), tie.next_up()]);
            random.wild_or(self.wild_rarity, usual)
        });
        (quantizer, values)
    }
}

#[derive(Debug)]
pub(super) struct Quantize {
    len: usize,
    reals: Reals,
}

pub(super) fn quantize() -> impl Strategy<Value = Quantize> {
    (lengths(), Reals::any()).prop_map(|(len, reals)| Quantize { len, reals })
}

impl Case for Quantize {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (quantizer, input) = self.reals.draw(self.len, &mut trial.random);
        let input = trial.place(input);
        trial.compare(trial.backends(), self.len, |backend, output, workers| {
            backend.quantize(&quantizer, &input, output, workers)
        })
    }
}

#[derive(Debug)]
pub(super) struct QuantizePlanes {
    image: Image,
    reals: Reals,
}

pub(super) fn quantize_planes() -> impl Strategy<Value = QuantizePlanes> {
    let sizes = prop_oneof![
        4 => (shapes::pixels(20, 20), 0..=5usize),
        2 => (shapes::pixels(90, 90), Just(3)),
        3 => (shapes::pixels(12, 12), shapes::channels(300)),
    ];
    (sizes, Reals::any()).prop_map(|(([batch, height, width], channels), reals)| {
        let image = Image {
            batch,
            height,
            width,
            channels,
        };
        QuantizePlanes { image, reals }
    })
}

impl Case for QuantizePlanes {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let len = self.image.elements();
        let (quantizer, input) = self.reals.draw(len, &mut trial.random);
        let input = trial.place(input);
        trial.compare(trial.backends(), len, |backend, output, workers| {
            backend.quantize_planes(&quantizer, self.image, &input, output, workers)
        })
    }
}

#[derive(Debug)]
pub(super) struct Dequantize {
    len: usize,
    scales: Scales,
}

pub(super) fn dequantize() -> impl Strategy<Value = Dequantize> {
    (lengths(), Scales::any()).prop_map(|(len, scales)| Dequantize { len, scales })
}

impl Case for Dequantize {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let random = &mut trial.random;
        let dequantizer = Dequantizer::new(self.scales.draw(random)[0], random.zero_point());
        let input = random.many(self.len, Random::byte);
        let input = trial.place(input);
        trial.compare(trial.backends(), self.len, |backend, output, workers| {
            backend.dequantize(&dequantizer, &input, output, workers)
        })
    }
}

#[derive(Debug)]
pub(super) struct Add {
    len: usize,
    scales: Scales,
    rule: Rounding,
}

pub(super) fn add() -> impl Strategy<Value = Add> {
    (lengths(), Scales::any(), rules()).prop_map(|(len, scales, rule)| Add { len, scales, rule })
}

impl Case for Add {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let random = &mut trial.random;
        let [scales @ .., sum] = self.scales.draw(random);
        let add = Addition {
            inputs: scales.map(|scale| Dequantizer::new(scale, random.zero_point())),
            sum: quantizer(sum, self.rule, random),
        };
        let [left, right] = [(); 2].map(|()| random.many(self.len, Random::byte));
        let [left, right] = [left, right].map(|operand| trial.place(operand));
        trial.compare(trial.backends(), self.len, |backend, output, workers| {
            backend.add(&add, [&left, &right], output, workers)
        })
    }
}

#[derive(Debug)]
pub(super) struct Lookup {
    len: usize,
}

pub(super) fn lookup() -> impl Strategy<Value = Lookup> {
    lengths().prop_map(|len| Lookup { len })
}

impl Case for Lookup {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let table = trial.random.table();
        let input = trial.random.many(self.len, Random::byte);
        let input = trial.place(input);
        trial.compare(trial.backends(), self.len, |backend, output, workers| {
            backend.lookup(&table, &input, output, workers)
        })
    }
}
