//! Sums, products, extremes and running sums along axes, of floats and of integers.

use bytemuck::Pod;
use qgraph::{DType, Reduction};
use qkernels::float::Binary;

use super::builder::{Builder, View};
use super::{elements, elements_mut};
use crate::Result;
use crate::layout::innermost;
use crate::program::Layer;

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
integers!(i32, i32::MAX; i64, i64::MAX; u8, 1;);

/// The instance of a generic function for a type of element.
macro_rules! for_type {
    ($dtype:expr, $function:ident) => {
        match $dtype {
            DType::F32 => $function::<f32>,
            DType::I32 => $function::<i32>,
            DType::I64 => $function::<i64>,
            DType::I8 | DType::U8 | DType::Bool => $function::<u8>,
        }
    };
}

/// Reduces the middle axis of `[outer, len, inner]`, in its order.
fn reduce<T: Number>(
    reduction: Reduction,
    [len, inner]: [usize; 2],
    input: &[u8],
    output: &mut [u8],
) {
    /// The outputs whose totals are kept at once.
    const BLOCK: usize = 64;
    let input: &[T] = elements(input);
    for (outer, results) in elements_mut::<T>(output).chunks_mut(inner).enumerate() {
        for (block, results) in results.chunks_mut(BLOCK).enumerate() {
            let totals = &mut [T::neutral(reduction); BLOCK][..results.len()];
            for row in outer * len..(outer + 1) * len {
                for (total, x) in totals.iter_mut().zip(&input[row * inner + block * BLOCK..]) {
                    *total = x.join(reduction, *total);
                }
            }
            for (y, &total) in results.iter_mut().zip(&*totals) {
                *y = T::narrow(total);
            }
        }
    }
}

fn argmax<T: Number>([len, inner]: [usize; 2], input: &[u8], output: &mut [u8]) {
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    for (index, y) in elements_mut::<i64>(output).iter_mut().enumerate() {
        let line: &[T] = &elements(input)[index / inner * len * inner + index % inner..];
        let mut best = 0;
        for position in 1..len {
            let (x, largest) = (line[position * inner], line[best * inner]);
            if x > largest || (is_nan(x) && !is_nan(largest)) {
                best = position;
            }
        }
        *y = best as i64;
    }
}

fn running_sum<T: Number>(len: usize, input: &[u8], output: &mut [u8]) {
    let rows = elements::<T>(input).chunks(len);
    for (row, results) in rows.zip(elements_mut::<T>(output).chunks_mut(len)) {
        let mut total = T::neutral(Reduction::Sum);
        for (y, x) in results.iter_mut().zip(row) {
            total = x.join(Reduction::Sum, total);
            *y = T::narrow(total);
        }
    }
}

impl Builder<'_> {
    pub(super) fn reduce(
        &mut self,
        layer: &Layer,
        reduction: Reduction,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<View> {
        let ([input, result], [_, sizes @ ..]) = self.reduced(layer, axes, keep_dims)?;
        let run = for_type!(input.dtype, reduce);
        self.step("reduce", [&input], &result, move |[x], y, _| {
            run(reduction, sizes, x, y)
        });
        Ok(result)
    }

    pub(super) fn argmax(&mut self, layer: &Layer, axis: usize) -> Result<View> {
        let ([input, result], [_, sizes @ ..]) = self.reduced(layer, &[axis], false)?;
        let run = for_type!(input.dtype, argmax);
        self.step("argmax", [&input], &result, move |[x], y, _| {
            run(sizes, x, y)
        });
        Ok(result)
    }

    pub(super) fn running_sum(&mut self, layer: &Layer, axis: usize) -> Result<View> {
        let order = innermost(self.shape(layer.output)?.len(), axis);
        let (input, result) = (
            self.dense(layer.inputs[0], &order)?,
            self.result(layer, &order)?,
        );
        let (run, len) = (for_type!(input.dtype, running_sum), input.shape()[axis]);
        self.step("cumsum", [&input], &result, move |[x], y, _| run(len, x, y));
        Ok(result)
    }
}
