//! Changing a graph's weights, grids and operators.

mod blocks;
mod grids;

use std::collections::BTreeMap;

use crate::error::{Result, ensure, invalid};
use crate::{
    Attribute, Attributes, Body, Custom, Graph, Node, Op, Quantization, Tensor, Value, ValueId,
};

/// Changes that [`Graph::edit`] makes all at once, or not at all. Each names a value of the graph;
/// a node goes by the name of its result.
///
/// ```
/// # use qgraph::{DType, Edit, Graph, Op, Tensor};
/// # let mut graph = Graph::new();
/// # let x = graph.add_input("x", DType::F32, [1.into(), 2.into()])?;
/// # let weight = graph.add_constant("weight", Tensor::new([1, 2], vec![1f32, 2.0])?);
/// # let y = graph.add_node("y", "head", Op::Linear, &[x, weight])?;
/// # graph.add_output("y", y)?;
/// let too_wide = Edit::new().constant("weight", Tensor::new([1, 3], vec![0f32; 3])?);
/// assert_eq!(
///     graph.edit(&too_wide).unwrap_err().to_string(),
///     "linear \"head\": the input [1, 2] does not fit the weight [1, 3]"
/// );
/// # Ok::<(), qgraph::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Edit {
    changes: BTreeMap<String, Change>,
}

#[derive(Clone, Debug, Default)]
struct Change {
    elements: Option<Elements>,
    grid: Option<Quantization>,
    op: Option<Op>,
    inputs: Option<Vec<String>>,
    attributes: Attributes,
    body: Option<Body>,
    inside: Option<Edit>,
}

#[derive(Clone, Debug)]
enum Elements {
    Stored(Tensor),
    Real(Tensor),
}

impl Edit {
    /// No change.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a constant's elements as they are stored: codes, for a quantized weight.
    pub fn constant(self, name: &str, tensor: Tensor) -> Self {
        self.change(name, |change| {
            change.elements = Some(Elements::Stored(tensor))
        })
    }

    /// Sets a constant's real values, in f32. If it has a grid they are rounded to that, or to the
    /// one that this edit gives it, and a value beyond the grid's ends is refused. In a weight of
    /// [`Blocks`](crate::Blocks), a block whose values no longer suit its scale gets a new one.
    pub fn weight(self, name: &str, values: Tensor) -> Self {
        self.change(name, |change| {
            change.elements = Some(Elements::Real(values))
        })
    }

    /// Sets the [grid](Graph::grid) of a weight or an activation in the node that writes it and in
    /// all that read it, also within bodies. A constant keeps its codes.
    pub fn grid(self, name: &str, grid: Quantization) -> Self {
        self.change(name, |change| change.grid = Some(grid))
    }

    /// Sets a node's operator.
    pub fn op(self, node: &str, op: Op) -> Self {
        self.change(node, |change| change.op = Some(op))
    }

    /// Sets the values that a node reads: constants, or values that come before it.
    pub fn inputs(self, node: &str, inputs: impl IntoIterator<Item: Into<String>>) -> Self {
        let inputs = inputs.into_iter().map(Into::into).collect();
        self.change(node, |change| change.inputs = Some(inputs))
    }

    /// Sets an attribute of a user's operator.
    pub fn attribute(self, node: &str, name: &str, value: impl Into<Attribute>) -> Self {
        self.change(node, |change| {
            change.attributes.insert(name.into(), value.into());
        })
    }

    /// Sets the body of a user's operator.
    pub fn body(self, node: &str, body: Body) -> Self {
        self.change(node, |change| change.body = Some(body))
    }

    /// Edits the body of a user's operator, by the names within it.
    pub fn inside(self, node: &str, edit: Self) -> Self {
        self.change(node, |change| change.inside = Some(edit))
    }

    fn change(mut self, name: &str, set: impl FnOnce(&mut Change)) -> Self {
        set(self.changes.entry(name.into()).or_default());
        self
    }
}

impl Graph {
    /// This graph with an edit made. Every node is checked again, and an edit that breaks one is refused.
    pub fn edit(&self, edit: &Edit) -> Result<Self> {
        let _environment = qkernels::FloatEnvironment::standard();
        Editor::new(self, edit)?.run(&BTreeMap::new())
    }
}

/// An edit that has been found to fit a graph.
struct Editor<'a> {
    old: &'a Graph,
    changes: BTreeMap<ValueId, &'a Change>,
    grids: Vec<Option<&'a Quantization>>,
}

impl<'a> Editor<'a> {
    fn new(old: &'a Graph, edit: &'a Edit) -> Result<Self> {
        let (mut changes, grids) = (BTreeMap::new(), old.grids());
        for (name, change) in &edit.changes {
            let id = old.find(name).ok_or_else(|| unknown(old, name))?;
            let lacks = |wanted: bool, is: bool, what: &str| {
                ensure!(
                    !wanted || is,
                    "{name:?} cannot be changed so: it is not {what}"
                );
                Ok(())
            };
            let (of_node, of_custom) = (
                change.op.is_some() || change.inputs.is_some(),
                !change.attributes.is_empty() || change.body.is_some() || change.inside.is_some(),
            );
            let op = (change.op.as_ref()).or(old.producer(id).map(|node| &node.op));
            lacks(
                change.elements.is_some(),
                old.constant(id).is_some(),
                "a constant",
            )?;
            lacks(
                change.grid.is_some(),
                grids[id.index()].is_some(),
                "quantized",
            )?;
            lacks(of_node, old.producer(id).is_some(), "the result of a node")?;
            lacks(
                of_custom,
                op.and_then(Op::as_custom).is_some(),
                "a user's operator",
            )?;
            changes.insert(id, change);
        }
        Ok(Self {
            old,
            changes,
            grids,
        })
    }

