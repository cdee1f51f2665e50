//! The plain definition of every backend operator.

mod blocks;
mod conv;
mod matmul;
mod vector;

use std::time::Instant;

use crate::dynamic::covering_scale;
use crate::{
    Addition, Average, Backend, Dequantizer, Error, FloatConv, FloatConvKernel, Grid, Image,
    IntConv, IntConvKernel, MatMul, Pooling, Quantizer, Table, WordConv, WordConvKernel, Workers,
};

pub(crate) use blocks::Stored;

/// The backend that defines the results: plain loops on one thread, slow and easy to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Backend for Reference {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn measure_ceiling(&self) -> f64 {
        const PRODUCTS: u32 = 1 << 20;
        let start = Instant::now();
        std::hint::black_box(
            (0..PRODUCTS).fold(0u32, |sum, x| sum.wrapping_add(std::hint::black_box(x) * 3)),
        );
        f64::from(PRODUCTS) / start.elapsed().as_secs_f64()
    }

    fn int_conv(&self, conv: &IntConv<'_>) -> Result<Box<dyn IntConvKernel>, Error> {
        conv.check()?;
        Ok(Box::new(conv::Integer::new(conv)))
    }

    fn word_conv(&self, conv: &WordConv<'_>) -> Result<Box<dyn WordConvKernel>, Error> {
        conv.check()?;
        Ok(Box::new(conv::Words::new(conv)))
    }

    fn float_conv(&self, conv: &FloatConv<'_>) -> Result<Box<dyn FloatConvKernel>, Error> {
        conv.check()?;
        Ok(Box::new(conv::Float::new(conv)))
    }

    fn vectors(&self) -> &dyn crate::VectorKernels {
        self
    }

    fn quantize(
        &self,
        quantizer: &Quantizer,
        input: &[f32],
        output: &mut [u8],
        _: &mut dyn Workers,
    ) {
        map(input, output, |value| quantizer.quantize(value));
    }

    fn quantize_planes(
        &self,
        quantizer: &Quantizer,
        image: Image,
        input: &[f32],
        output: &mut [u8],
        _: &mut dyn Workers,
    ) {
        assert_eq!(
            [input.len(), output.len()],
            [image.elements(); 2],
            "the lengths"
        );
        for (index, byte) in output.iter_mut().enumerate() {
            let [n, y, x] = image.locate(index / image.channels);
            let plane = n * image.channels + index % image.channels;
            *byte = quantizer.quantize(input[(plane * image.height + y) * image.width + x]);
        }
    }

    fn range(&self, input: &[f32]) -> [f32; 2] {
        if input.iter().any(|value| value.is_nan()) {
            return [f32::NAN; 2];
        }
        let widen = |[low, high]: [f32; 2], &value: &f32| {
            [
                if value < low { value } else { low },
                if value > high { value } else { high },
            ]
        };
        input.iter().fold([0.0; 2], widen)
    }

    fn quantize_rows(
        &self,
        zero_point: u8,
        input: &[f32],
        output: &mut [u8],
        scales: &mut [f32],
        _: &mut dyn Workers,
    ) {
        let len = input.len() / scales.len().max(1);
        assert_eq!(
            [input.len(), output.len()],
            [len * scales.len(); 2],
            "the lengths"
        );
        for (row, scale) in scales.iter_mut().enumerate() {
            let values = &input[row * len..][..len];
            *scale = covering_scale(self.range(values), zero_point);
            map(values, &mut output[row * len..][..len], |value| {
                Grid::new(zero_point, 0..=255).round(value * (1.0 / *scale))
            });
        }
    }

    fn matmul(
        &self,
        matmul: &MatMul,
        operands: [&[f32]; 2],
        output: &mut [f32],
        _: &mut dyn Workers,
    ) {
        matmul::multiply(matmul, operands, output);
    }

    fn dequantize(
        &self,
        dequantizer: &Dequantizer,
        input: &[u8],
        output: &mut [f32],
        _: &mut dyn Workers,
    ) {
        map(input, output, |byte| dequantizer.dequantize(byte));
    }

    fn add(&self, add: &Addition, inputs: [&[u8]; 2], output: &mut [u8], _: &mut dyn Workers) {
        assert_eq!(inputs.map(<[u8]>::len), [output.len(); 2], "the lengths");
        for (index, byte) in output.iter_mut().enumerate() {
            let [left, right] = [0, 1].map(|side| add.inputs[side].dequantize(inputs[side][index]));
            *byte = add.sum.quantize(left + right);
        }
    }

    fn lookup(&self, table: &Table, input: &[u8], output: &mut [u8], _: &mut dyn Workers) {
        map(input, output, |byte| table[usize::from(byte)]);
    }

    fn max_pool(
        &self,
        pooling: &Pooling,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        _: &mut dyn Workers,
    ) {
        pool(pooling, image, input, output, |bytes, _| {
            bytes.max().unwrap_or(0)
        });
    }

    fn average_pool(
        &self,
        average: &Average,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        _: &mut dyn Workers,
    ) {
        pool(&average.pooling, image, input, output, |bytes, divisor| {
            let sum: i64 = bytes
                .map(|byte| i64::from(byte) - i64::from(average.input_zero_point))
                .sum();
            average.grid.round(sum as f32 * average.multiplier(divisor))
        });
    }
}

fn map<T: Copy, U>(input: &[T], output: &mut [U], function: impl Fn(T) -> U) {
    assert_eq!(input.len(), output.len(), "the lengths");
    for (result, &value) in output.iter_mut().zip(input) {
        *result = function(value);
    }
}

/// Gives `reduce` the bytes of each window, and an average's divisor.
fn pool(
    pooling: &Pooling,
    image: Image,
    input: &[u8],
    output: &mut [u8],
    reduce: impl Fn(&mut dyn Iterator<Item = u8>, usize) -> u8,
) {
    let result = pooling.output(image);
    assert_eq!(
        [input.len(), output.len()],
        [image.elements(), result.elements()],
        "the lengths"
    );
    for (index, byte) in output.iter_mut().enumerate() {
        let ([n, y, x], channel) = (
            result.locate(index / image.channels),
            index % image.channels,
        );
        let (rows, columns) = (
            pooling.span(0, y, image.height),
            pooling.span(1, x, image.width),
        );
        let row = |y| {
            columns
                .positions()
                .map(move |x| input[image.offset(n, y, x) + channel])
        };
        *byte = reduce(
            &mut rows.positions().flat_map(row),
            rows.divisor * columns.divisor,
        );
    }
}
