//! Quantization whose grid is chosen at run time.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::quantization::code_range;
use crate::{DType, Dim, Op};

/// The largest magnitude of a 16-bit input or weight. Two of them still add up to 16 bits.
pub const LARGEST_INT16: u16 = qkernels::LARGEST_WORD;

/// A grid that is taken from the values themselves, each time the model runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dynamic {
    /// Which elements share a grid.
    pub scope: Scope,
    /// How their range becomes a grid.
    pub rule: RangeRule,
}

/// The elements that share a [`Dynamic`] grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// All of them, so that a sample's result depends on the rest of its batch.
    Tensor,
    /// Those with the same position on the first axis.
    Sample,
    /// Those that differ only along the last axis.
    Row,
    /// Those that differ only along the last axis but one.
    Column,
    /// Those that differ only along axis 1: the channels of one pixel.
    Pixel,
    /// Those with the same position on the first two axes: one channel of one sample.
    Channel,
}

/// How a range becomes a grid. `min` and `max` are first widened to hold 0; all arithmetic is f32.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum RangeRule {
    /// qlower's own: codes 0 to 255 and the scale `max(max / (255 - z), -min / z)`, where a term
    /// that would divide by 0 is left out.
    Fixed {
        /// `z`, the code of 0.
        zero_point: u8,
    },
    /// qlower's own, with a zero point that follows the data: the scale `(max - min) / 254`, and codes
    /// 0 to 255 that never clip.
    MinMax,
    /// qlower's own for a layer's input in 16 bits: the scale `max(-min, max) / limit`, and the zero
    /// point 0.
    Int16 {
        /// The largest code, from 1 to [`LARGEST_INT16`]. It must keep the layer's sums within 32 bits.
        limit: u16,
    },
    /// qlower's own for the operands of a matrix product: symmetric 16-bit words, as many bits
    /// wide as an exact sum allows.
    Words,
    /// ONNX's `DynamicQuantizeLinear`: codes 0 to 255, the scale `(max - min) / 255` or 1 if that
    /// is 0, the zero point `round(clamp(-min / scale))`, and ONNX's rounding rule.
    Onnx,
    /// PyTorch's `choose_qparams`: the scale `max((max - min) / (qmax - qmin), epsilon)` and the
    /// zero point `clamp(qmin - round(min / scale))`.
    Affine(Codes),
    /// PyTorch's `choose_qparams_symmetric` and `choose_qparams_per_token`: the scale
    /// `max(max(-min, max) / ((qmax - qmin) / 2), epsilon)` and the zero point 0, or 128 for u8.
    Symmetric(Codes),
    /// PyTorch's `choose_qparams_per_token_asymmetric`: the scale of [`RangeRule::Affine`]. With
    /// `low = min / scale` and `high = max / scale`, the zero point is `round(clamp(qmin - low))`
    /// if `(qmin + low) + (qmax + high) > 0`, and else `round(clamp(qmax - high))`.
    Nudged(Codes),
}

/// The settings of PyTorch's rules, which all round by [PyTorch's rule](crate::Rounding::PyTorch).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Codes {
    /// i8 or u8.
    pub dtype: DType,
    /// The lowest code.
    pub qmin: i32,
    /// The highest code.
    pub qmax: i32,
    /// The smallest scale.
    pub epsilon: f32,
}

impl Scope {
    /// The axes along which elements share a grid, in a tensor of `rank` axes that has them.
    pub fn axes(self, rank: usize) -> Range<usize> {
        match self {
            Self::Tensor => 0..rank,
            Self::Sample => 1..rank,
            Self::Row => rank - 1..rank,
            Self::Column => rank - 2..rank - 1,
            Self::Pixel => 1..2,
            Self::Channel => 2..rank,
        }
    }
}

impl Dynamic {
    /// Whether the elements of `op`'s first input that meet in one sum share a grid, and a kernel
    /// takes that grid. `weight` is the shape of the second input.
    pub fn suits(&self, op: &Op, weight: &[Dim]) -> bool {
        let is = |dim: &Dim, size: usize| dim.size() == Some(size);
        let is_int16 = matches!(self.rule, RangeRule::Int16 { .. });
        match (op, self.scope) {
            (Op::MatMul, _) => self.partner(op).is_some(),
            _ if self.rule == RangeRule::Words => false,
            (Op::Conv(_) | Op::Linear, Scope::Tensor) => !is_int16,
            (Op::Conv(_), Scope::Sample) | (Op::Linear, Scope::Row) => true,
            (Op::Conv(conv), Scope::Pixel) => {
                weight.iter().skip(2).all(|taps| is(taps, 1))
                    && conv.stride.iter().all(|&stride| stride == 1)
                    && (conv.pad_before.iter().chain(&conv.pad_after)).all(|&pad| pad == 0)
            }
            (Op::Conv(conv), Scope::Channel) => {
                matches!(weight, [outputs, inputs, ..] if is(outputs, conv.groups) && is(inputs, 1))
            }
            _ => false,
        }
    }

