//! Leaves out the rows that a later slice drops.
//!
//! A classifier reads one token of its last block. Linear layers, norms and elementwise
//! operators treat each row alone, so the slice can move ahead of them without changing a bit.

use std::borrow::Cow;

use qgraph::{Graph, Node, Op, ValueId};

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
    if !nodes.any(|(node, cut)| cut.is_some() && *node.op.in_float() == Op::Linear) {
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
    let &Op::Slice { axis: rows, .. } = slice else {
        return false;
    };
    // Any operand without the rows must be the same for all of them.
    let fits = |(at, &id): (usize, &ValueId)| {
        let mut axes = graph.value(id).shape.iter().enumerate();
        let goes = |axis, length| graph.follow(node, at, axis, length).target();
        match has_rows(graph, node, id, slice) {
            true => goes(rows, &graph.value(id).shape[rows]) == Some(rows),
            false => axes
                .all(|(axis, length)| length.size() == Some(1) || goes(axis, length) != Some(rows)),
        }
    };
    // Other operators may state their result's shape.
    let can_move = match node.op.in_float() {
        Op::Linear | Op::LayerNorm { .. } | Op::Quantize(_) | Op::Dequantize(_) => true,
        // As in an RMS norm.
        Op::Mean { axes, .. } => *axes == [graph.value(node.inputs[0]).shape.len() - 1],
        _ => node.op.inner().is_elementwise(),
    };
    can_move
        && node
            .inputs
            .iter()
            .any(|&id| has_rows(graph, node, id, slice))
        && node.inputs.iter().enumerate().all(fits)
}

/// Whether an operand has the axes of the node's result, and its length along that of the slice.
fn has_rows(graph: &Graph, node: &Node, operand: ValueId, slice: &Op) -> bool {
    let [own, result] = [operand, node.output()].map(|id| &graph.value(id).shape);
    matches!(*slice, Op::Slice { axis, .. } if own.len() == result.len() && own[axis] == result[axis])
}
