//! The layers of whose inputs the data gives a false idea. Scales taken at run time never clip, so
//! such layers get those.

use std::collections::BTreeSet;

use qgraph::{Binary, DType, Graph, Node, Op, Unary, ValueId};
use qobserve::MinMax;

use crate::Statistics;
use crate::collect::screen::Findings;
use crate::roles::{Role, downstream, role};

/// A model with a cache has dozens of inputs that start as zeros.
const MOST_NAMED: usize = 4;

/// Layers by their positions.
pub(crate) struct Doubts {
    /// Those whose inputs may go far beyond what was measured.
    pub unbounded: BTreeSet<usize>,
    /// Those of them for which the sizes and means of the channels tell nothing either.
    pub unmeasured: BTreeSet<usize>,
    pub notices: Vec<String>,
}

/// Asks for the extremes of each value that a layer reads, or that joins another on its way to one.
pub(crate) fn request(graph: &Graph, wanted: &mut Statistics) {
    let suspects = suspects(graph).into_iter();
    (wanted.extremes).extend(suspects.map(|id| (id.index(), MinMax::default())));
}

impl Doubts {
    pub(crate) fn new(graph: &Graph, findings: &Findings, seen: &Statistics) -> Self {
        // Of a single sample, only zeros are suspect.
        let only_value = |id: ValueId| {
            let range = seen.extremes.get(&id.index())?.range()?;
            let is_shown = range.min == 0.0 || seen.full_batches > 1;
            (range.min == range.max && is_shown).then_some(range.min)
        };
        let mut notices = findings.notices();
        let mut point_out = |place: String, id| {
            let what = match only_value(id) {
                Some(0.0) => "zero".into(),
                Some(value) => value.to_string(),
                None => "the same".into(),
            };
            notices.push(format!(
                "{place} was {what} for every sample, so the layers after it take their scales at \
                 run time. If it can vary, calibrate on data in which it does"
            ));
        };

        let suspects = suspects(graph);
        let inputs = graph.inputs().iter().enumerate();
        let constant = inputs.filter(|&(position, &id)| {
            suspects.contains(&id)
                && (findings.unvaried_inputs.contains(&position) || only_value(id).is_some())
        });
        let constant = Vec::from_iter(constant.map(|(_, &id)| id));
        // State starts at zero, whatever the data.
        let given = BTreeSet::from_iter(graph.given_inputs());
        let named = Vec::from_iter(constant.iter().copied().filter(|id| given.contains(id)));
        for (count, &id) in named.iter().enumerate().take(MOST_NAMED) {
            let others = match named.len().saturating_sub(MOST_NAMED) {
                more @ 1.. if count + 1 == MOST_NAMED => format!(", like {more} more,"),
                _ => String::new(),
            };
            point_out(format!("the input {:?}{others}", graph.value(id).name), id);
        }
        let after_constant = downstream(graph, constant, is_unbounded);

        let is_hidden = |&id: &ValueId| !after_constant[id.index()] && only_value(id).is_some();
        let hidden = Vec::from_iter(suspects.into_iter().filter(is_hidden));
        // Trained networks have gates whose own layers are dead, and a gate stays within its bounds.
        let is_no_gate = |node: &Node| {
            is_unbounded(node) && !matches!(node.op, Op::Unary(Unary::Sigmoid | Unary::Hardsigmoid))
        };
        let after_hidden = downstream(graph, hidden.iter().copied(), is_no_gate);
        // The others usually follow from the first.
        if let Some((&id, node)) = hidden
            .first()
            .and_then(|id| Some((id, graph.producer(*id)?)))
        {
            point_out(format!("the result of {:?}", graph.label(node)), id);
        }

        let after = |layers: &[String]| {
            let results = layers.iter().filter_map(|name| graph.find(name));
            let inputs = results.filter_map(|id| Some(graph.producer(id)?.inputs[0]));
            downstream(graph, inputs, is_unbounded)
        };
        let unmeasured = [after_constant, after_hidden, after(&findings.uneven)];
        let unmeasured: BTreeSet<usize> = (unmeasured.iter())
            .flat_map(|values| layers_reading(graph, values))
            .collect();
        let mut unbounded = unmeasured.clone();
        unbounded.extend(layers_reading(graph, &after(&findings.with_outliers)));
        Self {
            unbounded,
            unmeasured,
            notices,
        }
    }
}

/// Whether a node's result can grow with its operands.
fn is_unbounded(node: &Node) -> bool {
    !matches!(
        node.op,
        Op::Softmax { log: false, .. } | Op::SafeSoftmax { .. } | Op::ExactSoftmax { .. }
    )
}

fn layers_reading<'a>(graph: &'a Graph, values: &'a [bool]) -> impl Iterator<Item = usize> {
    let nodes = graph.nodes().iter().enumerate();
    nodes
        .filter(|(_, node)| role(graph, node) == Role::Layer && values[node.inputs[0].index()])
        .map(|(index, _)| index)
}

/// The float values on the way to a layer that may turn out constant. A layer's own result is left
/// out: it is constant only if its input is, or on any data.
fn suspects(graph: &Graph) -> BTreeSet<ValueId> {
    let from_data = downstream(graph, graph.inputs().iter().copied(), |_| true);
    let mut reaches_layer = vec![false; graph.values().len()];
    let mut suspects = BTreeSet::from_iter(graph.inputs().iter().copied());
    for node in graph.nodes().iter().rev() {
        let is_layer = role(graph, node) == Role::Layer;
        if is_layer || (reaches_layer[node.output().index()] && is_unbounded(node)) {
            (node.inputs.iter()).for_each(|id| reaches_layer[id.index()] = true);
            let joins = matches!(
                node.op,
                Op::Binary(Binary::Add | Binary::Sub | Binary::Min | Binary::Max)
                    | Op::Concat { .. }
            );
            suspects.extend(node.inputs.iter().filter(|_| is_layer || joins));
        }
    }
    suspects.retain(|&id| {
        let from_layer = (graph.producer(id)).is_some_and(|node| role(graph, node) == Role::Layer);
        graph.value(id).dtype == DType::F32
            && from_data[id.index()]
            && reaches_layer[id.index()]
            && !from_layer
    });
    suspects
}
