//! The grade of the outputs, by the quantizer's own measure, and the sentence that explains it.

use super::display::clause;
use super::outputs::{Agreement, Score};
use super::{Grade, Verdict};
use crate::text::count;
use crate::{QuantizeError, Result};

/// The most points of top-1 accuracy that are lost for [`Grade::Good`], and for [`Grade::Fair`].
const POINTS_LOST: [f64; 2] = [1.0, 5.0];

pub(super) fn by_default(agreement: &Agreement) -> Verdict {
    let outputs = agreement.outputs();
    let mut findings = Vec::new();
    if let Some((worst, _)) = agreement.worst() {
        let output = &outputs[worst];
        let mut text = format!("{:?} has {}", output.name, clause(&output.fidelity));
        if output.grade != Grade::Good && output.non_finite == 0 {
            text += &format!(", where the target is {}", output.fidelity.kind.target());
        }
        findings.push((output.grade, text));
    }
    if let Some(output) = outputs.iter().find(|output| output.non_finite > 0) {
        let name = &output.name;
        let text = format!("{name:?} has infinity or NaN in only one of the models");
        findings.push((Grade::Poor, text));
    }
    if let (Some(top1), Some(score)) = (agreement.top1(), agreement.score()) {
        let [from, to] = [top1.float, top1.quantized].map(|share| share * 100.0);
        let mut text = format!("top-1 accuracy goes from {from:.2}% to {to:.2}%");
        let grade = match points_lost(&score) {
            lost if lost <= POINTS_LOST[0] => Grade::Good,
            _ if could_be_chance(&score) => {
                text += ", which on so few samples may be chance";
                Grade::Good
            }
            lost if lost <= POINTS_LOST[1] => Grade::Fair,
            _ => Grade::Poor,
        };
        findings.push((grade, text));
    }
    let (grades, findings): (Vec<Grade>, Vec<String>) = findings.into_iter().unzip();
    let grade = grades.into_iter().max().unwrap_or(Grade::Good);
    let samples = count(agreement.samples(), "sample");
    let text = format!(
        "{}: on {samples}, {}.",
        grade.meaning(),
        findings.join("; ")
    );
    Verdict { grade, text }
}

/// By the user's own limit on the loss of their metric, or else of top-1 accuracy.
pub(super) fn by_drop(
    agreement: &Agreement,
    metric: Option<[f64; 2]>,
    most: f64,
) -> Result<Verdict> {
    let (name, [from, to], drop) = match (metric, agreement.top1().zip(agreement.score())) {
        (Some([from, to]), _) => ("The metric", [from, to], from - to),
        (None, Some((top1, score))) => {
            let points = [top1.float, top1.quantized].map(|share| share * 100.0);
            ("Top-1 accuracy", points, points_lost(&score))
        }
        (None, None) => return Err(QuantizeError::NoLabels.into()),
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

fn points_lost(score: &Score) -> f64 {
    100.0 * (score.only_float as f64 - score.only_quantized as f64) / score.labelled as f64
}

/// McNemar's test, at two standard deviations.
fn could_be_chance(score: &Score) -> bool {
    let net = score.only_float.abs_diff(score.only_quantized) as f64;
    net * net < 4.0 * (score.only_float + score.only_quantized) as f64
}
