//! How the outputs of the two models agree, summed over samples.

use qgraph::{DType, Tensor};

use super::codes::floats;
use super::noise::Noise;
use super::pair::not_comparable;
use super::{Comparison, OutputReport, Top1};
use crate::data::Batch;
use crate::scores::{best_class, is_row, stray_label};
use crate::text::shape;
use crate::{Port, Result};

/// Stands for the answer of a model whose scores hold a NaN.
const NO_CLASS: i64 = -1;

pub(super) struct Agreement {
    samples: usize,
    outputs: Vec<Output>,
    has_labels: bool,
    /// The positions of those among all the model's.
    judged: Vec<usize>,
    as_quantized: qquantize::Agreement,
}

#[derive(Default)]
struct Output {
    name: String,
    is_float: bool,
    noise: Noise,
    max_error: f64,
    non_finite: u64,
    cosine: Mean,
    same_class: Mean,
    equal: Mean,
    score: Score,
}

/// The labelled samples, by which of the models had them right.
#[derive(Clone, Copy, Default)]
pub(super) struct Score {
    pub labelled: usize,
    pub both: usize,
    pub only_float: usize,
    pub only_quantized: usize,
    /// The first label that is none of the classes, and the number of those.
    stray: Option<(i64, usize)>,
}

#[derive(Default)]
struct Mean {
    sum: f64,
    count: u64,
}

impl Mean {
    fn add(&mut self, value: impl Into<f64>) {
        self.sum += value.into();
        self.count += 1;
    }

    fn value(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

impl Agreement {
    pub fn new(ports: Vec<Port>, judged: Vec<usize>) -> Self {
        let output = |port: Port| Output {
            is_float: port.dtype == DType::F32,
            name: port.name,
            ..Output::default()
        };
        Self {
            samples: 0,
            outputs: judged.iter().map(|&at| output(ports[at].clone())).collect(),
            judged,
            as_quantized: Default::default(),
            has_labels: false,
        }
    }

    pub fn add(&mut self, batch: &Batch, expected: &[Tensor], actual: &[Tensor]) -> Result<()> {
        self.samples += batch.names.len();
        self.has_labels |= batch.labels.iter().any(Option::is_some);
        let judged = |all: &[Tensor]| Vec::from_iter(self.judged.iter().map(|&at| all[at].clone()));
        let (expected, actual) = (judged(expected), judged(actual));
        for (output, (expected, actual)) in
            self.outputs.iter_mut().zip(expected.iter().zip(&actual))
        {
            if expected.shape() != actual.shape() {
                return Err(not_comparable(format!(
                    "they are not a pair: for {}, the output {:?} has the shape {} in the float one \
                     and {} in the quantized one",
                    batch.names[0],
                    output.name,
                    shape(expected.shape()),
                    shape(actual.shape()),
                )));
            }
            match batch.has_rows(expected) {
                true => output.add_samples(expected, actual, &batch.labels),
                false => output.add_elements(&floats(expected), &floats(actual)),
            }
        }
        (self.as_quantized).add(&expected, &actual, &batch.labels);
        Ok(())
    }

    pub fn samples(&self) -> usize {
        self.samples
    }

    /// The distance between two class numbers or indices means little, so floats decide.
    pub fn sqnr_db(&self) -> f64 {
        let any_float = self.outputs.iter().any(|output| output.is_float);
        let deciding = self.outputs.iter().filter(|o| o.is_float == any_float);
        deciding.fold(Comparison::EXACT_DB, |least, o| {
            least.min(o.noise.decibels())
        })
    }

    /// Of the first output whose classes include every label.
    pub fn score(&self) -> Option<Score> {
        let mut scores = self.outputs.iter().map(|output| output.score);
        scores.find(|score| score.labelled > 0 && score.stray.is_none())
    }

    pub fn top1(&self) -> Option<Top1> {
        let score = self.score()?;
        let share = |alone| (score.both + alone) as f64 / score.labelled as f64;
        Some(Top1 {
            float: share(score.only_float),
            quantized: share(score.only_quantized),
            labelled: score.labelled,
        })
    }

    pub fn outputs(&self) -> Vec<OutputReport> {
        let report = |(output, fidelity): (&Output, _)| OutputReport {
            fidelity,
            name: output.name.clone(),
            sqnr_db: output.noise.decibels(),
            max_error: output.max_error,
            cosine: output.cosine.value(),
            top1_agreement: output.same_class.value(),
            equal_share: output.equal.value(),
            non_finite: output.non_finite,
        };
        let names = self.outputs.iter().map(|output| output.name.as_str());
        self.outputs
            .iter()
            .zip(self.as_quantized.fidelities(names))
            .map(report)
            .collect()
    }

    pub fn notices(&self) -> Option<String> {
        const SUSPECT_ACCURACY: f64 = 0.2;
        if let Some(top1) = self.top1() {
            return (top1.float < SUSPECT_ACCURACY).then(|| {
                "the float model gets few labels right; check that they are numbered as its \
                 classes are, and that the data is prepared as in training"
                    .into()
            });
        }
        let stray = self.outputs.iter().find_map(|output| output.score.stray);
        let stray = stray.and_then(|(label, classes)| stray_label(label, classes));
        self.has_labels.then(|| match stray {
            Some(reason) => format!("the labels are not used: {reason}"),
            None => "the labels are not used: no output is a class or a row of scores".into(),
        })
    }
}

impl Output {
    fn add_samples(&mut self, expected: &Tensor, actual: &Tensor, labels: &[Option<i64>]) {
        let length = expected.len() / labels.len();
        let is_row = is_row(&expected.shape()[1..]);
        let (expected, actual) = (floats(expected), floats(actual));
        let rows = expected
            .chunks(length.max(1))
            .zip(actual.chunks(length.max(1)));
        for ((expected, actual), label) in rows.zip(labels) {
            self.add_elements(expected, actual);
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

    fn add_elements(&mut self, expected: &[f32], actual: &[f32]) {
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
