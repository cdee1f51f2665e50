//! The matrix extension, whose `usmmla` takes two rows of eight unsigned inputs in one vector.

use std::arch::aarch64::{int8x16_t, int32x4_t};
use std::arch::is_aarch64_feature_detected;

use qkernels::tiled::{Band, Candidate, InstructionSet, Matrix};

use crate::bindings::qlower_i8mm_multiply;
use crate::dotprod::DotProd;
use crate::neon::Baseline;
use crate::staged::{self, Product};
use crate::vector::{Extensions, Lanes, Neon};
use crate::words::LongWords;

/// Proof that the CPU has `usmmla`, and `sdot` for depthwise layers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct I8mm(DotProd);

impl I8mm {
    pub(crate) fn detect() -> Option<Self> {
        DotProd::detect()
            .filter(|_| is_aarch64_feature_detected!("i8mm"))
            .map(Self)
    }
}

impl Extensions for I8mm {
    const SUMS_IN_WORDS: bool = DotProd::SUMS_IN_WORDS;

    #[inline(always)]
    fn add_products(self, sums: int32x4_t, codes: int8x16_t, inputs: int8x16_t) -> int32x4_t {
        self.0.add_products(sums, codes, inputs)
    }
}

impl InstructionSet for Neon<I8mm> {
    const NAME: &'static str = "neon-i8mm";
    type Base = Neon<Baseline>;
    type Dot = DotProd;
    type WordProduct = LongWords;

    fn base(self) -> Neon<Baseline> {
        Neon(Baseline)
    }

    fn dot(self) -> DotProd {
        self.0.0
    }

    fn word_product(self) -> LongWords {
        LongWords
    }

    fn candidates<'a>(self, weights: &'a Matrix<'a>) -> Vec<Candidate<'a, Self>> {
        Vec::from_iter(staged::candidate(self.0, weights))
    }
}

const STEP: usize = 8;

impl Product for I8mm {
    const NAME: &'static str = "byte matrices";
    const RUN: usize = STEP;
    const STEP: usize = STEP;
    const CENTRE: u8 = 0;
    const MACS_PER_CYCLE: f64 = 56.0;

    /// Each staged row is a pair of rows, a step of each in turn. An odd row's partner is left as it was.
    fn stage<'a>(band: Band<'_>, staged: &'a mut [u8]) -> Band<'a> {
        let steps = band.stride.div_ceil(STEP);
        let pairs: &mut [[[u8; STEP]; 2]] = staged.as_chunks_mut().0.as_chunks_mut().0;
        for row in 0..band.rows {
            // A row's padding takes the next row's first inputs, which meet zero weights.
            let (whole, rest) = band.bytes[row * band.stride..].as_chunks();
            let pair = &mut pairs[row / 2 * steps..][..steps];
            for (both, step) in pair.iter_mut().zip(whole) {
                both[row % 2] = *step;
            }
            if let Some(both) = pair.get_mut(whole.len()) {
                both[row % 2][..rest.len()].copy_from_slice(rest);
            }
        }
        Band {
            bytes: staged,
            stride: 2 * STEP * steps,
            rows: band.rows.div_ceil(2),
        }
    }

    fn multiply_staged(self, pairs: Band<'_>, panel: &[Lanes], sums: &mut [Lanes]) {
        let steps = panel.len() / 2;
        assert_eq!(pairs.stride, 2 * STEP * steps);
        let (inputs, sums) = (
            &pairs.bytes[..pairs.rows * pairs.stride],
            &mut sums[..2 * pairs.rows],
        );
        // SAFETY: `self` proves the instruction, and both slices were just cut to the lengths that it uses.
        unsafe {
            qlower_i8mm_multiply(
                inputs.as_ptr(),
                pairs.rows,
                panel.as_ptr().cast(),
                steps,
                sums.as_mut_ptr().cast(),
            )
        }
    }
}
