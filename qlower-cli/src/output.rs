//! Checks an output path before any long work.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use qlower::data::Dataset;
use qlower::qformats::AtomicFile;

/// The name for standard output.
pub const STANDARD: &str = "-";

/// Refuses an output that cannot be written, or that would replace one of `files` or some of the data.
pub fn check(output: &Path, files: &[PathBuf], data: Option<&Dataset>) -> Result<()> {
    let labels = data.and_then(Dataset::label_file);
    let inputs = data
        .into_iter()
        .flat_map(Dataset::files)
        .chain(labels)
        .chain(files.iter().map(PathBuf::as_path));
    check_apart(output, inputs)?;
    AtomicFile::create(output)?;
    Ok(())
}

pub fn check_apart<'a>(output: &Path, inputs: impl Iterator<Item = &'a Path>) -> Result<()> {
    ensure!(
        !qlower::replaces(output, inputs),
        "{} is both an input and the output; give the output another name",
        output.display(),
    );
    Ok(())
}

/// Any name will do, but not one that promises another format than that of the extension `own`.
pub fn check_name(output: &Path, own: &str, reason: &str) -> Result<()> {
    ensure!(
        has_extension(output, own) || !names_a_format(output),
        "{}: {reason}; name it {}",
        output.display(),
        output.with_extension(own).display(),
    );
    Ok(())
}

/// The report on a file that was written. It is dropped if that file is standard output itself.
pub fn report(output: &Path, report: String) -> String {
    if is_standard(output) {
        String::new()
    } else {
        report
    }
}

/// Whether what is written there ends up on standard output.
pub fn is_standard(output: &Path) -> bool {
    let names = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].map(Path::new);
    output.ends_with(STANDARD) || names.contains(&output)
}

pub fn names_a_format(path: &Path) -> bool {
    let formats = [
        "qmodel",
        "pt",
        "pt2",
        "pth",
        "onnx",
        "npy",
        "npz",
        "safetensors",
    ];
    formats.iter().any(|format| has_extension(path, format))
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
