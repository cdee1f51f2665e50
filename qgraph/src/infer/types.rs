//! The element type of each operator's result.

use crate::error::{Result, ensure, invalid};
use crate::{Binary, Compare, DType, Op, Reduction, Sampling};

/// The number of inputs has been checked.
pub(super) fn result_dtype(op: &Op, inputs: &[DType]) -> Result<DType> {
    let all = |wanted: DType| alike(inputs, wanted);
    match op {
        Op::Resize(resize) if resize.sampling != Sampling::Linear => all(inputs[0]),
        Op::Conv(_)
        | Op::Linear
        | Op::MatMul
        | Op::BatchNorm { .. }
        | Op::LayerNorm { .. }
        | Op::Binary(Binary::Pow | Binary::Prelu)
        | Op::Clamp(_)
        | Op::Unary(_)
        | Op::Softmax { .. }
        | Op::SafeSoftmax { .. }
        | Op::ExactSoftmax { .. }
        | Op::MaxPool(_)
        | Op::AvgPool { .. }
        | Op::AdaptiveAvgPool { .. }
        | Op::Mean { .. }
        | Op::Resize(_)
        | Op::DynamicQuantize(_) => all(DType::F32),
        Op::Binary(Binary::And | Binary::Or) => all(DType::Bool),
        Op::Binary(_)
        | Op::CumSum { .. }
        | Op::Reduce {
            reduction: Reduction::Sum | Reduction::Product,
            ..
        } => all(number(inputs[0])?),
        Op::Reduce { .. } if inputs[0] == DType::Bool => Ok(DType::Bool),
        Op::Reduce { .. } => number(inputs[0]),
        Op::ArgMax { .. } => number(inputs[0]).map(|_| DType::I64),
        Op::Compare(Compare::Equal | Compare::NotEqual) if inputs[0] == DType::Bool => {
            all(DType::Bool)
        }
        Op::Compare(_) => all(number(inputs[0])?).map(|_| DType::Bool),
        Op::Where => alike(&inputs[..1], DType::Bool).and(alike(&inputs[1..], inputs[1])),
        Op::Gather { .. } => check_indices(inputs[1]).map(|()| inputs[0]),
        Op::Range { .. } => Ok(DType::I64),
        Op::Concat { .. }
        | Op::Reshape { .. }
        | Op::Permute { .. }
        | Op::Slice { .. }
        | Op::Expand { .. }
        | Op::Pad { .. }
        | Op::DepthToSpace { .. }
        | Op::Identity => all(inputs[0]),
        Op::Cast { to } => Ok(*to),
        Op::Custom(custom) => Ok(custom.result_type().0),
        Op::Quantize(grid) => all(DType::F32).map(|_| grid.dtype),
        Op::Dequantize(grid) => all(grid.dtype).map(|_| DType::F32),
        Op::Integer(integer) => Ok(integer
            .output
            .as_ref()
            .map_or(DType::F32, |grid| grid.dtype)),
    }
}

fn alike(inputs: &[DType], wanted: DType) -> Result<DType> {
    match inputs.iter().find(|&&dtype| dtype != wanted) {
        Some(other) => Err(invalid!("it takes {wanted}, but an input is {other}")),
        None => Ok(wanted),
    }
}

fn number(dtype: DType) -> Result<DType> {
    ensure!(
        matches!(dtype, DType::F32 | DType::I32 | DType::I64),
        "it takes f32, i32 or i64, but an input is {dtype}"
    );
    Ok(dtype)
}

fn check_indices(dtype: DType) -> Result<()> {
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        "its indices are {dtype}, not i32 or i64"
    );
    Ok(())
}
