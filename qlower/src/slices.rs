//! Quantizing and dequantizing slices, on the best kernels that this CPU has.

use std::ops::RangeInclusive;

use qkernels::{Code, Dequantizer, FloatEnvironment, Quantizer, Rounding, Serial};

use crate::Result;

/// Kernels see signed codes with their sign bit flipped. This many are flipped while in the first cache.
const CHUNK: usize = 4096;

/// Quantizes with one scale, with the bits of PyTorch's `quantized_decomposed.quantize_per_tensor`.
///
/// ```
/// let codes = qlower::quantize_per_tensor(&[0.5, 1.5, 2.5, -1e9], 1.0, 0i8, -128..=127)?;
/// assert_eq!(codes, [0, 2, 2, -128]);
/// assert_eq!(qlower::dequantize_per_tensor(&codes, 0.5, 2)?, [-1.0, 0.0, 0.0, -65.0]);
/// # Ok::<(), qlower::Error>(())
/// ```
pub fn quantize_per_tensor<T: Code>(
    values: &[f32],
    scale: f64,
    zero_point: T,
    range: RangeInclusive<T>,
) -> Result<Vec<T>> {
    let _environment = FloatEnvironment::standard();
    // With no values, this only checks the parameters.
    qkernels::quantize_per_tensor(&[], scale, zero_point, range.clone(), &mut [])?;
    let quantizer = Quantizer::new(scale, zero_point, range, Rounding::PyTorch);
    Ok(bytemuck::cast_vec(to_codes(
        &quantizer,
        values,
        T::ZERO_BYTE,
    )?))
}

/// The values that codes stand for, with the bits of `quantized_decomposed.dequantize_per_tensor`.
pub fn dequantize_per_tensor<T: Code>(codes: &[T], scale: f64, zero_point: T) -> Result<Vec<f32>> {
    let _environment = FloatEnvironment::standard();
    to_values(
        &Dequantizer::new(scale, zero_point),
        bytemuck::cast_slice(codes),
        T::ZERO_BYTE,
    )
}

// These two are not generic, so they are compiled here, whatever the caller's crate optimizes for.

fn to_codes(quantizer: &Quantizer, values: &[f32], flip: u8) -> Result<Vec<u8>> {
    let (backend, mut codes) = (qruntime::find_backend(None)?, vec![0; values.len()]);
    for (values, codes) in values.chunks(CHUNK).zip(codes.chunks_mut(CHUNK)) {
        backend.quantize(quantizer, values, codes, &mut Serial::default());
        codes.iter_mut().for_each(|code| *code ^= flip);
    }
    Ok(codes)
}

fn to_values(dequantizer: &Dequantizer, codes: &[u8], flip: u8) -> Result<Vec<f32>> {
    let backend = qruntime::find_backend(None)?;
    let (mut values, mut bytes) = (vec![0.0; codes.len()], Vec::with_capacity(CHUNK));
    for (codes, values) in codes.chunks(CHUNK).zip(values.chunks_mut(CHUNK)) {
        bytes.clear();
        bytes.extend(codes.iter().map(|code| code ^ flip));
        backend.dequantize(dequantizer, &bytes, values, &mut Serial::default());
    }
    Ok(values)
}
