//! Calls that go on from a [`State`].

use std::borrow::Borrow;
use std::mem::swap;
use std::sync::Arc;

use qgraph::Graph;

use super::phases::Phases;
use super::state::{Buffer, Fixed, Lists, State};
use super::stepping::Stepping;
use super::{Session, Signature};
use crate::batch::Slice;
use crate::layout::{Layout, row_major};
use crate::plan::floats;
use crate::sizes::check_inputs;
use crate::stoppable::Stoppable;
use crate::{Error, FloatEnvironment, Input, Options, Profile, Result};

/// The positions of a long prompt that go into one call, whose values then stay in cache.
const PIECE: usize = 256;

/// The positions that a call's outputs keep.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    All,
    Last,
}

impl Session {
    /// A session that keeps the graph's [state](Graph::state) between calls, if it has any. Its [`Session::run`] takes
    /// the given inputs and starts a new sequence. Weights are freed as in [`Session::from_graph`].
    pub fn with_state(graph: impl Borrow<Graph>, options: &Options) -> Result<Self> {
        if graph.borrow().state().is_empty() {
            return Self::from_graph(graph, options);
        }
        let phases = Phases::of(graph.borrow())?;
        let stepping = Some(Arc::new(Stepping::new(graph.borrow(), &phases)?));
        drop(graph);
        let start = phases
            .start
            .map(|start| Self::from_graph(start, options).map(Box::new))
            .transpose()?;
        let session = Self::unpacked(&phases.step, options, &[], Some(phases.started))?;
        drop(phases.step);
        Self {
            stepping,
            start,
            ..session
        }
        .packed()
    }

    fn stepping(&self) -> Result<&Arc<Stepping>> {
        let refusal =
            || qgraph::Error::Invalid("this model has no state; call `run`".into()).into();
        self.stepping.as_ref().ok_or_else(refusal)
    }

