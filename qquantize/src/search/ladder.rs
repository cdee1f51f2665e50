//! The precisions that each layer can be raised to.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Blocks, Dynamic, Graph, Node, Op, RangeRule, Scope};

use super::cost::{Cost, Work};
use crate::activations::dynamic::finest_scope;

use crate::recipe::{Precision, Precisions};
use crate::roles::{Role, has_layers_within, is_quantizable, role};
use crate::weights::blocks::{self, MOST_BITS};

/// The bits that blocks would need to be as precise.
const BITS_OF_WIDE_WEIGHTS: usize = 10;
const BITS_OF_FLOATS: usize = 24;

/// A layer, a table or a product, and its precisions from the present one up to float.
pub(super) struct Ladder {
    pub node: usize,
    /// The other nodes that read the same blocks, and whether each is a table. They move with it.
    pub followers: Vec<(usize, bool)>,
    pub rungs: Vec<Rung>,
    /// The first rung that adds next to no noise to the node's input.
    pub precise: usize,
    pub work: Work,
}

impl Ladder {
    pub(super) fn has_blocks(&self) -> bool {
        matches!(self.rungs[0].precision, Precision::Blocks { .. })
    }

    /// The first rung that adds next to no noise to the weights, and takes no long time to reach.
    pub(super) fn clean(&self) -> usize {
        let is_finest = |rung: &Rung| rung.precision == Precision::Blocks { bits: MOST_BITS };
        (self.rungs.iter().position(is_finest)).unwrap_or(self.rungs.len() - 1)
    }

    /// Gives the rungs of blocks their losses, from that of the first. Each bit halves the errors.
    pub(super) fn lose_in_blocks(&mut self, loss: f64) {
        let has_table = self.followers.iter().any(|&(_, is_table)| is_table);
        for rung in &mut self.rungs {
            let bits = match rung.precision {
                Precision::Blocks { bits } => bits,
                Precision::Int16 { .. } if has_table => MOST_BITS,
                Precision::Int16 { .. } => BITS_OF_WIDE_WEIGHTS,
                _ => BITS_OF_FLOATS,
            };
            rung.loss = loss / (1u64 << (2 * (bits - Blocks::BITS[0]))) as f64;
        }
    }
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
    let mut sharing: BTreeMap<_, Vec<(usize, bool)>> = BTreeMap::new();
    for (at, _) in precisions.blocks() {
        let node = &graph.nodes()[at];
        let readers = sharing.entry(blocks::weight(node)).or_default();
        readers.push((at, node.op != Op::Linear));
    }
    // A layer leads, since it has the higher rungs.
    let followers = BTreeMap::from_iter(sharing.into_values().map(|mut readers| {
        readers.sort_by_key(|&(_, is_table)| is_table);
        (readers.remove(0).0, readers)
    }));
    let leads = |at: &usize| !precisions.has_blocks(*at) || followers.contains_key(at);
    let nodes = Vec::from_iter((0..graph.nodes().len()).filter(is_open).filter(leads));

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
            .position(|step| matches!(step, Precision::Int16 { .. } | Precision::Blocks { .. }));
        let rung = |precision| Rung {
            precision,
            cost: work.cost(precision),
            loss: 0.0,
        };
        Ladder {
            node,
            followers: followers.get(&node).cloned().unwrap_or_default(),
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
        let precision = ladder.rungs[rung(at)].precision;
        precisions.set(ladder.node, precision);
        for &(node, is_table) in &ladder.followers {
            let bits = MOST_BITS;
            let has_no_such_form = is_table && matches!(precision, Precision::Int16 { .. });
            precisions.set(
                node,
                if has_no_such_form {
                    Precision::Blocks { bits }
                } else {
                    precision
                },
            );
        }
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
        (Precision::Blocks { bits }, _) if bits < MOST_BITS => Precision::Blocks {
            bits: Blocks::BITS.into_iter().find(|&more| more > bits)?,
        },
        (Precision::Fixed, _) if has_layers_within(node) => Precision::Int16 { weights_too: false },
        (Precision::Int16 { weights_too: false }, _) => Precision::Int16 { weights_too: true },
        (Precision::Int16 { weights_too: true }, _) | (_, None) => Precision::KEPT,
        // A depthwise layer takes no longer for its 16-bit weights.
        (_, Some(Scope::Channel)) | (Precision::Blocks { .. }, _) => {
            Precision::Int16 { weights_too: true }
        }
        (Precision::Dynamic(_), _) => Precision::Int16 { weights_too: false },
        (Precision::Fixed, Some(scope)) => Precision::Dynamic(Dynamic {
            scope,
            rule: RangeRule::MinMax,
        }),
    })
}
