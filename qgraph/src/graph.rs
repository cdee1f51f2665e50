pub(crate) mod copy;

use std::collections::BTreeMap;

use crate::error::{Error, Result, ensure};
use crate::ops::Type;
use crate::ops::types::check_shape;
use crate::{DType, Dim, Dynamic, Guard, Op, Quantization, State, Tensor};

/// Names are copied from node to node, so a long one would take memory many times over.
const LONGEST_NAME: usize = 1024;

/// Names a value within one [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(usize);

impl ValueId {
    /// The position in [`Graph::values`], for tables kept beside a graph.
    pub fn index(self) -> usize {
        self.0
    }
}

/// An input, a constant or a node's result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Value {
    /// Unique within its graph.
    pub name: String,
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<Dim>,
    /// The elements, if this is a constant.
    pub constant: Option<Tensor>,
    /// The position in [`Graph::nodes`] of the node that computes it.
    pub producer: Option<usize>,
    /// See [`Graph::set_range`].
    pub range: Option<[f32; 2]>,
}

impl Value {
    /// The shape, if it holds no symbol.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::size).collect()
    }
}

/// One application of an operator.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// The path of the source model's module, such as `layer1.0.conv1`; may be empty.
    pub module: String,
    /// What it computes.
    pub op: Op,
    /// Its operands.
    pub inputs: Vec<ValueId>,
    /// Its results; never empty.
    pub outputs: Vec<ValueId>,
}

impl Node {
    /// The first result.
    pub fn output(&self) -> ValueId {
        self.outputs[0]
    }
}

/// A result of the whole graph. Any value can be one, also twice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// Unique among the outputs.
    pub name: String,
    /// What it gives.
    pub value: ValueId,
}

