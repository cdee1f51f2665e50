//! Quantized values as numbers, by the contract in `qkernels`.
//!
//! An 8-bit grid has so few codes that a pass proves a rewrite exact by trying them all.

use std::ops::{Range, RangeInclusive};

use qkernels::{Code, Quantizer};

use crate::quantization::code_range;
use crate::{DType, Data, Graph, Op, Quantization, Rounding, Tensor, ValueId};

/// Every code of a type that holds codes.
pub(crate) fn type_range(dtype: DType) -> RangeInclusive<i32> {
    let (low, high) = code_range(dtype).unwrap_or_default();
    low..=high
}

/// The codes at some positions; none if the tensor's type holds no codes.
pub(crate) fn codes(tensor: &Tensor, range: Range<usize>) -> Box<dyn Iterator<Item = i32> + '_> {
    match tensor.data() {
        Data::I8(codes) => Box::new(codes[range].iter().map(|&code| code.into())),
        Data::U8(codes) => Box::new(codes[range].iter().map(|&code| code.into())),
        Data::I32(codes) => Box::new(codes[range].iter().copied()),
        Data::F32(_) | Data::I64(_) | Data::Bool(_) => Box::new(std::iter::empty()),
    }
}

/// Stores codes that are known to fit `dtype`.
pub(crate) fn store(dtype: DType, codes: impl Iterator<Item = i32>) -> Data {
    match dtype {
        DType::I8 => Data::I8(codes.map(|code| code as i8).collect()),
        DType::U8 => Data::U8(codes.map(|code| code as u8).collect()),
        _ => Data::I32(codes.collect()),
    }
}

impl Quantization {
    /// The real value of a code.
    pub(crate) fn real(&self, channel: usize, code: i32) -> f32 {
        let (scale, zero_point) = self.channel(channel);
        (i64::from(code) - i64::from(zero_point)) as f32 * scale as f32
    }

    /// The kernels' quantizer for one channel of an 8-bit grid.
    #[doc(hidden)]
    pub fn quantizer(&self, channel: usize) -> Quantizer {
        let (
            (scale, zero),
            Self {
                qmin,
                qmax,
                rounding,
                ..
            },
        ) = (self.channel(channel), self);
        match self.dtype {
            DType::I8 => Quantizer::new(scale, zero as i8, *qmin as i8..=*qmax as i8, *rounding),
            _ => Quantizer::new(scale, zero as u8, *qmin as u8..=*qmax as u8, *rounding),
        }
    }

    /// The code of a real value.
    pub(crate) fn code(&self, channel: usize, value: f32) -> i32 {
        let (scale, zero_point) = self.channel(channel);
        let steps = match (self.dtype, self.rounding) {
            (DType::I8, _) => return i8::from_byte(self.quantizer(channel).quantize(value)).into(),
            (DType::U8, _) => return self.quantizer(channel).quantize(value).into(),
            (_, Rounding::PyTorch) => value * (1.0 / scale) as f32,
            (_, Rounding::Onnx) => value / scale as f32,
        };
        let code = f64::from(steps.round_ties_even()) + f64::from(zero_point);
        code.clamp(self.qmin.into(), self.qmax.into()) as i32
    }

    /// Whether `value` survives a trip through this per-tensor grid.
    pub(crate) fn holds(&self, value: f32) -> bool {
        self.real(0, self.code(0, value)) == value
    }

    /// Whether dequantizing with this grid and quantizing with `to` gives each of `codes` back.
    pub(crate) fn keeps(&self, to: &Self, mut codes: RangeInclusive<i32>) -> bool {
        self.suits_activations()
            && to.suits_activations()
            && self.dtype == to.dtype
            && codes.all(|code| to.code(0, self.real(0, code)) == code)
    }
}

impl Graph {
    /// A constant's elements with no grid, or the codes and grid of a dequantized constant.
    pub(crate) fn stored(&self, id: ValueId) -> Option<(ValueId, &Tensor, Option<&Quantization>)> {
        let (id, grid) =
            (self.dequantized(id)).map_or((id, None), |(codes, grid)| (codes, Some(grid)));
        Some((id, self.constant(id)?, grid))
    }

    /// The elements of a constant or of a dequantized constant.
    pub(crate) fn real_constant(&self, id: ValueId) -> Option<Tensor> {
        match self.stored(id)? {
            (_, tensor, None) => Some(tensor.clone()),
            (_, codes, Some(grid)) => Op::Dequantize(grid.clone()).evaluate(&[codes]).ok(),
        }
    }

    /// The codes that a quantized value can take.
    pub(crate) fn possible_codes(&self, id: ValueId) -> RangeInclusive<i32> {
        let grid = match self.producer(id).map(|node| &node.op) {
            Some(Op::Quantize(grid)) => Some(grid),
            Some(Op::Integer(integer)) => integer.output.as_ref(),
            _ => None,
        };
        grid.map_or_else(
            || type_range(self.value(id).dtype),
            |grid| grid.qmin..=grid.qmax,
        )
    }
}

/// The sum of the codes' magnitudes. Every weight passes here, so it takes eight at a time.
#[doc(hidden)]
pub fn magnitude(codes: &[i8]) -> u64 {
    const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    let (eights, rest) = bytemuck::cast_slice::<_, u8>(codes).as_chunks();
    let mut total = 0;
    for &eight in eights {
        let bytes = u64::from_le_bytes(eight);
        let negative = bytes >> 7 & 0x0101_0101_0101_0101;
        let sizes = (bytes ^ (negative * 0xff)) + negative;
        let pairs = (sizes & EVEN_BYTES) + (sizes >> 8 & EVEN_BYTES);
        total += pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48;
    }
    (rest.iter()).fold(total, |total, &code| {
        total + u64::from((code as i8).unsigned_abs())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn magnitudes_add_up_at_any_length() {
        let codes = Vec::from_iter([i8::MIN; 9].into_iter().chain(i8::MIN..=i8::MAX));
        for len in 0..=codes.len() {
            let sizes = codes[..len]
                .iter()
                .map(|code| u64::from(code.unsigned_abs()));
            assert_eq!(super::magnitude(&codes[..len]), sizes.sum::<u64>());
        }
    }
}
