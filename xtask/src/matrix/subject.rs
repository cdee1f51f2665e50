//! The models to time: the bundled one, and those that tools/bench/export.py makes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::engine::Engine;
use super::options::{Options, Part};
use super::python::Python;
use crate::{process, workspace};

pub const BUNDLED: &str = "fashion";

#[derive(Deserialize)]
pub struct Subject {
    pub name: String,
    pub folder: PathBuf,
    pub transformer: bool,
    /// Height and width of the input, and of the enlarged one that scaling uses.
    pub size: usize,
    pub large_size: Option<usize>,
}

impl Subject {
    /// The models that `options` select, exported into `cache` where they are missing.
    pub fn select(options: &Options, python: Option<&Python>, cache: &Path) -> Result<Vec<Self>> {
        let all = options.models.is_empty();
        let (bundled, named): (Vec<_>, Vec<_>) =
            options.models.iter().partition(|name| *name == BUNDLED);
        let mut subjects = Vec::new();
        if all || !bundled.is_empty() {
            let folder = workspace::root().join("demo");
            subjects.push(Self {
                name: BUNDLED.to_owned(),
                folder,
                transformer: false,
                size: 28,
                large_size: None,
            });
        }
        if let Some(python) = python.filter(|_| all || !named.is_empty()) {
            let mut export = python.command("export");
            export.arg("--cache").arg(cache);
            export.args(["--size", &options.size.to_string()]);
            export.args(["--calib-count", &options.calib_count.to_string()]);
            if let Some(images) = &options.images {
                export.arg("--images").arg(images);
            }
            if options.runs(Part::Scaling) {
                export.arg("--scaling");
            }
            if !all {
                export.arg("--models").args(named);
            }
            subjects.extend(process::json::<Vec<Self>>(&mut export)?);
        }
        Ok(subjects)
    }

    fn is_bundled(&self) -> bool {
        self.name == BUNDLED
    }

    /// Whether `engine` runs this model, given the engines that were asked for by name.
    pub fn runs_on(&self, engine: Engine, named: &[Engine]) -> bool {
        let by_default = match engine {
            Engine::QlowerFloat => self.is_bundled(),
            Engine::XnnpackInt8 => false,
            _ => true,
        };
        let wanted = if named.is_empty() {
            by_default
        } else {
            named.contains(&engine)
        };
        wanted && engine.suits(self.transformer) && (!self.is_bundled() || engine.runs_bundled())
    }

    pub fn source(&self, engine: Engine) -> PathBuf {
        self.file("fashion.pt2", engine.source())
    }

    pub fn calibration(&self) -> PathBuf {
        self.file("calib.npz", &self.arrays("calib"))
    }

    pub fn input(&self) -> PathBuf {
        self.file("calib.npz", &self.arrays("input"))
    }

    /// A transformer may have several inputs, so its arrays have names.
    fn arrays(&self, stem: &str) -> String {
        format!("{stem}.{}", if self.transformer { "npz" } else { "npy" })
    }

    fn file(&self, bundled: &str, exported: &str) -> PathBuf {
        self.folder
            .join(if self.is_bundled() { bundled } else { exported })
    }
}
