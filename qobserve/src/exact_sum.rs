//! A sum of floats without any rounding on the way.

/// Digits of 64 bits: 2,098 bits span every `f64`, and the rest is room for carries.
const DIGITS: usize = 35;
/// The lowest bit of the lowest digit is worth the smallest denormal, 2 to this power.
const LOWEST_EXPONENT: i32 = -1074;

/// The exact sum of `f64` terms, rounded once when it is read, so their order does not matter.
///
/// ```
/// let sum: qobserve::ExactSum = [1e300, 1.0, -1e300].into_iter().collect();
/// assert_eq!(sum.value(), 1.0);
/// ```
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ExactSum {
    /// The digits in use of a fixed-point number. They are wider than their base so that adding
    /// needs no carry.
    digits: Vec<i128>,
    /// The position of the first of them.
    lowest: u8,
    /// The ordinary sum of the infinite and NaN terms, which no order changes either.
    non_finite: f64,
}

impl ExactSum {
    /// Adds one term.
    pub fn add(&mut self, term: f64) {
        if !term.is_finite() || term == 0.0 {
            self.non_finite += term;
            return;
        }
        let fraction = term.to_bits() & ((1 << 52) - 1);
        let (mantissa, position) = match (term.to_bits() >> 52) as usize & 0x7ff {
            0 => (fraction, 0),
            exponent => (fraction | 1 << 52, exponent - 1),
        };
        let sign = if term.is_sign_negative() { -1 } else { 1 };
        let shifted = u128::from(mantissa) << (position % 64);
        *self.digit(position / 64) += sign * i128::from(shifted as u64);
        *self.digit(position / 64 + 1) += sign * (shifted >> 64) as i128;
    }

    /// Adds all of `other`'s terms.
    pub fn merge(&mut self, other: &Self) {
        for (position, theirs) in other.placed() {
            *self.digit(position) += theirs;
        }
        self.non_finite += other.non_finite;
    }

    /// The sum, rounded to the nearest `f64` with ties to even.
    pub fn value(&self) -> f64 {
        if self.non_finite.is_nan() {
            return f64::NAN;
        }
        if self.non_finite.is_infinite() {
            return self.non_finite;
        }
        let mut digits = [0; DIGITS];
        self.placed()
            .for_each(|(position, digit)| digits[position] = digit);
        match magnitude(digits) {
            Some(sum) => sum,
            None => -magnitude(digits.map(|digit| -digit)).unwrap_or_default(),
        }
    }

    fn placed(&self) -> impl Iterator<Item = (usize, i128)> {
        (self.lowest.into()..DIGITS).zip(self.digits.iter().copied())
    }

    fn digit(&mut self, position: usize) -> &mut i128 {
        if self.digits.is_empty() {
            self.lowest = position as u8;
        }
        while position < self.lowest.into() {
            self.digits.insert(0, 0);
            self.lowest -= 1;
        }
        let index = position - usize::from(self.lowest);
        if index >= self.digits.len() {
            self.digits.resize(index + 1, 0);
        }
        &mut self.digits[index]
    }
}

impl FromIterator<f64> for ExactSum {
    fn from_iter<I: IntoIterator<Item = f64>>(terms: I) -> Self {
        let mut sum = Self::default();
        terms.into_iter().for_each(|term| sum.add(term));
        sum
    }
}

/// The rounded value of `digits`, unless it is negative.
fn magnitude(digits: [i128; DIGITS]) -> Option<f64> {
    let mut carry = 0;
    let digits = digits.map(|digit| {
        let total = digit + carry;
        carry = total >> 64;
        total as u64
    });
    if carry < 0 {
        return None;
    }
    // The two leading digits hold over 64 bits, so the lowest can stand for all that is below.
    let top = digits.iter().rposition(|&digit| digit != 0);
    let below = top.unwrap_or(0).saturating_sub(1);
    let sticky = digits[..below].iter().any(|&digit| digit != 0);
    let leading = u128::from(digits[below + 1]) << 64 | u128::from(digits[below]);
    let rounded = (leading | u128::from(sticky)) as f64;
    Some(libm::scalbn(rounded, 64 * below as i32 + LOWEST_EXPONENT))
}
