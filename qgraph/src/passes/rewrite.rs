//! The one driver of all passes.
//!
//! A sweep copies a graph node by node. A rule may offer another value in a node's place, and sees
//! producers as they have already been rewritten, so a chain of any length folds in one sweep.

use std::collections::{BTreeMap, BTreeSet};

use super::growth::Growth;
use crate::error::ensure;
use crate::{Graph, Node, Op, Quantization, Result, Tensor, Value, ValueId};

/// Equal constants of at least this many elements are stored once.
const WORTH_SHARING: usize = 1024;

/// A rule's answer: the value that replaces the node's result, or `None` to decline.
pub(super) type Patch = Result<Option<ValueId>>;

type Rule<'a> = &'a mut dyn FnMut(&mut Rewrite, &Site) -> Patch;

/// The node that is about to be copied.
pub(super) struct Site<'a> {
    pub op: &'a Op,
    pub module: &'a str,
    /// Its operands, in the new graph.
    pub inputs: Vec<ValueId>,
    /// Its result, in the old graph.
    pub result: &'a Value,
    /// The operator that reads the result, if nothing else does.
    pub sole_reader: Option<&'a Op>,
}

/// The graph that is being built.
#[derive(Default)]
pub(super) struct Rewrite {
    graph: Graph,
    /// What each value is to be called once the dead ones, which may hold that name, are gone.
    names: Vec<String>,
    /// At least as many readers as each value will have.
    readers: Vec<usize>,
}

impl Rewrite {
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn name(&self, id: ValueId) -> String {
        self.names[id.index()].clone()
    }

    /// The node behind a value that has one reader, which may therefore absorb it.
    pub fn absorbable(&self, id: ValueId) -> Option<Node> {
        self.graph
            .producer(id)
            .filter(|_| self.readers[id.index()] <= 1)
            .cloned()
    }

    pub fn constant(&mut self, name: &str, tensor: Tensor) -> ValueId {
        let id = self.graph.add_constant(name, tensor);
        self.record(name, id)
    }

    pub fn node(
        &mut self,
        name: &str,
        module: &str,
        op: Op,
        inputs: &[ValueId],
    ) -> Result<ValueId> {
        let id = self.graph.add_node(name, module, op, inputs)?;
        Ok(self.record(name, id))
    }

    /// Adds a dequantize node that is named after its input.
    pub fn dequantize(&mut self, codes: ValueId, grid: Quantization) -> Result<ValueId> {
        self.node(
            &format!("{}.real", self.name(codes)),
            "",
            Op::Dequantize(grid),
            &[codes],
        )
    }

    /// Adds a node under the name and module of the site.
    pub fn replace(&mut self, site: &Site, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.node(&site.result.name, site.module, op, inputs)
    }

    /// Adds a node under the name and module of one that is already in the new graph.
    pub fn supersede(&mut self, node: &Node, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.node(&self.name(node.output()), &node.module, op, inputs)
    }

    fn record(&mut self, name: &str, id: ValueId) -> ValueId {
        self.names.push(name.into());
        self.readers.push(0);
        id
    }
}

/// Offers each node to the rules in turn, checks the patch of the first that takes it, and prunes.
pub(super) fn sweep(old: &Graph, rules: &mut [Rule]) -> Result<Graph> {
    let consumers = old.consumers();
    let mut readers: Vec<usize> = consumers.iter().map(Vec::len).collect();
    old.outputs()
        .iter()
        .for_each(|output| readers[output.value.index()] += 1);

    let mut rewrite = Rewrite {
        graph: old.blank(),
        ..Rewrite::default()
    };
    let mut copies: Vec<ValueId> = Vec::with_capacity(old.values().len());
    let mut growth = Growth::from(old);
    for (id, value) in old.value_ids().zip(old.values()) {
        let copy = if let Some(node) = old.producer(id) {
            let sole_reader = consumers[id.index()]
                .first()
                .filter(|_| readers[id.index()] == 1);
            let site = Site {
                op: &node.op,
                module: &node.module,
                inputs: node
                    .inputs
                    .iter()
                    .map(|input| copies[input.index()])
                    .collect(),
                result: value,
                sole_reader: sole_reader.map(|&reader| &old.nodes()[reader].op),
            };
            apply(&mut rewrite, &site, rules)?
        } else if let Some(tensor) = &value.constant {
            rewrite.constant(&value.name, tensor.clone())
        } else {
            let input = rewrite
                .graph
                .add_input(&value.name, value.dtype, value.shape.clone())?;
            rewrite.record(&value.name, input)
        };
        growth.check(&rewrite.graph)?;
        rewrite.readers[copy.index()] += readers[id.index()];
        copies.push(copy);
    }
    for output in old.outputs() {
        rewrite
            .graph
            .add_output(&output.name, copies[output.value.index()])?;
    }
    prune_as(&rewrite.graph, &|id| &rewrite.names[id.index()])
}

