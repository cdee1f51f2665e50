//! A model at any point on its way from float to integers.

use std::io::{Read, Seek};
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use qformats::{Limits, Loaded, ModelFormat};
use qgraph::{DType, Graph, Node, Op};
use qruntime::FloatEnvironment;
use serde::Serialize;

use crate::data::Preprocessing;
use crate::{Error, Port, Result, Session, SessionOptions, Summary, session};

/// How far a model has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Not quantized: [`Model::quantize`] is next.
    Float,
    /// Float operators between quantize and dequantize nodes: [`Model::lower`] is next.
    Annotated,
    /// Lowered to integer operators.
    Integer,
}

impl State {
    fn of(graph: &Graph) -> Self {
        let any = |test: fn(&Op) -> bool| graph.walk().any(|(_, node)| test(&node.op));
        // Its conversions may all be hidden in opaque operators, or spelled out in arithmetic.
        let gives_codes = |(graph, node): (&Graph, &Node)| {
            node.op.as_custom().is_some()
                && matches!(graph.value(node.output()).dtype, DType::I8 | DType::U8)
        };
        if any(Op::is_integer) {
            Self::Integer
        } else if any(|op| matches!(op, Op::Quantize(_) | Op::Dequantize(_)))
            || graph.walk().any(gives_codes)
        {
            Self::Annotated
        } else {
            Self::Float
        }
    }
}

/// A float or quantized model. It never changes, and clones share their weights.
#[derive(Clone, Debug)]
pub struct Model {
    graph: Arc<Graph>,
    source_bytes: Option<u64>,
    source_modified: Option<SystemTime>,
    /// Names samples of the calibration data, so it is not saved.
    pub(crate) data_warning: Option<String>,
    source_files: Vec<PathBuf>,
    /// The path that it was loaded by, as long as its graph is that file's.
    pub(crate) path: Option<PathBuf>,
}

