use qgraph::{DType, Dim, Graph, Op};
use serde_json::json;

use crate::support::*;

pub fn cases() -> Vec<String> {
    let folders = std::fs::read_dir(testdata("pt2")).unwrap();
    let mut cases: Vec<_> = folders
        .map(|folder| folder.unwrap().file_name().into_string().unwrap())
        .collect();
    cases.sort();
    assert!(cases.len() >= 25);
    cases
}

fn inputs(graph: &Graph) -> Vec<String> {
    graph
        .inputs()
        .iter()
        .map(|&id| graph.value(id))
        .map(|input| format!("{} {:?}", input.name, input.shape))
        .collect()
}

#[test]
fn each_layout_and_spelling_gives_the_same_signature_and_module_paths() {
    for case in [
        "network",
        "network-core",
        "torch2.8-network",
        "torch2.5-network",
    ] {
        let graph = model(&archive(case)).unwrap();
        assert_eq!(
            inputs(&graph),
            ["image [batch, 3, 8, 8]", "extra [batch, 2]"],
            "{case}"
        );
        let outputs: Vec<_> = graph
            .outputs()
            .iter()
            .map(|output| output.name.as_str())
            .collect();
        assert_eq!(outputs, ["output_0", "output_1"]);
        assert_eq!(
            graph.value(graph.outputs()[0].value).shape,
            [Dim::symbol("batch"), 10.into()]
        );
        let convolutions = graph
            .nodes()
            .iter()
            .filter(|node| matches!(node.op, Op::Conv(_)));
        let modules: Vec<_> = convolutions.map(|node| node.module.as_str()).collect();
        assert_eq!(
            modules,
            [
                "stem.0",
                "block.0",
                "inverted.0.0",
                "inverted.1.0",
                "inverted.2"
            ],
            "{case}"
        );
    }
}

#[test]
fn derived_sizes_stay_symbolic() {
    for case in ["sizes", "torch2.8-sizes"] {
        assert_eq!(
            inputs(&model(&archive(case)).unwrap()),
            ["X [batch, 2, 2*X_dim2, X_dim3]"]
        );
    }
}

#[test]
fn guards_and_ranges_are_kept_unless_they_only_rule_out_one() {
    let guards = |code: &[&str], most: serde_json::Value| {
        let edited = edit_json(&archive("network"), "models/model.json", |json| {
            json["guards_code"] = json!(code);
            let ranges = json["range_constraints"].as_object_mut().unwrap();
            (ranges.values_mut()).for_each(|range| *range = json!({"min_val": 2, "max_val": most}));
        });
        Vec::from_iter(
            model(&edited)
                .unwrap()
                .guards()
                .iter()
                .map(ToString::to_string),
        )
    };
    let noise = [
        "L['image'].size()[0] == L['extra'].size()[0]",
        "L['image'].size()[1] == 3",
        "(1 + L['image'].size()[0] // 2) != 1 and L['image'].size()[0] >= 1",
        "L['image'].stride()[0] > L['image'].size()[0]",
    ];
    assert_eq!(guards(&noise, json!(null)), [""; 0]);
    assert_eq!(guards(&[], json!(64)), ["batch <= 64"]);
    assert_eq!(
        guards(&["L['extra'].size()[0] < 9"], json!(8)),
        ["batch < 9"]
    );
    let odd = ["(L['image'].size()[0] % 2) != 0"];
    assert_eq!(guards(&odd, json!(null)), ["(batch % 2) != 0"]);
    let unknown = ["mystery(L['image'].size()[0])"];
    assert_eq!(guards(&unknown, json!(null)), ["batch == 2"]);
}

#[test]
fn dead_float_weights_are_not_read() {
    let bytes = archive("pt2e-per-tensor");
    let graph = model(&bytes).unwrap();
    let constants = graph
        .values()
        .iter()
        .filter(|value| value.constant.is_some());
    assert!(
        constants
            .filter(|value| value.shape.len() > 1)
            .all(|value| value.dtype == DType::I8)
    );
    let unreadable = edit_json(&archive("storages"), "weights_config.json", |json| {
        json["config"]["unused"]["path_name"] = json!("nowhere");
    });
    assert_eq!(
        model(&unreadable).unwrap(),
        model(&archive("storages")).unwrap()
    );
}

#[test]
fn one_message_lists_every_unsupported_operator_with_its_modules() {
    let message = model(&file("refused/unsupported.pt2"))
        .unwrap_err()
        .to_string();
    for line in [
        "aten.fractional_max_pool2d.default in encoder.1\n",
        "aten.rand.default (each run would draw the same numbers",
        "aten.lgamma.default in the model's own forward",
    ] {
        assert!(message.contains(line), "{message}");
    }
    assert!(
        !message.contains("relu") && !message.contains("conv"),
        "{message}"
    );
}

#[test]
fn names_from_the_file_cannot_drive_a_terminal() {
    let bytes = edit_json(&archive("network"), "model.json", |json| {
        json["graph_module"]["graph"]["nodes"][1]["target"] = json!("torch.ops.mine.\u{1b}[2J");
    });
    assert_refused(model(&bytes), &["mine.\\u{1b}[2J"]);
}

