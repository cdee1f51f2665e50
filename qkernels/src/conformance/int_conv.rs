//! Cases of integer convolution.

use proptest::prelude::*;
use proptest::sample::select;

use super::dynamic::DrawnScales;
use super::epilogue::{Channel, Ending, Finish, Scaling};
use super::operands::{Inputs, Lanes, Weights, zero_points};
use super::random::Random;
use super::shapes::{self, Layer};
use super::trial::{Cases, Trial, Verdict, cases};
use crate::{Backend, ConvShape, Hints, Image, IntConv, Output, Reference, Serial, Window};

/// What a case draws its data from.
#[derive(Clone, Copy, Debug)]
struct Convolution {
    layer: Layer,
    input_zero_point: u8,
    inputs: Inputs,
    weights: Weights,
    ending: Ending,
}

fn combine(
    layers: BoxedStrategy<Layer>,
    inputs: impl Strategy<Value = (u8, Inputs)> + 'static,
    weights: impl Strategy<Value = Weights> + 'static,
    endings: impl Strategy<Value = Ending> + 'static,
) -> BoxedStrategy<Convolution> {
    (layers, inputs, weights, endings)
        .prop_map(
            |(layer, (input_zero_point, inputs), weights, ending)| Convolution {
                layer,
                input_zero_point,
                inputs,
                weights,
                ending,
            },
        )
        .boxed()
}

/// A backend is told to expect a height and width of `size`, whatever the real ones.
fn hinted(convs: impl Strategy<Value = Convolution> + 'static, scales_pixels: bool) -> Cases {
    let sizes = select(&[56, 56, 56, 224, 14, 7, 1, 0][..]);
    cases!(
        [
            conv = convs,
            size = sizes,
            compact = prop::bool::weighted(0.15)
        ],
        move |trial| {
            let image = shapes::image_for(
                &Window::POINT,
                [1, size, size],
                [0; 2],
                conv.layer.shape.inputs,
            );
            let hints = Hints::new(image).with_compact(compact);
            conv.check(
                hints.with_fills_range(trial.random.one_in(4)),
                scales_pixels,
                trial,
            )
        }
    )
}

fn any_inputs() -> impl Strategy<Value = (u8, Inputs)> {
    (zero_points(), Inputs::any())
}

pub(super) fn on(layers: BoxedStrategy<Layer>) -> Cases {
    hinted(
        combine(layers, any_inputs(), Weights::any(), Ending::any()),
        false,
    )
}

/// Any depthwise layers, and enough of the kind for which a backend may have a kernel of its own.
pub(super) fn depthwise() -> Cases {
    let endings = (select(&[Scaling::Spread, Scaling::Ties][..]), any::<bool>())
        .prop_map(|(scaling, table)| Ending::Bytes { scaling, table });
    let usual = combine(
        shapes::usual_depthwise(),
        any_inputs(),
        Just(Weights::Uniform),
        endings,
    );
    prop_oneof![2 => on(shapes::depthwise()), 1 => hinted(usual, false)].boxed()
}

pub(super) fn scaled_pixels() -> Cases {
    let endings = prop_oneof![1 => Just(Ending::Sums), 3 => Ending::floats()];
    let convs = combine(shapes::pointwise(), any_inputs(), Weights::any(), endings);
    hinted(convs, true)
}

fn exact_sums(
    layers: BoxedStrategy<Layer>,
    inputs: impl Strategy<Value = (u8, Inputs)> + 'static,
    weights: impl Strategy<Value = Weights> + 'static,
) -> Cases {
    hinted(combine(layers, inputs, weights, Just(Ending::Sums)), false)
}

pub(super) fn at_word_bounds() -> Cases {
    let lanes = |centred| Lanes::any(centred).prop_map(Inputs::Lanes);
    let extreme = || (zero_points(), Inputs::extreme());
    let worst = || Just(Weights::ExtremeChannels);
    let small = prop_oneof![Just(0), 0..=24u8];
    let large = prop_oneof![Just(128), 23..=255u8];
    prop_oneof![
        3 => exact_sums(shapes::whole_blocks(), (small, lanes(false)), worst()),
        3 => exact_sums(shapes::whole_blocks(), (large, lanes(true)), worst()),
        2 => exact_sums(shapes::wide_blocks(), (Just(128), Inputs::level()), worst()),
        2 => exact_sums(shapes::wide_blocks(), (Just(0), Inputs::sparse()), prop_oneof![worst(), Just(Weights::Uniform)]),
        1 => exact_sums(shapes::whole_blocks(), extreme(), worst()),
        1 => exact_sums(shapes::whole_blocks(), extreme(), Weights::pairs()),
        2 => exact_sums(shapes::shallow(), extreme(), Weights::pairs()),
    ]
    .boxed()
}

