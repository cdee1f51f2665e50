//! Changes between channels first and channels last, a square of vectors at a time.

use bytemuck::{cast, cast_slice, cast_slice_mut, try_cast_slice};

use super::elementwise::{CHUNK, quantize_slice, to_steps};
use super::simd::{copy_short, each, inlined, store};
use super::{Simd, tasks, vectorized};
use crate::float::{Plane, StridedCopy};
use crate::{Image, Quantizer, Workers};

/// A transpose follows this many lines at a time, which the hardware can prefetch, for this many elements.
const STREAMS: usize = 16;
const STRETCH: usize = 256;

pub(super) fn copy<S: Simd>(simd: S, copy: &StridedCopy, source: &[u8], target: &mut [u8]) {
    let is_square = |plane: &Plane| plane.rows.min(plane.columns) >= S::LANES;
    if let Some(
        plane @ Plane {
            columns: 3, to: 3, ..
        },
    ) = copy.transposed_words()
        && let (Ok(_), Ok(_)) = (
            try_cast_slice::<_, u32>(source),
            try_cast_slice::<_, u32>(target),
        )
    {
        return copy.for_each_plane(source, target, |from, to| {
            let pixels: &mut [u32] = &mut cast_slice_mut(to)[..3 * plane.rows];
            vectorized!(simd, || interleave(
                cast_slice(from),
                [3, plane.from],
                pixels
            ));
        });
    }
    vectorized!(
        simd,
        || match (copy.transposed_words().filter(is_square), copy.runs()) {
            (Some(plane), _) => copy.for_each_plane(
                source,
                target,
                inlined!(|from: &[u8], to: &mut [u8]| words(simd, plane, from, to))
            ),
            // A call for each would take longer than such runs do.
            (_, Some(runs)) if runs.columns <= 64 => copy.for_each_plane(
                source,
                target,
                inlined!(|from: &[u8], to: &mut [u8]| {
                    for row in 0..runs.rows {
                        copy_short(
                            &from[row * runs.from..],
                            &mut to[row * runs.to..][..runs.columns],
                        );
                    }
                })
            ),
            _ => copy.run(source, target),
        }
    );
}

/// Word `column * plane.from + row` of `source` becomes word `row * plane.to + column` of `target`.
#[inline(always)]
fn words<S: Simd>(simd: S, plane: Plane, source: &[u8], target: &mut [u8]) {
    let Plane {
        rows,
        columns,
        from,
        to,
    } = plane;
    let source = source[..4 * ((columns - 1) * from + rows)]
        .as_ptr()
        .cast::<u32>();
    let target = target[..4 * ((rows - 1) * to + columns)]
        .as_mut_ptr()
        .cast::<u32>();
    // The last square of each side overlaps the one before.
    let square = inlined!(|row: usize, column: usize| {
        let (row, column) = (row.min(rows - S::LANES), column.min(columns - S::LANES));
        let (mut source, mut target) = (
            source.wrapping_add(column * from + row),
            target.wrapping_add(row * to + column),
        );
        let mut square = [simd.splat(0); 16];
        for vector in &mut square[..S::LANES] {
            simd.prefetch(source.wrapping_add(STREAMS + S::LANES).cast());
            // SAFETY: the square is inside the plane, which both slices hold.
            *vector = unsafe { source.cast::<S::Ints>().read_unaligned() };
            source = source.wrapping_add(from);
        }
        simd.transpose(&mut square);
        for &vector in &square[..S::LANES] {
            simd.prefetch(target.wrapping_add(STREAMS + S::LANES).cast());
            // SAFETY: as above.
            unsafe { target.cast::<S::Ints>().write_unaligned(vector) };
            target = target.wrapping_add(to);
        }
    });
    let (short, long) = (rows.min(columns), rows.max(columns));
    for start in (0..long).step_by(STRETCH) {
        for first in (0..short).step_by(STREAMS) {
            for along in (start..long.min(start + STRETCH)).step_by(S::LANES) {
                for across in (first..short.min(first + STREAMS)).step_by(S::LANES) {
                    let [row, column] = if rows < columns {
                        [across, along]
                    } else {
                        [along, across]
                    };
                    square(row, column);
                }
            }
        }
    }
}

