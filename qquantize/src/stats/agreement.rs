//! How closely a quantized model's outputs follow the float model's, each by what it looks like.

mod choices;
mod detections;
mod fidelity;
mod grade;
mod levels;
mod noise;

use std::ops::RangeInclusive;

use qgraph::{Op, Tensor};
use qobserve::ExactSum;
use serde::{Deserialize, Serialize};

use choices::Choices;
use detections::{Answer, Detections};
pub use fidelity::{Fidelity, OutputKind};
pub use grade::Grade;
use levels::{Levels, decibels};
use noise::MASKED;
pub use noise::Noise;
use qgraph::scores::{best_class, is_row, stray_label};

const EMBEDDING_WIDTHS: RangeInclusive<usize> = 64..=8192;

/// Sums over samples, which merge exactly.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Agreement {
    pub(crate) outputs: Vec<Output>,
    /// Samples whose label is one of the first output's classes.
    labelled: u64,
    /// Samples whose label is not.
    pub(crate) misfits: u64,
    /// How many the float model got right, and how many the quantized one.
    correct: [u64; 2],
}

/// It is measured in every way that its type and shape allow, since only all the samples tell its kind.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Output {
    samples: u64,
    has_positions: bool,
    has_wide_rows: bool,
    /// Whether other samples have shown it to be scores.
    is_known_to_choose: bool,
    choices: Choices,
    detections: Detections,
    /// The sums of the squared float values, and of the squared errors.
    energies: [ExactSum; 2],
    /// By sample: the mean squares of the same, and the second over the first.
    signals: Levels,
    noises: Levels,
    ratios: Levels,
    /// The mean squared errors of the samples that are all zero in float.
    silent_noises: Levels,
    integers: u64,
    equal: u64,
}

impl Agreement {
    /// For outputs that had these kinds on other data. A few samples, or those of one class, do not
    /// show that an output is scores.
    pub fn expecting(kinds: impl IntoIterator<Item = Option<OutputKind>>) -> Self {
        let output = |kind| Output {
            is_known_to_choose: matches!(kind, Some(OutputKind::Classes | OutputKind::Positions)),
            ..Output::default()
        };
        Self {
            outputs: kinds.into_iter().map(output).collect(),
            ..Self::default()
        }
    }

    /// What each output looks like.
    pub fn kinds(&self) -> Vec<OutputKind> {
        self.outputs.iter().map(Output::kind).collect()
    }

    /// Two results whose size depends on the data, at one size. What only one has counts as an error against 0.
    pub fn aligned(pair: [&Tensor; 2]) -> [Tensor; 2] {
        let [a, b] = pair;
        [[a, b], [b, a]].map(|[own, other]| {
            let lengths = own.shape().iter().zip(other.shape());
            let after = Vec::from_iter(lengths.map(|(own, other)| other.saturating_sub(*own)));
            let (is_short, before) = (after.iter().any(|&more| more > 0), vec![0; after.len()]);
            let pad = Op::Pad {
                before,
                after,
                value: 0.0,
            };
            is_short
                .then(|| pad.evaluate(&[own]).ok())
                .flatten()
                .unwrap_or_else(|| own.clone())
        })
    }

    /// Takes the outputs of one run, with a label or `None` for each of its samples.
    pub fn add(&mut self, float: &[Tensor], quantized: &[Tensor], labels: &[Option<i64>]) {
        let (float, quantized): (Vec<_>, Vec<_>) = float
            .iter()
            .zip(quantized)
            .map(|(a, b)| Self::aligned([a, b]).into())
            .unzip();
        let (float, quantized) = (&float[..], &quantized[..]);
        self.outputs.resize_with(float.len(), Default::default);
        for ((float, quantized), output) in float.iter().zip(quantized).zip(&mut self.outputs) {
            output.add(float, quantized, labels.len());
        }
        self.add_detections(float, quantized, labels.len());
        let (Some(float), Some(quantized)) = (float.first(), quantized.first()) else {
            return;
        };
        let labels = labels.iter().enumerate();
        for (row, label) in labels.filter_map(|(row, label)| Some((row, (*label)?))) {
            match [float, quantized].map(|scores| is_right(scores, row, label)) {
                [Some(a), Some(b)] => {
                    self.labelled += 1;
                    self.correct[0] += u64::from(a);
                    self.correct[1] += u64::from(b);
                }
                _ => self.misfits += 1,
            }
        }
    }

