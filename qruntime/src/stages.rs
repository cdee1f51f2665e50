//! A graph whose shapes depend on the data, as several whose shapes follow from their inputs.
//!
//! A stage ends where it has found the sizes that the next one needs. It then gets each size as the length of an
//! empty input, so it is planned like any other graph.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Bindings, DType, Dim, Graph, Tensor, ValueId};

use crate::{Input, Result};

/// Each stage is cut from the whole graph.
const MOST_STAGES: usize = 1024;

/// How a stage is joined to the others.
#[derive(Default)]
pub(crate) struct Links {
    /// The symbols that its first inputs bring, and whether each is a batch.
    symbols: Vec<(String, bool)>,
    /// The values that its other inputs are.
    takes: Vec<ValueId>,
    /// Those that its outputs are, with the symbol that any of them settles.
    gives: Vec<(ValueId, Option<String>)>,
    /// Those that no later stage takes.
    spent: Vec<ValueId>,
}

/// One stage's graph, with the caller's id for each watched value that it shows, by its id there.
pub(crate) type Part = (Graph, BTreeMap<ValueId, ValueId>, Links);

/// The stages, unless there is only one.
pub(crate) fn split(
    graph: &Graph,
    watched: &BTreeMap<ValueId, ValueId>,
) -> Result<Option<Vec<Part>>> {
    if !graph.finds_sizes() {
        return Ok(None);
    }
    // What does not depend on the inputs' elements is made again wherever it is needed.
    let (mut stage, mut is_fixed, mut found) =
        (Vec::<usize>::new(), Vec::<bool>::new(), BTreeMap::new());
    for (id, value) in graph.value_ids().zip(graph.values()) {
        let node = graph.producer(id);
        let inputs = || {
            node.iter()
                .flat_map(|node| &node.inputs)
                .map(|id| id.index())
        };
        let symbols = node.map(|node| node.op.symbols()).unwrap_or_default();
        let earliest = inputs().map(|at| stage[at]).chain(
            symbols
                .iter()
                .filter_map(|symbol| found.get(&**symbol).map(|at| at + 1)),
        );
        let (earliest, symbol) = (
            earliest.max().unwrap_or(0),
            node.and_then(|node| node.op.found_symbol()),
        );
        is_fixed.push(
            symbol.is_none()
                && (node.is_some() || value.constant.is_some())
                && inputs().all(|at| is_fixed[at]),
        );
        found.extend(symbol.map(|symbol| (symbol, earliest)));
        stage.push(earliest);
    }
    let last = found.values().max().map_or(0, |at| at + 1);
    if last >= MOST_STAGES {
        let message = format!(
            "its sizes depend on the data in over {MOST_STAGES} steps; export a part of the model"
        );
        return Err(qgraph::Error::Invalid(message).into());
    }
    let mut symbols = BTreeMap::new();
    for (axis, size) in graph
        .inputs()
        .iter()
        .flat_map(|&id| graph.value(id).shape.iter().enumerate())
    {
        symbols.extend(size.as_affine().map(|(_, symbol, _)| (symbol, axis == 0)));
    }

    let (mut parts, mut later) = (Vec::new(), BTreeSet::new());
    for at in (0..=last).rev() {
        let is_here = |id: &ValueId| stage[id.index()] == at;
        let symbol = |id| graph.producer(id).and_then(|node| node.op.found_symbol());
        let gives = match at == last {
            true => Vec::from_iter(graph.outputs().iter().map(|output| output.value)),
            false => graph
                .value_ids()
                .filter(is_here)
                .filter(|&id| {
                    graph.producer(id).is_some() && (later.contains(&id) || symbol(id).is_some())
                })
                .collect(),
        };
        let shown = Vec::from_iter(watched.keys().copied().filter(is_here));
        let is_made =
            |id: ValueId| is_fixed[id.index()] || (is_here(&id) && graph.producer(id).is_some());
        let mut needed = BTreeSet::from_iter(
            gives
                .iter()
                .chain(&shown)
                .chain(if at == 0 { graph.inputs() } else { &[] })
                .copied(),
        );
        for node in graph.nodes().iter().rev() {
            if needed.contains(&node.output()) && is_made(node.output()) {
                needed.extend(&node.inputs);
            }
        }

        let (mut part, mut links) = (
            if at == 0 { graph.blank() } else { Graph::new() },
            Links::default(),
        );
        let known = found
            .iter()
            .filter(|(_, stage)| **stage < at)
            .map(|(symbol, _)| (symbol, &false));
        for (symbol, &is_batch) in symbols.iter().chain(known).filter(|_| at > 0) {
            part.add_input(
                &format!("size {symbol}"),
                DType::U8,
                empty(Dim::symbol(symbol), is_batch),
            )?;
            links.symbols.push((symbol.to_string(), is_batch));
        }
        let mut copies = BTreeMap::new();
        for id in needed {
            let value = graph.value(id);
            let copy = match (graph.producer(id).filter(|_| is_made(id)), &value.constant) {
                (Some(node), _) => part.add_node(
                    &value.name,
                    &node.module,
                    node.op.clone(),
                    &Vec::from_iter(node.inputs.iter().map(|id| copies[id])),
                )?,
                (_, Some(tensor)) => part.add_constant(&value.name, tensor.clone()),
                _ => {
                    links.takes.push(id);
                    links.spent.extend(later.insert(id).then_some(id));
                    part.add_input(&value.name, value.dtype, value.shape.clone())?
                }
            };
            copies.insert(id, copy);
        }
        for (position, &id) in gives.iter().enumerate() {
            part.add_output(&position.to_string(), copies[&id])?;
            links.gives.push((id, symbol(id).map(String::from)));
        }
        parts.push((
            part,
            shown.iter().map(|id| (copies[id], watched[id])).collect(),
            links,
        ));
    }
    parts.reverse();
    Ok(Some(parts))
}

