//! Control flow.

use std::collections::BTreeMap;

use qgraph::{Dim, Graph, ValueId};

use super::Importer;
use crate::onnx::call::refuse;
use crate::onnx::nodes::{Node, Subgraph};
use crate::{Error, Result};

fn subgraph<'a>(node: &'a Node, name: &str) -> Result<&'a Subgraph> {
    let found = node.subgraphs.iter().find(|(own, _)| own == name);
    (found.map(|(_, subgraph)| subgraph))
        .ok_or_else(|| Error::damaged(format!("{} lacks its `{name}`", node.operator())))
}

impl<'a> Importer<'a> {
    pub(super) fn branch(
        &mut self,
        node: &'a Node,
        inputs: Vec<Option<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let branches = [
            subgraph(node, "then_branch")?,
            subgraph(node, "else_branch")?,
        ];
        let condition = inputs
            .first()
            .copied()
            .flatten()
            .ok_or_else(|| Error::damaged("an If has no condition"))?;
        if let Some(holds) = self
            .builder
            .size_in(condition)
            .as_ref()
            .and_then(Dim::as_number)
        {
            return self.inline(branches[usize::from(holds == 0)], &[], &inputs);
        }
        let operands = self.varying(&inputs[1..]);
        let [a, b] = branches.map(|branch| {
            self.apart(&operands, &inputs, |this, _, inputs| {
                this.inline(branch, &[], inputs)
            })
        });
        let (name, module) = (
            node.stored.output.first().map_or("", String::as_str),
            node.module(),
        );
        Ok((self.builder.graph.compose(name, &module)).choose(condition, &operands, &[a?, b?])?)
    }

    /// Adds a subgraph's nodes to the present graph, on its own `arguments` and its node's `inputs`.
    fn inline(
        &mut self,
        subgraph: &'a Subgraph,
        arguments: &[ValueId],
        inputs: &[Option<ValueId>],
    ) -> Result<Vec<ValueId>> {
        let Subgraph {
            stored,
            nodes,
            captured,
        } = subgraph;
        let own = stored
            .input
            .iter()
            .map(|input| &*input.name)
            .zip(arguments.iter().copied());
        let captured = captured
            .iter()
            .filter_map(|(name, &at)| Some((&**name, inputs[at]?)));
        let results = stored.output.iter().map(|output| &*output.name).collect();
        let results = self.scoped((nodes, &stored.initializer), own.chain(captured), results)?;
        results.map_or_else(|| refuse("an operator in it is refused"), Ok)
    }

    /// Those of some values that only a run can know, each once.
    fn varying(&mut self, values: &[Option<ValueId>]) -> Vec<ValueId> {
        let mut all = Vec::from_iter(values.iter().flatten().copied());
        all.sort_unstable();
        all.dedup();
        all.retain(|&id| {
            self.builder.graph.constant(id).is_none() && self.builder.sizes_in(id).is_none()
        });
        all
    }

    /// A graph with an input like each of `operands`, and the outputs that `build` gives. That gets those inputs,
    /// and what stands for each of `outer` there.
    fn apart(
        &mut self,
        operands: &[ValueId],
        outer: &[Option<ValueId>],
        build: impl FnOnce(&mut Self, &[ValueId], &[Option<ValueId>]) -> Result<Vec<ValueId>>,
    ) -> Result<Graph> {
        let (mut graph, mut copies) = (Graph::new(), BTreeMap::new());
        for (at, &id) in operands.iter().enumerate() {
            let value = self.builder.graph.value(id);
            copies.insert(
                id,
                graph.add_input(&format!("operand.{at}"), value.dtype, value.shape.clone())?,
            );
        }
        for &id in outer.iter().flatten() {
            let (sizes, value) = (self.builder.sizes_in(id), self.builder.graph.value(id));
            let copy = match (&value.constant, sizes) {
                _ if copies.contains_key(&id) => continue,
                (Some(tensor), _) => graph.add_constant(&value.name, tensor.clone()),
                (_, Some(sizes)) => graph.compose(&value.name, "").sizes(&sizes, &value.shape)?,
                _ => continue,
            };
            copies.insert(id, copy);
        }
        let (inputs, outer) = (
            graph.inputs().to_vec(),
            Vec::from_iter(outer.iter().map(|id| copies.get(&(*id)?).copied())),
        );
        let waiting = self.builder.set_aside(graph);
        let results = build(self, &inputs, &outer);
        let mut graph = self.builder.resume(waiting);
        for (at, result) in results?.into_iter().enumerate() {
            graph.add_output(&at.to_string(), result)?;
        }
        // Nothing would check them there.
        self.builder.graph.guards_mut().append(graph.guards_mut());
        Ok(qgraph::prune(&graph)?)
    }
}
