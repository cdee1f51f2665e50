//! Channels that have faded, and features whose means are far larger than their spreads.

use qlower::qgraph::{Binary, Conv, Op, Unary, ValueId};
use qlower::{Model, QuantizeOptions, SessionOptions, Tensor};

use crate::support::*;

const CHANNELS: usize = 16;

/// The search is off, so that it cannot cover for calibration.
fn options(equalize: bool) -> QuantizeOptions {
    let mut options = QuantizeOptions::default();
    (options.search, options.equalize) = (false, equalize);
    options
}

fn decibels(model: &Model, quantized: &Model, inputs: &[Tensor]) -> f64 {
    let run = |model: &Model| {
        let session = model.session(&SessionOptions::default()).unwrap();
        session.run(inputs).unwrap().remove(0)
    };
    snr(&run(model), &run(quantized))
}

/// What is left of the weights and biases in the channels that have faded.
#[derive(Clone, Copy, Debug)]
struct Fading {
    channels: usize,
    /// A layer's weights and bias, the same of the depthwise layer after it, and the head's weights.
    left: [f32; 5],
}

fn faded(fading: Fading, is_gated: bool) -> Model {
    let left = |part: usize, channel: usize| match channel < fading.channels {
        true => fading.left[part],
        false => 1.0,
    };
    let random = |seed, shape: &[usize]| uniform(seed, shape, -0.5, 0.5);
    let pointwise = || Op::Conv(Conv::uniform(2, 1, 0));
    let mut net = Net::default();
    let x = net.input("x", &[3, 8, 8]);
    let x = net.conv("stem", x, CHANNELS);
    let x = net.op("gelu", Op::Unary(Unary::Gelu), &[x]);
    let parameters = [
        scaled(&random(1, &[CHANNELS, CHANNELS, 1, 1]), |at| {
            left(0, at / CHANNELS)
        }),
        scaled(&random(2, &[CHANNELS]), |at| left(1, at)),
    ];
    let x = net.layer("pointwise", pointwise(), x, &parameters);
    let parameters = [
        scaled(&random(3, &[CHANNELS, 1, 3, 3]), |at| left(2, at / 9)),
        scaled(&random(4, &[CHANNELS]), |at| left(3, at)),
    ];
    let depthwise = Conv {
        groups: CHANNELS,
        ..Conv::uniform(2, 1, 1)
    };
    let mut x = net.layer("depthwise", Op::Conv(depthwise), x, &parameters);
    if is_gated {
        let squeezed = net.mean(x, &[2, 3], true);
        let gate = net.random_layer("excite", pointwise(), squeezed, &[CHANNELS, CHANNELS, 1, 1]);
        let gate = net.op("gate", Op::Unary(Unary::Hardsigmoid), &[gate]);
        x = net.op("gated", Op::Binary(Binary::Mul), &[x, gate]);
    }
    let weight = scaled(&random(5, &[4, CHANNELS, 1, 1]), |at| {
        left(4, at % CHANNELS)
    });
    let y = net.layer("head", pointwise(), x, &[weight]);
    net.finish(&[y])
}

#[test]
fn equalization_costs_nothing_where_channels_have_faded() {
    let kinds = [
        [1e-12, 1e-8, 1e-8, 1e-3, 1e-5],
        // The bias is alive, so a constant goes on, which a gate then varies.
        [1e-12, 1e-6, 1e-3, 1.0, 1.0],
        [1e-4, 1.0, 1e-4, 1e-4, 1e-4],
        [1e-30, 1e-30, 1e-8, 1e-30, 1e-30],
    ];
    for (left, channels) in kinds.into_iter().flat_map(|left| [(left, 3), (left, 10)]) {
        for is_gated in [false, true] {
            let fading = Fading { channels, left };
            let model = faded(fading, is_gated);
            let [with, without] = [true, false].map(|equalize| {
                let quantized = try_quantize(&model, &[images(1, 32)], &options(equalize));
                decibels(&model, &quantized.unwrap(), &[images(2, 32)])
            });
            assert!(
                with > 25.0 && with > without - 1.0,
                "{fading:?}, gated {is_gated}: {with} dB, and {without} without"
            );
        }
    }
}

/// The mean and the spread of a year, a temperature, a price and a ratio.
const FEATURES: [(f32, f32); 4] = [(2010.0, 8.0), (37.5, 0.2), (1700.0, 600.0), (0.0, 0.01)];

