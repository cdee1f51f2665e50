//! All that calibration decided, from which a model is made with any of its layers in float.

use std::collections::BTreeMap;

use qgraph::{Dynamic, Graph, Op, Quantization, Tensor, ValueId};
use qobserve::Range;

use super::bias::Biases;
use super::channels::Channels;
use super::dynamic::DynamicInputs;
use super::kept::Nodes;
use super::placement::Placement;
use super::roles::is_product;
use super::weights::{self, Weight};
use crate::Result;

#[derive(Default)]
pub(super) struct Recipe {
    /// The float model.
    pub graph: Graph,
    /// Nodes that stay in float whatever else does.
    pub always_float: Nodes,
    pub dynamic: DynamicInputs,
    /// For each value that is rounded if every layer has a fixed grid.
    pub grids: BTreeMap<ValueId, Quantization>,
    /// For each convolution's result that may be left unrounded.
    pub ranges: BTreeMap<ValueId, Range>,
    pub weights: BTreeMap<ValueId, Weight>,
    /// Corrected for the rounded weights.
    pub biases: Biases,
    /// What the float model's layers read.
    pub channels: Channels,
}

impl Recipe {
    pub(super) fn placement(&self, kept: &Nodes) -> Placement {
        Placement::new(&self.graph, &self.dynamic, &(kept | &self.always_float))
    }

    pub(super) fn lowered(&self, kept: &Nodes, biases: &Biases) -> Result<Graph> {
        Ok(qgraph::lower(&self.annotated(kept, biases)?)?)
    }

    /// Copies the graph with each rounding stated as quantize and dequantize nodes. Weights that
    /// nothing reads any more are left for the lowering to drop.
    fn annotated(&self, kept: &Nodes, biases: &Biases) -> Result<Graph> {
        let (graph, placement) = (&self.graph, self.placement(kept));
        let mut annotated = graph.blank();
        // The copy of each value, and its rounded form.
        let mut exact: Vec<ValueId> = Vec::new();
        let mut rounded: BTreeMap<ValueId, ValueId> = BTreeMap::new();

        for (id, value) in graph.value_ids().zip(graph.values()) {
            let name = value.name.as_str();
            let module = graph.producer(id).map_or("", |node| &node.module);
            let codes = self.weights.get(&id).map(|weight| {
                let codes = annotated.add_constant(name, weight.codes.clone());
                (codes, &weight.grid)
            });
            let copy = if let Some(index) = value.producer {
                let (node, quantized) = (&graph.nodes()[index], !kept.contains(&index));
                let weight = weights::position(graph, node).filter(|_| quantized);
                let inputs = node.inputs.iter().enumerate().map(|(position, operand)| {
                    let wanted =
                        weight == Some(position) || placement.reads_rounded(index, *operand);
                    *rounded
                        .get(operand)
                        .filter(|_| wanted)
                        .unwrap_or(&exact[operand.index()])
                });
                let mut inputs: Vec<ValueId> = inputs.collect();
                if quantized {
                    self.finish_operands(index, biases.get(&index), &mut inputs, &mut annotated)?;
                }
                annotated.add_node(name, module, node.op.clone(), &inputs)?
            } else if let Some(tensor) = &value.constant {
                annotated.add_constant(name, tensor.clone())
            } else {
                annotated.add_input(name, value.dtype, value.shape.clone())?
            };
            exact.push(copy);

            let (codes, grid) = match (codes, placement.grid(id).and(self.grids.get(&id))) {
                (Some(weight), _) => weight,
                (None, Some(grid)) => {
                    let op = Op::Quantize(grid.clone());
                    (
                        annotated.add_node(&format!("{name}.q"), module, op, &[copy])?,
                        grid,
                    )
                }
                (None, None) => continue,
            };
            let op = Op::Dequantize(grid.clone());
            let real = annotated.add_node(&format!("{name}.dq"), module, op, &[codes])?;
            rounded.insert(id, real);
        }
        for id in placement.unrounded() {
            if let Some(range) = self.ranges.get(id) {
                annotated.set_range(exact[id.index()], range.min, range.max)?;
            }
        }
        for output in graph.outputs() {
            annotated.add_output(&output.name, exact[output.value.index()])?;
        }
        Ok(annotated)
    }

    /// Gives a quantized node its corrected bias, and the grids that are chosen at run time.
    fn finish_operands(
        &self,
        index: usize,
        bias: Option<&Tensor>,
        inputs: &mut Vec<ValueId>,
        annotated: &mut Graph,
    ) -> Result<()> {
        let node = &self.graph.nodes()[index];
        let name = &self.graph.value(node.output()).name;
        if let Some(bias) = bias {
            inputs.truncate(2);
            inputs.push(annotated.add_constant(&format!("{name}.bias"), bias.clone()));
        }
        let grids = match is_product(&self.graph, node) {
            true => vec![Dynamic::WORD_ROWS, Dynamic::WORD_COLUMNS],
            false => self.dynamic.get(&index).copied().into_iter().collect(),
        };
        for (input, grid) in inputs.iter_mut().zip(grids) {
            let op = Op::DynamicQuantize(grid);
            *input = annotated.add_node(&format!("{name}.in"), &node.module, op, &[*input])?;
        }
        Ok(())
    }
}
