//! How large the channels of a bundle can get, and the gains that follow.
//!
//! The largest value seen is a poor guide. A channel that fires for one class in a thousand may have
//! been quiet on every sample, and a gain that fills the grid with that would clip it when it
//! matters. So each channel is given room for what its like have shown.

use qgraph::Graph;

use super::Reader;
use crate::equalize::bundles::Bundle;
use crate::equalize::filters::Filters;
use crate::stats::channels::Channels;

/// Against the spread of what goes into it, any channel may have a tail as long as that of the
/// channel at this quantile,
const LONG_TAIL: f64 = 0.9;
/// times this.
const RESERVE: f64 = 1.5;
/// One whose mean is this many spreads from zero is held there by its bias, and shows no tail.
const HELD_BY_BIAS: f64 = 32.0;
/// A channel counts as at least this important, against the most important.
const LEAST_IMPORTANCE: f64 = 1e-3;
/// Far beyond what any model needs, and far from overflowing its weights.
const LARGEST_GAIN: f64 = 1e9;

/// What is known of each place in a bundle's list.
pub(crate) struct Sizes {
    /// How far its channels may go from zero.
    reach: Vec<f64>,
    /// How strongly they are read.
    weight: Vec<f64>,
    /// The largest gain that keeps them inside their clamps, if they have any.
    room: Vec<Option<f64>>,
    /// The reach that the most important channel is to have afterwards.
    top: f64,
}

impl Sizes {
    pub(crate) fn new(
        graph: &Graph,
        bundle: &Bundle,
        channels: &Channels,
        readers: &[Reader],
    ) -> Self {
        let (mut reach, mut fixed_reach) = (vec![0.0f64; bundle.gains], 0.0f64);
        let mut means = vec![0.0f64; bundle.gains];
        for (&id, member) in &bundle.members {
            let seen = channels.of(id, member.axis).unwrap_or_default();
            for (&place, moments) in member.gains.iter().zip(seen) {
                let reach = place.map_or(&mut fixed_reach, |place| &mut reach[place]);
                *reach = reach.max(moments.range.magnitude().into());
                place.inspect(|&place| means[place] = means[place].max(moments.mean.abs()));
            }
        }
        let top = match fixed_reach > 0.0 {
            true => fixed_reach,
            false => reach.iter().copied().fold(0.0, f64::max),
        };
        if !bundle.multiplied {
            let spreads = spreads(graph, bundle, channels);
            let free = (0..bundle.gains).filter(|&at| means[at] < HELD_BY_BIAS * spreads[at]);
            let tail = quantile(free.map(|at| reach[at] / spreads[at]), LONG_TAIL);
            for (reach, spread) in reach.iter_mut().zip(spreads) {
                *reach = reach.max(RESERVE * tail * spread);
            }
        } else if !bundle.is_raw && readers.iter().any(|reader| reader.by_row) {
            // No spread is known, so outliers are brought down and quiet channels left alone.
            let usual = quantile(reach.iter().copied(), 0.5);
            reach.iter_mut().for_each(|reach| *reach = reach.max(usual));
        }

        let mut weight = vec![0.0f64; bundle.gains];
        for reader in readers {
            for (place, sensitivity) in reader.places.iter().zip(&reader.sensitivity.inputs) {
                place.inspect(|&place| weight[place] += sensitivity);
            }
        }
        Self {
            room: rooms(bundle, &reach),
            weight: weight.into_iter().map(f64::sqrt).collect(),
            reach,
            top,
        }
    }

    /// A channel's reach times its weight is its importance, which no gain changes. It gets a share
    /// of the grid that rises with that; at a migration of 1, all get the whole.
    pub(crate) fn gains(&self, migration: f64) -> Option<Vec<f32>> {
        let importances = || {
            self.reach
                .iter()
                .zip(&self.weight)
                .map(|(reach, weight)| reach * weight)
        };
        let greatest = Some(importances().fold(0.0, f64::max)).filter(|most| most.is_normal())?;
        let gains = importances().enumerate().map(|(place, importance)| {
            let share = libm::pow(
                (importance / greatest).max(LEAST_IMPORTANCE),
                1.0 - migration,
            );
            let gain = match (self.reach[place], self.weight[place]) {
                (0.0, 0.0) => 1.0,
                // Nothing flows here, so it only matters that its weights do not stand out.
                (0.0, weight) => self.top * weight / greatest,
                (reach, _) => self.top * share / reach,
            };
            // Below 1, a gain would let through what the clamp is there to cut.
            let gain = self.room[place].map_or(gain, |room| gain.min(room).max(1.0));
            gain.clamp(1.0 / LARGEST_GAIN, LARGEST_GAIN) as f32
        });
        let gains: Vec<f32> = gains.collect();
        gains.iter().all(|gain| gain.is_finite()).then_some(gains)
    }
}

/// By place: the standard deviation of what the layers before it put in, or 0 if there are none.
fn spreads(graph: &Graph, bundle: &Bundle, channels: &Channels) -> Vec<f64> {
    let mut sums = vec![0.0f64; bundle.gains];
    for (&id, member) in &bundle.members {
        let made = graph.producer(id).and_then(|node| {
            let filters = Filters::of(graph, node)?;
            Some(filters.variances(channels.of(node.inputs[0], filters.axis)?))
        });
        for (place, variance) in member.gains.iter().zip(made.unwrap_or_default()) {
            place.inspect(|&place| sums[place] += variance);
        }
    }
    sums.into_iter().map(f64::sqrt).collect()
}

fn rooms(bundle: &Bundle, reach: &[f64]) -> Vec<Option<f64>> {
    let mut rooms = vec![None; reach.len()];
    for (id, clamp) in &bundle.limits {
        let ends = [-clamp.min, clamp.max].into_iter().filter(|&end| end > 0.0);
        let nearest = f64::from(ends.fold(f32::INFINITY, f32::min));
        for &place in bundle.members[id].gains.iter().flatten() {
            rooms[place] =
                Some((nearest / reach[place]).min(rooms[place].unwrap_or(f64::INFINITY)));
        }
    }
    rooms
}

/// Of the values that are neither zero nor infinite; 0 if there are none.
fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.filter(|value| value.is_normal()).collect();
    values.sort_by(f64::total_cmp);
    values
        .get((values.len() as f64 * share) as usize)
        .copied()
        .unwrap_or(0.0)
}
