//! A comparison gives the figures that plain arithmetic gives, and blames the right layer.

use std::ops::ControlFlow;
use std::time::Duration;

use qlower::compare::{Grade, LayerReport};
use qlower::data::Dataset;
use qlower::qgraph::{Op, Unary};
use qlower::{
    CompareOptions, Comparison, Error, Hint, Model, Pattern, QuantizeOptions, SessionOptions,
    Setting, Tensor,
};

use crate::archives::Case;
use crate::batches::tied_to;
use crate::mlp::*;
use crate::support::*;

pub fn untimed() -> CompareOptions {
    let mut options = CompareOptions::default();
    options.timing = Duration::ZERO;
    options
}

pub fn data(model: &Model, x: &Tensor) -> Dataset {
    Dataset::from_tensors(vec![x.clone()], model.graph()).unwrap()
}

pub fn compare(float: &Model, quantized: &Model, x: &Tensor) -> Comparison {
    float
        .compare(quantized, &data(float, x), &untimed())
        .unwrap()
}

fn layer<'a>(comparison: &'a Comparison, name: &str) -> &'a LayerReport {
    let found = comparison.layers.iter().find(|layer| layer.name == name);
    found.unwrap_or_else(|| panic!("no {name} in\n{comparison}"))
}

fn least_own(comparison: &Comparison) -> f64 {
    let own = comparison
        .layers
        .iter()
        .filter_map(|layer| layer.own_sqnr_db);
    own.reduce(f64::min).unwrap()
}

#[test]
fn the_figures_are_those_of_running_both_models() {
    let (float, x) = (resnet(None), images(1, 20));
    let quantized = quantize(&float, &images(2, 20));
    let (expected, actual) = (run(&float, &x), run(&quantized, &x));
    let classes = |scores: &Tensor| -> Vec<i64> {
        let best = |row: &[f32]| (0..5).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as i64;
        floats(scores).chunks(5).map(best).collect()
    };
    let mut labels = classes(&expected);
    labels[..5]
        .iter_mut()
        .for_each(|label| *label = (*label + 1) % 5);
    let share =
        |a: &[i64], b: &[i64]| a.iter().zip(b).filter(|(a, b)| a == b).count() as f64 / 20.0;

    let data = data(&float, &x).with_labels(labels.clone()).unwrap();
    let mut options = CompareOptions::default();
    options.timing = Duration::from_millis(1);
    let comparison = float.compare(&quantized, &data, &options).unwrap();

    assert_eq!(comparison.verdict.grade, Grade::Good, "{comparison}");
    assert!((comparison.sqnr_db - snr(&expected, &actual)).abs() < 1e-6);
    let last = layer(&comparison, "head");
    assert!(
        (last.accumulated_sqnr_db - comparison.sqnr_db).abs() < 0.01,
        "{comparison}"
    );
    let (top1, output) = (comparison.top1.unwrap(), &comparison.outputs[0]);
    assert_eq!((top1.float, top1.labelled), (0.75, 20));
    assert_eq!(top1.quantized, share(&classes(&actual), &labels));
    assert_eq!(
        output.top1_agreement,
        Some(share(&classes(&actual), &classes(&expected)))
    );
    let errors = floats(&expected).iter().zip(floats(&actual));
    let errors = errors.map(|(&e, &a)| (f64::from(e) - f64::from(a)).abs());
    assert_eq!(output.max_error, errors.fold(0.0, f64::max));
    assert!((0.999..1.0).contains(&output.cosine.unwrap()));
    assert_eq!(
        comparison.size.quantized_bytes,
        file(&quantized).len() as u64
    );
    assert!(comparison.latency.unwrap().quantized_ms > 0.0);
    assert!(
        ["x", "stem", "conv1", "head"]
            .iter()
            .all(|name| layer(&comparison, name).ms.is_some()),
        "{comparison}"
    );
}

