//! Samples for calibrating and running a model, from arrays, images or memory.
//!
//! A [`Dataset`] fits data to one model's inputs and streams it, as often as it is asked to.
//!
//! ```
//! use qlower::data::{self, Dataset, Source};
//! use qlower::qgraph::{DType, Dim, Graph, Tensor};
//!
//! let mut graph = Graph::new();
//! graph.add_input("x", DType::F32, vec![Dim::symbol("batch"), 2.into()])?;
//!
//! let five_samples = Tensor::new([5, 2], vec![0.5f32; 10])?;
//! let dataset = Dataset::from_tensors(vec![five_samples], &graph)?;
//! assert_eq!(dataset.len(), 5);
//! let last = data::batches(&dataset, &graph, 3).last().unwrap()?;
//! assert_eq!(last.inputs[0].shape(), [2, 2]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arrays;
mod batch;
mod dataset;
mod error;
mod fit;
mod folder;
#[cfg(feature = "images")]
mod images;
mod inputs;
mod labels;
mod levels;
mod options;
mod preprocessing;
mod raw_pixels;
mod remainders;
mod spool;
mod tensors;

use std::path::PathBuf;

use qgraph::Tensor;

use crate::text::count;
pub(crate) use arrays::in_memory;
#[cfg(feature = "quantize")]
pub(crate) use batch::batches_of;
pub(crate) use batch::cycled;
pub use batch::{Batch, batches, guards_admit};
pub use dataset::Dataset;
pub(crate) use dataset::array_shapes;
pub use error::Error;
#[cfg(feature = "images")]
pub use images::ImageReader;
pub use options::Options;
pub use preprocessing::{Interpolation, Preprocessing, Size};
pub(crate) use remainders::with_zero_remainders;
#[doc(hidden)]
pub use spool::Spool;
pub(crate) use tensors::{concatenate, rows};

/// Samples that can be read in any number of passes, one at a time.
pub trait Source: Sync {
    /// The number of samples in a pass.
    fn len(&self) -> usize;

    /// Whether there are no samples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Starts a pass. Every pass gives the same samples.
    fn samples(&self) -> Samples<'_>;

    /// The number of samples in each batch, if they came in batches. A model that mixes samples is
    /// calibrated and compared on those, and otherwise on all samples at once.
    fn batch_sizes(&self) -> &[usize] {
        &[]
    }

    /// How the samples were made from images. A model that is calibrated on them stores it.
    fn preprocessing(&self) -> Option<&Preprocessing> {
        None
    }

    /// Where the samples come from, for a report.
    fn origin(&self) -> Origin {
        Origin::default()
    }
}

/// Where samples come from, and what is done to them on the way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// Their file or folder, unless they are in memory.
    pub path: Option<PathBuf>,
    /// The file of their labels, if that is another.
    pub labels: Option<PathBuf>,
    /// How pixels become the input, in words. `None` if values are taken as they are.
    pub preprocessing: Option<String>,
}

/// One pass over a [`Source`].
pub type Samples<'a> = Box<dyn Iterator<Item = Result<Sample, Error>> + 'a>;

/// What a model needs to give one result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// Where it came from, for messages: `images/007.jpg` or `x.npy, sample 3`.
    pub name: String,
    /// A tensor for each of the model's inputs, in order, with a first axis of length 1.
    /// An input that has no batch axis is given whole.
    pub inputs: Vec<Tensor>,
    /// The right class, where the data has one.
    pub label: Option<i64>,
}

impl Sample {
    /// A sample without a label.
    pub fn new(name: impl Into<String>, inputs: Vec<Tensor>) -> Self {
        Self {
            name: name.into(),
            inputs,
            label: None,
        }
    }
}
