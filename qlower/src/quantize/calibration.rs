//! Running the float model on the data, to choose a grid for each rounded activation.

use std::collections::BTreeMap;

use qgraph::{DType, Graph, Quantization, ValueId};
use qobserve::{Histogram, MinMax, Observer, Range, RangeMethod, Scheme};

use super::feed::Feed;
use super::placement::Placement;
use crate::{Error, Result, data};

/// What the data showed, by grid. Its size does not depend on the number of samples.
pub(super) struct Statistics {
    histograms: Vec<Histogram>,
    /// Whether the model itself made a value infinite or NaN.
    non_finite: Vec<bool>,
    unrounded: BTreeMap<ValueId, MinMax>,
    unused_samples: usize,
}

/// One pass over the data.
pub(super) fn measure(graph: &Graph, placement: &Placement, feed: &mut Feed) -> Result<Statistics> {
    let mut histograms = vec![Histogram::default(); placement.measured().len()];
    let mut non_finite = vec![false; histograms.len()];
    let results = placement.unrounded().iter();
    let mut unrounded: BTreeMap<_, _> = results.map(|&id| (id, MinMax::default())).collect();
    let watched = [&placement.measured().concat(), placement.unrounded()].concat();
    let pass = feed.run("calibrating", &watched, &mut |seen, padded| {
        let values = seen.floats().unwrap_or_default();
        if let Some(extremes) = unrounded.get_mut(&seen.value) {
            extremes.observe(values);
        } else if let Some(grid) = placement.grid(seen.value) {
            let histogram = &mut histograms[grid];
            let before = histogram.extremes().non_finite();
            histogram.observe(values);
            non_finite[grid] |= !padded && histogram.extremes().non_finite() > before;
        }
        Ok(())
    })?;
    let only_padding = |h: &Histogram| h.count() == 0 && h.extremes().non_finite() > 0;
    if pass.full_batches == 0 && (pass.unused_samples > 0 || histograms.iter().any(only_padding)) {
        let batch = data::fixed_batch(graph).unwrap_or(1);
        return Err(Error::NoFullBatch { batch });
    }
    Ok(Statistics {
        histograms,
        non_finite,
        unrounded,
        unused_samples: pass.unused_samples,
    })
}

impl Statistics {
    /// An affine u8 grid for each histogram.
    pub(super) fn grids(
        &self,
        placement: &Placement,
        method: RangeMethod,
    ) -> Result<Vec<Quantization>> {
        let scheme = Scheme::affine(0, 255)?.with_min_scale(f32::MIN_POSITIVE);
        let grids = self.histograms.iter().enumerate().map(|(grid, histogram)| {
            let range = histogram.choose(method, &scheme)?;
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
        grids.collect()
    }

    /// What was odd about the data.
    pub(super) fn notices(&self, graph: &Graph, placement: &Placement) -> Vec<String> {
        // Names the first place only, as the others usually follow from it.
        let first = |odd: &dyn Fn(usize) -> bool| {
            let grids = (0..self.histograms.len()).filter(|&grid| odd(grid));
            let &id = grids.flat_map(|grid| &placement.measured()[grid]).min()?;
            Some(match graph.producer(id) {
                Some(node) => format!("the result of {:?}", graph.label(node)),
                None => format!("the input {:?}", graph.value(id).name),
            })
        };
        let mut notices = Vec::new();
        if let Some(place) = first(&|grid| self.non_finite[grid]) {
            notices.push(format!(
                "{place} held infinity or NaN during calibration, which 8 bits cannot; its range \
                 covers the finite values. Check the float model on this data"
            ));
        }
        let all_zero = |h: &Histogram| h.zeros() > 0 && h.zeros() == h.count();
        if let Some(place) = first(&|grid| all_zero(&self.histograms[grid])) {
            notices.push(format!(
                "{place} was zero for every sample, so its range is a guess. Calibrate on data \
                 like that which the model will get"
            ));
        }
        if self.unused_samples > 0 {
            notices.push(format!(
                "{} of the samples were not used, as they do not fill the model's fixed batch",
                self.unused_samples
            ));
        }
        notices
    }

    /// The ranges of the convolutions whose results are not rounded.
    pub(super) fn unrounded(&self) -> impl Iterator<Item = (ValueId, Range)> {
        let results = self.unrounded.iter();
        results.filter_map(|(&id, extremes)| Some((id, extremes.range()?)))
    }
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
