mod attributes;
mod resize;

use serde::{Deserialize, Serialize};

use crate::{Custom, DType, Dim, Dynamic, Quantization};
use attributes::any_float;
pub use attributes::{Binary, Clamp, Compare, Conv, Pool, Reduction, Unary};
pub use resize::{Coordinates, Resize, Sampling};

/// An operator. Importers translate each framework's spellings into this small set.
///
/// Shapes are logical, with channels on axis 1, and axes count from the front. Operators that
/// only move elements take any type; the others take and give f32 unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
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
    /// `(x - mean) / sqrt(variance + epsilon)` along the last axis of `x[.., d]`, where the variance
    /// divides by `d`. With three inputs, that times `weight[d]` plus `bias[d]`.
    LayerNorm {
        /// Added to the variance.
        epsilon: f64,
    },
    /// Arithmetic or logic on two operands, which broadcast as in NumPy.
    Binary(Binary),
    /// Compares two operands of one type, which broadcast, and gives bools.
    Compare(Compare),
    /// `condition`, `a` and `b`, which broadcast: `a` where the bool holds, and else `b`. Any type.
    Where,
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
    /// Softmax, but zeros where the whole axis is minus infinity, as in a row of attention that
    /// is all masked.
    SafeSoftmax {
        /// The axis that sums to one.
        axis: usize,
    },
    /// [`Op::SafeSoftmax`] with a sum in fixed point, so that masked elements change no bit of the
    /// others, however many there are and wherever they stand.
    ExactSoftmax {
        /// The axis that sums to one.
        axis: usize,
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
    /// Reduces some axes; the type stays.
    Reduce {
        /// What is computed.
        reduction: Reduction,
        /// The axes, in rising order; at least one.
        axes: Vec<usize>,
        /// Whether they stay, with length 1.
        keep_dims: bool,
    },
    /// The position, as i64, of the first largest f32, i32 or i64. NaN counts as largest.
    ArgMax {
        /// The axis to search, which is not empty and does not stay.
        axis: usize,
    },
    /// Running sums of f32, i32 or i64, each up to and including its own element.
    CumSum {
        /// The axis to sum along.
        axis: usize,
    },
    /// Resamples an image. Unless it interpolates, it only moves elements.
    Resize(Resize),
    /// Spreads channels over one or two spatial axes: `x[n, (i, j, c), y, x]` goes to
    /// `result[n, c, y * block[0] + i, x * block[1] + j]`.
    DepthToSpace {
        /// The factor by which each spatial axis grows.
        block: Vec<usize>,
    },
    /// `data` and `indices` (i32 or i64), whose shape replaces one axis: an embedding, on axis 0.
    /// A negative index counts from the end, and one outside the axis is an error of the run.
    Gather {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `start + i * step` for each `i` below `count`, as i64. It has no inputs, and is how a
    /// symbolic size becomes a value.
    Range {
        /// The first number.
        start: Dim,
        /// The result's length.
        count: Dim,
        /// The distance between numbers.
        step: i64,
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
    /// f32 to codes on a grid that is chosen at run time, and back to f32.
    DynamicQuantize(Dynamic),
    /// A float operator on quantized values.
    Integer(Box<Integer>),
    /// A user's own operator.
    Custom(Box<Custom>),
}

/// Dequantize the inputs, apply `op`, clamp, quantize.
///
/// A convolution, a linear layer or an average follows the numeric contract's exact accumulation
/// and one requantization. Any other operator gives the very bits of the sentence above.
///
/// In a convolution or linear layer the input has one 8-bit grid; the weight is an 8-bit constant
/// with one grid, or one for each output; the bias is an f32 constant, or an i32 constant with zero
/// point 0 whose scale is taken to be the product of the other two. Beside a 16-bit input the weight
/// may be i32 too, with codes within [`LARGEST_INT16`](crate::LARGEST_INT16) of their zero point.
///
/// The table of a gather may have a grid for each position on the gathered axis. Its indices have
/// none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Integer {
    /// The float operator.
    pub op: Op,
    /// The grid of each input; `None` for one that is f32.
    pub inputs: Vec<Option<Quantization>>,
    /// How the first input, which is then f32, is quantized at run time.
    ///
    /// A convolution or linear layer takes any grid that [suits](Dynamic::suits) it, and only an
    /// f32 bias. A matrix product takes
    /// [`Dynamic::WORD_ROWS`], which implies [`Dynamic::WORD_COLUMNS`] for its second input, or
    /// [`Dynamic::WEIGHTED_ROWS`] for both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dynamic: Option<Dynamic>,
    /// SiLU or hardswish of a convolution's or linear layer's real result, which then has no
    /// `clamp` and no `output`. The numeric contract has quicker formulas for them than the float operators.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activation: Option<Unary>,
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
    /// A user's own.
    Custom,
}

impl Integer {
    /// The activation or the clamp, as the float operator that follows [`Integer::op`].
    pub fn follower(&self) -> Option<Op> {
        (self.activation.map(Op::Unary)).or(self.clamp.map(Op::Clamp))
    }
}

impl From<Integer> for Op {
    fn from(integer: Integer) -> Self {
        Self::Integer(Box::new(integer))
    }
}

impl Op {
    /// A short name for tables and messages. An integer operator has that of its float form.
    pub fn name(&self) -> &str {
        match self {
            Self::Conv(_) => "conv",
            Self::Linear => "linear",
            Self::MatMul => "matmul",
            Self::BatchNorm { .. } => "batch_norm",
            Self::Binary(Binary::Add) => "add",
            Self::Binary(Binary::Sub) => "sub",
            Self::Binary(Binary::Mul) => "mul",
            Self::Binary(Binary::Div) => "div",
            Self::Binary(Binary::Remainder) => "remainder",
            Self::Binary(Binary::Min) => "min",
            Self::Binary(Binary::Max) => "max",
            Self::Binary(Binary::Pow) => "pow",
            Self::Binary(Binary::Prelu) => "prelu",
            Self::Binary(Binary::And) => "and",
            Self::Binary(Binary::Or) => "or",
            Self::Compare(Compare::Equal) => "equal",
            Self::Compare(Compare::NotEqual) => "not_equal",
            Self::Compare(Compare::Less) => "less",
            Self::Compare(Compare::LessOrEqual) => "less_or_equal",
            Self::Where => "where",
            Self::LayerNorm { .. } => "layer_norm",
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
            Self::Unary(Unary::Erf) => "erf",
            Self::Unary(Unary::Log) => "log",
            Self::Unary(Unary::Sin) => "sin",
            Self::Unary(Unary::Cos) => "cos",
            Self::Unary(Unary::Floor) => "floor",
            Self::Unary(Unary::Round) => "round",
            Self::Unary(Unary::Softplus) => "softplus",
            Self::Unary(Unary::Elu(_)) => "elu",
            Self::SafeSoftmax { .. } => "safe_softmax",
            Self::ExactSoftmax { .. } => "exact_softmax",
            Self::Softmax { log: false, .. } => "softmax",
            Self::Softmax { log: true, .. } => "log_softmax",
            Self::MaxPool(_) => "max_pool",
            Self::AvgPool { .. } => "avg_pool",
            Self::AdaptiveAvgPool { .. } => "adaptive_avg_pool",
            Self::Mean { .. } => "mean",
            Self::Reduce { reduction, .. } => match reduction {
                Reduction::Sum => "sum",
                Reduction::Product => "product",
                Reduction::Min => "reduce_min",
                Reduction::Max => "reduce_max",
            },
            Self::ArgMax { .. } => "argmax",
            Self::CumSum { .. } => "cumsum",
            Self::Resize(_) => "resize",
            Self::DepthToSpace { .. } => "depth_to_space",
            Self::Gather { .. } => "gather",
            Self::Range { .. } => "range",
            Self::DynamicQuantize(_) => "dynamic_quantize",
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
            Self::Custom(custom) => custom.name(),
        }
    }

    /// The float operator inside an integer one; any other operator itself.
    pub fn inner(&self) -> &Self {
        match self {
            Self::Integer(integer) => &integer.op,
            other => other,
        }
    }

    /// The shape of the result for inputs of these shapes, whatever their types.
    #[doc(hidden)]
    pub fn result_shape(&self, inputs: &[&[Dim]]) -> crate::Result<Vec<Dim>> {
        let shape = crate::infer::result_shape(self, inputs)?;
        crate::infer::check_shape(&shape).map(|()| shape)
    }

    /// Every grid that the operator carries: those of its inputs, then that of its result.
    /// Those within a body are not among them.
    #[doc(hidden)]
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
            Self::Resize(resize) if resize.sampling == Sampling::Linear => Kind::Arithmetic,
            Self::Binary(Binary::And | Binary::Or) => Kind::FloatOnly,
            Self::Binary(_)
            | Self::Clamp(_)
            | Self::Unary(_)
            | Self::MaxPool(_)
            | Self::AvgPool { .. }
            | Self::AdaptiveAvgPool { .. }
            | Self::Mean { .. } => Kind::Arithmetic,
            Self::MatMul
            | Self::BatchNorm { .. }
            | Self::Softmax { .. }
            | Self::SafeSoftmax { .. }
            | Self::ExactSoftmax { .. }
            | Self::LayerNorm { .. }
            | Self::Compare(_)
            | Self::Where
            | Self::Reduce { .. }
            | Self::ArgMax { .. }
            | Self::CumSum { .. }
            | Self::Range { .. } => Kind::FloatOnly,
            Self::Resize(_)
            | Self::DepthToSpace { .. }
            | Self::Gather { .. }
            | Self::Concat { .. }
            | Self::Reshape { .. }
            | Self::Permute { .. }
            | Self::Slice { .. }
            | Self::Expand { .. }
            | Self::Pad { .. }
            | Self::Identity => Kind::Movement,
            Self::Cast { .. }
            | Self::Quantize(_)
            | Self::Dequantize(_)
            | Self::DynamicQuantize(_) => Kind::Conversion,
            Self::Integer(_) => Kind::Integer,
            Self::Custom(_) => Kind::Custom,
        }
    }

    /// The attributes that may hold symbols.
    #[doc(hidden)]
    pub fn dims_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Self::Reshape { shape } | Self::Expand { shape } => shape.iter_mut().collect(),
            Self::Slice { start, end, .. } => vec![start, end],
            Self::Range { start, count, .. } => vec![start, count],
            Self::Resize(resize) => resize.size.iter_mut().collect(),
            Self::Integer(integer) => integer.op.dims_mut(),
            Self::Custom(custom) => custom.dims_mut(),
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
            | Self::Dequantize(_)
            | Self::DynamicQuantize(_)
            | Self::LayerNorm { .. }
            | Self::Compare(_)
            | Self::Where
            | Self::SafeSoftmax { .. }
            | Self::ExactSoftmax { .. }
            | Self::Reduce { .. }
            | Self::ArgMax { .. }
            | Self::CumSum { .. }
            | Self::DepthToSpace { .. }
            | Self::Gather { .. } => Vec::new(),
        }
    }
}
