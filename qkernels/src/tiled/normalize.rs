//! Softmax and layer norm.

use bytemuck::{cast, cast_slice};

use super::quad::Quad;
use super::simd::{load, prefetch_ahead, store};
use super::{Simd, vectorized};
use crate::float::real::{Real, decay};
use crate::float::rows::{LANES, RUN, log_total};
use crate::float::{LayerNorm, Softmax};

/// The floats that softmax takes through one stage at a time, which stay in the first cache.
const BLOCK: usize = 2048;

/// Joins the terms of a row in the order that the contract fixes. Each step comes as a pair of
/// closures: for a vector, and for one float.
#[inline(always)]
fn fold<S: Simd>(
    simd: S,
    row: &[f32],
    start: f32,
    term: (impl Fn(S::Floats) -> S::Floats, impl Fn(f32) -> f32),
    join: (
        impl Fn(S::Floats, S::Floats) -> S::Floats,
        impl Fn(f32, f32) -> f32,
    ),
) -> f32 {
    let (groups, rest) = row.as_chunks::<LANES>();
    let (mut vectors, mut count) = ([simd.splat_float(start); 4], LANES / S::LANES);
    for group in groups {
        for (part, vector) in vectors[..count].iter_mut().enumerate() {
            *vector = join.0(*vector, term.0(load(&group[part * S::LANES..])));
        }
    }
    while count > 1 {
        count /= 2;
        for part in 0..count {
            vectors[part] = join.0(vectors[part], vectors[part + count]);
        }
    }
    let mut lanes = [start; LANES];
    lanes[..S::LANES].copy_from_slice(cast_slice(&vectors[..1]));
    for half in [8, 4, 2, 1] {
        if half < S::LANES {
            for lane in 0..half {
                lanes[lane] = join.1(lanes[lane], lanes[lane + half]);
            }
        }
    }
    let mut total = lanes[0];
    for &x in rest {
        total = join.1(total, term.1(x));
    }
    total
}

/// The two closures of a step of [`fold`].
macro_rules! both {
    ($vector:expr, $float:expr) => {
        (
            super::simd::inlined!($vector),
            super::simd::inlined!($float),
        )
    };
}

#[inline(always)]
fn sum<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let add = both!(|a, b| simd.add_floats(a, b), |a: f32, b: f32| a + b);
    fold(simd, row, 0.0, both!(|x| x, |x| x), add)
}

/// Of terms from 0 to 1, each rounded to a multiple of 2^-23: what it adds to the bits of 1.
#[inline(always)]
fn exact_sum<S: Simd>(simd: S, row: &[f32]) -> f32 {
    const ONE: u32 = 1f32.to_bits();
    let (mut total, mut is_number) = (0u64, true);
    // The whole of such a run fits 32 bits.
    for run in row.chunks(496) {
        let (mut sums, mut highest) = (simd.splat(0), simd.splat(0));
        let mut vectors = run.chunks_exact(S::LANES);
        for terms in vectors.by_ref() {
            let bits = cast(simd.add_floats(load(terms), simd.splat_float(1.0)));
            (sums, highest) = (simd.add(sums, bits), simd.max_unsigned(highest, bits));
            // Left alone, the compiler vectorizes this loop instead, with gathers.
            sums = cast(simd.settle(cast(sums)));
        }
        let mut sum = (cast_slice(&[sums]).iter()).fold(0, |a: u32, &b| a.wrapping_add(b));
        let mut highest = (cast_slice(&[highest]).iter()).fold(0, |a: u32, &b| a.max(b));
        for term in vectors.remainder() {
            let bits = (term + 1.0).to_bits();
            (sum, highest) = (sum.wrapping_add(bits), highest.max(bits));
        }
        total += u64::from(sum.wrapping_sub(ONE.wrapping_mul(run.len() as u32)));
        is_number &= highest <= 2f32.to_bits();
    }
    if is_number {
        total as f32 * f32::EPSILON
    } else {
        f32::NAN
    }
}

#[inline(always)]
fn squared_distances<S: Simd>(simd: S, row: &[f32], mean: f32) -> f32 {
    let square = both!(
        |x| {
            let distance = simd.add_floats(x, simd.splat_float(-mean));
            simd.mul_floats(distance, distance)
        },
        |x: f32| (x - mean) * (x - mean)
    );
    let add = both!(|a, b| simd.add_floats(a, b), |a: f32, b: f32| a + b);
    fold(simd, row, 0.0, square, add)
}

/// The largest value that is not NaN.
#[inline(always)]
fn largest<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let greater = both!(|a, x| simd.greater(x, a), |a: f32, x: f32| if x > a {
        x
    } else {
        a
    });
    fold(simd, row, f32::NEG_INFINITY, both!(|x| x, |x| x), greater)
}

