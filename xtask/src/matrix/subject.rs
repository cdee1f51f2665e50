//! The models to time: the bundled one, and those that tools/bench/export.py makes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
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
    /// With random weights there is no accuracy for the quantizer to search for.
    pub trained: bool,
    /// The photographs that measure its accuracy, if it classifies them, and their classes.
    pub evaluation: Option<PathBuf>,
    pub labels: Option<PathBuf>,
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
                trained: true,
                evaluation: None,
                labels: None,
                size: 28,
                large_size: None,
            });
        }
        if let Some(python) = python.filter(|_| all || !named.is_empty()) {
            let mut export = python.command("export");
            export.arg("--cache").arg(cache);
            export.args(["--size", &options.size.to_string()]);
            if let Some(count) = options.calib_count {
                export.args(["--calib-count", &count.to_string()]);
            }
            let engines = Engine::value_variants().iter();
            let engines = engines.filter(|&&engine| options.wants(engine, false));
            export
                .arg("--files")
                .args(engines.map(|engine| engine.source()));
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

    /// Those among the wanted engines that run this model.
    pub fn engines(&self, options: &Options) -> Vec<Engine> {
        let runs = |&engine: &Engine| {
            options.wants(engine, self.is_bundled())
                && engine.suits(self.transformer)
                && (!self.is_bundled() || engine.runs_bundled())
        };
        Engine::value_variants()
            .iter()
            .copied()
            .filter(runs)
            .collect()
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
