//! How kernels borrow threads and working memory from their caller.

/// Threads that a kernel may spread its work over. Results never depend on their number.
pub trait Workers {
    /// The most threads that [`Workers::broadcast`] uses.
    fn threads(&self) -> usize;

    /// Calls `job` on the calling thread with index 0, and on any of the other threads with theirs,
    /// and returns when all those calls have. One call alone would do the whole job.
    fn broadcast(&mut self, job: &(dyn Fn(usize, &mut Scratch) + Sync));

    /// As [`Workers::broadcast`], for a job that cannot be shared, so that no other thread need be told of it.
    fn keep(&mut self, job: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        self.broadcast(job);
    }

    /// Whether to give up a run whose next step takes about so many operations.
    #[doc(hidden)]
    fn declines(&mut self, _work: u64) -> bool {
        false
    }
}

/// The calling thread alone.
#[derive(Debug, Default)]
pub struct Serial(Scratch);

impl Workers for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn broadcast(&mut self, job: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        job(0, &mut self.0);
    }
}

const CACHE_LINE: usize = 64;

/// One thread's working memory. It grows to what kernels ask for, so only a first run allocates.
#[derive(Debug, Default)]
pub struct Scratch(Vec<u8>);

impl Scratch {
    /// Buffers of the given sizes in bytes, each aligned to a cache line, with unspecified contents.
    pub fn take<const N: usize>(&mut self, sizes: [usize; N]) -> [&mut [u8]; N] {
        let total = sizes
            .iter()
            .map(|size| size.next_multiple_of(CACHE_LINE))
            .sum::<usize>()
            + CACHE_LINE;
        if self.0.len() < total {
            self.0 = vec![0; total];
        }
        let skip = self.0.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let mut rest = &mut self.0[skip..];
        sizes.map(|size| {
            let (buffer, tail) =
                std::mem::take(&mut rest).split_at_mut(size.next_multiple_of(CACHE_LINE));
            rest = tail;
            &mut buffer[..size]
        })
    }
}
