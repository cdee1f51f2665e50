//! Rounding weights so that their errors cancel on the data.
//!
//! A row of errors `e` adds noise of power `eᵀHe` to its output, where `H` is the covariance of the
//! inputs. With `H = LLᵀ` that is the squared length of `Lᵀe`, whose element `k` depends only on
//! errors `k` and later. So the weights are rounded from the last to the first, each aiming to
//! undo what the later ones have left in its element. This is Babai's nearest plane, as in GPTQ.

use std::collections::BTreeMap;

use qgraph::{Graph, Node, Tensor, ValueId};
use qkernels::float::{add_scaled, dot};

use super::nearest::{LIMIT, Weight};
use crate::activations::per_token::takes_tokens;
use crate::equalize::filters::Filters;
use crate::progress::Report;
use crate::recipe::Precisions;
use crate::stats::channels::Channels;
use crate::stats::gram::{Block, Gram};
use crate::{Result, parallel};

/// Added to each variance, as a share of their mean, so that no input counts as predictable.
const DAMPING: f64 = 0.1;
/// Few rows show correlations that are not there. Variances grow by this share if there are as
/// many rows as inputs, and in proportion if there are more or fewer.
const DOUBT: f64 = 1.0;
/// Outputs that are rounded together, so that each row of the factor is read once for all.
const TOGETHER: usize = 8;

/// By value and node, as [`Statistics::grams`](crate::Statistics) has them.
pub(super) type Grams = BTreeMap<(usize, usize), Gram>;

/// The layers whose weights are theirs alone, each with the key of the statistic that serves it.
fn layers<'a>(
    graph: &'a Graph,
    precisions: &Precisions,
) -> Vec<(&'a Node, Filters<'a>, (usize, usize))> {
    let readers = graph.consumers();
    let mut first_alike: BTreeMap<ValueId, Vec<usize>> = BTreeMap::new();
    let window = |node: &Node| &graph.value(node.inputs[1]).shape[1..];
    let nodes = graph.nodes().iter().enumerate();
    let layers = nodes
        .filter(|(index, _)| precisions.has_bytes(*index))
        .filter_map(|(index, node)| {
            let filters =
                Filters::of(graph, node).filter(|_| readers[node.inputs[1].index()].len() == 1)?;
            let earlier = first_alike.entry(node.inputs[0]).or_default();
            let alike = |&at: &usize| {
                graph.nodes()[at].op == node.op && window(&graph.nodes()[at]) == window(node)
            };
            let first = earlier.iter().copied().find(alike).unwrap_or_else(|| {
                earlier.push(index);
                index
            });
            Some((node, filters, (node.inputs[0].index(), first)))
        });
    layers.collect()
}

/// The statistics that [`round`] needs, with nothing in them yet.
pub(crate) fn requests(graph: &Graph, precisions: &Precisions, channels: &Channels) -> Grams {
    let mut grams = Grams::new();
    for (node, filters, key) in layers(graph, precisions) {
        if let Some(input) = channels.of(node.inputs[0], filters.axis) {
            let gram = || Gram::new(graph, node, &filters, input, takes_tokens(graph, node));
            grams.entry(key).or_insert_with(gram);
        }
    }
    grams
}

/// Rounds `weights` anew, on the grids that they have.
pub(crate) fn round(
    graph: &Graph,
    precisions: &Precisions,
    grams: &Grams,
    weights: &mut BTreeMap<ValueId, Weight>,
    threads: usize,
    report: &mut Report,
) -> Result<()> {
    let mut layers = layers(graph, precisions);
    layers.retain(|(_, _, key)| grams.contains_key(key));
    let round_layer = |(node, filters, key): &(&Node, Filters, (usize, usize))| {
        let weight = &weights[&node.inputs[1]];
        let mut codes = weight.codes.as_slice::<i8>().unwrap_or_default().to_vec();
        for block in grams[key].blocks() {
            round_block(&block, filters, weight, &mut codes);
        }
        Tensor::new(weight.codes.shape(), codes)
    };
    let rounded = parallel::map(&layers, threads, round_layer, "cancelling errors", report)?;
    for ((node, ..), codes) in layers.iter().zip(rounded) {
        if let Some(weight) = weights.get_mut(&node.inputs[1]) {
            weight.codes = codes?;
        }
    }
    Ok(())
}

fn round_block(block: &Block, filters: &Filters, weight: &Weight, codes: &mut [i8]) {
    let order = weakest_first(block);
    let Some(factor) = factor(block, &order, DAMPING) else {
        return;
    };
    let (side, depth, per_group) = (
        order.len(),
        filters.depth(),
        filters.outputs / filters.groups,
    );
    let outputs: Vec<usize> = (block.group * per_group..(block.group + 1) * per_group).collect();
    for outputs in outputs.chunks(TOGETHER) {
        let mut left_over = vec![0.0f32; outputs.len() * side];
        for (k, line) in factor.iter().enumerate().rev() {
            for (&output, left_over) in outputs.iter().zip(left_over.chunks_exact_mut(side)) {
                let at = output * depth + block.columns.start + order[k];
                let exact = (f64::from(filters.values[at]) / weight.grid.channel(output).0) as f32;
                let aim = exact - left_over[k] / line[k];
                let code = aim.round_ties_even().clamp((-LIMIT).into(), LIMIT.into());
                codes[at] = code as i8;
                let error = code - exact;
                add_scaled(&mut left_over[..k], error, line);
            }
        }
    }
}

/// The strongest inputs go last, to be rounded first, while most others can make up for them.
pub(super) fn weakest_first(block: &Block) -> Vec<usize> {
    let mut order: Vec<usize> = (0..block.columns.len()).collect();
    order.sort_by(|&a, &b| block.sum(a, a).total_cmp(&block.sum(b, b)));
    order
}

/// The rows of `L` up to the diagonal, for the covariance in this order, over its mean variance and damped.
/// `None` if the inputs never varied.
pub(super) fn factor(block: &Block, order: &[usize], damping: f64) -> Option<Vec<Vec<f32>>> {
    let (side, mean) = (order.len() as f64, block.mean_variance());
    let doubt = 1.0 + DOUBT * side / block.rows as f64;
    let mut lines: Vec<Vec<f64>> = Vec::with_capacity(order.len());
    for &i in order {
        let mut line = Vec::with_capacity(lines.len() + 1);
        for (earlier, &j) in lines.iter().zip(order) {
            line.push((block.sum(i, j) / mean - dot(&line, earlier)) / earlier[line.len()]);
        }
        let rest = block.sum(i, i) / mean * doubt + damping - dot(&line, &line);
        line.push(Some(rest).filter(|&rest| rest > 0.0)?.sqrt());
        lines.push(line);
    }
    let narrow = |line: Vec<f64>| line.into_iter().map(|x| x as f32).collect();
    Some(lines.into_iter().map(narrow).collect())
}
