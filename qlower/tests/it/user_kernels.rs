//! Kernels that users register, and `torch.library` operators that wait for one.

use qgraph::{Binary, Body, Custom, Graph, Op};
use qlower::{
    DType, KernelCall, KernelError, Model, Pattern, QuantizeOptions, SessionOptions, Tensor,
};

use crate::editing::{fuse_all, npy, outputs, pt2e, reloaded, testdata};
use crate::support::*;

fn dequantize(call: &KernelCall<'_>, error: f32) -> Result<Tensor, KernelError> {
    let body = call.operator.body().ok_or("no body")?;
    let (scale, zero_point) = body
        .graph()
        .grid(body.operands()[0])
        .ok_or("no grid")?
        .channel(0);
    let codes: &[i8] = call.input("x")?.as_slice().ok_or("not i8")?;
    let real = |&code: &i8| (i32::from(code) - zero_point) as f32 * scale as f32 + error;
    Ok(Tensor::new(call.shape, codes.iter().map(real).collect())?)
}

#[test]
fn a_kernel_runs_in_place_of_the_body_and_is_checked_against_it() {
    let (annotated, inputs) = pt2e();
    let fused = fuse_all(&annotated.lower().unwrap());
    let inner = Pattern::op("my::dequantize", [Pattern::any("x")]);
    let (model, _) = fused.fuse(&inner, "my::outer").unwrap();
    let plain = SessionOptions::default().with_threads(2);
    let with = |error| {
        plain
            .clone()
            .with_kernel("my::dequantize", move |call| dequantize(call, error))
    };
    let expected = outputs(&model, &plain, &inputs);
    assert_eq!(outputs(&model, &with(0.0), &inputs), expected);
    assert_eq!(
        floats(&outputs(&model, &with(1.0), &inputs)[0])[0],
        floats(&expected[0])[0] + 1.0
    );

    let both = with(1.0).with_kernel("my::outer", |call| dequantize(call, 0.0));
    let checks = model.check_kernels(&both, &inputs).unwrap();
    let verdicts = checks
        .iter()
        .map(|check| (&*check.operator, check.is_exact()));
    assert_eq!(
        Vec::from_iter(verdicts),
        [[("my::outer", true); 2], [("my::dequantize", false); 2]].concat()
    );
    assert_eq!(checks[2].differing, checks[2].elements);
    assert!((checks[2].largest_difference - 1.0).abs() < 1e-5);

    let misspelt = plain.with_kernel("my::dequantise", |call| dequantize(call, 0.0));
    assert!(
        model
            .check_kernels(&misspelt, &inputs)
            .unwrap_err()
            .to_string()
            .contains("nothing to check")
    );
}

#[test]
fn a_kernel_gets_and_gives_signed_codes_and_may_have_many_operands() {
    let mut graph = Graph::new();
    let names = Vec::from_iter((0..40).map(|i| format!("x{i}")));
    let ids = Vec::from_iter(
        names
            .iter()
            .map(|name| graph.add_input(name, DType::I8, [2.into()]).unwrap()),
    );
    let last = Custom::opaque("negate_last", &names, DType::I8, [2.into()]);
    let y = graph.add_node("y", "", last.into(), &ids).unwrap();
    graph.add_output("y", y).unwrap();
    let options = SessionOptions::default().with_kernel("negate_last", |call| {
        let codes: &[i8] = call.input("x39")?.as_slice().ok_or("not i8")?;
        Ok(Tensor::new(
            call.shape,
            codes.iter().map(|code| -code).collect(),
        )?)
    });
    let pair = |a: i8, b: i8| Tensor::new([2], vec![a, b]).unwrap();
    let inputs = Vec::from_iter((0..40).map(|i| pair(i, -100)));
    assert_eq!(
        outputs(&Model::from_graph(graph).unwrap(), &options, &inputs),
        [pair(-39, 100)]
    );
}

