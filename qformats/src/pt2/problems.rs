//! Everything in a model that cannot be imported, gathered into one message.

use std::collections::{BTreeMap, BTreeSet};

use super::schema::Node;
use crate::error::printable;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Problems {
    /// The modules for each operator and reason; no reason means that the operator is unknown.
    places: BTreeMap<(String, Option<String>), BTreeSet<String>>,
}

impl Problems {
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn add(&mut self, node: &Node, name: &str, reason: Option<String>) {
        let place = match node.module() {
            "" => format!("the model's own forward (`{}`)", printable(name)),
            module => printable(module),
        };
        self.places
            .entry((printable(node.operator()), reason))
            .or_default()
            .insert(place);
    }

    pub fn into_result(self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut message = String::from("the model uses operators that qlower does not support:\n");
        for ((operator, reason), places) in self.places {
            let reason = reason.map_or(String::new(), |reason| format!(" ({reason})"));
            message += &format!(
                "  {operator}{reason} in {}\n",
                Vec::from_iter(places).join(", ")
            );
        }
        message += "Replace them, or export only the part of the model that does without them.";
        Err(Error::unsupported(message))
    }
}

/// The reason to refuse a node that runs graphs of its own, depending on the data.
pub(super) fn control_flow(node: &Node) -> Option<String> {
    let name = node.operator().strip_prefix("higher_order.")?;
    let branches = ["cond", "while_loop", "map_impl", "scan", "associative_scan"].contains(&name);
    branches
        .then(|| "control flow; use `torch.where`, or export each branch or step on its own".into())
}

/// Ends the import at once: it is the cause of whatever else is wrong.
pub(super) fn training_mode(what: &str, module: &str) -> Error {
    let place = if module.is_empty() {
        String::new()
    } else {
        format!(" in `{}`", printable(module))
    };
    Error::wrong_format(format!(
        "the model was exported in training mode: it has {what}{place}. Call `model.eval()` before \
         `torch.export.export`; after quantization-aware training, call `move_exported_model_to_eval(model)`"
    ))
}

pub(super) fn changes_state(weight: &str) -> Error {
    Error::unsupported(format!(
        "each call changes `{}`, and qlower keeps no state; call `model.eval()` before exporting, or pass the state in and out",
        printable(weight)
    ))
}
