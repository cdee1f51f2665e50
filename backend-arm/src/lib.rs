//! Exact kernels for 64-bit Arm, chosen at run time. On other CPUs the list is empty.
//!
//! ```
//! use qkernels::{Quantizer, Rounding, Serial};
//!
//! let backend = backend_arm::available().into_iter().next().unwrap_or_else(qkernels::portable);
//! let quantizer = Quantizer::new(0.5, 10u8, 0..=255, Rounding::PyTorch);
//! let mut bytes = [0; 3];
//! backend.quantize(&quantizer, &[-1.0, 0.25, 0.75], &mut bytes, &mut Serial::default());
//! assert_eq!(bytes, [8, 10, 12]);
//! ```
//!
//! The cost constants come from counting instructions, for a core that starts two vector
//! instructions a cycle, of which one may be a widening multiply.

#[cfg(dotprod)]
#[cfg_attr(not(i8mm), expect(dead_code))]
#[rustfmt::skip]
mod bindings;
#[cfg(neon)]
mod bounds;
#[cfg(neon)]
mod byte_pairs;
#[cfg(dotprod)]
mod dotprod;
#[cfg(i8mm)]
mod i8mm;
#[cfg(neon)]
mod neon;
#[cfg(neon)]
mod staged;
#[cfg(neon)]
mod vector;
#[cfg(neon)]
mod words;

use std::sync::Arc;

use qkernels::Backend;

/// The Arm backends that this build has and this CPU can run, fastest first.
pub fn available() -> Vec<Arc<dyn Backend>> {
    let backends: [Option<_>; _] = [
        #[cfg(i8mm)]
        i8mm::I8mm::detect().map(backend),
        #[cfg(dotprod)]
        dotprod::DotProd::detect().map(backend),
        #[cfg(neon)]
        Some(backend(neon::Baseline)),
    ];
    backends.into_iter().flatten().collect()
}

/// The backends that are missing from this Arm build because its C compiler could not compile them.
pub fn not_built() -> &'static [&'static str] {
    &[
        #[cfg(all(neon, not(i8mm)))]
        "neon-i8mm",
        #[cfg(all(neon, not(dotprod)))]
        "neon-dotprod",
    ]
}

#[cfg(neon)]
fn backend<E>(extensions: E) -> Arc<dyn Backend>
where
    vector::Neon<E>: qkernels::tiled::InstructionSet,
{
    // SAFETY: the vectors have four lanes, and the steps of a product depend on its depth alone.
    unsafe { qkernels::tiled::backend(vector::Neon(extensions)) }
}
