//! The sizes of convolutions.

use std::ops::RangeInclusive;

use proptest::array::uniform2;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{ConvShape, Image, Window};

/// The most multiply-adds in a case, unless one pixel takes more: the reference is slow.
const BUDGET: usize = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Layer {
    pub shape: ConvShape,
    pub image: Image,
}

impl Layer {
    /// The layer whose output has about `[batch, height, width]`, or fewer pixels if the budget says so.
    fn with_output(shape: ConvShape, mut pixels: [usize; 3], slack: [usize; 2]) -> Self {
        let most = (BUDGET / (shape.depth() * shape.outputs).max(1)).max(1);
        while pixels.iter().product::<usize>() > most {
            if let Some(longest) = pixels.iter_mut().max() {
                *longest -= longest.div_ceil(8);
            }
        }
        Self {
            shape,
            image: image_for(&shape.window, pixels, slack, shape.inputs),
        }
    }
}

/// An image on which `window` fits `size` times, with up to `slack` pixels to spare.
pub(super) fn image_for(
    window: &Window,
    [batch, size @ ..]: [usize; 3],
    slack: [usize; 2],
    channels: usize,
) -> Image {
    let [height, width] = [0, 1].map(|axis| {
        let (stride, padding) = (
            window.stride[axis],
            window.pad_before[axis] + window.pad_after[axis],
        );
        let covered = size[axis] * stride + window.extent(axis) + slack[axis] % stride;
        let least = size[axis].min(1);
        covered.saturating_sub(stride + padding).max(least)
    });
    Image {
        batch,
        height,
        width,
        channels,
    }
}

/// From `[batch, height, width]` and the channels.
pub(super) fn images(
    sizes: impl Strategy<Value = ([usize; 3], usize)>,
) -> impl Strategy<Value = Image> {
    sizes.prop_map(|(pixels, channels)| image_for(&Window::POINT, pixels, [0; 2], channels))
}

/// Any count up to `most`, and often a whole number of vectors or one off.
pub(super) fn channels(most: usize) -> BoxedStrategy<usize> {
    prop_oneof![
        1..=most,
        (1..=most / 8).prop_map(|eights| 8 * eights),
        (1..=most.div_ceil(32), 0..3usize).prop_map(|(vectors, odd)| 32 * vectors + odd - 1),
    ]
    .boxed()
}

/// `[batch, height, width]`, sometimes with no pixels.
pub(super) fn pixels(height: usize, width: usize) -> BoxedStrategy<[usize; 3]> {
    prop_oneof![
        20 => [1..=1usize, 1..=height, 1..=width],
        8 => [2..=4usize, 1..=height, 1..=width],
        1 => [0..=1usize, 0..=1, 0..=1],
    ]
    .boxed()
}

/// Windows whose axes have nothing in common.
pub(super) fn windows(most_taps: usize) -> BoxedStrategy<Window> {
    let step = || uniform2(prop_oneof![3 => Just(1), 2 => 1..=4usize]);
    let padding = || uniform2(prop_oneof![Just(0), 0..=4usize]);
    let size = uniform2(1..=most_taps);
    (size, step(), step(), padding(), padding())
        .prop_map(|(size, stride, dilation, pad_before, pad_after)| Window {
            size,
            stride,
            dilation,
            pad_before,
            pad_after,
        })
        .boxed()
}

/// The windows of real networks: unpadded, padded evenly, or padded as TensorFlow does.
pub(super) fn squares(sizes: &'static [usize]) -> BoxedStrategy<Window> {
    let shortfalls = select(&[[0, 0], [0, 0], [1, 0], [9, 9]][..]);
    (select(sizes), 1..=2usize, shortfalls)
        .prop_map(|(size, stride, [before, after])| Window {
            pad_before: [(size / 2).saturating_sub(before); 2],
            pad_after: [(size / 2).saturating_sub(after); 2],
            ..Window::square(size, stride, 0)
        })
        .boxed()
}

/// One-dimensional windows, along `axis`.
fn lines(axis: usize) -> impl Strategy<Value = Window> {
    (1..=31usize, 1..=2usize, 1..=3usize, uniform2(0..=15usize)).prop_map(
        move |(size, stride, dilation, [before, after])| {
            let mut window = Window::POINT;
            (window.size[axis], window.stride[axis]) = (size, stride);
            window.dilation[axis] = dilation;
            (window.pad_before[axis], window.pad_after[axis]) = (before, after);
            window
        },
    )
}

fn layers(
    groups: impl Strategy<Value = usize> + 'static,
    group_inputs: impl Strategy<Value = usize> + 'static,
    group_outputs: impl Strategy<Value = usize> + 'static,
    windows: impl Strategy<Value = Window> + 'static,
    pixels: impl Strategy<Value = [usize; 3]> + 'static,
) -> BoxedStrategy<Layer> {
    let counts = [groups.boxed(), group_inputs.boxed(), group_outputs.boxed()];
    (counts, windows.boxed(), pixels.boxed(), uniform2(0..4usize))
        .prop_map(|([groups, inputs, outputs], window, pixels, slack)| {
            let shape = ConvShape {
                inputs: groups * inputs,
                outputs: groups * outputs,
                groups,
                window,
            };
            Layer::with_output(shape, pixels, slack)
        })
        .boxed()
}

const ONE: RangeInclusive<usize> = 1..=1;

