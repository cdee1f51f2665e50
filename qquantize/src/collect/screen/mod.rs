//! Looking at each sample before it counts.
//!
//! A sample is judged by what it does to the model's first layers, not by its own numbers: a feature
//! may be huge and have tiny weights, and a model may replace -9999 or NaN before any layer sees it.
//! The first pass inspects every sample on the way. Only if it meets outliers is it made again, and
//! from then on they are left out.

mod findings;
mod peaks;

use std::sync::OnceLock;

use qgraph::{DType, Graph, Node, Op, Tensor, ValueId};
use qruntime::{Input, Session};
use serde::{Deserialize, Serialize};

use super::feed::{self, Round};
use crate::equalize::features;
use crate::recipe::Precisions;
use crate::roles::{Role, downstream, is_quantizable, role};
use crate::{Result, SessionOptions};
pub(crate) use findings::{Findings, Screened};
use peaks::Level;

/// What a pass does with each sample first.
#[derive(Clone, Debug)]
pub(crate) struct Screen {
    /// The float model as far as its first layers, whose results are the outputs.
    pub front: Option<Graph>,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Task {
    /// Gathers what [`Screen::conclude`] needs. Refuses infinity and NaN that reach one of these
    /// values, or an output.
    Inspect { rounded: Vec<String> },
    /// Leaves out a sample that takes a first layer above its limit.
    Filter { limits: Vec<Option<Level>> },
}

impl Screen {
    /// For the first pass.
    pub(crate) fn new(graph: &Graph, precisions: &Precisions) -> Result<Self> {
        let nodes = graph.nodes().iter().enumerate();
        let quantized =
            nodes.filter(|&(at, node)| is_quantizable(graph, node) && !precisions.is_float(at));
        let operands = quantized.flat_map(|(_, node)| &node.inputs);
        let rounded = operands.filter(|&&id| is_activation(graph, id));
        let rounded = rounded.map(|&id| graph.value(id).name.clone()).collect();
        Ok(Self {
            front: front(graph)?,
            task: Task::Inspect { rounded },
        })
    }

    /// What the first pass found, and the screen for all passes if there are outliers.
    pub(crate) fn conclude(self, seen: &Screened) -> (Findings, Option<Self>) {
        let mut findings = Findings::default();
        let mut limits = Vec::new();
        for (position, layer) in self.front.iter().flat_map(Graph::outputs).enumerate() {
            let peaks = seen.peaks.get(&position).cloned().unwrap_or_default();
            limits.push(peaks.limit());
            if peaks.limit().is_some() {
                findings.with_outliers.push(layer.name.clone());
            }
            if peaks.are_uneven() {
                findings.uneven.push(layer.name.clone());
            }
        }
        let unvaried = (seen.hashes.iter()).filter(|(_, [a, b])| a == b && seen.runs > 1);
        findings.unvaried_inputs = unvaried.map(|(&input, _)| input).collect();
        let filter = (!findings.with_outliers.is_empty()).then_some(Self {
            front: self.front,
            task: Task::Filter { limits },
        });
        (findings, filter)
    }
}

impl Findings {
    /// Takes note of the samples that a pass left out.
    pub(crate) fn count_outliers(&mut self, seen: &Screened) {
        (self.outliers, self.examples) = (seen.outliers, seen.examples.clone());
    }
}

/// A [`Screen`] at work on the samples for `graph`.
pub(crate) struct Screener<'a> {
    task: &'a Task,
    graph: &'a Graph,
    options: SessionOptions,
    front: Option<Session>,
    /// Made when the first sample that is not finite comes.
    whole: OnceLock<Session>,
}

impl<'a> Screener<'a> {
    pub(crate) fn new(
        screen: &'a Screen,
        graph: &'a Graph,
        options: &SessionOptions,
    ) -> Result<Self> {
        let front = (screen.front.as_ref()).map(|front| Session::new(front, options));
        Ok(Self {
            task: &screen.task,
            graph,
            options: options.clone(),
            front: front.transpose()?,
            whole: OnceLock::new(),
        })
    }

