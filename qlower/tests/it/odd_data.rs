//! Calibration data with outliers, values that are not finite, and inputs that never vary.

use std::ops::ControlFlow;

use qlower::data::Dataset;
use qlower::qgraph::{Binary, Compare, Op, ValueId};
use qlower::{
    Error, Model, Pass, QuantizeError, QuantizeOptions, SessionOptions, Statistics, Tensor,
};

use crate::support::*;

const FEATURES: usize = 16;

/// Two layers, wide enough that their weights have 8 bits whatever scales their inputs get.
fn layers(net: &mut Net, x: ValueId) -> ValueId {
    let x = net.linear("first", x, 256);
    let x = net.relu(x);
    net.linear("head", x, 16)
}

fn perceptron() -> Model {
    let mut net = Net::default();
    let x = net.input("x", &[FEATURES]);
    let y = layers(&mut net, x);
    net.finish(&[y])
}

fn table(seed: u64) -> Tensor {
    uniform(seed, &[60, FEATURES], -2.0, 2.0)
}

/// Attention over four tokens, with a mask that is added to the scores.
fn attention() -> Model {
    let mut net = Net::default();
    let (x, mask) = (net.input("x", &[4, FEATURES]), net.input("mask", &[4, 4]));
    let x = net.linear("embed", x, 32);
    let normed = net.op("norm", Op::LayerNorm { epsilon: 1e-5 }, &[x]);
    let [query, key] = ["query", "key"].map(|name| net.linear(name, normed, 4));
    let axes = vec![0, 2, 1];
    let key = net.op("transpose", Op::Permute { axes }, &[key]);
    let scores = net.op("scores", Op::MatMul, &[query, key]);
    let scores = net.add("masked", scores, mask);
    let (axis, log) = (2, false);
    let weights = net.op("softmax", Op::Softmax { axis, log }, &[scores]);
    let context = net.op("context", Op::MatMul, &[weights, normed]);
    let x = net.add("residual", x, context);
    let y = layers(&mut net, x);
    net.finish(&[y])
}

/// Every third sample has `hidden` for its last token.
fn tokens(seed: u64, hidden: f32) -> [Tensor; 2] {
    let mask = (0..60 * 16).map(|at| {
        if at / 16 % 3 == 0 && at % 4 == 3 {
            hidden
        } else {
            0.0
        }
    });
    let mask = Tensor::new([60, 4, 4], mask.collect()).unwrap();
    [uniform(seed, &[60, 4, FEATURES], -2.0, 2.0), mask]
}

/// With `value` in one place of each of these samples.
fn spoiled(x: &Tensor, samples: &[usize], value: f32) -> Tensor {
    let (mut values, length) = (floats(x).to_vec(), x.len() / x.shape()[0]);
    for sample in samples {
        values[sample * length + (7 * sample + 5) % length] = value;
    }
    tensor(x.shape(), &values)
}

/// The search is off, so that it cannot cover for calibration.
fn options() -> QuantizeOptions {
    QuantizeOptions::from_toml("search = false").unwrap()
}

fn calibrated(model: &Model, inputs: &[Tensor]) -> Model {
    let quantized = try_quantize(model, inputs, &options()).unwrap();
    assert_eq!(quantized.summary().integer_mac_share, 1.0);
    quantized
}

#[track_caller]
fn assert_follows(model: &Model, quantized: &Model, inputs: &[Tensor], least: f64) {
    let run = |model: &Model| {
        let session = model.session(&SessionOptions::default()).unwrap();
        session.run(inputs).unwrap().remove(0)
    };
    let decibels = snr(&run(model), &run(quantized));
    assert!(decibels > least, "{decibels} dB\n{}", quantized.graph());
}

#[track_caller]
fn assert_unremarkable(quantized: &Model) {
    let summary = quantized.summary();
    assert_eq!((summary.warning(), summary.notices), (None, Vec::new()));
}

#[test]
fn sentinels_are_left_out_and_named() {
    let cases = [
        (perceptron(), vec![table(1)], vec![table(2)]),
        (resnet(None), vec![images(1, 60)], vec![images(2, 60)]),
        (attention(), tokens(1, -1e9).into(), tokens(2, -1e9).into()),
    ];
    for (model, clean, other) in cases {
        for (samples, value) in [
            (&[50][..], -9999.0),
            (&[50], f32::MIN),
            (&[0, 7, 31, 32, 59], 999.0),
        ] {
            let mut data = clean.clone();
            data[0] = spoiled(&data[0], samples, value);
            let quantized = calibrated(&model, &data);
            assert_follows(&model, &quantized, &other, 35.0);
            let warning = quantized.summary().warning().unwrap();
            assert_eq!(warning.matches(" in the input ").count(), samples.len());
            let is_named = |sample| warning.contains(&format!("sample {sample} ("));
            assert!(samples.iter().all(is_named), "{warning}");
        }
    }
}

