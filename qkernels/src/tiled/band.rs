//! Rows of inputs to a matrix product, read four bytes (one *step*) at a time.

use std::marker::PhantomData;
use std::ops::Range;

/// Rows of inputs.
#[derive(Clone, Copy, Debug)]
pub struct Band<'a> {
    /// The rows, one after the other.
    pub bytes: &'a [u8],
    /// The distance between rows.
    pub stride: usize,
    /// The number of rows.
    pub rows: usize,
}

impl<'a> Band<'a> {
    /// A cursor at the start of `rows`. Panics unless they have `steps` steps each.
    #[inline(always)]
    pub fn cursor(&self, rows: Range<usize>, steps: usize) -> Cursor<'a> {
        let end = rows
            .end
            .wrapping_sub(1)
            .saturating_mul(self.stride)
            .saturating_add(steps.saturating_mul(4));
        assert!(rows.start < rows.end && end <= self.bytes.len());
        Cursor {
            first: self.bytes.as_ptr().wrapping_add(rows.start * self.stride),
            stride: self.stride,
            borrow: PhantomData,
        }
    }
}

/// A place in some rows of a [`Band`]. Inner loops have no time to check bounds.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    first: *const u8,
    stride: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl Cursor<'_> {
    /// The step that lies `row` rows and `step` steps from here.
    ///
    /// # Safety
    /// It must be among those that the cursor was made for.
    #[inline(always)]
    pub unsafe fn read(&self, row: usize, step: usize) -> i32 {
        // SAFETY: `Band::cursor` checked the last of them.
        unsafe {
            self.first
                .add(row * self.stride + 4 * step)
                .cast::<i32>()
                .read_unaligned()
        }
    }

    /// Moves along the rows.
    #[inline(always)]
    pub fn advance(&mut self, steps: usize) {
        self.first = self.first.wrapping_add(4 * steps);
    }

    /// The same place, `rows` rows further down.
    #[inline(always)]
    pub fn down(self, rows: usize) -> Self {
        Self {
            first: self.first.wrapping_add(rows * self.stride),
            ..self
        }
    }
}
