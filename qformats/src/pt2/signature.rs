//! The names of a model's inputs and outputs, as its `forward` has them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::schema::{CallSignature, GraphModule};

pub(super) fn forward(module: &GraphModule) -> Option<&CallSignature> {
    module.module_call_graph.first()?.signature.as_ref()
}

/// Export writes argument names in lower case. This maps them back, where that is unambiguous.
pub(super) fn argument_names(module: &GraphModule) -> BTreeMap<String, &str> {
    let names = forward(module)
        .and_then(|forward| forward.forward_arg_names.as_deref())
        .unwrap_or_default();
    let lowered: BTreeMap<_, _> = names
        .iter()
        .map(|name| (name.to_lowercase(), name.as_str()))
        .collect();
    if lowered.len() == names.len() {
        lowered
    } else {
        BTreeMap::new()
    }
}

/// For each leaf of the arguments, the name of its parameter and the keys that lead to it.
pub(super) fn argument_paths(module: &GraphModule) -> Vec<String> {
    let paths = || {
        let forward = forward(module)?;
        let (arguments, mut paths) = (Tree::parse(&forward.in_spec)?, Vec::new());
        let [positional, keywords] = &arguments.children_spec[..] else {
            return None;
        };
        let names = forward.forward_arg_names.as_ref()?;
        for (tree, name) in positional.children_spec.iter().zip(names) {
            tree.name_leaves(name, &mut paths);
        }
        keywords.name_leaves("", &mut paths);
        (paths.len() == arguments.leaves()).then_some(paths)
    };
    paths().unwrap_or_default()
}

/// `output` for a single result, `output_0` and so on for a tuple, and the keys for a dictionary.
pub(super) fn output_names(module: &GraphModule, count: usize) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(tree) = forward(module).and_then(|forward| Tree::parse(&forward.out_spec)) {
        tree.name_leaves("", &mut names);
    }
    if names.len() == count && names.iter().collect::<BTreeSet<_>>().len() == count {
        names
    } else {
        (0..count)
            .map(|position| format!("output_{position}"))
            .collect()
    }
}

/// A container and what it holds, or a leaf.
#[derive(Deserialize)]
pub(super) struct Tree {
    #[serde(rename = "type")]
    pub container: Option<String>,
    /// For a dictionary, its keys as JSON.
    pub context: serde_json::Value,
    pub children_spec: Vec<Tree>,
}

impl Tree {
    pub fn parse(spec: &str) -> Option<Self> {
        let (_version, tree): (u32, Self) = serde_json::from_str(spec).ok()?;
        Some(tree)
    }

    pub fn leaves(&self) -> usize {
        match self.container {
            Some(_) => self.children_spec.iter().map(Self::leaves).sum(),
            None => 1,
        }
    }

    fn name_leaves(&self, path: &str, names: &mut Vec<String>) {
        const LONGEST_NAME: usize = 256;
        if path.len() > LONGEST_NAME {
            return;
        }
        if self.container.is_none() {
            return names.push(if path.is_empty() {
                "output".into()
            } else {
                path.into()
            });
        }
        let keys: Vec<String> = self
            .context
            .as_str()
            .and_then(|keys| serde_json::from_str(keys).ok())
            .unwrap_or_default();
        for (position, child) in self.children_spec.iter().enumerate() {
            let path = match (path, keys.get(position)) {
                ("", Some(key)) => key.clone(),
                ("", None) => format!("output_{position}"),
                (path, Some(key)) => format!("{path}_{key}"),
                (path, None) => format!("{path}_{position}"),
            };
            child.name_leaves(&path, names);
        }
    }
}
