//! The nodes that a user's patterns keep in float.

use qgraph::{Graph, Node};
use wildmatch::WildMatch;

use super::{Precision, Precisions};
use crate::roles::is_quantizable;
use crate::{Error, Result};

/// How many of the model's layers an error gives as examples.
const EXAMPLES: usize = 4;

pub(crate) fn matching(graph: &Graph, patterns: &[String]) -> Result<Precisions> {
    let mut precisions = Precisions::default();
    for pattern in patterns {
        let matcher = WildMatch::new(pattern);
        let matches = |node: &Node| paths(graph.label(node)).any(|path| matcher.matches(path));
        let nodes = graph.nodes().iter().enumerate();
        let found: Vec<usize> = nodes
            .filter(|(_, node)| matches(node))
            .map(|(at, _)| at)
            .collect();
        if found.is_empty() {
            return Err(Error::NoSuchLayer {
                pattern: pattern.clone(),
                examples: examples(graph),
            });
        }
        precisions = precisions.with(found, Precision::KEPT);
    }
    Ok(precisions)
}

/// A module's path, and those of the modules that hold it.
fn paths(label: &str) -> impl Iterator<Item = &str> {
    let parents = label
        .match_indices(['.', '/'])
        .map(|(end, _)| &label[..end]);
    parents.filter(|path| !path.is_empty()).chain([label])
}

fn examples(graph: &Graph) -> Vec<String> {
    let layers = graph
        .nodes()
        .iter()
        .filter(|node| is_quantizable(graph, node));
    let labels: Vec<&str> = layers.map(|node| graph.label(node)).collect();
    let spread = labels
        .iter()
        .step_by(labels.len().div_ceil(EXAMPLES).max(1));
    spread.map(|&label| label.into()).collect()
}
