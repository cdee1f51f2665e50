//! From the graph's quantization parameters to the kernels'.

use qgraph::{DType, Quantization, RangeRule};
use qkernels::{Clamp, Dequantizer, Quantizer, Rounding};

/// What bytes mean: `(byte - zero_point) * scale`.
#[derive(Clone, Copy)]
pub(crate) struct Affine {
    pub scale: f64,
    pub zero_point: u8,
}

impl Affine {
    /// That of one channel of an 8-bit grid.
    pub fn new(grid: &Quantization, channel: usize) -> Self {
        let (scale, zero_point) = grid.channel(channel);
        let offset = if grid.dtype == DType::I8 { 128 } else { 0 };
        Self {
            scale,
            zero_point: (zero_point + offset) as u8,
        }
    }

    pub fn dequantizer(self) -> Dequantizer {
        Dequantizer::new(self.scale, self.zero_point)
    }
}

/// The quantizer of one channel of an 8-bit grid.
pub(crate) fn quantizer(grid: &Quantization, channel: usize) -> Quantizer {
    let (scale, zero_point) = grid.channel(channel);
    let rule = match grid.rounding {
        qgraph::Rounding::PyTorch => Rounding::PyTorch,
        qgraph::Rounding::Onnx => Rounding::Onnx,
    };
    match grid.dtype {
        DType::I8 => Quantizer::new(
            scale,
            zero_point as i8,
            grid.qmin as i8..=grid.qmax as i8,
            rule,
        ),
        _ => Quantizer::new(
            scale,
            zero_point as u8,
            grid.qmin as u8..=grid.qmax as u8,
            rule,
        ),
    }
}

/// The byte that means zero under a rule, unless the data decide it.
pub(crate) fn fixed_zero_point(rule: RangeRule) -> Option<u8> {
    match rule {
        RangeRule::Fixed { zero_point } => Some(zero_point),
        RangeRule::Symmetric(_) => Some(128),
        _ => None,
    }
}

/// Whether the byte kernels can take this grid: 8 bits, and one scale for the whole tensor.
pub(super) fn is_plain(grid: &Quantization) -> bool {
    grid.axis.is_none() && grid.dtype.size() == 1
}

pub(super) fn clamp(clamp: Option<qgraph::Clamp>) -> Clamp {
    clamp.map_or(Clamp::NONE, |qgraph::Clamp { min, max }| Clamp { min, max })
}
