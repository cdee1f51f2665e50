//! Guards name a size by the way to it from the arguments, as in `L['batch']['x'].size()[1]`.

use std::collections::BTreeMap;

use qgraph::Dim;

use super::assertions::grouped;
use crate::Limits;
use crate::pt2::schema::GraphModule;
use crate::pt2::sizes::Symbols;
use crate::pt2::{nesting, signature};

/// What comes before the names of functions, which a [`Guard`](qgraph::Guard) leaves out.
const MODULES: [&str; 3] = ["torch.sym_", "torch._sym_", "math."];

/// The shape of each argument, by the [`key`] of each name that it may go by.
pub(super) struct Sources(BTreeMap<String, Vec<Dim>>);

impl Sources {
    pub fn new(module: &GraphModule, symbols: &Symbols, limits: &Limits) -> Self {
        let (paths, mut shapes) = (signature::argument_paths(module), BTreeMap::new());
        for (position, argument) in nesting::arguments(module).enumerate() {
            let Some(&name) = argument.names().first() else {
                continue;
            };
            let meta = module.graph.tensor_values.get(name);
            if let Some(shape) = meta.and_then(|meta| symbols.shape(meta, limits).ok()) {
                shapes.entry(key(name)).or_insert_with(|| shape.clone());
                shapes.insert(key(&format!("flat_args_{position}")), shape.clone());
                shapes.extend(paths.get(position).map(|path| (key(path), shape)));
            }
        }
        Self(shapes)
    }

    /// A guard in the graph's symbols; `None` if it names a size that cannot be found.
    pub fn translate(&self, code: &str) -> Option<String> {
        // Strides change no result, and other arguments than tensors are fixed.
        if !code.contains(".size()[") || code.contains(".stride()") || code.contains(".storage_") {
            return Some("1".into());
        }
        let mut parts = code.split("L[");
        let mut condition = parts.next()?.to_owned();
        for part in parts {
            let (path, rest) = part.split_once(".size()[")?;
            let (axis, rest) = rest.split_once(']')?;
            let size = self.0.get(&key(path))?.get(axis.parse::<usize>().ok()?)?;
            condition += &(grouped(size.to_string()) + rest);
        }
        Some((MODULES.iter()).fold(condition, |text, module| text.replace(module, "")))
    }
}

/// The words of a name or a path, however they are joined.
fn key(path: &str) -> String {
    let words = path.split(|c: char| !c.is_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("_")
}
