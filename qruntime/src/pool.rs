//! Worker threads that take up a job within a microsecond, since a layer may last only twenty.
//!
//! The caller opens a job, works on it too, closes it, and waits only for workers that joined in
//! between. Jobs hand out their own tasks, so a worker that is asleep or descheduled costs nothing.

mod per_process;

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use qkernels::{Scratch, Workers};

use crate::FloatEnvironment;
pub(crate) use per_process::PerProcess;

type Job<'a> = dyn Fn(usize, &mut Scratch) + Sync + 'a;

/// How long a worker looks for the next job before it sleeps. Waking costs tens of microseconds.
const PATIENCE: Duration = Duration::from_micros(500);
/// Polls between offers of the core to another thread.
const POLLS_PER_YIELD: u32 = 256;

// The state word: the number of workers inside the job, two flags, and the job's serial number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 20;
const QUIT: u64 = 1 << 21;
const SERIAL_ONE: u64 = 1 << 22;
const SERIAL: u64 = !(SERIAL_ONE - 1);

/// The most threads that a pool starts.
pub(crate) const MAX_THREADS: usize = 1024;

/// The number of threads a session uses unless told: the cores that this process may run on,
/// after its affinity mask and its CPU quota.
pub fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS))
}

/// Locks data that stays consistent even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Threads that start at their first use and serve one caller at a time.
pub(crate) struct Pool {
    threads: usize,
    team: PerProcess<Mutex<Option<Team>>>,
}

impl Pool {
    /// `threads` counts the caller.
    pub fn new(threads: usize) -> Self {
        Self {
            threads,
            team: PerProcess::default(),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The caller with the pool's threads, or alone if another caller has them.
    pub fn crew<'a>(&'a self, scratch: &'a mut Scratch) -> Crew<'a> {
        if self.threads == 1 {
            return Crew::alone(scratch);
        }
        let mut team = match self.team.get().try_lock() {
            Ok(team) => team,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Crew::alone(scratch),
        };
        team.get_or_insert_with(|| Team::start(self.threads));
        Crew {
            team: Some(team),
            scratch,
        }
    }
}

/// The threads that work on one run.
pub(crate) struct Crew<'a> {
    team: Option<MutexGuard<'a, Option<Team>>>,
    scratch: &'a mut Scratch,
}

impl<'a> Crew<'a> {
    pub fn alone(scratch: &'a mut Scratch) -> Self {
        Self {
            team: None,
            scratch,
        }
    }
}

impl Workers for Crew<'_> {
    fn threads(&self) -> usize {
        let team = self.team.as_deref().and_then(Option::as_ref);
        1 + team.map_or(0, |team| team.workers.len())
    }

    fn broadcast(&mut self, job: &Job<'_>) {
        match self.team.as_deref_mut().and_then(Option::as_mut) {
            Some(team) => team.run(job, self.scratch),
            None => job(0, self.scratch),
        }
    }

    fn keep(&mut self, job: &Job<'_>) {
        job(0, self.scratch);
    }
}

