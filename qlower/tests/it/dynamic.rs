//! Quantizing with no data, and the choices made for transformers.

use qlower::qgraph::{Binary, Conv, Dim, Dynamic, Op, RangeRule, Scope, Unary, ValueId};
use qlower::{DType, Error, Model, QuantizeOptions, SessionOptions, Tensor};

use crate::support::*;

const WIDTH: usize = 32;
const TOKENS: usize = 8;

fn dynamic(model: &Model) -> Model {
    model.quantize_dynamic(&QuantizeOptions::default()).unwrap()
}

/// How a layer's input is scaled at run time, unless it is static.
fn scaling_of(model: &Model, layer: &str) -> Option<Dynamic> {
    let graph = model.graph();
    let node = graph.producer(graph.find(layer).unwrap()).unwrap();
    let Op::Integer(integer) = &node.op else {
        panic!("{layer} is in float\n{graph}");
    };
    integer.dynamic
}

/// The scope and zero point of that.
fn input_of(model: &Model, layer: &str) -> Option<(Scope, u8)> {
    scaling_of(model, layer).map(|dynamic| match dynamic.rule {
        RangeRule::Fixed { zero_point } => (dynamic.scope, zero_point),
        rule => panic!("{layer} has the rule {rule:?}"),
    })
}

fn precisions(model: &Model) -> Vec<String> {
    let layers = model.summary().layers.into_iter();
    layers.filter_map(|layer| layer.precision).collect()
}

fn mobile() -> Model {
    let mut net = Net::default();
    let x = net.input("x", &[3, 8, 8]);
    let x = net.conv("stem", x, 8);
    let x = net.relu(x);
    let x = net.max_pool(x);
    let depthwise = Op::Conv(Conv {
        groups: 8,
        ..Conv::uniform(2, 1, 1)
    });
    let x = net.random_layer("depthwise", depthwise, x, &[8, 1, 3, 3]);
    let x = net.op("silu", Op::Unary(Unary::Silu), &[x]);
    let x = net.conv("project", x, 8);
    let x = net.mean(x, &[2, 3], false);
    let y = net.linear("head", x, 5);
    net.finish(&[y])
}

#[test]
fn every_kind_of_layer_is_quantized_without_data() {
    let (model, x) = (mobile(), scaled(&images(1, 8), |_| 4.0));
    let quantized = dynamic(&model);
    assert_eq!(quantized.summary().integer_mac_share, 1.0);
    assert_eq!(
        precisions(&quantized),
        [
            "a16w16 by sample",
            "a16w16 by channel",
            "a16w16 by sample",
            "a16w16 by row"
        ]
    );
    let snr = snr(&run(&model, &x), &run(&quantized, &x));
    assert!(snr > 35.0, "{snr} dB");
    let again = quantized.quantize_dynamic(&QuantizeOptions::default());
    assert!(matches!(again, Err(Error::AlreadyLowered)));
}

#[test]
fn large_layers_have_8_bits_but_for_signals_and_the_head() {
    let mut net = Net::default();
    let x = net.input("x", &[64, 4, 4]);
    let x = net.conv("spatial", x, 64);
    let x = net.random_layer(
        "pointwise",
        Op::Conv(Conv::uniform(2, 1, 0)),
        x,
        &[64, 64, 1, 1],
    );
    let x = net.mean(x, &[3], false);
    let x = net.random_layer("signal", Op::Conv(Conv::uniform(1, 1, 1)), x, &[64, 64, 3]);
    let x = net.mean(x, &[2], false);
    let x = net.linear("hidden", x, 64);
    let y = net.linear("head", x, 64);
    assert_eq!(
        precisions(&dynamic(&net.finish(&[y]))),
        [
            "a8w8 by sample",
            "a8w8 by pixel",
            "a16w8 by sample",
            "a8w8 by row",
            "a16w8 by row"
        ]
    );
}

#[test]
fn a_result_does_not_depend_on_the_rest_of_its_batch() {
    let quantized = dynamic(&mobile());
    let (faint, loud) = (images(1, 1), scaled(&images(2, 1), |_| 1000.0));
    let together = run(&quantized, &joined(&[faint.clone(), loud.clone()]));
    let apart = joined(&[run(&quantized, &faint), run(&quantized, &loud)]);
    assert_eq!(floats(&together), floats(&apart));
}

