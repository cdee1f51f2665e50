//! Everything that a pass over the data can gather.

pub(crate) mod agreement;
pub(crate) mod channels;
pub(crate) mod gram;

use std::collections::{BTreeMap, BTreeSet};

use qgraph::ValueId;
use qobserve::{Histogram, MinMax, Observer};
use qruntime::Observation;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use crate::activations::per_token::Rows;
use crate::collect::exemplars::Exemplars;
use crate::collect::feed::Round;
use crate::collect::screen::Screened;
use crate::{Error, Result};
use agreement::Agreement;
use channels::Probe;
use gram::{Gram, Squarer};

/// What a [`Pass`](crate::Pass) saw in some samples. Its size does not depend on their number,
/// and those of shards merge to the same bits in any order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Statistics {
    samples: u64,
    /// Of those that were run.
    pub(crate) full_batches: u64,
    /// Samples that fell short of the model's fixed batch.
    pub(crate) unused_samples: u64,
    // The keys below start with the index of a value.
    pub(crate) histograms: BTreeMap<usize, Histogram>,
    /// Which of those the model itself made infinite or NaN.
    pub(crate) non_finite: BTreeSet<usize>,
    pub(crate) extremes: BTreeMap<usize, MinMax>,
    pub(crate) rows: BTreeMap<usize, Rows>,
    /// Also by the axis of the channels.
    pub(crate) channels: BTreeMap<(usize, usize), Probe>,
    /// Also by the node that reads the value.
    pub(crate) grams: BTreeMap<(usize, usize), Gram>,
    pub(crate) screened: Screened,
    pub(crate) exemplars: Exemplars,
    pub(crate) agreement: Agreement,
    /// That of a model whose ranges the same samples did not set.
    pub(crate) held_out: Agreement,
}

impl Statistics {
    /// The number of samples seen.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Adds what the same pass saw in other samples.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.check_alike(other)?;
        self.samples += other.samples;
        self.full_batches += other.full_batches;
        self.unused_samples += other.unused_samples;
        self.non_finite.extend(&other.non_finite);
        pairs(&mut self.histograms, &other.histograms).for_each(|(a, b)| a.merge(b));
        pairs(&mut self.extremes, &other.extremes).for_each(|(a, b)| a.merge(b));
        pairs(&mut self.rows, &other.rows).for_each(|(a, b)| a.merge(b));
        pairs(&mut self.grams, &other.grams).for_each(|(a, b)| a.merge(b));
        pairs(&mut self.channels, &other.channels).try_for_each(|(a, b)| a.merge(b))?;
        self.screened.merge(&other.screened);
        self.exemplars.merge(&other.exemplars);
        self.agreement.merge(&other.agreement);
        self.held_out.merge(&other.held_out);
        Ok(())
    }

    /// Adds what a pass over the same data saw in another part of it. Each has counted all the samples.
    pub(crate) fn join(&mut self, other: &Self) -> Result<()> {
        self.merge(other)?;
        (self.samples, self.unused_samples) = (other.samples, other.unused_samples);
        Ok(())
    }

    /// For sending to a process with the same version of qlower.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        encode(self)
    }

    /// Reads what [`Statistics::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes)
    }

    pub(crate) fn check_alike(&self, other: &Self) -> Result<()> {
        let alike = self.histograms.keys().eq(other.histograms.keys())
            && self.extremes.keys().eq(other.extremes.keys())
            && self.rows.keys().eq(other.rows.keys())
            && self.channels.keys().eq(other.channels.keys())
            && self.grams.keys().eq(other.grams.keys());
        alike.then_some(()).ok_or(Error::ForeignStatistics)
    }

    /// Whether a copy for each thread would take too much memory.
    pub(crate) fn is_large(&self) -> bool {
        !self.grams.is_empty()
    }

    pub(crate) fn watches(&self, id: ValueId) -> bool {
        let value = id.index();
        self.histograms.contains_key(&value)
            || self.extremes.contains_key(&value)
            || self.rows.contains_key(&value)
            || self.channels.range(all_of(value)).next().is_some()
            || self.grams.range(all_of(value)).next().is_some()
    }

    pub(crate) fn count(&mut self, round: &Round) {
        let samples = round.batch.labels.len() as u64;
        self.samples += samples;
        if round.is_short {
            self.unused_samples += samples;
        }
    }

    pub(crate) fn observe(&mut self, seen: &Observation, squarer: &Squarer) -> Result<()> {
        let (value, floats) = (seen.value.index(), seen.floats().unwrap_or_default());
        if floats.is_empty() {
            return Ok(());
        }
        if let Some(histogram) = self.histograms.get_mut(&value) {
            let before = histogram.extremes().non_finite();
            histogram.observe(floats);
            if histogram.extremes().non_finite() > before {
                self.non_finite.insert(value);
            }
        }
        if let Some(extremes) = self.extremes.get_mut(&value) {
            extremes.observe(floats);
        }
        if let Some(rows) = self.rows.get_mut(&value) {
            rows.observe(seen)?;
        }
        for (&(_, axis), probe) in self.channels.range_mut(all_of(value)) {
            probe.observe(seen, axis)?;
        }
        for (_, gram) in self.grams.range_mut(all_of(value)) {
            gram.observe(&seen.to_tensor()?, squarer)?;
        }
        Ok(())
    }

    /// Takes in whatever is still waiting for more samples.
    pub(crate) fn finish(&mut self, squarer: &Squarer) -> Result<()> {
        self.grams
            .values_mut()
            .try_for_each(|gram| gram.finish(squarer))
    }
}

impl std::fmt::Debug for Statistics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Statistics of {} samples", self.samples)
    }
}

fn all_of(value: usize) -> std::ops::RangeInclusive<(usize, usize)> {
    (value, 0)..=(value, usize::MAX)
}

fn pairs<'a, K, T>(
    ours: &'a mut BTreeMap<K, T>,
    theirs: &'a BTreeMap<K, T>,
) -> impl Iterator<Item = (&'a mut T, &'a T)> {
    ours.values_mut().zip(theirs.values())
}

/// The version joins the checksum, since the encoding is promised to no other.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    xxh64(bytes, xxh64(env!("CARGO_PKG_VERSION").as_bytes(), 0)).to_le_bytes()
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = postcard::to_allocvec(value).map_err(|_| Error::ForeignStatistics)?;
    bytes.extend(checksum(&bytes));
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let whole = bytes
        .split_last_chunk()
        .filter(|(body, sum)| checksum(body) == **sum);
    let value = whole.and_then(|(body, _)| postcard::from_bytes(body).ok());
    value.ok_or(Error::ForeignStatistics)
}
