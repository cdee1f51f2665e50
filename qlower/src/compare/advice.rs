//! The verdict on the outputs, and the flags that the layers' errors point to.

use std::collections::BTreeSet;

use qgraph::Graph;

use super::display::decibels;
use super::outputs::{Agreement, Score};
use super::pair::Pair;
use super::{Comparison, Grade, LayerReport, Suggestion, Verdict};
use crate::record::Record;
use crate::summary::POOR_DECIBELS;
use crate::text::{count, percent};
use crate::{Effort, Error, QuantizeOptions, RangeMethod, Result};

/// The least figures for [`Grade::Good`] and [`Grade::Fair`].
const DECIBELS: [f64; 2] = [30.0, POOR_DECIBELS];
const EQUAL_SHARE: [f64; 2] = [0.95, 0.8];
const TOP1_CHANGE: [f64; 2] = [-0.01, -0.05];

/// A range that suits its data clips far less than this.
const MUCH_CLIPPED: f64 = 0.01;
/// A layer stands out if its own error is this far beyond that of the median layer.
const STANDS_OUT_DB: f64 = 10.0;
/// An input that fills its range has about 40 dB.
const COARSE_INPUT_DB: f64 = 25.0;
const MOST_LAYERS_NAMED: usize = 3;

fn grade(figure: f64, [good, fair]: [f64; 2]) -> Grade {
    match figure {
        _ if figure >= good => Grade::Good,
        _ if figure >= fair => Grade::Fair,
        _ => Grade::Poor,
    }
}

pub(super) fn verdict(agreement: &Agreement) -> Verdict {
    let outputs = agreement.outputs();
    let mut findings = Vec::new();
    if outputs.iter().any(|output| output.equal_share.is_none()) {
        let ratio = agreement.sqnr_db();
        let text = format!("the signal-to-noise ratio is {}", decibels(ratio));
        findings.push((grade(ratio, DECIBELS), text));
    } else if let Some(equal) = outputs
        .iter()
        .filter_map(|o| o.equal_share)
        .reduce(f64::min)
    {
        let text = format!("{} of the results are equal", percent(equal));
        findings.push((grade(equal, EQUAL_SHARE), text));
    }
    if let (Some(top1), Some(score)) = (agreement.top1(), agreement.score()) {
        let [from, to] = [top1.float, top1.quantized].map(|share| share * 100.0);
        let mut text = format!("top-1 accuracy goes from {from:.2}% to {to:.2}%");
        let mut grade = grade(top1.quantized - top1.float, TOP1_CHANGE);
        if grade != Grade::Good && could_be_chance(&score) {
            text += ", which on so few samples may be chance";
            grade = Grade::Good;
        }
        findings.push((grade, text));
    }
    if let Some(output) = outputs.iter().find(|output| output.non_finite > 0) {
        let text = format!(
            "{:?} has infinity or NaN in only one of the models",
            output.name
        );
        findings.push((Grade::Poor, text));
    }
    let grade = findings.iter().map(|finding| finding.0).max();
    let grade = grade.unwrap_or(Grade::Good);
    let opening = match grade {
        Grade::Good => "The quantized model follows the float one closely",
        Grade::Fair => "The quantized model loses enough to matter to some tasks",
        Grade::Poor => "The quantized model is far from the float one",
    };
    let findings: Vec<String> = findings.into_iter().map(|finding| finding.1).collect();
    let samples = count(agreement.samples(), "sample");
    let text = format!("{opening}: on {samples}, {}.", findings.join(", and "));
    Verdict { grade, text }
}

