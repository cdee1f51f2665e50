//! Choosing the gains of a [`Bundle`].
//!
//! Channels that share a grid waste it if their ranges differ. Gains that even them out move the
//! difference into the weights that read them, which share grids too. Between convolutions this is
//! known as cross-layer equalization, and in transformers as SmoothQuant. A few ways to split the
//! difference are tried in a model of the rounding noise. None of them depends on how the channels
//! happened to be scaled, so an ill-scaled model ends up like a well-scaled one.

mod sizes;

use qgraph::{Graph, Node};
use qobserve::Moments;

use super::bundles::Bundle;
use super::filters::Filters;
use crate::activations::per_token::takes_tokens;
use crate::recipe::Precisions;
use crate::stats::channels::Channels;
use crate::weights::nearest::LIMIT;
use sizes::Sizes;

/// How much of the difference moves to the weights.
const MIGRATIONS: [f64; 4] = [0.35, 0.5, 0.75, 1.0];
/// The more that moves, the more the gains rely on ranges that other data may exceed. So much of
/// the noise is added for that.
const CAUTION: f64 = 0.2;
/// Gains must divide the modelled noise by this much to be used.
const LEAST_BENEFIT: f64 = 1.1;
/// The same where they take a multiplication of their own,
const LEAST_BENEFIT_IF_MULTIPLIED: f64 = 2.0;
/// and where so few values were seen that the ranges are in doubt.
const LEAST_BENEFIT_IF_IN_DOUBT: f64 = 10.0;
const ENOUGH_VALUES: u64 = 32;
const FEWEST_VALUES: u64 = 4;
/// One of the nodes that divide by the gains.
struct Reader<'a> {
    /// `None` for batch norm, which has no weights to round.
    filters: Option<Filters<'a>>,
    input: &'a [Moments],
    places: &'a [Option<usize>],
    by_row: bool,
    /// By output: what its noise counts for, so that each is measured against its own variance.
    worth: Vec<f64>,
    /// By input channel: the noise in the outputs for a unit of noise in it.
    sensitivity: Vec<f64>,
}

/// A gain for each place in the bundle's list, if they are worth having. With `always`, as when
/// weights have one scale for a whole tensor, they are.
pub(crate) fn gains(
    graph: &Graph,
    bundle: &Bundle,
    channels: &Channels,
    precisions: &Precisions,
    always: bool,
) -> Option<Vec<f32>> {
    let rounded = bundle
        .readers
        .iter()
        .filter(|node| !precisions.is_float(**node));
    let readers = rounded.map(|&node| Reader::new(graph, &graph.nodes()[node], bundle, channels));
    let readers: Vec<Reader> = readers.collect::<Option<_>>()?;
    let counts = readers
        .iter()
        .flat_map(|reader| reader.input)
        .map(|moments| moments.count);
    let least_benefit = match counts.max()? {
        ..FEWEST_VALUES => return None,
        FEWEST_VALUES..ENOUGH_VALUES => LEAST_BENEFIT_IF_IN_DOUBT,
        _ if bundle.multiplied => LEAST_BENEFIT_IF_MULTIPLIED,
        _ if always => 0.0,
        _ => LEAST_BENEFIT,
    };
    let sizes = Sizes::new(graph, bundle, channels, &readers);
    let noise = |gains: &[f32]| {
        readers
            .iter()
            .map(|reader| reader.noise(gains))
            .sum::<f64>()
    };
    let candidates = MIGRATIONS.iter().filter_map(|&migration| {
        let gains = sizes.gains(migration)?;
        Some((
            noise(&gains) * (1.0 + CAUTION * (migration - MIGRATIONS[0])),
            gains,
        ))
    });
    let (least, gains) = candidates.min_by(|a, b| a.0.total_cmp(&b.0))?;
    (least * least_benefit < noise(&vec![1.0; bundle.gains])).then_some(gains)
}

