//! The default search: what it measures, what it raises, and when it gives up.

use std::ops::ControlFlow;

use qlower::compare::Grade;
use qlower::data::Dataset;
use qlower::qgraph::{Binary, Op, Unary, ValueId};
use qlower::{Accuracy, Error, Model, OutputKind, QuantizeError, QuantizeOptions, Tensor};

use crate::compare::untimed;
use crate::support::*;

/// Two layers with a channel between them that is far larger than the rest and is hardly read, behind
/// a function that no gain passes. Fixed 8-bit ranges leave the second nothing.
fn weak_pair(net: &mut Net, x: ValueId, size: f32) -> ValueId {
    let size = |channel| if channel == 0 { size } else { 1.0 };
    let weight = scaled(&uniform(1, &[16, 16], -0.5, 0.5), |at| size(at / 16));
    let x = net.layer("before", Op::Linear, x, &[weight]);
    let x = net.op("gelu", Op::Unary(Unary::Gelu), &[x]);
    let weight = scaled(&uniform(2, &[16, 16], -1.0, 1.0), |at| 1.0 / size(at % 16));
    net.layer("weak", Op::Linear, x, &[weight])
}

fn times(net: &mut Net, x: ValueId, gain: f32) -> ValueId {
    net.layer("gain", Op::Binary(Binary::Mul), x, &[Tensor::scalar(gain)])
}

pub fn model_of(body: impl FnOnce(&mut Net, ValueId) -> Vec<ValueId>) -> Model {
    let mut net = Net::default();
    let x = net.input("x", &[16]);
    let outputs = body(&mut net, x);
    net.finish(&outputs)
}

pub fn weak_model() -> Model {
    model_of(|net, x| vec![weak_pair(net, x, 200.0)])
}

pub fn samples(seed: u64) -> Tensor {
    uniform(seed, &[100, 16], -1.0, 1.0)
}

pub fn options(toml: &str) -> QuantizeOptions {
    QuantizeOptions::from_toml(toml).unwrap()
}

pub fn quantize_with(model: &Model, toml: &str) -> qlower::Result<Model> {
    try_quantize(model, &[samples(3)], &options(toml))
}

fn accuracy(model: &Model) -> Accuracy {
    model.summary().accuracy.unwrap()
}

fn raised(model: &Model) -> Vec<String> {
    let raised = accuracy(model).raised.map(|raised| raised.layers);
    raised.unwrap_or_default().into_values().flatten().collect()
}

fn on_other_data(float: &Model, quantized: &Model) -> f64 {
    snr(&run(float, &samples(4)), &run(quantized, &samples(4)))
}

#[test]
fn a_ruined_model_is_mended_in_integers_unless_the_search_is_off() {
    let model = weak_model();
    let plain = quantize_with(&model, "search = false").unwrap();
    assert!(on_other_data(&model, &plain) < 15.0);
    assert!(raised(&plain).is_empty() && !accuracy(&plain).meets_target);
    assert!(
        plain
            .summary()
            .warning()
            .unwrap()
            .contains("options.search = false")
    );

    let mended = Model::from_bytes(&file(&quantize(&model, &samples(3)))).unwrap();
    let summary = mended.summary();
    assert!(on_other_data(&model, &mended) > 30.0);
    assert_eq!((summary.integer_mac_share, summary.warning()), (1.0, None));
    let weak = summary.layers.iter().find(|layer| layer.name == "weak");
    assert!(weak.unwrap().precision.as_ref().unwrap().starts_with("a16"));
    let record = accuracy(&mended).raised.unwrap();
    assert_eq!(record.before, accuracy(&plain).outputs);
    assert!(record.time > 1.0 && raised(&mended).contains(&"weak".into()));
}

#[test]
fn a_model_that_meets_the_target_is_left_plain() {
    let (model, x) = (resnet(None), images(1, 100));
    let searched = quantize(&model, &x);
    let plain = try_quantize(&model, std::slice::from_ref(&x), &options("search = false"));
    assert_eq!(run(&searched, &x), run(&plain.unwrap(), &x));
    let accuracy = accuracy(&searched);
    assert!(accuracy.meets_target && accuracy.raised.is_none());
    assert_eq!(accuracy.outputs[0].samples, 100);
    assert!((30..70).contains(&accuracy.held_out[0].samples));
}

