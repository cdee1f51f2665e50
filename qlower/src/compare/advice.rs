//! What to change in quantizing. Each change is tried first: the float model is quantized again on a few
//! of the samples, and measured on others.

mod parts;

use qgraph::{Hint, Setting};

use super::display::clause;
use super::outputs::Agreement;
use super::pair::Pair;
use super::{CompareOptions, Comparison, Grade, Suggestion, stored_bytes};
use crate::data::Source;
use crate::record::Record;
use crate::text::bytes;
use crate::{Error, Model, Progress, QuantizeOptions, Result};
use parts::Parts;

const STAGE: &str = "trying advice";
const MOST_TRIALS: usize = 3;
/// What a change must divide the loss by. Other calibration samples alone can move it by less.
const LEAST_GAIN: f64 = 1.5;

/// Gives a comparison whose grade is not good its suggestions, or a notice of why it has none.
pub(super) fn add(
    comparison: &mut Comparison,
    (pair, whole): (&Pair, &Agreement),
    data: &dyn Source,
    options: &CompareOptions,
    progress: &mut qquantize::Report,
) -> Result<()> {
    let Some(parts) = Parts::of(data, pair.float)? else {
        let notice = "there are too few samples to measure any advice";
        comparison.notices.push(notice.into());
        return Ok(());
    };
    let metric = comparison.metric.filter(|_| options.max_drop.is_some());
    let trials = Trials {
        float: pair.float,
        record: Record::of(pair.quantized.graph()),
        float_metric: metric.map(|[float, _]| float),
        whole,
        parts,
        options,
    };
    let mut steps = trials.steps(comparison.verdict.grade);
    steps.truncate(MOST_TRIALS);
    let present = trials.measure(pair, progress)?;
    let (mut kept, mut least_loss) = (Vec::new(), present.loss);
    for step in &steps {
        let is_replaced = |old: &Hint| step.iter().any(|new| new.setting() == old.setting());
        let others = kept.iter().filter(|old| !is_replaced(old));
        let hints = Vec::from_iter(others.chain(step).cloned());
        let Some(model) = trials.quantize(&hints, progress)? else {
            continue;
        };
        let outcome = trials.measure(&Pair::new(pair.float, &model)?, progress)?;
        if outcome.loss.max(0.0) * LEAST_GAIN < least_loss {
            let suggestion = trials.suggestion(&hints, &model, [&present, &outcome]);
            comparison.suggestions.insert(0, suggestion);
            (kept, least_loss) = (hints, outcome.loss);
            if outcome.grade == Grade::Good {
                break;
            }
        }
    }
    if kept.is_empty() && !steps.is_empty() {
        let tried = Vec::from_iter(steps.iter().map(|step| Hint::join(step)));
        let (parts, tried) = (&trials.parts, tried.join(" | "));
        let notice = format!("{parts}, each of these gained little or nothing: {tried}");
        comparison.notices.push(notice);
    }
    Ok(())
}

/// All that the trials of one comparison share.
struct Trials<'a> {
    float: &'a Model,
    /// Of the quantized model that is compared.
    record: Record,
    /// The float model's score, if the user's metric decides the verdict.
    float_metric: Option<f64>,
    /// On all the data.
    whole: &'a Agreement,
    parts: Parts,
    options: &'a CompareOptions,
}

/// How a model does on the samples that are held out.
struct Outcome {
    agreement: Agreement,
    metric: Option<f64>,
    /// The drop of the metric, or else the worst output's noise over its target's.
    loss: f64,
    grade: Grade,
}

