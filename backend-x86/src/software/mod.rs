//! The source files of the backends beyond AVX2, compiled a second time on software instructions.
//!
//! So every machine tests them. They take the instructions that they share with AVX2 from the CPU.

// The real intrinsics are unsafe to call, and these are not.
#![allow(unused_unsafe, clippy::duplicate_mod)]

#[path = "../avx512.rs"]
mod avx512;
#[path = "../avx_vnni.rs"]
mod avx_vnni;
mod intrinsics;
mod like_avx2;

qkernels::conformance_tests!(
    beyond_avx2,
    [
        avx512::Avx512::<true>::new().map(crate::backend),
        avx_vnni::AvxVnni::new().map(crate::backend),
        avx512::Avx512::<false>::new().map(crate::backend),
    ]
    .map(|backend| backend.expect("these backends need AVX2, even in software")),
    |name| match name {
        "avx512" => &["split inputs", "split signed inputs", "split weights"],
        "avx512-vnni" => &[
            "bytes",
            "depthwise bytes",
            "int16 crossed",
            "int16 in halves",
            "sliding bytes"
        ],
        _ => &[
            "bytes",
            "depthwise bytes",
            "int16 in halves",
            "sliding bytes"
        ],
    }
);
