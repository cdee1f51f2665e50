//! Reading the calibration data, a [`Pass`] at a time.

mod answers;
pub(crate) mod exemplars;
pub(crate) mod feed;
mod pass;
pub(crate) mod screen;

use std::ops::RangeInclusive;

use qgraph::Graph;

use crate::progress::Report;
use crate::recipe::Recipe;
use crate::{Result, Statistics};
pub use answers::Answers;
pub use feed::Batch;
pub use pass::Pass;
pub(crate) use pass::Stage;
use screen::{Findings, Screen};

/// Runs a pass over all the data, wherever that is, and tells the listener how far it has come.
pub type Measure<'a> = dyn FnMut(&Pass, &mut Report) -> Result<Statistics> + 'a;

/// The channels' gains need only a rough idea of the data, which saves most of a pass: they are
/// measured on the samples with these fingerprints, a third of all,
const SURVEYED: u64 = u64::MAX / 3;
/// and on the others too if that makes fewer than this.
const ENOUGH_SURVEYED: u64 = 24;
/// The fingerprints of the samples that can judge the ranges which the others set,
pub(crate) const HELD_OUT: RangeInclusive<u64> = 1 << 63..=u64::MAX;
/// if each half has so many runs.
const ENOUGH_IN_HALF: u64 = 16;

/// The calibration data, as the stages see it.
pub(crate) struct Collector<'a> {
    measure: &'a mut Measure<'a>,
    samples: u64,
    /// For the first pass.
    inspection: Option<Screen>,
    /// For all others, if there are outliers.
    filter: Option<Screen>,
    /// Known after the first pass.
    pub findings: Findings,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(measure: &'a mut Measure<'a>, recipe: &Recipe) -> Result<Self> {
        Ok(Self {
            measure,
            samples: 0,
            inspection: Some(Screen::new(&recipe.graph, &recipe.precisions)?),
            filter: None,
            findings: Findings::default(),
        })
    }

    /// How many there are, once a pass has been made.
    pub(crate) fn samples(&self) -> u64 {
        self.samples
    }

    pub(crate) fn measure(&mut self, pass: &Pass, report: &mut Report) -> Result<Statistics> {
        let mut behind = |screen: Option<Screen>| {
            pass.accept((self.measure)(&pass.clone().behind(screen), report)?)
        };
        let Some(inspection) = self.inspection.take() else {
            return behind(self.filter.clone());
        };
        let mut seen = behind(Some(inspection.clone()))?;
        (self.findings, self.filter) = inspection.conclude(&seen.screened);
        if self.filter.is_some() {
            seen = behind(self.filter.clone())?;
            self.findings.count_outliers(&seen.screened);
        }
        self.samples = seen.samples();
        Ok(seen)
    }

    /// Measures all the data. If there is enough, `on_half` is shown what was seen before the samples
    /// that are held out.
    pub(crate) fn measure_by_halves<T>(
        &mut self,
        pass: Pass,
        on_half: impl FnOnce(&Statistics) -> Result<T>,
        report: &mut Report,
    ) -> Result<(Statistics, Option<T>)> {
        if (1..2 * ENOUGH_IN_HALF).contains(&self.samples) {
            return Ok((self.measure(&pass, report)?, None));
        }
        let mut seen = self.measure(&pass.clone().on_part(0..=HELD_OUT.start() - 1), report)?;
        let held_out = self.measure(&pass.on_part(HELD_OUT), report)?;
        let is_enough = seen.full_batches.min(held_out.full_batches) >= ENOUGH_IN_HALF;
        let result = is_enough.then(|| on_half(&seen)).transpose()?;
        seen.join(&held_out)?;
        Ok((seen, result))
    }

    /// Measures only enough of the data for a rough idea.
    pub(crate) fn survey(
        &mut self,
        graph: &Graph,
        wanted: Statistics,
        report: &mut Report,
    ) -> Result<Statistics> {
        let pass = Pass::new(Stage::Channels, graph, wanted);
        let mut seen = self.measure(&pass.clone().on_part(0..=SURVEYED), report)?;
        if seen.full_batches < ENOUGH_SURVEYED {
            seen.join(&self.measure(&pass.on_part(SURVEYED + 1..=u64::MAX), report)?)?;
        }
        Ok(seen)
    }
}
