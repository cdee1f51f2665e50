//! Operators that combine the elements along axes. Floats are combined in f64 and in order, and rounded once.

use bytemuck::Pod;

use super::*;

family! {
    /// The mean over some axes.
    Mean "mean" {
        /// The axes, in rising order; at least one.
        axes: Vec<usize>,
        /// Whether they stay, with length 1.
        keep_dims: bool,
    },
    /// Reduces some axes of f32, i32 or i64; the least and the greatest also of bools.
    Reduce "reduce" {
        /// What is computed.
        reduction: Reduction,
        /// The axes, in rising order; at least one.
        axes: Vec<usize>,
        /// Whether they stay, with length 1.
        keep_dims: bool,
    },
    /// The position, as i64, of the first largest f32, i32 or i64. NaN counts as largest.
    ArgMax "argmax" {
        /// The axis to search, which is not empty and does not stay.
        axis: usize,
    },
    /// Running sums of f32, i32 or i64, each up to and including its own element.
    CumSum "cumsum" {
        /// The axis to sum along.
        axis: usize,
    },
    /// Running products of f32, i32 or i64, each up to and including its own element.
    CumProd "cumprod" {
        /// The axis to multiply along.
        axis: usize,
    },
}

/// How many elements of f32, i32 or i64 become one. None at all give the neutral element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The smallest, or NaN if there is one. Of bools, whether all hold.
    Min,
    /// The largest, or NaN if there is one. Of bools, whether any holds.
    Max,
}

impl Field for Reduction {}

/// An element, and the wider type in which many are combined.
trait Number: Pod + PartialOrd {
    type Total: Copy;
    fn neutral(reduction: Reduction) -> Self::Total;
    fn join(self, reduction: Reduction, total: Self::Total) -> Self::Total;
    fn narrow(total: Self::Total) -> Self;
}

impl Number for f32 {
    type Total = f64;

    fn neutral(reduction: Reduction) -> f64 {
        match reduction {
            Reduction::Sum => 0.0,
            Reduction::Product => 1.0,
            Reduction::Min => f64::INFINITY,
            Reduction::Max => f64::NEG_INFINITY,
        }
    }

    fn join(self, reduction: Reduction, total: f64) -> f64 {
        match reduction {
            Reduction::Sum => total + f64::from(self),
            Reduction::Product => total * f64::from(self),
            Reduction::Min => Binary::Min.apply(total as f32, self).into(),
            Reduction::Max => Binary::Max.apply(total as f32, self).into(),
        }
    }

    fn narrow(total: f64) -> f32 {
        total as f32
    }
}

macro_rules! integers {
    ($($type:ty, $highest:expr;)*) => {$(
        impl Number for $type {
            type Total = Self;

            fn neutral(reduction: Reduction) -> Self {
                match reduction {
                    Reduction::Sum => 0,
                    Reduction::Product => 1,
                    Reduction::Min => $highest,
                    Reduction::Max => Self::MIN,
                }
            }

            fn join(self, reduction: Reduction, total: Self) -> Self {
                match reduction {
                    Reduction::Sum => total.wrapping_add(self),
                    Reduction::Product => total.wrapping_mul(self),
                    Reduction::Min => total.min(self),
                    Reduction::Max => total.max(self),
                }
            }

            fn narrow(total: Self) -> Self {
                total
            }
        }
    )*};
}

// The bytes here are bools.
integers!(i32, i32::MAX; i64, i64::MAX; u8, 1; i8, i8::MAX;);

/// The lines along an axis whose totals are kept at once.
const BLOCK: usize = 64;

/// Combines along the middle axis of `[outer, len, inner]`, and gives every total if it is `running`.
fn combine<T: Number>(
    reduction: Reduction,
    [_, len, inner]: [usize; 3],
    running: bool,
) -> Result<Kernel> {
    kernel(move |x: kernel::Operands<T>, y: &mut [T]| {
        let (x, kept) = (x(0), if running { len } else { 1 });
        for (outer, y) in y.chunks_mut(kept * inner).enumerate() {
            for first in (0..inner).step_by(BLOCK) {
                let totals = &mut [T::neutral(reduction); BLOCK][..BLOCK.min(inner - first)];
                for result in 0..kept {
                    for row in if running { result..result + 1 } else { 0..len } {
                        for (total, x) in totals
                            .iter_mut()
                            .zip(&x[(outer * len + row) * inner + first..])
                        {
                            *total = x.join(reduction, *total);
                        }
                    }
                    for (y, &total) in y[result * inner + first..].iter_mut().zip(&*totals) {
                        *y = T::narrow(total);
                    }
                }
            }
        }
    })
}

fn reduced(x: &[Dim], axes: &[usize], keep_dims: bool) -> Result<Vec<Dim>> {
    ensure!(
        axes.is_sorted_by(|a, b| a < b) && axes.last().is_some_and(|&last| last < x.len()),
        "{axes:?} are not axes of {x:?} in rising order"
    );
    let result = |(axis, dim): (usize, &Dim)| {
        if axes.contains(&axis) {
            keep_dims.then(|| Dim::number(1))
        } else {
            Some(dim.clone())
        }
    };
    Ok(x.iter().enumerate().filter_map(result).collect())
}

fn reduced_axis(at: &AxisOf, axes: &[usize], keep_dims: bool) -> Axis {
    match axes.binary_search(&at.axis) {
        Ok(_) => Axis::Mixed,
        Err(gone) => Axis::Kept(at.axis - if keep_dims { 0 } else { gone }),
    }
}

