//! The epilogue's inner loop for real outputs.

use super::block::Block;
use super::clamp_vector;
use crate::tiled::Simd;
use crate::tiled::quad::{Group, Quad};
use crate::tiled::simd::{each, inlined, load, store};
use crate::{Activation, Clamp};

/// Calls [`Block::write_floats`] for the panel's width, with the instruction set enabled.
macro_rules! write_floats {
    ($block:ident, |$values:ident, $add:ident| $body:expr) => {{
        let simd = $block.simd;
        macro_rules! with {
            ($vectors:literal) => {
                simd.vectorize(
                    #[inline(always)]
                    move || {
                        $block.write_floats::<$vectors>(inlined!(
                            move |$values: Quad<S>, $add: Option<Quad<S>>| $body
                        ))
                    },
                )
            };
        }
        if $block.panel.width > S::LANES {
            with!(2)
        } else {
            with!(1)
        }
    }};
}

#[inline(always)]
fn plus<S: Simd>(values: Quad<S>, addend: Option<Quad<S>>) -> Quad<S> {
    match addend {
        Some(addend) => values + addend,
        None => values,
    }
}

impl<S: Simd> Block<'_, S> {
    #[inline(never)]
    pub(super) fn clamp_floats(self, clamp: Clamp) {
        write_floats!(self, |values, addend| {
            let Group(simd, values) = plus(values, addend);
            Group(
                simd,
                each!(4, |part| clamp_vector(simd, clamp, values[part])),
            )
        });
    }

    /// Each function has a loop of its own, so that its constants stay in registers.
    #[inline(never)]
    pub(super) fn activate(self, function: Activation) {
        match function {
            Activation::Hardswish => {
                write_floats!(self, |x, addend| plus(Activation::Hardswish.of(x), addend))
            }
            Activation::Silu => {
                write_floats!(self, |x, addend| plus(Activation::Silu.of(x), addend))
            }
            Activation::Gelu => {
                write_floats!(self, |x, addend| plus(Activation::Gelu.of(x), addend))
            }
        }
    }

    /// For a panel that takes `VECTORS` vectors. `finish` gets four vectors of rescaled sums, and of any addend.
    #[inline(always)]
    fn write_floats<const VECTORS: usize>(
        self,
        finish: impl Fn(Quad<S>, Option<Quad<S>>) -> Quad<S>,
    ) {
        let (simd, panel, last) = (self.simd, *self.panel, self.sums.len() - 1);
        let (channels, scales, sums) = (self.channels, self.scales, self.sums);
        let output = self
            .output
            .floats
            .pointer(self.offset, last * channels + panel.width);
        let addend = self
            .output
            .real_addend
            .get(self.offset..)
            .unwrap_or_default();
        let last_width = panel.width - (VECTORS - 1) * S::LANES;
        let mut first = 0;
        while first <= last {
            // Past the last pixel, that one is written again.
            let pixels = each!(4, |part| (first + part / VECTORS).min(last));
            let places = each!(4, |part| pixels[part] * channels
                + part % VECTORS * S::LANES);
            let values = each!(4, |part| panel.rescale(
                simd,
                &sums[pixels[part]],
                scales,
                pixels[part]
            )[part % VECTORS]);
            let others = match addend.is_empty() {
                true => None,
                false => Some(Group(simd, each!(4, |part| load(&addend[places[part]..])))),
            };
            let Group(_, values) = finish(Group(simd, values), others);
            let write = inlined!(|last_width: usize| each!(4, |part| {
                let width = if part % VECTORS + 1 == VECTORS {
                    last_width
                } else {
                    S::LANES
                };
                // SAFETY: these are the panel's channels of one of the block's pixels.
                let target =
                    unsafe { std::slice::from_raw_parts_mut(output.add(places[part]), width) };
                simd.prefetch(target.as_ptr().wrapping_add(VECTORS * S::LANES).cast());
                store(values[part], target);
            }));
            if last_width == S::LANES {
                write(S::LANES)
            } else {
                write(last_width)
            };
            first += 4 / VECTORS;
        }
    }
}