    /// For each output of four floats for each position, beside one with scores for those positions.
    fn add_detections(&mut self, float: &[Tensor], quantized: &[Tensor], samples: usize) {
        for (at, output) in self.outputs.iter_mut().enumerate() {
            let &[rows, positions @ (1..), 4] = float[at].shape() else {
                continue;
            };
            let has_scores = |&other: &usize| {
                other != at
                    && matches!(*float[other].shape(), [a, b, (1..)] if [a, b] == [rows, positions])
            };
            // A detector may also give the features of each position, after its scores.
            let Some(scores) = (0..float.len()).find(has_scores) else {
                continue;
            };
            let [ours, theirs] = [float, quantized].map(|all| Answer::each(&all[at], &all[scores]));
            for (ours, theirs) in ours.into_iter().zip(theirs).take(samples) {
                output.detections.add(ours, theirs);
            }
        }
    }

    /// The figures of the outputs, which have these names.
    pub fn fidelities<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<Fidelity> {
        let outputs = self.outputs.iter().zip(names);
        outputs
            .map(|(output, name)| output.fidelity(name))
            .collect()
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        let outputs = self.outputs.len().max(other.outputs.len());
        self.outputs.resize_with(outputs, Default::default);
        for (ours, theirs) in self.outputs.iter_mut().zip(&other.outputs) {
            ours.merge(theirs);
        }
        self.labelled += other.labelled;
        self.misfits += other.misfits;
        self.correct[0] += other.correct[0];
        self.correct[1] += other.correct[1];
    }

    /// The signal-to-noise ratio of the worst output; `None` if no output has a float signal.
    pub(crate) fn decibels(&self) -> Option<f64> {
        let noises = self.outputs.iter().filter_map(Output::noise);
        noises.max_by(f64::total_cmp).map(decibels)
    }

    /// The points of top-1 accuracy that quantizing lost; `None` without labels.
    pub(crate) fn drop(&self) -> Option<f64> {
        let lost = self.correct[0] as f64 - self.correct[1] as f64;
        (self.labelled > 0).then(|| 100.0 * lost / self.labelled as f64)
    }
}

impl Output {
    pub(crate) fn kind(&self) -> OutputKind {
        let chooses =
            self.choices.are_scores() || (self.is_known_to_choose && self.choices.rows() > 0);
        match (chooses, self.has_positions) {
            _ if self.integers > 0 => OutputKind::Integers,
            _ if self.is_boxes() => OutputKind::Boxes,
            (true, false) => OutputKind::Classes,
            (true, true) => OutputKind::Positions,
            (false, _) if self.has_wide_rows => OutputKind::Embedding,
            (false, _) => OutputKind::Values,
        }
    }

    fn is_boxes(&self) -> bool {
        self.detections.are_in(self.samples)
    }

    /// The noise's share of the signal, over all samples.
    pub(crate) fn noise(&self) -> Option<f64> {
        let [signal, noise] = self.energies.each_ref().map(ExactSum::value);
        (signal > 0.0).then(|| noise / signal)
    }

    /// The same for the median sample, or the median object's box.
    fn typical_noise(&self) -> Option<f64> {
        match self.is_boxes() {
            true => self.detections.ratios.median(),
            false => self.ratios.median(),
        }
    }

    /// The same for the worst samples, of which one that is merely faint is not.
    fn worst_noise(&self) -> Option<f64> {
        if self.is_boxes() {
            return self.detections.ratios.high(20);
        }
        let one_in = |share| {
            let against_median = self.noises.high(share)? / self.signals.median()?;
            Some(self.ratios.high(share)?.min(against_median))
        };
        // Rarer samples may have 10 dB less again, but may not be ruined.
        let worst = one_in(20)?.max(one_in(100)? / 10.0);
        let silent = self.silent_noises.high(20).unwrap_or_default() / self.signals.median()?;
        Some(worst.max(silent).max(self.typical_noise()?))
    }

    /// The mean divergence of the rows, if they are there to be read as scores.
    pub(crate) fn divergence(&self) -> Option<f64> {
        (self.choices.rows() > 0).then(|| self.choices.divergence())
    }

    /// The same without the samples that have most.
    fn usual_divergence(&self) -> Option<f64> {
        self.choices.by_sample.trimmed_mean()
    }

