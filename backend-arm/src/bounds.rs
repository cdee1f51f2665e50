//! The checks that stand before micro-kernels, which have no time for any.

use qkernels::tiled::Band;

use crate::vector::Lanes;

/// The start of `band`. Panics unless each row has `bytes` bytes, and a place in `sums`.
pub(crate) fn checked_rows(band: Band<'_>, bytes: usize, sums: &[Lanes]) -> *const u8 {
    let fits =
        |last: usize| last.saturating_mul(band.stride).saturating_add(bytes) <= band.bytes.len();
    assert!(band.rows <= sums.len() && band.rows.checked_sub(1).is_none_or(fits));
    band.bytes.as_ptr()
}

/// Panics unless each tap has weights, and an input for each of `sums`.
pub(crate) fn check_taps(
    inputs: &[Lanes],
    offsets: &[usize],
    stride: usize,
    weights: &[Lanes],
    sums: &[Lanes],
) {
    let starts = inputs
        .len()
        .saturating_sub(sums.len().saturating_sub(1).saturating_mul(stride));
    assert!(offsets.len() == weights.len() && offsets.iter().all(|&offset| offset < starts));
}
