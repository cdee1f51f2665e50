//! Exact x86 kernels for qlower.

use std::sync::Arc;

use qkernels::Backend;

/// The x86 backends that this CPU can run, fastest first.
pub fn available() -> Vec<Arc<dyn Backend>> {
    Vec::new()
}
