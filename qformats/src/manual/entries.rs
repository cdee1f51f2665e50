//! One of each operator, with its integer form and its limits.

use qgraph::{
    Binary, Clamp, Compare, Conv, Coordinates, DType, Dynamic, Op, Pool, Quantization, Reduction,
    Resize, Sampling, Unary,
};

pub(super) fn operators() -> Vec<Op> {
    use {Binary::*, Compare::*, Unary::*};
    let (axis, axes, keep_dims, epsilon) = (0, Vec::new, false, 0.0);
    let (pool, grid) = (
        Pool::uniform(2, 1, 1, 0),
        Quantization::per_tensor(DType::I8, 1.0, 0),
    );
    let mut all = vec![
        Op::Conv(Conv::uniform(2, 1, 0)),
        Op::Linear,
        Op::MatMul,
        Op::BatchNorm { epsilon },
        Op::LayerNorm { epsilon },
    ];
    all.extend([false, true].map(|log| Op::Softmax { axis, log }));
    all.extend([Op::SafeSoftmax { axis }, Op::ExactSoftmax { axis }]);
    all.extend([Add, Sub, Mul, Div, Remainder, Min, Max, Pow, Prelu, And, Or].map(Op::Binary));
    all.extend([Equal, NotEqual, Less, LessOrEqual].map(Op::Compare));
    all.push(Op::Where);
    all.extend([Clamp::RELU, Clamp::RELU6, Clamp::NONE].map(Op::Clamp));
    all.extend(
        [
            Sigmoid,
            Tanh,
            Silu,
            Hardswish,
            Hardsigmoid,
            Gelu,
            GeluTanh,
            LeakyRelu(0.0),
            Elu(1.0),
            Softplus,
        ]
        .map(Op::Unary),
    );
    all.extend([Neg, Abs, Exp, Log, Sqrt, Erf, Sin, Cos, Floor, Round].map(Op::Unary));
    all.extend([
        Op::MaxPool(pool.clone()),
        Op::AvgPool {
            pool,
            count_include_pad: false,
        },
        Op::AdaptiveAvgPool { size: axes() },
        Op::Mean {
            axes: axes(),
            keep_dims,
        },
    ]);
    let reductions = [
        Reduction::Sum,
        Reduction::Product,
        Reduction::Min,
        Reduction::Max,
    ];
    all.extend(reductions.map(|reduction| Op::Reduce {
        reduction,
        axes: axes(),
        keep_dims,
    }));
    all.extend([
        Op::CumSum { axis },
        Op::ArgMax { axis },
        Op::Resize(Resize {
            size: Vec::new(),
            factors: None,
            coordinates: Coordinates::HalfPixel,
            sampling: Sampling::Linear,
        }),
        Op::Gather { axis },
        Op::Range {
            start: 0.into(),
            count: 0.into(),
            step: 1,
        },
        Op::Concat { axis },
        Op::Pad {
            before: axes(),
            after: axes(),
            value: 0.0,
        },
        Op::Slice {
            axis,
            start: 0.into(),
            end: 0.into(),
            step: 1,
        },
        Op::DepthToSpace { block: axes() },
        Op::Reshape { shape: Vec::new() },
        Op::Permute { axes: axes() },
        Op::Expand { shape: Vec::new() },
        Op::Identity,
        Op::Cast { to: DType::F32 },
        Op::Quantize(grid.clone()),
        Op::Dequantize(grid),
        Op::DynamicQuantize(Dynamic::WORD_ROWS),
    ]);
    all
}

const ON_CODES: &str = "8 bits in and out";
const MOVES: &str = "moves codes";
const FLOAT: &str = "none";

