//! ONNX models. [`load_model`](crate::load_model) reads them, and [`save`] writes them.

mod builder;
mod call;
mod export;
mod import;
mod known;
pub(crate) mod narrow;
mod nodes;
mod offsets;
mod proto;
mod tensors;
pub(crate) mod translation;

pub use export::{ExportOptions, Exported, save, write};
pub(crate) use import::import;
#[cfg(test)]
pub(crate) use translation::spellings;

/// Opens the note on a node that is a user's operator. The operator follows as JSON, since ONNX's own
/// attributes have no doubles, bools or names of operands.
const USER_OPERATOR: &str = "qlower.operator:";

/// Opens the note on a node that stands for a rounding at run time, which follows as JSON. To other
/// runtimes the node is a copy.
const RUN_TIME_GRID: &str = "qlower.dynamic_quantize:";

/// The note on a softmax whose sum is exact here.
pub(crate) const EXACT_SOFTMAX: &str = "qlower.exact_softmax";

/// The newest version of ONNX's operator set whose meaning is known here.
const NEWEST_OPSET: i64 = 29;
