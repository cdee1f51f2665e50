//! The operators and shapes to time.

use anyhow::Result;
use qkernels::{
    Addition, Average, Backend, Clamp, ConvShape, Dequantizer, Epilogue, FloatConv, Grid, Hints,
    Image, IntConv, Output, Pooling, Quantizer, Rounding, Sharing, Window,
};

use super::data::{Prepared, bytes, floats, quantized_weights, writing};
use super::scaled;

const SCALE: f64 = 0.02;
const ZERO_POINT: u8 = 120;

#[derive(Clone, Copy)]
enum Operator {
    Conv(ConvShape),
    FloatConv(ConvShape),
    /// From real inputs through 8 bits by pixel to a SiLU.
    ByPixel(ConvShape),
    /// From real inputs through 16 bits to a SiLU.
    Words(ConvShape, Sharing),
    QuantizePixels,
    WordScales(Sharing),
    Mean,
    Add,
    Lookup,
    MaxPool,
    AveragePool,
    QuantizePlanes,
}

pub struct Case {
    pub name: String,
    operator: Operator,
    input: Image,
}

/// Layers of ResNet and MobileNet, and shapes that fit no tile.
pub fn all() -> Vec<Case> {
    vec![
        conv(224, 3, 64, 7, 2),
        conv(224, 3, 32, 3, 2),
        conv(56, 64, 64, 3, 1),
        conv(28, 128, 128, 3, 1),
        conv(14, 256, 256, 3, 1),
        conv(7, 512, 512, 3, 1),
        conv(56, 64, 128, 3, 2),
        conv(23, 37, 51, 3, 1),
        conv(112, 16, 96, 1, 1),
        conv(56, 144, 24, 1, 1),
        conv(56, 64, 256, 1, 1),
        conv(14, 1024, 256, 1, 1),
        conv(7, 160, 960, 1, 1),
        conv(19, 75, 101, 1, 1),
        depthwise(112, 32, 3, 1),
        depthwise(112, 96, 3, 2),
        depthwise(14, 576, 3, 1),
        depthwise(28, 240, 5, 1),
        depthwise(56, 144, 5, 2),
        depthwise(23, 75, 3, 1),
        linear(1, 2048, 1000),
        linear(128, 384, 1536),
        conv(112, 16, 96, 1, 1).by_pixel(),
        conv(56, 144, 24, 1, 1).by_pixel(),
        conv(14, 112, 672, 1, 1).by_pixel(),
        conv(7, 960, 160, 1, 1).by_pixel(),
        conv(224, 3, 32, 3, 2).in_words(Sharing::Sample),
        conv(112, 16, 96, 1, 1).in_words(Sharing::Pixel),
        conv(56, 144, 24, 1, 1).in_words(Sharing::Pixel),
        linear(128, 384, 1536).in_words(Sharing::Pixel),
        depthwise(112, 32, 3, 1).in_words(Sharing::Channel),
        depthwise(112, 96, 3, 2).in_words(Sharing::Channel),
        depthwise(28, 240, 5, 1).in_words(Sharing::Channel),
        depthwise(7, 960, 5, 1).in_words(Sharing::Channel),
        Case::new("quantize by pixel", Operator::QuantizePixels, 56, 144),
        Case::new(
            "int16 scales by pixel",
            Operator::WordScales(Sharing::Pixel),
            56,
            144,
        ),
        Case::new(
            "int16 scales by channel",
            Operator::WordScales(Sharing::Channel),
            56,
            144,
        ),
        Case::new("float mean", Operator::Mean, 56, 144),
        conv(28, 128, 128, 3, 1).in_float(),
        conv(56, 64, 256, 1, 1).in_float(),
        depthwise(56, 144, 3, 1).in_float(),
        linear(1, 2048, 1000).in_float(),
        Case::new("add", Operator::Add, 56, 256),
        Case::new("lookup", Operator::Lookup, 56, 144),
        Case::new("max pool 3x3 s2", Operator::MaxPool, 112, 64),
        Case::new("global average pool", Operator::AveragePool, 7, 2048),
        Case::new(
            "quantize to channels last",
            Operator::QuantizePlanes,
            224,
            3,
        ),
    ]
}

