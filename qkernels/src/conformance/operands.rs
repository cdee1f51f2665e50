//! The inputs and weights of integer layers: typical ones, and the worst for each fast form.

use proptest::prelude::*;
use proptest::sample::select;

use super::random::Random;
use crate::{ConvShape, Image};

/// Once in how many values something happens; 0 is never.
pub(super) fn rarities() -> impl Strategy<Value = usize> {
    select(&[0, 0, 400, 40, 6][..])
}

pub(super) fn zero_points() -> impl Strategy<Value = u8> {
    prop_oneof![3 => Just(0), 2 => 1..=30u8, 3 => 126..=130u8, 1 => Just(255), 1 => any::<u8>()]
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Inputs {
    All(u8),
    /// 0 or 255.
    Extremes,
    /// Squares of 2x2 pixels of 0 and 255, which take Winograd's input transform to its largest values.
    Chequered,
    Uniform,
    /// As real activations are, with a spike now and then.
    NearZero {
        spread: i32,
        spike_rarity: usize,
    },
    Lanes(Lanes),
    /// As after a ReLU: the zero point, but once in so many inputs.
    Sparse {
        rarity: usize,
        spread: i32,
    },
    /// Each 32 inputs lie equally far from the zero point, and now and then one step further. Against extreme weights,
    /// 16 bits hold a sum of 16 products up to a distance of 15, and one of 8 up to 31.
    Level {
        distance: i32,
        excess_rarity: usize,
    },
}

/// Inputs for kernels that sum the products of a *block* of `4 * steps` inputs in two 16-bit *lanes*:
/// inputs 0, 1, 4, 5, ... and inputs 2, 3, 6, 7, ...
///
/// Each lane sums to the most that is safe for any weights, or a little more.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lanes {
    steps: usize,
    /// Whether the bound is 127 on each side of the zero point, or 256 for the bytes as they are.
    centred: bool,
    excess: i32,
    excess_rarity: usize,
}

impl Lanes {
    pub(super) fn any(centred: bool) -> impl Strategy<Value = Self> {
        let rarities = select(&[0, 100, 30, 10, 1][..]);
        (select(&[1, 2, 4, 8][..]), 1..=2, rarities).prop_map(
            move |(steps, excess, excess_rarity)| Self {
                steps,
                centred,
                excess,
                excess_rarity,
            },
        )
    }

    fn fill(self, block: &mut [u8], lane: usize, zero_point: u8, random: &mut Random) {
        let mut places: Vec<usize> = (0..block.len())
            .filter(|place| place / 2 % 2 == lane)
            .collect();
        let (centre, bound, signs): (_, _, &[i32]) = if self.centred {
            let signs = random.pick(&[&[1][..], &[-1], &[1, -1]]);
            (zero_point, 127, signs)
        } else {
            (0, 256, &[1])
        };
        for last in 0..places.len() {
            block[places[last]] = centre;
            places.swap(last, random.below(last + 1));
        }
        let share = places.len().div_ceil(signs.len()).max(1);
        for (&sign, places) in signs.iter().zip(places.chunks(share)) {
            let room = i32::from(if sign > 0 { 255 - centre } else { centre });
            let mut left = bound + self.excess * i32::from(random.one_in(self.excess_rarity));
            let largest = random.pick(&[left, 2 * left / places.len() as i32]);
            for (later, &place) in (0..places.len() as i32).rev().zip(places) {
                let needed = left - later * room;
                let part = random.between(0, largest).max(needed).min(left).min(room);
                block[place] = (i32::from(centre) + sign * part) as u8;
                left -= part;
            }
        }
    }
}

impl Inputs {
    pub(super) fn extreme() -> impl Strategy<Value = Self> {
        select(&[Self::All(255), Self::All(0), Self::Extremes][..])
    }

    pub(super) fn sparse() -> impl Strategy<Value = Self> {
        (select(&[3, 8, 40][..]), select(&[30, 100, 255][..]))
            .prop_map(|(rarity, spread)| Self::Sparse { rarity, spread })
    }

    pub(super) fn level() -> impl Strategy<Value = Self> {
        (select(&[15, 31][..]), select(&[0, 200, 60][..])).prop_map(|(distance, excess_rarity)| {
            Self::Level {
                distance,
                excess_rarity,
            }
        })
    }

    pub(super) fn any() -> BoxedStrategy<Self> {
        let spreads = select(&[1, 6, 16, 32, 64, 128][..]);
        prop_oneof![
            2 => Self::extreme(),
            3 => Just(Self::Uniform),
            1 => Self::sparse(),
            5 => (spreads, rarities())
                .prop_map(|(spread, spike_rarity)| Self::NearZero { spread, spike_rarity }),
        ]
        .boxed()
    }

