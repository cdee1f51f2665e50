//! The qlower graph, its shape inference and its passes. No I/O, no execution.
//!
//! ```
//! use qgraph::{DType, Dim, Graph, Op, Quantization, Tensor};
//!
//! // A linear layer between quantize/dequantize pairs, as PyTorch or ONNX tools leave it.
//! let grid = |scale| Quantization::per_tensor(DType::I8, scale, 0);
//! let mut graph = Graph::new();
//! let x = graph.add_input("x", DType::F32, [Dim::symbol("n"), 2.into()])?;
//! let w = graph.add_constant("w", Tensor::new([1, 2], vec![3i8, -4])?);
//! let codes = graph.add_node("codes", "", Op::Quantize(grid(0.5)), &[x])?;
//! let x = graph.add_node("real_x", "", Op::Dequantize(grid(0.5)), &[codes])?;
//! let w = graph.add_node("real_w", "", Op::Dequantize(grid(0.25)), &[w])?;
//! let y = graph.add_node("y", "head", Op::Linear, &[x, w])?;
//! graph.add_output("logits", y)?;
//!
//! let lowered = qgraph::lower(&graph)?;
//! assert_eq!(lowered.integer_mac_share(), 1.0);
//! assert_eq!(
//!     lowered.to_string(),
//!     "input x: f32[n,2]\n\
//!      codes: i8[n,2] = quantize(x) <0.5,0>\n\
//!      const w: i8[1,2] = [3,-4]\n\
//!      y: f32[n,1] = int linear(codes<0.5,0>, w<0.25,0>)  # head\n\
//!      output logits = y\n"
//! );
//! # Ok::<(), qgraph::Error>(())
//! ```
//!
//! A [`Graph`] is checked as it is built, so it is always valid. The passes each give a new graph
//! with the same inputs and outputs: [`simplify`], [`lower`], [`raise`] and [`free_batch`].
//!
//! A [`Pattern`] finds subgraphs, [`fuse`] makes each a user's operator ([`Custom`]) and [`inline`]
//! undoes that. An [`Edit`] changes weights, grids and operators.

#![forbid(unsafe_code)]

mod attribute;
mod batch;
mod codes;
mod compose;
mod cost;
mod custom;
mod dim;
mod dot;
mod dynamic;
mod edit;
mod error;
mod float_layers;
mod graph;
mod guard;
mod hint;
mod integer_rules;
// How operators compute, for the crates that are released with this one.
#[doc(hidden)]
pub mod ops;
mod passes;
mod pattern;
mod quantization;
#[doc(hidden)]
pub mod scores;
mod spelled;
mod state;
mod symbols;
mod tensor;
mod text;

pub use attribute::{Attribute, Attributes};
pub use batch::free_batch;
#[doc(hidden)]
pub use codes::magnitude;
pub use compose::{Composer, ConvTranspose, PadMode, Scaling, Spread};
pub use custom::{Body, Custom, inline, inline_where};
pub use dim::{Dim, DimStep};
pub use dynamic::{Codes, Dynamic, LARGEST_INT16, RangeRule, Scope};
pub use edit::Edit;
pub use error::{Error, Result};
pub use float_layers::{FloatLayer, FloatReason};
pub use graph::{Graph, Node, Output, Value, ValueId};
pub use guard::Guard;
pub use hint::{Hint, Interface, Setting};
pub use ops::{
    Binary, Clamp, Compare, Conv, Coordinates, Integer, Op, Pool, Reduction, Resize, Sampling,
    Unary,
};
pub use passes::{fold_constants, lower, lower_bodies, prune, raise, simplify};
pub use passes::{restate_quantization, scale_wide_inputs};
pub use pattern::{DeclineReason, Declined, Match, Matches, Pattern, Replacement, fuse};
pub use qkernels::{BlockHeader, Blocks, Rounding};
pub use quantization::Quantization;
pub use state::{Carried, Context, State};
pub use symbols::Bindings;
pub use tensor::{DType, Data, Element, Tensor};
