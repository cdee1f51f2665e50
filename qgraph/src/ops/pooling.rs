//! Pooling, and the windows that it shares with convolution.

use qkernels::{Pooling, Window, float};

use super::*;

family! {
    /// The largest element of each window, along one or two spatial axes; padding never wins.
    MaxPool "max_pool" (pool: Pool),
    /// The mean of each window, along one or two spatial axes.
    AvgPool "avg_pool" {
        /// The windows.
        pool: Pool,
        /// Whether padding counts in the divisor. What `ceil_mode` adds beyond it never does.
        count_include_pad: bool,
    },
    /// Output `i` of `n` is the mean of inputs `floor(i * len / n)..ceil((i + 1) * len / n)`.
    AdaptiveAvgPool "adaptive_avg_pool" {
        /// The output's spatial sizes, one or two.
        size: Vec<usize>,
    },
}

/// Keeps the products of a window's sizes within an i64.
const MAX_ATTRIBUTE: usize = 1 << 30;
/// The kernels' bound on each of them.
const KERNEL_LIMIT: usize = 1 << 24;

/// Pooling windows over `x[n, c, ..]`. Each list has one entry for each of one or two spatial axes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// The number of taps.
    pub kernel: Vec<usize>,
    /// The distance between windows.
    pub stride: Vec<usize>,
    /// The distance between a window's taps.
    pub dilation: Vec<usize>,
    /// Padding in front.
    pub pad_before: Vec<usize>,
    /// Padding behind.
    pub pad_after: Vec<usize>,
    /// Whether a last, partial window counts, provided that it starts before the padding behind.
    pub ceil_mode: bool,
}

impl Pool {
    /// Whole windows without dilation, alike on all `axes` spatial axes.
    pub fn uniform(axes: usize, kernel: usize, stride: usize, pad: usize) -> Self {
        let Conv {
            stride,
            dilation,
            pad_before,
            pad_after,
            ..
        } = Conv::uniform(axes, stride, pad);
        Self {
            kernel: vec![kernel; axes],
            stride,
            dilation,
            pad_before,
            pad_after,
            ceil_mode: false,
        }
    }

    #[doc(hidden)]
    pub fn lists(&self) -> [&[usize]; 5] {
        [
            &self.kernel,
            &self.stride,
            &self.dilation,
            &self.pad_before,
            &self.pad_after,
        ]
    }

    /// The shape of `x` with one element for each window.
    pub(super) fn slide(&self, x: &[Dim]) -> Result<Vec<Dim>> {
        let axes = self.kernel.len();
        types::check_image(axes, x)?;
        let names = [
            ("kernel", 1),
            ("stride", 1),
            ("dilation", 1),
            ("padding", 0),
            ("padding", 0),
        ];
        for (list, (name, least)) in self.lists().into_iter().zip(names) {
            ensure!(
                list.len() == axes && list.iter().all(|n| (least..=MAX_ATTRIBUTE).contains(n)),
                "the {name} {list:?} is not valid for {axes} spatial axes"
            );
        }
        let mut shape = x.to_vec();
        for (axis, dim) in shape[2..].iter_mut().enumerate() {
            let [kernel, stride, dilation, before, after] =
                self.lists().map(|list| list[axis] as i64);
            let extent = (kernel - 1) * dilation + 1;
            // The last position at which a window may start, counted from the input's end.
            let last_start = if self.ceil_mode {
                (after - extent + stride - 1).min(-1)
            } else {
                after - extent
            };
            *dim = dim.plus(before + last_start)?.floor_div(stride)?.plus(1)?;
            ensure!(
                dim.as_number().is_none_or(|count| count > 0),
                "the input {x:?} is smaller than a window of {extent}"
            );
        }
        Ok(shape)
    }

    fn pooled(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = takes(inputs, types::FLOATS)?;
        let shape = self.slide(x.shape)?;
        for (axis, &kernel) in self.kernel.iter().enumerate() {
            let pad = self.pad_before[axis].max(self.pad_after[axis]);
            ensure!(
                pad <= (kernel - 1).saturating_mul(self.dilation[axis]),
                "a padding of {pad} leaves a window of {kernel} empty"
            );
        }
        Ok((DType::F32, shape))
    }

