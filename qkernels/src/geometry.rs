//! Sizes of images, and the windows that slide over them. Pairs are `[height, width]`.

use std::ops::Range;

/// The sizes of a batch of channels-last images. A matrix is one image of width 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    /// The number of images.
    pub batch: usize,
    /// The rows of each.
    pub height: usize,
    /// The pixels in a row.
    pub width: usize,
    /// The values in a pixel.
    pub channels: usize,
}

impl Image {
    /// The pixels of the whole batch, or `usize::MAX` where they are more.
    pub fn pixels(&self) -> usize {
        self.batch
            .saturating_mul(self.height)
            .saturating_mul(self.width)
    }

    /// The values of the whole batch, or `usize::MAX` where they are more.
    pub fn elements(&self) -> usize {
        self.pixels().saturating_mul(self.channels)
    }

    /// The index of a pixel's first value.
    #[inline]
    pub(crate) fn offset(&self, image: usize, y: usize, x: usize) -> usize {
        ((image * self.height + y) * self.width + x) * self.channels
    }

    /// The image, row and column of the pixel at `index`.
    #[inline]
    pub(crate) fn locate(&self, index: usize) -> [usize; 3] {
        let row = index / self.width;
        [row / self.height, row % self.height, index % self.width]
    }

    pub(crate) fn size(&self) -> [usize; 2] {
        [self.height, self.width]
    }
}

/// A sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The taps along each axis.
    pub size: [usize; 2],
    /// The distance between outputs.
    pub stride: [usize; 2],
    /// The distance between taps.
    pub dilation: [usize; 2],
    /// The padding at the top and on the left.
    pub pad_before: [usize; 2],
    /// The padding at the bottom and on the right.
    pub pad_after: [usize; 2],
}

impl Window {
    /// One pixel at a time: the window of a linear layer.
    pub const POINT: Self = Self::square(1, 1, 0);

    /// A square window without dilation, padded equally on all sides.
    pub const fn square(size: usize, stride: usize, padding: usize) -> Self {
        Self {
            size: [size; 2],
            stride: [stride; 2],
            dilation: [1; 2],
            pad_before: [padding; 2],
            pad_after: [padding; 2],
        }
    }

    /// Whether every size is positive, and small enough that index arithmetic cannot wrap.
    pub(crate) fn is_valid(&self) -> bool {
        const LIMIT: usize = 1 << 24;
        let mut steps = [self.size, self.stride, self.dilation]
            .into_iter()
            .flatten();
        let mut pads = [self.pad_before, self.pad_after].into_iter().flatten();
        steps.all(|n| (1..LIMIT).contains(&n)) && pads.all(|n| n < LIMIT)
    }

    #[inline]
    pub(crate) fn taps(&self) -> usize {
        self.size[0].saturating_mul(self.size[1])
    }

    /// The distance that the window covers along `axis`.
    #[inline]
    pub(crate) fn extent(&self, axis: usize) -> usize {
        (self.size[axis] - 1) * self.dilation[axis] + 1
    }

    pub(crate) fn outputs(&self, axis: usize, len: usize, ceil: bool) -> usize {
        let stride = self.stride[axis];
        let slack = if ceil { stride - 1 } else { 0 };
        let padded = len.saturating_add(self.pad_before[axis] + self.pad_after[axis] + slack);
        let count = padded
            .checked_sub(self.extent(axis))
            .map_or(0, |room| room / stride + 1);
        let starts_in_padding = count > 0 && (count - 1) * stride >= len + self.pad_before[axis];
        count - usize::from(ceil && starts_in_padding)
    }

    /// How many taps of an output lie before the padded position `end`.
    #[inline(always)]
    fn taps_below(&self, axis: usize, output: usize, end: usize) -> usize {
        let (room, step) = (
            end.saturating_sub(output * self.stride[axis]),
            self.dilation[axis],
        );
        (if step == 1 { room } else { room.div_ceil(step) }).min(self.size[axis])
    }

    /// The taps of an output that are no padding.
    #[inline(always)]
    pub(crate) fn taps_inside(&self, axis: usize, output: usize, len: usize) -> Range<usize> {
        let before = self.pad_before[axis];
        self.taps_below(axis, output, before)..self.taps_below(axis, output, before + len)
    }

    /// The input position that a tap of an output reads, unless that is padding.
    #[inline(always)]
    pub(crate) fn source(
        &self,
        axis: usize,
        output: usize,
        tap: usize,
        len: usize,
    ) -> Option<usize> {
        let padded = output * self.stride[axis] + tap * self.dilation[axis];
        Some(padded.wrapping_sub(self.pad_before[axis])).filter(|&position| position < len)
    }
}

/// Which input pixels each output of a pooling covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// A sliding window. Padding is never the maximum, and adds nothing to a sum.
    Sliding {
        /// The window.
        window: Window,
        /// Whether a last window may hang over the padded image.
        ceil_mode: bool,
        /// Whether an average counts the padding.
        count_padding: bool,
    },
    /// As many near-equal windows as give an output of this size.
    Adaptive([usize; 2]),
}

/// The input positions that one output of a pooling covers along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The first position.
    pub start: usize,
    /// The distance between positions.
    pub step: usize,
    /// The number of positions, all inside the image.
    pub count: usize,
    /// This axis' factor of an average's divisor; at least 1.
    pub divisor: usize,
}

impl Span {
    /// The positions, in order.
    #[inline(always)]
    pub(crate) fn positions(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.count).map(move |index| self.start + index * self.step)
    }
}

impl Pooling {
    /// The sizes of the result.
    ///
    /// # Panics
    /// If a size, stride or dilation is zero or beyond 2^24.
    pub fn output(&self, input: Image) -> Image {
        let [height, width] = match *self {
            Self::Sliding {
                window, ceil_mode, ..
            } => {
                assert!(window.is_valid(), "{window:?} is not a valid window");
                [0, 1].map(|axis| window.outputs(axis, input.size()[axis], ceil_mode))
            }
            Self::Adaptive(size) => size,
        };
        Image {
            height,
            width,
            ..input
        }
    }

    /// What output `index` covers along `axis`, which has `len` inputs.
    #[inline(always)]
    pub(crate) fn span(&self, axis: usize, index: usize, len: usize) -> Span {
        match *self {
            Self::Sliding {
                window,
                count_padding,
                ..
            } => {
                let (before, step) = (window.pad_before[axis], window.dilation[axis]);
                let (origin, inside) = (
                    index * window.stride[axis],
                    window.taps_inside(axis, index, len),
                );
                let (first, count) = (inside.start, inside.len());
                let counted = if count_padding {
                    window.taps_below(axis, index, before + len + window.pad_after[axis])
                } else {
                    count
                };
                Span {
                    start: (origin + first * step).saturating_sub(before),
                    step,
                    count,
                    divisor: counted.max(1),
                }
            }
            Self::Adaptive(size) => {
                let start = index * len / size[axis];
                let count = ((index + 1) * len).div_ceil(size[axis]) - start;
                Span {
                    start,
                    step: 1,
                    count,
                    divisor: count.max(1),
                }
            }
        }
    }
}