    pub(super) fn draw(self, image: Image, zero: u8, random: &mut Random) -> Vec<u8> {
        let len = image.elements();
        match self {
            Self::All(byte) => vec![byte; len],
            Self::Extremes => random.many(len, |random| random.pick(&[0, 255])),
            Self::Chequered => {
                let phases =
                    random.many(image.channels, |random| [random.below(4), random.below(4)]);
                let byte = |index: usize| {
                    let [_, y, x] = image.locate(index / image.channels);
                    let [down, across] = phases[index % image.channels];
                    [0, 255][((y + down) / 2 + (x + across) / 2) % 2]
                };
                (0..len).map(byte).collect()
            }
            Self::Uniform => random.many(len, Random::byte),
            Self::NearZero {
                spread,
                spike_rarity,
            } => random.many(len, |random| {
                let spread = if random.one_in(spike_rarity) {
                    400
                } else {
                    spread
                };
                (i32::from(zero) + random.between(-spread, spread)).clamp(0, 255) as u8
            }),
            Self::Sparse { rarity, spread } => random.many(len, |random| {
                zero.saturating_add(
                    random.between(0, spread) as u8 * u8::from(random.one_in(rarity)),
                )
            }),
            Self::Level {
                distance,
                excess_rarity,
            } => {
                let mut bytes = vec![0; len];
                for run in bytes.chunks_mut(32) {
                    let distance = random.pick(&[-1, 1])
                        * (distance + i32::from(random.one_in(excess_rarity)));
                    run.fill((i32::from(zero) + distance).clamp(0, 255) as u8);
                }
                bytes
            }
            Self::Lanes(lanes) => {
                let mut bytes = vec![0; len];
                let rows = bytes.chunks_mut(image.channels.max(1));
                for block in rows.flat_map(|row| row.chunks_mut(4 * lanes.steps)) {
                    lanes.fill(block, 0, zero, random);
                    lanes.fill(block, 1, zero, random);
                }
                bytes
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Weights {
    /// -128 throughout some output channels, and 127 throughout the others.
    ExtremeChannels,
    /// -128 or 127.
    Extremes,
    Uniform,
    /// As trained weights are, with a spike now and then.
    Small {
        spread: i32,
        spike_rarity: usize,
    },
    /// Small, with zero points that keep the centred weights within a byte.
    SmallWithZeroPoints,
    /// Any weights with any zero points.
    UniformWithZeroPoints,
    /// Neighbours have one sign and sum to 128, the most that 16 bits hold against inputs of 255.
    /// Some sum to 129.
    Pairs {
        excess_rarity: usize,
    },
    /// The centred weights of one output channel all have this value. Winograd takes 227, or 138
    /// where it adds inputs to weights.
    OneChannelAt(i32),
    /// The centred weights of one output channel have one sign and this sum. Winograd takes 2^18 - 1.
    OneChannelSumsTo(i32),
}

impl Weights {
    pub(super) fn pairs() -> impl Strategy<Value = Self> {
        select(&[0, 2000, 200, 1][..]).prop_map(|excess_rarity| Self::Pairs { excess_rarity })
    }

    pub(super) fn any() -> BoxedStrategy<Self> {
        prop_oneof![
            1 => Just(Self::ExtremeChannels),
            1 => Just(Self::Extremes),
            3 => Just(Self::Uniform),
            4 => (select(&[2, 30, 66][..]), rarities())
                .prop_map(|(spread, spike_rarity)| Self::Small { spread, spike_rarity }),
            1 => Just(Self::SmallWithZeroPoints),
            2 => Just(Self::UniformWithZeroPoints),
        ]
        .boxed()
    }

    /// The weights in PyTorch's order, and their zero points.
    pub(super) fn draw(self, shape: &ConvShape, random: &mut Random) -> (Vec<i8>, Vec<i8>) {
        let (taps, chosen) = (shape.window.taps(), random.below(shape.outputs));
        let (mut weights, mut zero_points) = (Vec::new(), Vec::new());
        for output in 0..shape.outputs {
            let (by_tap, zero_point) = self.channel(shape.depth(), output == chosen, random);
            for input in 0..shape.group_inputs() {
                weights
                    .extend((0..taps).map(|tap| by_tap[tap * shape.group_inputs() + input] as i8));
            }
            zero_points.push(zero_point as i8);
        }
        (weights, zero_points)
    }

    /// One output channel's weights, in the order of the inputs that they meet, and its zero point.
    fn channel(self, depth: usize, chosen: bool, random: &mut Random) -> (Vec<i32>, i32) {
        let within = |spread: i32, random: &mut Random| {
            random.many(depth, |random| random.between(-spread, spread.min(127)))
        };
        match self {
            Self::ExtremeChannels => (vec![random.pick(&[-128, 127]); depth], 0),
            Self::Extremes => (random.many(depth, |random| random.pick(&[-128, 127])), 0),
            Self::Uniform => (within(128, random), 0),
            Self::Small {
                spread,
                spike_rarity,
            } => {
                let mut weights = within(spread, random);
                for weight in &mut weights {
                    if random.one_in(spike_rarity) {
                        *weight = random.pick(&[-128, 127]);
                    }
                }
                (weights, 0)
            }
            Self::SmallWithZeroPoints => (within(100, random), random.between(-27, 27)),
            Self::UniformWithZeroPoints => {
                (within(128, random), i32::from(random.zero_point()) - 128)
            }
            Self::Pairs { excess_rarity } => {
                let pairs = random.many(depth.div_ceil(2), |random| {
                    let (first, sign) = (random.between(2, 126), random.pick(&[-1, 1]));
                    let total = 128 + i32::from(random.one_in(excess_rarity));
                    [sign * first, sign * (total - first)]
                });
                (pairs.as_flattened()[..depth].to_vec(), 0)
            }
            Self::OneChannelAt(centred) if chosen => {
                let weight = centred.clamp(-128, 127);
                (vec![weight; depth], weight - centred)
            }
            Self::OneChannelSumsTo(total) if chosen => {
                let parts = depth as i32;
                let part = |index: i32| (total + index).div_euclid(parts);
                ((0..parts).map(part).collect(), 0)
            }
            Self::OneChannelAt(_) | Self::OneChannelSumsTo(_) => (within(100, random), 0),
        }
    }
}
