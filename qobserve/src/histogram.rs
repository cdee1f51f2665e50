//! A histogram of fixed size that widens its bins as the values demand.

#[cfg(feature = "serde")]
mod stored;

use crate::{MinMax, Observer, Range};

/// Bins on each side of zero. The larger side always uses at least half of them.
pub(crate) const SIDE: usize = 1 << SIDE_BITS;
const SIDE_BITS: i32 = 12;
/// The narrowest bin is the smallest normal `f32`, so denormals all fall in the first one.
const MIN_EXPONENT: i32 = -126;
/// Values whose bins are worked out together, before any is counted.
const BLOCK: usize = 256;
/// Values that are scanned for their range and then counted while still in the cache.
const CHUNK: usize = 16 * BLOCK;
/// Half of a ReLU's outputs are zero. Spreading them over several counters keeps each increment
/// from waiting for the one before.
const ZERO_COUNTERS: usize = 32;
const COUNTERS: usize = 2 * SIDE + ZERO_COUNTERS;

/// Counts of values in bins of equal width, in 64 KiB whatever the values.
///
/// The width is the smallest power of two with which the bins reach the largest magnitude, and
/// zero is always an edge. Widening therefore joins whole bins, and the counts depend only on
/// which values were seen. Exact zeros are counted apart, since every grid holds them.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(
    feature = "serde",
    serde(into = "stored::Stored", try_from = "stored::Stored")
)]
pub struct Histogram {
    extremes: MinMax,
    /// The bins are `2^exponent` wide.
    exponent: i32,
    /// Positive values by rising magnitude, negative ones likewise, then the zeros.
    counters: Box<[u64; COUNTERS]>,
}

/// One bin of a [`Histogram`]. It includes the edge that is nearer to zero.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bin {
    /// The lower edge.
    pub low: f64,
    /// The upper edge.
    pub high: f64,
    /// How many values other than zero fell in it.
    pub count: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            extremes: MinMax::default(),
            exponent: MIN_EXPONENT,
            counters: Box::new([0; COUNTERS]),
        }
    }
}

impl PartialEq for Histogram {
    fn eq(&self, other: &Self) -> bool {
        self.extremes == other.extremes
            && self.zeros() == other.zeros()
            && self.bins().eq(other.bins())
    }
}

impl Histogram {
    /// The exact range of the values, and the count of those that were not finite.
    pub fn extremes(&self) -> &MinMax {
        &self.extremes
    }

    /// How many finite values were seen, zeros included.
    pub fn count(&self) -> u64 {
        self.counters.iter().sum()
    }

    /// How many values were exactly zero.
    pub fn zeros(&self) -> u64 {
        self.counters[2 * SIDE..].iter().sum()
    }

    /// The width of every bin: a power of two.
    pub fn bin_width(&self) -> f64 {
        power_of_two(self.exponent).into()
    }

    /// All bins, from the most negative to the most positive.
    #[doc(hidden)]
    pub fn bins(&self) -> impl Iterator<Item = Bin> + '_ {
        let negative = self.counters[SIDE..2 * SIDE].iter().rev();
        let width = self.bin_width();
        let counts = negative.chain(&self.counters[..SIDE]);
        counts.zip(-(SIDE as i32)..).map(move |(&count, edge)| Bin {
            low: f64::from(edge) * width,
            high: f64::from(edge + 1) * width,
            count,
        })
    }

    /// Joins bins until they reach every value that `extremes` knows of.
    fn widen(&mut self) {
        let magnitude = self.extremes.range().map_or(0.0, Range::magnitude);
        let magnitude_exponent = (magnitude.to_bits() >> 23) as i32 - 127;
        let exponent = magnitude_exponent + 1 - SIDE_BITS;
        if exponent <= self.exponent {
            return;
        }
        let shift = (exponent - self.exponent).min(SIDE_BITS);
        for side in self.counters[..2 * SIDE].chunks_exact_mut(SIDE) {
            for bin in 1..SIDE {
                let count = std::mem::take(&mut side[bin]);
                side[bin >> shift] += count;
            }
        }
        self.exponent = exponent;
    }

    /// Counts finite values that the bins reach.
    fn tally(&mut self, values: &[f32]) {
        /// From here on the last bit of an `f32` is worth 1: adding it rounds to an integer.
        const ROUNDER: f32 = (1 << 23) as f32;
        let bins_per_unit = power_of_two(-self.exponent);
        let mut slots = [0u32; BLOCK];
        for block in values.chunks(BLOCK) {
            // Free of branches and of float-to-integer casts, so that it is vectorized.
            for ((slot, value), place) in slots.iter_mut().zip(block).zip(0u32..) {
                let position = value.abs() * bins_per_unit;
                let rounded = position + ROUNDER;
                let rounded_up = u32::from(rounded - ROUNDER > position);
                let bin = rounded.to_bits() - ROUNDER.to_bits() - rounded_up;
                *slot = match value.to_bits() << 1 {
                    0 => 2 * SIDE as u32 + place % ZERO_COUNTERS as u32,
                    _ => bin | (value.to_bits() >> 31 << SIDE_BITS),
                };
            }
            for &slot in &slots[..block.len()] {
                self.counters[slot as usize] += 1;
            }
        }
    }
}

impl Observer for Histogram {
    fn observe(&mut self, values: &[f32]) {
        for chunk in values.chunks(CHUNK) {
            let non_finite = self.extremes.non_finite();
            self.extremes.observe(chunk);
            self.widen();
            if self.extremes.non_finite() == non_finite {
                self.tally(chunk);
            } else {
                let finite: Vec<f32> = chunk.iter().copied().filter(|x| x.is_finite()).collect();
                self.tally(&finite);
            }
        }
    }

    fn merge(&mut self, other: &Self) {
        self.extremes.merge(&other.extremes);
        self.widen();
        let shift = (self.exponent - other.exponent).min(SIDE_BITS);
        for side in [0, SIDE] {
            for bin in 0..SIDE {
                self.counters[side + (bin >> shift)] += other.counters[side + bin];
            }
        }
        self.counters[2 * SIDE] += other.zeros();
    }
}

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}
