//! Cases of pooling.

use proptest::array::uniform2;
use proptest::prelude::*;

use super::operands::{Inputs, zero_points};
use super::shapes::{channels, image_for, pixels, squares, windows};
use super::trial::{Case, Trial, Verdict};
use crate::{Average, Image, Pooling, Window};

#[derive(Clone, Copy, Debug)]
struct Pool {
    pooling: Pooling,
    image: Image,
    input_zero_point: u8,
    inputs: Inputs,
}

impl Pool {
    fn any() -> impl Strategy<Value = Self> {
        let windows = prop_oneof![squares(&[2, 3]), windows(4)];
        let counts = prop_oneof![20 => channels(130), 1 => Just(0)];
        let sliding = (
            (windows, pixels(12, 12), uniform2(0..4usize), counts),
            any::<[bool; 2]>(),
        )
            .prop_map(|((window, pixels, slack, channels), flags)| {
                let [ceil_mode, count_padding] = flags;
                let pooling = Pooling::Sliding {
                    window,
                    ceil_mode,
                    count_padding,
                };
                (pooling, image_for(&window, pixels, slack, channels))
            });
        // Global pooling of more than 257 pixels takes a sum past 16 bits.
        let sizes = prop_oneof![Just([1, 1]), uniform2(0..=7usize)];
        let adaptive =
            (sizes, pixels(30, 30), channels(100)).prop_map(|(size, pixels, channels)| {
                let image = image_for(&Window::POINT, pixels, [0; 2], channels);
                (Pooling::Adaptive(size), image)
            });
        let shapes = prop_oneof![2 => sliding, 1 => adaptive];
        (shapes, zero_points(), Inputs::any()).prop_map(
            |((pooling, image), input_zero_point, inputs)| Self {
                pooling,
                image,
                input_zero_point,
                inputs,
            },
        )
    }

    /// The input, and the output's length.
    fn draw(&self, trial: &mut Trial<'_>) -> (Vec<u8>, usize) {
        let (image, zero) = (self.image, self.input_zero_point);
        let input = self.inputs.draw(image, zero, &mut trial.random);
        (input, self.pooling.output(image).elements())
    }
}

#[derive(Debug)]
pub(super) struct MaxPool(Pool);

pub(super) fn max() -> impl Strategy<Value = MaxPool> {
    Pool::any().prop_map(MaxPool)
}

impl Case for MaxPool {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (Self(pool), (input, len)) = (self, self.0.draw(trial));
        let input = trial.place(input);
        trial.compare(trial.backends(), len, |backend, output, workers| {
            backend.max_pool(&pool.pooling, pool.image, &input, output, workers)
        })
    }
}

#[derive(Debug)]
pub(super) struct AveragePool {
    pool: Pool,
    scale_ratio: f64,
}

pub(super) fn average() -> impl Strategy<Value = AveragePool> {
    let extreme = prop::sample::select(&[1e-300, 1e-40, 1e9, 1e38, 1e300][..]);
    let ratios = prop_oneof![4 => Just(1.0), 5 => 0.3..8.0, 1 => extreme];
    (Pool::any(), ratios).prop_map(|(pool, scale_ratio)| AveragePool { pool, scale_ratio })
}

impl Case for AveragePool {
    fn check(&self, trial: &mut Trial<'_>) -> Verdict {
        let (input, len) = self.pool.draw(trial);
        let average = Average {
            pooling: self.pool.pooling,
            input_zero_point: self.pool.input_zero_point,
            scale_ratio: self.scale_ratio,
            grid: trial.random.grid(),
        };
        let input = trial.place(input);
        trial.compare(trial.backends(), len, |backend, output, workers| {
            backend.average_pool(&average, self.pool.image, &input, output, workers)
        })
    }
}
