//! Estimating what each layer, at each precision, adds to the loss of the outputs.
//!
//! The baseline has 16-bit inputs everywhere, so that no ruined layer hides the others. A probe moves
//! a group of layers off the baseline, and measures how far the outputs move on a few samples. Taking
//! them down to 8 bits shows the noise of their inputs, and up to float that of their weights. The
//! noisiest groups are halved until a bounded number of probes is spent.
//!
//! Weights in blocks keep their fewest bits in the baseline, and a probe gives them their most.

use std::collections::BTreeMap;

use qgraph::{DType, Graph, Tensor, ValueId};
use qruntime::{Input, Session};

use super::ladder::{self, Ladder};
use super::target;
use crate::collect::exemplars::Exemplar;
use crate::progress::Report;
use crate::recipe::{Grids, Precision, Recipe};
use crate::stats::agreement::{Agreement, OutputKind};
use crate::weights::nearest;
use crate::{Progress, QuantizeOptions, Result, SessionOptions, parallel};

/// The most samples that a probe runs, and the cycles after which it takes no more.
pub(super) const EXEMPLARS: usize = 24;
const PROBE_CYCLES: f64 = 1e9;
/// The cycles of all probes together, unless that gives fewer or more probes than these.
const ALL_CYCLES: f64 = 30e9;
const FEWEST_PROBES: usize = 24;
const MOST_PROBES: usize = 200;
/// The cycles that it takes to make and load a model, for each weight and for each node.
const WEIGHT_CYCLES: f64 = 10.0;
const NODE_CYCLES: f64 = 200_000.0;
/// Probes that are chosen together, so that threads can share them.
const ROUND: usize = 4;
/// A group with less than this share of the loss that 16-bit inputs would leave is not worth halving.
const NEGLIGIBLE: f64 = 0.01;
/// The share of the noise of 8-bit weights that wider ones are taken to leave.
const WIDE_WEIGHTS: f64 = 1.0 / 32.0;

/// The share of a probe's loss that is its own however much an echo may explain.
const LEAST_OWN: f64 = 0.125;

const STAGE: &str = "probing layers";

/// Ladders, each with the rung that it is moved to.
type Group = Vec<(usize, usize)>;

pub(super) struct Prober<'a> {
    pub recipe: &'a Recipe,
    pub grids: &'a Grids,
    pub exemplars: &'a [Exemplar],
    /// The positions of the outputs that matter, and their kinds as all the data showed them.
    pub judged: &'a [usize],
    pub kinds: &'a [OutputKind],
    pub options: &'a QuantizeOptions,
}

