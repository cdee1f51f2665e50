//! ONNX files against other runtimes' results, and exports read back.
//! `tools/fixtures/make_onnx.py` makes the files.

use std::path::{Path, PathBuf};

use qgraph::{Binary, Clamp, Conv, DType, Dynamic, Op, Quantization, RangeRule, Scope};
use qlower::{Model, QuantizeOptions, SessionOptions, State, Tensor};

use crate::archives::arrays;
use crate::support::*;

fn folders(format: &str, prefix: &str, at_least: usize) -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata");
    let entries = std::fs::read_dir(root.join(format))
        .unwrap()
        .map(Result::unwrap);
    let wanted = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let folders: Vec<PathBuf> = wanted.map(|entry| entry.path()).collect();
    assert!(folders.len() >= at_least);
    folders
}

fn load(path: &Path) -> Model {
    let model = Model::load(path).unwrap_or_else(|error| panic!("{error}"));
    match model.state() {
        State::Annotated => model.lower().unwrap(),
        _ => model,
    }
}

/// The model as its export reads back, and the export's notices.
fn round_trip(model: &Model) -> (Model, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let exported = model.export(&path).unwrap();
    assert_eq!(exported.bytes, std::fs::metadata(&path).unwrap().len());
    let back = load(&path);
    let names = |model: &Model| {
        let ports = model.inputs().into_iter().chain(model.outputs());
        Vec::from_iter(ports.map(|port| port.name))
    };
    assert_eq!(names(&back), names(model));
    (back, exported.notices.join("\n"))
}

fn outputs(model: &Model, folder: &Path) -> Vec<Tensor> {
    let inputs = arrays(&folder.join("input.npz"), &model.inputs());
    let session = model.session(&SessionOptions::default()).unwrap();
    session
        .run(&inputs)
        .unwrap_or_else(|error| panic!("{folder:?}: {error}"))
}

fn assert_agrees(model: &Model, folder: &Path, least: f64) {
    let expected = arrays(&folder.join("expected.npz"), &model.outputs());
    for (index, (actual, expected)) in outputs(model, folder).iter().zip(&expected).enumerate() {
        let found = snr(expected, actual);
        assert!(found >= least, "{folder:?}, output {index}: {found} dB");
    }
}

fn float_layers(model: &Model) -> Vec<&str> {
    let nodes = model.graph().nodes().iter();
    let layers = nodes.filter(|node| matches!(node.op, Op::Conv(_) | Op::Linear));
    layers.map(|node| model.graph().label(node)).collect()
}

fn check_files(prefix: &str, count: usize, least: f64) {
    for folder in folders("onnx", prefix, count) {
        let model = load(&folder.join("model.onnx"));
        for model in [&model, &round_trip(&model).0] {
            assert_agrees(model, &folder, least);
            let in_float = float_layers(model);
            assert_eq!(
                in_float.is_empty(),
                prefix != "float",
                "{folder:?}: {in_float:?}"
            );
        }
    }
}

#[test]
fn one_layer_models_equal_the_reference_evaluator_bit_for_bit() {
    check_files("exact", 13, f64::INFINITY);
}

#[test]
fn a_remainder_that_is_left_out_is_zero() {
    let mut graph = qgraph::Graph::new();
    let [whole, left] = ["t", "t.float64_remainder"].map(|name| {
        graph
            .add_input(name, DType::F32, [qgraph::Dim::symbol("batch")])
            .unwrap()
    });
    let sum = graph
        .add_node("sum", "", Op::Binary(Binary::Add), &[whole, left])
        .unwrap();
    graph.add_output("sum", sum).unwrap();
    let model = Model::from_graph(graph).unwrap();
    let inputs = [Tensor::new([2], vec![3f32, 5.0]).unwrap()];
    let session = model.session(&SessionOptions::default()).unwrap();
    assert_eq!(session.run(&inputs).unwrap(), inputs);
    qlower::data::Dataset::from_tensors(inputs.to_vec(), model.graph()).unwrap();
}

#[test]
fn float_models_of_both_exporters_run_at_other_sizes() {
    check_files("float", 5, 80.0);
}

#[test]
fn models_that_onnx_runtime_quantized_run_in_integers() {
    check_files("ort", 4, 40.0);
}