#[test]
fn a_coarse_range_is_the_own_error_of_the_layers_that_share_it() {
    let ranges = Some([1.0, 3.0, 100.0, 3.0, 3.0]);
    let comparison = compare(
        &FLOAT.build(),
        &Mlp { ranges, ..FLOAT }.build(),
        &vectors(32),
    );
    let own = LAYERS.map(|name| layer(&comparison, name).own_sqnr_db.unwrap());
    assert_eq!(
        own.map(|ratio| ratio < 25.0),
        [false, true, true, false, false],
        "{comparison}"
    );
    assert!(own[4] > 35.0 && layer(&comparison, "e").accumulated_sqnr_db < 25.0);
    assert_eq!(comparison.verdict.grade, Grade::Fair, "{comparison}");
    assert_eq!(comparison.suggestions[0].hints, [Hint::Calibrate]);
}

#[test]
fn a_range_for_other_data_shows_as_clipping() {
    let ranges = Some([0.25, 3.0, 3.0, 3.0, 3.0]);
    let x = vectors(32);
    let comparison = compare(&FLOAT.build(), &Mlp { ranges, ..FLOAT }.build(), &x);
    let range = layer(&comparison, "x").range.as_ref().unwrap();
    let step = 0.25 / 127.0;
    let outside = floats(&x)
        .iter()
        .filter(|&&v| v < -128.5 * step || v > 127.5 * step);
    assert_eq!(range.clipped_share, outside.count() as f64 / x.len() as f64);
    assert_eq!(range.histogram.iter().sum::<u64>(), x.len() as u64);
    assert!(range.histogram_low < -0.99 && range.histogram_high > 0.99 && range.high == 0.25);
    assert_eq!(comparison.verdict.grade, Grade::Poor);
    assert!(comparison.suggestions[0].hints.contains(&Hint::Calibrate));
}

#[test]
fn other_names_and_a_dropped_relu_change_no_figure() {
    let (float, x) = (FLOAT.build(), vectors(32));
    let respelled = Mlp {
        names: ["e", "d", "c", "b", "a"],
        states_relu: false,
        ..ROUNDED
    };
    let [plain, respelled] =
        [ROUNDED, respelled].map(|mlp| compare(&float, &mlp.build(), &x).layers);
    assert_eq!(plain, respelled);
}

