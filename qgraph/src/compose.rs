//! Operators of the frameworks that are made of several of ours.

mod control;
mod indexing;
mod normalization;
mod scaling;
mod sums;
mod transposed;
mod volumes;

pub use indexing::PadMode;
pub use scaling::{Scaling, Spread};
pub use transposed::ConvTranspose;

use crate::ops::Type;
use crate::{Binary, Compare, DType, Dim, Error, Graph, Guard, Op, Result, Tensor, ValueId};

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
    /// Adds one node. Where it needs two sizes to be equal that are written differently, such as `h` and
    /// `2*(h//2)`, the operands are reshaped to the simpler, which a run checks.
    pub fn node(&mut self, mut op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        if !inputs
            .iter()
            .any(|&id| self.graph.value(id).sizes().is_none())
            && !matches!(op, Op::Expand { .. })
        {
            return self.graph.add_node(self.name, self.module, op, inputs);
        }
        let mut inputs = inputs.to_vec();
        // Each round takes one way of writing a size away.
        while let Some([kept, other]) = self.disagreement(&op, &inputs) {
            let restate = |size: &mut Dim| {
                if *size == other {
                    size.clone_from(&kept);
                }
            };
            for input in &mut inputs {
                let mut shape = self.shape(*input);
                if shape.contains(&other) {
                    shape.iter_mut().for_each(restate);
                    *input = self.reshape(*input, shape)?;
                }
            }
            if !(kept.depends_on_data() || other.depends_on_data()) {
                self.require(format!("{other} == {kept}").parse::<Guard>()?.declared());
            }
            if let Op::Expand { shape } = &mut op
                && shape.contains(&other)
            {
                // The result keeps the shape that was asked for.
                let wanted = shape.clone();
                shape.iter_mut().for_each(restate);
                let expanded = self.node(op, &inputs)?;
                return self.reshape(expanded, wanted);
            }
        }
        self.graph.add_node(self.name, self.module, op, &inputs)
    }

    /// Two sizes that the operator needs to be equal, and that may be; the simpler first.
    fn disagreement(&self, op: &Op, inputs: &[ValueId]) -> Option<[Dim; 2]> {
        let values = inputs.iter().map(|&id| self.graph.value(id));
        let types = values.map(|value| Type {
            dtype: value.dtype,
            shape: &value.shape,
        });
        let Err(Error::Unequal(mut sizes, _)) = op.infer(&Vec::from_iter(types)) else {
            return None;
        };
        // One element, such as `x[-1:]`, broadcasts. That it is none where `x` is empty must not tie it to the other.
        let one = Dim::number(1);
        let is_single = |size: &&Dim| size.size().is_none() && one.reaches(size);
        if let Some(single) = sizes.iter().find(is_single) {
            return Some([one, single.clone()]);
        }
        sizes.sort_by_key(|size| (size.depends_on_data(), size.complexity(), size.to_string()));
        let [a, b] = &*sizes;
        (a.compared(Compare::Equal, b) != Ok(Dim::number(0))).then_some(*sizes)
    }

    /// Adds a guard, unless the graph has it.
    pub fn require(&mut self, guard: Guard) {
        if !self.graph.guards().contains(&guard) {
            self.graph.guards_mut().push(guard);
        }
    }

    /// A new symbol for the number in `value`, which a run finds, and refuses if it is negative.
    pub fn measure(&mut self, value: ValueId) -> Result<Dim> {
        let value = self.cast(value, DType::I64)?;
        let (value, size) = (self.reshape(value, [])?, self.graph.unused_symbol());
        self.node(Op::Size { size: size.clone() }, &[value])
            .map(|_| size)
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

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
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
