//! Short measurements with criterion.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use criterion::{Criterion, SamplingMode};

const WARM_UP: Duration = Duration::from_millis(30);
const MEASUREMENT: Duration = Duration::from_millis(120);

pub struct Timer {
    criterion: Criterion,
    /// Where criterion was told to keep its results.
    home: PathBuf,
}

impl Timer {
    pub fn new(home: PathBuf) -> Self {
        let criterion = Criterion::default()
            .without_plots()
            .sample_size(10)
            .nresamples(2000)
            .warm_up_time(WARM_UP)
            .measurement_time(MEASUREMENT);
        Self { criterion, home }
    }

    /// The median time of `run` in microseconds.
    pub fn median_us(&mut self, case: &str, contender: &str, mut run: impl FnMut()) -> Result<f64> {
        // Criterion names its folders after these, and leaves such names as they are.
        let [case, contender] =
            [case, contender].map(|name| name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        let mut group = self.criterion.benchmark_group(&case);
        group.sampling_mode(SamplingMode::Flat);
        group.bench_function(&contender, |bencher| bencher.iter(&mut run));
        group.finish();

        let folder = self.home.join(case).join(contender);
        let estimates = fs_err::read(folder.join("new/estimates.json"))?;
        let estimates: serde_json::Value = serde_json::from_slice(&estimates)?;
        let median = estimates["median"]["point_estimate"].as_f64();
        Ok(median.context("criterion left no median")? / 1000.0)
    }
}
