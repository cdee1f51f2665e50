//! A layer's weight, and the changes that other runtimes need in it.

use qgraph::{DType, Data, Quantization, Tensor, ValueId};

use super::grids::unsigned;

/// Half of an i32, which leaves the other half to the sum of products.
const LARGEST_BIAS: f64 = (1 << 30) as f64;

/// A layer's weight, with the output channels on its first axis until it is transposed.
pub(crate) struct Weight {
    pub id: ValueId,
    pub shape: Vec<usize>,
    pub codes: Vec<i32>,
    pub grid: Quantization,
}

impl Weight {
    /// The bias in steps of the products. A channel whose bias would not fit gets a coarser scale:
    /// beside such a bias, its products are below the precision of a float.
    pub fn round_bias(&mut self, bias: &[f64], input_scale: f32) -> (Data, Quantization) {
        let (channels, input_scale) = (bias.len(), f64::from(input_scale));
        let (mut scales, points): (Vec<f64>, Vec<i32>) = (0..channels)
            .map(|channel| self.grid.channel(channel))
            .unzip();
        let (depth, mut altered) = (self.codes.len() / channels.max(1), false);
        for (channel, scale) in scales.iter_mut().enumerate() {
            let least = (bias[channel].abs() / LARGEST_BIAS).max(f32::MIN_POSITIVE.into());
            let needed = (least / input_scale).min(f32::MAX.into());
            if needed > *scale {
                for code in &mut self.codes[channel * depth..][..depth] {
                    let steps = f64::from(*code - points[channel]) * *scale / needed;
                    *code = steps.round_ties_even() as i32 + points[channel];
                }
                (*scale, altered) = (needed, true);
            }
        }
        if altered {
            self.grid = Quantization::per_channel(self.grid.dtype, 0, scales, points);
        }
        let product = |&scale: &f64| f64::from(scale as f32 * input_scale as f32);
        let grid = Quantization {
            axis: self.grid.axis,
            ..Quantization::per_channel(
                DType::I32,
                0,
                self.grid.scales.iter().map(product).collect(),
                vec![0; self.grid.scales.len()],
            )
        };
        let code = |(channel, bias): (usize, &f64)| {
            (bias / grid.channel(channel).0).round_ties_even() as i32
        };
        (Data::I32(bias.iter().enumerate().map(code).collect()), grid)
    }

    /// Whether two products with input codes up to `largest_input` can overflow 16 bits, in which
    /// other runtimes add them on x86 without VNNI. Which two meet depends on the kernel.
    pub fn can_saturate(&self, largest_input: i32) -> bool {
        let depth = (self.codes.len() / self.shape[0].max(1)).max(1);
        let overflows = |channel: &[i32]| {
            let (mut lowest, mut highest) = (0, 0);
            channel.iter().any(|&code| {
                let pairs = [code + lowest, code + highest];
                (lowest, highest) = (lowest.min(code), highest.max(code));
                pairs
                    .iter()
                    .any(|pair| i16::try_from(pair * largest_input).is_err())
            })
        };
        self.grid.dtype == DType::I8 && self.codes.chunks(depth).any(overflows)
    }

    /// Moves i8 codes to u8, which changes no value.
    pub fn make_unsigned(&mut self) {
        if self.grid.dtype == DType::I8 {
            self.codes.iter_mut().for_each(|code| *code += 128);
            self.grid = unsigned(&self.grid);
        }
    }

    /// A linear layer's weight as the right operand of a matrix product.
    pub fn transpose(&mut self) {
        let (outputs, depth) = (self.shape[0], self.shape[1]);
        let columns =
            (0..depth).flat_map(|column| (0..outputs).map(move |row| row * depth + column));
        self.codes = columns.map(|at| self.codes[at]).collect();
        self.shape.reverse();
        self.grid.axis = self.grid.axis.map(|_| 1);
    }
}

pub(crate) fn codes(tensor: &Tensor) -> Vec<i32> {
    match tensor.data() {
        Data::I8(codes) => codes.iter().map(|&code| code.into()).collect(),
        Data::U8(codes) => codes.iter().map(|&code| code.into()).collect(),
        Data::I32(codes) => codes.clone(),
        Data::F32(_) | Data::I64(_) | Data::Bool(_) => Vec::new(),
    }
}
