//! Builds valid containers around a fuzzer's bytes, so that no checksum or offset stops them.
//!
//! An input is either a file as it is, or named *parts*: each a [`SEPARATOR`], a line with its
//! name, and its content.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use serde_json::{Map, Value, json};
use zip::write::{SimpleFileOptions, ZipWriter};

const SEPARATOR: &[u8] = b"\n--part--";
const OPENING: &str = r#"{"__metadata__":{"format":"qmodel","crc32":""#;

pub type Parts = Vec<(String, Vec<u8>)>;

/// `None` for an input that is a file as it is.
pub fn split(input: &[u8]) -> Option<Parts> {
    let (mut rest, mut parts) = (input, Vec::new());
    while let Some(after) = rest.strip_prefix(SEPARATOR) {
        let starts_part = |&at: &usize| after[at] == b'\n' && after[at..].starts_with(SEPARATOR);
        let end = (0..after.len()).find(starts_part).unwrap_or(after.len());
        let mut lines = after[..end].splitn(2, |&byte| byte == b'\n');
        let name = String::from_utf8_lossy(lines.next()?).into_owned();
        parts.push((name, lines.next().unwrap_or_default().to_vec()));
        rest = &after[end..];
    }
    (!parts.is_empty()).then_some(parts)
}

pub fn join(parts: &Parts) -> Vec<u8> {
    let pieces = parts
        .iter()
        .flat_map(|(name, content)| [SEPARATOR, name.as_bytes(), b"\n", content]);
    Vec::from_iter(pieces).concat()
}

/// A zip archive. Parts named `outer!inner` go into an archive within it.
pub fn archive(input: &[u8]) -> Vec<u8> {
    let Some(parts) = split(input) else {
        return without_checksums(input.to_vec());
    };
    let (mut members, mut nested) = (Parts::new(), BTreeMap::<String, Parts>::new());
    for (name, content) in parts {
        match name.split_once('!') {
            Some((outer, inner)) => {
                let inside = nested.entry(outer.into()).or_default();
                inside.push((inner.into(), content));
            }
            None => members.push((name, content)),
        }
    }
    members.extend(nested.into_iter().map(|(name, parts)| (name, zip(parts))));
    zip(members)
}

fn zip(members: Parts) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::STORE);
    for (name, content) in members {
        if name.len() < 1000 && writer.start_file(name, options).is_ok() {
            writer.write_all(&content).expect("memory takes it");
        }
    }
    writer.finish().map(Cursor::into_inner).unwrap_or_default()
}

/// A member whose checksum is 0 is not checked, as PyTorch can leave it out.
fn without_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
    for at in 0..bytes.len().saturating_sub(20) {
        if bytes[at..].starts_with(b"PK\x01\x02") {
            bytes[at + 16..at + 20].fill(0);
        }
    }
    bytes
}

/// A `.qmodel` with the right checksum. Its parts are the graph, the tensors' entries, and then
/// the bytes of each tensor, which are cut or repeated to fill its shape.
pub fn qmodel(input: &[u8]) -> Vec<u8> {
    let mut file = assemble(input).unwrap_or_else(|| input.to_vec());
    let digits = 8 + OPENING.len()..8 + OPENING.len() + 8;
    if file.len() >= digits.end {
        let crc = crc32fast::hash(&[&file[..digits.start], &file[digits.end..]].concat());
        file[digits].copy_from_slice(format!("{crc:08x}").as_bytes());
    }
    file
}

fn assemble(input: &[u8]) -> Option<Vec<u8>> {
    let parts = split(input)?;
    let [(_, graph), (_, entries), tensors @ ..] = &parts[..] else {
        return None;
    };
    let graph = Value::from(String::from_utf8_lossy(graph));
    let mut header = format!(r#"{OPENING}00000000","version":"1","graph":{graph}}}"#);
    let mut data = Vec::new();
    for (key, mut entry) in serde_json::from_slice::<Map<String, Value>>(entries).ok()? {
        let width = match entry["dtype"].as_str()? {
            "F64" | "I64" => 8,
            "F32" | "I32" => 4,
            _ => 1,
        };
        let lengths = entry["shape"].as_array()?.iter().filter_map(Value::as_u64);
        let bytes = lengths.fold(width, u64::saturating_mul).min(1 << 16) as usize;
        let start = data.len();
        if let Some((_, content)) = tensors.iter().find(|(name, _)| *name == key) {
            data.extend(content.iter().cycle().take(bytes));
        }
        data.resize(start + bytes, 0);
        entry["data_offsets"] = json!([start, data.len()]);
        header += &format!(",{}:{entry}", Value::from(key));
    }
    header.push('}');
    let length = (header.len() as u64).to_le_bytes();
    Some([&length, header.as_bytes(), &data].concat())
}
