//! Passes within users' operators and control flow, which stay where they are.

use std::collections::BTreeMap;

use super::rewrite::{Patch, Rewrite, Site};
use crate::ops::Role;
use crate::{Body, Custom, Graph, Node, Op, Quantization, Result, ValueId};

/// The body in integers, if it is in Q/DQ form. Any other stays exactly as it is.
pub(crate) fn lowered_body(body: &Body) -> Result<Option<Body>> {
    let integers = |graph: &Graph| {
        let nodes = graph.walk();
        nodes
            .filter(|(_, node)| matches!(node.op, Op::Integer(_)))
            .count()
    };
    if !(body.graph()).has_op(|op| matches!(op, Op::Dequantize(_) | Op::DynamicQuantize(_))) {
        return Ok(None);
    }
    let lowered = super::lower(body.graph())?;
    (integers(&lowered) > integers(body.graph()))
        .then(|| with_unread_operands(body, lowered))
        .transpose()
}

/// A body of `graph`, which a pass made from `old`. A constant operand that only a kernel reads is
/// put back; one that the pass has folded into another constant is gone.
fn with_unread_operands(old: &Body, mut graph: Graph) -> Result<Body> {
    let consumers = old.graph().consumers();
    for &id in old.operands() {
        let value = old.graph().value(id);
        if consumers[id.index()].is_empty() && graph.find(&value.name).is_none() {
            graph.add_like(&value.name, value)?;
        }
    }
    old.succeeded_by(graph)
}

pub(super) fn within_subgraphs(
    rewrite: &mut Rewrite,
    site: &Site,
    pass: fn(&Graph) -> Result<Graph>,
) -> Patch {
    if site.op.subgraphs().is_empty() {
        return Ok(None);
    }
    (rewrite.replace(
        site,
        site.op.map_subgraphs(pass)?,
        &site.op.subgraph_inputs(&site.inputs),
    ))
    .map(Some)
}

pub(super) fn lower(rewrite: &mut Rewrite, site: &Site) -> Patch {
    match site.op.body().map(lowered_body).transpose()?.flatten() {
        Some(body) => with_body(rewrite, site, body),
        None => Ok(None),
    }
}

pub(super) fn raise(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let has_integers = |body: &&Body| body.graph().has_op(|op| matches!(op, Op::Integer(_)));
    let Some(body) = site.op.body().filter(has_integers) else {
        return Ok(None);
    };
    let body = with_unread_operands(body, super::raise(body.graph())?)?;
    with_body(rewrite, site, body)
}

/// The site's operator with a body that a pass has made, which may have recomputed constant operands.
fn with_body(rewrite: &mut Rewrite, site: &Site, body: Body) -> Patch {
    let Some(custom) = site.op.as_custom() else {
        return Ok(None);
    };
    let given = custom.operands().iter().zip(&site.inputs);
    let given: BTreeMap<_, _> = given.collect();
    let mut inputs = Vec::new();
    for value in body.operands().iter().map(|&id| body.graph().value(id)) {
        let old = *given[&value.name];
        inputs.push(match &value.constant {
            Some(tensor)
                if !rewrite
                    .graph()
                    .constant(old)
                    .is_some_and(|old| old.is(tensor)) =>
            {
                rewrite.constant(&rewrite.name(old), tensor.clone())
            }
            _ => old,
        });
    }
    (rewrite.replace(site, custom.reshaped(body).into(), &inputs)).map(Some)
}

/// An operator with a float layer whose weight is dequantized outside it. As that layer itself
/// would, it takes in the dequantize nodes before it and the quantize after it.
pub(super) fn take_in_conversions(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (node, output) = match site.op {
        Op::Quantize(grid) => match rewrite.absorbable(site.inputs[0]) {
            Some(node) => (Some(node), Some(grid)),
            None => return Ok(None),
        },
        // The quantize will see to it.
        _ if matches!(site.sole_reader, Some(Op::Quantize(_))) => return Ok(None),
        _ => (None, None),
    };
    let (op, module, inputs) = match &node {
        Some(node) => (&node.op, &*node.module, &node.inputs),
        None => (site.op, site.module, &site.inputs),
    };
    let graph = rewrite.graph();
    let Some((custom, body)) = op.as_custom().zip(op.body()) else {
        return Ok(None);
    };
    let is_quantized = |id: ValueId| graph.stored(id).is_some_and(|(.., grid)| grid.is_some());
    let mut operands = weights(body).into_iter().zip(inputs);
    if !operands.any(|(is_weight, &id)| is_weight && is_quantized(id)) {
        return Ok(None);
    }
    let (body, inputs) = widened(graph, custom, body, inputs, output)?;
    let op = custom.clone().with_body(body).into();
    rewrite
        .node(&site.result.name, module, op, &inputs)
        .map(Some)
}

/// For each operand, whether it is the weight or the bias of a float layer, at any depth.
fn weights(body: &Body) -> Vec<bool> {
    let mut marked = vec![false; body.graph().values().len()];
    for node in body.graph().nodes() {
        let inner = node.op.body().map(weights);
        for (position, input) in node.inputs.iter().enumerate() {
            marked[input.index()] |= match &inner {
                Some(inner) => inner[position],
                None => position > 0 && node.op.role() == Role::Layer,
            };
        }
    }
    body.operands()
        .iter()
        .map(|id| marked[id.index()])
        .collect()
}

/// The body between its conversions, and the operands that it then takes.
fn widened(
    outer: &Graph,
    custom: &Custom,
    body: &Body,
    inputs: &[ValueId],
    output: Option<&Quantization>,
) -> Result<(Body, Vec<ValueId>)> {
    let source = |&id: &ValueId| outer.conversion(id).map_or(id, |node| node.inputs[0]);
    let sources = Vec::from_iter(inputs.iter().map(source));
    let (mut graph, operands) = outer.start_body(custom.operands(), &sources)?;
    let mut reals = operands.clone();
    for (real, &input) in reals.iter_mut().zip(inputs) {
        if outer.conversion(input).is_some() {
            *real = graph.add_copy(outer, input, &[*real])?;
        }
    }
    let mut result = body.copy_into(&mut graph, &reals, &mut |graph, id, inputs| {
        graph.add_copy(body.graph(), id, inputs)
    })?;
    if let Some(grid) = output {
        result = graph.add_node("codes", "", Op::Quantize(grid.clone()), &[result])?;
    }
    graph.add_output("result", result)?;
    Ok((Body::with_operands(graph, operands)?, sources))
}

impl Graph {
    /// The node that gives a value, if it takes codes to real values.
    fn conversion(&self, id: ValueId) -> Option<&Node> {
        let converts = |op: &Op| matches!(op, Op::Dequantize(_) | Op::DynamicQuantize(_));
        self.producer(id).filter(|node| converts(&node.op))
    }
}
