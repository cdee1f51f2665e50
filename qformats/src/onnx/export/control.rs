//! Control flow. A tuple is no value in the file: its items are.

use std::mem::take;

use prost::Message;
use qgraph::{Body, DType, Dim, Node, Op, ValueId};

use super::proto::{self, Attribute};
use super::writer::{LOOSE_TUPLE, Writer, attribute, type_number};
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
                let [a, b] = [0, 1].map(|at| {
                    self.subgraph(Vec::new(), |this| this.inline(&subgraphs[at], &operands))
                });
                let (a, b) = (a?, b?);
                let results = Vec::from_iter(a.output.iter().map(|_| self.fresh("If")));
                self.push(
                    "If",
                    &[&operands[0][0]],
                    results.clone(),
                    vec![graph("then_branch", a), graph("else_branch", b)],
                );
                Ok(results)
            }
            Op::While { subgraphs } => {
                let holds = self.inline(&subgraphs[0], &operands)?.remove(0);
                self.repeat(node, ["", &holds], &operands[0], 0, |this, _, state| {
                    let next = this.inline(&subgraphs[1], &[&[state], &operands[1..]].concat())?;
                    Ok([
                        this.inline(
                            &subgraphs[0],
                            &[std::slice::from_ref(&next), &operands[1..]].concat(),
                        )?,
                        next,
                    ]
                    .concat())
                })
            }
            Op::Scan { count, subgraphs } => {
                let (count, items) = (self.scalar_size(count)?, operands[0].len());
                let results = self.repeat(
                    node,
                    [&count, ""],
                    &operands[0],
                    items,
                    |this, [round, holds], state| {
                        let counter = vec![this.plain("Add", &[&round, &operands[1][0]])];
                        let next = this
                            .inline(&subgraphs[0], &[&[state, counter], &operands[2..]].concat())?;
                        Ok([vec![holds], next.clone(), next].concat())
                    },
                );
                Ok(results?.split_off(items))
            }
            _ => refuse(LOOSE_TUPLE),
        }
    }

    fn items_of(&mut self, id: ValueId) -> Vec<String> {
        (self.tuples.get(&id).cloned()).unwrap_or_else(|| vec![self.operand(id)])
    }

    /// A `Loop` with so many stacked results. `step` gets the round's number and the condition, and the state.
    fn repeat(
        &mut self,
        node: &Node,
        limits: [&str; 2],
        first: &[String],
        stacks: usize,
        step: impl FnOnce(&mut Self, [String; 2], Vec<String>) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let tuple = self
            .graph
            .producer(node.inputs[0])
            .filter(|node| node.op == Op::Tuple);
        let items = tuple
            .map_or(&node.inputs[..1], |tuple| &tuple.inputs)
            .iter()
            .map(|&id| self.graph.value(id));
        let types = [(DType::I64, 0), (DType::Bool, 0)]
            .into_iter()
            .chain(items.map(|value| (value.dtype, value.shape.len())));
        let inputs =
            Vec::from_iter(types.map(|(dtype, rank)| typed(self.fresh("state"), dtype, rank)));
        let mut names = inputs.iter().map(|input| input.name.clone());
        let (own, state) = (
            [(); 2].map(|()| names.next().unwrap_or_default()),
            names.collect(),
        );
        let body = self.subgraph(inputs, |this| step(this, own, state))?;
        let results = Vec::from_iter((0..first.len() + stacks).map(|_| self.fresh("Loop")));
        self.push(
            "Loop",
            &Vec::from_iter(limits.into_iter().chain(first.iter().map(String::as_str))),
            results.clone(),
            vec![graph("body", body)],
        );
        Ok(results)
    }

    /// A subgraph of the nodes that `write` adds.
    fn subgraph(
        &mut self,
        input: Vec<proto::ValueInfo>,
        write: impl FnOnce(&mut Self) -> Result<Vec<String>>,
    ) -> Result<proto::Graph> {
        // What it writes once is not known outside it.
        let outer = (take(&mut self.nodes), self.shared.clone());
        let results = write(self)?;
        let output = results
            .iter()
            .map(|name| proto::ValueInfo {
                name: self.plain("Identity", &[name]),
                kind: None,
            })
            .collect();
        let node = take(&mut self.nodes);
        (self.nodes, self.shared) = outer;
        Ok(proto::Graph {
            name: self.fresh("subgraph"),
            node,
            input,
            output,
            ..Default::default()
        })
    }

    /// Adds the nodes of `body`, which reads its operands by their names here, and gives its result's items.
    fn inline(&mut self, body: &Body, operands: &[Vec<String>]) -> Result<Vec<String>> {
        let mut inner = self.nested(body.graph());
        inner.taken = take(&mut self.taken);
        for (&id, items) in body.operands().iter().zip(operands) {
            inner.name(id, items.clone());
        }
        (body.graph().nodes().iter()).try_for_each(|node| inner.translate(node))?;
        let results = inner.items_of(body.graph().outputs()[0].value);
        (self.library, self.changes, self.taken) = (inner.library, inner.changes, inner.taken);
        for (symbol, name) in inner.passed_sizes.into_iter().flatten() {
            let size = self.sizes(&[Dim::symbol(&symbol)])?;
            self.push("Identity", &[&size], vec![name], Vec::new());
        }
        self.nodes.extend(inner.nodes);
        self.initializers.extend(inner.initializers);
        Ok(results)
    }
}

fn typed(name: String, dtype: DType, rank: usize) -> proto::ValueInfo {
    let shape = Some(proto::Shape {
        dim: vec![Default::default(); rank],
    });
    let tensor_type = Some(proto::TensorType {
        elem_type: type_number(dtype),
        shape,
    });
    proto::ValueInfo {
        name,
        kind: Some(proto::Type { tensor_type }),
    }
}

fn graph(name: &str, graph: proto::Graph) -> Attribute {
    Attribute {
        g: Some(graph.encode_to_vec().into()),
        ..attribute(name, Attribute::GRAPH)
    }
}
