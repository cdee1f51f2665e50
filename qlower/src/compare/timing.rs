//! The time of both models, and of the quantized one's layers.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use qgraph::Tensor;
use qruntime::{Input, Profile};

use super::pair::Pair;
use super::{Latency, LayerReport, Report};
use crate::{Result, Session};

/// The models take turns, so that a slow moment of the machine falls on both.
const ROUNDS: usize = 3;
const MOST_PROFILED_RUNS: usize = 50;

pub(super) struct Timing {
    pub latency: Latency,
    profile: Profile,
}

/// `sessions` are the float model's and the quantized one's. `None` if the budget is zero.
pub(super) fn measure(
    pair: &Pair,
    sessions: [&Session; 2],
    inputs: &[Tensor],
    budget: Duration,
    report: Report,
) -> Result<Option<Timing>> {
    if budget.is_zero() {
        return Ok(None);
    }
    let inputs = [inputs.to_vec(), pair.quantized_inputs(inputs)];
    let turn = budget / (2 * ROUNDS as u32);
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        report("timing", round, ROUNDS)?;
        for ((session, inputs), times) in sessions.iter().zip(&inputs).zip(&mut times) {
            // The other model has had the caches.
            session.run_next(&mut None, inputs)?;
            let began = Instant::now();
            loop {
                let start = Instant::now();
                session.run_next(&mut None, inputs)?;
                times.push(start.elapsed());
                if began.elapsed() >= turn {
                    break;
                }
            }
        }
    }
    let borrowed: Vec<Input> = inputs[1].iter().map(Input::from).collect();
    let runs = times[1].len().min(MOST_PROFILED_RUNS);
    let profile = sessions[1].runtime().profile(&borrowed, runs)?;
    let [float_ms, quantized_ms] = times.map(|mut times| {
        times.sort();
        milliseconds(times[times.len() / 2])
    });
    let latency = Latency {
        float_ms,
        quantized_ms,
        backend: profile.backend,
        threads: profile.threads,
    };
    Ok(Some(Timing { latency, profile }))
}

impl Timing {
    /// Gives each step's time to the layer that it is named after. A module may have many layers,
    /// so a step goes to the next of them with its operator. A layer's time includes that of scaling its input.
    pub fn share_among(&self, layers: &mut [LayerReport]) {
        let mut untimed: BTreeMap<[String; 2], VecDeque<usize>> = BTreeMap::new();
        for (index, layer) in layers.iter().enumerate() {
            let key = match layer.op.as_str() {
                "input" => ["", "quantize"],
                op => [&layer.name, op],
            };
            untimed
                .entry(key.map(String::from))
                .or_default()
                .push_back(index);
        }
        for step in &self.profile.steps {
            let paths = [step.path.as_str(), ""].into_iter();
            let mut keys = paths.flat_map(|path| {
                step.operator
                    .split('+')
                    .map(move |op| [path, op].map(String::from))
            });
            let own = keys.find_map(|key| untimed.get_mut(&key)?.pop_front());
            let scaled = || {
                let next = |op: &str| {
                    untimed
                        .get(&[step.path.clone(), op.into()])?
                        .front()
                        .copied()
                };
                let layer = ["conv", "linear"].into_iter().filter_map(next).min();
                layer.filter(|_| step.operator.ends_with("dynamic_quantize"))
            };
            if let Some(index) = own.or_else(scaled) {
                *layers[index].ms.get_or_insert(0.0) += milliseconds(step.time);
            }
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
