//! Independent jobs on several threads.

use std::sync::mpsc;

use qruntime::FloatEnvironment;
use rayon::{ThreadBuilder, ThreadPoolBuilder};

use crate::progress::Report;
use crate::{Error, Progress, Result};

/// The result of `job` for each item, in order. This thread reports.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    job: impl Fn(&T) -> R + Sync,
    stage: &'static str,
    report: &mut Report,
) -> Result<Vec<R>> {
    // WebAssembly can start no thread.
    if cfg!(target_family = "wasm") {
        let mut reported =
            |(done, item)| Progress::report(report, stage, done, items.len()).map(|()| job(item));
        return items.iter().enumerate().map(&mut reported).collect();
    }
    let mut results = Vec::from_iter(items.iter().map(|_| None));
    let (job, slots) = (&job, results.iter_mut());
    let start = |thread: ThreadBuilder| {
        let _environment = FloatEnvironment::standard();
        thread.run();
    };
    // A pool that outlived the call would have no threads in a forked process.
    let pool = ThreadPoolBuilder::new().num_threads(threads.min(items.len()).max(1));
    let outcome = pool.build_scoped(start, |pool| {
        pool.in_place_scope_fifo(|scope| {
            let (sender, starts) = mpsc::channel();
            for ((item, slot), sender) in items.iter().zip(slots).zip(std::iter::repeat(sender)) {
                // Once nobody listens, the jobs that are left do nothing.
                scope.spawn_fifo(move |_| *slot = sender.send(()).ok().map(|()| job(item)));
            }
            let mut counts = (0..).zip(starts);
            counts.try_for_each(|(done, ())| Progress::report(report, stage, done, items.len()))
        })
    });
    outcome
        .map_err(|cause| Error::Options(format!("cannot start {threads} threads: {cause}")))??;
    Ok(results.into_iter().flatten().collect())
}
