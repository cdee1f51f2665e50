//! Quantize, dequantize, add and table lookup.

use std::ops::Range;

use super::simd::{each, load, prefetch_ahead, store};
use super::{Simd, tasks, vectorized};
use crate::{Addition, Dequantizer, Quantizer, Rounding, Table, Workers};

/// The elements in a task: enough to outweigh handing it to another thread.
pub(super) const CHUNK: usize = 16 << 10;

/// Calls `task` with ranges of `output` and their elements.
pub(super) fn in_chunks<T: Send>(
    output: &mut [T],
    workers: &mut dyn Workers,
    task: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    if output.len() < 2 * CHUNK || workers.threads() == 1 {
        return task(0..output.len(), output);
    }
    tasks::run_on_chunks(workers, output, CHUNK, &|range, output, _| {
        task(range, output)
    });
}

/// The values in units of the quantizer's scale.
#[inline(always)]
pub(super) fn to_steps<S: Simd>(simd: S, quantizer: &Quantizer, values: S::Floats) -> S::Floats {
    let factor = simd.splat_float(quantizer.factor);
    match quantizer.rule {
        Rounding::PyTorch => simd.mul_floats(values, factor),
        Rounding::Onnx => simd.div_floats(values, factor),
    }
}

#[inline(always)]
pub(super) fn dequantize_vector<S: Simd>(
    simd: S,
    dequantizer: Dequantizer,
    bytes: &[u8],
) -> S::Floats {
    let centred = simd.sub(
        simd.widen_to_ints(bytes),
        simd.splat(dequantizer.zero_point.into()),
    );
    simd.mul_floats(simd.to_floats(centred), simd.splat_float(dequantizer.scale))
}

/// Exclusive-or of every byte with `flip`.
#[inline(always)]
fn flipped<S: Simd>(mut bytes: S::Ints, flip: u8) -> S::Ints {
    for byte in bytemuck::bytes_of_mut(&mut bytes) {
        *byte ^= flip;
    }
    bytes
}

/// Quantizes, and flips the bits `flip` of each byte, which gives signed codes.
#[inline(always)]
pub(crate) fn quantize_slice<S: Simd>(
    simd: S,
    quantizer: &Quantizer,
    input: &[f32],
    flip: u8,
    output: &mut [u8],
) {
    let (quantizer, width) = (*quantizer, 4 * S::LANES);
    let one_by_one = |input: &[f32], output: &mut [u8]| {
        output
            .iter_mut()
            .zip(input)
            .for_each(|(byte, &value)| *byte = quantizer.quantize(value) ^ flip);
    };
    vectorized!(simd, || {
        // A copy of its own can stay in registers.
        let (quantizer, width) = (&{ quantizer }, 4 * S::LANES);
        for (input, output) in input
            .chunks_exact(width)
            .zip(output.chunks_exact_mut(width))
        {
            prefetch_ahead(simd, input, 512, 4 * S::LANES);
            let values: [S::Floats; 4] = load(&input[..4 * S::LANES]);
            let steps = each!(4, |part| to_steps(simd, quantizer, values[part]));
            if simd.any_nan(steps) {
                one_by_one(input, output);
            } else {
                store(
                    flipped::<S>(simd.round_to_bytes(steps, quantizer.grid), flip),
                    output,
                );
            }
        }
    },);
    let whole = input.len() / width * width;
    one_by_one(&input[whole..], &mut output[whole..]);
}

/// Flips the bits `flip` of each byte, and dequantizes.
#[inline(always)]
pub(crate) fn dequantize_slice<S: Simd>(
    simd: S,
    dequantizer: &Dequantizer,
    input: &[u8],
    flip: u8,
    output: &mut [f32],
) {
    let width = 4 * S::LANES;
    vectorized!(simd, || {
        let dequantizer = *dequantizer;
        for (input, output) in input.chunks(width).zip(output.chunks_mut(width)) {
            let bytes = flipped::<S>(load(input), flip);
            store(
                each!(4, |part| dequantize_vector(
                    simd,
                    dequantizer,
                    &bytemuck::bytes_of(&bytes)[part * S::LANES..]
                )),
                output,
            );
        }
    },);
}

pub(super) fn add<S: Simd>(simd: S, add: &Addition, [left, right]: [&[u8]; 2], output: &mut [u8]) {
    let width = 4 * S::LANES;
    vectorized!(simd, || {
        let add = *add;
        for ((left, right), output) in left
            .chunks(width)
            .zip(right.chunks(width))
            .zip(output.chunks_mut(width))
        {
            let bytes: [S::Ints; 2] = [load(left), load(right)];
            let steps = each!(4, |part| {
                let [a, b] = each!(2, |side| dequantize_vector(
                    simd,
                    add.inputs[side],
                    &bytemuck::bytes_of(&bytes[side])[part * S::LANES..]
                ));
                to_steps(simd, &add.sum, simd.add_floats(a, b))
            });
            store(simd.round_to_bytes(steps, add.sum.grid), output);
        }
    },);
}

pub(super) fn lookup<S: Simd>(simd: S, table: &Table, input: &[u8], output: &mut [u8]) {
    vectorized!(simd, || {
        for (input, output) in input
            .chunks(4 * S::LANES)
            .zip(output.chunks_mut(4 * S::LANES))
        {
            store(simd.lookup(table, load(input)), output);
        }
    },);
}