/// Features along axis 1 or the last, in samples of this shape.
fn features(seed: u64, shape: &[usize], axis: usize, remoteness: f32) -> Tensor {
    let x = uniform(seed, &[&[64], shape].concat(), -1.7, 1.7);
    let stride: usize = x.shape()[axis + 1..].iter().product();
    let values = floats(&x).iter().enumerate().map(|(at, x)| {
        let (mean, spread) = FEATURES[at / stride % FEATURES.len()];
        remoteness * mean + spread * x
    });
    Tensor::new(x.shape(), values.collect()).unwrap()
}

/// A layer that has learned to standardize the features, which follow `others` ordinary channels.
fn standardizing(net: &mut Net, op: Op, x: ValueId, shape: &[usize], remoteness: f32) -> ValueId {
    let (inputs, taps) = (shape[1], shape[2..].iter().product::<usize>());
    let feature = |at: usize| {
        let index = (at / taps % inputs + FEATURES.len()).checked_sub(inputs);
        index.map_or((0.0, 1.0), |index| FEATURES[index])
    };
    let weight = scaled(&uniform(7, shape, -0.5, 0.5), |at| 1.0 / feature(at).1);
    let bias = floats(&weight).chunks(inputs * taps).map(|row| {
        let terms = row.iter().enumerate();
        -terms
            .map(|(at, weight)| weight * remoteness * feature(at).0)
            .sum::<f32>()
    });
    let bias = Tensor::new([shape[0]], bias.collect()).unwrap();
    net.layer("first", op, x, &[weight, bias])
}

/// Models that read the features alone, by token, through a convolution, and beside an image's.
fn with_offsets(remoteness: f32, seed: u64) -> Vec<(Model, Vec<Tensor>)> {
    let conv = Op::Conv(Conv::uniform(1, 1, 0));
    let kinds: [(&[usize], usize, Op, &[usize]); 5] = [
        (&[4], 1, Op::Linear, &[32, 4]),
        (&[4], 1, Op::Linear, &[1100, 4]),
        (&[6, 4], 2, Op::Linear, &[32, 4]),
        (&[4, 10], 1, conv, &[8, 4, 3]),
        (&[4], 1, Op::Linear, &[32, 12]),
    ];
    let build = |(sample, axis, op, weight): (&[usize], usize, Op, &[usize])| {
        let mut net = Net::default();
        let mut x = net.input("features", sample);
        let mut data = vec![features(seed, sample, axis, remoteness)];
        if weight[1] > FEATURES.len() {
            let image = net.input("image", &[3, 8, 8]);
            let image = net.conv("stem", image, weight[1] - FEATURES.len());
            let image = net.relu(image);
            let image = net.mean(image, &[2, 3], false);
            x = net.op("cat", Op::Concat { axis: 1 }, &[image, x]);
            data.push(images(seed + 1, 64));
        }
        let x = standardizing(&mut net, op, x, weight, remoteness);
        let x = net.relu(x);
        let y = net.linear("head", x, 4);
        (net.finish(&[y]), data)
    };
    kinds.into_iter().map(build).collect()
}

#[test]
fn features_with_large_means_are_centred() {
    for remoteness in [0.0, 1.0, 100.0] {
        let cases = with_offsets(remoteness, 1).into_iter();
        for ((model, data), (_, other)) in cases.zip(with_offsets(remoteness, 3)) {
            let quantized = try_quantize(&model, &data, &options(true)).unwrap();
            assert_eq!(quantized.summary().integer_mac_share, 1.0);
            let decibels = decibels(&model, &quantized, &other);
            assert!(decibels > 32.0, "{decibels} dB\n{}", quantized.graph());
        }
    }
}

#[test]
fn without_data_the_weights_tell_of_such_features() {
    for remoteness in [0.0, 0.1, 1.0, 100.0] {
        for (model, data) in with_offsets(remoteness, 1) {
            let quantized = model.quantize_dynamic(&options(true)).unwrap();
            let decibels = decibels(&model, &quantized, &data);
            assert!(decibels > 30.0, "{decibels} dB\n{}", quantized.graph());
            let summary = quantized.summary();
            if remoteness != 1.0 {
                assert_eq!(summary.integer_mac_share < 1.0, remoteness > 1.0);
            }
            assert_eq!(summary.integer_mac_share < 1.0, !summary.notices.is_empty());
        }
    }
}
