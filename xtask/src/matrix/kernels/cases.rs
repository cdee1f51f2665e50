//! The operators and shapes to time.

use anyhow::Result;
use qkernels::{
    Addition, Average, Backend, ConvShape, Dequantizer, Image, LARGEST_WORD, Pooling, Quantizer,
    Rounding, Sharing, Window,
};

use super::data::{Prepared, ZERO_POINT, bytes, floats, writing};
use super::layers::Layer;

const SCALE: f64 = 0.02;

pub struct Case {
    pub name: String,
    /// The input's height, width and channels, then a layer's output channels.
    pub shape: String,
    pub multiply_adds: Option<usize>,
    pub prepare: Box<Prepare>,
}

type Prepare = dyn Fn(&dyn Backend) -> Result<Prepared<'_>>;

/// Layers of ResNet and MobileNet, and shapes that fit no tile.
pub fn all() -> Vec<Case> {
    let in_bytes = [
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
    ];
    let by_pixel = [
        conv(112, 16, 96, 1, 1),
        conv(56, 144, 24, 1, 1),
        conv(14, 112, 672, 1, 1),
        conv(7, 960, 160, 1, 1),
    ];
    let in_words = [
        (conv(224, 3, 32, 3, 2), Sharing::Sample),
        (conv(112, 16, 96, 1, 1), Sharing::Pixel),
        (conv(56, 144, 24, 1, 1), Sharing::Pixel),
        (linear(128, 384, 1536), Sharing::Pixel),
        (depthwise(112, 32, 3, 1), Sharing::Channel),
        (depthwise(112, 96, 3, 2), Sharing::Channel),
        (depthwise(28, 240, 5, 1), Sharing::Channel),
        (depthwise(7, 960, 5, 1), Sharing::Channel),
    ];
    let in_float = [
        conv(28, 128, 128, 3, 1),
        conv(56, 64, 256, 1, 1),
        depthwise(56, 144, 3, 1),
        linear(1, 2048, 1000),
    ];

    let mut cases = Vec::from(in_bytes.map(|it| layer("", it, Layer::in_bytes)));
    cases.extend(by_pixel.map(|it| layer("by-pixel ", it, Layer::by_pixel)));
    cases.extend(in_words.map(|(it, sharing)| {
        layer("int16 ", it, move |it, backend| {
            it.in_words(backend, sharing)
        })
    }));
    cases.extend(in_float.map(|it| layer("float ", it, Layer::in_float)));
    cases.extend(without_weights());
    cases
}

fn without_weights() -> Vec<Case> {
    let quantizer = Quantizer::new(SCALE, ZERO_POINT, 0..=255, Rounding::PyTorch);
    let word_scales = |name, sharing: Sharing| {
        case(name, square(56, 144), move |image, backend| {
            let (input, [groups, _, inner]) = (floats(image.elements()), sharing.axes(image));
            writing(None, groups * inner, move |scales, workers| {
                (backend.vectors()).word_scales(LARGEST_WORD, &input, inner, scales, workers)
            })
        })
    };
    vec![
        case("quantize by pixel", square(56, 144), |image, backend| {
            let (input, vectors) = (floats(image.elements()), backend.vectors());
            let (mut scales, mut zero_points) =
                (vec![0.0; image.pixels()], vec![0; image.pixels()]);
            writing(None, input.len(), move |output, _| {
                vectors.quantize_min_max(&input, None, output, &mut scales, &mut zero_points)
            })
        }),
        word_scales("int16 scales by pixel", Sharing::Pixel),
        word_scales("int16 scales by channel", Sharing::Channel),
        case("float mean", square(56, 144), |image, backend| {
            let input = floats(image.elements());
            writing(None, image.channels, move |output, _| {
                (backend.vectors()).mean(&input, image.pixels(), image.channels, output)
            })
        }),
        case("add", square(56, 256), move |image, backend| {
            let add = Addition {
                inputs: [Dequantizer::new(SCALE, ZERO_POINT); 2],
                sum: quantizer,
            };
            let [left, right] = [0, 1].map(|seed| bytes(image.elements(), seed));
            writing(None, left.len(), move |output, workers| {
                backend.add(&add, [&left, &right], output, workers)
            })
        }),
        case("lookup", square(56, 144), |image, backend| {
            let table = std::array::from_fn(|byte| (byte * byte / 256) as u8);
            let input = bytes(image.elements(), 0);
            writing(None, input.len(), move |output, workers| {
                backend.lookup(&table, &input, output, workers)
            })
        }),
        case("max pool 3x3 s2", square(112, 64), |image, backend| {
            let pooling = Pooling::Sliding {
                window: Window::square(3, 2, 1),
                ceil_mode: false,
                count_padding: false,
            };
            let (input, result) = (bytes(image.elements(), 0), pooling.output(image));
            writing(None, result.elements(), move |output, workers| {
                backend.max_pool(&pooling, image, &input, output, workers)
            })
        }),
        case(
            "global average pool",
            square(7, 2048),
            move |image, backend| {
                let average = Average {
                    pooling: Pooling::Adaptive([1, 1]),
                    input_zero_point: ZERO_POINT,
                    scale_ratio: 1.5,
                    grid: quantizer.grid(),
                };
                let input = bytes(image.elements(), 0);
                writing(None, image.channels, move |output, workers| {
                    backend.average_pool(&average, image, &input, output, workers)
                })
            },
        ),
        case(
            "quantize to channels last",
            square(224, 3),
            move |image, backend| {
                let input = floats(image.elements());
                writing(None, input.len(), move |output, workers| {
                    backend.quantize_planes(&quantizer, image, &input, output, workers)
                })
            },
        ),
    ]
}

