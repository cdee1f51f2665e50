//! What was measured and what the search did, as plain data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ladder::{self, Ladder};
use super::target;
use super::trial::{Judge, Trial};
use crate::{Fidelity, Grade, Result};

/// How a model did when it was quantized.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Accuracy {
    /// By the default target, or by a limit on the drop if one was given, as a comparison grades.
    pub grade: Grade,
    /// The outputs that matter, on the calibration data.
    pub outputs: Vec<Fidelity>,
    /// The same on half of the samples, with ranges that only the other half set. It is empty if there
    /// were too few, or if the model has no fixed ranges.
    pub held_out: Vec<Fidelity>,
    /// The user's metric of the float model, and of the quantized one.
    pub metric: Option<[f64; 2]>,
    /// Whether the target is met. It can only be missed if it is the default one.
    pub meets_target: bool,
    /// What the search changed, if anything.
    pub raised: Option<Raised>,
}

/// The layers whose precision the search raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Raised {
    /// Their names, under what they were raised to.
    pub layers: BTreeMap<String, Vec<String>>,
    /// How the outputs did without that.
    pub before: Vec<Fidelity>,
    /// The file's size, over that without.
    pub size: f64,
    /// The same for the time of a run, by a fixed model of costs.
    pub time: f64,
}

impl Accuracy {
    pub(super) fn new(judge: &Judge, trial: &Trial, meets_target: bool) -> Self {
        let held_out = trial.held_out.as_ref().map(|it| judge.fidelities(it));
        Self {
            grade: match judge.options.max_drop {
                Some(_) if meets_target => Grade::Good,
                _ => Grade::of(target::excess(trial)),
            },
            outputs: judge.fidelities(&trial.agreement),
            held_out: held_out.unwrap_or_default(),
            metric: trial.metric,
            meets_target,
            raised: None,
        }
    }
}

impl Raised {
    pub(super) fn new(
        judge: &Judge,
        ladders: &[Ladder],
        plain: &Trial,
        found: &Trial,
    ) -> Result<Option<Self>> {
        let graph = &judge.recipe.graph;
        let mut layers: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for ladder in ladders {
            let precision = found.precisions.of(ladder.node);
            if precision != plain.precisions.of(ladder.node) {
                let name = graph.label(&graph.nodes()[ladder.node]).into();
                layers
                    .entry(precision.name().into())
                    .or_default()
                    .push(name);
            }
        }
        let costs = ladders
            .iter()
            .map(|it| it.work.cost(found.precisions.of(it.node)));
        let time = costs.map(|cost| cost.cycles).sum::<f64>()
            / ladder::cost(ladders, |_| 0).cycles.max(1.0);
        let size = |trial: &Trial| qformats::qmodel::write(&trial.graph, std::io::sink());
        let rounded = |ratio: f64| (ratio * 100.0).round() / 100.0;
        let raised = Self {
            layers,
            before: judge.fidelities(&plain.agreement),
            size: rounded(size(found)? as f64 / size(plain)? as f64),
            time: rounded(time),
        };
        Ok(Some(raised).filter(|raised| !raised.layers.is_empty()))
    }
}
