//! The kind of layer that each operator of the graph becomes.

use qgraph::ops::Role;
use qgraph::{DType, Dynamic, Graph, Node, Op, Quantization, Tensor, Unary};
use qkernels::Operands;

use super::{Affine, Convolution, Kind, Region};
use crate::tensors::export;

/// The layer of a node that is no integer operator, for the reference backend. Layers with weights have the
/// reference's kernels anyway, and views compute nothing.
pub(super) fn plain(graph: &Graph, node: &Node) -> qgraph::Result<Kind> {
    match &node.op {
        Op::Reshape { .. }
        | Op::Permute { .. }
        | Op::Slice { .. }
        | Op::Expand { .. }
        | Op::Identity => fastest(graph, node),
        op if op.role() == Role::Layer => fastest(graph, node),
        op => Ok(Kind::Generic(op.clone())),
    }
}

/// The layer for a node's operator, or for the float operator inside it.
pub(super) fn fastest(graph: &Graph, node: &Node) -> qgraph::Result<Kind> {
    let (op, dtype) = match &node.op {
        Op::Integer(integer) => (&integer.op, DType::F32),
        op => (op, graph.value(node.output()).dtype),
    };
    if let Some((axis, form)) = op.as_softmax() {
        return Ok(Kind::Softmax { axis, form });
    }
    Ok(match op.clone() {
        Op::Conv(_) | Op::Linear => Kind::Convolution(Box::new(Convolution::float(graph, node)?)),
        Op::MatMul => Kind::MatMul(match &node.op {
            Op::Integer(it) if it.dynamic == Some(Dynamic::WEIGHTED_ROWS) => Operands::WeightedRows,
            Op::Integer(it) if it.dynamic.is_some() => Operands::Words,
            _ => Operands::Floats,
        }),
        Op::LayerNorm { epsilon } => Kind::LayerNorm { epsilon },
        Op::BatchNorm { epsilon } => Kind::BatchNorm { epsilon },
        Op::Binary(function) if dtype == DType::F32 => Kind::Binary(function),
        Op::Where => Kind::Where,
        Op::Clamp(clamp) => Kind::Unary(Unary::Clamp(clamp)),
        Op::Unary(function) => Kind::Unary(function),
        Op::MaxPool(_) => Kind::MaxPool(op.pooling()?),
        Op::AvgPool { .. } | Op::AdaptiveAvgPool { .. } => {
            Kind::Average(Region::Windows(op.pooling()?), None)
        }
        Op::Mean { axes, keep_dims } => Kind::Average(Region::Axes { axes, keep_dims }, None),
        Op::Reduce {
            reduction,
            axes,
            keep_dims,
        } => {
            let op = Op::Reduce {
                reduction,
                axes: vec![1],
                keep_dims: false,
            };
            Kind::Reduce {
                op,
                axes,
                keep_dims,
            }
        }
        Op::ArgMax { axis } => Kind::Reduce {
            op: Op::ArgMax { axis: 1 },
            axes: vec![axis],
            keep_dims: false,
        },
        Op::Resize(resize) => Kind::Resize(resize),
        Op::DepthToSpace { block } => Kind::DepthToSpace(block),
        Op::Gather { axis } => Kind::Gather { axis, grids: None },
        Op::Concat { axis } => Kind::Concat { axis },
        Op::Reshape { .. } => Kind::Reshape,
        Op::Permute { axes } => Kind::Permute(axes),
        Op::Slice {
            axis, start, step, ..
        } => Kind::Slice { axis, start, step },
        Op::Expand { .. } => Kind::Expand,
        Op::Pad { before, value, .. } => {
            let (value, mut element) = (
                Op::Cast { to: dtype }.evaluate(&[&Tensor::scalar(value)])?,
                [0u64],
            );
            let element = &mut bytemuck::bytes_of_mut(&mut element)[..dtype.size()];
            export(dtype, value.bytes(), element);
            Kind::Pad {
                before,
                element: element.to_vec(),
            }
        }
        Op::Identity => Kind::Identity,
        Op::Quantize(grid) => quantize(&grid),
        Op::Dequantize(grid) => dequantize(&grid),
        op => Kind::Generic(op),
    })
}

pub(super) fn quantize(grid: &Quantization) -> Kind {
    match grid.axis {
        _ if grid.dtype == DType::I32 => Kind::Generic(Op::Quantize(grid.clone())),
        None => Kind::Quantize(grid.quantizer(0)),
        Some(_) => Kind::QuantizeAny(grid.clone()),
    }
}

pub(super) fn dequantize(grid: &Quantization) -> Kind {
    match grid.axis {
        _ if grid.dtype == DType::I32 => Kind::Generic(Op::Dequantize(grid.clone())),
        None => Kind::Dequantize(Affine::new(grid, 0)),
        Some(_) => Kind::DequantizeAny(grid.clone()),
    }
}
