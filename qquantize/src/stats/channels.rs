//! What the data shows of each channel of the values that layers read.

use std::collections::BTreeMap;

use qgraph::{Graph, ValueId};
use qobserve::{ChannelMoments, Moments};
use qruntime::Observation;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::activations::per_token::{for_each_row, takes_tokens};
use crate::equalize::bundles::Bundle;
use crate::equalize::filters::Filters;
use crate::placement::Placement;
use crate::stats::Statistics;

/// Gathers the moments of one value's channels.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Probe {
    /// Whether each row is first brought to unit power, so that a few huge tokens do not speak for
    /// all. One more channel then holds the factor, from which the scale of a usual row follows.
    by_row: bool,
    moments: ChannelMoments,
}

/// The moments of some values' channels, by the value's index and the axis.
#[derive(Default)]
pub(crate) struct Channels(BTreeMap<(usize, usize), Vec<Moments>>);

impl Probe {
    pub(crate) fn new(channels: usize, by_row: bool) -> Self {
        let moments = ChannelMoments::new(channels + usize::from(by_row));
        Self { by_row, moments }
    }

    pub(crate) fn observe(&mut self, seen: &Observation, axis: usize) -> Result<()> {
        if self.by_row {
            let mut rows = Vec::new();
            for_each_row(seen, &mut |row, power| {
                let factor = (1.0 / power.sqrt()) as f32;
                rows.extend(row.iter().map(|x| x * factor));
                rows.push(factor);
            })?;
            return Ok(self.moments.observe(&rows, 1)?);
        }
        // A channel is summed in its logical order, since layouts may differ between backends.
        let others = seen
            .order
            .iter()
            .filter(|&&other| other != axis && seen.shape[other] > 1);
        if others.is_sorted() {
            let values = seen.floats().unwrap_or_default();
            return Ok(self.moments.observe(values, seen.stride(axis).max(1))?);
        }
        let (copy, stride) = (seen.to_tensor()?, seen.shape[axis + 1..].iter().product());
        Ok(self
            .moments
            .observe(copy.as_slice().unwrap_or_default(), stride)?)
    }

    pub(crate) fn merge(&mut self, other: &Self) -> Result<()> {
        Ok(self.moments.merge(&other.moments)?)
    }

    fn channels(&self) -> Vec<Moments> {
        let mut channels = self.moments.channels();
        if let Some(factor) = channels
            .pop_if(|_| self.by_row)
            .filter(|factor| factor.mean > 0.0)
        {
            channels
                .iter_mut()
                .for_each(|moments| scale(moments, 1.0 / factor.mean));
        }
        channels
    }
}

impl Channels {
    /// Asks for every layer's input, and for the members of bundles that bear on their gains.
    pub(crate) fn requests(graph: &Graph, bundles: &[Bundle], placement: &Placement) -> Statistics {
        let mut wanted = Statistics::default();
        let probes = &mut wanted.channels;
        for node in graph.nodes() {
            if let Some(filters) = Filters::of(graph, node) {
                let probe = Probe::new(filters.inputs(), takes_tokens(graph, node));
                probes.insert((node.inputs[0].index(), filters.axis), probe);
            }
        }
        for bundle in bundles {
            let plain = |id: ValueId| {
                let member = &bundle.members[&id];
                (
                    (id.index(), member.axis),
                    Probe::new(member.gains.len(), false),
                )
            };
            let read = bundle
                .readers
                .iter()
                .map(|&node| graph.nodes()[node].inputs[0]);
            let measured = bundle
                .members
                .keys()
                .copied()
                .filter(|&id| placement.is_measured(id));
            for (key, probe) in read.chain(measured).map(plain) {
                probes.entry(key).or_insert(probe);
            }
            // Raw features are centred by their real means.
            probes.extend(
                (bundle.members.keys())
                    .filter(|_| bundle.is_raw)
                    .map(|&id| plain(id)),
            );
            // What a clamp lets through must be known as it really is.
            probes.extend(bundle.limits.iter().map(|limit| plain(limit.0)));
        }
        wanted
    }

    pub(crate) fn new(seen: &Statistics) -> Self {
        Self(
            seen.channels
                .iter()
                .map(|(&key, probe)| (key, probe.channels()))
                .collect(),
        )
    }

    pub(crate) fn of(&self, id: ValueId, axis: usize) -> Option<&[Moments]> {
        self.0.get(&(id.index(), axis)).map(Vec::as_slice)
    }

    /// What is known of one value, after `offsets` are taken from its channels.
    pub(crate) fn centred(&self, id: ValueId, axis: usize, offsets: &[f32]) -> Self {
        let mut channels = self.of(id, axis).unwrap_or_default().to_vec();
        for (moments, &offset) in channels
            .iter_mut()
            .zip(offsets)
            .filter(|(_, by)| **by != 0.0)
        {
            // The range holds zero, so only its far end is known.
            let (variance, far) = (moments.variance(), moments.range.magnitude() - offset.abs());
            let reach = far.max(3.0 * variance.sqrt() as f32);
            (moments.range.min, moments.range.max) = (-reach, reach);
            (moments.mean, moments.power) = (0.0, variance);
        }
        Self([((id.index(), axis), channels)].into())
    }

    /// Takes what `source` knows of `original` for `copy`, which is that times gains along an axis.
    pub(crate) fn adopt(
        &mut self,
        copy: ValueId,
        source: &Self,
        original: ValueId,
        gains: Option<&(usize, Vec<f32>)>,
    ) {
        let known = source
            .0
            .range((original.index(), 0)..=(original.index(), usize::MAX));
        for (&(_, axis), moments) in
            known.filter(|(key, _)| gains.is_none_or(|gains| gains.0 == key.1))
        {
            let mut moments = moments.clone();
            for (moments, &gain) in moments
                .iter_mut()
                .zip(gains.map_or(&[][..], |gains| &gains.1))
            {
                scale(moments, gain.into());
            }
            self.0.insert((copy.index(), axis), moments);
        }
    }
}

fn scale(moments: &mut Moments, gain: f64) {
    moments.range.min *= gain as f32;
    moments.range.max *= gain as f32;
    moments.mean *= gain;
    moments.power *= gain * gain;
}