#[test]
fn training_mode_is_refused() {
    for name in ["training", "training-core", "dropout"] {
        assert_refused(
            model(&file(&format!("refused/{name}.pt2"))),
            &["training mode", "model.eval()"],
        );
    }
}

#[test]
fn another_schema_says_which_side_to_upgrade() {
    for (major, advice) in [(5, "torch 2.5 or later"), (9, "upgrade qlower")] {
        let bytes = edit_json(&archive("network"), "model.json", |json| {
            *json = json!({"schema_version": {"major": major, "minor": 0}});
        });
        assert_refused(model(&bytes), &[advice]);
    }
}

#[test]
fn a_cut_archive_is_never_taken_for_the_checkpoint_inside_it() {
    for case in ["network", "torch2.8-network", "torch2.5-network"] {
        let bytes = archive(case);
        for length in (4..bytes.len()).step_by(bytes.len() / 40) {
            assert_refused(model(&bytes[..length]), &["cut short"]);
        }
    }
}

/// PyTorch names the folder inside after the file, and ends every archive with zip64 records.
#[test]
fn the_name_that_an_archive_was_saved_under_does_not_matter() {
    let original = archive("storages");
    let expected = model(&original).unwrap();
    for length in 1..20 {
        let mut members = unzip(&original);
        for (name, _) in &mut members {
            *name = format!("{}/{}", "m".repeat(length), name.split_once('/').unwrap().1);
        }
        let bytes = zip(&members);
        let (body, end) = bytes.split_at(bytes.len() - 22);
        let wide = |field: &[u8]| [field, &[0; 8][field.len()..]].concat();
        let record = [&b"PK\x06\x06"[..], &wide(&[44]), &[45, 0, 45, 0], &[0; 8]].concat();
        let sizes = [8..10, 10..12, 12..16, 16..20]
            .map(|field| wide(&end[field]))
            .concat();
        let locator = [
            &b"PK\x06\x07\0\0\0\0"[..],
            &(body.len() as u64).to_le_bytes(),
            &[1, 0, 0, 0],
        ]
        .concat();
        assert_eq!(
            model(&[body, &record, &sizes, &locator, end].concat()).unwrap(),
            expected
        );
    }
}

#[test]
fn an_altered_weight_is_refused() {
    for case in ["network", "torch2.8-network", "torch2.5-network"] {
        let bytes = archive(case);
        let graph = model(&bytes).unwrap();
        let weight = graph
            .constant(graph.find("stem.0.weight").unwrap())
            .unwrap();
        assert_refused(
            model(&replace(&bytes, &weight.bytes()[..8], &[0; 8])),
            &["stem.0.weight", "checksum"],
        );
    }
}

#[test]
fn a_view_beyond_its_storage_is_refused() {
    let bytes = edit_json(&archive("storages"), "weights_config.json", |json| {
        json["config"]["left"]["tensor_meta"]["storage_offset"] = json!({"as_int": 40});
    });
    assert_refused(model(&bytes), &["`left`", "beyond its storage"]);
}

#[test]
fn a_pickle_may_name_only_tensor_constructors() {
    let bytes = without_checksums(archive("torch2.5-network"));
    let bytes = replace(
        &bytes,
        b"torch._utils\n_rebuild_tensor_v2",
        b"other_module\nsome_function_name",
    );
    assert_refused(
        model(&bytes),
        &["other_module.some_function_name", "never runs"],
    );
}

#[test]
fn no_test_file_holds_a_path_of_the_machine_that_made_it() {
    let refused = std::fs::read_dir(testdata("refused"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in cases()
        .iter()
        .map(|case| testdata(&format!("pt2/{case}/model.pt2")))
        .chain(refused)
    {
        let bytes = std::fs::read(&path).unwrap();
        let members = if bytes.starts_with(b"PK") {
            unzip(&bytes)
        } else {
            vec![(String::new(), bytes)]
        };
        for (name, content) in members {
            let text = String::from_utf8_lossy(&content);
            assert!(
                !text.contains("stack_trace") && !text.contains("site-packages"),
                "{path:?}: {name}"
            );
        }
    }
}

#[test]
fn the_nesting_of_arguments_and_results_is_kept_unless_it_is_flat() {
    let call = |bytes: &[u8]| model(bytes).unwrap().metadata().get("qlower.call").cloned();
    let parameter = |name| json!({"name": name, "keyword_only": false, "value": {"tensor": name}});
    let entry = |name| json!([name, {"tensor": name}]);
    let recorded: serde_json::Value =
        serde_json::from_str(&call(&archive("encoder")).unwrap()).unwrap();
    let expected = json!({
        "parameters": [parameter("ids"), parameter("mask")],
        "result": {"dict": [entry("first"), entry("embedding")]},
    });
    assert_eq!(recorded, expected);
    assert_eq!(call(&archive("network")), None);
    assert_eq!(call(&archive("torch2.5-network")), None);

    let unreadable = edit_json(&archive("encoder"), "models/model.json", |program| {
        program["graph_module"]["module_call_graph"][0]["signature"]["in_spec"] = json!("[1, {}]");
    });
    assert_eq!(call(&unreadable), None);
}