#[test]
fn rescaled_channels_are_no_error() {
    let (float, x) = (FLOAT.build(), vectors(32));
    let unmarked = Mlp {
        gain: |channel| [0.5, 1.0, 0.7][channel % 3],
        ..ROUNDED
    };
    let unmarked = unmarked.build().lower().unwrap();
    let marked = |list: &str| {
        let mut graph = unmarked.graph().clone();
        graph
            .metadata_mut()
            .insert("qlower.options".into(), "{}".into());
        graph
            .metadata_mut()
            .insert("qlower.rescaled".into(), list.into());
        Model::from_graph(graph).unwrap()
    };
    for quantized in [&unmarked, &marked(r#"["b"]"#)] {
        let comparison = compare(&float, quantized, &x);
        assert!(least_own(&comparison) > 35.0, "{comparison}");
        assert!(
            layer(&comparison, "b").accumulated_sqnr_db > 33.0,
            "{comparison}"
        );
        assert!(comparison.notices[0].contains("rescaled"));
    }
    assert!(least_own(&compare(&float, &marked("[]"), &x)) < 15.0);
}

#[test]
fn clipping_that_the_next_function_cannot_see_is_no_error() {
    let mut net = Net::default();
    let x = net.input("x", &[WIDTH]);
    let wide = uniform(3, &[WIDTH, WIDTH], -4.0, 4.0);
    let x = net.layer("wide", Op::Linear, x, &[wide]);
    let x = net.op("gate", Op::Unary(Unary::Hardsigmoid), &[x]);
    let y = net.linear("head", x, 4);
    let (float, x) = (net.finish(&[y]), vectors(32));
    let comparison = compare(&float, &quantize(&float, &x), &x);
    let wide = layer(&comparison, "wide");
    assert!(wide.range.as_ref().unwrap().high < 3.1, "{comparison}");
    assert!(wide.own_sqnr_db > Some(30.0), "{comparison}");
}

#[test]
fn a_layer_that_has_taken_in_its_activation_is_measured_after_it() {
    let (float, x) = (mobile_block(), images(1, 4));
    let quantized = float.quantize_dynamic(&QuantizeOptions::default()).unwrap();
    let comparison = compare(&float, &quantized, &x);
    let own = |name| layer(&comparison, name).own_sqnr_db.unwrap();
    assert!(own("stem").min(own("depthwise")) > 70.0, "{comparison}");
    for name in ["expand", "excite", "project"] {
        assert!((40.0..60.0).contains(&own(name)), "{comparison}");
    }
    let whole = snr(&run(&float, &x), &run(&quantized, &x));
    assert!(
        (layer(&comparison, "add").accumulated_sqnr_db - whole).abs() < 0.01,
        "{comparison}"
    );
    assert!(comparison.notices.is_empty(), "{comparison}");
}

#[test]
fn models_that_are_no_pair_are_refused_with_the_reason() {
    let (float, rounded) = (FLOAT.build(), ROUNDED.build());
    let other_weights = Mlp {
        seed: 99,
        ..ROUNDED
    }
    .build();
    let other_inputs = quantize(&resnet(None), &images(1, 2));
    let data = data(&float, &vectors(4));
    for (first, second, words) in [
        (&rounded, &float, "wrong order"),
        (&float, &float, "both are float"),
        (&rounded, &rounded, "both are quantized"),
        (&float, &other_inputs, "[batch, 3, 8, 8]"),
        (&float, &other_weights, "lacks the weights of 5"),
    ] {
        let error = first.compare(second, &data, &untimed()).unwrap_err();
        assert!(
            matches!(&error, Error::NotComparable { reason } if reason.contains(words)),
            "{error}"
        );
    }
}

#[test]
fn samples_that_fill_no_fixed_batch_are_in_no_figure() {
    let (float, x) = (tied_to(4), uniform(1, &[10, 4, 6], -1.0, 1.0));
    let quantized = quantize(&float, &x);
    let comparison = compare(&float, &quantized, &x);
    assert_eq!((comparison.samples, comparison.layer_samples), (8, 8));
    assert!(
        comparison
            .to_string()
            .contains("2 of the samples were not used")
    );
    let [expected, actual] = [&float, &quantized]
        .map(|model| joined(&[0..4, 4..8].map(|batch| run(model, &rows(&x, batch)))));
    assert!((comparison.sqnr_db - snr(&expected, &actual)).abs() < 1e-6);
    assert!(least_own(&comparison) > 30.0, "{comparison}");
}

#[test]
fn labels_that_are_no_classes_are_not_scored() {
    let float = FLOAT.build();
    let data = data(&float, &vectors(2)).with_labels(vec![3, 16]).unwrap();
    let comparison = float.compare(&ROUNDED.build(), &data, &untimed()).unwrap();
    assert_eq!(comparison.top1, None);
    assert!(
        comparison
            .to_string()
            .contains("one is 16, but the model's classes are 0 to 15")
    );
}

/// Among them are transformers, masks, integer inputs, free sizes, and several inputs and outputs.
#[test]
fn exported_models_of_every_kind_compare() {
    for name in ["network", "encoder", "decoder-core", "attention", "layers"] {
        let Case { model, inputs, .. } = Case::load(name);
        let data = Dataset::from_tensors(inputs, model.graph()).unwrap();
        let options = QuantizeOptions::default();
        for quantized in [
            model.quantize(&data, &options),
            model.quantize_dynamic(&options),
        ] {
            let comparison = model
                .compare(&quantized.unwrap(), &data, &untimed())
                .unwrap();
            assert!(least_own(&comparison) > 25.0, "{name}: {comparison}");
            assert!(
                comparison
                    .layers
                    .iter()
                    .all(|l| l.accumulated_sqnr_db > 20.0),
                "{name}: {comparison}"
            );
            assert!(
                !comparison.to_string().contains("lacks the weights"),
                "{name}: {comparison}"
            );
        }
    }
}

#[test]
fn no_backend_or_thread_count_changes_a_figure() {
    let (float, x) = (resnet(None), images(1, 3));
    let quantized = quantize(&float, &x);
    let mut options = untimed();
    options.session = SessionOptions::default()
        .with_backend("reference")
        .with_threads(1);
    let plain = float
        .compare(&quantized, &data(&float, &x), &options)
        .unwrap();
    assert_eq!(plain, compare(&float, &quantized, &x));
}

#[test]
fn every_stage_can_be_cancelled() {
    let (float, rounded) = (FLOAT.build(), ROUNDED.build());
    let mut options = CompareOptions::default();
    options.timing = Duration::from_millis(1);
    for stage in ["comparing", "timing", "measuring layers"] {
        let outcome = float.compare_with_progress(
            &rounded,
            &data(&float, &vectors(4)),
            &options,
            &mut |progress| match (progress.stage, progress.done) == (stage, 1) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            },
        );
        assert!(matches!(outcome, Err(Error::Cancelled)), "{stage}");
    }
}

