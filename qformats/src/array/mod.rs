//! NumPy's `.npy` and `.npz` files.
//!
//! ```
//! use qformats::array::{ArrayFile, save_npz};
//! use qgraph::Tensor;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("data.npz");
//! save_npz(&path, &[("x", &Tensor::new([3, 2], vec![1f32, 2., 3., 4., 5., 6.])?)])?;
//!
//! let mut file = ArrayFile::open(&path, &qformats::Limits::default())?;
//! assert_eq!(file.arrays()[0].shape, [3, 2]);
//! assert_eq!(file.read_samples(0, 1..2)?, Tensor::new([1, 2], vec![3f32, 4.])?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod header;
mod samples;
mod spread;
mod write;
#[cfg(not(target_os = "unknown"))]
mod write_npz;

use std::fmt;
use std::io::{Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use qgraph::{DType, Tensor};

use crate::archive::{Archive, Member, is_zip};
use crate::region::Region;
use crate::{Error, ErrorKind, Limits, Result, detect};
pub(crate) use header::MAGIC;
use samples::SampleReader;
#[doc(hidden)]
pub use spread::check_spread;
pub use write::{NpyWriter, save_npy, write_npy};
#[cfg(not(target_os = "unknown"))]
pub use write_npz::{NpzWriter, save_npz, write_npz};

/// What an array's header says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArrayInfo {
    /// Its name in a `.npz`; `None` in a `.npy`.
    pub name: Option<String>,
    /// The type that it is read as: f32 for all floats, i32 for 16-bit integers, and i64 for
    /// uint32 and uint64. Reading float64 is refused where f32 loses the spread of the values.
    pub dtype: DType,
    /// NumPy's name for the type in the file, such as `float64`.
    pub stored_as: String,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

/// An open `.npy` or `.npz`. Only headers are read until elements are asked for.
pub struct ArrayFile {
    infos: Vec<ArrayInfo>,
    readers: Vec<SampleReader>,
    unreadable: Vec<(String, Error)>,
    path: Option<PathBuf>,
    limits: Limits,
}

impl ArrayFile {
    /// Opens a file of either kind, whatever its name.
    pub fn open(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let path = path.as_ref();
        let file = Region::open(path, limits).and_then(|file| Self::new(file, limits));
        Ok(Self {
            path: Some(path.to_owned()),
            ..file.map_err(|error| error.in_file(path))?
        })
    }

    /// As [`ArrayFile::open`], from the whole of a reader.
    pub fn from_reader(reader: impl Read + Seek + Send + 'static, limits: &Limits) -> Result<Self> {
        Self::new(Region::whole(reader)?, limits)
    }

    fn new(file: Region<'static>, limits: &Limits) -> Result<Self> {
        limits.check_file(file.len())?;
        let head = file.head(detect::HEAD_BYTES)?;
        let mut arrays = Self {
            infos: Vec::new(),
            readers: Vec::new(),
            unreadable: Vec::new(),
            path: None,
            limits: limits.clone(),
        };
        if head.starts_with(MAGIC) {
            arrays.add(None, Member::plain(file))?;
        } else if is_zip(&head) {
            arrays.add_members(&Archive::open(&file, limits)?)?;
        } else {
            detect::refuse_placeholder(&head)?;
            return Err(Error::wrong_format(
                "this is not a NumPy file; write one with `numpy.save` or `numpy.savez`",
            ));
        }
        Ok(arrays)
    }

    fn add_members(&mut self, archive: &Archive<'static>) -> Result<()> {
        for member in archive.members() {
            let Some(name) = member.name.strip_suffix(".npy") else {
                continue;
            };
            match self
                .add(Some(name), member.clone())
                .map_err(|error| error.within(format!("array `{name}`")))
            {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.unreadable.push((name.into(), error))
                }
                other => other?,
            }
        }
        if !self.infos.is_empty() {
            Ok(())
        } else if let Some((_, error)) = self.unreadable.pop() {
            Err(error)
        } else if archive.folder_holding("data.pkl").is_some() {
            Err(Error::wrong_format(
                "this was saved by PyTorch, not NumPy; save the tensor with `numpy.save(\"data.npy\", tensor.numpy())`",
            ))
        } else {
            Err(Error::wrong_format(
                "this zip archive holds no NumPy array; unpack it, or write one with `numpy.savez`",
            ))
        }
    }

    fn add(&mut self, name: Option<&str>, member: Member<'static>) -> Result<()> {
        let header = header::read(&member, &self.limits)?;
        self.infos.push(ArrayInfo {
            name: name.map(String::from),
            dtype: header.encoding.element.dtype(),
            stored_as: header.encoding.element.name().into(),
            shape: header.shape.clone(),
        });
        self.readers.push(SampleReader::new(member, header));
        Ok(())
    }

    /// The arrays of numbers, in the file's order; there is at least one.
    pub fn arrays(&self) -> &[ArrayInfo] {
        &self.infos
    }

    /// The other members of a `.npz`, such as arrays of strings, each with why it cannot be read.
    pub fn unreadable(&self) -> &[(String, Error)] {
        &self.unreadable
    }

    /// If the array at `index` is float64, it is from now on read as the i64 that have its bits.
    #[doc(hidden)]
    pub fn keep_bits(&mut self, index: usize) {
        self.readers[index].keep_bits();
    }

    /// Reads the whole of one of [`ArrayFile::arrays`].
    ///
    /// # Panics
    /// If there is no array at `index`.
    pub fn read(&mut self, index: usize) -> Result<Tensor> {
        let _environment = qkernels::FloatEnvironment::standard();
        self.readers[index]
            .read(None, &self.limits)
            .map_err(|error| self.locate(error, index))
    }

    /// Reads a range of the first axis, in memory that does not grow with the file.
    ///
    /// Each array keeps its own position. Go forward through a compressed one: going back unpacks
    /// it from its start. An archive's checksum is checked when an array has been read through.
    ///
    /// # Panics
    /// If there is no array at `index`.
    pub fn read_samples(&mut self, index: usize, samples: Range<usize>) -> Result<Tensor> {
        let _environment = qkernels::FloatEnvironment::standard();
        self.readers[index]
            .read(Some(samples), &self.limits)
            .map_err(|error| self.locate(error, index))
    }

    fn locate(&self, mut error: Error, index: usize) -> Error {
        if let Some(name) = &self.infos[index].name {
            error = error.within(format!("array `{name}`"));
        }
        match &self.path {
            Some(path) => error.in_file(path),
            None => error,
        }
    }
}

impl fmt::Debug for ArrayFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrayFile")
            .field("path", &self.path)
            .field("arrays", &self.infos)
            .finish_non_exhaustive()
    }
}
