//! The `qlower` binary under test, and the files that it makes.

use std::env::consts::EXE_SUFFIX;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use fs_err as fs;

use super::{Options, machine};
use crate::{process, workspace};

pub const NO_SEARCH: &str = "--no-search";

pub struct Qlower {
    pub binary: PathBuf,
    backend: Option<String>,
    cache: PathBuf,
}

impl Qlower {
    /// The one that `options` name, or else one that is built as users do.
    pub fn new(options: &Options, cache: PathBuf) -> Result<Self> {
        let built = workspace::target().join(format!("release/qlower{EXE_SUFFIX}"));
        if options.qlower.is_none() {
            process::run(workspace::cargo().args([
                "build",
                "--release",
                "--package",
                "qlower-cli",
            ]))?;
        }
        Ok(Self {
            binary: fs::canonicalize(options.qlower.as_ref().unwrap_or(&built))?,
            backend: options.backend.clone(),
            cache,
        })
    }

    pub fn quantize(&self, model: &Path, calibration: &Path, flags: &[&str]) -> Result<PathBuf> {
        self.convert(&[&["quantize"], flags].concat(), model, Some(calibration))
    }

    /// A worker that runs `model` on batches of `input`.
    pub fn bench(&self, model: &Path, input: &Path, batch: usize, threads: usize) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["bench", "--paced"]).arg(model);
        command.arg("--input").arg(input);
        command.args([format!("--batch={batch}"), format!("--threads={threads}")]);
        if let Some(backend) = &self.backend {
            command.args(["--backend", backend]);
        }
        command
    }

    /// Reuses the last result while the binary and the files that it read are unchanged. What it took goes beside it.
    pub fn convert(
        &self,
        words: &[&str],
        model: &Path,
        calibration: Option<&Path>,
    ) -> Result<PathBuf> {
        let sources = Vec::from_iter([&self.binary, model].into_iter().chain(calibration));
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((words, &sources));
        let output = self.cache.join(format!("{key:016x}.qmodel"));
        let modified = |path: &Path| fs::metadata(path)?.modified();
        let times = sources.into_iter().map(modified);
        let stamp = format!("{:?}", times.collect::<Result<Vec<_>, _>>()?);
        let stamp_file = output.with_extension("stamp");
        if !output.exists() || !fs::read_to_string(&stamp_file).is_ok_and(|found| found == stamp) {
            eprintln!("qlower {} {}", words.join(" "), model.display());
            fs::create_dir_all(&self.cache)?;
            let mut command = Command::new(&self.binary);
            command.args(words).arg(model).arg("-o").arg(&output);
            if let Some(calibration) = calibration {
                command.arg("--calib").arg(calibration);
            }
            let (start, cpu_start) = (Instant::now(), machine::children_cpu_seconds());
            process::run_quietly(&mut command)?;
            let cpu = machine::children_cpu_seconds().zip(cpu_start);
            let cost = serde_json::json!({
                "quantize_seconds": start.elapsed().as_secs_f64(),
                "quantize_cpu_seconds": cpu.map(|(end, start)| end - start),
            });
            fs::write(output.with_extension("cost.json"), cost.to_string())?;
            fs::write(stamp_file, stamp)?;
        }
        Ok(output)
    }
}
