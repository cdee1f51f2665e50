//! Which inputs of a step are given, and how many positions they bring.

use qgraph::{Graph, Value};
use qkernels::CACHE_BLOCK;

use super::phases::Phases;
use crate::sizes::check_inputs;
use crate::{Error, Input, Result, State};

/// How a session's graph, which is the step of some [`Phases`], meets its callers and their states.
pub(super) struct Stepping {
    /// The inputs that vary, and then the fixed ones.
    pub given: Graph,
    pub varying: usize,
    /// For each input in the model's own order.
    pub is_fixed: Vec<bool>,
    pub carried: Vec<Value>,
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

impl Stepping {
    pub fn new(graph: &Graph, phases: &Phases) -> Result<Self> {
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

    /// The symbol of the carried axes that grow with the sequence.
    pub fn capacity(&self) -> Option<&str> {
        self.context.as_ref()?.capacity.as_deref()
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
    pub fn count(&self, state: &State, inputs: &[Input<'_>]) -> Result<usize> {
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
    pub fn axes_to_cut(&self, inputs: &[Input<'_>]) -> Option<Vec<Option<usize>>> {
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
