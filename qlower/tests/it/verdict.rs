//! A comparison and a summary grade by one measure, and advice gains what it says.

use std::ops::ControlFlow;

use qlower::compare::Grade;
use qlower::data::{Dataset, Options, Preprocessing};
use qlower::qgraph::Op;
use qlower::{Error, Hint, Interface, Model, OutputKind, QuantizeOptions, Setting, Tensor};

use crate::compare::{compare, data, untimed};
use crate::mlp::*;
use crate::search::{model_of, options, quantize_with, samples, weak_model};
use crate::support::*;

#[test]
fn one_huge_sample_does_not_hide_the_ruin_of_the_rest() {
    let x = scaled(&vectors(100), |at| if at < WIDTH { 1000.0 } else { 1.0 });
    let ranges = ROUNDED.ranges.map(|ranges| ranges.map(|top| top * 1000.0));
    let comparison = compare(&FLOAT.build(), &Mlp { ranges, ..FLOAT }.build(), &x);
    assert!(comparison.sqnr_db > 30.0, "{comparison}");
    assert_eq!(comparison.verdict.grade, Grade::Poor);
}

#[test]
fn one_ruined_sample_is_named_and_a_few_cost_the_grade() {
    let grade_with = |clipped: usize| {
        let x = scaled(
            &vectors(100),
            |at| if at / WIDTH < clipped { 30.0 } else { 1.0 },
        );
        let comparison = compare(&FLOAT.build(), &ROUNDED.build(), &x);
        let is_named = comparison
            .notices
            .iter()
            .any(|it| it.contains("largest error"));
        (comparison.verdict.grade, is_named)
    };
    assert_eq!(
        [0, 1, 3].map(grade_with),
        [
            (Grade::Good, false),
            (Grade::Good, true),
            (Grade::Fair, true)
        ]
    );
}

#[test]
fn errors_count_where_the_float_model_gives_zero() {
    let float = scaled(&vectors(40), |at| f32::from(at / WIDTH < 20));
    let mut agreement = qquantize::Agreement::default();
    agreement.add(&[float], &[vectors(40)], &[None; 40]);
    assert!(Grade::of(agreement.excesses()[0]) > Grade::Good);
}

#[test]
fn the_summary_and_the_comparison_give_one_grade() {
    let float = weak_model();
    for (toml, grade) in [
        ("", Grade::Good),
        ("search = false", Grade::Poor),
        ("min-sqnr = -10", Grade::Poor),
    ] {
        let quantized = quantize_with(&float, toml).unwrap();
        let (summary, comparison) = (
            quantized.summary(),
            compare(&float, &quantized, &samples(3)),
        );
        assert_eq!(summary.warning().is_none(), grade == Grade::Good);
        assert_eq!(comparison.suggestions.is_empty(), grade == Grade::Good);
        assert_eq!(
            [summary.accuracy.unwrap().grade, comparison.verdict.grade],
            [grade; 2]
        );
    }
}

#[test]
fn scores_are_graded_as_scores_on_samples_of_one_class() {
    let float = model_of(|net, x| {
        vec![net.layer("head", Op::Linear, x, &[uniform(1, &[5, 16], -2.0, 2.0)])]
    });
    let comparison = compare(
        &float,
        &quantize(&float, &samples(3)),
        &rows(&samples(4), [0]),
    );
    assert_eq!(comparison.outputs[0].fidelity.kind, OutputKind::Classes);
}

#[test]
fn advice_gains_what_it_says_on_other_data() {
    let float = weak_model();
    for (toml, hint) in [
        ("search = false", Hint::Turn(Setting::Search, true)),
        ("min-sqnr = -10", Hint::Unset(Setting::MinSqnr)),
    ] {
        let comparison = compare(&float, &quantize_with(&float, toml).unwrap(), &samples(4));
        let [advice] = &comparison.suggestions[..] else {
            panic!("{comparison}");
        };
        assert_eq!(
            (&advice.hints[..], advice.grade),
            (std::slice::from_ref(&hint), Grade::Good)
        );
        let [before, after] = [&advice.before, &advice.after].map(|it| it[0].typical_db.unwrap());
        assert!(after > before + 15.0 && advice.reason.contains(&format!("{after:.1} dB")));

        let mut options = options(toml);
        options.follow(&hint);
        let mended = try_quantize(&float, &[samples(3)], &options).unwrap();
        assert_eq!(
            compare(&float, &mended, &samples(5)).verdict.grade,
            Grade::Good
        );
    }
}

