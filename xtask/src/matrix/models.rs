//! Whole models at batch 1, from float input to float output.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::Serialize;

use super::Bench;
use super::engine::Engine;
use super::qlower::NO_SEARCH;
use super::subject::Subject;
use super::worker::{self, Measurement};
use crate::process;
use crate::table::Table;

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

/// Makes the file of each engine.
pub fn prepare(bench: &Bench, subject: &Subject) -> Result<()> {
    let mut engines = subject.engines(bench.options).into_iter();
    engines.try_for_each(|engine| file(bench, subject, engine).map(drop))
}

/// Has the engines take turns, at each thread count.
pub fn run(bench: &Bench, subject: &Subject) -> Result<Vec<Outcome>> {
    let engines = subject.engines(bench.options);
    let contest = |threads| {
        eprintln!("timing {}, threads: {threads}", subject.name);
        let workers = engines
            .iter()
            .map(|&it| worker(bench, subject, it, threads));
        let measured = worker::measure(workers.collect::<Result<_>>()?, bench.options.schedule)?;
        let row = |(&engine, measurement)| Row {
            engine,
            measurement,
        };
        let rows = engines.iter().zip(measured).map(row).collect();
        Ok(Outcome::new(subject.name.clone(), threads, rows))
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
        Engine::QlowerDynamic => bench
            .qlower()?
            .convert(&["quantize", "--dynamic"], &source, None),
        Engine::QlowerPt2e => bench.qlower()?.convert(&["lower"], &source, None),
        Engine::XnnpackInt8 if !source.exists() => {
            let mut export = bench.peer_command(engine, "export_xnnpack")?;
            export.arg(&subject.name).arg("--calib").arg(&calibration);
            process::run(export.arg("--output").arg(&source))?;
            Ok(source)
        }
        _ => Ok(source),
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

pub fn engine_table(outcomes: &[Outcome], caveat: &str) -> String {
    let title = "Whole models at batch 1. Python MiB is the part of the peak that the interpreter and NumPy take.";
    let rows = outcomes.iter().flat_map(|outcome| {
        (outcome.engines.iter()).map(move |row| (outcome, row.engine, &row.measurement))
    });
    Table::new(format!("{title}{caveat}"), &Vec::from_iter(rows))
        .text("model", |(outcome, ..)| &outcome.model)
        .text("threads", |(outcome, ..)| outcome.threads)
        .text("engine", |&(_, engine, _)| engine)
        .figure("median ms", 3, |(.., it)| it.median_ms)
        .text("quartiles", |(.., it)| {
            format!("{:.2}-{:.2}", it.lower_quartile_ms, it.upper_quartile_ms)
        })
        .figure("load ms", 0, |(.., it)| it.load_ms)
        .figure("first run ms", 1, |(.., it)| it.first_run_ms)
        .figure("peak MiB", 0, |(.., it)| it.peak_mib)
        .figure("Python MiB", 0, |(.., it)| it.interpreter_mib)
        .to_string()
}

pub fn ratio_table(outcomes: &[Outcome], caveat: &str) -> String {
    let title =
        "qlower against the fastest int8 peer. Above 1, peer / qlower says that qlower is faster.";
    let rows = (outcomes.iter()).filter_map(|it| Some((it, it.fastest_int8_peer?)));
    Table::new(format!("{title}{caveat}"), &Vec::from_iter(rows))
        .text("model", |(it, _)| &it.model)
        .text("threads", |(it, _)| it.threads)
        .text("peer", |&(_, peer)| peer)
        .figure("peer ms", 2, |&(it, peer)| it.median_ms(peer))
        .figure("qlower ms", 2, |(it, _)| it.median_ms(Engine::Qlower))
        .figure("peer / qlower", 2, |(it, _)| it.peer_over_qlower)
        .figure("from PT2E / qlower", 2, |(it, _)| it.pt2e_over_qlower)
        .to_string()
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
