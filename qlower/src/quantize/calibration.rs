//! What to ask of the data, and the grids that follow from its answer.

use std::collections::BTreeMap;

use qgraph::{DType, Graph, Op, Quantization, ValueId};
use qobserve::{Histogram, MinMax, Observer, Range, RangeMethod, Scheme};

use super::placement::Placement;
use super::statistics::Statistics;
use crate::{Error, Result, data};

/// Asks for a histogram of each value that decides a grid, and for the range of each convolution
/// that has none. Other runtimes need that, since they round what qlower does not.
pub(super) fn requests(graph: &Graph, placement: &Placement) -> Statistics {
    let mut wanted = Statistics::default();
    let measured = placement.measured().iter().flatten();
    wanted
        .histograms
        .extend(measured.map(|id| (id.index(), Histogram::default())));
    let convolutions = graph
        .nodes()
        .iter()
        .filter(|node| matches!(node.op, Op::Conv(_)));
    wanted
        .extremes
        .extend(convolutions.map(|node| (node.output().index(), MinMax::default())));
    wanted
}

/// An affine u8 grid for each value that `placement` rounds.
pub(super) fn grids(
    graph: &Graph,
    placement: &Placement,
    seen: &Statistics,
    method: RangeMethod,
) -> Result<BTreeMap<ValueId, Quantization>> {
    let only_padding = |h: &Histogram| h.count() == 0 && h.extremes().non_finite() > 0;
    if seen.full_batches == 0
        && (seen.unused_samples > 0 || seen.histograms.values().any(only_padding))
    {
        let batch = data::fixed_batch(graph).unwrap_or(1);
        return Err(Error::NoFullBatch { batch });
    }
    let scheme = Scheme::affine(0, 255)?.with_min_scale(f32::MIN_POSITIVE);
    let grids = placement
        .measured()
        .iter()
        .enumerate()
        .map(|(grid, values)| {
            let range = joined(values, seen).choose(method, &scheme)?;
            let range = range.map(|range| trimmed(range, placement.saturation(grid)));
            // Any grid holds zero. A moderate one is of some use if other data is not zero.
            let range = range.filter(|range| range.magnitude() > 0.0);
            let params = scheme.params(range.unwrap_or(Range {
                min: -1.0,
                max: 1.0,
            }));
            Ok(Quantization::per_tensor(
                DType::U8,
                params.scale,
                params.zero_point,
            ))
        });
    let grids: Vec<Quantization> = grids.collect::<Result<_>>()?;
    let of = |id| Some((id, grids[placement.grid(id)?].clone()));
    Ok(graph.value_ids().filter_map(of).collect())
}

pub(super) fn ranges(graph: &Graph, seen: &Statistics) -> BTreeMap<ValueId, Range> {
    let of = |id: ValueId| Some((id, seen.extremes.get(&id.index())?.range()?));
    graph.value_ids().filter_map(of).collect()
}

/// What was odd about the data.
pub(super) fn notices(graph: &Graph, placement: &Placement, seen: &Statistics) -> Vec<String> {
    // Names the first place only, as the others usually follow from it.
    let first = |odd: &dyn Fn(&[ValueId]) -> bool| {
        let &id = placement
            .measured()
            .iter()
            .filter(|values| odd(values))
            .flatten()
            .min()?;
        Some(match graph.producer(id) {
            Some(node) => format!("the result of {:?}", graph.label(node)),
            None => format!("the input {:?}", graph.value(id).name),
        })
    };
    let mut notices = Vec::new();
    if let Some(place) = first(&|values| {
        values
            .iter()
            .any(|id| seen.non_finite.contains(&id.index()))
    }) {
        notices.push(format!(
            "{place} held infinity or NaN during calibration, which 8 bits cannot; its range \
             covers the finite values. Check the float model on this data"
        ));
    }
    let all_zero = |h: Histogram| h.zeros() > 0 && h.zeros() == h.count();
    if let Some(place) = first(&|values| all_zero(joined(values, seen))) {
        notices.push(format!(
            "{place} was zero for every sample, so its range is a guess. Calibrate on data \
             like that which the model will get"
        ));
    }
    if crate::data::fixed_batch(graph).is_none() && !graph.samples_are_independent() {
        notices.push(
            "the model may mix the samples of a batch, but each was calibrated alone; if it does, \
             export it at the batch size that it will run at, which calibration then uses"
                .into(),
        );
    }
    if seen.unused_samples > 0 {
        notices.push(format!(
            "{} of the samples were not used, as they do not fill the model's fixed batch",
            seen.unused_samples
        ));
    }
    notices
}

fn joined(values: &[ValueId], seen: &Statistics) -> Histogram {
    let mut histograms = values
        .iter()
        .filter_map(|id| seen.histograms.get(&id.index()));
    let mut joined = histograms.next().cloned().unwrap_or_default();
    histograms.for_each(|histogram| joined.merge(histogram));
    joined
}

/// Leaves out what the readers cannot tell apart. Values that all lie on one side of zero keep their
/// range, since a function's faint tail may then be all that there is to see.
fn trimmed(range: Range, [low, high]: [f32; 2]) -> Range {
    match range.min < 0.0 && range.max > 0.0 {
        true => Range {
            min: range.min.max(low),
            max: range.max.min(high),
        },
        false => range,
    }
}
