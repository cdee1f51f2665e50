//! The caller's pointers as references. Each function is safe where its pointer is NULL, or valid as the header says.

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

use crate::error::Result;

/// A pointer from which a slice of `count` items can be made, if it is valid at all.
fn checked<T>(name: &str, pointer: *const T, count: usize) -> Result<NonNull<T>> {
    let problem = match NonNull::new(pointer.cast_mut()) {
        _ if count == 0 => return Ok(NonNull::dangling()),
        None => "is NULL",
        Some(_) if !pointer.is_aligned() => "is not aligned for its type",
        Some(_) if count > isize::MAX as usize / size_of::<T>() => {
            "is said to be larger than any memory"
        }
        Some(pointer) => return Ok(pointer),
    };
    Err(format!("`{name}` {problem}").into())
}

pub(crate) unsafe fn many<'a, T>(name: &str, pointer: *const T, count: usize) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { NonNull::slice_from_raw_parts(checked(name, pointer, count)?, count).as_ref() })
}

pub(crate) unsafe fn many_mut<'a, T>(
    name: &str,
    pointer: *mut T,
    count: usize,
) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { NonNull::slice_from_raw_parts(checked(name, pointer, count)?, count).as_mut() })
}

pub(crate) unsafe fn one<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    Ok(unsafe { checked(name, pointer, 1)?.as_ref() })
}

pub(crate) unsafe fn one_mut<'a, T>(name: &str, pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    Ok(unsafe { checked(name, pointer, 1)?.as_mut() })
}

pub(crate) unsafe fn bytes_of_text<'a>(name: &str, pointer: *const c_char) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(checked(name, pointer, 1)?.as_ptr()) }.to_bytes())
}

pub(crate) unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { bytes_of_text(name, pointer) }?;
    Ok(str::from_utf8(bytes).map_err(|_| format!("`{name}` is not UTF-8"))?)
}

/// Gives the caller what `make` makes, or NULL if that fails.
pub(crate) unsafe fn hand_over<T>(
    name: &str,
    place: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let place = checked(name, place, 1)?;
    // SAFETY: the caller's promise.
    unsafe { place.write(std::ptr::null_mut()) };
    let made = Box::into_raw(Box::new(make()?));
    // SAFETY: likewise.
    unsafe { place.write(made) };
    Ok(())
}

/// Ends what [`hand_over`] gave.
pub(crate) unsafe fn take_back<T>(pointer: *mut T) {
    if !pointer.is_null() {
        _ = crate::error::call(|| {
            // SAFETY: the caller's promise.
            drop(unsafe { Box::from_raw(pointer) });
            Ok(())
        });
    }
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}
