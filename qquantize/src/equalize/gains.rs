//! Choosing the gains of a [`Bundle`].
//!
//! Channels that share a grid waste it if their ranges differ. Gains that even them out move the
//! difference into the weights that read them, which share grids too. Between convolutions this is
//! known as cross-layer equalization, and in transformers as SmoothQuant. A few ways to split the
//! difference are tried in a model of the rounding noise. None of them depends on how the channels
//! happened to be scaled, so an ill-scaled model ends up like a well-scaled one.

mod sizes;

use std::collections::BTreeMap;

use qgraph::{Graph, ValueId};
use qobserve::Moments;

use super::bundles::Bundle;
use super::features;
use super::filters::Filters;
use super::rescale::Scaling;
use super::sensitivity::{self, Sensitivity};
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
/// Two bits.
const FAR_COARSER: f64 = 4.0;

/// One of the nodes that divide by the gains.
struct Reader<'a> {
    /// `None` for batch norm, which has no weights to round.
    filters: Option<Filters<'a>>,
    input: &'a [Moments],
    places: &'a [Option<usize>],
    by_row: bool,
    sensitivity: Sensitivity,
}

/// What the choices for all of a graph's bundles share.
pub(crate) struct Chooser<'a> {
    graph: &'a Graph,
    channels: &'a Channels,
    precisions: &'a Precisions,
    sensitivities: BTreeMap<usize, Sensitivity>,
    /// Whether any gains are worth having, as when weights have one scale for a whole tensor.
    always: bool,
}

impl<'a> Chooser<'a> {
    pub(crate) fn new(
        graph: &'a Graph,
        channels: &'a Channels,
        precisions: &'a Precisions,
        always: bool,
    ) -> Self {
        Self {
            graph,
            channels,
            precisions,
            sensitivities: sensitivity::of_layers(graph, channels),
            always,
        }
    }

    /// A bundle's scaling, if it is worth having. Some values have gains `applied` already.
    pub(crate) fn choose(
        &self,
        bundle: &Bundle,
        applied: &BTreeMap<ValueId, Vec<f32>>,
    ) -> Option<Scaling> {
        let plain = self.readers(bundle, self.channels)?;
        let counts = plain.iter().flat_map(|reader| reader.input);
        let least_benefit = match counts.map(|moments| moments.count).max()? {
            ..FEWEST_VALUES => return None,
            FEWEST_VALUES..ENOUGH_VALUES => LEAST_BENEFIT_IF_IN_DOUBT,
            _ if bundle.multiplied => LEAST_BENEFIT_IF_MULTIPLIED,
            _ if self.always => 0.0,
            _ => LEAST_BENEFIT,
        };
        let (&first, member) = bundle.members.first_key_value()?;
        let unchanged = applied
            .get(&first)
            .filter(|gains| gains.len() == bundle.gains);
        let unchanged = unchanged
            .cloned()
            .unwrap_or_else(|| vec![1.0; bundle.gains]);
        let before = noise(&plain, &unchanged);

        let offsets = (bundle.is_raw)
            .then(|| features::offsets(self.graph, bundle, plain[0].input))
            .flatten();
        let centred = (offsets.as_ref()).map(|by| self.channels.centred(first, member.axis, by));
        let channels = centred.as_ref().unwrap_or(self.channels);
        let readers = self.readers(bundle, channels)?;
        let sizes = Sizes::new(self.graph, bundle, channels, &readers);
        let candidates = MIGRATIONS.iter().filter_map(|&migration| {
            let gains = sizes.gains(migration)?;
            let harms = |(new, old): (&Reader, &Reader)| new.coarsens_many(&gains, old, &unchanged);
            if readers.iter().zip(&plain).any(harms) {
                return None;
            }
            let caution = 1.0 + CAUTION * (migration - MIGRATIONS[0]);
            Some((noise(&readers, &gains) * caution, gains))
        });
        let (least, gains) = candidates.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (least * least_benefit < before).then_some(Scaling { gains, offsets })
    }

