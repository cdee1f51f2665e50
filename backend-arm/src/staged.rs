//! Products of bytes that first stage a band's inputs in a form of their own, once for all panels.

use std::ops::Range;

use bytemuck::Zeroable;
use qkernels::tiled::{Band, Candidate, Matrix, Multiplier};

use crate::vector::{CHANNELS, Extensions, Lanes, Neon};

/// A micro-kernel for 8-bit weights, with the forms of its operands.
pub(crate) trait Product: Copy + Send + Sync + 'static {
    /// The kernel's name in profiles.
    const NAME: &'static str;
    /// The weights of one channel that lie side by side in a panel.
    const RUN: usize;
    /// What the depth is padded to a multiple of.
    const STEP: usize;
    /// The byte that the sums take as zero.
    const CENTRE: u8;
    /// The multiply-adds of a cycle, for the cost model.
    const MACS_PER_CYCLE: f64;

    /// Whether the sums of a channel with these weights are exact.
    fn is_exact(_weights: &[i16]) -> bool {
        true
    }

    /// Writes the staged form of `band` to `staged`, which holds an even number of padded rows.
    ///
    /// By default the rows stay as they are, less 128. A row's padding is then the start of the
    /// next, and meets zero weights.
    fn stage<'a>(band: Band<'_>, staged: &'a mut [u8]) -> Band<'a> {
        for (signed, byte) in staged
            .iter_mut()
            .zip(&band.bytes[..band.rows * band.stride])
        {
            *signed = byte ^ 0x80;
        }
        Band {
            bytes: staged,
            stride: band.stride,
            rows: band.rows,
        }
    }

    /// Sets `sums[r]` to row `r` of the staged `band` times `panel`.
    fn multiply_staged(self, band: Band<'_>, panel: &[Lanes], sums: &mut [Lanes]);
}

/// Staging takes a load, an operation and a store for each vector.
const STAGED_BYTES_PER_CYCLE: f64 = 8.0;

/// The multiplier of `product`, if it is exact for `weights`.
pub(crate) fn candidate<'a, E: Extensions, P: Product>(
    product: P,
    weights: &'a Matrix<'a>,
) -> Option<Candidate<'a, Neon<E>>> {
    let mut row = vec![0; weights.depth];
    let exact = weights.fits_bytes
        && (0..weights.outputs).all(|output| {
            weights.write_row(output, &mut row);
            P::is_exact(&row)
        });
    let depth = weights.depth.next_multiple_of(P::STEP) as f64;
    let outputs = weights.outputs.next_multiple_of(CHANNELS) as f64;
    exact.then(|| Candidate {
        cycles_per_row: depth / STAGED_BYTES_PER_CYCLE + depth * outputs / P::MACS_PER_CYCLE,
        build: Box::new(move || Box::new(Staged::new(product, weights))),
    })
}

struct Staged<P> {
    product: P,
    depth: usize,
    /// By panel, run and channel.
    weights: Vec<Lanes>,
}

impl<P: Product> Staged<P> {
    fn new(product: P, matrix: &Matrix<'_>) -> Self {
        let panel = Self::panel_len(matrix.depth);
        let mut weights = vec![Lanes::zeroed(); matrix.outputs.div_ceil(CHANNELS) * panel];
        let mut row = vec![0; matrix.depth];
        for output in 0..matrix.outputs {
            matrix.write_row(output, &mut row);
            let bytes: &mut [i8] =
                bytemuck::cast_slice_mut(&mut weights[output / CHANNELS * panel..][..panel]);
            for (runs, run) in bytes
                .chunks_exact_mut(CHANNELS * P::RUN)
                .zip(row.chunks(P::RUN))
            {
                for (byte, &weight) in runs[output % CHANNELS * P::RUN..].iter_mut().zip(run) {
                    *byte = weight as i8;
                }
            }
        }
        Self {
            product,
            depth: matrix.depth,
            weights,
        }
    }

    /// A lane holds four weights.
    fn panel_len(depth: usize) -> usize {
        depth.next_multiple_of(P::STEP) / 4
    }
}

impl<E: Extensions, P: Product> Multiplier<Neon<E>> for Staged<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn row_bytes(&self) -> usize {
        self.depth
    }

    fn centre(&self) -> u8 {
        P::CENTRE
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        let len = Self::panel_len(self.depth);
        let panel: &[i8] = bytemuck::cast_slice(&self.weights[output / CHANNELS * len..][..len]);
        for (run, runs) in (weights.chunks_mut(P::RUN)).zip(panel.chunks(CHANNELS * P::RUN)) {
            for (weight, &byte) in run.iter_mut().zip(&runs[output % CHANNELS * P::RUN..]) {
                *weight = byte.into();
            }
        }
        true
    }

    fn workspace(&self, rows: usize) -> usize {
        rows.next_multiple_of(2) * (size_of::<Lanes>() + self.depth.next_multiple_of(P::STEP))
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Lanes]),
    ) {
        let (sums, staged) =
            workspace.split_at_mut(band.rows.next_multiple_of(2) * size_of::<Lanes>());
        let sums: &mut [Lanes] = bytemuck::cast_slice_mut(sums);
        let (staged, len) = (P::stage(band, staged), Self::panel_len(self.depth));
        for panel in panels {
            self.product
                .multiply_staged(staged, &self.weights[panel * len..][..len], sums);
            emit(&sums[..band.rows]);
        }
    }
}
