//! Cases of the operators on elements and rows.

use proptest::prelude::*;
use proptest::sample::select;

use super::dynamic::slabs;
use super::elementwise::{Scales, quantizer, rules};
use super::operands::rarities;
use super::random::Random;
use super::trial::{Cases, cases};
use crate::float::{Binary, Broadcast, LayerNorm, Softmax, StridedCopy, Unary};
use crate::{Channelwise, Clamp, Dequantizer};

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

    fn draw(self) -> impl FnMut(&mut Random) -> f32 {
        move |random| {
            let usual = random.real(-self.reach, self.reach);
            random.wild_or(self.wild_rarity, usual)
        }
    }
}

/// A number of rows, and their length.
fn matrices() -> impl Strategy<Value = (usize, usize)> {
    prop_oneof![5 => (0..=70usize, 0..=70usize), 3 => (1..=20usize, 1..=400usize), 1 => (1..=3usize, 1000..=4200usize)]
}

pub(super) fn unary() -> Cases {
    let functions = prop_oneof![4 => select(FUNCTIONS), 1 => Just(Unary::Gelu)];
    cases!(
        [
            function = functions,
            len = 0..=700usize,
            values = Values::any()
        ],
        move |trial| {
            let input = trial.input(len, values.draw());
            trial.compare(len, |backend, output, _| {
                backend.vectors().unary(function, &input, output)
            })
        }
    )
}

pub(super) fn binary() -> Cases {
    let shapes = [1..=3usize, 1..=5, 1..=150];
    cases!(
        [
            op = select(OPERATORS),
            shape = shapes,
            values = Values::any()
        ],
        move |trial| {
            let ([outer, rows, columns], random) = (shape, &mut trial.random);
            let (dense, transposed) = ([rows * columns, columns, 1], [rows * columns, 1, rows]);
            let strides = [(); 2].map(|()| {
                let layout = random.pick(&[dense, dense, dense, transposed]);
                layout.map(|stride| random.pick(&[stride, stride, 0]))
            });
            let pairing = Broadcast::new(&shape, [&strides[0], &strides[1]]);
            let total = outer * rows * columns;
            let first = random.below(total / 2);
            let len = total - first - random.below(total / 4);
            let [a, b] = [(); 2].map(|()| trial.input(total, values.draw()));
            trial.compare(len, |backend, output, _| {
                let vectors = backend.vectors();
                vectors.binary(op, &pairing, [&a, &b], first, output)
            })
        }
    )
}

pub(super) fn softmax() -> Cases {
    let forms = select(&[Softmax::Plain, Softmax::Safe, Softmax::Exact, Softmax::Log][..]);
    cases!(
        [form = forms, sizes = matrices(), values = Values::any()],
        move |trial| {
            let (rows, len) = sizes;
            let (mut input, random) = (trial.input(rows * len, values.draw()), &mut trial.random);
            for row in input.chunks_mut(len.max(1)) {
                let any = random.below(len);
                let kept = random.pick(&[0, any, len, len]);
                row[kept..].fill(random.pick(&[f32::NEG_INFINITY, f32::NEG_INFINITY, f32::MIN]));
                row[any] = random.wild_or(8, row[any]);
            }
            trial.compare(input.len(), |backend, output, _| {
                backend.vectors().softmax(form, len, &input, output)
            })
        }
    )
}

pub(super) fn layer_norm() -> Cases {
    cases!(
        [
            sizes = matrices(),
            affine = any::<bool>(),
            values = Values::any()
        ],
        move |trial| {
            let (rows, len) = sizes;
            let [input, weight, bias] =
                [rows * len, len, len].map(|len| trial.input(len, values.draw()));
            let norm = LayerNorm {
                affine: affine.then_some([&weight, &bias]),
                epsilon: trial.random.pick(&[1e-5, 1e-12, 0.0]),
            };
            trial.compare(input.len(), |backend, output, _| {
                backend.vectors().layer_norm(&norm, len, &input, output)
            })
        }
    )
}

pub(super) fn channelwise() -> Cases {
    let sizes = prop_oneof![4 => (0..=40usize, 1..=150usize), 1 => (200..=600usize, 1..=150usize)];
    let ops = select(&OPERATORS[..5]);
    cases!(
        [
            op = ops,
            sizes = sizes,
            scales = Scales::any(),
            rule = rules()
        ],
        move |trial| {
            let ((pixels, channels), [from, step, to]) = (sizes, scales.draw(&mut trial.random));
            let operands = trial.input(channels, |random| {
                let (any, steps) = (random.real(-1.5, 1.5), random.between(-90, 90));
                let usual = random.pick(&[any, 1.0, -0.5, -0.0, (f64::from(steps) * step) as f32]);
                random.wild_or(4 * channels, usual)
            });
            let channelwise = Channelwise {
                input: Dequantizer::new(from, trial.random.zero_point()),
                op,
                operands: &operands,
                output: quantizer(to, rule, &mut trial.random),
            };
            let input = trial.input(pixels * channels, Random::byte);
            trial.compare(input.len(), |backend, output, workers| {
                let vectors = backend.vectors();
                vectors.channelwise(&channelwise, &input, output, workers)
            })
        }
    )
}

pub(super) fn means() -> Cases {
    cases!([axes = slabs(), values = Values::any()], move |trial| {
        let [groups, len, inner] = axes;
        let mut input = trial.input(groups * len * inner, values.draw());
        // Between a huge value and its opposite an f64 sum loses the rest, so its order shows.
        if len > 2 && trial.random.one_in(2) {
            for slab in input.chunks_mut(len * inner) {
                for huge in [1e17, -1e17] {
                    slab[trial.random.below(len) * inner..][..inner].fill(huge * values.reach);
                }
            }
        }
        trial.compare(groups * inner, |backend, output, _| {
            backend.vectors().mean(&input, len, inner, output)
        })
    })
}

pub(super) fn copies() -> Cases {
    let shapes = [1..=2usize, 0..=40, 1..=300];
    cases!(
        [shape = shapes, size = select(&[1, 4, 4, 8][..])],
        move |trial| {
            let [outer, rows, columns] = shape;
            let plane = (rows + 1) * (columns + 1);
            let layouts = [
                [plane, columns, 1],
                [plane, columns + 1, 1],
                [plane, 1, rows],
                [plane, 1, rows + 1],
            ];
            let from = trial.random.pick(&layouts);
            let to = trial
                .random
                .pick(&[[rows * columns, columns, 1], [rows * columns, 1, rows]]);
            let (copy, source) = (
                StridedCopy::new(&shape, &from, &to, size),
                trial.input(outer * plane * size, Random::byte),
            );
            trial.compare(outer * rows * columns * size, |backend, output, _| {
                backend.vectors().copy(&copy, &source, output)
            })
        }
    )
}
