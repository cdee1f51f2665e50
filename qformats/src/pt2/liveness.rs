//! Which nodes matter. Assertions and the arithmetic that feeds them are never translated, and a
//! weight that only dead nodes use is never read.

use std::collections::BTreeSet;

use super::schema::{Graph, Node};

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

/// Whether a node might change one of its operands. Nothing is known of a user's own operators.
fn may_write(node: &Node) -> bool {
    let mut parts = node.operator().split('.');
    match (parts.next(), parts.next()) {
        (Some("aten"), Some(name)) => {
            name.ends_with('_') || node.inputs.iter().any(|input| input.name == "out")
        }
        (Some("_operator" | "math" | "torch" | "quantized_decomposed" | "profiler"), _) => false,
        _ => true,
    }
}