    /// `operands` are what some inputs and constants have become outside a body.
    fn run(&self, operands: &BTreeMap<ValueId, &Value>) -> Result<Graph> {
        let graph = self.old.rebuild(&mut |graph, id, inputs| {
            let name = &self.old.value(id).name;
            match (self.old.producer(id), operands.get(&id)) {
                (Some(node), _) => self.add_node(graph, node, inputs),
                (None, Some(_)) if self.changes.get(&id).is_some_and(|c| c.elements.is_some()) => {
                    Err(invalid!(
                        "{name:?} is an operand; change it outside the body"
                    ))
                }
                (None, Some(operand)) => graph.add_like(name, operand),
                (None, None) => self.add_given(graph, id),
            }
        })?;
        // A body keeps the operands that it no longer reads.
        let is_rewired = self.changes.values().any(|change| change.inputs.is_some());
        match is_rewired && operands.is_empty() {
            true => Ok(crate::prune(&graph)?.with_ranges_of(&graph)),
            false => Ok(graph),
        }
    }

    fn new_grid(&self, id: ValueId) -> Option<&Quantization> {
        self.changes.get(&id)?.grid.as_ref()
    }

    /// Adds an input or a constant, unless a node that was given it as an input has done so.
    fn add_given(&self, graph: &mut Graph, id: ValueId) -> Result<ValueId> {
        let value = self.old.value(id);
        if let Some(added) = graph.find(&value.name) {
            return Ok(added);
        }
        let tensor = match self
            .changes
            .get(&id)
            .and_then(|change| change.elements.as_ref())
        {
            None => return graph.add_like(&value.name, value),
            Some(Elements::Stored(tensor)) => tensor.clone(),
            Some(Elements::Real(values)) => match (&value.constant, self.old.blocks(id)) {
                (Some(old), Some(blocks)) => blocks::round(values, old, blocks),
                _ => grids::round(values, self.new_grid(id).or(self.grids[id.index()])),
            }
            .map_err(|error| invalid!("the weight {:?}: {error}", value.name))?,
        };
        Ok(graph.add_constant(&value.name, tensor))
    }

    fn add_node(&self, graph: &mut Graph, node: &Node, inputs: &[ValueId]) -> Result<ValueId> {
        let (id, unchanged) = (node.output(), Change::default());
        let (name, change) = (&self.old.value(id).name, self.changes.get(&id).copied());
        let change = change.unwrap_or(&unchanged);
        let (mut sources, mut inputs) = (node.inputs.clone(), inputs.to_vec());
        if let Some(names) = &change.inputs {
            (sources, inputs) = (Vec::new(), Vec::new());
            for input in names {
                let source = self
                    .old
                    .find(input)
                    .ok_or_else(|| unknown(self.old, input))?;
                sources.push(source);
                inputs.push(match self.old.constant(source) {
                    Some(_) => self.add_given(graph, source)?,
                    None => (graph.find(input)).ok_or_else(|| {
                        invalid!("{name:?} cannot read {input:?}, which does not come before it")
                    })?,
                });
            }
        }
        let grids = Vec::from_iter(sources.iter().map(|&source| self.new_grid(source)));
        let op = match change.op.as_ref().unwrap_or(&node.op) {
            Op::Custom(custom) => {
                let operands = Vec::from_iter(inputs.iter().map(|&id| graph.value(id)));
                edit_custom(custom, change, &operands, &grids)
                    .map_err(|error| {
                        invalid!("{} {:?}: {error}", custom.name(), self.old.label(node))
                    })?
                    .into()
            }
            op => grids::with_grids(op, &grids, change.grid.as_ref()),
        };
        graph.add_node(name, &node.module, op, &inputs)
    }
}

/// `grids` are the new grids of the operands.
fn edit_custom(
    custom: &Custom,
    change: &Change,
    operands: &[&Value],
    grids: &[Option<&Quantization>],
) -> Result<Custom> {
    let mut edited = custom.clone();
    for (name, value) in &change.attributes {
        ensure!(
            !custom.links.contains_key(name),
            "its attribute {name:?} repeats a grid of its body; change that grid instead"
        );
        edited = edited.with_attribute(name, value.clone());
    }
    let Some(body) = change.body.as_ref().or(custom.body()) else {
        ensure!(change.inside.is_none(), "it has no body to edit");
        return Ok(edited);
    };
    let mut inside = change.inside.clone().unwrap_or_default();
    let has_grid = body.graph().grids();
    let border = body.operands().iter().copied().zip(grids.iter().copied());
    for (id, grid) in border.chain([(body.result_id(), change.grid.as_ref())]) {
        if let Some(grid) = grid.filter(|_| has_grid[id.index()].is_some()) {
            inside = inside.grid(&body.graph().value(id).name, grid.clone());
        }
    }
    if inside.changes.is_empty() {
        return Ok(edited.with_body(body.clone()));
    }
    let operands = body
        .operands()
        .iter()
        .copied()
        .zip(operands.iter().copied());
    let graph = Editor::new(body.graph(), &inside)?.run(&operands.collect())?;
    Ok(edited.with_body(body.succeeded_by(graph)?))
}

fn unknown(graph: &Graph, name: &str) -> crate::Error {
    let named = |node: &&Node| node.module == name;
    let results = graph.nodes().iter().filter(named);
    match Vec::from_iter(results.map(|node| &graph.value(node.output()).name))[..] {
        [] => invalid!("no value is named {name:?}; printing the graph shows the names"),
        ref results => invalid!("{name:?} is a module, not a value; its nodes give {results:?}"),
    }
}
