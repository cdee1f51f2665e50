//! How closely a quantized model follows its float original, and where it loses what it loses.
//!
//! ```
//! # use qlower::data::Dataset;
//! # use qlower::qgraph::{Dim, Graph, Op};
//! # use qlower::{DType, Model, QuantizeOptions, Tensor};
//! use qlower::CompareOptions;
//! use qlower::compare::Grade;
//!
//! # let mut graph = Graph::new();
//! # let x = graph.add_input("x", DType::F32, [Dim::symbol("batch"), 2.into()])?;
//! # let weight = graph.add_constant("weight", Tensor::new([1, 2], vec![2.0f32, -1.0])?);
//! # let y = graph.add_node("y", "head", Op::Linear, &[x, weight])?;
//! # graph.add_output("y", y)?;
//! # let float = Model::from_graph(graph)?;
//! # let samples = Tensor::new([3, 2], vec![0.0f32, 1.0, 0.5, 0.25, 1.0, 0.0])?;
//! # let data = Dataset::from_tensors(vec![samples], float.graph())?;
//! let quantized = float.quantize(&data, &QuantizeOptions::default())?;
//! let comparison = float.compare(&quantized, &data, &CompareOptions::default())?;
//! assert_eq!(comparison.verdict.grade, Grade::Good);
//! println!("{comparison}");
//! assert!(comparison.to_html().contains("head"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod advice;
mod anchors;
mod codes;
mod display;
mod html;
mod ideal;
mod layers;
mod noise;
mod outputs;
mod pair;
mod ranges;
mod report;
mod stepper;
mod timing;
mod units;

use std::ops::ControlFlow;
use std::time::Duration;

use qgraph::Tensor;
use qruntime::FloatEnvironment;

use crate::data::{self, Source};
use crate::mixing::run_sizes;
use crate::{Error, Metric, Model, Progress, Result, SessionOptions, Summary};
use anchors::Anchors;
use outputs::Agreement;
use pair::Pair;
pub use report::{
    Comparison, Grade, Latency, LayerReport, OutputReport, RangeReport, Size, Suggestion, Top1,
    Verdict,
};

/// Outputs that agree this well come from one model, whatever its weights look like.
const RELATED_DB: f64 = 10.0;

/// How to compare two models.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompareOptions {
    /// How many samples, spread evenly over the data, measure each layer; 32 by default, and 0
    /// leaves the layers out. The outputs are always measured on all samples.
    pub layer_samples: usize,
    /// How long to time the two models; half a second by default, and zero leaves times out.
    pub timing: Duration,
    /// The names of the outputs that are measured and graded. With none, all are.
    pub outputs: Vec<String>,
    /// The user's own [measure](crate::metric) of a model.
    pub metric: Option<Metric>,
    /// The most that the metric may lose, or with no metric the most points of top-1 accuracy. If it is
    /// given, it decides the verdict.
    pub max_drop: Option<f64>,
    /// How the models are run. It changes only the times.
    pub session: SessionOptions,
}

impl Default for CompareOptions {
    fn default() -> Self {
        Self {
            layer_samples: 32,
            timing: Duration::from_millis(500),
            outputs: Vec::new(),
            metric: None,
            max_drop: None,
            session: SessionOptions::default(),
        }
    }
}

impl Model {
    /// Measures how closely `quantized` follows this float model on `data`, whole and by layer.
    ///
    /// Samples are streamed. Apart from its times, the result is the same on every CPU.
    pub fn compare(
        &self,
        quantized: &Self,
        data: &dyn Source,
        options: &CompareOptions,
    ) -> Result<Comparison> {
        self.compare_with_progress(quantized, data, options, &mut |_| ControlFlow::Continue(()))
    }

    /// As [`Model::compare`], telling `progress` of each step. If that breaks, the work ends with
    /// [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn compare_with_progress(
        &self,
        quantized: &Self,
        data: &dyn Source,
        options: &CompareOptions,
        progress: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Comparison> {
        let _environment = FloatEnvironment::standard();
        let mut report = |stage, done, total| Ok(Progress::report(progress, stage, done, total)?);
        compare(&Pair::new(self, quantized)?, data, options, &mut report)
    }

    /// Gives the error that [`Model::compare`] has for models that are not a float one and a
    /// quantized one with the same inputs and outputs, so that it can come before any data is opened.
    #[doc(hidden)]
    pub fn check_comparable(&self, quantized: &Self) -> Result<()> {
        pair::check(self, quantized).map(drop)
    }
}

