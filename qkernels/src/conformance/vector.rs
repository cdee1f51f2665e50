//! Cases of the operators on elements and rows.

use proptest::prelude::*;
use proptest::sample::select;

use super::dynamic::slabs;
use super::elementwise::{Scales, quantizer, rules};
use super::operands::rarities;
use super::random::Random;
use super::trial::{Case, Trial, Verdict};
use crate::float::{Binary, Broadcast, LayerNorm, Softmax, Unary};
use crate::{Channelwise, Clamp, Dequantizer, Rounding};

const FUNCTIONS: &[Unary] = &[
    Unary::Clamp(Clamp {
        min: -0.0,
        max: 6.0,
    }),
    Unary::Sigmoid,
    Unary::Tanh,
    Unary::Silu,
    Unary::Hardswish,
    Unary::Hardsigmoid,
    Unary::Gelu,
    Unary::GeluTanh,
    Unary::LeakyRelu(0.1),
    Unary::Neg,
    Unary::Abs,
    Unary::Exp,
    Unary::Erf,
    Unary::Sqrt,
    Unary::Log,
    Unary::Sin,
    Unary::Cos,
    Unary::Floor,
    Unary::Round,
    Unary::Softplus,
    Unary::Elu(1.5),
];

const OPERATORS: &[Binary] = &[
    Binary::Add,
    Binary::Sub,
    Binary::Mul,
    Binary::Div,
    Binary::Prelu,
    Binary::Min,
    Binary::Max,
    Binary::Pow,
    Binary::Remainder,
];

/// Floats within `reach`, among them zeros of both signs, denormals, infinities and NaN.
#[derive(Clone, Copy, Debug)]
struct Values {
    reach: f32,
    wild_rarity: usize,
}

impl Values {
    fn any() -> impl Strategy<Value = Self> {
        let reaches = select(&[1.0, 5.0, 15.0, 110.0, 1e-39, 1e20][..]);
        (reaches, rarities()).prop_map(|(reach, wild_rarity)| Self { reach, wild_rarity })
    }

    fn draw(self, len: usize, random: &mut Random) -> Vec<f32> {
        random.many(len, |random| {
            let usual = random.real(-self.reach, self.reach);
            random.wild_or(self.wild_rarity, usual)
        })
    }
}

/// A number of rows, and their length.
fn matrices() -> impl Strategy<Value = (usize, usize)> {
    prop_oneof![5 => (0..=70usize, 0..=70usize), 3 => (1..=20usize, 1..=400usize), 1 => (1..=3usize, 1000..=4200usize)]
}

#[derive(Debug)]
pub(super) struct Function(Unary, usize, Values);

pub(super) fn unary() -> impl Strategy<Value = Function> {
    let functions = prop_oneof![4 => select(FUNCTIONS), 1 => Just(Unary::Gelu)];
    (functions, 0..=700usize, Values::any())
        .prop_map(|(function, len, values)| Function(function, len, values))
}

impl Case for Function {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let Self(function, len, values) = *self;
        let input = values.draw(len, &mut trial.random);
        let input = trial.place(input);
        trial.compare(trial.backends(), len, |backend, output, _| {
            backend.vectors().unary(function, &input, output)
        })
    }
}

#[derive(Debug)]
pub(super) struct Pairs(Binary, [usize; 3], Values);

pub(super) fn binary() -> impl Strategy<Value = Pairs> {
    (
        select(OPERATORS),
        [1..=3usize, 1..=5, 1..=150],
        Values::any(),
    )
        .prop_map(|(op, shape, values)| Pairs(op, shape, values))
}

impl Case for Pairs {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (Self(op, shape @ [outer, rows, columns], values), random) = (self, &mut trial.random);
        let (dense, transposed) = ([rows * columns, *columns, 1], [rows * columns, 1, *rows]);
        let strides = [(); 2].map(|()| {
            let layout = random.pick(&[dense, dense, dense, transposed]);
            layout.map(|stride| random.pick(&[stride, stride, 0]))
        });
        let (pairing, total) = (
            Broadcast::new(shape, [&strides[0], &strides[1]]),
            outer * rows * columns,
        );
        let [a, b] = [(); 2].map(|()| values.draw(total, random));
        let first = random.below(total / 2);
        let len = total - first - random.below(total / 4);
        let [a, b] = [a, b].map(|operand| trial.place(operand));
        trial.compare(trial.backends(), len, |backend, output, _| {
            backend
                .vectors()
                .binary(*op, &pairing, [&a, &b], first, output)
        })
    }
}

