//! Values that last from call to call.
//!
//! They are ordinary inputs and outputs, which come last. So every pass treats the graph as one without state.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, invalid};
use crate::{Bindings, Dim, Graph, Output, Tensor, Value, ValueId};

/// Says which of a graph's inputs and outputs a session keeps between calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    /// The values that each call hands to the next. They start as zeros.
    pub carried: Vec<Carried>,
    /// What counts the positions of a sequence, if there is a limit to them or a cache that grows with them.
    pub context: Option<Context>,
    /// Inputs that stay the same for a whole sequence, as an encoder's do. All that depends on them alone is computed once.
    pub fixed: Vec<String>,
}

/// An output that becomes an input of the next call. Both have one type and shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Carried {
    /// The input's name.
    pub input: String,
    /// The output's name.
    pub output: String,
}

/// The positions of a sequence, such as its tokens.
///
/// Carried values may have an axis whose symbol no other input has, the *capacity*. A session makes that at least the
/// number of positions so far, and fills what it adds with zeros. The results must not depend on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Context {
    /// The input that brings each call's positions.
    pub input: String,
    /// The axis of that input along which they lie.
    pub axis: usize,
    /// The most positions in a sequence.
    pub limit: usize,
}

impl State {
    /// Whether each call stands alone.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a run of samples is one sequence. With a context, each sample is a sequence of its own.
    #[doc(hidden)]
    pub fn is_stream(&self) -> bool {
        self.context.is_none() && !self.carried.is_empty()
    }
}

impl Graph {
    /// This graph with that state in place of any other. The carried inputs and outputs move to the end, in its order.
    pub fn with_state(&self, state: State) -> Result<Self> {
        let input = |name: &String| {
            let id = self.find(name).filter(|id| self.inputs().contains(id));
            id.ok_or_else(|| {
                invalid!(
                    "the state names the input {name:?}, but the model has {:?}",
                    self.input_names()
                )
            })
        };
        let output = |name: &String| {
            let names = || Vec::from_iter(self.outputs().iter().map(|output| &output.name));
            let found = self.outputs().iter().find(|output| output.name == *name);
            found.ok_or_else(|| {
                invalid!(
                    "the state names the output {name:?}, but the model has {:?}",
                    names()
                )
            })
        };
        let inputs = state
            .carried
            .iter()
            .map(|it| input(&it.input))
            .collect::<Result<Vec<_>>>()?;
        let outputs = state
            .carried
            .iter()
            .map(|it| output(&it.output))
            .collect::<Result<Vec<_>>>()?;
        let others = state
            .fixed
            .iter()
            .chain(state.context.iter().map(|it| &it.input));
        let mut named = BTreeSet::new();
        for id in inputs.iter().copied().map(Ok).chain(others.map(input)) {
            let id = id?;
            ensure!(
                named.insert(id),
                "the state names the input {:?} twice",
                self.value(id).name
            );
        }
        for (&id, output) in inputs.iter().zip(&outputs) {
            let [before, after] = [id, output.value].map(|id| self.value(id));
            ensure!(
                (before.dtype, &before.shape) == (after.dtype, &after.shape),
                "the output {:?} is {}{:?}, so it cannot become the input {:?}, which is {}{:?}; \
                 write into a cache at its positions, rather than joining to it",
                output.name,
                after.dtype,
                after.shape,
                before.name,
                before.dtype,
                before.shape
            );
        }

        let is_in_order = self.inputs().ends_with(&inputs)
            && self
                .outputs()
                .iter()
                .rev()
                .take(outputs.len())
                .eq(outputs.iter().rev().copied());
        let mut graph = match is_in_order {
            true => self.clone(),
            false => self.ending_with(&inputs, &outputs)?,
        };
        graph.set_state(state);
        graph.check_state().map(|()| graph)
    }

    fn ending_with(&self, inputs: &[ValueId], outputs: &[&Output]) -> Result<Self> {
        let (mut graph, mut copies) = (self.blank(), vec![None; self.values().len()]);
        let given = self.inputs().iter().filter(|id| !inputs.contains(id));
        for id in given.chain(inputs).copied().chain(self.value_ids()) {
            if copies[id.index()].is_none() {
                let operands = Vec::from_iter(self.inputs_among(id, &copies).into_iter().flatten());
                let copy = graph.add_copy(self, id, &operands)?;
                graph.take_range(copy, self.value(id));
                copies[id.index()] = Some(copy);
            }
        }
        let shown = self
            .outputs()
            .iter()
            .filter(|output| !outputs.contains(output));
        for output in shown.chain(outputs.iter().copied()) {
            graph.add_output(
                &output.name,
                copies[output.value.index()].expect("all values were copied"),
            )?;
        }
        Ok(graph)
    }

