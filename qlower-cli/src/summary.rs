//! A model's summary as text.

use std::collections::BTreeMap;
use std::iter;
use std::path::Path;

use qlower::{FloatLayer, Port, State, Summary};

use crate::text::{self, amount, bytes, count, percent, plain, row, table};

/// What `quantize` and `lower` say of the file that they wrote.
pub fn conversion(summary: &Summary, path: &Path, written: u64) -> String {
    let size = match summary.source_bytes {
        Some(before) => {
            let (ratio, way) = match before as f64 / written as f64 {
                ratio if ratio >= 1.0 => (ratio, "smaller"),
                ratio => (1.0 / ratio, "larger"),
            };
            format!(
                "{} -> {} ({ratio:.2}x {way})",
                bytes(before),
                bytes(written)
            )
        }
        None => bytes(written),
    };
    let mut rows = vec![row!["size", size]];
    rows.extend(coverage(summary));
    let title = plain(&format!("Wrote {}", path.display()));
    format!("{title}\n{}{}", table(2, rows), remarks(summary))
}

/// What `inspect` says: the layers, and below them, where the eye lands, the whole.
pub fn inspection(summary: &Summary) -> String {
    let header = row![
        "layer",
        "operator",
        "runs in",
        "output",
        "multiply-adds",
        "weights"
    ];
    let layers = summary.layers.iter().map(|layer| {
        let unless_zero = |value, show: fn(u64) -> String| match value {
            0 => String::new(),
            _ => show(value),
        };
        row![
            layer.name,
            layer.op,
            match layer.op {
                _ if layer.integer => "int8",
                // These stand between the two.
                "quantize" | "dequantize" => "",
                _ => "float",
            },
            text::shape(&layer.output_shape),
            unless_zero(layer.macs, amount),
            unless_zero(layer.weight_bytes, bytes),
        ]
    });
    let layers = table(4, iter::once(header).chain(layers));

    let port = |kind: &str, port: &Port| {
        row![
            kind,
            format!("{}: {} {}", port.name, port.dtype, text::shape(&port.shape))
        ]
    };
    let mut rows: Vec<_> = summary.inputs.iter().map(|p| port("input", p)).collect();
    rows.extend(summary.outputs.iter().map(|p| port("output", p)));
    rows.extend(summary.source_bytes.map(|size| row!["size", bytes(size)]));
    rows.push(row!["weights", bytes(summary.weight_bytes)]);
    rows.extend(coverage(summary));
    format!("{layers}\n{}{}", table(2, rows), remarks(summary))
}

fn coverage(summary: &Summary) -> [Vec<String>; 2] {
    let (share, macs) = (percent(summary.integer_mac_share), amount(summary.macs));
    let float = match (summary.state, summary.float_layers.len()) {
        (State::Float, _) => "all; `qlower quantize MODEL --calib DATA` makes an int8 model".into(),
        (State::Annotated, _) => "all; quantization is only simulated until `qlower lower`".into(),
        (_, 0) => "nothing".into(),
        (_, layers) => count(layers, "layer"),
    };
    [
        row!["in integers", format!("{share} of {macs} multiply-adds")],
        row!["in float", float],
    ]
}

/// Each float layer, under its reason, and then the notices.
fn remarks(summary: &Summary) -> String {
    let mut lines = Vec::new();
    if summary.state == State::Integer {
        let (intended, mut layers): (Vec<&FloatLayer>, Vec<_>) =
            (summary.float_layers.iter()).partition(|layer| layer.by_design);
        let mut counts = BTreeMap::new();
        for layer in intended {
            *counts.entry(layer.op).or_insert(0) += 1;
        }
        if !counts.is_empty() {
            let counts: Vec<_> = counts.iter().map(|(op, n)| format!("{n} {op}")).collect();
            let line = format!("In float by design, for accuracy: {}", counts.join(", "));
            lines.extend([String::new(), line]);
        }
        layers.sort_by_key(|layer| (&layer.reason, &layer.advice));
        for group in layers.chunk_by(|a, b| (&a.reason, &a.advice) == (&b.reason, &b.advice)) {
            lines.extend([String::new(), format!("In float: {}", group[0].reason)]);
            lines.extend(group.iter().map(|layer| match layer.macs {
                0 => format!("  {} ({})", layer.name, layer.op),
                macs => format!(
                    "  {} ({}, {} multiply-adds)",
                    layer.name,
                    layer.op,
                    amount(macs)
                ),
            }));
            lines.push(format!("What to do: {}", group[0].advice));
        }
    }
    lines.extend(
        summary
            .notices
            .iter()
            .map(|notice| format!("note: {notice}")),
    );
    lines.iter().map(|line| plain(line) + "\n").collect()
}
