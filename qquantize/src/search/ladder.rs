//! The precisions that each layer can be raised to.

use std::collections::BTreeSet;

use qgraph::{Dynamic, Graph, Node, RangeRule, Scope};

use super::cost::{Cost, Work};
use crate::activations::dynamic::finest_scope;

use crate::recipe::{Precision, Precisions};
use crate::roles::{Role, has_layers_within, is_quantizable, role};

/// A layer, a table or a product, and its precisions from the present one up to float.
pub(super) struct Ladder {
    pub node: usize,
    pub rungs: Vec<Rung>,
    /// The first rung that adds next to no noise to the node's input.
    pub precise: usize,
    pub work: Work,
}

pub(super) struct Rung {
    pub precision: Precision,
    pub cost: Cost,
    /// What the node is estimated to add to the [loss](super::target::loss) of the outputs.
    pub loss: f64,
}

/// For all that is not in float yet, in a graph whose sizes are bound. The `unscalable` go straight to float.
pub(super) fn ladders(
    graph: &Graph,
    precisions: &Precisions,
    unscalable: &BTreeSet<usize>,
) -> Vec<Ladder> {
    let is_open =
        |&at: &usize| !precisions.is_float(at) && is_quantizable(graph, &graph.nodes()[at]);
    let nodes = Vec::from_iter((0..graph.nodes().len()).filter(is_open));

    let ladder = |(&node, work): (&usize, Work)| {
        let mut steps = vec![precisions.of(node)];
        while let Some(next) = above(graph, &graph.nodes()[node], steps[steps.len() - 1]) {
            steps.push(if unscalable.contains(&node) {
                Precision::KEPT
            } else {
                next
            });
        }
        let precise = steps
            .iter()
            .position(|step| matches!(step, Precision::Int16 { .. }));
        let rung = |precision| Rung {
            precision,
            cost: work.cost(precision),
            loss: 0.0,
        };
        Ladder {
            node,
            rungs: steps.into_iter().map(rung).collect(),
            precise: precise.unwrap_or(0),
            work,
        }
    };
    let works = nodes.iter().zip(Work::of(graph, &nodes));
    works.map(ladder).collect()
}

/// The precisions with each node on the rung that `rung` gives for its position among the ladders.
pub(super) fn on_rungs(
    ladders: &[Ladder],
    precisions: &Precisions,
    rung: impl Fn(usize) -> usize,
) -> Precisions {
    let mut precisions = precisions.clone();
    for (at, ladder) in ladders.iter().enumerate() {
        precisions.set(ladder.node, ladder.rungs[rung(at)].precision);
    }
    precisions
}

/// The cost of all the ladders' nodes, on these rungs.
pub(super) fn cost(ladders: &[Ladder], rung: impl Fn(usize) -> usize) -> Cost {
    let ladders = ladders.iter().enumerate();
    ladders
        .map(|(at, ladder)| ladder.rungs[rung(at)].cost)
        .sum()
}

fn above(graph: &Graph, node: &Node, precision: Precision) -> Option<Precision> {
    let scope = (role(graph, node) == Role::Layer).then(|| finest_scope(graph, node));
    Some(match (precision, scope) {
        (Precision::Float(_), _) => return None,
        (Precision::Fixed, _) if has_layers_within(node) => Precision::Int16 { weights_too: false },
        (Precision::Int16 { weights_too: false }, _) => Precision::Int16 { weights_too: true },
        (Precision::Int16 { weights_too: true }, _) | (_, None) => Precision::KEPT,
        // A depthwise layer takes no longer for its 16-bit weights.
        (_, Some(Scope::Channel)) => Precision::Int16 { weights_too: true },
        (Precision::Dynamic(_), _) => Precision::Int16 { weights_too: false },
        (Precision::Fixed, Some(scope)) => Precision::Dynamic(Dynamic {
            scope,
            rule: RangeRule::MinMax,
        }),
    })
}
