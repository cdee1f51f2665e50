//! The few samples on which advice is tried.

use std::fmt;

use crate::data::{self, Sample, Samples, Source};
use crate::{Model, Result};

/// The most samples in each part.
const MOST_SAMPLES: usize = 32;
/// A search runs the model on its samples dozens of times, so a heavy model gets fewer: as many as
/// these multiply-adds pay for, down to the least.
const MULTIPLY_ADDS: u64 = 32_000_000_000;
const LEAST_SAMPLES: usize = 8;

/// Two sets that share no sample, each from all over the data, which is often sorted by class.
pub(super) struct Parts {
    pub calibration: Part,
    pub held_out: Part,
}

pub(super) struct Part(Vec<Sample>);

impl Parts {
    /// `None` if the data cannot fill both.
    pub fn of(data: &dyn Source, model: &Model) -> Result<Option<Self>> {
        let batch = model.fixed_batch().unwrap_or(1);
        let affordable = usize::try_from(MULTIPLY_ADDS / work_of_a_sample(data, model)?.max(1));
        let affordable = affordable
            .unwrap_or(MOST_SAMPLES)
            .clamp(LEAST_SAMPLES, MOST_SAMPLES);
        let total = data.len();
        let calibrating = affordable.min(total / 2).max(batch);
        if calibrating.saturating_add(batch) > total {
            return Ok(None);
        }
        let taken = total.min(calibrating + MOST_SAMPLES.max(batch));
        // Whether the item at `index` is among `some` that are spread evenly over `all`.
        let is_among =
            |index: usize, some: usize, all: usize| index.saturating_mul(some) % all < some;
        let (mut calibration, mut held_out) = (Vec::new(), Vec::new());
        for (index, sample) in data.samples().enumerate() {
            if is_among(index, taken, total) {
                match is_among(calibration.len() + held_out.len(), calibrating, taken) {
                    true => calibration.push(sample?),
                    false => held_out.push(sample?),
                }
            }
        }
        Ok(Some(Self {
            calibration: Part(calibration),
            held_out: Part(held_out),
        }))
    }
}

/// The multiply-adds of the first.
fn work_of_a_sample(data: &dyn Source, model: &Model) -> Result<u64> {
    let graph = model.graph();
    let Some(batch) = data::batches(data, graph, 1).next().transpose()? else {
        return Ok(0);
    };
    let shapes = Vec::from_iter(batch.inputs.iter().map(|input| input.shape()));
    let by_node = graph.bind(&graph.bindings(&shapes)?)?.multiply_adds();
    Ok(by_node.into_iter().fold(0, u64::saturating_add) / batch.names.len() as u64)
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [calibration, held_out] = [&self.calibration, &self.held_out].map(Part::len);
        write!(
            f,
            "calibrated on {calibration} of these samples and measured on {held_out} of the others"
        )
    }
}

impl Source for Part {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn samples(&self) -> Samples<'_> {
        Box::new(self.0.iter().cloned().map(Ok))
    }
}
