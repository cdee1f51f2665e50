//! Writes a resize in ONNX. Runtimes find `Resize`'s sizes and positions in f32, each in its own way, and OpenVINO
//! lacks one of its rules. So it is written where that cannot matter, and elsewhere pixels are gathered.

use super::onnx::{COORDINATES, NEAREST};
use crate::onnx::translation::*;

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
    let centred = |offset: Dim| Ok([from.mul(&two)?, from.sub(&to)?.add(&offset)?, to.mul(&two)?]);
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
        let sampling = nearest.map_or(text("mode", "linear"), |row| text("nearest_mode", row.0));
        let attributes = vec![
            text("coordinate_transformation_mode", coordinates),
            sampling,
        ];

        let multiple = |(size, length): (&Dim, &Dim)| Some(size.exact_div(length)?.size()? as f32);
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

    fn listed_taps(&mut self, resize: &Resize, axis: usize, length: usize, size: usize) -> Taps {
        let taps = resize.taps(axis, length, size);
        let (first, second, weights): (Vec<_>, Vec<_>, Vec<_>) = taps.collect();
        let first = self.axes(&first);
        let second =
            (resize.sampling == Sampling::Linear).then(|| [self.axes(&second), self.list(weights)]);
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