#[test]
fn a_change_that_gains_nothing_is_left_out() {
    let float = weak_model();
    let quantized = quantize_with(&float, "search = false\nbias-correction = false").unwrap();
    for (interface, flag, title) in [
        (
            Interface::Command,
            "without --no-search",
            "`qlower quantize`",
        ),
        (Interface::Python, "search=True", "`qlower.quantize`"),
        (
            Interface::Rust,
            "options.search = true",
            "`Model::quantize`",
        ),
    ] {
        let compare = || float.compare(&quantized, &data(&float, &samples(4)), &untimed());
        let comparison = interface.scope(compare).unwrap();
        assert_eq!(
            Vec::from_iter(comparison.suggestions.iter().map(|it| &it.flag)),
            [flag]
        );
        assert!(interface.scope(|| comparison.to_string()).contains(title));
    }
}

#[test]
fn advice_can_be_cancelled_or_turned_off_and_needs_two_samples() {
    let float = weak_model();
    let quantized = quantize_with(&float, "search = false").unwrap();
    let attempt = |advice, x: &Tensor| {
        let mut options = untimed();
        options.advice = advice;
        float.compare_with_progress(&quantized, &data(&float, x), &options, &mut |now| match now
            .stage
        {
            "trying advice" => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        })
    };
    assert!(matches!(attempt(true, &samples(4)), Err(Error::Cancelled)));
    assert!(attempt(false, &samples(4)).unwrap().suggestions.is_empty());
    let alone = attempt(true, &rows(&samples(4), [0])).unwrap();
    assert!(alone.to_string().contains("too few samples"), "{alone}");
}

#[test]
fn a_detector_is_graded_by_its_objects() {
    // Of 20 positions, the first two hold objects, and the others the last class, which is the background.
    let scores = scaled(&uniform(1, &[30, 20, 3], 0.9, 1.1), |at| {
        match (at / 3 % 20, at % 3) {
            (0, 0) | (1, 1) | (2.., 2) => 6.0,
            _ => 1.0,
        }
    });
    let inputs = [scores, uniform(2, &[30, 20, 4], 0.2, 0.6)];
    let answer = |moved: fn(usize) -> bool| {
        let boxes = scaled(
            &inputs[1],
            |at| if moved(at / 4 % 20) { 3.0 } else { 1.001 },
        );
        vec![inputs[0].clone(), boxes]
    };
    let measure = |actual: Vec<Tensor>| {
        let mut agreement = qquantize::Agreement::default();
        agreement.add(&inputs, &actual, &[None; 30]);
        let boxes = agreement.fidelities(["scores", "boxes"]).remove(1);
        assert_eq!(boxes.kind, OutputKind::Boxes);
        (Grade::of(agreement.excesses()[1]), boxes.same.unwrap())
    };
    assert_eq!(
        measure(answer(|position| position >= 2)),
        (Grade::Good, 1.0)
    );
    assert_eq!(
        measure(answer(|position| position == 1)),
        (Grade::Poor, 0.5)
    );

    let reversed = inputs.each_ref().map(|input| {
        let width = input.shape()[2];
        let samples = floats(input).chunks(20 * width);
        let values = samples.flat_map(|sample| sample.chunks(width).rev().flatten());
        Tensor::new(input.shape(), values.copied().collect()).unwrap()
    });
    assert_eq!(measure(reversed.into()), (Grade::Good, 1.0));
}

#[test]
fn the_page_names_the_files_the_data_and_the_preprocessing() {
    let folder = tempfile::tempdir().unwrap();
    let (float, path) = (resnet(None), folder.path().join("a&b `c`.qmodel"));
    let mut options = Options::default();
    options.preprocess = Some(Preprocessing::named("inception").unwrap());
    let pixels = Tensor::new(
        [4, 3, 8, 8],
        Vec::from_iter((0..768).map(|at| (at * 7) as u8)),
    );
    let pixels =
        Dataset::from_tensors_with_options(vec![pixels.unwrap()], float.graph(), &options).unwrap();
    float
        .quantize(&pixels, &QuantizeOptions::default())
        .unwrap()
        .save(&path)
        .unwrap();
    let quantized = Model::load(&path).unwrap();

    let page = float
        .compare(&quantized, &pixels, &untimed())
        .unwrap()
        .to_html();
    assert!(
        page.contains("a&amp;b `c`.qmodel</dd>")
            && page.contains("options.std = Some(vec![0.5, 0.5, 0.5])")
    );
    // Floats are not normalized, whatever the model stores.
    let sources = compare(&float, &quantized, &images(1, 2)).sources;
    assert_eq!(
        (sources.preprocessing, &sources.data[..]),
        (None, "in memory")
    );
}
