//! The kernel that each backend gives to the layers of real models, and at the bound of byte pairs.

use qkernels::{
    Backend, Clamp, ConvShape, Epilogue, Hints, Image, IntConv, IntConvKernel, Output, Serial,
    Window,
};

fn named(name: &str) -> Option<std::sync::Arc<dyn qkernels::Backend>> {
    let mut backends = backend_arm::available().into_iter();
    backends.find(|backend| backend.name() == name)
}

fn square(side: usize, channels: usize) -> Image {
    Image {
        batch: 1,
        height: side,
        width: side,
        channels,
    }
}

/// A layer whose outputs are its plain sums, with the input zero point 0.
fn pack(
    backend: &dyn Backend,
    shape: ConvShape,
    side: usize,
    weights: &[i8],
) -> Box<dyn IntConvKernel> {
    let conv = IntConv {
        shape,
        weights,
        weight_zero_points: &vec![0; shape.outputs],
        input_zero_point: 0,
        bias: &vec![0; shape.outputs],
        multipliers: &vec![1.0; shape.outputs],
        offsets: &vec![0.0; shape.outputs],
        epilogue: Epilogue::Floats(Clamp::NONE),
        hints: Hints::new(square(side, shape.inputs)),
    };
    backend.int_conv(&conv).unwrap()
}

#[test]
fn winograd_serves_only_where_there_is_no_dot_product() {
    let direct = ["byte pairs", "signed bytes", "byte matrices"];
    let wide = ["winograd", "signed bytes", "byte matrices"];
    let layers = [
        (3, 32, 3, 224, direct),
        (64, 64, 3, 56, wide),
        (256, 256, 3, 14, wide),
        (256, 256, 3, 2, direct),
        (96, 576, 1, 14, direct),
        (96, 8, 1, 56, ["byte pairs", "bytes", "byte matrices"]),
    ];
    for (inputs, outputs, size, side, kernels) in layers {
        let shape = ConvShape {
            inputs,
            outputs,
            groups: 1,
            window: Window::square(size, 1, size / 2),
        };
        let weights = vec![3; shape.depth() * outputs];
        for (name, kernel) in ["neon", "neon-dotprod", "neon-i8mm"]
            .into_iter()
            .zip(kernels)
        {
            if let Some(backend) = named(name) {
                assert_eq!(
                    pack(&*backend, shape, side, &weights).name(),
                    kernel,
                    "{name}, {shape:?}, {side}"
                );
            }
        }
    }
}

#[test]
fn byte_pairs_are_left_only_for_weights_that_could_overflow_a_word() {
    let (neon, depth) = (named("neon").unwrap(), 7);
    for first in 0..depth {
        for second in first + 1..depth {
            let mut weights = vec![-127; depth];
            (weights[first], weights[second]) = (-128, -128);
            let kernel = pack(&*neon, ConvShape::linear(depth, 1), 1, &weights);
            let share_a_word = second == first + 2 && first / 4 == second / 4;
            assert_eq!(
                kernel.name(),
                if share_a_word { "words" } else { "byte pairs" }
            );
            for byte in [0, 255] {
                let mut sum = [f32::NAN];
                kernel.run(
                    square(1, depth),
                    &vec![byte; depth],
                    None,
                    Output::Floats(&mut sum),
                    &mut Serial::default(),
                );
                assert_eq!(sum[0], f32::from(byte) * -(5.0 * 127.0 + 2.0 * 128.0));
            }
        }
    }
}
