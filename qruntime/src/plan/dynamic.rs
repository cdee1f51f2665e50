//! Quantization on grids that each run takes from the data.
//!
//! The result is one buffer: the scales, the zero points, and from the next cache line on the bytes.

use std::sync::Mutex;

use qgraph::{Codes, DType, RangeRule, Scope};
use qkernels::float::Binary;
use qkernels::{Backend, Code, Dequantizer, Image, Quantizer, Rounding, Window, Workers};

use super::builder::{Builder, View};
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{Layout, channels_last, row_major};
use crate::pool::{Crew, lock, share};
use crate::program::{Groups, Layer, SlotId};

/// The floats in a task: enough to outweigh handing it to another thread.
const TASK: usize = 32 << 10;

/// The grids in front of some bytes.
pub(super) struct Grids {
    pub view: View,
    pub count: usize,
}

impl Grids {
    pub fn of(bytes: &View, scope: Scope) -> Self {
        let mut view = bytes.with_layout(Layout::dense(&[bytes.offset], &[0]));
        view.offset = 0;
        Self {
            view,
            count: Self::count(bytes.shape(), scope),
        }
    }

    fn count(shape: &[usize], scope: Scope) -> usize {
        let shared = scope.axes(shape.len());
        shape[..shared.start]
            .iter()
            .chain(&shape[shared.end..])
            .product()
    }

    fn bytes(count: usize) -> usize {
        (5 * count).next_multiple_of(64)
    }

    /// The scales and the zero points.
    pub fn read(grids: &[u8], count: usize) -> (&[f32], &[u8]) {
        let (scales, rest) = grids.split_at(4 * count);
        (floats(scales), &rest[..count])
    }
}

/// Some groups' part of a result.
pub(super) struct Quantized<'a> {
    scales: &'a mut [f32],
    zero_points: &'a mut [u8],
    bytes: &'a mut [u8],
}

impl<'a> Quantized<'a> {
    pub fn new(result: &'a mut [u8], count: usize) -> Self {
        let (grids, bytes) = result.split_at_mut(Grids::bytes(count));
        let (scales, rest) = grids.split_at_mut(4 * count);
        Self {
            scales: floats_mut(scales),
            zero_points: &mut rest[..count],
            bytes,
        }
    }

    /// Takes the first `count` groups of `len` elements.
    pub fn split_off(&mut self, count: usize, len: usize) -> Self {
        const FITS: &str = "the parts add up to the result";
        Self {
            scales: self.scales.split_off_mut(..count).expect(FITS),
            zero_points: self.zero_points.split_off_mut(..count).expect(FITS),
            bytes: self.bytes.split_off_mut(..count * len).expect(FITS),
        }
    }

    /// Quantizes one group of `values` for each grid.
    pub fn fill(
        self,
        backend: &dyn Backend,
        rule: RangeRule,
        values: &[f32],
        workers: &mut dyn Workers,
    ) {
        let len = values.len() / self.scales.len();
        if rule == RangeRule::MinMax {
            return (backend.vectors()).quantize_min_max(
                values,
                None,
                self.bytes,
                self.scales,
                self.zero_points,
            );
        }
        if let RangeRule::Fixed { zero_point } = rule
            && (workers.threads() == 1 || len < 2 * TASK)
        {
            self.zero_points.fill(zero_point);
            return backend.quantize_rows(zero_point, values, self.bytes, self.scales, workers);
        }
        for (group, scale) in self.scales.iter_mut().enumerate() {
            let values = &values[group * len..][..len];
            let range = shared_range(backend, values, workers);
            let quantizer;
            (*scale, quantizer) = choose(backend, rule, range, workers);
            self.zero_points[group] = quantizer.grid().zero_point();
            backend.quantize(
                &quantizer,
                values,
                &mut self.bytes[group * len..][..len],
                workers,
            );
        }
    }
}

fn shared_range(backend: &dyn Backend, values: &[f32], workers: &mut dyn Workers) -> [f32; 2] {
    if workers.threads() == 1 || values.len() < 2 * TASK {
        return backend.range(values);
    }
    let whole = Mutex::new([0.0; 2]);
    let parts = values.chunks(values.len().div_ceil(workers.threads()));
    share(workers, parts, |part, _, _| {
        let ([low, high], whole) = (backend.range(part), &mut *lock(&whole));
        *whole = [
            Binary::Min.apply(whole[0], low),
            Binary::Max.apply(whole[1], high),
        ];
    });
    *lock(&whole)
}

/// The scale and the quantizer for a range. One that is not finite gets the scale NaN, which
/// carries on into the results.
fn choose(
    backend: &dyn Backend,
    rule: RangeRule,
    [low, high]: [f32; 2],
    workers: &mut dyn Workers,
) -> (f32, Quantizer) {
    if let RangeRule::Fixed { zero_point } = rule {
        let mut scale = [0.0];
        backend.quantize_rows(zero_point, &[low, high], &mut [0; 2], &mut scale, workers);
        let quantizer = Quantizer::new(scale[0].into(), zero_point, 0..=255, Rounding::PyTorch);
        return (scale[0], quantizer);
    }
    let (scale, zero_point) = (rule.choose(low, high))
        .filter(|&(scale, _)| [low, high, scale].iter().all(|value| value.is_finite()))
        .unwrap_or((f32::NAN, 0));
    let (dtype, codes, rounding) = match rule {
        RangeRule::Affine(codes) | RangeRule::Symmetric(codes) | RangeRule::Nudged(codes) => {
            let Codes {
                dtype, qmin, qmax, ..
            } = codes;
            (dtype, [qmin, qmax], Rounding::PyTorch)
        }
        _ => (DType::U8, [0, 255], Rounding::Onnx),
    };
    let byte = |code: i32| match dtype {
        DType::I8 => (code as i8).to_byte(),
        _ => code as u8,
    };
    let [min, max] = codes.map(byte);
    (
        scale,
        Quantizer::new(scale.into(), byte(zero_point), min..=max, rounding),
    )
}

