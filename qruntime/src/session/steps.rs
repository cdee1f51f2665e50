//! Calls that go on from a [`State`].

use std::borrow::Borrow;
use std::mem::{swap, take};
use std::sync::{Arc, Mutex};

use qgraph::{Dim, Graph, Value};
use qkernels::CACHE_BLOCK;

use super::phases::Phases;
use super::state::{Buffer, Fixed, Lists, State, recycled};
use super::{Session, Signature};
use crate::arena::Arena;
use crate::batch::Slice;
use crate::layout::{Layout, row_major};
use crate::plan::floats;
use crate::pool::{Crew, lock};
use crate::sizes::check_inputs;
use crate::stoppable::Stoppable;
use crate::{Error, FloatEnvironment, Input, Options, Profile, Result};

/// The positions of a long prompt that go into one call, whose values then stay in cache.
const PIECE: usize = 256;

/// How a session's graph, which is the step of some [`Phases`], meets its callers and their states.
pub(super) struct Stepping {
    /// The inputs that vary, and then the fixed ones.
    given: Graph,
    varying: usize,
    /// For each input in the model's own order.
    is_fixed: Vec<bool>,
    carried: Vec<Value>,
    /// The outputs that are not carried.
    pub shown: usize,
    context: Option<Context>,
}

struct Context {
    /// Among the inputs that vary.
    input: usize,
    axis: usize,
    limit: usize,
    capacity: Option<String>,
}

/// The positions that a call's outputs keep.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    All,
    Last,
}

impl Stepping {
    fn new(graph: &Graph, phases: &Phases) -> Result<Self> {
        let (mut given, step) = (Graph::new(), &phases.step);
        for input in step.inputs()[..phases.started.start]
            .iter()
            .map(|&id| step.value(id))
        {
            given.add_input(&input.name, input.dtype, input.shape.clone())?;
        }
        let context = graph.state().context.as_ref().and_then(|context| {
            Some(Context {
                input: given.find(&context.input)?.index(),
                axis: context.axis,
                limit: context.limit,
                capacity: graph.capacity().map(String::from),
            })
        });
        Ok(Self {
            given,
            varying: phases.is_fixed.iter().filter(|is| !**is).count(),
            is_fixed: phases.is_fixed.clone(),
            carried: graph.carried_inputs().cloned().collect(),
            shown: graph.shown_outputs().len(),
            context,
        })
    }

    pub fn capacity_for(&self, positions: usize) -> usize {
        let context = self
            .context
            .as_ref()
            .filter(|context| context.capacity.is_some());
        let doubled = positions.max(CACHE_BLOCK).checked_next_power_of_two();
        context.map_or(0, |context| {
            doubled.unwrap_or(usize::MAX).min(context.limit)
        })
    }

