//! Running the float model on the data, to choose a grid for each rounded activation.

use qgraph::{DType, Graph, Quantization, Tensor};
use qobserve::{Histogram, MinMax, Observer, Range, RangeMethod, Scheme};
use qruntime::{Input, Session};

use super::placement::Placement;
use crate::data::{self, Batch, Source};
use crate::{Error, Result, SessionOptions};

/// What the data showed, by grid. Its size does not depend on the number of samples.
pub(super) struct Statistics {
    histograms: Vec<Histogram>,
    /// Whether the model itself made a value infinite or NaN.
    non_finite: Vec<bool>,
    /// Samples in short batches whose padding could not have been told from them.
    unused_samples: usize,
}

/// One pass over `data`. `report` is told how many samples are done.
pub(super) fn measure(
    graph: &Graph,
    placement: &Placement,
    data: &dyn Source,
    options: &SessionOptions,
    report: &mut dyn FnMut(usize) -> Result<()>,
) -> Result<Statistics> {
    report(0)?;
    let session = Session::observing(graph, options, &placement.measured().concat())?;
    let mut statistics = Statistics {
        histograms: vec![Histogram::default(); placement.measured().len()],
        non_finite: vec![false; placement.measured().len()],
        unused_samples: 0,
    };
    let (mut samples, mut full_batches) = (0, 0usize);
    for batch in data::batches(data, graph, 1) {
        let batch = batch?;
        check_finite(graph, &batch, samples)?;
        samples += batch.names.len();
        if batch.padding == 0 {
            full_batches += 1;
            statistics.observe(&session, placement, &batch.inputs, false)?;
        } else if let Some(inputs) = padded_with_nan(&batch)? {
            statistics.observe(&session, placement, &inputs, true)?;
        } else {
            statistics.unused_samples += batch.names.len();
        }
        report(samples)?;
    }
    if samples == 0 {
        return Err(Error::NoSamples);
    }
    let only_padding = |h: &Histogram| h.count() == 0 && h.extremes().non_finite() > 0;
    if full_batches == 0
        && (statistics.unused_samples > 0 || statistics.histograms.iter().any(only_padding))
    {
        let batch = data::fixed_batch(graph).unwrap_or(1);
        return Err(Error::NoFullBatch { batch });
    }
    Ok(statistics)
}

impl Statistics {
    /// An affine u8 grid for each histogram.
    pub(super) fn grids(&self, method: RangeMethod) -> Result<Vec<Quantization>> {
        let scheme = Scheme::affine(0, 255)?.with_min_scale(f32::MIN_POSITIVE);
        let grids = self.histograms.iter().map(|histogram| {
            // Any grid holds zero. A moderate one is of some use if other data is not zero.
            let range = histogram.choose(method, &scheme)?;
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

    fn observe(
        &mut self,
        session: &Session,
        placement: &Placement,
        inputs: &[Tensor],
        padded: bool,
    ) -> Result<()> {
        let inputs: Vec<Input> = inputs.iter().map(Input::from).collect();
        session.run_observed(&inputs, &mut |seen| {
            if let (Some(grid), Some(values)) = (placement.grid(seen.value), seen.floats()) {
                let histogram = &mut self.histograms[grid];
                let before = histogram.extremes().non_finite();
                histogram.observe(values);
                self.non_finite[grid] |= !padded && histogram.extremes().non_finite() > before;
            }
        })?;
        Ok(())
    }
}

/// Refuses infinity and NaN. `first` is the position in the data of the batch's first sample.
fn check_finite(graph: &Graph, batch: &Batch, first: usize) -> Result<()> {
    for (&id, tensor) in graph.inputs().iter().zip(&batch.inputs) {
        let values: &[f32] = tensor.as_slice().unwrap_or_default();
        let mut extremes = MinMax::default();
        extremes.observe(values);
        if extremes.non_finite() > 0
            && let Some(position) = values.iter().position(|value| !value.is_finite())
        {
            let row = row_length(batch, tensor).map_or(0, |length| position / length);
            return Err(Error::NonFiniteSample {
                input: graph.value(id).name.clone(),
                index: first + row,
                sample: batch.names.get(row).cloned().unwrap_or_default(),
                value: values[position],
            });
        }
    }
    Ok(())
}

/// The batch with NaN as its padding, if all its inputs can hold that.
///
/// Inside a model whose batch cannot be freed, nothing tells which elements belong to which
/// sample. But NaN spreads to exactly those that the padding has a part in, and no statistic
/// counts NaN.
fn padded_with_nan(batch: &Batch) -> Result<Option<Vec<Tensor>>> {
    let mut inputs = batch.inputs.clone();
    for tensor in &mut inputs {
        let Some(length) = row_length(batch, tensor) else {
            continue;
        };
        let Some(mut values) = tensor.as_slice::<f32>().map(<[_]>::to_vec) else {
            return Ok(None);
        };
        values[length * batch.names.len()..].fill(f32::NAN);
        *tensor = Tensor::new(tensor.shape(), values)?;
    }
    Ok(Some(inputs))
}

/// The elements that each sample has in `input`, unless all samples share it.
fn row_length(batch: &Batch, input: &Tensor) -> Option<usize> {
    let rows = batch.names.len() + batch.padding;
    (input.shape().first() == Some(&rows)).then(|| input.len() / rows)
}
