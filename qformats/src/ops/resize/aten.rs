//! Reads PyTorch's `upsample` operators.

use crate::compose::resampling::Filter;
use crate::pt2::translation::*;

pub const TABLE: Table = &[
    (
        "resize",
        "upsample_nearest1d upsample_nearest1d.vec upsample_nearest2d upsample_nearest2d.vec upsample_nearest3d upsample_nearest3d.vec",
        |call| nearest(call, Coordinates::Asymmetric, Sampling::Floor),
    ),
    (
        "resize",
        "_upsample_nearest_exact1d _upsample_nearest_exact1d.vec _upsample_nearest_exact2d _upsample_nearest_exact2d.vec
         _upsample_nearest_exact3d _upsample_nearest_exact3d.vec",
        |call| nearest(call, Coordinates::HalfPixel, Sampling::RoundUp),
    ),
    (
        "resize",
        "upsample_linear1d upsample_linear1d.vec upsample_bilinear2d upsample_bilinear2d.vec upsample_trilinear3d upsample_trilinear3d.vec",
        |call| {
            let (x, mut resize) = smooth(call)?;
            // An axis that keeps its length is copied.
            for ((factor, size), length) in resize.factors.iter_mut().flatten().zip(&resize.size).zip(call.shape(x).iter().skip(2)) {
                *factor = if size == length { 1.0 } else { *factor };
            }
            call.gives([x], &|[x]| Ok(x.interpolate(resize.clone())))
        },
    ),
    ("gather sum", "upsample_bicubic2d upsample_bicubic2d.vec", |call| filtered(call, Filter::Cubic(-0.75), false)),
    ("gather sum", "_upsample_bilinear2d_aa _upsample_bilinear2d_aa.vec", |call| filtered(call, Filter::Linear, true)),
    ("gather sum", "_upsample_bicubic2d_aa _upsample_bicubic2d_aa.vec", |call| filtered(call, Filter::Cubic(-0.5), true)),
];

fn resize(
    call: &mut Call<'_, '_>,
    x: ValueId,
    coordinates: Coordinates,
    sampling: Sampling,
) -> Result<Resize> {
    let image: Vec<Dim> = call.shape(x).into_iter().skip(2).collect();
    let mut factors = call.floats("scale_factors")?;
    for name in ["scales", "scales_d", "scales_h", "scales_w"] {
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
    let is_ratio = |((length, size), factor): ((&Dim, &Dim), &f64)| {
        factor.fract() == 0.0 && length.mul(&Dim::number(*factor as i64)).as_ref() == Ok(size)
    };
    let is_used = factors.len() == size.len()
        && coordinates != Coordinates::AlignCorners
        && !image.iter().zip(&size).zip(&factors).all(is_ratio);
    Ok(Resize {
        size,
        factors: is_used.then_some(factors),
        coordinates,
        sampling,
    })
}

fn scaled((length, &factor): (&Dim, &f64)) -> Result<Dim> {
    match (length.as_number(), sizes::fraction(factor)) {
        (Some(length), _) => Ok(Dim::number((length as f64 * factor) as i64)),
        (_, Some([above, below])) => Ok(length.mul(&above)?.over(&below)?),
        _ => refuse(format!(
            "with the factor {factor} on a dynamic size; give `size` instead"
        )),
    }
}

/// The distance in the input between two outputs, in f32 as PyTorch has it.
fn step<'t>(x: Term<'t>, resize: &Resize, axis: usize, [length, size]: [&Dim; 2]) -> Term<'t> {
    let [length, size] = [length, size].map(|size| x.constant(Tensor::scalar(0f32)).like(size));
    match &resize.factors {
        Some(factors) => length.like(1.0 / factors[axis]),
        None if resize.coordinates == Coordinates::AlignCorners => {
            ((length - 1.0) / (size - 1.0)).only(size.gt(1), 0)
        }
        None => length / size,
    }
}

fn nearest(call: &mut Call<'_, '_>, coordinates: Coordinates, sampling: Sampling) -> Result<Made> {
    let x = call.input()?;
    let resize = resize(call, x, coordinates, sampling)?;
    // For images, PyTorch has a short way to a length that stays or doubles. It takes that only for small results.
    let is_small = match &resize.size[..] {
        [height, width] if sampling == Sampling::Floor => Some(
            height
                .add(width)?
                .compared(Compare::LessOrEqual, &128.into())?,
        ),
        _ => None,
    };
    call.gives([x], &|[x]| {
        x.nearest(resize.clone(), &|axis, length, size| {
            let outputs = x.range(size);
            let centres = outputs.float()
                + if sampling == Sampling::Floor {
                    0.0
                } else {
                    0.5
                };
            let found = (centres * step(x, &resize, axis, [length, size]))
                .long()
                .min(&length.plus(-1)?);
            let (Some(is_small), Some(_)) = (&is_small, &resize.factors) else {
                return Ok(found);
            };
            let grows_by =
                |times| (outputs.like(length) * times).eq(size) & outputs.like(is_small).eq(1);
            Ok(found
                .unless(grows_by(1), outputs)
                .unless(grows_by(2), outputs / 2))
        })
    })
}

fn smooth(call: &mut Call<'_, '_>) -> Result<(ValueId, Resize)> {
    let (x, coordinates) = (
        call.input()?,
        if call.is("align_corners")? {
            Coordinates::AlignCorners
        } else {
            Coordinates::HalfPixel
        },
    );
    Ok((x, resize(call, x, coordinates, Sampling::Linear)?))
}

fn filtered(call: &mut Call<'_, '_>, filter: Filter, antialiases: bool) -> Result<Made> {
    let (x, resize) = smooth(call)?;
    if call.dtype(x) != DType::F32 {
        return refuse("on integers; convert the image to floats first");
    }
    call.gives([x], &|[x]| {
        resize
            .size
            .iter()
            .enumerate()
            .rev()
            .try_fold(x, |x, (axis, size)| {
                let length = x.len(2 + axis)?;
                let (step, half) = (
                    step(x, &resize, axis, [&length, size]),
                    if antialiases || resize.coordinates != Coordinates::AlignCorners {
                        0.5
                    } else {
                        0.0
                    },
                );
                if length == *size && (antialiases || resize.factors.is_none()) {
                    return Ok(x);
                }
                x.resample(
                    2 + axis,
                    (x.range(size).float() + half) * step - half,
                    filter,
                    antialiases.then_some(step),
                    antialiases,
                )
            })
    })
}
