//! Complex numbers as two terms, and Fourier transforms as matrix products.

use std::f64::consts::TAU;

use super::*;

/// The matrix of a longer transform would take too much memory.
const LONGEST: usize = 1 << 13;

#[derive(Clone, Copy)]
pub(crate) struct Complex<'t> {
    pub real: Term<'t>,
    /// `None` for zeros.
    pub imaginary: Option<Term<'t>>,
}

impl<'t> Complex<'t> {
    pub fn of(real: Term<'t>) -> Self {
        Self {
            real,
            imaginary: None,
        }
    }

    pub fn new(real: Term<'t>, imaginary: Term<'t>) -> Self {
        Self {
            real,
            imaginary: Some(imaginary),
        }
    }

    pub fn parts(self) -> Result<[Term<'t>; 2]> {
        Ok([
            self.real,
            self.imaginary
                .unwrap_or(self.real.like(0))
                .expand(self.real.shape()?),
        ])
    }

    /// With a last axis for the two parts.
    pub fn stacked(self) -> Result<Term<'t>> {
        Term::stack(&self.parts()?, self.real.rank())
    }

    pub fn map(self, linear: &dyn Fn(Term<'t>) -> Result<Term<'t>>) -> Result<Self> {
        Ok(Self {
            real: linear(self.real)?,
            imaginary: self.imaginary.map(linear).transpose()?,
        })
    }

    pub fn conjugate(self) -> Self {
        Self {
            imaginary: self.imaginary.map(|it| -it),
            ..self
        }
    }

    /// The product, given that of real terms.
    pub fn times(
        self,
        other: Self,
        product: &dyn Fn(Term<'t>, Term<'t>) -> Result<Term<'t>>,
    ) -> Result<Self> {
        let term = |a: Option<Term<'t>>, b: Option<Term<'t>>| {
            a.zip(b).map(|(a, b)| product(a, b)).transpose()
        };
        let real = product(self.real, other.real)?
            .plus(term(self.imaginary, other.imaginary)?.map(|it| -it));
        let (a, b) = (
            term(Some(self.real), other.imaginary)?,
            term(self.imaginary, Some(other.real))?,
        );
        Ok(Self {
            real,
            imaginary: a.map(|a| a.plus(b)).or(b),
        })
    }

    /// The first `count` sums of a transform of `length`, without a factor. Elements that the axis lacks are zeros.
    pub fn transform(self, axis: usize, [length, count]: [&Dim; 2], inverse: bool) -> Result<Self> {
        if length.size() > Some(LONGEST) {
            return refuse(format!(
                "its length is {length}, and {LONGEST} is the limit; transform frames of the signal"
            ));
        }
        let (x, given) = (self.real, self.real.len(axis)?.lesser(length)?);
        let turns = x.range(&given).between(0, 1)? * x.range(count) % length;
        let angles = turns.float() * if inverse { TAU } else { -TAU } / length;
        // Where the sine is 0, the sign of its rounding error would flip a phase.
        let matrix = Self::new(
            angles.map(Unary::Cos),
            angles.map(Unary::Sin).unless((turns * 2).eq(length), 0),
        );
        let last = x.last();
        let rows = self.map(&|x| Ok(x.slice(axis, 0, &given).moved(axis, last)))?;
        rows.times(matrix, &Term::matmul)?
            .map(&|y| Ok(y.moved(last, axis)))
    }

    /// The real signal of `length` whose spectrum starts with these elements, without a factor.
    pub fn to_signal(self, axis: usize, length: &Dim) -> Result<Term<'t>> {
        let count = self
            .real
            .len(axis)?
            .lesser(&length.floor_div(2)?.plus(1)?)?;
        let bins = self.real.range(&count).along(axis, self.real.rank())?;
        let mirrored = self.real.like(1).only((bins * 2 % length).eq(0), 2);
        Ok(self
            .map(&|x| Ok(x.slice(axis, 0, &count) * mirrored))?
            .transform(axis, [length, length], true)?
            .real)
    }

    /// The spectra of the frames along the last axis, as `[.., frame, bin]`.
    pub fn spectrogram(
        self,
        [size, step]: [&Dim; 2],
        window: Option<Term<'t>>,
        is_one_sided: bool,
    ) -> Result<Self> {
        let last = self.real.last();
        let positions = self
            .real
            .frame_positions(&self.real.len(last)?, size, step)?;
        let frames = self.map(&|x| {
            Ok(window
                .into_iter()
                .fold(x.gather(last, positions), |x, window| x * window))
        })?;
        frames.transform(
            last + 1,
            [
                size,
                &if is_one_sided {
                    size.floor_div(2)?.plus(1)?
                } else {
                    size.clone()
                },
            ],
            false,
        )
    }
}
