//! Biases, scales and epilogues, fitted to a layer's sums so that a wrong one shows in the output.

use proptest::prelude::*;
use proptest::sample::select;

use super::elementwise::{Scales, quantizer, rules};
use super::random::Random;
use super::trial::{Trial, Verdict};
use crate::{Activation, Clamp, Dequantizer, Epilogue, Grid, Output, Rounding, Workers};

#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    /// Floats with a multiplier of 1 and a bias that cancels most of the sum, which so shows exactly.
    Sums,
    /// Floats through a function or else a clamp, perhaps with a second tensor added.
    Floats {
        scaling: Scaling,
        activation: Option<Activation>,
        adds: bool,
    },
    Bytes {
        scaling: Scaling,
        table: bool,
    },
    Add {
        scaling: Scaling,
        scales: Scales,
        rounded: bool,
        rule: Rounding,
        table: bool,
    },
}

/// How each output channel's sums are brought to the output's range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scaling {
    /// They spread over the whole range, and a little beyond.
    Spread,
    /// Multipliers are powers of two, and at least one output of each channel is a tie.
    Ties,
    /// A huge integer bias meets a huge offset, which magnifies each rounding between them.
    Cancelling,
    /// The bias is the largest that cannot overflow, or in one channel larger by `excess`.
    LargestBias { excess: i32 },
    /// Some multipliers and offsets are huge or tiny.
    Huge,
    /// Some are also infinite or NaN.
    Wild,
}

/// What is known of one output channel before its bias and scale are chosen.
pub(super) struct Channel {
    /// The lowest, the highest and one other sum.
    pub sums: [i32; 3],
    /// The largest bias with which no input overflows.
    pub headroom: i32,
}

pub(super) struct Finish {
    pub bias: Vec<i32>,
    pub multipliers: Vec<f32>,
    pub offsets: Vec<f32>,
    pub epilogue: Epilogue,
}

impl Scaling {
    fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            8 => Just(Self::Spread),
            6 => Just(Self::Ties),
            2 => Just(Self::Cancelling),
            1 => (0..=1).prop_map(|excess| Self::LargestBias { excess }),
            2 => Just(Self::Huge),
            1 => Just(Self::Wild),
        ]
    }

    /// The bias, the multiplier and the offset that take `channel` to about `low..high`.
    fn fit(self, channel: &Channel, [low, high]: [f32; 2], random: &mut Random) -> (i32, f32, f32) {
        let [least, most, sample] = channel.sums;
        let (middle, width) = (least.midpoint(most), (most as f32 - least as f32).max(1.0));
        let multiplier = (high - low).max(1e-3) / width * random.real(0.8, 1.5);
        let multiplier = random.pick(&[multiplier, multiplier, multiplier, -multiplier]);
        let bias = match self {
            Self::Ties => {
                let shift = ((width / 128.0) as u32).max(2).ilog2();
                let whole = random.between(-20, 20) << shift;
                let offset = low.midpoint(high).round();
                let bias = whole + (1 << (shift - 1)) - sample;
                return (bias, 1.0 / (1 << shift) as f32, offset);
            }
            Self::Cancelling => random.between(-(1 << 28), 1 << 28),
            Self::LargestBias { .. } => random.pick(&[-1, 1]) * channel.headroom,
            _ => random.between(-5000, 5000),
        };
        let offset = low.midpoint(high) - (middle as f32 + bias as f32) * multiplier;
        let [multiplier, offset] = [multiplier, offset].map(|usual| match self {
            Self::Huge => Some(random.wild_or(4, usual))
                .filter(|value| value.is_finite())
                .unwrap_or(usual),
            Self::Wild => random.wild_or(4, usual),
            _ => usual,
        });
        (bias, multiplier, offset)
    }

    fn finish(
        self,
        channels: &[Channel],
        range: [f32; 2],
        epilogue: Epilogue,
        random: &mut Random,
    ) -> Finish {
        let (mut bias, multipliers, offsets): (Vec<_>, _, _) = channels
            .iter()
            .map(|channel| self.fit(channel, range, random))
            .collect();
        if let (Self::LargestBias { excess }, Some(last)) = (self, bias.last_mut()) {
            *last = last.saturating_add(excess * last.signum());
        }
        Finish {
            bias,
            multipliers,
            offsets,
            epilogue,
        }
    }
}

impl Ending {
    pub(super) fn floats() -> BoxedStrategy<Self> {
        use Activation::{Gelu, Hardswish, Silu};
        let activations = select(&[None, None, Some(Hardswish), Some(Silu), Some(Gelu)][..]);
        (Scaling::any(), activations, any::<bool>())
            .prop_map(|(scaling, activation, adds)| Self::Floats {
                scaling,
                activation,
                adds,
            })
            .boxed()
    }

