//! Steps that change the type of elements.

use bytemuck::{bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use qgraph::{DType, Quantization, Rounding};
use qkernels::{Code, Quantizer};

use super::builder::{Builder, View};
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{channels_last, image, row_major};
use crate::program::{Affine, Layer, quantizer};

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
                let channels = floats(x)
                    .chunks(len)
                    .zip(y.chunks_mut(len * grid.dtype.size()));
                for (channel, (x, y)) in channels.enumerate() {
                    match grid.dtype {
                        DType::I32 => quantize_wide(&grid, channel, x, cast_slice_mut(y)),
                        _ => backend.quantize(&quantizer(&grid, channel), x, y, workers),
                    }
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
                let channels = x
                    .chunks(len * grid.dtype.size())
                    .zip(floats_mut(y).chunks_mut(len));
                for (channel, (x, y)) in channels.enumerate() {
                    match grid.dtype {
                        DType::I32 => dequantize_wide(&grid, channel, cast_slice(x), y),
                        _ => backend.dequantize(
                            &Affine::new(&grid, channel).dequantizer(),
                            x,
                            y,
                            workers,
                        ),
                    }
                }
            },
        );
        Ok(result)
    }

    pub(super) fn cast(&mut self, layer: &Layer) -> Result<View> {
        let [input, result] = self.operand_and_result(layer)?;
        let (from, to) = (input.dtype, result.dtype);
        self.step("cast", [&input], &result, move |[x], y, _| {
            for (x, y) in x
                .chunks_exact(from.size())
                .zip(y.chunks_exact_mut(to.size()))
            {
                Number::read(from, x).write(to, y);
            }
        });
        Ok(result)
    }
}

fn quantize_wide(grid: &Quantization, channel: usize, values: &[f32], codes: &mut [i32]) {
    let (scale, zero_point) = grid.channel(channel);
    for (code, &value) in codes.iter_mut().zip(values) {
        let steps = match grid.rounding {
            Rounding::PyTorch => value * (1.0 / scale) as f32,
            Rounding::Onnx => value / scale as f32,
        };
        let shifted = f64::from(steps.round_ties_even()) + f64::from(zero_point);
        *code = shifted.clamp(grid.qmin.into(), grid.qmax.into()) as i32;
    }
}

fn dequantize_wide(grid: &Quantization, channel: usize, codes: &[i32], values: &mut [f32]) {
    let (scale, zero_point) = grid.channel(channel);
    for (value, &code) in values.iter_mut().zip(codes) {
        *value = (i64::from(code) - i64::from(zero_point)) as f32 * scale as f32;
    }
}

/// `value` as an element of `dtype`, in the form that steps use.
pub(crate) fn element_bytes(value: f32, dtype: DType) -> Vec<u8> {
    let mut bytes = vec![0; dtype.size()];
    Number::Real(value).write(dtype, &mut bytes);
    bytes
}

/// An element of any type. Reals are truncated to 64 bits, and integers wrap, as in PyTorch.
#[derive(Clone, Copy)]
enum Number {
    Real(f32),
    Whole(i64),
}

impl Number {
    fn read(dtype: DType, bytes: &[u8]) -> Self {
        match dtype {
            DType::F32 => Self::Real(pod_read_unaligned(bytes)),
            DType::I8 => Self::Whole(i8::from_byte(bytes[0]).into()),
            DType::U8 | DType::Bool => Self::Whole(bytes[0].into()),
            DType::I32 => Self::Whole(pod_read_unaligned::<i32>(bytes).into()),
            DType::I64 => Self::Whole(pod_read_unaligned(bytes)),
        }
    }

    fn write(self, dtype: DType, bytes: &mut [u8]) {
        let (real, whole) = match self {
            Self::Real(real) => (real, real as i64),
            Self::Whole(whole) => (whole as f32, whole),
        };
        match dtype {
            DType::F32 => bytes.copy_from_slice(bytes_of(&real)),
            DType::I8 => bytes[0] = (whole as i8).to_byte(),
            DType::U8 => bytes[0] = whole as u8,
            DType::I32 => bytes.copy_from_slice(bytes_of(&(whole as i32))),
            DType::I64 => bytes.copy_from_slice(bytes_of(&whole)),
            DType::Bool => bytes[0] = u8::from(real != 0.0),
        }
    }
}
