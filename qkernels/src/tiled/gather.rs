//! Copies the inputs of a few output pixels side by side, so that a convolution is a matrix product.

use std::ops::Range;

use bytemuck::Pod;

use super::simd::inlined;
use super::{Simd, vectorized};
use crate::{ConvShape, Image};

/// Short runs are copied as this many bytes; the next copy overwrites the excess.
const BLOCK: usize = 32;

/// The input of one group of a convolution, seen as one row for each output pixel.
#[derive(Clone, Copy)]
pub(super) struct Patches<'a, T> {
    pub shape: &'a ConvShape,
    pub image: Image,
    pub result: Image,
    pub input: &'a [T],
    pub padding: T,
    pub group: usize,
    /// The distance between rows: the depth, or a little more.
    pub stride: usize,
}

impl<'a, T: Pod> Patches<'a, T> {
    /// Whether the input already is those rows.
    fn in_place(&self) -> bool {
        let window = &self.shape.window;
        let unpadded = window.pad_before == [0; 2] && window.pad_after == [0; 2];
        window.taps() == 1
            && window.stride == [1; 2]
            && unpadded
            && self.shape.groups == 1
            && self.stride == self.image.channels
    }

    /// Whether the inputs of one line of a window lie side by side.
    #[inline(always)]
    fn runs_are_whole(&self) -> bool {
        let window = &self.shape.window;
        self.shape.groups == 1 && (window.dilation[1] == 1 || window.size[1] == 1)
    }

    /// The bytes of the buffer that `rows` rows need.
    pub(super) fn buffer_bytes(&self, rows: usize) -> usize {
        if self.in_place() {
            0
        } else {
            rows * self.stride * size_of::<T>() + BLOCK
        }
    }

