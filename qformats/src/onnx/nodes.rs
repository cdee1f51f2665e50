//! A model's nodes as one list: functions inlined, in an order that can run, and none unneeded.
//! Only the functions that qlower wrote for users' operators stay.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use prost::Message;
use prost::bytes::Bytes;
use qgraph::{Custom, Dynamic};

use super::narrow::Types;
use super::proto::{self, decode};
use super::{EXACT_SOFTMAX, RUN_TIME_GRID, USER_OPERATOR};
use crate::{Error, Limits, Result, json};

pub(crate) struct Node {
    pub stored: proto::Node,
    /// The version of the standard operator set in force.
    pub opset: i64,
    /// The user's operator that it is marked as, which is not inlined.
    pub custom: Option<Custom>,
    pub body: Option<Body>,
    /// By the name of their attribute. What they capture follows the node's own inputs.
    pub subgraphs: Vec<(String, Subgraph)>,
    pub types: OnceCell<Types>,
}

/// A graph of control flow.
pub(crate) struct Subgraph {
    pub stored: proto::Graph,
    pub nodes: Vec<Node>,
    /// The names that it reads from outside, and their positions among its node's inputs.
    pub captured: BTreeMap<String, usize>,
}

impl Subgraph {
    /// Adds what it captures to `inputs`.
    fn new(stored: proto::Graph, nodes: Vec<Node>, inputs: &mut Vec<String>) -> Self {
        let given = stored
            .input
            .iter()
            .map(|it| &it.name)
            .chain(stored.initializer.iter().map(|it| &it.name));
        let own =
            BTreeSet::from_iter(given.chain(nodes.iter().flat_map(|node| &node.stored.output)));
        let read = nodes
            .iter()
            .flat_map(|node| &node.stored.input)
            .chain(stored.output.iter().map(|it| &it.name));
        let outer =
            BTreeSet::from_iter(read.filter(|name| !name.is_empty() && !own.contains(name)));
        let captured = outer
            .iter()
            .map(|&name| name.clone())
            .zip(inputs.len()..)
            .collect();
        inputs.extend(outer.into_iter().cloned());
        Self {
            stored,
            nodes,
            captured,
        }
    }
}

/// The function behind a user's operator.
pub(crate) struct Body {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub nodes: Vec<Node>,
}

impl Node {
    /// The operator's name, behind its domain unless that is the standard one.
    pub fn operator(&self) -> String {
        match self.stored.domain.as_str() {
            "" | "ai.onnx" => self.stored.op_type.clone(),
            domain => format!("{domain}.{}", self.stored.op_type),
        }
    }

    /// The rounding that the exporter has left out here.
    pub fn run_time_grid(&self, limits: &Limits) -> Result<Option<Dynamic>> {
        let is_copy = self.operator() == "Sum" && self.stored.input.len() == 1;
        let note = self
            .stored
            .doc_string
            .strip_prefix(RUN_TIME_GRID)
            .filter(|_| is_copy);
        note.map(|note| json::parse(note.as_bytes(), limits))
            .transpose()
    }

    pub fn is_exact_softmax(&self) -> bool {
        self.stored.doc_string == EXACT_SOFTMAX
    }

    /// The path of the PyTorch module that it came from, as either exporter records that.
    pub fn module(&self) -> String {
        let mut notes = self.stored.metadata_props.iter();
        if let Some(scopes) = notes.find(|note| note.key == "pkg.torch.onnx.name_scopes") {
            // "['', 'layer1', 'layer1.0', 'relu_1']" ends with the node's own name.
            return scopes.value.rsplit('\'').nth(3).unwrap_or("").into();
        }
        // In "/layer1/layer1.0/conv1/Conv", an item of a list repeats the list's name.
        let Some((scopes, _)) = self.stored.name.rsplit_once('/') else {
            return String::new();
        };
        let mut path: Vec<&str> = Vec::new();
        for scope in scopes.split('/').filter(|scope| !scope.is_empty()) {
            let item = path.last().and_then(|&list| scope.strip_prefix(list));
            if item.is_some_and(|item| item.starts_with('.')) {
                path.pop();
            }
            path.push(scope);
        }
        path.join(".")
    }
}

