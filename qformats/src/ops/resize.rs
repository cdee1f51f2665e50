//! Resampling images.

pub(crate) mod aten {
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

    fn nearest(
        call: &mut Call<'_, '_>,
        coordinates: Coordinates,
        sampling: Sampling,
    ) -> Result<Made> {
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
}

/// Resampling. Runtimes find `Resize`'s sizes and positions in f32, each in its own way, and OpenVINO
/// lacks one of its rules. So it is written where that cannot matter, and elsewhere pixels are gathered.
#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::compose::resampling::Filter;
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Resize", "resize gather", resize),
        ("Upsample", "resize", resize),
    ];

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

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, x, shape, .. } = at;
        Ok(Some(match op {
            Op::Resize(resize) => w.resize(x, resize, shape)?,
            _ => return Ok(None),
        }))
    }

    /// Keeps a table of positions far below the limit on the file's size.
    const MOST_LISTED: usize = 1 << 20;

    /// For each output along an axis, the position that it reads. A linear resize also has a second
    /// position, and the weight of that.
    type Taps = (String, Option<[String; 2]>);

    /// Whether the sizes alone give the positions.
    fn follows_sizes(resize: &Resize, image: &[Dim]) -> bool {
        let factors = resize.factors.iter().flatten();
        (factors.zip(image).zip(&resize.size)).all(|((&factor, length), size)| {
            match (length.size(), size.size()) {
                (Some(length), Some(size)) => length as f64 * factor == size as f64,
                _ => size
                    .exact_div(length)
                    .and_then(|ratio| ratio.size())
                    .is_some_and(|ratio| ratio as f64 == factor),
            }
        })
    }

    /// `[a, b, d]` such that output `i` lies at `(a * i + b) / d`.
    fn line(resize: &Resize, axis: usize, length: &Dim) -> Result<[Dim; 3]> {
        let size = &resize.size[axis];
        let (from, to) = match resize.factors.as_ref().map(|factors| factors[axis]) {
            None => (length.clone(), size.clone()),
            Some(factor) => {
                let (above, by) = fraction(factor as f32).ok_or_else(|| {
                    Error::unsupported(format!(
                        "a resize by {factor} can be exported only at a fixed image size"
                    ))
                })?;
                (Dim::number(by), Dim::number(above))
            }
        };
        let (zero, two) = (Dim::number(0), Dim::number(2));
        let centred =
            |offset: Dim| Ok([from.mul(&two)?, from.sub(&to)?.add(&offset)?, to.mul(&two)?]);
        match resize.coordinates {
            Coordinates::Asymmetric => Ok([from, zero, to]),
            Coordinates::HalfPixel | Coordinates::HalfPixelOrFirst => centred(zero),
            Coordinates::HalfPixelSymmetric => centred(length.mul(&to)?.sub(&size.mul(&from)?)?),
            Coordinates::AlignCorners if resize.factors.is_none() => {
                Ok([length.plus(-1)?, zero, size.plus(-1)?])
            }
            _ => Ok([
                length.plus(-1)?.mul(&from)?,
                zero,
                length.mul(&to)?.sub(&from)?,
            ]),
        }
    }

    impl Writer<'_> {
        pub fn resize(&mut self, x: &str, resize: &Resize, shape: &[Dim]) -> Result<String> {
            let image = &shape[2..];
            let is_linear = resize.sampling == Sampling::Linear;
            // OpenVINO lacks some kernels for linear sampling along one axis.
            if !follows_sizes(resize, image) || is_linear && image.len() == 1 {
                return self.gather_pixels(x, resize, image);
            }
            let named = COORDINATES.iter().find(|row| row.1 == resize.coordinates);
            // By a whole factor, the symmetric rule is the plain one.
            let named = named.filter(|row| row.1 != Coordinates::HalfPixelSymmetric);
            let coordinates = named.map_or("half_pixel", |row| row.0);
            let nearest = NEAREST.iter().find(|row| row.1 == resize.sampling);
            let sampling =
                nearest.map_or(text("mode", "linear"), |row| text("nearest_mode", row.0));
            let attributes = vec![
                text("coordinate_transformation_mode", coordinates),
                sampling,
            ];

            let multiple =
                |(size, length): (&Dim, &Dim)| Some(size.exact_div(length)?.size()? as f32);
            let multiples: Option<Vec<f32>> = resize.size.iter().zip(image).map(multiple).collect();
            match multiples {
                Some(multiples) if is_linear || resize.coordinates != Coordinates::AlignCorners => {
                    let scales = self.list([vec![1.0; 2], multiples].concat());
                    Ok(self.node("Resize", &[x, "", &scales], attributes))
                }
                _ if is_linear => {
                    // ONNX Runtime's optimizer breaks a resize that has `axes`.
                    let sizes = self.sizes(&[&shape[..2], &resize.size].concat())?;
                    Ok(self.node("Resize", &[x, "", "", &sizes], attributes))
                }
                _ => self.gather_pixels(x, resize, image),
            }
        }

        fn gather_pixels(&mut self, x: &str, resize: &Resize, image: &[Dim]) -> Result<String> {
            let mut x = x.to_owned();
            for (axis, length) in image.iter().enumerate().rev() {
                let (first, second) = match (length.size(), resize.size[axis].size()) {
                    (Some(length), Some(size @ ..MOST_LISTED)) => {
                        self.listed_taps(resize, axis, length, size)
                    }
                    _ => self.computed_taps(resize, axis, length)?,
                };
                let read = |writer: &mut Self, positions: &str| {
                    writer.node("Gather", &[&x, positions], vec![int("axis", 2 + axis)])
                };
                let mut result = read(self, &first);
                if let Some([second, mut weight]) = second {
                    if axis + 1 < image.len() {
                        let columns = self.axes(&[1]);
                        weight = self.plain("Unsqueeze", &[&weight, &columns]);
                    }
                    let second = read(self, &second);
                    let rise = self.plain("Sub", &[&second, &result]);
                    let rise = self.plain("Mul", &[&rise, &weight]);
                    result = self.plain("Add", &[&result, &rise]);
                }
                x = result;
            }
            Ok(x)
        }

        fn listed_taps(
            &mut self,
            resize: &Resize,
            axis: usize,
            length: usize,
            size: usize,
        ) -> Taps {
            let taps = resize.taps(axis, length, size);
            let (first, second, weights): (Vec<_>, Vec<_>, Vec<_>) = taps.collect();
            let first = self.axes(&first);
            let second = (resize.sampling == Sampling::Linear)
                .then(|| [self.axes(&second), self.list(weights)]);
            (first, second)
        }

        /// As [`Resize::taps`], in whole numbers.
        fn computed_taps(&mut self, resize: &Resize, axis: usize, length: &Dim) -> Result<Taps> {
            let size = &resize.size[axis];
            let [slope, offset, unit] = line(resize, axis, length)?;
            let with = |writer: &mut Self, op: &str, x: &str, dim: &Dim| -> Result<String> {
                let number = writer.sizes(std::slice::from_ref(dim))?;
                Ok(writer.plain(op, &[x, &number]))
            };
            let mut at = self.range(&Dim::number(0), size, 1)?;
            let steps = [
                ("Mul", slope),
                ("Add", offset),
                ("Min", length.plus(-1)?.mul(&unit)?),
                ("Max", Dim::number(0)),
            ];
            for (op, dim) in &steps {
                at = with(self, op, &at, dim)?;
            }
            if resize.coordinates == Coordinates::HalfPixelOrFirst {
                let last = self.sizes(&[size.plus(-1)?])?;
                let has_several = with(self, "Min", &last, &Dim::number(1))?;
                at = self.plain("Mul", &[&at, &has_several]);
            }
            // Aligned corners divide by 0 for a result of length 1.
            let unit = self.sizes(std::slice::from_ref(&unit))?;
            let unit = with(self, "Max", &unit, &Dim::number(1))?;
            let divided = |writer: &mut Self, rounding: &str| {
                let rounded = writer.plain("Add", &[&at, rounding]);
                writer.plain("Div", &[&rounded, &unit])
            };
            let almost = with(self, "Sub", &unit, &Dim::number(1))?;
            let rounding = match resize.sampling {
                Sampling::Floor | Sampling::Linear => self.axes(&[0]),
                Sampling::Ceil => almost.clone(),
                Sampling::RoundDown => with(self, "Div", &almost, &Dim::number(2))?,
                _ => with(self, "Div", &unit, &Dim::number(2))?,
            };
            let first = divided(self, &rounding);
            if resize.sampling != Sampling::Linear {
                return Ok((first, None));
            }
            let second = divided(self, &almost);
            let rest = self.plain("Mod", &[&at, &unit]);
            let [rest, unit] = [rest, unit].map(|whole| self.cast(&whole, DType::F32));
            Ok((first, Some([second, self.plain("Div", &[&rest, &unit])])))
        }
    }
}