    /// The rows of `pixels`, each ordered by tap and then by channel.
    pub(super) fn rows<'b, S: Simd>(
        &self,
        simd: S,
        pixels: Range<usize>,
        buffer: &'b mut [u8],
    ) -> &'b [T]
    where
        'a: 'b,
    {
        if self.in_place() {
            return &self.input[pixels.start * self.stride..pixels.end * self.stride];
        }
        let buffer: &mut [T] = bytemuck::cast_slice_mut(buffer);
        let mut done = 0;
        while done < pixels.len() {
            let [image, y, x] = self.result.locate(pixels.start + done);
            let columns = x..self.result.width.min(x + pixels.len() - done);
            let target = &mut buffer[done * self.stride..];
            done += columns.len();
            vectorized!(simd, || self.gather_line(image, y, columns, target),);
        }
        &buffer[..pixels.len() * self.stride]
    }

    #[inline(always)]
    fn gather_line(self, image: usize, y: usize, columns: Range<usize>, target: &mut [T]) {
        let (
            window,
            Image {
                height,
                width,
                channels,
                ..
            },
        ) = (self.shape.window, self.image);
        // A line of a window is copied in one piece if its inputs lie side by side, and else tap by tap.
        let (pieces, run) = if self.runs_are_whole() {
            (1, window.size[1] * channels)
        } else {
            (window.size[1], self.shape.group_inputs())
        };
        let top = window
            .source(0, y, 0, height)
            .filter(|top| top + window.extent(0) <= height);
        let line = top.map(|top| self.image.offset(image, top, 0) + self.group * run);
        let (pitch, extent) = (window.dilation[0] * width * channels, window.extent(1));
        let (block, advance) = (BLOCK / size_of::<T>(), window.stride[1] * channels);
        let (rows, gap) = (window.size[0], window.dilation[1] * channels);
        let (last_piece, copied) = (
            (rows - 1) * pitch + (pieces - 1) * gap,
            run.next_multiple_of(block),
        );
        // The columns whose window is inside the image, by more than a block from the input's end.
        let mut inside = columns.start..columns.start;
        if let Some(line) = line {
            let room = self
                .input
                .len()
                .saturating_sub(line + last_piece + run + block);
            let lefts = (width + 1).saturating_sub(extent).min(room / channels);
            let [start, end] = [0, lefts].map(|left| {
                (left + window.pad_before[1])
                    .div_ceil(window.stride[1])
                    .clamp(columns.start, columns.end)
            });
            inside = start..end;
        }
        for x in columns.start..inside.start {
            self.gather_taps(
                [image, y, x],
                &mut target[(x - columns.start) * self.stride..],
            );
        }
        if let Some(line) = line.filter(|_| !inside.is_empty()) {
            let (pixels, last) = (inside.len(), inside.len() - 1);
            let source = &self.input
                [line + (inside.start * window.stride[1] - window.pad_before[1]) * channels..]
                [..last * advance + last_piece + copied];
            let target = &mut target[(inside.start - columns.start) * self.stride..]
                [..last * self.stride + (rows * pieces - 1) * run + copied];
            let (from, to, distances) = (
                source.as_ptr(),
                target.as_mut_ptr(),
                [advance, pitch, gap, self.stride],
            );
            let copy = inlined!(|rows: usize, pieces: usize, len: usize| {
                // SAFETY: `len` is at most `copied`, with which both slices reach the end of the last copy.
                unsafe { copy_windows(from, to, distances, [pixels, rows, pieces, run], len) }
            });
            match (copied / block, rows, pieces) {
                (1, 3, 1) if 2 * run <= block => copy(3, 1, block / 2),
                (1, 3, 1) => copy(3, 1, block),
                (1, 3, 3) => copy(3, 3, block),
                (1, _, 1) => copy(rows, 1, block),
                (1, ..) => copy(rows, pieces, block),
                (2, ..) => copy(rows, pieces, 2 * block),
                (3, ..) => copy(rows, pieces, 3 * block),
                (4, ..) => copy(rows, pieces, 4 * block),
                _ => copy(rows, pieces, run),
            }
        }
        for x in inside.end..columns.end {
            self.gather_taps(
                [image, y, x],
                &mut target[(x - columns.start) * self.stride..],
            );
        }
    }

    /// One row at a border, tap by tap where the layer has groups or dilation.
    #[inline(always)]
    fn gather_taps(&self, [image, y, x]: [usize; 3], target: &mut [T]) {
        let (window, run) = (&self.shape.window, self.shape.group_inputs());
        if self.runs_are_whole() {
            return self.gather_border([image, y, x], target);
        }
        for row in 0..window.size[0] {
            let source_y = window.source(0, y, row, self.image.height);
            for column in 0..window.size[1] {
                let target = &mut target[(row * window.size[1] + column) * run..];
                match source_y.zip(window.source(1, x, column, self.image.width)) {
                    Some((y, x)) => copy_run(
                        &self.input[self.image.offset(image, y, x) + self.group * run..],
                        target,
                        run,
                    ),
                    None => fill_run(self.padding, target, run),
                }
            }
        }
    }

    /// One row whose window reaches past the image: each line is padding, one run of pixels, and padding.
    #[inline(always)]
    fn gather_border(&self, [image, y, x]: [usize; 3], target: &mut [T]) {
        let (window, channels) = (&self.shape.window, self.image.channels);
        let (left, taps) = (x * window.stride[1], window.size[1]);
        let before = window.pad_before[1].saturating_sub(left).min(taps);
        let first = left.saturating_sub(window.pad_before[1]);
        let inside = self.image.width.saturating_sub(first).min(taps - before);
        let [before, inside, run] = [before * channels, inside * channels, taps * channels];
        for row in 0..window.size[0] {
            let target = &mut target[row * run..];
            match window.source(0, y, row, self.image.height) {
                Some(y) if inside > 0 => {
                    let source = &self.input[self.image.offset(image, y, first)..];
                    fill_run(self.padding, target, before);
                    copy_run(source, &mut target[before..], inside);
                    fill_run(
                        self.padding,
                        &mut target[before + inside..],
                        run - before - inside,
                    );
                }
                _ => fill_run(self.padding, target, run),
            }
        }
    }
}

/// Copies `len` values for each piece of each row of `pixels` windows. Constant arguments make it fast.
///
/// # Safety
/// Every copy must be in bounds, and the source and the target apart.
#[inline(always)]
unsafe fn copy_windows<T>(
    mut from: *const T,
    mut to: *mut T,
    [advance, pitch, gap, stride]: [usize; 4],
    [pixels, rows, pieces, run]: [usize; 4],
    len: usize,
) {
    for _ in 0..pixels {
        for row in 0..rows {
            for piece in 0..pieces {
                // SAFETY: the caller's promise.
                unsafe {
                    to.add((row * pieces + piece) * run)
                        .copy_from_nonoverlapping(from.add(row * pitch + piece * gap), len)
                };
            }
        }
        (from, to) = (from.wrapping_add(advance), to.wrapping_add(stride));
    }
}

/// Copies `len` values, and perhaps up to a block more.
#[inline(always)]
fn copy_run<T: Copy>(source: &[T], target: &mut [T], len: usize) {
    let block = BLOCK / size_of::<T>();
    if len <= block && source.len() >= block {
        target[..block].copy_from_slice(&source[..block]);
    } else {
        target[..len].copy_from_slice(&source[..len]);
    }
}

/// Writes `len` values, and perhaps up to a block more.
#[inline(always)]
fn fill_run<T: Copy>(value: T, target: &mut [T], len: usize) {
    let block = BLOCK / size_of::<T>();
    if len <= block {
        target[..block].fill(value);
    } else {
        target[..len].fill(value);
    }
}