/// `demo::blend` of tools/fixtures/custom_operator_models.py.
fn blend(call: &KernelCall<'_>) -> Result<Tensor, KernelError> {
    let [x, plus, minus] = ["x", "others.0", "others.1"].map(|name| call.input(name).map(floats));
    let (gain, terms) = (
        call.number("gain")? as f32,
        x?.iter().zip(plus?).zip(minus?.iter().cycle()),
    );
    Ok(Tensor::new(
        call.shape,
        terms
            .map(|((x, plus), minus)| x * gain + plus - minus)
            .collect(),
    )?)
}

pub fn blend_body(outer: &Graph, node: &qgraph::Node) -> qgraph::Result<Body> {
    let operator = node.op.as_custom().unwrap();
    let (mut graph, operands) = outer.start_body(operator.operands(), &node.inputs)?;
    let gain = operator.attributes()["gain"].as_float().unwrap() as f32;
    let gain = graph.add_constant("gain", Tensor::scalar(gain));
    let mut y = operands[0];
    for (op, other) in [
        (Binary::Mul, gain),
        (Binary::Add, operands[1]),
        (Binary::Sub, operands[2]),
    ] {
        y = graph.add_node("y", "", Op::Binary(op), &[y, other])?;
    }
    graph.add_output("y", y)?;
    Body::with_operands(graph, operands)
}

#[test]
fn an_operator_from_torch_library_waits_for_a_kernel_or_a_body() {
    let model = reloaded(&Model::load(testdata("custom/model.pt2")).unwrap());
    let line = r#"opaque demo::blend(x=linear, others.0=x, others.1=shift) gain=0.5 mask=none mode="plain" order=[0,1]"#;
    assert!(
        model.graph().to_string().contains(line),
        "{}",
        model.graph()
    );
    let refusal = model
        .validate(&SessionOptions::default())
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("demo::blend") && refusal.contains("register a kernel"),
        "{refusal}"
    );

    let (x, expected) = ([npy("custom/input.npy")], npy("custom/expected.npy"));
    let options = SessionOptions::default().with_kernel("demo::blend", blend);
    assert!(snr(&expected, &outputs(&model, &options, &x)[0]) > 100.0);
    let defined = reloaded(&model.define("demo::blend", blend_body).unwrap());
    assert!(snr(&expected, &run(&defined, &x[0])) > 100.0);
    assert!(defined.check_kernels(&options, &x).unwrap()[0].is_exact());

    let mut calibrating = QuantizeOptions::default();
    calibrating.session = options.clone();
    let quantized = [
        try_quantize(&model, &x, &calibrating),
        model.quantize_dynamic(&calibrating),
        Ok(quantize(&defined, &x[0])),
    ];
    for quantized in quantized.map(|model| reloaded(&model.unwrap())) {
        assert!(snr(&expected, &outputs(&quantized, &options, &x)[0]) > 25.0);
        let summary = quantized.summary();
        assert_eq!(
            (summary.integer_mac_share, &*summary.float_layers[0].op),
            (1.0, "demo::blend")
        );
    }
}

#[test]
fn a_kernel_that_fails_or_gives_the_wrong_shape_ends_the_run_by_name() {
    let (model, x) = (
        Model::load(testdata("custom/model.pt2")).unwrap(),
        [npy("custom/input.npy")],
    );
    let failure = |kernel: fn(&KernelCall<'_>) -> Result<Tensor, KernelError>| {
        let session = model.session(&SessionOptions::default().with_kernel("demo::blend", kernel));
        session.unwrap().run(&x).unwrap_err().to_string()
    };
    assert!(
        failure(|_| Err("no device".into()))
            .contains("the kernel for demo::blend failed: no device")
    );
    assert!(failure(|_| Ok(Tensor::scalar(0f32))).contains("gave f32[] instead of f32[3, 4]"));
}

#[test]
fn an_operator_with_two_results_is_refused_by_name() {
    let message = Model::load(testdata("custom/two-results.pt2"))
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("demo.both_signs") && message.contains("exactly one tensor"),
        "{message}"
    );
}
