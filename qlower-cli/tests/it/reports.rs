//! What `inspect`, `bench` and the help say.

use std::fs::{self, File};

use qlower::qgraph::Op;
use serde_json::{Value, json};

use crate::support::{Desk, project};

#[test]
fn inspect_tells_float_from_integer() {
    let desk = Desk::with_demo();
    desk.run("quantize m.pt2 --calib x.npy -o m.qmodel");
    assert_eq!(desk.json("inspect m.pt2 --json")["integer_mac_share"], 0.0);
    let report = desk.json("inspect m.qmodel --json");
    assert_eq!(report["integer_mac_share"], 1.0);
    assert_eq!(report["file_bytes"], desk.bytes("m.qmodel").len());
    assert_eq!(report["inputs"][0]["name"], "image");

    assert!(desk.run("inspect m.pt2").out.contains("qlower quantize"));
    let text = desk.run("inspect m.qmodel").out;
    assert!(
        text.contains("int8") && text.contains(", 1, 28, 28]"),
        "{text}"
    );
}

#[test]
fn names_from_a_file_stay_text() {
    let desk = Desk::empty();
    desk.save_model(
        &["n", "2"],
        vec![(
            "\x1b[2J",
            Op::Softmax {
                axis: 1,
                log: false,
            },
        )],
    );
    for line in [
        "inspect m.qmodel",
        "bench m.qmodel --runs 1 --warmup 0 --profile",
    ] {
        let text = desk.run(line).out;
        assert!(
            text.contains("\\u{1b}[2J") && !text.contains('\x1b'),
            "{text}"
        );
    }
}

#[test]
fn bench_times_the_whole_and_each_layer() {
    let desk = Desk::with_demo();
    let report = desk.json("bench m.pt2 --json --profile --runs 3 --warmup 1 --threads 1");
    let [min, median, p90] = ["min_ms", "median_ms", "p90_ms"].map(|k| report[k].as_f64().unwrap());
    assert!(0.0 < min && min <= median && median <= p90, "{report}");
    assert_eq!(
        (&report["runs"], &report["threads"]),
        (&json!(3), &json!(1))
    );
    assert_eq!(report["input_shapes"], json!([[1, 1, 28, 28]]));
    assert_eq!(
        report["peak_memory_bytes"].is_u64(),
        cfg!(target_os = "linux")
    );

    let layers = report["layers"].as_array().unwrap();
    let macs: u64 = layers
        .iter()
        .map(|layer| layer["macs"].as_u64().unwrap())
        .sum();
    assert_eq!(desk.json("inspect m.pt2 --json")["macs"], macs);
}

#[test]
fn bench_takes_a_batch_a_shape_or_data() {
    let desk = Desk::with_demo();
    let once = "--json --time 0 --warmup 0";
    for option in [
        "--batch 3",
        "--shape 3x1x28x28",
        "--shape image=3,1,28,28",
        "--input x.npz --batch 3",
    ] {
        let report = desk.json(&format!("bench m.pt2 {once} {option}"));
        assert_eq!(report["input_shapes"], json!([[3, 1, 28, 28]]));
    }
    desk.refuses("bench m.pt2 --shape 1x3x28x28", &["image"]);
    desk.refuses("bench m.pt2 --input x.npy --batch 17", &["too few samples"]);
    desk.refuses("bench m.pt2 --batch 99999999999", &["too large"]);
}

#[test]
fn a_paced_bench_answers_each_line() {
    let desk = Desk::with_demo();
    fs::write(desk.path("rounds"), "0\n0\n").unwrap();
    let mut command = desk.command("bench m.pt2 --input x.npy --paced");
    let output = command
        .stdin(File::open(desk.path("rounds")).unwrap())
        .output()
        .unwrap();
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let lines: Vec<Value> = lines.map(Result::unwrap).collect();
    assert!(lines[0]["load_ms"].is_f64());
    let runs: Vec<_> = lines[1..]
        .iter()
        .map(|times| times.as_array().unwrap().len())
        .collect();
    assert_eq!(runs, [1, 1]);
}

#[test]
fn the_examples_in_the_help_parse() {
    let desk = Desk::empty();
    for command in [
        "", "quantize", "lower", "run", "bench", "inspect", "compare", "export",
    ] {
        let help = desk.run(&format!("{command} --help")).out;
        let examples: Vec<_> = help
            .lines()
            .filter_map(|l| l.strip_prefix("  qlower ")?.split(" | ").next())
            .collect();
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            // Parsing succeeded if the complaint is about the model, which is not there.
            let model = example.split(' ').nth(1).unwrap();
            desk.refuses(example, &[&format!("error: {model}")]);
        }
    }
    for command in ["backends", "completions"] {
        let help = desk.run(&format!("{command} --help")).out;
        assert!(help.contains("Example"), "{help}");
    }
    assert!(desk.run("completions zsh").out.contains("--calib"));
}

#[test]
fn the_check_covers_every_backend_but_the_reference() {
    let desk = Desk::empty();
    let names = |text: &str| -> Vec<String> {
        text.lines()
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .collect()
    };
    let mut listed = names(&desk.run("backends").out);
    assert_eq!(listed.pop().unwrap(), "reference");
    let checked = desk.run("backends --check").out;
    assert_eq!(names(&checked), listed);
    assert!(
        checked.lines().all(|line| line.contains(" ok: ")),
        "{checked}"
    );
}

#[test]
fn an_operator_from_torch_library_is_shown_saved_and_named_by_run() {
    let desk = Desk::empty();
    for name in ["model.pt2", "input.npy"] {
        fs::copy(project("testdata/custom").join(name), desk.path(name)).unwrap();
    }
    let wrote = desk.run("quantize model.pt2 --dynamic -o m.qmodel").out;
    assert!(
        wrote.contains("demo::blend (1 node; needs a body or a kernel)"),
        "{wrote}"
    );
    let report = desk.json("inspect m.qmodel --json");
    assert_eq!(
        report["user_operators"],
        json!([{"name": "demo::blend", "nodes": 1, "opaque": 1}])
    );
    assert_eq!(report["layers"][1]["attributes"]["gain"], 0.5);
    assert!(
        desk.run("inspect m.qmodel --graph")
            .out
            .contains("= opaque demo::blend(x=")
    );
    assert!(
        desk.run("inspect m.qmodel --dot")
            .out
            .starts_with("digraph model {")
    );
    desk.refuses(
        "run m.qmodel --input input.npy -o y.npy",
        &["demo::blend", "`define`", "register a kernel"],
    );
}
