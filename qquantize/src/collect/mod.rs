//! Reading the calibration data, a [`Pass`] at a time.

mod answers;
pub(crate) mod exemplars;
pub(crate) mod feed;
mod pass;

use qgraph::Graph;

use crate::progress::Report;
use crate::{Result, Statistics};
pub use answers::Answers;
pub use feed::Batch;
pub use pass::Pass;
pub(crate) use pass::Stage;

/// Runs a pass over all the data, wherever that is, and tells the listener how far it has come.
pub type Measure<'a> = dyn FnMut(&Pass, &mut Report) -> Result<Statistics> + 'a;

/// The channels' gains need only a rough idea of the data, which saves most of a pass: they are
/// measured on the samples with these fingerprints, a third of all,
const SURVEYED: u64 = u64::MAX / 3;
/// and on the others too if that makes fewer than this.
const ENOUGH_SURVEYED: u64 = 24;

/// The calibration data, as the stages see it.
pub(crate) struct Collector<'a> {
    measure: &'a mut Measure<'a>,
    samples: u64,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(measure: &'a mut Measure<'a>) -> Self {
        Self {
            measure,
            samples: 0,
        }
    }

    /// How many the last pass saw.
    pub(crate) fn samples(&self) -> u64 {
        self.samples
    }

    pub(crate) fn measure(&mut self, pass: &Pass, report: &mut Report) -> Result<Statistics> {
        let seen = pass.accept((self.measure)(pass, report)?)?;
        self.samples = seen.samples();
        Ok(seen)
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
            seen.merge(&self.measure(&pass.on_part(SURVEYED + 1..=u64::MAX), report)?)?;
        }
        Ok(seen)
    }
}
