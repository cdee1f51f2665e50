//! The qlower graph, its shape inference and its passes.

#![forbid(unsafe_code)]

mod dim;
mod error;
mod graph;
mod infer;
mod op;
mod quantization;
mod symbols;
mod tensor;

pub use dim::Dim;
pub use error::{Error, Result};
pub use graph::{Graph, Node, Output, Value, ValueId};
pub use op::{Binary, Clamp, Conv, Integer, Op, Pool, Unary};
pub use quantization::{Quantization, Rounding};
pub use symbols::Bindings;
pub use tensor::{DType, Data, Element, Tensor};
