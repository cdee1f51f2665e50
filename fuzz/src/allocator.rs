//! Aborts when far more memory is asked for than the limits allow, even if it is never touched.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CAP: usize = 256 << 20;

struct Capped(AtomicUsize);

#[global_allocator]
static ALLOCATOR: Capped = Capped(AtomicUsize::new(0));

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let live = self.0.fetch_add(layout.size(), Relaxed) + layout.size();
        if live > CAP {
            // The report needs memory too.
            self.0.store(CAP / 4, Relaxed);
            eprintln!(
                "{live} bytes were asked for\n{}",
                Backtrace::force_capture()
            );
            std::process::abort();
        }
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's duties are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
