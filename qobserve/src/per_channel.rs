//! One observer for each channel of a tensor.

use crate::{Error, Observer};

/// Runs shorter than this are gathered first, as observers are fast on long slices only.
const SHORT_RUN: usize = 64;
/// How many runs of a channel are gathered at a time.
const GATHERED_RUNS: usize = 256;

/// An [`Observer`] for each index along one axis.
///
/// ```
/// use qobserve::{MinMax, PerChannel, Range};
///
/// let mut columns = PerChannel::<MinMax>::new(2);
/// columns.observe(&[1.0, -10.0, 2.0, 20.0], 1)?;
/// assert_eq!(columns.channels()[1].range(), Some(Range { min: -10.0, max: 20.0 }));
/// # Ok::<(), qobserve::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PerChannel<O> {
    channels: Vec<O>,
}

impl<O: Observer> PerChannel<O> {
    /// Observers for `channels` channels that have seen nothing.
    pub fn new(channels: usize) -> Self {
        Self {
            channels: (0..channels).map(|_| O::default()).collect(),
        }
    }

    /// The observer of each channel.
    pub fn channels(&self) -> &[O] {
        &self.channels
    }

    /// Observes a dense tensor in which the channel changes every `stride` values: 1 for
    /// channels-last data, `height * width` for channels-first images.
    pub fn observe(&mut self, values: &[f32], stride: usize) -> Result<(), Error> {
        if values.is_empty() {
            return Ok(());
        }
        let period = period(values, self.channels.len(), stride)?;
        let mut gathered = Vec::new();
        for block in values.chunks(period.saturating_mul(GATHERED_RUNS)) {
            for (channel, observer) in self.channels.iter_mut().enumerate() {
                let runs = block.chunks_exact(period);
                let runs = runs.map(|row| &row[channel * stride..][..stride]);
                if stride < SHORT_RUN {
                    gathered.clear();
                    gathered.extend(runs.flatten());
                    observer.observe(&gathered);
                } else {
                    runs.for_each(|run| observer.observe(run));
                }
            }
        }
        Ok(())
    }

    /// Merges each of `other`'s channels into the same channel here.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        if self.channels.len() != other.channels.len() {
            return Err(Error::Channels(self.channels.len(), other.channels.len()));
        }
        for (ours, theirs) in self.channels.iter_mut().zip(&other.channels) {
            ours.merge(theirs);
        }
        Ok(())
    }
}

/// The number of values after which the channels repeat.
pub(crate) fn period(values: &[f32], channels: usize, stride: usize) -> Result<usize, Error> {
    let (values, period) = (values.len(), stride.saturating_mul(channels));
    match values.is_multiple_of(period) {
        true => Ok(period),
        false => Err(Error::Layout {
            values,
            channels,
            stride,
        }),
    }
}
