//! How closely a quantized model's outputs follow the float model's.

use qgraph::Tensor;
use qobserve::ExactSum;
use serde::{Deserialize, Serialize};

use crate::scores::{best_class, stray_label};

/// The ratio that stands for no noise at all, or negated for nothing but noise.
const MOST_DECIBELS: f64 = 200.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Agreement {
    /// For each output: the sums of the squared float values, and of the squared errors.
    energies: Vec<[ExactSum; 2]>,
    /// Samples whose label is one of the first output's classes.
    labelled: u64,
    /// Samples whose label is not.
    pub misfits: u64,
    /// How many the float model got right, and how many the quantized one.
    correct: [u64; 2],
}

impl Agreement {
    /// Elements that are not finite in float, such as those of padding, are left out.
    pub(crate) fn add(&mut self, float: &[Tensor], quantized: &[Tensor], labels: &[Option<i64>]) {
        self.energies.resize_with(float.len(), Default::default);
        for ((float, quantized), sums) in float.iter().zip(quantized).zip(&mut self.energies) {
            let [float, quantized] = [float, quantized].map(|t| t.as_slice().unwrap_or_default());
            let (mut signal, mut noise) = (0.0, 0.0);
            for (&x, &y) in float
                .iter()
                .zip(quantized)
                .filter(|(x, _): &(&f32, &f32)| x.is_finite())
            {
                let (x, y) = (f64::from(x), f64::from(y));
                signal += x * x;
                noise += if y.is_finite() {
                    (x - y) * (x - y)
                } else {
                    f64::INFINITY
                };
            }
            sums[0].add(signal);
            sums[1].add(noise);
        }
        let (Some(float), Some(quantized)) = (float.first(), quantized.first()) else {
            return;
        };
        for (row, label) in labels
            .iter()
            .enumerate()
            .filter_map(|(row, l)| Some((row, (*l)?)))
        {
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

    pub(crate) fn merge(&mut self, other: &Self) {
        let outputs = self.energies.len().max(other.energies.len());
        self.energies.resize_with(outputs, Default::default);
        for (ours, theirs) in self
            .energies
            .iter_mut()
            .flatten()
            .zip(other.energies.iter().flatten())
        {
            ours.merge(theirs);
        }
        self.labelled += other.labelled;
        self.misfits += other.misfits;
        self.correct[0] += other.correct[0];
        self.correct[1] += other.correct[1];
    }

    /// The noise's share of the signal in the worst output; `None` if no output has a float signal.
    pub(crate) fn noise(&self) -> Option<f64> {
        let energies = self
            .energies
            .iter()
            .map(|sums| sums.each_ref().map(ExactSum::value));
        let heard = energies.filter(|&[signal, _]| signal > 0.0);
        heard
            .map(|[signal, noise]| noise / signal)
            .max_by(f64::total_cmp)
    }

    /// [`Agreement::noise`] as a signal-to-noise ratio.
    pub(crate) fn decibels(&self) -> Option<f64> {
        Some((-10.0 * libm::log10(self.noise()?)).clamp(-MOST_DECIBELS, MOST_DECIBELS))
    }

    /// The points of top-1 accuracy that quantizing lost; `None` without labels.
    pub(crate) fn drop(&self) -> Option<f64> {
        let lost = self.correct[0] as f64 - self.correct[1] as f64;
        (self.labelled > 0).then(|| 100.0 * lost / self.labelled as f64)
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
