//! The CPU's own instructions, for the VNNI backends. Tests compile those a second time on `software`'s.

pub(crate) use std::arch::x86_64::*;

use pulp::core_arch::x86::Avx512vnni;
use pulp::x86::V4;

/// Proof that the CPU has AVX-VNNI, for which `pulp` has no token.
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

/// Proof that the CPU has AVX-512 with VNNI.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HasAvx512Vnni(V4, Avx512vnni);

impl HasAvx512Vnni {
    pub(crate) fn detect() -> Option<Self> {
        Some(Self(V4::try_new()?, Avx512vnni::try_new()?))
    }

    #[inline(always)]
    pub(crate) fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where the CPU has those features.
        unsafe { enabled(body) }
    }
}