pub(crate) fn standard_version(imports: &[proto::Opset]) -> Option<i64> {
    let standard = |opset: &&proto::Opset| matches!(opset.domain(), "" | "ai.onnx");
    imports.iter().find(standard).map(|opset| opset.version)
}

/// One call of a function: what its names and attributes stand for.
struct Scope {
    prefix: String,
    inputs: BTreeMap<String, String>,
    attributes: BTreeMap<String, proto::Attribute>,
    opset: i64,
    depth: usize,
}

impl Scope {
    fn rename(&self, name: &str) -> String {
        match self.inputs.get(name) {
            Some(outer) => outer.clone(),
            None if name.is_empty() => String::new(),
            None => format!("{}/{name}", self.prefix),
        }
    }

    /// Restates a node of the function's body in the caller's terms.
    fn apply(&self, node: &mut proto::Node, budget: &mut Budget<'_>) -> Result<()> {
        for name in node.input.iter_mut().chain(&mut node.output) {
            *name = self.rename(name);
            budget.spend(name.len())?;
        }
        for attribute in std::mem::take(&mut node.attribute) {
            if attribute.ref_attr_name.is_empty() {
                node.attribute.push(attribute);
            } else if let Some(given) = self.attributes.get(&attribute.ref_attr_name) {
                budget.spend(given.encoded_len())?;
                node.attribute.push(proto::Attribute {
                    name: attribute.name,
                    ..given.clone()
                });
            }
        }
        Ok(())
    }
}

/// What inlining has produced so far; a few nested functions can ask for any amount.
struct Budget<'a> {
    limits: &'a Limits,
    nodes: usize,
    bytes: u64,
}

impl Budget<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes as u64;
        self.limits.check_header(self.bytes)
    }
}

pub(crate) fn inline(
    top: &[Bytes],
    functions: &[proto::Function],
    opset: i64,
    limits: &Limits,
) -> Result<Vec<Node>> {
    let functions: Functions<'_> = (functions.iter())
        .map(|f| ((&*f.domain, &*f.name, &*f.overload), f))
        .collect();
    let mut budget = Budget {
        limits,
        nodes: top.len(),
        bytes: 0,
    };
    limits.check_nodes(budget.nodes)?;
    expand(top, &functions, opset, 0, &mut budget)
}

type Functions<'a> = BTreeMap<(&'a str, &'a str, &'a str), &'a proto::Function>;

