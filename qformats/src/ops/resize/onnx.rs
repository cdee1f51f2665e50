//! Reads ONNX's `Resize` and `Upsample`.

pub use super::export::export;
use crate::compose::resampling::Filter;
use crate::onnx::translation::*;

pub const TABLE: Table = &[
    ("Resize", "resize gather", resize),
    ("Upsample", "resize", resize),
];

pub(super) const COORDINATES: [(&str, Coordinates); 5] = [
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::HalfPixelOrFirst),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
];

pub(super) const NEAREST: [(&str, Sampling); 4] = [
    ("round_prefer_floor", Sampling::RoundDown),
    ("round_prefer_ceil", Sampling::RoundUp),
    ("floor", Sampling::Floor),
    ("ceil", Sampling::Ceil),
];

/// Where the outputs lie.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    Ours(Coordinates),
    /// `(i + 0.5) / factor`.
    Shifted,
    /// Evenly over a region, which may pass the image.
    Cropped,
}

/// How one axis is resized.
struct Target {
    size: Dim,
    factor: Option<f32>,
}

impl Mapping {
    /// In f32, as ONNX Runtime has them. `region` is the start and the end, as shares of the axis.
    fn centres<'t>(
        self,
        x: Term<'t>,
        [length, size]: [&Dim; 2],
        factor: Option<f32>,
        region: [Term<'t>; 2],
    ) -> Term<'t> {
        let steps = x.range(size).float();
        let [length, size] = [length, size].map(|size| steps.like(size));
        let factor = factor.map_or(size / length, |factor| steps.like(f64::from(factor)));
        let (half, last, spans) = ((steps + 0.5) / factor - 0.5, length - 1.0, size - 1.0);
        match self {
            Self::Ours(Coordinates::Asymmetric) => steps / factor,
            Self::Ours(Coordinates::HalfPixelOrFirst) => half.only(size.gt(1), 0),
            Self::Ours(Coordinates::HalfPixelSymmetric) => {
                length / 2.0 * (1.0 - size / (factor * length)) + half
            }
            Self::Ours(Coordinates::AlignCorners) => (steps * last / spans).only(size.gt(1), 0),
            Self::Ours(_) => half,
            Self::Shifted => (steps + 0.5) / factor,
            Self::Cropped => {
                let [start, end] = region;
                (start * last + steps * (end - start) * last / spans)
                    .only(size.gt(1), (start + end) * last / 2.0)
            }
        }
    }
}

fn rounded(at: Term, sampling: Sampling) -> Term {
    match sampling {
        Sampling::Ceil => at.ceil(),
        Sampling::RoundDown => (at - 0.5).ceil(),
        Sampling::RoundUp => (at + 0.5).floor(),
        _ => at.floor(),
    }
}

fn resize(call: &mut Call<'_, '_>) -> Made {
    let is_old = call.opset < 11 || call.node.operator() == "Upsample";
    let others = [
        ("tf_half_pixel_for_nn", Mapping::Shifted),
        ("tf_crop_and_resize", Mapping::Cropped),
    ];
    let mappings = [
        &COORDINATES.map(|(name, ours)| (name, Mapping::Ours(ours)))[..],
        &others,
    ]
    .concat();
    let (mapping, nearest) = match is_old {
        true => (Mapping::Ours(Coordinates::Asymmetric), Sampling::Floor),
        false => (
            call.choice("coordinate_transformation_mode", &mappings)?,
            call.choice("nearest_mode", &NEAREST)?,
        ),
    };
    let cubic = Some(Filter::Cubic(call.float("cubic_coeff_a", -0.75)?.into()));
    let filter = call.choice(
        "mode",
        &[
            ("nearest", None),
            ("linear", Some(Filter::Linear)),
            ("bilinear", Some(Filter::Linear)),
            ("cubic", cubic),
        ],
    )?;
    let (antialiases, inside, outside) = (
        call.flag("antialias", false)?,
        call.flag("exclude_outside", false)?,
        call.float("extrapolation_value", 0.0)?,
    );
    let (x, region) = (
        call.input(0)?,
        call.optional(1).filter(|_| mapping == Mapping::Cropped),
    );
    let shape = call.shape(x);
    let axes = call.ints("axes")?.map_or_else(
        || Ok((0..shape.len()).collect()),
        |axes| resolve_axes(&axes, shape.len()),
    )?;
    let targets = targets(call, &axes, is_old)?;
    let stays = |axis: usize| {
        targets[axis].size == shape[axis]
            && targets[axis].factor.is_none_or(|factor| factor == 1.0)
            && region.is_none()
    };
    // The oldest form rounds up where it shrinks.
    let sampling = |axis: usize| {
        if is_old && targets[axis].factor.is_some_and(|factor| factor < 1.0) {
            Sampling::Ceil
        } else {
            nearest
        }
    };
    let first = match shape.len() {
        3..=5 if stays(0) && stays(1) => Some(2),
        4 if stays(0) && stays(3) => Some(1),
        _ => None,
    };
    call.gives([x], &|[given]| {
        let x = if filter.is_some() {
            given.float()
        } else {
            given
        };
        let centres = |axis: usize, sizes: [&Dim; 2]| {
            let ends = match (x.maybe(region), axes.iter().position(|&own| own == axis)) {
                (Some(region), Some(at)) => [region.at(0, at)?, region.at(0, axes.len() + at)?],
                _ => [0.0, 1.0].map(|end| x.constant(Tensor::scalar(end as f32))),
            };
            Ok::<_, Error>(mapping.centres(x, sizes, targets[axis].factor, ends))
        };
        let positions = |axis, length: &Dim, size: &Dim| {
            Ok(rounded(centres(axis, [length, size])?, sampling(axis))
                .long()
                .max(0)
                .min(&length.plus(-1)?))
        };
        if let (Some(first), Mapping::Ours(coordinates), None | Some(Filter::Linear), false) =
            (first, mapping, filter, antialiases)
        {
            let image = &targets[first..][..shape.len() - 2];
            let factors: Option<Vec<f64>> = image
                .iter()
                .map(|target| target.factor.map(f64::from))
                .collect();
            let resize = Resize {
                size: image.iter().map(|target| target.size.clone()).collect(),
                // Aligned corners are placed by the sizes alone.
                factors: factors.filter(|all| {
                    coordinates != Coordinates::AlignCorners
                        && all.iter().any(|factor| factor.fract() != 0.0)
                }),
                coordinates,
                sampling: if filter.is_some() {
                    Sampling::Linear
                } else {
                    nearest
                },
            };
            let channels = if first == 1 { 3 } else { 1 };
            let y = match filter {
                Some(_) => x.moved(channels, 1).interpolate(resize),
                None => x
                    .moved(channels, 1)
                    .nearest(resize, &|axis, length, size| {
                        positions(first + axis, length, size)
                    })?,
            };
            return Ok(typed_as(given, y.moved(1, channels)));
        }
        let mut is_inside = x.constant(Tensor::scalar(true));
        let mut y = x;
        for axis in (0..shape.len()).rev().filter(|&axis| !stays(axis)) {
            let (length, Target { size, factor }) = (&shape[axis], &targets[axis]);
            let at = centres(axis, [length, size])?;
            let stretch = factor.map_or(at.like(length) / size, |factor| {
                at.like(1.0 / f64::from(factor))
            });
            is_inside =
                is_inside & (at.ge(0) & at.le(&length.plus(-1)?)).along(axis, shape.len())?;
            y = match filter {
                Some(filter) => {
                    y.resample(axis, at, filter, antialiases.then_some(stretch), inside)?
                }
                None => y.gather(axis, positions(axis, length, size)?),
            };
        }
        if mapping == Mapping::Cropped {
            y = y.only(is_inside, f64::from(outside));
        }
        Ok(typed_as(given, y))
    })
}

