//! The refusals of a PyTorch model.

use super::schema::Node;
use crate::Error;
use crate::error::printable;
use crate::problems::Problems;

pub(crate) fn add(problems: &mut Problems, node: &Node, name: &str, reason: Option<String>) {
    let place = match node.module() {
        "" => format!("the model's own forward (`{name}`)"),
        module => module.into(),
    };
    problems.add(node.operator(), place, reason);
}

/// Ends the import at once: it is the cause of whatever else is wrong.
pub(crate) fn training_mode(what: &str, module: &str) -> Error {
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
