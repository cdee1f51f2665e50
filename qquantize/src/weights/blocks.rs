//! Rounding weights to blocks of few bits.
//!
//! How the errors of a layer's columns can cancel is worked out once, as in [`gptq`]. That is far smaller than the
//! statistics, and serves for whatever bits the search then gives the layer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use qgraph::{BlockHeader, Blocks, Graph, Node, Op, Tensor, ValueId};
use qkernels::{Feedback, ROWS_AT_ONCE, RUN};

use super::gptq::{self, Grams};
use super::nearest;
use crate::progress::Report;
use crate::recipe::{Precision, Precisions};
use crate::stats::gram::{Block, Gram};
use crate::{Result, parallel};

/// The fewest bits, and the most. Those have too little error to be worth cancelling.
pub(crate) const FEWEST_BITS: usize = Blocks::BITS[0];
pub(crate) const MOST_BITS: usize = Blocks::BITS[Blocks::BITS.len() - 1];
/// Fewer weights save too little to be worth their errors.
const FEWEST_WEIGHTS: usize = 4096;
/// The bits of a weight, with its share of padding and scales, from which 8-bit weights are the better.
const TOO_MANY_BITS: usize = 7;
/// Added to each variance, as a share of their median. A few inputs of a transformer make most of their mean.
const DAMPING: f64 = 0.03;
/// The statistics of one pass may take so many bytes, or this share of the model's.
const BYTES_OF_ANY_PASS: usize = 512 << 20;
const SHARE_OF_A_PASS: f64 = 0.4;
/// The rows of a thread's job.
const JOB_ROWS: usize = 32 * ROWS_AT_ONCE;

pub(crate) fn format(depth: usize, bits: usize) -> Blocks {
    Blocks {
        bits,
        depth,
        block: RUN.min(depth),
        header: BlockHeader::Short,
    }
}

/// The weight or the table of a node that has one.
pub(crate) fn weight(node: &Node) -> ValueId {
    node.inputs[usize::from(node.op == Op::Linear)]
}

/// Gives the fewest bits to each linear layer and embedding that they make smaller, unless it stays in float.
pub(crate) fn assign(graph: &Graph, precisions: &mut Precisions) {
    for (index, node) in graph.nodes().iter().enumerate() {
        let position = nearest::position(graph, node).filter(|_| !precisions.is_float(index));
        let weight = position.and_then(|at| graph.constant(node.inputs[at]));
        if let Some(&[rows, depth]) = weight.map(Tensor::shape)
            && let blocks = format(depth, FEWEST_BITS)
            && rows * depth >= FEWEST_WEIGHTS
            && blocks.check().is_ok()
            && 8 * blocks.row_bytes() < TOO_MANY_BITS * depth
        {
            precisions.set(index, Precision::Blocks { bits: FEWEST_BITS });
        }
    }
}

/// By weight: the key of the statistic for it, if it has just one input. Layers with one input share a statistic.
fn keys(graph: &Graph, precisions: &Precisions) -> BTreeMap<ValueId, Option<(usize, usize)>> {
    let (mut keys, mut first_readers) = (BTreeMap::new(), BTreeMap::new());
    for (index, _) in precisions.blocks() {
        let node = &graph.nodes()[index];
        if node.op == Op::Linear {
            let input = node.inputs[0].index();
            let key = Some((input, *first_readers.entry(input).or_insert(index)));
            let known = keys.entry(node.inputs[1]).or_insert(key);
            *known = known.filter(|_| *known == key);
        }
    }
    keys
}

/// The statistics that [`Rounder::learn`] needs, with nothing in them yet, for as few passes as memory allows.
pub(crate) fn requests(graph: &Graph, precisions: &Precisions) -> Vec<Grams> {
    let constants = graph.values().iter().flat_map(|value| &value.constant);
    let bytes: usize = constants.map(|tensor| tensor.bytes().len()).sum();
    let room = BYTES_OF_ANY_PASS.max((SHARE_OF_A_PASS * bytes as f64) as usize);
    let wanted = keys(graph, precisions)
        .into_iter()
        .filter_map(|(id, key)| Some((key?, Gram::of_rows(graph.constant(id)?.shape()[1]))));
    let (mut passes, mut taken) = (Vec::<Grams>::new(), 0);
    for (key, gram) in Grams::from_iter(wanted) {
        taken += gram.bytes();
        match passes.last_mut() {
            Some(pass) if taken <= room => drop(pass.insert(key, gram)),
            _ => {
                taken = gram.bytes();
                passes.push([(key, gram)].into());
            }
        }
    }
    passes
}

/// What the data says of a layer's columns.
struct Columns {
    importance: Vec<f32>,
    feedback: Vec<Feedback>,
}

#[derive(Default)]
pub(crate) struct Rounder {
    columns: BTreeMap<ValueId, Arc<Columns>>,
    /// By weight and bits.
    rounded: Mutex<BTreeMap<(ValueId, usize), Tensor>>,
}

