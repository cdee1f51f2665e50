//! Things that people take for a model.

use qformats::{ErrorKind, Limits, load_model};

use crate::support::*;

#[test]
fn each_pytorch_file_gets_the_python_for_its_kind() {
    let weights = [
        "a state_dict",
        "model.load_state_dict(weights)",
        "weights_only=True",
    ];
    let checkpoint = [
        "a training checkpoint",
        "model.load_state_dict(weights)",
        r#")["model_state_dict"]"#,
    ];
    let module = [
        "pickled Python module",
        "weights_only=False).float()",
        "torch.export.export",
    ];
    for (name, phrases) in [
        ("state_dict.pt", &weights[..]),
        (
            "state_dict-legacy.pt",
            &["a state_dict", "weights_only=False"],
        ),
        ("state_dict.pkl", &["a state_dict", "pickle.load"]),
        ("checkpoint.pt", &checkpoint),
        ("checkpoint-legacy.pt", &checkpoint),
        ("module.pt", &module),
        ("module-legacy.pt", &module),
        (
            "module-in-checkpoint.pt",
            &["pickled Python module", r#")["model"]"#],
        ),
        ("module.pkl", &["pickled Python module", "pickle.load"]),
        (
            "script.pt",
            &["TorchScript", "torch.jit.load", "TS2EPConverter"],
        ),
        (
            "weights.safetensors",
            &["plain safetensors", "load_model(model, "],
        ),
        ("tensor.pt", &["one tensor"]),
    ] {
        let result = load_model(testdata("refused").join(name), &Limits::default());
        assert_eq!(
            result.as_ref().unwrap_err().kind(),
            ErrorKind::WrongFormat,
            "{name}"
        );
        assert_refused(result, &[&[name, "torch.export.save"], phrases].concat());
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let empty_members = |names: &[&str]| {
        zip(&Vec::from_iter(
            names.iter().map(|&name| (name.into(), Vec::new())),
        ))
    };
    for (bytes, phrase) in [
        (Vec::new(), "empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n".to_vec(),
            "git lfs pull",
        ),
        (b"\n<!DOCTYPE html><html>".to_vec(), "web page"),
        (b"\x08\x0a\x12\x07pytorch".to_vec(), "ONNX"),
        (b"\x80\x04]\x94.".to_vec(), "no PyTorch model"),
        (b"notes".to_vec(), "not a model"),
        (file("arrays/plain.npy"), "NumPy array"),
        (file("arrays/stored.npz"), "NumPy arrays"),
        (
            empty_members(&["m/archive_format", "m/data/aotinductor/model/a.so"]),
            "AOTInductor",
        ),
        (
            empty_members(&["m/archive_format", "m/models/a.json", "m/models/b.json"]),
            "several models (a, b)",
        ),
        (empty_members(&["folder/model.pt2"]), "unpack it first"),
    ] {
        assert_refused(model(&bytes), &[phrase]);
    }
}

#[test]
fn content_decides_and_not_the_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pth");
    let missing = load_model(&path, &Limits::default()).unwrap_err();
    assert_eq!(missing.io_kind(), Some(std::io::ErrorKind::NotFound));
    assert_refused(load_model(folder.path(), &Limits::default()), &["folder"]);
    std::fs::write(&path, archive("network")).unwrap();
    assert_eq!(
        load_model(&path, &Limits::default()).unwrap().1,
        qformats::ModelFormat::Pt2
    );
}
