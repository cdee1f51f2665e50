//! What a user's operator computes.

use std::collections::{BTreeMap, BTreeSet};

use super::Link;
use crate::error::{Result, ensure, invalid};
use crate::graph::copy::Adder;
use crate::ops::Field;
use crate::{Attribute, Dim, Graph, Op, Quantization, Value, ValueId};

/// A graph with one output, and the values in it that stand for a node's operands.
///
/// Its shapes are only examples. When it joins a graph it is rebuilt on the real operands: its
/// symbols take their sizes, and an operand that is a constant outside becomes that same constant
/// inside. So an integer layer in a body sees its weight, which is still stored once.
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    graph: Graph,
    operands: Vec<ValueId>,
    depth: usize,
}

impl Body {
    /// How deep bodies may nest.
    pub const MAX_DEPTH: usize = 16;

    /// A body whose operands are the graph's inputs.
    pub fn new(graph: Graph) -> Result<Self> {
        let operands = graph.inputs().to_vec();
        Self::with_operands(graph, operands)
    }

    /// A body whose operands are all the graph's inputs and some of its constants, in any order.
    pub fn with_operands(graph: Graph, operands: Vec<ValueId>) -> Result<Self> {
        ensure!(
            graph.outputs().len() == 1,
            "an operator has one result, but this body has {}; make an operator for each",
            graph.outputs().len()
        );
        let distinct = BTreeSet::from_iter(&operands);
        let given =
            |id: &ValueId| id.index() < graph.values().len() && graph.producer(*id).is_none();
        ensure!(
            distinct.len() == operands.len()
                && operands.iter().all(given)
                && graph.inputs().iter().all(|id| distinct.contains(id)),
            "a body's operands must be each of its inputs, and any of its constants, once"
        );
        let inner = graph.nodes().iter().flat_map(|node| node.op.bodies());
        let depth = 1 + inner.map(|body| body.depth).max().unwrap_or(0);
        ensure!(
            depth <= Self::MAX_DEPTH,
            "operators nest more than {} deep; inline some of them",
            Self::MAX_DEPTH
        );
        Ok(Self {
            graph,
            operands,
            depth,
        })
    }

    /// The names that a subgraph has for so many operands.
    #[doc(hidden)]
    pub fn numbered(count: usize) -> Vec<String> {
        (0..count).map(|at| format!("operand.{at}")).collect()
    }

    /// The operators.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The input or constant of [`Body::graph`] that stands for each operand. In a graph's
    /// node, they are the body's first values.
    pub fn operands(&self) -> &[ValueId] {
        &self.operands
    }

    pub(crate) fn operand_names(&self) -> impl Iterator<Item = &str> {
        (self.operands.iter()).map(|&id| self.graph.value(id).name.as_str())
    }

    pub(crate) fn result_id(&self) -> ValueId {
        self.graph.outputs()[0].value
    }

    pub(crate) fn result(&self) -> &Value {
        self.graph.value(self.result_id())
    }

    /// A body of `graph`, which was made from this one's. Its operands are the inputs and constants
    /// that have kept their names.
    pub(crate) fn succeeded_by(&self, graph: Graph) -> Result<Self> {
        let kept = self.operand_names().filter_map(|name| graph.find(name));
        let operands = kept.filter(|&id| graph.producer(id).is_none()).collect();
        Self::with_operands(graph, operands)
    }

    /// The present value of what a link repeats; `grids` are those of this body's values.
    pub(crate) fn linked(&self, link: &Link, grids: &[Option<&Quantization>]) -> Option<Attribute> {
        let id = match &link.operand {
            Some(name) => self.graph.find(name)?,
            None => self.result_id(),
        };
        let mut settings = grids[id.index()]?.settings("").into_iter();
        Some(settings.find(|(name, _)| *name == link.field)?.1)
    }

    pub(crate) fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.graph.dims_mut()
    }

    /// This body on other operands, under these names. Its result is always a node's.
    pub(crate) fn applied_to(&self, names: &[String], operands: &[&Value]) -> Result<Self> {
        ensure!(
            self.operands.len() == operands.len(),
            "it has the operands {names:?}, but its body takes {:?}",
            Vec::from_iter(self.operand_names())
        );
        let (mut graph, mut ids) = (Graph::new(), Vec::new());
        let mut sizes = BTreeMap::new();
        for ((name, operand), &own) in names.iter().zip(operands).zip(&self.operands) {
            ids.push(graph.add_like(name, operand)?);
            for (own, given) in self.graph.value(own).shape.iter().zip(&operand.shape) {
                if let Some(symbol) = own.as_symbol() {
                    sizes.entry(symbol).or_insert(given);
                }
            }
        }
        sizes.retain(|&symbol, size| size.as_symbol() != Some(symbol));
        let result = self.copy_into(&mut graph, &ids, &mut |graph, id, inputs| {
            let value = self.graph.value(id);
            let Some(node) = self.graph.producer(id) else {
                return graph.add_like(&value.name, value);
            };
            let mut op = node.op.clone();
            if !sizes.is_empty() {
                for dim in op.dims_mut() {
                    *dim = dim.substitute(&|symbol| sizes.get(symbol).copied().cloned())?;
                }
            }
            graph.add_node(&value.name, &node.module, op, inputs)
        });
        let mut result = result.map_err(|error| invalid!("in its body: {error}"))?;
        if graph.producer(result).is_none() {
            result = graph.add_node("result", "", Op::Identity, &[result])?;
        }
        graph.add_output("result", result)?;
        Self::with_operands(graph, ids)
    }

    /// Copies all but the operands into `target`, and gives the result there.
    pub(crate) fn copy_into(
        &self,
        target: &mut Graph,
        operands: &[ValueId],
        add: &mut Adder<'_>,
    ) -> Result<ValueId> {
        let given: BTreeMap<_, _> = self.operands.iter().zip(operands).collect();
        let mut copies = Vec::new();
        for id in self.graph.value_ids() {
            copies.push(match given.get(&id) {
                Some(&&operand) => operand,
                None => {
                    let copy = add(target, id, &self.graph.inputs_among(id, &copies))?;
                    target.take_range(copy, self.graph.value(id));
                    copy
                }
            });
        }
        Ok(copies[self.result_id().index()])
    }
}
