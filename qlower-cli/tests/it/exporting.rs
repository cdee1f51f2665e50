//! `export`, and ONNX files as inputs.

use std::fs;

use qlower::qgraph::{Body, Clamp, Custom, Dim, Graph, Op};
use qlower::{DType, Tensor};

use crate::support::{Desk, agreement, floats, project};

#[test]
fn a_quantized_model_goes_to_onnx_and_back() {
    let desk = Desk::with_demo();
    desk.run("quantize m.pt2 --calib x.npy -o m.qmodel");
    desk.refuses("export m.qmodel -o other.qmodel", &["other.onnx"]);
    let said = desk.run("export m.qmodel -o m.onnx");
    assert!(said.out.starts_with("Wrote m.onnx"), "{}", said.out);
    desk.refuses("export m.onnx -o m.onnx", &["both an input and the output"]);

    let said = desk.run("lower m.onnx -o back.qmodel");
    assert!(said.out.contains("100% of"), "{}", said.out);
    desk.run("run m.qmodel --input x.npy -o before.npy");
    desk.run("run back.qmodel --input x.npy -o after.npy");
    assert!(agreement(&desk.array("before.npy"), &desk.array("after.npy")) > 25.0);
}

#[test]
fn a_users_operator_is_exported_as_a_function_or_inline() {
    let mut body = Graph::new();
    let x = body
        .add_input("x", DType::F32, [Dim::symbol("batch"), 2.into()])
        .unwrap();
    let y = body
        .add_node("y", "", Op::Clamp(Clamp::RELU6), &[x])
        .unwrap();
    body.add_output("y", y).unwrap();
    let operator = Custom::new("acme::limit", Body::new(body).unwrap());

    let desk = Desk::empty();
    desk.save_model(&["batch", "2"], vec![("y", operator.into())]);
    desk.save(
        "x.npy",
        &Tensor::new([2, 2], vec![-1f32, 2.0, 7.0, 0.5]).unwrap(),
    );
    for (flag, operators) in [("", 1), ("--inline", 0)] {
        desk.run(&format!("export m.qmodel -o m.onnx {flag}"));
        let summary = desk.json("inspect m.onnx --json");
        assert_eq!(
            summary["user_operators"].as_array().unwrap().len(),
            operators
        );
        desk.run("run m.onnx --input x.npy -o y.npy");
        assert_eq!(floats(&desk.array("y.npy")), [0.0, 2.0, 6.0, 0.5]);
    }
}

#[test]
fn external_data_is_an_input_that_no_command_replaces() {
    let desk = Desk::empty();
    for name in ["model.onnx", "weights.bin", "input.npz"] {
        let fixture = project("testdata/onnx/float-encoder-dynamo").join(name);
        fs::copy(fixture, desk.path(name)).unwrap();
    }
    desk.run("quantize model.onnx --dynamic -o m.qmodel");
    for line in [
        "quantize model.onnx --dynamic -o",
        "quantize model.onnx --calib input.npz -o",
        "lower model.onnx -o",
        "export model.onnx -o",
        "run model.onnx --input input.npz -o",
        "compare model.onnx m.qmodel --data input.npz --html",
    ] {
        desk.refuses(
            &format!("{line} ./weights.bin"),
            &["both an input and the output"],
        );
    }
}
