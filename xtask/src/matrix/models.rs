//! Whole models at batch 1, from float input to float output.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::Serialize;

use super::Bench;
use super::engine::Engine;
use super::qlower::NO_SEARCH;
use super::subject::Subject;
use super::worker::{self, Measurement, Schedule};
use crate::process;
use crate::table::{Table, figure};

/// The engines that take turns on one model at one thread count.
pub struct Contest {
    model: String,
    threads: usize,
    engines: Vec<Engine>,
    workers: Vec<Command>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub model: String,
    pub threads: usize,
    engines: Vec<Row>,
    fastest_int8_peer: Option<Engine>,
    /// Above 1 where qlower is the faster.
    peer_over_qlower: Option<f64>,
    pt2e_over_qlower: Option<f64>,
}

#[derive(Serialize)]
struct Row {
    engine: Engine,
    #[serde(flatten)]
    measurement: Measurement,
}

pub fn prepare(bench: &Bench, subject: &Subject) -> Result<Vec<Contest>> {
    let engines = subject.engines(bench.options);
    let contest = |threads| {
        let workers = engines
            .iter()
            .map(|&engine| worker(bench, subject, engine, threads));
        let workers = workers.collect::<Result<_>>()?;
        Ok(Contest {
            model: subject.name.clone(),
            threads,
            engines: engines.clone(),
            workers,
        })
    };
    let threads = bench.options.threads.iter().filter(|_| !engines.is_empty());
    threads.map(|threads| contest(threads.get())).collect()
}

fn worker(bench: &Bench, subject: &Subject, engine: Engine, threads: usize) -> Result<Command> {
    let file = file(bench, subject, engine)?;
    if !engine.is_peer() {
        return Ok(bench.qlower()?.bench(&file, &subject.input(), 1, threads));
    }
    let mut command = bench.peer_command(engine, "worker")?;
    command
        .arg(engine.to_string())
        .arg(file)
        .arg("--input")
        .arg(subject.input());
    command.args(["--threads", &threads.to_string()]);
    command.env("OMP_NUM_THREADS", threads.to_string());
    // NumPy's own pool is never used, and would only add to the peer's memory.
    command.env("OPENBLAS_NUM_THREADS", "1");
    Ok(command)
}

/// The one file of an engine, whose speed and accuracy are measured. It is made if it is missing.
pub fn file(bench: &Bench, subject: &Subject, engine: Engine) -> Result<PathBuf> {
    let (source, calibration) = (subject.source(engine), subject.calibration());
    let quantize = |flags: &[&str]| {
        let search = &[NO_SEARCH][..usize::from(!subject.trained)];
        (bench.qlower()?).quantize(&source, &calibration, &[flags, search].concat())
    };
    match engine {
        Engine::Qlower => quantize(&[]),
        Engine::QlowerHigh => quantize(&["--effort", "high"]),
        Engine::QlowerDynamic => bench.qlower()?.quantize_dynamic(&source),
        Engine::QlowerPt2e => bench.qlower()?.lower(&source),
        Engine::XnnpackInt8 if !source.exists() => {
            let mut export = bench.peer_command(engine, "export_xnnpack")?;
            export.arg(&subject.name).arg("--calib").arg(&calibration);
            process::run(export.arg("--output").arg(&source))?;
            Ok(source)
        }
        _ => Ok(source),
    }
}

impl Contest {
    pub fn run(self, schedule: Schedule) -> Result<Outcome> {
        eprintln!("timing {}, threads: {}", self.model, self.threads);
        let measured = self
            .engines
            .into_iter()
            .zip(worker::measure(self.workers, schedule)?);
        let rows = measured.map(|(engine, measurement)| Row {
            engine,
            measurement,
        });
        Ok(Outcome::new(self.model, self.threads, rows.collect()))
    }
}

impl Outcome {
    pub fn median_ms(&self, engine: Engine) -> Option<f64> {
        median(&self.engines, engine)
    }

