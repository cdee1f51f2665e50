//! The translation of one node.

mod attributes;
mod emitting;
mod operands;

use std::collections::BTreeMap;

use qgraph::{Binary, Composer, DType, Dim, Element, Op, Tensor, Unary, ValueId};

use super::builder::Builder;
use super::known::{self, Elements, Number};
use super::nodes::Node;
use super::proto::{self, Attribute};
use super::translation::{Made, Translate};
use crate::Result;
pub(crate) use crate::compose::refuse;
use crate::compose::{Formula, Formulas, Term, trace};

pub(crate) struct Call<'c, 'a> {
    pub builder: &'c mut Builder<'a>,
    pub opset: i64,
    pub outputs: usize,
    /// `None` for an optional input that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub node: &'c Node,
    /// Those that the translation has not asked for yet.
    attributes: BTreeMap<&'c str, &'c Attribute>,
    name: &'c str,
    module: String,
}

impl<'c, 'a> Call<'c, 'a> {
    pub fn new(builder: &'c mut Builder<'a>, node: &'c Node, inputs: Vec<Option<ValueId>>) -> Self {
        let stored = &node.stored;
        Self {
            builder,
            opset: node.opset,
            outputs: stored.output.len(),
            inputs,
            node,
            attributes: stored.attribute.iter().map(|a| (&*a.name, a)).collect(),
            name: stored.output.first().map_or("", String::as_str),
            module: node.module(),
        }
    }

    pub fn run(mut self, translate: Translate) -> Result<Vec<ValueId>> {
        let takes_sequences =
            self.node.stored.op_type.contains("Sequence") || self.node.operator() == "Identity";
        if !takes_sequences
            && self
                .inputs
                .iter()
                .flatten()
                .any(|id| self.builder.known.sequences.contains_key(id))
        {
            return refuse("it takes a sequence");
        }
        let first = self.builder.graph.nodes().len();
        let mut results = translate(&mut self)?;
        self.wrap_around(&mut results, first)?;
        // An attribute that nothing asked for may change what the operator means.
        if let Some(name) = self.attributes.keys().find(|name| !name.starts_with('_')) {
            return refuse(format!("its attribute `{name}` is not supported"));
        }
        let limits = self.builder.limits;
        limits.check_nodes(self.builder.graph.nodes().len())?;
        let settle = |id| {
            limits
                .check_rank(self.rank(id))
                .and_then(|()| self.settle(id))
        };
        results.into_iter().map(settle).collect()
    }

    /// A result whose elements are known, stated without the steps that led to it.
    fn settle(&mut self, id: ValueId) -> Result<ValueId> {
        let Builder { graph, known, .. } = &mut *self.builder;
        let value = graph.value(id);
        let (Some(_), Some(shape)) = (value.producer, value.sizes()) else {
            return Ok(id);
        };
        let Some(Elements { numbers, .. }) =
            known.get(graph, id).filter(|it| it.assumed.is_empty())
        else {
            return Ok(id);
        };
        if let Some(tensor) = known::tensor(&numbers, value.dtype, &shape) {
            return Ok(self.constant(tensor));
        }
        match &numbers[..] {
            [Number::Whole(size)] if value.dtype == DType::I64 => {
                let size = self.compose().size(size)?;
                self.reshape(size, Dim::shape(&shape))
            }
            _ => Ok(id),
        }
    }
}

pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    if !(-count..count).contains(&axis) {
        return refuse(format!("a tensor of {rank} axes has no axis {axis}"));
    }
    Ok(axis.rem_euclid(count) as usize)
}

/// Axes in the order given, none of them twice.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut seen = vec![false; rank];
    let resolve = |&axis: &i64| match resolve_axis(axis, rank)? {
        axis if std::mem::replace(&mut seen[axis], true) => {
            refuse(format!("axis {axis} is named twice"))
        }
        axis => Ok(axis),
    };
    axes.iter().map(resolve).collect()
}

pub(crate) fn size(number: i64, what: &str) -> Result<usize> {
    usize::try_from(number).or_else(|_| refuse(format!("its {what} cannot be {number}")))
}