/// By the user's own limit on the loss of their metric, or else of top-1 accuracy.
pub(super) fn verdict_on_drop(
    agreement: &Agreement,
    metric: Option<[f64; 2]>,
    most: f64,
) -> Result<Verdict> {
    let mut options = QuantizeOptions::default();
    options.max_drop = Some(most);
    options.check()?;
    let (name, [from, to], drop) = match (metric, agreement.top1().zip(agreement.score())) {
        (Some([from, to]), _) => ("The metric", [from, to], from - to),
        (None, Some((top1, score))) => {
            let lost = score.only_float as f64 - score.only_quantized as f64;
            let points = [top1.float, top1.quantized].map(|share| share * 100.0);
            (
                "Top-1 accuracy",
                points,
                100.0 * lost / score.labelled as f64,
            )
        }
        (None, None) => return Err(Error::NoLabels),
    };
    let (grade, relation) = match drop <= most {
        true => (Grade::Good, "within"),
        false => (Grade::Poor, "beyond"),
    };
    let text = format!(
        "{name} goes from {from:.4} to {to:.4}, which is {relation} the drop of {most} that is allowed."
    );
    Ok(Verdict { grade, text })
}

/// McNemar's test, at two standard deviations.
fn could_be_chance(score: &Score) -> bool {
    let net = score.only_float.abs_diff(score.only_quantized) as f64;
    net * net < 4.0 * (score.only_float + score.only_quantized) as f64
}

pub(super) fn suggestions(comparison: &Comparison, pair: &Pair) -> Vec<Suggestion> {
    let mut suggestions = Vec::new();
    let mut suggest = |flag: &str, reason: &str| {
        let (flag, reason) = (flag.into(), reason.into());
        suggestions.push(Suggestion { flag, reason });
    };
    let is_good = comparison.verdict.grade == Grade::Good;
    let recorded = Record::of(pair.quantized.graph()).options;
    let misfit = misfit(&comparison.layers).filter(|_| !is_good);
    if let Some(sign) = &misfit {
        // No other flag can make up for that.
        suggest(
            "--calib DATA",
            &format!("{sign}. Calibrate on data like this, prepared in the same way"),
        );
        return suggestions;
    }
    let was_measured = Record::of(pair.quantized.graph()).accuracy.is_some();
    match &recorded {
        None => suggest(
            "--calib DATA",
            "the scales are another tool's. From the float model, qlower evens out channels, corrects \
             biases and chooses ranges by their error",
        ),
        Some(options) if options.dynamic && !was_measured => suggest(
            "--calib DATA",
            "with --dynamic or in its place. With data, qlower evens out channels, corrects biases and \
             raises the precision of the layers that need it",
        ),
        Some(_) => {}
    }
    let options = recorded.unwrap_or_default();
    let turned_off = [
        (
            options.search,
            "without --no-search",
            "raises the precision of the layers that need it",
        ),
        (
            options.per_channel,
            "without --per-tensor",
            "gives each channel's weights their own scale",
        ),
        (
            options.equalize,
            "without --no-equalize",
            "evens out channels whose ranges differ",
        ),
        (
            options.bias_correction,
            "without --no-bias-correction",
            "makes up for the mean error of rounded weights",
        ),
    ];
    for (_, flag, reason) in turned_off.into_iter().filter(|(is_on, ..)| !is_on) {
        suggest(flag, reason);
    }
    let outliers = outliers(&comparison.layers, &pair.float_graph);
    if let Some(layer) = outliers.iter().find(|layer| mostly_clips(layer)) {
        let sign = format!(
            "most of the error of {:?} is from values beyond its range",
            layer.name
        );
        match options.range {
            RangeMethod::MinMax => suggest(
                "--calib DATA",
                &format!("{sign}. Calibrate on more samples"),
            ),
            _ => suggest(
                "--observer minmax",
                &format!("{sign}. This clips nothing that calibration saw; more samples help too"),
            ),
        }
    }
    if let Some(worst) = outliers.first().filter(|_| !is_good) {
        let flag = |layer: &&LayerReport| format!("--keep-float {}", quoted(&layer.name));
        let flags: Vec<String> = outliers.iter().map(flag).collect();
        let own = decibels(worst.own_sqnr_db.unwrap_or_default());
        let reason = format!(
            "{:?} alone gives {own}, far less than most layers. In float it is exact, but larger \
             and slower",
            worst.name
        );
        suggest(&flags.join(" "), &reason);
    }
    if options.effort != Effort::High {
        suggest(
            "--effort high",
            "rounds the weights so that their errors cancel on the calibration data. Quantizing takes \
             longer; size and speed stay the same",
        );
    }
    if !is_good {
        let flag = match comparison.top1 {
            Some(top1) if top1.quantized - top1.float < TOP1_CHANGE[0] => {
                "--max-drop 0.5".to_owned()
            }
            _ => format!("--min-sqnr {}", DECIBELS[0]),
        };
        suggest(
            &flag,
            "raises the precision of the cheapest layers that reach that target, and says what they cost",
        );
    }
    suggestions
}