#[test]
fn layers_keep_their_module_paths() {
    for folder in folders("onnx", "float-encoder", 2) {
        let model = load(&folder.join("model.onnx"));
        for model in [&model, &round_trip(&model).0] {
            assert_eq!(float_layers(model), ["project", "head.0", "head.2"]);
        }
    }
}

#[test]
fn what_pytorch_wrote_exports_and_reads_back() {
    let ours = |folder: &PathBuf| !folder.to_string_lossy().contains("torch2.");
    for folder in folders("pt2", "", 20).into_iter().filter(ours) {
        let model = load(&folder.join("model.pt2"));
        let (back, notices) = round_trip(&model);
        let exact = model.state() == State::Float && notices.is_empty();
        let pairs = outputs(&back, &folder)
            .into_iter()
            .zip(outputs(&model, &folder));
        for (index, (actual, expected)) in pairs.enumerate() {
            let (found, least) = (snr(&expected, &actual), if exact { 80.0 } else { 25.0 });
            assert!(found >= least, "{folder:?}, output {index}: {found} dB");
        }
    }
}

#[test]
fn export_rounds_every_convolution_and_writes_integer_biases() {
    let x = images(1, 16);
    let model = quantize(&resnet(None), &x);
    let (back, notices) = round_trip(&model);
    assert!(notices.contains("are rounded to 8 bits"), "{notices}");
    assert!(!notices.contains("in float"), "{notices}");
    assert_eq!(back.graph().integer_mac_share(), 1.0);
    let stem_weight = |model: &Model| {
        let graph = model.graph();
        let stem = graph.nodes().iter().find(|node| node.op.name() == "conv");
        let id = stem.unwrap().inputs[1];
        (graph.value(id).dtype, graph.weight(id).unwrap())
    };
    assert_eq!(stem_weight(&back), (DType::U8, stem_weight(&model).1));
    for node in back.graph().nodes() {
        if let (Op::Integer(layer), Op::Conv(_)) = (&node.op, node.op.inner()) {
            assert!(layer.output.is_some());
            assert_eq!(back.graph().value(node.inputs[2]).dtype, DType::I32);
        }
    }
    assert!(snr(&run(&model, &x), &run(&back, &x)) > 28.0);
}

#[test]
fn a_dynamic_model_reads_back_with_its_own_bits() {
    let x = images(1, 4);
    for float in [resnet(None), mobile_block()] {
        let model = float.quantize_dynamic(&QuantizeOptions::default()).unwrap();
        let (back, notices) = round_trip(&model);
        assert!(notices.contains("take their input unrounded"), "{notices}");
        assert_eq!(back.graph().integer_mac_share(), 1.0);
        assert_eq!(run(&back, &x), run(&model, &x));
    }
}

/// The export as other runtimes see it, without the notes that only qlower reads.
fn without_notes(model: &Model) -> Model {
    let mut bytes = Vec::new();
    qlower::qformats::onnx::write(model.graph(), &mut bytes).unwrap();
    let note = b"qlower.dynamic_quantize:";
    while let Some(at) = bytes.windows(note.len()).position(|text| text == note) {
        bytes[at] = b'#';
    }
    Model::from_bytes(&bytes).unwrap()
}