    fn new(model: String, threads: usize, engines: Vec<Row>) -> Self {
        let fastest_int8_peer = (engines.iter().filter(|row| row.engine.is_int8_peer()))
            .min_by(|a, b| a.measurement.median_ms.total_cmp(&b.measurement.median_ms))
            .map(|row| row.engine);
        let over_qlower =
            |engine| Some(median(&engines, engine)? / median(&engines, Engine::Qlower)?);
        Self {
            model,
            threads,
            fastest_int8_peer,
            peer_over_qlower: fastest_int8_peer.and_then(over_qlower),
            pt2e_over_qlower: over_qlower(Engine::QlowerPt2e),
            engines,
        }
    }
}

fn median(rows: &[Row], engine: Engine) -> Option<f64> {
    let row = rows.iter().find(|row| row.engine == engine)?;
    Some(row.measurement.median_ms)
}

pub fn engine_table(outcomes: &[Outcome], caveat: &str) -> Table {
    let mut table = Table::new(
        &format!(
            "Whole models at batch 1. Python MiB is the part of the peak that the interpreter and NumPy take.{caveat}"
        ),
        &["model", "threads", "engine"],
        &[
            "median ms",
            "quartiles",
            "load ms",
            "first run ms",
            "peak MiB",
            "Python MiB",
        ],
    );
    for outcome in outcomes {
        for Row {
            engine,
            measurement,
        } in &outcome.engines
        {
            table.push(vec![
                outcome.model.clone(),
                outcome.threads.to_string(),
                engine.to_string(),
                figure(measurement.median_ms, 3),
                format!(
                    "{:.2}-{:.2}",
                    measurement.lower_quartile_ms, measurement.upper_quartile_ms
                ),
                figure(measurement.load_ms, 0),
                figure(measurement.first_run_ms, 1),
                figure(measurement.peak_mib, 0),
                figure(measurement.interpreter_mib, 0),
            ]);
        }
    }
    table
}

pub fn ratio_table(outcomes: &[Outcome], caveat: &str) -> Table {
    let mut table = Table::new(
        &format!(
            "qlower against the fastest int8 peer. Above 1, peer / qlower says that qlower is faster.{caveat}"
        ),
        &["model", "threads", "peer"],
        &[
            "peer ms",
            "qlower ms",
            "peer / qlower",
            "from PT2E / qlower",
        ],
    );
    for outcome in outcomes {
        if let Some(peer) = outcome.fastest_int8_peer {
            table.push(vec![
                outcome.model.clone(),
                outcome.threads.to_string(),
                peer.to_string(),
                figure(median(&outcome.engines, peer), 2),
                figure(median(&outcome.engines, Engine::Qlower), 2),
                figure(outcome.peer_over_qlower, 2),
                figure(outcome.pt2e_over_qlower, 2),
            ]);
        }
    }
    table
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn outcome(medians: &[(Engine, f64)]) -> Outcome {
        let rows = medians.iter().map(|&(engine, median_ms)| Row {
            engine,
            measurement: Measurement {
                median_ms,
                ..Measurement::default()
            },
        });
        Outcome::new("model".into(), 1, rows.collect())
    }

    #[test]
    fn the_ratio_is_taken_against_the_fastest_int8_peer() {
        let found = outcome(&[
            (Engine::OrtFloat, 1.0),
            (Engine::OrtInt8, 30.0),
            (Engine::OpenvinoInt8, 20.0),
            (Engine::Qlower, 8.0),
            (Engine::QlowerPt2e, 10.0),
        ]);
        assert_eq!(found.fastest_int8_peer, Some(Engine::OpenvinoInt8));
        assert_eq!(found.peer_over_qlower, Some(2.5));
        assert_eq!(found.pt2e_over_qlower, Some(1.25));
    }

    #[test]
    fn a_ratio_needs_both_sides() {
        assert_eq!(outcome(&[(Engine::OrtInt8, 30.0)]).peer_over_qlower, None);
        assert_eq!(outcome(&[(Engine::Qlower, 8.0)]).peer_over_qlower, None);
    }
}