impl Prober<'_> {
    /// Fills in the loss of every rung.
    pub(super) fn estimate(mut self, ladders: &mut [Ladder], report: &mut Report) -> Result<()> {
        let run = ladder::cost(ladders, |at| ladders[at].precise).cycles;
        let samples = ((PROBE_CYCLES / run) as usize).max(1);
        self.exemplars = &self.exemplars[..samples.min(self.exemplars.len())];
        let weights: f64 = ladders.iter().map(|ladder| ladder.work.weights).sum();
        let cycles = run * self.exemplars.len() as f64
            + weights * WEIGHT_CYCLES
            + self.recipe.graph.nodes().len() as f64 * NODE_CYCLES;
        let budget = ((ALL_CYCLES / cycles) as usize).clamp(FEWEST_PROBES, MOST_PROBES);

        let mut moved: Vec<Vec<f64>> =
            Vec::from_iter(ladders.iter().map(|l| vec![0.0; l.rungs.len()]));
        for (group, loss) in self.measure(ladders, budget, report)? {
            for &(at, rung) in &group {
                moved[at][rung] = loss / group.len() as f64;
            }
        }
        for (ladder, moved) in ladders.iter_mut().zip(moved) {
            let of_weights = moved[ladder.clean()];
            if ladder.has_blocks() {
                ladder.lose_in_blocks(of_weights);
                continue;
            }
            // A finer form is no noisier, whatever the average of its group says.
            let mut of_input = f64::INFINITY;
            for (at, rung) in ladder.rungs.iter_mut().enumerate() {
                of_input = of_input.min(moved[at]);
                rung.loss = match rung.precision {
                    Precision::Float(_) => 0.0,
                    _ if at > ladder.precise => of_weights * WIDE_WEIGHTS,
                    _ => of_weights + of_input,
                };
            }
        }
        Ok(())
    }

    /// Groups that hold every move once, with their losses.
    fn measure(
        &self,
        ladders: &[Ladder],
        budget: usize,
        report: &mut Report,
    ) -> Result<Vec<(Group, f64)>> {
        Progress::report(report, STAGE, 0, budget)?;
        let (baseline, echo) = (self.outputs(ladders, &[])?, self.echo(ladders)?);
        let threads = self.options.threads();
        // Each probe packs all the weights.
        let together = match qruntime::is_large(&self.recipe.graph) {
            true => 1,
            false => ROUND,
        };
        let session = (self.options.session.clone()).with_threads((threads / together).max(1));
        let probe = |group: &Group| -> Result<f64> {
            let loss = self.loss(ladders, group, &baseline, &session)?;
            let later = 1.0 - (group[0].0 + 1) as f64 / ladders.len() as f64;
            Ok((loss - echo * later).max(LEAST_OWN * loss))
        };

        let (mut groups, mut spent) = (Vec::new(), 0);
        let mut next = first_groups(&self.recipe.graph, ladders, budget * 2 / 3);
        while !next.is_empty() {
            let total = Some(budget.max(spent + next.len()));
            let report = &mut |now: &Progress| {
                report(&Progress {
                    done: spent + now.done,
                    total,
                    ..*now
                })
            };
            let losses = parallel::map(&next, threads.min(together), probe, STAGE, report)?;
            spent += next.len();
            for (group, loss) in next.drain(..).zip(losses) {
                groups.push((group, loss?));
            }
            groups.sort_by(|a, b| b.1.total_cmp(&a.1));
            let is_of_weights = |group: &Group| group[0].1 > ladders[group[0].0].precise;
            let left = groups.iter().filter(|(group, _)| is_of_weights(group));
            let least = NEGLIGIBLE * left.map(|(_, loss)| loss).sum::<f64>();
            let loudest = groups.extract_if(.., |(group, loss)| group.len() > 1 && *loss > least);
            for (mut group, _) in loudest.take(ROUND.min(budget.saturating_sub(spent)) / 2) {
                next.push(group.split_off(group.len() / 2));
                next.push(group);
            }
        }
        Ok(groups)
    }

    /// The loss that even the least change at the start of the model shows, since layers with blocks round their
    /// inputs to 8 bits, and after it do so with other errors.
    fn echo(&self, ladders: &[Ladder]) -> Result<f64> {
        let is_layer = |ladder: &Ladder| ladder.has_blocks() && !ladder.work.is_table();
        let Some(first) = ladders.iter().position(is_layer) else {
            return Ok(0.0);
        };
        // That rung and the next are both close to float.
        let clean = ladders[first].clean();
        let before = self.outputs(ladders, &[(first, clean)])?;
        self.loss(
            ladders,
            &[(first, clean + 1)],
            &before,
            &self.options.session,
        )
    }

    /// For each exemplar, with `group` moved off the baseline.
    fn outputs(&self, ladders: &[Ladder], group: &[(usize, usize)]) -> Result<Vec<Vec<Tensor>>> {
        let (mut all, options) = (Vec::new(), &self.options.session);
        self.run(ladders, group, options, &mut |_, outputs| all.push(outputs))?;
        Ok(all)
    }

    /// How far those are from `expected`.
    fn loss(
        &self,
        ladders: &[Ladder],
        group: &[(usize, usize)],
        expected: &[Vec<Tensor>],
        options: &SessionOptions,
    ) -> Result<f64> {
        let mut agreement = Agreement::default();
        self.run(ladders, group, options, &mut |at, outputs| {
            let labels = vec![None; self.exemplars[at].samples];
            agreement.add(&expected[at], &outputs, &labels);
        })?;
        Ok(target::loss(&agreement, self.kinds))
    }

    /// Shows `visit` the outputs for each exemplar, with `group` moved off the baseline.
    fn run(
        &self,
        ladders: &[Ladder],
        group: &[(usize, usize)],
        options: &SessionOptions,
        visit: &mut dyn FnMut(usize, Vec<Tensor>),
    ) -> Result<()> {
        let moves = BTreeMap::from_iter(group.iter().copied());
        let rung = |at| moves.get(&at).copied().unwrap_or(ladders[at].precise);
        let precisions = ladder::on_rungs(ladders, &self.recipe.precisions, rung);
        let outputs = telling_outputs(&self.recipe.graph, self.judged);
        let graph = self
            .recipe
            .variant(&precisions, &self.recipe.biases, self.grids, &outputs)?;
        let session = Session::observing(&graph, options, &[])?;
        for (at, exemplar) in self.exemplars.iter().enumerate() {
            let inputs = Vec::from_iter(exemplar.inputs.iter().map(Input::from));
            visit(at, session.run(&inputs)?);
        }
        Ok(())
    }
}

