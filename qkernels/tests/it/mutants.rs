//! The suite catches the faults that it exists for, and says where they are.

use qkernels::conformance::{Failure, Operator, check};
use qkernels::*;

/// The reference, with one fault.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mutant {
    /// Linear layers sum each two products in 16 bits with saturation, as `vpmaddubsw` does.
    Saturates,
    /// Quantizing rounds ties up.
    RoundsTiesUp,
    /// A lookup leaves its last byte unwritten.
    SkipsTail,
    /// The least 16-bit weight is off by one.
    NarrowsWeights,
}

struct Saturating {
    weights: Vec<i8>,
    bias: Vec<i32>,
    /// The layer without its weights and bias.
    conv: IntConv<'static>,
    multipliers: Vec<f32>,
    offsets: Vec<f32>,
    zero_points: Vec<i8>,
}

impl IntConvKernel for Saturating {
    fn name(&self) -> &'static str {
        "saturating"
    }

    /// Runs the reference on each row, with what saturation would lose taken from the bias.
    fn run(
        &self,
        image: Image,
        input: &[u8],
        scales: Option<RowScales<'_>>,
        mut output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let ConvShape {
            inputs, outputs, ..
        } = self.conv.shape;
        for (index, row) in input.chunks(inputs).enumerate() {
            let mut bias = self.bias.clone();
            for (bias, weights) in bias.iter_mut().zip(self.weights.chunks(inputs)) {
                for (bytes, weights) in row.chunks(2).zip(weights.chunks(2)) {
                    let products = bytes.iter().zip(weights);
                    let pair: i32 = products.map(|(&x, &w)| i32::from(x) * i32::from(w)).sum();
                    *bias -= pair - pair.clamp(i16::MIN.into(), i16::MAX.into());
                }
            }
            let scales = scales.map(|rows| RowScales {
                scales: &rows.scales[index / rows.pixels..][..1],
                zero_points: rows
                    .zero_points
                    .map(|zeros| &zeros[index / rows.pixels..][..1]),
                pixels: 1,
            });
            let conv = IntConv {
                weights: &self.weights,
                weight_zero_points: &self.zero_points,
                bias: &bias,
                multipliers: &self.multipliers,
                offsets: &self.offsets,
                ..self.conv.clone()
            };
            let part = index * outputs..(index + 1) * outputs;
            let output = match &mut output {
                Output::Bytes(bytes) => Output::Bytes(&mut bytes[part]),
                Output::Floats(floats) => Output::Floats(&mut floats[part]),
                Output::FloatAdd { addend, sum } => Output::FloatAdd {
                    addend: &addend[part.clone()],
                    sum: &mut sum[part],
                },
                Output::Add { addend, sum } => Output::Add {
                    addend: &addend[part.clone()],
                    sum: &mut sum[part],
                },
            };
            let pixel = Image {
                batch: 1,
                height: 1,
                width: 1,
                ..image
            };
            Reference
                .int_conv(&conv)
                .unwrap()
                .run(pixel, row, scales, output, workers);
        }
    }
}

impl Backend for Mutant {
    fn range(&self, input: &[f32]) -> [f32; 2] {
        Reference.range(input)
    }

    fn quantize_rows(
        &self,
        zero_point: u8,
        input: &[f32],
        output: &mut [u8],
        scales: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        Reference.quantize_rows(zero_point, input, output, scales, workers);
    }

    fn matmul(
        &self,
        matmul: &MatMul,
        operands: [&[f32]; 2],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        Reference.matmul(matmul, operands, output, workers);
    }

