//! Samples that can be had only once, kept on disk for as many passes as are needed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use qgraph::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::{Error, Sample, Samples, Source};

/// A [`Source`] that is filled one sample at a time, from a stream or a loader that shuffles.
///
/// The samples go to a temporary file that has no name, so memory stays flat and nothing is left
/// behind however the process ends.
#[derive(Debug)]
pub struct Spool {
    /// Each sample is the length of its header, the header, and the elements of its tensors.
    file: Mutex<File>,
    /// Where the last whole sample ends.
    end: u64,
    len: usize,
}

#[derive(Deserialize, Serialize)]
struct Header {
    name: String,
    label: Option<i64>,
    inputs: Vec<(DType, Vec<usize>)>,
}

impl Spool {
    /// An empty spool in the system's folder for temporary files.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            file: Mutex::new(tempfile::tempfile().map_err(refused)?),
            end: 0,
            len: 0,
        })
    }

    /// Adds a sample at the end. On failure the spool is as it was.
    pub fn push(&mut self, sample: &Sample) -> Result<(), Error> {
        self.end = self.write(sample).map_err(refused)?;
        self.len += 1;
        Ok(())
    }

    fn file_at(&self, position: u64) -> io::Result<MutexGuard<'_, File>> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(position))?;
        Ok(file)
    }

    fn write(&self, sample: &Sample) -> io::Result<u64> {
        let inputs = sample.inputs.iter();
        let header = serde_json::to_vec(&Header {
            name: sample.name.clone(),
            label: sample.label,
            inputs: inputs
                .map(|input| (input.dtype(), input.shape().to_vec()))
                .collect(),
        })?;
        let mut file = self.file_at(self.end)?;
        file.write_all(&[&header.len().to_ne_bytes()[..], &header].concat())?;
        for input in &sample.inputs {
            file.write_all(input.bytes())?;
        }
        file.stream_position()
    }

    /// Reads the sample at `position`, and moves that on to the next.
    fn read(&self, position: &mut u64) -> io::Result<Sample> {
        let mut file = self.file_at(*position)?;
        let mut length = [0; size_of::<usize>()];
        file.read_exact(&mut length)?;
        let mut take = |length| {
            let mut bytes = vec![0; length];
            file.read_exact(&mut bytes).map(|()| bytes)
        };
        let header: Header = serde_json::from_slice(&take(usize::from_ne_bytes(length))?)?;
        let mut inputs = Vec::new();
        for (dtype, shape) in header.inputs {
            let bytes = take(shape.iter().product::<usize>() * dtype.size())?;
            inputs.push(Tensor::from_le_bytes(dtype, shape, &bytes).map_err(io::Error::other)?);
        }
        *position = file.stream_position()?;
        let mut sample = Sample::new(header.name, inputs);
        sample.label = header.label;
        Ok(sample)
    }
}

impl Source for Spool {
    fn len(&self) -> usize {
        self.len
    }

    fn samples(&self) -> Samples<'_> {
        let mut position = 0;
        Box::new((0..self.len).map(move |_| self.read(&mut position).map_err(refused)))
    }
}

fn refused(cause: io::Error) -> Error {
    let problem = format!(
        "cannot keep the samples in a temporary file here: {cause}; use fewer samples, or set {} \
         to a folder with room for them",
        if cfg!(windows) { "TMP" } else { "TMPDIR" },
    );
    Error::unusable(std::env::temp_dir().display(), problem)
}
