//! The plan and the memory that a [`State`] keeps for its next step.

use std::mem::take;
use std::sync::Mutex;

use qgraph::{Dim, Value};

use super::Session;
use super::state::{Buffer, Fixed, Lists, State, recycled};
use crate::arena::Arena;
use crate::batch::Slice;
use crate::pool::{Crew, lock};
use crate::{Input, Result};

impl Session {
    /// Gives the state the plan and the memory for a call, unless it has them.
    pub(super) fn prepare(
        &self,
        state: &mut State,
        inputs: &[Input<'_>],
        kept: usize,
    ) -> Result<()> {
        let (stepping, stage) = (&*state.owner, &self.stages[0]);
        let capacity = stepping.capacity();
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
    pub(super) fn call(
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
    pub(super) fn all_inputs<'a>(&'a self, inputs: &[Input<'a>]) -> Vec<Input<'a>> {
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