    /// The left operand of an integer matrix product.
    pub const WORD_ROWS: Self = Self {
        scope: Scope::Row,
        rule: RangeRule::Words,
    };
    /// The right operand of an integer matrix product.
    pub const WORD_COLUMNS: Self = Self {
        scope: Scope::Column,
        rule: RangeRule::Words,
    };

    /// Both operands of an integer matrix product that is a weighted sum of its right rows, as attention's
    /// second one is. A row that has no weight changes no bit of the result.
    pub const WEIGHTED_ROWS: Self = Self {
        scope: Scope::Row,
        rule: RangeRule::Int16 {
            limit: qkernels::WEIGHTED_WORD,
        },
    };

    /// The grid that an integer `op` gives its second input, where this is that of its first.
    #[doc(hidden)]
    pub fn partner(self, op: &Op) -> Option<Self> {
        match (op, self) {
            (Op::MatMul, Self::WORD_ROWS) => Some(Self::WORD_COLUMNS),
            (Op::MatMul, Self::WEIGHTED_ROWS) => Some(self),
            _ => None,
        }
    }

    pub(crate) fn check(&self, shape: &[Dim]) -> Result<()> {
        let axes = match self.scope {
            Scope::Tensor => 0,
            Scope::Sample | Scope::Row => 1,
            Scope::Column | Scope::Pixel | Scope::Channel => 2,
        };
        ensure!(
            shape.len() >= axes,
            "the shape {shape:?} has too few axes for the scope {:?}",
            self.scope
        );
        ensure!(
            self.scope != Scope::Column || self.rule == RangeRule::Words,
            "only words can be scaled by column"
        );
        match self.rule {
            RangeRule::Int16 { limit } => ensure!(
                (1..=LARGEST_INT16).contains(&limit),
                "the largest code must be from 1 to {LARGEST_INT16}, not {limit}"
            ),
            _ => ensure!(
                self.scope != Scope::Channel,
                "only 16-bit codes can be scaled by channel"
            ),
        }
        if let RangeRule::Affine(codes) | RangeRule::Symmetric(codes) | RangeRule::Nudged(codes) =
            self.rule
        {
            let Codes {
                dtype,
                qmin,
                qmax,
                epsilon,
            } = codes;
            let fits = |(low, high)| low <= qmin && qmin < qmax && qmax <= high;
            ensure!(
                dtype.size() == 1 && code_range(dtype).is_some_and(fits),
                "the codes {qmin} to {qmax} of {dtype} are not a range of 8 bits"
            );
            ensure!(
                epsilon.is_normal() && epsilon > 0.0,
                "the smallest scale is {epsilon}"
            );
        }
        Ok(())
    }
}

impl RangeRule {
    /// The scale and zero point that a rule of ONNX or PyTorch gives to the values `min..=max`.
    /// The zero point is a code of the rule's own type. `None` for qlower's rules, which belong
    /// to the kernels' contract.
    #[doc(hidden)]
    pub fn choose(&self, min: f32, max: f32) -> Option<(f32, i32)> {
        let (min, max) = (min.min(0.0), max.max(0.0));
        let ends = |codes: &Codes| (codes.qmin as f32, codes.qmax as f32);
        let (scale, zero_point) = match self {
            Self::Fixed { .. } | Self::MinMax | Self::Int16 { .. } | Self::Words => return None,
            Self::Onnx => {
                let scale = Some((max - min) / 255.0).filter(|&scale| scale != 0.0);
                let scale = scale.unwrap_or(1.0);
                (scale, (-min / scale).clamp(0.0, 255.0))
            }
            Self::Affine(codes) => {
                let (qmin, qmax) = ends(codes);
                let scale = ((max - min) / (qmax - qmin)).max(codes.epsilon);
                let zero_point = qmin - (min / scale).round_ties_even();
                (scale, zero_point.max(qmin).min(qmax))
            }
            Self::Symmetric(codes) => {
                let (qmin, qmax) = ends(codes);
                let scale = (max.max(-min) / ((qmax - qmin) / 2.0)).max(codes.epsilon);
                (scale, if codes.dtype == DType::U8 { 128.0 } else { 0.0 })
            }
            Self::Nudged(codes) => {
                let (qmin, qmax) = ends(codes);
                let scale = ((max - min) / (qmax - qmin)).max(codes.epsilon);
                let (low, high) = (min / scale, max / scale);
                let from_min = (qmin + low) + (qmax + high) > 0.0;
                let zero_point = if from_min { qmin - low } else { qmax - high };
                (scale, zero_point.max(qmin).min(qmax))
            }
        };
        Some((scale, zero_point.round_ties_even() as i32))
    }

    /// The greatest distance between a code and the zero point.
    pub(crate) fn reach(&self) -> u32 {
        match *self {
            Self::Fixed { zero_point } => zero_point.max(255 - zero_point).into(),
            Self::Int16 { limit } => limit.into(),
            _ => 255,
        }
    }
}