pub(super) fn quantize_planes<S: Simd>(
    simd: S,
    quantizer: &Quantizer,
    image: Image,
    input: &[f32],
    output: &mut [u8],
    workers: &mut dyn Workers,
) {
    let (channels, area) = (image.channels, image.height * image.width);
    let stretch = (CHUNK / channels).next_multiple_of(64).max(STRETCH);
    tasks::run_on_chunks(
        workers,
        output,
        stretch * channels,
        &|range, mut output, scratch| {
            let mut pixel = range.start / channels;
            while !output.is_empty() {
                let len = (output.len() / channels).min(area - pixel % area);
                let planes = &input[pixel / area * area * channels + pixel % area..];
                let (pixels, rest) = output.split_at_mut(len * channels);
                let is_done = channels > 4
                    && len >= S::LANES
                    && vectorized!(simd, || quantize_squares(
                        simd,
                        *quantizer,
                        planes,
                        [channels, area],
                        pixels
                    ));
                if !is_done {
                    let [bytes] = scratch.take([pixels.len()]);
                    for (channel, plane) in bytes.chunks_exact_mut(len).enumerate() {
                        quantize_slice(simd, quantizer, &planes[channel * area..][..len], 0, plane);
                    }
                    vectorized!(simd, || interleave(bytes, [channels, len], pixels));
                }
                (output, pixel) = (rest, pixel + len);
            }
        },
    );
}

/// Fills at least a vector's lanes of `pixels`, unless it meets a NaN.
#[inline(always)]
fn quantize_squares<S: Simd>(
    simd: S,
    quantizer: Quantizer,
    planes: &[f32],
    [channels, area]: [usize; 2],
    pixels: &mut [u8],
) -> bool {
    let (len, width) = (pixels.len() / channels, channels.min(4 * S::LANES));
    let planes = planes[..(channels - 1) * area + len].as_ptr().cast::<u32>();
    let mut squares = [[simd.splat(0); 16]; 4];
    for first in (0..channels).step_by(width) {
        // The last channels and pixels overlap those before, and lanes past a narrow image repeat its last plane.
        let (first, mut lines) = (first.min(channels - width), [[planes; 16]; 4]);
        for (part, lines) in lines.iter_mut().enumerate() {
            for (channel, line) in (first + part * S::LANES..).zip(&mut lines[..S::LANES]) {
                *line = planes.wrapping_add(channel.min(channels - 1) * area);
            }
        }
        for pixel in (0..len).step_by(S::LANES) {
            let pixel = pixel.min(len - S::LANES);
            for (lines, square) in lines
                .iter()
                .zip(&mut squares)
                .take(width.div_ceil(S::LANES))
            {
                let mut columns = [simd.splat(0); 16];
                for (line, vector) in lines.iter().zip(&mut columns[..S::LANES]) {
                    simd.prefetch(line.wrapping_add(pixel + 2 * STREAMS).cast());
                    // SAFETY: these are pixels below `len` of one of the planes.
                    *vector = unsafe { line.add(pixel).cast::<S::Ints>().read_unaligned() };
                }
                simd.transpose(&mut columns);
                square[..S::LANES].copy_from_slice(&columns[..S::LANES]);
            }
            for line in 0..S::LANES {
                let steps = each!(4, |part| to_steps(
                    simd,
                    &quantizer,
                    cast(squares[part][line])
                ));
                if simd.any_nan(steps) {
                    return false;
                }
                let bytes = simd.round_to_bytes(steps, quantizer.grid);
                store(
                    bytes,
                    &mut pixels[(pixel + line) * channels + first..][..width],
                );
            }
        }
    }
    true
}

#[inline(always)]
fn interleave<T: Copy>(planes: &[T], [channels, apart]: [usize; 2], pixels: &mut [T]) {
    let len = pixels.len() / channels;
    let plane = |channel: usize| &planes[channel * apart..][..len];
    if channels == 3 {
        // With the count known, colour images compile to shuffles.
        for (((pixel, &red), &green), &blue) in pixels
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(plane(0))
            .zip(plane(1))
            .zip(plane(2))
        {
            *pixel = [red, green, blue];
        }
        return;
    }
    for channel in 0..channels {
        for (pixel, &value) in pixels.chunks_exact_mut(channels).zip(plane(channel)) {
            pixel[channel] = value;
        }
    }
}
