//! Class names and metadata in a file, and the predictions of `run`.

use std::fs;

use qlower::qgraph::{Binary, Dim, Graph, Op, Unary};
use qlower::{DType, Tensor};
use serde_json::json;

use crate::support::Desk;

/// `m.qmodel` applies `op` to rows of three, and `x.npy` has logits for 1/6, 3/6 and 2/6.
fn desk(op: Op) -> Desk {
    let desk = Desk::empty();
    desk.save_model(&["n", "3"], vec![("y", op)]);
    desk.save(
        "x.npy",
        &Tensor::new([1, 3], [1f32, 3.0, 2.0].map(f32::ln).into()).unwrap(),
    );
    fs::write(desk.path("names.txt"), "cat\ndog\nbird\n").unwrap();
    desk
}

fn cells(text: &str) -> Vec<&str> {
    text.split(['\n', ' '])
        .filter(|cell| !cell.is_empty())
        .collect()
}

#[test]
fn a_file_keeps_its_classes_and_metadata_through_every_step() {
    let desk = Desk::with_demo();
    fs::write(desk.path("names.txt"), "a\nb\nc\nd\ne\nf\ng\nh\ni\nboot").unwrap();
    desk.run("quantize m.pt2 --calib x.npz --classes names.txt --metadata owner=us --metadata rule=a=b -o a.qmodel");
    desk.run("lower a.qmodel --metadata owner= --metadata note=\x1b[2J -o b.qmodel");
    let facts = desk.json("inspect b.qmodel --json");
    assert_eq!(facts["classes"]["names"][9], "boot");
    assert_eq!(facts["metadata"], json!({"note": "\x1b[2J", "rule": "a=b"}));
    let shown = desk.run("inspect b.qmodel").out;
    assert!(
        shown.contains("10: a; b; c") && shown.contains("note=\\u{1b}[2J"),
        "{shown}"
    );

    let said = desk.run("run b.qmodel --input x.npz");
    let lines = Vec::from_iter(said.out.lines());
    assert!(
        lines.len() == 17 && lines[0].contains(" boot ") && lines[16].starts_with("Top-1"),
        "{}",
        said.out
    );
}

#[test]
fn a_calibrated_classifier_without_names_gives_class_numbers_and_its_values() {
    let desk = Desk::with_demo();
    desk.run("quantize m.pt2 --calib x.npz -o m.qmodel");
    let out = desk.run("run m.qmodel --input x.npy").out;
    let lines = Vec::from_iter(out.lines());
    assert!(
        lines[0].contains(" class 9 ") && lines[16].starts_with("output [16, 10]: "),
        "{out}"
    );
}

#[test]
fn probabilities_follow_the_kind_of_the_output() {
    let softmax = |log| Op::Softmax { axis: 1, log };
    for op in [Op::Identity, softmax(false), softmax(true)] {
        let said = desk(op).run("run m.qmodel --input x.npy --classes names.txt");
        assert_eq!(
            cells(&said.out)[3..],
            ["dog", "50.0%", "bird", "33.3%", "cat", "16.7%"]
        );
    }
    for (op, flag) in [
        (Op::Identity, "--multi-label"),
        (Op::Unary(Unary::Sigmoid), ""),
    ] {
        let desk = desk(op);
        desk.run(&format!(
            "set m.qmodel --classes names.txt {flag} -o named.qmodel"
        ));
        let said = desk.run("run named.qmodel --input x.npy --top 2 --classes names.txt");
        assert_eq!(cells(&said.out)[3..], ["dog", "75.0%", "bird", "66.7%"]);
    }
}

#[test]
fn probabilities_that_are_joined_get_no_second_sigmoid() {
    let (desk, mut graph) = (desk(Op::Identity), Graph::new());
    let x = graph
        .add_input("x", DType::F32, [Dim::symbol("n"), 3.into()])
        .unwrap();
    let shares = graph
        .add_node("shares", "", Op::Unary(Unary::Sigmoid), &[x])
        .unwrap();
    let both = graph
        .add_node("both", "", Op::Binary(Binary::Mul), &[shares, shares])
        .unwrap();
    graph.add_output("y", both).unwrap();
    qlower::qformats::qmodel::save(&graph, desk.path("m.qmodel")).unwrap();
    let said = desk.run("run m.qmodel --input x.npy --classes names.txt --multi-label");
    assert_eq!(cells(&said.out)[5..], ["bird", "44.4%", "cat", "25.0%"]);
}

#[test]
fn a_row_without_names_is_read_as_classes_only_when_asked() {
    let desk = desk(Op::Identity);
    let said = desk.run("run m.qmodel --input x.npy");
    assert!(
        said.out.starts_with("y [1, 3]: 0.0, 1.09") && said.err.contains("--top 5"),
        "{}",
        said.out
    );
    assert_eq!(
        cells(&desk.run("run m.qmodel --input x.npy --top 1").out)[3..],
        ["class", "1", "50.0%"]
    );
}

