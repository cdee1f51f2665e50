//! What the quantizer rounds, and what it does not.

use std::fmt::Write;

use qlower::Model;
use qlower::qgraph::{Binary, Conv, Dim, Op, Quantization, Unary};

use crate::support::*;

/// One line for each node: its activations' grids as letters, with `f` for float.
fn outline(model: &Model) -> String {
    let graph = model.graph();
    let mut seen: Vec<Quantization> = Vec::new();
    let mut letter = |grid: Option<&Quantization>| {
        let Some(grid) = grid else { return 'f' };
        if !seen.contains(grid) {
            seen.push(grid.clone());
        }
        char::from(b'A' + seen.iter().position(|other| other == grid).unwrap() as u8)
    };
    let mut text = String::new();
    for node in graph.nodes() {
        let name = node.op.name();
        match &node.op {
            Op::Quantize(grid) | Op::Dequantize(grid) => {
                write!(text, "{name} {}", letter(Some(grid)))
            }
            Op::Integer(integer) => {
                let operands = node.inputs.iter().zip(&integer.inputs);
                let activations = operands.filter(|(id, _)| graph.constant(**id).is_none());
                let from: String = activations.map(|(_, grid)| letter(grid.as_ref())).collect();
                let clamp = if integer.clamp.is_some() {
                    "+clamp"
                } else {
                    ""
                };
                write!(
                    text,
                    "{name}{clamp} {from}>{}",
                    letter(integer.output.as_ref())
                )
            }
            _ => write!(text, "float {name}"),
        }
        .unwrap();
        text += ", ";
    }
    text.trim_end_matches(", ").into()
}

#[track_caller]
fn check(model: &Model, expected: &str) {
    assert_eq!(
        outline(&quantize_faithfully(model, &images(1, 16), 30.0)),
        expected
    );
}

fn start() -> (Net, qlower::qgraph::ValueId) {
    let mut net = Net::default();
    let x = net.input("x", &[3, 8, 8]);
    (net, x)
}

#[test]
fn a_residual_network_rounds_only_after_its_activations() {
    check(
        &resnet(None),
        "quantize A, conv+clamp A>B, max_pool B>B, conv+clamp B>C, conv C>f, add+clamp fB>D, \
         mean D>E, linear E>f",
    );
}

#[test]
fn of_two_layers_into_an_add_the_later_is_unrounded() {
    let (mut net, x) = start();
    let (main, shortcut) = (net.conv("main", x, 4), net.conv("shortcut", x, 4));
    let sum = net.add("add", shortcut, main);
    let y = net.conv("head", sum, 2);
    check(
        &net.finish(&[y]),
        "quantize A, conv A>B, conv A>f, add fB>C, conv C>f",
    );
}

#[test]
fn selections_share_the_grid_of_what_is_finally_read() {
    let (mut net, x) = start();
    let x = net.conv("conv", x, 4);
    let x = net.max_pool(x);
    let x = net.relu(x);
    let shape = vec![Dim::symbol("batch"), 64.into()];
    let x = net.op("flatten", Op::Reshape { shape }, &[x]);
    let y = net.linear("head", x, 3);
    let quantized = quantize_faithfully(&net.finish(&[y]), &images(1, 16), 30.0);
    let Op::Integer(conv) = &quantized.graph().nodes()[1].op else {
        panic!("{}", quantized.graph());
    };
    assert_eq!(conv.output.as_ref().unwrap().zero_points, [0]);
    assert!(!outline(&quantized).contains('C'), "{}", quantized.graph());
}

#[test]
fn concat_shares_its_grid_with_inputs_that_nothing_else_reads() {
    let (mut net, x) = start();
    let skip = net.conv("skip", x, 4);
    let left = net.conv("left", skip, 4);
    let left = net.relu(left);
    let right = net.conv("right", skip, 4);
    let joined = net.op("cat", Op::Concat { axis: 1 }, &[left, right, skip]);
    let y = net.conv("head", joined, 2);
    check(
        &net.finish(&[y]),
        "quantize A, conv A>B, conv+clamp B>C, conv B>C, concat CCB>C, conv C>f",
    );
}

#[test]
fn what_precedes_the_first_layer_or_follows_the_last_is_not_rounded() {
    let (mut net, x) = start();
    let squashed = net.op("tanh", Op::Unary(Unary::Tanh), &[x]);
    let y = net.conv("conv", squashed, 3);
    let y = net.add("add", y, x);
    let y = net.mean(y, &[2, 3], false);
    check(
        &net.finish(&[y]),
        "float tanh, quantize A, conv A>f, float add, float mean",
    );
}

#[test]
fn an_output_is_unrounded_even_if_a_layer_reads_it() {
    let (mut net, x) = start();
    let features = net.conv("body", x, 4);
    let features = net.relu(features);
    let y = net.conv("head", features, 2);
    check(
        &net.finish(&[features, y]),
        "quantize A, conv+clamp A>f, quantize B, conv B>f",
    );
}

#[test]
fn a_float_tail_does_not_pull_the_blocks_before_it_into_float() {
    let (mut net, x) = start();
    let mut x = net.conv("stem", x, 4);
    for _ in 0..2 {
        let branch = net.conv("conv", x, 4);
        x = net.add("add", branch, x);
    }
    check(
        &net.finish(&[x]),
        "quantize A, conv A>B, conv B>f, add fB>C, conv C>f, dequantize C, float add",
    );
}

