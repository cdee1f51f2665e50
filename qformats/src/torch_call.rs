//! A node as the call of a torch operator, `op(Tensor[] operands, SymInt[] sizes, str node)`.
//!
//! The last argument is a [`Description`] in JSON. It holds all of the node but its constants, so
//! an archive of `torch.export.save` holds all that is needed to run the node or to import it.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Body, DType, Dim, Graph, Node, Op, Tensor, Value, ValueId};
use serde::{Deserialize, Serialize};

use crate::{Error, Limits, Result, json, qmodel};

/// A node, with its body if it has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    /// That of the `.qmodel` format, whose encoding of operators this shares.
    version: u32,
    /// What the call's sizes stand for.
    symbols: Vec<String>,
    /// The node's inputs, and then the constants that its body holds.
    operands: Vec<Operand>,
    dtype: DType,
    shape: Vec<Dim>,
    node: Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
enum Operand {
    /// By its name in the graph.
    Constant(String),
    Computed(DType, Vec<Dim>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    module: String,
    op: Op,
    /// Positions among the call's operands. In a body they count its operands, and then its values.
    inputs: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    range: Option<[f32; 2]>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    body: Vec<BodyValue>,
    /// The position of the body's result, if there is a body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    result: Option<usize>,
    /// The values and the result of each, likewise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    subgraphs: Vec<(Vec<BodyValue>, usize)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
enum BodyValue {
    /// A position among the call's operands.
    Constant(usize),
    Node(Box<Step>),
}

impl Description {
    /// Describes a node, and gives the constants of its body, which the call takes after its inputs.
    pub fn of<'a>(graph: &'a Graph, node: &'a Node) -> (Self, Vec<&'a Value>) {
        let mut operands = Vec::from_iter(node.inputs.iter().map(|&id| graph.value(id)));
        let mut step = Step::of(graph, node, &mut operands);
        step.inputs = (0..node.inputs.len()).collect();

        let (result, mut op) = (graph.value(node.output()), node.op.clone());
        let shapes = operands.iter().chain([&result]).flat_map(|v| &v.shape);
        let dims = shapes.chain(op.dims_mut().into_iter().map(|dim| &*dim));
        let symbols = BTreeSet::from_iter(dims.flat_map(Dim::symbols));
        let operand = |value: &&Value| match value.constant {
            Some(_) => Operand::Constant(value.name.clone()),
            None => Operand::Computed(value.dtype, value.shape.clone()),
        };
        let description = Self {
            version: qmodel::VERSION,
            symbols: symbols.into_iter().map(String::from).collect(),
            operands: operands.iter().map(operand).collect(),
            dtype: result.dtype,
            shape: result.shape.clone(),
            node: step,
        };
        (description, operands.split_off(node.inputs.len()))
    }

    /// Reads what serializing one has given.
    pub fn parse(text: &str, limits: &Limits) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match json::parse::<Versioned>(text.as_bytes(), limits)?.version {
            ..=qmodel::VERSION => json::parse(text.as_bytes(), limits),
            version => Err(Error::unsupported(format!(
                "it was written in format version {version}; upgrade qlower"
            ))),
        }
    }

    /// What the call's sizes stand for.
    pub fn symbols(&self) -> &[String] {
        &self.symbols
    }

    /// The type and the shape of the result.
    pub fn result(&self) -> (DType, &[Dim]) {
        (self.dtype, &self.shape)
    }

    /// For each of the call's operands, its name if it is a constant.
    pub fn constants(&self) -> impl Iterator<Item = Option<&str>> {
        self.operands.iter().map(|operand| match operand {
            Operand::Constant(name) => Some(name.as_str()),
            Operand::Computed(..) => None,
        })
    }

    /// A graph of the node alone, given its constants. Its inputs are the other operands, after an
    /// empty `u8[size, 0]` for each size, since the operands need not show them all.
    pub fn graph(&self, constants: Vec<Tensor>, limits: &Limits) -> Result<Graph> {
        let (mut graph, mut constants) = (Graph::new(), constants.into_iter());
        let sizes = Vec::from_iter(self.symbols.iter().map(|name| Dim::symbol(name)));
        for size in &sizes {
            graph.add_input(&format!("size {size}"), DType::U8, [size.clone(), 0.into()])?;
        }
        let mut operands = Vec::new();
        for (position, operand) in self.operands.iter().enumerate() {
            operands.push(match operand {
                Operand::Constant(name) => {
                    graph.add_constant(name, constants.next().ok_or_else(mismatch)?)
                }
                Operand::Computed(dtype, shape) => {
                    graph.add_input(&format!("operand {position}"), *dtype, shape.clone())?
                }
            });
        }
        let result = self.add_to(&mut graph, &operands, &sizes, limits)?;
        graph.add_output("result", result)?;
        Ok(graph)
    }

