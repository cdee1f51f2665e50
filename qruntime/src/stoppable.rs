//! Lets a caller end a long run between two of its steps.

use qkernels::{Scratch, Workers};

/// Some milliseconds of work.
const BETWEEN_QUESTIONS: u64 = 1 << 24;

pub(crate) struct Stoppable<'a> {
    workers: &'a mut dyn Workers,
    ends: &'a dyn Fn() -> bool,
    /// The work until `ends` is asked again.
    left: u64,
}

impl<'a> Stoppable<'a> {
    pub fn new(workers: &'a mut dyn Workers, ends: &'a dyn Fn() -> bool) -> Self {
        Self {
            workers,
            ends,
            left: 0,
        }
    }
}

impl Workers for Stoppable<'_> {
    fn threads(&self) -> usize {
        self.workers.threads()
    }

    fn broadcast(&mut self, job: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        self.workers.broadcast(job);
    }

    fn keep(&mut self, job: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        self.workers.keep(job);
    }

    fn declines(&mut self, work: u64) -> bool {
        let is_due = self.left <= work;
        self.left = if is_due { BETWEEN_QUESTIONS } else { self.left }.saturating_sub(work);
        is_due && (self.ends)()
    }
}