impl Model {
    /// Reads a `.pt2`, an `.onnx` or a `.qmodel`, told apart by content, and prepares it as
    /// [`Model::from_graph`] does.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with_limits(path, &Limits::default())
    }

    /// As [`Model::load`], with other limits on what a file may demand.
    pub fn load_with_limits(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        Self::load_for(path.as_ref(), limits, &Default::default())
    }

    pub(crate) fn load_for(path: &Path, limits: &Limits, given: &qformats::Given) -> Result<Self> {
        let _environment = FloatEnvironment::standard();
        Self::from_loaded(path, Loaded::from_path(path, limits, given)?)
    }

    /// As [`Model::load_with_limits`], for a `.qmodel` alone. A program that loads in no other way links no importer.
    pub fn load_qmodel(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let loaded = Loaded {
            graph: qformats::load_qmodel(&path, limits)?,
            format: ModelFormat::QModel,
            data_files: Vec::new(),
        };
        Self::from_loaded(path.as_ref(), loaded)
    }

    /// As [`Model::load_qmodel`], from the content of a file.
    pub fn from_qmodel_bytes(bytes: &[u8], limits: &Limits) -> Result<Self> {
        Ok(Self {
            source_bytes: Some(bytes.len() as u64),
            ..Self::from_graph(qformats::read_qmodel(std::io::Cursor::new(bytes), limits)?)?
        })
    }

    fn from_loaded(path: &Path, loaded: Loaded) -> Result<Self> {
        let file = std::fs::metadata(path).ok().filter(|file| file.is_file());
        Ok(Self {
            path: Some(path.to_owned()),
            source_modified: file.as_ref().and_then(|file| file.modified().ok()),
            source_bytes: file.map(|file| file.len()),
            // The working folder may change before the model is saved.
            source_files: (iter::once(path.to_owned()).chain(loaded.data_files))
                .map(|file| std::path::absolute(&file).unwrap_or(file))
                .collect(),
            ..Self::from_file(loaded.graph, loaded.format)?
        })
    }

    /// As [`Model::load`], from the content of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with_limits(bytes, &Limits::default())
    }

    /// As [`Model::from_bytes`], with other limits on what the content may demand.
    pub fn from_bytes_with_limits(bytes: &[u8], limits: &Limits) -> Result<Self> {
        Self::from_reader(std::io::Cursor::new(bytes), bytes.len() as u64, limits)
    }

    /// As [`Model::from_bytes_with_limits`], for content of this size that is not in memory.
    #[doc(hidden)]
    pub fn from_reader(
        reader: impl Read + Seek + Send,
        size: u64,
        limits: &Limits,
    ) -> Result<Self> {
        let _environment = FloatEnvironment::standard();
        let (graph, format) = qformats::read_model(reader, limits)?;
        Ok(Self {
            source_bytes: Some(size),
            ..Self::from_file(graph, format)?
        })
    }

    /// A `.qmodel` keeps its bits, so it is not folded further than when it was saved.
    fn from_file(graph: Graph, format: ModelFormat) -> Result<Self> {
        Self::from_graph(match format {
            ModelFormat::QModel => graph,
            _ => qgraph::fold_constants(&qgraph::free_batch(&graph)?)?,
        })
    }

    /// Folds batch norm and constants, drops what is unused, and frees a fixed batch where no
    /// operator mixes samples. A graph that is already lowered keeps its operators, and any body of a
    /// user's operator that is still in Q/DQ form is lowered too.
    pub fn from_graph(mut graph: Graph) -> Result<Self> {
        let _environment = FloatEnvironment::standard();
        // Before folding, which turns a broadcast to the batch into a constant of that size.
        graph = qgraph::free_batch(&graph)?;
        graph = match State::of(&graph) {
            State::Integer => qgraph::lower_bodies(&graph)?,
            _ => qgraph::free_batch(&qgraph::simplify(&graph)?)?,
        };
        Ok(Self::unchanged(graph))
    }

    pub(crate) fn unchanged(graph: Graph) -> Self {
        Self {
            graph: Arc::new(graph),
            data_warning: None,
            source_bytes: None,
            source_modified: None,
            source_files: Vec::new(),
            path: None,
        }
    }

    /// The operators and their weights.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The file that the model was loaded from, if any, and those of its ONNX external data.
    #[doc(hidden)]
    pub fn source_files(&self) -> &[PathBuf] {
        &self.source_files
    }

    /// The file that holds just this model, if there still is one.
    pub(crate) fn unchanged_file(&self) -> Option<&Path> {
        let file = self.path.as_ref().and(self.source_files.first())?;
        let modified = std::fs::metadata(file).and_then(|file| file.modified());
        (modified.ok()? == self.source_modified?).then_some(file)
    }

    /// Whether the model is float, annotated or lowered.
    pub fn state(&self) -> State {
        State::of(&self.graph)
    }

    /// The inputs, in the order in which a session takes them.
    pub fn inputs(&self) -> Vec<Port> {
        let inputs = self
            .graph
            .given_inputs()
            .iter()
            .map(|&id| self.graph.value(id));
        inputs.map(|input| Port::new(&input.name, input)).collect()
    }

    /// The outputs, in the order in which a session gives them.
    pub fn outputs(&self) -> Vec<Port> {
        let outputs = self.graph.shown_outputs().iter();
        outputs
            .map(|output| Port::new(&output.name, self.graph.value(output.value)))
            .collect()
    }

    /// The batch size, if it could not be freed. A [`Session`] then takes just so many samples, or
    /// any number if that is 1.
    pub fn fixed_batch(&self) -> Option<usize> {
        self.graph.samples_per_run().filter(|&batch| batch > 0)
    }

    /// How images become this model's input, if it knows. A [`Dataset`](crate::data::Dataset) follows it.
    pub fn preprocessing(&self) -> Option<Preprocessing> {
        Preprocessing::of(&self.graph)
    }

    /// The same model with this preprocessing, which it keeps when it is quantized and saved.
    pub fn with_preprocessing(&self, preprocessing: &Preprocessing) -> Result<Self> {
        let mut graph = Graph::clone(&self.graph);
        preprocessing.write(&mut graph)?;
        Ok(self.holding(graph))
    }

    /// The same model, whose sessions keep some of its inputs and outputs from call to call, in a
    /// [`SessionState`](crate::SessionState). It is saved so.
    pub fn with_state(&self, state: qgraph::State) -> Result<Self> {
        Ok(self.succeeded_by(self.graph.with_state(state)?))
    }

    /// Turns a model that another tool quantized into integer operators, keeping its scales.
    ///
    /// A layer with 8-bit weights scales its input to 16 bits at run time if that is on a 16-bit grid, or if only
    /// the model's weights are quantized. One whose weights have a scale for each block rounds its input to 8 bits, in runs of 32.
    pub fn lower(&self) -> Result<Self> {
        if self.state() == State::Float {
            return Err(Error::NotQuantized);
        }
        let _environment = FloatEnvironment::standard();
        Ok(self.succeeded_by(qgraph::lower(&qgraph::scale_wide_inputs(&self.graph)?)?))
    }

    /// Writes a `.qmodel` and gives its size in bytes. On failure an existing file stays whole. The
    /// file that the model was loaded from is never replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<u64> {
        self.check_output(path.as_ref())?;
        Ok(qformats::qmodel::save(&self.graph, path)?)
    }

    /// Refuses a path that leads to a file that the model came from.
    fn check_output(&self, path: &Path) -> Result<()> {
        match replaces(path, self.source_files.iter().map(PathBuf::as_path)) {
            true => Err(Error::OwnSource {
                path: path.to_owned(),
            }),
            false => Ok(()),
        }
    }

    /// The content of the file that [`Model::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        qformats::qmodel::write(&self.graph, &mut bytes)?;
        Ok(bytes)
    }

    /// Writes a standard ONNX file for other runtimes, with integer operators as QDQ groups. They
    /// round where qlower does not, so their bits differ. On failure an existing file stays whole.
    #[cfg(feature = "onnx")]
    pub fn export(&self, path: impl AsRef<Path>) -> Result<qformats::onnx::Exported> {
        self.export_with(path, qformats::onnx::ExportOptions::default())
    }

    /// As [`Model::export`], with options.
    #[cfg(feature = "onnx")]
    pub fn export_with(
        &self,
        path: impl AsRef<Path>,
        options: qformats::onnx::ExportOptions,
    ) -> Result<qformats::onnx::Exported> {
        self.check_output(path.as_ref())?;
        let _environment = FloatEnvironment::standard();
        let graph = match self.state() {
            State::Annotated => self.lower()?.graph,
            State::Float | State::Integer => Arc::clone(&self.graph),
        };
        Ok(options.save(&graph, path)?)
    }

    /// The model's sizes and layers, and what runs in float and why.
    pub fn summary(&self) -> Summary {
        let _environment = FloatEnvironment::standard();
        let batch = session::state_notice(self.graph.state())
            .or(self.fixed_batch().map(session::fixed_batch_notice));
        Summary::new(self, self.source_bytes, Vec::from_iter(batch))
    }

    /// Packs the weights for this CPU. The session does not need the model to stay alive.
    pub fn session(&self, options: &SessionOptions) -> Result<Session> {
        self.clone().into_session(options)
    }

    /// As [`Model::session`], and frees each weight as soon as it is packed, unless a clone shares it. So
    /// loading needs about one copy of the weights, and not two.
    pub fn into_session(self, options: &SessionOptions) -> Result<Session> {
        Session::new(self, options)
    }

    /// For taking the graph away and putting it back. All else stays.
    #[doc(hidden)]
    pub fn holding(&self, graph: Graph) -> Self {
        Self {
            graph: Arc::new(graph),
            ..self.clone()
        }
    }

    pub(crate) fn into_graph(self) -> Arc<Graph> {
        self.graph
    }

    /// This model with an edited graph, prepared as loading it would be.
    pub(crate) fn with_graph(&self, graph: Graph) -> Result<Self> {
        Ok(self.succeeded_by(Self::from_graph(graph)?.graph))
    }

    pub(crate) fn succeeded_by(&self, graph: impl Into<Arc<Graph>>) -> Self {
        Self {
            graph: graph.into(),
            path: None,
            ..self.clone()
        }
    }
}

/// Whether writing `output` would replace one of `inputs`, under any name.
#[doc(hidden)]
pub fn replaces<'a>(output: &Path, mut inputs: impl Iterator<Item = &'a Path>) -> bool {
    // Opening a pipe to learn its identity could block, and a pipe is never replaced anyway.
    output.is_file()
        && inputs
            .any(|input| input.is_file() && same_file::is_same_file(input, output).unwrap_or(false))
}