/// The shape of the input that brings a size. Kernels are tuned for a short first axis, and a long second one.
fn empty<T: From<usize>>(size: T, is_batch: bool) -> [T; 2] {
    if is_batch {
        [size, 0.into()]
    } else {
        [0.into(), size]
    }
}

/// What the stages of one run have given so far.
pub(crate) struct Relay<'a> {
    inputs: BTreeMap<ValueId, Input<'a>>,
    values: BTreeMap<ValueId, Tensor>,
    sizes: Bindings,
}

impl<'a> Relay<'a> {
    pub fn new(first: &Links, inputs: &[Input<'a>], sizes: Bindings) -> Self {
        Self {
            inputs: first
                .takes
                .iter()
                .copied()
                .zip(inputs.iter().copied())
                .collect(),
            values: BTreeMap::new(),
            sizes,
        }
    }

    /// Gives `run` a stage's inputs, and keeps the outputs that it gives.
    pub fn pass(
        &mut self,
        links: &Links,
        run: impl FnOnce(&[Input<'_>]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let size = |symbol| self.sizes.get(symbol).copied().unwrap_or(0);
        let shapes = Vec::from_iter(
            links
                .symbols
                .iter()
                .map(|(symbol, is_batch)| empty(size(symbol), *is_batch)),
        );
        let sizes = shapes.iter().map(|shape| Input::new::<u8>(shape, &[]));
        let values = links.takes.iter().map(|id| {
            self.inputs
                .get(id)
                .copied()
                .unwrap_or_else(|| (&self.values[id]).into())
        });
        let outputs = run(&Vec::from_iter(sizes.chain(values)))?;
        links
            .spent
            .iter()
            .for_each(|id| drop(self.values.remove(id)));
        for ((id, symbol), tensor) in links.gives.iter().zip(&outputs) {
            if let (Some(symbol), Some(&[size])) = (symbol, tensor.as_slice::<i64>()) {
                self.sizes
                    .insert(symbol.clone(), usize::try_from(size).unwrap_or(usize::MAX));
            }
            self.values.insert(*id, tensor.clone());
        }
        Ok(outputs)
    }
}