#[test]
fn one_large_row_pixel_or_sample_does_not_ruin_the_others() {
    let fixed = |zero_point| RangeRule::Fixed { zero_point };
    let words = RangeRule::Int16 { limit: 16383 };
    let conv = |groups| {
        Op::Conv(Conv {
            groups,
            ..Conv::uniform(1, 1, 0)
        })
    };
    let layers = [
        (Op::Linear, &[8, 8][..], Scope::Row),
        (conv(1), &[8, 8, 1], Scope::Pixel),
        (conv(1), &[8, 8, 1], Scope::Sample),
        (conv(8), &[8, 1, 1], Scope::Channel),
    ];
    for (op, shape, scope) in layers {
        for rule in [
            fixed(0),
            fixed(128),
            fixed(255),
            RangeRule::MinMax,
            RangeRule::Onnx,
            words,
        ] {
            if scope == Scope::Channel && rule != words {
                continue;
            }
            let mut net = Net::default();
            let x = net.input("x", &[8, 8]);
            let x = net.op(
                "rounded",
                Op::DynamicQuantize(Dynamic { scope, rule }),
                &[x],
            );
            let grid = Quantization::per_tensor(DType::I8, 1.0 / 127.0, 0);
            let weight = net.constant(uniform(3, shape, -1.0, 1.0));
            let weight = net.op("codes", Op::Quantize(grid.clone()), &[weight]);
            let weight = net.op("weight", Op::Dequantize(grid), &[weight]);
            let y = net.op("layer", op.clone(), &[x, weight]);
            let model = net.finish(&[y]).lower().unwrap();
            assert_eq!(model.graph().integer_mac_share(), 1.0);

            let [low, high] = match rule {
                RangeRule::Fixed { zero_point: 0 } => [0.0, 1.0],
                RangeRule::Fixed { zero_point: 255 } => [-1.0, 0.0],
                _ => [-1.0, 1.0],
            };
            let mut x = floats(&uniform(4, &[2, 8, 8], low, high)).to_vec();
            x[0] *= 1e4;
            let x = tensor(&[2, 8, 8], &x);
            let (expected, found) = (run(&model, &x), run(&without_notes(&model), &x));
            // Those results that the large value has no part in, nor its scale.
            let spared = |y: &Tensor| {
                let is_spared = |at: &usize| match scope {
                    Scope::Sample => *at >= 64,
                    Scope::Pixel => *at >= 64 || !at.is_multiple_of(8),
                    _ => *at >= 8,
                };
                let values = Vec::from_iter((0..128).filter(is_spared).map(|at| floats(y)[at]));
                tensor(&[values.len()], &values)
            };
            let ratio = snr(&spared(&expected), &spared(&found));
            assert!(ratio > 40.0, "{scope:?} {rule:?}: {ratio} dB");
        }
    }
}

#[test]
fn the_weights_of_a_16_bit_product_are_widened_in_the_graph_and_not_in_the_file() {
    let mut net = Net::default();
    let (scope, rule) = (Scope::Row, RangeRule::Int16 { limit: 16383 });
    let x = net.input("x", &[3, 100]);
    let x = net.op(
        "rounded",
        Op::DynamicQuantize(Dynamic { scope, rule }),
        &[x],
    );
    let codes =
        net.constant(Tensor::new([90, 100], (0..9000).map(|at| at as i8).collect()).unwrap());
    let grid = Quantization::per_channel(DType::I8, 0, vec![0.5; 90], vec![0; 90]);
    let weight = net.op("weight", Op::Dequantize(grid), &[codes]);
    let y = net.op("layer", Op::Linear, &[x, weight]);
    let model = net.finish(&[y]).lower().unwrap();
    let mut bytes = Vec::new();
    qlower::qformats::onnx::write(model.graph(), &mut bytes).unwrap();
    assert!(bytes.len() < 11_000 && bytes.windows(4).any(|name| name == b"Cast"));
    let (back, x) = (round_trip(&model).0, uniform(1, &[2, 3, 100], -1.0, 1.0));
    assert!(file(&back).len() < 11_000);
    assert_eq!(run(&back, &x), run(&model, &x));
}

#[test]
fn a_head_of_scores_and_coordinates_is_not_rounded() {
    let mut net = Net::default();
    let x = net.input("x", &[4, 2, 2]);
    let gains = |at: usize| if at < 4 { 500.0 } else { 0.01 };
    let weight = tensor(&[2, 4, 1, 1], &Vec::from_iter((0..8).map(gains)));
    let y = net.layer("head", Op::Conv(Conv::uniform(2, 1, 0)), x, &[weight]);
    let x = uniform(1, &[32, 4, 2, 2], 0.0, 1.0);
    let model = quantize(&net.finish(&[y]), &x);
    let [expected, found] = [&model, &round_trip(&model).0].map(|model| run(model, &x));
    for (expected, found) in floats(&expected).iter().zip(floats(&found)) {
        assert!(
            (found / expected - 1.0).abs() < 1e-4,
            "{found}, not {expected}"
        );
    }
}