#[test]
fn names_are_read_as_people_save_them() {
    let desk = desk(Op::Identity);
    let utf16 = Vec::from_iter(
        "\u{feff}cat\r\ndog, wild\r\nbird\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    let files: [(&str, &[u8]); 6] = [
        ("a.txt", &utf16),
        (
            "b.txt",
            "\u{feff}cat \r\ndog, wild\r\nbird\r\n\r\n".as_bytes(),
        ),
        ("c.CSV", b"cat,\r\n\"dog, wild\",\r\nbird,\r\n"),
        ("d.json", br#"["cat", "dog, wild", "bird"]"#),
        ("e.json", br#"{"2": "bird", "0": "cat", "1": "dog, wild"}"#),
        (
            "f.json",
            br#"{"id2label": {"0": "cat", "1": "dog, wild", "2": "bird"}, "layers": 3}"#,
        ),
    ];
    for (name, content) in files {
        fs::write(desk.path(name), content).unwrap();
        desk.run(&format!("set m.qmodel --classes {name} -o named.qmodel"));
        assert_eq!(
            desk.json("inspect named.qmodel --json")["classes"]["names"],
            json!(["cat", "dog, wild", "bird"]),
            "{name}"
        );
    }
    for (name, content, words) in [
        ("header.txt", "name\ncat\ndog\nbird", "4 class names"),
        ("gap.txt", "cat\n\ndog", "line 2 is blank"),
        ("wide.csv", "0,cat\n1,dog\n2,bird", "several columns"),
        (
            "late.json",
            r#"{"1": "cat", "2": "dog", "3": "bird"}"#,
            "from 0 on",
        ),
    ] {
        fs::write(desk.path(name), content).unwrap();
        desk.refuses(
            &format!("set m.qmodel --classes {name} -o named.qmodel"),
            &[words],
        );
    }
}

#[test]
fn a_table_has_a_row_for_each_file_and_keeps_names_as_text() {
    let desk = desk(Op::Softmax {
        axis: 1,
        log: false,
    });
    fs::write(
        desk.path("names.txt"),
        "=cmd|' /C calc'!A0\ncafé, \"noir\"\n007",
    )
    .unwrap();
    fs::create_dir(desk.path("@data")).unwrap();
    for (name, row) in [
        ("a", [0.0, -200.0, -300.0]),
        ("b", [-200.0, 0.0, 0.0]),
        ("c", [f32::NAN; 3]),
    ] {
        desk.save(
            &format!("@data/{name}.npy"),
            &Tensor::new([3], row.into()).unwrap(),
        );
    }
    let said = desk.run("run m.qmodel --input @data --classes names.txt --top 2 -o out.csv");
    assert_eq!(said.out, "Wrote out.csv from 3 samples\n");
    let table = String::from_utf8(desk.bytes("out.csv"))
        .unwrap()
        .replace('\\', "/");
    let expected = [
        "\u{feff}file,class,name,probability,class_2,name_2,probability_2",
        r#""'@data/a.npy, sample 0",0,'=cmd|' /C calc'!A0,1.0,1,"café, ""noir""",0.0"#,
        r#""'@data/b.npy, sample 0",1,"café, ""noir""",0.5,2,'007,0.5"#,
        r#""'@data/c.npy, sample 0",,,,,,"#,
    ];
    assert_eq!(Vec::from_iter(table.lines()), expected);

    desk.run("run m.qmodel --input @data/b.npy -o out.csv");
    assert_eq!(
        String::from_utf8(desk.bytes("out.csv")).unwrap(),
        "file,y_0,y_1,y_2\n\"'@data/b.npy, sample 0\",0.0,0.5,0.5\n"
    );
}

#[test]
fn other_outputs_are_previewed_and_have_no_top() {
    let desk = Desk::empty();
    desk.save_model(&["n", "2", "4"], vec![("y", Op::Identity)]);
    desk.save("x.npy", &Tensor::new([1, 2, 4], vec![0.5f32; 8]).unwrap());
    assert_eq!(
        desk.run("run m.qmodel --input x.npy").out,
        "y [1, 2, 4]: 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, ...\n"
    );
    desk.refuses(
        "run m.qmodel --input x.npy --top 3 -o y.csv",
        &["--top needs"],
    );
}

#[test]
fn no_input_is_overwritten_and_no_streams_are_mixed() {
    let desk = desk(Op::Identity);
    fs::rename(desk.path("names.txt"), desk.path("names.csv")).unwrap();
    desk.refuses(
        "run m.qmodel --input x.npy --classes names.csv -o names.csv",
        &["both an input and the output"],
    );
    desk.refuses(
        "run m.qmodel --input x.npy --top 1 -o -",
        &["standard output"],
    );
    desk.refuses(
        "set m.qmodel --multi-label -o n.qmodel",
        &["names of its classes"],
    );
    desk.refuses(
        "quantize google/vit-base-patch16-224 --dynamic -o n.qmodel",
        &["Python package"],
    );
}
