//! Everything that can go wrong, in one type.

#[cfg(feature = "quantize")]
use qquantize::Error as Refusal;

use crate::data;

/// The result of anything in this crate that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was refused. The message names the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// A model file could not be read or written.
    #[error(transparent)]
    File(#[from] qformats::Error),
    /// Samples could not be read, or do not fit the model.
    #[error(transparent)]
    Data(#[from] data::Error),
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

    #[error(
        "this is a float model, with no quantize or dequantize operators to lower; \
         use `quantize` with calibration data instead"
    )]
    NotQuantized,
    #[error(
        "this model is already quantized, with scales of its own; use `lower` to make it small \
         and fast, or give `quantize` the float model"
    )]
    AlreadyQuantized,
    #[error(
        "this model is already quantized and lowered, so it is ready to `run`; to quantize it \
         another way, give `quantize` the float model"
    )]
    AlreadyLowered,
    /// Saving or exporting would replace the model's source.
    #[error("{} is the file that this model came from; give the output another name", path.display())]
    OwnSource { path: std::path::PathBuf },

    #[error(
        "this model takes exactly {batch} along its first axis, but got {samples}. An operator or a \
         constant works across that axis, so cutting or padding it may change the results. Give \
         {batch}, export the model with that axis dynamic, or ask for runs of {batch} with `--loop` \
         (in Python `qlower.load(model, loop=True)`, in Rust `Session::looping`)"
    )]
    FixedBatch { batch: usize, samples: usize },
    #[error(
        "padding a batch of {samples} to the model's fixed {batch} would take too much \
         memory; export the model with a smaller or a dynamic batch"
    )]
    TooMuchPadding { batch: usize, samples: usize },
    #[error(
        "this model takes exactly {batch} samples at a time, and its output {output:?} has no row \
         for each, so {samples} cannot be run in parts; give {batch}, or export the model with a \
         dynamic batch"
    )]
    OutputWithoutBatch {
        output: String,
        batch: usize,
        samples: usize,
    },
    #[error("the two models cannot be compared: {reason}")]
    NotComparable { reason: String },
    /// A file of options cannot be read, or options do not go together.
    #[error("{0}")]
    Options(String),

    // The quantizer words these.
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::NoSamples)]
    NoSamples,
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::NonFiniteSample {
        input: input.clone(), index: *index, sample: sample.clone(), value: *value
    })]
    NonFiniteSample {
        input: String,
        /// The sample's position in the data, from 0.
        index: usize,
        sample: String,
        value: f32,
    },
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::NonFiniteWeight { layer: layer.clone() })]
    NonFiniteWeight { layer: String },
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::NoFullBatch { batch: *batch })]
    NoFullBatch { batch: usize },
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::NoSuchLayer { pattern: pattern.clone(), examples: examples.clone() })]
    NoSuchLayer {
        pattern: String,
        examples: Vec<String>,
    },
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::TargetNotMet { target: target.clone(), reached: reached.clone() })]
    TargetNotMet { target: String, reached: String },
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::NoFloatOutput)]
    NoFloatOutput,
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::NoLabels)]
    NoLabels,
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::LabelsDoNotFit)]
    LabelsDoNotFit,
    #[cfg(feature = "quantize")]
    #[error("{}", Refusal::ForeignStatistics)]
    ForeignStatistics,
    /// Any other refusal of the quantizer's.
    #[cfg(feature = "quantize")]
    #[error(transparent)]
    Quantize(Refusal),

    /// A progress callback asked to stop.
    #[error("cancelled")]
    Cancelled,
}

#[cfg(feature = "quantize")]
impl From<Refusal> for Error {
    fn from(error: Refusal) -> Self {
        match error {
            Refusal::File(cause) => Self::File(cause),
            // One of ours, on its way back through the quantizer.
            Refusal::Data(cause) => match cause.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::Quantize(Refusal::Data(other)),
            },
            Refusal::Graph(cause) => Self::Graph(cause),
            Refusal::Run(cause) => Self::Run(cause),
            Refusal::Option(cause) => Self::Option(cause),
            Refusal::Kernel(cause) => Self::Kernel(cause),
            Refusal::Options(problem) => Self::Options(problem),
            Refusal::NoSamples => Self::NoSamples,
            Refusal::NonFiniteSample {
                input,
                index,
                sample,
                value,
            } => Self::NonFiniteSample {
                input,
                index,
                sample,
                value,
            },
            Refusal::NonFiniteWeight { layer } => Self::NonFiniteWeight { layer },
            Refusal::NoFullBatch { batch } => Self::NoFullBatch { batch },
            Refusal::NoSuchLayer { pattern, examples } => Self::NoSuchLayer { pattern, examples },
            Refusal::TargetNotMet { target, reached } => Self::TargetNotMet { target, reached },
            Refusal::NoFloatOutput => Self::NoFloatOutput,
            Refusal::NoLabels => Self::NoLabels,
            Refusal::LabelsDoNotFit => Self::LabelsDoNotFit,
            Refusal::ForeignStatistics => Self::ForeignStatistics,
            Refusal::Cancelled => Self::Cancelled,
            other => Self::Quantize(other),
        }
    }
}
