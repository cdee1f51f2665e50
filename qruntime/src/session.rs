mod phases;
mod state;
mod step_plan;
mod stepping;
mod steps;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use qgraph::{Graph, Tensor, ValueId};
use qkernels::{Scratch, Workers};

use crate::arena::Arena;
use crate::batch::{Schedule, slice_len};
use crate::narrow::narrow;
use crate::options::Target;
use crate::padding::Padding;
use crate::plan::Plan;
use crate::pool::{Crew, PerProcess, Pool, lock};
use crate::program::{Control, Kind, Program};
use crate::sizes::Sizes;
use crate::stages::{self, Links, Relay};
use crate::{
    Error, FloatEnvironment, Input, Observation, Options, Places, Profile, Result, copy_into,
};
pub use state::State;
use stepping::Stepping;

/// For each stage. Sequences without their padding have many lengths.
const KEPT_PLANS: usize = 64;
const KEPT_WORKSPACES: usize = 16;

/// The shape of each input.
type Signature = Vec<Vec<usize>>;

/// A graph made ready to run, at any sizes that its symbols allow.
///
/// It holds the packed weights and no other copy of them, so the graph may be dropped. Any number of
/// threads may call it at once; one of them at a time has the help of the session's own threads.
/// A forked child may use it too, whatever the parent's threads were doing.
pub struct Session {
    target: Target,
    /// One, unless sizes depend on the data.
    stages: Vec<Stage>,
    samples_are_independent: bool,
    padding: Option<Box<Padding>>,
    /// If it keeps state: how it does, and what runs once for each sequence.
    stepping: Option<Arc<Stepping>>,
    start: Option<Box<Session>>,
    pool: Pool,
    idle: PerProcess<Mutex<Vec<Workspace>>>,
}

struct Stage {
    program: Program,
    /// The caller's id for each watched value, by its id here.
    watched: BTreeMap<ValueId, ValueId>,
    sizes: Sizes,
    links: Links,
    plans: PerProcess<Mutex<Plans>>,
}

/// The most recently used comes last.
type Plans = Vec<(Signature, Arc<Plan>)>;

/// The memory of one caller.
#[derive(Default)]
struct Workspace {
    scratch: Scratch,
    /// One for each thread that takes slices of a batch.
    arenas: Vec<Mutex<Arena>>,
}

impl Session {
    /// Inlines the users' operators that have no kernel, chooses kernels and packs the weights.
    pub fn new(graph: &Graph, options: &Options) -> Result<Self> {
        Self::unpacked(graph, options, &[], None)?.packed()
    }

    /// As [`Session::new`], and frees each of the graph's weights as soon as it is packed.
    pub fn from_graph(graph: impl Borrow<Graph>, options: &Options) -> Result<Self> {
        let session = Self::unpacked(graph.borrow(), options, &[], None)?;
        drop(graph);
        session.packed()
    }

    /// As [`Session::new`], keeping `watched` values visible to [`Session::run_observed`].
    ///
    /// Its caller keeps the graph, so the float weights of a [large](is_large) one are read where they lie.
    #[doc(hidden)]
    pub fn observing(graph: &Graph, options: &Options, watched: &[ValueId]) -> Result<Self> {
        let mut session = Self::unpacked(graph, options, watched, None)?;
        session.target.shares_floats = is_large(graph);
        session.packed()
    }

    fn packed(mut self) -> Result<Self> {
        let (_environment, scratch) = (FloatEnvironment::standard(), &mut Scratch::default());
        for stage in &mut self.stages {
            stage
                .program
                .pack(&self.target, &mut self.pool.crew(scratch))?;
        }
        Ok(self)
    }

