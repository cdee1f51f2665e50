//! Exact int8 kernels that give the same bits on every CPU.
