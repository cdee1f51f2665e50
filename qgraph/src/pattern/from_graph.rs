//! A pattern from an example of it.

use super::{Pattern, Step, Test};
use crate::error::{Result, ensure, invalid};
use crate::{Attributes, Graph, Node, Op};

impl Pattern {
    /// The pattern of which `graph` is an example. Its inputs are wildcards, unless nothing reads
    /// them, and its constants must be equal.
    ///
    /// Attributes are fixed, except for the rounding rule and those that follow from shapes: the
    /// result's shape in a reshape, an expansion or a resize, and the end of a slice that runs to the end.
    pub fn from_graph(graph: &Graph) -> Result<Self> {
        ensure!(
            graph.outputs().len() == 1,
            "a pattern has one result, but this one has {}; make a pattern for each",
            graph.outputs().len()
        );
        let graph = match graph.has_op(|op| matches!(op, Op::Integer(_))) {
            true => crate::raise(graph)?,
            false => crate::prune(graph)?,
        };
        ensure!(
            graph.producer(graph.outputs()[0].value).is_some(),
            "a pattern needs an operator, but this one gives back an input or a constant"
        );
        let step = |id| {
            let value = graph.value(id);
            let Some(node) = graph.producer(id) else {
                let test = value.constant.clone().map_or(Test::Any, Test::Equal);
                return Step::new(&value.name, test, Vec::new());
            };
            let test = Test::Op {
                name: node.op.name().into(),
                custom: Some(node.op.as_custom().is_some()),
            };
            let inputs = node.inputs.iter().map(|input| input.index()).collect();
            Step {
                fixed: fixed_attributes(&graph, node),
                ..Step::new(&value.name, test, inputs)
            }
        };
        let consumers = graph.consumers();
        let read = (graph.inputs().iter()).filter(|id| !consumers[id.index()].is_empty());
        Ok(Self {
            steps: graph.value_ids().map(step).collect(),
            operands: read.map(|&id| graph.value(id).name.clone()).collect(),
        })
    }

    /// As [`Pattern::capture`], for the node of the example whose result is named `node`.
    pub fn capture_at(mut self, node: &str, attribute: &str, name: &str) -> Result<Self> {
        self.step_named(node)?.capture(attribute, name);
        Ok(self)
    }

    /// Takes any value for an attribute of that node.
    pub fn ignore_at(mut self, node: &str, attribute: &str) -> Result<Self> {
        self.step_named(node)?.fixed.remove(attribute);
        Ok(self)
    }

    fn step_named(&mut self, name: &str) -> Result<&mut Step> {
        let named = |step: &&mut Step| step.name == name && matches!(step.test, Test::Op { .. });
        let step = self.steps.iter_mut().find(named);
        step.ok_or_else(|| invalid!("the pattern has no node named {name:?}"))
    }
}

fn fixed_attributes(graph: &Graph, node: &Node) -> Attributes {
    let mut attributes = node.op.attributes();
    let free = match &node.op {
        Op::Quantize(_) | Op::Dequantize(_) => "rounding",
        Op::Reshape { .. } | Op::Expand { .. } => "shape",
        Op::Resize(_) => "size",
        Op::Range { .. } => "count",
        Op::Slice { axis, end, .. } if *end == graph.value(node.inputs[0]).shape[*axis] => "end",
        _ => return attributes,
    };
    attributes.remove(free);
    attributes
}
