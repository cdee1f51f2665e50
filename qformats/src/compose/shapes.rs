//! Shapes, views and reductions of terms.

use std::ops::Range;

use super::*;

/// A length, known or not.
pub(crate) trait Size {
    fn dim(&self) -> Dim;
}

impl Size for usize {
    fn dim(&self) -> Dim {
        (*self).into()
    }
}

impl Size for Dim {
    fn dim(&self) -> Dim {
        self.clone()
    }
}

impl<T: Size> Size for &T {
    fn dim(&self) -> Dim {
        T::dim(self)
    }
}

/// A shape of any [`Size`]s.
macro_rules! dims {
    ($($size:expr),*) => { vec![$($crate::compose::Size::dim(&$size)),*] };
}
pub(crate) use dims;

impl<'t> Term<'t> {
    pub fn shape(self) -> Result<Vec<Dim>> {
        self.check()
            .map(|()| self.look(|graph| graph.value(self.id).shape.clone()))
    }

    pub fn dims<const N: usize>(self) -> Result<[Dim; N]> {
        (self.shape()?.try_into())
            .or_else(|shape| refuse(format!("it takes {N} axes, not {shape:?}")))
    }

    pub fn len(self, axis: usize) -> Result<Dim> {
        let shape = self.shape()?;
        (shape.get(axis).cloned())
            .map_or_else(|| refuse(format!("{shape:?} has no axis {axis}")), Ok)
    }

    pub fn count(self) -> Result<Dim> {
        Ok(Dim::product(&self.shape()?)?)
    }

    pub fn rank(self) -> usize {
        self.look(|graph| graph.value(self.id).shape.len())
    }

    /// The last axis, or 0 if there is none.
    pub fn last(self) -> usize {
        self.rank().saturating_sub(1)
    }

    /// The number that it holds, as a size.
    pub fn measure(self) -> Result<Dim> {
        match self.long().known().as_ref().and_then(Tensor::as_slice) {
            Some(&[size]) => Ok(Dim::number(size)),
            _ => self.compose(|graph| graph.measure(self.id)),
        }
    }

    /// The same for a number that may be negative, within what any axis could need.
    pub fn measure_signed(self) -> Result<Dim> {
        const REACH: i64 = 1 << 30;
        Ok((self.long().max(-REACH).min(REACH) + REACH)
            .measure()?
            .plus(-REACH)?)
    }

    /// The i64s from 0 to below `count`.
    pub fn range(self, count: impl Size) -> Self {
        self.with(&|graph, _| graph.range(0.into(), count.dim(), 1))
    }

    /// The position of each element along an axis, ready to broadcast.
    pub fn positions(self, axis: usize) -> Result<Self> {
        let shape = self.shape()?;
        Ok(self.with(&|graph, _| graph.positions(&shape, axis)))
    }

    pub fn reshape(self, shape: Vec<Dim>) -> Self {
        if self.shape().is_ok_and(|own| own == shape) {
            self
        } else {
            self.op(Op::Reshape { shape }, &[])
        }
    }

    pub fn expand(self, shape: Vec<Dim>) -> Self {
        if self.shape().is_ok_and(|own| own == shape) {
            self
        } else {
            self.op(Op::Expand { shape }, &[])
        }
    }

    /// With `sizes` in the place of some axes.
    pub fn recut(self, axes: Range<usize>, sizes: Vec<Dim>) -> Result<Self> {
        let mut shape = self.shape()?;
        if shape.get(axes.clone()).is_none() {
            return refuse(format!("{shape:?} has too few axes"));
        }
        shape.splice(axes, sizes);
        Ok(self.reshape(shape))
    }

    /// With one axis in the place of some.
    pub fn merge(self, axes: Range<usize>) -> Result<Self> {
        let merged = Dim::product(self.shape()?.get(axes.clone()).unwrap_or_default())?;
        self.recut(axes, vec![merged])
    }

    pub fn flat(self) -> Result<Self> {
        self.merge(0..self.rank())
    }

    pub fn unsqueeze(self, axis: usize) -> Result<Self> {
        self.recut(axis..axis, dims![1])
    }

    /// With so many axes of length 1 in front and behind.
    pub fn between(self, before: usize, after: usize) -> Result<Self> {
        Ok(self.reshape([vec![1.into(); before], self.shape()?, vec![1.into(); after]].concat()))
    }

    /// With its own axes from `axis` on, among `rank`.
    pub fn along(self, axis: usize, rank: usize) -> Result<Self> {
        self.between(axis, rank.saturating_sub(axis + self.rank()))
    }

    pub fn permute(self, axes: impl Into<Vec<usize>>) -> Self {
        let axes = axes.into();
        if axes.iter().copied().eq(0..self.rank()) {
            self
        } else {
            self.op(Op::Permute { axes }, &[])
        }
    }

    /// With one axis in another place.
    pub fn moved(self, from: usize, to: usize) -> Self {
        let mut axes = Vec::from_iter((0..self.rank()).filter(|&axis| axis != from));
        axes.insert(to.min(axes.len()), from);
        self.permute(axes)
    }

    /// With the last two axes swapped.
    pub fn transposed(self) -> Self {
        self.moved(self.last(), self.rank().saturating_sub(2))
    }

    pub fn slice(self, axis: usize, start: impl Size, end: impl Size) -> Self {
        self.op(
            Op::Slice {
                axis,
                start: start.dim(),
                end: end.dim(),
                step: 1,
            },
            &[],
        )
    }

    /// One position of an axis, which goes.
    pub fn at(self, axis: usize, position: impl Size) -> Result<Self> {
        self.slice(axis, position.dim(), position.dim().plus(1)?)
            .recut(axis..axis + 1, Vec::new())
    }

