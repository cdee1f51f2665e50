//! Quantizes a graph as another tool might, so that each operator with an integer form gets it.

use anyhow::Result;
use qlower::qgraph::{DType, Graph, Node, Op, Quantization, Rounding, Tensor, ValueId};
use qlower::qruntime::FloatEnvironment;

use crate::corpus::Random;

/// Rounds the weights, and every float value that is not fused with a clamp, on grids of all kinds.
pub fn every_value(graph: &Graph) -> Result<Graph> {
    // This stands in for the other tool, so its own arithmetic is not on trial.
    let _environment = FloatEnvironment::standard();
    let mut random = Random::new("grids");
    let (mut annotated, readers) = (Graph::new(), graph.consumers());
    let mut copies: Vec<ValueId> = Vec::new();
    let mut grids: Vec<Option<Quantization>> = Vec::new();
    for (id, value) in graph.value_ids().zip(graph.values()) {
        let (name, producer) = (value.name.as_str(), graph.producer(id));
        let mut readers = readers[id.index()].iter().map(|&node| &graph.nodes()[node]);
        let mut copy = match (producer, &value.constant) {
            (Some(node), _) => {
                let inputs: Vec<_> = node.inputs.iter().map(|id| copies[id.index()]).collect();
                annotated.add_node(name, &node.module, node.op.clone(), &inputs)?
            }
            (None, Some(tensor)) => annotated.add_constant(name, tensor.clone()),
            (None, None) => annotated.add_input(name, value.dtype, value.shape.clone())?,
        };
        let grid = match (producer, &value.constant) {
            _ if value.dtype != DType::F32 => None,
            (_, Some(tensor)) => readers
                .any(|node| weight_of(node) == Some(id))
                .then(|| weight_grid(tensor, &mut random)),
            (Some(node), _) if moves_elements(&node.op) => grids[node.inputs[0].index()].clone(),
            (Some(node), _)
                if is_layer(&node.op)
                    && readers.len() == 1
                    && readers.all(|node| matches!(node.op, Op::Clamp(_))) =>
            {
                None
            }
            _ => Some(activation_grid(producer.map(|node| &node.op), &mut random)),
        };
        if let Some(grid) = &grid {
            let (quantize, dequantize) = (Op::Quantize(grid.clone()), Op::Dequantize(grid.clone()));
            copy = annotated.add_node(&format!("{name}.q"), "", quantize, &[copy])?;
            copy = annotated.add_node(&format!("{name}.dq"), "", dequantize, &[copy])?;
        }
        copies.push(copy);
        grids.push(grid);
    }
    for output in graph.outputs() {
        annotated.add_output(&output.name, copies[output.value.index()])?;
    }
    Ok(annotated)
}

fn is_layer(op: &Op) -> bool {
    matches!(op, Op::Conv(_) | Op::Linear)
}

fn weight_of(node: &Node) -> Option<ValueId> {
    match node.op {
        Op::Gather { axis: 0 } => Some(node.inputs[0]),
        _ => is_layer(&node.op).then(|| node.inputs[1]),
    }
}

fn moves_elements(op: &Op) -> bool {
    matches!(
        op,
        Op::MaxPool(_)
            | Op::Reshape { .. }
            | Op::Permute { .. }
            | Op::Expand { .. }
            | Op::DepthToSpace { .. }
    )
}

/// Spans a few units, as the corpus's values do, so that a small share of them saturates.
fn activation_grid(producer: Option<&Op>, random: &mut Random) -> Quantization {
    let scale = f64::from(random.between(2.5, 6.0)) / 255.0;
    let zero_point = match producer {
        Some(Op::Clamp(clamp)) if clamp.min >= 0.0 => 0,
        _ => 96 + random.below(64) as i32,
    };
    let grid = match random.below(2) {
        0 => Quantization::per_tensor(DType::U8, scale, zero_point),
        _ => Quantization::per_tensor(DType::I8, scale, zero_point - 128),
    };
    grid.with_rounding([Rounding::PyTorch, Rounding::Onnx][random.below(2)])
}

/// Symmetric for each channel, or one grid so far off centre that the centred codes need 9 bits.
fn weight_grid(weight: &Tensor, random: &mut Random) -> Quantization {
    let scale = |values: &[f32], steps: f64| {
        let largest = values.iter().fold(1e-30, |most, x| x.abs().max(most));
        f64::from(largest) / steps
    };
    let (values, channels) = (weight.as_slice().unwrap_or_default(), weight.shape()[0]);
    if random.below(3) == 0 {
        return Quantization::per_tensor(DType::U8, scale(values, 150.0), 100);
    }
    let rows = values.chunks(values.len() / channels);
    let scales = rows.map(|row| scale(row, 127.0)).collect();
    Quantization::per_channel(DType::I8, 0, scales, vec![0; channels])
}
