//! Writing the chosen grids into the graph, as quantize and dequantize nodes.

use std::collections::BTreeMap;

use qgraph::{Dynamic, Graph, Op, Quantization, ValueId};
use qobserve::Range;

use super::placement::Placement;
use super::roles::is_product;
use super::weights::{self, Weight};
use crate::Result;

/// Copies `graph` with each rounding stated. Float weights that nothing reads any more are left
/// for the lowering to drop.
pub(super) fn annotate(
    graph: &Graph,
    placement: &Placement,
    grids: &[Quantization],
    ranges: impl IntoIterator<Item = (ValueId, Range)>,
    weights: &BTreeMap<ValueId, Weight>,
) -> Result<Graph> {
    let mut annotated = graph.blank();
    // The copy of each value, and its rounded form.
    let mut exact: Vec<ValueId> = Vec::new();
    let mut rounded: BTreeMap<ValueId, ValueId> = BTreeMap::new();

    for (id, value) in graph.value_ids().zip(graph.values()) {
        let name = value.name.as_str();
        let module = graph.producer(id).map_or("", |node| &node.module);
        let codes = weights.get(&id).map(|weight| {
            let codes = annotated.add_constant(name, weight.codes.clone());
            (codes, &weight.grid)
        });
        let copy = if let Some(index) = value.producer {
            let node = &graph.nodes()[index];
            let weight = weights::position(graph, node);
            let run_time_grids = match is_product(graph, node) {
                true => vec![Dynamic::WORD_ROWS, Dynamic::WORD_COLUMNS],
                false => placement.dynamic(index).into_iter().collect(),
            };
            let inputs = node.inputs.iter().enumerate().map(|(position, &operand)| {
                match weight == Some(position) || placement.reads_rounded(index, operand) {
                    true => rounded[&operand],
                    false => exact[operand.index()],
                }
            });
            let mut inputs: Vec<ValueId> = inputs.collect();
            for (input, grid) in inputs.iter_mut().zip(run_time_grids) {
                let op = Op::DynamicQuantize(grid);
                *input = annotated.add_node(&format!("{name}.in"), module, op, &[*input])?;
            }
            annotated.add_node(name, module, node.op.clone(), &inputs)?
        } else if let Some(tensor) = &value.constant {
            annotated.add_constant(name, tensor.clone())
        } else {
            annotated.add_input(name, value.dtype, value.shape.clone())?
        };
        exact.push(copy);

        let (codes, grid) = match (codes, placement.grid(id)) {
            (Some(weight), _) => weight,
            (None, Some(grid)) => {
                let op = Op::Quantize(grids[grid].clone());
                let codes = annotated.add_node(&format!("{name}.q"), module, op, &[copy])?;
                (codes, &grids[grid])
            }
            (None, None) => continue,
        };
        let op = Op::Dequantize(grid.clone());
        let real = annotated.add_node(&format!("{name}.dq"), module, op, &[codes])?;
        rounded.insert(id, real);
    }
    for (id, range) in ranges {
        annotated.set_range(exact[id.index()], range.min, range.max)?;
    }
    for output in graph.outputs() {
        annotated.add_output(&output.name, exact[output.value.index()])?;
    }
    Ok(annotated)
}
