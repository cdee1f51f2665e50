//! Integer layers for quantized weights whose input another tool left wider.

use std::collections::BTreeMap;

use super::blocks::{Converted, take_blocks};
use super::rewrite::{Patch, Rewrite, Site, sweep};
use crate::codes::codes;
use crate::ops::Role;
use crate::{DType, Dynamic, Graph, LARGEST_INT16, Node, Op, RangeRule, Result, Scope};

/// A layer whose sums leave its input fewer codes stays in float.
const FEWEST_CODES: u64 = 1 << 12;

/// Scales an input to 16 bits at run time, so that [`lower`](crate::lower) takes its layer to integers, where the
/// input is on a 16-bit grid or the graph has only its weights in 8 bits. A loop's body counts as a graph.
///
/// A linear layer or an embedding whose weight has a scale for each block becomes an operator on blocks.
#[doc(hidden)]
pub fn scale_wide_inputs(graph: &Graph) -> Result<Graph> {
    let rounds_activations = |(graph, node): (&Graph, &Node)| match &node.op {
        Op::Dequantize(grid) => {
            grid.dtype != DType::I32 && graph.constant(node.inputs[0]).is_none()
        }
        op => matches!(op, Op::DynamicQuantize(_) | Op::Integer(_)),
    };
    let everywhere = !graph.walk().any(rounds_activations);
    let mut converted = Converted::new();
    Ok(sweep(
        graph,
        &mut [
            &mut |rewrite, site| scale_input(rewrite, site, everywhere),
            &mut |rewrite, site| take_blocks(rewrite, site, &mut converted),
            &mut within_subgraphs,
        ],
    )?
    .with_ranges_of(graph))
}

/// Control flow takes in its quantized weights, so that the layers in it see their codes.
fn within_subgraphs(rewrite: &mut Rewrite, site: &Site) -> Patch {
    if site.op.subgraphs().is_empty() {
        return Ok(None);
    }
    let (outer, operands) = (rewrite.graph(), site.op.subgraph_inputs(&site.inputs));
    // The first operand is a loop's state.
    let weight = |at: usize| match outer.stored(operands[at])? {
        (id, codes, Some(grid)) if at > 0 => Some((rewrite.name(id), codes, grid)),
        _ => None,
    };
    let op = site.op.map_subgraphs(|old| {
        let positions = BTreeMap::from_iter(old.inputs().iter().copied().zip(0..));
        scale_wide_inputs(&old.rebuild(&mut |graph, id, inputs| {
            let Some((name, codes, grid)) = positions.get(&id).and_then(|&at| weight(at)) else {
                return graph.add_copy(old, id, inputs);
            };
            let codes = graph.add_constant(&name, codes.clone());
            graph.add_node(
                &old.value(id).name,
                "",
                Op::Dequantize(grid.clone()),
                &[codes],
            )
        })?)
    })?;
    let kept = Vec::from_iter(
        (0..operands.len())
            .filter(|&at| weight(at).is_none())
            .map(|at| operands[at]),
    );
    rewrite.replace(site, op, &kept).map(Some)
}

fn scale_input(rewrite: &mut Rewrite, site: &Site, everywhere: bool) -> Patch {
    let (graph, x) = (rewrite.graph(), site.inputs[0]);
    let dynamic = || {
        let is_wide = everywhere
            || graph
                .dequantized(x)
                .is_some_and(|(_, grid)| grid.dtype == DType::I32);
        (site.op.role() == Role::Layer && is_wide).then_some(())?;
        site.inputs[2..]
            .iter()
            .try_for_each(|&bias| graph.stored(bias).map(drop))?;
        let (_, weight, grid) = graph.stored(site.inputs[1])?;
        let grid =
            grid.filter(|grid| grid.dtype != DType::I32 && grid.axis.is_none_or(|axis| axis == 0))?;
        let depth: usize = weight.shape()[1..].iter().product();
        let load = |output: usize| {
            let row = codes(weight, output * depth..(output + 1) * depth);
            row.map(|code| u64::from(code.abs_diff(grid.channel(output).1)))
                .sum::<u64>()
        };
        let limit = i32::MAX as u64 / (0..weight.shape()[0]).map(load).max()?.max(1);
        let rule = RangeRule::Int16 {
            limit: limit.min(LARGEST_INT16.into()) as u16,
        };
        let scopes =
            [Scope::Channel, Scope::Row, Scope::Sample].map(|scope| Dynamic { scope, rule });
        let suits = |dynamic: &Dynamic| dynamic.suits(site.op, &graph.value(site.inputs[1]).shape);
        scopes
            .into_iter()
            .find(suits)
            .filter(|_| limit >= FEWEST_CODES)
    };
    let Some(dynamic) = dynamic() else {
        return Ok(None);
    };
    let (name, mut inputs) = (format!("{}.rounded", rewrite.name(x)), site.inputs.clone());
    inputs[0] = rewrite.node(&name, "", Op::DynamicQuantize(dynamic), &[x])?;
    rewrite.replace(site, site.op.clone(), &inputs).map(Some)
}
