//! Faults that other quantizers have had, each from a float graph to the quantized result.
//!
//! Others are tested with their subjects: batch sizes in `batches`, calibration memory in `memory`,
//! ill-scaled channels in `accuracy`, convolutions without data in `dynamic`, the scales of a
//! transposed convolution in `archives`, and CPUs that disagree in the `parity` crate.

use qlower::qgraph::{Binary, Conv, Op, Pool, Quantization, Rounding};
use qlower::{DType, Error, Model, QuantizeError, QuantizeOptions, RangeMethod, Tensor};

use crate::support::*;

fn linear(weight: Tensor, bias: &[f32]) -> Model {
    let mut net = Net::default();
    let x = net.input("x", &weight.shape()[1..]);
    let y = net.layer(
        "linear",
        Op::Linear,
        x,
        &[weight, tensor(&[bias.len()], bias)],
    );
    net.finish(&[y])
}

#[track_caller]
fn assert_near(actual: &Tensor, expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    let near = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance;
    assert!(
        floats(actual).iter().zip(expected).all(near),
        "{actual:?}, not {expected:?}"
    );
}

#[test]
fn the_largest_codes_do_not_saturate() {
    let model = linear(
        tensor(&[2, 64], &[[127.0; 64], [-127.0; 64]].concat()),
        &[0.0; 2],
    );
    let x = tensor(&[1, 64], &[255.0; 64]);
    let sum = 64.0 * 255.0 * 127.0;
    assert_eq!(floats(&run(&quantize(&model, &x), &x)), [sum, -sum]);
}

fn codes(grid: Quantization, values: &[f32]) -> Vec<i8> {
    let mut net = Net::default();
    let x = net.input("x", &[values.len()]);
    let codes = net.op("codes", Op::Quantize(grid), &[x]);
    let codes = run(&net.finish(&[codes]), &tensor(&[1, values.len()], values));
    codes.as_slice().unwrap().to_vec()
}

#[test]
fn ties_go_to_the_even_code() {
    for rule in [Rounding::PyTorch, Rounding::Onnx] {
        let grid = Quantization::per_tensor(DType::I8, 1.0, 0).with_rounding(rule);
        assert_eq!(
            codes(grid, &[0.5, 1.5, 2.5, -0.5, -1.5, -2.5]),
            [0, 2, 2, 0, -2, -2]
        );
    }
}

#[test]
fn near_a_tie_each_framework_keeps_its_own_rule() {
    let near_ties = (0..100).flat_map(|k| {
        let tie = ((f64::from(k) + 0.5) * 0.3) as f32;
        [tie.next_down(), tie, tie.next_up()]
    });
    let values: Vec<f32> = near_ties.collect();
    let rounded = |steps: fn(f32) -> f32| -> Vec<i8> {
        values
            .iter()
            .map(|&x| steps(x).round_ties_even() as i8)
            .collect()
    };
    let (multiplied, divided) = (rounded(|x| x * (1.0 / 0.3f64) as f32), rounded(|x| x / 0.3));
    assert_ne!(multiplied, divided);
    let grid = Quantization::per_tensor(DType::I8, 0.3, 0);
    assert_eq!(codes(grid.clone(), &values), multiplied);
    assert_eq!(codes(grid.with_rounding(Rounding::Onnx), &values), divided);
}

#[test]
fn a_bias_beyond_int32_survives() {
    let weight = tensor(&[2, 2], &[1.27e-7, -1e-7, 0.5e-7, 1.27e-7]);
    let x = uniform(1, &[8, 2], 0.0, 1.0);
    let last = linear(weight.clone(), &[5.0, -5.0]);
    assert_near(
        &run(&quantize(&last, &x), &rows(&x, [0])),
        &[5.0, -5.0],
        1e-5,
    );

    let mut net = Net::default();
    let input = net.input("x", &[2]);
    let inner = net.layer(
        "inner",
        Op::Linear,
        input,
        &[weight, tensor(&[2], &[5.0, -5.0])],
    );
    let y = net.layer(
        "copy",
        Op::Linear,
        inner,
        &[tensor(&[2, 2], &[1.0, 0.0, 0.0, 1.0])],
    );
    let quantized = quantize_faithfully(&net.finish(&[y]), &x, 40.0);
    assert_near(&run(&quantized, &rows(&x, [0])), &[5.0, -5.0], 0.04);
}

#[test]
fn tiny_weights_and_activations_keep_their_precision() {
    let model = linear(uniform(1, &[4, 16], -1e-9, 1e-9), &[0.0; 4]);
    quantize_faithfully(&model, &uniform(2, &[32, 16], -1e-9, 1e-9), 40.0);
}