#[test]
fn the_zero_point_is_zero_only_where_nothing_can_be_negative() {
    type Step = fn(&mut Net, ValueId, ValueId) -> ValueId;
    fn pad(net: &mut Net, x: ValueId, value: f32) -> ValueId {
        let (before, after) = (vec![0, 4], vec![0, 0]);
        let op = Op::Pad {
            before,
            after,
            value,
        };
        net.op("pad", op, &[x])
    }
    let cases: [(Step, u8); 6] = [
        (|net, positive, _| net.add("sum", positive, positive), 0),
        (|net, positive, _| pad(net, positive, 1.0), 0),
        (|net, positive, _| pad(net, positive, -1.0), 128),
        (|net, positive, x| net.add("sum", positive, x), 128),
        (
            |net, positive, x| net.op("product", Op::Binary(Binary::Mul), &[positive, x]),
            128,
        ),
        (
            |net, positive, x| net.op("cat", Op::Concat { axis: 1 }, &[positive, x]),
            128,
        ),
    ];
    for (step, zero_point) in cases {
        let mut net = Net::default();
        let x = net.input("x", &[64]);
        let positive = net.relu(x);
        let x = step(&mut net, positive, x);
        let x = net.linear("layer", x, 64);
        let y = net.linear("head", x, 8);
        let (model, x) = (net.finish(&[y]), uniform(1, &[8, 64], -1.0, 1.0));
        let quantized = dynamic(&model);
        assert_eq!(
            input_of(&quantized, "layer"),
            Some((Scope::Row, zero_point))
        );
        assert!(snr(&run(&model, &x), &run(&quantized, &x)) > 35.0);
    }
}

/// Tokens 0 to 63 and a mask in; an embedding, masked attention and a feed-forward block.
fn encoder() -> Model {
    let mut net = Net::default();
    let shape = vec![Dim::symbol("batch"), TOKENS.into()];
    let ids = net.0.add_input("ids", DType::I64, shape).unwrap();
    let shape = vec![Dim::symbol("batch"), 1.into(), TOKENS.into()];
    let mask = net.0.add_input("mask", DType::Bool, shape).unwrap();
    // Token 0 is far larger than the others, as a transformer's first token often is.
    let table = uniform(1, &[64, WIDTH], -1.0, 1.0);
    let table = net.constant(scaled(&table, |at| if at < WIDTH { 60.0 } else { 1.0 }));
    let x = net.op("embedding", Op::Gather { axis: 0 }, &[table, ids]);

    let normed = net.op("norm", Op::LayerNorm { epsilon: 1e-5 }, &[x]);
    let [query, key] = ["query", "key"].map(|name| net.linear(name, normed, 4));
    let value = net.linear("value", normed, WIDTH);
    let axes = vec![0, 2, 1];
    let key = net.op("transpose", Op::Permute { axes }, &[key]);
    let scores = net.op("scores", Op::MatMul, &[query, key]);
    let hidden = net.constant(Tensor::scalar(f32::NEG_INFINITY));
    let scores = net.op("masked", Op::Where, &[mask, scores, hidden]);
    let weights = net.op("softmax", Op::SafeSoftmax { axis: 2 }, &[scores]);
    let context = net.op("context", Op::MatMul, &[weights, value]);
    let x = net.add("residual", x, context);

    let x = net.linear("up", x, 2 * WIDTH);
    let x = net.op("gelu", Op::Unary(Unary::Gelu), &[x]);
    let x = net.linear("down", x, WIDTH);
    let y = net.op("last_norm", Op::LayerNorm { epsilon: 1e-5 }, &[x]);
    net.finish(&[y])
}

fn sentences(samples: impl Iterator<Item = usize>) -> Vec<Tensor> {
    let places = samples.flat_map(|sample| (0..TOKENS).map(move |at| (sample, at)));
    let (ids, mask): (Vec<i64>, Vec<bool>) = places
        .map(|(sample, at)| ((at * (2 * sample + 5) % 64) as i64, at < 4 + sample % 5))
        .unzip();
    let count = ids.len() / TOKENS;
    vec![
        Tensor::new([count, TOKENS], ids).unwrap(),
        Tensor::new([count, 1, TOKENS], mask).unwrap(),
    ]
}

#[test]
fn a_transformer_keeps_its_small_tokens() {
    let model = encoder();
    let plain = QuantizeOptions::from_toml("search = false").unwrap();
    let calibrated = try_quantize(&model, &sentences(0..16), &plain).unwrap();
    assert_eq!(input_of(&calibrated, "query"), None);
    assert!(input_of(&calibrated, "up").is_some());
    assert!(input_of(&calibrated, "down").is_some_and(|(_, zero_point)| zero_point <= 32));

    let answer = |model: &Model| {
        let session = model.session(&SessionOptions::default()).unwrap();
        session.run(&sentences(16..24)).unwrap().remove(0)
    };
    for quantized in [calibrated, dynamic(&model)] {
        let summary = quantized.summary();
        assert_eq!((summary.integer_mac_share, summary.notices.len()), (1.0, 0));
        assert!(summary.float_layers.iter().all(|layer| layer.by_design));
        let table = summary.layers.iter().find(|layer| layer.op == "gather");
        assert_eq!(table.unwrap().weight_bytes, 64 * WIDTH as u64);
        let snr = snr(&answer(&model), &answer(&quantized));
        assert!(snr > 30.0, "{snr} dB\n{}", quantized.graph());
    }
}

#[test]
fn a_transformer_s_file_depends_on_neither_order_nor_threads() {
    let model = encoder();
    let file_of = |data: Vec<Tensor>, threads| {
        let mut options = QuantizeOptions::default();
        options.session.threads = Some(threads);
        file(&try_quantize(&model, &data, &options).unwrap())
    };
    assert!(file_of(sentences(0..16), 1) == file_of(sentences((0..16).rev()), 3));
}
