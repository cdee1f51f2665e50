//! How `forward` nests its arguments and its results, kept with the graph for callers in Python.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::Graph;
use serde::Serialize;
use serde_json::Value;

use super::schema::{Argument, GraphModule, InputSpec, OutputSpec};
use super::signature::{self, Tree};

/// The key in the graph's metadata. It is absent if every argument is a tensor that can be given by
/// position, and the result is one tensor or a flat tuple of several.
const KEY: &str = "qlower.call";

#[derive(Serialize)]
struct Call {
    parameters: Vec<Parameter>,
    result: Nest,
}

#[derive(Serialize)]
struct Parameter {
    name: String,
    keyword_only: bool,
    value: Nest,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Nest {
    /// The graph's input or output of this name.
    Tensor(String),
    /// A keyword argument that nothing reads, and that is therefore no input of the graph.
    Ignored(String),
    /// A value that was fixed by the export.
    Constant(Value),
    Tuple(Vec<Nest>),
    List(Vec<Nest>),
    Dict(Vec<(Value, Nest)>),
    Namedtuple(Vec<(Value, Nest)>),
    /// A class with named fields, such as a dataclass.
    Record(Vec<(Value, Nest)>),
}

/// Notes the nesting in `graph`, which holds the inputs and outputs of `module`. Tree specs that do
/// not match those are passed over, since the graph runs without them.
pub(super) fn record(module: &GraphModule, graph: &mut Graph) {
    if let Some(call) = describe(module, graph).filter(|call| !call.is_flat())
        && let Ok(text) = serde_json::to_string(&call)
    {
        graph.metadata_mut().insert(KEY.into(), text);
    }
}

impl Call {
    fn is_flat(&self) -> bool {
        let is_tensor = |nest: &Nest| matches!(nest, Nest::Tensor(_));
        let is_plain =
            |parameter: &Parameter| !parameter.keyword_only && is_tensor(&parameter.value);
        self.parameters.iter().all(is_plain)
            && match &self.result {
                Nest::Tuple(items) => items.len() > 1 && items.iter().all(is_tensor),
                result => is_tensor(result),
            }
    }
}

fn describe(module: &GraphModule, graph: &Graph) -> Option<Call> {
    let forward = signature::forward(module)?;
    let (arguments, result) = (
        Tree::parse(&forward.in_spec)?,
        Tree::parse(&forward.out_spec)?,
    );
    let [positional, keywords] = &arguments.children_spec[..] else {
        return None;
    };
    let mut inputs = Leaves::new(module, input_leaves(module, graph)?);
    let mut outputs = Leaves::new(module, output_leaves(module, graph)?);

    let names = forward.forward_arg_names.as_deref().unwrap_or_default();
    let mut parameters = Vec::new();
    for (position, tree) in positional.children_spec.iter().enumerate() {
        let value = inputs.nest(tree)?;
        let name = match (names.get(position), &value) {
            (Some(name), _) | (None, Nest::Tensor(name)) => name.clone(),
            (None, _) => format!("arg_{position}"),
        };
        parameters.push(Parameter {
            name,
            keyword_only: false,
            value,
        });
    }
    for (name, value) in inputs.entries(keywords, keys(keywords)?)? {
        let name = name.as_str()?.into();
        parameters.push(Parameter {
            name,
            keyword_only: true,
            value,
        });
    }
    let result = outputs.nest(&result)?;
    (inputs.rest.len() + outputs.rest.len() == 0).then_some(Call { parameters, result })
}

/// The leaves of the arguments, in order.
pub(super) fn arguments(module: &GraphModule) -> impl Iterator<Item = &Argument> {
    module
        .signature
        .input_specs
        .iter()
        .filter_map(|spec| match spec {
            InputSpec::UserInput { arg } | InputSpec::ConstantInput { value: arg } => Some(arg),
            InputSpec::Weight { .. } | InputSpec::Other(_) => None,
        })
}

/// The tensors that were passed by keyword and are never read, such as what a tokenizer gives and
/// `**kwargs` swallows. Their sizes are tied to no other input's, so they would hide the batch.
pub(super) fn ignored_inputs(module: &GraphModule) -> BTreeSet<&str> {
    let tree = signature::forward(module).and_then(|forward| Tree::parse(&forward.in_spec));
    let Some(positional) = tree.as_ref().and_then(|tree| tree.children_spec.first()) else {
        return BTreeSet::new();
    };
    let operands = module.graph.nodes.iter().flat_map(|node| &node.inputs);
    let read = operands
        .map(|operand| &operand.arg)
        .chain(&module.graph.outputs);
    let read: BTreeSet<&str> = read.flat_map(Argument::names).collect();
    let by_keyword = arguments(module)
        .skip(positional.leaves())
        .flat_map(Argument::names);
    by_keyword.filter(|name| !read.contains(name)).collect()
}

fn input_leaves(module: &GraphModule, graph: &Graph) -> Option<Vec<Nest>> {
    let ignored = ignored_inputs(module);
    let mut inputs = graph.inputs().iter().map(|&id| &graph.value(id).name);
    let leaf = |argument: &Argument| {
        Some(match argument {
            Argument::Tensor(tensor) if ignored.contains(tensor.name.as_str()) => {
                Nest::Ignored(tensor.name.clone())
            }
            Argument::Tensor(_) => Nest::Tensor(inputs.next()?.clone()),
            Argument::None(_) => Nest::Constant(Value::Null),
            Argument::Int(number) => Nest::Constant((*number).into()),
            Argument::Float(number) => Nest::Constant(number.value()?.into()),
            Argument::Bool(flag) => Nest::Constant((*flag).into()),
            Argument::Text(text) => Nest::Constant(text.as_str().into()),
            _ => return None,
        })
    };
    arguments(module).map(leaf).collect()
}

fn output_leaves(module: &GraphModule, graph: &Graph) -> Option<Vec<Nest>> {
    let mut outputs = graph.outputs().iter();
    let leaves = module
        .signature
        .output_specs
        .iter()
        .filter_map(|spec| match spec {
            OutputSpec::UserOutput {
                arg: Argument::None(_),
            } => Some(Some(Nest::Constant(Value::Null))),
            OutputSpec::UserOutput { .. } => Some(
                outputs
                    .next()
                    .map(|output| Nest::Tensor(output.name.clone())),
            ),
            OutputSpec::StateMutation { .. } | OutputSpec::Other(_) => None,
        });
    leaves.collect()
}

/// The leaves that have not been placed in a tree yet.
struct Leaves<'a> {
    rest: std::vec::IntoIter<Nest>,
    namedtuples: BTreeMap<&'a str, &'a [String]>,
}

