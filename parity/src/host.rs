//! A host program that has changed the arithmetic of its thread, as audio hosts and games do.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;
use std::hint::black_box;

use anyhow::{Result, ensure};

/// Runs `work` on a thread that flushes denormals to zero and rounds towards zero.
/// That setting must be in force both before and after it.
pub fn with_flush_to_zero<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    let host = || {
        #[cfg(not(target_family = "wasm"))]
        // SAFETY: it changes only the arithmetic of this thread, which ends with `work`.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("ldmxcsr [{}]", in(reg) &0xffc0u32);
            #[cfg(target_arch = "aarch64")]
            asm!("msr fpcr, {}", in(reg) 0b111u64 << 22);
        }
        ensure!(flushes(), "this CPU did not turn flush-to-zero on");
        let result = work();
        ensure!(flushes(), "the host did not get its flush-to-zero back");
        Ok(result)
    };
    std::thread::scope(|scope| scope.spawn(host).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn flushes() -> bool {
    black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits() == 0
}