    /// `started` is given for the step of some [`phases::Phases`].
    fn unpacked(
        graph: &Graph,
        options: &Options,
        watched: &[ValueId],
        started: Option<Range<usize>>,
    ) -> Result<Self> {
        if watched.iter().any(|id| id.index() >= graph.values().len()) {
            return Err(
                qgraph::Error::Invalid("a watched value belongs to another graph".into()).into(),
            );
        }
        let _environment = FloatEnvironment::standard();
        let (target, pool) = (Target::new(options)?, Pool::new(options.thread_count()?));
        let (source, graph) = (graph, &*target.kernels.runnable(graph)?);
        let (graph, padding) = match watched.is_empty() && target.fuses() {
            true if !graph.state().is_empty() => (&*narrow(graph)?, None),
            true => (&*narrow(graph)?, Padding::of(graph, options)),
            false => (graph, None),
        };
        let inlined = |&id: &ValueId| Some((graph.find(&source.value(id).name)?, id));
        let watched: BTreeMap<_, _> = watched.iter().filter_map(inlined).collect();
        let stage = |graph: &Graph, watched: BTreeMap<ValueId, ValueId>, links| {
            let program = Program::new(graph, &Vec::from_iter(watched.keys().copied()), &target)?;
            Ok(Stage {
                plans: PerProcess::default(),
                program,
                watched,
                sizes: Sizes::new(graph)?,
                links,
            })
        };
        let stages = match stages::split(graph, &watched)? {
            None => {
                let mut whole: Stage = stage(graph, watched, Links::default())?;
                if let Some(started) = started {
                    whole.program.keep_caches(graph, started);
                }
                vec![whole]
            }
            Some(parts) => (parts.into_iter())
                .map(|(part, shown, links)| stage(&part, shown, links))
                .collect::<Result<_>>()?,
        };
        Ok(Self {
            target,
            samples_are_independent: stages.len() == 1
                && graph.fixed_batch().is_none()
                && graph.samples_are_independent(),
            padding: padding.filter(|_| stages.len() == 1).map(Box::new),
            stepping: None,
            start: None,
            stages,
            pool,
            idle: PerProcess::default(),
        })
    }

