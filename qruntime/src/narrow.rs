//! Leaves out the rows that a later slice drops.
//!
//! A classifier reads one token of its last block. Linear layers, layer norms and elementwise
//! operators treat each row alone, so the slice can move ahead of them without changing a bit.

use std::borrow::Cow;

use qgraph::{Graph, Node, Op, Scope, ValueId};

use crate::Result;

/// What the readers of a value need of it.
#[derive(Clone, Copy, PartialEq)]
enum Need<'a> {
    Nothing,
    /// What this slice keeps, along an axis that is not the first or the last.
    Rows(&'a Op),
    All,
}

/// The graph itself, unless some linear layer can be spared rows.
pub(crate) fn narrow(graph: &Graph) -> Result<Cow<'_, Graph>> {
    let cuts = cuts(graph);
    let mut nodes = graph.nodes().iter().zip(&cuts);
    if !nodes.any(|(node, cut)| cut.is_some() && *node.op.inner() == Op::Linear) {
        return Ok(Cow::Borrowed(graph));
    }
    let is_narrow = |id: ValueId| {
        graph
            .value(id)
            .producer
            .is_some_and(|at| cuts[at].is_some())
    };
    let (mut narrow, mut copies) = (graph.blank(), Vec::<ValueId>::new());
    for value in graph.values() {
        let name = &value.name;
        copies.push(match (value.producer, &value.constant) {
            (Some(at), _) => {
                let node = &graph.nodes()[at];
                let mut inputs: Vec<ValueId> =
                    node.inputs.iter().map(|id| copies[id.index()]).collect();
                let mut op = node.op.clone();
                if let Some(slice) = cuts[at] {
                    for (input, &old) in inputs.iter_mut().zip(&node.inputs) {
                        if has_rows(graph, node, old, slice) && !is_narrow(old) {
                            *input = narrow.add_node(
                                &format!("{name}.rows"),
                                &node.module,
                                slice.clone(),
                                &[*input],
                            )?;
                        }
                    }
                } else if node.inputs.iter().any(|&id| is_narrow(id)) {
                    // The slice itself, whose work is done.
                    op = Op::Identity;
                }
                narrow.add_node(name, &node.module, op, &inputs)?
            }
            (None, Some(tensor)) => narrow.add_constant(name, tensor.clone()),
            (None, None) => narrow.add_input(name, value.dtype, value.shape.clone())?,
        });
    }
    for output in graph.outputs() {
        narrow.add_output(&output.name, copies[output.value.index()])?;
    }
    Ok(Cow::Owned(narrow))
}

/// By node: the slice that can be taken of its operands instead of its result.
fn cuts(graph: &Graph) -> Vec<Option<&Op>> {
    let mut needs = vec![Need::Nothing; graph.values().len()];
    for output in graph.outputs() {
        needs[output.value.index()] = Need::All;
    }
    let mut cuts = vec![None; graph.nodes().len()];
    for (node, cut) in graph.nodes().iter().zip(&mut cuts).rev() {
        if let Need::Rows(slice) = needs[node.output().index()] {
            *cut = Some(slice).filter(|slice| treats_rows_alone(graph, node, slice));
        }
        for &input in &node.inputs {
            let rank = graph.value(input).shape.len();
            let need = match (&node.op, *cut) {
                (&Op::Slice { axis, .. }, _) if axis > 0 && axis + 1 < rank => Need::Rows(&node.op),
                (_, Some(slice)) if has_rows(graph, node, input, slice) => Need::Rows(slice),
                _ => Need::All,
            };
            let known = &mut needs[input.index()];
            *known = if *known == Need::Nothing || *known == need {
                need
            } else {
                Need::All
            };
        }
    }
    cuts
}

fn treats_rows_alone(graph: &Graph, node: &Node, slice: &Op) -> bool {
    let is_row_wise = |op: &Op| {
        matches!(
            op,
            Op::Linear | Op::LayerNorm { .. } | Op::Unary(_) | Op::Clamp(_) | Op::Binary(_)
        )
    };
    let fits = match &node.op {
        Op::Quantize(grid) | Op::Dequantize(grid) => grid.axis.is_none(),
        Op::Integer(integer) => {
            is_row_wise(&integer.op) && integer.dynamic.is_none_or(|grid| grid.scope == Scope::Row)
        }
        op => is_row_wise(op),
    };
    // Any other operand must be the same for every row.
    let is_shared = |id: ValueId| match node.op.inner() {
        Op::Linear | Op::LayerNorm { .. } => true,
        _ => length_along(graph, node, id, slice).is_none_or(|length| length.size() == Some(1)),
    };
    let rows = |&id: &ValueId| has_rows(graph, node, id, slice);
    fits && node.inputs.iter().any(rows) && node.inputs.iter().all(|id| rows(id) || is_shared(*id))
}

/// Whether an operand has the axes of the node's result, and its length along that of the slice.
fn has_rows(graph: &Graph, node: &Node, operand: ValueId, slice: &Op) -> bool {
    let result = node.output();
    graph.value(operand).shape.len() == graph.value(result).shape.len()
        && length_along(graph, node, operand, slice) == length_along(graph, node, result, slice)
}

/// The length of a value along the axis that broadcasts to the sliced one of the node's result.
fn length_along<'a>(
    graph: &'a Graph,
    node: &Node,
    id: ValueId,
    slice: &Op,
) -> Option<&'a qgraph::Dim> {
    let &Op::Slice { axis, .. } = slice else {
        return None;
    };
    let from_end = graph.value(node.output()).shape.len() - 1 - axis;
    graph.value(id).shape.iter().rev().nth(from_end)
}
