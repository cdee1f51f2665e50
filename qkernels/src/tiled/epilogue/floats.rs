//! The epilogue's inner loops for real outputs.

use super::block::Block;
use super::{Panel, PixelScales, clamp_vector};
use crate::tiled::quad::{Group, Quad};
use crate::tiled::simd::{each, inlined, load};
use crate::tiled::{Simd, vectorized};
use crate::{Activation, Clamp, Epilogue};

/// Output of up to this many floats is fetched a whole block ahead. Beyond it, the next panel is nearer.
const SMALL_BLOCK: usize = 16 << 10;

/// A loop over real outputs, compiled once for each function so that its constants stay in registers.
pub(in crate::tiled) trait FloatLoop<S: Simd>: Copy {
    /// It must be `#[inline(always)]`.
    fn run<F: Function>(self, function: F);
}

/// What follows the rescaling.
pub(in crate::tiled) trait Function: Copy {
    /// Whether an addend comes before it.
    const ADDS_FIRST: bool;

    fn apply<S: Simd, const N: usize>(self, values: Group<S, N>) -> Group<S, N>;
}

impl Function for Clamp {
    const ADDS_FIRST: bool = true;

    #[inline(always)]
    fn apply<S: Simd, const N: usize>(self, mut values: Group<S, N>) -> Group<S, N> {
        for part in 0..N {
            values.1[part] = clamp_vector(values.0, self, values.1[part]);
        }
        values
    }
}

impl Function for Activation {
    const ADDS_FIRST: bool = false;

    #[inline(always)]
    fn apply<S: Simd, const N: usize>(self, values: Group<S, N>) -> Group<S, N> {
        self.of(values)
    }
}

/// Runs `body` with the epilogue's function and the instruction set, unless the outputs are bytes.
pub(super) fn with_function<S: Simd>(
    simd: S,
    epilogue: &Epilogue,
    body: impl FloatLoop<S>,
) -> bool {
    macro_rules! run {
        ($function:expr) => {
            vectorized!(simd, move || body.run($function),)
        };
    }
    match *epilogue {
        Epilogue::Floats(clamp) => run!(clamp),
        Epilogue::Activated(Activation::Hardswish) => run!(Activation::Hardswish),
        Epilogue::Activated(Activation::Silu) => run!(Activation::Silu),
        Epilogue::Activated(Activation::Gelu) => run!(Activation::Gelu),
        Epilogue::Bytes { .. } | Epilogue::Add { .. } => return false,
    }
    true
}

impl<S: Simd> FloatLoop<S> for Block<'_, S> {
    #[inline(always)]
    fn run<F: Function>(self, function: F) {
        let finish = inlined!(move |values: Quad<S>, addend: Option<Quad<S>>| {
            let (before, after) = if F::ADDS_FIRST {
                (addend, None)
            } else {
                (None, addend)
            };
            plus(function.apply(plus(values, before)), after)
        });
        let (panel, scales) = self.panel.with_shared(self.simd, self.scales);
        match (panel.width > S::LANES, scales) {
            (true, None) => self.write_floats::<2>(panel, None, finish),
            (false, None) => self.write_floats::<1>(panel, None, finish),
            (true, Some(scales)) => self.write_floats::<2>(panel, Some(scales), finish),
            (false, Some(scales)) => self.write_floats::<1>(panel, Some(scales), finish),
        }
    }
}

#[inline(always)]
fn plus<S: Simd>(values: Quad<S>, addend: Option<Quad<S>>) -> Quad<S> {
    match addend {
        Some(addend) => values + addend,
        None => values,
    }
}

impl<S: Simd> Panel<S> {
    /// Takes in a scale that all pixels share, and leaves those of single pixels.
    #[inline(always)]
    fn with_shared<'a>(
        mut self,
        simd: S,
        scales: Option<PixelScales<'a>>,
    ) -> (Self, Option<PixelScales<'a>>) {
        let Some(shared) = scales.filter(|scales| scales.advance == 0) else {
            return (self, scales);
        };
        for half in 0..2 {
            (self.start[half], self.multipliers[half]) = self.scaled(simd, Some(shared), 0, half);
        }
        (self, None)
    }
}

impl<S: Simd> Block<'_, S> {
    /// For a panel of `VECTORS` vectors, and `scales` for each pixel. `finish` gets four vectors of
    /// rescaled sums, and of any addend.
    #[inline(always)]
    fn write_floats<const VECTORS: usize>(
        self,
        panel: Panel<S>,
        scales: Option<PixelScales<'_>>,
        finish: impl Fn(Quad<S>, Option<Quad<S>>) -> Quad<S>,
    ) {
        let (simd, channels, sums, group) = (self.simd, self.channels, self.sums, 4 / VECTORS);
        let (count, last_width) = (sums.len(), panel.width - (VECTORS - 1) * S::LANES);
        let output = self
            .output
            .floats
            .pointer(self.offset, (count - 1) * channels + panel.width);
        let addend = self
            .output
            .real_addend
            .get(self.offset..)
            .unwrap_or_default();
        let ahead = Some(count * channels)
            .filter(|&len| len <= SMALL_BLOCK)
            .unwrap_or(VECTORS * S::LANES);
        let scales = scales.map(|scales| scales.first(count));
        // Fewer pixels than a group are taken one at a time, and the last group may overlap the one before.
        let (apart, advance) = if count < group { (0, 1) } else { (1, group) };
        let (mut first, last) = (0, count - advance);
        let within = each!(4, |part| part / VECTORS * apart * channels
            + part % VECTORS * S::LANES);
        loop {
            let pixels = each!(4, |part| first + part / VECTORS * apart);
            let places = each!(4, |part| first * channels + within[part]);
            let values = each!(4, |part| {
                // SAFETY: no group reaches past the last pixel.
                unsafe { std::hint::assert_unchecked(pixels[part] < count) };
                panel.rescale(simd, &sums[pixels[part]], scales, pixels[part])[part % VECTORS]
            });
            let others = match addend.is_empty() {
                true => None,
                false => Some(Group(simd, each!(4, |part| load(&addend[places[part]..])))),
            };
            let Group(_, values) = finish(Group(simd, values), others);
            each!(4, |part| {
                let width = if part % VECTORS + 1 == VECTORS {
                    last_width
                } else {
                    S::LANES
                };
                simd.prefetch_to_write(output.wrapping_add(places[part] + ahead).cast());
                // SAFETY: these are the panel's channels of one of the block's pixels.
                simd.store_floats(values[part], unsafe {
                    std::slice::from_raw_parts_mut(output.add(places[part]), width)
                });
            });
            if first == last {
                break;
            }
            first = last.min(first + advance);
        }
    }
}

impl PixelScales<'_> {
    /// Those of `count` single pixels. With their lengths known, no read of them needs a check.
    #[inline(always)]
    fn first(self, count: usize) -> Self {
        Self {
            scales: &self.scales[..count],
            zero_points: match self.zero_points {
                Some(zero_points) => Some(&zero_points[..count]),
                None => None,
            },
            advance: 1,
            ..self
        }
    }
}
