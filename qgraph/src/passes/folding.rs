//! Computing whatever depends only on constants, such as a weight under a parametrization.

use std::collections::{BTreeMap, BTreeSet};

use super::rewrite::prune;
use crate::ops::Role;
use crate::{Graph, Node, Op, Result, Tensor, ValueId};

/// Elements that a constant may always have.
const SMALL: usize = 4096;
/// A weight, or a step on the way to any constant, may have this many times the elements that it is made from.
const GROWTH: usize = 64;
/// A longer way to one constant is left to the run.
const MOST_STEPS: usize = 256;

/// Codes stay for the lowering, and tuples for the export.
fn is_pure(op: &Op) -> bool {
    let stays = matches!(op.role(), Role::Conversion | Role::Integer | Role::Custom)
        || matches!(op, Op::Random { .. });
    matches!(op, Op::Cast { .. }) || (!stays && op.subgraphs().is_empty())
}

#[derive(Default)]
struct Folding {
    /// The number of elements that may still be computed.
    budget: usize,
    /// The values that several nodes read, once they are computed.
    shared: BTreeMap<ValueId, Option<Tensor>>,
}

impl Graph {
    /// The elements of a value that depends only on constants, unless they are far more than those.
    #[doc(hidden)]
    pub fn folded(&self, id: ValueId) -> Option<Tensor> {
        let mut folding = Folding {
            budget: usize::MAX,
            ..Folding::default()
        };
        self.folded_within(id, GROWTH, &mut folding)
    }

    fn folded_within(&self, id: ValueId, growth: usize, folding: &mut Folding) -> Option<Tensor> {
        let Folding { budget, shared } = folding;
        let ready = |id: ValueId| self.constant(id).or_else(|| shared.get(&id)?.as_ref());
        let (mut needed, mut pending) = (BTreeSet::new(), vec![id]);
        while let Some(id) = pending.pop() {
            if needed.insert(id) && ready(id).is_none() {
                pending.extend(
                    &self
                        .producer(id)
                        .filter(|node| is_pure(&node.op) && needed.len() <= MOST_STEPS)?
                        .inputs,
                );
            }
        }
        let len = |id: ValueId| Some(self.value(id).sizes()?.iter().product::<usize>());
        let given: usize = needed
            .iter()
            .filter_map(|&id| ready(id))
            .map(Tensor::len)
            .sum();
        for &step in needed.iter().filter(|&&id| ready(id).is_none()) {
            let growth = if step == id { growth } else { GROWTH };
            *budget = budget.checked_sub(
                len(step).filter(|&len| len <= given.saturating_mul(growth).max(SMALL))?,
            )?;
        }
        let mut tensors = BTreeMap::new();
        for step in needed {
            let tensor = match ready(step) {
                Some(tensor) => tensor.clone(),
                None => {
                    let node = self.producer(step)?;
                    node.op
                        .evaluate(&Vec::from_iter(node.inputs.iter().map(|id| &tensors[id])))
                        .ok()?
                }
            };
            tensors.insert(step, tensor);
        }
        for (step, tensor) in &tensors {
            shared
                .entry(*step)
                .and_modify(|kept| *kept = Some(tensor.clone()));
        }
        tensors.remove(&id)
    }
}

/// Makes a constant of each layer's weight and bias that depends only on constants, and of any other such value
/// that is no larger than they are. [`simplify`](super::simplify) does less, since it must keep the bits of saved files.
#[doc(hidden)]
pub fn fold_constants(old: &Graph) -> Result<Graph> {
    let (mut is_fixed, mut growth) = (Vec::<bool>::new(), vec![0; old.values().len()]);
    for (id, value) in old.value_ids().zip(old.values()) {
        let follows = |node: &Node| {
            is_pure(&node.op)
                && node.inputs.iter().all(|id| is_fixed[id.index()])
                && node.op.symbols().is_empty()
        };
        is_fixed.push(old.producer(id).map_or(value.constant.is_some(), follows));
    }
    for node in old
        .nodes()
        .iter()
        .filter(|node| !is_fixed[node.output().index()])
    {
        let takes_weights = matches!(node.op, Op::Conv(_) | Op::Linear | Op::MatMul)
            || !node.op.subgraphs().is_empty();
        for (at, id) in node.inputs.iter().enumerate() {
            growth[id.index()] =
                growth[id.index()].max(if takes_weights && at > 0 { GROWTH } else { 1 });
        }
    }
    let stored: usize = old
        .values()
        .iter()
        .flat_map(|value| &value.constant)
        .map(Tensor::len)
        .sum();
    let mut read = BTreeSet::new();
    let reads = old.nodes().iter().flat_map(|node| &node.inputs);
    let mut folding = Folding {
        budget: stored.saturating_mul(GROWTH).saturating_add(1 << 20),
        shared: reads
            .filter(|&&id| !read.insert(id))
            .map(|&id| (id, None))
            .collect(),
    };
    prune(&old.rebuild(&mut |graph, id, inputs| {
        // A broadcast costs nothing in a run, and may be what repeats a constant for each sample.
        let is_wanted = |node: &Node| {
            is_fixed[id.index()]
                && growth[id.index()] > 0
                && !matches!(node.op, Op::Expand { .. } | Op::Range { .. })
        };
        let folded = old
            .producer(id)
            .filter(|node| is_wanted(node))
            .and_then(|_| old.folded_within(id, growth[id.index()], &mut folding));
        match folded {
            Some(tensor) => Ok(graph.add_constant(&old.value(id).name, tensor)),
            None => graph.add_copy(old, id, inputs),
        }
    })?)
}
