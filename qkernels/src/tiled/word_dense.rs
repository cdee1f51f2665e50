//! Convolution of 16-bit inputs as a matrix product. Each band is rounded to words in the cache.

use bytemuck::{cast, cast_slice_mut};

use super::direct::band_rows;
use super::epilogue::Finisher;
use super::gather::Patches;
use super::simd::{each, inlined, load, store};
use super::tasks::Partition;
use super::word_halves::Halves;
use super::word_panels::{WordMultiplier, WordPanels};
use super::{
    InstructionSet, Matrix, ROUNDER, Simd, Target, WordProduct, Words, multiplier, vectorized,
    word_planes,
};
use crate::{ConvShape, Image, Output, Sharing, WordConv, WordConvKernel, Workers};

/// The rows that are gathered as floats at a time.
const GATHERED_ROWS: usize = 24;
/// The words that are cut into halves in a cycle.
const HALVED_PER_CYCLE: f64 = 4.0;

pub(super) fn pack<S: InstructionSet>(simd: S, conv: &WordConv<'_>) -> Box<dyn WordConvKernel> {
    let matrices = Matrix::of_word_groups(conv);
    Box::new(Dense {
        simd,
        shape: conv.shape,
        sharing: conv.sharing,
        groups: Vec::from_iter(matrices.iter().map(|matrix| cheapest(simd, matrix))),
        planes: word_planes::pack(simd, conv),
        finisher: Finisher::of_words(simd, conv, conv.shape.group_outputs()),
    })
}

fn cheapest<S: InstructionSet>(simd: S, matrix: &Matrix<'_>) -> Box<dyn WordMultiplier<S>> {
    if let Some(special) = simd.special_words(matrix) {
        return special;
    }
    let macs = (matrix.depth * matrix.outputs) as f64;
    let own = S::WordProduct::ROW_CYCLES + macs / S::WordProduct::MACS_PER_CYCLE;
    let plain = macs / S::WORD_MACS_PER_CYCLE;
    if matrix.fits_bytes {
        let bytes = multiplier::cheapest(simd, matrix);
        // Compact weights would have to be widened instead, which costs as much.
        let halving = match matrix.compact {
            true => 0.0,
            false => matrix.depth as f64 / HALVED_PER_CYCLE,
        };
        if 2.0 * bytes.cycles_per_row + halving <= own.min(plain) {
            return Box::new(Halves::new(simd, matrix, (bytes.build)()));
        }
    }
    match own <= plain {
        true => Box::new(WordPanels::new(simd, simd.word_product(), matrix)),
        false => Box::new(WordPanels::new(simd, Words(simd), matrix)),
    }
}

struct Dense<S: Simd> {
    simd: S,
    shape: ConvShape,
    sharing: Sharing,
    groups: Vec<Box<dyn WordMultiplier<S>>>,
    planes: Option<Box<dyn WordConvKernel>>,
    finisher: Finisher<S>,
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

impl<S: Simd> WordConvKernel for Dense<S> {
    fn name(&self) -> &'static str {
        self.groups[0].name()
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        self.groups[0].read_filter(output, weights)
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
        let panels = shape.group_outputs().div_ceil(2 * S::LANES);
        let partition = Partition::new(
            result.pixels(),
            band_rows(
                2 * self.groups[0].row_words(),
                2 * depth * shape.group_outputs(),
            ),
            self.groups[0].tile_rows(),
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
            let (multiplier, most) = (&self.groups[group], partition.most_rows());
            let len = multiplier.row_words();
            let [buffer, words, workspace] = scratch.take([
                patches.buffer_bytes(GATHERED_ROWS),
                2 * most * len,
                multiplier.workspace(most),
            ]);
            let words = &mut cast_slice_mut(words)[..pixels.len() * len];
            if len > depth {
                words.fill(0);
            }
            let stretches = words.chunks_mut(GATHERED_ROWS * len);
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
            let (rows, own) = (
                pixels.len(),
                group * panels + range.start..group * panels + range.end,
            );
            // SAFETY: no other task has both one of these panels and one of these pixels.
            let mut target = unsafe { Target::new(&self.finisher, &output, pixels, own) };
            target.finish_all(|emit| multiplier.multiply(words, rows, range, workspace, emit));
        });
    }
}