#[test]
fn names_stay_text() {
    let names = [
        "<script>",
        "\"><img src=x>",
        "\x1b[2J\u{202e}\n",
        "&lt;",
        "it's",
    ];
    let ranges = Some([1.0, 100.0, 3.0, 3.0, 3.0]);
    let comparison = compare(
        &Mlp { names, ..FLOAT }.build(),
        &Mlp {
            names,
            ranges,
            ..FLOAT
        }
        .build(),
        &vectors(8),
    );
    let (text, page) = (comparison.to_string(), comparison.to_html());
    assert!(text.contains(r"\u{1b}[2J\u{202e}\n") && !text.contains(['\x1b', '\u{202e}']));
    assert!(page.contains("&lt;script&gt;") && page.contains("&amp;lt;"));
    assert!(
        ["<script", "<img", "\x1b", "\u{202e}", "NaN"]
            .iter()
            .all(|raw| !page.contains(raw))
    );
}

#[test]
fn equalized_channels_are_no_error_and_a_method_left_off_is_suggested() {
    let ill_scaled = Mlp {
        gain: |channel| [0.03, 1.0, 30.0][channel % 3],
        ..FLOAT
    };
    let (float, x) = (ill_scaled.build(), vectors(64));
    let comparison = compare(&float, &quantize(&float, &x), &x);
    assert!(comparison.notices[0].contains("rescaled"), "{comparison}");
    assert!(least_own(&comparison) > 35.0, "{comparison}");

    let mut options = QuantizeOptions::default();
    (options.equalize, options.search) = (false, false);
    let comparison = compare(
        &float,
        &float.quantize(&data(&float, &x), &options).unwrap(),
        &x,
    );
    assert!(
        layer(&comparison, "c").own_sqnr_db < Some(15.0),
        "{comparison}"
    );
    let equalize = Hint::Turn(Setting::Equalize, true);
    assert_eq!(comparison.suggestions[0].hints, [equalize]);

    options.keep_float = vec!["b".into(), "c".into()];
    let mended = compare(
        &float,
        &float.quantize(&data(&float, &x), &options).unwrap(),
        &x,
    );
    assert_eq!(layer(&mended, "c").own_sqnr_db, None, "{mended}");
    assert!(mended.float_layers.iter().any(|layer| layer.name == "c"));
    assert!(mended.sqnr_db > comparison.sqnr_db + 10.0, "{mended}");
}

#[test]
fn users_operators_are_compared_by_their_bodies() {
    let (float, x) = (FLOAT.build(), vectors(8));
    let plain = quantize(&float, &x);
    let linear = Pattern::op(
        "linear",
        [
            Pattern::any("x"),
            Pattern::constant("weight"),
            Pattern::optional("bias"),
        ],
    );
    let (fused, matches) = plain.fuse(&linear, "acme::linear").unwrap();
    assert!(!matches.found.is_empty());
    assert_eq!(
        compare(&float, &fused, &x).layers,
        compare(&float, &plain, &x).layers
    );
}

#[test]
fn a_layer_that_mostly_clips_is_marked() {
    let ranges = Some([1.0, 3.0, 0.7, 3.0, 3.0]);
    let comparison = compare(
        &FLOAT.build(),
        &Mlp { ranges, ..FLOAT }.build(),
        &vectors(32),
    );
    let clipping = layer(&comparison, "b");
    let alone = clipping.range.as_ref().unwrap().clipping_sqnr_db;
    assert!(
        (alone - clipping.own_sqnr_db.unwrap()).abs() < 0.5,
        "{comparison}"
    );
    assert!(comparison.to_html().contains(r#"<span class="clipped">"#));
}
