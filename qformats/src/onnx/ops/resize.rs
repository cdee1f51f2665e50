//! Resampling an image.

use qgraph::{Coordinates, Dim, Op, Resize, Sampling};

use super::{Made, Table, one};
use crate::Result;
use crate::onnx::call::{Call, refuse, resolve_axes};
use crate::onnx::known::fraction;

pub(super) const TABLE: Table = &[("Resize", "resize", resize)];

const COORDINATES: [(&str, Coordinates); 5] = [
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::HalfPixelOrFirst),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
];

const NEAREST: [(&str, Sampling); 4] = [
    ("round_prefer_floor", Sampling::RoundDown),
    ("round_prefer_ceil", Sampling::RoundUp),
    ("floor", Sampling::Floor),
    ("ceil", Sampling::Ceil),
];

fn resize(call: &mut Call<'_, '_>) -> Made {
    if call.opset < 11 {
        return refuse("it needs opset 11 or later");
    }
    // These concern cubic sampling and cropping, which are refused.
    call.ignore("cubic_coeff_a exclude_outside extrapolation_value");
    call.require("antialias", 0)?;
    call.choice("keep_aspect_ratio_policy", &[("stretch", ())])?;
    let coordinates = call.choice("coordinate_transformation_mode", &COORDINATES)?;
    let nearest = call.choice("nearest_mode", &NEAREST)?;
    let sampling = call.choice(
        "mode",
        &[("nearest", nearest), ("linear", Sampling::Linear)],
    )?;

    let mut x = call.input(0)?;
    let shape = call.shape(x);
    let (mut size, mut factors) = targets(call, &shape)?;
    let stays = |axis: usize| size[axis] == shape[axis];
    let channels_last = match shape.len() {
        3 | 4 if stays(0) && stays(1) => false,
        4 if stays(0) && stays(3) => true,
        _ => return refuse("only the one or two axes of an image can be resized"),
    };
    if channels_last {
        x = call.permute(x, [0, 3, 1, 2])?;
        size[1..].rotate_right(1);
        factors.iter_mut().for_each(|all| all[1..].rotate_right(1));
    }
    let resize = Resize {
        size: size.split_off(2),
        // Aligned corners are placed by the sizes alone.
        factors: (factors.filter(|_| coordinates != Coordinates::AlignCorners))
            .map(|mut all| all.split_off(2)),
        coordinates,
        sampling,
    };
    let result = call.emit(Op::Resize(resize), &[x])?;
    if channels_last {
        return one(call.permute(result, [0, 2, 3, 1]));
    }
    Ok(vec![result])
}

/// The result's shape, and each axis's factor if the shape does not imply them.
fn targets(call: &mut Call<'_, '_>, shape: &[Dim]) -> Result<(Vec<Dim>, Option<Vec<f64>>)> {
    let axes = match call.ints("axes")? {
        Some(axes) => resolve_axes(&axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    let mut size = shape.to_vec();
    if let Some(sizes) = call.dim_list("sizes", 3)?.filter(|sizes| !sizes.is_empty()) {
        if sizes.len() != axes.len() {
            return refuse(format!("the sizes {sizes:?} do not fit {shape:?}"));
        }
        axes.iter()
            .zip(sizes)
            .for_each(|(&axis, to)| size[axis] = to);
        return Ok((size, None));
    }
    let scales = call.floats(call.input(2)?, "scales")?;
    if scales.len() != axes.len() || !scales.iter().all(|&scale| scale > 0.0 && scale < 1e9) {
        return refuse(format!("the scales {scales:?} do not fit {shape:?}"));
    }
    let mut factors = vec![1.0; shape.len()];
    for (&axis, &scale) in axes.iter().zip(&scales) {
        factors[axis] = f64::from(scale);
        size[axis] = match (fraction(scale), shape[axis].size()) {
            (Some((above, by)), _) => shape[axis].mul(&Dim::number(above))?.floor_div(by)?,
            (None, Some(length)) => Dim::number((length as f32 * scale) as i64),
            (None, None) => return refuse(format!("the scale {scale} needs a fixed image size")),
        };
    }
    let whole = scales.iter().all(|scale| scale.fract() == 0.0);
    Ok((size, (!whole).then_some(factors)))
}
