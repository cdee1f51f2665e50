//! Operators of the frameworks that are made of several of ours.

mod control;
mod indexing;
mod normalization;
mod scaling;
mod sums;
mod transposed;

pub use indexing::PadMode;
pub use scaling::{Scaling, Spread};
pub use transposed::ConvTranspose;

use crate::{Binary, DType, Dim, Graph, Op, Result, Tensor, ValueId};

/// Adds the nodes of one source operator, under one name and module.
///
/// After an error the graph is still valid, but may hold nodes that nothing reads.
#[derive(Debug)]
#[doc(hidden)]
pub struct Composer<'a> {
    graph: &'a mut Graph,
    name: &'a str,
    module: &'a str,
}

impl Graph {
    /// A way to add operators that take several nodes, all called `name` (with suffixes).
    #[doc(hidden)]
    pub fn compose<'a>(&'a mut self, name: &'a str, module: &'a str) -> Composer<'a> {
        Composer {
            graph: self,
            name,
            module,
        }
    }
}

impl Composer<'_> {
    /// Adds one node.
    pub fn node(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.graph.add_node(self.name, self.module, op, inputs)
    }

    /// `a` and `b` combined.
    pub fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.node(Op::Binary(op), &[a, b])
    }

    /// `x` under another shape.
    pub fn reshape(&mut self, x: ValueId, shape: impl Into<Vec<Dim>>) -> Result<ValueId> {
        let shape = shape.into();
        self.node(Op::Reshape { shape }, &[x])
    }

    /// The positions `start..end` of an axis.
    pub fn slice(&mut self, x: ValueId, axis: usize, start: Dim, end: Dim) -> Result<ValueId> {
        let op = Op::Slice {
            axis,
            start,
            end,
            step: 1,
        };
        self.node(op, &[x])
    }

    /// `x` with elements of type `to`; `x` itself if it has them.
    pub fn cast(&mut self, x: ValueId, to: DType) -> Result<ValueId> {
        if self.graph.value(x).dtype == to {
            return Ok(x);
        }
        self.node(Op::Cast { to }, &[x])
    }

    /// A size, which may be symbolic, as an i64 with no axes.
    pub fn size(&mut self, size: &Dim) -> Result<ValueId> {
        if let Some(number) = size.as_number() {
            return Ok(self.constant(Tensor::scalar(number)));
        }
        let one = self.range(size.clone(), Dim::number(1), 1)?;
        self.reshape(one, [])
    }

    /// One or more sizes, as i64 of this shape.
    pub fn sizes(&mut self, sizes: &[Dim], shape: &[Dim]) -> Result<ValueId> {
        let each = sizes
            .iter()
            .map(|size| self.range(size.clone(), Dim::number(1), 1));
        let each = each.collect::<Result<Vec<_>>>()?;
        let all = self.node(Op::Concat { axis: 0 }, &each)?;
        self.reshape(all, shape)
    }

    /// `count` numbers of type i64, from `start` on and `step` apart.
    pub fn range(&mut self, start: Dim, count: Dim, step: i64) -> Result<ValueId> {
        self.node(Op::Range { start, count, step }, &[])
    }

    /// A tensor of `shape` that holds the one element of `value` everywhere.
    pub fn full(&mut self, value: Tensor, shape: impl Into<Vec<Dim>>) -> Result<ValueId> {
        let (value, shape) = (self.constant(value.reshape([])?), shape.into());
        self.node(Op::Expand { shape }, &[value])
    }

    fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.graph
            .add_constant(&format!("{}.constant", self.name), tensor)
    }

    fn shape(&self, x: ValueId) -> Vec<Dim> {
        self.graph.value(x).shape.clone()
    }

    fn length(&self, x: ValueId, axis: usize) -> Result<Dim> {
        crate::ops::types::length(&self.graph.value(x).shape, axis).cloned()
    }
}
