//! A model's way from float to a file, and what it says about itself.

use std::ops::ControlFlow;

use qlower::data::{Dataset, Samples, Source};
use qlower::{
    Error, Model, QuantizeError, QuantizeOptions, RangeMethod, Session, SessionOptions, State,
};
use qlower::{qgraph, qruntime};

use crate::support::*;

#[test]
fn the_file_does_not_depend_on_order_backend_or_threads() {
    // A few outliers, so that each method has its own idea of the range.
    let mut pixels = floats(&images(1, 400)).to_vec();
    pixels[100] = 40.0;
    let (model, x) = (resnet(None), tensor(&[400, 3, 8, 8], &pixels));
    let shuffled = [rows(&x, (0..400).map(|index| index * 7 % 400))];
    let mut files = Vec::new();
    for range in [
        RangeMethod::MinMax,
        RangeMethod::Percentile(99.0),
        RangeMethod::SquaredError,
        RangeMethod::Entropy,
    ] {
        let mut options = QuantizeOptions::default();
        options.range = range;
        let expected = file(&try_quantize(&model, std::slice::from_ref(&x), &options).unwrap());
        for (backend, threads) in qruntime::backends()
            .into_iter()
            .zip([3, 2, 1].into_iter().cycle())
        {
            options.session = SessionOptions::default()
                .with_backend(backend)
                .with_threads(threads);
            let actual = file(&try_quantize(&model, &shuffled, &options).unwrap());
            assert!(actual == expected, "{range:?} on {backend}");
        }
        assert!(!files.contains(&expected), "{range:?} is ignored");
        files.push(expected);
    }
}

#[test]
fn a_saved_model_gives_the_same_bits_and_knows_its_sizes() {
    let folder = tempfile::tempdir().unwrap();
    let (float_path, path) = (folder.path().join("float"), folder.path().join("int8"));
    let float_bytes = resnet(None).save(&float_path).unwrap();
    let quantized = quantize(&Model::load(&float_path).unwrap(), &images(1, 32));
    let bytes = quantized.save(&path).unwrap();
    assert_eq!(bytes, std::fs::metadata(&path).unwrap().len());
    let summary = quantized.summary();
    assert_eq!(
        (summary.source_bytes, summary.file_bytes),
        (Some(float_bytes), Some(bytes))
    );
    // One byte for each weight, and four for each bias.
    assert_eq!(
        summary.weight_bytes,
        (216 + 576 + 576 + 40) + 4 * (3 * 8 + 5)
    );

    let (loaded, unseen) = (Model::load(&path).unwrap(), images(2, 8));
    assert_eq!(file(&loaded), file(&quantized));
    assert_eq!(run(&loaded, &unseen), run(&quantized, &unseen));
    assert!(snr(&run(&resnet(None), &unseen), &run(&loaded, &unseen)) > 33.0);
}

#[test]
fn the_summary_has_stable_json_keys() {
    let json = serde_json::to_value(quantize(&resnet(None), &images(1, 4)).summary()).unwrap();
    assert_eq!(json["state"], "integer");
    assert_eq!(json["integer_mac_share"], 1.0);
    assert_eq!(json["macs"], 64 * 216 + 2 * 16 * 576 + 40);
    assert_eq!(json["float_layers"], serde_json::json!([]));
    let input = serde_json::json!({"name": "x", "dtype": "f32", "shape": ["batch", 3, 8, 8]});
    assert_eq!(json["inputs"][0], input);
    let stem = serde_json::json!({
        "name": "stem", "op": "conv", "integer": true, "precision": "a8w8", "macs": 64 * 216,
        "weight_bytes": 216 + 32, "output_shape": ["batch", 8, 8, 8],
    });
    assert_eq!(json["layers"][1], stem);
}

