//! An output read as a detector's boxes. Most of them hold no object and mean nothing, and an object may
//! move from one to another, so the two models' detections are matched as sets.

use qgraph::Tensor;
use serde::{Deserialize, Serialize};

use super::choices::{are_probabilities, sum};
use super::levels::Levels;
use qgraph::scores::best_class;

/// The intersection over union from which two boxes show the same object, as in PASCAL VOC.
const SAME_OBJECT: f32 = 0.5;
/// As many as COCO scores. It bounds the time of matching.
const MOST_OBJECTS: usize = 100;

/// One model's answer for one sample: four numbers and a row of scores for each position.
#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    boxes: &'a [[f32; 4]],
    scores: &'a [f32],
}

/// Sums over samples.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Detections {
    /// The samples that looked like a detector's.
    samples: u64,
    /// The objects of the float model, and of the quantized one.
    found: [u64; 2],
    /// The noise's share of each box that both have.
    pub ratios: Levels,
}

impl Detections {
    pub(super) fn add(&mut self, float: Answer, quantized: Answer) {
        let Some((layout, empty)) = Layout::of(float.boxes).zip(Empty::of(float)) else {
            return;
        };
        let (ours, mut theirs) = (float.objects(empty), quantized.objects(empty));
        self.samples += 1;
        self.found[0] += ours.len() as u64;
        self.found[1] += theirs.len() as u64;
        for object in ours {
            let rivals = theirs.iter().enumerate();
            let best = rivals
                .filter(|(_, other)| other.class == object.class)
                .map(|(at, other)| (at, layout.overlap(object.place, other.place)))
                .filter(|&(_, overlap)| overlap >= SAME_OBJECT)
                .max_by(|a, b| a.1.total_cmp(&b.1));
            if let Some((at, _)) = best {
                let (ours, theirs) = (&object.place, &theirs.remove(at).place);
                let noise = sum(ours, theirs, |x, y| (x - y) * (x - y));
                self.ratios.add(noise / sum(ours, ours, |x, _| x * x));
            }
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.samples += other.samples;
        self.found[0] += other.found[0];
        self.found[1] += other.found[1];
        self.ratios.merge(&other.ratios);
    }

    /// Whether most of so many samples looked like a detector's, and the float model found anything.
    pub(super) fn are_in(&self, samples: u64) -> bool {
        self.found[0] > 0 && 2 * self.samples > samples
    }

    /// How many objects only one model has, and how many the two have together.
    pub(super) fn changes(&self) -> [u64; 2] {
        let all = self.found[0] + self.found[1];
        [all.saturating_sub(2 * self.ratios.count()), all]
    }
}

struct Object {
    class: i64,
    score: f32,
    place: [f32; 4],
}

impl<'a> Answer<'a> {
    /// One for each sample of two tensors with three axes; none unless both are floats.
    pub(super) fn each(boxes: &'a Tensor, scores: &'a Tensor) -> Vec<Self> {
        let samples = |tensor: &'a Tensor| {
            let all = tensor.as_slice::<f32>().unwrap_or_default();
            all.chunks(tensor.shape()[1..].iter().product())
        };
        let answer = |(boxes, scores): (&'a [f32], _)| Self {
            boxes: boxes.as_chunks().0,
            scores,
        };
        samples(boxes).zip(samples(scores)).map(answer).collect()
    }

    fn classes(&self) -> usize {
        self.scores.len() / self.boxes.len()
    }

    fn candidates(&self) -> impl Iterator<Item = Object> {
        let rows = self.scores.chunks(self.classes()).zip(self.boxes);
        rows.filter_map(|(row, &place)| {
            let class = best_class(row)?;
            let score = row[class as usize];
            Some(Object {
                class,
                score,
                place,
            })
        })
    }

    /// The surest first.
    fn objects(&self, empty: Empty) -> Vec<Object> {
        let mut objects = Vec::from_iter(self.candidates().filter(|it| !empty.holds_for(it)));
        objects.sort_by(|a, b| b.score.total_cmp(&a.score));
        objects.truncate(MOST_OBJECTS);
        objects
    }
}

/// How scores say that a box holds no object.
#[derive(Clone, Copy)]
enum Empty {
    /// No class reaches this score, which stands for even odds.
    Below(f32),
    /// The best class is this one, the background.
    Class(i64),
}

impl Empty {
    /// The first way by which most boxes are empty.
    fn of(answer: Answer) -> Option<Self> {
        let are_logits = answer
            .scores
            .iter()
            .any(|score| !(0.0..=1.0).contains(score));
        let ways = [
            Self::Below(if are_logits { 0.0 } else { 0.5 }),
            Self::Class(answer.classes() as i64 - 1),
            Self::Class(0),
        ];
        let candidates = Vec::from_iter(answer.candidates());
        let empty = |way: &Self| candidates.iter().filter(|it| way.holds_for(it)).count();
        ways.into_iter()
            .find(|way| 2 * empty(way) > answer.boxes.len())
    }

    fn holds_for(self, candidate: &Object) -> bool {
        match self {
            Self::Below(least) => candidate.score < least,
            Self::Class(background) => candidate.class == background,
        }
    }
}

/// What a box's four numbers are.
#[derive(Clone, Copy)]
enum Layout {
    Corners,
    CentreAndSize,
}

impl Layout {
    /// `None` for offsets from anchors, and for scores of four classes.
    fn of(boxes: &[[f32; 4]]) -> Option<Self> {
        let all = |test: fn(&[f32; 4]) -> bool| boxes.iter().all(test);
        match () {
            _ if all(|row| are_probabilities(row)) => None,
            _ if all(|[left, top, right, bottom]| left <= right && top <= bottom) => {
                Some(Self::Corners)
            }
            _ if all(|[.., width, height]| *width >= 0.0 && *height >= 0.0) => {
                Some(Self::CentreAndSize)
            }
            _ => None,
        }
    }

    /// The intersection over the union.
    fn overlap(self, a: [f32; 4], b: [f32; 4]) -> f32 {
        let [a, b] = [a, b].map(|place| match (self, place) {
            (Self::Corners, _) => place,
            (Self::CentreAndSize, [x, y, w, h]) => {
                [x - w / 2.0, y - h / 2.0, x + w / 2.0, y + h / 2.0]
            }
        });
        let area = |[left, top, right, bottom]: [f32; 4]| {
            (right - left).max(0.0) * (bottom - top).max(0.0)
        };
        let shared = area([
            a[0].max(b[0]),
            a[1].max(b[1]),
            a[2].min(b[2]),
            a[3].min(b[3]),
        ]);
        shared / (area(a) + area(b) - shared)
    }
}
