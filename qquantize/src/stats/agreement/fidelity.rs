//! How one output follows the float model's, as plain data.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What an output looks like, by its type, its shape and the float model's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutputKind {
    /// A row of logits or probabilities for each sample.
    Classes,
    /// Such a row for each token or frame.
    Positions,
    /// Integers or bools.
    Integers,
    /// A detector's box for each position, beside an output with the scores of those positions.
    Boxes,
    /// A row of 64 to 8,192 other floats for each sample or token.
    Embedding,
    /// Any other floats: a regression, an image, a sound.
    Values,
}

/// How closely one output of a quantized model follows the float model's. It prints as a clause with
/// the figures that suit its kind. Ratios are in decibels, where 200 stands for no noise at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fidelity {
    /// The output's name.
    pub output: String,
    /// What it looks like.
    pub kind: OutputKind,
    /// How many samples were measured.
    pub samples: u64,
    /// The share of rows with the float model's top class, of integers that are equal, or of the objects
    /// that the other model finds too.
    pub same: Option<f64>,
    /// For scores: the mean Kullback-Leibler divergence of a row from the float model's, in nats.
    pub kl: Option<f64>,
    /// For floats: the signal-to-noise ratio of all samples together.
    pub sqnr_db: Option<f64>,
    /// For floats: that of the median sample, or of the median object's box.
    pub typical_db: Option<f64>,
    /// For floats: that which all but the worst twentieth of the samples reach, and all but the
    /// worst hundredth come within 10 dB of. The noise of a faint sample is set against the median
    /// sample's signal.
    pub worst_db: Option<f64>,
}

impl fmt::Display for Fidelity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let same = self.same.unwrap_or(1.0) * 100.0;
        let rows = match (self.kind, self.typical_db.zip(self.worst_db)) {
            (OutputKind::Classes, _) => "samples",
            (OutputKind::Positions, _) => "positions",
            (OutputKind::Integers, _) => return write!(f, "{same:.1}% equal"),
            (OutputKind::Boxes, None) => return f.write_str("none of the same objects"),
            (OutputKind::Boxes, Some((typical, worst))) => {
                return write!(
                    f,
                    "{same:.1}% the same objects, {typical:.1} dB for the typical box and {worst:.1} dB for the worst"
                );
            }
            (_, None) => return f.write_str("no signal"),
            (_, Some((typical, worst))) => {
                return write!(
                    f,
                    "{typical:.1} dB for the typical sample and {worst:.1} dB for the worst"
                );
            }
        };
        let kl = self.kl.unwrap_or_default();
        write!(
            f,
            "the same top class for {same:.1}% of {rows}, KL divergence {kl:.4}"
        )
    }
}
