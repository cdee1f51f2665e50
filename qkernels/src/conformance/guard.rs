//! Slices that touch a page which may not be read or written, so that any access past them ends the process.

use bytemuck::Pod;

/// The end of a slice that touches the guard page.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Start,
    End,
}

/// Values in ordinary memory, or against a guard page.
pub(super) enum Placed<T> {
    Anywhere(Vec<T>),
    #[cfg(unix)]
    Guarded(unix::Pages),
}

impl<T: Pod> Placed<T> {
    pub(super) fn new(values: Vec<T>, side: Option<Side>) -> Self {
        match side {
            #[cfg(unix)]
            Some(side) => Self::Guarded(unix::Pages::new(bytemuck::cast_slice(&values), side)),
            _ => Self::Anywhere(values),
        }
    }
}

impl<T: Pod> std::ops::Deref for Placed<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Anywhere(values) => values,
            #[cfg(unix)]
            Self::Guarded(pages) => bytemuck::cast_slice(pages.bytes()),
        }
    }
}

impl<T: Pod> std::ops::DerefMut for Placed<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Anywhere(values) => values,
            #[cfg(unix)]
            Self::Guarded(pages) => bytemuck::cast_slice_mut(pages.bytes_mut()),
        }
    }
}

#[cfg(unix)]
mod unix {
    use std::{ptr, slice};

    use libc::{MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};

    use super::Side;

    /// A multiple of every system's page size.
    const GUARD: usize = 64 << 10;

    /// A mapping whose first and last `GUARD` bytes are closed, with some bytes in between.
    pub(in crate::conformance) struct Pages {
        mapping: *mut libc::c_void,
        size: usize,
        start: *mut u8,
        len: usize,
    }

    impl Pages {
        pub(super) fn new(bytes: &[u8], side: Side) -> Self {
            let (len, open) = (bytes.len(), bytes.len().max(1).next_multiple_of(GUARD));
            let size = open + 2 * GUARD;
            // SAFETY: a new anonymous mapping overlaps nothing.
            let mapping = unsafe {
                libc::mmap(
                    ptr::null_mut(),
                    size,
                    PROT_NONE,
                    MAP_PRIVATE | MAP_ANON,
                    -1,
                    0,
                )
            };
            assert_ne!(mapping, MAP_FAILED, "no memory for guard pages");
            let first = mapping.wrapping_byte_add(GUARD);
            // SAFETY: these pages are inside that mapping.
            let opened = unsafe { libc::mprotect(first, open, PROT_READ | PROT_WRITE) };
            assert_eq!(opened, 0, "no memory between guard pages");
            let skipped = match side {
                Side::Start => 0,
                Side::End => open - len,
            };
            let start = first.wrapping_byte_add(skipped).cast();
            let mut pages = Self {
                mapping,
                size,
                start,
                len,
            };
            pages.bytes_mut().copy_from_slice(bytes);
            pages
        }

        pub(super) fn bytes(&self) -> &[u8] {
            // SAFETY: they lie in the open pages, which `self` owns.
            unsafe { slice::from_raw_parts(self.start, self.len) }
        }

        pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
            // SAFETY: as in `bytes`.
            unsafe { slice::from_raw_parts_mut(self.start, self.len) }
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            // SAFETY: the mapping is this value's, and no borrow of it is left.
            unsafe { libc::munmap(self.mapping, self.size) };
        }
    }

    #[test]
    fn the_byte_next_to_the_guarded_side_cannot_be_read() {
        use std::os::fd::AsRawFd;

        let (_reader, writer) = std::io::pipe().unwrap();
        // SAFETY: the system reads the byte, and answers a closed page with an error.
        let readable =
            |byte: *const u8| unsafe { libc::write(writer.as_raw_fd(), byte.cast(), 1) == 1 };
        for (side, expected) in [
            (Side::Start, [false, true, true, true]),
            (Side::End, [true, true, true, false]),
        ] {
            let pages = Pages::new(&[7; 100], side);
            let around = [-1, 0, 99, 100].map(|index| readable(pages.start.wrapping_offset(index)));
            assert_eq!(around, expected, "{side:?}");
        }
    }
}
