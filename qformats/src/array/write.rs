//! Writing arrays: little-endian and row-major.

use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use qgraph::{DType, Tensor};

use super::header;
use crate::atomic::save_with;
use crate::element::little_endian_bytes;
use crate::{Error, Result};

/// Saves a `.npy`, replacing any old file only when the new one is whole.
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    save_with(path.as_ref(), |file| write_npy(file, tensor))
}

/// Writes a `.npy`.
pub fn write_npy(mut writer: impl Write, tensor: &Tensor) -> Result<()> {
    writer.write_all(&header::encode(tensor.dtype(), tensor.shape())?)?;
    Ok(writer.write_all(&little_endian_bytes(tensor))?)
}

/// Writes a `.npy` batch by batch, when the number of samples is known only at the end.
#[derive(Debug)]
pub struct NpyWriter<W> {
    writer: W,
    /// Where the header is, with the type and the shape so far.
    written: Option<(u64, DType, Vec<usize>)>,
}

impl<W: Write + Seek> NpyWriter<W> {
    /// Starts an array at the writer's position.
    pub fn new(writer: W) -> Self {
        Self {
            writer,
            written: None,
        }
    }

    /// Adds samples along the first axis. The type and the other axes must stay the same.
    pub fn append(&mut self, batch: &Tensor) -> Result<()> {
        match (&mut self.written, batch.shape()) {
            (None, shape) => {
                let position = self.writer.stream_position()?;
                self.writer
                    .write_all(&header::encode(batch.dtype(), shape)?)?;
                self.written = Some((position, batch.dtype(), shape.to_vec()));
            }
            (Some((_, dtype, shape)), [count, rest @ ..])
                if *dtype == batch.dtype() && shape.get(1..) == Some(rest) =>
            {
                shape[0] = shape[0].saturating_add(*count);
            }
            (Some((_, dtype, shape)), other) => {
                let found = batch.dtype();
                return Err(Error::unsupported(format!(
                    "{found}{other:?} cannot be appended to an array of {dtype}{shape:?}"
                )));
            }
        }
        Ok(self.writer.write_all(&little_endian_bytes(batch))?)
    }

    /// Puts the number of samples into the header, and gives the writer back.
    pub fn finish(mut self) -> Result<W> {
        let (position, dtype, shape) = self
            .written
            .ok_or_else(|| Error::unsupported("there are no samples to write"))?;
        let end = self.writer.stream_position()?;
        self.writer.seek(SeekFrom::Start(position))?;
        self.writer.write_all(&header::encode(dtype, &shape)?)?;
        self.writer.seek(SeekFrom::Start(end))?;
        Ok(self.writer)
    }
}
