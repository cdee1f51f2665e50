use std::time::{Duration, Instant};

use qkernels::{Backend, Workers};

use crate::Result;
use crate::arena::Arena;
use crate::batch::Slice;

/// Where the time of a run goes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Profile {
    /// The backend that ran.
    pub backend: &'static str,
    /// The number of threads that ran.
    pub threads: usize,
    /// The integer multiply-adds a second of the backend's best inner loop on one core, as measured.
    pub ceiling: f64,
    /// The steps, in the order in which they run.
    pub steps: Vec<StepProfile>,
}

/// One call of a kernel, which may do the work of several nodes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepProfile {
    /// The module path of its main node, or the name of that node's result.
    pub path: String,
    /// The operators that it covers, such as `conv+add`.
    pub operator: String,
    /// The algorithm.
    pub kernel: String,
    /// Whether it works on integers.
    pub integer: bool,
    /// The median time.
    pub time: Duration,
    /// Its multiply-adds, counted as a direct algorithm would do them.
    pub macs: u64,
    /// [`Profile::ceiling`] times the threads, for a step that multiplies integers.
    pub peak_macs_per_second: Option<f64>,
}

impl StepProfile {
    /// The multiply-adds a second.
    pub fn macs_per_second(&self) -> f64 {
        self.macs as f64 / self.time.max(Duration::from_nanos(1)).as_secs_f64()
    }

    /// The speed as a share of the peak. Winograd layers can pass 1, as they multiply less.
    pub fn share_of_peak(&self) -> Option<f64> {
        Some(self.macs_per_second() / self.peak_macs_per_second?)
    }
}

impl Profile {
    pub(crate) fn new(backend: &dyn Backend, threads: usize) -> Self {
        Self {
            backend: backend.name(),
            threads,
            ceiling: backend.measure_ceiling(),
            steps: Vec::new(),
        }
    }

    /// Times the steps of a plan.
    pub(crate) fn add(
        &mut self,
        Slice {
            plan,
            inputs,
            outputs,
        }: &mut Slice<'_>,
        arena: &mut Arena,
        workers: &mut dyn Workers,
        runs: usize,
    ) -> Result<()> {
        let Self {
            ceiling, threads, ..
        } = *self;
        let mut times = vec![Vec::new(); plan.steps.len()];
        for _ in 0..=runs.max(1) {
            for (step, times) in plan.steps.iter().zip(&mut times) {
                let start = Instant::now();
                plan.run_step(step, inputs, outputs, arena.bytes(), workers, &mut |_| {})?;
                times.push(start.elapsed());
            }
        }
        let steps = plan
            .steps
            .iter()
            .zip(times)
            .filter_map(|(step, mut times)| {
                let about = step.about()?;
                let warm = &mut times[1..];
                warm.sort();
                Some(StepProfile {
                    path: about.path.clone(),
                    operator: about.operator.clone(),
                    kernel: about.kernel.into(),
                    integer: about.integer,
                    time: warm[warm.len() / 2],
                    macs: about.macs,
                    peak_macs_per_second: (about.integer && about.macs > 0)
                        .then_some(ceiling * threads as f64),
                })
            });
        self.steps.extend(steps);
        Ok(())
    }
}
