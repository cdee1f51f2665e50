//! What a screen gathers of the samples, and what follows from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::peaks::Peaks;
use crate::collect::feed::Place;

/// How many outliers a warning names.
const MOST_NAMED: usize = 8;

/// A part of the [`Statistics`](crate::Statistics).
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Screened {
    pub(super) runs: u64,
    /// By the position of a first layer among the screen's.
    pub(super) peaks: BTreeMap<usize, Peaks>,
    /// By the position of an input: the least and the greatest hash of its contents.
    pub(super) hashes: BTreeMap<usize, [u64; 2]>,
    /// The samples that were left out,
    pub(super) outliers: u64,
    /// and the largest value of the first few.
    pub(super) examples: Vec<Place>,
}

impl Screened {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.runs += other.runs;
        for (&layer, peaks) in &other.peaks {
            self.peaks.entry(layer).or_default().merge(peaks);
        }
        for (&input, hashes) in &other.hashes {
            hashes.iter().for_each(|&hash| self.add_hash(input, hash));
        }
        self.add_outliers(other.outliers, other.examples.iter().cloned());
    }

    pub(super) fn add_hash(&mut self, input: usize, hash: u64) {
        let [least, greatest] = self.hashes.entry(input).or_insert([hash; 2]);
        (*least, *greatest) = (hash.min(*least), hash.max(*greatest));
    }

    pub(super) fn add_outliers(&mut self, count: u64, examples: impl IntoIterator<Item = Place>) {
        self.outliers += count;
        self.examples.extend(examples);
        self.examples
            .sort_by_cached_key(|place| (place.index, place.to_string()));
        self.examples.truncate(MOST_NAMED);
    }
}

/// What is odd about the data as a whole.
#[derive(Default)]
pub(crate) struct Findings {
    /// The results of the first layers that a few samples drive far beyond the others,
    pub with_outliers: Vec<String>,
    /// and of those where the samples differ widely in size even without these.
    pub uneven: Vec<String>,
    /// The positions of the inputs that were the same in every sample.
    pub unvaried_inputs: BTreeSet<usize>,
    pub(super) outliers: u64,
    pub(super) examples: Vec<Place>,
}

impl Findings {
    /// For the model's file, so they do not depend on the order of the samples.
    pub(crate) fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if self.outliers > 0 {
            notices.push(format!(
                "calibration left out {} of the samples as outliers; since more may come, layers \
                 take their scales at run time, which is slower",
                self.outliers
            ));
        }
        if !self.uneven.is_empty() {
            notices.push(
                "many calibration samples are over 16 times as large as others, so layers take \
                 their scales at run time, which is slower. Check the data for values that stand \
                 for something else, such as -9999, and that all of it is preprocessed alike"
                    .into(),
            );
        }
        notices
    }

    /// Names the outliers.
    pub(crate) fn warning(&self) -> Option<String> {
        let mut named = Vec::from_iter(self.examples.iter().map(Place::to_string));
        if named.len() == MOST_NAMED && self.outliers > MOST_NAMED as u64 {
            named.push("and more".into());
        }
        (self.outliers > 0).then(|| {
            format!(
                "the calibration data holds outliers, which were left out: {}. If they are mistakes \
                 or stand for missing values, remove them, and the model can have fixed scales",
                named.join("; ")
            )
        })
    }
}
