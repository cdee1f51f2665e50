//! Why data cannot be used.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// Why data cannot be read or does not suit the model. The message names the place and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a file or folder.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// An array file is damaged or of an unknown kind.
    #[error(transparent)]
    Format(#[from] qformats::Error),
    /// The data or the options do not suit the model.
    #[error("{place}: {problem}")]
    Unusable {
        /// The file, array, sample or option at fault.
        place: String,
        /// What is wrong, and what to do.
        problem: String,
    },
}

impl Error {
    /// An [`Error::Unusable`], as a [`Source`](super::Source) of your own would report it.
    pub fn unusable(place: impl Display, problem: impl Display) -> Self {
        Self::Unusable {
            place: place.to_string(),
            problem: problem.to_string(),
        }
    }

    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.to_owned(),
            cause,
        }
    }
}
