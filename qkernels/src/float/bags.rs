//! Sums of rows that are picked from a quantized table.

use std::ops::AddAssign;

use crate::Dequantizer;

/// Some rows of a table, each with a grid of its own.
#[derive(Clone, Copy, Debug)]
pub struct Bag<'a> {
    /// All rows, each as long as the sums.
    pub table: &'a [u8],
    /// The bits to invert in each byte.
    pub flip: u8,
    /// One for each row of the table.
    pub grids: &'a [Dequantizer],
    /// Those that are picked, in order.
    pub rows: &'a [usize],
    /// An f32 factor for each of those, or none.
    pub weights: &'a [f32],
}

/// What rows are added to.
#[derive(Debug)]
pub enum Sums<'a> {
    /// As a scatter adds.
    Single(&'a mut [f32]),
    /// As a reduction does.
    Double(&'a mut [f64]),
}

impl Bag<'_> {
    /// Adds the rows' real values one after the other, and tells `prefetch` what it will read soon.
    ///
    /// # Panics
    /// If a row is not in the table.
    #[inline(always)]
    pub fn add_to(&self, sums: Sums<'_>, prefetch: impl Fn(*const u8)) {
        match sums {
            Sums::Single(sums) => self.add(sums, prefetch),
            Sums::Double(sums) => self.add(sums, prefetch),
        }
    }

    #[inline(always)]
    fn add<T: AddAssign + From<f32>>(&self, sums: &mut [T], prefetch: impl Fn(*const u8)) {
        const AHEAD: usize = 8;
        let (width, flip) = (sums.len(), self.flip);
        for at in 0..self.rows.len() + AHEAD {
            if let Some(&row) = self.rows.get(at) {
                prefetch((&raw const self.grids[row]).cast());
                for byte in (0..width.min(512)).step_by(64).chain(width.checked_sub(1)) {
                    prefetch(&raw const self.table[row * width + byte]);
                }
            }
            let Some(at) = at.checked_sub(AHEAD) else {
                continue;
            };
            let (row, weight) = (self.rows[at], self.weights.get(at).copied().unwrap_or(1.0));
            let grid = self.grids[row];
            for (sum, byte) in sums.iter_mut().zip(&self.table[row * width..][..width]) {
                *sum += (grid.dequantize(byte ^ flip) * weight).into();
            }
        }
    }
}
