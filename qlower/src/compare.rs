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
mod outputs;
mod pair;
mod ranges;
mod report;
mod stepper;
mod timing;
mod units;
mod verdict;

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use qgraph::Tensor;
use qruntime::FloatEnvironment;

use crate::data::{self, Source};
use crate::{
    Metric, Model, Progress, QuantizeError, QuantizeOptions, Result, SessionOptions, Summary,
};
use anchors::Anchors;
use outputs::Agreement;
use pair::Pair;
pub use qquantize::Grade;
use qquantize::shorten;
pub use report::{
    Comparison, Latency, LayerReport, OutputReport, RangeReport, Size, Sources, Suggestion, Top1,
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
    /// Whether a model that is not good gets suggestions, as it does by default. To measure them, the
    /// float model is quantized up to three times on a few of the samples.
    pub advice: bool,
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
            advice: true,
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
    #[doc(hidden)]
    pub fn compare_with_progress(
        &self,
        quantized: &Self,
        data: &dyn Source,
        options: &CompareOptions,
        progress: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Comparison> {
        let _environment = FloatEnvironment::standard();
        let mut limit = QuantizeOptions::default();
        limit.max_drop = options.max_drop;
        limit.check()?;
        let pair = Pair::new(self, quantized)?;
        let mut report = |stage, done, total| Ok(Progress::report(progress, stage, done, total)?);
        let sources = sources([self, quantized], data);
        let (mut comparison, agreement) = compare(&pair, data, sources, options, &mut report)?;
        if options.advice && comparison.verdict.grade != Grade::Good {
            advice::add(
                &mut comparison,
                (&pair, &agreement),
                data,
                options,
                progress,
            )?;
        }
        Ok(comparison)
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
    sources: Sources,
    options: &CompareOptions,
    report: Report,
) -> Result<(Comparison, Agreement)> {
    report("comparing", 0, data.len())?;
    let anchors = Anchors::new(&pair.float_graph, &pair.quantized_graph);
    let sessions = pair.sessions(&options.session)?;

    let mut agreement = Agreement::new(pair, &options.outputs)?;
    let mut kept = Spread::new(options.layer_samples.max(1), data.len());
    agreement.run(
        pair,
        &sessions,
        data,
        &options.session,
        &mut |so_far, batch| {
            if kept.batches.is_empty() && so_far.sqnr_db() < RELATED_DB {
                anchors.check_related()?;
            }
            kept.offer(batch);
            report("comparing", so_far.samples(), data.len())
        },
    )?;
    let Some(first) = kept.batches.first() else {
        if !data.is_empty() {
            let batch = pair.fixed_samples();
            return Err(QuantizeError::NoFullBatch { batch }.into());
        }
        return Err(data::Error::unusable("the data", "has no samples to compare on").into());
    };
    let timing = timing::measure(pair, sessions.each_ref(), first, options.timing, report)?;
    drop(sessions);

    let (original, summary) = (pair.float.summary(), pair.quantized.summary());
    let (mut layers, mut layer_samples) = (Vec::new(), 0);
    let mut notices = pair.notices(data.len() - agreement.samples());
    notices.extend(agreement.notices());
    if options.layer_samples > 0 && pair.float_graph.finds_sizes() {
        notices.push(
            "layers are not measured one by one, since their sizes depend on the data".into(),
        );
    } else if options.layer_samples > 0 {
        let shortened = kept
            .batches
            .iter_mut()
            .filter_map(|inputs| shorten(&pair.float_graph, inputs));
        notices.extend(shortened.min().map(|length| {
            format!("layers are measured on the first {length} positions, since each must then hold all its scores")
        }));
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

    let comparison = Comparison {
        verdict: match options.max_drop {
            Some(most) => verdict::by_drop(&agreement, metric, most)?,
            None => verdict::by_default(&agreement),
        },
        sources,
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
    Ok((comparison, agreement))
}

fn sources([float, quantized]: [&Model; 2], data: &dyn Source) -> Sources {
    let name = |path: Option<&Path>| path.map_or("in memory".into(), |it| it.display().to_string());
    let origin = data.origin();
    Sources {
        float: name(float.path.as_deref()),
        quantized: name(quantized.path.as_deref()),
        data: name(origin.path.as_deref()),
        labels: origin.labels.map(|path| path.display().to_string()),
        preprocessing: origin.preprocessing,
    }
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
