//! Slices that touch a page which may not be read or written, so that any access past them ends the process.

use std::ops::{Deref, DerefMut};
use std::ptr;

use bytemuck::Pod;
use region::{Allocation, Protection};

use super::trial::Side;

/// Values in open pages, between two closed ones.
pub(super) struct Guarded<T> {
    values: *mut [T],
    _pages: Allocation,
}

impl<T: Pod> Guarded<T> {
    pub(super) fn new(values: &[T], side: Side) -> Self {
        // A multiple of every system's page size.
        const GUARD: usize = 64 << 10;
        let open = size_of_val(values).max(1).next_multiple_of(GUARD);
        let mut pages =
            region::alloc(open + 2 * GUARD, Protection::NONE).expect("memory for guard pages");
        let first = pages.as_mut_ptr::<T>().wrapping_byte_add(GUARD);
        // SAFETY: these pages are inside the allocation, which nothing else uses.
        unsafe { region::protect(first, open, Protection::READ_WRITE) }
            .expect("memory between guard pages");
        let start = match side {
            Side::Start => first,
            Side::End => first.wrapping_byte_add(open - size_of_val(values)),
        };
        let mut guarded = Self {
            values: ptr::slice_from_raw_parts_mut(start, values.len()),
            _pages: pages,
        };
        guarded.copy_from_slice(values);
        guarded
    }
}

impl<T> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: they are aligned, valid with any bits, and lie in the open pages, which `self` owns.
        unsafe { &*self.values }
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.values }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_byte_next_to_the_guarded_side_cannot_be_read() {
        for (side, expected) in [
            (Side::Start, [false, true, true, true]),
            (Side::End, [true, true, true, false]),
        ] {
            let bytes = Guarded::new(&[7u8; 100], side);
            let page = |index| region::query(bytes.as_ptr().wrapping_offset(index)).unwrap();
            assert_eq!(
                [-1, 0, 99, 100].map(|index| page(index).is_readable()),
                expected,
                "{side:?}"
            );
        }
    }
}