/// A sign that the ranges were measured on other data.
fn misfit(layers: &[LayerReport]) -> Option<String> {
    let clipped = |layer: &LayerReport| layer.range.as_ref().map_or(0.0, |r| r.clipped_share);
    for input in layers.iter().filter(|layer| layer.op == "input") {
        let name = &input.name;
        if clipped(input) > MUCH_CLIPPED {
            return Some(format!(
                "{} of the input {name:?} is clipped",
                percent(clipped(input))
            ));
        }
        if let Some(range) = &input.range
            && input.accumulated_sqnr_db < COARSE_INPUT_DB
            && range.histogram.iter().filter(|&&count| count > 0).count() * 4
                < range.histogram.len()
        {
            return Some(format!("the input {name:?} fills little of its range"));
        }
    }
    let ranges = layers.iter().filter(|layer| layer.range.is_some()).count();
    let tight = layers
        .iter()
        .filter(|layer| clipped(layer) > MUCH_CLIPPED)
        .count();
    let limit = percent(MUCH_CLIPPED);
    (tight * 4 > ranges)
        .then(|| format!("{tight} of {ranges} ranges clip more than {limit} of their values"))
}

pub(super) fn mostly_clips(layer: &LayerReport) -> bool {
    const HALF_DB: f64 = 3.0;
    let figures = layer.range.as_ref().zip(layer.own_sqnr_db);
    figures.is_some_and(|(range, own)| {
        range.clipped_share > 0.0 && range.clipping_sqnr_db < own + HALF_DB
    })
}

/// The layers whose own error stands out, the worst first, if the float model has their names.
fn outliers<'a>(layers: &'a [LayerReport], float: &Graph) -> Vec<&'a LayerReport> {
    let mut ranked = worst_first(layers);
    ranked.retain(|layer| layer.op != "input");
    let median = ranked
        .get(ranked.len() / 2)
        .and_then(|layer| layer.own_sqnr_db);
    let limit = median.map(|median| median - STANDS_OUT_DB);
    let names: BTreeSet<&str> = float.nodes().iter().map(|node| float.label(node)).collect();
    ranked.retain(|layer| layer.own_sqnr_db < limit && names.contains(layer.name.as_str()));
    let mut named: Vec<&LayerReport> = Vec::new();
    for layer in ranked {
        if named.len() < MOST_LAYERS_NAMED && named.iter().all(|other| other.name != layer.name) {
            named.push(layer);
        }
    }
    named
}

/// The layers that have an error of their own, by falling error.
pub(super) fn worst_first(layers: &[LayerReport]) -> Vec<&LayerReport> {
    let own = |layer: &LayerReport| layer.own_sqnr_db.unwrap_or(Comparison::EXACT_DB);
    let mut ranked: Vec<_> = layers
        .iter()
        .filter(|l| own(l) < Comparison::EXACT_DB)
        .collect();
    ranked.sort_by(|a, b| own(a).total_cmp(&own(b)));
    ranked
}

/// A name as one word that a shell leaves alone.
fn quoted(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._/".contains(c);
    match name.chars().all(is_plain) {
        true => name.to_owned(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    }
}