/// Integers are interpolated as floats, and rounded to the nearest that their type has.
fn typed_as<'t>(given: Term<'t>, y: Term<'t>) -> Term<'t> {
    match given.dtype() {
        same if same == y.dtype() => y,
        DType::U8 => y.map(qgraph::Unary::Round).max(0).min(255).cast(DType::U8),
        DType::I8 => y
            .map(qgraph::Unary::Round)
            .max(-128)
            .min(127)
            .cast(DType::I8),
        other => y.map(qgraph::Unary::Round).cast(other),
    }
}

/// One for each axis of the input.
fn targets(call: &mut Call<'_, '_>, axes: &[usize], is_old: bool) -> Result<Vec<Target>> {
    let (x, policies) = (
        call.input(0)?,
        [
            ("stretch", None),
            ("not_larger", Some(f32::min as fn(f32, f32) -> f32)),
            ("not_smaller", Some(f32::max)),
        ],
    );
    let (shape, policy) = (
        call.shape(x),
        call.choice("keep_aspect_ratio_policy", &policies)?,
    );
    let mut targets = Vec::from_iter(shape.iter().map(|size| Target {
        size: size.clone(),
        factor: None,
    }));
    let misfit = || refuse(format!("its sizes or scales do not fit {shape:?}"));
    if let Some(sizes) = call.dim_list("sizes", 3)?.filter(|sizes| !sizes.is_empty()) {
        if sizes.len() != axes.len() {
            return misfit();
        }
        let ratios: Option<Vec<f32>> = axes
            .iter()
            .zip(&sizes)
            .map(|(&axis, size)| Some(size.size()? as f32 / shape[axis].size()? as f32))
            .collect();
        let factor = match policy {
            Some(pick) => Some(
                ratios
                    .and_then(|all| all.into_iter().reduce(pick))
                    .map_or_else(
                        || refuse("it keeps the aspect ratio of sizes that vary"),
                        Ok,
                    )?,
            ),
            None => None,
        };
        for (&axis, size) in axes.iter().zip(sizes) {
            let kept = factor
                .zip(shape[axis].as_number())
                .map(|(factor, length)| Dim::number((factor * length as f32).round() as i64));
            targets[axis] = Target {
                size: kept.unwrap_or(size),
                factor,
            };
        }
        return Ok(targets);
    }
    let given = call.optional(if is_old { 1 } else { 2 });
    let scales = match (call.float_list("scales")?, given) {
        (Some(scales), _) => scales,
        _ => call.floats(
            given.map_or_else(|| refuse("it has neither scales nor sizes"), Ok)?,
            "scales",
        )?,
    };
    if scales.len() != axes.len() || !scales.iter().all(|&scale| scale > 0.0 && scale < 1e9) {
        return misfit();
    }
    targets
        .iter_mut()
        .for_each(|target| target.factor = Some(1.0));
    for (&axis, &scale) in axes.iter().zip(&scales) {
        let size = match (fraction(scale), shape[axis].size()) {
            (Some((above, by)), _) => shape[axis].mul(&Dim::number(above))?.floor_div(by)?,
            (None, Some(length)) => Dim::number((length as f32 * scale) as i64),
            (None, None) => {
                let scale = call.scalar(scale);
                let size = call.term([scale], &|[scale]| Ok(scale * &shape[axis]))?;
                call.compose().measure(size)?
            }
        };
        targets[axis] = Target {
            size,
            factor: Some(scale),
        };
    }
    Ok(targets)
}
