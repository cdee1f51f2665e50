//! `vpmaddubsw` where the weights prove it safe.
//!
//! Two products of bytes up to 255 fit 16 bits unless their weights have one sign and sum past 128.
//! Of such a pair the second weight moves to an extra step, where it stands alone. The time does not
//! depend on the inputs, so this suits layers whose inputs fill their range.

use std::ops::Range;

use bytemuck::{Zeroable, bytes_of, cast_slice_mut};
use qkernels::tiled::{Band, Candidate, Matrix, Multiplier, Pair, Simd, for_each_tile, vectorized};

use super::{Saturating, rate};

const MACS_PER_CYCLE: f64 = 29.5;

fn may_saturate(first: i16, second: i16) -> bool {
    (first + second).abs() > 128
}

pub(super) fn candidate<'a, S: Saturating>(simd: S, weights: &'a Matrix<'a>) -> Candidate<'a, S> {
    let (steps, width) = (weights.depth.div_ceil(4), 2 * S::LANES);
    // A few panels tell the share of extra steps well enough.
    let sampled = weights.panels::<S>().min(4);
    let needs_extra = |panel: usize, step: usize| {
        (width * panel..weights.outputs.min(width * (panel + 1))).any(|output| {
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
        cycles_per_row: steps_per_panel * (4 * width * weights.panels::<S>()) as f64
            / rate::<S>(MACS_PER_CYCLE),
        build: Box::new(move || Box::new(SplitWeights::new(simd, weights, steps))),
    }
}

/// Weights that are safe in pairs, and the step of the inputs that they multiply.
struct Panel<S: Simd> {
    weights: Vec<Pair<S>>,
    input_steps: Vec<u32>,
}

struct SplitWeights<S: Simd> {
    simd: S,
    steps: usize,
    panels: Vec<Panel<S>>,
}

impl<S: Saturating> SplitWeights<S> {
    fn new(simd: S, weights: &Matrix<'_>, steps: usize) -> Self {
        let split = |whole: &[Pair<S>]| {
            let mut panel = Panel {
                weights: Vec::new(),
                input_steps: Vec::new(),
            };
            for (step, &weights) in (0..).zip(whole) {
                let mut parts = [weights, Zeroable::zeroed()];
                let [safe, rest] = parts
                    .each_mut()
                    .map(|part| cast_slice_mut::<_, [i8; 2]>(part));
                for (pair, rest) in safe.iter_mut().zip(rest) {
                    if may_saturate(pair[0].into(), pair[1].into()) {
                        rest[1] = std::mem::take(&mut pair[1]);
                    }
                }
                for part in parts
                    .into_iter()
                    .filter(|part| bytes_of(part).iter().any(|&byte| byte != 0))
                {
                    panel.weights.push(part);
                    panel.input_steps.push(step);
                }
            }
            panel
        };
        Self {
            simd,
            steps,
            panels: weights
                .pack::<S>(4, steps)
                .chunks_exact(steps)
                .map(split)
                .collect(),
        }
    }
}

impl<S: Saturating> Multiplier<S> for SplitWeights<S> {
    fn name(&self) -> &'static str {
        "split weights"
    }

    fn row_bytes(&self) -> usize {
        4 * self.steps
    }

    fn workspace(&self, rows: usize) -> usize {
        rows * size_of::<Pair<S>>()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<S>]),
    ) {
        let simd = self.simd;
        let sums: &mut [Pair<S>] = cast_slice_mut(&mut workspace[..self.workspace(band.rows)]);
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
