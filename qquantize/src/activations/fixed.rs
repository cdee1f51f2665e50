//! What to ask of the data, and the grids that follow from its answer.

use std::collections::BTreeMap;

use qgraph::{Clamp, DType, Graph, Op, Quantization, ValueId};
use qobserve::{Histogram, MinMax, Observer, Range, RangeMethod, Scheme};

use crate::placement::Placement;
use crate::stats::Statistics;
use crate::{Error, Result};

/// Asks for a histogram of each value that decides a grid, and for the range of each convolution
/// that has none. Other runtimes need that, since they round what qlower does not.
pub(crate) fn request(graph: &Graph, placement: &Placement, wanted: &mut Statistics) {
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
}

/// An affine u8 grid for each value that `placement` rounds.
pub(crate) fn grids(
    graph: &Graph,
    placement: &Placement,
    seen: &Statistics,
    method: RangeMethod,
) -> Result<BTreeMap<ValueId, Quantization>> {
    if seen.full_batches == 0 && seen.unused_samples > 0 {
        let batch = graph.samples_per_run().unwrap_or(1);
        return Err(Error::NoFullBatch { batch });
    }
    let scheme = Scheme::affine(0, 255)?.with_min_scale(f32::MIN_POSITIVE);
    let grids = placement
        .measured()
        .iter()
        .enumerate()
        .map(|(grid, values)| {
            let histogram = joined(values, seen);
            let mut range = histogram.choose(method, &scheme)?;
            if let (Some(range), RangeMethod::SquaredError) = (&mut range, method) {
                *range = with_headroom(*range, &histogram, &scheme, limits(graph, values))?;
            }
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

pub(crate) fn ranges(graph: &Graph, seen: &Statistics) -> BTreeMap<ValueId, Range> {
    let of = |id: ValueId| Some((id, seen.extremes.get(&id.index())?.range()?));
    graph.value_ids().filter_map(of).collect()
}

/// What was odd about the data.
pub(crate) fn notices(graph: &Graph, placement: &Placement, seen: &Statistics) -> Vec<String> {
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

/// Widens each end by a multiple of the distance over which the tail on its side thins tenfold.
///
/// The least squared error clips too much. Other data has larger extremes than this, and a clipped
/// peak takes away from the very feature that decides a result, while rounding errors average out.
fn with_headroom(
    range: Range,
    histogram: &Histogram,
    scheme: &Scheme,
    limits: Clamp,
) -> Result<Range> {
    // The fewer the values, the less they show of their tail.
    let (percentiles, decades) = match histogram.count() {
        ..5_000 => ([90.0, 99.0], 1.0),
        5_000..500_000 => ([99.0, 99.9], 1.5),
        _ => ([99.0, 99.9], 0.5),
    };
    let [near, far] =
        percentiles.map(|kept| histogram.choose(RangeMethod::Percentile(kept), scheme));
    let (near, far) = (near?.unwrap_or_default(), far?.unwrap_or_default());
    let widened =
        |end: f32, decade: f32| end + (decades * decade.abs()).min(end.abs()).copysign(end);
    Ok(Range {
        min: widened(range.min, far.min - near.min)
            .max(limits.min)
            .min(range.min),
        max: widened(range.max, far.max - near.max)
            .min(limits.max)
            .max(range.max),
    })
}

/// What clamps keep all of these values within.
fn limits(graph: &Graph, values: &[ValueId]) -> Clamp {
    let of = |&id: &ValueId| match graph.producer(id).map(|node| &node.op) {
        Some(&Op::Clamp(clamp)) => clamp,
        _ => Clamp::NONE,
    };
    let wider = |a: Clamp, b: Clamp| Clamp {
        min: a.min.min(b.min),
        max: a.max.max(b.max),
    };
    values.iter().map(of).reduce(wider).unwrap_or(Clamp::NONE)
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
