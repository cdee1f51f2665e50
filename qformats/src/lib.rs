//! The files that qlower reads and writes: `.pt2`, `.onnx` and `.qmodel` models, and `.npy` and
//! `.npz` arrays.
//!
//! Every byte from outside is checked here. Formats are told by content, a pickle is only ever read
//! as data, readers stay within [`Limits`], and files are replaced whole or not at all.
//!
//! ```
//! use qformats::{Limits, ModelFormat};
//! use qgraph::{Clamp, DType, Dim, Graph, Op};
//!
//! let mut graph = Graph::new();
//! let x = graph.add_input("x", DType::F32, [Dim::symbol("batch"), 8.into()])?;
//! let y = graph.add_node("y", "activation", Op::Clamp(Clamp::RELU), &[x])?;
//! graph.add_output("y", y)?;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("relu.qmodel");
//! qformats::qmodel::save(&graph, &path)?;
//! assert_eq!(qformats::load_model(&path, &Limits::default())?, (graph, ModelFormat::QModel));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod archive;
pub mod array;
mod atomic;
mod compose;
#[doc(hidden)]
pub mod defaults;
mod detect;
mod element;
mod error;
mod json;
mod limits;
#[cfg(all(test, feature = "onnx"))]
mod manual;
#[cfg(feature = "onnx")]
pub mod onnx;
mod ops;
mod problems;
mod pt2;
pub mod qmodel;
mod region;
#[doc(hidden)]
pub mod remainder;
// For options and labels, in the crates that are released with this one.
#[doc(hidden)]
pub mod text_file;
mod torch;
// The seam to the Python package, which is released with this crate.
#[doc(hidden)]
pub mod torch_call;

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use qgraph::Graph;

pub use array::{ArrayFile, ArrayInfo};
pub use atomic::{AtomicFile, write_atomically};
pub use error::{Error, ErrorKind, Result};
pub use limits::Limits;
use region::Region;

/// The kinds of model file that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelFormat {
    /// What `torch.export.save` writes, from torch 2.5 on.
    Pt2,
    /// ONNX, float or quantized. Reading it needs the feature `onnx`.
    Onnx,
    /// qlower's own format.
    QModel,
}

/// A model as its file has it, with where it came from.
#[doc(hidden)]
pub struct Loaded {
    pub graph: Graph,
    pub format: ModelFormat,
    /// The files that hold an ONNX model's external data.
    pub data_files: Vec<PathBuf>,
}

impl Loaded {
    /// As [`load_model`].
    pub fn from_path(path: &Path, limits: &Limits, given: &Given) -> Result<Self> {
        Region::open(path, limits)
            .and_then(|file| detect::read_model(&file, Some(path), limits, given))
            .map_err(|error| error.in_file(path))
    }
}

/// Loads a model file, whatever its name.
///
/// The graph is as the file has it, less what no output needs; no pass has run. A checkpoint, a
/// pickled module or TorchScript is refused with the lines of Python that export it.
pub fn load_model(path: impl AsRef<Path>, limits: &Limits) -> Result<(Graph, ModelFormat)> {
    Loaded::from_path(path.as_ref(), limits, &Given::default())
        .map(|model| (model.graph, model.format))
}

/// As [`load_model`], from the whole of a reader.
pub fn read_model(
    reader: impl Read + Seek + Send,
    limits: &Limits,
) -> Result<(Graph, ModelFormat)> {
    detect::read_model(&Region::whole(reader)?, None, limits, &Given::default())
        .map(|model| (model.graph, model.format))
}

/// As [`load_model`], for a `.qmodel` alone. A program that calls only this links no importer.
pub fn load_qmodel(path: impl AsRef<Path>, limits: &Limits) -> Result<Graph> {
    Region::open(path.as_ref(), limits)
        .and_then(|file| detect::read_qmodel(&file, limits))
        .map_err(|error| error.in_file(path.as_ref()))
}

/// As [`load_qmodel`], from the whole of a reader.
pub fn read_qmodel(reader: impl Read + Seek + Send, limits: &Limits) -> Result<Graph> {
    detect::read_qmodel(&Region::whole(reader)?, limits)
}

/// What is known of the inputs that an ONNX model will get.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Given {
    /// One that has a default stays an input if it is among these.
    pub inputs: Vec<String>,
    /// The symbols that stand for 1, which decides the number of axes after a `Squeeze`.
    pub ones: Vec<qgraph::Dim>,
}
