//! A trained network with hardswish and squeeze-and-excite, from `tools/fixtures/train_hardswish.py`.

use qlower::data::Dataset;
use qlower::{Model, QuantizeOptions, Tensor};

use crate::editing::{npy, testdata};
use crate::support::*;

const PICTURES: usize = 500;

fn classes(model: &Model, pictures: &Tensor) -> Vec<usize> {
    let best = |scores: &[f32]| (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    let scores = run(model, pictures);
    floats(&scores).chunks(10).filter_map(best).collect()
}

/// The share of the demo's test pictures that get the float model's class, with all layers in integers.
fn agreement(quantize: impl FnOnce(&Model, &Dataset) -> qlower::Result<Model>) -> f64 {
    let model = Model::load(testdata("trained/hardswish.pt2")).unwrap();
    let data = Dataset::open(
        testdata("../demo/calib.npz"),
        model.graph(),
        &Default::default(),
    );
    let quantized = quantize(&model, &data.unwrap()).unwrap();
    assert_eq!(quantized.summary().integer_mac_share, 1.0);

    let pictures = rows(&npy("../demo/test.npz"), 0..PICTURES);
    let [expected, actual] = [&model, &quantized].map(|model| classes(model, &pictures));
    let alike = expected.iter().zip(&actual).filter(|(a, b)| a == b);
    alike.count() as f64 / PICTURES as f64
}

#[test]
fn plain_int8_ruins_it() {
    let plain = QuantizeOptions::from_toml("search = false").unwrap();
    let share = agreement(|model, data| model.quantize(data, &plain));
    assert!(share < 0.75, "{share}");
}

#[test]
fn default_options_keep_its_classes() {
    let share = agreement(|model, data| model.quantize(data, &QuantizeOptions::default()));
    assert!(share >= 0.99, "{share}");
}

#[test]
fn no_data_is_needed_to_keep_them() {
    let share = agreement(|model, _| model.quantize_dynamic(&QuantizeOptions::default()));
    assert!(share >= 0.99, "{share}");
}