fn order(groups: Groups, rank: usize) -> Vec<usize> {
    match groups.image {
        true => channels_last(rank),
        false => row_major(rank),
    }
}

impl Builder<'_> {
    /// Room for bytes and their grids: all of it, the bytes alone, and the number of grids.
    pub(super) fn room_for_grids(
        &mut self,
        shape: &[usize],
        groups: Groups,
    ) -> (View, View, usize) {
        let layout = Layout::dense(shape, &order(groups, shape.len()));
        let count = Grids::count(shape, groups.dynamic.scope);
        let whole = self.allocate(DType::U8, &[Grids::bytes(count) + layout.len()], &[0]);
        let mut bytes = whole.with_layout(layout);
        bytes.offset = Grids::bytes(count);
        (whole, bytes, count)
    }

    pub(super) fn quantize_dynamic(&mut self, layer: &Layer, groups: Groups) -> Result<View> {
        let shape = self.shape(layer.output)?;
        let input = self.dense(layer.inputs[0], &order(groups, shape.len()))?;
        if let Some(&gains) = layer.inputs.get(1) {
            return self.quantize_gained(&input, gains, groups);
        }
        let (whole, bytes, count) = self.room_for_grids(&shape, groups);
        let (backend, rule) = (self.backend(), groups.dynamic.rule);
        self.step(
            "quantize-dynamic",
            [&input],
            &whole,
            move |[x], y, workers| {
                let (values, mut result) = (floats(x), Quantized::new(y, count));
                if count < workers.threads() || values.len() < 2 * TASK {
                    return result.fill(&*backend, rule, values, workers);
                }
                let len = values.len() / count;
                let tasks = values.chunks(TASK.next_multiple_of(len));
                let parts = tasks.map(|values| (result.split_off(values.len() / len, len), values));
                share(workers, parts, |(part, values), _, scratch| {
                    part.fill(&*backend, rule, values, &mut Crew::alone(scratch));
                });
            },
        );
        Ok(bytes)
    }

    /// Each pixel times its sample's `gains`, between its own extremes.
    fn quantize_gained(&mut self, input: &View, gains: SlotId, groups: Groups) -> Result<View> {
        let gains = self.dense(gains, &row_major(self.shape(gains)?.len()))?;
        let (whole, bytes, count) = self.room_for_grids(input.shape(), groups);
        let (backend, channels) = (self.backend(), input.shape()[1]);
        self.step(
            "quantize-dynamic",
            [input, &gains],
            &whole,
            move |[x, gains], y, workers| {
                let (values, mut result) = (floats(x), Quantized::new(y, count));
                let gains = floats(gains).chunks(channels.max(1));
                let samples = values
                    .chunks((values.len() / gains.len().max(1)).max(1))
                    .zip(gains);
                let tasks = samples.flat_map(|(values, gains)| {
                    values
                        .chunks(TASK.next_multiple_of(16 * channels))
                        .map(move |values| (values, gains))
                });
                let parts = tasks.map(|(values, gains)| {
                    (
                        result.split_off(values.len() / channels, channels),
                        values,
                        gains,
                    )
                });
                share(workers, parts, |(part, values, gains), _, _| {
                    backend.vectors().quantize_min_max(
                        values,
                        Some(gains),
                        part.bytes,
                        part.scales,
                        part.zero_points,
                    );
                });
            },
        );
        Ok(bytes)
    }

    pub(super) fn dequantize_dynamic(&mut self, layer: &Layer, groups: Groups) -> Result<View> {
        let input = self.view(layer.inputs[0])?;
        let Grids { view, count } = Grids::of(&input, groups.dynamic.scope);
        let result = self.result(layer, &order(groups, input.layout.rank()))?;
        let (backend, len) = (self.backend(), input.layout.len() / count);
        self.step(
            "dequantize-dynamic",
            [&input, &view],
            &result,
            move |[x, grids], y, workers| {
                let (scales, zero_points) = Grids::read(grids, count);
                for (group, (x, y)) in x.chunks(len).zip(floats_mut(y).chunks_mut(len)).enumerate()
                {
                    let dequantizer = Dequantizer::new(scales[group].into(), zero_points[group]);
                    backend.dequantize(&dequantizer, x, y, workers);
                }
            },
        );
        Ok(result)
    }

    /// `input` inside the padding of `window`, which holds each sample's own zero point.
    pub(super) fn pad_with_zero_points(
        &mut self,
        input: &View,
        grids: &Grids,
        image: Image,
        window: Window,
    ) -> (View, Image) {
        let ([top, left], [bottom, right]) = (window.pad_before, window.pad_after);
        let padded = Image {
            height: top + image.height + bottom,
            width: left + image.width + right,
            ..image
        };
        if padded == image {
            return (input.clone(), image);
        }
        let (result, count) = (
            self.allocate(DType::U8, &[padded.elements()], &[0]),
            grids.count,
        );
        self.step(
            "pad",
            [input, &grids.view],
            &result,
            move |[x, grids], y, _| {
                let (_, zero_points) = Grids::read(grids, count);
                let (line, mut rest) = (image.width * image.channels, x);
                for (sample, y) in y.chunks_mut(y.len() / image.batch).enumerate() {
                    y.fill(zero_points[sample % count]);
                    for row in y
                        .chunks_mut(padded.width * image.channels)
                        .skip(top)
                        .take(image.height)
                    {
                        row[left * image.channels..][..line].copy_from_slice(&rest[..line]);
                        rest = &rest[line..];
                    }
                }
            },
        );
        (result, padded)
    }
}
