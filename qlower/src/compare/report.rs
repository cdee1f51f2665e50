//! The result of a comparison, as plain data. Names are the files' own, unescaped.

use serde::Serialize;

use super::Grade;
use crate::{Fidelity, FloatLayer, Hint};

/// How closely a quantized model follows its float original. It prints as a table.
///
/// A signal-to-noise ratio is 10 log10 of the float values' summed squares over the summed squared
/// error, in decibels, limited to [`Comparison::EXACT_DB`] either way. Shares run from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The result in a sentence.
    pub verdict: Verdict,
    /// What was compared.
    pub sources: Sources,
    /// Changes that were tried and gained, the best first. A good model has none.
    pub suggestions: Vec<Suggestion>,
    /// How many samples the outputs were measured on.
    pub samples: usize,
    /// The lowest signal-to-noise ratio of any float output, or of any output if none is float.
    pub sqnr_db: f64,
    /// The accuracy of both models, where the data has labels and an output has classes.
    pub top1: Option<Top1>,
    /// The user's metric of the float model, and of the quantized one.
    pub metric: Option<[f64; 2]>,
    /// Each output that matters, in the float model's order.
    pub outputs: Vec<OutputReport>,
    /// The size of both models.
    pub size: Size,
    /// The time of both models, unless timing was turned off.
    pub latency: Option<Latency>,
    /// The share of the quantized model's multiply-adds that run in integers.
    pub integer_mac_share: f64,
    /// How many samples the layers were measured on.
    pub layer_samples: usize,
    /// The quantized model's layers that compute or round, in the order in which they run.
    pub layers: Vec<LayerReport>,
    /// Those that compute in float, and why.
    pub float_layers: Vec<FloatLayer>,
    /// Anything else that bears on the figures.
    pub notices: Vec<String>,
}

impl Comparison {
    /// The signal-to-noise ratio that stands for no error at all. It is beyond what f32 resolves.
    pub const EXACT_DB: f64 = qquantize::Noise::EXACT_DB;
}

/// A judgement of the outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// In a word.
    pub grade: Grade,
    /// In a sentence, with the figures that decided it.
    pub text: String,
}

/// The models and the data, by the names that their user gave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sources {
    /// The float model's file, or `in memory`.
    pub float: String,
    /// The same for the quantized model.
    pub quantized: String,
    /// The same for the samples.
    pub data: String,
    /// The file of the labels, if that is another.
    pub labels: Option<String>,
    /// How pixels became the input. `None` if values were taken as they are.
    pub preprocessing: Option<String>,
}

/// A change to quantizing, and what it gained when it was tried on a part of the data.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// The change as it is typed in the [interface](crate::Interface) that compared.
    pub flag: String,
    /// What was measured, in a sentence.
    pub reason: String,
    /// The change, for [`QuantizeOptions::follow`](crate::QuantizeOptions::follow).
    #[serde(skip)]
    pub hints: Vec<Hint>,
    /// The grade with it, on samples that did not calibrate it.
    pub grade: Grade,
    /// How the compared model's outputs do on those samples.
    pub before: Vec<Fidelity>,
    /// How they do with the change.
    pub after: Vec<Fidelity>,
    /// The size with it, as a `.qmodel`.
    pub quantized_bytes: u64,
}

/// The share of labelled samples whose best class is the right one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Top1 {
    /// For the float model.
    pub float: f64,
    /// For the quantized model.
    pub quantized: f64,
    /// How many samples had a label.
    pub labelled: usize,
}

/// How one output agrees.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OutputReport {
    /// Its name in the float model.
    pub name: String,
    /// By the default target of its kind.
    pub grade: Grade,
    /// The figures by which it is graded.
    pub fidelity: Fidelity,
    /// The signal-to-noise ratio over all samples.
    pub sqnr_db: f64,
    /// The largest difference in any element.
    pub max_error: f64,
    /// The mean over samples of the cosine between the two, for floats with several to a sample.
    pub cosine: Option<f64>,
    /// The share of samples with the same largest element, for floats with one row to a sample.
    pub top1_agreement: Option<f64>,
    /// The share of elements that are equal, for integers and bools.
    pub equal_share: Option<f64>,
    /// The elements that are infinite or NaN in only one of the models. No other figure counts them.
    pub non_finite: u64,
}

/// The bytes that each model takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Size {
    /// Of the file that the float model came from, or else as a `.qmodel`.
    pub float_bytes: u64,
    /// Of the quantized model as a `.qmodel`.
    pub quantized_bytes: u64,
}

/// The median time of one run on the first sample, or on the first batch if that is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// Of the float model, on qlower's own float kernels.
    pub float_ms: f64,
    /// Of the quantized model.
    pub quantized_ms: f64,
    /// The kernels that ran.
    pub backend: &'static str,
    /// The number of threads.
    pub threads: usize,
}

/// One layer of the quantized model, with any activation that it has absorbed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LayerReport {
    /// The path of the source model's module, or else the name of its result.
    pub name: String,
    /// The operator's name; `input` for the rounding of one of the model's inputs.
    pub op: String,
    /// The signal-to-noise ratio of the layer alone, fed the float model's values. It counts the
    /// rounding of the layer's inputs, weights and result. `None` for a float layer.
    pub own_sqnr_db: Option<f64>,
    /// The signal-to-noise ratio of its result when the whole quantized model runs.
    pub accumulated_sqnr_db: f64,
    /// Its multiply-adds, with every free size taken as 1.
    pub macs: u64,
    /// Its time. `None` if it runs as a part of another layer, or if timing was turned off.
    pub ms: Option<f64>,
    /// The fixed range that its result is rounded to, if it has one.
    pub range: Option<RangeReport>,
}

/// A fixed range, and the unrounded values that it has to hold, in the quantized model's units.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RangeReport {
    /// The value of the lowest code.
    pub low: f64,
    /// The value of the highest code.
    pub high: f64,
    /// The share of values that lie more than half a step outside.
    pub clipped_share: f64,
    /// The signal-to-noise ratio that clipping alone leaves. A few far outliers can make it low.
    pub clipping_sqnr_db: f64,
    /// Where the first bin starts: at `low`, or at the least value if that is lower.
    pub histogram_low: f64,
    /// Where the last bin ends: at `high`, or at the greatest value if that is higher.
    pub histogram_high: f64,
    /// The counts in bins of equal width. Exact zeros are left out, as every range holds them.
    pub histogram: Vec<u64>,
}
