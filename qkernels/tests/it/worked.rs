//! Values worked out by arithmetic alone, which pin the reference itself, and what backends refuse.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use qkernels::*;

pub fn backends() -> [Arc<dyn Backend>; 2] {
    [Arc::new(Reference), portable()]
}

pub fn image(height: usize, width: usize, channels: usize) -> Image {
    Image {
        batch: 1,
        height,
        width,
        channels,
    }
}

/// A layer of one output channel, whose result is its sum.
pub fn summing(inputs: usize, window: Window, weights: &[i8]) -> IntConv<'_> {
    IntConv {
        shape: ConvShape {
            window,
            ..ConvShape::linear(inputs, 1)
        },
        weights,
        weight_zero_points: &[0],
        input_zero_point: 0,
        bias: &[0],
        multipliers: &[1.0],
        offsets: &[0.0],
        epilogue: Epilogue::Floats(Clamp::NONE),
        hints: Hints::new(image(56, 56, inputs)),
    }
}

fn assert_gives(conv: &IntConv<'_>, image: Image, input: &[u8], expected: &[f32]) {
    for backend in backends() {
        let mut output = vec![f32::NAN; expected.len()];
        let kernel = backend.int_conv(conv).unwrap();
        kernel.run(
            image,
            input,
            None,
            Output::Floats(&mut output),
            &mut Serial::default(),
        );
        assert_eq!(output, expected, "{}", kernel.name());
    }
}

#[test]
fn extreme_products_do_not_saturate() {
    for (weight, sum) in [(127, 2_072_640.0), (-128, -2_088_960.0)] {
        let weights = [weight; 64];
        assert_gives(
            &summing(64, Window::POINT, &weights),
            image(1, 1, 64),
            &[255; 64],
            &[sum],
        );
    }
}

#[test]
fn padding_is_the_zero_point() {
    let conv = IntConv {
        input_zero_point: 100,
        ..summing(1, Window::square(3, 1, 1), &[1; 9])
    };
    assert_gives(&conv, image(1, 3, 1), &[101, 110, 90], &[11.0, 1.0, 0.0]);
}

#[test]
fn groups_keep_their_own_inputs_and_zero_points() {
    let window = Window {
        size: [1, 2],
        stride: [1, 2],
        pad_before: [0, 1],
        ..Window::POINT
    };
    let conv = IntConv {
        shape: ConvShape {
            inputs: 2,
            outputs: 6,
            groups: 2,
            window,
        },
        weight_zero_points: &[0, 1, 2, 3, 4, 5],
        input_zero_point: 10,
        bias: &[0, 0, 0, 0, 0, 1000],
        multipliers: &[1.0; 6],
        offsets: &[0.0; 6],
        ..summing(2, window, &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12])
    };
    // Centred, the groups' inputs are (0) 1 2 3 and (0) -1 0 10, and channel c has weights c + 1 and c + 2.
    let expected = [2, 3, 4, -5, -6, 993, 8, 13, 18, 50, 60, 1070].map(|sum| sum as f32);
    assert_gives(&conv, image(1, 3, 2), &[11, 9, 12, 10, 13, 20], &expected);
}

#[test]
fn requantizing_rounds_ties_to_even_before_the_zero_point() {
    let conv = IntConv {
        multipliers: &[0.5],
        epilogue: Epilogue::Bytes {
            grid: Grid::new(1u8, 0..=255),
            table: None,
        },
        ..summing(1, Window::POINT, &[1])
    };
    for backend in backends() {
        let (kernel, mut bytes) = (backend.int_conv(&conv).unwrap(), [0; 3]);
        kernel.run(
            image(3, 1, 1),
            &[1, 3, 5],
            None,
            Output::Bytes(&mut bytes),
            &mut Serial::default(),
        );
        assert_eq!(bytes, [1, 3, 3]);
    }
}

