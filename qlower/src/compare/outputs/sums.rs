//! The figures of one output that a comparison has beyond the quantizer's.

use qgraph::Tensor;
use qquantize::Noise;

use crate::compare::codes::floats;
use crate::data::Batch;
use crate::scores::{best_class, is_row};

/// Stands for the answer of a model whose scores hold a NaN.
const NO_CLASS: i64 = -1;

#[derive(Default)]
pub(super) struct Output {
    pub name: String,
    pub is_float: bool,
    pub noise: Noise,
    pub max_error: f64,
    /// The sample that has it, and its signal-to-noise ratio.
    pub furthest: Option<(String, f64)>,
    pub non_finite: u64,
    pub cosine: Mean,
    pub same_class: Mean,
    pub equal: Mean,
    pub score: Score,
}

/// The labelled samples, by which of the models had them right.
#[derive(Clone, Copy, Default)]
pub(in crate::compare) struct Score {
    pub labelled: usize,
    pub both: usize,
    pub only_float: usize,
    pub only_quantized: usize,
    /// The first label that is none of the classes, and the number of those.
    pub stray: Option<(i64, usize)>,
}

#[derive(Default)]
pub(super) struct Mean {
    sum: f64,
    count: u64,
}

impl Mean {
    fn add(&mut self, value: impl Into<f64>) {
        self.sum += value.into();
        self.count += 1;
    }

    pub fn value(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

impl Output {
    pub fn add_samples(&mut self, expected: &Tensor, actual: &Tensor, batch: &Batch) {
        let length = expected.len() / batch.names.len();
        let is_row = is_row(&expected.shape()[1..]);
        let (expected, actual) = (floats(expected), floats(actual));
        let rows = expected
            .chunks(length.max(1))
            .zip(actual.chunks(length.max(1)));
        for ((expected, actual), (name, label)) in rows.zip(batch.names.iter().zip(&batch.labels)) {
            let max_error = self.max_error;
            self.add_elements(expected, actual);
            if self.max_error > max_error {
                let mut noise = Noise::default();
                noise.add(expected, actual);
                self.furthest = Some((name.clone(), noise.decibels()));
            }
            if let Some(cosine) = cosine(expected, actual).filter(|_| self.is_float && length > 1) {
                self.cosine.add(cosine);
            }
            let classes = match (self.is_float, is_row, length) {
                (true, true, _) => {
                    [expected, actual].map(|row| best_class(row).unwrap_or(NO_CLASS))
                }
                (false, _, 1) => [expected[0] as i64, actual[0] as i64],
                _ => continue,
            };
            if self.is_float {
                self.same_class.add(classes[0] == classes[1]);
            }
            if let &Some(label) = label {
                self.score
                    .add(classes, label, self.is_float.then_some(length));
            }
        }
    }

    pub fn add_elements(&mut self, expected: &[f32], actual: &[f32]) {
        self.noise.add(expected, actual);
        for (&expected, &actual) in expected.iter().zip(actual) {
            if !self.is_float {
                self.equal.add(expected == actual);
            }
            if expected.is_finite() && actual.is_finite() {
                let error = (f64::from(expected) - f64::from(actual)).abs();
                self.max_error = self.max_error.max(error);
            } else {
                self.non_finite += u64::from(expected.is_finite() != actual.is_finite());
            }
        }
    }
}

impl Score {
    fn add(&mut self, answers: [i64; 2], label: i64, classes: Option<usize>) {
        if let Some(classes) = classes.filter(|&classes| !(0..classes as i64).contains(&label)) {
            self.stray.get_or_insert((label, classes));
        }
        self.labelled += 1;
        match answers.map(|answer| answer == label) {
            [true, true] => self.both += 1,
            [true, false] => self.only_float += 1,
            [false, true] => self.only_quantized += 1,
            [false, false] => {}
        }
    }
}

fn cosine(a: &[f32], b: &[f32]) -> Option<f64> {
    let dot = |a: &[f32], b: &[f32]| -> f64 {
        (a.iter().zip(b))
            .map(|(&a, &b)| f64::from(a) * f64::from(b))
            .sum()
    };
    let cosine = dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
    cosine.is_finite().then(|| cosine.clamp(-1.0, 1.0))
}
