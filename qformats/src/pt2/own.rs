//! The operators that qlower's Python package registers with torch.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Attributes, Body, Custom, Graph, ValueId};
use serde::Deserialize;

use super::call::{Call, Required};
use super::schema::{Argument, Node};
use crate::torch_call::Description;
use crate::{Error, Result, json};

/// Their translation; `None` for any other operator.
pub(super) fn find(node: &Node) -> Option<fn(&mut Call<'_, '_>) -> Result<ValueId>> {
    match node.operator().split_once('.')?.0 {
        "qlower" | "qlower_user" => Some(described),
        "qlower_trace" => Some(marked),
        _ => None,
    }
}

/// A node that `to_torch` has written.
fn described(call: &mut Call<'_, '_>) -> Result<ValueId> {
    let limits = call.memory.limits;
    let description = Description::parse(Ok(call.text("node")).required()?, limits)?;
    // torch has other rules for names than a graph has.
    if let Some(Argument::Tensors(tensors)) = call.argument("operands") {
        for (tensor, name) in tensors.iter().zip(description.constants()) {
            if let Some(name) = name {
                call.memory.load_as(call.scope.slot(&tensor.name)?, name)?;
            }
        }
    }
    let (operands, sizes) = (call.tensors("operands")?, call.sizes("sizes").required()?);
    let result = description.add_to(&mut call.memory.graph, &operands, &sizes, limits)?;
    call.memory.count_bodies(result).map(|()| result)
}

/// What a mark says of the function that was called.
#[derive(Deserialize)]
struct Mark {
    operator: String,
    operands: Vec<String>,
    attributes: Attributes,
}

/// Export traces through a function, so the package marks its result. All that lies between that
/// and the function's operands is the body of a user's operator.
fn marked(call: &mut Call<'_, '_>) -> Result<ValueId> {
    let text = Ok(call.text("mark")).required()?;
    let mark: Mark = json::parse(text.as_bytes(), call.memory.limits)?;
    let (result, operands) = (call.tensor("result")?, call.tensors("operands")?);
    let body = between(&call.memory.graph, &mark.operands, &operands, result)?;
    let mut custom = Custom::new(&mark.operator, body);
    for (name, value) in mark.attributes {
        custom = custom.with_attribute(&name, value);
    }
    let graph = &mut call.memory.graph;
    let result = graph.add_node(&mark.operator, call.place.module, custom.into(), &operands)?;
    call.memory.count_bodies(result).map(|()| result)
}

fn between(graph: &Graph, names: &[String], operands: &[ValueId], result: ValueId) -> Result<Body> {
    let (mut body, own) = graph.start_body(names, operands)?;
    let pairs = operands.iter().copied().zip(own.iter().copied());
    // Of two operands that are one value, the first stands for it.
    let mut copies: BTreeMap<_, _> = pairs.rev().collect();
    let (mut inside, mut pending) = (BTreeSet::new(), vec![result]);
    while let Some(id) = pending.pop() {
        if !copies.contains_key(&id) && inside.insert(id) {
            pending.extend(graph.producer(id).iter().flat_map(|node| &node.inputs));
        }
    }
    for id in inside {
        let name = &graph.value(id).name;
        let copy = match (graph.producer(id), graph.constant(id)) {
            (Some(node), _) => {
                let inputs = Vec::from_iter(node.inputs.iter().map(|input| copies[input]));
                body.add_node(name, "", node.op.clone(), &inputs)?
            }
            (None, Some(tensor)) => body.add_constant(name, tensor.clone()),
            (None, None) => {
                return Err(Error::unsupported(
                    "the function reads a tensor that is neither a constant nor among its arguments",
                ));
            }
        };
        copies.insert(id, copy);
    }
    body.add_output("result", copies[&result])?;
    Ok(Body::with_operands(body, own)?)
}
