mod attributes;

use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Quantization};
use attributes::any_float;
pub use attributes::{Binary, Clamp, Conv, Pool, Unary};

/// An operator. Importers translate each framework's spellings into this small set.
///
/// Shapes are logical, with channels on axis 1, and axes count from the front. Operators that
/// only move elements take any type; the others take and give f32 unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Op {
    /// `x[n, c, ..]`, `weight[out, c / groups, ..]` and optionally `bias[out]`, with one or two
    /// spatial axes.
    Conv(Conv),
    /// `x[.., in]`, `weight[out, in]` and optionally `bias[out]`.
    Linear,
    /// `a[.., m, k]` times `b[.., k, n]`; the leading axes broadcast.
    #[serde(rename = "matmul")]
    MatMul,
    /// `x[n, c, ..]`, then `weight`, `bias`, `mean` and `variance`, each `[c]`.
    BatchNorm {
        /// Added to the variance.
        epsilon: f64,
    },
    /// Arithmetic on two operands, which broadcast as in NumPy.
    Binary(Binary),
    /// Limits each element: ReLU, ReLU6, hardtanh.
    Clamp(Clamp),
    /// A function of each element.
    Unary(Unary),
    /// Softmax along one axis.
    Softmax {
        /// The axis that sums to one.
        axis: usize,
        /// Whether to give the logarithm.
        log: bool,
    },
    /// The largest element of each window; padding never wins.
    MaxPool(Pool),
    /// The mean of each window.
    AvgPool {
        /// The windows.
        pool: Pool,
        /// Whether padding counts in the divisor. What `ceil_mode` adds beyond it never does.
        count_include_pad: bool,
    },
    /// Output `i` of `n` is the mean of inputs `floor(i * len / n)..ceil((i + 1) * len / n)`.
    AdaptiveAvgPool {
        /// The output's spatial sizes, one or two.
        size: Vec<usize>,
    },
    /// The mean over some axes.
    Mean {
        /// The axes, in rising order; at least one.
        axes: Vec<usize>,
        /// Whether they stay, with length 1.
        keep_dims: bool,
    },
    /// Joins its inputs.
    Concat {
        /// The axis along which they are joined.
        axis: usize,
    },
    /// The same elements in row-major order. [`Dim::exact_div`] resolves a framework's -1.
    Reshape {
        /// The result's shape.
        shape: Vec<Dim>,
    },
    /// Reorders axes.
    Permute {
        /// For each axis of the result, the input's axis.
        axes: Vec<usize>,
    },
    /// Every `step`th position of `start..end`, where `0 <= start <= end <= length`.
    Slice {
        /// The axis to cut.
        axis: usize,
        /// The first position.
        start: Dim,
        /// The position after the last.
        end: Dim,
        /// At least 1.
        step: usize,
    },
    /// Broadcasts to a shape.
    Expand {
        /// The result's shape.
        shape: Vec<Dim>,
    },
    /// Surrounds a tensor with a constant.
    Pad {
        /// Elements added in front, for every axis.
        before: Vec<usize>,
        /// Elements added behind, for every axis.
        after: Vec<usize>,
        /// What they hold.
        #[serde(with = "any_float")]
        value: f32,
    },
    /// Converts elements; floats go to integers by truncation.
    Cast {
        /// The result's type.
        to: DType,
    },
    /// Its input: dropout, a copy or, inside [`Op::Integer`], a change of grid.
    Identity,
    /// f32 to codes.
    Quantize(Quantization),
    /// Codes to f32.
    Dequantize(Quantization),
    /// A float operator on quantized values.
    Integer(Box<Integer>),
}

/// Dequantize the inputs, apply `op`, clamp, quantize.
///
/// A convolution, a linear layer or an average follows the numeric contract's exact accumulation
/// and one requantization. Any other operator gives the very bits of the sentence above.
///
/// In a convolution or linear layer the input has one 8-bit grid; the weight is an 8-bit constant
/// with one grid, or one for each output; the bias is an f32 constant, or an i32 constant with zero
/// point 0 whose scale is taken to be the product of the other two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Integer {
    /// The float operator.
    pub op: Op,
    /// The grid of each input; `None` for one that is f32.
    pub inputs: Vec<Option<Quantization>>,
    /// Limits on the real result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clamp: Option<Clamp>,
    /// The result's 8-bit, per-tensor grid; `None` leaves it in f32.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Quantization>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Sums of products with a weight: in integers once the input and the weight are quantized.
    Weighted,
    /// In integers between a dequantize and a quantize.
    Arithmetic,
    /// Has no integer kernel.
    FloatOnly,
    /// Copies elements of any type.
    Movement,
    /// Changes the type of elements.
    Conversion,
    /// Already in integers.
    Integer,
}

