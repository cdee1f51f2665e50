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
    ensure!(
        !qlower::replaces(output, inputs),
        "{} is both an input and the output; give the output another name",
        output.display(),
    );
    AtomicFile::create(output)?;
    Ok(())
}

/// Any name will do, but not one that promises another format than that of the extension `own`.
pub fn check_name(output: &Path, own: &str, reason: &str) -> Result<()> {
    let formats = ["qmodel", "pt", "pt2", "pth", "onnx", "npy", "npz"];
    ensure!(
        !formats
            .iter()
            .any(|&format| format != own && has_extension(output, format)),
        "{}: {reason}; name it {}",
        output.display(),
        output.with_extension(own).display(),
    );
    Ok(())
}

/// The report on a file that was written. It is dropped if that file is standard output itself.
pub fn report(output: &Path, report: String) -> String {
    let names_stdout = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].map(Path::new);
    if names_stdout.contains(&output) {
        String::new()
    } else {
        report
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
