//! A comparison as text, and the wording that the page shares with it.

use std::{fmt, iter};

use super::{Comparison, LayerReport, OutputReport, Sources};
use crate::text::{self, bytes, count, percent, plain, row, table};
use crate::{Fidelity, Hint, OutputKind};

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}. {}\n", self.verdict.grade, plain(&self.verdict.text))?;
        let facts = self.facts().into_iter();
        let facts = facts.map(|fact| row![fact.name, format!("{} ({})", fact.value, fact.detail)]);
        writeln!(f, "{}", table(2, facts))?;
        write!(f, "{}", table(2, self.output_rows()))?;
        if !self.layers.is_empty() {
            let samples = count(self.layer_samples, "sample");
            writeln!(f, "\nBy layer, on {samples}. {LAYER_LEGEND}")?;
            write!(f, "{}", table(2, layer_rows(&self.layers)))?;
        }
        write!(f, "{}", text::float_layers(&self.float_layers))?;
        if !self.notices.is_empty() {
            writeln!(f)?;
        }
        for notice in &self.notices {
            writeln!(f, "note: {}", plain(notice))?;
        }
        if !self.suggestions.is_empty() {
            writeln!(f, "\n{}:", self.suggestions_title())?;
        }
        for suggestion in &self.suggestions {
            let [flag, reason] = [&suggestion.flag, &suggestion.reason].map(|text| plain(text));
            writeln!(f, "  {flag}\n      {reason}")?;
        }
        Ok(())
    }
}

const LAYER_LEGEND: &str =
    "Own is the layer alone, fed the float model's values. Higher is better.";

/// One figure about the models as a whole.
pub(super) struct Fact {
    pub name: &'static str,
    pub value: String,
    pub detail: String,
}

impl Comparison {
    pub(super) fn facts(&self) -> Vec<Fact> {
        let fact = |name, value, detail| Fact {
            name,
            value,
            detail,
        };
        let mut facts = Vec::new();
        if let Some(top1) = self.top1 {
            let [from, to] = [top1.float, top1.quantized].map(|share| share * 100.0);
            let labels = count(top1.labelled, "label");
            let detail = format!("{:+.2} points on {labels}", to - from);
            facts.push(fact("top-1", format!("{from:.2}% -> {to:.2}%"), detail));
        }
        if let Some([from, to]) = self.metric {
            facts.push(fact(
                "metric",
                format!("{from:.4} -> {to:.4}"),
                format!("{:+.4}", to - from),
            ));
        }
        let [from, to] = [self.size.float_bytes, self.size.quantized_bytes];
        facts.push(fact(
            "size",
            format!("{} -> {}", bytes(from), bytes(to)),
            text::ratio(from as f64 / to as f64, ["smaller", "larger"]),
        ));
        if let Some(latency) = self.latency {
            let [from, to] = [latency.float_ms, latency.quantized_ms];
            let gain = text::ratio(from / to, ["faster", "slower"]);
            facts.push(fact(
                "latency",
                format!("{} -> {} ms", figure(from), figure(to)),
                format!(
                    "{gain}; {}, {}",
                    latency.backend,
                    count(latency.threads, "thread")
                ),
            ));
        }
        facts.push(fact(
            "in integers",
            format!("{} of multiply-adds", percent(self.integer_mac_share)),
            count(self.float_layers.len(), "float layer"),
        ));
        facts
    }

    pub(super) fn suggestions_title(&self) -> String {
        format!("Next, try `{}`", Hint::Call("quantize"))
    }