    pub(super) fn any() -> BoxedStrategy<Self> {
        let table = || select(&[false, false, true][..]);
        let add = (
            Scaling::any(),
            Scales::any(),
            any::<bool>(),
            rules(),
            table(),
        );
        prop_oneof![
            3 => Just(Self::Sums),
            4 => Self::floats(),
            3 => (Scaling::any(), table()).prop_map(|(scaling, table)| Self::Bytes { scaling, table }),
            3 => add.prop_map(|(scaling, scales, rounded, rule, table)| {
                Self::Add { scaling, scales, rounded, rule, table }
            }),
        ]
        .boxed()
    }

    pub(super) fn draw(self, channels: &[Channel], random: &mut Random) -> Finish {
        match self {
            Self::Sums => Finish {
                bias: channels.iter().map(|channel| -channel.sums[2]).collect(),
                ..Finish::plain(channels.len())
            },
            Self::Floats {
                scaling,
                activation,
                ..
            } => {
                let (epilogue, reach) = match activation {
                    Some(function) => (Epilogue::Activated(function), random.pick(&[4.0, 60.0])),
                    None => (Epilogue::Floats(random.clamp()), 1.0),
                };
                scaling.finish(channels, [-reach, reach], epilogue, random)
            }
            Self::Bytes { scaling, table } => {
                let (grid, table) = (random.grid(), table.then(|| random.table()));
                scaling.finish(
                    channels,
                    grid.steps(),
                    Epilogue::Bytes { grid, table },
                    random,
                )
            }
            Self::Add {
                scaling,
                scales,
                rounded,
                rule,
                table,
            } => {
                let [own, other, sum] = scales.draw(random);
                let rounded = rounded.then(|| (random.grid(), own as f32));
                let range = match rounded {
                    Some((grid, _)) => Grid::steps(grid),
                    None => [-128.0, 128.0].map(|steps| steps * (own as f32).clamp(1e-9, 1e9)),
                };
                let epilogue = Epilogue::Add {
                    rounded,
                    addend: Dequantizer::new(other, random.zero_point()),
                    sum: quantizer(sum, rule, random),
                    table: table.then(|| random.table()),
                };
                scaling.finish(channels, range, epilogue, random)
            }
        }
    }

    /// [`Trial::compare_kernels`] on the kind of output that this ending writes, with any addend.
    pub(super) fn compare<K: Copy>(
        self,
        trial: &mut Trial<'_>,
        kernels: [K; 2],
        len: usize,
        run: impl Fn(K, Output<'_>, &mut dyn Workers),
    ) -> Verdict {
        match self {
            Self::Sums | Self::Floats { adds: false, .. } => {
                trial.compare_kernels(kernels, len, |kernel, floats, workers| {
                    run(kernel, Output::Floats(floats), workers)
                })
            }
            Self::Floats { adds: true, .. } => {
                let addend = &*trial.input(len, |random| {
                    let usual = random.real(-1.0, 1.0);
                    random.wild_or(100, usual)
                });
                trial.compare_kernels(kernels, len, |kernel, sum, workers| {
                    run(kernel, Output::FloatAdd { addend, sum }, workers)
                })
            }
            Self::Bytes { .. } => trial.compare_kernels(kernels, len, |kernel, bytes, workers| {
                run(kernel, Output::Bytes(bytes), workers)
            }),
            Self::Add { .. } => {
                let addend = &*trial.input(len, Random::byte);
                trial.compare_kernels(kernels, len, |kernel, sum, workers| {
                    run(kernel, Output::Add { addend, sum }, workers)
                })
            }
        }
    }
}

impl Channel {
    /// Of one channel of a result that has `channels` of them.
    pub(super) fn among(
        sums: &[f32],
        channel: usize,
        channels: usize,
        random: &mut Random,
    ) -> Self {
        let own = sums.iter().skip(channel).step_by(channels);
        let mut own = own.map(|&sum| sum as i32);
        let (least, most) = (own.clone().min(), own.clone().max());
        let sample = own.nth(random.below(sums.len() / channels));
        Self {
            sums: [least, most, sample].map(Option::unwrap_or_default),
            headroom: 0,
        }
    }
}

impl Finish {
    /// The sums as they are.
    pub(super) fn plain(channels: usize) -> Self {
        Self {
            bias: vec![0; channels],
            multipliers: vec![1.0; channels],
            offsets: vec![0.0; channels],
            epilogue: Epilogue::Floats(Clamp::NONE),
        }
    }
}
