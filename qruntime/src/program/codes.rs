//! From the graph's quantization parameters to the kernels'.

use qgraph::{DType, Quantization, RangeRule};
use qkernels::{Clamp, Dequantizer};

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

/// The byte that means zero under a rule, unless the data decide it.
pub(crate) fn fixed_zero_point(rule: RangeRule) -> Option<u8> {
    match rule {
        RangeRule::Fixed { zero_point } => Some(zero_point),
        RangeRule::Symmetric(_) => Some(128),
        _ => None,
    }
}

pub(super) fn clamp(clamp: Option<Clamp>) -> Clamp {
    clamp.unwrap_or(Clamp::NONE)
}
