//! Operators by shapes by backends.

use std::sync::Arc;

use anyhow::{Result, ensure};
use qkernels::Backend;
use serde::{Deserialize, Serialize};

use super::cases;
use super::timer::Timer;
use crate::table::Table;

#[derive(Deserialize, Serialize)]
pub struct Row {
    operator: String,
    shape: String,
    backend: String,
    kernel: Option<String>,
    median_us: f64,
    multiply_adds: Option<usize>,
}

/// Times the cases whose name and shape contain `filter`.
pub fn time(timer: &mut Timer, backends: &[Arc<dyn Backend>], filter: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for case in cases::all() {
        let title = format!("{} {}", case.name, case.shape);
        if !title.contains(filter) {
            continue;
        }
        for backend in backends {
            let prepared = (case.prepare)(backend.as_ref())?;
            rows.push(Row {
                operator: case.name.clone(),
                shape: case.shape.clone(),
                backend: backend.name().to_owned(),
                kernel: prepared.kernel.map(str::to_owned),
                median_us: timer.median_us(&title, backend.name(), prepared.run)?,
                multiply_adds: case.multiply_adds,
            });
        }
    }
    ensure!(
        !rows.is_empty(),
        "no operator matches {filter:?}; try `conv`, `depthwise` or `56x56`"
    );
    Ok(rows)
}

pub fn table(rows: &[Row]) -> Table<'_, Row> {
    let title = "Operators on one thread. GMAC/s counts the multiply-adds of the direct algorithm.";
    let speed = |row: &Row| Some(row.multiply_adds? as f64 / row.median_us / 1000.0);
    Table::new(title, rows)
        .text("operator", |row| &row.operator)
        .text("shape", |row| &row.shape)
        .text("backend", |row| &row.backend)
        .text("kernel", |row| row.kernel.as_deref().unwrap_or_default())
        .figure("median us", 1, |row| row.median_us)
        .figure("GMAC/s", 1, speed)
}
