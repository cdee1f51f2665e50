use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use qformats::{ArrayFile, Limits, Result};
use qgraph::Graph;
use serde_json::Value;
use zip::CompressionMethod;

pub fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../testdata")
        .join(name)
}

pub fn file(name: &str) -> Vec<u8> {
    std::fs::read(testdata(name)).unwrap()
}

pub fn archive(case: &str) -> Vec<u8> {
    file(&format!("pt2/{case}/model.pt2"))
}

pub fn model(bytes: &[u8]) -> Result<Graph> {
    qformats::read_model(Cursor::new(bytes), &Limits::default()).map(|(graph, _)| graph)
}

pub fn arrays(bytes: &[u8]) -> Result<ArrayFile> {
    ArrayFile::from_reader(Cursor::new(bytes.to_vec()), &Limits::default())
}

pub fn saved(graph: &Graph) -> Vec<u8> {
    let mut bytes = Vec::new();
    let size = qformats::qmodel::write(graph, &mut bytes).unwrap();
    assert_eq!(size, bytes.len() as u64);
    bytes
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, phrases: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in: {message}");
    }
}

pub type Members = Vec<(String, Vec<u8>)>;

pub fn unzip(bytes: &[u8]) -> Members {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
    let count = archive.len();
    let member = |index| {
        let mut entry = archive.by_index_raw(index).unwrap();
        let name = String::from_utf8(entry.name_raw().to_vec()).unwrap();
        let mut content = Vec::new();
        if entry.compression() == CompressionMethod::STORE {
            entry.read_to_end(&mut content).unwrap();
        } else {
            flate2::read::DeflateDecoder::new(entry)
                .read_to_end(&mut content)
                .unwrap();
        }
        (name, content)
    };
    (0..count).map(member).collect()
}

pub fn zip(members: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        let options =
            zip::write::SimpleFileOptions::default().compression_method(CompressionMethod::STORE);
        writer.start_file(name, options).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// The archive with a change to the one JSON member whose name ends in `suffix`.
pub fn edit_json(bytes: &[u8], suffix: &str, edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut members = unzip(bytes);
    let (_, content) = members
        .iter_mut()
        .find(|(name, _)| name.ends_with(suffix))
        .unwrap();
    let mut json = serde_json::from_slice(content).unwrap();
    edit(&mut json);
    *content = serde_json::to_vec(&json).unwrap();
    zip(&members)
}

pub fn replace(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = bytes
        .windows(old.len())
        .position(|window| window == old)
        .unwrap();
    [&bytes[..at], new, &bytes[at + old.len()..]].concat()
}

/// Zeroes the checksums of a zip and of those stored in it, as PyTorch can, so that a change to the
/// bytes reaches the code behind them.
pub fn without_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
    for at in 0..bytes.len() - 20 {
        if bytes[at..].starts_with(b"PK\x01\x02") {
            bytes[at + 16..at + 20].fill(0);
        }
    }
    bytes
}

pub fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let text =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(text.len() as u16).to_le_bytes()[..],
        text.as_bytes(),
        data,
    ]
    .concat()
}
