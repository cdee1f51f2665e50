//! The plain definitions of convolution.

use crate::word_conv::to_word;
use crate::{
    Clamp, ConvShape, Epilogue, FloatConv, FloatConvKernel, Image, IntConv, IntConvKernel, Output,
    RowScales, Sharing, Table, WordConv, WordConvKernel, Workers, rescale,
};

/// Calls `product` with each input of output `index`, or `padding`, and the index of its weight.
fn for_each_product<T: Copy>(
    shape: &ConvShape,
    [image, result]: [Image; 2],
    input: &[T],
    padding: T,
    index: usize,
    mut product: impl FnMut(T, usize),
) {
    let (window, channels) = (&shape.window, shape.group_inputs());
    let ([n, y, x], output) = (result.locate(index / shape.outputs), index % shape.outputs);
    let first_channel = output / shape.group_outputs() * channels;
    for row in 0..window.size[0] {
        for column in 0..window.size[1] {
            let source = window.source(0, y, row, image.height).zip(window.source(
                1,
                x,
                column,
                image.width,
            ));
            let pixel = source.map(|(y, x)| &input[image.offset(n, y, x) + first_channel..]);
            for channel in 0..channels {
                let weight =
                    (output * channels + channel) * window.taps() + row * window.size[1] + column;
                product(pixel.map_or(padding, |pixel| pixel[channel]), weight);
            }
        }
    }
}

/// Writes output `index` from its rescaled sum.
fn finish(epilogue: &Epilogue, value: f32, index: usize, output: &mut Output<'_>) {
    let look_up = |table: &Option<Box<Table>>, byte: u8| {
        table
            .as_ref()
            .map_or(byte, |table| table[usize::from(byte)])
    };
    match (epilogue, output) {
        (Epilogue::Bytes { grid, table }, Output::Bytes(bytes)) => {
            bytes[index] = look_up(table, grid.round(value))
        }
        (Epilogue::Floats(clamp), Output::Floats(floats)) => floats[index] = clamp.apply(value),
        (Epilogue::Floats(clamp), Output::FloatAdd { addend, sum }) => {
            sum[index] = clamp.apply(value + addend[index])
        }
        (Epilogue::Activated(function), Output::Floats(floats)) => {
            floats[index] = function.apply(value)
        }
        (Epilogue::Activated(function), Output::FloatAdd { addend, sum }) => {
            sum[index] = function.apply(value) + addend[index]
        }
        (
            Epilogue::Add {
                rounded,
                addend,
                sum,
                table,
            },
            Output::Add {
                addend: other,
                sum: bytes,
            },
        ) => {
            let value = rounded.map_or(value, |(grid, scale)| {
                (f32::from(grid.round(value)) - f32::from(grid.zero_point())) * scale
            });
            bytes[index] = look_up(table, sum.quantize(value + addend.dequantize(other[index])));
        }
        _ => panic!("the output is not of the epilogue's kind"),
    }
}

pub(super) struct Integer {
    shape: ConvShape,
    centred: Vec<i16>,
    input_zero_point: u8,
    bias: Vec<i32>,
    multipliers: Vec<f32>,
    offsets: Vec<f32>,
    epilogue: Epilogue,
}

impl Integer {
    pub(super) fn new(conv: &IntConv<'_>) -> Self {
        Self {
            shape: conv.shape,
            centred: (0..conv.shape.outputs)
                .flat_map(|channel| conv.centred(channel))
                .collect(),
            input_zero_point: conv.input_zero_point,
            bias: conv.bias.to_vec(),
            multipliers: conv.multipliers.to_vec(),
            offsets: conv.offsets.to_vec(),
            epilogue: conv.epilogue.clone(),
        }
    }
}

impl IntConvKernel for Integer {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn run(
        &self,
        image: Image,
        input: &[u8],
        scales: Option<RowScales<'_>>,
        mut output: Output<'_>,
        _: &mut dyn Workers,
    ) {
        let result = self.shape.checked_output(image, input.len(), output.len());
        let padding = self.input_zero_point;
        if let Some(rows) = scales {
            rows.check(result.pixels(), &output);
        }
        for index in 0..result.elements() {
            let channel = index % result.channels;
            let (mut zero, mut multiplier) = (padding, self.multipliers[channel]);
            if let Some(rows) = scales {
                let row = index / result.channels / rows.pixels;
                zero = rows
                    .zero_points
                    .map_or(zero, |zero_points| zero_points[row]);
                multiplier *= rows.scales[row];
            }
            let mut sum = self.bias[channel];
            for_each_product(
                &self.shape,
                [image, result],
                input,
                padding,
                index,
                |byte, weight| {
                    sum = sum.wrapping_add(
                        (i32::from(byte) - i32::from(zero)) * i32::from(self.centred[weight]),
                    );
                },
            );
            let value = rescale(sum, multiplier, self.offsets[channel]);
            finish(&self.epilogue, value, index, &mut output);
        }
    }
}

pub(super) struct Words {
    shape: ConvShape,
    weights: Vec<i16>,
    sharing: Sharing,
    multipliers: Vec<f32>,
    offsets: Vec<f32>,
    epilogue: Epilogue,
}

impl Words {
    pub(super) fn new(conv: &WordConv<'_>) -> Self {
        Self {
            shape: conv.shape,
            weights: conv.weights.words().into_owned(),
            sharing: conv.sharing,
            multipliers: conv.multipliers.to_vec(),
            offsets: conv.offsets.to_vec(),
            epilogue: conv.epilogue.clone(),
        }
    }
}

impl WordConvKernel for Words {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn run(
        &self,
        image: Image,
        input: &[f32],
        scales: &[f32],
        mut output: Output<'_>,
        _: &mut dyn Workers,
    ) {
        let result = self.shape.checked_output(image, input.len(), output.len());
        let rows = self.sharing.rows([image, result], scales);
        for index in 0..result.elements() {
            let (pixel, channel) = (index / result.channels, index % result.channels);
            let scale = match rows {
                Some(rows) => scales[pixel / rows.pixels],
                None => scales[result.locate(pixel)[0] * result.channels + channel],
            };
            let mut sum = 0i32;
            for_each_product(
                &self.shape,
                [image, result],
                input,
                0.0,
                index,
                |x, weight| {
                    sum = sum.wrapping_add(
                        i32::from(to_word(x, scale)) * i32::from(self.weights[weight]),
                    );
                },
            );
            let value = rescale(
                sum,
                self.multipliers[channel] * scale,
                self.offsets[channel],
            );
            finish(&self.epilogue, value, index, &mut output);
        }
    }
}

pub(super) struct Float {
    shape: ConvShape,
    weights: Vec<f32>,
    bias: Vec<f32>,
    clamp: Clamp,
}

impl Float {
    pub(super) fn new(conv: &FloatConv<'_>) -> Self {
        Self {
            shape: conv.shape,
            weights: conv.weights.to_vec(),
            bias: conv.bias.to_vec(),
            clamp: conv.clamp,
        }
    }
}

impl FloatConvKernel for Float {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn run(&self, image: Image, input: &[f32], output: &mut [f32], _: &mut dyn Workers) {
        let result = self.shape.checked_output(image, input.len(), output.len());
        for (index, value) in output.iter_mut().enumerate() {
            let mut sum = 0.0;
            for_each_product(
                &self.shape,
                [image, result],
                input,
                0.0,
                index,
                |x, weight| sum += x * self.weights[weight],
            );
            *value = self.clamp.apply(sum + self.bias[index % result.channels]);
        }
    }
}