#[test]
fn squeeze_and_excite_stays_in_integers() {
    let (mut net, x) = start();
    let x = net.conv("conv", x, 4);
    let x = net.op("silu", Op::Unary(Unary::Silu), &[x]);
    let gate = net.mean(x, &[2, 3], true);
    let gate = net.random_layer(
        "gate",
        Op::Conv(Conv::uniform(2, 1, 0)),
        gate,
        &[4, 4, 1, 1],
    );
    let gate = net.op("sigmoid", Op::Unary(Unary::Sigmoid), &[gate]);
    let x = net.op("mul", Op::Binary(Binary::Mul), &[x, gate]);
    let y = net.conv("head", x, 2);
    check(
        &net.finish(&[y]),
        "quantize A, conv A>B, silu B>C, mean C>D, conv D>E, sigmoid E>F, mul CF>G, conv G>f",
    );
}

#[test]
fn a_shared_weight_is_stored_once() {
    let mut net = Net::default();
    let x = net.input("x", &[32]);
    let weight = net.constant(uniform(1, &[32, 32], -0.3, 0.3));
    let x = net.op("first", Op::Linear, &[x, weight]);
    let y = net.op("second", Op::Linear, &[x, weight]);
    let quantized = quantize_faithfully(&net.finish(&[y]), &uniform(2, &[16, 32], -1.0, 1.0), 35.0);
    let corrected_biases = 2 * 32 * 4;
    assert_eq!(quantized.summary().weight_bytes, 32 * 32 + corrected_biases);
}

#[test]
fn the_rounding_errors_of_weights_cancel() {
    for (op, shape) in [
        (Op::Conv(Conv::uniform(2, 1, 0)), &[6, 40, 3, 3][..]),
        (Op::Linear, &[6, 300]),
    ] {
        let pruned = |&weight: &f32| if weight.abs() < 0.1 { 0.0 } else { weight };
        let weights: Vec<f32> = floats(&uniform(1, shape, -1.0, 1.0))
            .iter()
            .map(pruned)
            .collect();
        let mut net = Net::default();
        let x = net.input("x", &shape[1..]);
        let y = net.layer("layer", op, x, &[tensor(shape, &weights)]);
        let quantized = quantize(&net.finish(&[y]), &uniform(2, shape, 0.0, 1.0));

        let layer = &quantized.graph().nodes()[1];
        let Op::Integer(integer) = &layer.op else {
            panic!("{}", quantized.graph());
        };
        let codes: &[i8] = quantized
            .graph()
            .constant(layer.inputs[1])
            .unwrap()
            .as_slice()
            .unwrap();
        let (filter, taps) = (codes.len() / 6, shape[2..].iter().product());
        let scales = &integer.inputs[1].as_ref().unwrap().scales;
        let error = |at: usize| f64::from(codes[at]) - f64::from(weights[at]) / scales[at / filter];
        let errors: Vec<f64> = (0..codes.len()).map(error).collect();
        for (length, limit) in [(1, 1.0), (taps, 1.0), (filter, 0.501)] {
            assert!(
                errors
                    .chunks(length)
                    .all(|run| run.iter().sum::<f64>().abs() < limit)
            );
        }
        assert!(
            weights
                .iter()
                .zip(codes)
                .all(|(&weight, &code)| weight != 0.0 || code == 0)
        );
    }
}

#[test]
fn a_decoder_stays_in_integers() {
    let (mut net, x) = start();
    let skip = net.conv("down", x, 4);
    let slope = net.constant(uniform(1, &[4, 1, 1], 0.1, 0.4));
    let skip = net.op("prelu", Op::Binary(Binary::Prelu), &[skip, slope]);
    let x = net.max_pool(skip);
    let x = net.conv("up", x, 8);
    let x = net.op("spread", Op::DepthToSpace { block: vec![2, 2] }, &[x]);
    let x = net.op("cat", Op::Concat { axis: 1 }, &[x, skip]);
    let y = net.conv("head", x, 2);
    check(
        &net.finish(&[y]),
        "quantize A, conv A>B, prelu B>C, max_pool C>C, conv C>D, depth_to_space D>D, \
         concat DC>D, conv D>f",
    );
}

#[test]
fn a_grid_leaves_out_what_an_activation_flattens() {
    let mut net = Net::default();
    let x = net.input("x", &[1]);
    let x = net.layer("first", Op::Linear, x, &[tensor(&[1, 1], &[1.0])]);
    let x = net.op("hardswish", Op::Unary(Unary::Hardswish), &[x]);
    let y = net.linear("head", x, 1);
    let mut options = qlower::QuantizeOptions::default();
    (options.range, options.search) = (qlower::RangeMethod::MinMax, false);
    let quantized = try_quantize(
        &net.finish(&[y]),
        &[uniform(1, &[512, 1], -50.0, 3.0)],
        &options,
    )
    .unwrap();
    let Op::Integer(first) = &quantized.graph().nodes()[1].op else {
        panic!("{}", quantized.graph());
    };
    let span = first.output.as_ref().unwrap().scales[0] * 255.0;
    assert!((5.5..6.1).contains(&span), "{span}");
}

#[test]
fn unrounded_convolutions_have_their_range_noted() {
    let quantized = quantize(&resnet(None), &images(1, 16));
    let values = quantized.graph().values().iter();
    let noted: Vec<_> = values.filter(|value| value.range.is_some()).collect();
    assert_eq!(noted.len(), 1);
    let [min, max] = noted[0].range.unwrap();
    assert!(noted[0].name == "conv2" && min < 0.0 && max > 0.0);
}
