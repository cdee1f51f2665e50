//! State that a forked child must not inherit.

use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// A value that starts afresh in each process.
///
/// A forked child has its parent's memory but only one of its threads, so a lock may stay held for
/// ever and what it guards may be half written. The child neither touches nor drops that value.
pub(crate) struct PerProcess<T> {
    /// Always from `Box::into_raw`, and freed only by `drop`.
    current: AtomicPtr<Owned<T>>,
    /// Any thread may make the value, use it or drop it.
    shared: PhantomData<std::sync::Arc<T>>,
}

/// WebAssembly has no processes, and panics when asked for one.
fn process_id() -> u32 {
    if cfg!(target_family = "wasm") {
        0
    } else {
        std::process::id()
    }
}

struct Owned<T> {
    process: u32,
    value: T,
}

impl<T: Default> Owned<T> {
    fn leaked(process: u32) -> *mut Self {
        Box::into_raw(Box::new(Self {
            process,
            value: T::default(),
        }))
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self {
            current: AtomicPtr::new(Owned::leaked(process_id())),
            shared: PhantomData,
        }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        let process = process_id();
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: a pointer that was ever stored stays valid for as long as `self` is borrowed.
            let owned = unsafe { &*current };
            if owned.process == process {
                return &owned.value;
            }
            let fresh = Owned::leaked(process);
            if self
                .current
                .compare_exchange(current, fresh, AcqRel, Acquire)
                .is_err()
            {
                // SAFETY: another thread was first, so nobody else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// Leaves things as a forked child finds them.
    #[cfg(test)]
    pub fn pretend_to_fork(&mut self) {
        // SAFETY: the pointer is valid, and `&mut self` excludes every other reference.
        unsafe { (**self.current.get_mut()).process ^= 1 };
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and `&mut self` excludes every other reference.
        let owned = unsafe { Box::from_raw(*self.current.get_mut()) };
        if owned.process != process_id() {
            std::mem::forget(owned);
        }
    }
}
