//! Each layer's own and accumulated error, against its [ideal](super::ideal) result.

use std::collections::BTreeMap;

use qgraph::{Graph, Node, Op, Quantization, Tensor};
use qquantize::{Noise, saturation};

use super::anchors::Anchors;
use super::codes::{self, floats};
use super::ideal::Ideal;
use super::pair::Pair;
use super::ranges::Occupancy;
use super::stepper::Stepper;
use super::timing::Timing;
use super::{LayerReport, Report};
use crate::{Result, SessionOptions};

/// The sums of one layer.
struct Gauge<'a> {
    grid: Option<&'a Quantization>,
    /// Beyond these, whatever reads the result cannot tell values apart, so clipping is no error.
    relevant: [f32; 2],
    own: Option<Noise>,
    accumulated: Noise,
    occupancy: Option<Occupancy>,
}

pub(super) fn measure(
    pair: &Pair,
    anchors: &Anchors,
    batches: &[Vec<Tensor>],
    timing: Option<&Timing>,
    options: &SessionOptions,
    report: Report,
) -> Result<Vec<LayerReport>> {
    let graph = &pair.quantized_graph;
    let mut stepper = Stepper::new(graph, options);
    let mut ideal = Ideal::new(&pair.float_graph, graph, anchors, options);
    let mut gauges = gauges(graph);

    let learning = anchors.any_rescaled().then_some(("matching units", true));
    for (stage, is_learning) in learning.into_iter().chain([("measuring layers", false)]) {
        ideal.is_learning = is_learning;
        for (done, inputs) in batches.iter().enumerate() {
            report(stage, done, batches.len())?;
            ideal.start(inputs)?;
            let inputs = pair.quantized_inputs(inputs);
            let (mut ideals, mut actuals) = (stepper.start(&inputs)?, stepper.start(&inputs)?);
            for index in 0..graph.nodes().len() {
                let operands = stepper.operands(index, &ideals);
                let expected = ideal.result(index, &operands, &mut stepper)?;
                if !is_learning {
                    let actual = stepper.run(index, &stepper.operands(index, &actuals))?;
                    if let Some(gauge) = gauges.get_mut(&index) {
                        let alone = gauge.own.map(|_| stepper.run(index, &operands));
                        gauge.add(&expected, alone.transpose()?, &actual);
                    }
                    stepper.finish(index, actual, &mut actuals);
                }
                stepper.finish(index, expected, &mut ideals);
            }
        }
        stepper.forget();
    }

    let macs = graph.multiply_adds();
    let nodes: Vec<usize> = gauges.keys().copied().collect();
    let reports = gauges.into_iter().map(|(index, gauge)| {
        let (name, op) = describe(graph, &graph.nodes()[index]);
        LayerReport {
            name: name.into(),
            op: op.into(),
            own_sqnr_db: gauge.own.map(|noise| noise.decibels()),
            accumulated_sqnr_db: gauge.accumulated.decibels(),
            macs: macs[index],
            ms: None,
            range: gauge.occupancy.map(|occupancy| occupancy.report()),
        }
    });
    let mut reports: Vec<LayerReport> = reports.collect();
    if let Some(timing) = timing {
        timing.share_among(&mut reports);
    }
    // Users know the float model's names, and `keep_float` takes those.
    let float = &pair.float_graph;
    for (layer, index) in reports.iter_mut().zip(nodes) {
        if let Some(original) = anchors
            .of(index)
            .and_then(|anchor| float.producer(anchor.value))
        {
            layer.name = float.label(original).into();
        }
    }
    Ok(reports)
}

/// By node, for those that round or compute.
fn gauges(graph: &Graph) -> BTreeMap<usize, Gauge<'_>> {
    let readers = graph.consumers();
    let rounds = |node: &Node| {
        (node.op.is_integer() || matches!(node.op, Op::Quantize(_) | Op::DynamicQuantize(_)))
            && !only_moves_codes(&node.op)
    };
    let rounding = (0..graph.nodes().len()).filter(|&index| rounds(&graph.nodes()[index]));
    let float = graph.float_layers().into_iter().map(|layer| layer.node);
    let gauge = |index: usize| {
        let node = &graph.nodes()[index];
        let grid = codes::result_grid(&node.op);
        let readers = readers[node.output().index()].iter();
        let relevant = readers
            .map(|&reader| saturation(graph.nodes()[reader].op.inner()))
            .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        let gauge = Gauge {
            grid,
            relevant: relevant.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]),
            own: rounds(node).then(Noise::default),
            accumulated: Noise::default(),
            occupancy: grid.filter(|grid| grid.axis.is_none()).map(Occupancy::new),
        };
        (index, gauge)
    };
    rounding.chain(float).map(gauge).collect()
}

fn only_moves_codes(op: &Op) -> bool {
    let Op::Integer(integer) = op else {
        return false;
    };
    let moves = matches!(
        integer.op,
        Op::Reshape { .. } | Op::Permute { .. } | Op::Slice { .. } | Op::Expand { .. }
    );
    moves && integer.clamp.is_none() && integer.inputs[0] == integer.output
}

fn describe<'a>(graph: &'a Graph, node: &'a Node) -> (&'a str, &'a str) {
    match node.op {
        Op::Quantize(_) if graph.inputs().contains(&node.inputs[0]) => {
            (&graph.value(node.inputs[0]).name, "input")
        }
        _ => (graph.label(node), node.op.name()),
    }
}

impl Gauge<'_> {
    fn add(&mut self, expected: &Tensor, alone: Option<Tensor>, actual: &Tensor) {
        let real = |result: &Tensor| codes::clamped(&codes::real(result, self.grid), self.relevant);
        let expected = real(expected);
        let expected = floats(&expected);
        self.accumulated.add(&expected, &floats(&real(actual)));
        if let (Some(own), Some(alone)) = (&mut self.own, alone) {
            own.add(&expected, &floats(&real(&alone)));
        }
        if let Some(occupancy) = &mut self.occupancy {
            occupancy.add(&expected);
        }
    }
}