#[test]
fn outliers_have_no_part_in_the_file() {
    let model = resnet(None);
    let with = |[first, second]: [f32; 2]| {
        let data = spoiled(&spoiled(&images(1, 40), &[3], first), &[9], second);
        file(&calibrated(&model, &[data]))
    };
    assert!(with([-9999.0, 1e30]) == with([1e8, -999.0]));
}

#[test]
fn outliers_are_found_alike_in_any_order_and_shards() {
    let (model, x) = (perceptron(), spoiled(&table(1), &[3, 40], -9999.0));
    let shards = [rows(&x, (4..60).rev()), rows(&x, [3]), rows(&x, 0..3)];
    let mut measure = |pass: &Pass| {
        let pass = Pass::from_bytes(&pass.to_bytes()?)?;
        let mut merged: Option<Statistics> = None;
        for shard in &shards {
            let data = Dataset::from_tensors(vec![shard.clone()], pass.graph())?;
            let progress = &mut |_: &_| ControlFlow::Continue(());
            let seen = qlower::measure_shard(&pass, &data, &SessionOptions::default(), progress)?;
            let seen = Statistics::from_bytes(&seen.to_bytes()?)?;
            match &mut merged {
                Some(merged) => merged.merge(&seen)?,
                None => merged = Some(seen),
            }
        }
        Ok(merged.unwrap())
    };
    let progress = &mut |_: &_| ControlFlow::Continue(());
    let sharded = model.quantize_sharded(&mut measure, &options(), progress);
    assert!(file(&sharded.unwrap()) == file(&calibrated(&model, &[x])));
}

#[test]
fn large_samples_are_never_clipped() {
    let model = perceptron();
    // One that stands out, a tail that thins by degrees, and two kinds of sample.
    let gains: [fn(usize) -> f32; 3] = [
        |sample| if sample == 9 { 1000.0 } else { 1.0 },
        |sample| 60.0 / (sample + 1) as f32,
        |sample| if sample % 5 < 2 { 1000.0 } else { 1.0 },
    ];
    for gain in gains {
        let quantized = calibrated(&model, &[scaled(&table(1), |at| gain(at / FEATURES))]);
        for size in [1.0, 1e4] {
            assert_follows(&model, &quantized, &[scaled(&table(2), |_| size)], 35.0);
        }
    }
}

#[test]
fn sentinels_in_many_samples_are_pointed_out_and_do_no_harm() {
    let samples = Vec::from_iter((0..60).filter(|sample| sample % 5 < 3));
    let model = perceptron();
    let quantized = calibrated(&model, &[spoiled(&table(1), &samples, -9999.0)]);
    assert_follows(&model, &quantized, &[table(2)], 35.0);
    assert!(quantized.summary().notices[0].contains("times as large as others"));
}

#[test]
fn a_rare_large_feature_with_small_weights_is_no_outlier() {
    let mut net = Net::default();
    let x = net.input("x", &[FEATURES]);
    let units = (0..FEATURES).map(|feature| if feature == 5 { 1e-5 } else { 1.0 });
    let units = Vec::from_iter(units);
    let weight = scaled(&uniform(3, &[8, FEATURES], -1.0, 1.0), |at| {
        units[at % FEATURES]
    });
    let y = net.layer("linear", Op::Linear, x, &[weight]);
    let (model, data) = (net.finish(&[y]), |seed| {
        spoiled(&table(seed), &[0, 16], 1e5)
    });
    let quantized = calibrated(&model, &[data(1)]);
    assert_unremarkable(&quantized);
    assert_follows(&model, &quantized, &[rows(&data(2), [0, 16])], 35.0);
}

#[test]
fn missing_values_that_the_model_fills_in_are_accepted() {
    for missing in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -9999.0] {
        let mut net = Net::default();
        let x = net.input("x", &[FEATURES]);
        let [marker, fill] = [missing, 0.5].map(|value| net.constant(Tensor::scalar(value)));
        let is_missing = match missing.is_nan() {
            true => net.op("is_nan", Op::Compare(Compare::NotEqual), &[x, x]),
            false => net.op("is_marker", Op::Compare(Compare::Equal), &[x, marker]),
        };
        let x = net.op("filled", Op::Where, &[is_missing, fill, x]);
        let y = layers(&mut net, x);
        let model = net.finish(&[y]);
        let data = |seed| [spoiled(&table(seed), &[2, 30], missing)];
        let quantized = calibrated(&model, &data(1));
        assert_unremarkable(&quantized);
        assert_follows(&model, &quantized, &data(2), 35.0);
    }
}