    /// As kernels know it.
    pub(super) fn window(&self) -> Result<Window> {
        if let Some(size) = self
            .lists()
            .into_iter()
            .flatten()
            .find(|&&size| size >= KERNEL_LIMIT)
        {
            return Err(invalid!(
                "its window has a size of {size}, and sizes must be below {KERNEL_LIMIT}"
            ));
        }
        let [size, stride, dilation] = [0, 1, 2].map(|at| pair(self.lists()[at], 1));
        let [pad_before, pad_after] = [&self.pad_before, &self.pad_after].map(|list| pair(list, 0));
        Ok(Window {
            size,
            stride,
            dilation,
            pad_before,
            pad_after,
        })
    }
}

/// One spatial axis is the width of an image of height 1.
fn pair(sizes: &[usize], missing: usize) -> [usize; 2] {
    match *sizes {
        [height, width] => [height, width],
        _ => [missing, sizes[0]],
    }
}

impl Field for Pool {
    fn settings(&self, _: &str) -> Settings {
        settings!(self => kernel, stride, dilation, pad_before, pad_after, ceil_mode)
    }
}

impl Op {
    /// A pooling's windows, as kernels know them.
    #[doc(hidden)]
    pub fn pooling(&self) -> Result<Pooling> {
        let (pool, count_padding) = match self {
            Self::MaxPool(pool) => (pool, false),
            Self::AvgPool {
                pool,
                count_include_pad,
            } => (pool, *count_include_pad),
            Self::AdaptiveAvgPool { size } => return Ok(Pooling::Adaptive(pair(size, 1))),
            _ => return Err(invalid!("it is no pooling")),
        };
        Ok(Pooling::Sliding {
            window: pool.window()?,
            ceil_mode: pool.ceil_mode,
            count_padding,
        })
    }
}

fn pooler(op: &Op, pooled: float::Pooled, x: &Layout, result: &Layout) -> Result<Kernel> {
    let (pooling, image) = (op.pooling()?, kernel::image(&x.shape));
    let channels_last = kernel(move |x, y| float::pool(pooled, &pooling, image, x(0), 0, y))?;
    kernel::reordered(x, result, &kernel::innermost(x, 1), channels_last)
}

macro_rules! pooling {
    ($pooled:ident, $role:ident) => {
        fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
            pooler(self.op, float::Pooled::$pooled, &inputs[0], result)
        }

        fn axis(&self, at: &AxisOf) -> Axis {
            at.stays_if(at.axis < 2)
        }

        fn role(&self) -> Role {
            Role::$role
        }

        fn is_homogeneous(&self) -> bool {
            true
        }
    };
}

impl Operator for view::MaxPool<'_> {
    pooling!(Largest, Selection);

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        self.pool.pooled(inputs)
    }

    fn examples() -> Vec<Example> {
        vec![example(Op::MaxPool(Pool::uniform(2, 3, 2, 1))).on(&[2, 3, 5, 6])]
    }
}

impl Operator for view::AvgPool<'_> {
    pooling!(Average, Arithmetic);

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        self.pool.pooled(inputs)
    }

    fn examples() -> Vec<Example> {
        let average = |pool, count_include_pad| {
            example(Op::AvgPool {
                pool,
                count_include_pad,
            })
        };
        vec![
            average(Pool::uniform(2, 3, 2, 1), false).on(&[2, 3, 5, 6]),
            (average(Pool::uniform(1, 2, 2, 1), true).given(&[1, 1, 3], &[2f32, 4., 8.]))
                .gives(&[1, 1, 2], &[1f32, 6.]),
        ]
    }
}

impl Operator for view::AdaptiveAvgPool<'_> {
    pooling!(Average, Arithmetic);

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = takes(inputs, types::FLOATS)?;
        types::check_filled_image(self.size.len(), x.shape)?;
        Ok((DType::F32, [&x.shape[..2], &Dim::shape(self.size)].concat()))
    }

    fn examples() -> Vec<Example> {
        vec![example(Op::AdaptiveAvgPool { size: vec![1, 3] }).on(&[2, 3, 5, 6])]
    }
}
