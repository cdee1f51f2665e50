//! The VNNI backends' own source files, compiled a second time on software instructions.
//!
//! So every machine tests them. AVX-VNNI takes the instructions that it shares with AVX2 from the CPU.

// The real intrinsics are unsafe to call, and these are not.
#![allow(unused_unsafe, clippy::duplicate_mod)]

#[path = "../avx512_vnni.rs"]
mod avx512_vnni;
#[cfg(target_arch = "x86_64")]
#[path = "../avx_vnni.rs"]
mod avx_vnni;
mod intrinsics;
#[cfg(target_arch = "x86_64")]
mod like_avx2;

qkernels::conformance_tests!(
    vnni,
    [
        avx512_vnni::Avx512Vnni::new().map(crate::backend),
        #[cfg(target_arch = "x86_64")]
        avx_vnni::AvxVnni::new().map(crate::backend),
    ]
    .map(|backend| backend.expect("AVX-VNNI in software needs AVX2")),
    |_| &["bytes", "depthwise bytes", "sliding bytes"]
);
