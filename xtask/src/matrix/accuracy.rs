//! How closely each engine follows the float model, as tools/bench/accuracy.py measures it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Bench;
use super::engine::Engine;
use super::models::{self, Outcome};
use super::subject::Subject;
use crate::process;
use crate::table::Table;

#[derive(Deserialize, Serialize)]
pub struct Row {
    model: String,
    engine: Engine,
    bytes: Option<f64>,
    /// `None` for the float model itself.
    sqnr_db: Option<f64>,
    agreement: f64,
    top1: Option<f64>,
    quantize_seconds: Option<f64>,
    quantize_cpu_seconds: Option<f64>,
}

/// Nothing for a model that has random weights or takes no photographs.
pub fn run(bench: &Bench, subject: &Subject) -> Result<Vec<Row>> {
    let Some(samples) = &subject.evaluation else {
        return Ok(Vec::new());
    };
    eprintln!("measuring the accuracy of {}", subject.name);
    // The float model's top-1 accuracy belongs in the table even where it is not timed.
    let mut engines = [vec![Engine::TorchFloat], subject.engines(bench.options)].concat();
    engines.dedup();
    let threads = bench.options.threads.iter().max().context("no --threads")?;
    let mut rows = Vec::new();
    // XNNPACK has an environment of its own.
    for engines in engines.chunk_by(|a, b| ![a, b].contains(&&Engine::XnnpackInt8)) {
        let mut command = bench.peer_command(engines[0], "accuracy")?;
        for &engine in engines {
            let file = models::file(bench, subject, engine)?;
            command.arg(format!("{engine}={}", file.display()));
        }
        command.args(["--model", &subject.name, "--threads", &threads.to_string()]);
        command
            .arg("--float")
            .arg(subject.source(Engine::TorchFloat));
        command.arg("--samples").arg(samples);
        if let Some(labels) = &subject.labels {
            command.arg("--labels").arg(labels);
        }
        if !engines.iter().all(|engine| engine.is_peer()) {
            command.arg("--qlower").arg(&bench.qlower()?.binary);
        }
        rows.extend(process::json::<Vec<Row>>(&mut command)?);
    }
    Ok(rows)
}

/// With each file's time at every number of threads that `outcomes` have.
pub fn table<'a>(rows: &'a [Row], outcomes: &'a [Outcome], caveat: &str) -> Table<'a, Row> {
    let title =
        "Each file's logits against float's, its time on so many threads, and the time to make it.";
    let mut table = Table::new(format!("{title}{caveat}"), rows)
        .text("model", |row| &row.model)
        .text("engine", |row| row.engine)
        .figure("same class %", 2, |row| row.agreement * 100.0)
        .figure("top-1 %", 2, |row| Some(row.top1? * 100.0))
        .figure("dB", 1, |row| row.sqnr_db)
        .figure("over best peer", 1, |row| margin(row, rows));
    for threads in BTreeSet::from_iter(outcomes.iter().map(|outcome| outcome.threads)) {
        table = table.figure(&format!("ms on {threads}"), 3, move |row| {
            let is_own = |it: &&Outcome| it.model == row.model && it.threads == threads;
            outcomes.iter().find(is_own)?.median_ms(row.engine)
        });
    }
    table
        .figure("MB", 2, |row| Some(row.bytes? / 1e6))
        .figure("seconds", 1, |row| row.quantize_seconds)
        .figure("CPU seconds", 1, |row| row.quantize_cpu_seconds)
}

/// The decibels by which one of qlower's rows beats the best int8 peer on its model.
fn margin(row: &Row, rows: &[Row]) -> Option<f64> {
    let is_rival = |peer: &&Row| peer.model == row.model && peer.engine.is_int8_peer();
    let rivals = rows.iter().filter(is_rival).filter_map(|peer| peer.sqnr_db);
    Some(row.sqnr_db.filter(|_| !row.engine.is_peer())? - rivals.reduce(f64::max)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_is_over_the_best_peer_on_the_same_model() {
        let rows: Vec<Row> = serde_json::from_str(
            r#"[{"model": "a", "engine": "ort-exact", "sqnr_db": 31, "agreement": 1},
                {"model": "a", "engine": "openvino-int8", "sqnr_db": 26, "agreement": 1},
                {"model": "b", "engine": "ort-exact", "sqnr_db": 50, "agreement": 1},
                {"model": "a", "engine": "qlower", "sqnr_db": 35, "agreement": 1}]"#,
        )
        .unwrap();
        assert_eq!(margin(&rows[3], &rows), Some(4.0));
        assert_eq!(margin(&rows[1], &rows), None);
    }

    #[test]
    fn a_row_has_the_time_of_its_own_model_and_engine() {
        let rows: Vec<Row> = serde_json::from_str(
            r#"[{"model": "model", "engine": "qlower", "agreement": 0.5},
                {"model": "other", "engine": "qlower", "agreement": 1}]"#,
        )
        .unwrap();
        let outcome = models::tests::outcome(&[(Engine::OrtInt8, 30.0), (Engine::Qlower, 8.0)]);
        let text = table(&rows, &[outcome], "").to_string();
        let with = |part| Vec::from_iter(text.lines().filter(|line| line.contains(part)));
        assert_eq!(with("8.000"), with("50.00"), "{text}");
        assert_eq!(with("8.000").len(), 1, "{text}");
    }
}
