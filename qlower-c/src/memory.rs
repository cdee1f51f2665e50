//! Memory that the caller frees without knowing its size.

use std::alloc::{Layout, alloc, dealloc};
use std::ffi::c_void;

/// The alignment, and the room before each allocation that holds its layout.
const HEADER: usize = 16;

/// Memory for any tensor, as the library allocates it for outputs, or NULL if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn qlower_alloc(size: usize) -> *mut c_void {
    let Ok(layout) = Layout::from_size_align(size.saturating_add(HEADER), HEADER) else {
        return std::ptr::null_mut();
    };
    // SAFETY: the layout is not empty, and starts with aligned room for itself.
    unsafe {
        let start = alloc(layout);
        if start.is_null() {
            return start.cast();
        }
        start.cast::<Layout>().write(layout);
        start.add(HEADER).cast()
    }
}

/// Frees the `data` that the library allocated for an output, or what qlower_alloc() gave. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qlower_free(data: *mut c_void) {
    if !data.is_null() {
        // SAFETY: `qlower_alloc` left the layout there.
        unsafe {
            let start = data.byte_sub(HEADER);
            dealloc(start.cast(), start.cast::<Layout>().read());
        }
    }
}
