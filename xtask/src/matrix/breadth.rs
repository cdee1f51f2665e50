//! Every feature through every interface, beside the fastest peer. tools/bench/breadth times them.

use std::env;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Bench;
use super::engine::Engine;
use crate::table::Table;
use crate::{process, workspace};

/// There are hundreds of turns, on work far shorter than a whole model's.
const TURN_DIVISOR: u32 = 6;

#[derive(Deserialize, Serialize)]
pub struct Row {
    feature: String,
    case: String,
    interface: String,
    ms: f64,
    peer: String,
    peer_ms: f64,
    ort_ms: Option<f64>,
}

/// Builds the Python package in its source folder, unless the caller brings a command of their own.
pub fn prepare(bench: &Bench) -> Result<()> {
    if bench.options.qlower.is_none() {
        let mut build = Command::new("bash");
        build.arg(workspace::root().join("qlower-py/develop.sh"));
        process::run(build.env("PROFILE", "python"))?;
    }
    bench.qlower().map(drop)
}

/// The worst ratio comes first.
pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let (options, root) = (bench.options, workspace::root());
    let mut command = bench.peer_command(Engine::OrtFloat, "breadth")?;
    let packages = env::join_paths([root.join("tools"), root.join("qlower-py/python")])?;
    command
        .env("PYTHONPATH", packages)
        .arg(&bench.qlower()?.binary)
        .arg(bench.folder.join("breadth"))
        .arg(format!("--seed={}", options.seed))
        .arg(format!("--rounds={}", options.schedule.rounds))
        .arg(format!(
            "--round-ms={}",
            options.schedule.round_ms / TURN_DIVISOR
        ))
        .args(
            options
                .operators
                .iter()
                .map(|text| format!("--only={text}")),
        )
        .args(
            options
                .backend
                .iter()
                .map(|name| format!("--backend={name}")),
        );
    let mut rows: Vec<Row> = process::json(&mut command)?;
    rows.sort_by(|a, b| (a.peer_ms / a.ms).total_cmp(&(b.peer_ms / b.ms)));
    Ok(rows)
}

pub fn table(rows: &[Row]) -> Table<'_, Row> {
    let title =
        "Each feature on one thread, the worst first. Above 1, a ratio says that qlower is faster.";
    Table::new(title, rows)
        .text("feature", |row| &row.feature)
        .text("case", |row| &row.case)
        .text("through", |row| &row.interface)
        .text("fastest peer", |row| &row.peer)
        .figure("qlower ms", 3, |row| row.ms)
        .figure("peer / qlower", 2, |row| row.peer_ms / row.ms)
        .figure("ORT / qlower", 2, |row| Some(row.ort_ms? / row.ms))
}
