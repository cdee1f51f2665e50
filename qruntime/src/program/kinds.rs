//! The kind of layer that each operator of the graph becomes.

use qgraph::{DType, Dynamic, Graph, Node, Op, Quantization};
use qkernels::Clamp;
use qkernels::Operands;
use qkernels::float::{Binary, Softmax, Unary};

use super::codes::is_plain;
use super::{Affine, Convolution, Kind, Region, geometry, quantizer};

const TOO_NEW: &str = "its operator is newer than this runtime; upgrade qruntime";

/// The layer for `op`, which is that of `node` or the float operator inside it.
pub(super) fn of(op: &Op, graph: &Graph, node: &Node) -> Result<Kind, String> {
    let dtype = match matches!(node.op, Op::Integer(_)) {
        true => DType::F32,
        false => graph.value(node.output()).dtype,
    };
    let average = |region| Kind::Average(region, None);
    Ok(match op.clone() {
        Op::Conv(_) | Op::Linear => Kind::Convolution(Box::new(Convolution::float(graph, node)?)),
        Op::MatMul => Kind::MatMul(match &node.op {
            Op::Integer(it) if it.dynamic == Some(Dynamic::WEIGHTED_ROWS) => Operands::WeightedRows,
            Op::Integer(it) if it.dynamic.is_some() => Operands::Words,
            _ => Operands::Floats,
        }),
        Op::LayerNorm { epsilon } => Kind::LayerNorm { epsilon },
        Op::BatchNorm { epsilon } => Kind::BatchNorm { epsilon },
        Op::Binary(op) => binary(op)?
            .filter(|_| dtype == DType::F32)
            .map_or(Kind::Whole(op), Kind::Binary),
        Op::Compare(compare) => Kind::Compare(compare),
        Op::Where => Kind::Where,
        Op::Clamp(qgraph::Clamp { min, max }) => Kind::Unary(Unary::Clamp(Clamp { min, max })),
        Op::Unary(function) => Kind::Unary(unary(function)?),
        Op::Softmax { axis, log } => Kind::Softmax {
            axis,
            form: if log { Softmax::Log } else { Softmax::Plain },
        },
        Op::SafeSoftmax { axis } => Kind::Softmax {
            axis,
            form: Softmax::Safe,
        },
        Op::ExactSoftmax { axis } => Kind::Softmax {
            axis,
            form: Softmax::Exact,
        },
        Op::MaxPool(pool) => Kind::MaxPool(geometry::sliding(&pool, false)?),
        Op::AvgPool {
            pool,
            count_include_pad,
        } => average(Region::Windows(geometry::sliding(
            &pool,
            count_include_pad,
        )?)),
        Op::AdaptiveAvgPool { size } => average(Region::Windows(geometry::adaptive(&size))),
        Op::Mean { axes, keep_dims } => average(Region::Axes { axes, keep_dims }),
        Op::Reduce {
            reduction,
            axes,
            keep_dims,
        } => Kind::Reduce {
            reduction,
            axes,
            keep_dims,
        },
        Op::ArgMax { axis } => Kind::ArgMax { axis },
        Op::CumSum { axis } => Kind::CumSum { axis },
        Op::Resize(resize) => Kind::Resize(resize),
        Op::DepthToSpace { block } => Kind::DepthToSpace(block),
        Op::Gather { axis } => Kind::Gather { axis, grids: None },
        Op::Range { start, step, .. } => Kind::Range { start, step },
        Op::Concat { axis } => Kind::Concat { axis },
        Op::Reshape { .. } => Kind::Reshape,
        Op::Permute { axes } => Kind::Permute(axes),
        Op::Slice {
            axis, start, step, ..
        } => Kind::Slice { axis, start, step },
        Op::Expand { .. } => Kind::Expand,
        Op::Pad { before, value, .. } => Kind::Pad {
            before,
            element: crate::plan::element_bytes(value, dtype),
        },
        Op::Cast { .. } => Kind::Cast,
        Op::Identity => Kind::Identity,
        Op::Quantize(grid) => quantize(&grid),
        Op::Dequantize(grid) => dequantize(&grid),
        Op::Integer(_) | Op::DynamicQuantize(_) | Op::Custom(_) => {
            return Err(format!("an integer operator cannot hold {}", op.name()));
        }
        _ => return Err(TOO_NEW.into()),
    })
}

pub(super) fn quantize(grid: &Quantization) -> Kind {
    match is_plain(grid) {
        true => Kind::Quantize(quantizer(grid, 0)),
        false => Kind::QuantizeAny(grid.clone()),
    }
}

pub(super) fn dequantize(grid: &Quantization) -> Kind {
    match is_plain(grid) {
        true => Kind::Dequantize(Affine::new(grid, 0)),
        false => Kind::DequantizeAny(grid.clone()),
    }
}

fn binary(op: qgraph::Binary) -> Result<Option<Binary>, String> {
    Ok(Some(match op {
        qgraph::Binary::Add => Binary::Add,
        qgraph::Binary::Sub => Binary::Sub,
        qgraph::Binary::Mul => Binary::Mul,
        qgraph::Binary::Div => Binary::Div,
        qgraph::Binary::Remainder => Binary::Remainder,
        qgraph::Binary::Min => Binary::Min,
        qgraph::Binary::Max => Binary::Max,
        qgraph::Binary::Pow => Binary::Pow,
        qgraph::Binary::Prelu => Binary::Prelu,
        qgraph::Binary::And | qgraph::Binary::Or => return Ok(None),
        _ => return Err(TOO_NEW.into()),
    }))
}

fn unary(function: qgraph::Unary) -> Result<Unary, String> {
    Ok(match function {
        qgraph::Unary::Sigmoid => Unary::Sigmoid,
        qgraph::Unary::Tanh => Unary::Tanh,
        qgraph::Unary::Silu => Unary::Silu,
        qgraph::Unary::Hardswish => Unary::Hardswish,
        qgraph::Unary::Hardsigmoid => Unary::Hardsigmoid,
        qgraph::Unary::Gelu => Unary::Gelu,
        qgraph::Unary::GeluTanh => Unary::GeluTanh,
        qgraph::Unary::LeakyRelu(slope) => Unary::LeakyRelu(slope),
        qgraph::Unary::Neg => Unary::Neg,
        qgraph::Unary::Abs => Unary::Abs,
        qgraph::Unary::Exp => Unary::Exp,
        qgraph::Unary::Sqrt => Unary::Sqrt,
        qgraph::Unary::Erf => Unary::Erf,
        qgraph::Unary::Log => Unary::Log,
        qgraph::Unary::Sin => Unary::Sin,
        qgraph::Unary::Cos => Unary::Cos,
        qgraph::Unary::Floor => Unary::Floor,
        qgraph::Unary::Round => Unary::Round,
        qgraph::Unary::Softplus => Unary::Softplus,
        qgraph::Unary::Elu(factor) => Unary::Elu(factor),
        _ => return Err(TOO_NEW.into()),
    })
}