fn conv(side: usize, inputs: usize, outputs: usize, size: usize, stride: usize) -> Case {
    let shape = ConvShape {
        inputs,
        outputs,
        groups: 1,
        window: Window::square(size, stride, size / 2),
    };
    Case::new(
        &format!("conv {size}x{size} s{stride}"),
        Operator::Conv(shape),
        side,
        inputs,
    )
}

fn depthwise(side: usize, channels: usize, size: usize, stride: usize) -> Case {
    let window = Window::square(size, stride, size / 2);
    let shape = ConvShape {
        inputs: channels,
        outputs: channels,
        groups: channels,
        window,
    };
    Case::new(
        &format!("depthwise {size}x{size} s{stride}"),
        Operator::Conv(shape),
        side,
        channels,
    )
}

fn linear(rows: usize, inputs: usize, outputs: usize) -> Case {
    Case {
        name: "linear".to_owned(),
        operator: Operator::Conv(ConvShape::linear(inputs, outputs)),
        input: Image {
            batch: 1,
            height: rows,
            width: 1,
            channels: inputs,
        },
    }
}

impl Case {
    fn new(name: &str, operator: Operator, side: usize, channels: usize) -> Self {
        Self {
            name: name.to_owned(),
            operator,
            input: Image {
                batch: 1,
                height: side,
                width: side,
                channels,
            },
        }
    }

    fn in_float(self) -> Self {
        self.variant("float", Operator::FloatConv)
    }

    fn by_pixel(self) -> Self {
        self.variant("by-pixel", Operator::ByPixel)
    }

    fn in_words(self, sharing: Sharing) -> Self {
        self.variant("int16", |shape| Operator::Words(shape, sharing))
    }

    fn variant(self, prefix: &str, operator: impl Fn(ConvShape) -> Operator) -> Self {
        let shape = self.conv_shape().expect("only convolutions have variants");
        Self {
            name: format!("{prefix} {}", self.name),
            operator: operator(shape),
            ..self
        }
    }

    fn conv_shape(&self) -> Option<ConvShape> {
        match self.operator {
            Operator::Conv(shape)
            | Operator::FloatConv(shape)
            | Operator::ByPixel(shape)
            | Operator::Words(shape, _) => Some(shape),
            _ => None,
        }
    }

    /// The input's height, width and channels, then the output's channels.
    pub fn shape(&self) -> String {
        let Image {
            height,
            width,
            channels,
            ..
        } = self.input;
        let outputs = self
            .conv_shape()
            .map(|shape| format!(" to {}", shape.outputs));
        format!("{height}x{width}x{channels}{}", outputs.unwrap_or_default())
    }

    pub fn multiply_adds(&self) -> Option<usize> {
        self.conv_shape()
            .map(|shape| shape.output(self.input).elements() * shape.depth())
    }

