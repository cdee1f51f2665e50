//! Register-tiled drivers, generic over an instruction set.
//!
//! This module is the seam between `qkernels` and the backend crates, which are released together.
//! It is not covered by the compatibility promise.
//!
//! An instruction set implements [`Simd`] and [`InstructionSet`], and [`backend`] makes a [`Backend`] of it.
//! Every integer convolution has the same two stages: an algorithm leaves exact sums for one *panel* of
//! output channels (two vectors wide) in the first cache or in registers, and one shared epilogue turns
//! them into output.

mod band;
mod blocks;
mod depthwise;
mod direct;
mod dot;
mod elementwise;
mod epilogue;
mod extremes;
mod float_conv;
mod float_depthwise;
mod fused;
mod gather;
mod groups;
mod matmul;
mod multiplier;
mod normalize;
mod overhang;
mod plain;
mod pool;
mod quad;
mod row_ranges;
mod simd;
mod sliding;
mod stream;
mod tasks;
mod tile;
mod transpose;
mod vector;
mod winograd;
mod word_dense;
mod word_depthwise;
mod word_halves;
mod word_panels;
mod word_planes;
mod words;

pub use band::{Band, Cursor};
pub use blocks::CodeDot;
pub use dot::{ByteDot, Bytes, Checked, Dot, Words};
pub(crate) use elementwise::{dequantize_slice, quantize_slice};
pub use epilogue::Target;
pub use multiplier::{Candidate, Matrix, Multiplier, read_lane};
pub(crate) use row_ranges::range;
pub use simd::{Pair, Simd, Square, each, vectorized};
pub use stream::Stream;
use tile::multiply_tiles;
pub use tile::{Lookahead, for_each_tile};
use vector::Vectors;
pub use word_panels::{WordMultiplier, WordPanels};
pub use words::WordProduct;

pub use crate::contract::ROUNDER;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::{
    Addition, Attention, Average, Backend, BlockKernel, Blocks, Cache, Dequantizer, Error,
    FloatConv, FloatConvKernel, Image, IntConv, IntConvKernel, MatMul, Pooling, Quantizer,
    Reference, Sharing, Strides, Table, WordConv, WordConvKernel, Workers,
};

/// What an instruction set adds to its vector operations to become a backend.
pub trait InstructionSet: CodeDot {
    /// The backend's name.
    const NAME: &'static str;

    /// The set with the same vectors and no extensions. Drivers that take no integer dot product run
    /// on it, so that they are compiled once for each vector width.
    type Base: Simd;

    /// That set.
    fn base(self) -> Self::Base;

    /// The fastest dot product that is exact for any bytes and any 8-bit weights.
    type Dot: Dot<Self>;

    /// That dot product.
    fn dot(self) -> Self::Dot;

    /// The fastest product of words, usually [`Words`].
    type WordProduct: WordProduct<Self>;

    /// That product.
    fn word_product(self) -> Self::WordProduct;

    /// Further ways to multiply by `weights`, for the plan to weigh against the dot products.
    fn candidates<'a>(self, _weights: &'a Matrix<'a>) -> Vec<Candidate<'a, Self>> {
        Vec::new()
    }

    /// A faster way than those above to multiply 16-bit inputs by `weights`, if this very core has one.
    fn special_words(self, _weights: &Matrix<'_>) -> Option<Box<dyn WordMultiplier<Self>>> {
        None
    }
}

/// The backend of an instruction set.
///
/// # Safety
/// The drivers size their unchecked reads and writes by what `set` and its products state. So vectors
/// must have [`Simd::LANES`] lanes, and [`WordProduct::steps`] must depend on its argument alone.
pub unsafe fn backend(set: impl InstructionSet) -> Arc<dyn Backend> {
    Arc::new(Tiled(set, Vectors(set.base())))
}

struct Tiled<S: InstructionSet>(S, Vectors<S::Base>);

