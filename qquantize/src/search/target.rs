//! What a quantized model must reach: the user's own targets, or else those that suit each output.

use super::trial::Trial;
use crate::stats::agreement::{Agreement, Output, OutputKind};
use crate::{Error, QuantizeOptions, Result};

/// The divergence of class scores at which a few samples in a hundred change class, nearly all of
/// them close to a tie.
const CLASS_DIVERGENCE: f64 = 0.01;
/// Errors add up along a sequence, so each of its positions is allowed less.
const POSITION_DIVERGENCE: f64 = 0.005;
/// The share of top classes that may change whatever the divergence, and that of integers.
const CHANGED_CLASSES: f64 = 0.1;
const CHANGED_INTEGERS: f64 = 0.03;
/// So many changes may be ties, however few the samples.
const TIES: u64 = 2;
/// The noise's share of the typical sample: 30 dB. The worst samples may have 10 dB less.
const VALUE_NOISE: f64 = 1e-3;
const WORST_FACTOR: f64 = 10.0;
/// The errors of an embedding average out in any product with it: 23 dB, which is a cosine of 0.9975.
const EMBEDDING_NOISE: f64 = 5e-3;
/// Scores are held to 20 dB too, since values can look like them.
const SCORE_NOISE: f64 = 1e-2;
/// With this many times the default's noise, a model no longer does the float model's job.
const TOLERATED: f64 = 10.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    /// Pursued only as far as that is cheap.
    Default,
    /// What must be reached if the default cannot be.
    Tolerable,
    /// All that the options give.
    Explicit,
}

impl Target {
    pub(super) fn of(options: &QuantizeOptions) -> Self {
        match options.targets().next() {
            Some(_) => Self::Explicit,
            None => Self::Default,
        }
    }

    /// An error if this model or data cannot tell.
    pub(super) fn is_met(self, trial: &Trial, options: &QuantizeOptions) -> Result<bool> {
        match self {
            Self::Default => return Ok(excess(trial) <= 1.0),
            Self::Tolerable => return Ok(excess(trial) <= TOLERATED),
            Self::Explicit => {}
        }
        let mut met = true;
        if let Some(least) = options.min_sqnr {
            let ratios = trial.agreements().filter_map(Agreement::decibels);
            met &= ratios.reduce(f64::min).ok_or(Error::NoFloatOutput)? >= least;
        }
        if let Some(most) = options.max_kl {
            // Where no output looks like scores, the user knows better.
            let kinds = trial.kinds();
            let any_scores = kinds.iter().any(|&kind| divergence_allowed(kind).is_some());
            let outputs = trial
                .agreements()
                .flat_map(|it| it.outputs.iter().zip(&kinds));
            let scores =
                outputs.filter(|(_, kind)| !any_scores || divergence_allowed(**kind).is_some());
            let divergences = scores.filter_map(|(output, _)| output.divergence());
            met &= divergences.reduce(f64::max).ok_or(Error::NoScores)? <= most;
        }
        if let Some(most) = options.max_drop {
            met &= match trial.metric {
                Some([float, quantized]) => float - quantized <= most,
                None if trial.agreement.misfits > 0 => return Err(Error::LabelsDoNotFit),
                None => trial.agreement.drop().ok_or(Error::NoLabels)? <= most,
            };
        }
        Ok(met)
    }

    /// For a message.
    pub(super) fn describe(self, options: &QuantizeOptions) -> String {
        let drop = |most| match options.metric {
            Some(_) => format!("a drop of at most {most} in the metric"),
            None => format!("a top-1 drop of at most {most} points"),
        };
        let parts = [
            options.min_sqnr.map(|least| format!("{least} dB")),
            options
                .max_kl
                .map(|most| format!("a KL divergence of at most {most}")),
            options.max_drop.map(drop),
        ];
        match self {
            Self::Default => "the default target".into(),
            Self::Tolerable => "a result that does the float model's job".into(),
            Self::Explicit => Vec::from_iter(parts.into_iter().flatten()).join(" and "),
        }
    }
}

/// How many times the default target's noise the worst output has.
pub(super) fn excess(trial: &Trial) -> f64 {
    let kinds = trial.kinds();
    let outputs = trial
        .agreements()
        .flat_map(|it| it.outputs.iter().zip(&kinds));
    let excesses = outputs.flat_map(|(output, &kind)| {
        let [changed, all] = output.changes();
        let changed = changed.saturating_sub(TIES) as f64 / all.max(1) as f64;
        // Changes grow with the root of the noise.
        let changes = match kind {
            OutputKind::Embedding | OutputKind::Values => 0.0,
            OutputKind::Integers => changed / CHANGED_INTEGERS,
            OutputKind::Classes | OutputKind::Positions => changed / CHANGED_CLASSES,
        };
        let [divergence, noise] = shares(output, kind);
        [divergence, noise, changes * changes]
    });
    excesses.fold(0.0, f64::max)
}

/// A smooth figure like [`excess`], in which the parts of several layers add up. Outputs beyond
/// `kinds` count as values.
pub(super) fn loss(agreement: &Agreement, kinds: &[OutputKind]) -> f64 {
    let kinds = kinds.iter().chain(std::iter::repeat(&OutputKind::Values));
    let outputs = agreement.outputs.iter().zip(kinds);
    let of = |(output, &kind): (&Output, _)| {
        let [divergence, noise] = shares(output, kind);
        match kind {
            // On a few rows the noise is the steadier of the two.
            OutputKind::Classes => (divergence + noise) / 2.0,
            _ => divergence.max(noise),
        }
    };
    outputs.map(of).sum::<f64>().min(f32::MAX.into())
}

/// An output's divergence and its noise, each over what the default allows.
fn shares(output: &Output, kind: OutputKind) -> [f64; 2] {
    let (divergence, allowed) = match divergence_allowed(kind) {
        Some(allowed) => (
            output.usual_divergence().unwrap_or_default() / allowed,
            SCORE_NOISE,
        ),
        None if kind == OutputKind::Embedding => (0.0, EMBEDDING_NOISE),
        None => (0.0, VALUE_NOISE),
    };
    let [typical, worst] =
        [output.typical_noise(), output.worst_noise()].map(Option::unwrap_or_default);
    [divergence, typical.max(worst / WORST_FACTOR) / allowed]
}

fn divergence_allowed(kind: OutputKind) -> Option<f64> {
    match kind {
        OutputKind::Classes => Some(CLASS_DIVERGENCE),
        OutputKind::Positions => Some(POSITION_DIVERGENCE),
        OutputKind::Integers | OutputKind::Embedding | OutputKind::Values => None,
    }
}