pub(super) fn at_winograd_bounds() -> Cases {
    const SUM: i32 = (1 << 18) - 1;
    let extreme = || (zero_points(), Inputs::extreme());
    let largest = (
        select(&[138, 139, 140, 227, 228, 255][..]),
        select(&[1, -1][..]),
    )
        .prop_map(|(magnitude, sign)| Weights::OneChannelAt(sign * magnitude));
    let worst = (
        zero_points(),
        prop_oneof![Inputs::extreme(), Just(Inputs::Chequered)],
    );
    // Inputs of 255 are 127 from the centre, so they overflow later than inputs of 0.
    let sums = select(&[SUM, -SUM, -SUM, SUM + 1, -SUM - 1, -SUM - 1, SUM + 2100][..]);
    prop_oneof![
        exact_sums(shapes::three_by_three(), worst, largest),
        exact_sums(
            shapes::deep_three_by_three(),
            extreme(),
            sums.prop_map(Weights::OneChannelSumsTo)
        ),
    ]
    .boxed()
}

/// Finds the range of each output channel's sums, from `conv` with a [`Finish::plain`].
fn survey(conv: &IntConv<'_>, image: Image, input: &[u8], random: &mut Random) -> Vec<Channel> {
    let result = conv.shape.output(image);
    let mut sums = vec![0.0; result.elements()];
    let kernel = Reference.int_conv(conv).expect("no case is so deep");
    let output = Output::Floats(&mut sums);
    kernel.run(image, input, None, output, &mut Serial::default());
    let reach = conv.input_zero_point.max(255 - conv.input_zero_point);
    let channel = |channel: usize| Channel {
        headroom: i32::MAX - i32::from(reach) * conv.magnitude(channel) as i32,
        ..Channel::among(&sums, channel, result.channels, random)
    };
    (0..result.channels).map(channel).collect()
}

/// Any filters that a kernel can `read` back are the `centred` ones.
pub(super) fn check_filters(
    shape: &ConvShape,
    centred: &[i16],
    read: impl Fn(usize, &mut [f32]) -> bool,
) -> Verdict {
    if shape.groups > 1 {
        return Ok(());
    }
    let depth = shape.depth();
    let (mut expected, mut found) = (vec![0.0; depth], vec![f32::NAN; depth]);
    for (output, filter) in centred.chunks(depth.max(1)).enumerate() {
        shape.order_by_tap(filter, &mut expected, f32::from);
        if read(output, &mut found) && found != expected {
            return Err(format!("filter {output} is {found:?}, not {expected:?}"));
        }
    }
    Ok(())
}

impl Convolution {
    fn check(&self, hints: Hints, scales_pixels: bool, trial: &mut Trial<'_>) -> Verdict {
        let (Layer { shape, image }, random) = (self.layer, &mut trial.random);
        let zero = self.input_zero_point;
        let input = self.inputs.draw(image, zero, random);
        let (weights, weight_zero_points) = self.weights.draw(&shape, random);
        let plain = Finish::plain(shape.outputs);
        let conv = IntConv {
            shape,
            weights: &weights,
            weight_zero_points: &weight_zero_points,
            input_zero_point: zero,
            bias: &plain.bias,
            multipliers: &plain.multipliers,
            offsets: &plain.offsets,
            epilogue: plain.epilogue.clone(),
            hints,
        };
        let channels = survey(&conv, image, &input, random);
        let finish = self.ending.draw(&channels, random);
        let conv = IntConv {
            bias: &finish.bias,
            multipliers: &finish.multipliers,
            offsets: &finish.offsets,
            epilogue: finish.epilogue.clone(),
            ..conv
        };

        let Some(kernels) = trial.pack(|backend| backend.int_conv(&conv))? else {
            return Ok(());
        };
        trial.kernel = Some(kernels[1].name());
        let centred = Vec::from_iter((0..shape.outputs).flat_map(|channel| conv.centred(channel)));
        check_filters(&shape, &centred, |output, filter| {
            kernels[1].read_filter(output, filter)
        })?;
        let len = shape.output(image).elements();
        let (result, random) = (shape.output(image), &mut trial.random);
        let drawn = match self.ending {
            Ending::Add { .. } => None,
            _ if scales_pixels => Some(DrawnScales::by_pixel(result, random)),
            _ => DrawnScales::sometimes(result, zero, random),
        };
        let (input, scales) = (trial.place(input), drawn.as_ref().map(DrawnScales::view));
        let kernels = kernels.each_ref();
        self.ending
            .compare(trial, kernels, len, |kernel, output, workers| {
                kernel.run(image, &input, scales, output, workers)
            })
    }
}
