//! The thread's floating-point control register, which a host program may have changed.

use std::marker::PhantomData;

/// While it lives, this thread rounds to nearest, keeps denormals and traps nothing.
///
/// Audio hosts, game engines and libraries built with `-ffast-math` turn flush-to-zero on, which
/// would change results. Dropping the guard gives the host its setting back. Graph passes, files,
/// sessions and this crate's functions on slices hold one by themselves; a caller of a
/// [`Backend`](crate::Backend) or of an observer has to.
#[must_use = "the host's setting returns as soon as the guard is dropped"]
#[derive(Debug)]
pub struct FloatEnvironment {
    host: register::Bits,
    /// The register belongs to one thread, so the guard may not move to another.
    thread_bound: PhantomData<*const ()>,
}

impl FloatEnvironment {
    /// Switches this thread to the default arithmetic of IEEE 754.
    pub fn standard() -> Self {
        Self::with(register::STANDARD)
    }

    fn with(bits: register::Bits) -> Self {
        let host = register::read();
        register::write(bits);
        Self {
            host,
            thread_bound: PhantomData,
        }
    }
}

impl Drop for FloatEnvironment {
    fn drop(&mut self) {
        register::write(self.host);
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    /// MXCSR with every exception masked and nothing else set.
    pub const STANDARD: Bits = 0x1f80;
    #[cfg(test)]
    pub const FLUSH_AND_TRUNCATE: Bits = STANDARD | 0xe040;

    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: every x86-64 CPU has the instruction, and it writes only the four bytes of `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: Bits) {
        // SAFETY: `bits` is the default that Rust assumes, or what this thread had before.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;
    /// FPCR with no mode or trap set.
    pub const STANDARD: Bits = 0;
    #[cfg(test)]
    pub const FLUSH_AND_TRUNCATE: Bits = 0b111 << 22;

    pub fn read() -> Bits {
        let bits;
        // SAFETY: user code may read FPCR on every AArch64 CPU.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: Bits) {
        // SAFETY: `bits` is the default that Rust assumes, or what this thread had before.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Bits = u32;
    pub const STANDARD: Bits = 0;

    pub fn read() -> Bits {
        STANDARD
    }

    pub fn write(_: Bits) {}
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use super::*;
    use std::hint::black_box;

    fn half_of_smallest_normal() -> u32 {
        black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits()
    }

    #[test]
    fn guard_keeps_denormals_and_restores_the_host() {
        let _host = FloatEnvironment::with(register::FLUSH_AND_TRUNCATE);
        assert_eq!(half_of_smallest_normal(), 0);
        {
            let _guard = FloatEnvironment::standard();
            assert_eq!(half_of_smallest_normal(), 1 << 22);
        }
        assert_eq!(half_of_smallest_normal(), 0);
    }
}
