//! Layers with 16-bit inputs: how the 31 bits of a sum are shared between the input and the weights.

use qgraph::{DType, LARGEST_INT16, Quantization, Tensor};

use super::nearest::{Weight, largest, smallest_scale};
use crate::Result;

/// Rounds each output channel's weights to as many bits as leave the input no fewer.
pub(crate) fn round(tensor: &Tensor) -> Result<Weight> {
    let (outputs, values) = (
        tensor.shape()[0],
        tensor.as_slice::<f32>().unwrap_or_default(),
    );
    let depth = values.len() / outputs;
    let limit = (i32::MAX as usize / depth)
        .isqrt()
        .clamp(1, LARGEST_INT16.into()) as i32;
    let least = smallest_scale(values);
    let scale = |row: &[f32]| f64::from((largest(row) / limit as f32).max(least));
    let scales: Vec<f64> = values.chunks(depth).map(scale).collect();
    let codes = values.chunks(depth).zip(&scales).flat_map(|(row, scale)| {
        row.iter()
            .map(move |&weight| (f64::from(weight) / scale).round_ties_even() as i32)
    });
    Ok(Weight {
        codes: Tensor::new(tensor.shape(), codes.collect())?,
        grid: Quantization::per_channel(DType::I32, 0, scales, vec![0; outputs])
            .with_range(-limit, limit),
    })
}

/// The largest code of an input with which no sum over these weights leaves 32 bits.
pub(crate) fn input_limit(codes: &Tensor) -> u16 {
    let depth = codes.len() / codes.shape()[0];
    let heaviest = match codes.as_slice::<i8>() {
        Some(codes) => codes.chunks(depth).map(qgraph::magnitude).max(),
        None => (codes.as_slice::<i32>().unwrap_or_default().chunks(depth))
            .map(|row| row.iter().map(|code| u64::from(code.unsigned_abs())).sum())
            .max(),
    };
    (i32::MAX as u64 / heaviest.unwrap_or(1).max(1)).clamp(1, LARGEST_INT16.into()) as u16
}