/// Aligned so that spinning workers share their cache line with nothing else.
#[repr(align(128))]
struct Shared {
    state: AtomicU64,
    job: UnsafeCell<&'static Job<'static>>,
    someone_sleeps: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `job` is written only by `Team::run`, while the job is closed and no worker is inside,
// and read only by workers that are inside. `state` orders the two.
unsafe impl Sync for Shared {}

const NO_JOB: &Job<'static> = &|_, _| {};

struct Team {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Team {
    fn start(threads: usize) -> Self {
        let shared = Arc::new(Shared {
            state: AtomicU64::new(0),
            job: UnsafeCell::new(NO_JOB),
            someone_sleeps: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        // Results do not depend on the count, so go on with as many as the system grants.
        let workers = (1..threads)
            .map_while(|index| {
                let shared = Arc::clone(&shared);
                let builder = thread::Builder::new().name(format!("qlower-{index}"));
                builder.spawn(move || shared.serve(index)).ok()
            })
            .collect();
        Self { shared, workers }
    }

    fn run(&mut self, job: &Job<'_>, scratch: &mut Scratch) {
        let shared = &*self.shared;
        // SAFETY: the last job is closed and empty and `&mut self` excludes other callers, so nobody
        // reads the cell. The borrow is erased again below, after the last worker has left, and
        // nothing in between unwinds.
        unsafe { *shared.job.get() = std::mem::transmute::<&Job<'_>, &'static Job<'static>>(job) };
        shared.state.fetch_add(SERIAL_ONE | OPEN, SeqCst);
        if shared.someone_sleeps.load(SeqCst) {
            shared.someone_sleeps.store(false, SeqCst);
            self.wake();
        }

        let outcome = panic::catch_unwind(AssertUnwindSafe(|| job(0, scratch)));

        shared.state.fetch_and(!OPEN, SeqCst);
        let mut polls = 0;
        while shared.state.load(Acquire) & INSIDE != 0 {
            pause(&mut polls);
        }
        // SAFETY: the job is closed and no worker is inside.
        unsafe { *shared.job.get() = NO_JOB };

        let from_worker = lock(&shared.panic).take();
        if let Some(payload) = outcome.err().or(from_worker) {
            panic::resume_unwind(payload);
        }
    }

    fn wake(&self) {
        for worker in &self.workers {
            worker.thread().unpark();
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.shared.state.fetch_or(QUIT, SeqCst);
        self.wake();
        for worker in self.workers.drain(..) {
            // A job's panic has already gone to its caller.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let _environment = FloatEnvironment::standard();
        let mut scratch = Scratch::default();
        let mut served = 0;
        while let Some(serial) = self.join_job_after(served) {
            served = serial;
            // SAFETY: this worker counts as inside, so the caller neither writes the cell nor
            // returns until the decrement below.
            let job = unsafe { *self.job.get() };
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| job(index, &mut scratch)))
            {
                lock(&self.panic).get_or_insert(payload);
            }
            self.state.fetch_sub(1, Release);
        }
    }

    /// Waits for an open job other than `served` and steps inside. `None` means quit.
    fn join_job_after(&self, mut served: u64) -> Option<u64> {
        let mut idle_since = Instant::now();
        let mut polls = 0;
        loop {
            let state = self.state.load(Relaxed);
            if state & QUIT != 0 {
                return None;
            }
            if state & SERIAL != served {
                if state & OPEN == 0 {
                    // Too late for this job, but a run is under way and the next will come soon.
                    served = state & SERIAL;
                    idle_since = Instant::now();
                } else if (self.state)
                    .compare_exchange_weak(state, state + 1, Acquire, Relaxed)
                    .is_ok()
                {
                    return Some(state & SERIAL);
                }
            } else if pause(&mut polls) && idle_since.elapsed() > PATIENCE {
                // Either the caller sees the flag or this thread sees the caller's new job.
                self.someone_sleeps.store(true, SeqCst);
                if self.state.load(SeqCst) & (SERIAL | QUIT) == served {
                    thread::park();
                }
            }
        }
    }
}

/// One beat of a busy wait. Now and then it gives the core away, and says so.
fn pause(polls: &mut u32) -> bool {
    *polls += 1;
    if *polls < POLLS_PER_YIELD {
        std::hint::spin_loop();
        return false;
    }
    *polls = 0;
    thread::yield_now();
    true
}

/// Hands each of `tasks` to one of the workers, with the worker's index and scratch space.
pub(crate) fn share<T>(
    workers: &mut dyn Workers,
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(T, usize, &mut Scratch) + Sync,
) {
    let is_single = tasks.size_hint().1.is_some_and(|most| most <= 1);
    let tasks = Mutex::new(tasks);
    let next = || lock(&tasks).next();
    let job: &Job<'_> = &|index, scratch| {
        while let Some(task) = next() {
            work(task, index, scratch);
        }
    };
    match is_single {
        true => workers.keep(job),
        false => workers.broadcast(job),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn every_task_runs_once_whoever_joins() {
        let pool = Pool::new(3);
        let mut scratch = Scratch::default();
        let mut counts = [0; 7];
        for _ in 0..2000 {
            let mut crew = pool.crew(&mut scratch);
            share(&mut crew, counts.iter_mut(), |count, _, _| *count += 1);
        }
        assert_eq!(counts, [2000; 7]);
    }

    #[test]
    fn idle_workers_sleep_and_wake_for_a_job() {
        let pool = Pool::new(3);
        let mut scratch = Scratch::default();
        let everyone = Barrier::new(3);
        for _ in 0..3 {
            pool.crew(&mut scratch).broadcast(&|_, _| {
                everyone.wait();
            });
            let shared = Arc::clone(&lock(pool.team.get()).as_ref().unwrap().shared);
            let start = Instant::now();
            // A worker that still spun would keep raising the flag.
            let raised = || {
                thread::sleep(20 * PATIENCE);
                assert!(start.elapsed().as_secs() < 60, "the workers stay awake");
                shared.someone_sleeps.swap(false, SeqCst)
            };
            while !raised() {}
            while raised() {}
            shared.someone_sleeps.store(true, SeqCst);
        }
    }

    #[test]
    fn a_panic_on_any_thread_reaches_the_caller_and_the_pool_lives_on() {
        let pool = Pool::new(2);
        let mut scratch = Scratch::default();
        let both = Barrier::new(2);
        for culprit in [1, 0, 1] {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                pool.crew(&mut scratch).broadcast(&|index, _| {
                    both.wait();
                    if index == culprit {
                        panic::resume_unwind(Box::new(index));
                    }
                });
            }));
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&culprit));
        }
    }

    #[test]
    fn a_second_caller_runs_alone() {
        let pool = Pool::new(2);
        let (mut first, mut second) = Default::default();
        let holder = pool.crew(&mut first);
        assert_eq!((holder.threads(), pool.crew(&mut second).threads()), (2, 1));
    }

    #[test]
    fn another_process_starts_threads_of_its_own() {
        let mut pool = Pool::new(2);
        let mut scratch = Scratch::default();
        // What a forked child can find: a lock that nobody will release.
        std::mem::forget(pool.crew(&mut scratch));
        pool.team.pretend_to_fork();
        assert_eq!(pool.crew(&mut scratch).threads(), 2);
        let both = Barrier::new(2);
        let joined = AtomicU64::new(0);
        pool.crew(&mut scratch).broadcast(&|_, _| {
            both.wait();
            joined.fetch_add(1, SeqCst);
        });
        assert_eq!(joined.into_inner(), 2);
    }
}