    /// A header, and a row for each output.
    pub(super) fn output_rows(&self) -> Vec<Vec<String>> {
        let header = row![
            "output",
            "grade",
            "signal to noise",
            "typical",
            "worst",
            "largest error",
            "cosine",
            "same top-1",
            "KL",
            "equal",
            "same objects"
        ];
        let cells = |output: &OutputReport| {
            let fidelity = &output.fidelity;
            let same_top = fidelity.same.filter(|_| fidelity.kl.is_some());
            row![
                output.name,
                output.grade,
                decibels(output.sqnr_db),
                or_blank(fidelity.typical_db, decibels),
                or_blank(fidelity.worst_db, decibels),
                figure(output.max_error),
                or_blank(output.cosine, |cosine| format!("{cosine:.5}")),
                or_blank(output.top1_agreement.or(same_top), percent),
                or_blank(fidelity.kl, figure),
                or_blank(output.equal_share, percent),
                or_blank(
                    fidelity.same.filter(|_| fidelity.kind == OutputKind::Boxes),
                    percent
                ),
            ]
        };
        without_empty_columns(
            iter::once(header)
                .chain(self.outputs.iter().map(cells))
                .collect(),
        )
    }
}

impl Sources {
    pub(super) fn rows(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let preprocessing = self.preprocessing.as_deref();
        let rows = [
            ("float model", Some(self.float.as_str())),
            ("quantized model", Some(&self.quantized)),
            ("data", Some(&self.data)),
            ("labels", self.labels.as_deref()),
            (
                "preprocessing",
                preprocessing.or(Some("none; values are taken as they are")),
            ),
        ];
        rows.into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
    }
}

/// Every figure by which an output is graded.
pub(super) fn clause(fidelity: &Fidelity) -> String {
    match fidelity.kl.and(fidelity.typical_db.zip(fidelity.worst_db)) {
        Some((typical, worst)) => format!("{fidelity}, {typical:.1} dB ({worst:.1} for the worst)"),
        None => fidelity.to_string(),
    }
}

/// The layers that have an error of their own, by falling error.
pub(super) fn worst_first(layers: &[LayerReport]) -> Vec<&LayerReport> {
    let own = |layer: &LayerReport| layer.own_sqnr_db.unwrap_or(Comparison::EXACT_DB);
    let mut ranked = Vec::from_iter(layers.iter().filter(|l| own(l) < Comparison::EXACT_DB));
    ranked.sort_by(|a, b| own(a).total_cmp(&own(b)));
    ranked
}

/// A header, and a row for each layer.
pub(super) fn layer_rows<'a>(
    layers: impl IntoIterator<Item = &'a LayerReport>,
) -> Vec<Vec<String>> {
    let header = row!["layer", "operator", "own", "accumulated", "clipped", "ms"];
    let cells = |layer: &LayerReport| {
        row![
            layer.name,
            layer.op,
            layer.own_sqnr_db.map_or("float".into(), decibels),
            decibels(layer.accumulated_sqnr_db),
            or_blank(layer.range.as_ref(), |range| small_percent(
                range.clipped_share
            )),
            or_blank(layer.ms, |ms| format!("{ms:.3}")),
        ]
    };
    without_empty_columns(
        iter::once(header)
            .chain(layers.into_iter().map(cells))
            .collect(),
    )
}

fn without_empty_columns(mut rows: Vec<Vec<String>>) -> Vec<Vec<String>> {
    for column in (1..rows[0].len()).rev() {
        if rows[1..].iter().all(|row| row[column].is_empty()) {
            rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
    }
    rows
}

fn or_blank<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}

pub(super) fn decibels(ratio: f64) -> String {
    match ratio >= Comparison::EXACT_DB {
        true => "exact".into(),
        false => format!("{ratio:.1} dB"),
    }
}

/// A share that matters long before it reaches a tenth of a percent.
pub(super) fn small_percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        ..0.001 => "<0.001%".into(),
        small @ ..1.0 => format!("{small:.3}%"),
        _ => percent(share),
    }
}

/// About three significant digits.
pub(super) fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        0.001..0.1 => format!("{value:.4}"),
        0.1..1.0 => format!("{value:.3}"),
        1.0..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        100.0..1e5 => format!("{value:.0}"),
        _ => format!("{value:.1e}"),
    }
}