#[test]
fn each_output_is_measured_by_what_it_looks_like() {
    let model = model_of(|net, x| {
        let scores = net.linear("scores", x, 10);
        let logits = times(net, scores, 4.0);
        let softmax = Op::Softmax {
            axis: 1,
            log: false,
        };
        let probabilities = net.op("softmax", softmax, &[logits]);
        let batch = net.0.value(x).shape[0].clone();
        let shape = vec![batch, 2.into(), 5.into()];
        let frames = net.op("frames", Op::Reshape { shape }, &[logits]);
        let class = net.op("class", Op::ArgMax { axis: 1 }, &[logits]);
        let (pixels, faint) = (times(net, scores, 500.0), times(net, scores, 0.01));
        let offsets = scaled(&uniform(1, &[10], 1.0, 1.0), |at| {
            if at == 0 { 9.0 } else { 0.0 }
        });
        let lopsided = net.layer("offset", Op::Binary(Binary::Add), scores, &[offsets]);
        let embedding = net.linear("embedding", x, 128);
        vec![
            logits,
            probabilities,
            frames,
            class,
            pixels,
            faint,
            lopsided,
            embedding,
        ]
    });
    let quantized = quantize(&model, &samples(3));
    let outputs = accuracy(&quantized).outputs;
    use OutputKind::*;
    assert_eq!(
        Vec::from_iter(outputs.iter().map(|output| output.kind)),
        [
            Classes, Classes, Positions, Integers, Values, Values, Values, Embedding
        ]
    );

    let [p, q] = [&model, &quantized].map(|model| {
        let session = model.session(&Default::default()).unwrap();
        session.run(&[samples(3)]).unwrap().remove(1).to_f64_vec()
    });
    let kl = p.iter().zip(q).map(|(p, q)| p * (p / q).ln()).sum::<f64>() / 100.0;
    for output in &outputs[..2] {
        assert!(
            (output.kl.unwrap() / kl - 1.0).abs() < 0.01,
            "{output:?} against {kl}"
        );
        assert_eq!(output.same, outputs[3].same);
    }

    let data = Dataset::from_tensors(vec![samples(3)], model.graph()).unwrap();
    let compared = model
        .compare(&quantized, &data, &untimed())
        .unwrap()
        .outputs;
    assert_eq!(
        Vec::from_iter(compared.into_iter().map(|it| it.fidelity)),
        outputs
    );
}

#[test]
fn an_integer_output_is_mended_too() {
    let model = model_of(|net, x| {
        let scores = weak_pair(net, x, 200.0);
        vec![net.op("class", Op::ArgMax { axis: 1 }, &[scores])]
    });
    let mended = accuracy(&quantize(&model, &samples(3)));
    assert!(mended.raised.unwrap().before[0].same.unwrap() < 0.9);
    assert!(mended.outputs[0].same.unwrap() >= 0.97);
}

