//! How qlower's time grows with the batch and with the image.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::Bench;
use super::engine::Engine;
use super::qlower::NO_SEARCH;
use super::subject::Subject;
use super::worker;
use crate::table::Table;

const LARGE_BATCH: usize = 32;
/// One run of a large case outlasts a whole turn at batch 1, so few turns are enough.
const MOST_ROUNDS: u32 = 3;

/// The batch, the image's side, the model and its input.
type Case = (usize, usize, PathBuf, PathBuf);

#[derive(Serialize)]
pub struct Row {
    model: String,
    threads: usize,
    batch: usize,
    size: usize,
    ms_per_image: f64,
    /// 1 where time grows in proportion to the work; less is better.
    relative_time_per_pixel: f64,
    peak_mib: Option<f64>,
}

/// The first case, if there are any, is the ordinary one, which the others are compared with.
pub fn prepare(bench: &Bench, subject: &Subject) -> Result<Vec<Case>> {
    let runs = subject.engines(bench.options).contains(&Engine::Qlower);
    let Some(large_size) = subject.large_size.filter(|_| runs) else {
        return Ok(Vec::new());
    };
    let file = |name| subject.folder.join(name);
    // A search could choose other precisions for each size.
    let quantize =
        |model: PathBuf, data: PathBuf| bench.qlower()?.quantize(&model, &data, &[NO_SEARCH]);
    let ordinary = quantize(subject.source(Engine::Qlower), subject.calibration())?;
    let large = quantize(file("large.pt2"), file("large_input.npy"))?;
    Ok(vec![
        (1, subject.size, ordinary.clone(), subject.input()),
        (LARGE_BATCH, subject.size, ordinary, file("batch_input.npy")),
        (1, large_size, large, file("large_input.npy")),
    ])
}

pub fn run(bench: &Bench, subject: &Subject) -> Result<Vec<Row>> {
    let (cases, mut rows) = (prepare(bench, subject)?, Vec::new());
    let mut schedule = bench.options.schedule;
    schedule.rounds = schedule.rounds.min(MOST_ROUNDS);
    for threads in bench.options.threads.iter().filter(|_| !cases.is_empty()) {
        let (name, threads, qlower) = (&subject.name, threads.get(), bench.qlower()?);
        eprintln!("timing {name} on larger inputs, threads: {threads}");
        let start = |(batch, _, model, input): &Case| qlower.bench(model, input, *batch, threads);
        let measured = worker::measure(cases.iter().map(start).collect(), schedule)?;
        let ordinary = measured[0].median_ms / subject.size.pow(2) as f64;
        rows.extend(
            cases
                .iter()
                .zip(measured)
                .map(|(&(batch, size, ..), it)| Row {
                    model: name.clone(),
                    threads,
                    batch,
                    size,
                    ms_per_image: it.median_ms / batch as f64,
                    relative_time_per_pixel: it.median_ms / (batch * size * size) as f64 / ordinary,
                    peak_mib: it.peak_mib,
                }),
        );
    }
    Ok(rows)
}

pub fn table(rows: &[Row]) -> Table<'_, Row> {
    let title = "qlower on larger inputs. Time per pixel is relative to the model's first row.";
    Table::new(title, rows)
        .text("model", |row| &row.model)
        .text("threads", |row| row.threads)
        .text("batch", |row| row.batch)
        .text("image", |row| format!("{0}x{0}", row.size))
        .figure("ms per image", 2, |row| row.ms_per_image)
        .figure("time per pixel", 2, |row| row.relative_time_per_pixel)
        .figure("peak MiB", 0, |row| row.peak_mib)
}
