//! The product of inputs and weights in blocks.

use crate::blocks::LARGEST_INPUT;
use crate::word_conv::{scale_of_peak, to_word};
use crate::{BlockKernel, Blocks, Workers};

impl Blocks {
    /// Multiplies each row of `input` by each of the `stored` rows, and adds `bias` unless that is empty.
    ///
    /// The inputs of each run get the scale that takes their largest magnitude to 127, and are rounded. The run's
    /// products with `code - zero_point` are summed exactly. A result starts at 0, and each run in turn adds
    /// `f32(sum) * (weight scale * input scale)` to it.
    #[doc(hidden)]
    pub fn multiply(&self, stored: &[u8], input: &[f32], bias: &[f32], output: &mut [f32]) {
        let rows = stored.chunks(self.row_bytes());
        assert_eq!(
            input.len() * rows.len(),
            output.len() * self.depth,
            "the lengths"
        );
        for (at, result) in output.iter_mut().enumerate() {
            let (input, channel) = (&input[at / rows.len() * self.depth..], at % rows.len());
            let row = &stored[channel * self.row_bytes()..][..self.row_bytes()];
            *result = 0.0;
            self.for_each_run(row, |columns, grid, codes| {
                let magnitudes = input[columns.clone()].iter().map(|x| x.abs().to_bits());
                let peak = f32::from_bits(magnitudes.max().unwrap_or(0));
                let scale = scale_of_peak(peak, LARGEST_INPUT);
                let products = input[columns].iter().zip(codes).map(|(&x, &code)| {
                    i32::from(to_word(x, scale)) * (i32::from(code) - i32::from(grid.zero_point))
                });
                *result += products.sum::<i32>() as f32 * (grid.scale * scale);
            });
            if !bias.is_empty() {
                *result += bias[channel];
            }
        }
    }
}

pub(crate) struct Stored {
    pub blocks: Blocks,
    pub bytes: Vec<u8>,
}

impl BlockKernel for Stored {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn multiply(&self, input: &[f32], bias: &[f32], output: &mut [f32], _: &mut dyn Workers) {
        self.blocks.multiply(&self.bytes, input, bias, output);
    }

    fn row(&self, index: usize, output: &mut [f32]) {
        let len = self.blocks.row_bytes();
        (self.blocks).read_row(&self.bytes[index * len..][..len], output);
    }
}
