//! Convolution.

use qkernels::{Backend, ConvShape, FloatConv, Image, Reference, Serial};

use super::*;

family! {
    /// Cross-correlation with zero padding: `x[n, c, ..]`, `weight[out, c / groups, ..]` and optionally
    /// `bias[out]`, with one or two spatial axes.
    Conv "conv" (conv: Conv),
}

/// A convolution's geometry. Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conv {
    /// The distance between windows.
    pub stride: Vec<usize>,
    /// The distance between a window's taps.
    pub dilation: Vec<usize>,
    /// Zeros added in front.
    pub pad_before: Vec<usize>,
    /// Zeros added behind.
    pub pad_after: Vec<usize>,
    /// The number of independent groups of channels.
    pub groups: usize,
}

impl Conv {
    /// One group and no dilation, with the same stride and padding on all `axes` spatial axes.
    pub fn uniform(axes: usize, stride: usize, pad: usize) -> Self {
        Self {
            stride: vec![stride; axes],
            dilation: vec![1; axes],
            pad_before: vec![pad; axes],
            pad_after: vec![pad; axes],
            groups: 1,
        }
    }

    fn windows(&self, kernel: &[usize]) -> Pool {
        let Self {
            stride,
            dilation,
            pad_before,
            pad_after,
            ..
        } = self.clone();
        Pool {
            kernel: kernel.to_vec(),
            stride,
            dilation,
            pad_before,
            pad_after,
            ceil_mode: false,
        }
    }

    /// The layer as kernels know it, given the shape of its weight.
    #[doc(hidden)]
    pub fn for_kernels(&self, weight: &[usize]) -> Result<ConvShape> {
        let mut window = self.windows(&weight[2..]).window()?;
        // One tap is the same at any dilation, and kernels know a 1x1 layer by its window.
        if window.size == [1, 1] {
            window.dilation = [1, 1];
        }
        Ok(ConvShape {
            inputs: weight[1] * self.groups,
            outputs: weight[0],
            groups: self.groups,
            window,
        })
    }
}

impl Field for Conv {
    fn settings(&self, _: &str) -> Settings {
        settings!(self => stride, dilation, pad_before, pad_after, groups)
    }
}

impl Operator for view::Conv<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([x, weight], groups) = (types::weighted(inputs)?, self.conv.groups);
        let sizes: Option<Vec<usize>> = weight.iter().map(Dim::size).collect();
        let Some(&[outputs, depth, ref kernel @ ..]) = sizes.as_deref() else {
            return Err(invalid!(
                "{weight:?} is not the shape of a convolution's weight"
            ));
        };
        let mut shape = self.conv.windows(kernel).slide(x)?;
        let misfit = format_args!(
            "the input {x:?} does not fit the weight {weight:?} with groups = {groups}"
        );
        ensure!(groups > 0 && outputs.is_multiple_of(groups), "{misfit}");
        types::equal(&x[1], &depth.saturating_mul(groups).into(), misfit)?;
        shape[1] = outputs.into();
        Ok((DType::F32, shape))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (x, shape) = (&inputs[0], self.conv.for_kernels(&inputs[1].shape)?);
        let convolve = convolve(shape, kernel::image(&x.shape), inputs.len() == 3);
        kernel::reordered(x, result, &kernel::innermost(x, 1), convolve)
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(at.axis == 0)
    }

    fn role(&self) -> Role {
        Role::Layer
    }

    fn examples() -> Vec<Example> {
        let conv = |conv| example(Op::Conv(conv));
        let grouped = Conv {
            groups: 2,
            dilation: vec![1, 2],
            ..Conv::uniform(2, 2, 1)
        };
        vec![
            conv(grouped)
                .on(&[2, 4, 5, 6])
                .on(&[6, 2, 3, 2])
                .fixed()
                .on(&[6])
                .fixed(),
            (conv(Conv::uniform(1, 1, 1)).given(&[1, 1, 2], &[1f32, 2.]))
                .given(&[1, 1, 2], &[10f32, 1.])
                .gives(&[1, 1, 3], &[1f32, 12., 20.]),
        ]
    }
}

/// For channels-last images.
pub(super) fn convolve(shape: ConvShape, image: Image, has_bias: bool) -> Kernel {
    Box::new(move |inputs, output| {
        let zeros = vec![0.0; shape.outputs];
        let bias = if has_bias {
            elements(inputs[2])
        } else {
            &zeros[..]
        };
        let conv = FloatConv {
            shape,
            weights: elements(inputs[1]),
            bias,
            clamp: Clamp::NONE,
        };
        let kernel = Reference
            .float_conv(&conv)
            .map_err(|error| invalid!("{error}"))?;
        kernel.run(
            image,
            elements(inputs[0]),
            elements_mut(output),
            &mut Serial::default(),
        );
        Ok(())
    })
}