#[test]
fn a_last_window_that_hangs_over_averages_what_it_covers() {
    let window = Window {
        size: [1, 2],
        stride: [1, 2],
        ..Window::POINT
    };
    let average = Average {
        pooling: Pooling::Sliding {
            window,
            ceil_mode: true,
            count_padding: true,
        },
        input_zero_point: 5,
        scale_ratio: 1.0,
        grid: Grid::new(5u8, 0..=255),
    };
    for backend in backends() {
        let (input, mut bytes) = ([10, 20, 30, 40, 50], [0; 3]);
        backend.average_pool(
            &average,
            image(1, 5, 1),
            &input,
            &mut bytes,
            &mut Serial::default(),
        );
        assert_eq!(bytes, [15, 35, 50]);
    }
}

#[test]
fn winograd_is_chosen_up_to_its_bounds_and_not_beyond() {
    let chosen = |weights: &[i8], zero_point: i8, compact: bool| {
        let plain = summing(weights.len() / 9, Window::square(3, 1, 1), weights);
        let conv = IntConv {
            weight_zero_points: &[zero_point],
            hints: plain.hints.with_compact(compact),
            ..plain
        };
        portable().int_conv(&conv).unwrap().name() == "winograd"
    };
    assert!(chosen(&[127; 9 * 64], -100, false));
    assert!(!chosen(&[127; 9 * 64], -101, false));
    assert!(!chosen(&[127; 9 * 64], -100, true));

    let mut weights = [0; 9 * 240];
    weights[..1 << 11].fill(-128);
    assert!(!chosen(&weights, 0, false));
    weights[0] = -127;
    assert!(chosen(&weights, 0, false));
}

#[test]
fn a_sum_may_reach_the_end_of_32_bits_but_not_pass_it() {
    let (bias, too_large) = ([i32::MAX - 255], [i32::MAX - 254]);
    let conv = IntConv {
        bias: &bias,
        ..summing(1, Window::POINT, &[1])
    };
    assert_gives(&conv, image(1, 1, 1), &[255], &[i32::MAX as f32]);
    for backend in backends() {
        let refusal = backend.int_conv(&IntConv {
            bias: &too_large,
            ..conv.clone()
        });
        assert_eq!(refusal.err(), Some(Error::Overflow { channel: 0 }));
    }
}

#[test]
fn malformed_layers_are_refused() {
    let good = summing(2, Window::POINT, &[1, 2]);
    let shaped = |groups, window| IntConv {
        shape: ConvShape {
            groups,
            window,
            ..good.shape
        },
        ..good.clone()
    };
    for (conv, cause) in [
        (
            IntConv {
                weights: &[1],
                ..good.clone()
            },
            "the weight has 1",
        ),
        (
            IntConv {
                weight_zero_points: &[],
                ..good.clone()
            },
            "zero points",
        ),
        (
            IntConv {
                bias: &[],
                ..good.clone()
            },
            "bias",
        ),
        (
            IntConv {
                multipliers: &[],
                ..good.clone()
            },
            "multipliers",
        ),
        (
            IntConv {
                offsets: &[],
                ..good.clone()
            },
            "offsets",
        ),
        (shaped(0, Window::POINT), "groups"),
        (shaped(2, Window::POINT), "groups"),
        (shaped(1, Window::square(1, 0, 0)), "strides"),
        (shaped(1, Window::square(usize::MAX, 1, 0)), "sizes"),
    ] {
        for backend in backends() {
            let message = backend.int_conv(&conv).err().unwrap().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}

#[test]
fn slices_of_the_wrong_length_panic_before_anything_is_written() {
    for backend in backends() {
        let kernel = backend
            .int_conv(&summing(2, Window::POINT, &[1, 2]))
            .unwrap();
        for (inputs, outputs) in [(5, 3), (7, 3), (6, 2), (6, 4)] {
            let (input, mut output) = (vec![1; inputs], vec![-1.0; outputs]);
            let run = || {
                kernel.run(
                    image(3, 1, 2),
                    &input,
                    None,
                    Output::Floats(&mut output),
                    &mut Serial::default(),
                )
            };
            assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
            assert_eq!(output, vec![-1.0; outputs]);
        }
    }
}
