//! Running a batch in slices small enough to stay in cache.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use qgraph::Tensor;
use qkernels::Workers;

use crate::arena::Arena;
use crate::plan::Plan;
use crate::pool::{Crew, lock, share};
use crate::stoppable::Stoppable;
use crate::tensors::Output;
use crate::{Error, Input, Observation, OutputType, Result};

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

    /// Makes room in the first `count` of `arenas`.
    pub fn reserve(&self, arenas: &mut Vec<Mutex<Arena>>, count: usize) -> Result<()> {
        let rest = self.rest.as_ref().map_or(0, |plan| plan.arena_bytes);
        arenas.resize_with(arenas.len().max(count), Mutex::default);
        (arenas[..count].iter())
            .try_for_each(|arena| lock(arena).reserve(self.plan.arena_bytes.max(rest)))
    }

    /// The type and the shape of each result, for the whole batch.
    pub fn output_types(&self) -> Vec<OutputType> {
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
            (export.dtype, shape)
        };
        (0..self.plan.exports.len()).map(whole).collect()
    }

    /// The results, once `write` has filled their bytes.
    pub fn outputs(&self, write: impl FnOnce(Vec<&mut [u8]>) -> Result<()>) -> Result<Vec<Tensor>> {
        let room = |(dtype, shape)| Output::new(dtype, shape);
        let mut outputs: Vec<_> = self
            .output_types()
            .into_iter()
            .map(room)
            .collect::<Result<_>>()?;
        write(outputs.iter_mut().map(Output::bytes).collect())?;
        outputs.into_iter().map(Output::finish).collect()
    }

    /// Runs every slice, unless `cancelled`, which is asked on this thread.
    pub fn run(
        &self,
        inputs: &[Input<'_>],
        outputs: Vec<&mut [u8]>,
        (arenas, crew): (&mut Vec<Mutex<Arena>>, &mut Crew<'_>),
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let stop = AtomicBool::new(false);
        let stopped = || stop.load(Relaxed);
        let asked = || stop.fetch_or(!stopped() && cancelled(), Relaxed) || stopped();
        // Whole rounds go one slice to a thread. What is left has all threads in each layer.
        let threads = crew.threads();
        let spread = if threads > 1 {
            self.count / threads * threads
        } else {
            0
        };
        self.reserve(arenas, if spread > 0 { threads } else { 1 })?;
        let (mut slices, failures) = (self.slices(inputs, outputs), Mutex::new(BTreeMap::new()));
        if spread > 0 {
            let tasks = slices.by_ref().take(spread).enumerate();
            let tasks = tasks.take_while(|_| !stopped());
            share(crew, tasks, |(index, slice), worker, scratch| {
                let ends: &dyn Fn() -> bool = if worker == 0 { &asked } else { &stopped };
                let (arena, alone) = (&mut lock(&arenas[worker]), &mut Crew::alone(scratch));
                if let Err(error) = slice.run(arena, &mut Stoppable::new(alone, ends), &mut |_| {})
                {
                    lock(&failures).insert(index, error);
                }
            });
        }
        let outcome = match lock(&failures).pop_first() {
            Some((_, first)) => Err(first),
            None => slices.try_for_each(|slice| {
                slice.run(
                    &mut lock(&arenas[0]),
                    &mut Stoppable::new(crew, &asked),
                    &mut |_| {},
                )
            }),
        };
        if stopped() {
            Err(Error::Cancelled)
        } else {
            outcome
        }
    }

    pub fn slices<'a>(
        &'a self,
        inputs: &[Input<'a>],
        mut outputs: Vec<&'a mut [u8]>,
    ) -> impl Iterator<Item = Slice<'a>> + Send + use<'a> {
        let mut inputs: Vec<_> = inputs.iter().map(|input| input.bytes).collect();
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
