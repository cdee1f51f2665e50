//! Values worked out by arithmetic alone for the layers that take real inputs and give real results.

use qkernels::*;

use crate::worked::{backends, image, summing};

/// A layer whose results are its rescaled sums, with a limit of 100.
fn words(shape: ConvShape, sharing: Sharing, weights: &[i16]) -> WordConv<'_> {
    WordConv {
        shape,
        weights: WordWeights::Words(weights),
        sharing,
        limit: 100,
        multipliers: &[1.0; 2][..shape.outputs],
        offsets: &[0.0; 2][..shape.outputs],
        epilogue: Epilogue::Floats(Clamp::NONE),
        hints: qkernels::Hints::new(qkernels::Image {
            batch: 1,
            height: 1,
            width: 1,
            channels: shape.inputs,
        }),
    }
}

/// Equal, or both NaN.
fn assert_same(found: &[f32], expected: &[f32]) {
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
}

fn assert_gives(
    conv: &WordConv<'_>,
    image: Image,
    input: &[f32],
    scales: &[f32],
    expected: &[f32],
) {
    let (inner, serial) = (conv.sharing.axes(image)[2], &mut Serial::default());
    for backend in backends() {
        let (mut found, mut output) = (vec![0.0; scales.len()], vec![0.0; expected.len()]);
        backend
            .vectors()
            .word_scales(conv.limit, input, inner, &mut found, serial);
        assert_same(&found, scales);
        let kernel = backend.word_conv(conv).unwrap();
        kernel.run(image, input, scales, Output::Floats(&mut output), serial);
        assert_same(&output, expected);
    }
}

#[test]
fn each_pixel_has_its_own_scale_and_ties_go_to_even() {
    let conv = WordConv {
        multipliers: &[0.5],
        offsets: &[1.0],
        ..words(ConvShape::linear(3, 1), Sharing::Pixel, &[1, 1000, -10])
    };
    let input = [
        [200.0, 5.0, 7.0],
        [-25.0, 0.3, 0.0],
        [0.0; 3],
        [1.0, f32::INFINITY, 1.0],
    ];
    // The words are 100 2 4 and -100 1 0, so the sums are 2060 and 900.
    assert_gives(
        &conv,
        image(1, 4, 3),
        input.as_flattened(),
        &[2.0, 0.25, 1.0, f32::NAN],
        &[2061.0, 113.5, 1.0, f32::NAN],
    );
}

#[test]
fn channels_share_a_scale_by_sample_and_not_by_channel() {
    let shape = ConvShape {
        groups: 2,
        window: Window {
            size: [1, 2],
            pad_before: [0, 1],
            ..Window::POINT
        },
        ..ConvShape::linear(2, 2)
    };
    let (weights, input) = ([1, 2, 300, -1], [400.0, 1.0, -40.0, 12.5]);
    let by = |sharing| words(shape, sharing, &weights);
    // Apart, the channels are (0) 100 -10 and (0) 8 100. Together, the second is (0) 0 3.
    let pixels = image(1, 2, 2);
    assert_gives(
        &by(Sharing::Channel),
        pixels,
        &input,
        &[4.0, 0.125],
        &[800.0, -1.0, 320.0, 287.5],
    );
    assert_gives(
        &by(Sharing::Sample),
        pixels,
        &input,
        &[4.0],
        &[800.0, 0.0, 320.0, -12.0],
    );
}

#[test]
fn a_sum_of_words_may_reach_the_end_of_32_bits_but_not_pass_it() {
    // 131,080 * 16,383 is 2^31 - 8.
    let mut weights = [-16383; 9];
    weights[8] = -16;
    let at_limit = |weights| WordConv {
        limit: LARGEST_WORD,
        ..words(ConvShape::linear(9, 1), Sharing::Pixel, weights)
    };
    let mut heavier = weights;
    heavier[8] = -17;
    assert_gives(
        &at_limit(&weights),
        image(1, 1, 9),
        &[-16383.0; 9],
        &[1.0],
        &[2f32.powi(31)],
    );
    for backend in backends() {
        let refusal = backend.word_conv(&at_limit(&heavier)).err();
        assert_eq!(refusal, Some(Error::Overflow { channel: 0 }));
    }
}

