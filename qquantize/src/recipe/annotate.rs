//! Writing a recipe as a Q/DQ graph.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use qgraph::{Conv, Dynamic, Graph, Node, Op, RangeRule, Scope, Tensor, ValueId};

use super::{Grids, Precision, Precisions, Recipe};
use crate::Result;
use crate::activations::dynamic::{finest_scope, suits};
use crate::bias::Biases;
use crate::padding::attention::{self, Sum};
use crate::padding::{Masks, windows};
use crate::placement::Placement;
use crate::roles::{has_layers_within, is_product};
use crate::weights::{blocks, int16, nearest};

impl Recipe {
    /// Copies the graph with each rounding stated as quantize and dequantize nodes. Weights that
    /// nothing reads any more are left for the lowering to drop.
    pub(super) fn annotated(
        &self,
        precisions: &Precisions,
        biases: &Biases,
        grids: &Grids,
        outputs: &[(String, ValueId)],
    ) -> Result<Graph> {
        let (graph, placement) = (&self.graph, Placement::new(&self.graph, precisions));
        let masks = Masks::of(graph);
        let (sums, exposed) = (attention::sums(&masks), windows::exposed(&masks));
        let mut annotated = graph.blank();
        // The copy of each value, and its rounded form.
        let mut exact: Vec<ValueId> = Vec::new();
        let mut rounded: BTreeMap<ValueId, ValueId> = BTreeMap::new();
        // By weight and bits. They come first, to get the weights' names.
        let mut in_blocks = BTreeMap::new();
        for (index, bits) in precisions.blocks() {
            let id = blocks::weight(&graph.nodes()[index]);
            if let Entry::Vacant(place) = in_blocks.entry((id, bits)) {
                let stored = self.blocks.stored(graph, (id, bits))?;
                place.insert(annotated.add_constant(&graph.value(id).name, stored));
            }
        }

        for (id, value) in graph.value_ids().zip(graph.values()) {
            let name = value.name.as_str();
            let module = graph.producer(id).map_or("", |node| &node.module);
            let codes = self.weights.get(&id).map(|weight| {
                let codes = annotated.add_constant(name, weight.codes.clone());
                (codes, &weight.grid)
            });
            let copy = if let Some(index) = value.producer {
                let (node, quantized) = (&graph.nodes()[index], !precisions.is_float(index));
                let weight = nearest::position(graph, node).filter(|_| quantized);
                let inputs = node.inputs.iter().enumerate().map(|(position, operand)| {
                    let wanted =
                        weight == Some(position) || placement.reads_rounded(index, *operand);
                    *rounded
                        .get(operand)
                        .filter(|_| wanted)
                        .unwrap_or(&exact[operand.index()])
                });
                let mut inputs: Vec<ValueId> = inputs.collect();
                let mut op = node.op.clone();
                if let (Precision::Blocks { bits }, Some(at)) = (precisions.of(index), weight) {
                    let (_, [_, depth]) = blocks::matrix(graph, node.inputs[at]);
                    let form = [Op::BlockGather, Op::BlockLinear][at];
                    op = form(blocks::format(depth, bits));
                    inputs[at] = in_blocks[&(node.inputs[at], bits)];
                }
                match sums.get(&index).copied() {
                    Some(Sum::Softmax(axis)) => {
                        annotated.add_node(name, module, Op::ExactSoftmax { axis }, &inputs)?
                    }
                    _ if !precisions.has_bytes(index) => {
                        annotated.add_node(name, module, op, &inputs)?
                    }
                    _ if has_layers_within(node) => {
                        let op = self.with_subgraphs_annotated(&node.op, precisions.of(index))?;
                        annotated.add_node(name, module, op, &node.op.subgraph_inputs(&inputs))?
                    }
                    sum if is_product(graph, node) => attention::add_product(
                        &mut annotated,
                        [name, module],
                        sum,
                        [inputs[0], inputs[1]],
                    )?,
                    _ => {
                        let form = (precisions.of(index), exposed.contains(&index));
                        self.add_quantized(node, form, biases.get(&index), inputs, &mut annotated)?
                    }
                }
            } else if let Some(tensor) = &value.constant {
                annotated.add_constant(name, tensor.clone())
            } else {
                annotated.add_input(name, value.dtype, value.shape.clone())?
            };
            exact.push(copy);

            let (codes, grid) = match (codes, placement.grid(id).and(grids.get(&id))) {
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
        for (name, id) in outputs {
            annotated.add_output(name, exact[id.index()])?;
        }
        Ok(annotated)
    }

    /// Adds a quantized node with its corrected bias, and the grid that its input takes at run time.
    /// If `by_window`, no scale may be shared by two of its windows.
    fn add_quantized(
        &self,
        node: &Node,
        (precision, by_window): (Precision, bool),
        mut bias: Option<&Tensor>,
        mut inputs: Vec<ValueId>,
        annotated: &mut Graph,
    ) -> Result<ValueId> {
        let (graph, mut op) = (&self.graph, node.op.clone());
        let (name, module) = (&graph.value(node.output()).name, &node.module);
        let usual = node.inputs.get(1).and_then(|id| self.weights.get(id));
        // A weight of this node's own, in place of the one that `inputs` name.
        let mut own = None;
        if precision == (Precision::Int16 { weights_too: true })
            && let Some(exact) = graph.constant(node.inputs[1])
        {
            let weight = int16::round(exact)?;
            // The corrected bias makes up for the 8-bit weights.
            (own, bias) = (Some((weight.codes, weight.grid)), None);
        }
        let weight = own
            .clone()
            .or_else(|| usual.map(|it| (it.codes.clone(), it.grid.clone())));
        let mut dynamic = match (precision, &weight) {
            (Precision::Dynamic(dynamic), _) => Some(dynamic),
            (Precision::Int16 { .. }, Some((codes, _))) => Some(Dynamic {
                // With 16 bits, a scale for each pixel would cost more than it gains.
                scope: Some(finest_scope(graph, node))
                    .filter(|&scope| scope != Scope::Pixel)
                    .unwrap_or(Scope::Sample),
                rule: RangeRule::Int16 {
                    limit: int16::input_limit(codes),
                },
            }),
            _ => None,
        };
        if by_window
            && let (Some(dynamic), Op::Conv(conv), Some((codes, grid))) =
                (&mut dynamic, &node.op, weight)
        {
            dynamic.scope = Scope::Pixel;
            if !suits(graph, node, Scope::Pixel) {
                let sizes = [node.inputs[1], node.output()].map(|id| &graph.value(id).shape[2..]);
                let label = [&format!("{name}.windows"), module.as_str()];
                inputs[0] = windows::unfold(annotated, label, conv, sizes, inputs[0])?;
                own = Some((windows::unfolded_weight(&codes)?, grid));
                op = Op::Conv(Conv::uniform(conv.stride.len(), 1, 0));
            }
        }
        if let Some((codes, grid)) = own {
            let stored = annotated.add_constant(&format!("{name}.weight"), codes);
            let real = format!("{name}.weight.dq");
            inputs[1] = annotated.add_node(&real, "", Op::Dequantize(grid), &[stored])?;
        }
        if let Some(bias) = bias {
            inputs.truncate(2);
            inputs.push(annotated.add_constant(&format!("{name}.bias"), bias.clone()));
        }
        if let Some(dynamic) = dynamic {
            let round = Op::DynamicQuantize(dynamic);
            inputs[0] = annotated.add_node(&format!("{name}.in"), module, round, &inputs[..1])?;
        }
        Ok(annotated.add_node(name, module, op, &inputs)?)
    }
}
