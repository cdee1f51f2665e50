//! Exact x86 kernels for qlower, chosen at run time. On other CPUs the list is empty.
//!
//! ```
//! use qkernels::{Quantizer, Rounding, Serial};
//!
//! let backend = backend_x86::available().into_iter().next().unwrap_or_else(qkernels::portable);
//! let quantizer = Quantizer::new(0.5, 10u8, 0..=255, Rounding::PyTorch);
//! let mut bytes = [0; 3];
//! backend.quantize(&quantizer, &[-1.0, 0.25, 0.75], &mut bytes, &mut Serial::default());
//! assert_eq!(bytes, [8, 10, 12]);
//! ```

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod avx_vnni;
#[cfg(target_arch = "x86_64")]
mod crossed_words;
#[cfg(target_arch = "x86_64")]
mod intrinsics;
#[cfg(target_arch = "x86_64")]
mod macros;
#[cfg(target_arch = "x86_64")]
mod saturating;
#[cfg(all(test, target_arch = "x86_64"))]
mod software;

use std::sync::Arc;

use qkernels::Backend;

/// The x86 backends that this CPU can run, fastest first.
pub fn available() -> Vec<Arc<dyn Backend>> {
    #[cfg(target_arch = "x86_64")]
    let backends = [
        avx512::Avx512::<true>::new().map(backend),
        avx_vnni::AvxVnni::new().map(backend),
        avx512::Avx512::<false>::new().map(backend),
        avx2::Avx2::new().map(backend),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let backends = [None];
    backends.into_iter().flatten().collect()
}

#[cfg(target_arch = "x86_64")]
fn backend(set: impl qkernels::tiled::InstructionSet) -> Arc<dyn Backend> {
    // SAFETY: this crate's vectors have the lanes that they state, and the steps of its products depend on
    // their depth alone.
    unsafe { qkernels::tiled::backend(set) }
}
