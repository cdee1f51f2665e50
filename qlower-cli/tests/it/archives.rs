//! Archives as PyTorch writes them, against PyTorch's own outputs.

use std::fs;

use crate::support::{Desk, agreement, arrays, project};

/// The least agreement of any output with PyTorch's, after lowering if the model is quantized.
fn check(case: &str, lower: bool) -> f64 {
    let desk = Desk::empty();
    let folder = project("testdata/pt2").join(case);
    for file in ["model.pt2", "input.npz"] {
        fs::copy(folder.join(file), desk.path(file)).unwrap();
    }
    let model = if lower { "m.qmodel" } else { "model.pt2" };
    if lower {
        desk.run("lower model.pt2 -o m.qmodel");
        let share = &desk.json("inspect m.qmodel --json")["integer_mac_share"];
        assert!(share.as_f64().unwrap() > 0.99, "{case}: {share}");
        desk.refuses(
            "quantize model.pt2 --calib input.npz -o m.qmodel",
            &["lower"],
        );
    }
    desk.run(&format!("run {model} --input input.npz -o y.npz"));
    let (expected, actual) = (
        arrays(&folder.join("expected.npz")),
        arrays(&desk.path("y.npz")),
    );
    assert_eq!(expected.len(), actual.len(), "{case}");
    let agreements = expected
        .iter()
        .zip(&actual)
        .map(|(e, a)| agreement(&e.1, &a.1));
    agreements.min_by(f64::total_cmp).unwrap()
}

#[test]
fn float_archives_run_as_in_pytorch() {
    for case in [
        "network",
        "network-core",
        "torch2.5-network",
        "torch2.8-network",
        "sizes",
        "layers",
    ] {
        let decibels = check(case, false);
        assert!(decibels >= 80.0, "{case}: {decibels}");
    }
}

#[test]
fn pt2e_archives_lower_and_agree_with_pytorch() {
    for case in [
        "pt2e-per-tensor",
        "pt2e-per-channel",
        "pt2e-uint8",
        "torch2.8-pt2e-per-channel",
    ] {
        let decibels = check(case, true);
        assert!(decibels >= 28.0, "{case}: {decibels}");
    }
}

#[test]
fn other_saves_get_the_lines_that_export_them() {
    let desk = Desk::empty();
    for file in ["state_dict.pt", "module.pt"] {
        fs::copy(project("testdata/refused").join(file), desk.path(file)).unwrap();
        desk.refuses(&format!("inspect {file}"), &[file, "torch.export.save("]);
    }
}
