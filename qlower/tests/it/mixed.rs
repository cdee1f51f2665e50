//! Leaving layers in float: by name, and to meet a target.

use qlower::data::Dataset;
use qlower::qgraph::{Op, Unary};
use qlower::{Error, Model, QuantizeError, QuantizeOptions, Tensor};

use crate::support::*;

/// Four layers. One channel of the third's input is far larger than the rest and is hardly read,
/// behind a function that no gain passes.
fn one_weak_layer() -> Model {
    let mut net = Net::default();
    let x = net.input("x", &[16]);
    let x = net.linear("body.0", x, 16);
    let x = net.relu(x);
    let size = |channel| if channel == 0 { 200.0 } else { 1.0 };
    let weight = scaled(&uniform(1, &[16, 16], -0.5, 0.5), |at| size(at / 16));
    let x = net.layer("body.1", Op::Linear, x, &[weight]);
    let x = net.op("body.1.gelu", Op::Unary(Unary::Gelu), &[x]);
    let weight = scaled(&uniform(2, &[16, 16], -0.5, 0.5), |at| 1.0 / size(at % 16));
    let x = net.layer("body.10", Op::Linear, x, &[weight]);
    let x = net.relu(x);
    let y = net.linear("head", x, 10);
    net.finish(&[y])
}

fn samples() -> Tensor {
    uniform(3, &[100, 16], -1.0, 1.0)
}

fn quantize_with(toml: &str) -> qlower::Result<Model> {
    try_quantize(
        &one_weak_layer(),
        &[samples()],
        &QuantizeOptions::from_toml(toml)?,
    )
}

fn float_linears(model: &Model) -> Vec<String> {
    let layers = model
        .summary()
        .float_layers
        .into_iter()
        .filter(|layer| layer.op == "linear");
    let layers = layers.inspect(|layer| assert!(layer.reason.contains("kept in float")));
    layers.map(|layer| layer.name).collect()
}

#[test]
fn patterns_match_module_paths_and_their_submodules() {
    for (toml, expected) in [
        ("keep-float = 'head'", &["head"][..]),
        ("keep-float = 'body.1'", &["body.1"]),
        ("keep-float = 'body'", &["body.0", "body.1", "body.10"]),
        ("keep-float = ['*.1?', 'h*']", &["body.10", "head"]),
        ("keep-float = 'body.0'\ndynamic = true", &["body.0"]),
    ] {
        assert_eq!(
            float_linears(&quantize_with(toml).unwrap()),
            expected,
            "{toml}"
        );
    }
    let message = quantize_with("keep-float = 'bod'").unwrap_err().to_string();
    assert!(
        message.contains("\"bod\"") && message.contains("body.0"),
        "{message}"
    );
}

#[test]
fn what_goes_to_float_with_a_kept_layer_says_why() {
    let kept = quantize_with("keep-float = 'body.0'")
        .unwrap()
        .summary()
        .float_layers;
    let relu = kept.iter().find(|layer| layer.op == "relu");
    assert!(
        relu.unwrap()
            .reason
            .contains("beside a layer that was kept")
    );
}

#[test]
fn keeping_everything_changes_nothing_and_says_so() {
    let kept = quantize_with("keep-float = '*'").unwrap();
    assert_eq!(run(&kept, &samples()), run(&one_weak_layer(), &samples()));
    assert!(kept.summary().notices[0].contains("every layer was asked to stay in float"));
}

#[test]
fn a_target_is_met_with_the_one_layer_that_needs_it() {
    let raised = |model: &Model| model.summary().accuracy.unwrap().raised;
    let plain = quantize_with("search = false").unwrap();
    assert!(plain.summary().sqnr_db.unwrap() < 25.0);
    let mixed = quantize_with("min-sqnr = 32").unwrap();
    let layers = raised(&mixed).unwrap().layers.into_values().flatten();
    assert_eq!(Vec::from_iter(layers), ["body.10"]);
    assert!(float_linears(&mixed).is_empty());
    assert!(
        snr(
            &run(&one_weak_layer(), &samples()),
            &run(&mixed, &samples())
        ) >= 32.0
    );
    assert_eq!(raised(&quantize_with("min-sqnr = 3").unwrap()), None);
}

#[test]
fn a_target_out_of_reach_is_refused_with_what_can_be_reached() {
    let error = quantize_with("min-sqnr = 120").unwrap_err();
    assert!(matches!(
        error,
        Error::Quantize(QuantizeError::TargetNotMet { .. })
    ));
    let message = error.to_string();
    assert!(
        message.starts_with("120 dB") && message.contains("at best"),
        "{message}"
    );
}

#[test]
fn a_drop_in_top_1_needs_labels_and_is_kept_to() {
    let (model, options) = (
        one_weak_layer(),
        QuantizeOptions::from_toml("max-drop = 2").unwrap(),
    );
    let classes = |model: &Model| -> Vec<i64> {
        let best = |row: &[f32]| (0..10).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as i64;
        floats(&run(model, &samples()))
            .chunks(10)
            .map(best)
            .collect()
    };
    let wrong = |quantized: &Model| {
        classes(&model)
            .iter()
            .zip(classes(quantized))
            .filter(|(a, b)| **a != *b)
            .count()
    };
    let data = || Dataset::from_tensors(vec![samples()], model.graph()).unwrap();
    let labelled = |labels| model.quantize(&data().with_labels(labels).unwrap(), &options);
    assert!(wrong(&quantize_with("search = false").unwrap()) > 2);
    assert!(wrong(&labelled(classes(&model)).unwrap()) <= 2);
    assert!(matches!(
        model.quantize(&data(), &options),
        Err(Error::Quantize(QuantizeError::NoLabels))
    ));
    assert!(matches!(
        labelled(vec![10; 100]),
        Err(Error::Quantize(QuantizeError::LabelsDoNotFit))
    ));
}
