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

use qkernels::conformance_tests;

use crate::backend;

const KERNELS: [&str; 12] = [
    "bytes",
    "depthwise bytes",
    "depthwise float",
    "depthwise int16",
    "int16 planes",
    "depthwise words",
    "float",
    "int16",
    "reference",
    "sliding bytes",
    "winograd",
    "words",
];

conformance_tests!(
    avx512_vnni_in_software,
    avx512_vnni::Avx512Vnni::new().map(backend),
    KERNELS
);
#[cfg(target_arch = "x86_64")]
conformance_tests!(
    avx_vnni_in_software,
    avx_vnni::AvxVnni::new().map(backend),
    KERNELS
);
