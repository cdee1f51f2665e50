//! The methods that lessen the noise: each must help where it should, and keep the function.

use qlower::qgraph::{Binary, Clamp, Conv, Op, ValueId};
use qlower::{Effort, Model, QuantizeOptions, Tensor};

use crate::support::*;

const CHANNELS: usize = 8;

/// Builds a network in which a value's channels can be given gains that its readers undo.
struct Skewed {
    net: Net,
    /// The ratio of the largest gain to the smallest.
    spread: f32,
    seed: u64,
}

/// A value, with the gain of each of its channels.
type Flow = (ValueId, Vec<f32>);

impl Skewed {
    fn new(spread: f32) -> (Self, Flow) {
        let mut net = Net::default();
        let x = net.input("x", &[3, 8, 8]);
        let seed = 0;
        (Self { net, spread, seed }, (x, vec![1.0; 3]))
    }

    /// None is above 1, so that ReLU6 cuts no more than it did.
    fn gains(&mut self) -> Vec<f32> {
        self.seed += 1;
        let step = |channel| (channel + 3 * self.seed as usize) % CHANNELS;
        let gain = |channel| {
            self.spread
                .powf(-(step(channel) as f32) / (CHANNELS - 1) as f32)
        };
        (0..CHANNELS).map(gain).collect()
    }

    fn layer(&mut self, op: Op, (x, from): &Flow, shape: &[usize], to: &[f32]) -> Flow {
        self.seed += 2;
        let (depth, taps) = (
            shape[1..].iter().product::<usize>(),
            shape[2..].iter().product::<usize>(),
        );
        let limit = (3.0 / depth as f32).sqrt();
        let input = |at: usize| {
            if shape[1] == 1 {
                at / depth
            } else {
                at % depth / taps
            }
        };
        let weight = uniform(self.seed, shape, -limit, limit);
        let weight = scaled(&weight, |at| to[at / depth] / from[input(at)]);
        let bias = scaled(&uniform(self.seed + 1, &shape[..1], 0.0, 0.3), |at| to[at]);
        (
            self.net.layer("layer", op, *x, &[weight, bias]),
            to.to_vec(),
        )
    }

    fn conv(&mut self, x: &Flow, groups: usize, to: &[f32]) -> Flow {
        let op = Op::Conv(Conv {
            groups,
            ..Conv::uniform(2, 1, 1)
        });
        self.layer(op, x, &[to.len(), x.1.len() / groups, 3, 3], to)
    }

    fn clamped(&mut self, x: &Flow, groups: usize, clamp: Clamp) -> Flow {
        let gains = self.gains();
        let (y, gains) = self.conv(x, groups, &gains);
        (self.net.op("clamp", Op::Clamp(clamp), &[y]), gains)
    }

    fn finish(mut self, (x, gains): Flow) -> Model {
        let flat = vec![
            qlower::qgraph::Dim::symbol("batch"),
            (gains.len() * 4).into(),
        ];
        let x = self
            .net
            .op("average", Op::AdaptiveAvgPool { size: vec![2, 2] }, &[x]);
        let x = self.net.op("flatten", Op::Reshape { shape: flat }, &[x]);
        let gains: Vec<f32> = gains.iter().flat_map(|&gain| [gain; 4]).collect();
        let (y, _) = self.layer(
            Op::Linear,
            &(x, gains.clone()),
            &[10, gains.len()],
            &[1.0; 10],
        );
        self.net.finish(&[y])
    }
}

fn residual(spread: f32) -> Model {
    let (mut skewed, x) = Skewed::new(spread);
    let (x, gains) = skewed.clamped(&x, 1, Clamp::RELU);
    let stream = (skewed.net.max_pool(x), gains);
    let branch = skewed.clamped(&stream, 1, Clamp::RELU);
    let branch = skewed.conv(&branch, 1, &stream.1);
    let sum = skewed.net.add("add", branch.0, stream.0);
    let sum = skewed.net.relu(sum);
    skewed.finish((sum, stream.1))
}

fn depthwise_relu6(spread: f32) -> Model {
    let (mut skewed, x) = Skewed::new(spread);
    let x = skewed.clamped(&x, 1, Clamp::RELU6);
    let x = skewed.clamped(&x, CHANNELS, Clamp::RELU6);
    let x = skewed.clamped(&x, 1, Clamp::RELU6);
    skewed.finish(x)
}

