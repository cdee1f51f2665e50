//! The softmaxes and matrix products that sum over positions which may be masked.

use std::collections::BTreeMap;

use qgraph::{Dim, Dynamic, Graph, Node, Op, ValueId};

use super::Masks;
use crate::Result;
use crate::roles::{Role, is_product, role};

/// How a node sums over positions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sum {
    /// A softmax along this axis.
    Softmax(usize),
    /// A product whose left operand weighs the rows of the right one.
    OfRows,
    /// A product whose right operand weighs the columns of the left one.
    OfColumns,
}

/// What is known of a value on its way from a layer or a product.
#[derive(Clone, Copy, Default)]
struct Scores {
    /// The axis of the keys, counted from the last.
    keys: Option<usize>,
    /// Whether another tensor, which may be a mask, has been combined with it.
    masked: bool,
}

/// By node.
pub(crate) fn sums(masks: &Masks) -> BTreeMap<usize, Sum> {
    let graph = masks.graph;
    let mut known = vec![Scores::default(); graph.values().len()];
    let mut sums = BTreeMap::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        let operands = Vec::from_iter(node.inputs.iter().map(|id| known[id.index()]));
        let shape = &graph.value(node.output()).shape;
        known[node.output().index()] = match node.op {
            Op::Softmax { axis, log: false } | Op::SafeSoftmax { axis } => {
                // With state, a weighted sum lets the values stay packed, even if nothing masks them.
                let masked =
                    operands[0].masked || shape[axis].size().is_none() || !graph.state().is_empty();
                sums.extend(masked.then_some((index, Sum::Softmax(axis))));
                let keys = Some(shape.len() - 1 - axis);
                Scores { keys, masked }
            }
            Op::MatMul if is_product(graph, node) => {
                let sum = of_product(masks, node, [operands[0], operands[1]]);
                sums.extend(sum.map(|sum| (index, sum)));
                let weighs = sum.is_some() || operands[0].keys == Some(0);
                let keys = (!weighs).then_some(0);
                Scores {
                    keys,
                    masked: false,
                }
            }
            _ => follow(graph, node, &operands),
        };
    }
    sums
}

fn of_product(masks: &Masks, node: &Node, [left, right]: [Scores; 2]) -> Option<Sum> {
    let shape = |at: usize| &masks.graph.value(node.inputs[at]).shape[..];
    let ([.., rows, depth], [.., columns]) = (shape(0), shape(1)) else {
        return None;
    };
    let is_open = |size: &Dim| size.size().is_none();
    if left.masked && left.keys == Some(0) {
        Some(Sum::OfRows)
    } else if (right.masked && right.keys == Some(1))
        || (is_open(depth) && is_open(columns) && !is_open(rows))
    {
        Some(Sum::OfColumns)
    } else {
        // A fixed length may equal the width of a head, but scores have it on their other axes too.
        let is_length = masks.covers(depth) && !masks.covers(rows) && !masks.covers(columns);
        (is_open(depth) || is_length).then_some(Sum::OfRows)
    }
}

/// Through a node that sums over no positions.
fn follow(graph: &Graph, node: &Node, operands: &[Scores]) -> Scores {
    let shape = |id: ValueId| &graph.value(id).shape;
    let keys = operands.iter().find_map(|scores| scores.keys);
    let masked = operands.iter().any(|scores| scores.masked);
    let keys = match &node.op {
        Op::Binary(_) | Op::Where => {
            let is_tensor = |&&id: &&ValueId| shape(id).iter().any(|dim| dim.size() != Some(1));
            let masked = masked || node.inputs.iter().filter(is_tensor).count() > 1;
            return Scores { keys, masked };
        }
        Op::LayerNorm { .. } => return Scores::default(),
        _ if role(graph, node) == Role::Layer => return Scores::default(),
        Op::Permute { axes } => keys.and_then(|keys| {
            axes.iter()
                .rev()
                .position(|axis| axis + keys + 1 == axes.len())
        }),
        Op::Reshape { shape: new } => keys.filter(|&keys| {
            let old = shape(node.inputs[0]).iter().rev().take(keys + 1);
            old.eq(new.iter().rev().take(keys + 1))
        }),
        Op::Unary(_) | Op::Clamp(_) | Op::Slice { .. } | Op::Expand { .. } | Op::Concat { .. } => {
            keys
        }
        _ => None,
    };
    Scores { keys, masked }
}

/// Adds a product of two computed matrices, with the rounding of its operands.
pub(crate) fn add_product(
    graph: &mut Graph,
    [name, module]: [&str; 2],
    sum: Option<Sum>,
    [a, b]: [ValueId; 2],
) -> Result<ValueId> {
    if sum == Some(Sum::OfColumns) {
        let inner = format!("{name}.transposed");
        let operands = [
            transpose(graph, [&inner, module], b)?,
            transpose(graph, [&inner, module], a)?,
        ];
        let product = add_product(graph, [&inner, module], Some(Sum::OfRows), operands)?;
        return transpose(graph, [name, module], product);
    }
    let grids = match sum {
        Some(_) => [Dynamic::WEIGHTED_ROWS; 2],
        None => [Dynamic::WORD_ROWS, Dynamic::WORD_COLUMNS],
    };
    let mut round = |x, grid| {
        graph.add_node(
            &format!("{name}.in"),
            module,
            Op::DynamicQuantize(grid),
            &[x],
        )
    };
    let operands = [round(a, grids[0])?, round(b, grids[1])?];
    Ok(graph.add_node(name, module, Op::MatMul, &operands)?)
}

fn transpose(graph: &mut Graph, [name, module]: [&str; 2], x: ValueId) -> Result<ValueId> {
    let rank = graph.value(x).shape.len();
    let axes = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    Ok(graph.add_node(name, module, Op::Permute { axes }, &[x])?)
}
