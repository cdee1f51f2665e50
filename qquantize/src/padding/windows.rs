//! Convolutions along an axis that may be masked, where a scale for a whole sample would take in its padding.
//!
//! Each window is laid out as the channels of one pixel, and so gets a scale of its own.

use std::collections::BTreeSet;

use qgraph::{Binary, Conv, Dim, Graph, Node, Op, Scope, Tensor, ValueId};

use super::Masks;
use crate::Result;
use crate::activations::dynamic::suits;
use crate::roles::{Role, role};

/// The nodes of such convolutions. Padding that the model has set to zero changes no scale, and an image
/// that is masked along both axes is no sequence: its padding reaches into the float result too.
pub(crate) fn exposed(masks: &Masks) -> BTreeSet<usize> {
    let graph = masks.graph;
    let mut zeroed = vec![false; graph.values().len()];
    let mut exposed = BTreeSet::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        zeroed[node.output().index()] = zeroes(masks, node, &zeroed);
        if matches!(node.op, Op::Conv(_))
            && role(graph, node) == Role::Layer
            && !zeroed[node.inputs[0].index()]
            && graph.value(node.inputs[0]).shape[2..]
                .iter()
                .filter(|size| masks.covers(size))
                .count()
                == 1
        {
            exposed.insert(index);
        }
    }
    exposed
}

fn zeroes(masks: &Masks, node: &Node, zeroed: &[bool]) -> bool {
    let graph = masks.graph;
    let is_mask = |id: &ValueId| {
        masks.is_mask[id.index()] && graph.value(*id).shape.iter().any(|size| masks.covers(size))
    };
    let is_zero = |id: &ValueId| {
        graph
            .constant(*id)
            .is_some_and(|it| it.as_slice() == Some(&[0f32]))
    };
    match &node.op {
        Op::Binary(Binary::Mul) => node
            .inputs
            .iter()
            .any(|id| zeroed[id.index()] || is_mask(id)),
        Op::Where => is_mask(&node.inputs[0]) && node.inputs[1..].iter().any(is_zero),
        Op::Permute { .. } | Op::Reshape { .. } | Op::Slice { .. } | Op::Pad { .. } => {
            zeroed[node.inputs[0].index()]
        }
        _ => false,
    }
}

/// Those of the [`exposed`] that can have no run-time scale, as their groups would have to share it.
pub(crate) fn unscalable(graph: &Graph) -> BTreeSet<usize> {
    let mut layers = exposed(&Masks::of(graph));
    layers.retain(|&layer| {
        let node = &graph.nodes()[layer];
        !suits(graph, node, Scope::Pixel) && !matches!(node.op, Op::Conv(Conv { groups: 1, .. }))
    });
    layers
}

/// A convolution's input `x` with each window as one pixel, whose channels are `(taps.., channel)`.
pub(crate) fn unfold(
    graph: &mut Graph,
    [name, module]: [&str; 2],
    conv: &Conv,
    [taps, pixels]: [&[Dim]; 2],
    x: ValueId,
) -> Result<ValueId> {
    let (shape, axes) = (graph.value(x).shape.clone(), taps.len());
    let mut graph = graph.compose(name, module);
    let last = (0..1).chain(2..axes + 2).chain([1]).collect();
    let mut x = graph.node(Op::Permute { axes: last }, &[x])?;
    let [before, after] =
        [&conv.pad_before, &conv.pad_after].map(|pads| [&[0], &pads[..], &[0]].concat());
    x = graph.node(
        Op::Pad {
            before,
            after,
            value: 0.0,
        },
        &[x],
    )?;
    for axis in 0..axes {
        let starts = graph.range(0.into(), pixels[axis].clone(), conv.stride[axis] as i64)?;
        let starts = graph.reshape(starts, [pixels[axis].clone(), 1.into()])?;
        let offsets = graph.range(0.into(), taps[axis].clone(), conv.dilation[axis] as i64)?;
        let positions = graph.binary(Binary::Add, starts, offsets)?;
        x = graph.node(Op::Gather { axis: 1 + 2 * axis }, &[x, positions])?;
    }
    if axes == 2 {
        x = graph.node(
            Op::Permute {
                axes: vec![0, 1, 3, 2, 4, 5],
            },
            &[x],
        )?;
    }
    let channels = Dim::product(taps)?.mul(&shape[1])?;
    x = graph.reshape(x, [&shape[..1], pixels, &[channels]].concat())?;
    let first = [0, axes + 1].into_iter().chain(1..=axes).collect();
    Ok(graph.node(Op::Permute { axes: first }, &[x])?)
}

/// A convolution's weight as that of a pointwise one which reads what [`unfold`] gives.
pub(crate) fn unfolded_weight(codes: &Tensor) -> Result<Tensor> {
    let (outputs, channels) = (codes.shape()[0], codes.shape()[1]);
    let depth = codes.len() / outputs;
    let source =
        |at: usize| at - at % depth + at % channels * (depth / channels) + at % depth / channels;
    let mut shape = vec![1; codes.shape().len()];
    shape[..2].copy_from_slice(&[outputs, depth]);
    Ok(Tensor::from_data(
        shape,
        codes.data().gather((0..codes.len()).map(source)),
    )?)
}
