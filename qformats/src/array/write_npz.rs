//! Writing several arrays into one archive, with no date, so equal arrays give equal files.

use std::io::{self, Seek, Write};
use std::path::Path;

use qgraph::Tensor;
use zip::write::SimpleFileOptions;

use super::write_npy;
use crate::atomic::save_with;
use crate::{Error, Result};

/// Saves an uncompressed `.npz`, replacing any old file only when the new one is whole.
pub fn save_npz(path: impl AsRef<Path>, arrays: &[(&str, &Tensor)]) -> Result<()> {
    save_with(path.as_ref(), |file| write_npz(file, arrays))
}

/// Writes an uncompressed `.npz`. The names must differ.
pub fn write_npz(writer: impl Write + Seek, arrays: &[(&str, &Tensor)]) -> Result<()> {
    let mut npz = NpzWriter::new(writer);
    for (name, tensor) in arrays {
        write_npy(npz.start(name)?, tensor)?;
    }
    npz.finish().map(drop)
}

/// Writes a `.npz` member by member, for arrays that are not all in memory.
#[derive(Debug)]
pub struct NpzWriter<W: Write + Seek> {
    zip: zip::ZipWriter<W>,
}

impl<W: Write + Seek> NpzWriter<W> {
    /// Starts an archive.
    pub fn new(writer: W) -> Self {
        Self {
            zip: zip::ZipWriter::new(writer),
        }
    }

    /// Starts the array `name`, and gives the writer that takes the bytes of its `.npy`.
    pub fn start(&mut self, name: &str) -> Result<impl Write + '_> {
        let options = SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored)
            .last_modified_time(zip::DateTime::default())
            .system(zip::System::Unix)
            .large_file(true);
        self.zip
            .start_file(format!("{name}.npy"), options)
            .map_err(zip_error)?;
        Ok(&mut self.zip)
    }

    /// Ends the archive, and gives the writer back.
    pub fn finish(self) -> Result<W> {
        self.zip.finish().map_err(zip_error)
    }
}

fn zip_error(error: zip::result::ZipError) -> Error {
    match error {
        zip::result::ZipError::Io(error) => error.into(),
        error => io::Error::other(error).into(),
    }
}
