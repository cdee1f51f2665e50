//! Fills the manual's tables from the recorded results.
//!
//! A table follows the line `<!-- results: RECORD TABLE -->`, and ends at the next empty line.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::record::{self, Record, Row};
use crate::workspace;

const PAGES: [&str; 2] = ["README.md", "docs/benchmarks.md"];

/// A title, the key of its figure in a row, and how that is written.
type Column = (&'static str, &'static str, fn(f64) -> String);

const MODEL: Column = ("model", "model", whole);
const SPEED: &[Column] = &[
    MODEL,
    ("threads", "threads", whole),
    ("ORT float", "ort-float", time),
    ("ORT int8", "ort-int8", time),
    ("ORT dynamic", "ort-dynamic", time),
    ("OpenVINO int8", "openvino-int8", time),
    ("OpenVINO dynamic", "openvino-dynamic", time),
    ("PyTorch dynamic", "torch-dynamic", time),
    ("XNNPACK", "xnnpack-int8", time),
    ("qlower", "qlower", time),
    ("speed-up", "ratio", |x| format!("**{x:.2}x**")),
    ("`--dynamic`", "qlower-dynamic", time),
    ("from PT2E", "qlower-pt2e", time),
    ("note", "note", whole),
];
const AGREEMENT: &[Column] = &[
    MODEL,
    ("ORT", "ort-int8.agreement", percent),
    ("OpenVINO", "openvino-int8.agreement", percent),
    ("qlower", "qlower.agreement", percent),
    ("`--dynamic`", "qlower-dynamic.agreement", percent),
];
const TOP1: &[Column] = &[
    MODEL,
    ("float", "torch-float.top1", percent),
    ("ORT", "ort-int8.top1", percent),
    ("OpenVINO", "openvino-int8.top1", percent),
    ("qlower", "qlower.top1", percent),
    ("`--dynamic`", "qlower-dynamic.top1", percent),
];
const SQNR: &[Column] = &[
    MODEL,
    ("ORT", "ort-int8.sqnr_db", tenths),
    ("OpenVINO", "openvino-int8.sqnr_db", tenths),
    ("qlower", "qlower.sqnr_db", tenths),
    ("`--dynamic`", "qlower-dynamic.sqnr_db", tenths),
];
const SIZE: &[Column] = &[
    MODEL,
    ("float `.pt2`", "torch-float.bytes", megabytes),
    ("`.qmodel`", "qlower.bytes", megabytes),
    ("seconds to quantize", "qlower.quantize_seconds", tenths),
];
const LOADING: &[Column] = &[
    MODEL,
    ("ORT, seconds", "ort-int8.load_ms", seconds),
    ("OpenVINO, seconds", "openvino-int8.load_ms", seconds),
    ("qlower, seconds", "qlower.load_ms", seconds),
    ("ORT, MiB", "ort-int8.peak_mib", whole),
    ("OpenVINO, MiB", "openvino-int8.peak_mib", whole),
    ("qlower, MiB", "qlower.peak_mib", whole),
];
const SCALING: &[Column] = &[
    MODEL,
    ("batch 32", "large_batch", times),
    ("ten times the pixels", "large_image", times),
];
const SLICES: &[Column] = &[
    ("function", "function", whole),
    ("values", "length", whole),
    ("a plain copy", "copy_from_slice", whole),
    ("`qkernels`", "qkernels", whole),
    ("`avx2` backend", "avx2 backend", whole),
    ("torch's `quantized_decomposed`", "torch-pt2e", whole),
    ("torch's quantized tensors", "torch", whole),
];
const HEADLINE: &[Column] = &[
    MODEL,
    ("same class: qlower", "qlower.agreement", percent),
    ("ONNX Runtime", "ort-int8.agreement", percent),
    ("OpenVINO", "openvino-int8.agreement", percent),
    ("speed-up: AVX-512 VNNI (Zen 5)", "zen5", times),
    ("AVX2 (Zen 3)", "zen3", times),
];

