//! Cases of float convolution.

use proptest::prelude::*;

use super::random::Random;
use super::shapes::{self, Layer};
use super::trial::{Cases, cases};
use crate::FloatConv;

#[derive(Clone, Copy, Debug)]
enum Values {
    /// Every product and every sum rounds, so another order or a fused multiply-add shows.
    Ordinary,
    /// Zeros of both signs, and ones.
    Zeros,
    /// Products are denormal.
    Tiny,
    /// NaN, infinities and the like, rare enough that many outputs meet none.
    Wild,
}

pub(super) fn any() -> Cases {
    let layers = prop_oneof![
        2 => shapes::convolutions(),
        1 => shapes::linear(),
        2 => shapes::depthwise(),
    ];
    let values = prop_oneof![
        10 => Just(Values::Ordinary),
        2 => Just(Values::Zeros),
        1 => Just(Values::Tiny),
        5 => Just(Values::Wild),
    ];
    cases!([layer = layers, values = values], move |trial| {
        let (Layer { shape, image }, random) = (layer, &mut trial.random);
        let value = |random: &mut Random| {
            let ordinary = random.real(-1.0, 1.0) * random.pick(&[1.0, 0.1, 0.001]);
            match values {
                Values::Ordinary => ordinary,
                Values::Zeros => random.pick(&[0.0, -0.0, -0.0, 1.0, -1.0]),
                Values::Tiny => ordinary * 1e-19,
                Values::Wild => random.wild_or(2 * shape.depth() + 4, ordinary),
            }
        };
        let input = random.many(image.elements(), value);
        let mut weights = random.many(shape.depth() * shape.outputs, value);
        // Some kernels leave other weights to the reference.
        if random.pick(&[true, false]) {
            weights
                .iter_mut()
                .filter(|weight| !weight.is_finite())
                .for_each(|weight| *weight = f32::MAX);
        }
        let conv = FloatConv {
            shape,
            weights: &weights,
            bias: &random.many(shape.outputs, |random| value(random) * value(random)),
            clamp: random.clamp(),
        };
        let Some(kernels) = trial.pack(|backend| backend.float_conv(&conv))? else {
            return Ok(());
        };
        trial.kernel = Some(kernels[1].name());
        let len = shape.output(image).elements();
        let input = trial.place(input);
        trial.compare_kernels(kernels.each_ref(), len, |kernel, output, workers| {
            kernel.run(image, &input, output, workers)
        })
    })
}
