//! `vpmaddubsw` where the weights prove it safe.
//!
//! Two products of bytes up to 255 fit 16 bits unless their weights have one sign and sum past 128.
//! Of such a pair the second weight moves to an extra step, where it stands alone. The time does not
//! depend on the inputs, so this suits layers whose inputs fill their range.

use std::ops::Range;

use qkernels::tiled::{Band, Candidate, Matrix, Multiplier, Pair, Simd, for_each_tile, vectorized};

use super::Avx2;

const MACS_PER_CYCLE: f64 = 29.5;

fn may_saturate(first: i16, second: i16) -> bool {
    (first + second).abs() > 128
}

pub(super) fn candidate<'a>(simd: Avx2, weights: &'a Matrix<'a>) -> Candidate<'a, Avx2> {
    let steps = weights.depth.div_ceil(4);
    // A few panels tell the share of extra steps well enough.
    let sampled = weights.panels::<Avx2>().min(4);
    let needs_extra = |panel: usize, step: usize| {
        (16 * panel..weights.outputs.min(16 * panel + 16)).any(|output| {
            weights.row(output)[4 * step..]
                .as_chunks()
                .0
                .iter()
                .take(2)
                .any(|&[a, b]| may_saturate(a, b))
        })
    };
    let extras: usize = (0..sampled)
        .map(|panel| (0..steps).filter(|&step| needs_extra(panel, step)).count())
        .sum();
    let steps_per_panel = steps as f64 + extras as f64 / sampled as f64;
    Candidate {
        cycles_per_row: steps_per_panel * (64 * weights.panels::<Avx2>()) as f64 / MACS_PER_CYCLE,
        build: Box::new(move || Box::new(SplitWeights::new(simd, weights, steps))),
    }
}

/// Weights that are safe in pairs, and the step of the inputs that they multiply.
struct Panel {
    weights: Vec<Pair<Avx2>>,
    input_steps: Vec<u32>,
}

struct SplitWeights {
    simd: Avx2,
    steps: usize,
    panels: Vec<Panel>,
}

impl SplitWeights {
    fn new(simd: Avx2, weights: &Matrix<'_>, steps: usize) -> Self {
        let split = |whole: &[Pair<Avx2>]| {
            let mut panel = Panel {
                weights: Vec::new(),
                input_steps: Vec::new(),
            };
            for (step, &weights) in (0..).zip(whole) {
                let (mut safe, mut rest): ([[i8; 2]; 32], _) =
                    (bytemuck::cast(weights), [[0; 2]; 32]);
                for (pair, rest) in safe
                    .iter_mut()
                    .zip(&mut rest)
                    .filter(|(pair, _)| may_saturate(pair[0].into(), pair[1].into()))
                {
                    rest[1] = std::mem::take(&mut pair[1]);
                }
                for part in [safe, rest]
                    .into_iter()
                    .filter(|part| *part != [[0; 2]; 32])
                {
                    panel.weights.push(bytemuck::cast(part));
                    panel.input_steps.push(step);
                }
            }
            panel
        };
        Self {
            simd,
            steps,
            panels: weights
                .pack::<Avx2>(4, steps)
                .chunks_exact(steps)
                .map(split)
                .collect(),
        }
    }
}

impl Multiplier<Avx2> for SplitWeights {
    fn name(&self) -> &'static str {
        "split weights"
    }

    fn row_bytes(&self) -> usize {
        4 * self.steps
    }

    fn workspace(&self, rows: usize) -> usize {
        rows * size_of::<Pair<Avx2>>()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<Avx2>]),
    ) {
        let simd = self.simd;
        let sums: &mut [Pair<Avx2>] =
            bytemuck::cast_slice_mut(&mut workspace[..self.workspace(band.rows)]);
        for panel in &self.panels[panels] {
            vectorized!(simd, || {
                for_each_tile!(band.rows, 4, |first, HEIGHT| {
                    let rows = band.cursor(first..first + HEIGHT, self.steps);
                    let mut tile = [[simd.splat(0); 2]; HEIGHT];
                    for (&weights, &step) in panel.weights.iter().zip(&panel.input_steps) {
                        for (row, sums) in tile.iter_mut().enumerate() {
                            // SAFETY: the cursor has these rows, and `input_steps` are below `steps`.
                            let inputs = simd.splat(unsafe { rows.read(row, step as usize) });
                            for (sum, weights) in sums.iter_mut().zip(weights) {
                                *sum =
                                    simd.add_word_pairs(*sum, simd.multiply_bytes(inputs, weights));
                            }
                        }
                    }
                    sums[first..][..HEIGHT].copy_from_slice(&tile);
                });
            },);
            emit(sums);
        }
    }
}