    /// The `N` equal parts of the last axis.
    pub fn parts<const N: usize>(self) -> Result<[Self; N]> {
        let each = self.len(self.last())?.floor_div(N as i64)?;
        let ends = (0..=N)
            .map(|at| each.mul(&at.into()))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(std::array::from_fn(|at| {
            self.slice(self.last(), &ends[at], &ends[at + 1])
        }))
    }

    pub fn concat(terms: &[Self], axis: usize) -> Result<Self> {
        match terms {
            [] => refuse("it has nothing to join"),
            [first, others @ ..] => Ok(first.op(Op::Concat { axis }, others)),
        }
    }

    pub fn stack(terms: &[Self], axis: usize) -> Result<Self> {
        Self::concat(
            &terms
                .iter()
                .map(|term| term.unsqueeze(axis))
                .collect::<Result<Vec<_>>>()?,
            axis,
        )
    }

    pub fn flip(self, axis: usize) -> Self {
        self.with(&|graph, x| graph.flip(x, axis))
    }

    /// Pads the axes from `first` on, or crops them by a negative amount.
    pub fn pad(self, first: usize, amounts: &[[Dim; 2]], mode: PadMode) -> Self {
        let mut all = [&vec![[0.into(), 0.into()]; first], amounts].concat();
        all.resize(self.rank().max(all.len()), [0.into(), 0.into()]);
        self.with(&|graph, x| graph.pad(x, &all, mode))
    }

    /// The same with any one element, which [`Op::Pad`] could hold only as an f32.
    pub fn pad_with(self, amounts: &[[Dim; 2]], element: Self) -> Result<Self> {
        let known = element.known().map(|tensor| tensor.to_f64_vec());
        if let Some(&[value]) = known.as_deref()
            && (self.dtype() == DType::F32 || value.abs() <= f64::from(1 << f32::MANTISSA_DIGITS))
        {
            return Ok(self.pad(0, amounts, PadMode::Constant(value as f32)));
        }
        let inside = self.constant(Tensor::scalar(true)).expand(self.shape()?);
        let [padded, inside] =
            [self, inside].map(|term| term.pad(0, amounts, PadMode::Constant(0.0)));
        Ok(padded.only(inside, element.reshape(Vec::new()).cast(self.dtype())))
    }

    /// Along no axes, it is the term itself.
    pub fn reduce(
        self,
        reduction: Reduction,
        axes: impl IntoIterator<Item = usize>,
        keep_dims: bool,
    ) -> Self {
        let axes = Vec::from_iter(axes);
        if axes.is_empty() {
            self
        } else {
            self.op(
                Op::Reduce {
                    reduction,
                    axes,
                    keep_dims,
                },
                &[],
            )
        }
    }

    pub fn sum(self, axes: impl IntoIterator<Item = usize>, keep_dims: bool) -> Self {
        self.reduce(Reduction::Sum, axes, keep_dims)
    }

    pub fn mean(self, axes: impl IntoIterator<Item = usize>, keep_dims: bool) -> Self {
        let axes = Vec::from_iter(axes);
        if axes.is_empty() {
            self
        } else {
            self.op(Op::Mean { axes, keep_dims }, &[])
        }
    }

    pub fn cumsum(self, axis: usize) -> Self {
        self.op(Op::CumSum { axis }, &[])
    }

    /// NumPy's product, in which a vector is a row on the left and a column on the right.
    pub fn matmul(self, other: Self) -> Result<Self> {
        let (row, column) = (
            usize::from(self.rank() == 1),
            usize::from(other.rank() == 1),
        );
        let (a, b) = (self.between(row, 0)?, other.between(0, column)?);
        let product = if a.dtype() == DType::F32 {
            a.times_matrices(b)?
        } else {
            let terms = a.between(0, 1)? * b.unsqueeze(b.last().saturating_sub(1))?;
            terms.sum([terms.last().saturating_sub(1)], false)
        };
        let mut shape = product.shape()?;
        let rank = shape.len();
        shape.drain(rank - 1 - row..rank - 1 + column);
        Ok(product.reshape(shape))
    }

    /// Each of a stack of large constant matrices, as of experts, gets a product of its own, and so becomes a layer.
    fn times_matrices(self, b: Self) -> Result<Self> {
        const LEAST_WEIGHTS: usize = 4096;
        let sizes = b
            .look(|graph| graph.value(b.id).sizes())
            .unwrap_or_default();
        let (stack, matrix) = sizes.split_at(sizes.len().saturating_sub(2));
        if let [axis] = Vec::from_iter((0..stack.len()).filter(|&axis| stack[axis] > 1))[..]
            && matrix.iter().product::<usize>() >= LEAST_WEIGHTS
            && let Some(matrices) = b.known()
        {
            let (a, b) = (
                self.between(b.rank().saturating_sub(self.rank()), 0)?,
                b.constant(matrices),
            );
            let own = axis + a.rank() - b.rank();
            let is_shared = a.len(own)?.size() == Some(1);
            if is_shared || a.len(own)?.size() == Some(stack[axis]) {
                let part = |at| {
                    if is_shared {
                        a
                    } else {
                        a.slice(own, at, at + 1)
                    }
                };
                let product = |at| part(at).op(Op::MatMul, &[b.slice(axis, at, at + 1)]);
                return Self::concat(&Vec::from_iter((0..stack[axis]).map(product)), own);
            }
        }
        Ok(self.op(Op::MatMul, &[b]))
    }

    pub fn linear(self, weight: Self, bias: Option<Self>) -> Self {
        self.op(Op::Linear, &[&[weight], bias.as_slice()].concat())
    }
}
