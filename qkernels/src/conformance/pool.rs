//! Cases of pooling.

use proptest::array::uniform2;
use proptest::prelude::*;

use super::operands::{Inputs, zero_points};
use super::shapes::{channels, image_for, images, pixels, squares, windows};
use super::trial::{Cases, cases};
use crate::{Average, Image, Pooling};

fn poolings() -> impl Strategy<Value = (Pooling, Image)> {
    let windows = prop_oneof![squares(&[2, 3]), windows(4)];
    let counts = prop_oneof![20 => channels(130), 1 => Just(0)];
    let sliding = (
        windows,
        pixels(12, 12),
        uniform2(0..4usize),
        counts,
        any::<[bool; 2]>(),
    );
    let sliding = sliding.prop_map(
        |(window, pixels, slack, channels, [ceil_mode, count_padding])| {
            let pooling = Pooling::Sliding {
                window,
                ceil_mode,
                count_padding,
            };
            (pooling, image_for(&window, pixels, slack, channels))
        },
    );
    // Global pooling of more than 257 pixels takes a sum past 16 bits.
    let adaptive = prop_oneof![Just([1, 1]), uniform2(0..=7usize)].prop_map(Pooling::Adaptive);
    prop_oneof![2 => sliding, 1 => (adaptive, images((pixels(30, 30), channels(100))))]
}

pub(super) fn max() -> Cases {
    cases!(
        [
            layer = poolings(),
            zero = zero_points(),
            inputs = Inputs::any()
        ],
        move |trial| {
            let (pooling, image) = layer;
            let input = inputs.draw(image, zero, &mut trial.random);
            let (input, len) = (trial.place(input), pooling.output(image).elements());
            trial.compare(len, |backend, output, workers| {
                backend.max_pool(&pooling, image, &input, output, workers)
            })
        }
    )
}

pub(super) fn average() -> Cases {
    let extreme = prop::sample::select(&[1e-300, 1e-40, 1e9, 1e38, 1e300][..]);
    let ratios = prop_oneof![4 => Just(1.0), 5 => 0.3..8.0, 1 => extreme];
    cases!(
        [
            layer = poolings(),
            zero = zero_points(),
            inputs = Inputs::any(),
            scale_ratio = ratios
        ],
        move |trial| {
            let (pooling, image) = layer;
            let input = inputs.draw(image, zero, &mut trial.random);
            let (input, len) = (trial.place(input), pooling.output(image).elements());
            let average = Average {
                pooling,
                input_zero_point: zero,
                scale_ratio,
                grid: trial.random.grid(),
            };
            trial.compare(len, |backend, output, workers| {
                backend.average_pool(&average, image, &input, output, workers)
            })
        }
    )
}
