//! Seeded operands, and room for results.

use std::hint::black_box;

use anyhow::Result;
use fastrand::Rng;
use qkernels::{ConvShape, Serial};

pub const ZERO_POINT: u8 = 120;

/// A case with its data, packed for one backend.
pub struct Prepared<'a> {
    /// The algorithm that the backend chose, where it has a choice.
    pub kernel: Option<&'static str>,
    pub run: Box<dyn FnMut() + 'a>,
}

/// Gives `run` an output of `length` elements, and one thread.
pub fn writing<'a, T: Clone + Default + 'a>(
    kernel: Option<&'static str>,
    length: usize,
    mut run: impl FnMut(&mut [T], &mut Serial) + 'a,
) -> Result<Prepared<'a>> {
    let (mut output, mut workers) = (vec![T::default(); length], Serial::default());
    let run = Box::new(move || run(black_box(&mut output), &mut workers));
    Ok(Prepared { kernel, run })
}

/// Scaled per channel as a quantizer would. The choice of kernel depends on how many weights are large.
pub fn quantized_weights(shape: ConvShape) -> Vec<i8> {
    let weights = floats(shape.outputs * shape.depth());
    let quantized = weights.chunks(shape.depth()).flat_map(|channel| {
        let largest = channel.iter().fold(f32::MIN_POSITIVE, |largest, weight| {
            weight.abs().max(largest)
        });
        channel
            .iter()
            .map(move |weight| (weight / largest * 127.0).round() as i8)
    });
    quantized.collect()
}

/// Laplace-distributed: mostly small with a long tail, like trained weights.
pub fn floats(length: usize) -> Vec<f32> {
    let mut random = Rng::with_seed(0);
    let mut exponential = move || -(1.0 - random.f32()).ln();
    (0..length).map(|_| exponential() - exponential()).collect()
}

pub fn bytes(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_channel_of_weights_reaches_full_scale() {
        for channel in quantized_weights(ConvShape::linear(64, 5)).chunks(64) {
            assert_eq!(channel.iter().map(|weight| weight.abs()).max(), Some(127));
        }
    }
}
