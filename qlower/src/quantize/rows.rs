//! Which linear layers need a scale for each row of their input.
//!
//! In a transformer a few tokens and channels are far larger than the rest, and a range that holds
//! them leaves the others a handful of codes. So the rounding noise of each row is set against that
//! row's own power, once for a single range and once for a scale taken from the row.

use std::collections::BTreeMap;

use qgraph::{Graph, Node, Op, ValueId};
use qobserve::{ExactSum, MinMax, Observer};
use qruntime::Observation;

use super::dynamic::{self, DynamicInputs, Signs};
use super::feed::Feed;
use super::roles::{Role, role};
use crate::Result;

/// One range is kept if its noise is at most this share of the signal's power: 36 dB below it.
const HARMLESS_NOISE: f64 = 1.0 / 4000.0;
/// It is also kept if scaling each row would divide the noise by no more than this: 3 dB.
const SMALL_GAIN: f64 = 2.0;
/// The zero points that are tried for rows of both signs. None of them clips anything.
const ZERO_POINTS: [u8; 11] = [8, 16, 32, 64, 96, 128, 160, 192, 224, 240, 248];

/// Goes through the data, unless no linear layer has several rows for each sample.
pub(super) fn choose(graph: &Graph, feed: &mut Feed) -> Result<DynamicInputs> {
    let nodes = graph.nodes().iter().enumerate();
    let layers: Vec<(usize, &Node)> = nodes
        .filter(|(_, node)| takes_tokens(graph, node))
        .collect();
    if layers.is_empty() {
        return Ok(DynamicInputs::new());
    }
    let signs = dynamic::signs(graph);
    let mut inputs: BTreeMap<ValueId, Rows> = BTreeMap::new();
    for id in layers.iter().map(|(_, node)| node.inputs[0]) {
        inputs.insert(id, Rows::new(signs[id.index()]));
    }
    let watched: Vec<ValueId> = inputs.keys().copied().collect();
    feed.run("comparing rows", &watched, &mut |seen, _| {
        let rows = inputs.get_mut(&seen.value);
        rows.map_or(Ok(()), |rows| rows.observe(&seen))
    })?;
    let chosen = layers.into_iter().filter_map(|(index, node)| {
        let zero_point = inputs[&node.inputs[0]].dynamic_zero_point()?;
        Some((index, dynamic::input_of(node, zero_point)))
    });
    Ok(chosen.collect())
}

/// Whether a node is a linear layer with more than a row for each sample. Exporters often merge the
/// batch and the tokens into one axis.
fn takes_tokens(graph: &Graph, node: &Node) -> bool {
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
struct Rows {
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

    fn observe(&mut self, seen: &Observation) -> Result<()> {
        let last = seen.shape.len() - 1;
        let copy = (seen.stride(last) != 1).then(|| seen.to_tensor());
        let copy = copy.transpose()?;
        let values = copy.as_ref().map_or(seen.floats(), |copy| copy.as_slice());
        for row in values.unwrap_or_default().chunks(seen.shape[last]) {
            self.add(row);
        }
        Ok(())
    }

    fn add(&mut self, row: &[f32]) {
        let energy: f64 = row.iter().map(|&x| f64::from(x) * f64::from(x)).sum();
        // Any grid holds a row of zeros, and none holds one that is not finite.
        if !energy.is_normal() {
            return;
        }
        let mut extremes = MinMax::default();
        extremes.observe(row);
        let [below, above] = reach(&extremes);
        let weight = row.len() as f64 / energy;
        self.count += 1;
        self.extremes.merge(&extremes);
        self.weights.add(weight);
        for (zero_point, sum) in &mut self.squared_scales {
            let steps_below = f64::from((*zero_point).max(1));
            let scale = (below / steps_below).max(above / f64::from(255 - *zero_point));
            sum.add(scale * scale * weight);
        }
    }

    /// The best zero point, if one range for all rows would cost too much.
    fn dynamic_zero_point(&self) -> Option<u8> {
        // Rounding to steps of `s` adds noise of power `s * s / 12`.
        let noise = |squared_scales: f64| squared_scales / (12.0 * self.count as f64);
        let [below, above] = reach(&self.extremes);
        let scale = (below + above) / 255.0;
        let of_one_range = noise(scale * scale * self.weights.value());
        let choices = self.squared_scales.iter();
        let (zero_point, of_each_row) = choices
            .map(|(zero_point, sum)| (*zero_point, noise(sum.value())))
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        (self.count > 0 && of_one_range > HARMLESS_NOISE.max(SMALL_GAIN * of_each_row))
            .then_some(zero_point)
    }
}

/// How far values go below zero, and how far above.
fn reach(extremes: &MinMax) -> [f64; 2] {
    let range = extremes.range().unwrap_or_default();
    [-range.min, range.max].map(|side| f64::from(side.max(0.0)))
}
