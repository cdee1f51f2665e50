//! Runs a graph one node at a time, so that a node can be fed other values than the graph's own.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Bindings, Dim, Graph, Node, Op, Tensor, ValueId};
use qruntime::{Input, Session};

use super::codes;
use crate::{Result, SessionOptions};

pub(super) struct Stepper<'a> {
    source: &'a Graph,
    options: SessionOptions,
    bindings: Option<Bindings>,
    /// The source, at the sizes of the present inputs.
    graph: Graph,
    sessions: BTreeMap<(usize, Form), Session>,
    /// By value: the last node that reads it.
    last_readers: Vec<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    AsItIs,
    InFloat,
    /// Only the activation, as a float operator on the layer's result.
    Activation,
}

/// The values of one run that are still to be read.
#[derive(Default)]
pub(super) struct Values(BTreeMap<ValueId, Tensor>);

impl Values {
    pub fn among(&self, ids: &BTreeSet<ValueId>) -> BTreeMap<ValueId, Tensor> {
        let wanted = self.0.iter().filter(|(id, _)| ids.contains(id));
        wanted.map(|(&id, value)| (id, value.clone())).collect()
    }
}

impl<'a> Stepper<'a> {
    pub fn new(source: &'a Graph, options: &SessionOptions) -> Self {
        let readers = source.consumers();
        Self {
            source,
            // Each node has a session, and threads for each would be thousands.
            options: options.clone().with_threads(1),
            bindings: None,
            graph: Graph::new(),
            sessions: BTreeMap::new(),
            last_readers: readers.iter().map(|nodes| nodes.last().copied()).collect(),
        }
    }

    /// Starts a run.
    pub fn start(&mut self, inputs: &[Tensor]) -> Result<Values> {
        let inputs = self.source.first_call(inputs)?;
        let shapes: Vec<&[usize]> = inputs.iter().map(Tensor::shape).collect();
        let bindings = self.source.bindings(&shapes)?;
        if self.bindings.as_ref() != Some(&bindings) {
            self.graph = self.source.bind(&bindings)?;
            self.bindings = Some(bindings);
            self.sessions.clear();
        }
        let ids = self.graph.inputs().iter().copied();
        Ok(Values(ids.zip(inputs).collect()))
    }

    /// The position of the node that gives a value.
    pub fn producer(&self, id: ValueId) -> Option<usize> {
        self.source.value(id).producer
    }

    /// The value that a node gives.
    pub fn result(&self, index: usize) -> ValueId {
        self.source.nodes()[index].output()
    }

    /// The shape of a node's result in the present run.
    pub fn shape(&self, index: usize) -> Vec<usize> {
        let result = self.graph.value(self.graph.nodes()[index].output());
        result.sizes().unwrap_or_default()
    }

    /// All operands of a node, constants included.
    pub fn operands(&self, index: usize, values: &Values) -> Vec<Tensor> {
        let operand = |id: &ValueId| {
            self.graph
                .constant(*id)
                .unwrap_or_else(|| &values.0[id])
                .clone()
        };
        self.graph.nodes()[index]
            .inputs
            .iter()
            .map(operand)
            .collect()
    }

    /// Records a node's result, and drops what nothing will read any more.
    pub fn finish(&self, index: usize, result: Tensor, values: &mut Values) {
        let node = &self.graph.nodes()[index];
        values.0.insert(node.output(), result);
        for id in node.inputs.iter().chain(&node.outputs) {
            if self.last_readers[id.index()].is_none_or(|last| last == index) {
                values.0.remove(id);
            }
        }
    }

    /// The node's own result. Positions between codes are rounded first.
    pub fn run(&mut self, index: usize, operands: &[Tensor]) -> Result<Tensor> {
        let source = self.source;
        let node = &source.nodes()[index];
        self.step(index, Form::AsItIs, operands, |position, operand| {
            let dtype = source.value(node.inputs[position]).dtype;
            codes::rounded(operand, dtype, operand_grid(node, position))
        })
    }

    /// The result of the node's float operator, with nothing rounded, clamped or activated.
    pub fn run_in_float(&mut self, index: usize, operands: &[Tensor]) -> Result<Tensor> {
        let source = self.source;
        let node = &source.nodes()[index];
        // Only the float model has the real weight.
        if node.op.blocks().is_some() {
            return self.run(index, operands);
        }
        let result_type = source.value(node.output()).dtype;
        let is_integer = matches!(node.op, Op::Integer(_));
        self.step(index, Form::InFloat, operands, |position, operand| {
            match is_integer || operand.dtype() != result_type {
                true => codes::real(operand, operand_grid(node, position)),
                // An operator that only moves codes can move positions as well.
                false => codes::by_channel(operand, None, |_| |code| code),
            }
        })
    }

    /// `real` after the activation that the node has taken in, if any.
    pub fn activate(&mut self, index: usize, real: Tensor) -> Result<Tensor> {
        match activation(&self.source.nodes()[index]) {
            Some(_) => self.step(index, Form::Activation, &[real], |_, real| real.clone()),
            None => Ok(real),
        }
    }

    /// Frees the float operators' weights.
    pub fn forget(&mut self) {
        self.sessions.clear();
    }

    fn step(
        &mut self,
        index: usize,
        form: Form,
        operands: &[Tensor],
        prepare: impl Fn(usize, &Tensor) -> Tensor,
    ) -> Result<Tensor> {
        let node = &self.graph.nodes()[index];
        let is_constant = |position: usize| {
            form != Form::Activation && self.graph.constant(node.inputs[position]).is_some()
        };
        let variable = operands
            .iter()
            .enumerate()
            .filter(|&(at, _)| !is_constant(at));
        let inputs: Vec<Tensor> = variable.map(|(at, operand)| prepare(at, operand)).collect();
        let session = match self.sessions.entry((index, form)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let mut alone = Graph::new();
                let mut ids = Vec::new();
                for (position, operand) in operands.iter().enumerate() {
                    let (name, operand) =
                        (format!("operand {position}"), prepare(position, operand));
                    ids.push(match is_constant(position) {
                        true => alone.add_constant(&name, operand),
                        false => {
                            alone.add_input(&name, operand.dtype(), Dim::shape(operand.shape()))?
                        }
                    });
                }
                let op = match form {
                    Form::AsItIs => node.op.clone(),
                    Form::InFloat => node.op.inner().clone(),
                    Form::Activation => activation(node).unwrap_or(Op::Identity),
                };
                let result = alone.add_node("result", self.graph.label(node), op, &ids)?;
                alone.add_output("result", result)?;
                place.insert(Session::new(&alone, &self.options)?)
            }
        };
        let inputs: Vec<Input> = inputs.iter().map(Input::from).collect();
        let result = session.run(&inputs)?.remove(0);
        // There is a session for each node, so what each keeps would grow with the depth.
        session.release_memory();
        Ok(result)
    }
}

fn activation(node: &Node) -> Option<Op> {
    match &node.op {
        Op::Integer(integer) => integer.activation.map(Op::Unary),
        _ => None,
    }
}

fn operand_grid(node: &Node, position: usize) -> Option<&qgraph::Quantization> {
    match &node.op {
        Op::Integer(integer) => integer.inputs[position].as_ref(),
        Op::Dequantize(grid) => Some(grid),
        _ => None,
    }
}