#[test]
fn dead_channels_and_dead_layers_get_valid_scales() {
    let x = uniform(1, &[8, 2], -1.0, 1.0);
    for live in [1.0, 0.0] {
        let mut net = Net::default();
        let input = net.input("x", &[2]);
        let weight = tensor(&[3, 2], &[0.0, 0.0, live * 1e-42, 0.0, live, live]);
        let hidden = net.layer(
            "hidden",
            Op::Linear,
            input,
            &[weight, tensor(&[3], &[-1.0, 0.0, 0.0])],
        );
        let hidden = net.relu(hidden);
        let weight = tensor(&[1, 3], &[1.0, 0.0, 1.0]);
        let y = net.layer("head", Op::Linear, hidden, &[weight, tensor(&[1], &[0.5])]);
        let model = net.finish(&[y]);
        let quantized = quantize(&model, &x);
        assert_near(&run(&quantized, &x), floats(&run(&model, &x)), 0.02);
    }
}

#[test]
fn calibrating_on_zeros_works_and_is_pointed_out() {
    let zeros = tensor(&[2, 3, 8, 8], &[0.0; 384]);
    let notices = quantize_faithfully(&resnet(None), &zeros, 30.0)
        .summary()
        .notices;
    assert!(
        notices[0].starts_with("the input \"x\" was zero for every sample"),
        "{notices:?}"
    );
}

#[test]
fn an_axis_of_length_zero_is_no_division_by_zero() {
    let mut net = Net::default();
    let x = net.input("x", &[2, 4]);
    let nothing = Op::Slice {
        axis: 1,
        start: 0.into(),
        end: 0.into(),
        step: 1,
    };
    let x = net.op("nothing", nothing, &[x]);
    let hidden = net.linear("hidden", x, 4);
    let hidden = net.relu(hidden);
    let y = net.linear("head", hidden, 2);
    let x = uniform(1, &[3, 2, 4], -1.0, 1.0);
    assert_eq!(run(&quantize(&net.finish(&[y]), &x), &x).shape(), [3, 0, 2]);

    let quantized = quantize(&resnet(None), &images(1, 4));
    assert_eq!(run(&quantized, &images(1, 0)).shape(), [0, 5]);
}

#[test]
fn huge_ranges_get_finite_scales() {
    let model = linear(uniform(1, &[4, 16], -1e-30, 1e-30), &[0.0; 4]);
    let extreme = uniform(2, &[32, 16], f32::MIN, f32::MAX);
    let narrow_then_wide = [1e-3, 1e6].map(|limit| uniform(3, &[16, 16], -limit, limit));
    let narrow_then_wide = joined(&narrow_then_wide);
    for x in [extreme, narrow_then_wide] {
        for range in [
            RangeMethod::MinMax,
            RangeMethod::SquaredError,
            RangeMethod::Percentile(99.99),
        ] {
            let mut options = QuantizeOptions::default();
            options.range = range;
            let quantized = try_quantize(&model, std::slice::from_ref(&x), &options).unwrap();
            assert!(
                snr(&run(&model, &x), &run(&quantized, &x)) > 38.0,
                "{range:?}"
            );
        }
    }
}

#[test]
fn infinity_or_nan_in_the_data_is_refused_with_input_and_sample() {
    // The constant keeps the batch fixed, so that the sample is in the middle of a batch.
    for fixed in [false, true] {
        let mut net = Net::default();
        let (a, b) = (net.fixed_input("a", &[4, 3]), net.fixed_input("b", &[4, 3]));
        let sum = net.add("add", a, b);
        let offset = net.constant(uniform(1, &[if fixed { 4 } else { 1 }, 3], 0.0, 1.0));
        let sum = net.add("offset", sum, offset);
        let y = net.linear("head", sum, 2);
        let model = net.finish(&[y]);
        assert_eq!(model.fixed_batch().is_some(), fixed);
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let mut values = [1.0; 24];
            values[5 * 3 + 2] = bad;
            let inputs = [tensor(&[8, 3], &[1.0; 24]), tensor(&[8, 3], &values)];
            let error = try_quantize(&model, &inputs, &QuantizeOptions::default()).unwrap_err();
            let expected = format!("holds {bad} in the input \"b\" of sample 5");
            assert!(error.to_string().contains(&expected), "{error}");
        }
    }
}

#[test]
fn a_mask_of_minus_infinity_inside_the_model_is_fine() {
    let mut net = Net::default();
    let x = net.input("x", &[4]);
    let scores = net.linear("scores", x, 4);
    let mask = net.constant(tensor(&[4], &[0.0, 0.0, f32::NEG_INFINITY, 0.0]));
    let masked = net.add("mask", scores, mask);
    let weights = net.op(
        "softmax",
        Op::Softmax {
            axis: 1,
            log: false,
        },
        &[masked],
    );
    let y = net.linear("head", weights, 3);
    let quantized = quantize_faithfully(&net.finish(&[y]), &uniform(1, &[32, 4], -1.0, 1.0), 35.0);
    assert!(quantized.summary().notices.is_empty());
}

