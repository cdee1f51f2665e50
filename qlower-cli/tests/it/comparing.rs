//! `compare`, and labels on the command line.

use std::fs;

use crate::support::{Desk, agreement, arrays};

fn quantized_demo() -> Desk {
    let desk = Desk::with_demo();
    desk.run("quantize m.pt2 --calib x.npy -o m.qmodel");
    desk
}

#[test]
fn the_table_the_json_and_the_page_agree_with_run() {
    let desk = quantized_demo();
    desk.run("run m.pt2 --input x.npy -o float.npy");
    let ran = desk.run("run m.qmodel --input x.npz -o int8.npy").out;
    let line = "compare m.pt2 m.qmodel --data x.npz --layer-samples 1";
    let report = desk.json(&format!("{line} --time 0.001 --json --html page.html"));

    let expected = agreement(&desk.array("float.npy"), &desk.array("int8.npy"));
    assert!((report["sqnr_db"].as_f64().unwrap() - expected).abs() < 1e-4);
    let top1 = report["top1"]["quantized"].as_f64().unwrap();
    assert!(ran.contains(&format!("{:.2}%", top1 * 100.0)), "{ran}");
    assert_eq!(report["size"]["float_bytes"], desk.bytes("m.pt2").len());
    assert_eq!(
        report["size"]["quantized_bytes"],
        desk.bytes("m.qmodel").len()
    );
    assert!(report["latency"]["quantized_ms"].as_f64() > Some(0.0));

    let verdict = report["verdict"]["text"].as_str().unwrap();
    let text = desk.run(&format!("{line} --time 0")).out;
    let page = String::from_utf8(desk.bytes("page.html")).unwrap();
    assert!(text.starts_with(&format!("Good. {verdict}\n")), "{text}");
    assert!(page.contains(&verdict.replace('"', "&quot;")));
    for file in ["m.pt2", "m.qmodel", "x.npz"] {
        assert!(page.contains(&format!("<dd>{file}</dd>")), "{file}");
    }
    for layer in report["layers"].as_array().unwrap() {
        let name = layer["name"].as_str().unwrap();
        assert!(text.contains(name) && page.contains(name), "{name}");
    }

    desk.refuses(
        "compare m.qmodel m.pt2 --data x.npy --html page.html",
        &["m.qmodel with m.pt2", "wrong order"],
    );
    desk.refuses(
        &format!("{line} --html m.qmodel"),
        &["both an input and the output"],
    );
    desk.refuses(&format!("{line} --html int8.npy"), &["int8.html"]);
    desk.refuses(&format!("{line} --html no/page.html"), &["does not exist"]);
}

#[test]
fn a_file_of_labels_scores_as_the_archive_does() {
    let desk = Desk::with_demo();
    let labels = arrays(&desk.path("x.npz")).remove(1).1;
    desk.save("labels.npy", &labels);
    let classes: &[i64] = labels.as_slice().unwrap();
    let lines = |shift: i64| -> String {
        classes
            .iter()
            .map(|class| format!("{}\r\n", class + shift))
            .collect()
    };
    fs::write(desk.path("labels.txt"), format!("\u{feff}{}", lines(0))).unwrap();
    fs::write(desk.path("from_one.txt"), lines(1)).unwrap();

    let expected = desk.run("run m.pt2 --input x.npz -o y.npy").out;
    assert!(expected.contains("of 16)"), "{expected}");
    let run = |labels: &str| {
        desk.run(&format!(
            "run m.pt2 --input x.npy --labels {labels} -o y.npy"
        ))
    };
    assert_eq!(run("labels.txt").out, expected);
    assert_eq!(run("labels.npy").out, expected);
    let shifted = run("from_one.txt");
    assert!(
        !shifted.out.contains("Top-1") && shifted.err.contains("0 to 9"),
        "{}",
        shifted.err
    );
    desk.refuses(
        "run m.pt2 --input x.npy --labels labels.npy -o labels.npy",
        &["both an input and the output"],
    );
}
