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
    let (backend, mut workers) = (qruntime::find_backend(None)?, Serial::default());
    let (mut codes, mut bytes) = (Vec::with_capacity(values.len()), [0; CHUNK]);
    for values in values.chunks(CHUNK) {
        let bytes = &mut bytes[..values.len()];
        backend.quantize(&quantizer, values, bytes, &mut workers);
        codes.extend(bytes.iter().map(|&byte| T::from_byte(byte)));
    }
    Ok(codes)
}

/// The values that codes stand for, with the bits of `quantized_decomposed.dequantize_per_tensor`.
pub fn dequantize_per_tensor<T: Code>(codes: &[T], scale: f64, zero_point: T) -> Result<Vec<f32>> {
    let _environment = FloatEnvironment::standard();
    let dequantizer = Dequantizer::new(scale, zero_point);
    let (backend, mut workers) = (qruntime::find_backend(None)?, Serial::default());
    let (mut values, mut bytes) = (vec![0.0; codes.len()], Vec::with_capacity(CHUNK));
    for (codes, values) in codes.chunks(CHUNK).zip(values.chunks_mut(CHUNK)) {
        bytes.clear();
        bytes.extend(codes.iter().map(|code| code.to_byte()));
        backend.dequantize(&dequantizer, &bytes, values, &mut workers);
    }
    Ok(values)
}
