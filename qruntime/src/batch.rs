//! Running a batch in slices small enough to stay in cache.

use std::sync::Arc;

use qkernels::Workers;

use crate::arena::Arena;
use crate::plan::Plan;
use crate::tensors::Output;
use crate::{Input, Observation, Result};

/// The working memory that a slice aims for: about one core's second-level cache.
const SLICE_BYTES: usize = 512 << 10;
/// Below this many samples each, threads do better to share the weights than the batch.
const FEWEST_FOR_A_THREAD: usize = 16;

/// The number of samples in each slice but the last.
pub(crate) fn slice_len(
    samples: usize,
    sample_bytes: usize,
    max_bytes: usize,
    threads: usize,
    has_loop: bool,
) -> usize {
    // A loop reads its weights again in each round, for as many samples as share it.
    let wanted =
        SLICE_BYTES.max(usize::from(has_loop) * sample_bytes.saturating_mul(FEWEST_FOR_A_THREAD));
    let fit_in_cache = (wanted.min(max_bytes) / sample_bytes.max(1)).max(1);
    let fair_share = samples.div_ceil(threads).max(FEWEST_FOR_A_THREAD);
    fit_in_cache.min(fair_share).min(samples)
}

/// The plans for one call: `plan` for each of `count` slices, then `rest` for a shorter one.
pub(crate) struct Schedule {
    pub plan: Arc<Plan>,
    pub count: usize,
    pub rest: Option<Arc<Plan>>,
}

/// One slice's part of the caller's inputs and outputs.
pub(crate) struct Slice<'a> {
    pub plan: &'a Plan,
    pub inputs: Vec<&'a [u8]>,
    pub outputs: Vec<&'a mut [u8]>,
}

impl Slice<'_> {
    pub fn run(
        mut self,
        arena: &mut Arena,
        workers: &mut dyn Workers,
        observe: &mut dyn FnMut(Observation<'_>),
    ) -> Result<()> {
        self.plan
            .run(&self.inputs, &mut self.outputs, arena, workers, observe)
    }
}

impl Schedule {
    pub fn whole(plan: Arc<Plan>) -> Self {
        Self {
            plan,
            count: 1,
            rest: None,
        }
    }

    pub fn arena_bytes(&self) -> usize {
        let rest = self.rest.as_ref().map_or(0, |plan| plan.arena_bytes);
        self.plan.arena_bytes.max(rest)
    }

    /// Room for the results of the whole batch.
    pub fn outputs(&self) -> Result<Vec<Output>> {
        let whole = |index: usize| {
            let export = &self.plan.exports[index];
            let mut shape = export.shape.clone();
            if let Some(samples) = shape.first_mut() {
                let rest = self
                    .rest
                    .as_ref()
                    .map_or(0, |plan| plan.exports[index].shape[0]);
                *samples = samples.saturating_mul(self.count).saturating_add(rest);
            }
            Output::new(export.dtype, shape)
        };
        (0..self.plan.exports.len()).map(whole).collect()
    }

    pub fn slices<'a>(
        &'a self,
        inputs: &[Input<'a>],
        outputs: &'a mut [Output],
    ) -> impl Iterator<Item = Slice<'a>> + Send + use<'a> {
        let mut inputs: Vec<_> = inputs.iter().map(|input| input.bytes).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(Output::bytes).collect();
        let plans = std::iter::repeat_n(&*self.plan, self.count).chain(self.rest.as_deref());
        plans.map(move |plan| Slice {
            plan,
            inputs: (inputs.iter_mut().zip(&plan.input_bytes))
                .map(|(rest, &len)| {
                    rest.split_off(..len)
                        .expect("the slices add up to the batch")
                })
                .collect(),
            outputs: (outputs.iter_mut().zip(&plan.exports))
                .map(|(rest, export)| {
                    rest.split_off_mut(..export.bytes)
                        .expect("the slices add up to the batch")
                })
                .collect(),
        })
    }
}
