use std::io::Cursor;

use qformats::{ArrayFile, ErrorKind, Limits, Result};

use crate::support::*;

type Tighten = fn(&mut Limits);

const TIGHT: [(&str, Tighten); 6] = [
    ("file_bytes", |limits| limits.file_bytes = 100),
    ("unpacked_bytes", |limits| limits.unpacked_bytes = 40),
    ("header_bytes", |limits| limits.header_bytes = 50),
    ("rank", |limits| limits.rank = 2),
    ("nodes", |limits| limits.nodes = 5),
    ("nesting", |limits| limits.nesting = 3),
];

#[track_caller]
fn check<T>(tight: &[(&str, Tighten)], read: impl Fn(&Limits) -> Result<T>) {
    assert!(read(&Limits::default()).is_ok());
    for (field, tighten) in tight {
        let mut limits = Limits::default();
        tighten(&mut limits);
        let error = read(&limits).err().expect(field);
        assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
        assert!(
            error.to_string().contains(&format!("Limits::{field}")),
            "{error}"
        );
    }
}

#[test]
fn models_obey_every_limit() {
    let qmodel = saved(&model(&archive("network")).unwrap());
    for bytes in [
        archive("network"),
        archive("torch2.8-network"),
        archive("torch2.5-network"),
        qmodel,
    ] {
        check(&TIGHT, |limits| {
            qformats::read_model(Cursor::new(&bytes), limits)
        });
    }
}

#[test]
fn arrays_obey_the_limits_that_apply() {
    for (name, tight) in [("plain.npy", &TIGHT[..4]), ("compressed.npz", &TIGHT[..5])] {
        check(tight, |limits| {
            ArrayFile::open(testdata("arrays").join(name), limits)?.read(0)
        });
    }
}

#[test]
fn a_zero_stride_cannot_claim_unbounded_memory() {
    let bytes = edit_json(&archive("storages"), "weights_config.json", |json| {
        let meta = &mut json["config"]["left"]["tensor_meta"];
        meta["sizes"] = serde_json::json!([{"as_int": 1 << 20}, {"as_int": 1 << 20}]);
        meta["strides"] = serde_json::json!([{"as_int": 0}, {"as_int": 0}]);
    });
    assert_refused(model(&bytes), &["`left`", "unpacked_bytes"]);
}

#[cfg(feature = "onnx")]
#[test]
fn an_export_does_not_spell_out_a_claimed_size() {
    use qgraph::{DType, Dim, Graph, Op};

    let mut graph = Graph::new();
    let x = graph
        .add_input("x", DType::F32, Dim::shape(&[1, 1, 7]))
        .unwrap();
    let y = graph.add_node(
        "y",
        "",
        Op::AdaptiveAvgPool {
            size: vec![1 << 40],
        },
        &[x],
    );
    graph.add_output("y", y.unwrap()).unwrap();
    assert_refused(
        qformats::onnx::write(&graph, std::io::sink()),
        &["too many"],
    );
}

#[test]
fn attributes_cannot_copy_one_grid_without_bound() {
    let bytes = file("qmodel/user-operators/model.qmodel");
    let (header, data) = crate::qmodel::split(&bytes);
    let links = (0..20).map(|index| format!(r#""a{index}":{{"field":"scale"}},"#));
    let graph = header["__metadata__"]["graph"].as_str().unwrap();
    let graph = graph.replace(
        r#""links":{"#,
        &format!(r#""links":{{{}"#, String::from_iter(links)),
    );
    let bytes = crate::qmodel::seal(&header, &serde_json::from_str(&graph).unwrap(), data);
    assert_refused(model(&bytes), &["repeat one grid"]);
}
