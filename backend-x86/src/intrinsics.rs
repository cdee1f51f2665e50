//! The CPU's own instructions, for the backends beyond AVX2. Tests compile those a second time on `software`'s.

use std::arch::asm;
pub(crate) use std::arch::x86_64::*;
use std::sync::LazyLock;

/// Proof that the CPU has AVX-VNNI.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HasAvxVnni(());

impl HasAvxVnni {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("avxvnni"))
            .then_some(Self(()))
    }

    #[inline(always)]
    pub(crate) fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,avxvnni")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where the CPU has those features.
        unsafe { enabled(body) }
    }
}

/// Proof that the CPU has AVX-512, and VNNI if that is asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HasAvx512<const VNNI: bool>(());

impl<const VNNI: bool> HasAvx512<VNNI> {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni")))
        .then_some(Self(()))
    }

    /// AMD's cores add on two more ports than they multiply on. Intel's do both on the same two.
    pub(crate) fn has_spare_adders(self) -> bool {
        // A virtual machine takes microseconds to answer.
        static IS_AMD: LazyLock<bool> = LazyLock::new(|| __cpuid(0).ecx.to_le_bytes() == *b"cAMD");
        *IS_AMD
    }

    pub(crate) fn without_vnni(self) -> HasAvx512<false> {
        HasAvx512(())
    }

    #[inline(always)]
    pub(crate) fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn without<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where the CPU has those features.
        unsafe { if VNNI { with_vnni(body) } else { without(body) } }
    }
}

// Unless it tunes for one CPU, the compiler turns `vpdpwssd` back into a multiply and an add, which
// halves the rate of Winograd's products. These two take the place of the standard library's.

#[inline]
#[target_feature(enable = "avx2,avxvnni")]
pub(crate) fn _mm256_dpwssd_avx_epi32(mut sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: it touches only these registers. The prefix asks for AVX-VNNI's encoding, not AVX-512's.
    unsafe {
        asm!("{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
pub(crate) fn _mm512_dpwssd_epi32(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

/// Hides where `vector` came from. Left alone, the compiler merges shuffles into slower ones.
#[inline]
#[target_feature(enable = "avx512f")]
pub(crate) fn opaque(mut vector: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe {
        asm!("/* {} */", inout(zmm_reg) vector, options(pure, nomem, nostack, preserves_flags));
    }
    vector
}
