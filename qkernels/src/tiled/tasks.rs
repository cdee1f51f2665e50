//! Splits a kernel's work into tasks, and hands them to threads.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Scratch, Workers};

/// Runs each of `count` tasks once.
///
/// A thread starts on its own stretch, which holds what it wrote in the layer before, and then helps the others.
pub(super) fn run(
    workers: &mut dyn Workers,
    count: usize,
    task: &(dyn Fn(usize, &mut Scratch) + Sync),
) {
    #[derive(Default)]
    #[repr(align(64))]
    struct Taken(AtomicUsize);

    if count == 1 {
        let once = Taken::default();
        return workers.keep(&|_, scratch| {
            if once.0.fetch_add(1, Ordering::Relaxed) == 0 {
                task(0, scratch);
            }
        });
    }
    let taken: [Taken; 16] = Default::default();
    let stretches = workers.threads().clamp(1, taken.len());
    workers.broadcast(&|worker, scratch| {
        for stretch in (0..stretches).map(|turn| (worker + turn) % stretches) {
            let tasks = part(count, stretches, stretch);
            loop {
                let next = tasks.start + taken[stretch].0.fetch_add(1, Ordering::Relaxed);
                if next >= tasks.end {
                    break;
                }
                task(next, scratch);
            }
        }
    });
}

/// Part `index` of `0..len`, cut into `parts` near-equal ones.
pub(super) fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let bound = |index: usize| index * (len / parts) + index.min(len % parts);
    bound(index)..bound(index + 1)
}

type ChunkTask<'a, T> = dyn Fn(Range<usize>, &mut [T], &mut Scratch) + Sync + 'a;

/// Runs `task` on each run of `size` elements of `output`, with the run's range.
pub(super) fn run_on_chunks<T: Send>(
    workers: &mut dyn Workers,
    output: &mut [T],
    size: usize,
    task: &ChunkTask<'_, T>,
) {
    let len = output.len();
    let output = Shared::new(output);
    run(workers, len.div_ceil(size), &|index, scratch| {
        let range = index * size..len.min((index + 1) * size);
        // SAFETY: each task runs once, and no two have an element in common.
        task(
            range.clone(),
            unsafe { output.slice(range.start, range.len()) },
            scratch,
        );
    });
}

/// A matrix product cut into tasks: bands of rows, times ranges of panels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Partition {
    rows: usize,
    tile: usize,
    bands: usize,
    panels: usize,
    panel_parts: usize,
}

impl Partition {
    /// Bands of whole tiles, of about `band_rows` rows at most.
    pub(super) fn new(
        rows: usize,
        band_rows: usize,
        tile: usize,
        panels: usize,
        threads: usize,
    ) -> Self {
        let tiles = (rows / tile).max(1);
        let mut bands = rows.div_ceil(band_rows.max(tile)).clamp(1, tiles);
        let mut panel_parts = 1;
        if threads > 1 {
            // Threads that share a band each prepare its rows, and threads that share a panel each read
            // its weights. Panels are split only where the weights are the larger.
            if bands < threads && rows < 8 * panels {
                panel_parts = threads.div_ceil(bands).min(panels);
            } else {
                bands = bands.next_multiple_of(threads).min(tiles);
            }
        }
        Self {
            rows,
            tile,
            bands,
            panels,
            panel_parts,
        }
    }

    pub(super) fn tasks(&self) -> usize {
        if self.rows == 0 {
            0
        } else {
            self.bands * self.panel_parts
        }
    }

    /// Runs each task for each of `groups` such products, with the group, the rows and the panels.
    pub(super) fn run(
        &self,
        workers: &mut dyn Workers,
        groups: usize,
        task: impl Fn(usize, Range<usize>, Range<usize>, &mut Scratch) + Sync,
    ) {
        run(workers, self.tasks() * groups, &|index, scratch| {
            let (rows, panels) = self.task(index / groups);
            task(index % groups, rows, panels, scratch);
        });
    }

    /// The most rows in a band.
    pub(super) fn most_rows(&self) -> usize {
        (self.rows / self.tile).div_ceil(self.bands) * self.tile + self.rows % self.tile
    }

    /// The rows and the panels of a task. No two tasks share both a row and a panel.
    pub(super) fn task(&self, index: usize) -> (Range<usize>, Range<usize>) {
        let band = index / self.panel_parts;
        let tiles = part(self.rows / self.tile, self.bands, band);
        let end = if band + 1 == self.bands {
            self.rows
        } else {
            tiles.end * self.tile
        };
        (
            tiles.start * self.tile..end,
            part(self.panels, self.panel_parts, index % self.panel_parts),
        )
    }
}

/// An output that several threads write, each to its own elements.
pub(super) struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: this is a `&mut [T]`, whose elements `slice`'s callers keep apart.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub(super) fn new(values: &'a mut [T]) -> Self {
        Self {
            start: values.as_mut_ptr(),
            len: values.len(),
            borrow: PhantomData,
        }
    }

    /// The address of the `len` elements at `offset`. Panics if they are out of bounds.
    #[inline(always)]
    pub(super) fn pointer(&self, offset: usize, len: usize) -> *mut T {
        assert!(len <= self.len && offset <= self.len - len);
        self.start.wrapping_add(offset)
    }

    /// The `len` elements at `offset`. Panics if they are out of bounds.
    ///
    /// # Safety
    /// Nothing else may use those elements while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn slice(&self, offset: usize, len: usize) -> &mut [T] {
        // SAFETY: the range is inside the borrowed slice, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(offset, len), len) }
    }
}
