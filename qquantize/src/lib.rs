//! Quantizes a float [`qgraph::Graph`] to int8: calibration, and the choice of scales, weights and
//! precisions.
//!
//! [`quantize`] takes samples in memory, [`quantize_with`] streams or shards them, and
//! [`quantize_dynamic`] needs none. The result does not depend on the CPU or the number of threads.
//!
//! ```
//! use qgraph::{DType, Dim, Graph, Op, Tensor};
//! use qquantize::{Batch, QuantizeOptions};
//!
//! let mut graph = Graph::new();
//! let x = graph.add_input("x", DType::F32, [Dim::symbol("batch"), 2.into()])?;
//! let weight = graph.add_constant("weight", Tensor::new([1, 2], vec![2.0f32, -1.0])?);
//! let y = graph.add_node("y", "head", Op::Linear, &[x, weight])?;
//! graph.add_output("y", y)?;
//!
//! let mut batches = Vec::new();
//! for sample in [[0.0f32, 1.0], [0.5, 0.25], [1.0, 0.0]] {
//!     batches.push(Batch::new(vec![Tensor::new([1, 2], sample.to_vec())?]));
//! }
//! let quantized = qquantize::quantize(&graph, &batches, &QuantizeOptions::default())?;
//! assert_eq!(quantized.graph.integer_mac_share(), 1.0);
//! assert!(quantized.sqnr_db.unwrap() > 35.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The stages rescale channels, place the roundings, choose the activations' scales, round the
//! weights, correct the biases, and raise precisions where the result misses its target. What they
//! decide is written as quantize and dequantize nodes. That is the form in which other tools' models
//! arrive, so the same [`qgraph::lower`] finishes the job.

#![forbid(unsafe_code)]

mod activations;
mod bias;
mod collect;
mod driver;
mod equalize;
mod error;
mod metric;
mod options;
mod padding;
mod parallel;
mod placement;
mod progress;
mod recipe;
mod roles;
mod search;
mod stats;
mod weights;

pub use collect::{Batch, Measure, Pass};
pub use driver::{Quantized, quantize, quantize_dynamic, quantize_with};
pub use error::{Error, Result};
pub use metric::Metric;
pub use options::{Effort, QuantizeOptions};
pub use progress::{Progress, Report};
pub use qobserve::RangeMethod;
pub use qruntime::Options as SessionOptions;
pub use search::{Accuracy, Raised};
pub use stats::Statistics;
pub use stats::agreement::{Fidelity, Grade, OutputKind};
#[doc(hidden)]
pub use {
    collect::Answers,
    options::named_outputs,
    padding::trim::{Trimmer, shorten},
    roles::saturation,
    stats::agreement::{Agreement, Noise},
};
