//! The default target of each kind of output, by which the search, its summary and a comparison all judge.

use std::fmt;

use qgraph::{Hint, Setting};
use serde::{Deserialize, Serialize};

use super::levels::decibels;
use super::{Agreement, Output, OutputKind};

/// So many changes may be ties, however few the samples.
const TIES: u64 = 2;
/// The worst samples may have 10 dB less than the typical one.
const WORST_FACTOR: f64 = 10.0;
/// With this many times the target's noise, a model no longer does the float model's job.
const TOLERATED: f64 = 10.0;
/// The share of the target's noise to ask for, where other data is to meet the target too.
const MARGIN: f64 = 0.5;

/// How usable a quantized model is likely to be. The worse is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Grade {
    /// It follows the float model closely.
    Good,
    /// It loses enough to matter to some tasks.
    Fair,
    /// It should not be used as it is.
    Poor,
}

impl Grade {
    /// For so many times the noise that the default target allows.
    #[doc(hidden)]
    pub fn of(excess: f64) -> Self {
        match excess {
            ..=1.0 => Self::Good,
            ..=TOLERATED => Self::Fair,
            _ => Self::Poor,
        }
    }

    /// As the start of a sentence.
    #[doc(hidden)]
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Good => "The quantized model follows the float one closely",
            Self::Fair => "The quantized model loses enough to matter to some tasks",
            Self::Poor => "The quantized model is far from the float one",
        }
    }
}

impl fmt::Display for Grade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl OutputKind {
    /// The most divergence of a row of scores.
    pub(crate) fn divergence_allowed(self) -> Option<f64> {
        match self {
            // A few samples in a hundred change class, nearly all of them close to a tie.
            Self::Classes => Some(0.01),
            // Errors add up along a sequence.
            Self::Positions => Some(0.005),
            Self::Integers | Self::Boxes | Self::Embedding | Self::Values => None,
        }
    }

    /// The share of answers that may change.
    pub(super) fn changes_allowed(self) -> Option<f64> {
        match self {
            Self::Classes | Self::Positions | Self::Boxes => Some(0.1),
            Self::Integers => Some(0.03),
            Self::Embedding | Self::Values => None,
        }
    }

    /// The noise's share of the typical sample.
    fn noise_allowed(self) -> f64 {
        match self {
            // Scores are held to 20 dB too, since values can look like them.
            Self::Classes | Self::Positions => 1e-2,
            // The errors of an embedding average out in any product with it: a cosine of 0.9975.
            Self::Embedding => 5e-3,
            Self::Integers | Self::Boxes | Self::Values => 1e-3,
        }
    }

    /// The default target, in words.
    #[doc(hidden)]
    pub fn target(self) -> String {
        let [typical, worst] = [1.0, WORST_FACTOR].map(|by| decibels(by * self.noise_allowed()));
        let parts = [
            (self.changes_allowed()).map(|most| format!("{:.0}%", 100.0 * (1.0 - most))),
            (self.divergence_allowed()).map(|most| format!("a divergence of {most}")),
            (self != Self::Integers).then(|| format!("{typical:.0} dB ({worst:.0} for the worst)")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}

impl Output {
    /// How many times the target's noise it has, as an output of this kind.
    pub(crate) fn excess(&self, kind: OutputKind) -> f64 {
        let [changed, all] = self.changes();
        let changed = changed.saturating_sub(TIES) as f64 / all.max(1) as f64;
        let changes = kind.changes_allowed().map_or(0.0, |most| changed / most);
        let [divergence, noise] = self.shares(kind);
        // Changes grow with the root of the noise.
        divergence.max(noise).max(changes * changes)
    }

    /// Its divergence and its noise, each over what the target allows.
    pub(crate) fn shares(&self, kind: OutputKind) -> [f64; 2] {
        let divergence = self.usual_divergence().zip(kind.divergence_allowed());
        let [typical, worst] =
            [self.typical_noise(), self.worst_noise()].map(Option::unwrap_or_default);
        [
            divergence.map_or(0.0, |(divergence, most)| divergence / most),
            typical.max(worst / WORST_FACTOR) / kind.noise_allowed(),
        ]
    }
}

impl Agreement {
    /// For each output, how many times the target's noise it has.
    pub fn excesses(&self) -> Vec<f64> {
        Vec::from_iter(self.outputs.iter().map(|it| it.excess(it.kind())))
    }

    /// The targets of the user's own that ask for what these outputs lack, at any cost.
    pub fn targets_to_ask_for(&self) -> Vec<Hint> {
        let (mut divergences, mut noises) = (Vec::new(), Vec::new());
        for output in &self.outputs {
            let kind = output.kind();
            if output.excess(kind) > 1.0 {
                divergences.extend(kind.divergence_allowed());
            }
            if output.shares(kind)[1] > 1.0 {
                noises.push(kind.noise_allowed());
            }
        }
        let least = |allowed: Vec<f64>| Some(MARGIN * allowed.into_iter().reduce(f64::min)?);
        let hints = [
            least(divergences).map(|most| Hint::Set(Setting::MaxKl, most)),
            least(noises).map(|most| Hint::Set(Setting::MinSqnr, decibels(most).round())),
        ];
        hints.into_iter().flatten().collect()
    }
}
