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
        let image = convolution.image(&shape);
        let kernel = convolution.kernel(self.target, image);
        let kernel = kernel.map_err(|reason| Error::layer(&layer.path, reason))?;
        let planes = row_major(shape.len());
        let takes_planes = matches!(&kernel, Some(Kernel::Words(kernel)) if kernel.on_planes().is_some())
            && self.view(layer.inputs[0])?.layout.is_dense_in(&planes);
        let input = self.dense(layer.inputs[0], if takes_planes { &planes } else { &order })?;
        let Some(kernel) = kernel else {
            return self.convolution_by_operands(layer, convolution, (&input, image), &order);
        };
        let is_integer = !matches!(kernel, Kernel::Float(_));
        let addend = layer.inputs.get(convolution.operands());
        let addend = addend.map(|&slot| self.dense(slot, &order)).transpose()?;
        let result = match kernel {
            Kernel::Float(kernel) => {
                let result = self.result(layer, &order)?;
                self.step(kernel.name(), [&input], &result, move |[x], y, workers| {
                    kernel.run(image, floats(x), floats_mut(y), workers);
                });
                result
            }
            Kernel::Words(kernel) => {
                let (scales, result) = (self.view(layer.inputs[1])?, self.result(layer, &order)?);
                let name = kernel
                    .on_planes()
                    .filter(|_| takes_planes)
                    .unwrap_or(&*kernel)
                    .name();
                self.integer_step(
                    name,
                    [&input, &scales],
                    addend,
                    &result,
                    move |[x, scales], y, workers| {
                        let kernel = kernel
                            .on_planes()
                            .filter(|_| takes_planes)
                            .unwrap_or(&*kernel);
                        kernel.run(image, floats(x), floats(scales), y, workers);
                    },
                );
                result
            }
            Kernel::Integer(kernel) => {
                let Some(dynamic) = convolution.dynamic else {
                    let result = self.result(layer, &order)?;
                    self.integer_step(
                        kernel.name(),
                        [&input],
                        addend,
                        &result,
                        move |[x], y, workers| kernel.run(image, x, None, y, workers),
                    );
                    self.count_products(&result, convolution.shape.depth(), true);
                    return Ok(result);
                };
                let (grids, moving_zero) = (
                    Grids::of(&input, dynamic.scope),
                    convolution.has_moving_zero(),
                );
                let (padded, image) = match moving_zero {
                    true => {
                        self.pad_with_zero_points(&input, &grids, image, convolution.shape.window)
                    }
                    false => (input, image),
                };
                let (result, count) = (self.result(layer, &order)?, grids.count);
                let pixels = result.layout.len() / convolution.shape.outputs / count;
                self.integer_step(
                    kernel.name(),
                    [&padded, &grids.view],
                    addend,
                    &result,
                    move |[x, grids], y, workers| {
                        let (scales, zero_points) = Grids::read(grids, count);
                        let zero_points = moving_zero.then_some(zero_points);
                        kernel.run(
                            image,
                            x,
                            Some(RowScales {
                                scales,
                                zero_points,
                                pixels,
                            }),
                            y,
                            workers,
                        );
                    },
                );
                result
            }
        };
        self.count_products(&result, convolution.shape.depth(), is_integer);
        Ok(result)
    }

    /// Adds a step that gives an integer kernel its output, with any addend.
    fn integer_step<const N: usize>(
        &mut self,
        kernel: &'static str,
        operands: [&View; N],
        addend: Option<View>,
        result: &View,
        run: impl Fn([&[u8]; N], Output<'_>, &mut dyn Workers) + Send + Sync + 'static,
    ) {
        let (is_real, adds) = (result.dtype == DType::F32, addend.is_some());
        let compute = move |operands: &[&[u8]], y: &mut [u8], workers: &mut dyn Workers| {
            let output = match (is_real, adds) {
                (true, false) => Output::Floats(floats_mut(y)),
                (true, true) => Output::FloatAdd {
                    addend: floats(operands[N]),
                    sum: floats_mut(y),
                },
                (false, false) => Output::Bytes(y),
                (false, true) => Output::Add {
                    addend: operands[N],
                    sum: y,
                },
            };
            run(
                std::array::from_fn(|index| operands[index]),
                output,
                workers,
            );
            Ok(())
        };
        let operands = Vec::from_iter(operands.into_iter().chain(&addend));
        self.add_step(kernel, &operands, result, Box::new(compute));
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