#[test]
fn weights_stay_signed_only_where_no_pair_of_products_overflows_16_bits() {
    for (codes, largest_input, expected) in [
        ([64i8, -64, 64, -64], 255, DType::I8),
        ([127, -127, 1, -1], 255, DType::I8),
        ([127, 0, 0, 2], 255, DType::U8),
        ([-65, 9, -64, 9], 255, DType::U8),
        ([127; 4], 127, DType::I8),
    ] {
        let mut net = Net::default();
        let x = net.input("x", &[4]);
        let input = Quantization::per_tensor(DType::U8, 0.5, 0).with_range(0, largest_input);
        let x = net.op("codes", Op::Quantize(input.clone()), &[x]);
        let x = net.op("real", Op::Dequantize(input), &[x]);
        let weight = net.constant(Tensor::new([1, 4], codes.to_vec()).unwrap());
        let grid = Quantization::per_tensor(DType::I8, 0.25, 0);
        let weight = net.op("weight", Op::Dequantize(grid), &[weight]);
        let y = net.op("layer", Op::Linear, &[x, weight]);
        let model = net.finish(&[y]).lower().unwrap();
        let (back, x) = (round_trip(&model).0, uniform(1, &[3, 4], 0.0, 100.0));
        let mut nodes = back.graph().nodes().iter();
        let layer = nodes.find(|node| *node.op.inner() == Op::Linear).unwrap();
        assert_eq!(
            back.graph().value(layer.inputs[1]).dtype,
            expected,
            "{codes:?}"
        );
        assert_eq!(run(&back, &x), run(&model, &x));
    }
}

#[test]
fn a_convolution_that_is_far_wider_than_its_sum_is_not_rounded() {
    let mut net = Net::default();
    let conv = || Op::Conv(Conv::uniform(2, 1, 0));
    let x = net.input("x", &[2, 2, 2]);
    let weight = |values: [f32; 4]| [tensor(&[2, 2, 1, 1], &values)];
    let branch = net.layer("branch", conv(), x, &weight([1.0, 1.0, -300.0, -300.0]));
    let sum = net.op("sum", Op::Binary(Binary::Add), &[branch, x]);
    let sum = net.op("relu", Op::Clamp(Clamp::RELU), &[sum]);
    let y = net.layer("head", conv(), sum, &weight([1.0, 0.5, -1.0, 0.5]));
    let x = uniform(1, &[32, 2, 2, 2], 0.0, 1.0);
    let model = quantize(&net.finish(&[y]), &x);
    let (back, notices) = round_trip(&model);
    assert!(!notices.contains("are rounded to 8 bits"), "{notices}");
    assert!(snr(&run(&model, &x), &run(&back, &x)) > 40.0);
}

/// A 1x1 convolution of one channel to two, with weights 100 and -100 on `weight`'s grid.
fn annotated_conv(weight: Quantization, bias: [f32; 2], output: Option<Quantization>) -> Model {
    let mut net = Net::default();
    let mut x = net.input("x", &[1, 1, 3]);
    let input = Quantization::per_tensor(DType::I8, 0.125, -3);
    x = net.op("codes", Op::Quantize(input.clone()), &[x]);
    x = net.op("real", Op::Dequantize(input), &[x]);
    let codes = net.constant(Tensor::new([2, 1, 1, 1], vec![100i8, -100]).unwrap());
    let weight = net.op("weight", Op::Dequantize(weight), &[codes]);
    let bias = net.constant(tensor(&[2], &bias));
    x = net.op("conv", Op::Conv(Conv::uniform(2, 1, 0)), &[x, weight, bias]);
    if let Some(grid) = output {
        x = net.op("result", Op::Quantize(grid.clone()), &[x]);
        x = net.op("y", Op::Dequantize(grid), &[x]);
    }
    net.finish(&[x])
}

#[test]
fn a_bias_beyond_int32_and_a_narrow_range_survive_export() {
    let weight = Quantization::per_tensor(DType::I8, 1e-9, 0);
    let output = Quantization::per_tensor(DType::I8, 0.25, 0).with_range(-8, 100);
    let (back, _) = round_trip(&annotated_conv(weight, [5.0, -5.0], Some(output)));
    let y = run(&back, &tensor(&[1, 1, 1, 3], &[-1.0, 0.0, 2.0]));
    assert_eq!(floats(&y), [5.0, 5.0, 5.0, -2.0, -2.0, -2.0]);
}

#[test]
fn a_convolution_with_no_measured_range_stays_unrounded() {
    let weight = Quantization::per_channel(DType::I8, 0, vec![0.5, 0.25], vec![90, -92]);
    let (back, notices) = round_trip(&annotated_conv(weight, [0.3, 0.0], None));
    assert!(notices.contains("keep a float result"), "{notices}");
    let y = run(&back, &tensor(&[1, 1, 1, 3], &[-1.0, 0.0, 2.0]));
    assert_eq!(floats(&y), [-4.7, 0.3, 10.3, 2.0, 0.0, -4.0]);
}