/// The integer form and the limits. A new operator also goes in the list above.
#[deny(clippy::wildcard_enum_match_arm)]
pub(super) fn describe(op: &Op) -> (&'static str, &'static str) {
    match op {
        Op::Conv(_) => (
            "8-bit input and weight, exact 32-bit sums; the input's grid is static, or dynamic for each sample or the tensor",
            "1 or 2 spatial axes. In integers: a constant weight with one grid or one for each output, and no sum that could pass 32 bits",
        ),
        Op::Linear => (
            "as `conv`; a dynamic grid is for each row or the tensor",
            "in integers, as `conv`",
        ),
        Op::MatMul => (
            "rows and columns scaled to 16 bits at run time, exact sums",
            "a product with a constant matrix becomes `linear`. One between two values that another tool quantized runs in float",
        ),
        Op::BatchNorm { .. } => (
            "folded into the layer before it, or a depthwise `conv`",
            "running statistics only. The depthwise form needs 3 or 4 axes",
        ),
        Op::LayerNorm { .. } => (
            "none, by design",
            "the last axis; several axes, group norm and instance norm are reshaped to it",
        ),
        Op::Softmax { .. } | Op::SafeSoftmax { .. } | Op::ExactSoftmax { .. } => (
            "none, by design",
            "`safe_softmax` gives zeros for a row that is all minus infinity, and NaN for a row that holds NaN. The quantizer writes `exact_softmax`, the same with a sum that padding cannot change",
        ),
        Op::Binary(Binary::Pow | Binary::Prelu) => (ON_CODES, "f32"),
        Op::Binary(Binary::And | Binary::Or) => (FLOAT, "bools; no bitwise form for integers"),
        Op::Binary(_) => (
            ON_CODES,
            "f32, i32 or i64. Integers wrap, and one divided by 0 gives 0",
        ),
        Op::Compare(_) | Op::Where => (FLOAT, ""),
        Op::Clamp(_) => (
            "part of the operator before it, or 8 bits in and out",
            "f32",
        ),
        Op::Unary(_) => ("a table of 256 codes", "f32"),
        Op::MaxPool(_) => (MOVES, "1 or 2 spatial axes; no indices"),
        Op::AvgPool { .. } | Op::AdaptiveAvgPool { .. } => (
            "an exact sum of codes, rounded once",
            "1 or 2 spatial axes; no `divisor_override`; a fixed adaptive size",
        ),
        Op::Mean { .. } => ("an exact sum of codes, rounded once", "f32"),
        Op::Reduce { .. } | Op::CumSum { .. } | Op::ArgMax { .. } => (
            FLOAT,
            "f32, i32 or i64; `reduce_min` and `reduce_max` take bools too",
        ),
        Op::Resize(_) => (
            "nearest moves codes; linear has 8 bits in and out",
            "1 or 2 spatial axes; nearest or linear, without antialiasing. From PyTorch, a factor on a symbolic size is a multiple of 1/1024",
        ),
        Op::Gather { .. } => (
            "moves codes; a table has one grid, or one for each row",
            "i32 or i64 indices, not a mask. An index outside the axis fails the run",
        ),
        Op::Range { .. } => (
            FLOAT,
            "the length is a number or follows from the inputs' sizes",
        ),
        Op::Concat { .. } => ("moves codes, and brings them to one grid", ""),
        Op::Pad { .. } => (
            "moves codes, or joins the `conv` after it",
            "a constant; reflected, repeated and wrapped edges become `gather` and `concat`",
        ),
        Op::Slice { .. } => (
            MOVES,
            "a bound on a symbolic axis must lie within it when the model runs",
        ),
        Op::DepthToSpace { .. } => (MOVES, "1 or 2 spatial axes"),
        Op::Reshape { .. } | Op::Permute { .. } | Op::Expand { .. } | Op::Identity => (MOVES, ""),
        Op::Cast { .. } => (
            FLOAT,
            "f32, i8, u8, i32, i64 and bool; other floats are held as f32",
        ),
        Op::Quantize(_) | Op::Dequantize(_) => (
            "part of the integer operator next to it",
            "i8 or u8, or i32 for a bias; constant scales, for the tensor or along one axis",
        ),
        Op::DynamicQuantize(_) => (
            "the input mode of a `conv`, `linear` or `matmul`",
            "one grid for the tensor makes a sample's result depend on its batch. PyTorch's per-token form adds the zero point before rounding and qlower after, so a value at a tie can differ by one code",
        ),
        Op::Integer(integer) => describe(&integer.op),
        Op::Custom(_) => ("that of its body", ""),
        _ => panic!("{} has no entry", op.name()),
    }
}
