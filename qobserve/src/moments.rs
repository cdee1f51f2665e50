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
        let mut sums = Sums::new(channels);
        let mut gathered = vec![0.0; channels];
        for block in values.chunks_exact(period) {
            if stride == 1 {
                sums.add(block);
                continue;
            }
            for position in 0..stride {
                let row = block[position..].iter().step_by(stride);
                gathered.iter_mut().zip(row).for_each(|(to, &x)| *to = x);
                sums.add(&gathered);
            }
        }
        for (channel, totals) in self.channels.iter_mut().enumerate() {
            totals.count += sums.count[channel] as u64;
            totals.nonzero += sums.nonzero[channel] as u64;
            totals.min = totals.min.min(sums.min[channel]);
            totals.max = totals.max.max(sums.max[channel]);
            totals.sum.add(sums.sum[channel]);
            totals.squares.add(sums.squares[channel]);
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

/// The totals of one call, as an array for each quantity, so that adding a row is vectorized.
struct Sums {
    count: Vec<u32>,
    nonzero: Vec<u32>,
    min: Vec<f32>,
    max: Vec<f32>,
    sum: Vec<f64>,
    squares: Vec<f64>,
    finite: Vec<f32>,
}

impl Sums {
    fn new(channels: usize) -> Self {
        Self {
            count: vec![0; channels],
            nonzero: vec![0; channels],
            min: vec![0.0; channels],
            max: vec![0.0; channels],
            sum: vec![0.0; channels],
            squares: vec![0.0; channels],
            finite: vec![0.0; channels],
        }
    }

    fn add(&mut self, row: &[f32]) {
        let counts = self.count.iter_mut().zip(&mut self.nonzero);
        for ((&x, kept), (count, nonzero)) in row.iter().zip(&mut self.finite).zip(counts) {
            *kept = if x.is_finite() { x } else { 0.0 };
            *count = count.wrapping_add(x.is_finite().into());
            *nonzero = nonzero.wrapping_add((*kept != 0.0).into());
        }
        let ends = self.min.iter_mut().zip(&mut self.max);
        for (&x, (min, max)) in self.finite.iter().zip(ends) {
            *min = if x < *min { x } else { *min };
            *max = if x > *max { x } else { *max };
        }
        let sums = self.sum.iter_mut().zip(&mut self.squares);
        for (&x, (sum, squares)) in self.finite.iter().zip(sums) {
            *sum += f64::from(x);
            *squares += f64::from(x) * f64::from(x);
        }
    }
}