/// Maps `input`, or else `output` itself. The last vector overlaps the one before, so no tail is slow.
#[inline(always)]
fn map_row<S: Simd>(
    input: Option<&[f32]>,
    output: &mut [f32],
    function: (impl Fn(S::Floats) -> S::Floats, impl Fn(f32) -> f32),
) {
    let Some(last) = output.len().checked_sub(S::LANES) else {
        for (index, y) in output.iter_mut().enumerate() {
            *y = function.1(input.map_or(*y, |input| input[index]));
        }
        return;
    };
    let end = function.0(load(&input.unwrap_or(output)[last..][..S::LANES]));
    match input {
        Some(input) => {
            for (x, y) in (input.chunks_exact(S::LANES)).zip(output.chunks_exact_mut(S::LANES)) {
                store(function.0(load(x)), y);
            }
        }
        None => {
            for y in output.chunks_exact_mut(S::LANES) {
                store(function.0(load(y)), y);
            }
        }
    }
    store(end, &mut output[last..]);
}

/// The exponentials, which cost the most, run over many rows as one, unless each row fills its vectors well.
pub(super) fn softmax<S: Simd>(
    simd: S,
    softmax: Softmax,
    len: usize,
    input: &[f32],
    output: &mut [f32],
) {
    let block = BLOCK.next_multiple_of(len);
    let by_row = len.is_multiple_of(Quad::<S>::LEN) || len > 8 * Quad::<S>::LEN;
    vectorized!(simd, || {
        for (input, output) in input.chunks(block).zip(output.chunks_mut(block)) {
            for (row, results) in input.chunks_exact(len).zip(output.chunks_exact_mut(len)) {
                let mut shift = -largest(simd, row);
                if matches!(softmax, Softmax::Safe | Softmax::Exact) && shift == f32::INFINITY {
                    shift = 0.0;
                }
                if by_row {
                    // The last vectors overlap those before.
                    for at in (0..len)
                        .step_by(Quad::<S>::LEN)
                        .map(|at| at.min(len - Quad::<S>::LEN))
                    {
                        let (x, y) = (
                            &row[at..][..Quad::<S>::LEN],
                            &mut results[at..][..Quad::<S>::LEN],
                        );
                        prefetch_ahead(simd, x, input.len(), Quad::<S>::LEN);
                        prefetch_ahead(simd, y, input.len().min(BLOCK), Quad::<S>::LEN);
                        let x = Quad::load(simd, x);
                        store(decay(x + x.splat(shift)).1, y);
                    }
                    continue;
                }
                let add = both!(|x| simd.add_floats(x, simd.splat_float(shift)), |x| x
                    + shift);
                map_row::<S>(Some(row), results, add);
            }
            let mut quads =
                output[..if by_row { 0 } else { input.len() }].chunks_exact_mut(Quad::<S>::LEN);
            for (values, beside) in quads.by_ref().zip(input.chunks_exact(Quad::<S>::LEN)) {
                // The next block arrives while this stage, which waits for no memory, runs.
                prefetch_ahead(simd, beside, input.len(), Quad::<S>::LEN);
                prefetch_ahead(simd, values, input.len(), Quad::<S>::LEN);
                store(decay(Quad::load(simd, values)).1, values);
            }
            for value in quads.into_remainder() {
                *value = decay(*value);
            }
            for (row, results) in input.chunks_exact(len).zip(output.chunks_exact_mut(len)) {
                let total = match softmax {
                    Softmax::Exact => exact_sum(simd, results),
                    _ => sum(simd, results),
                };
                if softmax == Softmax::Log {
                    let largest = largest(simd, row);
                    let log = log_total(row, largest, total);
                    for (y, &x) in results.iter_mut().zip(row) {
                        *y = (x - largest) - log;
                    }
                } else if total != 0.0 {
                    let factor = 1.0 / total;
                    let scale = both!(|y| simd.mul_floats(y, simd.splat_float(factor)), |y| y
                        * factor);
                    map_row::<S>(None, results, scale);
                }
            }
        }
    },);
}

pub(super) fn layer_norm<S: Simd>(
    simd: S,
    norm: &LayerNorm<'_>,
    len: usize,
    input: &[f32],
    output: &mut [f32],
) {
    vectorized!(simd, || {
        for (row, results) in input.chunks_exact(len).zip(output.chunks_exact_mut(len)) {
            let (mut total, mut squares) = (0.0, 0.0);
            for run in row.chunks(RUN) {
                total += f64::from(sum(simd, run));
            }
            let mean = (total / len as f64) as f32;
            for run in row.chunks(RUN) {
                squares += f64::from(squared_distances(simd, run, mean));
            }
            let factor = norm.factor(squares, len);
            if let Some([weight, bias]) = norm.affine {
                let (weight, bias) = (&weight[..len], &bias[..len]);
                for index in 0..len {
                    results[index] = (row[index] - mean) * factor * weight[index] + bias[index];
                }
            } else {
                for (y, &x) in results.iter_mut().zip(row) {
                    *y = (x - mean) * factor;
                }
            }
        }
    },);
}