    /// The state at the start of a sequence that has these [fixed](qgraph::State::fixed) inputs, in the model's order.
    pub fn new_state(&self, fixed: &[Input<'_>]) -> Result<State> {
        self.new_state_unless(fixed, &|| false)
    }

    #[doc(hidden)]
    pub fn new_state_unless(
        &self,
        fixed: &[Input<'_>],
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<State> {
        let (stepping, backend) = (self.stepping()?, &self.target.backend);
        check_inputs(fixed, &stepping.given.values()[stepping.varying..])?;
        let started = self
            .start
            .as_ref()
            .map(|start| start.run_unless(fixed, cancelled))
            .transpose()?;
        let tensors = fixed
            .iter()
            .map(Input::to_tensor)
            .chain(started.into_iter().flatten().map(Ok));
        let _environment = FloatEnvironment::standard();
        let kept = (stepping.varying..).zip(tensors).map(|(input, tensor)| {
            let tensor = tensor?;
            let Some(rows) = self.stages[0].program.caches.get(&input) else {
                return Ok(Fixed::Tensor(tensor));
            };
            let (cache, layout) = (
                rows.cache(tensor.shape()),
                Layout::dense(tensor.shape(), &row_major(4)),
            );
            let mut packed =
                Buffer::zeros(tensor.dtype(), tensor.shape(), backend.cache_bytes(&cache))?;
            backend.write_cache(
                &cache,
                0..cache.capacity,
                (floats(tensor.bytes()), rows.strides(&layout)),
                packed.bytes(),
            );
            Ok(Fixed::Cache(packed))
        });
        Ok(State {
            owner: Arc::clone(stepping),
            fixed: kept.collect::<Result<_>>()?,
            carried: Vec::new(),
            outputs: vec![Buffer::empty(); stepping.shown + stepping.carried.len()],
            position: 0,
            capacity: 0,
            shapes: Signature::new(),
            plan: None,
            lists: Lists::default(),
        })
    }

    /// Takes the next part of a sequence: the inputs that are not fixed. The outputs are left in the state.
    ///
    /// A call at the sizes of the one before plans nothing and allocates nothing, unless a cache has to grow.
    pub fn step(&self, state: &mut State, inputs: &[Input<'_>]) -> Result<()> {
        self.step_unless(state, inputs, false, &|| false)
    }

    /// As [`Session::step`], where outputs keep only the last position. A long input is taken in pieces, and if one of
    /// those is refused, the state holds the ones before.
    pub fn step_last(&self, state: &mut State, inputs: &[Input<'_>]) -> Result<()> {
        self.step_unless(state, inputs, true, &|| false)
    }

    #[doc(hidden)]
    pub fn step_unless(
        &self,
        state: &mut State,
        inputs: &[Input<'_>],
        only_last: bool,
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let count = self.admit(state, inputs)?;
        let keep = if only_last { Keep::Last } else { Keep::All };
        let Some(axes) = (only_last && count > PIECE)
            .then(|| state.owner.axes_to_cut(inputs))
            .flatten()
        else {
            return self.advance(state, inputs, (count, keep), cancelled);
        };
        // Pieces of one length need one plan, and the first takes what is left over.
        let mut done = 0;
        while done < count {
            let len = (count - done - 1) % PIECE + 1;
            let mut shapes = Vec::from_iter(inputs.iter().map(|input| input.shape.to_vec()));
            let pieces =
                inputs
                    .iter()
                    .zip(&mut shapes)
                    .zip(&axes)
                    .map(|((&input, shape), &axis)| {
                        let Some(axis) = axis else { return input };
                        shape[axis] = len;
                        let each = input.bytes.len() / count;
                        Input {
                            shape,
                            bytes: &input.bytes[done * each..][..len * each],
                            ..input
                        }
                    });
            self.advance(state, &Vec::from_iter(pieces), (len, keep), cancelled)?;
            done += len;
        }
        Ok(())
    }

    /// As [`Session::profile`], for the call that [`Session::step_last`] would make.
    #[doc(hidden)]
    pub fn profile_step(
        &self,
        state: &State,
        inputs: &[Input<'_>],
        runs: usize,
    ) -> Result<Profile> {
        let (state, mut profile) = (
            &mut state.clone(),
            Profile::new(&*self.target.backend, self.threads()),
        );
        self.admit(state, inputs)?;
        self.prepare(state, inputs, 1)?;
        if state.plan.is_none() {
            return self.profile_plain(&state.all_inputs(inputs), runs);
        }
        self.call(state, inputs, |slice, arena, crew| {
            profile.add(slice, arena, crew, runs)
        })?;
        Ok(profile)
    }

    /// A new state, and the inputs of its first call, from all that the model is given.
    pub(super) fn begin<'a>(
        &self,
        inputs: &[Input<'a>],
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<(State, Vec<Input<'a>>)> {
        let [varying, fixed] = self.varying_and_fixed(inputs)?;
        Ok((self.new_state_unless(&fixed, cancelled)?, varying))
    }

    /// All that the model is given, as the inputs of a step and those of a new state.
    #[doc(hidden)]
    pub fn varying_and_fixed<'a>(&self, inputs: &[Input<'a>]) -> Result<[Vec<Input<'a>>; 2]> {
        let stepping = self.stepping()?;
        if inputs.len() != stepping.is_fixed.len() {
            check_inputs(inputs, stepping.given.values())?;
        }
        Ok([false, true].map(|wanted| {
            let own = inputs
                .iter()
                .zip(&stepping.is_fixed)
                .filter(|(_, is)| **is == wanted);
            own.map(|(input, _)| *input).collect()
        }))
    }

    /// Gives the positions of a call, and notes the room that they need.
    fn admit(&self, state: &mut State, inputs: &[Input<'_>]) -> Result<usize> {
        if !Arc::ptr_eq(self.stepping()?, &state.owner) {
            return Err(Error::ForeignState);
        }
        let count = state.owner.count(state, inputs)?;
        state.reserve(state.position + count);
        Ok(count)
    }

    fn advance(
        &self,
        state: &mut State,
        inputs: &[Input<'_>],
        (count, keep): (usize, Keep),
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        self.prepare(state, inputs, if keep == Keep::Last { 1 } else { count })?;
        if state.plan.is_some() {
            self.call(
                state,
                inputs,
                |Slice {
                     plan,
                     inputs,
                     outputs,
                 },
                 arena,
                 crew| {
                    plan.run(
                        inputs,
                        outputs,
                        arena,
                        &mut Stoppable::new(crew, cancelled),
                        &mut |_| {},
                    )
                },
            )?;
        } else {
            let results = self.run_plain(&state.all_inputs(inputs), cancelled)?;
            for (output, result) in state.outputs.iter_mut().zip(results) {
                output.reuse(result.dtype(), result.shape(), result.bytes().len())?;
                output.bytes().copy_from_slice(result.bytes());
            }
        }
        let next = &mut state.outputs[state.owner.shown..];
        let first = state.shapes.len() - next.len();
        for (input, (now, next)) in (first..).zip(state.carried.iter_mut().zip(next)) {
            if !self.stages[0].program.caches.contains_key(&input) {
                swap(now, next);
            }
        }
        state.position += count;
        Ok(())
    }
}
