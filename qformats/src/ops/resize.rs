//! Resampling images.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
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
    ];

    /// A factor on a dynamic size must be a multiple of one over this.
    const FACTOR_STEPS: f64 = 1024.0;

    /// The longest axis whose positions are compared with PyTorch's.
    const MAX_COMPARED: usize = 1 << 13;

    fn resize(
        call: &mut Call<'_, '_>,
        coordinates: Coordinates,
        sampling: Sampling,
    ) -> Result<Made> {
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
        let used = |((length, size), &factor): ((&Dim, &Dim), &f64)| {
            if length == size { 1.0 } else { factor }
        };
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
}

/// Resampling. Runtimes find `Resize`'s sizes and positions in f32, each in its own way, and OpenVINO
/// lacks one of its rules. So it is written where that cannot matter, and elsewhere pixels are gathered.
#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[("Resize", "resize", resize)];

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
                (None, None) => {
                    return refuse(format!("the scale {scale} needs a fixed image size"));
                }
            };
        }
        let whole = scales.iter().all(|scale| scale.fract() == 0.0);
        Ok((size, (!whole).then_some(factors)))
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
            let mut attributes = vec![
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
                    attributes.push(ints("axes", &Vec::from_iter(2..shape.len())));
                    let sizes = self.sizes(&resize.size)?;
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
