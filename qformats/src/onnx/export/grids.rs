//! `QuantizeLinear` and `DequantizeLinear`, in the forms that runtimes fuse into int8 kernels.

use qgraph::{Clamp, DType, Data, Graph, Op, Quantization, ValueId};

use super::writer::{Writer, int};
use crate::onnx::proto::Attribute;

/// By value: whether it holds i8 codes that are only ever dequantized. Those are written as u8,
/// which is what x86 kernels take.
pub(crate) fn shiftable(graph: &Graph) -> Vec<bool> {
    let mut shiftable = vec![false; graph.values().len()];
    for node in graph.nodes() {
        let result = node.output();
        shiftable[result.index()] = graph.value(result).dtype == DType::I8
            && matches!(node.op, Op::Quantize(_) | Op::Integer(_));
        if !matches!(node.op, Op::Dequantize(_) | Op::Integer(_)) {
            node.inputs
                .iter()
                .for_each(|id| shiftable[id.index()] = false);
        }
    }
    for output in graph.outputs() {
        shiftable[output.value.index()] = false;
    }
    shiftable
}

/// The same values, with i8 codes moved to u8.
pub(crate) fn unsigned(grid: &Quantization) -> Quantization {
    let shift = if grid.dtype == DType::I8 { 128 } else { 0 };
    Quantization {
        zero_points: grid.zero_points.iter().map(|point| point + shift).collect(),
        qmin: grid.qmin + shift,
        qmax: grid.qmax + shift,
        dtype: DType::U8,
        ..grid.clone()
    }
}

/// A grid of 256 codes over a range, and over 0.
pub(crate) fn covering(min: f32, max: f32) -> Quantization {
    let (min, max) = (f64::from(min.min(0.0)), f64::from(max.max(0.0)));
    let scale = ((max - min) / 255.0).max(f32::MIN_POSITIVE.into());
    Quantization::per_tensor(DType::U8, scale, (-min / scale).round() as i32)
}

pub(crate) fn stored(dtype: DType, codes: impl Iterator<Item = i32>) -> Data {
    match dtype {
        DType::I8 => Data::I8(codes.map(|code| code as i8).collect()),
        DType::U8 => Data::U8(codes.map(|code| code as u8).collect()),
        _ => Data::I32(codes.collect()),
    }
}

pub(crate) fn scales(grid: &Quantization) -> Data {
    Data::F32(grid.scales.iter().map(|&scale| scale as f32).collect())
}

fn axis(grid: &Quantization) -> Vec<Attribute> {
    Vec::from_iter(grid.axis.map(|axis| int("axis", axis)))
}

impl Writer<'_> {
    /// The grid on which a value's codes are written.
    pub fn written_grid(&self, codes: ValueId, grid: &Quantization) -> Quantization {
        match self.shifted[codes.index()] {
            true => unsigned(grid),
            false => grid.clone(),
        }
    }

    /// `QuantizeLinear` or `DequantizeLinear`. No two share a zero point, nor two layers a weight:
    /// ONNX Runtime's exact mode rewrites those in place, and fails on meeting one twice.
    pub fn convert(&mut self, op: &str, x: &str, grid: &Quantization) -> String {
        let shape = Vec::from_iter(grid.axis.map(|_| grid.scales.len()));
        let scale = self.constant("scale", &shape, scales(grid));
        let points = stored(grid.dtype, grid.zero_points.iter().copied());
        let zero_point = self.constant("zero_point", &shape, points);
        self.node(op, &[x, &scale, &zero_point], axis(grid))
    }

    pub fn dequantize(&mut self, id: ValueId, grid: &Quantization) -> String {
        let (codes, grid) = (self.operand(id), self.written_grid(id, grid));
        self.once(format!("real {id:?} {grid:?}"), |writer| {
            // ONNX Runtime would take any other i32 codes for a tensor that it may quantize again, and fail.
            let is_bias = writer
                .graph
                .constant(id)
                .is_some_and(|codes| codes.shape().len() <= 1)
                && grid.zero_points.iter().all(|&point| point == 0);
            if grid.dtype != DType::I32 || is_bias {
                return writer.convert("DequantizeLinear", &codes, &grid);
            }
            let [scale, zero_point] = writer.broadcast(&grid, writer.shape(id).len());
            let real = writer.cast(&codes, DType::F32);
            let centred = writer.plain("Sub", &[&real, &zero_point]);
            writer.plain("Mul", &[&centred, &scale])
        })
    }

    /// `x`, behind an operator that no runtime computes on codes, so that what reads it runs in float.
    pub fn kept_in_float(&mut self, x: &str) -> String {
        match self.may_hold_codes {
            true => self.with_number("Max", x, f32::NEG_INFINITY),
            false => x.into(),
        }
    }

    /// The scales and zero points as floats that broadcast against `rank` axes.
    pub fn broadcast(&mut self, grid: &Quantization, rank: usize) -> [String; 2] {
        let mut shape = vec![1; grid.axis.map_or(0, |axis| rank - axis)];
        if let Some(channels) = shape.first_mut() {
            *channels = grid.scales.len();
        }
        let points = Data::F32(grid.zero_points.iter().map(|&point| point as f32).collect());
        [("scale", scales(grid)), ("zero_point", points)]
            .map(|(what, data)| self.constant(what, &shape, data))
    }

    /// The codes of `result`: `real`, clamped and brought to the grid.
    pub fn quantize(
        &mut self,
        real: String,
        clamp: Option<Clamp>,
        grid: &Quantization,
        result: ValueId,
    ) -> String {
        let grid = self.written_grid(result, grid);
        if grid.dtype.size() == 1 && grid.axis.is_none() {
            return self.limited_codes(&real, clamp, &grid);
        }
        let whole = Quantization::per_tensor(grid.dtype, 1.0, 0);
        if grid.dtype.size() == 1 && (grid.qmin, grid.qmax) == (whole.qmin, whole.qmax) {
            return self.convert("QuantizeLinear", &real, &grid);
        }
        let [scale, zero_point] = self.broadcast(&grid, self.shape(result).len());
        let steps = self.plain("Div", &[&real, &scale]);
        let steps = self.plain("Round", &[&steps]);
        let codes = self.plain("Add", &[&steps, &zero_point]);
        let limits = Clamp {
            min: grid.qmin as f32,
            max: (grid.qmax as f32).min((i32::MAX as f32).next_down()),
        };
        let codes = self.clamp(&codes, limits);
        self.cast(&codes, grid.dtype)
    }

    /// Runtimes fuse an operator only with a `QuantizeLinear` that follows it directly. Rounding
    /// keeps order, so a clamp can wait until after it, and is left out where the codes' own ends
    /// do its work.
    pub fn limited_codes(
        &mut self,
        real: &str,
        clamp: Option<Clamp>,
        grid: &Quantization,
    ) -> String {
        let codes = self.convert("QuantizeLinear", real, grid);
        let (scale, zero_point) = (grid.scales[0] as f32, grid.zero_points[0] as f32);
        let Clamp { min, max } = clamp.unwrap_or(Clamp::NONE);
        let ends = [min, max].map(|limit| {
            ((limit / scale).round_ties_even() + zero_point)
                .clamp(grid.qmin as f32, grid.qmax as f32)
        });
        if ends[1] - ends[0] == 255.0 {
            return codes;
        }
        let [min, max] = ends.map(|code| (code - zero_point) * scale);
        let real = self.convert("DequantizeLinear", &codes, grid);
        let limited = self.clamp(&real, Clamp { min, max });
        self.convert("QuantizeLinear", &limited, grid)
    }
}