/// A model: typed values, and nodes in an order in which they can run.
///
/// A node is checked as it is added, so a graph is always valid. A [`ValueId`] means something only
/// in the graph that gave it; reading with another graph's may panic.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    values: Vec<Value>,
    nodes: Vec<Node>,
    inputs: Vec<ValueId>,
    outputs: Vec<Output>,
    guards: Vec<Guard>,
    state: Box<State>,
    metadata: BTreeMap<String, String>,
    ids: BTreeMap<String, ValueId>,
    output_ids: BTreeMap<String, ValueId>,
    /// The last suffix given to each name that was asked for twice.
    suffixes: BTreeMap<String, usize>,
    /// The values of the graphs around it, while it is being built.
    outside: usize,
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        (&self.values, &self.nodes, &self.inputs, &self.outputs)
            == (&other.values, &other.nodes, &other.inputs, &other.outputs)
            && (&self.guards, &self.state, &self.metadata)
                == (&other.guards, &other.state, &other.metadata)
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input. It keeps its name, which no other input may have.
    pub fn add_input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl Into<Vec<Dim>>,
    ) -> Result<ValueId> {
        ensure!(
            name.len() <= LONGEST_NAME,
            "an input's name is longer than {LONGEST_NAME} bytes"
        );
        let shape = shape.into();
        check_shape(&shape).map_err(|e| Error::Input {
            name: name.into(),
            reason: e.to_string(),
        })?;
        if let Some(other) = self.find(name) {
            ensure!(
                self.inputs.binary_search(&other).is_err(),
                "two inputs are named {name:?}"
            );
            let renamed = self.unused_name(name);
            self.ids.remove(name);
            self.ids.insert(renamed.clone(), other);
            self.values[other.0].name = renamed;
        }
        let id = self.add_value(name, dtype, shape);
        self.inputs.push(id);
        Ok(id)
    }

    /// Adds a constant. A name that is taken gets a suffix.
    pub fn add_constant(&mut self, name: &str, tensor: Tensor) -> ValueId {
        let id = self.add_value(name, tensor.dtype(), Dim::shape(tensor.shape()));
        self.values[id.0].constant = Some(tensor);
        id
    }

    /// Gives a constant other elements of the same type and shape, and so lets go of the old ones.
    #[doc(hidden)]
    pub fn replace_constant(&mut self, id: ValueId, tensor: Tensor) -> Result<()> {
        let Value { name, constant, .. } = &mut self.values[id.0];
        let fits = |old: &Tensor| (old.dtype(), old.shape()) == (tensor.dtype(), tensor.shape());
        ensure!(
            constant.as_ref().is_some_and(fits),
            "{name:?} is no constant of that type and shape"
        );
        *constant = Some(tensor);
        Ok(())
    }

    /// Adds a node and gives its result, called `name` (with a suffix if that is taken).
    /// An operator that does not fit its inputs is refused, and the graph stays as it was.
    pub fn add_node(
        &mut self,
        name: &str,
        module: &str,
        op: Op,
        inputs: &[ValueId],
    ) -> Result<ValueId> {
        let _environment = qkernels::FloatEnvironment::standard();
        let op_name = op.name().to_owned();
        let (op, dtype, shape) = self.apply(op, inputs).map_err(|reason| Error::Node {
            layer: if module.is_empty() { name } else { module }.into(),
            op: op_name.escape_debug().to_string(),
            reason: reason.to_string(),
        })?;
        let id = self.add_value(name, dtype, shape);
        self.values[id.0].producer = Some(self.nodes.len());
        self.nodes.push(Node {
            module: shortened(module).into(),
            op,
            inputs: inputs.to_vec(),
            outputs: vec![id],
        });
        Ok(id)
    }

    /// Makes `value` an output, under a name that no other output may have.
    pub fn add_output(&mut self, name: &str, value: ValueId) -> Result<()> {
        ensure!(
            value.0 < self.values.len(),
            "the output {name:?} belongs to another graph"
        );
        ensure!(
            !self.output_ids.contains_key(name),
            "two outputs are named {name:?}"
        );
        self.output_ids.insert(name.into(), value);
        self.outputs.push(Output {
            name: name.into(),
            value,
        });
        Ok(())
    }

    /// Notes the lowest and highest element measured in a node's result that is not rounded. It
    /// changes nothing that the graph computes, and lets an exporter round the value for runtimes
    /// that must. [`lower`](crate::lower) and [`raise`](crate::raise) keep it.
    pub fn set_range(&mut self, id: ValueId, min: f32, max: f32) -> Result<()> {
        ensure!(
            id.0 < self.values.len() && self.producer(id).is_some(),
            "only a node's result can have a measured range"
        );
        ensure!(
            min.is_finite() && max.is_finite() && min <= max,
            "{min} to {max} is not a finite range"
        );
        self.values[id.0].range = Some([min, max]);
        Ok(())
    }

    /// What the sizes of the inputs must meet. Passes keep them, they are saved, and a session refuses
    /// inputs for which one fails.
    pub fn guards(&self) -> &[Guard] {
        &self.guards
    }

    /// [`Graph::guards`], to be changed.
    pub fn guards_mut(&mut self) -> &mut Vec<Guard> {
        &mut self.guards
    }

    /// What lasts from call to call; see [`Graph::with_state`]. Passes keep it, and it is saved.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn set_state(&mut self, state: State) {
        *self.state = state;
    }

    /// Text about the model, by key. It changes nothing that the graph computes; passes keep it,
    /// and it is saved. Keys that start with `qlower.` are qlower's own.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// [`Graph::metadata`], to be changed.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// A graph with this one's guards, state and metadata and nothing else, for a pass to fill.
    #[doc(hidden)]
    pub fn blank(&self) -> Self {
        Self {
            guards: self.guards.clone(),
            state: self.state.clone(),
            metadata: self.metadata.clone(),
            ..Self::default()
        }
    }

    /// An empty graph, whose symbols for sizes in the data will not be those of this one.
    #[doc(hidden)]
    pub fn nested(&self) -> Self {
        Self {
            outside: self.outside + self.values.len(),
            ..Self::default()
        }
    }

    /// A symbol for a size that the next node finds.
    pub(crate) fn unused_symbol(&self) -> Dim {
        Dim::found(self.outside + self.values.len())
    }

    /// A copy in which other values can be made the outputs.
    #[doc(hidden)]
    pub fn without_outputs(&self) -> Self {
        Self {
            outputs: Vec::new(),
            output_ids: BTreeMap::new(),
            state: Box::default(),
            ..self.clone()
        }
    }

    /// This graph with the ranges that its nodes' namesakes have in `source`.
    pub(crate) fn with_ranges_of(mut self, source: &Self) -> Self {
        for value in self.values.iter_mut().filter(|v| v.producer.is_some()) {
            value.range = source
                .find(&value.name)
                .and_then(|id| source.value(id).range);
        }
        self
    }

    /// All values, each after those that it is computed from.
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// The ids of [`Graph::values`].
    pub fn value_ids(&self) -> impl DoubleEndedIterator<Item = ValueId> + use<> {
        (0..self.values.len()).map(ValueId)
    }

    /// All nodes, each after those that feed it.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The inputs, in the order in which a caller gives them.
    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    /// The outputs, in the order in which a caller gets them.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// One value.
    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    /// The value with this name.
    pub fn find(&self, name: &str) -> Option<ValueId> {
        self.ids.get(name).copied()
    }

    /// A value's elements, if it is a constant.
    pub fn constant(&self, id: ValueId) -> Option<&Tensor> {
        self.value(id).constant.as_ref()
    }

    /// The node that computes a value.
    pub fn producer(&self, id: ValueId) -> Option<&Node> {
        self.value(id).producer.map(|index| &self.nodes[index])
    }

    /// What to call a node in a report: its module path, or else its result's name.
    pub fn label<'a>(&'a self, node: &'a Node) -> &'a str {
        if node.module.is_empty() {
            &self.value(node.output()).name
        } else {
            &node.module
        }
    }

    /// For each value, by [`ValueId::index`], the positions of the nodes that read it, once for
    /// each operand. The graph's outputs are not among them.
    pub fn consumers(&self) -> Vec<Vec<usize>> {
        let mut consumers = vec![Vec::new(); self.values.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.inputs
                .iter()
                .for_each(|input| consumers[input.0].push(index));
        }
        consumers
    }

    /// The codes and the grid behind a value, if a dequantize node computes it.
    pub(crate) fn dequantized(&self, id: ValueId) -> Option<(ValueId, &Quantization)> {
        let node = self.producer(id)?;
        let Op::Dequantize(grid) = &node.op else {
            return None;
        };
        Some((node.inputs[0], grid))
    }

    /// The floats and the rule behind a value, if a dynamic quantize node computes it.
    pub(crate) fn dynamic(&self, id: ValueId) -> Option<(ValueId, &Dynamic)> {
        let node = self.producer(id)?;
        let Op::DynamicQuantize(dynamic) = &node.op else {
            return None;
        };
        Some((node.inputs[0], dynamic))
    }

    /// `op` as a node on `inputs` holds it, and the type and shape that it gives.
    fn apply(&self, mut op: Op, inputs: &[ValueId]) -> Result<(Op, DType, Vec<Dim>)> {
        ensure!(
            inputs.iter().all(|id| id.0 < self.values.len()),
            "an input belongs to another graph"
        );
        let inputs: Vec<_> = inputs.iter().map(|&id| self.value(id)).collect();
        if let Op::Custom(custom) = op {
            op = custom.applied_to(&inputs)?.into();
        }
        op.apply_subgraphs(&inputs)?;
        let types = inputs.iter().map(|&Value { dtype, shape, .. }| Type {
            dtype: *dtype,
            shape,
        });
        let (dtype, shape) = op.infer(&Vec::from_iter(types))?;
        if let Op::Integer(integer) = &op {
            crate::integer_rules::check(integer, &inputs, &shape)?;
        }
        Ok((op, dtype, shape))
    }

    fn add_value(&mut self, name: &str, dtype: DType, shape: Vec<Dim>) -> ValueId {
        let (id, name) = (
            ValueId(self.values.len()),
            self.unused_name(shortened(name)),
        );
        self.ids.insert(name.clone(), id);
        self.values.push(Value {
            name,
            dtype,
            shape,
            constant: None,
            producer: None,
            range: None,
        });
        id
    }

    fn unused_name(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.ids.contains_key(&name) {
            let suffix = self.suffixes.entry(wanted.into()).or_default();
            *suffix += 1;
            name = format!("{wanted}_{suffix}");
        }
        name
    }
}

/// Leaves room for a suffix, so that a name is cut only once.
fn shortened(name: &str) -> &str {
    match name.len() {
        ..=LONGEST_NAME => name,
        _ => &name[..name.floor_char_boundary(LONGEST_NAME - 32)],
    }
}
