//! Steps that multiply and add: convolution, linear and matmul.

use qgraph::DType;
use qkernels::{Clamp, FloatConv, Image, Output, Workers, float};

use super::builder::{Builder, View};
use super::{floats, floats_mut, in_parts};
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
                let is_float = result.dtype == DType::F32;
                self.step(kernel.name(), [&input], &result, move |[x], y, workers| {
                    let output = if is_float {
                        Output::Floats(floats_mut(y))
                    } else {
                        Output::Bytes(y)
                    };
                    kernel.run(image, x, output, workers);
                });
            }
        }
        self.count_products(&result, convolution.shape.depth());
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
        self.count_products(&result, shape.depth());
        Ok(result)
    }

    pub(super) fn matmul(&mut self, layer: &Layer) -> Result<View> {
        let mut operand = |index: usize| {
            let slot = layer.inputs[index];
            self.dense(slot, &row_major(self.shape(slot)?.len()))
        };
        let (a, b) = (operand(0)?, operand(1)?);
        let result = self.result(layer, &row_major(a.layout.rank().max(b.layout.rank())))?;
        let (stack, matrix) = result.shape().split_at(result.layout.rank() - 2);
        let (rows, columns, depth) = (matrix[0], matrix[1], a.shape()[a.layout.rank() - 1]);
        let stacks = [&a, &b].map(|operand| {
            let leading: Vec<_> = (0..operand.layout.rank() - 2).collect();
            operand.layout.permuted(&leading).broadcast(stack)
        });
        self.step("matmul", [&a, &b], &result, move |[a, b], y, workers| {
            in_parts(workers, y, columns, depth, |mut row, mut part| {
                while !part.is_empty() {
                    let count = (rows - row % rows).min(part.len() / columns);
                    let [at_a, at_b] = stacks.each_ref().map(|stack| stack.offset(row / rows));
                    let (results, rest) = part.split_at_mut(count * columns);
                    if depth == 0 {
                        results.fill(0.0);
                    } else {
                        let a = &floats(a)[at_a + row % rows * depth..][..count * depth];
                        float::matmul(
                            [a, &floats(b)[at_b..][..depth * columns]],
                            depth,
                            columns,
                            results,
                        );
                    }
                    (row, part) = (row + count, rest);
                }
            });
        });
        self.count_products(&result, depth);
        Ok(result)
    }
}