impl From<Integer> for Op {
    fn from(integer: Integer) -> Self {
        Self::Integer(Box::new(integer))
    }
}

impl Op {
    /// A short name for tables and messages. An integer operator has that of its float form.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Conv(_) => "conv",
            Self::Linear => "linear",
            Self::MatMul => "matmul",
            Self::BatchNorm { .. } => "batch_norm",
            Self::Binary(Binary::Add) => "add",
            Self::Binary(Binary::Sub) => "sub",
            Self::Binary(Binary::Mul) => "mul",
            Self::Binary(Binary::Div) => "div",
            Self::Clamp(Clamp::RELU) => "relu",
            Self::Clamp(Clamp::RELU6) => "relu6",
            Self::Clamp(_) => "clamp",
            Self::Unary(Unary::Sigmoid) => "sigmoid",
            Self::Unary(Unary::Tanh) => "tanh",
            Self::Unary(Unary::Silu) => "silu",
            Self::Unary(Unary::Hardswish) => "hardswish",
            Self::Unary(Unary::Hardsigmoid) => "hardsigmoid",
            Self::Unary(Unary::Gelu) => "gelu",
            Self::Unary(Unary::GeluTanh) => "gelu_tanh",
            Self::Unary(Unary::LeakyRelu(_)) => "leaky_relu",
            Self::Unary(Unary::Neg) => "neg",
            Self::Unary(Unary::Abs) => "abs",
            Self::Unary(Unary::Exp) => "exp",
            Self::Unary(Unary::Sqrt) => "sqrt",
            Self::Softmax { log: false, .. } => "softmax",
            Self::Softmax { log: true, .. } => "log_softmax",
            Self::MaxPool(_) => "max_pool",
            Self::AvgPool { .. } => "avg_pool",
            Self::AdaptiveAvgPool { .. } => "adaptive_avg_pool",
            Self::Mean { .. } => "mean",
            Self::Concat { .. } => "concat",
            Self::Reshape { .. } => "reshape",
            Self::Permute { .. } => "permute",
            Self::Slice { .. } => "slice",
            Self::Expand { .. } => "expand",
            Self::Pad { .. } => "pad",
            Self::Cast { .. } => "cast",
            Self::Identity => "identity",
            Self::Quantize(_) => "quantize",
            Self::Dequantize(_) => "dequantize",
            Self::Integer(integer) => integer.op.name(),
        }
    }

    /// The float operator inside an integer one; any other operator itself.
    pub fn inner(&self) -> &Self {
        match self {
            Self::Integer(integer) => &integer.op,
            other => other,
        }
    }

    /// Every grid that the operator carries: those of its inputs, then that of its result.
    pub fn quantizations_mut(&mut self) -> Vec<&mut Quantization> {
        match self {
            Self::Quantize(grid) | Self::Dequantize(grid) => vec![grid],
            Self::Integer(integer) => integer
                .inputs
                .iter_mut()
                .chain([&mut integer.output])
                .flatten()
                .collect(),
            _ => Vec::new(),
        }
    }

    /// How the operator fares on quantized values.
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Conv(_) | Self::Linear => Kind::Weighted,
            Self::Binary(_)
            | Self::Clamp(_)
            | Self::Unary(_)
            | Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::AdaptiveAvgPool { .. }
            | Self::Mean { .. } => Kind::Arithmetic,
            Self::MatMul | Self::BatchNorm { .. } | Self::Softmax { .. } => Kind::FloatOnly,
            Self::Concat { .. }
            | Self::Reshape { .. }
            | Self::Permute { .. }
            | Self::Slice { .. }
            | Self::Expand { .. }
            | Self::Pad { .. }
            | Self::Identity => Kind::Movement,
            Self::Cast { .. } | Self::Quantize(_) | Self::Dequantize(_) => Kind::Conversion,
            Self::Integer(_) => Kind::Integer,
        }
    }

    /// The attributes that may hold symbols.
    pub(crate) fn dims_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Self::Reshape { shape } | Self::Expand { shape } => shape.iter_mut().collect(),
            Self::Slice { start, end, .. } => vec![start, end],
            Self::Integer(integer) => integer.op.dims_mut(),
            Self::Conv(_)
            | Self::Linear
            | Self::MatMul
            | Self::BatchNorm { .. }
            | Self::Binary(_)
            | Self::Clamp(_)
            | Self::Unary(_)
            | Self::Softmax { .. }
            | Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::AdaptiveAvgPool { .. }
            | Self::Mean { .. }
            | Self::Concat { .. }
            | Self::Permute { .. }
            | Self::Pad { .. }
            | Self::Cast { .. }
            | Self::Identity
            | Self::Quantize(_)
            | Self::Dequantize(_) => Vec::new(),
        }
    }
}
