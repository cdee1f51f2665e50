//! A second bound for long blocks of signed inputs. By Cauchy and Schwarz, a lane's sum is at most the length of its
//! inputs times that of its weights, and the weights are known.

use bytemuck::cast_slice;
use qkernels::tiled::{Pair, Simd, vectorized};

/// For blocks of 4 and of 8 steps: the most that the squares of each lane's inputs may sum to, at each step of a row.
/// A vector's worth is repeated past the end.
#[derive(Default)]
pub(super) struct Limits(pub [Vec<[u16; 2]>; 2]);

impl Limits {
    /// `weights` are signed, in panels of `steps` steps.
    pub fn of<S: Simd>(simd: S, weights: &[Pair<S>], steps: usize) -> Self {
        Self([4, 8].map(|block| {
            // Each word holds two weights of one lane, and the lanes take turns.
            let mut largest = vec![[0u32; 16]; steps / block];
            vectorized!(simd, || {
                for panel in weights.chunks_exact(steps) {
                    for (largest, block) in largest.iter_mut().zip(panel.chunks_exact(block)) {
                        for part in 0..size_of::<Pair<S>>() / 32 {
                            let mut squares = [0u32; 16];
                            for step in block {
                                for (total, &word) in squares
                                    .iter_mut()
                                    .zip(&cast_slice::<_, [i16; 16]>(step)[part])
                                {
                                    let (low, high) = (word << 8 >> 8, word >> 8);
                                    *total += u32::from((low * low) as u16 + (high * high) as u16);
                                }
                            }
                            for (largest, squares) in largest.iter_mut().zip(squares) {
                                *largest = squares.max(*largest);
                            }
                        }
                    }
                }
            });
            let limit = |largest: &[u32; 16], lane: usize| {
                let squares = largest[lane..].iter().step_by(2).fold(1, |a, &b| a.max(b));
                // The largest word marks a lane that is broken anyway.
                ((i16::MAX as u32).pow(2) / squares).min(u32::from(u16::MAX) - 1) as u16
            };
            let each = largest.iter().flat_map(|largest| {
                std::iter::repeat_n([limit(largest, 0), limit(largest, 1)], block)
            });
            each.cycle().take(steps + 8).collect()
        }))
    }
}
