//! How closely each engine follows the float model, as tools/bench/accuracy.py measures it.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Bench;
use super::engine::Engine;
use crate::process;
use crate::table::{Table, figure};

/// The models that have trained weights and take images.
const CLASSIFIERS: [&str; 3] = ["resnet18", "resnet50", "vit_b16"];
const ENGINES: [Engine; 8] = [
    Engine::TorchFloat,
    Engine::OrtInt8,
    Engine::OrtExact,
    Engine::OrtDynamic,
    Engine::OpenvinoInt8,
    Engine::Qlower,
    Engine::QlowerHigh,
    Engine::QlowerDynamic,
];

#[derive(Deserialize, Serialize)]
pub struct Row {
    model: String,
    engine: Engine,
    /// `None` for the float model itself.
    sqnr_db: Option<f64>,
    agreement: f64,
    top1: Option<f64>,
    quantize_seconds: Option<f64>,
    quantize_cpu_seconds: Option<f64>,
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let options = bench.options;
    let python = bench.python.as_ref().context("accuracy needs --peers")?;
    let images = (options.images.as_ref()).context("accuracy needs photographs: give --images")?;
    let mut engines = ENGINES.to_vec();
    engines.retain(|engine| options.engines.is_empty() || options.engines.contains(engine));
    let mut models = CLASSIFIERS.to_vec();
    models.retain(|model| options.models.is_empty() || options.models.iter().any(|m| m == model));
    ensure!(
        !engines.is_empty() && !models.is_empty(),
        "accuracy is measured for the engines {}, on the models {}",
        ENGINES.map(|engine| engine.to_string()).join(", "),
        CLASSIFIERS.join(", "),
    );

    let mut rows = Vec::new();
    for model in models {
        eprintln!("measuring the accuracy of {model}");
        let mut command = python.command("accuracy");
        command.args(engines.iter().map(|e| format!("{e}={}", e.source())));
        command.args(["--model", model, "--size", &options.size.to_string()]);
        command.arg("--cache").arg(bench.cache());
        command.arg("--images").arg(images);
        if let Some(threads) = options.threads.iter().max() {
            command.args(["--threads", &threads.to_string()]);
        }
        if let Some(backend) = &options.backend {
            command.args(["--backend", backend]);
        }
        if !engines.iter().all(|engine| engine.is_peer()) {
            command.arg("--qlower").arg(bench.qlower()?.binary());
        }
        rows.extend(process::json::<Vec<Row>>(&mut command)?);
    }
    Ok(rows)
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new(
        "Accuracy: the logits against float's, and the time to quantize.",
        &["model", "engine"],
        &[
            "dB",
            "over best peer",
            "top-1 %",
            "same class %",
            "seconds",
            "CPU seconds",
        ],
    );
    for row in rows {
        table.push(vec![
            row.model.clone(),
            row.engine.to_string(),
            figure(row.sqnr_db, 1),
            figure(margin(row, rows), 1),
            figure(row.top1.map(|share| share * 100.0), 2),
            figure(row.agreement * 100.0, 2),
            figure(row.quantize_seconds, 1),
            figure(row.quantize_cpu_seconds, 1),
        ]);
    }
    table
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
}