fn apply(rewrite: &mut Rewrite, site: &Site, rules: &mut [Rule]) -> Result<ValueId> {
    // Every rule is about what a node reads.
    for rule in rules.iter_mut().filter(|_| !site.inputs.is_empty()) {
        let Some(patch) = rule(rewrite, site)? else {
            continue;
        };
        let (new, old) = (rewrite.graph.value(patch), site.result);
        ensure!(
            (new.dtype, &new.shape) == (old.dtype, &old.shape),
            "a pass changed {:?} from {}{:?} to {}{:?}; please report this as a bug",
            old.name,
            old.dtype,
            old.shape,
            new.dtype,
            new.shape
        );
        if site.inputs.contains(&patch) {
            rewrite.readers[patch.index()] -= 1;
        }
        return Ok(patch);
    }
    rewrite.replace(site, site.op.clone(), &site.inputs)
}

/// Drops what no output needs. Inputs come first, and each constant or dequantize node just before
/// its first reader, so that graphs that mean the same are equal.
pub fn prune(graph: &Graph) -> Result<Graph> {
    prune_as(graph, &|id| &graph.value(id).name)
}

fn prune_as<'a>(old: &'a Graph, name: &'a dyn Fn(ValueId) -> &'a str) -> Result<Graph> {
    let mut live = vec![false; old.values().len()];
    old.outputs()
        .iter()
        .for_each(|output| live[output.value.index()] = true);
    // A node that gives a symbol its value has no edge to those that use it.
    let (finds_sizes, mut symbols) = (
        old.has_op(|op| op.found_symbol().is_some()),
        BTreeSet::new(),
    );
    for node in old.nodes().iter().rev() {
        live[node.output().index()] |= node
            .op
            .found_symbol()
            .is_some_and(|symbol| symbols.contains(symbol));
        if live[node.output().index()] {
            if finds_sizes {
                symbols.extend(node.op.symbols());
            }
            node.inputs
                .iter()
                .for_each(|input| live[input.index()] = true);
        }
    }
    let mut copier = Copier {
        old,
        name,
        new: old.blank(),
        copies: vec![None; live.len()],
        weights: BTreeMap::new(),
    };
    for &input in old.inputs() {
        copier.copy(input)?;
    }
    for node in old.nodes() {
        if live[node.output().index()] && !matches!(node.op, Op::Dequantize(_)) {
            copier.copy(node.output())?;
        }
    }
    for output in old.outputs() {
        let value = copier.copy(output.value)?;
        copier.new.add_output(&output.name, value)?;
    }
    Ok(copier.new)
}

struct Copier<'a> {
    old: &'a Graph,
    name: &'a dyn Fn(ValueId) -> &'a str,
    new: Graph,
    copies: Vec<Option<ValueId>>,
    /// Folding gives each user of a shared weight its own copy; this joins them again.
    weights: BTreeMap<(&'static str, &'a [usize], &'a [u8]), ValueId>,
}

impl Copier<'_> {
    /// Recurses at most from a node through a dequantize to a constant: all else is copied in order.
    fn copy(&mut self, id: ValueId) -> Result<ValueId> {
        if let Some(copy) = self.copies[id.index()] {
            return Ok(copy);
        }
        let (value, name) = (self.old.value(id), (self.name)(id));
        let copy = if let Some(node) = self.old.producer(id) {
            let inputs = node
                .inputs
                .iter()
                .map(|&input| self.copy(input))
                .collect::<Result<Vec<_>>>()?;
            self.new
                .add_node(name, &node.module, node.op.clone(), &inputs)?
        } else if let Some(tensor) = &value.constant {
            let mut add = || self.new.add_constant(name, tensor.clone());
            if tensor.len() < WORTH_SHARING {
                add()
            } else {
                *self
                    .weights
                    .entry((tensor.dtype().name(), tensor.shape(), tensor.bytes()))
                    .or_insert_with(add)
            }
        } else {
            self.new.add_input(name, value.dtype, value.shape.clone())?
        };
        self.copies[id.index()] = Some(copy);
        Ok(copy)
    }
}
