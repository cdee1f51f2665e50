//! The one error type of every reader and writer.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

/// The result of reading or writing a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused a read or a write.
    Io,
    /// The file is another kind of thing, such as a checkpoint in place of a model.
    WrongFormat,
    /// The file is of the right kind, but cut short, altered or inconsistent.
    Damaged,
    /// The file is sound, but uses something that this version cannot handle.
    Unsupported,
    /// The file is beyond one of the [`Limits`](crate::Limits).
    Limit,
}

/// A refusal. Its `Display` is the whole message: the file, the cause and the way out.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    io: Option<io::ErrorKind>,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the operating system reported, for an [`ErrorKind::Io`].
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.io
    }

    /// The message without the file's name, and without the advice that all damage gets.
    pub(crate) fn cause(&self) -> &str {
        &self.message
    }

    fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            path: None,
            io: None,
        }
    }

    pub(crate) fn wrong_format(message: impl Display) -> Self {
        Self::new(ErrorKind::WrongFormat, message)
    }

    pub(crate) fn damaged(cause: impl Display) -> Self {
        Self::new(ErrorKind::Damaged, printable(cause))
    }

    pub(crate) fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn limit(message: impl Display) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    /// Names the part of the file in which the error arose.
    pub(crate) fn within(mut self, part: impl Display) -> Self {
        self.message = format!("{}: {}", printable(part), self.message);
        self
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.to_owned());
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", printable(path.display()))?;
        }
        match self.kind {
            ErrorKind::Damaged => write!(
                f,
                "the file is damaged ({}); copy, download or save it again",
                self.message
            ),
            _ => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::damaged("it is cut short"),
            io::ErrorKind::InvalidData => Self::damaged(error),
            kind => Self {
                io: Some(kind),
                ..Self::new(ErrorKind::Io, error)
            },
        }
    }
}

impl From<qgraph::Error> for Error {
    fn from(error: qgraph::Error) -> Self {
        Self::unsupported(printable(error))
    }
}

/// Text from a file, made safe for a terminal: no control characters, and of bounded length.
pub(crate) fn printable(text: impl Display) -> String {
    const MOST_CHARACTERS: usize = 400;
    let mut safe = String::new();
    for (count, character) in text.to_string().chars().enumerate() {
        if count == MOST_CHARACTERS {
            safe.push_str("...");
            break;
        } else if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
