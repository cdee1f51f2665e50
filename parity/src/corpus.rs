//! The models. Most are built from seeds; a few are files that PyTorch wrote.
//!
//! An operator's examples are among them, so for a new one `cargo xtask parity --update` lists its hashes.

mod blocks;
mod custom;
mod dynamic;
mod extremes;
mod kernels;
mod mobile;
mod net;
mod operators;
mod random;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use qlower::qformats::{ArrayFile, Limits};
use qlower::qgraph::Graph;
use qlower::{Model, RangeMethod, State, Tensor};

use crate::form::Form;
pub use random::Random;

/// Folders of `testdata/pt2`, with the forms that each takes.
const ARCHIVES: [(&str, &[Form]); 5] = [
    ("network", &[Form::Float, Form::Quantized, Form::Onnx]),
    ("pt2e-per-channel", &[Form::Lowered]),
    ("pt2e-int32-bias", &[Form::Lowered]),
    ("quantize-dynamic", &[Form::Lowered]),
    ("quantize-forms", &[Form::Float, Form::Lowered]),
];

pub struct Case {
    pub name: String,
    source: Source,
    pub forms: &'static [Form],
    pub range: RangeMethod,
    pub calibration: Vec<Tensor>,
    pub inputs: Vec<Tensor>,
}

#[allow(clippy::large_enum_variant, reason = "most cases are graphs")]
enum Source {
    Graph(Graph),
    File(PathBuf),
}

pub fn all() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for family in [
        operators::cases,
        kernels::cases,
        dynamic::cases,
        mobile::cases,
        extremes::cases,
        custom::cases,
        blocks::cases,
    ] {
        cases.extend(family()?);
    }
    for (name, forms) in ARCHIVES {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/pt2");
        let paths = ["model.pt2", "input.npz"].map(|file| folder.join(name).join(file));
        cases.push(Case {
            name: name.into(),
            forms,
            ..Case::from_paths(&paths)?
        });
    }
    let decoder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/qmodel/state");
    cases.push(Case {
        name: "decoder".into(),
        ..Case::from_paths(&["model.qmodel", "input.npz"].map(|file| decoder.join(file)))?
    });
    // Their files would replace each other.
    let names = std::collections::BTreeSet::from_iter(cases.iter().map(|case| &case.name));
    anyhow::ensure!(names.len() == cases.len(), "two cases have one name");
    Ok(cases)
}

impl Case {
    /// A model file, with arrays that serve both to calibrate it and to run it.
    pub fn from_paths([path, data]: &[PathBuf; 2]) -> Result<Self> {
        let model = Model::load(path)?;
        let inputs = read_inputs(data, &model)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: name.into(),
            source: Source::File(path.clone()),
            forms: match model.state() {
                State::Float => &[Form::Searched],
                _ => &[Form::Lowered],
            },
            range: qlower::QuantizeOptions::default().range,
            calibration: inputs.clone(),
            inputs,
        })
    }

    pub fn load(&self) -> Result<Model> {
        Ok(match &self.source {
            Source::Graph(graph) => Model::from_graph(graph.clone())?,
            Source::File(path) => Model::load(path)?,
        })
    }
}

/// The array for each of the model's inputs, from a `.npy` or by name from a `.npz`.
pub fn read_inputs(path: &Path, model: &Model) -> Result<Vec<Tensor>> {
    let mut file = ArrayFile::open(path, &Limits::default())?;
    let read = |port: qlower::Port| {
        let mut names = file.arrays().iter().map(|array| array.name.as_ref());
        let index = names
            .position(|name| name.is_none_or(|name| *name == port.name))
            .with_context(|| format!("{} has no array {:?}", path.display(), port.name))?;
        Ok(file.read(index)?)
    };
    model.inputs().into_iter().map(read).collect()
}