    /// How many rows, objects or integers differ from the float model's, and how many there are.
    fn changes(&self) -> [u64; 2] {
        match self.integers {
            0 if self.is_boxes() => self.detections.changes(),
            0 => [
                self.choices.rows() - self.choices.same(),
                self.choices.rows(),
            ],
            all => [all - self.equal, all],
        }
    }

    fn fidelity(&self, name: &str) -> Fidelity {
        let (kind, [changed, all]) = (self.kind(), self.changes());
        // Few digits keep a file's record short.
        let rounded = |value: f64, unit: f64| (value * unit).round() / unit;
        let decibels = |noise: Option<f64>| noise.map(|noise| rounded(decibels(noise), 100.0));
        let divergence = kind.divergence_allowed().and(self.divergence());
        Fidelity {
            output: name.into(),
            kind,
            samples: self.samples,
            same: kind
                .changes_allowed()
                .map(|_| (all - changed) as f64 / all as f64),
            kl: divergence.map(|divergence| rounded(divergence, 1e8)),
            sqnr_db: decibels(self.noise()),
            typical_db: decibels(self.typical_noise()),
            worst_db: decibels(self.worst_noise()),
        }
    }

    fn add(&mut self, float: &Tensor, quantized: &Tensor, samples: usize) {
        let is_lost = float
            .as_slice::<f32>()
            .is_some_and(|all| all.iter().all(|x| x.is_nan()));
        self.samples += if is_lost { 0 } else { samples as u64 };
        // An output without a row for each sample is taken whole.
        let (count, shape) = match float.shape() {
            [rows, rest @ ..] if *rows == samples => (samples, rest),
            whole => (1, whole),
        };
        let length: usize = shape.iter().product();
        if length == 0 {
            return;
        }
        let (Some(float), Some(quantized)) = (float.as_slice::<f32>(), quantized.as_slice()) else {
            let size = float.dtype().size();
            let pairs = (float.bytes().chunks(size)).zip(quantized.bytes().chunks(size));
            self.integers += (count * length) as u64;
            self.equal += pairs.take(count * length).filter(|(a, b)| a == b).count() as u64;
            return;
        };
        let classes = match *shape {
            _ if is_row(shape) => Some(length),
            [_, classes] if classes > 1 => Some(classes),
            _ => None,
        };
        self.has_positions |= classes.is_some_and(|classes| classes < length);
        self.has_wide_rows |= classes.is_some_and(|width| EMBEDDING_WIDTHS.contains(&width));
        let pairs = float.chunks(length).zip(quantized.chunks(length));
        for (float, quantized) in pairs.take(count) {
            self.add_noise(float, quantized);
            if let Some(classes) = classes {
                self.choices.add(float, quantized, classes);
            }
        }
    }

    /// Elements that are no ordinary numbers in float are left out.
    fn add_noise(&mut self, float: &[f32], quantized: &[f32]) {
        let mut sums = Noise::default();
        sums.add_where(float, quantized, |x, _| x.abs() < MASKED);
        let Noise { signal, error } = sums;
        let noise = if error.is_nan() { f64::INFINITY } else { error };
        self.energies[0].add(signal);
        self.energies[1].add(noise);
        if signal > 0.0 {
            self.signals.add(signal / float.len() as f64);
            self.noises.add(noise / float.len() as f64);
            self.ratios.add(noise / signal);
        } else {
            self.silent_noises.add(noise / float.len() as f64);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.samples += other.samples;
        self.has_positions |= other.has_positions;
        self.has_wide_rows |= other.has_wide_rows;
        self.choices.merge(&other.choices);
        self.detections.merge(&other.detections);
        self.energies[0].merge(&other.energies[0]);
        self.energies[1].merge(&other.energies[1]);
        self.signals.merge(&other.signals);
        self.noises.merge(&other.noises);
        self.ratios.merge(&other.ratios);
        self.silent_noises.merge(&other.silent_noises);
        self.integers += other.integers;
        self.equal += other.equal;
    }
}

/// Whether a sample's highest score, or its class itself, is `label`. `None` if it could not be.
fn is_right(output: &Tensor, row: usize, label: i64) -> Option<bool> {
    let classes = output.len().checked_div(*output.shape().first()?)?;
    if let Some(chosen) = output.as_slice::<i64>().filter(|_| classes == 1) {
        return Some(*chosen.get(row)? == label);
    }
    let scores = output
        .as_slice::<f32>()?
        .get(row * classes..(row + 1) * classes)?;
    (classes > 1 && stray_label(label, classes).is_none())
        .then(|| best_class(scores) == Some(label))
}
