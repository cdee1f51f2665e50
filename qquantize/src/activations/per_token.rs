//! Which linear layers need a scale for each row of their input.
//!
//! In a transformer a few tokens and channels are far larger than the rest, and a range that holds
//! them leaves the others a handful of codes. So the rounding noise of each row is set against that
//! row's own power, once for a single range and once for a scale taken from the row.

use std::collections::BTreeMap;

use qgraph::{Graph, Node, Op};
use qobserve::{ExactSum, MinMax, Observer};
use qruntime::Observation;
use serde::{Deserialize, Serialize};

use super::dynamic::{self, Signs};
use crate::Result;
use crate::recipe::{Precision, Precisions};
use crate::roles::{Role, role};

/// One range is kept if its noise is at most this share of the signal's power: 43 dB below it.
const HARMLESS_NOISE: f64 = 1.0 / 20_000.0;
/// It is also kept if scaling each row would divide the noise by no more than this: 1 dB.
const SMALL_GAIN: f64 = 1.26;
/// The zero points that are tried for rows of both signs. None of them clips anything.
const ZERO_POINTS: [u8; 11] = [8, 16, 32, 64, 96, 128, 160, 192, 224, 240, 248];

/// The statistics that [`choose`] needs, by the index of a value, with nothing in them yet.
pub(crate) fn requests(graph: &Graph, precisions: &Precisions) -> BTreeMap<usize, Rows> {
    let signs = dynamic::signs(graph);
    let nodes = graph.nodes().iter().enumerate();
    let layers =
        nodes.filter(|(index, node)| precisions.has_bytes(*index) && takes_tokens(graph, node));
    let inputs = layers.map(|(_, node)| node.inputs[0].index());
    inputs
        .map(|input| (input, Rows::new(signs[input])))
        .collect()
}

/// A layer whose input comes from an equalizer's multiplication always scales each row. It has
/// floats at hand, and a fixed grid would have the layers before it round them as well.
pub(crate) fn choose(
    graph: &Graph,
    seen: &BTreeMap<usize, Rows>,
    precisions: &Precisions,
) -> BTreeMap<usize, Precision> {
    let layers = graph
        .nodes()
        .iter()
        .enumerate()
        .filter(|(_, node)| takes_tokens(graph, node));
    let chosen = layers.filter_map(|(index, node)| {
        let (zero_point, needed) = seen.get(&node.inputs[0].index())?.best_zero_point()?;
        let multiplied = graph
            .value(node.inputs[0])
            .producer
            .is_some_and(|at| precisions.of(at) == Precision::EQUALIZER);
        (needed || multiplied).then(|| {
            (
                index,
                Precision::Dynamic(dynamic::input_of(node, zero_point)),
            )
        })
    });
    let mut chosen: BTreeMap<usize, Precision> = chosen.collect();
    // What follows the last of these is a head. It has few values to calibrate on, and clipping one
    // would go straight into the result.
    if let Some(&last) = chosen.keys().next_back() {
        let is_head = |node: &Node| node.op == Op::Linear && !takes_tokens(graph, node);
        let later = dynamic::everywhere(graph, false)
            .split_off(&last)
            .into_iter();
        chosen.extend(later.filter(|&(index, _)| is_head(&graph.nodes()[index])));
    }
    chosen.retain(|&layer, _| !precisions.has_blocks(layer));
    chosen
}

/// Whether a node is a linear layer with more than a row for each sample. Exporters often merge the
/// batch and the tokens into one axis.
pub(crate) fn takes_tokens(graph: &Graph, node: &Node) -> bool {
    let is_batch = |rows| {
        let mut inputs = graph.inputs().iter();
        inputs.any(|&id| graph.value(id).shape.first() == Some(rows))
    };
    node.op == Op::Linear
        && role(graph, node) == Role::Layer
        && match &graph.value(node.inputs[0]).shape[..] {
            [_] => false,
            [rows, _] => !is_batch(rows),
            _ => true,
        }
}

/// Sums over the rows of one value. They are exact, so the order of the rows does not matter.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rows {
    count: u64,
    extremes: MinMax,
    /// Of the reciprocal of each row's power.
    weights: ExactSum,
    /// For each zero point: of the square of each row's own scale, over the row's power.
    squared_scales: Vec<(u8, ExactSum)>,
}

impl Rows {
    fn new(signs: Signs) -> Self {
        let zero_points: &[u8] = match signs {
            Signs::NonNegative => &[0],
            _ => &ZERO_POINTS,
        };
        let sums = zero_points.iter().map(|&zero| (zero, ExactSum::default()));
        Self {
            count: 0,
            extremes: MinMax::default(),
            weights: ExactSum::default(),
            squared_scales: sums.collect(),
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.extremes.merge(&other.extremes);
        self.weights.merge(&other.weights);
        for (ours, theirs) in self.squared_scales.iter_mut().zip(&other.squared_scales) {
            ours.1.merge(&theirs.1);
        }
    }

    pub(crate) fn observe(&mut self, seen: &Observation) -> Result<()> {
        for_each_row(seen, &mut |row, power| self.add(row, power))
    }

    fn add(&mut self, row: &[f32], power: f64) {
        let mut extremes = MinMax::default();
        extremes.observe(row);
        let [below, above] = reach(&extremes);
        let weight = 1.0 / power;
        self.count += 1;
        self.extremes.merge(&extremes);
        self.weights.add(weight);
        for (zero_point, sum) in &mut self.squared_scales {
            let steps_below = f64::from((*zero_point).max(1));
            let scale = (below / steps_below).max(above / f64::from(255 - *zero_point));
            sum.add(scale * scale * weight);
        }
    }

    /// The best zero point for scaling each row, and whether one range for all would cost too much.
    fn best_zero_point(&self) -> Option<(u8, bool)> {
        // Rounding to steps of `s` adds noise of power `s * s / 12`.
        let noise = |squared_scales: f64| squared_scales / (12.0 * self.count as f64);
        let [below, above] = reach(&self.extremes);
        let scale = (below + above) / 255.0;
        let of_one_range = noise(scale * scale * self.weights.value());
        let choices = self.squared_scales.iter();
        let (zero_point, of_each_row) = choices
            .map(|(zero_point, sum)| (*zero_point, noise(sum.value())))
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        let needed = of_one_range > HARMLESS_NOISE.max(SMALL_GAIN * of_each_row);
        (self.count > 0).then_some((zero_point, needed))
    }
}

/// Shows `visit` each row along the last axis, in their logical order, with its mean square.
pub(crate) fn for_each_row(seen: &Observation, visit: &mut dyn FnMut(&[f32], f64)) -> Result<()> {
    let in_order = seen
        .order
        .iter()
        .filter(|&&axis| seen.shape[axis] > 1)
        .is_sorted();
    let copy = (!in_order).then(|| seen.to_tensor()).transpose()?;
    let values = copy.as_ref().map_or(seen.floats(), |copy| copy.as_slice());
    for row in values
        .unwrap_or_default()
        .chunks(seen.shape[seen.shape.len() - 1])
    {
        let energy: f64 = row.iter().map(|&x| f64::from(x) * f64::from(x)).sum();
        // Any grid holds a row of zeros, and none holds one that is not finite.
        if energy.is_normal() {
            visit(row, energy / row.len() as f64);
        }
    }
    Ok(())
}

/// How far values go below zero, and how far above.
fn reach(extremes: &MinMax) -> [f64; 2] {
    let range = extremes.range().unwrap_or_default();
    [-range.min, range.max].map(|side| f64::from(side.max(0.0)))
}
