//! Batch norm, layer norm and softmax.

use qkernels::float::{BatchNorm, LayerNorm, Softmax};
use qkernels::{Reference, VectorKernels};

use super::*;

family! {
    /// `x[n, c, ..]`, then `weight`, `bias`, `mean` and `variance`, each `[c]`. It folds into the layer before
    /// it, or is quantized as a depthwise convolution if it has 3 or 4 axes.
    BatchNorm "batch_norm" {
        /// Added to the variance.
        epsilon: f64,
    },
    /// `(x - mean) / sqrt(variance + epsilon)` along the last axis of `x[.., d]`, where the variance
    /// divides by `d`. With three inputs, that times `weight[d]` plus `bias[d]`.
    LayerNorm "layer_norm" {
        /// Added to the variance.
        epsilon: f64,
    },
    /// Softmax along one axis, or its logarithm.
    Softmax "softmax" {
        /// The axis that sums to one.
        axis: usize,
        /// Whether to give the logarithm.
        log: bool,
    },
    /// Softmax, but zeros where the whole axis is minus infinity, as in a row of attention that
    /// is all masked.
    SafeSoftmax "safe_softmax" {
        /// The axis that sums to one.
        axis: usize,
    },
    /// The safe softmax with a sum in fixed point, so that masked elements change no bit of the
    /// others, however many there are and wherever they stand.
    ExactSoftmax "exact_softmax" {
        /// The axis that sums to one.
        axis: usize,
    },
}

fn check_epsilon(epsilon: f64) -> Result<()> {
    ensure!(
        epsilon.is_finite() && epsilon >= 0.0,
        "epsilon is {epsilon}"
    );
    Ok(())
}

impl Operator for view::BatchNorm<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x, statistics @ ..] = takes::<5>(inputs, types::FLOATS)?.map(|it| it.shape);
        check_epsilon(*self.epsilon)?;
        ensure!(
            statistics.iter().all(|&shape| x.get(1..2) == Some(shape)),
            "the parameters {statistics:?} do not match the channels of {x:?}"
        );
        Ok(inputs[0].again())
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        let (epsilon, inner) = (*self.epsilon, inputs[0].strides[1]);
        kernel(move |x, y| {
            let [weight, bias, mean, variance] = [1, 2, 3, 4].map(x);
            BatchNorm {
                weight,
                bias,
                mean,
                variance,
                epsilon,
            }
            .apply(x(0), inner, y)
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(at.axis != 1)
    }

    fn examples() -> Vec<Example> {
        let x = example(Op::BatchNorm { epsilon: 0.25 }).on(&[2, 3, 4]);
        vec![
            (0..3)
                .fold(x, |x, _| x.on(&[3]).fixed())
                .given(&[3], &[0.5f32, 1., 2.])
                .fixed(),
        ]
    }
}

impl Operator for view::LayerNorm<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        check_epsilon(*self.epsilon)?;
        let x = match inputs.len() {
            1 => takes::<1>(inputs, types::FLOATS)?[0].shape,
            _ => takes::<3>(inputs, types::FLOATS)?[0].shape,
        };
        let parameters = Vec::from_iter(inputs[1..].iter().map(|it| it.shape));
        ensure!(
            !x.is_empty() && parameters.iter().all(|&shape| *shape == x[x.len() - 1..]),
            "the parameters {parameters:?} do not match the last axis of {x:?}"
        );
        Ok(inputs[0].again())
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (epsilon, len, is_affine) = (
            *self.epsilon,
            result.shape[result.shape.len() - 1],
            inputs.len() == 3,
        );
        kernel(move |x, y| {
            let affine = is_affine.then(|| [1, 2].map(x));
            Reference.layer_norm(&LayerNorm { affine, epsilon }, len, x(0), y)
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(!at.is_last())
    }

    fn examples() -> Vec<Example> {
        let norm = |epsilon| example(Op::LayerNorm { epsilon });
        vec![
            norm(0.25)
                .on(&[2, 3, 19])
                .on(&[19])
                .fixed()
                .on(&[19])
                .fixed(),
            norm(0.0).given(&[2], &[1f32, 5.]).gives(&[2], &[-1f32, 1.]),
        ]
    }
}

impl Op {
    /// The axis and the form of any softmax.
    #[doc(hidden)]
    pub fn as_softmax(&self) -> Option<(usize, Softmax)> {
        Some(match *self {
            Self::Softmax { axis, log: false } => (axis, Softmax::Plain),
            Self::Softmax { axis, log: true } => (axis, Softmax::Log),
            Self::SafeSoftmax { axis } => (axis, Softmax::Safe),
            Self::ExactSoftmax { axis } => (axis, Softmax::Exact),
            _ => return None,
        })
    }
}

macro_rules! softmaxes {
    ($($variant:ident: $($example:expr),*;)*) => {$(
        impl Operator for view::$variant<'_> {
            fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
                let [x] = takes(inputs, types::FLOATS)?;
                length(x.shape, *self.axis).map(|_| x.again())
            }

            fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
                let (axis, form) = self.op.as_softmax().expect("it is one");
                let len = result.shape[axis];
                let rows = kernel(move |x, y| Reference.softmax(form, len, x(0), y))?;
                kernel::reordered(&inputs[0], result, &kernel::innermost(result, axis), rows)
            }

            fn axis(&self, at: &AxisOf) -> Axis {
                at.stays_if(at.axis != *self.axis)
            }

            fn own_name(&self) -> Option<&'static str> {
                matches!(self.op, Op::Softmax { log: true, .. }).then_some("log_softmax")
            }

            fn examples() -> Vec<Example> {
                vec![$(example($example).on(&[2, 19, 3])),*]
            }
        }
    )*};
}

softmaxes! {
    Softmax: Op::Softmax { axis: 1, log: false }, Op::Softmax { axis: 2, log: true };
    SafeSoftmax: Op::SafeSoftmax { axis: 1 };
    ExactSoftmax: Op::ExactSoftmax { axis: 1 };
}
