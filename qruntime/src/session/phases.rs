//! A graph with state as two: what runs once for a sequence, and what runs at each step.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use qgraph::{DType, Dim, Graph, Op, ValueId};

use crate::Result;

/// The symbol for the last positions that the outputs keep.
const KEPT: &str = "qlower_kept";
/// The nodes with the same operands among which a twin is looked for.
const MOST_ALIKE: usize = 32;

pub(super) struct Phases {
    /// From the fixed inputs to all that a step needs of them, unless that is nothing more.
    pub start: Option<Graph>,
    /// It takes the inputs that vary, the fixed ones, the start's outputs, `[0, positions kept]`, and what is carried.
    pub step: Graph,
    /// The places of the start's outputs among those.
    pub started: Range<usize>,
    /// For each input that a caller gives, whether it is fixed.
    pub is_fixed: Vec<bool>,
}

impl Phases {
    pub fn of(graph: &Graph) -> Result<Self> {
        let is_fixed = |id: &ValueId| graph.state().fixed.contains(&graph.value(*id).name);
        let (fixed, varying): (Vec<_>, Vec<_>) =
            graph.given_inputs().iter().copied().partition(is_fixed);
        let handed = handed_over(graph, &fixed);

        let mut start = Graph::new();
        if !handed.is_empty() {
            let copies = copy(graph, &mut start, &fixed, |_| Ok(()))?;
            for (at, id) in handed.iter().enumerate() {
                start.add_output(
                    &at.to_string(),
                    copies[id.index()].expect("it follows from the fixed inputs"),
                )?;
            }
            *start.guards_mut() = graph.guards().to_vec();
        }

        let (mut step, given) = (graph.blank(), graph.given_inputs().len());
        let inputs = [&varying, &fixed, &handed[..]].concat();
        let copies = copy(graph, &mut step, &inputs, |step| {
            step.add_input(KEPT, DType::U8, [0.into(), Dim::symbol(KEPT)])?;
            graph.carried_inputs().try_for_each(|it| {
                step.add_input(&it.name, it.dtype, it.shape.clone())
                    .map(drop)
            })
        })?;
        for (at, output) in graph.outputs().iter().enumerate() {
            let mut value = copies[output.value.index()].expect("a step has all inputs");
            let positions = graph
                .positions()
                .filter(|it| it.size().is_none() && at < graph.shown_outputs().len());
            if let Some(end) = positions
                && let Some(axis) = step.value(value).shape.iter().position(|size| size == end)
            {
                let last = Op::Slice {
                    axis,
                    start: end.sub(&Dim::symbol(KEPT))?,
                    end: end.clone(),
                    step: 1,
                };
                value = step.add_node("last positions", "", last, &[value])?;
            }
            step.add_output(&output.name, value)?;
        }
        Ok(Self {
            start: (!handed.is_empty())
                .then(|| qgraph::prune(&start))
                .transpose()?,
            step: qgraph::prune(&step)?,
            started: given..inputs.len(),
            is_fixed: graph.given_inputs().iter().map(is_fixed).collect(),
        })
    }
}

/// Gives `target` these values as inputs, then those of `more`, and all that follows from its inputs. Gives the copies.
fn copy(
    graph: &Graph,
    target: &mut Graph,
    inputs: &[ValueId],
    more: impl FnOnce(&mut Graph) -> qgraph::Result<()>,
) -> Result<Vec<Option<ValueId>>> {
    let mut copies = vec![None; graph.values().len()];
    for &id in inputs {
        let value = graph.value(id);
        copies[id.index()] =
            Some(target.add_input(&value.name, value.dtype, value.shape.clone())?);
    }
    more(target)?;
    let (mut scalars, mut nodes) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for (id, value) in graph.value_ids().zip(graph.values()) {
        copies[id.index()] = match (copies[id.index()], graph.producer(id), &value.constant) {
            (Some(input), ..) => Some(input),
            (_, Some(node), _) => {
                let Some(operands) =
                    Option::<Vec<_>>::from_iter(node.inputs.iter().map(|id| copies[id.index()]))
                else {
                    continue;
                };
                // Each layer makes the same mask and positions again.
                let alike = nodes.entry(operands.clone()).or_default();
                let is_cheap = node.op.is_elementwise()
                    || matches!(
                        node.op,
                        Op::Range { .. } | Op::Reshape { .. } | Op::Expand { .. }
                    );
                if let Some(&(_, known)) = alike
                    .iter()
                    .take(MOST_ALIKE)
                    .find(|(op, _)| is_cheap && *op == &node.op)
                {
                    Some(known)
                } else {
                    let copy =
                        target.add_node(&value.name, &node.module, node.op.clone(), &operands)?;
                    alike.push((&node.op, copy));
                    Some(copy)
                }
            }
            (.., Some(tensor)) if tensor.shape().is_empty() => {
                let known = scalars.entry((tensor.dtype().name(), tensor.bytes()));
                Some(*known.or_insert_with(|| target.add_constant(&value.name, tensor.clone())))
            }
            (.., Some(tensor)) => Some(target.add_constant(&value.name, tensor.clone())),
            _ => target.find(&value.name),
        };
    }
    Ok(copies)
}

/// The last values that are computed from the `fixed` inputs alone.
fn handed_over(graph: &Graph, fixed: &[ValueId]) -> Vec<ValueId> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Changes {
        Never,
        BySequence,
        ByStep,
    }
    if graph.finds_sizes() {
        return Vec::new();
    }
    let symbols = BTreeSet::from_iter(
        fixed
            .iter()
            .flat_map(|&id| &graph.value(id).shape)
            .flat_map(Dim::symbols),
    );
    let mut changes = Vec::new();
    for (id, value) in graph.value_ids().zip(graph.values()) {
        let mut sizes = value.shape.iter().flat_map(Dim::symbols);
        changes.push(match graph.producer(id) {
            None if value.constant.is_some() => Changes::Never,
            None if fixed.contains(&id) => Changes::BySequence,
            Some(node)
                if sizes.all(|it| symbols.contains(it))
                    && node.op.symbols().iter().all(|it| symbols.contains(&it[..])) =>
            {
                node.inputs
                    .iter()
                    .map(|id| changes[id.index()])
                    .max()
                    .unwrap_or(Changes::Never)
            }
            _ => Changes::ByStep,
        });
    }
    let mut handed = BTreeSet::from_iter(graph.outputs().iter().map(|output| output.value));
    for node in graph.nodes().iter().rev() {
        // A view is free in a step, and would be a copy as an output.
        let is_view = matches!(node.op, Op::Permute { .. } | Op::Expand { .. })
            && handed.remove(&node.output());
        if is_view || changes[node.output().index()] == Changes::ByStep {
            handed.extend(&node.inputs);
        }
    }
    handed.retain(|&id| changes[id.index()] == Changes::BySequence && graph.producer(id).is_some());
    handed.into_iter().collect()
}