/// Tells of a stage, the steps done and their total, and fails if the work is to stop.
type Report<'a> = &'a mut dyn FnMut(&'static str, usize, usize) -> Result<()>;

fn compare(
    pair: &Pair,
    data: &dyn Source,
    options: &CompareOptions,
    report: Report,
) -> Result<Comparison> {
    report("comparing", 0, data.len())?;
    let anchors = Anchors::new(&pair.float_graph, &pair.quantized_graph);
    let float = pair.float.session(&options.session)?;
    let quantized = pair.quantized.session(&options.session)?;

    let judged = qquantize::named_outputs(pair.float.graph(), &options.outputs)?;
    let mut agreement = Agreement::new(pair.float.outputs(), judged);
    let mut kept = Spread::new(options.layer_samples.max(1), data.len());
    let sizes = run_sizes(data, &pair.same_inputs(), &options.session);
    let fixed = pair.batching().samples_per_run().unwrap_or(0);
    for batch in data::batches_of(data, pair.batching(), sizes) {
        let batch = batch?;
        if batch.names.len() < fixed {
            continue;
        }
        let expected = float.run(&batch.inputs)?;
        let actual = quantized.run(&pair.quantized_inputs(&batch.inputs))?;
        agreement.add(&batch, &expected, &pair.in_float_order(&actual))?;
        if kept.batches.is_empty() && agreement.sqnr_db() < RELATED_DB {
            anchors.check_related()?;
        }
        kept.offer(batch);
        report("comparing", agreement.samples(), data.len())?;
    }
    let Some(first) = kept.batches.first() else {
        if !data.is_empty() {
            return Err(Error::NoFullBatch { batch: fixed });
        }
        return Err(data::Error::unusable("the data", "has no samples to compare on").into());
    };
    let timing = timing::measure(pair, [&float, &quantized], first, options.timing, report)?;
    drop((float, quantized));

    let (original, summary) = (pair.float.summary(), pair.quantized.summary());
    let (mut layers, mut layer_samples) = (Vec::new(), 0);
    let mut notices = pair.notices(data.len() - agreement.samples());
    notices.extend(agreement.notices());
    if options.layer_samples > 0 {
        layers = layers::measure(
            pair,
            &anchors,
            &kept.batches,
            timing.as_ref(),
            &options.session,
            report,
        )?;
        layer_samples = kept.samples;
        notices.extend(anchors.notices());
    }
    let latency = timing.map(|timing| timing.latency);

    let score = |metric: &Metric| -> Result<_> {
        Ok([
            metric.of(pair.float.graph())?,
            metric.of(pair.quantized.graph())?,
        ])
    };
    let metric = options.metric.as_ref().map(score).transpose()?;

    let mut comparison = Comparison {
        verdict: match options.max_drop {
            Some(most) => advice::verdict_on_drop(&agreement, metric, most)?,
            None => advice::verdict(&agreement),
        },
        metric,
        suggestions: Vec::new(),
        samples: agreement.samples(),
        sqnr_db: agreement.sqnr_db(),
        top1: agreement.top1(),
        outputs: agreement.outputs(),
        size: Size {
            float_bytes: original.source_bytes.unwrap_or(stored_bytes(&original)),
            quantized_bytes: stored_bytes(&summary),
        },
        latency,
        integer_mac_share: summary.integer_mac_share,
        layer_samples,
        layers,
        float_layers: summary.float_layers,
        notices,
    };
    comparison.suggestions = advice::suggestions(&comparison, pair);
    Ok(comparison)
}

fn stored_bytes(summary: &Summary) -> u64 {
    summary.file_bytes.unwrap_or(summary.weight_bytes)
}

/// Keeps about `wanted` samples from all parts of the data, which is often sorted by class.
struct Spread {
    wanted: usize,
    total: usize,
    seen: usize,
    samples: usize,
    batches: Vec<Vec<Tensor>>,
}

impl Spread {
    fn new(wanted: usize, total: usize) -> Self {
        Self {
            wanted,
            total: total.max(1),
            seen: 0,
            samples: 0,
            batches: Vec::new(),
        }
    }

    fn offer(&mut self, batch: data::Batch) {
        let is_due =
            self.samples.saturating_mul(self.total) <= self.seen.saturating_mul(self.wanted);
        self.seen += batch.names.len();
        if is_due && self.samples < self.wanted {
            self.samples += batch.names.len();
            self.batches.push(batch.inputs);
        }
    }
}
