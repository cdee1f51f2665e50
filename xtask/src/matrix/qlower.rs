//! The `qlower` binary under test, and the files that it makes.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};

use super::machine;
use crate::process;

pub const NO_SEARCH: &str = "--no-search";

pub struct Qlower {
    binary: PathBuf,
    backend: Option<String>,
    cache: PathBuf,
}

impl Qlower {
    pub fn new(binary: &Path, backend: Option<String>, cache: PathBuf) -> Result<Self> {
        let binary = fs::canonicalize(binary)
            .with_context(|| format!("no qlower at {}", binary.display()))?;
        Ok(Self {
            binary,
            backend,
            cache,
        })
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    pub fn quantize(&self, model: &Path, calibration: &Path, flags: &[&str]) -> Result<PathBuf> {
        self.convert(&[&["quantize"], flags].concat(), model, Some(calibration))
    }

    pub fn quantize_dynamic(&self, model: &Path) -> Result<PathBuf> {
        self.convert(&["quantize", "--dynamic"], model, None)
    }

    pub fn lower(&self, model: &Path) -> Result<PathBuf> {
        self.convert(&["lower"], model, None)
    }

    /// A worker that runs `model` on batches of `input`.
    pub fn bench(&self, model: &Path, input: &Path, batch: usize, threads: usize) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(["bench", "--paced"])
            .arg(model)
            .arg("--input")
            .arg(input);
        command.args([
            "--batch",
            &batch.to_string(),
            "--threads",
            &threads.to_string(),
        ]);
        if let Some(backend) = &self.backend {
            command.args(["--backend", backend]);
        }
        command
    }

    /// Reuses the last result while the binary and the files that it read are unchanged. What it took goes beside it.
    fn convert(&self, words: &[&str], model: &Path, calibration: Option<&Path>) -> Result<PathBuf> {
        let sources: Vec<&Path> = [&self.binary, model]
            .into_iter()
            .chain(calibration)
            .collect();
        let output = self
            .cache
            .join(format!("{:016x}.qmodel", hash(&(words, &sources))));
        let stamp_file = output.with_extension("stamp");
        let times: Vec<SystemTime> = sources
            .iter()
            .map(|source| modified(source))
            .collect::<Result<_>>()?;
        let stamp = hash(&times).to_le_bytes();
        if !output.exists() || !fs::read(&stamp_file).is_ok_and(|found| found == stamp) {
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

fn modified(path: &Path) -> Result<SystemTime> {
    let time = fs::metadata(path).and_then(|metadata| metadata.modified());
    time.with_context(|| format!("cannot read {}", path.display()))
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
