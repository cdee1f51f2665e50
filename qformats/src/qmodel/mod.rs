//! qlower's own format: a safetensors file with the graph in its metadata.
//!
//! The header always opens with `{"__metadata__":{"format":"qmodel","crc32":"`, then eight
//! lower-case hexadecimal digits: the CRC-32 of every other byte of the file. The metadata goes on
//! with `version`, and with `graph`, which is JSON. Constants and per-channel scales are tensors.
//! The bytes depend on the graph alone. [`load_model`](crate::load_model) reads it back.

mod description;
mod read;
mod tensors;
#[cfg(test)]
mod vocabulary;

use std::io::Write;
use std::path::Path;

use qgraph::Graph;

use crate::Result;
use crate::atomic::save_with;
pub(crate) use read::{is_safetensors, read};

/// The version of the format that is written, and the newest that is read.
pub const VERSION: u32 = 2;

const OPENING: &str = r#"{"__metadata__":{"format":"qmodel","crc32":""#;
/// The bytes of the file that hold the checksum.
const CHECKSUM: std::ops::Range<usize> = 8 + OPENING.len()..8 + OPENING.len() + 8;

/// Saves a graph and gives the file's size. Any old file is replaced only when the new one is whole.
pub fn save(graph: &Graph, path: impl AsRef<Path>) -> Result<u64> {
    save_with(path.as_ref(), |file| write(graph, file))
}

/// Writes a graph and gives the number of bytes; with [`std::io::sink`] that is all it does.
pub fn write(graph: &Graph, mut writer: impl Write) -> Result<u64> {
    let _environment = qkernels::FloatEnvironment::standard();
    let (description, mut tensors) = description::describe(graph);
    // Widest first, so that every tensor is aligned with no padding between.
    tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.kind.element().size()));

    let graph_text = json(&json(&description)?)?;
    let mut text = format!(r#"{OPENING}00000000","version":"{VERSION}","graph":{graph_text}}}"#);
    let mut offset = 0;
    for tensor in &tensors {
        let end = offset + tensor.bytes.len() as u64;
        let entry = tensors::Entry {
            dtype: tensor.kind,
            shape: tensor.shape.clone(),
            data_offsets: [offset, end],
        };
        text += &format!(",{}:{}", json(&tensor.key)?, json(&entry)?);
        offset = end;
    }
    text.push('}');
    let length = text.len().next_multiple_of(8);
    let mut header = [&(length as u64).to_le_bytes(), text.as_bytes()].concat();
    header.resize(8 + length, b' ');

    let mut crc = start_checksum(&header);
    tensors.iter().for_each(|tensor| crc.update(&tensor.bytes));
    header[CHECKSUM].copy_from_slice(checksum_digits(crc).as_bytes());
    writer.write_all(&header)?;
    for tensor in &tensors {
        writer.write_all(&tensor.bytes)?;
    }
    Ok(header.len() as u64 + offset)
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(std::io::Error::other)?)
}

fn start_checksum(header: &[u8]) -> crc32fast::Hasher {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&header[..CHECKSUM.start]);
    crc.update(&header[CHECKSUM.end..]);
    crc
}

fn checksum_digits(crc: crc32fast::Hasher) -> String {
    format!("{:08x}", crc.finalize())
}
