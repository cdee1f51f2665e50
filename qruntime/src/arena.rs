//! One block of memory for all of a run's intermediate values.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::{Error, Result};

/// Every buffer starts on a cache line.
const ALIGNMENT: usize = 64;

/// A buffer's size and the steps, both included, between which it holds a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

/// Gives each buffer an offset such that two alive at once never overlap. Also returns the total
/// size, which saturates. `buffers` are in the order of their first steps.
pub(crate) fn place(buffers: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut space = Space::default();
    let mut alive = BTreeMap::new();
    let mut offsets = Vec::with_capacity(buffers.len());
    for (index, buffer) in buffers.iter().enumerate() {
        while let Some(entry) = alive.first_entry()
            && matches!(*entry.key(), (last, _) if last < buffer.first)
        {
            space.release(entry.remove());
        }
        let bytes = buffer.bytes.checked_next_multiple_of(ALIGNMENT);
        let Some(range) = bytes.and_then(|bytes| space.take(bytes)) else {
            return (offsets, usize::MAX);
        };
        offsets.push(range.start);
        alive.insert((buffer.last, index), range);
    }
    (offsets, space.end)
}

/// The gaps below `end`, by position to join neighbours and by size to find the best fit.
#[derive(Default)]
struct Space {
    ends_by_start: BTreeMap<usize, usize>,
    starts_by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Space {
    fn take(&mut self, bytes: usize) -> Option<Range<usize>> {
        let best_fit = self.starts_by_size.range((bytes, 0)..).next();
        let at_the_end = || {
            let (&start, &end) = self.ends_by_start.last_key_value()?;
            (end == self.end).then_some(start)
        };
        let start = best_fit.map(|&(_, start)| start).or_else(at_the_end);
        let start = start.unwrap_or(self.end);
        let end = start.checked_add(bytes)?;
        if let Some(gap_end) = self.remove(start) {
            self.release(end..gap_end);
        }
        self.end = self.end.max(end);
        Some(start..end)
    }

    fn release(&mut self, Range { mut start, mut end }: Range<usize>) {
        if start >= end {
            return;
        }
        end = self.remove(end).unwrap_or(end);
        if let Some((&before, &touch)) = self.ends_by_start.range(..start).next_back()
            && touch == start
        {
            self.remove(before);
            start = before;
        }
        self.ends_by_start.insert(start, end);
        self.starts_by_size.insert((end - start, start));
    }

    fn remove(&mut self, start: usize) -> Option<usize> {
        let end = self.ends_by_start.remove(&start)?;
        self.starts_by_size.remove(&(end - start, start));
        Some(end)
    }
}

/// Aligned memory that grows to the largest plan it has served.
#[derive(Default)]
pub(crate) struct Arena(Vec<u8>);

impl Arena {
    pub fn holding(bytes: &[u8]) -> Self {
        let mut arena = Self(vec![0; bytes.len() + ALIGNMENT]);
        arena.bytes()[..bytes.len()].copy_from_slice(bytes);
        arena
    }

    /// Makes room for `bytes`. What was there is lost.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        let padded = bytes.saturating_add(ALIGNMENT);
        if self.0.len() < padded {
            self.0 = Vec::new();
            self.0 = zeroed(padded)?;
        }
        Ok(())
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let skip = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        self.0.get_mut(skip..).unwrap_or_default()
    }

    /// The first `len` bytes, for which there must be room.
    pub fn start(&self, len: usize) -> &[u8] {
        let skip = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        &self.0.get(skip..).unwrap_or_default()[..len]
    }
}

/// `len` zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory {
        bytes: len.saturating_mul(size_of::<T>()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_room_for_two() {
        let link = |step| Lifetime {
            bytes: 100,
            first: step,
            last: step + 1,
        };
        let (_, total) = place(&(0..50).map(link).collect::<Vec<_>>());
        assert_eq!(total, 256);
    }

    #[test]
    fn buffers_alive_together_never_overlap() {
        let scatter = |index: usize, modulus| (index * 2_654_435_761 / 97) % modulus;
        let buffers: Vec<_> = (0..400)
            .map(|index| Lifetime {
                bytes: scatter(index, 9) * scatter(index + 7, 200),
                first: index / 2,
                last: index / 2 + scatter(index, 13),
            })
            .collect();
        let (offsets, total) = place(&buffers);
        for (index, (a, &at)) in buffers.iter().zip(&offsets).enumerate() {
            assert!(at % ALIGNMENT == 0 && at + a.bytes <= total);
            for (b, &bt) in buffers[..index].iter().zip(&offsets) {
                let overlap = at.max(bt) < (at + a.bytes).min(bt + b.bytes);
                assert!(b.last < a.first || !overlap);
            }
        }
    }
}
