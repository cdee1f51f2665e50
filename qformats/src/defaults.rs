//! ONNX inputs that have a default. Many files list all their weights so, and those must stay constants. So each
//! is a constant unless the model is read with its name, and the graph notes which ones are.

use qgraph::Graph;

const KEY: &str = "qlower.defaults";

/// The inputs that are fixed at their defaults in `graph`.
pub fn fixed_in(graph: &Graph) -> Vec<String> {
    let text = graph.metadata().get(KEY);
    (text.and_then(|text| serde_json::from_str(text).ok())).unwrap_or_default()
}

#[cfg(feature = "onnx")]
pub(crate) fn note(graph: &mut Graph, names: Vec<&str>) {
    if !names.is_empty() {
        let text = serde_json::Value::from(names).to_string();
        graph.metadata_mut().insert(KEY.into(), text);
    }
}
