//! The mean, power and range of each channel of a tensor.

use crate::per_channel::period;
use crate::{Error, ExactSum, Range};

/// [`Moments`] for each index along one axis.
///
/// The values of one call are summed in their order, and the sums of the calls are added exactly.
/// So with a call for each sample, neither the order of the samples nor their sharding matters.
///
/// ```
/// let mut columns = qobserve::ChannelMoments::new(2);
/// columns.observe(&[1.0, -10.0, 3.0, 0.0], 1)?;
/// let second = columns.channels()[1];
/// assert_eq!((second.mean, second.power, second.nonzero_share), (-5.0, 50.0, 0.5));
/// # Ok::<(), qobserve::Error>(())
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ChannelMoments {
    channels: Vec<Totals>,
}

/// What the finite values of one channel are like. With none, every field is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Moments {
    /// How many there were.
    pub count: u64,
    /// Their range, widened to hold zero.
    pub range: Range,
    /// Their mean.
    pub mean: f64,
    /// The mean of their squares.
    pub power: f64,
    /// The share of them that were not zero.
    pub nonzero_share: f64,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Totals {
    count: u64,
    nonzero: u64,
    min: f32,
    max: f32,
    sum: ExactSum,
    squares: ExactSum,
}

impl Moments {
    /// The mean squared distance from the mean.
    pub fn variance(&self) -> f64 {
        (self.power - self.mean * self.mean).max(0.0)
    }
}

impl ChannelMoments {
    /// For `channels` channels that have seen nothing.
    pub fn new(channels: usize) -> Self {
        Self {
            channels: vec![Totals::default(); channels],
        }
    }

    /// The moments of each channel.
    pub fn channels(&self) -> Vec<Moments> {
        let of = |totals: &Totals| {
            let count = totals.count.max(1) as f64;
            let (min, max) = (totals.min, totals.max);
            Moments {
                count: totals.count,
                range: Range { min, max }.with_zero(),
                mean: totals.sum.value() / count,
                power: totals.squares.value() / count,
                nonzero_share: totals.nonzero as f64 / count,
            }
        };
        self.channels.iter().map(of).collect()
    }

    /// Observes a dense tensor in which the channel changes every `stride` values: 1 for
    /// channels-last data, `height * width` for channels-first images. Both give the same bits.
    pub fn observe(&mut self, values: &[f32], stride: usize) -> Result<(), Error> {
        if values.is_empty() {
            return Ok(());
        }
        let channels = self.channels.len();
        let period = period(values, channels, stride)?;
        let mut groups = vec![Sums::default(); channels.div_ceil(LANES)];
        // A group's totals stay in registers for a stretch of rows, which stays in cache for all groups.
        let (blocks, positions) = if stride == 1 {
            (STRETCH, 1)
        } else {
            (1, stride)
        };
        for stretch in values.chunks(blocks * period) {
            for (group, first) in groups.iter_mut().zip((0..).step_by(LANES)) {
                let mut sums = *group;
                for block in stretch.chunks_exact(period) {
                    if let Some(row) = block[first..].first_chunk().filter(|_| stride == 1) {
                        sums.add(*row);
                        continue;
                    }
                    let lines: [_; LANES] = std::array::from_fn(|lane| {
                        &block[(first + lane).min(channels - 1) * stride..][..positions]
                    });
                    for position in 0..positions {
                        sums.add(lines.map(|line| line[position]));
                    }
                }
                *group = sums;
            }
        }
        for (channel, totals) in self.channels.iter_mut().enumerate() {
            let (sums, lane) = (&groups[channel / LANES], channel % LANES);
            totals.count += u64::from(sums.count[lane]);
            totals.nonzero += u64::from(sums.nonzero[lane]);
            totals.min = totals.min.min(sums.min[lane]);
            totals.max = totals.max.max(sums.max[lane]);
            totals.sum.add(sums.sum[lane]);
            totals.squares.add(sums.squares[lane]);
        }
        Ok(())
    }

    /// Merges each of `other`'s channels into the same channel here.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        if self.channels.len() != other.channels.len() {
            return Err(Error::Channels(self.channels.len(), other.channels.len()));
        }
        for (ours, theirs) in self.channels.iter_mut().zip(&other.channels) {
            ours.count += theirs.count;
            ours.nonzero += theirs.nonzero;
            ours.min = ours.min.min(theirs.min);
            ours.max = ours.max.max(theirs.max);
            ours.sum.merge(&theirs.sum);
            ours.squares.merge(&theirs.squares);
        }
        Ok(())
    }
}

const LANES: usize = 4;
const STRETCH: usize = 16;

/// The totals of one call for a vector of channels.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: [u32; LANES],
    nonzero: [u32; LANES],
    min: [f32; LANES],
    max: [f32; LANES],
    sum: [f64; LANES],
    squares: [f64; LANES],
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, row: [f32; LANES]) {
        for (lane, x) in row.into_iter().enumerate() {
            let is_finite = x.abs() < f32::INFINITY;
            let x = f32::from_bits(x.to_bits() & u32::from(is_finite).wrapping_neg());
            self.count[lane] = self.count[lane].wrapping_add(is_finite.into());
            self.nonzero[lane] = self.nonzero[lane].wrapping_add((x != 0.0).into());
            self.min[lane] = if x < self.min[lane] {
                x
            } else {
                self.min[lane]
            };
            self.max[lane] = if x > self.max[lane] {
                x
            } else {
                self.max[lane]
            };
            self.sum[lane] += f64::from(x);
            self.squares[lane] += f64::from(x) * f64::from(x);
        }
    }
}