#[test]
fn a_mask_may_hold_minus_infinity_but_hides_no_nan() {
    let model = attention();
    for hidden in [f32::NEG_INFINITY, f32::MIN, 0.0] {
        let quantized = calibrated(&model, &tokens(1, hidden));
        assert_unremarkable(&quantized);
        assert_follows(&model, &quantized, &tokens(2, f32::NEG_INFINITY), 33.0);
    }
    for spoiled_input in 0..2 {
        let mut data = tokens(1, f32::NEG_INFINITY);
        data[spoiled_input] = spoiled(&data[spoiled_input], &[21], f32::NAN);
        let error = try_quantize(&model, &data, &options()).unwrap_err();
        let name = ["x", "mask"][spoiled_input];
        assert!(
            matches!(&error, Error::Quantize(QuantizeError::NonFiniteSample { input, index: 21, .. }) if input == name),
            "{error}"
        );
    }
}

#[test]
fn infinity_is_refused_at_a_layer_and_at_an_output() {
    for reaches_layer in [true, false] {
        let mut net = Net::default();
        let (x, z) = (net.input("x", &[FEATURES]), net.input("z", &[FEATURES]));
        let y = net.linear("linear", x, FEATURES);
        // This makes the layer's infinities finite again.
        let y = net.op("tanh", Op::Unary(qlower::qgraph::Unary::Tanh), &[y]);
        let y = net.add("add", y, z);
        let mut data = [table(1), table(2)];
        let spoiled_input = usize::from(!reaches_layer);
        data[spoiled_input] = spoiled(&table(3), &[8], f32::INFINITY);
        let error = try_quantize(&net.finish(&[y]), &data, &options()).unwrap_err();
        assert!(matches!(
            error,
            Error::Quantize(QuantizeError::NonFiniteSample { index: 8, .. })
        ));
    }
}

/// `join` makes what is added to a hidden layer from the input "state".
fn stateful(join: impl Fn(&mut Net, ValueId) -> ValueId) -> Model {
    let mut net = Net::default();
    let (x, state) = (net.input("x", &[FEATURES]), net.input("state", &[FEATURES]));
    let (x, state) = (net.linear("input", x, FEATURES), join(&mut net, state));
    let x = net.relu(x);
    let x = net.add("add", x, state);
    let y = layers(&mut net, x);
    net.finish(&[y])
}

#[test]
fn an_input_that_never_varied_is_named_and_not_clipped() {
    let direct = stateful(|_, state| state);
    let through_layer = stateful(|net, state| net.linear("recurrent", state, FEATURES));
    let all = |value| tensor(&[60, FEATURES], &[value; 60 * FEATURES]);
    for model in [direct, through_layer] {
        for (state, what) in [
            (all(0.0), "zero"),
            (all(0.25), "0.25"),
            (rows(&table(3), [0; 60]), "the same"),
        ] {
            let quantized = calibrated(&model, &[table(1), state]);
            let real = [table(2), scaled(&table(3), |_| 10.0)];
            assert_follows(&model, &quantized, &real, 35.0);
            let notices = quantized.summary().notices;
            let start = format!("the input \"state\" was {what} for every sample");
            assert!(
                matches!(&notices[..], [only] if only.starts_with(&start)),
                "{notices:?}"
            );
        }
    }
}

#[test]
fn a_hidden_value_that_never_varied_is_named_and_not_clipped() {
    for floor in [0.0, 0.5] {
        let model = stateful(|net, state| {
            let [threshold, floor] = [5.0, floor].map(|value| net.constant(Tensor::scalar(value)));
            let excess = net.op("shifted", Op::Binary(Binary::Sub), &[state, threshold]);
            net.op("excess", Op::Binary(Binary::Max), &[excess, floor])
        });
        let quantized = calibrated(&model, &[table(1), table(2)]);
        let real = [table(3), scaled(&table(4), |_| 10.0)];
        assert_follows(&model, &quantized, &real, 35.0);
        assert!(quantized.summary().notices[0].starts_with("the result of \"excess\" was"));
    }
}