/// The image itself joins the features, so some channels of the concatenation cannot be rescaled.
fn dense_and_gated(spread: f32) -> Model {
    let (mut skewed, x) = Skewed::new(spread);
    let features = skewed.clamped(&x, 1, Clamp::RELU);
    let joined = skewed
        .net
        .op("cat", Op::Concat { axis: 1 }, &[x.0, features.0]);
    let joined = (joined, [x.1, features.1].concat());
    let (value, gains) = skewed.clamped(&joined, 1, Clamp::RELU);
    let (gate, _) = skewed.conv(&joined, 1, &[1.0; CHANNELS]);
    let gate = skewed
        .net
        .op("gate", Op::Unary(qlower::qgraph::Unary::Sigmoid), &[gate]);
    let gated = skewed
        .net
        .op("gated", Op::Binary(Binary::Mul), &[gate, value]);
    skewed.finish((gated, gains))
}

/// With no search, which would make up for a method that is missing.
fn with(change: impl FnOnce(&mut QuantizeOptions)) -> QuantizeOptions {
    let mut options = QuantizeOptions::default();
    options.search = false;
    change(&mut options);
    options
}

/// On samples that did not calibrate it.
fn decibels(model: &Model, data: impl Fn(u64) -> Tensor, options: &QuantizeOptions) -> f64 {
    let quantized = try_quantize(model, &[data(1)], options).unwrap();
    assert_eq!(quantized.summary().integer_mac_share, 1.0);
    snr(&run(model, &data(2)), &run(&quantized, &data(2)))
}

#[test]
fn channels_that_differ_a_thousandfold_cost_less_than_3_db() {
    let data = |seed| images(seed, 48);
    for (index, build) in [residual, depthwise_relu6, dense_and_gated]
        .into_iter()
        .enumerate()
    {
        let (even, skewed) = (build(1.0), build(1000.0));
        assert!(snr(&run(&even, &data(2)), &run(&skewed, &data(2))) > 100.0);
        let of_even = decibels(&even, data, &with(|_| {}));
        let of_skewed = decibels(&skewed, data, &with(|_| {}));
        let unequalized = decibels(&skewed, data, &with(|o| o.equalize = false));
        let figures = format!("model {index}: {of_even}, {of_skewed}, {unequalized}");
        assert!(of_even > 35.0 && of_skewed > of_even - 3.0, "{figures}");
        assert!(unequalized < of_even - 15.0, "{figures}");
    }
}

#[test]
fn a_relu6_that_saturates_still_cuts_at_6() {
    let bright = |seed| uniform(seed, &[48, 3, 8, 8], -20.0, 40.0);
    let model = depthwise_relu6(100.0);
    let equalized = decibels(&model, bright, &with(|_| {}));
    let plain = decibels(&model, bright, &with(|o| o.equalize = false));
    assert!(
        equalized > 30.0 && equalized > plain + 6.0,
        "{equalized}, {plain}"
    );
}

#[test]
fn raw_features_of_different_sizes_are_evened_out_before_the_first_layer() {
    let size = |at: usize| [1000.0, 1.0, 30.0, 0.5][at % 4];
    let mut net = Net::default();
    let x = net.input("x", &[16]);
    let weight = scaled(&uniform(3, &[8, 16], -1.0, 1.0), |at| 1.0 / size(at));
    let y = net.layer("linear", Op::Linear, x, &[weight]);
    let (model, data) = (net.finish(&[y]), |seed| {
        scaled(&uniform(seed, &[200, 16], -1.0, 1.0), size)
    });
    assert!(decibels(&model, data, &with(|_| {})) > 38.0);
    assert!(decibels(&model, data, &with(|o| o.equalize = false)) < 10.0);
    let float_layers = quantize(&model, &data(1)).summary().float_layers;
    assert!(matches!(&float_layers[..], [gains] if gains.by_design));
}

#[test]
fn the_outliers_of_a_layer_norm_move_into_the_weights_at_no_cost() {
    let size = |at: usize| if at.is_multiple_of(16) { 50.0 } else { 1.0 };
    let mut net = Net::default();
    let x = net.input("x", &[6, 32]);
    let parameters = [
        scaled(&uniform(3, &[32], 0.9, 1.1), size),
        uniform(4, &[32], -0.1, 0.1),
    ];
    let x = net.layer("norm", Op::LayerNorm { epsilon: 1e-5 }, x, &parameters);
    let weight = scaled(&uniform(5, &[32, 32], -1.0, 1.0), |at| 1.0 / size(at));
    let y = net.layer("linear", Op::Linear, x, &[weight]);
    let (model, data) = (net.finish(&[y]), |seed| {
        uniform(seed, &[24, 6, 32], -1.0, 1.0)
    });
    let plain = decibels(&model, data, &with(|o| o.equalize = false));
    assert!(decibels(&model, data, &with(|_| {})) > plain + 15.0);
    assert_eq!(quantize(&model, &data(1)).summary().float_layers.len(), 1);
}

