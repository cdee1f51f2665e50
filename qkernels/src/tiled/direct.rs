//! Integer convolution as a matrix product, a band of output pixels at a time.

use super::epilogue::Finisher;
use super::gather::Patches;
use super::tasks::Partition;
use super::{Band, Candidate, Multiplier, Simd, Target};
use crate::{ConvShape, Image, IntConv, IntConvKernel, Output, RowScales, Workers};

/// The rows of a band, for rows of `row_bytes` and weights of `weight_bytes`.
///
/// Weights that fit the second cache are read again for each band, which can then stay in the first.
/// Larger ones should be read as seldom as the second cache allows.
pub(super) fn band_rows(row_bytes: usize, weight_bytes: usize) -> usize {
    if weight_bytes <= 200 << 10 {
        ((12 << 10) / row_bytes).clamp(24, 128)
    } else {
        ((256 << 10) / row_bytes).clamp(24, 200)
    }
}

/// The rows that bands are multiples of. Integer tiles on 16 registers have four rows or six.
pub(super) const fn integer_tile<S: Simd>() -> usize {
    if S::TILE_ROWS == 6 { 12 } else { S::TILE_ROWS }
}

pub(super) struct Direct<S: Simd> {
    simd: S,
    shape: ConvShape,
    input_zero_point: u8,
    groups: Vec<Box<dyn Multiplier<S>>>,
    finisher: Finisher<S>,
}

impl<S: Simd> Direct<S> {
    pub(super) fn new(simd: S, conv: &IntConv<'_>, plans: Vec<Candidate<'_, S>>) -> Self {
        let groups: Vec<_> = plans.into_iter().map(|plan| (plan.build)()).collect();
        let finisher = Finisher::new(simd, conv, conv.shape.group_outputs(), |group| {
            groups[group].centre()
        });
        Self {
            simd,
            shape: conv.shape,
            input_zero_point: conv.input_zero_point,
            groups,
            finisher,
        }
    }
}

impl<S: Simd> IntConvKernel for Direct<S> {
    fn name(&self) -> &'static str {
        self.groups[0].name()
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        self.groups[0].read_filter(output, weights)
    }

    fn run(
        &self,
        image: Image,
        input: &[u8],
        scales: Option<RowScales<'_>>,
        output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let shape = &self.shape;
        let result = shape.checked_output(image, input.len(), output.len());
        let output = self.finisher.destination(output, scales, result);
        let panels = shape.group_outputs().div_ceil(2 * S::LANES);
        let band_rows = band_rows(shape.depth(), shape.depth() * shape.group_outputs());
        let tile = integer_tile::<S>();
        let partition = Partition::new(
            result.pixels(),
            band_rows,
            tile,
            panels,
            workers.threads().div_ceil(shape.groups),
        );
        partition.run(workers, shape.groups, |group, pixels, range, scratch| {
            let multiplier = &self.groups[group];
            let stride = multiplier.row_bytes();
            let patches = Patches {
                shape,
                image,
                result,
                input,
                padding: self.input_zero_point,
                group,
                stride,
            };
            let rows = partition.most_rows();
            let [buffer, workspace] =
                scratch.take([patches.buffer_bytes(rows), multiplier.workspace(rows)]);
            let band = Band {
                bytes: patches.rows(self.simd, pixels.clone(), buffer),
                stride,
                rows: pixels.len(),
            };
            let own = group * panels + range.start..group * panels + range.end;
            // SAFETY: no other task has both one of these panels and one of these pixels.
            let mut target = unsafe { Target::new(&self.finisher, &output, pixels, own) };
            multiplier.multiply_into(band, range, workspace, &mut target);
        });
    }
}
