//! A float linear layer that reads the graph's own weights, where there is no room for a packed copy.

use std::sync::Arc;

use qgraph::Tensor;
use qkernels::{Backend, Clamp, FloatConvKernel, Image, MatMul, Operands, Strides, Workers};

pub(super) struct Unpacked {
    pub backend: Arc<dyn Backend>,
    pub weight: Tensor,
    pub bias: Vec<f32>,
    pub clamp: Clamp,
}

impl FloatConvKernel for Unpacked {
    fn name(&self) -> &'static str {
        "float unpacked"
    }

    /// A matrix product sums in the order of a convolution.
    fn run(&self, image: Image, input: &[f32], output: &mut [f32], workers: &mut dyn Workers) {
        let (depth, batch) = (image.channels, [0; 2]);
        let strides = |row, column| Strides { batch, row, column };
        let matmul = MatMul {
            batch: [1; 2],
            rows: image.pixels(),
            depth,
            columns: self.bias.len(),
            left: strides(depth, 1),
            right: strides(1, depth),
            interleaved: false,
            operands: Operands::Floats,
        };
        let weights = self.weight.as_slice().unwrap_or_default();
        self.backend
            .matmul(&matmul, [input, weights], output, workers);
        for row in output.chunks_mut(self.bias.len()) {
            for (value, bias) in row.iter_mut().zip(&self.bias) {
                *value = self.clamp.apply(*value + bias);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use qkernels::{ConvShape, FloatConv, Reference, Serial};

    #[test]
    fn it_gives_the_bits_of_a_packed_layer() {
        let (shape, rows) = (ConvShape::linear(45, 37), 7);
        let draw =
            |len: usize| Vec::from_iter((0..len).map(|at| (at * at % 89) as f32 / 7.0 - 6.0));
        let (weights, bias, input) = (draw(45 * 37), draw(37), draw(rows * 45));
        let conv = FloatConv {
            shape,
            weights: &weights,
            bias: &bias,
            clamp: Clamp::RELU,
        };
        let image = Image {
            batch: 1,
            height: rows,
            width: 1,
            channels: shape.inputs,
        };
        let run = |kernel: &dyn FloatConvKernel| {
            let mut output = vec![f32::NAN; rows * shape.outputs];
            kernel.run(image, &input, &mut output, &mut Serial::default());
            Vec::from_iter(output.into_iter().map(f32::to_bits))
        };
        for backend in crate::backends() {
            let unpacked = Unpacked {
                backend: crate::find_backend(Some(backend)).unwrap(),
                weight: Tensor::new([shape.outputs, shape.inputs], weights.clone()).unwrap(),
                bias: bias.clone(),
                clamp: conv.clamp,
            };
            assert_eq!(run(&unpacked), run(&*Reference.float_conv(&conv).unwrap()));
        }
    }
}
