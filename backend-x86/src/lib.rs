//! Exact x86 kernels for qlower.
