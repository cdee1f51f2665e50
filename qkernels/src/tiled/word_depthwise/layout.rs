//! Which positions of the image a block keeps, and where.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::Window;

/// One axis of a block: *sections* of evenly spaced positions, one after the other.
///
/// Usually all taps share one section. Where that would hold positions that no tap reads, each has its own.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub outputs: usize,
    pub taps: usize,
    /// The positions of the image between those of a section.
    pub pitch: usize,
    /// The places of a section between outputs.
    pub advance: usize,
    /// The position of the first output's first tap. One in the padding before wraps around.
    origin: usize,
    /// The positions of the image between taps.
    spacing: usize,
    /// The places between taps, if they share a section.
    shared: Option<usize>,
}

/// The places of a section whose twins lie in the image.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Run {
    /// Where the section starts on its axis. The places below count from there.
    pub first: usize,
    /// The position of its first place.
    pub origin: usize,
    /// The start and the end of those with both twins in the image.
    pub whole: [usize; 2],
    /// Likewise around those with any.
    pub partial: [usize; 2],
}

impl Axis {
    pub fn rows(window: &Window, outputs: Range<usize>) -> Self {
        Self::new(window, 0, outputs, [window.size[0], window.dilation[0], 1])
    }

    /// Along a row, each place holds two taps, and neighbouring outputs lie side by side.
    pub fn twins(window: &Window, outputs: Range<usize>) -> Self {
        Self::new(
            window,
            1,
            outputs,
            [
                window.size[1].div_ceil(2),
                2 * window.dilation[1],
                window.stride[1],
            ],
        )
    }

    fn new(
        window: &Window,
        axis: usize,
        outputs: Range<usize>,
        [taps, spacing, pitch]: [usize; 3],
    ) -> Self {
        let stride = window.stride[axis];
        let apart = Self {
            outputs: outputs.len(),
            taps,
            pitch: stride,
            advance: 1,
            origin: (outputs.start * stride).wrapping_sub(window.pad_before[axis]),
            spacing,
            shared: None,
        };
        let together = Self {
            pitch,
            advance: stride / pitch,
            shared: Some(spacing / pitch),
            ..apart
        };
        match spacing.is_multiple_of(pitch) && together.len() <= apart.len() {
            true => together,
            false => apart,
        }
    }

    #[inline(always)]
    pub fn sections(&self) -> usize {
        if self.shared.is_some() { 1 } else { self.taps }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.offset(self.taps - 1) + (self.outputs - 1) * self.advance + 1
    }

    /// The place of the first output's `tap`.
    #[inline(always)]
    pub fn offset(&self, tap: usize) -> usize {
        tap * self.shared.unwrap_or(self.outputs)
    }

    /// For twins that lie `gap` apart, in an image of `size` positions.
    pub fn run(&self, section: usize, gap: usize, size: usize) -> Run {
        let (origin, len) = (
            self.origin.wrapping_add(section * self.spacing),
            self.len() / self.sections(),
        );
        // The first place whose position, plus `ahead`, is at least `bound`.
        let reaching = |bound: usize, ahead: usize| {
            let distance = bound.wrapping_sub(origin).wrapping_sub(ahead).cast_signed();
            distance
                .max(0)
                .cast_unsigned()
                .div_ceil(self.pitch)
                .min(len)
        };
        let start = reaching(0, 0);
        Run {
            first: section * len,
            origin,
            whole: [start, reaching(size, gap).max(start)],
            partial: [reaching(0, gap), reaching(size, 0)],
        }
    }
}
