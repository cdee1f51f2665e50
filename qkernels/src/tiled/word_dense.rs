//! Convolution of 16-bit inputs as a matrix product. Each band is rounded to words in the cache.

use bytemuck::{Zeroable, bytes_of, cast, cast_slice, cast_slice_mut};

use super::direct::{band_rows, integer_tile};
use super::epilogue::Finisher;
use super::gather::Patches;
use super::multiplier::pack_channel;
use super::simd::{each, inlined, load, store};
use super::tasks::Partition;
use super::{
    Band, InstructionSet, Lookahead, Pair, ROUNDER, Simd, WordProduct, Words, for_each_tile,
    vectorized, word_planes,
};
use crate::{ConvShape, Image, Output, Sharing, WordConv, WordConvKernel, Workers};

/// The rows that are gathered as floats at a time.
const GATHERED_ROWS: usize = 24;

pub(super) fn pack<S: InstructionSet>(simd: S, conv: &WordConv<'_>) -> Box<dyn WordConvKernel> {
    let shape = &conv.shape;
    let macs = (shape.depth() * shape.group_outputs()) as f64;
    // A few rows wait for their weights, so those had better be small.
    let is_short = shape.output(conv.hints.typical_input).pixels() < 4;
    if (is_short || conv.hints.compact)
        && conv
            .weights
            .iter()
            .all(|&weight| i8::try_from(weight).is_ok())
    {
        return Box::new(Dense::new(simd, Words(simd), conv).in_bytes());
    }
    let own = S::WordProduct::ROW_CYCLES + macs / S::WordProduct::MACS_PER_CYCLE;
    match own <= macs / S::WORD_MACS_PER_CYCLE {
        true => Box::new(Dense::new(simd, simd.word_product(), conv)),
        false => Box::new(Dense::new(simd, Words(simd), conv)),
    }
}

struct Dense<S: Simd, P> {
    simd: S,
    product: P,
    shape: ConvShape,
    sharing: Sharing,
    /// By group, panel and step.
    weights: Weights<S>,
    planes: Option<Box<dyn WordConvKernel>>,
    finisher: Finisher<S>,
}

enum Weights<S: Simd> {
    Words(Vec<Pair<S>>),
    /// Each word as a byte, plus 128.
    Bytes(Vec<S::Ints>),
}

impl<S: Simd> Dense<S, Words<S>> {
    fn in_bytes(mut self) -> Self {
        if let Weights::Words(words) = &self.weights {
            let mut bytes = vec![S::Ints::zeroed(); words.len()];
            for (byte, &word) in cast_slice_mut::<_, u8>(&mut bytes)
                .iter_mut()
                .zip(cast_slice::<_, i16>(words))
            {
                *byte = (word + 128) as u8;
            }
            self.weights = Weights::Bytes(bytes);
        }
        self
    }
}

/// As [`Words`] multiplies, by a `panel` of [`Weights::Bytes`].
fn multiply_bytes<S: Simd>(simd: S, band: Band<'_>, panel: &[S::Ints], sums: &mut [Pair<S>]) {
    vectorized!(simd, || {
        let mut ahead = Lookahead::new(panel, panel.len() * band.rows.div_ceil(4));
        for_each_tile!(band.rows, 4, |first, HEIGHT| {
            let mut tile = [Pair::<S>::zeroed(); HEIGHT];
            let mut rows = band.cursor(first..first + HEIGHT, panel.len());
            for bytes in panel {
                ahead.step(simd);
                let weights = each!(2, |half| simd.sub_words(
                    simd.widen_to_words(&bytes_of(bytes)[half * 2 * S::LANES..]),
                    simd.splat(0x0080_0080)
                ));
                for (row, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: the cursor has these rows, and a step for each of the panel's.
                    let inputs = simd.splat(unsafe { rows.read(row, 0) });
                    *sums = each!(2, |half| simd.dot_words(sums[half], inputs, weights[half]));
                }
                rows.advance(1);
            }
            sums[first..][..HEIGHT].copy_from_slice(&tile);
        });
    });
}

impl<S: Simd, P: WordProduct<S>> Dense<S, P> {
    fn new(simd: S, product: P, conv: &WordConv<'_>) -> Self {
        let (shape, width) = (conv.shape, 2 * S::LANES);
        let (depth, outputs) = (shape.depth(), shape.group_outputs());
        let (steps, panels) = (P::steps(depth), outputs.div_ceil(width));
        let mut weights = vec![Pair::<S>::zeroed(); shape.groups * panels * steps];
        let mut ordered = vec![0; depth];
        for (channel, filter) in conv.weights.chunks_exact(depth).enumerate() {
            shape.order_by_tap(filter, &mut ordered, |weight| weight);
            let panel = channel / outputs * panels + channel % outputs / width;
            pack_channel::<S>(
                &ordered,
                2,
                channel % outputs % width,
                &mut weights[panel * steps..][..steps],
            );
        }
        weights
            .chunks_exact_mut(steps)
            .for_each(|panel| product.complete_panel(panel));
        Self {
            simd,
            product,
            shape,
            sharing: conv.sharing,
            weights: Weights::Words(weights),
            planes: word_planes::pack(simd, conv),
            finisher: Finisher::of_words(simd, conv, outputs),
        }
    }
}