/// The kernel that `make` gives for `[outer, len, inner]`, after `axes` have been brought side by side.
fn side_by_side(
    x: &Layout,
    axes: &[usize],
    make: impl Fn([usize; 3]) -> Result<Kernel>,
) -> Result<Kernel> {
    let (first, rank) = (axes[0], x.shape.len());
    if axes[axes.len() - 1] - first < axes.len() {
        return make(x.around(first..first + axes.len()));
    }
    let mut order = Vec::from_iter(0..rank);
    order.sort_by_key(|axis| axes.contains(axis));
    let sizes = x.permuted(&order).around(rank - axes.len()..rank);
    let mut kept = x.shape.clone();
    axes.iter().for_each(|&axis| kept[axis] = 1);
    kernel::reordered(x, &Layout::row_major(x.dtype, &kept), &order, make(sizes)?)
}

impl Operator for view::Mean<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = takes(inputs, types::FLOATS)?;
        Ok((x.dtype, reduced(x.shape, self.axes, *self.keep_dims)?))
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        side_by_side(&inputs[0], self.axes, |[_, len, inner]| {
            kernel(move |x, y| qkernels::float::mean(x(0), len, inner, y))
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        reduced_axis(at, self.axes, *self.keep_dims)
    }

    fn role(&self) -> Role {
        Role::Arithmetic
    }

    fn is_homogeneous(&self) -> bool {
        true
    }

    fn examples() -> Vec<Example> {
        let mean = |axes: &[usize], keep_dims| {
            example(Op::Mean {
                axes: axes.into(),
                keep_dims,
            })
        };
        vec![
            mean(&[1, 3], false).on(&[2, 3, 4, 5]),
            mean(&[1], true).on(&[2, 3, 4]),
        ]
    }
}

impl Operator for view::Reduce<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = match self.reduction {
            Reduction::Sum | Reduction::Product => takes(inputs, types::NUMBERS)?,
            Reduction::Min | Reduction::Max => {
                takes(inputs, &[types::NUMBERS, &[DType::Bool]].concat())?
            }
        };
        Ok((x.dtype, reduced(x.shape, self.axes, *self.keep_dims)?))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let combine = for_type!(result.dtype, combine);
        side_by_side(&inputs[0], self.axes, |sizes| {
            combine(*self.reduction, sizes, false)
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        reduced_axis(at, self.axes, *self.keep_dims)
    }

    fn own_name(&self) -> Option<&'static str> {
        Some(match self.reduction {
            Reduction::Sum => "sum",
            Reduction::Product => "product",
            Reduction::Min => "reduce_min",
            Reduction::Max => "reduce_max",
        })
    }

    fn examples() -> Vec<Example> {
        use Reduction::*;
        let reduce = |reduction, axes: &[usize]| {
            example(Op::Reduce {
                reduction,
                axes: axes.into(),
                keep_dims: false,
            })
        };
        // In f32 the 1 would be lost.
        let exact = reduce(Sum, &[0])
            .given(&[3], &[1e8f32, 1., -1e8])
            .gives(&[], &[1f32]);
        let each =
            [Sum, Product, Min, Max].map(|reduction| reduce(reduction, &[0, 2]).on(&[2, 3, 4]));
        [exact].into_iter().chain(each).collect()
    }
}

fn argmax<T: Number>([_, len, inner]: [usize; 3]) -> Result<Kernel> {
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    kernel(move |x, y| {
        for (index, y) in y.iter_mut().enumerate() {
            let line: &[T] = &x(0)[index / inner * len * inner + index % inner..];
            let mut best = 0;
            for position in 1..len {
                let (x, largest) = (line[position * inner], line[best * inner]);
                if x > largest || (is_nan(x) && !is_nan(largest)) {
                    best = position;
                }
            }
            *y = best as i64;
        }
    })
}

impl Operator for view::ArgMax<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([x], axis) = (takes(inputs, types::NUMBERS)?, *self.axis);
        ensure!(
            length(x.shape, axis)?.size() != Some(0),
            "axis {axis} is empty"
        );
        Ok((DType::I64, reduced(x.shape, &[axis], false)?))
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        side_by_side(
            &inputs[0],
            &[*self.axis],
            for_type!(inputs[0].dtype, argmax),
        )
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        reduced_axis(at, &[*self.axis], false)
    }

    fn examples() -> Vec<Example> {
        let tied = example(Op::ArgMax { axis: 1 }).given(&[2, 3], &[1f32, 5., 5., 7., 2., 3.]);
        vec![tied.gives(&[2], &[1i64, 0])]
    }
}

macro_rules! running {
    ($reduction:ident) => {
        fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
            let [x] = takes(inputs, types::NUMBERS)?;
            length(x.shape, *self.axis).map(|_| x.again())
        }

        fn kernel(&self, _: &[Layout], result: &Layout) -> Result<Kernel> {
            let sizes = result.around(*self.axis..self.axis + 1);
            for_type!(result.dtype, combine)(Reduction::$reduction, sizes, true)
        }

        fn axis(&self, at: &AxisOf) -> Axis {
            at.stays_if(at.axis != *self.axis)
        }
    };
}

impl Operator for view::CumSum<'_> {
    running!(Sum);

    fn examples() -> Vec<Example> {
        let sums = |axis| example(Op::CumSum { axis });
        vec![
            sums(1).on(&[2, 5, 3]),
            sums(0)
                .given(&[3], &[1i64, 2, 3])
                .gives(&[3], &[1i64, 3, 6]),
        ]
    }
}

impl Operator for view::CumProd<'_> {
    running!(Product);

    fn examples() -> Vec<Example> {
        let products = |axis| example(Op::CumProd { axis });
        vec![
            products(1).on(&[2, 5, 3]),
            products(0)
                .given(&[3], &[2i64, -3, 4])
                .gives(&[3], &[2i64, -6, -24]),
        ]
    }
}
