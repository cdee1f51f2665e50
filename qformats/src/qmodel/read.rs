//! Reading a `.qmodel`: its version first, then its checksum, and only then its graph.

use std::io::{self, Read};

use qgraph::Graph;
use serde_json::{Map, Value};

use super::{CHECKSUM, OPENING, VERSION, checksum_digits, description, start_checksum, tensors};
use crate::region::Region;
use crate::{Error, ErrorKind, Limits, Result, json};

/// A plausible length for a header and then JSON, or our own opening after any length.
pub(crate) fn is_safetensors(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', ..]) || has_opening(head)
}

fn has_opening(header: &[u8]) -> bool {
    header.get(8..CHECKSUM.start) == Some(OPENING.as_bytes())
}

/// The graph of a `.qmodel`; `None` for a safetensors file of any other sort.
pub(crate) fn read(file: &Region<'_>, limits: &Limits) -> Result<Option<Graph>> {
    let mut length = [0; 8];
    file.clone().read_exact(&mut length)?;
    let data_start = u64::from_le_bytes(length).saturating_add(8);
    let data = file.part(data_start, file.len().saturating_sub(data_start))?;
    limits.check_header(data_start)?;
    let header = file.bytes(0, data_start)?;
    let mut fields: Map<String, Value> = json::parse(&header[8..], limits)?;

    let metadata = fields.remove("__metadata__").unwrap_or_default();
    if metadata["format"] != "qmodel" {
        let mentions = |word: &[u8]| {
            header[..header.len().min(128)]
                .windows(word.len())
                .any(|bytes| bytes == word)
        };
        let was_ours =
            mentions(b"\"crc32\"") && (mentions(b"\"qmodel\"") || mentions(b"\"graph\""));
        return if was_ours { Err(altered()) } else { Ok(None) };
    }
    check_version(metadata["version"].as_str())?;
    if !has_opening(&header) || header.len() < CHECKSUM.end {
        return Err(altered());
    }

    let entries = fields
        .into_iter()
        .map(|(key, entry)| Ok((key, serde_json::from_value(entry)?)));
    let len = data.len();
    let mut data = Checksummed {
        inner: data,
        crc: start_checksum(&header),
    };
    let loaded = match entries.collect::<serde_json::Result<_>>() {
        Ok(entries) => Ok(tensors::read_all(entries, &mut data, len, limits)?),
        // Only the checksum can tell a new type of element from a flipped bit.
        Err(error) => io::copy(&mut data, &mut io::sink()).map(|_| Err(Error::damaged(error)))?,
    };
    if checksum_digits(data.crc).as_bytes() != &header[CHECKSUM] {
        return Err(Error::damaged("its checksum does not match"));
    }
    let text = metadata["graph"].as_str().ok_or_else(altered)?;
    let graph = loaded.and_then(|loaded| {
        description::build(json::parse(text.as_bytes(), limits)?, loaded, limits)
    });
    graph.map(Some).map_err(not_understood)
}

/// A file that matches its checksum is as its writer meant it, so copying it again cannot help.
fn not_understood(error: Error) -> Error {
    if error.kind() == ErrorKind::Limit {
        return error;
    }
    // After an unknown name, serde lists all that it knows.
    let cause = error
        .cause()
        .split(", expected one of")
        .next()
        .unwrap_or_default();
    Error::unsupported(format!(
        "this .qmodel is intact, but holds something that qlower {} does not know ({cause}); \
         upgrade qlower, or check the program that wrote it",
        env!("CARGO_PKG_VERSION")
    ))
}

fn altered() -> Error {
    Error::damaged("its header was altered, or rewritten by another tool")
}

fn check_version(version: Option<&str>) -> Result<()> {
    match version.and_then(|text| text.parse::<u64>().ok()) {
        None | Some(0) => Err(altered()),
        Some(version) if version > u64::from(VERSION) => Err(Error::unsupported(format!(
            "this .qmodel has format version {version}, and this qlower reads up to version {VERSION}; upgrade qlower"
        ))),
        Some(_) => Ok(()),
    }
}

struct Checksummed<R> {
    inner: R,
    crc: crc32fast::Hasher,
}

impl<R: Read> Read for Checksummed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.crc.update(&buffer[..count]);
        Ok(count)
    }
}