impl<'a> Leaves<'a> {
    fn new(module: &'a GraphModule, leaves: Vec<Nest>) -> Self {
        let namedtuples = module.treespec_namedtuple_fields.iter();
        Self {
            rest: leaves.into_iter(),
            namedtuples: namedtuples
                .map(|(name, fields)| (name.as_str(), &fields.field_names[..]))
                .collect(),
        }
    }

    fn nest(&mut self, tree: &Tree) -> Option<Nest> {
        let Some(container) = tree.container.as_deref() else {
            return self.rest.next();
        };
        let class = container.rsplit('.').next().unwrap_or(container);
        let fields = tree
            .context
            .as_str()
            .and_then(|name| self.namedtuples.get(name));
        Some(match (class, fields, keys(tree)) {
            ("namedtuple", Some(fields), _) => {
                let fields = fields.iter().map(|field| field.as_str().into()).collect();
                Nest::Namedtuple(self.entries(tree, fields)?)
            }
            ("list" | "immutable_list" | "deque", ..) => Nest::List(self.items(tree)?),
            ("dict" | "immutable_dict" | "OrderedDict" | "defaultdict", _, Some(keys)) => {
                Nest::Dict(self.entries(tree, keys)?)
            }
            (_, _, Some(keys)) => Nest::Record(self.entries(tree, keys)?),
            (_, _, None) => Nest::Tuple(self.items(tree)?),
        })
    }

    fn items(&mut self, tree: &Tree) -> Option<Vec<Nest>> {
        tree.children_spec
            .iter()
            .map(|child| self.nest(child))
            .collect()
    }

    fn entries(&mut self, tree: &Tree, keys: Vec<Value>) -> Option<Vec<(Value, Nest)>> {
        let items = self.items(tree).filter(|items| items.len() == keys.len())?;
        Some(keys.into_iter().zip(items).collect())
    }
}

/// A key for each child, if the container has keys.
fn keys(tree: &Tree) -> Option<Vec<Value>> {
    let context = match &tree.context {
        Value::String(text) => serde_json::from_str(text).ok()?,
        defaultdict => defaultdict.get("dict_context")?.clone(),
    };
    let keys = match context.as_array()?.as_slice() {
        // A dataclass lists the fields that hold a value, and then those that are None.
        [Value::Array(fields), Value::Array(_)] => fields.as_slice(),
        keys => keys,
    };
    let is_plain = |key: &Value| !(key.is_array() || key.is_object());
    (keys.len() == tree.children_spec.len() && keys.iter().all(is_plain)).then(|| keys.to_vec())
}
