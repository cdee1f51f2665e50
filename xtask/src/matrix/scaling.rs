//! How qlower's time grows with the batch and with the image.

use std::process::Command;

use anyhow::Result;
use serde::Serialize;

use super::Bench;
use super::engine::Engine;
use super::qlower::NO_SEARCH;
use super::subject::Subject;
use super::worker::{self, Schedule};
use crate::table::{Table, figure};

const LARGE_BATCH: usize = 32;
/// One run of a large case outlasts a whole turn at batch 1, so few turns are enough.
const MOST_ROUNDS: usize = 3;

/// One model at one thread count. The first case is the ordinary one, which the others are compared with.
pub struct Series {
    model: String,
    threads: usize,
    cases: Vec<Case>,
    workers: Vec<Command>,
}

#[derive(Clone, Copy, Serialize)]
struct Case {
    batch: usize,
    size: usize,
}

#[derive(Serialize)]
pub struct Row {
    model: String,
    threads: usize,
    #[serde(flatten)]
    case: Case,
    ms_per_image: f64,
    /// 1 where time grows in proportion to the work; less is better.
    relative_time_per_pixel: f64,
    peak_mib: Option<f64>,
}

pub fn prepare(bench: &Bench, subject: &Subject) -> Result<Vec<Series>> {
    let runs = subject.engines(bench.options).contains(&Engine::Qlower);
    let Some(large_size) = subject.large_size.filter(|_| runs) else {
        return Ok(Vec::new());
    };
    let qlower = bench.qlower()?;
    let large_input = subject.folder.join("large_input.npy");
    // A search could choose other precisions for each size.
    let ordinary = qlower.quantize(
        &subject.source(Engine::Qlower),
        &subject.calibration(),
        &[NO_SEARCH],
    )?;
    let large = qlower.quantize(
        &subject.folder.join("large.pt2"),
        &large_input,
        &[NO_SEARCH],
    )?;
    let size = subject.size;
    let cases = [
        (Case { batch: 1, size }, &ordinary, subject.input()),
        (
            Case {
                batch: LARGE_BATCH,
                size,
            },
            &ordinary,
            subject.folder.join("batch_input.npy"),
        ),
        (
            Case {
                batch: 1,
                size: large_size,
            },
            &large,
            large_input,
        ),
    ];
    let series = |threads| Series {
        model: subject.name.clone(),
        threads,
        cases: cases.iter().map(|(case, ..)| *case).collect(),
        workers: cases
            .iter()
            .map(|(case, model, input)| qlower.bench(model, input, case.batch, threads))
            .collect(),
    };
    Ok(bench
        .options
        .threads
        .iter()
        .map(|threads| series(threads.get()))
        .collect())
}

impl Series {
    pub fn run(self, schedule: Schedule) -> Result<Vec<Row>> {
        eprintln!(
            "timing {} on larger inputs, threads: {}",
            self.model, self.threads
        );
        let rounds = schedule.rounds.min(MOST_ROUNDS);
        let measurements = worker::measure(self.workers, Schedule { rounds, ..schedule })?;
        let ordinary = measurements[0].median_ms / self.cases[0].pixels();
        let rows = self
            .cases
            .iter()
            .zip(&measurements)
            .map(|(&case, measurement)| Row {
                model: self.model.clone(),
                threads: self.threads,
                case,
                ms_per_image: measurement.median_ms / case.batch as f64,
                relative_time_per_pixel: measurement.median_ms / case.pixels() / ordinary,
                peak_mib: measurement.peak_mib,
            });
        Ok(rows.collect())
    }
}

impl Case {
    fn pixels(self) -> f64 {
        (self.batch * self.size * self.size) as f64
    }
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new(
        "qlower on larger inputs. Time per pixel is relative to the model's first row.",
        &["model", "threads"],
        &[
            "batch",
            "image",
            "ms per image",
            "time per pixel",
            "peak MiB",
        ],
    );
    for row in rows {
        table.push(vec![
            row.model.clone(),
            row.threads.to_string(),
            row.case.batch.to_string(),
            format!("{0}x{0}", row.case.size),
            figure(row.ms_per_image, 2),
            figure(row.relative_time_per_pixel, 2),
            figure(row.peak_mib, 0),
        ]);
    }
    table
}