#[test]
fn the_wrong_step_names_the_right_one() {
    let (float, x) = (resnet(None), [images(1, 4)]);
    let lowered = quantize(&float, &x[0]);
    let annotated = Model::from_graph(qgraph::raise(lowered.graph()).unwrap()).unwrap();
    let states = [&float, &annotated, &lowered].map(Model::state);
    assert_eq!(states, [State::Float, State::Annotated, State::Integer]);

    let refusal = |model| try_quantize(model, &x, &QuantizeOptions::default()).unwrap_err();
    assert!(
        float
            .lower()
            .unwrap_err()
            .to_string()
            .contains("use `quantize`")
    );
    assert!(refusal(&annotated).to_string().contains("use `lower`"));
    assert!(refusal(&lowered).to_string().contains("ready to `run`"));
    assert_eq!(
        run(&annotated.lower().unwrap(), &x[0]),
        run(&lowered, &x[0])
    );
}

#[test]
fn one_scale_for_a_whole_weight_is_an_option() {
    let mut net = Net::default();
    let x = net.input("x", &[1]);
    let y = net.layer(
        "linear",
        qgraph::Op::Linear,
        x,
        &[tensor(&[2, 1], &[127.0, 0.25])],
    );
    let (model, x) = (net.finish(&[y]), tensor(&[1, 1], &[255.0]));
    let mut options = QuantizeOptions::default();
    options.bias_correction = false;
    for (per_channel, expected) in [(true, 63.75), (false, 0.0)] {
        options.per_channel = per_channel;
        let quantized = try_quantize(&model, std::slice::from_ref(&x), &options).unwrap();
        assert!((floats(&run(&quantized, &x))[1] - expected).abs() < 1e-4);
    }
}

#[test]
fn progress_counts_samples_and_can_cancel() {
    let model = resnet(None);
    let data = Dataset::from_tensors(vec![images(1, 5)], model.graph()).unwrap();
    for stop_at in [2, 99] {
        let mut seen = Vec::new();
        let result =
            model
                .clone()
                .quantize_with_progress(&data, &QuantizeOptions::default(), &mut |step| {
                    assert!(step.done <= step.total.unwrap());
                    if step.stage == "calibrating" {
                        assert_eq!(step.total, Some(5));
                        seen.push(step.done);
                    }
                    match seen.last() == Some(&stop_at) {
                        true => ControlFlow::Break(()),
                        false => ControlFlow::Continue(()),
                    }
                });
        assert_eq!(seen, Vec::from_iter(0..=stop_at.min(5)));
        assert_eq!(matches!(result, Err(Error::Cancelled)), stop_at == 2);
    }
}

#[test]
fn no_data_and_senseless_options_are_refused() {
    struct Nothing;
    impl Source for Nothing {
        fn len(&self) -> usize {
            0
        }
        fn samples(&self) -> Samples<'_> {
            Box::new(std::iter::empty())
        }
    }
    let mut options = QuantizeOptions::default();
    assert!(matches!(
        resnet(None).quantize(&Nothing, &options),
        Err(Error::Quantize(QuantizeError::NoSamples))
    ));
    options.range = RangeMethod::Percentile(0.9999);
    let error = resnet(None).quantize(&Nothing, &options).unwrap_err();
    assert!(error.to_string().contains("such as 99.99"), "{error}");
}

#[test]
fn a_model_with_nothing_to_quantize_says_so() {
    let mut net = Net::default();
    let x = net.input("x", &[3, 8, 8]);
    let y = net.max_pool(x);
    let summary = quantize(&net.finish(&[y]), &images(1, 2)).summary();
    assert!(summary.notices[0].starts_with("nothing was quantized"));
}

#[test]
fn threads_can_share_a_session() {
    fn shareable<T: Send + Sync>(value: &T) -> &T {
        value
    }
    let (model, x) = (quantize(&resnet(None), &images(1, 4)), [images(2, 3)]);
    let session: Session = shareable(&model)
        .session(&SessionOptions::default())
        .unwrap();
    let expected = [run(&model, &x[0])];
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(session.run(&x).unwrap(), expected));
        }
    });
}
