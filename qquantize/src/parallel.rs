//! Independent jobs on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use qruntime::FloatEnvironment;

use crate::progress::Report;
use crate::{Progress, Result};

/// The result of `job` for each item, in order. This thread takes part, and reports.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    job: impl Fn(&T) -> R + Sync,
    stage: &'static str,
    report: &mut Report,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let work = |before_each: &mut dyn FnMut(usize) -> Result<()>| -> Result<Vec<(usize, R)>> {
        let _environment = FloatEnvironment::standard();
        let mut results = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else {
                return Ok(results);
            };
            before_each(index).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?;
            results.push((index, job(item)));
        }
    };
    let mut results = thread::scope(|scope| -> Result<_> {
        let helpers = (1..threads.min(items.len())).map(|_| scope.spawn(|| work(&mut |_| Ok(()))));
        let helpers: Vec<_> = helpers.collect();
        let mut results = work(&mut |done| Progress::report(report, stage, done, items.len()))?;
        for helper in helpers {
            results.extend(
                helper
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            );
        }
        Ok(results)
    })?;
    results.sort_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
