//! Turns a PyTorch or ONNX model into a small, fast int8 model that gives the same bits on every CPU.
//!
//! [`Model::load`] reads a `.pt2`, an `.onnx` or a `.qmodel`. [`Model::quantize`] takes a float model
//! to integers, and [`Model::lower`] does so for one that PT2E or ONNX tools have quantized.
//! [`Model::compare`] says what was lost, and [`Model::fuse`] and [`Model::edit`] change a model. Here
//! the float model is built in place:
//!
//! ```
//! use qlower::data::Dataset;
//! use qlower::qgraph::{Dim, Graph, Op};
//! use qlower::{DType, Model, QuantizeOptions, SessionOptions, Tensor};
//!
//! let mut graph = Graph::new();
//! let x = graph.add_input("x", DType::F32, [Dim::symbol("batch"), 2.into()])?;
//! let weight = graph.add_constant("weight", Tensor::new([1, 2], vec![2.0f32, -1.0])?);
//! let y = graph.add_node("y", "head", Op::Linear, &[x, weight])?;
//! graph.add_output("y", y)?;
//! let float = Model::from_graph(graph)?;
//!
//! let samples = Tensor::new([3, 2], vec![0.0f32, 1.0, 0.5, 0.25, 1.0, 0.0])?;
//! let data = Dataset::from_tensors(vec![samples.clone()], float.graph())?;
//! let quantized = float.quantize(&data, &QuantizeOptions::default())?;
//! assert_eq!(quantized.summary().integer_mac_share, 1.0);
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("model.qmodel");
//! quantized.save(&path)?;
//!
//! let session = Model::load(&path)?.session(&SessionOptions::default())?;
//! let outputs = session.run(&[samples])?;
//! assert!((outputs[0].as_slice::<f32>().unwrap()[1] - 0.75).abs() < 0.01);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//!
//! `quantize` brings the quantizer and the comparison, `images` reads folders of pictures as data,
//! `onnx` reads and writes ONNX models, and `tokenizer` reads the tokenizer that a language model carries.
//! All are on by default; a program that only runs `.qmodel` files on its own tensors needs none.

#![forbid(unsafe_code)]

mod classes;
mod classifier;
#[cfg(feature = "quantize")]
pub mod compare;
pub mod data;
mod defaults;
mod description;
mod editing;
mod error;
mod generation;
mod limits;
#[cfg(feature = "quantize")]
mod mixing;
mod model;
#[cfg(feature = "quantize")]
mod quantizing;
mod record;
mod session;
mod slices;
#[cfg(feature = "quantize")]
mod stream;
mod summary;
#[doc(hidden)]
pub mod text;
#[cfg(feature = "tokenizer")]
mod tokenizer;

pub use classes::Classes;
pub use classifier::{Classifier, Prediction};
#[cfg(feature = "quantize")]
pub use compare::{CompareOptions, Comparison};
pub use error::{Error, Result};
pub use generation::{GenerationOptions, Stop, TokenStream};
#[doc(hidden)]
pub use limits::set_limit;
#[doc(hidden)]
pub use model::replaces;
pub use model::{Model, State};
#[doc(hidden)]
pub use qgraph::scores;
pub use qgraph::{DType, Edit, Hint, Interface, Pattern, Setting, Tensor};
pub use qobserve::RangeMethod;
#[cfg(feature = "quantize")]
pub use qquantize::{
    Accuracy, Effort, Error as QuantizeError, Fidelity, Metric, OutputKind, Pass, Progress,
    QuantizeOptions, Raised, Statistics,
};
#[doc(hidden)]
pub use qruntime;
pub use qruntime::Options as SessionOptions;
pub use qruntime::{Input, State as SessionState};
pub use qruntime::{KernelCall, KernelCheck, KernelError};
#[cfg(feature = "quantize")]
pub use quantizing::{measure_shard, metric};
pub use session::Session;
pub use slices::{dequantize_per_tensor, quantize_per_tensor};
pub use summary::{Extent, FloatLayer, Layer, Port, Summary, UserOperator};
#[cfg(feature = "tokenizer")]
pub use tokenizer::{Message, TextStream, Tokenizer};
pub use {qformats, qgraph};