#[derive(Debug)]
pub(super) struct Scores(Softmax, (usize, usize), Values);

pub(super) fn softmax() -> impl Strategy<Value = Scores> {
    let forms = select(&[Softmax::Plain, Softmax::Safe, Softmax::Exact, Softmax::Log][..]);
    (forms, matrices(), Values::any()).prop_map(|(form, sizes, values)| Scores(form, sizes, values))
}

impl Case for Scores {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (Self(form, (rows, len), values), random) = (self, &mut trial.random);
        let mut input = values.draw(rows * len, random);
        for row in input.chunks_mut((*len).max(1)) {
            let any = random.below(*len);
            let kept = random.pick(&[0, any, *len, *len]);
            row[kept..].fill(random.pick(&[f32::NEG_INFINITY, f32::NEG_INFINITY, f32::MIN]));
            row[any] = random.wild_or(8, row[any]);
        }
        let input = trial.place(input);
        trial.compare(trial.backends(), input.len(), |backend, output, _| {
            backend.vectors().softmax(*form, *len, &input, output)
        })
    }
}

#[derive(Debug)]
pub(super) struct Features((usize, usize), bool, Values);

pub(super) fn layer_norm() -> impl Strategy<Value = Features> {
    (matrices(), any::<bool>(), Values::any())
        .prop_map(|(sizes, affine, values)| Features(sizes, affine, values))
}

impl Case for Features {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (&Self((rows, len), affine, values), random) = (self, &mut trial.random);
        let [input, weight, bias] = [rows * len, len, len].map(|len| values.draw(len, random));
        let epsilon = random.pick(&[1e-5, 1e-12, 0.0]);
        let [input, weight, bias] = [input, weight, bias].map(|operand| trial.place(operand));
        let norm = LayerNorm {
            affine: affine.then_some([&weight, &bias]),
            epsilon,
        };
        trial.compare(trial.backends(), input.len(), |backend, output, _| {
            backend.vectors().layer_norm(&norm, len, &input, output)
        })
    }
}

#[derive(Debug)]
pub(super) struct Channels(Binary, (usize, usize), Scales, Rounding);

pub(super) fn channelwise() -> impl Strategy<Value = Channels> {
    let sizes = prop_oneof![4 => (0..=40usize, 1..=150usize), 1 => (200..=600usize, 1..=150usize)];
    (select(&OPERATORS[..5]), sizes, Scales::any(), rules())
        .prop_map(|(op, sizes, scales, rule)| Channels(op, sizes, scales, rule))
}

impl Case for Channels {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (&Self(op, (pixels, channels), scales, rule), random) = (self, &mut trial.random);
        let [from, step, to] = scales.draw(random);
        let operands = random.many(channels, |random| {
            let (any, steps) = (random.real(-1.5, 1.5), random.between(-90, 90));
            let usual = random.pick(&[any, 1.0, -0.5, -0.0, (f64::from(steps) * step) as f32]);
            random.wild_or(4 * channels, usual)
        });
        let output = quantizer(to, rule, random);
        let (zero_point, input) = (
            random.zero_point(),
            random.many(pixels * channels, Random::byte),
        );
        let operands = trial.place(operands);
        let channelwise = Channelwise {
            input: Dequantizer::new(from, zero_point),
            op,
            operands: &operands,
            output,
        };
        let input = trial.place(input);
        trial.compare(trial.backends(), input.len(), |backend, output, workers| {
            backend
                .vectors()
                .channelwise(&channelwise, &input, output, workers)
        })
    }
}

#[derive(Debug)]
pub(super) struct Means([usize; 3], Values);

pub(super) fn means() -> impl Strategy<Value = Means> {
    (slabs(), Values::any()).prop_map(|(axes, values)| Means(axes, values))
}

impl Case for Means {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (Self([groups, len, inner], values), random) = (self, &mut trial.random);
        let mut input = values.draw(groups * len * inner, random);
        // Between a huge value and its opposite an f64 sum loses the rest, so its order shows.
        if *len > 2 && random.one_in(2) {
            for slab in input.chunks_mut(len * inner) {
                for huge in [1e17, -1e17] {
                    slab[random.below(*len) * inner..][..*inner].fill(huge * values.reach);
                }
            }
        }
        let input = trial.place(input);
        trial.compare(trial.backends(), groups * inner, |backend, output, _| {
            backend.vectors().mean(&input, *len, *inner, output)
        })
    }
}
