//! Bounds on what a file may ask for.

use qgraph::{Body, Hint};

use crate::{Error, Result};

/// Bounds that every reader checks before it does the work. The defaults are far above real models.
///
/// ```
/// let mut limits = qformats::Limits::default();
/// limits.unpacked_bytes = 100 << 20;
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a file. The default is 1 TiB, since arrays are streamed.
    pub file_bytes: u64,
    /// What is unpacked into memory: all the weights of a model, or one read from an array.
    /// The default is 16 GiB.
    pub unpacked_bytes: u64,
    /// The size of a graph's description, an array's header, or a pickle, stored or decoded.
    /// The default is 256 MiB.
    pub header_bytes: u64,
    /// The nodes of a graph; likewise its inputs and constants, its outputs, and the members of an
    /// archive. The default is 1,000,000.
    pub nodes: usize,
    /// The axes of a tensor. The default is 16; a graph never has more than 32.
    pub rank: usize,
    /// The depth of JSON, of size expressions and of views of views. The default is 64;
    /// JSON is never followed deeper than 128.
    pub nesting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_bytes: 1 << 40,
            unpacked_bytes: 16 << 30,
            header_bytes: 256 << 20,
            nodes: 1_000_000,
            rank: 16,
            nesting: 64,
        }
    }
}

impl Limits {
    /// Changes a limit by the name of its field, for programs that take it as text.
    pub fn set(&mut self, name: &str, value: u64) -> Result<()> {
        let count = usize::try_from(value).unwrap_or(usize::MAX);
        match name {
            "file_bytes" => self.file_bytes = value,
            "unpacked_bytes" => self.unpacked_bytes = value,
            "header_bytes" => self.header_bytes = value,
            "nodes" => self.nodes = count,
            "rank" => self.rank = count,
            "nesting" => self.nesting = count,
            _ => {
                return Err(Error::unsupported(format!(
                    "there is no limit {name:?}; those on files are file_bytes, unpacked_bytes, \
                     header_bytes, nodes, rank and nesting"
                )));
            }
        }
        Ok(())
    }
    pub(crate) fn check_file(&self, bytes: u64) -> Result<()> {
        check(
            "the file's size in bytes",
            bytes,
            self.file_bytes,
            "file_bytes",
        )
    }

    pub(crate) fn check_unpacked(&self, bytes: u64) -> Result<()> {
        check(
            "the unpacked size in bytes",
            bytes,
            self.unpacked_bytes,
            "unpacked_bytes",
        )
    }

    pub(crate) fn check_header(&self, bytes: u64) -> Result<()> {
        check(
            "the size in bytes of a description",
            bytes,
            self.header_bytes,
            "header_bytes",
        )
    }

    pub(crate) fn check_nodes(&self, count: usize) -> Result<()> {
        check(
            "the number of nodes or members",
            count as u64,
            self.nodes as u64,
            "nodes",
        )
    }

    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        check("the number of axes", rank as u64, self.rank as u64, "rank")
    }

    pub(crate) fn check_body_depth(&self, depth: usize) -> Result<()> {
        self.check_nesting(depth)?;
        match depth <= Body::MAX_DEPTH {
            true => Ok(()),
            false => Err(Error::limit(format!(
                "users' operators nest more than {} deep",
                Body::MAX_DEPTH
            ))),
        }
    }

    pub(crate) fn check_nesting(&self, depth: usize) -> Result<()> {
        check(
            "the depth of nesting",
            depth as u64,
            self.nesting as u64,
            "nesting",
        )
    }
}

fn check(what: &str, found: u64, limit: u64, field: &'static str) -> Result<()> {
    if found <= limit {
        return Ok(());
    }
    Err(Error::limit(format!(
        "{what} is {found}, above the limit of {limit}; if you trust the file, raise it with `{}`",
        Hint::RaiseLimit(field)
    )))
}
