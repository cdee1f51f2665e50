//! Streaming statistics of tensors, and the choice of a scale and zero point from them.
//!
//! Every statistic has a fixed size and merges exactly: however the values are ordered, batched
//! or shared out between threads, the result has the same bits.
//!
//! ```
//! use qobserve::{Histogram, Observer, RangeMethod, Scheme};
//!
//! let values: Vec<f32> = (0..10_000).map(|i| i as f32 / 10_000.0).collect();
//! let mut histogram = Histogram::default();
//! histogram.observe(&values);
//!
//! let mut shard = Histogram::default();
//! shard.observe(&[25.5]);
//! histogram.merge(&shard);
//!
//! let scheme = Scheme::affine(0, 255)?;
//! let whole = histogram.params(RangeMethod::MinMax, &scheme)?;
//! assert_eq!((whole.scale as f32, whole.zero_point), (0.1, 0));
//!
//! let without_outlier = histogram.params(RangeMethod::Percentile(99.9), &scheme)?;
//! assert!(without_outlier.scale < 0.004);
//! # Ok::<(), qobserve::Error>(())
//! ```
//!
//! With the feature `serde`, statistics can be sent to another process in a binary format, to be
//! merged there.

#![forbid(unsafe_code)]

mod exact_sum;
mod histogram;
mod min_max;
mod moments;
mod per_channel;
mod range;
mod scheme;

pub use histogram::Histogram;
pub use min_max::MinMax;
pub use per_channel::PerChannel;
pub use range::RangeMethod;
pub use scheme::{Params, Range, Scheme};
// For the crates of this workspace, which are released together.
#[doc(hidden)]
pub use {
    exact_sum::ExactSum,
    histogram::Bin,
    moments::{ChannelMoments, Moments},
};

/// A statistic of a stream of values that does not depend on their order.
pub trait Observer: Default {
    /// Takes `values` into account.
    fn observe(&mut self, values: &[f32]);

    /// Gives the state that observing `other`'s values as well would have given.
    fn merge(&mut self, other: &Self);
}

/// An argument that makes no sense.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("cannot quantize to codes {qmin} to {qmax}: give 2 to 65536 codes that fit 16 bits")]
    Codes { qmin: i32, qmax: i32 },
    #[error("a percentile must be above 50 and at most 100, such as 99.99, not {0}")]
    Percentile(f64),
    #[error("{values} values are no whole number of {channels} channels with runs of {stride}")]
    Layout {
        values: usize,
        channels: usize,
        stride: usize,
    },
    #[error("cannot merge statistics of {0} channels with those of {1}")]
    Channels(usize, usize),
}
