//! Steps that quantize to 8 bits, and dequantize.

use qgraph::Quantization;
use qkernels::Quantizer;

use super::builder::{Builder, View};
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{channels_last, image, row_major};
use crate::program::{Affine, Layer};

impl Builder<'_> {
    pub(super) fn quantize(&mut self, layer: &Layer, quantizer: Quantizer) -> Result<View> {
        let (backend, input) = (self.backend(), self.view(layer.inputs[0])?);
        let rank = input.layout.rank();
        if self.feeds_image_layer(layer, rank)
            && input.layout.is_dense_in(&row_major(rank))
            && !input.layout.is_dense_in(&channels_last(rank))
        {
            let (image, result) = (
                image(input.shape()),
                self.result(layer, &channels_last(rank))?,
            );
            self.step(
                "quantize-planes",
                [&input],
                &result,
                move |[x], y, workers| {
                    backend.quantize_planes(&quantizer, image, floats(x), y, workers);
                },
            );
            return Ok(result);
        }
        let [input, result] = self.operand_and_result(layer)?;
        self.step("quantize", [&input], &result, move |[x], y, workers| {
            backend.quantize(&quantizer, floats(x), y, workers);
        });
        Ok(result)
    }

    pub(super) fn dequantize(&mut self, layer: &Layer, affine: Affine) -> Result<View> {
        let (backend, [input, result]) = (self.backend(), self.operand_and_result(layer)?);
        self.step("dequantize", [&input], &result, move |[x], y, workers| {
            backend.dequantize(&affine.dequantizer(), x, floats_mut(y), workers);
        });
        Ok(result)
    }

    /// The operand and the result with the channels outermost, and the length of one channel.
    fn channels_first(&mut self, layer: &Layer, grid: &Quantization) -> Result<([View; 2], usize)> {
        let layout = self.view(layer.inputs[0])?.layout;
        let mut order = layout.order();
        order.sort_by_key(|&axis| Some(axis) != grid.axis);
        let views = [
            self.dense(layer.inputs[0], &order)?,
            self.result(layer, &order)?,
        ];
        Ok((views, layout.len() / grid.scales.len()))
    }

    pub(super) fn quantize_any(&mut self, layer: &Layer, grid: Quantization) -> Result<View> {
        let (backend, ([input, result], len)) =
            (self.backend(), self.channels_first(layer, &grid)?);
        self.step(
            "quantize-channels",
            [&input],
            &result,
            move |[x], y, workers| {
                for (channel, (x, y)) in floats(x).chunks(len).zip(y.chunks_mut(len)).enumerate() {
                    backend.quantize(&grid.quantizer(channel), x, y, workers);
                }
            },
        );
        Ok(result)
    }

    pub(super) fn dequantize_any(&mut self, layer: &Layer, grid: Quantization) -> Result<View> {
        let (backend, ([input, result], len)) =
            (self.backend(), self.channels_first(layer, &grid)?);
        self.step(
            "dequantize-channels",
            [&input],
            &result,
            move |[x], y, workers| {
                for (channel, (x, y)) in
                    x.chunks(len).zip(floats_mut(y).chunks_mut(len)).enumerate()
                {
                    backend.dequantize(&Affine::new(&grid, channel).dequantizer(), x, y, workers);
                }
            },
        );
        Ok(result)
    }
}