#[test]
fn malformed_layers_of_words_are_refused() {
    let sound = words(ConvShape::linear(2, 1), Sharing::Pixel, &[1, 2]);
    let strided = ConvShape {
        window: Window::square(1, 2, 0),
        ..sound.shape
    };
    type Spoil<'a> = &'a dyn Fn(&mut WordConv<'_>);
    let faults: [(Spoil<'_>, &str); 6] = [
        (&|conv| conv.limit = 0, "limit"),
        (&|conv| conv.limit = 16384, "16383"),
        (
            &|conv| conv.weights = WordWeights::Words(&[1, i16::MIN]),
            "16383",
        ),
        (&|conv| conv.offsets = &[], "offsets"),
        (&|conv| conv.shape = strided, "share a scale"),
        (&|conv| conv.sharing = Sharing::Channel, "share a scale"),
    ];
    for (spoil, named) in faults {
        let mut conv = sound.clone();
        spoil(&mut conv);
        for backend in backends() {
            let message = backend.word_conv(&conv).err().unwrap().to_string();
            assert!(message.contains(named), "{message}");
        }
    }
}

#[test]
fn a_row_spans_254_steps_and_holds_zero() {
    let rows = [
        [-21.0, 487.0, 3.0],
        [127.0, 0.25, 0.75],
        [-254.0, -1.0, -2.5],
        [0.0; 3],
    ];
    for backend in backends() {
        let (mut bytes, mut scales, mut zeros) = ([9; 12], [9.0; 4], [9; 4]);
        let vectors = backend.vectors();
        vectors.quantize_min_max(
            rows.as_flattened(),
            None,
            &mut bytes,
            &mut scales,
            &mut zeros,
        );
        assert_eq!(
            (scales, zeros),
            ([2.0, 0.5, 1.0, f32::MIN_POSITIVE], [10, 0, 254, 0])
        );
        assert_eq!(bytes, [0, 254, 12, 254, 0, 2, 0, 253, 252, 0, 0, 0]);
        for row in [
            [1.0, f32::NAN],
            [f32::NEG_INFINITY, 1.0],
            [f32::MIN, f32::MAX],
        ] {
            vectors.quantize_min_max(
                &row,
                None,
                &mut bytes[..2],
                &mut scales[..1],
                &mut zeros[..1],
            );
            assert!(scales[0].is_nan(), "{row:?}");
        }
    }
}

#[test]
fn an_addend_comes_before_a_clamp_and_after_an_activation() {
    // The rescaled sums are -4, 0 and 6.
    for (epilogue, expected) in [
        (
            Epilogue::Floats(Clamp { min: 0.0, max: 6.0 }),
            [1.0, 0.0, 6.0],
        ),
        (Epilogue::Activated(Activation::Hardswish), [5.0, -1.0, 8.0]),
    ] {
        let conv = IntConv {
            offsets: &[-4.0],
            epilogue,
            ..summing(1, Window::POINT, &[2])
        };
        for backend in backends() {
            let (addend, mut sums) = (&[5.0, -1.0, 2.0], [f32::NAN; 3]);
            let output = Output::FloatAdd {
                addend,
                sum: &mut sums,
            };
            let kernel = backend.int_conv(&conv).unwrap();
            kernel.run(
                image(1, 3, 1),
                &[0, 2, 5],
                None,
                output,
                &mut Serial::default(),
            );
            assert_eq!(sums, expected);
        }
    }
}

#[test]
fn a_mean_adds_doubles_in_order() {
    // In f32 the first column would lose its 4; the second loses its own, as it comes between the large ones.
    let input = [[1e9, 1e18], [4.0, 4.0], [-1e9, -1e18], [0.0, 8.0]];
    for backend in backends() {
        let mut means = [f32::NAN; 2];
        backend
            .vectors()
            .mean(input.as_flattened(), 4, 2, &mut means);
        assert_eq!(means, [1.0, 2.0]);
    }
}