fn case(
    name: &str,
    image: Image,
    prepare: impl Fn(Image, &dyn Backend) -> Result<Prepared<'_>> + 'static,
) -> Case {
    Case {
        name: name.to_owned(),
        shape: format!("{}x{}x{}", image.height, image.width, image.channels),
        multiply_adds: None,
        prepare: Box::new(move |backend| prepare(image, backend)),
    }
}

fn layer(
    form: &str,
    layer: Layer,
    prepare: impl Fn(Layer, &dyn Backend) -> Result<Prepared<'_>> + 'static,
) -> Case {
    let Layer { shape, image } = layer;
    let (size, stride) = (shape.window.size[0], shape.window.stride[0]);
    let name = match (image.width, shape.groups) {
        (1, _) => format!("{form}linear"),
        (_, 1) => format!("{form}conv {size}x{size} s{stride}"),
        _ => format!("{form}depthwise {size}x{size} s{stride}"),
    };
    let mut case = case(&name, image, move |_, backend| prepare(layer, backend));
    case.shape += &format!(" to {}", shape.outputs);
    case.multiply_adds = Some(layer.outputs() * shape.depth());
    case
}

fn square(side: usize, channels: usize) -> Image {
    Image {
        batch: 1,
        height: side,
        width: side,
        channels,
    }
}

fn conv(side: usize, inputs: usize, outputs: usize, size: usize, stride: usize) -> Layer {
    let (mut shape, image) = (ConvShape::linear(inputs, outputs), square(side, inputs));
    shape.window = Window::square(size, stride, size / 2);
    Layer { shape, image }
}

fn depthwise(side: usize, channels: usize, size: usize, stride: usize) -> Layer {
    let mut layer = conv(side, channels, channels, size, stride);
    layer.shape.groups = channels;
    layer
}

fn linear(rows: usize, inputs: usize, outputs: usize) -> Layer {
    let mut layer = conv(rows, inputs, outputs, 1, 1);
    layer.image.width = 1;
    layer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_case_is_one_that_a_backend_takes() {
        let backend = qkernels::portable();
        for case in all() {
            ((case.prepare)(&*backend).unwrap().run)();
        }
    }

    #[test]
    fn multiply_adds_count_strides_and_groups() {
        assert_eq!(
            layer("", conv(224, 3, 64, 7, 2), Layer::in_bytes).multiply_adds,
            Some(112 * 112 * 64 * 147)
        );
        assert_eq!(
            layer("", depthwise(112, 96, 3, 2), Layer::in_bytes).multiply_adds,
            Some(56 * 56 * 96 * 9)
        );
        assert_eq!(
            layer("", linear(128, 384, 1536), Layer::in_bytes).multiply_adds,
            Some(128 * 384 * 1536)
        );
    }
}
