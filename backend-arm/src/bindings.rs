//! Written by `cargo xtask codegen` from `c/kernels.h`. Do not edit.

unsafe extern "C" {
    pub fn qlower_dotprod_multiply_signed(
        inputs: *const i8,
        stride: usize,
        rows: usize,
        panel: *const i8,
        steps: usize,
        sums: *mut i32,
    );
    pub fn qlower_dotprod_multiply_unsigned(
        inputs: *const u8,
        stride: usize,
        rows: usize,
        panel: *const i8,
        steps: usize,
        sums: *mut i32,
    );
    pub fn qlower_dotprod_sum_taps(
        inputs: *const i8,
        offsets: *const usize,
        pitch: usize,
        weights: *const i8,
        taps: usize,
        sums: *mut i32,
        pixels: usize,
    );
    pub fn qlower_i8mm_multiply(
        inputs: *const u8,
        pairs: usize,
        panel: *const i8,
        steps: usize,
        sums: *mut i32,
    );
}
