//! A model's summary as text.

use std::iter;
use std::path::Path;

use qlower::qgraph::FloatReason;
use qlower::{
    Accuracy, Classes, Fidelity, Hint, Layer, Port, QuantizeOptions, State, Summary, UserOperator,
};

use crate::text::{self, amount, bytes, count, percent, plain, row, table};

/// What `quantize` and `lower` say of the file that they wrote.
pub fn conversion(summary: &Summary, path: &Path, written: u64) -> String {
    wrote(path, &outcome(summary, Vec::new(), written))
}

pub fn wrote(path: &Path, details: &str) -> String {
    let title = plain(&format!("Wrote {}", path.display()));
    format!("{title}\n{details}")
}

/// The same for a model that is in memory, after its inputs and outputs.
pub fn overview(summary: &Summary) -> String {
    outcome(
        summary,
        ports(summary),
        summary.file_bytes.unwrap_or(summary.weight_bytes),
    )
}

/// What a model takes and gives, and what it says of itself.
pub fn interface(summary: &Summary) -> String {
    table(2, ports(summary))
}

fn outcome(summary: &Summary, mut rows: Vec<Vec<String>>, written: u64) -> String {
    let size = match summary.source_bytes.filter(|&before| before != written) {
        Some(before) => {
            let ratio = text::ratio(before as f64 / written as f64, ["smaller", "larger"]);
            format!("{} -> {} ({ratio})", bytes(before), bytes(written))
        }
        None => bytes(written),
    };
    rows.push(row!["size", size]);
    rows.extend(coverage(summary));
    format!("{}{}", table(2, rows), remarks(summary))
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
            runs_in(layer),
            text::shape(&layer.output_shape),
            unless_zero(layer.macs, amount),
            unless_zero(layer.weight_bytes, bytes),
        ]
    });
    let layers = table(4, iter::once(header).chain(layers));

    let mut rows = ports(summary);
    rows.extend(summary.source_bytes.map(|size| row!["size", bytes(size)]));
    rows.push(row!["weights", bytes(summary.weight_bytes)]);
    rows.extend(coverage(summary));
    format!("{layers}\n{}{}", table(2, rows), remarks(summary))
}

fn ports(summary: &Summary) -> Vec<Vec<String>> {
    let port = |kind: &str, port: &Port| {
        row![
            kind,
            format!("{}: {} {}", port.name, port.dtype, text::shape(&port.shape))
        ]
    };
    let inputs = summary.inputs.iter().map(|p| port("input", p));
    inputs
        .chain(summary.guards.iter().map(|guard| row!["only if", guard]))
        .chain(
            summary
                .preprocessing
                .iter()
                .map(|named| row!["images", named]),
        )
        .chain(summary.outputs.iter().map(|p| port("output", p)))
        .chain(
            summary
                .classes
                .iter()
                .map(|classes| row!["classes", first_names(classes)]),
        )
        .chain(
            summary
                .metadata
                .iter()
                .map(|(key, value)| row!["metadata", shortened(&format!("{key}={value}"))]),
        )
        .collect()
}

fn first_names(classes: &Classes) -> String {
    let kind = if classes.multi_label {
        ", any of which may apply"
    } else {
        ""
    };
    shortened(&format!(
        "{}{kind}: {}",
        classes.names.len(),
        classes.names.join("; ")
    ))
}