    /// Whether the round's samples are to be used.
    pub(crate) fn admits(&self, round: &Round, seen: &mut Screened) -> Result<bool> {
        let tensors = &round.batch.inputs;
        let inputs: Vec<Input> = tensors.iter().map(Input::from).collect();
        let results = self.front.as_ref().map(|front| front.run(&inputs));
        let results = results.transpose()?.unwrap_or_default();
        let levels = results.iter().map(|result| Level::of(floats(result)));
        match self.task {
            Task::Inspect { rounded } => {
                if let Some(place) = round.first_non_finite(self.graph)
                    && !self.stays_finite(&inputs, rounded)?
                {
                    return Err(place.into_refusal());
                }
                seen.runs += 1;
                for (layer, level) in levels.enumerate() {
                    level.inspect(|&level| seen.peaks.entry(layer).or_default().add(level, 1));
                }
                for (position, tensor) in tensors.iter().enumerate() {
                    if tensor.dtype() == DType::F32 && round.has_rows(tensor) {
                        seen.add_hash(position, feed::fingerprint(std::slice::from_ref(tensor)));
                    }
                }
                Ok(true)
            }
            Task::Filter { limits } => {
                let mut pairs = levels.zip(limits);
                let is_outlier = pairs.any(|(level, &limit)| limit.is_some() && level > limit);
                if is_outlier {
                    seen.add_outliers(round.batch.labels.len() as u64, round.largest(self.graph));
                }
                Ok(!is_outlier)
            }
        }
    }

    fn stays_finite(&self, inputs: &[Input], rounded: &[String]) -> Result<bool> {
        let session = match self.whole.get() {
            Some(session) => session,
            None => {
                let ids = Vec::from_iter(rounded.iter().filter_map(|name| self.graph.find(name)));
                let session = Session::observing(self.graph, &self.options, &ids)?;
                self.whole.get_or_init(|| session)
            }
        };
        let are_finite = |values: &[f32]| values.iter().all(|value| value.is_finite());
        let mut finite = true;
        let outputs = session.run_observed(inputs, &mut |seen| {
            finite &= are_finite(seen.floats().unwrap_or_default());
        })?;
        Ok(finite && outputs.iter().all(|output| are_finite(floats(output))))
    }
}

fn floats(tensor: &Tensor) -> &[f32] {
    tensor.as_slice().unwrap_or_default()
}

fn is_activation(graph: &Graph, id: ValueId) -> bool {
    graph.value(id).dtype == DType::F32 && graph.constant(id).is_none()
}

/// The part of a model up to the layers that an input's magnitude reaches first, if there are any.
fn front(graph: &Graph) -> Result<Option<Graph>> {
    let is_layer = |node: &Node| role(graph, node) == Role::Layer;
    // A normalization forgets the magnitude.
    let passes = |node: &Node| match node.op {
        Op::LayerNorm { .. }
        | Op::Softmax { .. }
        | Op::SafeSoftmax { .. }
        | Op::ExactSoftmax { .. }
        | Op::Compare(_) => false,
        _ => !is_layer(node),
    };
    // Integers are tokens or masks, unless a layer reads them as features.
    let floats = (graph.inputs().iter().copied()).filter(|&id| is_activation(graph, id));
    let (reached, raw) = (downstream(graph, floats, passes), features::raw(graph));
    let is_first = |node: &&Node| {
        is_layer(node) && (reached[node.inputs[0].index()] || raw[node.inputs[0].index()])
    };
    let first = Vec::from_iter(graph.nodes().iter().filter(is_first));
    if first.is_empty() {
        return Ok(None);
    }
    let mut front = graph.without_outputs();
    for node in first {
        front.add_output(&graph.value(node.output()).name, node.output())?;
    }
    Ok(Some(qgraph::prune(&front)?))
}
