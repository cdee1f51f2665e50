//! Copying a graph value by value.

use super::{Graph, Value, ValueId};
use crate::{Dim, Result};

/// Adds to a graph what stands for a value of another, given what stands for its inputs.
pub(crate) type Adder<'a> = dyn FnMut(&mut Graph, ValueId, &[ValueId]) -> Result<ValueId> + 'a;

impl Graph {
    /// A graph with the same outputs and measured ranges, whose values `add` adds in turn.
    pub(crate) fn rebuild(&self, add: &mut Adder<'_>) -> Result<Self> {
        let (mut graph, mut copies) = (self.blank(), Vec::new());
        for id in self.value_ids() {
            let copy = add(&mut graph, id, &self.inputs_among(id, &copies))?;
            graph.take_range(copy, self.value(id));
            copies.push(copy);
        }
        for output in self.outputs() {
            graph.add_output(&output.name, copies[output.value.0])?;
        }
        Ok(graph)
    }

    /// What a table by value holds for the inputs of the node that computes a value.
    pub(crate) fn inputs_among<T: Copy>(&self, id: ValueId, copies: &[T]) -> Vec<T> {
        let inputs = self.producer(id).into_iter().flat_map(|node| &node.inputs);
        inputs.map(|input| copies[input.0]).collect()
    }

    /// Adds a value of `source` as it is.
    pub(crate) fn add_copy(
        &mut self,
        source: &Self,
        id: ValueId,
        inputs: &[ValueId],
    ) -> Result<ValueId> {
        let value = source.value(id);
        match source.producer(id) {
            Some(node) => self.add_node(&value.name, &node.module, node.op.clone(), inputs),
            None => self.add_like(&value.name, value),
        }
    }

    /// Adds the same constant, or else an input of the same type.
    pub(crate) fn add_like(&mut self, name: &str, value: &Value) -> Result<ValueId> {
        match &value.constant {
            Some(tensor) => Ok(self.add_constant(name, tensor.clone())),
            None => self.add_input(name, value.dtype, value.shape.clone()),
        }
    }

    /// Gives a node's result the measured range of its original, if that has one.
    pub(crate) fn take_range(&mut self, id: ValueId, original: &Value) {
        let value = &mut self.values[id.0];
        if value.producer.is_some() {
            value.range = original.range.or(value.range);
        }
    }

    /// Every size in a shape or an operator. The graph must be rebuilt after they are changed.
    pub(crate) fn dims_mut(&mut self) -> Vec<&mut Dim> {
        let shapes = self.values.iter_mut().flat_map(|value| &mut value.shape);
        let operators = self.nodes.iter_mut().flat_map(|node| node.op.dims_mut());
        shapes.chain(operators).collect()
    }
}
