//! Users' operators: a node in the operator's own domain, and a function for its body.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use prost::Message;
use prost::bytes::Bytes;
use qgraph::{Body, Custom, Dim, Node, ValueId};

use super::writer::{Writer, attribute};
use crate::Result;
use crate::onnx::USER_OPERATOR;
use crate::onnx::proto::{self, Attribute};

/// The functions written so far, and the operators that are called.
#[derive(Default)]
pub(crate) struct Library {
    functions: Vec<proto::Function>,
    /// How many bodies each domain and name has.
    bodies: BTreeMap<(String, String), usize>,
    domains: BTreeSet<String>,
}

impl Library {
    /// Whether some name has several functions, which ONNX allows from version 10 of its format.
    pub fn has_overloads(&self) -> bool {
        self.bodies.values().any(|&count| count > 1)
    }

    /// The operator sets, the standard one at `version` first, and the functions.
    pub fn finish(mut self, version: i64) -> (Vec<proto::Opset>, Vec<proto::Function>) {
        let opset = |domain: &str, version| proto::Opset {
            domain: Some(domain.into()),
            version,
        };
        for function in &mut self.functions {
            function.opset_import.insert(0, opset("", version));
        }
        let own = self.domains.iter().map(|domain| opset(domain, 1));
        (
            [opset("", version)].into_iter().chain(own).collect(),
            self.functions,
        )
    }
}

/// The domain and the name within it. An operator stays out of the domains that runtimes own.
fn place(custom: &Custom) -> (String, String) {
    let reserved = |domain: &str| {
        ["ai.onnx", "com.microsoft"]
            .iter()
            .any(|own| domain.starts_with(own))
    };
    match custom.name().split_once("::") {
        Some((domain, name)) if !domain.is_empty() && !name.is_empty() && !reserved(domain) => {
            (domain.into(), name.into())
        }
        _ => ("user".into(), custom.name().into()),
    }
}

/// An attribute for other tools to read, if ONNX has its type.
fn plain_attribute(name: &str, value: &qgraph::Attribute) -> Option<Attribute> {
    use qgraph::Attribute::{Bool, Float, List, Text};
    let whole = |value: &qgraph::Attribute| match value {
        Bool(flag) => Some(i64::from(*flag)),
        other => other.as_int(),
    };
    let real = |value: &qgraph::Attribute| value.as_float().map(|number| number as f32);
    Some(match value {
        Float(_) => Attribute {
            f: real(value),
            ..attribute(name, Attribute::FLOAT)
        },
        Text(text) => Attribute {
            s: Some(text.clone().into()),
            ..attribute(name, Attribute::STRING)
        },
        List(items) => match items.iter().map(whole).collect() {
            Some(ints) => Attribute {
                ints,
                ..attribute(name, Attribute::INTS)
            },
            None => Attribute {
                floats: items.iter().map(real).collect::<Option<_>>()?,
                ..attribute(name, Attribute::FLOATS)
            },
        },
        other => Attribute {
            i: Some(whole(other)?),
            ..attribute(name, Attribute::INT)
        },
    })
}

impl Writer<'_> {
    pub fn custom(&mut self, node: &Node, custom: &Custom) -> Result<String> {
        let (domain, op_type) = place(custom);
        let description = serde_json::to_string(custom).map_err(std::io::Error::other)?;
        let attributes = custom
            .attributes()
            .iter()
            .filter(|(name, _)| !name.is_empty());
        let result = self.fresh(&op_type);
        let mut call = proto::Node {
            name: result.clone(),
            output: vec![result.clone()],
            attribute: attributes
                .filter_map(|(name, value)| plain_attribute(name, value))
                .collect(),
            doc_string: format!("{USER_OPERATOR}{description}"),
            domain,
            op_type,
            ..Default::default()
        };
        self.library.domains.insert(call.domain.clone());
        match custom.body() {
            Some(body) => (self.function(&mut call, node, body))
                .map_err(|error| error.within(format!("in the body of {}", custom.name())))?,
            None => {
                self.changes.opaque += 1;
                call.input = node.inputs.iter().map(|&id| self.operand(id)).collect();
            }
        }
        self.nodes.push(call.encode_to_vec().into());
        Ok(result)
    }

    /// Writes the function that `call` calls, and gives that its inputs: the operands, and then any
    /// sizes that the body cannot take from those.
    fn function(&mut self, call: &mut proto::Node, node: &Node, body: &Body) -> Result<()> {
        self.changes.functions += 1;
        let graph = body.graph();
        let mut inner = self.nested(graph);
        graph
            .nodes()
            .iter()
            .try_for_each(|node| inner.translate(node))?;
        let output = graph
            .outputs()
            .iter()
            .map(|output| inner.output(output))
            .collect::<Result<_>>()?;
        (self.library, self.changes) = (take(&mut inner.library), take(&mut inner.changes));

        let constants = take(&mut inner.initializers).into_iter();
        let mut constants: BTreeMap<_, _> = constants
            .map(|tensor| (tensor.name.clone(), tensor))
            .collect();
        let mut input = Vec::new();
        for (&own, &given) in body.operands().iter().zip(&node.inputs) {
            let restated = inner.restated.get(&own).filter(|_| !inner.is_named(own));
            let name = restated.cloned().unwrap_or_else(|| inner.name_of(own));
            call.input.push(match constants.remove(&name) {
                Some(tensor) if inner.restated.get(&own) == Some(&name) => {
                    self.restate(given, tensor)
                }
                _ => self.operand(given),
            });
            input.push(name);
        }
        for (symbol, name) in inner.passed_sizes.into_iter().flatten() {
            call.input.push(self.sizes(&[Dim::symbol(&symbol)])?);
            input.push(name);
        }

        let count = (self
            .library
            .bodies
            .entry((call.domain.clone(), call.op_type.clone())))
        .or_default();
        if *count > 0 {
            call.overload = count.to_string();
        }
        *count += 1;
        let called = graph.nodes().iter().filter_map(|node| node.op.as_custom());
        let domains = BTreeSet::from_iter(called.map(|custom| place(custom).0));
        let opset = |domain| proto::Opset {
            domain: Some(domain),
            version: 1,
        };
        let constants = constants.into_values().map(constant_node);
        self.library.functions.push(proto::Function {
            name: call.op_type.clone(),
            domain: call.domain.clone(),
            overload: call.overload.clone(),
            input,
            output,
            attribute: call
                .attribute
                .iter()
                .map(|attribute| attribute.name.clone())
                .collect(),
            node: constants.chain(inner.nodes).collect(),
            opset_import: domains.into_iter().map(opset).collect(),
            attribute_proto: Vec::new(),
        });
        Ok(())
    }

    /// Takes over a constant in the form that a layer within a body has given it.
    fn restate(&mut self, id: ValueId, tensor: proto::Tensor) -> String {
        let name = self.claim(&self.graph.value(id).name);
        self.restated.entry(id).or_insert(name.clone());
        self.initializers.push(proto::Tensor {
            name: name.clone(),
            ..tensor
        });
        name
    }
}

/// A function has no initializers.
fn constant_node(tensor: proto::Tensor) -> Bytes {
    let value = Attribute {
        t: Some(tensor.encode_to_vec().into()),
        ..attribute("value", Attribute::TENSOR)
    };
    let node = proto::Node {
        op_type: "Constant".into(),
        output: vec![tensor.name],
        attribute: vec![value],
        ..Default::default()
    };
    node.encode_to_vec().into()
}
