//! Tells what a file is by its content, whatever its name.

use std::path::Path;

use qgraph::Graph;

use crate::archive::{Archive, is_zip};
use crate::region::Region;
use crate::torch::advice::{Advice, Pickler};
use crate::torch::pickle::Pickle;
use crate::{Error, Limits, Loaded, ModelFormat, Result, array, pt2, qmodel};

/// Enough of a file to recognize it.
pub(crate) const HEAD_BYTES: u64 = 256;

/// The first pickle of what `torch.save` wrote before it used zip, after the protocol.
const LEGACY_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

const MODELS: &str = "a model is a .pt2 from `torch.export.save`, an .onnx or a .qmodel";

pub(crate) fn read_model(
    file: &Region<'_>,
    path: Option<&Path>,
    limits: &Limits,
    #[cfg_attr(not(feature = "onnx"), allow(unused_variables))] given: &crate::Given,
) -> Result<Loaded> {
    let _environment = qkernels::FloatEnvironment::standard();
    limits.check_file(file.len())?;
    let head = file.head(HEAD_BYTES)?;
    let advice = Advice::new(path);
    let alone = |graph, format| Loaded {
        graph,
        format,
        data_files: Vec::new(),
    };
    if qmodel::is_safetensors(&head) {
        let graph = qmodel::read(file, limits)?.ok_or_else(|| advice.safetensors())?;
        return Ok(alone(graph, ModelFormat::QModel));
    }
    if is_zip(&head) {
        let archive = Archive::open(file, limits)?;
        return match pt2::Layout::of(&archive)? {
            Some(layout) => Ok(alone(
                pt2::import(&archive, &layout, limits)?,
                ModelFormat::Pt2,
            )),
            None => Err(other_archive(&archive, &advice, limits)),
        };
    }
    if is_onnx(&head) {
        #[cfg(feature = "onnx")]
        return crate::onnx::import(file, path, limits, given);
        #[cfg(not(feature = "onnx"))]
        return Err(Error::unsupported(
            "this is an ONNX model; build qlower with the feature `onnx` to read it",
        ));
    }
    refuse_placeholder(&head)?;
    Err(if let [0x80, 2..=5, ..] = head[..] {
        bare_pickle(
            &file.head(limits.header_bytes.min(64 << 20))?,
            &advice,
            limits,
        )
    } else if head.starts_with(array::MAGIC) {
        Error::wrong_format(format!("this is a NumPy array, not a model; {MODELS}"))
    } else {
        Error::wrong_format(format!("this is not a model file; {MODELS}"))
    })
}

/// Calls no importer, so that a program which reads nothing else links none.
pub(crate) fn read_qmodel(file: &Region<'_>, limits: &Limits) -> Result<Graph> {
    let _environment = qkernels::FloatEnvironment::standard();
    limits.check_file(file.len())?;
    let head = file.head(HEAD_BYTES)?;
    let graph = match qmodel::is_safetensors(&head) {
        true => qmodel::read(file, limits)?,
        false => refuse_placeholder(&head).map(|()| None)?,
    };
    graph.ok_or_else(|| {
        Error::wrong_format(
            "this is not a .qmodel, and only those are run here; make one of a .pt2 or an .onnx \
             with `qlower quantize`, or with `qlower lower` if it is quantized already",
        )
    })
}

/// Refuses what a failed copy or download leaves in place of any file.
pub(crate) fn refuse_placeholder(head: &[u8]) -> Result<()> {
    let text = head
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(head)
        .trim_ascii_start()
        .to_ascii_lowercase();
    Err(Error::wrong_format(if head.is_empty() {
        "the file is empty; copy, download or save it again"
    } else if text.starts_with(b"version https://git-lfs.") {
        "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
    } else if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") {
        "this is a web page; download the file itself, through the page's raw or download link"
    } else if head.starts_with(b"\x1f\x8b\x08") {
        "this file is compressed with gzip; unpack it first"
    } else {
        return Ok(());
    }))
}

fn other_archive(archive: &Archive<'_>, advice: &Advice, limits: &Limits) -> Error {
    let names = || archive.members().iter().map(|member| member.name.as_str());
    if names().any(|name| name.contains("data/aotinductor/")) {
        advice.compiled_package()
    } else if archive.folder_holding("constants.pkl").is_some() {
        advice.torchscript()
    } else if let Some(folder) = archive.folder_holding("data.pkl") {
        match archive
            .require(&format!("{folder}data.pkl"))
            .and_then(|pickle| pickle.header(limits))
        {
            Ok(bytes) => {
                advice.pickled(Pickle::parse(&bytes, limits).ok().as_ref(), Pickler::Torch)
            }
            Err(error) => error,
        }
    } else if archive.folder_holding("archive_format").is_some() {
        Error::wrong_format(
            "this PyTorch package holds no exported program; write one with `torch.export.save`",
        )
    } else if names().any(|name| name.ends_with(".npy")) {
        Error::wrong_format(format!(
            "this is an archive of NumPy arrays, not a model; {MODELS}"
        ))
    } else {
        Error::wrong_format(format!(
            "this zip archive is not a model; if it holds one, unpack it first: {MODELS}"
        ))
    }
}

fn bare_pickle(bytes: &[u8], advice: &Advice, limits: &Limits) -> Error {
    if !bytes
        .windows(LEGACY_MAGIC.len())
        .take(16)
        .any(|window| window == LEGACY_MAGIC)
    {
        return match Pickle::parse(bytes, limits) {
            Ok(pickle) => advice.pickled(Some(&pickle), Pickler::Plain),
            // Only the start of a large file is at hand, and tensors lie inside a plain pickle.
            Err(_) => advice.unparsed_pickle(bytes),
        };
    }
    // The magic number, the version and the system's description come before the object.
    let object = (0..3).fold(Pickle::parse(bytes, limits), |previous, _| {
        Pickle::parse(previous?.rest, limits)
    });
    advice.pickled(object.ok().as_ref(), Pickler::LegacyTorch)
}

/// A `ModelProto` opens with its small `ir_version`, then the tag of another of its fields.
fn is_onnx(head: &[u8]) -> bool {
    matches!(
        head,
        [
            0x08,
            1..=32,
            0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42,
            ..
        ]
    )
}
