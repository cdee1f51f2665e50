//! Reads of whole panels from an input whose channels are no multiple of a panel.

/// An input that can be read a little past its end.
#[derive(Clone, Copy)]
pub(super) struct Overhang<'a> {
    input: &'a [u8],
    /// A copy of the input from `tail_start` on, and some more bytes.
    tail: &'a [u8],
    tail_start: usize,
}

impl<'a> Overhang<'a> {
    /// For reads of at most half the length of `tail`.
    pub(super) fn new(input: &'a [u8], tail: &'a mut [u8]) -> Self {
        let tail_start = input.len().saturating_sub(tail.len() / 2);
        tail[..input.len() - tail_start].copy_from_slice(&input[tail_start..]);
        Self {
            input,
            tail,
            tail_start,
        }
    }

    /// `len` bytes from `offset` on. Those past the input's end are unspecified.
    #[inline(always)]
    pub(super) fn read(self, offset: usize, len: usize) -> &'a [u8] {
        match self.input.get(offset..offset + len) {
            Some(bytes) => bytes,
            None => &self.tail[offset - self.tail_start..][..len],
        }
    }
}