/// The nodes of the model, or of a body that is `depth` calls deep.
fn expand(
    top: &[Bytes],
    functions: &Functions<'_>,
    opset: i64,
    depth: usize,
    budget: &mut Budget<'_>,
) -> Result<Vec<Node>> {
    let limits = budget.limits;
    let mut pending: Vec<(Bytes, Option<Rc<Scope>>)> =
        top.iter().rev().map(|node| (node.clone(), None)).collect();
    let mut nodes = Vec::new();
    while let Some((bytes, outer)) = pending.pop() {
        let mut stored: proto::Node = decode(&bytes)?;
        let (opset, depth) =
            (outer.as_ref()).map_or((opset, depth), |scope| (scope.opset, scope.depth));
        let mut subgraphs = Vec::new();
        for attribute in stored.attribute.extract_if(.., |it| it.g.is_some()) {
            limits.check_body_depth(depth + 1)?;
            let graph = proto::decode_graph(&attribute.g.unwrap_or_default(), limits)?;
            budget.nodes += graph.node.len();
            limits.check_nodes(budget.nodes)?;
            let nodes = expand(&graph.node, functions, opset, depth + 1, budget)?;
            subgraphs.push((
                attribute.name,
                Subgraph::new(graph, nodes, &mut stored.input),
            ));
        }
        if let Some(scope) = &outer {
            scope.apply(&mut stored, budget)?;
        }
        let note = stored.doc_string.strip_prefix(USER_OPERATOR);
        let custom = note
            .map(|note| json::parse(note.as_bytes(), limits))
            .transpose()?;
        let key = (&*stored.domain, &*stored.op_type, &*stored.overload);
        let Some(&function) = functions.get(&key) else {
            nodes.push(Node {
                stored,
                opset,
                custom,
                body: None,
                subgraphs,
                types: OnceCell::new(),
            });
            continue;
        };
        limits.check_nesting(depth + 1)?;
        budget.nodes += 1 + function.node.len() + function.output.len();
        limits.check_nodes(budget.nodes)?;
        budget.spend(function.encoded_len())?;
        let inner_opset = standard_version(&function.opset_import).unwrap_or(opset);
        if custom.is_some() {
            limits.check_body_depth(depth + 1)?;
            let body = Some(Body {
                inputs: function.input.clone(),
                outputs: function.output.clone(),
                nodes: expand(&function.node, functions, inner_opset, depth + 1, budget)?,
            });
            nodes.push(Node {
                stored,
                opset,
                custom,
                body,
                subgraphs,
                types: OnceCell::new(),
            });
            continue;
        }

        let given = stored
            .input
            .into_iter()
            .chain(std::iter::repeat(String::new()));
        let attributes = function
            .attribute_proto
            .iter()
            .cloned()
            .chain(stored.attribute);
        let scope = Rc::new(Scope {
            prefix: format!("{}#{}", function.name, budget.nodes),
            inputs: function.input.iter().cloned().zip(given).collect(),
            attributes: attributes.map(|a| (a.name.clone(), a)).collect(),
            opset: inner_opset,
            depth: depth + 1,
        });
        for (inner, outer) in function.output.iter().zip(stored.output) {
            let copy = proto::Node {
                op_type: "Identity".into(),
                input: vec![scope.rename(inner)],
                output: vec![outer],
                ..Default::default()
            };
            budget.spend(copy.encoded_len())?;
            pending.push((copy.encode_to_vec().into(), None));
        }
        let body = function.node.iter().rev();
        pending.extend(body.map(|node| (node.clone(), Some(Rc::clone(&scope)))));
    }
    Ok(nodes)
}

/// The nodes that `outputs` need, and every name that is read. The file's order is kept, except
/// that a node which comes after its reader, as some tools leave it, moves before it.
pub(crate) fn schedule<'a>(
    nodes: &'a [Node],
    outputs: impl Iterator<Item = &'a str>,
) -> Result<(Vec<&'a Node>, BTreeSet<&'a str>)> {
    let mut producers = BTreeMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.stored.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), index).is_some() {
                return Err(Error::damaged(format!("`{name}` is computed twice")));
            }
        }
    }

    let (mut needed, mut read) = (vec![false; nodes.len()], BTreeSet::new());
    let mut wanted: Vec<&str> = outputs.collect();
    while let Some(name) = wanted.pop() {
        if !name.is_empty()
            && read.insert(name)
            && let Some(&index) = producers.get(name)
            && !std::mem::replace(&mut needed[index], true)
        {
            wanted.extend(nodes[index].stored.input.iter().map(String::as_str));
        }
    }

    let (mut entered, mut placed) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let mut order = Vec::new();
    for first in (0..nodes.len()).filter(|&index| needed[index]) {
        let mut stack = vec![(first, 0)];
        while let Some((index, input)) = stack.pop() {
            if placed[index] {
                continue;
            }
            if input == 0 && std::mem::replace(&mut entered[index], true) {
                let operator = nodes[index].operator();
                return Err(Error::damaged(format!("a {operator} depends on itself")));
            }
            if let Some(name) = nodes[index].stored.input.get(input) {
                stack.push((index, input + 1));
                stack.extend(producers.get(name.as_str()).map(|&producer| (producer, 0)));
            } else {
                placed[index] = true;
                order.push(&nodes[index]);
            }
        }
    }
    Ok((order, read))
}
