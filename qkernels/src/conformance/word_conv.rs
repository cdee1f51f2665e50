//! Cases of convolution on 16-bit inputs.

use proptest::prelude::*;

use super::dynamic::{along_middle, values};
use super::epilogue::{Channel, Ending, Finish};
use super::int_conv::check_filters;
use super::operands::Weights;
use super::random::Random;
use super::shapes::{self, Layer};
use super::trial::{Cases, cases};
use crate::{
    Backend, ConvShape, LARGEST_WORD, Output, Reference, Serial, Sharing, VectorKernels, WordConv,
    WordWeights,
};

/// The inputs that share a scale. All but the last kind have scales of about 1/2, which endings can be fitted to.
#[derive(Clone, Copy, Debug)]
enum Reals {
    Uniform,
    /// All are the largest word, or all the least.
    OneExtreme,
    /// Each is one of those two.
    Extremes,
    /// Half of them lie midway between two words.
    Ties,
    /// Zeros, denormals and huge values, and in a third of the runs one that may not be finite.
    AnyMagnitude,
}

impl Reals {
    fn draw(self, len: usize, limit: u16, random: &mut Random) -> Vec<f32> {
        let peak = f32::from(limit) / 2.0;
        match self {
            Self::Uniform => {
                let peak = peak * random.real(0.5, 1.0);
                random.many(len, |random| random.real(-peak, peak))
            }
            Self::OneExtreme => vec![random.pick(&[-peak, peak]); len],
            Self::Extremes => random.many(len, |random| random.pick(&[-peak, peak])),
            Self::Ties => {
                let most = 2 * i32::from(limit);
                let mut reals = random.many(len, |random| random.between(-most, most) as f32 / 4.0);
                if let Some(largest) = reals.get_mut(random.below(len)) {
                    *largest = peak;
                }
                reals
            }
            Self::AnyMagnitude => values(len, 3 * len, random),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Words {
    /// 8-bit weights less their zero points.
    Bytes(Weights),
    /// Any up to this magnitude.
    Uniform(u16),
    /// This magnitude, with one sign throughout each output channel.
    ExtremeChannels(u16),
}

impl Words {
    fn draw(self, shape: &ConvShape, random: &mut Random) -> Vec<i16> {
        let depth = shape.depth();
        match self {
            Self::Bytes(weights) => {
                let (bytes, zeros) = weights.draw(shape, random);
                let centred =
                    |index: usize| i16::from(bytes[index]) - i16::from(zeros[index / depth]);
                (0..bytes.len()).map(centred).collect()
            }
            Self::Uniform(most) => random.many(depth * shape.outputs, |random| {
                random.between(-i32::from(most), most.into()) as i16
            }),
            Self::ExtremeChannels(most) => (0..shape.outputs)
                .flat_map(|_| vec![random.pick(&[-1, 1]) * most as i16; depth])
                .collect(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Limit {
    /// The largest with which no sum overflows.
    Largest,
    /// One more, which is refused.
    Excessive,
    /// Any up to the largest.
    Lower,
}

impl Limit {
    fn draw(self, weights: &[i16], depth: usize, random: &mut Random) -> u16 {
        let magnitude = |row: &[i16]| row.iter().map(|&weight| i32::from(weight).abs()).sum();
        let heaviest = weights
            .chunks(depth.max(1))
            .map(magnitude)
            .fold(1, i32::max);
        let largest = (i32::MAX / heaviest).min(LARGEST_WORD.into());
        (match self {
            Self::Largest => largest,
            Self::Excessive => largest + 1,
            Self::Lower => (random.between(1, largest) >> random.below(12)).max(1),
        }) as u16
    }
}

pub(super) fn sharing(sharing: Sharing) -> Cases {
    let layers = match sharing {
        Sharing::Sample => prop_oneof![
            7 => shapes::convolutions(),
            1 => shapes::three_by_three(),
            1 => shapes::linear(),
            1 => shapes::depthwise(),
        ]
        .boxed(),
        Sharing::Pixel => shapes::pointwise(),
        Sharing::Channel => shapes::channelwise(),
    };
    let reals = prop_oneof![
        3 => Just(Reals::Uniform),
        2 => Just(Reals::OneExtreme),
        1 => Just(Reals::Extremes),
        1 => Just(Reals::Ties),
        3 => Just(Reals::AnyMagnitude),
    ];
    let magnitudes = || prop_oneof![Just(LARGEST_WORD), 1..=LARGEST_WORD];
    let words = prop_oneof![
        Weights::any().prop_map(Words::Bytes),
        magnitudes().prop_map(Words::Uniform),
        magnitudes().prop_map(Words::ExtremeChannels),
    ];
    let limits = prop_oneof![
        24 => Just(Limit::Largest),
        1 => Just(Limit::Excessive),
        7 => Just(Limit::Lower),
    ];
    let endings = prop_oneof![2 => Just(Ending::Sums), 3 => Ending::floats(), 3 => Ending::any()];
    cases!(
        [
            layer = layers,
            reals = reals,
            words = words,
            limit = limits,
            ending = endings
        ],
        move |trial| {
            let (Layer { shape, image }, random) = (layer, &mut trial.random);
            let weights = words.draw(&shape, random);
            let limit = limit.draw(&weights, shape.depth(), random);
            let axes @ [groups, _, inner] = sharing.axes(image);
            let input = along_middle(axes, random, |len, random| reals.draw(len, limit, random));
            let (mut scales, serial) = (vec![0.0; groups * inner], &mut Serial::default());
            Reference.word_scales(limit, &input, inner, &mut scales, serial);

            let (plain, len) = (Finish::plain(shape.outputs), shape.output(image).elements());
            let bytes = weights.iter().map(|&weight| i8::try_from(weight).ok());
            let bytes = Option::<Vec<_>>::from_iter(bytes).filter(|_| !random.one_in(4));
            let mut conv = WordConv {
                shape,
                weights: match &bytes {
                    Some(bytes) => WordWeights::Bytes(bytes),
                    None => WordWeights::Words(&weights),
                },
                sharing,
                limit,
                multipliers: &plain.multipliers,
                offsets: &plain.offsets,
                epilogue: plain.epilogue.clone(),
                hints: crate::Hints::new(image).with_compact(random.pick(&[false, false, true])),
            };
            let mut finish;
            if !matches!(ending, Ending::Sums)
                && let Ok(kernel) = Reference.word_conv(&conv)
            {
                const REACH: f32 = (1 << 30) as f32;
                let mut sums = vec![0.0; len];
                kernel.run(image, &input, &scales, Output::Floats(&mut sums), serial);
                sums.iter_mut()
                    .for_each(|sum| *sum = sum.clamp(-REACH, REACH));
                let channel = |channel| Channel::among(&sums, channel, shape.outputs, random);
                let channels = Vec::from_iter((0..shape.outputs).map(channel));
                finish = ending.draw(&channels, random);
                // These layers have no integer bias.
                for (channel, offset) in finish.offsets.iter_mut().enumerate() {
                    *offset += finish.bias[channel] as f32 * finish.multipliers[channel];
                }
                (conv.multipliers, conv.offsets) = (&finish.multipliers, &finish.offsets);
                conv.epilogue = finish.epilogue.clone();
            }

            let Some(kernels) = trial.pack(|backend| backend.word_conv(&conv))? else {
                return Ok(());
            };
            let kernels = kernels.each_ref().map(|kernel| &**kernel);
            let (reference, on_planes) = (kernels[0], kernels[1].on_planes());
            trial.kernel = Some(kernels[1].name());
            let read = |output, filter: &mut [f32]| kernels[1].read_filter(output, filter);
            check_filters(&shape, &weights, read)?;
            let [input, scales] = [input, scales].map(|operand| trial.place(operand));
            ending.compare(trial, kernels, len, |kernel, output, workers| {
                kernel.run(image, &input, &scales, output, workers)
            })?;
            let Some(on_planes) = on_planes else {
                return Ok(());
            };
            trial.kernel = Some(on_planes.name());
            let pixels = image.height * image.width;
            let planes = (0..input.len()).map(|index| {
                let (plane, pixel) = (index / pixels, index % pixels);
                input[(plane / image.channels * pixels + pixel) * image.channels
                    + plane % image.channels]
            });
            let planes = trial.place(planes.collect());
            let pairs = [(reference, &input), (on_planes, &planes)];
            ending.compare(trial, pairs, len, |(kernel, input), output, workers| {
                kernel.run(image, input, &scales, output, workers)
            })
        }
    )
}
