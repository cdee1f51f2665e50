//! What a quantized model must reach: the user's own targets, or else those that suit each output.

use qgraph::Setting;

use super::trial::Trial;
use crate::stats::agreement::{Agreement, Grade, Output, OutputKind};
use crate::{Error, QuantizeOptions, Result};

/// Whoever asks for 4 bits gives up accuracy, so a result is of use with this many times more noise.
const LENIENCE_FOR_BLOCKS: f64 = 10.0;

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
            Self::Default => return Ok(Grade::of(excess(trial)) == Grade::Good),
            Self::Tolerable if options.has_blocks() => {
                return Ok(Grade::of(excess(trial) / LENIENCE_FOR_BLOCKS) < Grade::Poor);
            }
            Self::Tolerable => return Ok(Grade::of(excess(trial)) < Grade::Poor),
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
            let any_scores = kinds
                .iter()
                .any(|&kind| kind.divergence_allowed().is_some());
            let outputs = trial
                .agreements()
                .flat_map(|it| it.outputs.iter().zip(&kinds));
            let scores =
                outputs.filter(|(_, kind)| !any_scores || kind.divergence_allowed().is_some());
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
        let describe = |(name, value)| match name {
            Setting::MinSqnr => format!("{value} dB"),
            Setting::MaxKl => format!("a KL divergence of at most {value}"),
            _ if options.metric.is_some() => format!("a drop of at most {value} in the metric"),
            _ => format!("a top-1 drop of at most {value} points"),
        };
        match self {
            Self::Default => "the default target".into(),
            Self::Tolerable => "a result that does the float model's job".into(),
            Self::Explicit => Vec::from_iter(options.targets().map(describe)).join(" and "),
        }
    }
}

/// How many times the default target's noise the worst output has.
pub(super) fn excess(trial: &Trial) -> f64 {
    let kinds = trial.kinds();
    let outputs = trial
        .agreements()
        .flat_map(|it| it.outputs.iter().zip(&kinds));
    let excesses = outputs.map(|(output, &kind)| output.excess(kind));
    excesses.fold(0.0, f64::max)
}

/// A smooth figure like [`excess`], in which the parts of several layers add up. Outputs beyond
/// `kinds` count as values.
pub(super) fn loss(agreement: &Agreement, kinds: &[OutputKind]) -> f64 {
    let kinds = kinds.iter().chain(std::iter::repeat(&OutputKind::Values));
    let outputs = agreement.outputs.iter().zip(kinds);
    let of = |(output, &kind): (&Output, _)| {
        let [divergence, noise] = output.shares(kind);
        match kind {
            // On a few rows the noise is the steadier of the two.
            OutputKind::Classes => (divergence + noise) / 2.0,
            _ => divergence.max(noise),
        }
    };
    outputs.map(of).sum::<f64>().min(f32::MAX.into())
}
