//! All that the stages decided, from which a model is made with any precision for each node.

mod kept;
mod precision;

use std::collections::BTreeMap;

use qgraph::{Dynamic, Graph, Op, Quantization, RangeRule, Scope, Tensor, ValueId};
use qobserve::Range;

use crate::activations::dynamic::finest_scope;
use crate::bias::Biases;
use crate::placement::Placement;
use crate::roles::is_product;
use crate::stats::channels::Channels;
use crate::weights::int16;
use crate::weights::nearest::{self, Weight};
use crate::{QuantizeOptions, Result};
pub(crate) use precision::{Precision, Precisions, Why};

/// For each value that is rounded if every layer has a fixed grid.
pub(crate) type Grids = BTreeMap<ValueId, Quantization>;

#[derive(Default)]
pub(crate) struct Recipe {
    /// The float model.
    pub graph: Graph,
    /// Whether that computes what the user's model does on any input.
    pub is_equivalent: bool,
    /// The values that are their namesakes in the user's model times gains.
    pub rescaled: Vec<String>,
    pub precisions: Precisions,
    pub grids: Grids,
    /// The same without the samples that are [held out](crate::collect::HELD_OUT), if there are enough.
    pub held_out_grids: Option<Grids>,
    /// For each convolution's result that may be left unrounded.
    pub ranges: BTreeMap<ValueId, Range>,
    pub weights: BTreeMap<ValueId, Weight>,
    /// Corrected for the rounded weights.
    pub biases: Biases,
    /// What the float model's layers read.
    pub channels: Channels,
    /// What the stages found that the graph will not show.
    pub notices: Vec<String>,
}

impl Recipe {
    /// With nothing decided but the nodes that the options keep in float.
    pub(crate) fn new(graph: &Graph, options: &QuantizeOptions) -> Result<Self> {
        Ok(Self {
            graph: graph.clone(),
            is_equivalent: true,
            precisions: kept::matching(graph, &options.keep_float)?,
            ..Self::default()
        })
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement::new(&self.graph, &self.precisions)
    }

    /// The integer model. A search tries other precisions and biases than the recipe's own.
    pub(crate) fn lowered(&self, precisions: &Precisions, biases: &Biases) -> Result<Graph> {
        self.variant(precisions, biases, &self.grids, &self.outputs())
    }

    /// The same with other grids or outputs too.
    pub(crate) fn variant(
        &self,
        precisions: &Precisions,
        biases: &Biases,
        grids: &Grids,
        outputs: &[(String, ValueId)],
    ) -> Result<Graph> {
        Ok(qgraph::lower(
            &self.annotated(precisions, biases, grids, outputs)?,
        )?)
    }

    pub(crate) fn outputs(&self) -> Vec<(String, ValueId)> {
        let outputs = self.graph.outputs().iter();
        outputs.map(|it| (it.name.clone(), it.value)).collect()
    }

    /// Whether these precisions round any value to a fixed grid.
    pub(crate) fn has_grids(&self, precisions: &Precisions) -> bool {
        !Placement::new(&self.graph, precisions)
            .measured()
            .is_empty()
    }

    /// Copies the graph with each rounding stated as quantize and dequantize nodes. Weights that
    /// nothing reads any more are left for the lowering to drop.
    fn annotated(
        &self,
        precisions: &Precisions,
        biases: &Biases,
        grids: &Grids,
        outputs: &[(String, ValueId)],
    ) -> Result<Graph> {
        let (graph, placement) = (&self.graph, Placement::new(&self.graph, precisions));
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
                if quantized {
                    let (precision, bias) = (precisions.of(index), biases.get(&index));
                    self.finish_operands(index, precision, bias, &mut inputs, &mut annotated)?;
                }
                annotated.add_node(name, module, node.op.clone(), &inputs)?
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

    /// Gives a quantized node its corrected bias, and the grids that are chosen at run time.
    fn finish_operands(
        &self,
        index: usize,
        precision: Precision,
        bias: Option<&Tensor>,
        inputs: &mut Vec<ValueId>,
        annotated: &mut Graph,
    ) -> Result<()> {
        let node = &self.graph.nodes()[index];
        let name = &self.graph.value(node.output()).name;
        let mut codes = node
            .inputs
            .get(1)
            .and_then(|id| Some(self.weights.get(id)?.codes.clone()));
        let mut bias = bias;
        if precision == (Precision::Int16 { weights_too: true })
            && let Some(exact) = self.graph.constant(node.inputs[1])
        {
            let weight = int16::round(exact)?;
            let stored = annotated.add_constant(&format!("{name}.weight"), weight.codes.clone());
            inputs[1] = annotated.add_node(
                &format!("{name}.weight.dq"),
                "",
                Op::Dequantize(weight.grid),
                &[stored],
            )?;
            // The corrected bias makes up for the 8-bit weights.
            (codes, bias) = (Some(weight.codes), None);
        }
        if let Some(bias) = bias {
            inputs.truncate(2);
            inputs.push(annotated.add_constant(&format!("{name}.bias"), bias.clone()));
        }
        let grids = match precision {
            _ if is_product(&self.graph, node) => vec![Dynamic::WORD_ROWS, Dynamic::WORD_COLUMNS],
            Precision::Dynamic(grid) => vec![grid],
            Precision::Int16 { .. } => Vec::from_iter(codes.map(|codes| {
                Dynamic {
                    // With 16 bits, a scale for each pixel would cost more than it gains.
                    scope: Some(finest_scope(&self.graph, node))
                        .filter(|&scope| scope != Scope::Pixel)
                        .unwrap_or(Scope::Sample),
                    rule: RangeRule::Int16 {
                        limit: int16::input_limit(&codes),
                    },
                }
            })),
            Precision::Fixed | Precision::Float(_) => Vec::new(),
        };
        for (input, grid) in inputs.iter_mut().zip(grids) {
            let op = Op::DynamicQuantize(grid);
            *input = annotated.add_node(&format!("{name}.in"), &node.module, op, &[*input])?;
        }
        Ok(())
    }
}