/// Each page's path, and what it should hold.
pub fn generate() -> Result<Vec<(&'static str, String)>> {
    let records = record::read_all()?;
    let page = |path| {
        let text = fs::read_to_string(workspace::root().join(path))?;
        let filled = fill(&text, &records).with_context(|| format!("in {path}"))?;
        Ok((path, filled))
    };
    PAGES.into_iter().map(page).collect()
}

fn fill(page: &str, records: &BTreeMap<String, Record>) -> Result<String> {
    let (mut filled, mut lines) = (String::new(), page.lines().peekable());
    while let Some(line) = lines.next() {
        filled += &format!("{line}\n");
        if let ["<!--", "results:", record, name, "-->"] = Vec::from_iter(line.split(' '))[..] {
            while lines.next_if(|line| !line.is_empty()).is_some() {}
            filled += &table(records, record, name)?;
        }
    }
    Ok(filled)
}

fn table(records: &BTreeMap<String, Record>, record: &str, name: &str) -> Result<String> {
    let (source, columns) = match name.split('-').next().unwrap_or(name) {
        "speed" => (name, SPEED),
        "loading" => (name, LOADING),
        "scaling" => (name, SCALING),
        "slices" => (name, SLICES),
        "agreement" => ("accuracy", AGREEMENT),
        "top1" => ("accuracy", TOP1),
        "sqnr" => ("accuracy", SQNR),
        "size" => ("accuracy", SIZE),
        "headline" => ("accuracy", HEADLINE),
        _ => bail!("there is no table `{name}`"),
    };
    let rows = records.get(record).and_then(|it| it.tables.get(source));
    let mut rows = (rows.cloned()).with_context(|| format!("`{record}` has no `{source}`"))?;
    if name == "headline" {
        rows.iter_mut().for_each(|row| add_speed_ups(row, records));
    }

    let is_used = |column: &&Column| rows.iter().any(|row| row.contains_key(column.1));
    let columns = Vec::from_iter(columns.iter().filter(is_used));
    let line = |cell: &dyn Fn(&Column) -> String| {
        let cells = Vec::from_iter(columns.iter().map(|column| cell(column)));
        format!("| {} |\n", cells.join(" | "))
    };
    let body = rows.iter().map(|row| {
        line(&|(_, key, write)| match row.get(*key) {
            Some(Value::String(text)) => text.clone(),
            figure => figure.and_then(Value::as_f64).map_or(String::new(), write),
        })
    });
    Ok(line(&|column| column.0.into()) + &line(&|_| "---".into()) + &String::from_iter(body))
}

/// Adds the model's speed-up on one thread, under the name of each record that has it.
fn add_speed_ups(row: &mut Row, records: &BTreeMap<String, Record>) {
    for (name, record) in records {
        let mut timed = record.tables.get("speed").into_iter().flatten();
        if let Some(found) = timed.find(|it| it["model"] == row["model"] && it["threads"] == 1) {
            row.insert(name.clone(), json!(found["ratio"]));
        }
    }
}

fn time(ms: f64) -> String {
    let decimals = usize::from(ms < 10.0) + usize::from(ms < 100.0);
    format!("{ms:.decimals$}")
}

fn whole(x: f64) -> String {
    format!("{x:.0}")
}

fn tenths(x: f64) -> String {
    format!("{x:.1}")
}

fn times(x: f64) -> String {
    format!("{x:.2}x")
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

fn seconds(ms: f64) -> String {
    format!("{:.2}", ms / 1e3)
}

fn megabytes(bytes: f64) -> String {
    format!("{:.2} MB", bytes / 1e6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_table_is_replaced_and_the_text_around_it_stays() {
        let records = json!({"a": {"cpu": "x", "scaling": [{"model": "m", "large_batch": 0.5}]}});
        let records = serde_json::from_value(records).unwrap();
        let page = |table| format!("Above.\n<!-- results: a scaling -->\n{table}\nBelow.\n");
        let fresh = page("| model | batch 32 |\n| --- | --- |\n| m | 0.50x |\n");
        assert_eq!(fill(&page("| old |\n"), &records).unwrap(), fresh);
        assert!(fill("<!-- results: b scaling -->", &records).is_err());
    }
}
