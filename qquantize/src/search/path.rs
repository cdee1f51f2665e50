//! The order in which layers are raised: that which saves most loss for its cost comes first.

use super::cost::SIZE_WEIGHT;
use super::ladder::{self, Ladder};

/// Raising is cheap while the weights grow by no more than this share, or these bytes.
const CHEAP_GROWTH: f64 = 0.05;
const CHEAP_BYTES: f64 = 65_536.0;
/// The same share for weights in blocks, which always have more to gain.
const GROWTH_OF_BLOCKS: f64 = 0.16;
/// The most stops that a bisection chooses from.
const MOST_STOPS: usize = 64;
/// A stop is only worth a try if it is expected to leave at most this share of the last one's loss.
const WORTH_TRYING: f64 = 0.9;

/// How far a path may go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Every multiply-add stays in integers, and the file hardly grows.
    Cheap,
    /// Every multiply-add stays in integers.
    Integers,
    /// Anything short of the float model.
    Float,
}

pub(super) struct Path<'a> {
    ladders: &'a [Ladder],
    steps: Vec<Step>,
}

struct Step {
    ladder: usize,
    rung: usize,
    /// The loss that it saves, and that over its cost as a share of the whole model's.
    gain: f64,
    worth: f64,
}

impl<'a> Path<'a> {
    pub(super) fn new(ladders: &'a [Ladder], reach: Reach) -> Self {
        let whole = ladder::cost(ladders, |_| 0);
        let mut steps = Vec::new();
        for (at, ladder) in ladders.iter().enumerate() {
            // A table has no multiply-adds, and no step between 8 bits and float.
            let top = ladder.rungs.len()
                - 1
                - usize::from(reach != Reach::Float && !ladder.work.is_table());
            let step = |from: usize, rung: usize| {
                let [from, to] = [from, rung].map(|rung| &ladder.rungs[rung]);
                let time = (to.cost.cycles - from.cost.cycles) / whole.cycles.max(1.0);
                let size = (to.cost.bytes - from.cost.bytes) / whole.bytes.max(1.0);
                let gain = from.loss - to.loss;
                let worth = gain / (time + SIZE_WEIGHT * size).max(f64::EPSILON);
                Step {
                    ladder: at,
                    rung,
                    gain,
                    worth,
                }
            };
            // A rung that is only good as the way to a better one is worth what both are together.
            let (mut from, mut limit) = (0, f64::INFINITY);
            while let Some(best) = (from + 1..=top)
                .rev()
                .map(|to| step(from, to))
                .max_by(|a, b| a.worth.total_cmp(&b.worth))
            {
                limit = limit.min(best.worth);
                steps.extend((from..best.rung).map(|from| Step {
                    worth: limit,
                    ..step(from, from + 1)
                }));
                from = best.rung;
            }
        }
        steps.sort_by(|a, b| b.worth.total_cmp(&a.worth));
        if reach == Reach::Cheap {
            let mut room = match ladders.iter().any(Ladder::has_blocks) {
                true => GROWTH_OF_BLOCKS * whole.bytes,
                false => CHEAP_BYTES.max(CHEAP_GROWTH * whole.bytes),
            };
            steps.retain(|step| {
                let rungs = &ladders[step.ladder].rungs;
                let growth = rungs[step.rung].cost.bytes - rungs[step.rung - 1].cost.bytes;
                let fits = growth <= room;
                room -= if fits { growth } else { 0.0 };
                fits
            });
        }
        // The last step of all would leave the float model.
        if steps.len()
            == ladders
                .iter()
                .map(|ladder| ladder.rungs.len() - 1)
                .sum::<usize>()
        {
            steps.pop();
        }
        Self { ladders, steps }
    }

    /// The number of steps that each save at least so much loss for the cost of a whole model.
    pub(super) fn bargains(&self, worth: f64) -> usize {
        self.steps.partition_point(|step| step.worth >= worth)
    }

    /// By ladder: the rung that it has after so many steps.
    pub(super) fn rungs(&self, steps: usize) -> Vec<usize> {
        let mut rungs = vec![0; self.ladders.len()];
        for step in &self.steps[..steps] {
            rungs[step.ladder] = step.rung;
        }
        rungs
    }

    /// The loss that is expected at the end, where 1 is the default target.
    pub(super) fn least_loss(&self) -> f64 {
        self.loss(self.steps.len())
    }

    fn loss(&self, steps: usize) -> f64 {
        let rungs = self.ladders.iter().zip(self.rungs(steps));
        rungs.map(|(ladder, rung)| ladder.rungs[rung].loss).sum()
    }

    /// The numbers of steps beyond `first` that are worth trying. The last is the whole path.
    pub(super) fn stops(&self, first: usize) -> Vec<usize> {
        let mut stops = Vec::new();
        let (mut loss, mut last) = (self.loss(first), self.loss(first));
        for (at, step) in self.steps.iter().enumerate().skip(first) {
            loss -= step.gain;
            // Where the estimates promise little, they may still be wrong.
            let is_far = at + 1 >= stops.last().unwrap_or(&first) + self.steps.len().div_ceil(8);
            if loss < WORTH_TRYING * last || is_far || at + 1 == self.steps.len() {
                stops.push(at + 1);
                last = loss;
            }
        }
        let every = stops.len().div_ceil(MOST_STOPS).max(1);
        stops.into_iter().rev().step_by(every).rev().collect()
    }
}