pub(super) fn convolutions() -> BoxedStrategy<Layer> {
    let patches = (2..=8usize).prop_map(|size| Window::square(size, size, 0));
    let first_windows = prop_oneof![4 => squares(&[3, 5, 7]), 1 => patches];
    let colours = prop_oneof![1..=4usize, Just(3)];
    prop_oneof![
        6 => layers(ONE, channels(40), channels(70), windows(4), pixels(9, 14)),
        3 => layers(ONE, channels(40), channels(70), squares(&[1, 3, 5]), pixels(14, 14)),
        6 => layers(ONE, colours, channels(64), first_windows, pixels(12, 40)),
        4 => layers(2..=5usize, 1..=20usize, 1..=40usize, windows(3), pixels(8, 8)),
        2 => layers(select(&[4, 6, 16][..]), 1..=8usize, 1..=8usize, squares(&[1, 3]), pixels(9, 14)),
        1 => layers(2..=9usize, ONE, 2..=4usize, windows(3), pixels(8, 8)),
        1 => layers(ONE, 1..=12usize, channels(40), lines(1), pixels(1, 150)),
        1 => layers(1..=2usize, 0..=1usize, 0..=2usize, windows(2), pixels(3, 3)),
    ]
    .boxed()
}

fn padded_three_by_three() -> impl Strategy<Value = Window> {
    let uneven = uniform2(uniform2(0..=3usize)).prop_map(|[pad_before, pad_after]| Window {
        pad_before,
        pad_after,
        ..Window::square(3, 1, 0)
    });
    prop_oneof![Just(Window::square(3, 1, 1)), uneven]
}

pub(super) fn three_by_three() -> BoxedStrategy<Layer> {
    let window = padded_three_by_three;
    prop_oneof![
        2 => layers(ONE, channels(96), channels(70), window(), pixels(12, 12)),
        // Few outputs leave room for many tiles.
        1 => layers(ONE, channels(48), 1..=3usize, window(), pixels(30, 40)),
        1 => layers(ONE, channels(40), channels(40), window(), pixels(2, 150)),
    ]
    .boxed()
}

/// Deep enough for weights of 127 to reach the bound on their sum, with pixels that see no padding.
pub(super) fn deep_three_by_three() -> BoxedStrategy<Layer> {
    let window = Just(Window::square(3, 1, 0));
    layers(ONE, 232..=290usize, 1..=18usize, window, pixels(6, 6))
}

pub(super) fn depthwise() -> BoxedStrategy<Layer> {
    let groups = |most| channels(most).prop_map(|groups| groups.max(2));
    let usual = || squares(&[3, 3, 5, 7]);
    prop_oneof![
        8 => layers(groups(100), ONE, ONE, usual(), pixels(20, 20)),
        6 => layers(groups(70), ONE, ONE, windows(9), pixels(14, 14)),
        2 => layers(groups(24), ONE, ONE, usual(), pixels(10, 400)),
        1 => layers(groups(600), ONE, ONE, usual(), pixels(24, 24)),
        1 => layers(groups(40), ONE, ONE, lines(0), pixels(200, 1)),
        1 => layers(groups(40), ONE, ONE, lines(1), pixels(1, 600)),
    ]
    .boxed()
}

/// The depthwise layers of mobile networks.
pub(super) fn usual_depthwise() -> BoxedStrategy<Layer> {
    let groups = channels(100).prop_map(|groups| groups.max(2));
    layers(groups, ONE, ONE, squares(&[3, 5]), pixels(30, 12))
}

pub(super) fn linear() -> BoxedStrategy<Layer> {
    let point = || Just(Window::POINT);
    prop_oneof![
        4 => layers(ONE, channels(100), channels(100), point(), pixels(15, 15)),
        2 => layers(ONE, 1..=9usize, channels(70), point(), pixels(300, 1)),
        3 => layers(ONE, channels(4200), 1..=40usize, point(), pixels(60, 1)),
        1 => layers(ONE, channels(800), channels(600), point(), pixels(3, 1)),
        1 => layers(ONE, channels(40), 60..=9000usize, point(), pixels(3, 1)),
    ]
    .boxed()
}

/// Linear layers, and 1x1 convolutions with few channels and many pixels, or with groups.
pub(super) fn pointwise() -> BoxedStrategy<Layer> {
    let point = || Just(Window::POINT);
    prop_oneof![
        6 => linear(),
        2 => layers(ONE, channels(40), channels(40), point(), pixels(60, 60)),
        1 => layers(2..=5usize, 0..=20usize, 1..=40usize, point(), pixels(8, 8)),
    ]
    .boxed()
}

/// Layers that filter each channel alone, even if there is only one.
pub(super) fn channelwise() -> BoxedStrategy<Layer> {
    let single = layers(ONE, ONE, ONE, windows(5), pixels(9, 9));
    prop_oneof![12 => depthwise(), 7 => usual_depthwise(), 1 => single].boxed()
}

/// Linear layers whose rows are whole blocks of 8, 16 or 32 inputs.
pub(super) fn whole_blocks() -> BoxedStrategy<Layer> {
    let depth = (select(&[32, 32, 16, 8][..]), 1..=9usize).prop_map(|(block, count)| block * count);
    layers(ONE, depth, channels(96), Just(Window::POINT), pixels(30, 1))
}

/// Linear layers with enough work for every kernel that scans its inputs first.
pub(super) fn wide_blocks() -> BoxedStrategy<Layer> {
    let depth = (4..=60usize).prop_map(|count| 16 * count);
    layers(
        ONE,
        depth,
        60..=200usize,
        Just(Window::POINT),
        pixels(20, 1),
    )
}

/// Layers of so few inputs that they are a raw signal.
pub(super) fn shallow() -> BoxedStrategy<Layer> {
    let windows = squares(&[1, 3, 7]);
    layers(ONE, 1..=4usize, channels(40), windows, pixels(6, 6))
}
