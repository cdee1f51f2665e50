//! From a range of real values to a scale and a zero point.

use crate::Error;

/// The real values from `min` to `max`, both finite and included.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Range {
    /// The lower end.
    pub min: f32,
    /// The upper end.
    pub max: f32,
}

impl Range {
    /// The larger distance of an end from zero.
    pub fn magnitude(self) -> f32 {
        self.min.abs().max(self.max.abs())
    }

    pub(crate) fn with_zero(self) -> Self {
        Self {
            // The addition makes zero +0. For Arm, LLVM turns a comparison with zero into `fminnm`, which keeps -0.
            min: self.min.min(0.0) + 0.0,
            max: if self.max > 0.0 { self.max } else { 0.0 },
        }
    }
}

/// A grid on which code `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Params {
    /// The step between codes: positive, finite, and exact as an `f32`.
    pub scale: f64,
    /// The code of real zero.
    pub zero_point: i32,
}

/// The codes to quantize to, and whether the zero point is free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheme {
    pub(crate) qmin: i32,
    pub(crate) qmax: i32,
    pub(crate) symmetric: bool,
    min_scale: f32,
}

impl Scheme {
    /// Codes `qmin..=qmax`, with the zero point wherever the range needs it.
    pub fn affine(qmin: i32, qmax: i32) -> Result<Self, Error> {
        let fits = |low: i32| qmin >= low && qmax <= low + 0xffff;
        if qmin >= qmax || !(fits(0) || fits(-0x8000)) {
            return Err(Error::Codes { qmin, qmax });
        }
        Ok(Self {
            qmin,
            qmax,
            symmetric: false,
            min_scale: f32::EPSILON,
        })
    }

    /// Codes `qmin..=qmax`, with zero at code 0 if they are signed and in their middle otherwise.
    pub fn symmetric(qmin: i32, qmax: i32) -> Result<Self, Error> {
        Ok(Self {
            symmetric: true,
            ..Self::affine(qmin, qmax)?
        })
    }

    /// Replaces the smallest scale, which is PyTorch's `eps` of 2<sup>-23</sup> by default and
    /// flattens tensors of very small values. It is kept a normal number, and at most 1.
    #[must_use]
    pub fn with_min_scale(self, min_scale: f32) -> Self {
        let min_scale = match min_scale >= f32::MIN_POSITIVE {
            true => min_scale.min(1.0),
            false => f32::MIN_POSITIVE,
        };
        Self { min_scale, ..self }
    }

    /// The grid that covers `range` and holds zero.
    ///
    /// It is the one that PyTorch's `MinMaxObserver` gives, except next to the largest `f32`:
    /// there every code still stands for a finite value.
    pub fn params(&self, range: Range) -> Params {
        let range = range.with_zero();
        let (min, max) = (range.min.max(f32::MIN), range.max.min(f32::MAX));
        let steps = (self.qmax - self.qmin) as f32;
        let scale = if self.symmetric {
            max.max(-min) / (steps / 2.0)
        } else if (max - min).is_finite() {
            (max - min) / steps
        } else {
            max / steps - min / steps
        };
        let scale = scale.clamp(self.min_scale, f32::MAX);
        let zero_point = match self.symmetric {
            true => self.middle(),
            false => self.qmin - libm::rintf(min / scale) as i32,
        };
        let zero_point = zero_point.clamp(self.qmin, self.qmax);

        let reach = (zero_point - self.qmin).max(self.qmax - zero_point) as f32;
        let scale = match (reach * scale).is_finite() {
            true => scale,
            false => (f32::MAX / reach).next_down(),
        };
        Params {
            scale: scale.into(),
            zero_point,
        }
    }

    fn middle(&self) -> i32 {
        match (self.qmin, self.qmax) {
            (..0, _) => 0,
            (0, 0xff) => 0x80,
            (0, 0xffff) => 0x8000,
            (qmin, qmax) => (qmin + qmax) / 2,
        }
    }
}
