//! WebAssembly cannot close a page. So there a slice lies between known bytes, which shows a write past it, though no read.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::trial::Side;

const MARGIN: usize = 64;
const KNOWN: u8 = 0xa5;

pub(super) struct Guarded<T: Pod>(Vec<T>);

impl<T: Pod> Guarded<T> {
    pub(super) fn new(values: &[T], _: Side) -> Self {
        let mut margin = [T::zeroed(); MARGIN];
        bytemuck::cast_slice_mut(&mut margin).fill(KNOWN);
        Self([&margin, values, &margin].concat())
    }
}

impl<T: Pod> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0[MARGIN..self.0.len() - MARGIN]
    }
}

impl<T: Pod> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let end = self.0.len() - MARGIN;
        &mut self.0[MARGIN..end]
    }
}

impl<T: Pod> Drop for Guarded<T> {
    fn drop(&mut self) {
        let margins = [&self.0[..MARGIN], &self.0[self.0.len() - MARGIN..]];
        let mut bytes = margins.into_iter().flat_map(bytemuck::cast_slice::<T, u8>);
        assert!(
            bytes.all(|&byte| byte == KNOWN),
            "a kernel wrote outside its slice"
        );
    }
}