/// Fills `words` from the start of `values`.
#[inline(always)]
pub(super) fn round_to_words<S: Simd>(simd: S, values: &[f32], scale: f32, words: &mut [i16]) {
    let (factor, origin, width) = (
        simd.splat_float(1.0 / scale),
        simd.splat_float(ROUNDER),
        2 * S::LANES,
    );
    let round = inlined!(|values: &[f32], words: &mut [i16]| {
        let values: [S::Floats; 2] = load(values);
        store(
            simd.low_words(each!(2, |half| cast(
                simd.add_floats(simd.mul_floats(values[half], factor), origin)
            ))),
            words,
        );
    });
    let whole = words.len() / width * width;
    for (values, words) in values
        .chunks_exact(width)
        .zip(words.chunks_exact_mut(width))
    {
        round(values, words);
    }
    if whole < words.len() {
        round(&values[whole..], &mut words[whole..]);
    }
}

impl<S: Simd, P: WordProduct<S>> WordConvKernel for Dense<S, P> {
    fn name(&self) -> &'static str {
        match self.weights {
            Weights::Words(_) => "int16",
            Weights::Bytes(_) => "int16 by bytes",
        }
    }

    fn on_planes(&self) -> Option<&dyn WordConvKernel> {
        self.planes.as_deref()
    }

    fn run(
        &self,
        image: Image,
        input: &[f32],
        scales: &[f32],
        output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let (simd, shape, depth) = (self.simd, &self.shape, self.shape.depth());
        let result = shape.checked_output(image, input.len(), output.len());
        let rows = self.sharing.rows([image, result], scales);
        let output = self.finisher.destination(output, rows, result);
        let sharers = rows.map_or(1, |rows| rows.pixels);
        let (steps, panels) = (
            P::steps(depth),
            shape.group_outputs().div_ceil(2 * S::LANES),
        );
        // Rows with terms of their own take whole vectors.
        let len = if 2 * steps > depth + 1 {
            2 * steps.next_multiple_of(S::LANES)
        } else {
            2 * steps
        };
        let stride = 2 * len;
        let partition = Partition::new(
            result.pixels(),
            band_rows(stride, 2 * depth * shape.group_outputs()),
            integer_tile::<S>(),
            panels,
            workers.threads().div_ceil(shape.groups),
        );
        partition.run(workers, shape.groups, |group, pixels, range, scratch| {
            let patches = Patches {
                shape,
                image,
                result,
                input,
                padding: 0.0,
                group,
                stride: depth,
            };
            let most = partition.most_rows();
            let [buffer, words, sums] = scratch.take([
                patches.buffer_bytes(GATHERED_ROWS),
                most * stride,
                most * size_of::<Pair<S>>(),
            ]);
            let (words, sums) = (
                &mut words[..pixels.len() * stride],
                &mut cast_slice_mut(sums)[..pixels.len()],
            );
            if len > depth {
                words.fill(0);
            }
            let stretches = cast_slice_mut(words).chunks_mut(GATHERED_ROWS * len);
            for (words, first) in stretches.zip(pixels.clone().step_by(GATHERED_ROWS)) {
                let end = pixels.end.min(first + GATHERED_ROWS);
                let values = patches.rows(simd, first..end, buffer);
                vectorized!(simd, || {
                    if len == depth && first / sharers == (end - 1) / sharers {
                        return round_to_words(simd, values, scales[first / sharers], words);
                    }
                    for (row, words) in words.chunks_exact_mut(len).enumerate() {
                        let scale = scales[(first + row) / sharers];
                        round_to_words(simd, &values[row * depth..], scale, &mut words[..depth]);
                    }
                },);
            }
            self.product.complete_rows(words, stride, steps);
            let band = Band {
                bytes: words,
                stride,
                rows: pixels.len(),
            };
            for panel in range {
                let is_narrow = shape.group_outputs() <= (2 * panel + 1) * S::LANES;
                let panel = group * panels + panel;
                let own = panel * steps..(panel + 1) * steps;
                match (&self.weights, is_narrow) {
                    (Weights::Words(all), true) => {
                        self.product.multiply_narrow_words(band, &all[own], sums)
                    }
                    (Weights::Words(all), false) => {
                        self.product.multiply_words(band, &all[own], sums)
                    }
                    (Weights::Bytes(all), _) => multiply_bytes(simd, band, &all[own], sums),
                }
                // SAFETY: no other task has both this panel and one of these pixels.
                unsafe { self.finisher.finish(panel, pixels.start, sums, &output) };
            }
        });
    }
}
