//! A large model whose graph waits on disk, since running it takes only the packed weights.

use std::io::{BufReader, BufWriter, Seek, Write};

use pyo3::prelude::*;
use qlower::qformats::{self, Limits};
use qlower::qgraph::Graph;
use sync_file::SyncFile;

use crate::errors::call;
use crate::model::Model;

const LEAST_BYTES: usize = 32 << 20;

#[pyclass(frozen, module = "qlower._native")]
pub struct Shelf {
    hollow: qlower::Model,
    /// It has no name, and each clone has a position of its own, after a fork too.
    file: SyncFile,
}

impl Shelf {
    pub fn restore(&self) -> qlower::Result<qlower::Model> {
        // It has been in memory, whatever limits it was made under.
        let mut limits = Limits::default();
        (
            limits.unpacked_bytes,
            limits.header_bytes,
            limits.nodes,
            limits.rank,
        ) = (u64::MAX, u64::MAX, usize::MAX, usize::MAX);
        limits.nesting = usize::MAX;
        let (graph, _) = qformats::read_model(BufReader::new(self.file.clone()), &limits)?;
        Ok(self.hollow.holding(graph))
    }

    fn new(model: &qlower::Model) -> Option<Self> {
        let constants = model
            .graph()
            .values()
            .iter()
            .filter_map(|value| value.constant.as_ref());
        let bytes: usize = constants.map(|tensor| tensor.bytes().len()).sum();
        if bytes < LEAST_BYTES || model.state() != qlower::State::Integer {
            return None;
        }
        let mut file = BufWriter::new(SyncFile::from(tempfile::tempfile().ok()?));
        qformats::qmodel::write(model.graph(), &mut file).ok()?;
        file.flush().and_then(|()| file.rewind()).ok()?;
        Some(Self {
            hollow: model.holding(Graph::new()),
            file: file.into_inner().ok()?,
        })
    }
}

#[pymethods]
impl Shelf {
    /// `None` if the model is small or not lowered, or if there is no room for it.
    #[staticmethod]
    fn of(py: Python<'_>, model: &Model) -> PyResult<Option<Self>> {
        call(py, || Ok(Self::new(&model.0)))
    }

    fn model(&self, py: Python<'_>) -> PyResult<Model> {
        call(py, || self.restore()).map(Model)
    }
}