    /// Adds the node to a graph that holds the call's operands, and in whose symbols its sizes are.
    pub(crate) fn add_to(
        &self,
        graph: &mut Graph,
        operands: &[ValueId],
        sizes: &[Dim],
        limits: &Limits,
    ) -> Result<ValueId> {
        if (operands.len(), sizes.len()) != (self.operands.len(), self.symbols.len()) {
            return Err(mismatch());
        }
        let constants = operands.iter().map(|&id| graph.constant(id).cloned());
        let mut builder = Builder {
            constants: self.constants().zip(constants).collect(),
            sizes: self.symbols.iter().map(String::as_str).zip(sizes).collect(),
            limits,
            nodes: 0,
        };
        builder.add(graph, &self.node, operands)
    }
}

impl Step {
    /// The constants of a body are added to `operands`.
    fn of<'a>(graph: &'a Graph, node: &'a Node, operands: &mut Vec<&'a Value>) -> Self {
        let mut describe = |body: &'a Body| {
            let inner = body.graph();
            let value = |id| match inner.producer(id) {
                Some(node) => BodyValue::Node(Box::new(Self::of(inner, node, operands))),
                None => {
                    operands.push(inner.value(id));
                    BodyValue::Constant(operands.len() - 1)
                }
            };
            let values = inner.value_ids().skip(body.operands().len()).map(value);
            (values.collect(), inner.outputs()[0].value.index())
        };
        let ((body, result), value) = (
            node.op.body().map(&mut describe).unzip(),
            graph.value(node.output()),
        );
        Self {
            name: value.name.clone(),
            module: node.module.clone(),
            op: node.op.clone(),
            inputs: node.inputs.iter().map(|id| id.index()).collect(),
            range: value.range,
            body: body.unwrap_or_default(),
            result,
            subgraphs: node.op.subgraphs().iter().map(describe).collect(),
        }
    }
}

struct Builder<'a> {
    /// The name and the elements of each operand, until a body takes them.
    constants: Vec<(Option<&'a str>, Option<Tensor>)>,
    sizes: BTreeMap<&'a str, &'a Dim>,
    limits: &'a Limits,
    nodes: usize,
}

impl Builder<'_> {
    fn add(&mut self, graph: &mut Graph, step: &Step, earlier: &[ValueId]) -> Result<ValueId> {
        self.nodes += 1;
        self.limits.check_nodes(self.nodes)?;
        let inputs = step.inputs.iter().map(|&position| at(earlier, position));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut op = step.op.clone();
        for dim in op.dims_mut() {
            *dim = dim.substitute(&|symbol| self.sizes.get(symbol).copied().cloned())?;
        }
        if let Some(result) = step.result {
            let custom = op.as_custom().ok_or_else(mismatch)?.clone();
            let body = self.body(
                graph.start_body(custom.operands(), &inputs)?,
                &step.body,
                result,
            )?;
            op = custom.with_body(body).into();
        }
        // A description that has not been through JSON still holds them.
        op.subgraphs_mut().into_iter().for_each(Vec::clear);
        for (values, result) in &step.subgraphs {
            let body = self.body(
                graph.start_body(&Body::numbered(inputs.len()), &inputs)?,
                values,
                *result,
            )?;
            op.subgraphs_mut().ok_or_else(mismatch)?.push(body);
        }
        let id = graph.add_node(&step.name, &step.module, op, &inputs)?;
        self.limits.check_rank(graph.value(id).shape.len())?;
        if let Some([min, max]) = step.range {
            graph.set_range(id, min, max)?;
        }
        Ok(id)
    }

    fn body(
        &mut self,
        (mut graph, operands): (Graph, Vec<ValueId>),
        values: &[BodyValue],
        result: usize,
    ) -> Result<Body> {
        let mut ids = operands.clone();
        for value in values {
            ids.push(match value {
                BodyValue::Node(step) => self.add(&mut graph, step, &ids)?,
                BodyValue::Constant(position) => self.add_constant(&mut graph, *position)?,
            });
        }
        graph.add_output("result", at(&ids, result)?)?;
        Ok(Body::with_operands(graph, operands)?)
    }

    fn add_constant(&mut self, graph: &mut Graph, position: usize) -> Result<ValueId> {
        match self.constants.get_mut(position).map(std::mem::take) {
            Some((Some(name), Some(tensor))) => Ok(graph.add_constant(name, tensor)),
            _ => Err(mismatch()),
        }
    }
}

fn at(ids: &[ValueId], position: usize) -> Result<ValueId> {
    ids.get(position).copied().ok_or_else(mismatch)
}

fn mismatch() -> Error {
    Error::unsupported(
        "its arguments are not those that `to_torch` gave it; edit the model with qlower instead",
    )
}