#[test]
fn a_corrected_bias_removes_the_mean_error_of_the_weights() {
    // Means of both signs, which errors that merely add up to nothing cannot cancel. The spread is too
    // wide for them to be taken away before the layer.
    let data = |seed| {
        let noise = uniform(seed, &[64, 64], -0.3, 0.3);
        let values = floats(&noise)
            .iter()
            .enumerate()
            .map(|(at, x)| x + [1.0, -1.0][at % 2]);
        Tensor::new([64, 64], values.collect()).unwrap()
    };
    let mut net = Net::default();
    let x = net.input("x", &[64]);
    let y = net.linear("linear", x, 32);
    let model = net.finish(&[y]);
    let plain = decibels(&model, data, &with(|o| o.bias_correction = false));
    let corrected = decibels(&model, data, &with(|_| {}));
    assert!(corrected > plain + 3.0, "{corrected}, {plain}");
}

/// Channels and neighbouring pixels that vary together, as in a photograph.
fn related(seed: u64) -> Tensor {
    let causes = uniform(seed, &[32, 4], -1.0, 1.0);
    let patterns = uniform(9, &[4, 16 * 36], -1.0, 1.0);
    let pixel = |at: usize| {
        let (sample, place) = (at / (16 * 36), at % (16 * 36));
        let parts = (0..4)
            .map(|k| floats(&causes)[sample * 4 + k] * floats(&patterns)[k * 16 * 36 + place / 36]);
        parts.sum::<f32>()
    };
    Tensor::new([32, 16, 6, 6], (0..32 * 16 * 36).map(pixel).collect()).unwrap()
}

#[test]
fn high_effort_cancels_errors_where_inputs_are_related() {
    let dilated = Conv {
        dilation: vec![2, 1],
        pad_after: vec![0, 2],
        ..Conv::uniform(2, 2, 1)
    };
    let grouped = Conv {
        groups: 2,
        ..Conv::uniform(2, 1, 1)
    };
    for conv in [Conv::uniform(2, 1, 0), dilated, grouped] {
        let mut net = Net::default();
        let x = net.input("x", &[16, 6, 6]);
        // One large weight in each filter makes the others' grid coarse.
        let (inputs, name) = (16 / conv.groups, format!("{conv:?}"));
        let weight = uniform(3, &[8, inputs, 3, 2], -1.0, 1.0);
        let weight = scaled(
            &weight,
            |at| if at % (inputs * 6) == 0 { 40.0 } else { 1.0 },
        );
        let y = net.layer("conv", Op::Conv(conv), x, &[weight]);
        let model = net.finish(&[y]);
        let of = |effort| {
            decibels(
                &model,
                related,
                &with(|o| (o.effort, o.equalize) = (effort, false)),
            )
        };
        let (normal, high) = (of(Effort::Normal), of(Effort::High));
        assert!(high > normal + 1.0, "{name}: {high}, {normal}");
    }
}

#[test]
fn the_summary_has_the_measured_ratio_and_warns_if_it_is_poor() {
    let (model, x) = (residual(1000.0), images(1, 40));
    for (equalize, poor) in [(true, false), (false, true)] {
        let options = with(|o| o.equalize = equalize);
        let quantized = try_quantize(&model, std::slice::from_ref(&x), &options).unwrap();
        let summary = Model::from_graph(quantized.graph().clone())
            .unwrap()
            .summary();
        let measured = snr(&run(&model, &x), &run(&quantized, &x));
        assert!((summary.sqnr_db.unwrap() - measured).abs() < 0.01);
        assert_eq!(
            (summary.warning().is_some(), summary.options),
            (poor, Some(options))
        );
    }
}

#[test]
fn the_last_bias_takes_up_the_drift_of_the_whole_model() {
    let (model, x) = (residual(1.0), images(1, 32));
    let drift = |options: &QuantizeOptions| {
        let quantized = try_quantize(&model, std::slice::from_ref(&x), options).unwrap();
        let (expected, actual) = (run(&model, &x), run(&quantized, &x));
        let errors = || {
            floats(&expected)
                .iter()
                .zip(floats(&actual))
                .map(|(a, b)| a - b)
        };
        let mean = |class| errors().skip(class).step_by(10).sum::<f32>().abs() / 32.0;
        (0..10).map(mean).fold(0.0, f32::max)
    };
    assert!(drift(&with(|_| {})) < drift(&with(|o| o.bias_correction = false)) / 20.0);
}
