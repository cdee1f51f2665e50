//! `--limit`, and refusals under the system's own caps.

use qlower::Tensor;
use qlower::qgraph::{Dim, Op};

use crate::support::Desk;

#[test]
fn each_limit_can_be_lowered_and_raised() {
    let desk = Desk::with_demo();
    let run = "run m.pt2 --input x.npy -o y.npy";
    for name in [
        "file_bytes",
        "unpacked_bytes",
        "header_bytes",
        "nodes",
        "rank",
        "nesting",
        "arena_bytes",
    ] {
        desk.refuses(
            &format!("{run} --limit {name}=2"),
            &[&format!("--limit {name}=N")],
        );
        desk.run(&format!("{run} --limit {name}=2 --limit {name}=8M"));
    }
    desk.refuses("--limit nodes=2 inspect m.pt2", &["limit of 2"]);
    desk.refuses("inspect m.pt2 --limit node=2", &["nodes", "arena_bytes"]);
    desk.refuses("inspect m.pt2 --limit nodes=-1", &["whole number"]);
    desk.run("quantize m.pt2 --dynamic --limit unpacked-bytes=1GiB -o m.qmodel");
}

#[test]
fn data_obeys_the_limits_too() {
    let desk = Desk::empty();
    desk.save_model(&["n", "4"], vec![("y", Op::Identity)]);
    desk.save("x.npy", &Tensor::new([999, 4], vec![0f32; 3996]).unwrap());
    desk.refuses(
        "run m.qmodel -i x.npy -o y.npy --limit file_bytes=4K",
        &["x.npy", "limit of 4096"],
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_claimed_size_is_refused_within_caps_on_memory_and_time() {
    let desk = Desk::empty();
    let shape = Dim::shape(&[1, 1 << 20, 1 << 20]);
    desk.save_model(&["1", "1", "1"], vec![("y", Op::Expand { shape })]);
    desk.save("x.npy", &Tensor::new([1, 1, 1], vec![0f32]).unwrap());
    let line = r#"ulimit -v 500000 -t 5 && exec "$0" run m.qmodel -i x.npy -o y.npy --threads 1"#;
    let mut capped = std::process::Command::new("bash");
    capped
        .args(["-c", line, env!("CARGO_BIN_EXE_qlower")])
        .current_dir(desk.path(""));
    let output = capped.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--limit arena_bytes=N"));
}
