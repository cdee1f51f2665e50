//! The nodes and initializers written so far, and their names.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use prost::Message;
use prost::bytes::Bytes;
use qgraph::{Clamp, DType, Data, Dim, Element, Graph, Node, Op, Output, Tensor, ValueId};

use super::custom::Library;
use super::{Changes, ExportOptions};
use crate::Result;
use crate::element::little_endian_bytes;
use crate::onnx::proto::{self, Attribute};
use crate::onnx::tensors::ELEMENTS;
use crate::onnx::translation::{EXPORTERS, refuse};

pub(super) const LOOSE_TUPLE: &str = "a tuple can be exported only around control flow";

pub(crate) struct Writer<'g> {
    pub graph: &'g Graph,
    pub options: ExportOptions,
    pub nodes: Vec<Bytes>,
    pub initializers: Vec<proto::Tensor>,
    pub changes: Changes,
    pub library: Library,
    /// In a function: the symbols that no operand shows, with the further input that gives each.
    pub passed_sizes: Option<BTreeMap<String, String>>,
    /// The first initializer that holds a constant in the form that a layer needs.
    pub restated: BTreeMap<ValueId, String>,
    /// By value: whether its i8 codes are written as u8, with 128 added.
    pub shifted: Vec<bool>,
    /// The weights in blocks from which rows are picked.
    pub block_tables: BTreeSet<ValueId>,
    /// Whether any value may come from 8-bit codes.
    pub may_hold_codes: bool,
    /// By value: the coarsest step to which it can be rounded at little cost.
    pub tolerated_steps: Vec<f64>,
    /// Results that several nodes can share, by a description of what they are.
    pub shared: BTreeMap<String, String>,
    names: BTreeMap<ValueId, String>,
    /// The names of their items.
    pub tuples: BTreeMap<ValueId, Vec<String>>,
    pub taken: BTreeSet<String>,
    /// What the names of the current node's parts begin with.
    scope: String,
}

/// A float operator that is to be written.
#[derive(Clone, Copy)]
pub(crate) struct Export<'a> {
    pub node: &'a Node,
    /// The node's operator, or the one inside it.
    pub op: &'a Op,
    /// The names of the operands.
    pub all: &'a [&'a str],
    /// The name and the shape of the first.
    pub x: &'a str,
    pub shape: &'a [Dim],
    /// The type of the last.
    pub dtype: DType,
}

impl<'g> Writer<'g> {
    pub fn new(graph: &'g Graph, options: ExportOptions) -> Self {
        let mut writer = Self {
            graph,
            options,
            nodes: Vec::new(),
            initializers: Vec::new(),
            changes: Changes::default(),
            library: Library::default(),
            passed_sizes: None,
            restated: BTreeMap::new(),
            shifted: super::grids::shiftable(graph),
            block_tables: (graph.nodes().iter())
                .filter(|node| matches!(node.op, Op::BlockGather(_)))
                .map(|node| node.inputs[0])
                .collect(),
            may_hold_codes: graph.walk().any(|(_, node)| {
                matches!(
                    node.op,
                    Op::Dequantize(_) | Op::Integer(_) | Op::DynamicQuantize(_)
                )
            }),
            tolerated_steps: super::layers::tolerated_steps(graph),
            shared: BTreeMap::new(),
            names: BTreeMap::new(),
            tuples: BTreeMap::new(),
            taken: BTreeSet::from([String::new()]),
            scope: String::new(),
        };
        for &id in graph.inputs() {
            let name = writer.claim(&graph.value(id).name);
            writer.names.insert(id, name);
        }
        let outputs = graph.outputs().iter().map(|output| output.name.clone());
        writer.taken.extend(outputs);
        writer
    }

