//! Everything that can go wrong, in one type.

#[cfg(feature = "quantize")]
use crate::QuantizeError;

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
    #[error(
        "this model keeps state from call to call, and a call without one would forget it; make one with \
         `{}`, and give it to each step",
        crate::Hint::NewState
    )]
    NeedsState,
    /// A value was given for an ONNX input that has a default, too late.
    #[error(
        "the input {name:?} is fixed at its default in this model, so it takes no value; leave it out, or start \
         again from the ONNX file, and quantize that on data that has it"
    )]
    FixedDefault { name: String },
    #[error(
        "there are {names} class names, but no output has that many scores: {outputs}; give one name for each \
         class, without a header"
    )]
    ClassCount { names: usize, outputs: String },
    #[error("a multi-label model needs the names of its classes; give those too")]
    NoClasses,
    #[error(
        "{bytes} bytes of class names or metadata are over the limit of 16 MiB; keep them in a file of their own"
    )]
    LongDescription { bytes: usize },
    /// Saving or exporting would replace the model's source.
    #[error("{} is the file that this model came from; give the output another name", path.display())]
    OwnSource { path: std::path::PathBuf },

    #[error(
        "this model takes exactly {batch} along its first axis, but got {samples}. An operator or a \
         constant works across that axis, so cutting or padding it may change the results. Give \
         {batch}, export the model with that axis dynamic, or ask for runs of {batch} with `{}`",
        qgraph::Hint::Loop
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
    /// The model cannot generate, or the prompt or an option is at fault.
    #[error("{reason}")]
    Generation { reason: String },
    /// A tokenizer is missing or damaged, or its chat template failed.
    #[error("{reason}")]
    Tokenizer { reason: String },
    /// The quantizer refused the options, the data or the model.
    #[cfg(feature = "quantize")]
    #[error(transparent)]
    Quantize(QuantizeError),

    /// A progress callback asked to stop.
    #[error("cancelled")]
    Cancelled,
}

#[cfg(feature = "quantize")]
impl From<QuantizeError> for Error {
    fn from(error: QuantizeError) -> Self {
        match error {
            QuantizeError::File(cause) => Self::File(cause),
            // One of ours, on its way back through the quantizer.
            QuantizeError::Data(cause) => match cause.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::Quantize(QuantizeError::Data(other)),
            },
            QuantizeError::Graph(cause) => Self::Graph(cause),
            QuantizeError::Run(cause) => Self::Run(cause),
            QuantizeError::Option(cause) => Self::Option(cause),
            QuantizeError::Kernel(cause) => Self::Kernel(cause),
            QuantizeError::Cancelled => Self::Cancelled,
            other => Self::Quantize(other),
        }
    }
}