#[test]
fn nan_in_the_weights_is_refused_and_nan_made_by_the_model_is_pointed_out() {
    let x = uniform(1, &[8, 2], -1.0, 1.0);
    let broken = linear(tensor(&[1, 2], &[1.0, f32::NAN]), &[0.0]);
    let error = try_quantize(
        &broken,
        std::slice::from_ref(&x),
        &QuantizeOptions::default(),
    );
    assert!(
        matches!(error, Err(Error::Quantize(QuantizeError::NonFiniteWeight { layer })) if layer == "linear")
    );

    let mut net = Net::default();
    let input = net.input("x", &[2]);
    let root = net.op("root", Op::Unary(qlower::qgraph::Unary::Sqrt), &[input]);
    let y = net.linear("head", root, 1);
    let notices = quantize(&net.finish(&[y]), &x).summary().notices;
    assert!(
        notices[0].starts_with("the result of \"root\" held infinity or NaN"),
        "{notices:?}"
    );
}

#[test]
fn padding_is_real_zero_whatever_the_zero_point() {
    let mut net = Net::default();
    let x = net.input("x", &[1, 2, 2]);
    let ones = tensor(&[1, 1, 3, 3], &[1.0; 9]);
    let y = net.layer("conv", Op::Conv(Conv::uniform(2, 1, 1)), x, &[ones]);
    let x = tensor(&[1, 1, 2, 2], &[-100.0, 155.0, 7.0, -2.0]);
    assert_near(&run(&quantize(&net.finish(&[y]), &x), &x), &[60.0; 4], 1e-4);
}

#[test]
fn groups_with_zero_points_follow_the_float_definition() {
    let conv = Conv {
        pad_before: vec![1, 0],
        pad_after: vec![0, 2],
        groups: 2,
        ..Conv::uniform(2, 2, 0)
    };
    let mut net = Net::default();
    let x = net.input("x", &[4, 7, 6]);
    let x = net.random_layer("grouped", Op::Conv(conv), x, &[6, 2, 3, 3]);
    let y = net.conv("head", x, 2);
    quantize_faithfully(
        &net.finish(&[y]),
        &uniform(1, &[8, 4, 7, 6], -3.0, 1.0),
        35.0,
    );
}

#[test]
fn ceil_mode_keeps_the_last_partial_window() {
    let pool = Pool {
        ceil_mode: true,
        ..Pool::uniform(1, 2, 2, 0)
    };
    let average = Op::AvgPool {
        pool: pool.clone(),
        count_include_pad: true,
    };
    for (op, expected) in [
        (average, [-0.5, 3.5, 5.0]),
        (Op::MaxPool(pool), [1.0, 4.0, 5.0]),
    ] {
        let mut net = Net::default();
        let x = net.input("x", &[1, 5]);
        let (copy, one) = (
            Op::Conv(Conv::uniform(1, 1, 0)),
            [tensor(&[1, 1, 1], &[1.0])],
        );
        let x = net.layer("before", copy.clone(), x, &one);
        let x = net.op("pool", op, &[x]);
        let y = net.layer("after", copy, x, &one);
        let x = tensor(&[1, 1, 5], &[-2.0, 1.0, 3.0, 4.0, 5.0]);
        let quantized = quantize(&net.finish(&[y]), &x);
        assert_eq!(quantized.summary().float_layers, []);
        assert_near(&run(&quantized, &x), &expected, 0.04);
    }
}

#[test]
fn nothing_stays_float_in_silence() {
    let mut net = Net::default();
    let x = net.input("x", &[4, 4]);
    let weight = net.mean(x, &[0], false);
    let hidden = net.linear("hidden", x, 4);
    let scores = net.op("computed", Op::Linear, &[hidden, weight]);
    let ratio = net.op("ratio", Op::Binary(Binary::Div), &[scores, x]);
    let y = net.linear("head", ratio, 4);
    let summary = quantize(&net.finish(&[y]), &uniform(1, &[8, 4, 4], 1.0, 2.0)).summary();
    let names: Vec<_> = summary
        .float_layers
        .iter()
        .map(|layer| &layer.name)
        .collect();
    assert_eq!(names, ["mean", "computed", "ratio"]);
    let computed = &summary.float_layers[1];
    assert_eq!((computed.op.as_str(), computed.macs), ("linear", 64));
    assert!(computed.reason.contains("computed at run time") && !computed.by_design);
    assert_eq!((summary.macs, summary.integer_mac_share), (192, 2.0 / 3.0));
}

#[test]
fn a_layer_too_deep_for_int32_is_right_and_named() {
    let depth = 70_000;
    let model = linear(tensor(&[1, depth], &vec![1.0; depth]), &[0.0]);
    let x = tensor(&[1, depth], &vec![1.0; depth]);
    let quantized = quantize(&model, &x);
    assert_near(&run(&quantized, &x), &[70_000.0], 1.0);
    assert!(
        quantized.summary().float_layers[0]
            .reason
            .contains("overflow")
    );
}