    /// Those that round what they read.
    fn readers<'b>(
        &'b self,
        bundle: &'b Bundle,
        channels: &'b Channels,
    ) -> Option<Vec<Reader<'b>>> {
        let reader = |&index: &usize| {
            let node = &self.graph.nodes()[index];
            let member = bundle.members.get(&node.inputs[0])?;
            let input = channels.of(node.inputs[0], member.axis)?;
            let of_layer = self.sensitivities.get(&index).cloned();
            Some(Reader {
                filters: Filters::of(self.graph, node),
                input,
                places: &member.gains,
                by_row: takes_tokens(self.graph, node),
                sensitivity: of_layer.unwrap_or_else(|| Sensitivity::of_norm(input)),
            })
        };
        let readers = bundle.readers.iter();
        let rounded = readers.filter(|&&index| !self.precisions.is_float(index));
        rounded.map(reader).collect()
    }
}

fn noise(readers: &[Reader], gains: &[f32]) -> f64 {
    readers.iter().map(|reader| reader.noise(gains)).sum()
}

impl Reader<'_> {
    /// The noise that rounding the input and the weights would add, up to a constant factor.
    fn noise(&self, gains: &[f32]) -> f64 {
        let gains = self.by_channel(gains);
        let channels = self.input.iter().zip(&gains).zip(&self.sensitivity.inputs);
        let passed_on: f64 = channels
            .map(|((moments, gain), sensitivity)| {
                sensitivity * moments.nonzero_share / (gain * gain)
            })
            .sum();
        let step = self.step(&gains);
        step * step * passed_on
            + self
                .filters
                .map_or(0.0, |filters| self.weight_noise(&filters, &gains))
    }

    /// Whether `gains` leave many channels far coarser than they were. No model of the noise is
    /// trusted that far: if it is wrong about a few channels, they must not ruin the rest.
    fn coarsens_many(&self, gains: &[f32], before: &Self, old_gains: &[f32]) -> bool {
        let (gains, old_gains) = (self.by_channel(gains), before.by_channel(old_gains));
        let (step, old_step) = (self.step(&gains), before.step(&old_gains));
        let pairs = gains.iter().zip(&old_gains).zip(before.input);
        // Only a channel that spanned some codes has anything to lose.
        let resolved = pairs.filter(|((_, old), input)| input.variance().sqrt() * *old > old_step);
        let coarser = resolved.map(|((new, old), _)| step / new > FAR_COARSER * old_step / old);
        let coarser = Vec::from_iter(coarser);
        let count = coarser.iter().filter(|&&is| is).count();
        2 * count > coarser.len() && 8 * count > self.input.len()
    }

    fn by_channel(&self, gains: &[f32]) -> Vec<f64> {
        let gain = |place: &Option<usize>| place.map_or(1.0, |place| f64::from(gains[place]));
        self.places.iter().map(gain).collect()
    }

    /// The step of the input's grid.
    fn step(&self, gains: &[f64]) -> f64 {
        let (mut below, mut above) = (0.0f64, 0.0f64);
        for (moments, gain) in self.input.iter().zip(gains) {
            let ends = ends(moments, self.by_row);
            (below, above) = (below.max(ends[0] * gain), above.max(ends[1] * gain));
        }
        if self.by_row {
            // Where each channel is seldom active, a row still has some that are.
            let peaks = self
                .input
                .iter()
                .zip(gains)
                .map(|(m, gain)| f64::from(m.range.max) * gain)
                .map(|peak| peak * peak);
            above = above.max((peaks.sum::<f64>() / gains.len() as f64).sqrt());
        }
        (below + above) / 255.0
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
        self.sensitivity
            .outputs
            .iter()
            .enumerate()
            .map(of_output)
            .sum()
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

fn largest(sizes: impl Iterator<Item = f32>) -> f32 {
    sizes.fold(0.0, |most, size| if size > most { size } else { most })
}
