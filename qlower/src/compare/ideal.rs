//! What each node of the quantized model would give if nothing were rounded.
//!
//! A weighted layer's ideal result is read from the float model. Any other node's is its float
//! operator on ideal operands, so the two graphs need not be spelled alike between their weights.
//! Where the graph has codes, ideal values are positions on the same grid.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Clamp, DType, Graph, Node, Op, Tensor, ValueId};

use super::anchors::Anchors;
use super::codes;
use super::stepper::{Stepper, Values};
use super::units::Units;
use crate::{Result, SessionOptions};

pub(super) struct Ideal<'a> {
    graph: &'a Graph,
    anchors: &'a Anchors,
    /// The float model, which is run only as far as the anchor that is asked for.
    float: Stepper<'a>,
    float_values: Values,
    float_nodes_run: usize,
    /// The anchors that it has passed, and those that are still to come.
    anchored: BTreeMap<ValueId, Tensor>,
    awaited: BTreeSet<ValueId>,
    /// By node, for the rescaled ones.
    units: BTreeMap<usize, Units>,
    /// Each kind of operator that a clamp follows somewhere in the float model, with that clamp.
    activations: Vec<(&'a str, Clamp)>,
    /// Whether the units are still being fitted.
    pub is_learning: bool,
}

impl<'a> Ideal<'a> {
    pub fn new(
        float: &'a Graph,
        graph: &'a Graph,
        anchors: &'a Anchors,
        options: &SessionOptions,
    ) -> Self {
        let mut activations = Vec::new();
        for node in float.nodes() {
            if let Op::Clamp(clamp) = node.op
                && let Some(before) = float.producer(node.inputs[0])
                && !activations.contains(&(before.op.name(), clamp))
            {
                activations.push((before.op.name(), clamp));
            }
        }
        Self {
            graph,
            anchors,
            float: Stepper::new(float, options),
            float_values: Values::default(),
            float_nodes_run: 0,
            awaited: BTreeSet::new(),
            anchored: BTreeMap::new(),
            units: BTreeMap::new(),
            activations,
            is_learning: false,
        }
    }

    /// Starts the float model on the next batch.
    pub fn start(&mut self, inputs: &[Tensor]) -> Result<()> {
        (self.float_values, self.float_nodes_run) = (self.float.start(inputs)?, 0);
        self.awaited = self.anchors.values().into_iter().collect();
        self.anchored = self.float_values.among(&self.awaited);
        Ok(())
    }

    fn take_anchor(&mut self, id: ValueId) -> Result<Option<Tensor>> {
        let end = self.float.producer(id).map_or(0, |node| node + 1);
        for node in self.float_nodes_run..end {
            let result = self
                .float
                .run(node, &self.float.operands(node, &self.float_values))?;
            if self.awaited.remove(&self.float.result(node)) {
                self.anchored
                    .insert(self.float.result(node), result.clone());
            }
            self.float.finish(node, result, &mut self.float_values);
        }
        self.float_nodes_run = self.float_nodes_run.max(end);
        Ok(self.anchored.remove(&id))
    }

    /// The ideal result of a node, from its ideal operands.
    pub fn result(
        &mut self,
        index: usize,
        operands: &[Tensor],
        stepper: &mut Stepper,
    ) -> Result<Tensor> {
        let node = &self.graph.nodes()[index];
        let real = match (self.anchored_result(index, operands, stepper)?, &node.op) {
            (Some(real), _) => real,
            (None, Op::Quantize(_) | Op::DynamicQuantize(_)) => operands[0].clone(),
            (None, Op::Dequantize(grid)) => codes::real(&operands[0], Some(grid)),
            (None, Op::Integer(_)) => stepper.run_in_float(index, operands)?,
            (None, _) if self.moves_positions(node, operands) => {
                stepper.run_in_float(index, operands)?
            }
            (None, _) => stepper.run(index, operands)?,
        };
        let real = codes::clamped(&stepper.activate(index, real)?, self.limits(node));
        Ok(codes::positions(&real, codes::result_grid(&node.op)))
    }

    fn anchored_result(
        &mut self,
        index: usize,
        operands: &[Tensor],
        stepper: &mut Stepper,
    ) -> Result<Option<Tensor>> {
        let Some(anchor) = self.anchors.of(index) else {
            return Ok(None);
        };
        let node = &self.graph.nodes()[index];
        // An embedding may give its table's codes, and another exporter may have merged axes.
        let gives_reals = codes::result_grid(&node.op).is_some()
            || self.graph.value(node.output()).dtype == DType::F32;
        let shape = stepper.shape(index);
        let float = self.take_anchor(anchor.value)?.filter(|_| gives_reals);
        let Some(float) = float.and_then(|float| float.reshape(shape.clone()).ok()) else {
            return Ok(None);
        };
        let Some(rescaling) = anchor.rescaling else {
            return Ok(Some(float));
        };
        let axis = match node.op.inner() {
            Op::Conv(_) => 1,
            _ => shape.len() - 1,
        };
        let units = self
            .units
            .entry(index)
            .or_insert_with(|| Units::new(&shape, axis, rescaling));
        if self.is_learning {
            // Only its weights are rounded here, so no clipping can pass for a gain.
            units.learn(&float, &stepper.run_in_float(index, operands)?);
        }
        Ok(Some(units.convert(&float)))
    }

    /// Whether a node copies codes, and some of them are positions.
    fn moves_positions(&self, node: &Node, operands: &[Tensor]) -> bool {
        let dtype = self.graph.value(node.output()).dtype;
        let mut operands = node.inputs.iter().zip(operands);
        operands
            .any(|(&id, operand)| self.graph.value(id).dtype == dtype && operand.dtype() != dtype)
    }

    /// The clamp that a node states, or that its grid stands in for: ONNX Runtime drops a ReLU
    /// where the lowest code is zero anyway.
    fn limits(&self, node: &Node) -> [f32; 2] {
        let before = match &node.op {
            Op::Integer(integer) => match integer.clamp {
                Some(clamp) => return [clamp.min, clamp.max],
                None => Some(node),
            },
            Op::Quantize(_) => self.graph.producer(node.inputs[0]),
            _ => None,
        };
        let mut limits = [f32::NEG_INFINITY, f32::INFINITY];
        if let (Some(before), Some(grid)) = (before, codes::result_grid(&node.op)) {
            let ([low, high], slack) = (codes::bounds(grid), grid.scales[0] / 2.0);
            for &(op, Clamp { min, max }) in &self.activations {
                let is_within = low + slack >= min.into() && high - slack <= max.into();
                if op == before.op.name() && is_within && min <= limits[1] && max >= limits[0] {
                    limits = [limits[0].max(min), limits[1].min(max)];
                }
            }
        }
        limits
    }
}
