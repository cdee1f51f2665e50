//! Interpolation, and moving between channels and pixels.

use qgraph::{Coordinates, Dim, Op, Resize, Sampling, Tensor, ValueId};

use super::{Made, Table};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

/// A factor on a dynamic size must be a multiple of one over this.
const FACTOR_STEPS: f64 = 1024.0;
/// The longest axis whose positions are compared with PyTorch's.
const MAX_COMPARED: usize = 1 << 13;

pub(super) const TABLE: Table = &[
    (
        "resize",
        "upsample_nearest1d upsample_nearest1d.vec upsample_nearest2d upsample_nearest2d.vec",
        |call| resize(call, Coordinates::Asymmetric, Sampling::Floor),
    ),
    (
        "resize",
        "_upsample_nearest_exact1d _upsample_nearest_exact1d.vec _upsample_nearest_exact2d _upsample_nearest_exact2d.vec",
        |call| resize(call, Coordinates::HalfPixel, Sampling::RoundUp),
    ),
    (
        "resize",
        "upsample_linear1d upsample_linear1d.vec upsample_bilinear2d upsample_bilinear2d.vec",
        |call| match call.flag("align_corners")? {
            Some(true) => resize(call, Coordinates::AlignCorners, Sampling::Linear),
            _ => resize(call, Coordinates::HalfPixel, Sampling::Linear),
        },
    ),
    ("permute", "pixel_shuffle", |call| shuffle(call, true)),
    ("permute", "pixel_unshuffle", |call| shuffle(call, false)),
];

fn resize(call: &mut Call<'_, '_>, coordinates: Coordinates, sampling: Sampling) -> Result<Made> {
    let x = call.input()?;
    let image: Vec<Dim> = call.shape(x).into_iter().skip(2).collect();
    let mut factors = call.floats("scale_factors")?;
    for name in ["scales", "scales_h", "scales_w"] {
        factors.extend(call.float(name)?);
    }
    let size = match call.sizes("output_size")? {
        Some(size) => size,
        None => image
            .iter()
            .zip(&factors)
            .map(scaled)
            .collect::<Result<_>>()?,
    };
    // A factor matters only where it is not just the ratio of the sizes.
    let used =
        |((length, size), &factor): ((&Dim, &Dim), &f64)| if length == size { 1.0 } else { factor };
    let factors: Vec<f64> = image.iter().zip(&size).zip(&factors).map(used).collect();
    let stated = factors.len() == size.len() && coordinates != Coordinates::AlignCorners;
    let factors =
        Some(factors).filter(|factors| stated && factors.iter().any(|f| f.fract() != 0.0));
    let resize = Resize {
        size,
        factors,
        coordinates,
        sampling,
    };
    let result = call.emit(Op::Resize(resize.clone()), &[x])?;
    Ok(Made::Value(
        as_pytorch_rounds(call, x, &resize)?.unwrap_or(result),
    ))
}

fn scaled((length, &factor): (&Dim, &f64)) -> Result<Dim> {
    let steps = factor * FACTOR_STEPS;
    match length.as_number() {
        Some(length) => Ok(Dim::number((length as f64 * factor) as i64)),
        None if steps.fract() == 0.0 => Ok(length
            .mul(&Dim::number(steps as i64))?
            .floor_div(FACTOR_STEPS as i64)?),
        None => Err(Error::unsupported(format!(
            "with the factor {factor} on a dynamic size; give `size` instead"
        ))),
    }
}

/// PyTorch finds the nearest pixel in f32, and so at some sizes takes the one before. Gathers give
/// its result there.
fn as_pytorch_rounds(
    call: &mut Call<'_, '_>,
    mut x: ValueId,
    resize: &Resize,
) -> Result<Option<ValueId>> {
    let centre = match resize.sampling {
        Sampling::Floor => 0.0,
        Sampling::RoundUp => 0.5,
        _ => return Ok(None),
    };
    let (mut theirs, mut differs) = (Vec::new(), false);
    for (axis, (length, size)) in call.shape(x)[2..].iter().zip(&resize.size).enumerate() {
        let (Some(length), Some(size @ ..MAX_COMPARED)) = (length.size(), size.size()) else {
            return Ok(None);
        };
        let step = match &resize.factors {
            Some(factors) => (1.0 / factors[axis]) as f32,
            None => length as f32 / size as f32,
        };
        let position = |i: usize| (((i as f32 + centre) * step) as usize).min(length - 1);
        differs |= !(0..size)
            .map(position)
            .eq(resize.taps(axis, length, size).map(|tap| tap.0));
        theirs.push(Tensor::new(
            [size],
            (0..size).map(|i| position(i) as i64).collect(),
        )?);
    }
    if !differs {
        return Ok(None);
    }
    for (axis, positions) in (2..).zip(theirs) {
        let positions = call.constant(positions);
        x = call.emit(Op::Gather { axis }, &[x, positions])?;
    }
    Ok(Some(x))
}

fn shuffle(call: &mut Call<'_, '_>, to_pixels: bool) -> Result<Made> {
    let x = call.input()?;
    let shape = call.shape(x);
    let [leading @ .., channels, height, width] = &shape[..] else {
        return Err(Error::damaged("its input is not an image"));
    };
    let factor = call
        .int(if to_pixels {
            "upscale_factor"
        } else {
            "downscale_factor"
        })
        .required()?;
    let (by, count) = (Dim::number(factor), Dim::product(leading)?);
    let (split, axes, image) = if to_pixels {
        let channels = channels.floor_div(factor)?.floor_div(factor)?;
        let image = [channels.clone(), height.mul(&by)?, width.mul(&by)?];
        (
            [
                count,
                channels,
                by.clone(),
                by,
                height.clone(),
                width.clone(),
            ],
            [0, 1, 4, 2, 5, 3],
            image,
        )
    } else {
        let (height, width) = (height.floor_div(factor)?, width.floor_div(factor)?);
        let image = [channels.mul(&by)?.mul(&by)?, height.clone(), width.clone()];
        (
            [count, channels.clone(), height, by.clone(), width, by],
            [0, 1, 3, 5, 2, 4],
            image,
        )
    };
    let x = call.reshape(x, split.into())?;
    let x = call.emit(Op::Permute { axes: axes.into() }, &[x])?;
    call.reshape(x, [leading, &image].concat()).map(Made::Value)
}
