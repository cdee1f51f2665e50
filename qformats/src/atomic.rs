//! Files that appear whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Error, Result};

/// Writes a file through an [`AtomicFile`]: on any error the old file stays as it was.
#[doc(hidden)]
pub fn write_atomically<T>(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> Result<T> {
    save_with(path.as_ref(), |file| Ok(write(file)?))
}

pub(crate) fn save_with<T>(
    path: &Path,
    write: impl FnOnce(&mut AtomicFile) -> Result<T>,
) -> Result<T> {
    let mut file = AtomicFile::create(path)?;
    let result = write(&mut file).map_err(|error| error.in_file(path))?;
    file.commit()?;
    Ok(result)
}

/// A file that is written under a temporary name, synced, and then renamed over its destination.
///
/// Dropping it without [`commit`](Self::commit) leaves the destination untouched. A symbolic link
/// stays, and the file that it points to is replaced. A device or a pipe, such as `/dev/stdout`,
/// is not replaced: it receives the bytes on commit.
#[derive(Debug)]
#[doc(hidden)]
pub struct AtomicFile {
    file: BufWriter<File>,
    path: PathBuf,
    ending: Ending,
}

#[derive(Debug)]
enum Ending {
    Rename { from: TempPath, to: PathBuf },
    CopyToStream,
}

impl AtomicFile {
    /// Starts a file. A missing or unwritable folder is reported here, before any long work.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (file, ending) = start(path).map_err(|error| cannot_write(error, path))?;
        Ok(Self {
            file: BufWriter::new(file),
            path: path.to_owned(),
            ending,
        })
    }

    /// Puts the finished file in place.
    pub fn commit(self) -> Result<()> {
        let Self { file, path, ending } = self;
        finish(file, ending, &path).map_err(|error| cannot_write(error, &path))
    }
}

fn cannot_write(error: io::Error, path: &Path) -> Error {
    Error::from(error).within("cannot be written").in_file(path)
}

fn start(path: &Path) -> io::Result<(File, Ending)> {
    let Some(destination) = replaceable_file(path)? else {
        return Ok((tempfile::tempfile()?, Ending::CopyToStream));
    };
    let folder = folder_of(&destination);
    if !folder.is_dir() {
        return Err(io::Error::new(
            io::ErrorKind::NotFound,
            "its folder does not exist; create that first",
        ));
    }
    // Opened here and not by `tempfile`, whose files only their owner can read.
    let create = |name: &Path| OpenOptions::new().write(true).create_new(true).open(name);
    let temporary = tempfile::Builder::new()
        .prefix(".qlower-")
        .suffix(".tmp")
        .make_in(folder, create)?;
    let (file, from) = temporary.into_parts();
    // WASI has no permissions.
    if let Ok(old) = fs::metadata(&destination)
        && !cfg!(target_os = "wasi")
    {
        if old.permissions().readonly() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it is read-only; remove it or choose another name",
            ));
        }
        // Some file systems have no permissions to set, and the file is no less whole for that.
        let _ = file.set_permissions(old.permissions());
    }
    Ok((
        file,
        Ending::Rename {
            from,
            to: destination,
        },
    ))
}

fn finish(file: BufWriter<File>, ending: Ending, path: &Path) -> io::Result<()> {
    let mut file = file.into_inner().map_err(io::IntoInnerError::into_error)?;
    match ending {
        Ending::Rename { from, to } => {
            file.sync_all()?;
            drop(file);
            from.persist(&to).map_err(|failure| failure.error)?;
            // Makes the rename durable where a folder can be synced; either file is whole regardless.
            if let Ok(folder) = File::open(folder_of(&to)) {
                let _ = folder.sync_all();
            }
        }
        Ending::CopyToStream => {
            file.rewind()?;
            io::copy(&mut file, &mut OpenOptions::new().append(true).open(path)?)?;
        }
    }
    Ok(())
}

/// The ordinary file that `path` leads to, which need not exist yet; `None` for a device or pipe.
fn replaceable_file(path: &Path) -> io::Result<Option<PathBuf>> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        // These name an open descriptor, even when a shell has pointed it at an ordinary file.
        if path.starts_with("/proc") || path.starts_with("/dev/fd") {
            return Ok(None);
        }
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_symlink() => path = folder_of(&path).join(fs::read_link(&path)?),
            Ok(found) if found.is_dir() => {
                return Err(io::Error::new(
                    io::ErrorKind::IsADirectory,
                    "it is a folder; give the name of a file",
                ));
            }
            Ok(found) if !found.is_file() => return Ok(None),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(Some(path)),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
