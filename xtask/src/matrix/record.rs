//! The recorded results: one file for each CPU, into which `--record` merges a run.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::workspace;

/// Figures by name, and those of [`IDENTITY`] that say what they are of.
pub type Row = serde_json::Map<String, Value>;
const IDENTITY: [&str; 4] = ["model", "threads", "function", "length"];

#[derive(Deserialize)]
pub struct Record {
    cpu: Value,
    #[serde(flatten)]
    pub tables: BTreeMap<String, Vec<Row>>,
}

fn folder() -> PathBuf {
    workspace::root().join("tools/bench/results")
}

/// Every record, by the name of its file.
pub fn read_all() -> Result<BTreeMap<String, Record>> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry?.path();
        let record = serde_json::from_slice(&fs::read(&path)?)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok((name.into_owned(), record))
    };
    fs::read_dir(folder())?.map(read).collect()
}

/// Merges the JSON `report` of a run into the record `name`. `held` is the backend that the run was held to.
pub fn add(name: &str, report: &Value, size: u32, held: Option<&str>) -> Result<()> {
    let mut records = read_all()?;
    let record = records.entry(name.to_owned()).or_insert_with(|| Record {
        cpu: report["cpu"].clone(),
        tables: BTreeMap::new(),
    });
    record.merge(report, size, held);
    for (name, record) in &mut records {
        record.refresh_accuracy(report, size);
        fs::write(folder().join(format!("{name}.json")), record.to_json())?;
    }
    Ok(())
}

impl Record {
    fn merge(&mut self, report: &Value, size: u32, held: Option<&str>) {
        let table = |name: &str| held.map_or(name.to_owned(), |held| format!("{name}-{held}"));
        for outcome in list(&report["models"]) {
            let engines = list(&outcome["engines"]);
            let median = |name: &str| {
                let row = engines.iter().find(|row| row["engine"] == name)?;
                row["median_ms"].as_f64()
            };
            let ratio = match held {
                // No other runtime can be held to a backend's instructions.
                Some(_) => (median("openvino-int8").zip(median("qlower"))).map(|(a, b)| a / b),
                None => outcome["peer_over_qlower"].as_f64(),
            };
            let Some(ratio) = ratio else { continue };
            let model = model(outcome, size);
            let identity = json!({"model": model, "threads": outcome["threads"]});
            let row = self.row(&table("speed"), &identity);
            // Only times from the same rounds can be compared.
            row.retain(|key, _| IDENTITY.contains(&key.as_str()));
            set(row, "ratio", &ratio.into());
            for found in engines {
                set(row, text(&found["engine"]), &found["median_ms"]);
            }
            if outcome["threads"] == 1 && model == "resnet50" {
                let row = self.row(&table("loading"), &identity);
                (engines.iter()).for_each(|found| copy(found, &["load_ms", "peak_mib"], row));
            }
        }
        for found in list(&report["accuracy"]) {
            let row = self.row(&table("accuracy"), &json!({"model": model(found, size)}));
            copy(found, &ACCURACY, row);
            copy(found, &["quantize_seconds"], row);
        }
        for found in (list(&report["scaling"]).iter()).filter(|found| found["threads"] == 1) {
            let row = self.row(&table("scaling"), &json!({"model": model(found, size)}));
            let case = match (found["batch"] == 1, found["size"] == size) {
                (true, true) => continue,
                (true, false) => "large_image",
                (false, _) => "large_batch",
            };
            set(row, case, &found["relative_time_per_pixel"]);
        }
        for found in list(&report["slices"]) {
            let identity = json!({"function": found["function"], "length": found["length"]});
            let row = self.row("slices", &identity);
            set(row, text(&found["by"]), &found["median_us"]);
        }
    }

    /// qlower's accuracy is the same on every CPU, so any run renews it.
    fn refresh_accuracy(&mut self, report: &Value, size: u32) {
        for row in self.tables.get_mut("accuracy").into_iter().flatten() {
            for found in list(&report["accuracy"]) {
                if text(&found["engine"]).starts_with("qlower")
                    && row["model"] == model(found, size)
                {
                    copy(found, &ACCURACY, row);
                }
            }
        }
    }

    /// The row of `table` with this identity, which is added if it is missing.
    fn row(&mut self, table: &str, identity: &Value) -> &mut Row {
        let rows = self.tables.entry(table.to_owned()).or_default();
        let is_it = |row: &Row| {
            IDENTITY
                .iter()
                .all(|&key| row.get(key) == identity.get(key))
        };
        let index = rows.iter().position(is_it).unwrap_or_else(|| {
            rows.extend(identity.as_object().cloned());
            rows.len() - 1
        });
        &mut rows[index]
    }

    /// With a line for each row, so that a diff shows what was measured again.
    fn to_json(&self) -> String {
        let tables = self.tables.iter().map(|(name, rows)| {
            let rows = Vec::from_iter(rows.iter().map(|row| format!("  {}", json!(row))));
            format!(",\n \"{name}\": [\n{}\n ]", rows.join(",\n"))
        });
        format!("{{\"cpu\": {}{}}}\n", self.cpu, String::from_iter(tables))
    }
}

const ACCURACY: [&str; 4] = ["agreement", "top1", "sqnr_db", "bytes"];

/// Copies an engine's `figures`, each as `ENGINE.FIGURE`.
fn copy(found: &Value, figures: &[&str], row: &mut Row) {
    for figure in figures {
        let key = format!("{}.{figure}", text(&found["engine"]));
        set(row, &key, &found[figure]);
    }
}

fn set(row: &mut Row, key: &str, figure: &Value) {
    if let Some(figure) = figure.as_f64() {
        row.insert(key.to_owned(), json!((figure * 1e4).round() / 1e4));
    }
}

fn model(found: &Value, size: u32) -> String {
    match (text(&found["model"]), size) {
        (name, 224) => name.to_owned(),
        (name, _) => format!("{name} at {size}x{size}"),
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::engine::Engine::{OpenvinoInt8, OrtInt8, Qlower};
    use super::super::models::tests::outcome;
    use super::*;

    #[test]
    fn a_run_replaces_its_own_rows_whole_and_leaves_the_others() {
        let old = json!({"cpu": "x", "speed": [
            {"model": "model", "threads": 1, "ort-float": 9, "note": "old"},
            {"model": "model", "threads": 2, "qlower": 3}]});
        let mut record: Record = serde_json::from_value(old.clone()).unwrap();
        let times = [(OrtInt8, 12.0), (OpenvinoInt8, 16.0), (Qlower, 8.0)];
        let report = json!({"models": [outcome(&times)]});
        record.merge(&report, 224, None);
        record.merge(&report, 224, Some("avx2"));

        let new: Value = serde_json::from_str(&record.to_json()).unwrap();
        let row = json!({"model": "model", "threads": 1,
            "ort-int8": 12.0, "openvino-int8": 16.0, "qlower": 8.0, "ratio": 1.5});
        assert_eq!(new["speed"], json!([row, old["speed"][1]]));
        assert_eq!(new["speed-avx2"][0]["ratio"], 2.0);
    }
}
