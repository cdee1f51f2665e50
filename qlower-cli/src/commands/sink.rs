//! Gathers a model's outputs, batch by batch, into a `.npy` or `.npz` file.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use qlower::Tensor;
use qlower::qformats::AtomicFile;
use qlower::qformats::array::{NpyWriter, NpzWriter, write_npy};

use crate::output::{STANDARD, has_extension};
use crate::text::count;

pub struct Sink<'a> {
    path: &'a Path,
    names: &'a [&'a str],
    outputs: Vec<Output>,
}

enum Output {
    /// The result of the only batch so far, which may have any shape.
    Whole(Tensor),
    /// Rows in a nameless file, which takes no memory and which no interruption leaves behind.
    Spooled(NpyWriter<File>),
}

impl<'a> Sink<'a> {
    pub fn new(path: &'a Path, names: &'a [&'a str]) -> Result<Self> {
        if !is_archive(path, names) {
            ensure!(
                names.len() == 1,
                "the model has {} ({}), and a .npy file holds one array; use -o {}",
                count(names.len(), "output"),
                names.join(", "),
                path.with_extension("npz").display(),
            );
            ensure!(
                path.extension().is_none() || has_extension(path, "npy"),
                "{}: outputs are written as NumPy arrays or a table; end the name in .npy, .npz or .csv",
                path.display(),
            );
        }
        let outputs = Vec::new();
        Ok(Self {
            path,
            names,
            outputs,
        })
    }

    pub fn append(&mut self, results: Vec<Tensor>) -> Result<()> {
        if self.outputs.is_empty() {
            self.outputs.extend(results.into_iter().map(Output::Whole));
            return Ok(());
        }
        let mut outputs = self.outputs.iter_mut().zip(&results);
        outputs
            .try_for_each(|(output, rows)| output.append(rows, self.path))
            .map_err(cannot_write(self.path))
    }

    pub fn finish(self) -> Result<()> {
        let mut file = AtomicFile::create(self.path)?;
        let failure = cannot_write(self.path);
        self.write(&mut file).map_err(failure)?;
        Ok(file.commit()?)
    }

    fn write(self, file: &mut AtomicFile) -> Result<()> {
        let mut outputs = self.outputs.into_iter();
        if !is_archive(self.path, self.names) {
            return outputs.try_for_each(|output| output.write(&mut *file));
        }
        let mut archive = NpzWriter::new(file);
        for (name, output) in self.names.iter().zip(outputs) {
            output.write(archive.start(name)?)?;
        }
        archive.finish()?;
        Ok(())
    }
}

impl Output {
    fn append(&mut self, rows: &Tensor, destination: &Path) -> Result<()> {
        match self {
            Self::Spooled(spool) => spool.append(rows)?,
            Self::Whole(first) => {
                let mut spool = NpyWriter::new(nameless_file(destination)?);
                spool.append(first)?;
                spool.append(rows)?;
                *self = Self::Spooled(spool);
            }
        }
        Ok(())
    }

    fn write(self, mut writer: impl Write) -> Result<()> {
        match self {
            Self::Whole(tensor) => write_npy(writer, &tensor)?,
            Self::Spooled(spool) => {
                let mut file = spool.finish()?;
                file.rewind()?;
                io::copy(&mut file, &mut writer)?;
            }
        }
        Ok(())
    }
}

/// Beside `destination` if it can be, since the system's temporary folder may be small, or be memory itself.
pub fn nameless_file(destination: &Path) -> io::Result<File> {
    let beside = destination.parent().filter(|_| is_plain_file(destination));
    let beside = beside.and_then(|at| tempfile::tempfile_in(Path::new(".").join(at)).ok());
    beside.map_or_else(tempfile::tempfile, Ok)
}

fn is_archive(path: &Path, names: &[&str]) -> bool {
    has_extension(path, "npz") || (names.len() > 1 && path.ends_with(STANDARD))
}

/// Whether the path is, or will be, an ordinary file and not a link, a pipe or a device.
fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata()
        .map_or(true, |found| found.is_file())
}

pub fn cannot_write(path: &Path) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |cause| anyhow!("{}: cannot be written: {cause}", path.display())
}
