//! What keeps padding from changing the other positions of a sequence.
//!
//! Fixed scales, and those of a token or a pixel, see no other position. Three things would: the sum of a
//! softmax and the scales of a product, in [`attention`], and a convolution's run-time scale, in [`windows`].
//! Calibration does not see the padding that [`trim`] can cut off.

pub(crate) mod attention;
pub(crate) mod trim;
pub(crate) mod windows;

use qgraph::{DType, Dim, Graph, Op, ValueId};

use crate::roles::{Role, downstream, is_embedding, role};

/// The masks of a graph: what it takes or computes for each position before any layer.
pub(crate) struct Masks<'a> {
    graph: &'a Graph,
    /// By value.
    is_mask: Vec<bool>,
    /// The lengths that they have.
    lengths: Vec<&'a Dim>,
}

impl<'a> Masks<'a> {
    pub(crate) fn of(graph: &'a Graph) -> Self {
        let nodes = graph.nodes().iter();
        let layers =
            nodes.filter(|node| role(graph, node) == Role::Layer || is_embedding(graph, node));
        let learnt = downstream(graph, layers.map(|node| node.output()), |_| true);
        // The first input that holds floats is the data itself. Others may be masks.
        let is_float = |id: &ValueId| graph.value(*id).dtype == DType::F32;
        let data = graph.inputs().first().filter(|id| is_float(id));
        let carried = graph.inputs()[graph.given_inputs().len()..]
            .iter()
            .filter(|id| is_float(id));
        let from_data = downstream(graph, data.into_iter().chain(carried).copied(), |node| {
            !matches!(node.op, Op::Compare(_))
        });
        let given = downstream(graph, graph.inputs().iter().copied(), |_| true);
        let is_mask =
            Vec::from_iter((0..given.len()).map(|at| given[at] && !learnt[at] && !from_data[at]));

        let mut lengths = Vec::new();
        for (value, _) in graph.values().iter().zip(&is_mask).filter(|(_, is)| **is) {
            let long = value.shape.iter().filter(|dim| dim.size() != Some(1));
            let long = long.filter(|&dim| dim.size().is_some() || Some(dim) != graph.sample_axis());
            let first = usize::from(value.shape.first().and_then(Dim::size) > Some(1));
            if let [length] = Vec::from_iter(long)[first..]
                && !lengths.contains(&length)
            {
                lengths.push(length);
            }
        }
        // Where a sequence comes in pieces, the rest of a piece must change a position no more than padding does.
        if !graph.state().carried.is_empty() {
            let inputs = graph.given_inputs().iter().map(|&id| graph.value(id));
            let varying = inputs.filter(|input| !graph.state().fixed.contains(&input.name));
            let sizes = varying.flat_map(|input| input.shape.iter().skip(1));
            lengths.extend(sizes.filter(|size| size.size().is_none()));
        }
        Self {
            graph,
            is_mask,
            lengths,
        }
    }

    /// Whether an axis of this size may count positions that are masked.
    fn covers(&self, size: &Dim) -> bool {
        let shares_symbol = |length: &Dim| {
            length
                .symbols()
                .iter()
                .any(|it| size.symbols().contains(it))
        };
        self.lengths
            .iter()
            .any(|&length| length == size || shares_symbol(length))
    }
}
