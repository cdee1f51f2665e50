//! Control flow. A tuple is no value in the file: its items are.

use std::mem::take;

use prost::Message;
use qgraph::{Body, Dim, Node, Op, ValueId};

use super::proto::{self, Attribute};
use super::writer::{LOOSE_TUPLE, Writer, attribute};
use crate::Result;
use crate::onnx::call::refuse;

impl Writer<'_> {
    /// Writes a node of control flow or on tuples, and gives the names of its result's items.
    pub(super) fn control(&mut self, node: &Node) -> Result<Vec<String>> {
        let operands = Vec::from_iter(node.inputs.iter().map(|&id| self.items_of(id)));
        match &node.op {
            Op::Tuple if operands.iter().all(|items| items.len() == 1) => Ok(operands.concat()),
            Op::Item { index, types } if operands[0].len() == types.len() && types.len() > 1 => {
                Ok(vec![operands[0][*index].clone()])
            }
            Op::If { subgraphs } => {
                let (a, b) = (
                    self.subgraph(&subgraphs[0], &operands)?,
                    self.subgraph(&subgraphs[1], &operands)?,
                );
                let results = Vec::from_iter(a.output.iter().map(|_| self.fresh("If")));
                self.push(
                    "If",
                    &[&operands[0][0]],
                    results.clone(),
                    vec![graph("then_branch", a), graph("else_branch", b)],
                );
                Ok(results)
            }
            _ => refuse(LOOSE_TUPLE),
        }
    }

    fn items_of(&mut self, id: ValueId) -> Vec<String> {
        (self.tuples.get(&id).cloned()).unwrap_or_else(|| vec![self.operand(id)])
    }

    /// A subgraph that reads its operands by their names outside.
    fn subgraph(&mut self, body: &Body, operands: &[Vec<String>]) -> Result<proto::Graph> {
        let mut inner = self.nested(body.graph());
        inner.taken = take(&mut self.taken);
        for (&id, items) in body.operands().iter().zip(operands) {
            inner.name(id, items.clone());
        }
        (body.graph().nodes().iter()).try_for_each(|node| inner.translate(node))?;
        let results = inner.items_of(body.graph().outputs()[0].value);
        let output = results.iter().map(|name| proto::ValueInfo {
            name: inner.plain("Identity", &[name]),
            kind: None,
        });
        let output = output.collect();
        (self.library, self.changes, self.taken) = (inner.library, inner.changes, inner.taken);
        for (symbol, name) in inner.passed_sizes.into_iter().flatten() {
            let size = self.sizes(&[Dim::symbol(&symbol)])?;
            self.push("Identity", &[&size], vec![name], Vec::new());
        }
        Ok(proto::Graph {
            name: self.fresh("subgraph"),
            node: inner.nodes,
            initializer: inner.initializers,
            output,
            ..Default::default()
        })
    }
}

fn graph(name: &str, graph: proto::Graph) -> Attribute {
    Attribute {
        g: Some(graph.encode_to_vec().into()),
        ..attribute(name, Attribute::GRAPH)
    }
}