    fn name(&self) -> &'static str {
        "mutant"
    }

    fn measure_ceiling(&self) -> f64 {
        Reference.measure_ceiling()
    }

    fn int_conv(&self, conv: &IntConv<'_>) -> Result<Box<dyn IntConvKernel>, Error> {
        conv.check()?;
        let small_bias = conv.bias.iter().all(|bias| bias.unsigned_abs() < 1 << 29);
        if *self != Self::Saturates || conv.shape.window != Window::POINT || !small_bias {
            return Reference.int_conv(conv);
        }
        Ok(Box::new(Saturating {
            weights: conv.weights.to_vec(),
            zero_points: conv.weight_zero_points.to_vec(),
            bias: conv.bias.to_vec(),
            multipliers: conv.multipliers.to_vec(),
            offsets: conv.offsets.to_vec(),
            conv: IntConv {
                weights: &[],
                weight_zero_points: &[],
                bias: &[],
                multipliers: &[],
                offsets: &[],
                ..conv.clone()
            },
        }))
    }

    fn word_conv(&self, conv: &WordConv<'_>) -> Result<Box<dyn WordConvKernel>, Error> {
        conv.check()?;
        if *self != Self::NarrowsWeights {
            return Reference.word_conv(conv);
        }
        let weights = conv.weights.words();
        let narrow = weights.iter().map(|&weight| weight.max(-16382));
        Reference.word_conv(&WordConv {
            weights: qkernels::WordWeights::Words(&Vec::from_iter(narrow)),
            ..conv.clone()
        })
    }

    fn float_conv(&self, conv: &FloatConv<'_>) -> Result<Box<dyn FloatConvKernel>, Error> {
        Reference.float_conv(conv)
    }

    fn vectors(&self) -> &dyn VectorKernels {
        &Reference
    }

    fn quantize(
        &self,
        quantizer: &Quantizer,
        input: &[f32],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        Reference.quantize(quantizer, input, output, workers);
        if *self == Self::RoundsTiesUp {
            // A tie that went down to an even number of steps is the last value to do so.
            let zero = quantizer.grid().zero_point();
            for (byte, value) in output
                .iter_mut()
                .zip(input)
                .filter(|(_, value)| value.is_normal())
            {
                let above = quantizer.quantize(value.next_up());
                if (*byte ^ zero) & 1 == 0 && byte.checked_add(1) == Some(above) {
                    *byte = above;
                }
            }
        }
    }

    fn quantize_planes(
        &self,
        quantizer: &Quantizer,
        image: Image,
        input: &[f32],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        Reference.quantize_planes(quantizer, image, input, output, workers);
    }

    fn dequantize(
        &self,
        dequantizer: &Dequantizer,
        input: &[u8],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        Reference.dequantize(dequantizer, input, output, workers);
    }

    fn add(
        &self,
        add: &Addition,
        inputs: [&[u8]; 2],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        Reference.add(add, inputs, output, workers);
    }

    fn lookup(&self, table: &Table, input: &[u8], output: &mut [u8], workers: &mut dyn Workers) {
        let len = input.len() - usize::from(*self == Self::SkipsTail && input.len() > 32);
        Reference.lookup(table, &input[..len], &mut output[..len], workers);
    }

    fn max_pool(
        &self,
        pooling: &Pooling,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        Reference.max_pool(pooling, image, input, output, workers);
    }

    fn average_pool(
        &self,
        average: &Average,
        image: Image,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        Reference.average_pool(average, image, input, output, workers);
    }
}

/// The failure of `mutant`, in a family that the other mutants pass.
fn caught(mutant: Mutant, operator: Operator) -> Failure {
    for other in [
        Mutant::Saturates,
        Mutant::RoundsTiesUp,
        Mutant::SkipsTail,
        Mutant::NarrowsWeights,
    ] {
        assert_eq!(
            check(&other, operator, 32).is_err(),
            other == mutant,
            "{other:?}"
        );
    }
    check(&mutant, operator, 32).unwrap_err()
}

#[test]
fn a_saturating_kernel_is_caught_and_named() {
    for operator in [Operator::Linear, Operator::WordBounds] {
        let message = caught(Mutant::Saturates, operator).to_string();
        let start = format!(
            "backend mutant differs from the reference in {operator:?} (kernel \"saturating\"): output"
        );
        assert!(message.starts_with(&start), "{message}");
    }
}

#[test]
fn a_16_bit_weight_that_is_off_by_one_is_caught() {
    for operator in [
        Operator::WordsBySample,
        Operator::WordsByPixel,
        Operator::WordsByChannel,
    ] {
        let failure = caught(Mutant::NarrowsWeights, operator);
        assert!(failure.difference.starts_with("output"), "{failure}");
    }
}

#[test]
fn a_wrong_tie_is_caught() {
    let failure = caught(Mutant::RoundsTiesUp, Operator::Quantize);
    assert!(failure.difference.starts_with("output"), "{failure}");
}

#[test]
fn an_unwritten_byte_is_caught_and_the_case_shrinks() {
    let failure = caught(Mutant::SkipsTail, Operator::Lookup);
    assert!(
        failure.case.starts_with("len: 33, threads: One,"),
        "{failure}"
    );
    assert!(
        failure.difference.starts_with("output 32 of 33"),
        "{failure}"
    );
}
