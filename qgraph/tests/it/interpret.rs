//! Just enough of an interpreter to compare random graphs before and after a pass.

use qgraph::{DType, Graph, Op, Tensor, Unary, simplify};

/// The first output of a graph that has one input and no integer operator.
pub fn interpret(graph: &Graph, input: &Tensor) -> Tensor {
    let mut tensors: Vec<Tensor> = Vec::new();
    for (id, value) in graph.value_ids().zip(graph.values()) {
        tensors.push(match graph.producer(id) {
            Some(node) => {
                let inputs: Vec<&Tensor> =
                    node.inputs.iter().map(|id| &tensors[id.index()]).collect();
                apply(&node.op, &inputs, &value.sizes().unwrap())
            }
            None => value.constant.as_ref().unwrap_or(input).clone(),
        });
    }
    tensors.swap_remove(graph.outputs()[0].value.index())
}

fn apply(op: &Op, inputs: &[&Tensor], shape: &[usize]) -> Tensor {
    let x = inputs[0];
    let bias = |channel| inputs.get(2).map_or(0.0, |bias| at(bias, &[channel]));
    match op {
        Op::Dequantize(grid) => {
            let codes = fold(&Op::Cast { to: DType::F32 }, inputs);
            fill(shape, |index| {
                let (scale, zero_point) = grid.channel(grid.axis.map_or(0, |axis| index[axis]));
                (at(&codes, index) - zero_point as f32) * scale as f32
            })
        }
        // Every kernel here is 1x1, with one group.
        Op::Conv(conv) => fill(shape, |index| {
            let [row, column] =
                [0, 1].map(|i| (index[i + 2] * conv.stride[i]).wrapping_sub(conv.pad_before[i]));
            let product =
                |c| at(x, &[index[0], c, row, column]) * at(inputs[1], &[index[1], c, 0, 0]);
            (0..x.shape()[1]).map(product).sum::<f32>() + bias(index[1])
        }),
        Op::Linear => fill(shape, |index| {
            let (&output, row) = index.split_last().unwrap();
            let product = |k| at(x, &[row, &[k]].concat()) * at(inputs[1], &[output, k]);
            (0..inputs[1].shape()[1]).map(product).sum::<f32>() + bias(output)
        }),
        // Every window here covers the whole image.
        Op::MaxPool(_) | Op::AvgPool { .. } => fill(shape, |index| {
            let pixels = (0..4).map(|pixel| at(x, &[index[0], index[1], pixel / 2, pixel % 2]));
            if matches!(op, Op::MaxPool(_)) {
                pixels.fold(f32::MIN, f32::max)
            } else {
                pixels.sum::<f32>() / 4.0
            }
        }),
        Op::Pad { before, .. } => fill(shape, |index| {
            at(
                x,
                &index
                    .iter()
                    .zip(before)
                    .map(|(i, pad)| i.wrapping_sub(*pad))
                    .collect::<Vec<_>>(),
            )
        }),
        Op::Unary(Unary::Silu) => fill(shape, |index| at(x, index) / (1.0 + (-at(x, index)).exp())),
        Op::Softmax { axis: 1, .. } => fill(shape, |index| {
            let relative = |c| (at(x, &[index[0], c, index[2], index[3]]) - at(x, index)).exp();
            1.0 / (0..shape[1]).map(relative).sum::<f32>()
        }),
        _ => fold(op, inputs),
    }
}

/// Constant folding, which has tests of its own, computes the remaining operators.
fn fold(op: &Op, inputs: &[&Tensor]) -> Tensor {
    let mut graph = Graph::new();
    let inputs: Vec<_> = inputs
        .iter()
        .map(|&tensor| graph.add_constant("c", tensor.clone()))
        .collect();
    let result = graph.add_node("y", "", op.clone(), &inputs).unwrap();
    graph.add_output("y", result).unwrap();
    let folded = simplify(&graph).unwrap();
    folded.constant(folded.outputs()[0].value).unwrap().clone()
}

/// An element, or 0 outside the tensor.
fn at(tensor: &Tensor, index: &[usize]) -> f32 {
    let mut axes = index.iter().zip(tensor.shape());
    let position = axes.try_fold(0, |position, (&i, &size)| {
        (i < size).then(|| position * size + i)
    });
    position.map_or(0.0, |position| tensor.as_slice::<f32>().unwrap()[position])
}

fn fill(shape: &[usize], element: impl Fn(&[usize]) -> f32) -> Tensor {
    let index = |position: usize| -> Vec<usize> {
        (0..shape.len())
            .map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis])
            .collect()
    };
    Tensor::new(
        shape,
        (0..shape.iter().product())
            .map(|position| element(&index(position)))
            .collect(),
    )
    .unwrap()
}