    pub fn prepare<'a>(&self, backend: &'a dyn Backend) -> Result<Prepared<'a>> {
        let image = self.input;
        let length = image.elements();
        let input = bytes(length, 0);
        let quantizer = Quantizer::new(SCALE, ZERO_POINT, 0..=255, Rounding::PyTorch);
        Ok(match self.operator {
            Operator::Conv(shape) => int_conv(backend, shape, image, input)?,
            Operator::FloatConv(shape) => float_conv(backend, shape, image)?,
            Operator::ByPixel(shape) => scaled::by_pixel(backend, shape, image)?,
            Operator::Words(shape, sharing) => scaled::words(backend, shape, sharing, image)?,
            Operator::QuantizePixels => scaled::quantize_pixels(backend, image),
            Operator::WordScales(sharing) => scaled::word_scales(backend, sharing, image),
            Operator::Mean => {
                let input = floats(length);
                writing(None, image.channels, move |output, _| {
                    backend
                        .vectors()
                        .mean(&input, image.pixels(), image.channels, output);
                })
            }
            Operator::Add => {
                let add = Addition {
                    inputs: [Dequantizer::new(SCALE, ZERO_POINT); 2],
                    sum: quantizer,
                };
                let other = bytes(length, 1);
                writing(None, length, move |output, workers| {
                    backend.add(&add, [&input, &other], output, workers)
                })
            }
            Operator::Lookup => {
                let table = std::array::from_fn(|byte| (byte * byte / 256) as u8);
                writing(None, length, move |output, workers| {
                    backend.lookup(&table, &input, output, workers)
                })
            }
            Operator::MaxPool => {
                let window = Window::square(3, 2, 1);
                let pooling = Pooling::Sliding {
                    window,
                    ceil_mode: false,
                    count_padding: false,
                };
                writing(
                    None,
                    pooling.output(image).elements(),
                    move |output, workers| {
                        backend.max_pool(&pooling, image, &input, output, workers);
                    },
                )
            }
            Operator::AveragePool => {
                let average = Average {
                    pooling: Pooling::Adaptive([1, 1]),
                    input_zero_point: ZERO_POINT,
                    scale_ratio: 1.5,
                    grid: quantizer.grid(),
                };
                writing(None, image.channels, move |output, workers| {
                    backend.average_pool(&average, image, &input, output, workers);
                })
            }
            Operator::QuantizePlanes => {
                let input = floats(length);
                writing(None, length, move |output, workers| {
                    backend.quantize_planes(&quantizer, image, &input, output, workers);
                })
            }
        })
    }
}

fn int_conv(
    backend: &dyn Backend,
    shape: ConvShape,
    image: Image,
    input: Vec<u8>,
) -> Result<Prepared<'static>> {
    let kernel = backend.int_conv(&IntConv {
        shape,
        weights: &quantized_weights(shape),
        weight_zero_points: &vec![0; shape.outputs],
        input_zero_point: ZERO_POINT,
        bias: &vec![0; shape.outputs],
        multipliers: &vec![0.02 / (shape.depth() as f32).sqrt(); shape.outputs],
        offsets: &vec![0.25; shape.outputs],
        epilogue: Epilogue::Bytes {
            grid: Grid::new(ZERO_POINT, 0..=255),
            table: None,
        },
        hints: Hints::new(image),
    })?;
    Ok(writing(
        Some(kernel.name()),
        shape.output(image).elements(),
        move |output, workers| {
            kernel.run(image, &input, None, Output::Bytes(output), workers);
        },
    ))
}

fn float_conv(backend: &dyn Backend, shape: ConvShape, image: Image) -> Result<Prepared<'static>> {
    let kernel = backend.float_conv(&FloatConv {
        shape,
        weights: &floats(shape.outputs * shape.depth()),
        bias: &floats(shape.outputs),
        clamp: Clamp::NONE,
    })?;
    let input = floats(image.elements());
    Ok(writing(
        Some(kernel.name()),
        shape.output(image).elements(),
        move |output, workers| {
            kernel.run(image, &input, output, workers);
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_case_is_one_that_a_backend_takes() {
        let backend = qkernels::portable();
        for case in all() {
            (case.prepare(&*backend).unwrap().run)();
        }
    }

    #[test]
    fn multiply_adds_count_strides_and_groups() {
        assert_eq!(
            conv(224, 3, 64, 7, 2).multiply_adds(),
            Some(112 * 112 * 64 * 147)
        );
        assert_eq!(
            depthwise(112, 96, 3, 2).multiply_adds(),
            Some(56 * 56 * 96 * 9)
        );
        assert_eq!(
            linear(128, 384, 1536).multiply_adds(),
            Some(128 * 384 * 1536)
        );
    }
}
