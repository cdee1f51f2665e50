//! The operators that a backend supplies.

use std::borrow::Cow;
use std::ops::Range;

use crate::{
    Attention, BlockKernel, Blocks, Cache, Dequantizer, Error, FloatConv, Grid, Image, IntConv,
    MatMul, Output, Pooling, Quantizer, RowScales, Strides, Table, WordConv, WordConvKernel,
    Workers,
};

/// One implementation of the kernels. All give the bits of [`Reference`](crate::Reference).
///
/// Images are channels-last, and 8-bit values are bytes (see [`Code`](crate::Code)). A kernel panics
/// if a slice does not have the length that the sizes call for. Which NaN a float kernel gives is
/// not specified.
pub trait Backend: Send + Sync {
    /// The name that selects this backend, such as `avx2`.
    fn name(&self) -> &'static str;

    /// Measures the integer multiply-adds a second of the fastest direct inner loop, on one core
    /// and in its first cache. Winograd layers can pass it, as they multiply less.
    fn measure_ceiling(&self) -> f64;

    /// Chooses an algorithm for an integer convolution, and packs its weights.
    fn int_conv(&self, conv: &IntConv<'_>) -> Result<Box<dyn IntConvKernel>, Error>;

    /// Packs the weights of a convolution of 16-bit inputs.
    fn word_conv(&self, conv: &WordConv<'_>) -> Result<Box<dyn WordConvKernel>, Error>;

    /// Packs the weights of a float convolution.
    fn float_conv(&self, conv: &FloatConv<'_>) -> Result<Box<dyn FloatConvKernel>, Error>;

    /// Packs a matrix that is `stored` in blocks. Given the bytes themselves, it frees them as it goes.
    fn blocks(&self, blocks: Blocks, stored: Cow<'_, [u8]>) -> Result<Box<dyn BlockKernel>, Error> {
        blocks.rows(&stored)?;
        let bytes = stored.into_owned();
        Ok(Box::new(crate::reference::Stored { blocks, bytes }))
    }

    /// The operators on single elements and on rows.
    fn vectors(&self) -> &dyn crate::VectorKernels;

    /// Quantizes each value.
    fn quantize(
        &self,
        quantizer: &Quantizer,
        input: &[f32],
        output: &mut [u8],
        workers: &mut dyn Workers,
    );

    /// Quantizes channels-first images into channels-last ones.
    fn quantize_planes(
        &self,
        quantizer: &Quantizer,
        image: Image,
        input: &[f32],
        output: &mut [u8],
        workers: &mut dyn Workers,
    );

    /// The lowest and the highest of `input` and +0; both NaN if any value is.
    fn range(&self, input: &[f32]) -> [f32; 2];

    /// Cuts `input` into one equal row for each of `scales`, and quantizes each at the smallest scale
    /// that covers its range around `zero_point`: `max(high / (255 - zero_point), -low / zero_point)`.
    ///
    /// Values are multiplied by the scale's `f32` reciprocal. A row that is not finite gets the scale NaN.
    fn quantize_rows(
        &self,
        zero_point: u8,
        input: &[f32],
        output: &mut [u8],
        scales: &mut [f32],
        workers: &mut dyn Workers,
    );

    /// Multiplies the matrices of two batches.
    fn matmul(
        &self,
        matmul: &MatMul,
        operands: [&[f32]; 2],
        output: &mut [f32],
        workers: &mut dyn Workers,
    );

    /// Attends with queries, keys and values.
    fn attention(
        &self,
        attention: &Attention<'_>,
        operands: [&[f32]; 3],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        attention.whole(self, operands, output, workers);
    }

    /// The memory that a cache takes. This saturates.
    fn cache_bytes(&self, cache: &Cache) -> usize {
        cache.plain_bytes()
    }

    /// Puts `rows`, which lie as their strides say, at these positions of each head.
    fn write_cache(
        &self,
        cache: &Cache,
        positions: Range<usize>,
        rows: (&[f32], Strides),
        memory: &mut [u8],
    ) {
        cache.write_plain(positions, rows, memory);
    }

    /// As [`Backend::attention`] in words and weighted rows, with the keys and values in
    /// [caches](Attention::caches). The queries come with the number of their heads that share each head of those.
    fn attention_over_caches(
        &self,
        attention: &Attention<'_>,
        queries: (&[f32], usize),
        caches: [&[u8]; 2],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        attention.over_plain(self, queries, caches, output, workers);
    }

    /// Dequantizes each byte.
    fn dequantize(
        &self,
        dequantizer: &Dequantizer,
        input: &[u8],
        output: &mut [f32],
        workers: &mut dyn Workers,
    );

    /// Dequantizes two tensors of one size, adds them and quantizes the sum.
    fn add(&self, add: &Addition, inputs: [&[u8]; 2], output: &mut [u8], workers: &mut dyn Workers);

    /// Replaces each byte by its entry in `table`.
    fn lookup(&self, table: &Table, input: &[u8], output: &mut [u8], workers: &mut dyn Workers);

    /// The largest byte in each window; 0 where a window holds only padding.
    fn max_pool(
        &self,
        pooling: &Pooling,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    );

    /// The average of each window.
    fn average_pool(
        &self,
        average: &Average,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    );
}

/// An integer convolution with packed weights.
pub trait IntConvKernel: Send + Sync {
    /// The algorithm, for profiles.
    fn name(&self) -> &'static str;

    /// For a layer of one group: fills `weights` with those of an output channel, less their zero point, by tap and
    /// then by input channel. Returns false, for every channel, if the packed form does not keep them.
    fn read_filter(&self, _output: usize, _weights: &mut [f32]) -> bool {
        false
    }

    /// Convolves `input`, which has the sizes `image`. `scales` are any that were taken at run time,
    /// and cannot go with [`Output::Add`].
    fn run(
        &self,
        image: Image,
        input: &[u8],
        scales: Option<RowScales<'_>>,
        output: Output<'_>,
        workers: &mut dyn Workers,
    );
}

/// A float convolution with packed weights.
pub trait FloatConvKernel: Send + Sync {
    /// The algorithm, for profiles.
    fn name(&self) -> &'static str;

    /// Convolves `input`, which has the sizes `image`.
    fn run(&self, image: Image, input: &[f32], output: &mut [f32], workers: &mut dyn Workers);
}

/// The meaning of the operands and the result of an 8-bit addition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Addition {
    /// The two operands.
    pub inputs: [Dequantizer; 2],
    /// The result.
    pub sum: Quantizer,
}

/// An 8-bit average pooling: the exact sum of centred bytes, times one multiplier, rounded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Average {
    /// The windows.
    pub pooling: Pooling,
    /// The input byte that means zero.
    pub input_zero_point: u8,
    /// The input's scale over the output's.
    pub scale_ratio: f64,
    /// The output's grid.
    pub grid: Grid,
}

impl Average {
    /// What a window's sum is multiplied by.
    pub(crate) fn multiplier(&self, divisor: usize) -> f32 {
        (self.scale_ratio / divisor as f64) as f32
    }
}