    /// The positions that a call brings, if there is room for them.
    fn count(&self, state: &State, inputs: &[Input<'_>]) -> Result<usize> {
        check_inputs(inputs, &self.given.values()[..self.varying])?;
        let Some(&Context {
            input, axis, limit, ..
        }) = self.context.as_ref()
        else {
            return Ok(1);
        };
        // An input without that axis is refused with its shape.
        let count = inputs[input].shape.get(axis).copied().unwrap_or(1);
        match state.position.saturating_add(count) {
            _ if count == 0 => {
                let (name, reason) = (
                    self.given.values()[input].name.clone(),
                    "it is empty; give at least one position".into(),
                );
                Err(qgraph::Error::Input { name, reason }.into())
            }
            positions if positions > limit => Err(Error::Context { positions, limit }),
            _ => Ok(count),
        }
    }

    /// For each input, the axis of its positions. `None` unless a run of positions is one run of each input's bytes.
    fn axes_to_cut(&self, inputs: &[Input<'_>]) -> Option<Vec<Option<usize>>> {
        let (context, wanted) = (self.context.as_ref()?, self.given.values());
        let positions = &wanted[context.input].shape[context.axis];
        let symbol = positions.as_symbol().filter(|_| !self.carried.is_empty())?;
        let axis = |(at, wanted): (usize, &Value)| {
            let mut axes = (0..wanted.shape.len())
                .filter(|&axis| wanted.shape[axis].symbols().contains(&symbol));
            let Some(axis) = axes.next() else {
                return Some(None);
            };
            let shape = inputs.get(at)?.shape;
            let is_one_run =
                shape.get(..axis)?.iter().all(|&len| len == 1) && axes.next().is_none();
            let fits = wanted.shape[axis] == *positions
                && shape.get(axis) == inputs[context.input].shape.get(context.axis);
            (is_one_run && fits).then_some(Some(axis))
        };
        wanted.iter().enumerate().map(axis).collect()
    }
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

    /// Gives the state the plan and the memory for a call, unless it has them.
    fn prepare(&self, state: &mut State, inputs: &[Input<'_>], kept: usize) -> Result<()> {
        let (stepping, stage) = (&*state.owner, &self.stages[0]);
        let capacity = stepping
            .context
            .as_ref()
            .and_then(|context| context.capacity.as_deref());
        let growing_axis = |value: &Value| {
            value
                .shape
                .iter()
                .position(|size| size.as_symbol().is_some_and(|it| Some(it) == capacity))
        };
        let first_carried = inputs.len() + state.fixed.len() + 1;
        let has_room = |(value, buffer): (&Value, &Buffer)| {
            growing_axis(value).is_none_or(|axis| buffer.shape[axis] == state.capacity)
        };
        if state
            .shapes
            .get(first_carried - 1)
            .is_some_and(|shape| shape[1] == kept)
            && inputs
                .iter()
                .zip(&state.shapes)
                .all(|(input, shape)| input.shape == shape)
            && stepping.carried.iter().zip(&state.carried).all(has_room)
        {
            return Ok(());
        }

        let fixed = state.fixed.iter().map(|value| value.as_input().shape);
        let mut shapes = Vec::from_iter(
            inputs
                .iter()
                .map(|input| input.shape)
                .chain(fixed)
                .map(<[_]>::to_vec),
        );
        let given = Vec::from_iter(
            shapes[..stepping.given.inputs().len()]
                .iter()
                .map(Vec::as_slice),
        );
        let mut sizes = stepping.given.bindings(&given)?;
        sizes.extend(capacity.map(|symbol| (symbol.into(), state.capacity)));
        stage.sizes.signature().check_guards(&sizes)?;
        shapes.push(vec![0, kept]);
        let size = |size: &Dim| {
            size.size()
                .or_else(|| sizes.get(size.as_symbol()?).copied())
                .unwrap_or(0)
        };
        shapes.extend(
            stepping
                .carried
                .iter()
                .map(|value| value.shape.iter().map(size).collect()),
        );
        let plan = (self.stages.len() == 1)
            .then(|| self.plan(stage, shapes.clone()))
            .transpose()?;

        state.shapes.clear();
        for (at, (value, shape)) in stepping
            .carried
            .iter()
            .zip(&shapes[first_carried..])
            .enumerate()
        {
            let plain = || {
                shape
                    .iter()
                    .fold(value.dtype.size(), |bytes, &len| bytes.saturating_mul(len))
            };
            let len = plan
                .as_ref()
                .map_or_else(plain, |plan| plan.exports[stepping.shown + at].bytes);
            self.target.check_memory(len)?;
            let (axis, is_cache) = (
                growing_axis(value),
                stage.program.caches.contains_key(&(first_carried + at)),
            );
            let only_grows = |old: &Buffer| {
                (0..shape.len()).all(|at| Some(at) == axis || old.shape[at] == shape[at])
            };
            let buffer = match state.carried.get(at) {
                Some(old) if old.shape == *shape => continue,
                Some(old) if state.position > 0 && only_grows(old) => {
                    let outer = &shape[..axis.filter(|_| !is_cache).unwrap_or(0)];
                    old.padded(outer.iter().product(), shape, len)?
                }
                Some(old) if state.position > 0 => {
                    let reason = format!(
                        "the state has the shape {:?}, and these inputs need {shape:?}; keep their sizes, or reset it",
                        old.shape
                    );
                    return Err(qgraph::Error::Input {
                        name: value.name.clone(),
                        reason,
                    }
                    .into());
                }
                _ => Buffer::zeros(value.dtype, shape, len)?,
            };
            // Each old one is freed at once, so growing needs little more than the new size.
            match state.carried.get_mut(at) {
                Some(old) => *old = buffer,
                None => state.carried.push(buffer),
            }
        }
        let exports = plan.iter().flat_map(|plan| &plan.exports);
        for (at, (output, export)) in state.outputs.iter_mut().zip(exports).enumerate() {
            let is_cache = |carried| {
                stage
                    .program
                    .caches
                    .contains_key(&(first_carried + carried))
            };
            if !at.checked_sub(stepping.shown).is_some_and(is_cache) {
                output.reuse(export.dtype, &export.shape, export.bytes)?;
            }
        }
        (state.shapes, state.plan) = (shapes, plan);
        Ok(())
    }

    /// Gives `work` the plan of a state that is prepared, with its operands. A cache is an output that keeps its bytes.
    fn call(
        &self,
        state: &mut State,
        inputs: &[Input<'_>],
        work: impl FnOnce(&mut Slice<'_>, &mut Arena, &mut Crew<'_>) -> Result<()>,
    ) -> Result<()> {
        let Lists {
            inputs: for_inputs,
            outputs: for_outputs,
        } = take(&mut state.lists);
        let plan = state.plan.as_deref().expect("the state is prepared");
        let mut slice = Slice {
            plan,
            inputs: recycled(for_inputs),
            outputs: recycled(for_outputs),
        };
        slice.inputs.extend(inputs.iter().map(|input| input.bytes));
        slice
            .inputs
            .extend(state.fixed.iter().map(|value| value.as_input().bytes));
        slice.inputs.push(&[]);
        let (shown, next) = state.outputs.split_at_mut(state.owner.shown);
        slice.outputs.extend(shown.iter_mut().map(Buffer::bytes));
        for (now, next) in state.carried.iter_mut().zip(next) {
            let (input, output) = match self.stages[0]
                .program
                .caches
                .contains_key(&slice.inputs.len())
            {
                true => (&[][..], now.bytes()),
                false => (now.as_input().bytes, next.bytes()),
            };
            slice.inputs.push(input);
            slice.outputs.push(output);
        }
        let outcome = self.with_workspace(|arenas, crew| {
            arenas.resize_with(arenas.len().max(1), Mutex::default);
            let arena = &mut lock(&arenas[0]);
            arena.reserve(plan.arena_bytes)?;
            work(&mut slice, arena, crew)
        });
        state.lists = Lists {
            inputs: recycled(slice.inputs),
            outputs: recycled(slice.outputs),
        };
        outcome
    }
}

impl State {
    /// Those of the step's graph, for a state that is prepared and has no cache.
    fn all_inputs<'a>(&'a self, inputs: &[Input<'a>]) -> Vec<Input<'a>> {
        let kept = Input::new::<u8>(&self.shapes[inputs.len() + self.fixed.len()], &[]);
        let lasting = self.fixed.iter().map(Fixed::as_input).chain([kept]);
        inputs
            .iter()
            .copied()
            .chain(lasting)
            .chain(self.carried.iter().map(Buffer::as_input))
            .collect()
    }
}