    /// A writer for a body or a subgraph, which has the library and the changes until it gives them back.
    pub fn nested<'i>(&mut self, graph: &'i Graph) -> Writer<'i> {
        let mut inner = Writer::new(graph, self.options);
        inner.may_hold_codes = self.may_hold_codes;
        inner.passed_sizes = Some(BTreeMap::new());
        (inner.library, inner.changes) = (take(&mut self.library), take(&mut self.changes));
        inner
    }

    pub fn name(&mut self, id: ValueId, mut items: Vec<String>) {
        match items.len() {
            1 => self.names.extend(items.pop().map(|name| (id, name))),
            _ => self.tuples.extend([(id, items)]),
        }
    }

    pub fn translate(&mut self, node: &Node) -> Result<()> {
        self.scope = match node.module.as_str() {
            "" => String::new(),
            module => format!("/{module}/"),
        };
        let result = node.output();
        if matches!(node.op, Op::Tuple | Op::Item { .. }) || !node.op.subgraphs().is_empty() {
            return self.control(node).map(|items| self.name(result, items));
        }
        if node.inputs.iter().any(|id| self.tuples.contains_key(id)) {
            return refuse(LOOSE_TUPLE);
        }
        let name = match &node.op {
            Op::Integer(integer) => self.integer(node, integer)?,
            &Op::BlockLinear(blocks) => self.on_blocks(node, 1, blocks)?,
            &Op::BlockGather(blocks) => self.on_blocks(node, 0, blocks)?,
            Op::Custom(custom) => self.custom(node, custom)?,
            Op::Quantize(grid) => {
                let real = self.operand(node.inputs[0]);
                self.quantize(real, None, grid, result)
            }
            Op::Dequantize(grid) => self.dequantize(node.inputs[0], grid),
            op => {
                let mut inputs: Vec<_> = node.inputs.iter().map(|&id| self.operand(id)).collect();
                self.avoid_signed_product(node, &mut inputs);
                let dtype = self
                    .graph
                    .value(node.inputs.last().map_or(result, |&id| id))
                    .dtype;
                self.operator(node, op, &inputs, dtype)?
            }
        };
        self.names.insert(result, name);
        Ok(())
    }

    /// Writes `op`, which is the node's or the one inside it. The last operand is of type `dtype`.
    pub fn operator(
        &mut self,
        node: &Node,
        op: &Op,
        operands: &[String],
        dtype: DType,
    ) -> Result<String> {
        let all = &Vec::from_iter(operands.iter().map(String::as_str));
        let x = all.first().copied().unwrap_or_default();
        let shape = node.inputs.first().map_or(&[][..], |&id| self.shape(id));
        let at = Export {
            node,
            op,
            all,
            x,
            shape,
            dtype,
        };
        let written = EXPORTERS
            .iter()
            .find_map(|export| export(self, at).transpose());
        written.unwrap_or_else(|| refuse(format!("{} cannot be exported", op.name())))
    }

    /// The name of a value. A constant is written when it is first asked for.
    pub fn operand(&mut self, id: ValueId) -> String {
        if let (None, Some(tensor)) = (self.names.get(&id), self.graph.constant(id)) {
            let name = self.initializer(&self.graph.value(id).name, tensor);
            self.names.insert(id, name);
        }
        self.names[&id].clone()
    }

    pub fn is_named(&self, id: ValueId) -> bool {
        self.names.contains_key(&id)
    }

    /// The name of a value, or an unused one for a constant that nothing has asked for.
    pub fn name_of(&mut self, id: ValueId) -> String {
        let known = self.names.get(&id).cloned();
        known.unwrap_or_else(|| self.claim(&self.graph.value(id).name))
    }

    /// Gives an output its name, unless an input has that.
    pub fn output(&mut self, output: &Output) -> Result<String> {
        if self.tuples.contains_key(&output.value) {
            return refuse(LOOSE_TUPLE);
        }
        let value = self.operand(output.value);
        let graph = self.graph;
        let is_input = |id: ValueId| graph.inputs().binary_search(&id).is_ok();
        let name = match output.name.is_empty() || graph.find(&output.name).is_some_and(is_input) {
            true => self.claim("output"),
            false => output.name.clone(),
        };
        self.push("Identity", &[&value], vec![name.clone()], Vec::new());
        Ok(name)
    }

    /// What `write` gives, which is called once for each `key`.
    pub fn once(&mut self, key: String, write: impl FnOnce(&mut Self) -> String) -> String {
        if let Some(name) = self.shared.get(&key) {
            return name.clone();
        }
        let name = write(self);
        self.shared.insert(key, name.clone());
        name
    }

    pub fn claim(&mut self, wanted: &str) -> String {
        let (mut name, mut suffix) = (wanted.to_owned(), self.taken.len());
        while !self.taken.insert(name.clone()) {
            (name, suffix) = (format!("{wanted}_{suffix}"), suffix + 1);
        }
        name
    }

    pub fn fresh(&mut self, what: &str) -> String {
        self.claim(&format!("{}{what}", self.scope))
    }

    pub fn push(
        &mut self,
        op: &str,
        inputs: &[&str],
        output: Vec<String>,
        attribute: Vec<Attribute>,
    ) {
        let node = proto::Node {
            name: output[0].clone(),
            op_type: op.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output,
            attribute,
            ..Default::default()
        };
        self.nodes.push(node.encode_to_vec().into());
    }

    /// Writes a node and gives its result.
    pub fn node(&mut self, op: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let name = self.fresh(op);
        self.push(op, inputs, vec![name.clone()], attributes);
        name
    }

    /// As [`Writer::node`], with a note that only qlower's importer heeds.
    pub fn noted(&mut self, op: &str, x: &str, attribute: Vec<Attribute>, note: &str) -> String {
        let name = self.fresh(op);
        let node = proto::Node {
            name: name.clone(),
            op_type: op.into(),
            input: vec![x.into()],
            output: vec![name.clone()],
            attribute,
            doc_string: note.into(),
            ..Default::default()
        };
        self.nodes.push(node.encode_to_vec().into());
        name
    }

    /// As [`Writer::node`], without attributes.
    pub fn plain(&mut self, op: &str, inputs: &[&str]) -> String {
        self.node(op, inputs, Vec::new())
    }

    pub fn initializer(&mut self, name: &str, tensor: &Tensor) -> String {
        let name = self.claim(name);
        self.store(name, tensor)
    }

    fn store(&mut self, name: String, tensor: &Tensor) -> String {
        self.initializers.push(proto::Tensor {
            name: name.clone(),
            dims: tensor.shape().iter().map(|&size| size as i64).collect(),
            data_type: type_number(tensor.dtype()),
            raw_data: Some(little_endian_bytes(tensor).into_owned().into()),
            ..Default::default()
        });
        name
    }

    /// A constant whose elements are known to fill `shape`.
    pub fn constant(&mut self, what: &str, shape: &[usize], data: Data) -> String {
        let tensor = Tensor::from_data(shape, data).expect("the elements fill the shape");
        let name = self.fresh(what);
        self.store(name, &tensor)
    }

    pub fn scalar<T: Element>(&mut self, value: T) -> String {
        self.constant("constant", &[], T::wrap(vec![value]))
    }

    pub fn list<T: Element>(&mut self, values: Vec<T>) -> String {
        self.constant("constant", &[values.len()], T::wrap(values))
    }

    pub fn axes(&mut self, axes: &[usize]) -> String {
        self.list(axes.iter().map(|&axis| axis as i64).collect())
    }

    pub fn with_number(&mut self, op: &str, x: &str, number: f32) -> String {
        let number = self.scalar(number);
        self.plain(op, &[x, &number])
    }

    pub fn cast(&mut self, x: &str, to: DType) -> String {
        self.node("Cast", &[x], vec![int("to", type_number(to))])
    }

    pub fn clamp(&mut self, x: &str, clamp: Clamp) -> String {
        if clamp == Clamp::RELU {
            return self.plain("Relu", &[x]);
        }
        let (min, max) = (self.scalar(clamp.min), self.scalar(clamp.max));
        self.plain("Clip", &[x, &min, &max])
    }

    pub fn shape(&self, id: ValueId) -> &'g [Dim] {
        &self.graph.value(id).shape
    }
}

pub(crate) fn type_number(dtype: DType) -> i32 {
    let found = ELEMENTS
        .iter()
        .find(|(_, element)| element.dtype() == dtype);
    found
        .expect("each of the graph's types is listed before those that widen to it")
        .0
}

pub(crate) fn attribute(name: &str, kind: i32) -> Attribute {
    Attribute {
        name: name.into(),
        kind,
        ..Default::default()
    }
}

pub(crate) fn int(name: &str, value: impl TryInto<i64>) -> Attribute {
    Attribute {
        i: value.try_into().ok(),
        ..attribute(name, Attribute::INT)
    }
}

pub(crate) fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute {
        ints: values.iter().map(|&value| value as i64).collect(),
        ..attribute(name, Attribute::INTS)
    }
}

pub(crate) fn float(name: &str, value: f32) -> Attribute {
    Attribute {
        f: Some(value),
        ..attribute(name, Attribute::FLOAT)
    }
}

pub(crate) fn text(name: &str, value: &'static str) -> Attribute {
    Attribute {
        s: Some(value.into()),
        ..attribute(name, Attribute::STRING)
    }
}
