//! Why a model cannot be quantized.

use qgraph::Setting::{MaxDrop, MaxKl, MinSqnr};

/// The result of anything in this crate that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was refused. The message names the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// A model could not be turned into bytes, or back.
    #[error(transparent)]
    File(#[from] qformats::Error),
    /// The caller's own error, from reading the data or measuring it.
    #[error(transparent)]
    Data(Box<dyn std::error::Error + Send + Sync>),
    /// The graph or a tensor is malformed.
    #[error(transparent)]
    Graph(#[from] qgraph::Error),
    /// The model could not be run.
    #[error(transparent)]
    Run(#[from] qruntime::Error),
    /// An option makes no sense.
    #[error(transparent)]
    Option(#[from] qobserve::Error),
    /// Weights could not be quantized.
    #[error(transparent)]
    Kernel(#[from] qkernels::Error),

    #[error("the calibration data has no samples; about 100 typical inputs are enough")]
    NoSamples,
    #[error(
        "the calibration data holds {value} in the input {input:?} of sample {index} ({sample:?}), \
         and it reaches a quantized layer or an output; remove that sample or mend the step that made it"
    )]
    NonFiniteSample {
        input: String,
        /// The sample's position in the data, from 0.
        index: usize,
        sample: String,
        value: f32,
    },
    #[error(
        "the layer {layer:?} has infinity or NaN among its weights, so it cannot be quantized; \
         check that training did not diverge, and export the model again"
    )]
    NonFiniteWeight { layer: String },
    #[error(
        "this model takes exactly {batch} samples at a time, \
         but the data fills no batch; give at least {batch} samples of one shape"
    )]
    NoFullBatch { batch: usize },
    /// A file of options cannot be read, or options do not go together.
    #[error("{0}")]
    Options(String),
    #[error(
        "no layer matches {pattern:?}, which was to stay in float; give a module path or a pattern \
         with `*`. This model's layers have names like {examples:?}, and `inspect` lists them all"
    )]
    NoSuchLayer {
        pattern: String,
        examples: Vec<String>,
    },
    #[error(
        "{target} cannot be reached with any layer in integers: {reached}. Ask for less with {} \
         or {}, which replace the default target, or keep the float model",
        MinSqnr,
        MaxKl
    )]
    TargetNotMet { target: String, reached: String },
    #[error(
        "{} needs a float output that is not all zero, and on this data the model has none; \
         export it without its last step, such as argmax, or use {}",
        MinSqnr,
        MaxDrop
    )]
    NoFloatOutput,
    #[error(
        "{} needs an output with a row of scores for each sample or position, and the model has \
         none; use {}",
        MaxKl,
        MinSqnr
    )]
    NoScores,
    #[error("the model has no output {name:?}; its outputs are {outputs:?}")]
    NoSuchOutput { name: String, outputs: Vec<String> },
    #[error(
        "{} needs the right class of each sample, and the data has no labels; give labels or a \
         metric, or use {}, which needs none",
        MaxDrop,
        MinSqnr
    )]
    NoLabels,
    #[error(
        "{} needs labels that are classes of the model's first output, counted from 0, and some \
         are not; check the labels, or use {}",
        MaxDrop,
        MinSqnr
    )]
    LabelsDoNotFit,
    #[error(
        "these calibration statistics are damaged, or come from another pass or another version of \
         qlower; every worker must run the same version on the pass that it was sent"
    )]
    ForeignStatistics,
    /// A progress callback asked to stop.
    #[error("cancelled")]
    Cancelled,
}