/// JSON has the whole text.
fn shortened(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

fn runs_in(layer: &Layer) -> &str {
    // These stand between the two.
    let converts = |op: &String| op == "quantize" || op == "dequantize";
    match &layer.body {
        _ if layer.integer => layer.precision.as_deref().unwrap_or("int8"),
        Some(body) if body.iter().all(converts) => "",
        None if layer.attributes.is_some() => "a kernel",
        None if converts(&layer.op) => "",
        _ => "float",
    }
}

fn user_operator(operator: &UserOperator) -> Vec<String> {
    let lack = match operator.opaque {
        0 => String::new(),
        all if all == operator.nodes => "; needs a body or a kernel".into(),
        some => format!("; {some} without a body"),
    };
    row![
        "user's operator",
        format!(
            "{} ({}{lack})",
            operator.name,
            count(operator.nodes, "node")
        )
    ]
}

/// Lowering makes no integer layer of weights that have a scale for each block, say.
fn awaits_lowering(summary: &Summary) -> bool {
    let not_lowered = FloatReason::NotLowered.to_string();
    summary.state == State::Annotated
        && summary
            .float_layers
            .iter()
            .all(|layer| layer.reason == not_lowered)
}

fn coverage(summary: &Summary) -> Vec<Vec<String>> {
    let (share, macs) = (percent(summary.integer_mac_share), amount(summary.macs));
    let float = match (summary.state, summary.float_layers.len()) {
        (State::Float, _) => format!("all; `{}` makes an int8 model", Hint::Call("quantize")),
        (State::Annotated, _) if awaits_lowering(summary) => format!(
            "all; quantization is only simulated until `{}`",
            Hint::Call("lower")
        ),
        (_, 0) => "nothing".into(),
        (_, layers) => count(layers, "layer"),
    };
    let mut rows = vec![
        row!["in integers", format!("{share} of {macs} multiply-adds")],
        row!["in float", float],
    ];
    rows.extend(summary.user_operators.iter().map(user_operator));
    rows
}

/// Each float layer, under its reason, then the notices, and last how it was quantized.
fn remarks(summary: &Summary) -> String {
    let mut remarks = match summary.state {
        State::Float => String::new(),
        _ if awaits_lowering(summary) => String::new(),
        _ => text::float_layers(&summary.float_layers),
    };
    remarks.extend(
        summary
            .notices
            .iter()
            .map(|notice| format!("note: {}\n", plain(notice))),
    );
    let options = summary
        .options
        .as_ref()
        .map(QuantizeOptions::to_toml)
        .unwrap_or_default();
    if !options.is_empty() {
        remarks += &format!(
            "Options: {}\n",
            plain(&Vec::from_iter(options.lines()).join(", "))
        );
    }
    match &summary.accuracy {
        Some(accuracy) => {
            remarks += &measured(
                accuracy,
                summary.options.as_ref().map_or(8, |it| it.weights),
            )
        }
        None if summary.options.is_some() && summary.sqnr_db.is_none() => {
            remarks += "Accuracy was not measured, as no data was given.\n";
        }
        None => {}
    }
    if let Some(sqnr) = summary.sqnr_db {
        remarks += &format!("Signal-to-noise ratio on the calibration data: {sqnr:.1} dB\n");
    }
    if let Some(Accuracy { grade, .. }) = summary.accuracy {
        remarks += &format!("{grade}. {}, on the calibration data.\n", grade.meaning());
    }
    remarks
}

/// What the search raised and what that cost, and then how each output does.
fn measured(accuracy: &Accuracy, bits: u8) -> String {
    /// `inspect` shows the precision of every layer.
    const MOST_NAMED: usize = 4;
    let mut lines = Vec::new();
    let outputs = |title: &str, outputs: &[Fidelity]| {
        let title = outputs
            .first()
            .map(|it| format!("{title}, on {}:", count(it.samples as usize, "sample")));
        let rows = outputs.iter().map(|it| format!("  {}: {it}", it.output));
        Vec::from_iter(title.into_iter().chain(rows))
    };
    if let Some(raised) = &accuracy.raised {
        lines.extend(outputs(
            &format!("Plain int{bits} missed the target"),
            &raised.before,
        ));
        lines.push(format!(
            "Raised, for {:.2}x the size and, by a fixed cost model, about {:.2}x the time:",
            raised.size, raised.time
        ));
        for (precision, layers) in &raised.layers {
            let more = if layers.len() > MOST_NAMED {
                ", ..."
            } else {
                ""
            };
            let named = layers[..layers.len().min(MOST_NAMED)].join(", ");
            lines.push(format!(
                "  {} to {precision} ({named}{more})",
                count(layers.len(), "layer")
            ));
        }
    }
    lines.extend(outputs("Against the float model", &accuracy.outputs));
    lines.extend(outputs(
        "With ranges from the other samples alone",
        &accuracy.held_out,
    ));
    if let Some([float, quantized]) = accuracy.metric {
        lines.push(format!(
            "Metric: {quantized:.4}, against {float:.4} in float"
        ));
    }
    lines.iter().map(|line| plain(line) + "\n").collect()
}
