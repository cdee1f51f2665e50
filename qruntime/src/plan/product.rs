//! Steps that multiply and add: convolution and linear.

use qgraph::DType;
use qkernels::{Clamp, FloatConv, Image, Output, RowScales, Workers};

use super::builder::{Builder, View};
use super::dynamic::Grids;
use super::{floats, floats_mut};
use crate::layout::{channels_last, row_major};
use crate::program::{Convolution, Kernel, Layer};
use crate::{Error, Result};

impl Builder<'_> {
    pub(super) fn convolution(&mut self, layer: &Layer, convolution: &Convolution) -> Result<View> {
        let shape = self.shape(layer.inputs[0])?;
        let order = if convolution.linear {
            row_major(shape.len())
        } else {
            channels_last(shape.len())
        };
        let (image, input) = (
            convolution.image(&shape),
            self.dense(layer.inputs[0], &order)?,
        );
        let kernel = convolution.kernel(self.target, image);
        let Some(kernel) = kernel.map_err(|reason| Error::layer(&layer.path, reason))? else {
            return self.convolution_by_operands(layer, convolution, (&input, image), &order);
        };
        if let (Kernel::Integer(kernel), Some(dynamic)) = (&kernel, convolution.dynamic) {
            let (kernel, moving_zero) = (kernel.clone(), convolution.has_moving_zero());
            let grids = Grids::of(&input, dynamic.scope);
            let (padded, image) = match moving_zero {
                true => self.pad_with_zero_points(&input, &grids, image, convolution.shape.window),
                false => (input, image),
            };
            let result = self.result(layer, &order)?;
            let (count, dtype) = (grids.count, result.dtype);
            let pixels = result.layout.len() / convolution.shape.outputs / count;
            self.step(
                kernel.name(),
                [&padded, &grids.view],
                &result,
                move |[x, grids], y, workers| {
                    let (scales, zero_points) = Grids::read(grids, count);
                    let zero_points = moving_zero.then_some(zero_points);
                    let scales = RowScales {
                        scales,
                        zero_points,
                        pixels,
                    };
                    kernel.run_scaled(image, x, Some(scales), output(dtype, y), workers);
                },
            );
            self.count_products(&result, convolution.shape.depth(), true);
            return Ok(result);
        }
        let addend = layer
            .inputs
            .get(1)
            .map(|&slot| self.dense(slot, &order))
            .transpose()?;
        let result = self.result(layer, &order)?;
        match (kernel, addend) {
            (Kernel::Float(kernel), _) => {
                self.step(kernel.name(), [&input], &result, move |[x], y, workers| {
                    kernel.run(image, floats(x), floats_mut(y), workers);
                });
            }
            (Kernel::Integer(kernel), Some(addend)) => {
                self.step(
                    kernel.name(),
                    [&input, &addend],
                    &result,
                    move |[x, addend], sum, workers| {
                        kernel.run(image, x, Output::Add { addend, sum }, workers);
                    },
                );
            }
            (Kernel::Integer(kernel), None) => {
                let dtype = result.dtype;
                self.step(kernel.name(), [&input], &result, move |[x], y, workers| {
                    kernel.run(image, x, output(dtype, y), workers);
                });
            }
        }
        self.count_products(
            &result,
            convolution.shape.depth(),
            input.dtype != DType::F32,
        );
        Ok(result)
    }

    /// Weights that depend on the inputs have to be packed in every run.
    fn convolution_by_operands(
        &mut self,
        layer: &Layer,
        convolution: &Convolution,
        (input, image): (&View, Image),
        order: &[usize],
    ) -> Result<View> {
        let (backend, shape) = (self.backend(), convolution.shape);
        let weight = self.dense(
            layer.inputs[1],
            &row_major(self.shape(layer.inputs[1])?.len()),
        )?;
        let bias = layer
            .inputs
            .get(2)
            .map(|&slot| self.dense(slot, &[0]))
            .transpose()?;
        let result = self.result(layer, order)?;
        let run = move |[x, weight]: [&[u8]; 2],
                        bias: &[f32],
                        y: &mut [u8],
                        workers: &mut dyn Workers| {
            let conv = FloatConv {
                shape,
                weights: floats(weight),
                bias,
                clamp: Clamp::NONE,
            };
            let kernel = backend
                .float_conv(&conv)
                .expect("the sizes were checked at load");
            kernel.run(image, floats(x), floats_mut(y), workers);
        };
        const NAME: &str = "pack-and-convolve";
        match bias {
            Some(bias) => self.step(
                NAME,
                [input, &weight, &bias],
                &result,
                move |[x, weight, bias], y, workers| {
                    run([x, weight], floats(bias), y, workers);
                },
            ),
            None => self.step(
                NAME,
                [input, &weight],
                &result,
                move |operands, y, workers| {
                    run(operands, &vec![0.0; shape.outputs], y, workers);
                },
            ),
        }
        self.count_products(&result, shape.depth(), false);
        Ok(result)
    }
}

fn output(dtype: DType, result: &mut [u8]) -> Output<'_> {
    match dtype {
        DType::F32 => Output::Floats(floats_mut(result)),
        _ => Output::Bytes(result),
    }
}