    fn input_names(&self) -> Vec<&String> {
        self.inputs()
            .iter()
            .map(|&id| &self.value(id).name)
            .collect()
    }

    fn check_state(&self) -> Result<()> {
        ensure!(
            !self.shown_outputs().is_empty(),
            "all of the model's outputs would be state; return a result too"
        );
        let mut known = self.given_symbols();
        known.extend(self.capacity());
        for value in self.carried_inputs() {
            let is_plain = |dim: &Dim| dim.as_symbol().is_some_and(|symbol| known.contains(symbol));
            let grows = value
                .shape
                .iter()
                .filter(|dim| dim.as_symbol().is_some() && dim.as_symbol() == self.capacity());
            ensure!(
                value
                    .shape
                    .iter()
                    .all(|dim| dim.size().is_some() || is_plain(dim))
                    && grows.count() <= 1,
                "the other inputs do not settle the shape {:?} of the state {:?}; fix its sizes, or for a cache give a context",
                value.shape,
                value.name
            );
        }
        if let Some(Context { input, axis, limit }) = &self.state().context {
            let rank = self.find(input).map_or(0, |id| self.value(id).shape.len());
            ensure!(
                *axis < rank,
                "the context lies along axis {axis} of {input:?}, which has {rank} axes"
            );
            ensure!(*limit > 0, "the context must hold at least one position");
        }
        Ok(())
    }

    /// The inputs that a caller gives: all but the carried ones.
    pub fn given_inputs(&self) -> &[ValueId] {
        &self.inputs()[..self
            .inputs()
            .len()
            .saturating_sub(self.state().carried.len())]
    }

    /// The outputs that a caller gets: all but the carried ones.
    pub fn shown_outputs(&self) -> &[Output] {
        let first = self.state().carried.first();
        let count =
            first.and_then(|first| self.outputs().iter().position(|it| it.name == first.output));
        &self.outputs()[..count.unwrap_or(self.outputs().len())]
    }

    /// The inputs after the given ones.
    #[doc(hidden)]
    pub fn carried_inputs(&self) -> impl Iterator<Item = &Value> {
        self.inputs()[self.given_inputs().len()..]
            .iter()
            .map(|&id| self.value(id))
    }

    fn given_symbols(&self) -> BTreeSet<&str> {
        let sizes = self
            .given_inputs()
            .iter()
            .flat_map(|&id| &self.value(id).shape);
        sizes.flat_map(Dim::symbols).collect()
    }

    /// The symbol of the axis along which a cache grows.
    #[doc(hidden)]
    pub fn capacity(&self) -> Option<&str> {
        let given = self
            .state()
            .context
            .as_ref()
            .map(|_| self.given_symbols())?;
        let sizes = self.carried_inputs().flat_map(|value| &value.shape);
        sizes
            .filter_map(Dim::as_symbol)
            .find(|symbol| !given.contains(symbol))
    }

    /// The number of positions in a call.
    #[doc(hidden)]
    pub fn positions(&self) -> Option<&Dim> {
        let context = self.state().context.as_ref()?;
        self.value(self.find(&context.input)?)
            .shape
            .get(context.axis)
    }

    /// Gives the capacity the least value that a first call allows, unless it has one.
    pub(crate) fn bind_capacity(&self, bindings: &mut Bindings) {
        let length = |dim: &Dim| {
            dim.substitute(&|symbol| bindings.get(symbol).map(|&size| size.into()))
                .ok()?
                .size()
        };
        if let (Some(capacity), Some(length)) = (self.capacity(), self.positions().and_then(length))
        {
            // An export takes a free size to be over 1.
            bindings.entry(capacity.into()).or_insert(length.max(2));
        }
    }

    /// All inputs of the first call of a sequence, from those that a caller gives.
    #[doc(hidden)]
    pub fn first_call(&self, given: &[Tensor]) -> Result<Vec<Tensor>> {
        if given.len() == self.inputs().len() {
            return Ok(given.to_vec());
        }
        let bindings = self.bindings(&Vec::from_iter(given.iter().map(Tensor::shape)))?;
        let zeros = self.inputs()[given.len()..].iter().map(|&id| {
            let Value { dtype, shape, .. } = self.value(id);
            let size = |dim: &Dim| {
                dim.size()
                    .or_else(|| bindings.get(dim.as_symbol()?).copied())
                    .unwrap_or(0)
            };
            Tensor::zeros(*dtype, shape.iter().map(size).collect())
        });
        given.iter().cloned().map(Ok).chain(zeros).collect()
    }
}