impl Rounder {
    pub(crate) fn learn(
        &mut self,
        graph: &Graph,
        precisions: &Precisions,
        grams: &Grams,
        threads: usize,
        report: &mut Report,
    ) -> Result<()> {
        let mut weights: BTreeMap<_, Vec<ValueId>> = BTreeMap::new();
        for (id, key) in keys(graph, precisions) {
            if let Some(key) = key.filter(|key| grams.contains_key(key)) {
                weights.entry(key).or_default().push(id);
            }
        }
        let keys = Vec::from_iter(weights.keys());
        let learn = |key: &&_| Arc::new(Columns::of(&grams[key]));
        let learnt = parallel::map(&keys, threads, learn, "cancelling errors", report)?;
        for (ids, columns) in weights.values().zip(learnt) {
            (self.columns).extend(ids.iter().map(|&id| (id, Arc::clone(&columns))));
        }
        Ok(())
    }

    /// Rounds, on all threads, what these precisions need, and keeps it.
    pub(crate) fn prepare(
        &self,
        graph: &Graph,
        precisions: &Precisions,
        threads: usize,
        report: &mut Report,
    ) -> Result<()> {
        let key = |(index, bits): (usize, _)| (weight(&graph.nodes()[index]), bits);
        let mut wanted = Vec::from_iter(precisions.blocks().map(key));
        wanted.sort_unstable();
        wanted.dedup();
        // A search comes back to the fewest bits, and seldom to any others.
        (self.rounded()).retain(|key, _| key.1 == FEWEST_BITS || wanted.binary_search(key).is_ok());
        wanted.retain(|key| !self.rounded().contains_key(key));

        let starts = |id| (0..matrix(graph, id).1[0]).step_by(JOB_ROWS);
        let jobs = (wanted.iter()).flat_map(|&key| starts(key.0).map(move |first| (key, first)));
        let jobs = Vec::from_iter(jobs);
        let round = |&(key, first): &_| self.round(graph, key, first);
        let mut parts =
            parallel::map(&jobs, threads, round, "rounding weights", report)?.into_iter();
        for key in wanted {
            let stored = joined(graph, key, parts.by_ref().take(starts(key.0).len()))?;
            self.rounded().insert(key, stored);
        }
        Ok(())
    }

    /// A weight in so many bits. If that was not prepared, it is rounded here and not kept.
    pub(crate) fn stored(&self, graph: &Graph, key: (ValueId, usize)) -> Result<Tensor> {
        let known = self.rounded().get(&key).cloned();
        let starts = (0..matrix(graph, key.0).1[0]).step_by(JOB_ROWS);
        let parts = starts.map(|first| self.round(graph, key, first));
        known.map_or_else(|| joined(graph, key, parts), Ok)
    }

    fn round(&self, graph: &Graph, (id, bits): (ValueId, usize), first: usize) -> Vec<u8> {
        let (values, [rows, depth]) = matrix(graph, id);
        let values = &values[first * depth..rows.min(first + JOB_ROWS) * depth];
        match self.columns.get(&id).filter(|_| bits < MOST_BITS) {
            Some(known) => format(depth, bits).round(values, &known.importance, &known.feedback),
            None => format(depth, bits).round(values, &vec![1.0; depth], &[]),
        }
    }

    fn rounded(&self) -> MutexGuard<'_, BTreeMap<(ValueId, usize), Tensor>> {
        self.rounded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The elements of a weight that [`assign`] has accepted, and its rows and columns.
pub(crate) fn matrix(graph: &Graph, id: ValueId) -> (&[f32], [usize; 2]) {
    let weight = graph.constant(id).expect("only constants get blocks");
    let (values, shape) = (weight.as_slice().unwrap_or_default(), weight.shape());
    (values, [shape[0], shape[1]])
}

fn joined(
    graph: &Graph,
    (id, bits): (ValueId, usize),
    parts: impl Iterator<Item = Vec<u8>>,
) -> Result<Tensor> {
    let (_, [rows, depth]) = matrix(graph, id);
    let shape = [rows, format(depth, bits).row_bytes()];
    let mut bytes = Vec::with_capacity(shape[0] * shape[1]);
    parts.for_each(|part| bytes.extend(part));
    Ok(Tensor::new(shape, bytes)?)
}

impl Columns {
    fn of(gram: &Gram) -> Self {
        let mut columns = Self {
            importance: vec![1.0; gram.depth()],
            feedback: Vec::new(),
        };
        gram.blocks().for_each(|block| columns.add(&block));
        columns
    }

    fn add(&mut self, block: &Block) {
        let order = gptq::weakest_first(block);
        let variance = |turn: usize| block.sum(order[turn], order[turn]);
        let (side, mean) = (order.len(), block.mean_variance());
        // Most inputs may be dead.
        let usual = variance(side / 2).max(mean / side as f64);
        let Some(factor) = gptq::factor(block, &order, DAMPING * usual / mean) else {
            return;
        };
        let mut shares = Vec::with_capacity(side * side / 2);
        for (k, line) in factor.iter().enumerate().rev() {
            shares.extend(factor[k + 1..].iter().rev().map(|later| later[k] / line[k]));
            self.importance[block.columns.start + order[k]] = line[k] * line[k] * mean as f32;
        }
        let order = order.iter().rev().map(|at| block.columns.start + at);
        self.feedback.push(Feedback {
            order: order.collect(),
            shares,
        });
    }
}
