//! A range of bytes of an open file, with a position of its own.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Error, Limits, Result};

trait Source: Send + Sync {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

impl<T: Read + Seek + Send> Source for Mutex<T> {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut reader = self.lock().unwrap_or_else(PoisonError::into_inner);
        reader.seek(SeekFrom::Start(position))?;
        reader.read(buffer)
    }
}

/// Regions share their file, so that archives within archives and interleaved members need no copy.
#[derive(Clone)]
pub(crate) struct Region<'a> {
    source: Arc<dyn Source + 'a>,
    start: u64,
    len: u64,
    position: u64,
}

impl<'a> Region<'a> {
    pub fn whole(mut reader: impl Read + Seek + Send + 'a) -> Result<Self> {
        let len = reader.seek(SeekFrom::End(0))?;
        Ok(Self {
            source: Arc::new(Mutex::new(reader)),
            start: 0,
            len,
            position: 0,
        })
    }

    /// Opens a file. A pipe cannot seek, so it is first copied to a temporary file.
    pub fn open(path: &Path, limits: &Limits) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::wrong_format(
                "this is a folder; give the name of a file",
            ));
        }
        let mut file =
            File::open(path).map_err(|error| Error::from(error).within("cannot be opened"))?;
        if file.stream_position().is_ok() {
            return Self::whole(file);
        }
        Self::spool(file.take(limits.file_bytes.saturating_add(1)))
    }

    /// Copies a stream to a temporary file, which disappears with the last region of it.
    pub fn spool(mut stream: impl Read) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut stream, &mut file)?;
        Self::whole(file)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn part(&self, start: u64, len: u64) -> Result<Self> {
        if start.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(Error::damaged("it is cut short"));
        }
        Ok(Self {
            source: Arc::clone(&self.source),
            start: self.start + start,
            len,
            position: 0,
        })
    }

    /// The first `count` bytes, or all of them if there are fewer.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        self.bytes(0, count.min(self.len))
    }

    /// The last `count` bytes, or all of them if there are fewer.
    #[cfg(not(target_os = "unknown"))]
    pub fn tail(&self, count: u64) -> Result<Vec<u8>> {
        let count = count.min(self.len);
        self.bytes(self.len - count, count)
    }

    pub fn bytes(&self, start: u64, len: u64) -> Result<Vec<u8>> {
        let mut part = self.part(start, len)?;
        let mut bytes = reserved(len)?;
        bytes.resize(len as usize, 0);
        part.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// An empty vector with room for `count` items, or an error where `with_capacity` would abort.
pub(crate) fn reserved<T>(count: u64) -> Result<Vec<T>> {
    let mut items = Vec::new();
    match usize::try_from(count) {
        Ok(count) if items.try_reserve_exact(count).is_ok() => Ok(items),
        _ => Err(Error::limit(format!(
            "there is not enough memory for {count} elements"
        ))),
    }
}

impl Read for Region<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self
            .len
            .saturating_sub(self.position)
            .min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self
            .source
            .read_at(self.start + self.position, &mut buffer[..wanted])?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Region<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidData, "an offset lies outside it")
        })?;
        Ok(self.position)
    }
}
