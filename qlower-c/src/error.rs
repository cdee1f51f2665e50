//! How a call ends, and the wall that no panic passes.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use qlower::Interface;

use crate::pointers::c_string;

/// How a call ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum qlower_status {
    /// It succeeded.
    QLOWER_OK = 0,
    /// A pointer, an option, an input or an image was refused, or needs more memory than there is.
    QLOWER_REFUSED = 1,
    /// The model's file is missing, damaged, of another kind, or beyond a limit.
    QLOWER_BAD_FILE = 2,
    /// An output does not fit its buffer. No buffer was written, and each output has the shape and size that it needs.
    QLOWER_SMALL_BUFFER = 3,
    /// A fault in qlower. Free any state that the call was given.
    QLOWER_INTERNAL = 4,
}

pub(crate) struct Failure(pub qlower_status, pub String);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self(qlower_status::QLOWER_REFUSED, message)
    }
}

impl From<qlower::Error> for Failure {
    fn from(error: qlower::Error) -> Self {
        match error {
            qlower::Error::File(_) => Self(qlower_status::QLOWER_BAD_FILE, error.to_string()),
            _ => error.to_string().into(),
        }
    }
}

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
}

/// The message of the last call that failed on this thread, or an empty one. It lasts until the next fails there.
#[unsafe(no_mangle)]
pub extern "C" fn qlower_last_error() -> *const c_char {
    // A thread that is ending may have lost its own.
    LAST.try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

fn record(Failure(status, message): Failure) -> qlower_status {
    _ = LAST.try_with(|last| last.replace(c_string(&message)));
    status
}

fn fault(cause: &str) -> Failure {
    Failure(
        qlower_status::QLOWER_INTERNAL,
        format!("a fault in qlower, which you can report: {cause}"),
    )
}

/// Runs the body of a function of the API.
pub(crate) fn call(body: impl FnOnce() -> Result<()>) -> qlower_status {
    let interface = if cfg!(target_arch = "wasm32") {
        // There a panic is a trap, after which JavaScript asks for the message.
        static HOOK: std::sync::Once = std::sync::Once::new();
        HOOK.call_once(|| {
            std::panic::set_hook(Box::new(|panic| _ = record(fault(&panic.to_string()))))
        });
        Interface::JavaScript
    } else {
        Interface::C
    };
    match catch_unwind(AssertUnwindSafe(|| interface.scope(body))) {
        Ok(outcome) => outcome.map_or_else(record, |()| qlower_status::QLOWER_OK),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str);
            record(fault(
                cause
                    .or(panic.downcast_ref::<&str>().copied())
                    .unwrap_or_default(),
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message_on_its_own_thread() {
        let last = || LAST.with_borrow(|last| last.to_string_lossy().into_owned());
        assert_eq!(
            call(|| panic!("index\0 {}", std::hint::black_box(7))),
            qlower_status::QLOWER_INTERNAL
        );
        assert!(last().ends_with("report: index\u{fffd} 7"), "{}", last());
        assert_eq!(std::thread::spawn(last).join().unwrap(), "");
    }
}
