//! Which nodes matter. Assertions and the arithmetic that feeds them are never translated, and a
//! weight that only dead nodes use is never read.

use std::collections::{BTreeMap, BTreeSet};

use super::schema::{Graph, GraphModule, InputSpec, Node, OutputSpec};

pub(super) struct Liveness<'a> {
    /// The nodes to translate, in order.
    pub nodes: Vec<&'a Node>,
    /// The values that they or the outputs read.
    pub used: BTreeSet<&'a str>,
}

pub(super) fn analyse(graph: &Graph) -> Liveness<'_> {
    let mut used: BTreeSet<&str> = graph
        .outputs
        .iter()
        .flat_map(|output| output.names())
        .collect();
    let mut nodes = Vec::new();
    for node in graph.nodes.iter().rev() {
        if may_write(node)
            || node
                .outputs
                .iter()
                .flat_map(|output| output.names())
                .any(|name| used.contains(name))
        {
            used.extend(node.inputs.iter().flat_map(|input| input.arg.names()));
            nodes.push(node);
        }
    }
    nodes.reverse();
    Liveness { nodes, used }
}

/// The weights that no result depends on, so that a call may change them. A batch norm's count of batches is one.
pub(super) fn unread_state(module: &GraphModule) -> BTreeSet<&str> {
    let state = BTreeMap::from_iter(module.signature.input_specs.iter().filter_map(
        |spec| match spec {
            InputSpec::Weight { arg, name } => Some((arg.name.as_str(), name.as_str())),
            _ => None,
        },
    ));
    let mut read =
        BTreeSet::from_iter(
            module
                .signature
                .output_specs
                .iter()
                .flat_map(|spec| match spec {
                    OutputSpec::UserOutput { arg } => arg.names(),
                    _ => Vec::new(),
                }),
        );
    for node in module.graph.nodes.iter().rev() {
        let operands = node.inputs.iter().flat_map(|input| input.arg.names());
        let writes_only_state = node.operator().starts_with("aten.")
            && node.inputs.iter().all(|input| input.name != "out")
            && node.inputs.first().is_some_and(|first| {
                first
                    .arg
                    .names()
                    .iter()
                    .all(|name| state.contains_key(name))
            });
        let mut results = node.outputs.iter().flat_map(|output| output.names());
        if (may_write(node) && !writes_only_state) || results.any(|name| read.contains(name)) {
            read.extend(operands);
        }
    }
    let (read, unread): (Vec<_>, Vec<_>) = state
        .into_iter()
        .partition(|(argument, _)| read.contains(argument));
    let names =
        |weights: Vec<(_, _)>| BTreeSet::from_iter(weights.into_iter().map(|(_, name)| name));
    &names(unread) - &names(read)
}

/// Whether a node might change one of its operands. Nothing is known of a user's own operators.
fn may_write(node: &Node) -> bool {
    let mut parts = node.operator().split('.');
    match (parts.next(), parts.next()) {
        (Some("aten"), Some(name)) => {
            name.ends_with('_') || node.inputs.iter().any(|input| input.name == "out")
        }
        (Some("torchao" | "export"), _) => false,
        (Some("higher_order"), Some("out_dtype")) => false,
        (Some("_operator" | "math" | "torch" | "quantized_decomposed" | "profiler"), _) => false,
        _ => true,
    }
}