/// At most about `most` groups of one precision each. Layers with weights of one shape mostly play one
/// part in a repeated block; where there are too many such parts, neighbours go together.
fn first_groups(graph: &Graph, ladders: &[Ladder], most: usize) -> Vec<Group> {
    let (mut by_part, mut by_precision) = (BTreeMap::new(), BTreeMap::new());
    for (at, ladder) in ladders.iter().enumerate() {
        let node = &graph.nodes()[ladder.node];
        let weight = nearest::position(graph, node).map(|at| graph.value(node.inputs[at]).sizes());
        // Bits are worth far more to some parts of a block than to others of their shape.
        let name = (ladder.has_blocks()).then(|| graph.label(node).replace(char::is_numeric, ""));
        // Wide weights on the baseline have too little noise to be worth many probes.
        let is_wide =
            ladder.rungs[ladder.precise].precision == Precision::Int16 { weights_too: true };
        for rung in (0..ladder.precise).chain([ladder.clean()]) {
            let precision = ladder.rungs[rung].precision.name();
            let part = (!is_wide || rung < ladder.precise)
                .then(|| (node.op.name(), weight.clone(), name.clone()));
            by_part
                .entry((precision, part))
                .or_insert_with(Vec::new)
                .push((at, rung));
            by_precision
                .entry(precision)
                .or_insert_with(Vec::new)
                .push((at, rung));
        }
    }
    if by_part.len() <= most {
        return by_part.into_values().collect();
    }
    let moves: usize = by_precision.values().map(Vec::len).sum();
    let runs = by_precision
        .values()
        .flat_map(|all| all.chunks(moves.div_ceil(most)));
    runs.map(<[_]>::to_vec).collect()
}

/// The outputs that matter. Integers change too seldom to tell layers apart, so the floats that they
/// come from stand for them, after all the others.
fn telling_outputs(graph: &Graph, judged: &[usize]) -> Vec<(String, ValueId)> {
    let outputs = judged.iter().map(|&at| graph.outputs()[at].value);
    let mut outputs = Vec::from_iter(outputs);
    let is_float = |id: &ValueId| graph.value(*id).dtype == DType::F32;
    let mut is_behind = vec![false; graph.values().len()];
    for id in outputs.iter().filter(|id| !is_float(id)) {
        is_behind[id.index()] = true;
    }
    for node in graph.nodes().iter().rev() {
        if is_behind[node.output().index()] && !is_float(&node.output()) {
            node.inputs
                .iter()
                .for_each(|id| is_behind[id.index()] = true);
        }
    }
    let is_source =
        |id: &ValueId| is_behind[id.index()] && is_float(id) && graph.producer(*id).is_some();
    outputs.extend(graph.value_ids().filter(is_source));
    let outputs = outputs.into_iter().enumerate();
    outputs
        .map(|(at, id)| (format!("probed.{at}"), id))
        .collect()
}
