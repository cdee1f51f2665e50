//! The kernels of layers whose scales are taken at run time. A layer's time leaves out finding its scales.

use anyhow::Result;
use qkernels::{
    Activation, Backend, ConvShape, Epilogue, Hints, Image, IntConv, LARGEST_WORD, Output,
    RowScales, Serial, Sharing, WordConv,
};

use super::data::{Prepared, bytes, floats, quantized_weights, writing};

const EPILOGUE: Epilogue = Epilogue::Activated(Activation::Silu);

fn multipliers(shape: ConvShape) -> Vec<f32> {
    vec![0.02 / (shape.depth() as f32).sqrt(); shape.outputs]
}

pub fn by_pixel(
    backend: &dyn Backend,
    shape: ConvShape,
    image: Image,
) -> Result<Prepared<'static>> {
    let kernel = backend.int_conv(&IntConv {
        shape,
        weights: &quantized_weights(shape),
        weight_zero_points: &vec![0; shape.outputs],
        input_zero_point: 0,
        bias: &vec![0; shape.outputs],
        multipliers: &multipliers(shape),
        offsets: &vec![0.25; shape.outputs],
        epilogue: EPILOGUE,
        hints: Hints::new(image),
    })?;
    let (input, zero_points) = (bytes(image.elements(), 0), bytes(image.pixels(), 1));
    let (scales, length) = (vec![0.02; image.pixels()], shape.output(image).elements());
    Ok(writing(
        Some(kernel.name()),
        length,
        move |output, workers| {
            let rows = RowScales {
                scales: &scales,
                zero_points: Some(&zero_points),
                pixels: 1,
            };
            kernel.run(image, &input, Some(rows), Output::Floats(output), workers);
        },
    ))
}

pub fn words(
    backend: &dyn Backend,
    shape: ConvShape,
    sharing: Sharing,
    image: Image,
) -> Result<Prepared<'static>> {
    let kernel = backend.word_conv(&WordConv {
        shape,
        weights: &Vec::from_iter(quantized_weights(shape).into_iter().map(i16::from)),
        sharing,
        limit: LARGEST_WORD,
        multipliers: &multipliers(shape),
        offsets: &vec![0.25; shape.outputs],
        epilogue: EPILOGUE,
    })?;
    let (input, [groups, _, inner]) = (floats(image.elements()), sharing.axes(image));
    let (mut scales, length) = (vec![0.0; groups * inner], shape.output(image).elements());
    (backend.vectors()).word_scales(
        LARGEST_WORD,
        &input,
        inner,
        &mut scales,
        &mut Serial::default(),
    );
    Ok(writing(
        Some(kernel.name()),
        length,
        move |output, workers| {
            kernel.run(image, &input, &scales, Output::Floats(output), workers);
        },
    ))
}

pub fn quantize_pixels(backend: &dyn Backend, image: Image) -> Prepared<'_> {
    let input = floats(image.elements());
    let (mut scales, mut zero_points) = (vec![0.0; image.pixels()], vec![0; image.pixels()]);
    writing(None, input.len(), move |output, _| {
        (backend.vectors()).quantize_min_max(&input, None, output, &mut scales, &mut zero_points);
    })
}

pub fn word_scales(backend: &dyn Backend, sharing: Sharing, image: Image) -> Prepared<'_> {
    let (input, [groups, _, inner]) = (floats(image.elements()), sharing.axes(image));
    writing(None, groups * inner, move |scales, workers| {
        (backend.vectors()).word_scales(LARGEST_WORD, &input, inner, scales, workers);
    })
}