impl<S: InstructionSet> Backend for Tiled<S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn measure_ceiling(&self) -> f64 {
        multiplier::measure_ceiling(self.0)
    }

    fn int_conv(&self, conv: &IntConv<'_>) -> Result<Box<dyn IntConvKernel>, Error> {
        conv.check()?;
        if conv.weights.is_empty() || epilogue::may_add_to_nan(conv) {
            return Reference.int_conv(conv);
        }
        if conv.shape.is_depthwise() {
            return Ok(depthwise::pack(self.0, conv));
        }
        let zero = |channel: usize| conv.weight_zero_points[channel];
        if let Some((shape, weights)) =
            &groups::joined(conv.shape, conv.weights, zero, groups::INTEGER_WIDTH)
        {
            return self.int_conv(&IntConv {
                shape: *shape,
                weights,
                ..conv.clone()
            });
        }
        let matrices = Matrix::of_groups(conv);
        let plans: Vec<_> = matrices
            .iter()
            .map(|matrix| multiplier::cheapest(self.0, matrix))
            .collect();
        let direct_cycles = plans[0].cycles_per_row * matrices[0].typical_rows as f64;
        if let Some(kernel) = winograd::pack_if_faster(self.0, conv, direct_cycles) {
            return Ok(kernel);
        }
        Ok(Box::new(direct::Direct::new(self.0, conv, plans)))
    }

    fn word_conv(&self, conv: &WordConv<'_>) -> Result<Box<dyn WordConvKernel>, Error> {
        conv.check()?;
        Ok(match conv.sharing {
            _ if conv.weights.is_empty() => return Reference.word_conv(conv),
            Sharing::Channel => word_depthwise::pack(self.0, conv),
            Sharing::Sample | Sharing::Pixel => word_dense::pack(self.0, conv),
        })
    }

    fn float_conv(&self, conv: &FloatConv<'_>) -> Result<Box<dyn FloatConvKernel>, Error> {
        conv.check()?;
        if conv.weights.is_empty() {
            return Reference.float_conv(conv);
        }
        if conv.shape.is_depthwise() {
            return float_depthwise::pack(self.0.base(), conv);
        }
        Ok(float_conv::pack(self.0.base(), conv))
    }

    fn blocks(&self, blocks: Blocks, stored: Cow<'_, [u8]>) -> Result<Box<dyn BlockKernel>, Error> {
        blocks.rows(&stored)?;
        Ok(blocks::pack(self.0, blocks, stored))
    }

    fn vectors(&self) -> &dyn crate::VectorKernels {
        &self.1
    }

    fn quantize(
        &self,
        quantizer: &Quantizer,
        input: &[f32],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        assert_eq!(input.len(), output.len(), "the lengths");
        let simd = self.0.base();
        elementwise::in_chunks(output, workers, |range, output| {
            quantize_slice(simd, quantizer, &input[range], 0, output)
        });
    }

    fn quantize_planes(
        &self,
        quantizer: &Quantizer,
        image: Image,
        input: &[f32],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        assert_eq!(
            [input.len(), output.len()],
            [image.elements(); 2],
            "the lengths"
        );
        if image.channels == 1 || image.pixels() == image.batch || input.is_empty() {
            return self.quantize(quantizer, input, output, workers);
        }
        transpose::quantize_planes(self.0.base(), quantizer, image, input, output, workers);
    }

    fn range(&self, input: &[f32]) -> [f32; 2] {
        vectorized!(self.0.base(), || row_ranges::range(input),)
    }

    fn quantize_rows(
        &self,
        zero_point: u8,
        input: &[f32],
        output: &mut [u8],
        scales: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        row_ranges::quantize(self.0.base(), zero_point, input, output, scales, workers);
    }

    fn matmul(
        &self,
        matmul: &MatMul,
        operands: [&[f32]; 2],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        if output.is_empty() || matmul.depth == 0 {
            return Reference.matmul(matmul, operands, output, workers);
        }
        matmul::multiply(self.0, matmul, operands, output, workers);
    }

    fn attention(
        &self,
        attention: &Attention<'_>,
        operands: [&[f32]; 3],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        if output.is_empty() || attention.scores.depth == 0 || attention.values.depth == 0 {
            return Reference.attention(attention, operands, output, workers);
        }
        matmul::attend(self.0, attention, operands, output, workers);
    }

    fn cache_bytes(&self, cache: &Cache) -> usize {
        matmul::Blocks::<S>::new(cache).bytes()
    }

    fn write_cache(
        &self,
        cache: &Cache,
        positions: Range<usize>,
        rows: (&[f32], Strides),
        memory: &mut [u8],
    ) {
        matmul::Blocks::new(cache).write(self.0, positions, rows, memory);
    }

    fn attention_over_caches(
        &self,
        attention: &Attention<'_>,
        queries: (&[f32], usize),
        caches: [&[u8]; 2],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        if output.is_empty() || attention.values.depth == 0 {
            return output.fill(0.0);
        }
        matmul::attend_over_caches(self.0, attention, queries, caches, output, workers);
    }

    fn dequantize(
        &self,
        dequantizer: &Dequantizer,
        input: &[u8],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        assert_eq!(input.len(), output.len(), "the lengths");
        let simd = self.0.base();
        elementwise::in_chunks(output, workers, |range, output| {
            dequantize_slice(simd, dequantizer, &input[range], 0, output)
        });
    }

    fn add(
        &self,
        add: &Addition,
        inputs: [&[u8]; 2],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        assert_eq!(inputs.map(<[u8]>::len), [output.len(); 2], "the lengths");
        if !(add.inputs.iter().all(Dequantizer::stays_finite) && add.sum.keeps_numbers()) {
            return Reference.add(add, inputs, output, workers);
        }
        let simd = self.0.base();
        elementwise::in_chunks(output, workers, |range, output| {
            elementwise::add(simd, add, inputs.map(|input| &input[range.clone()]), output)
        });
    }

    fn lookup(&self, table: &Table, input: &[u8], output: &mut [u8], workers: &mut dyn Workers) {
        assert_eq!(input.len(), output.len(), "the lengths");
        let simd = self.0.base();
        elementwise::in_chunks(output, workers, |range, output| {
            elementwise::lookup(simd, table, &input[range], output)
        });
    }

    fn max_pool(
        &self,
        pooling: &Pooling,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        pool::max(self.0.base(), pooling, image, input, output, workers);
    }

    fn average_pool(
        &self,
        average: &Average,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        if image.height.saturating_mul(image.width) > pool::MOST_PIXELS_IN_A_SUM {
            return Reference.average_pool(average, image, input, output, workers);
        }
        pool::average(self.0.base(), average, image, input, output, workers);
    }
}