impl Trials<'_> {
    /// The changes that may help a model of this grade, the least drastic first.
    fn steps(&self, grade: Grade) -> Vec<Vec<Hint>> {
        let used = self.record.options.clone().unwrap_or_default();
        // A model that did no better on its own calibration data does not lack better data.
        let accuracy = self.record.accuracy.as_ref();
        let may_lack_data = accuracy.is_none_or(|measured| measured.grade < grade);
        let own_targets = used.targets().map(|(name, _)| Hint::Unset(name));
        let search = (!used.search).then_some(Hint::Turn(Setting::Search, true));
        let methods = [
            (!used.per_channel).then_some(Hint::Turn(Setting::PerTensor, false)),
            (!used.equalize).then_some(Hint::Turn(Setting::Equalize, true)),
            (!used.bias_correction).then_some(Hint::Turn(Setting::BiasCorrection, true)),
        ];
        let mut targets = match self.float_metric.and(self.options.max_drop) {
            Some(most) => vec![Hint::Set(Setting::MaxDrop, most)],
            None => self.whole.measure().targets_to_ask_for(),
        };
        if !targets.is_empty() {
            targets.extend(search.clone());
        }
        let steps = [
            Vec::from_iter(may_lack_data.then_some(Hint::Calibrate)),
            Vec::from_iter(methods.into_iter().flatten()),
            Vec::from_iter(own_targets.chain(search)),
            targets,
            Vec::from_iter((!used.dynamic).then_some(Hint::Turn(Setting::Dynamic, true))),
        ];
        steps.into_iter().filter(|step| !step.is_empty()).collect()
    }

    /// `None` if the quantizer refuses, as it does a target that is out of reach.
    fn quantize(&self, hints: &[Hint], progress: &mut qquantize::Report) -> Result<Option<Model>> {
        let mut options: QuantizeOptions = self.record.options.clone().unwrap_or_default();
        hints.iter().for_each(|hint| options.follow(hint));
        options.session = self.options.session.clone();
        options.metric = self.float_metric.and(self.options.metric.clone());
        let progress = &mut |now: &Progress| {
            let mut now = *now;
            now.stage = STAGE;
            progress(&now)
        };
        let data = &self.parts.calibration;
        match self
            .float
            .clone()
            .quantize_with_progress(data, &options, progress)
        {
            // These are the caller's own.
            Err(error @ (Error::Cancelled | Error::Quantize(crate::QuantizeError::Data(_)))) => {
                Err(error)
            }
            outcome => Ok(outcome.ok()),
        }
    }

    fn measure(&self, pair: &Pair, progress: &mut qquantize::Report) -> Result<Outcome> {
        let data = &self.parts.held_out;
        let mut agreement = self.whole.emptied();
        let sessions = pair.sessions(&self.options.session)?;
        agreement.run(
            pair,
            &sessions,
            data,
            &self.options.session,
            &mut |so_far, _| {
                Ok(Progress::report(
                    progress,
                    STAGE,
                    so_far.samples(),
                    data.len(),
                )?)
            },
        )?;
        let metric = self.float_metric.and(self.options.metric.as_ref());
        let metric = metric.map(|it| it.of(pair.quantized.graph())).transpose()?;
        let (loss, grade) = match self.float_metric.zip(metric) {
            Some((from, to)) if Some(from - to) <= self.options.max_drop => {
                (from - to, Grade::Good)
            }
            Some((from, to)) => (from - to, Grade::Poor),
            None => {
                let excess = agreement.worst().map_or(0.0, |(_, excess)| excess);
                (excess, Grade::of(excess))
            }
        };
        Ok(Outcome {
            agreement,
            metric,
            loss,
            grade,
        })
    }

    fn suggestion(&self, hints: &[Hint], model: &Model, outcomes: [&Outcome; 2]) -> Suggestion {
        let [before, after] = outcomes.map(|outcome| {
            Vec::from_iter(
                outcome
                    .agreement
                    .outputs()
                    .into_iter()
                    .map(|it| it.fidelity),
            )
        });
        let gain = match outcomes.map(|outcome| outcome.metric) {
            [Some(from), Some(to)] => format!("the metric goes from {from:.4} to {to:.4}"),
            _ => {
                let at = outcomes[0].agreement.worst().map_or(0, |(at, _)| at);
                let (from, to) = (clause(&before[at]), clause(&after[at]));
                format!("{:?} goes from {from}, to {to}", before[at].output)
            }
        };
        let (summary, grade) = (model.summary(), outcomes[1].grade);
        let quantized_bytes = stored_bytes(&summary);
        let raised = summary.accuracy.and_then(|accuracy| accuracy.raised);
        let bits = summary.options.unwrap_or_default().weights;
        let time =
            raised.map(|it| format!(", and about {:.2}x the time of plain int{bits}", it.time));
        // Other data is then not all that changes.
        let maker = match (
            &self.record.options,
            &self.record.accuracy,
            self.record.sqnr_db,
        ) {
            (None, ..) => " with qlower's own quantizer",
            (_, None, Some(_)) => " with this version of qlower",
            _ => "",
        };
        let reason = format!(
            "{grade}{maker}: {}, {gain}. It takes {}{}",
            self.parts,
            bytes(quantized_bytes),
            time.unwrap_or_default(),
        );
        Suggestion {
            flag: Hint::join(hints),
            reason,
            hints: hints.to_vec(),
            grade,
            before,
            after,
            quantized_bytes,
        }
    }
}
