//! Whether rounding wide numbers to f32 loses what tells them apart, as it does for timestamps.

use crate::{Error, Result};

/// A smaller error is harmless in any one row or column, however alike its numbers happen to be.
/// Only numbers beyond 2^18 can have a larger one.
const NOTICEABLE_ERROR: f64 = 1.0 / 128.0;
/// An error beyond this share of the spread is more than a step of 8 bits.
const WORST_SHARE: f64 = 1.0 / 256.0;
/// Numbers that differ by less than this share of their size are one constant, computed in two ways.
const ROUND_OFF: f64 = 1e-13;
/// So many numbers are not all alike by chance.
const MANY: usize = 16;

/// Refuses the row-major `values` of an array if f32 cannot tell apart those of a row, of a column or
/// of the whole. Rows run along the last axis.
pub fn check_spread(values: impl IntoIterator<Item = f64>, shape: &[usize]) -> Result<()> {
    let _environment = qkernels::FloatEnvironment::standard();
    let mut spread = Spread::new(shape);
    values.into_iter().for_each(|value| spread.add(value));
    spread.check()
}

/// [`check_spread`], for values that come one at a time.
pub(super) struct Spread {
    width: usize,
    count: usize,
    whole: Extent,
    row: Extent,
    lost_row: Option<Extent>,
    columns: Vec<Extent>,
    has_columns: bool,
}

impl Spread {
    pub fn new(shape: &[usize]) -> Self {
        let (&width, outer) = shape.split_last().unwrap_or((&1, &[]));
        Self {
            width: width.max(1),
            count: 0,
            whole: Extent::EMPTY,
            row: Extent::EMPTY,
            lost_row: None,
            columns: Vec::new(),
            has_columns: outer.iter().any(|&length| length > 1),
        }
    }

    pub fn add(&mut self, value: f64) {
        let column = self.count % self.width;
        self.count += 1;
        if self.has_columns && column == self.columns.len() {
            self.columns.push(Extent::EMPTY);
        }
        let error = (value - f64::from(value as f32)).abs();
        if error.is_finite() {
            let extents = [&mut self.whole, &mut self.row].into_iter();
            for extent in extents.chain(self.columns.get_mut(column)) {
                extent.min = extent.min.min(value);
                extent.max = extent.max.max(value);
                extent.error = extent.error.max(error);
            }
        }
        if column + 1 == self.width {
            let row = std::mem::replace(&mut self.row, Extent::EMPTY);
            self.lost_row = self
                .lost_row
                .or(Some(row).filter(Extent::is_noticeably_lost));
        }
    }

    pub fn check(self) -> Result<()> {
        let whole = Some(self.whole).filter(|whole| self.count >= MANY && whole.is_lost());
        let column = self.columns.into_iter().find(Extent::is_noticeably_lost);
        let Some(Extent { min, max, error }) = whole.or(column).or(self.lost_row) else {
            return Ok(());
        };
        Err(Error::unsupported(format!(
            "values from {min} to {max} lose their differences in float32, which qlower computes in \
             and which moves them by up to {error:.1e}; subtract their offset outside the model, or \
             convert them to float32 yourself if the model never needed more"
        )))
    }
}

/// The least and the greatest of some values, and the most that rounding moves one.
#[derive(Clone, Copy)]
struct Extent {
    min: f64,
    max: f64,
    error: f64,
}

impl Extent {
    const EMPTY: Self = Self {
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        error: 0.0,
    };

    fn is_lost(&self) -> bool {
        let spread = self.max - self.min;
        spread > ROUND_OFF * self.max.abs() && self.error > WORST_SHARE * spread
    }

    fn is_noticeably_lost(&self) -> bool {
        self.error > NOTICEABLE_ERROR && self.is_lost()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(shape: &[usize], value: impl Fn(f64, f64) -> f64) -> bool {
        let width = shape[shape.len() - 1];
        let at = |index: usize| value((index / width) as f64, (index % width) as f64);
        check_spread((0..shape.iter().product()).map(at), shape).is_ok()
    }

    #[test]
    fn timestamps_are_refused_in_a_column_a_row_or_the_whole() {
        let among_features = |row, column| if column == 1.0 { 1.7e9 + row } else { row };
        assert!(!passes(&[50, 3], among_features));
        assert!(!passes(&[1, 50, 3], among_features));
        assert!(!passes(&[1, 4], |_, column| 1.7e9 + column));
        assert!(!passes(&[9, 4], |day, second| 1.7e9
            + 86400.0 * day
            + second));
        assert!(!passes(&[8, 4], |row, column| 1.0 + 1e-9 * (row + column)));
    }

    #[test]
    fn ordinary_numbers_pass() {
        assert!(passes(&[50, 3], |row, column| 0.1 * row - column));
        assert!(passes(&[50, 3], |row, column| [0.1, 1.7e9 + 1.0, row]
            [column as usize]));
        assert!(passes(&[1, 3], |_, column| [0.1, 1.7e9 + 1.0, 3.0]
            [column as usize]));
        assert!(passes(&[50, 1], |day, _| 1.7e9 + 86401.0 * day));
        assert!(passes(&[2, 9], |row, column| 0.1 * column + 1e-9 * row));
        assert!(passes(&[50, 1], |row, _| (0.1 + row) - row));
        assert!(passes(&[4, 4], |row, _| [f64::NAN, 1e300, 0.1, 0.2][row as usize]));
    }
}
