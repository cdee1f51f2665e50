//! Float64 inputs that are only of use less a large offset, as timestamps are.
//!
//! Rounding such an input to f32 loses what the model is after. So it gets a second input, which holds what
//! rounding left over, and the offset is taken from the two parts apart.

use std::collections::BTreeMap;

use qgraph::{Binary, DType, Graph, Node, Op, Tensor, ValueId};

use crate::Result;

/// Follows the name of an input in that of its second part.
pub const SUFFIX: &str = ".float64_remainder";

/// Below this, f32 moves a number by at most 1/128.
const LARGE: f64 = (1 << 18) as f64;

/// What rounding to f32 leaves over.
pub fn of(value: f64) -> f32 {
    let left = value - f64::from(value as f32);
    if left.is_finite() { left as f32 } else { 0.0 }
}

/// The position of the input whose remainder the input `name` is.
pub fn owner<'a>(name: &str, mut inputs: impl Iterator<Item = &'a str>) -> Option<usize> {
    let owner = name.strip_suffix(SUFFIX)?;
    inputs.position(|input| input == owner)
}

/// Gives a remainder to each of these float64 inputs that is only added to, or subtracted from, one large
/// constant. Each comes with that constant's exact elements.
pub(crate) fn add(graph: Graph, mut offsets: BTreeMap<ValueId, Vec<f64>>) -> Result<Graph> {
    offsets.retain(|_, exact| exact.iter().any(|value| value.abs() >= LARGE));
    if offsets.is_empty() {
        return Ok(graph);
    }
    let consumers = graph.consumers();
    offsets.retain(|&input, exact| {
        graph.outputs().iter().all(|output| output.value != input)
            && matches!(consumers[input.index()][..], [only] if shifts(&graph, &graph.nodes()[only], exact))
    });

    let (mut new, mut ids) = (graph.blank(), BTreeMap::new());
    for &id in graph.inputs() {
        let input = graph.value(id);
        ids.insert(
            id,
            new.add_input(&input.name, input.dtype, input.shape.clone())?,
        );
    }
    let mut remainders = BTreeMap::new();
    for &id in offsets.keys() {
        let input = graph.value(id);
        let name = format!("{}{SUFFIX}", input.name);
        remainders.insert(id, new.add_input(&name, DType::F32, input.shape.clone())?);
    }
    for id in graph.value_ids() {
        let name = &graph.value(id).name;
        if let Some(tensor) = graph.constant(id) {
            ids.insert(id, new.add_constant(name, tensor.clone()));
        }
        let Some(node) = graph.producer(id) else {
            continue;
        };
        let mut operands: Vec<_> = node.inputs.iter().map(|input| ids[input]).collect();
        let mut result = new.add_node(name, &node.module, node.op.clone(), &operands)?;
        if let Some(at) = node.inputs.iter().position(|id| offsets.contains_key(id)) {
            let (input, offset) = (node.inputs[at], graph.value(node.inputs[1 - at]));
            let left = offsets[&input].iter().map(|&value| of(value)).collect();
            let shape = offset.constant.as_ref().map_or(&[][..], Tensor::shape);
            operands[at] = remainders[&input];
            operands[1 - at] = new.add_constant(&offset.name, Tensor::new::<f32>(shape, left)?);
            let small = new.add_node(name, &node.module, node.op.clone(), &operands)?;
            result = new.add_node(
                name,
                &node.module,
                Op::Binary(Binary::Add),
                &[result, small],
            )?;
        }
        ids.insert(id, result);
    }
    for output in graph.outputs() {
        new.add_output(&output.name, ids[&output.value])?;
    }
    Ok(new)
}

/// Whether `node` is a sum or a difference with the constant that `exact` rounds to.
fn shifts(graph: &Graph, node: &Node, exact: &[f64]) -> bool {
    let mut constants = node
        .inputs
        .iter()
        .filter_map(|&id| graph.constant(id)?.as_slice::<f32>());
    matches!(node.op, Op::Binary(Binary::Add | Binary::Sub))
        && constants.any(|rounded| {
            rounded
                .iter()
                .copied()
                .eq(exact.iter().map(|&value| value as f32))
        })
}