    /// The name of the backend in use.
    pub fn backend(&self) -> &'static str {
        self.target.backend.name()
    }

    /// The number of threads, the caller's included.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Frees the working memory that is kept for the next run.
    #[doc(hidden)]
    pub fn release_memory(&self) {
        lock(self.idle.get()).clear();
        self.start.iter().for_each(|start| start.release_memory());
    }

    /// Computes the graph's outputs from its inputs, both in the graph's order and row-major.
    ///
    /// Where no operator mixes samples, a large batch runs in slices that stay in cache.
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Vec<Tensor>> {
        self.run_unless(inputs, &|| false)
    }

    /// As [`Session::run`], but ends with [`Error::Cancelled`] once `cancelled` says so. That is asked
    /// on this thread, every few milliseconds of work.
    #[doc(hidden)]
    pub fn run_unless(
        &self,
        inputs: &[Input<'_>],
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Tensor>> {
        if self.stepping.is_none() {
            return self.run_plain(inputs, cancelled);
        }
        let (mut state, inputs) = self.begin(inputs, cancelled)?;
        self.step_unless(&mut state, &inputs, false, cancelled)?;
        state.outputs()
    }

    fn run_plain(
        &self,
        inputs: &[Input<'_>],
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Tensor>> {
        self.stages[0].sizes.check(inputs)?;
        let run = |inputs: &[Input<'_>]| {
            self.in_stages(inputs, |stage, inputs, arenas, crew| {
                let schedule = self.schedule(stage, inputs, crew.threads())?;
                schedule.outputs(|outputs| schedule.run(inputs, outputs, (arenas, crew), cancelled))
            })
        };
        match &self.padding {
            Some(padding) => {
                self.stages[0].sizes.bindings(inputs)?;
                padding.run(inputs, self.samples_are_independent, run)
            }
            None => run(inputs),
        }
    }

    /// As [`Session::run`], into memory of the caller's. The last layers write there themselves, unless the model
    /// keeps state, leaves padding out, or has sizes that depend on the data.
    #[doc(hidden)]
    pub fn run_into(&self, inputs: &[Input<'_>], places: &mut Places<'_, '_>) -> Result<()> {
        let ([stage], None, None) = (&self.stages[..], &self.stepping, &self.padding) else {
            return copy_into(&self.run(inputs)?, places);
        };
        stage.sizes.check(inputs)?;
        self.with_workspace(|arenas, crew| {
            let schedule = self.schedule(stage, inputs, crew.threads())?;
            let outputs = places(&schedule.output_types()).ok_or(Error::Cancelled)?;
            schedule.run(inputs, outputs, (arenas, crew), &|| false)
        })
    }

    /// As [`Session::run`], and shows `observe` each value given to [`Session::observing`].
    ///
    /// It is called on this thread, once for each value and slice of the batch, the slices in order.
    #[doc(hidden)]
    pub fn run_observed(
        &self,
        inputs: &[Input<'_>],
        observe: &mut dyn FnMut(Observation<'_>),
    ) -> Result<Vec<Tensor>> {
        self.stages[0].sizes.check(inputs)?;
        self.in_stages(inputs, |stage, inputs, arenas, crew| {
            let observe = &mut |seen: Observation<'_>| {
                let value = stage.watched[&seen.value];
                observe(Observation { value, ..seen })
            };
            let schedule = self.schedule(stage, inputs, 1)?;
            schedule.reserve(arenas, 1)?;
            schedule.outputs(|outputs| {
                let mut slices = schedule.slices(inputs, outputs);
                slices.try_for_each(|slice| slice.run(&mut lock(&arenas[0]), crew, observe))
            })
        })
    }

    /// Times each step over `runs` runs, at least one, after a run to warm up. Of a batch that runs
    /// in slices it times the first.
    pub fn profile(&self, inputs: &[Input<'_>], runs: usize) -> Result<Profile> {
        if self.stepping.is_none() {
            return self.profile_plain(inputs, runs);
        }
        let (state, inputs) = self.begin(inputs, &|| false)?;
        self.profile_step(&state, &inputs, runs)
    }

    fn profile_plain(&self, inputs: &[Input<'_>], runs: usize) -> Result<Profile> {
        self.stages[0].sizes.check(inputs)?;
        let mut profile = Profile::new(&*self.target.backend, self.threads());
        self.in_stages(inputs, |stage, inputs, arenas, crew| {
            let schedule = self.schedule(stage, inputs, 1)?;
            schedule.reserve(arenas, 1)?;
            let arena = &mut lock(&arenas[0]);
            schedule.outputs(|outputs| {
                schedule
                    .slices(inputs, outputs)
                    .take(1)
                    .try_for_each(|mut slice| {
                        profile.add(&mut slice, arena, crew, runs)?;
                        slice.run(arena, crew, &mut |_| {})
                    })
            })
        })?;
        Ok(profile)
    }

    /// The last stage's outputs, after `run` has given those of each.
    fn in_stages(
        &self,
        inputs: &[Input<'_>],
        mut run: impl FnMut(
            &Stage,
            &[Input<'_>],
            &mut Vec<Mutex<Arena>>,
            &mut Crew<'_>,
        ) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let first = &self.stages[0];
        self.with_workspace(|arenas, crew| {
            if self.stages.len() == 1 {
                return run(first, inputs, arenas, crew);
            }
            let mut relay = Relay::new(&first.links, inputs, first.sizes.bindings(inputs)?);
            self.stages.iter().try_fold(Vec::new(), |_, stage| {
                relay.pass(&stage.links, |inputs| run(stage, inputs, arenas, crew))
            })
        })
    }

    fn with_workspace<T>(
        &self,
        work: impl FnOnce(&mut Vec<Mutex<Arena>>, &mut Crew<'_>) -> T,
    ) -> T {
        let _environment = FloatEnvironment::standard();
        let idle = self.idle.get();
        let mut workspace = lock(idle).pop().unwrap_or_default();
        let result = work(
            &mut workspace.arenas,
            &mut self.pool.crew(&mut workspace.scratch),
        );
        let mut idle = lock(idle);
        if idle.len() < KEPT_WORKSPACES {
            idle.push(workspace);
        }
        result
    }

    fn schedule(&self, stage: &Stage, inputs: &[Input<'_>], threads: usize) -> Result<Schedule> {
        let shapes: Vec<_> = inputs.iter().map(|input| input.shape.to_vec()).collect();
        let samples = shapes
            .first()
            .and_then(|shape| shape.first())
            .map_or(0, |&len| len);
        let is_batch = samples > 1 && shapes.iter().all(|shape| shape.first() == Some(&samples));
        // Empty inputs could claim any number of samples, and so of slices.
        let has_data = inputs.iter().any(|input| !input.bytes.is_empty());
        if !(self.samples_are_independent && is_batch && has_data) {
            return self.plan(stage, shapes).map(Schedule::whole);
        }
        let plan_for = |samples| {
            let mut sliced = shapes.clone();
            sliced.iter_mut().for_each(|shape| shape[0] = samples);
            // An error should speak of the caller's shapes, not of a slice's.
            self.plan(stage, sliced)
                .or_else(|error| stage.sizes.bind(&shapes).and(Err(error)))
        };
        let len = slice_len(
            samples,
            plan_for(1)?.working_bytes(),
            self.target.max_arena_bytes,
            threads,
            stage.program.layers.iter().any(|layer| {
                matches!(layer.kind, Kind::Control(Control::While | Control::Scan, _))
            }),
        );
        Ok(Schedule {
            plan: plan_for(len)?,
            count: samples / len,
            rest: Some(samples % len)
                .filter(|&rest| rest > 0)
                .map(plan_for)
                .transpose()?,
        })
    }

    fn plan(&self, stage: &Stage, shapes: Vec<Vec<usize>>) -> Result<Arc<Plan>> {
        let (cache, signature) = (stage.plans.get(), shapes);
        let mut plans = lock(cache);
        if let Some(index) = plans.iter().rposition(|(known, _)| *known == signature) {
            let plan = Arc::clone(&plans[index].1);
            plans[index..].rotate_left(1);
            return Ok(plan);
        }
        // Other callers go on while this one plans.
        drop(plans);
        let plan = Arc::new(Plan::new(
            &stage.program,
            &stage.sizes.bind(&signature)?,
            &self.target,
        )?);
        let mut plans = lock(cache);
        if plans.len() == KEPT_PLANS {
            plans.remove(0);
        }
        plans.push((signature, Arc::clone(&plan)));
        Ok(plan)
    }
}

/// Whether a graph has so many weights that a copy of them matters more than the time that it saves.
#[doc(hidden)]
pub fn is_large(graph: &Graph) -> bool {
    const LARGE_BYTES: usize = 256 << 20;
    let constants = graph.values().iter().flat_map(|value| &value.constant);
    constants.map(|tensor| tensor.bytes().len()).sum::<usize>() >= LARGE_BYTES
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("backend", &self.backend())
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use qgraph::{DType, Dim, Op, Unary};

    fn negation() -> Session {
        let mut graph = Graph::new();
        let x = graph
            .add_input("x", DType::F32, [1.into(), Dim::symbol("n")])
            .unwrap();
        let y = graph
            .add_node("y", "", Op::Unary(Unary::Neg), &[x])
            .unwrap();
        graph.add_output("y", y).unwrap();
        Session::new(&graph, &Options::default()).unwrap()
    }

    #[test]
    fn a_forked_child_does_not_wait_for_its_parents_locks() {
        let mut session = negation();
        std::mem::forget((
            lock(session.stages[0].plans.get()),
            lock(session.idle.get()),
        ));
        session.stages[0].plans.pretend_to_fork();
        session.idle.pretend_to_fork();
        let outputs = session.run(&[Input::new(&[1, 1], &[2.0f32])]).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [-2.0]);
    }

    #[test]
    fn plans_are_bounded_and_the_one_in_use_stays() {
        let session = negation();
        let favourite = session.plan(&session.stages[0], vec![vec![1, 1]]).unwrap();
        for len in 2..3 * KEPT_PLANS {
            session
                .plan(&session.stages[0], vec![vec![1, len]])
                .unwrap();
            assert!(Arc::ptr_eq(
                &favourite,
                &session.plan(&session.stages[0], vec![vec![1, 1]]).unwrap()
            ));
        }
        assert_eq!(lock(session.stages[0].plans.get()).len(), KEPT_PLANS);
    }
}
