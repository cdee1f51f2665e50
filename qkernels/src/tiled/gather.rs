//! Copies the inputs of a few output pixels side by side, so that a convolution is a matrix product.

use std::ops::Range;

use bytemuck::Pod;

use super::Simd;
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
            simd.vectorize(
                #[inline(always)]
                || self.gather_line(image, y, columns, target),
            );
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
        let run = window.size[1] * channels;
        let top = window
            .source(0, y, 0, height)
            .filter(|top| self.runs_are_whole() && top + window.extent(0) <= height);
        let line = top.map(|top| self.image.offset(image, top, 0));
        let (pitch, extent) = (window.dilation[0] * width * channels, window.extent(1));
        let (block, advance) = (BLOCK / size_of::<T>(), window.stride[1] * channels);
        // The columns whose window is inside the image, by more than a block from the input's end.
        let mut inside = columns.start..columns.start;
        if let Some(line) = line {
            let last_row = line + (window.size[0] - 1) * pitch;
            let lefts = (width + 1)
                .saturating_sub(extent)
                .min((self.input.len() - last_row).saturating_sub(run + block) / channels);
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
            let (rows, last, copied) = (
                window.size[0],
                inside.len() - 1,
                run.next_multiple_of(block),
            );
            let source = &self.input
                [line + (inside.start * window.stride[1] - window.pad_before[1]) * channels..]
                [..last * advance + (rows - 1) * pitch + copied];
            let target = &mut target[(inside.start - columns.start) * self.stride..]
                [..last * self.stride + (rows - 1) * run + copied];
            let (from, to, distances) = (
                source.as_ptr(),
                target.as_mut_ptr(),
                [advance, pitch, self.stride],
            );
            // SAFETY: both slices reach the end of the last pixel's last copy.
            unsafe {
                match (run <= block, rows) {
                    (true, 3) => copy_windows(from, to, distances, [inside.len(), 3, run], block),
                    (true, _) => {
                        copy_windows(from, to, distances, [inside.len(), rows, run], block)
                    }
                    (false, _) => copy_windows(from, to, distances, [inside.len(), rows, run], run),
                }
            }
        }
        for x in inside.end..columns.end {
            self.gather_taps(
                [image, y, x],
                &mut target[(x - columns.start) * self.stride..],
            );
        }
    }

    /// One row, tap by tap: for groups and dilation.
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

/// Copies `len` values for each of `rows` runs of each of `pixels` windows. Constant arguments make it fast.
///
/// # Safety
/// Every copy must be in bounds, and the source and the target apart.
#[inline(always)]
unsafe fn copy_windows<T>(
    mut from: *const T,
    mut to: *mut T,
    [advance, pitch, stride]: [usize; 3],
    [pixels, rows, run]: [usize; 3],
    len: usize,
) {
    for _ in 0..pixels {
        for row in 0..rows {
            // SAFETY: the caller's promise.
            unsafe {
                to.add(row * run)
                    .copy_from_nonoverlapping(from.add(row * pitch), len)
            };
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