#[test]
fn only_the_named_outputs_count() {
    let model = model_of(|net, x| vec![weak_pair(net, x, 200.0), net.linear("sound", x, 4)]);
    assert!(!raised(&quantize_with(&model, "").unwrap()).is_empty());
    let quantized = quantize_with(&model, "outputs = 'y1'").unwrap();
    assert!(raised(&quantized).is_empty());
    assert_eq!(accuracy(&quantized).outputs[0].output, "y1");

    let data = Dataset::from_tensors(vec![samples(4)], model.graph()).unwrap();
    let grade = |outputs: &[&str]| {
        let mut options = untimed();
        options.outputs = outputs.iter().map(|&name| name.into()).collect();
        (model.compare(&quantized, &data, &options)).map(|it| it.verdict.grade)
    };
    assert_eq!(
        (grade(&[]).unwrap(), grade(&["y1"]).unwrap()),
        (Grade::Poor, Grade::Good)
    );
    for error in [
        grade(&["z"]).unwrap_err(),
        quantize_with(&model, "outputs = 'z'").unwrap_err(),
    ] {
        assert!(
            error
                .to_string()
                .contains(r#"no output "z"; its outputs are ["y0", "y1"]"#)
        );
    }
}

#[test]
fn a_metric_is_kept_within_its_drop() {
    let model = weak_model();
    let expected = run(&model, &samples(4));
    let error = move |model: &Model| {
        let pairs = expected
            .to_f64_vec()
            .into_iter()
            .zip(run(model, &samples(4)).to_f64_vec());
        pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
    };
    let metric = qlower::metric({
        let error = error.clone();
        move |model| Ok(200.0 - error(model))
    });
    let within = |drop| {
        let mut options = QuantizeOptions::default();
        (options.metric, options.max_drop) = (Some(metric.clone()), drop);
        try_quantize(&model, &[samples(3)], &options).unwrap()
    };
    let (loose, tight) = (within(Some(150.0)), within(Some(0.05)));
    assert!(raised(&loose).is_empty() && error(&loose) > 0.05 && error(&tight) <= 0.05);
    for model in [&tight, &within(None)] {
        assert_eq!(accuracy(model).metric, Some([200.0, 200.0 - error(model)]));
    }

    let data = Dataset::from_tensors(vec![samples(4)], model.graph()).unwrap();
    let mut options = untimed();
    (options.metric, options.max_drop) = (Some(metric), Some(0.05));
    for (quantized, grade) in [(loose, Grade::Poor), (tight, Grade::Good)] {
        let comparison = model.compare(&quantized, &data, &options).unwrap();
        assert_eq!(comparison.verdict.grade, grade);
        assert_eq!(comparison.metric, accuracy(&quantized).metric);
    }
}

#[test]
fn a_metric_s_failure_ends_the_work() {
    let with = |metric| {
        let mut options = QuantizeOptions::default();
        options.metric = Some(metric);
        try_quantize(&weak_model(), &[samples(3)], &options).unwrap_err()
    };
    assert!(matches!(
        with(qlower::metric(|_| Err(Error::NotQuantized))),
        Error::NotQuantized
    ));
    assert!(
        with(qlower::metric(|_| Ok(f64::NAN)))
            .to_string()
            .contains("gave NaN")
    );
}

#[test]
fn a_limit_on_the_divergence_is_kept_to() {
    let model = model_of(|net, x| {
        let scores = weak_pair(net, x, 200.0);
        vec![times(net, scores, 4.0)]
    });
    let kl = |toml| {
        accuracy(&quantize_with(&model, toml).unwrap()).outputs[0]
            .kl
            .unwrap()
    };
    assert!(kl("max-kl = 100") > 0.01 && kl("max-kl = 1e-4") <= 1e-4);
    let scalar = model_of(|net, x| vec![net.linear("value", x, 1)]);
    let message = quantize_with(&scalar, "max-kl = 0.1")
        .unwrap_err()
        .to_string();
    assert!(message.contains("options.max_kl needs"), "{message}");
}

#[test]
fn where_only_float_would_do_there_is_no_model_unless_the_target_is_lowered() {
    // The sine of a large number turns the least error into noise.
    let model = model_of(|net, x| {
        let y = net.linear("layer", x, 4);
        let y = times(net, y, 1e6);
        vec![net.op("sine", Op::Unary(Unary::Sin), &[y])]
    });
    let error = quantize_with(&model, "").unwrap_err();
    assert!(matches!(
        error,
        Error::Quantize(QuantizeError::TargetNotMet { .. })
    ));
    assert!(
        error
            .to_string()
            .contains("options.min_sqnr or options.max_kl"),
        "{error}"
    );
    assert!(raised(&quantize_with(&model, "min-sqnr = -10").unwrap()).is_empty());
}

#[test]
fn a_layer_goes_to_float_only_if_16_bits_will_not_do() {
    let model = model_of(|net, x| vec![weak_pair(net, x, 1e6)]);
    let quantized = quantize(&model, &samples(3));
    assert_eq!(
        accuracy(&quantized).raised.unwrap().layers["float"],
        ["weak"]
    );
    assert!(on_other_data(&model, &quantized) > 30.0);
}

#[test]
fn dynamic_with_data_is_measured_and_searched() {
    let model = weak_model();
    let quantized = quantize_with(&model, "dynamic = true\nmin-sqnr = 35").unwrap();
    let layers = quantized.summary().layers.into_iter();
    let precisions = Vec::from_iter(layers.filter_map(|layer| layer.precision));
    assert!(precisions.len() == 2 && precisions.iter().all(|it| it.ends_with("by row")));
    assert!(accuracy(&quantized).outputs[0].sqnr_db.unwrap() >= 35.0);

    let blind = model.quantize_dynamic(&options("")).unwrap();
    assert_eq!(blind.summary().accuracy, None);
    let message = model
        .quantize_dynamic(&options("min-sqnr = 35"))
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("options.min_sqnr needs calibration data"),
        "{message}"
    );
}

#[test]
fn a_deep_model_takes_a_bounded_number_of_tries() {
    let model = model_of(|net, mut x| {
        for at in 0..100 {
            let branch = net.linear(&format!("block.{at}"), x, 16);
            let branch = times(net, branch, 0.02);
            x = net.add("sum", x, branch);
        }
        vec![weak_pair(net, x, 200.0)]
    });
    let data = Dataset::from_tensors(vec![rows(&samples(3), 0..4)], model.graph()).unwrap();
    let (mut probes, mut trials) = (0, 0);
    let quantized = model.quantize_with_progress(&data, &options("min-sqnr = 25"), &mut |now| {
        match now.stage {
            "probing layers" => probes = probes.max(now.total.unwrap()),
            "trying a mix" => trials += usize::from(now.done == 0),
            _ => {}
        }
        ControlFlow::Continue(())
    });
    assert!(raised(&quantized.unwrap()).contains(&"weak".into()));
    // One for each layer and precision would be over 300.
    assert!(
        (1..=200).contains(&probes) && (1..=8).contains(&trials),
        "{probes}, {trials}"
    );
}
