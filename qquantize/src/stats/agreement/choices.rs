//! An output read as scores: what each row chooses, and how its probabilities differ.

use qkernels::float::Unary;
use qobserve::ExactSum;
use serde::{Deserialize, Serialize};

use super::levels::Levels;
use qgraph::scores::{best_class, highest};

/// Scores choose: on average their best class has this probability, and half as much again as chance.
const LEAST_CONFIDENCE: f64 = 0.15;
/// Logits that lead by more, on average, are some other quantity, such as positions in pixels.
const LARGEST_LEAD: f64 = 25.0;
/// What a probability of zero counts as, and the most that one row's divergence can.
const LEAST_LOGIT: f32 = -80.0;
const LANES: usize = 8;

/// Sums over rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Choices {
    rows: u64,
    same: u64,
    /// The first and the last class that the float model ever chose.
    chosen: Option<[i64; 2]>,
    /// Of the float model's highest probability, over the least that scores should have.
    confidence: ExactSum,
    /// Of the distance between its two highest logits.
    lead: ExactSum,
    divergence: ExactSum,
    /// The mean divergence of each sample.
    pub by_sample: Levels,
}

impl Choices {
    /// Takes one sample, which has a row of `classes` scores for each of its positions.
    pub(super) fn add(&mut self, float: &[f32], quantized: &[f32], classes: usize) {
        let (mut ours, mut theirs) = (Softmax::default(), Softmax::default());
        let (mut rows, mut sum) = (0u32, 0.0);
        for (float, quantized) in float.chunks(classes).zip(quantized.chunks(classes)) {
            let Some(class) = best_class(float).filter(|&at| float[at as usize].is_finite()) else {
                continue;
            };
            let are_probabilities = are_probabilities(float);
            ours.set(float, class, are_probabilities);
            let answer = best_class(quantized).filter(|&at| quantized[at as usize].is_finite());
            sum += answer.map_or(f64::from(-LEAST_LOGIT), |answer| {
                theirs.set(quantized, answer, are_probabilities);
                ours.divergence(&theirs)
            });
            rows += 1;
            self.same += u64::from(answer == Some(class));
            self.note([class; 2]);
            let least = LEAST_CONFIDENCE.max(1.5 / classes as f64);
            self.confidence.add(1.0 / ours.total / least);
            self.lead.add(ours.lead(class as usize));
        }
        if rows > 0 {
            self.rows += u64::from(rows);
            self.divergence.add(sum);
            self.by_sample.add(sum / f64::from(rows));
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.same += other.same;
        other.chosen.into_iter().for_each(|ends| self.note(ends));
        self.confidence.merge(&other.confidence);
        self.lead.merge(&other.lead);
        self.divergence.merge(&other.divergence);
        self.by_sample.merge(&other.by_sample);
    }

    /// Whether the float model's rows behave as scores do. A softmax says little of an embedding or
    /// a regression, whose rows choose nothing, or always the same, or beyond any doubt.
    pub(super) fn are_scores(&self) -> bool {
        let rows = self.rows as f64;
        self.chosen.is_some_and(|[first, last]| first != last)
            && self.confidence.value() >= rows
            && self.lead.value() <= LARGEST_LEAD * rows
    }

    pub(super) fn rows(&self) -> u64 {
        self.rows
    }

    pub(super) fn same(&self) -> u64 {
        self.same
    }

    pub(super) fn divergence(&self) -> f64 {
        self.divergence.value() / self.rows.max(1) as f64
    }

    fn note(&mut self, [first, last]: [i64; 2]) {
        let [low, high] = self.chosen.unwrap_or([first, last]);
        self.chosen = Some([low.min(first), high.max(last)]);
    }
}

pub(super) fn are_probabilities(row: &[f32]) -> bool {
    row.iter().all(|x| (0.0..=1.0).contains(x)) && (sum(row, row, |x, _| x) - 1.0).abs() < 1e-3
}

#[derive(Default)]
struct Softmax {
    /// Less the highest.
    logits: Vec<f32>,
    /// Their exponentials, and the sum of those.
    weights: Vec<f32>,
    total: f64,
}

impl Softmax {
    fn set(&mut self, row: &[f32], best: i64, are_probabilities: bool) {
        self.logits.clear();
        match are_probabilities {
            true => self.logits.extend(row.iter().map(|&p| libm::logf(p))),
            false => self.logits.extend(row),
        }
        let top = self.logits[best as usize];
        for logit in &mut self.logits {
            *logit = (*logit - top).max(LEAST_LOGIT);
        }
        self.weights.resize(row.len(), 0.0);
        Unary::Exp.apply(&self.logits, &mut self.weights);
        self.total = sum(&self.weights, &self.weights, |weight, _| weight);
    }

    fn lead(&self, best: usize) -> f64 {
        let second = highest(&self.logits[..best]).max(highest(&self.logits[best + 1..]));
        f64::from(-second)
    }

    /// Kullback and Leibler's, of `other` from this, in nats.
    fn divergence(&self, other: &Self) -> f64 {
        let expected = |logits| sum(&self.weights, logits, |weight, logit| weight * logit);
        let shift = (expected(&self.logits) - expected(&other.logits)) / self.total;
        (shift + libm::log(other.total / self.total)).max(0.0)
    }
}

/// The sum of a term for each pair, in a fixed number of lanes.
pub(super) fn sum(a: &[f32], b: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] += term(a[lane].into(), b[lane].into()));
    }
    let tail = a_tail.iter().zip(b_tail);
    let tail = tail.map(|(&a, &b)| term(a.into(), b.into()));
    sums.into_iter().chain(tail).sum()
}
