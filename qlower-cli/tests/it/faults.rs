//! Saving that is cut off leaves the old file whole.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use crate::support::Desk;

/// Each command that writes, with its output, which is larger than one block.
const WRITERS: [(&str, &str); 5] = [
    ("quantize m.pt2 --dynamic -o", "old.qmodel"),
    ("run m.qmodel --input x.npy -o", "old.npz"),
    ("lower m.qmodel -o", "old.qmodel"),
    ("export m.qmodel -o", "old.onnx"),
    (
        "compare m.pt2 m.qmodel --data x.npy --layer-samples 0 --time 0 --html",
        "old.html",
    ),
];

/// Runs each writer where no file may grow past a block, after the shell's `prelude`.
fn cut_off(prelude: &str, check: impl Fn(&Desk, &str, Output)) {
    let desk = Desk::with_demo();
    let x = desk.array("x.npy");
    let twice = crate::support::floats(&x).repeat(2);
    desk.save(
        "x.npy",
        &qlower::Tensor::new([32, 1, 28, 28], twice).unwrap(),
    );
    desk.run("quantize m.pt2 --dynamic -o m.qmodel");
    for (line, output) in WRITERS {
        fs::write(desk.path(output), "old").unwrap();
        let script = format!("{prelude} ulimit -c 0; ulimit -f 1; exec \"$0\" {line} {output}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_qlower")]);
        check(
            &desk,
            output,
            shell.current_dir(desk.path("")).output().unwrap(),
        );
        assert_eq!(desk.bytes(output), b"old", "{line}");
    }
}

#[test]
fn a_kill_while_saving_leaves_the_old_file() {
    // The write that passes the limit raises a signal, which ends the process on the spot.
    cut_off("", |_, name, output| {
        assert!(output.status.signal().is_some(), "{name}: {output:?}")
    });
}

#[test]
fn a_full_disk_is_reported_and_leaves_the_old_file_and_no_other() {
    // With the signal ignored, the write fails instead.
    cut_off("trap '' XFSZ;", |desk, name, output| {
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{name}: {message}");
        assert!(
            message.contains(name) && message.contains("too large"),
            "{message}"
        );
        let mut entries = fs::read_dir(desk.path("")).unwrap();
        assert!(entries.all(|entry| entry.unwrap().path().extension().unwrap() != "tmp"));
    });
}