impl<'a> Reader<'a> {
    fn new(
        graph: &'a Graph,
        node: &Node,
        bundle: &'a Bundle,
        channels: &'a Channels,
    ) -> Option<Self> {
        let member = bundle.members.get(&node.inputs[0])?;
        let (filters, input) = (
            Filters::of(graph, node),
            channels.of(node.inputs[0], member.axis)?,
        );
        let variances = match &filters {
            Some(filters) => variances(filters, input),
            None => input.iter().map(Moments::variance).collect(),
        };
        let count = variances.len() as f64;
        let worth = |&variance: &f64| {
            if variance > 0.0 {
                1.0 / (variance * count)
            } else {
                0.0
            }
        };
        let worth: Vec<f64> = variances.iter().map(worth).collect();
        let sensitivity = filters.map_or_else(
            || worth.clone(),
            |filters| {
                let mut sums = vec![0.0; input.len()];
                for (output, worth) in worth.iter().enumerate() {
                    filters
                        .windows(output)
                        .for_each(|(channel, taps)| sums[channel] += worth * energy(taps));
                }
                sums
            },
        );
        Some(Self {
            filters,
            input,
            places: &member.gains,
            by_row: takes_tokens(graph, node),
            worth,
            sensitivity,
        })
    }

    /// The noise that rounding the input and the weights would add, up to a constant factor.
    fn noise(&self, gains: &[f32]) -> f64 {
        let gain = |place: &Option<usize>| place.map_or(1.0, |place| f64::from(gains[place]));
        let gains: Vec<f64> = self.places.iter().map(gain).collect();
        let (mut below, mut above, mut passed_on) = (0.0f64, 0.0f64, 0.0);
        for ((moments, gain), sensitivity) in self.input.iter().zip(&gains).zip(&self.sensitivity) {
            let ends = ends(moments, self.by_row);
            (below, above) = (below.max(ends[0] * gain), above.max(ends[1] * gain));
            passed_on += sensitivity * moments.nonzero_share / (gain * gain);
        }
        if self.by_row {
            // Where each channel is seldom active, a row still has some that are.
            let peaks = self
                .input
                .iter()
                .zip(&gains)
                .map(|(m, gain)| f64::from(m.range.max) * gain)
                .map(|peak| peak * peak);
            above = above.max((peaks.sum::<f64>() / gains.len() as f64).sqrt());
        }
        let step = (below + above) / 255.0;
        step * step * passed_on
            + self
                .filters
                .map_or(0.0, |filters| self.weight_noise(&filters, &gains))
    }

    fn weight_noise(&self, filters: &Filters, gains: &[f64]) -> f64 {
        let scaled = self
            .input
            .iter()
            .zip(gains)
            .map(|(m, gain)| m.variance() * gain * gain);
        let scaled: Vec<f64> = scaled.collect();
        let group_variance = |group: &[f64]| group.iter().sum::<f64>() * filters.taps as f64;
        let groups: Vec<f64> = scaled
            .chunks(filters.group_inputs)
            .map(group_variance)
            .collect();
        let inverse: Vec<f32> = gains.iter().map(|gain| (1.0 / gain) as f32).collect();
        let of_output = |(output, worth): (usize, &f64)| {
            let windows = filters.windows(output);
            let sizes = windows
                .map(|(channel, taps)| largest(taps.iter().map(|w| w.abs())) * inverse[channel]);
            let step = f64::from(largest(sizes)) / f64::from(LIMIT);
            step * step * groups[output / (filters.outputs / filters.groups)] * worth
        };
        self.worth.iter().enumerate().map(of_output).sum()
    }
}

/// How far a channel goes below zero, and how far above. A row with a scale of its own need only
/// hold what is usual.
fn ends(moments: &Moments, by_row: bool) -> [f64; 2] {
    let (min, max) = (f64::from(moments.range.min), f64::from(moments.range.max));
    let usual = 3.0 * moments.variance().sqrt();
    match by_row {
        true => [
            (usual - moments.mean).clamp(0.0, -min),
            (moments.mean + usual).clamp(0.0, max),
        ],
        false => [-min, max],
    }
}

/// The variance of each output, if the inputs were unrelated.
fn variances(filters: &Filters, input: &[Moments]) -> Vec<f64> {
    let input: Vec<f64> = input.iter().map(Moments::variance).collect();
    let of = |output| {
        filters
            .windows(output)
            .map(|(channel, taps)| energy(taps) * input[channel])
            .sum()
    };
    (0..filters.outputs).map(of).collect()
}

fn energy(taps: &[f32]) -> f64 {
    taps.iter().map(|&w| f64::from(w) * f64::from(w)).sum()
}

fn largest(sizes: impl Iterator<Item = f32>) -> f32 {
    sizes.fold(0.0, |most, size| if size > most { size } else { most })
}
