//! A refusal exits with 1, names its cause, and changes no file.

use std::fs;

use qlower::Tensor;

use crate::support::{Desk, floats};

#[test]
fn bad_input_leaves_an_existing_output_as_it_was() {
    let desk = Desk::with_demo();
    fs::write(desk.path("old.qmodel"), "old").unwrap();
    fs::write(desk.path("old.npy"), "old").unwrap();
    fs::write(desk.path("cut.pt2"), &desk.bytes("m.pt2")[..5000]).unwrap();
    fs::write(desk.path("cut.npy"), &desk.bytes("x.npy")[..5000]).unwrap();
    fs::create_dir(desk.path("empty")).unwrap();
    let x = desk.array("x.npy");
    desk.save("flat.npy", &x.reshape([16, 784]).unwrap());
    let mut values = floats(&x).to_vec();
    values[784 * 11] = f32::NAN;
    desk.save("nan.npy", &Tensor::new(x.shape(), values).unwrap());

    let cases: [(&str, &str, &[&str]); 7] = [
        ("missing.pt2", "x.npy", &["missing.pt2"]),
        ("cut.pt2", "x.npy", &["cut.pt2"]),
        ("m.pt2", "missing.npy", &["missing.npy"]),
        ("m.pt2", "cut.npy", &["cut.npy"]),
        ("m.pt2", "empty", &["empty", "no data"]),
        (
            "m.pt2",
            "flat.npy",
            &["flat.npy", "[16, 784]", "1, 28, 28]"],
        ),
        ("m.pt2 --backend abacus", "x.npy", &["abacus", "portable"]),
    ];
    for (model, data, words) in cases {
        desk.refuses(
            &format!("quantize {model} --calib {data} -o old.qmodel"),
            words,
        );
        desk.refuses(&format!("run {model} --input {data} -o old.npy"), words);
    }
    desk.refuses(
        "quantize m.pt2 --calib nan.npy -o old.qmodel",
        &["NaN", "sample 11"],
    );
    desk.refuses("quantize m.pt2 -o old.qmodel", &["--calib"]);
    #[cfg(unix)]
    desk.refuses(
        "run m.pt2 --input /dev/stdin -o old.npy",
        &["save it as a file"],
    );
    desk.refuses("lower m.pt2 -o old.qmodel", &["quantize"]);
    desk.refuses("bench m.pt2 --threads 0", &["--threads"]);
}

#[test]
fn an_output_that_is_also_an_input_is_refused() {
    let desk = Desk::with_demo();
    fs::hard_link(desk.path("m.pt2"), desk.path("link.qmodel")).unwrap();
    for line in [
        "quantize m.pt2 --calib x.npy -o ./m.pt2",
        "quantize m.pt2 --calib x.npy -o link.qmodel",
        "lower m.pt2 -o m.pt2",
        "run m.pt2 --input x.npy -o x.npy",
        "run m.pt2 --input . -o x.npz",
    ] {
        desk.refuses(line, &["both an input and the output"]);
    }
}

#[test]
fn an_unusable_output_is_found_before_the_work() {
    let desk = Desk::with_demo();
    // The work itself would be refused, for another reason.
    let nan = Tensor::new([1, 28, 28], vec![f32::NAN; 784]).unwrap();
    desk.save("nan.npy", &nan);
    fs::create_dir(desk.path("folder")).unwrap();
    for (output, cause) in [
        ("no/m.qmodel", "does not exist"),
        ("folder", "is a folder"),
        ("m.onnx", "m.qmodel"),
    ] {
        desk.refuses(
            &format!("quantize m.pt2 --calib nan.npy -o {output}"),
            &[cause],
        );
    }
    desk.refuses("run m.pt2 --input x.npy -o y.txt", &[".npy, .npz or .csv"]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let desk = Desk::with_demo();
    for (line, status) in [
        ("inspect m.pt2", 0),
        ("completions bash", 0),
        ("--help", 0),
        ("inspect x.npy", 1),
        ("run m.pt2 --input x.npy -o y.npy", 0),
        ("quantize m.pt2 --dynamic -o m.qmodel", 0),
        (
            "compare m.pt2 m.qmodel --data x.npy --layer-samples 0 --time 0",
            0,
        ),
        ("bench m.qmodel --runs 1 --warmup 0", 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = desk.command(line);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(status), "{line}");
    }
}
