//! A layer in each of its forms. Where scales are taken at run time, its time leaves out finding them.

use anyhow::Result;
use qkernels::{
    Activation, Backend, Clamp, ConvShape, Epilogue, FloatConv, Grid, Hints, Image, IntConv,
    IntConvKernel, LARGEST_WORD, Output, RowScales, Serial, Sharing, WordConv,
};

use super::data::{Prepared, ZERO_POINT, bytes, floats, quantized_weights, writing};

const SILU: Epilogue = Epilogue::Activated(Activation::Silu);

#[derive(Clone, Copy)]
pub struct Layer {
    pub shape: ConvShape,
    pub image: Image,
}

impl Layer {
    pub fn outputs(self) -> usize {
        self.shape.output(self.image).elements()
    }

    fn multipliers(self) -> Vec<f32> {
        vec![0.02 / (self.shape.depth() as f32).sqrt(); self.shape.outputs]
    }

    fn int_conv(
        self,
        backend: &dyn Backend,
        input_zero_point: u8,
        epilogue: Epilogue,
    ) -> Result<Box<dyn IntConvKernel>> {
        let Self { shape, image } = self;
        Ok(backend.int_conv(&IntConv {
            shape,
            weights: &quantized_weights(shape),
            weight_zero_points: &vec![0; shape.outputs],
            input_zero_point,
            bias: &vec![0; shape.outputs],
            multipliers: &self.multipliers(),
            offsets: &vec![0.25; shape.outputs],
            epilogue,
            hints: Hints::new(image),
        })?)
    }

    pub fn in_bytes(self, backend: &dyn Backend) -> Result<Prepared<'_>> {
        let (grid, table) = (Grid::new(ZERO_POINT, 0..=255), None);
        let kernel = self.int_conv(backend, ZERO_POINT, Epilogue::Bytes { grid, table })?;
        let (name, input) = (Some(kernel.name()), bytes(self.image.elements(), 0));
        writing(name, self.outputs(), move |output, workers| {
            kernel.run(self.image, &input, None, Output::Bytes(output), workers)
        })
    }

    /// From real inputs through 8 bits by pixel to a SiLU.
    pub fn by_pixel(self, backend: &dyn Backend) -> Result<Prepared<'_>> {
        let (image, kernel) = (self.image, self.int_conv(backend, 0, SILU)?);
        let (input, zero_points) = (bytes(image.elements(), 0), bytes(image.pixels(), 1));
        let (name, scales) = (Some(kernel.name()), vec![0.02; image.pixels()]);
        writing(name, self.outputs(), move |output, workers| {
            let rows = RowScales {
                scales: &scales,
                zero_points: Some(&zero_points),
                pixels: 1,
            };
            kernel.run(image, &input, Some(rows), Output::Floats(output), workers);
        })
    }

    /// From real inputs through 16 bits to a SiLU.
    pub fn in_words(self, backend: &dyn Backend, sharing: Sharing) -> Result<Prepared<'_>> {
        let Self { shape, image } = self;
        let kernel = backend.word_conv(&WordConv {
            shape,
            weights: qkernels::WordWeights::Bytes(&quantized_weights(shape)),
            sharing,
            limit: LARGEST_WORD,
            multipliers: &self.multipliers(),
            offsets: &vec![0.25; shape.outputs],
            epilogue: SILU,
            hints: Hints::new(image),
        })?;
        let (input, [groups, _, inner]) = (floats(image.elements()), sharing.axes(image));
        let (name, mut scales) = (Some(kernel.name()), vec![0.0; groups * inner]);
        let serial = &mut Serial::default();
        (backend.vectors()).word_scales(LARGEST_WORD, &input, inner, &mut scales, serial);
        writing(name, self.outputs(), move |output, workers| {
            kernel.run(image, &input, &scales, Output::Floats(output), workers)
        })
    }

    pub fn in_float(self, backend: &dyn Backend) -> Result<Prepared<'_>> {
        let Self { shape, image } = self;
        let kernel = backend.float_conv(&FloatConv {
            shape,
            weights: &floats(shape.outputs * shape.depth()),
            bias: &floats(shape.outputs),
            clamp: Clamp::NONE,
        })?;
        let (name, input) = (Some(kernel.name()), floats(image.elements()));
        writing(name, self.outputs(), move |output, workers| {
            kernel.run(image, &input, output, workers)
        })
    }
}
