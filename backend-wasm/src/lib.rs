//! Exact kernels for WebAssembly with SIMD128. For other targets, or without `-C target-feature=+simd128`, the list is empty.
//!
//! ```
//! use qkernels::{Quantizer, Rounding, Serial};
//!
//! let backend = backend_wasm::available().pop().unwrap_or_else(qkernels::portable);
//! let (halves, mut codes) = (Quantizer::new(0.5, 0u8, 0..=255, Rounding::Onnx), [0; 2]);
//! backend.quantize(&halves, &[1.25, 1.75], &mut codes, &mut Serial::default());
//! assert_eq!(codes, [2, 4]);
//! ```

#[cfg(target_feature = "simd128")]
mod simd128;

use std::sync::Arc;

use qkernels::Backend;

/// The backends of this build. An engine refuses a whole module whose instructions it lacks, so nothing is detected.
pub fn available() -> Vec<Arc<dyn Backend>> {
    vec![
        // SAFETY: the vectors have four lanes, and the products are the drivers' own.
        #[cfg(target_feature = "simd128")]
        unsafe {
            qkernels::tiled::backend(simd128::Simd128)
        },
    ]
}
