//! What a quantized model remembers of its making, in its graph's metadata.

use std::collections::BTreeSet;

use qgraph::Graph;
use serde::de::DeserializeOwned;

#[cfg(feature = "quantize")]
use crate::{Accuracy, QuantizeOptions};

#[cfg(feature = "quantize")]
const OPTIONS: &str = "qlower.options";
const SQNR: &str = "qlower.sqnr_db";
#[cfg(feature = "quantize")]
const ACCURACY: &str = "qlower.accuracy";
const KEPT: &str = "qlower.kept_float";
const UNSCALABLE: &str = "qlower.unscalable";
const EQUALIZERS: &str = "qlower.equalizers";
#[cfg(feature = "quantize")]
const RESCALED: &str = "qlower.rescaled";
const NOTICES: &str = "qlower.notices";

/// Each part is JSON under a key of its own. One that cannot be read counts as absent.
#[derive(Default)]
pub(crate) struct Record {
    #[cfg(feature = "quantize")]
    pub options: Option<QuantizeOptions>,
    /// Measured on the calibration data.
    pub sqnr_db: Option<f64>,
    #[cfg(feature = "quantize")]
    pub accuracy: Option<Accuracy>,
    /// The results of nodes that were asked to stay in float.
    pub kept: BTreeSet<String>,
    /// Those of layers that the quantizer left in float, for lack of a fixed scale.
    pub unscalable: BTreeSet<String>,
    /// The results of multiplications that were added to even out channels.
    pub equalizers: BTreeSet<String>,
    /// Values that are the float model's times a gain for each channel.
    #[cfg(feature = "quantize")]
    pub rescaled: BTreeSet<String>,
    /// What quantizing found that the graph does not show.
    pub notices: Vec<String>,
}

impl Record {
    pub(crate) fn of(graph: &Graph) -> Self {
        fn read<T: DeserializeOwned + Default>(graph: &Graph, key: &str) -> T {
            let text = graph.metadata().get(key);
            text.and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default()
        }
        Self {
            #[cfg(feature = "quantize")]
            options: read(graph, OPTIONS),
            sqnr_db: read(graph, SQNR),
            #[cfg(feature = "quantize")]
            accuracy: read(graph, ACCURACY),
            kept: read(graph, KEPT),
            unscalable: read(graph, UNSCALABLE),
            equalizers: read(graph, EQUALIZERS),
            #[cfg(feature = "quantize")]
            rescaled: read(graph, RESCALED),
            notices: read(graph, NOTICES),
        }
    }

    /// The light arithmetic around such layers is left in float on purpose.
    pub(crate) fn has_raised_layers(&self) -> bool {
        #[cfg(feature = "quantize")]
        return self.accuracy.as_ref().is_some_and(|it| it.raised.is_some());
        #[cfg(not(feature = "quantize"))]
        false
    }

    /// Names of values that the graph no longer has are dropped.
    #[cfg(feature = "quantize")]
    pub(crate) fn write(mut self, graph: &mut Graph) {
        fn write(graph: &mut Graph, key: &str, part: &impl serde::Serialize) {
            match serde_json::to_string(part) {
                Ok(text) if text != "null" && text != "[]" => {
                    graph.metadata_mut().insert(key.into(), text)
                }
                _ => graph.metadata_mut().remove(key),
            };
        }
        for names in [
            &mut self.kept,
            &mut self.unscalable,
            &mut self.equalizers,
            &mut self.rescaled,
        ] {
            names.retain(|name| graph.find(name).is_some());
        }
        write(graph, OPTIONS, &self.options);
        write(graph, SQNR, &self.sqnr_db);
        write(graph, ACCURACY, &self.accuracy);
        write(graph, KEPT, &self.kept);
        write(graph, UNSCALABLE, &self.unscalable);
        write(graph, EQUALIZERS, &self.equalizers);
        write(graph, RESCALED, &self.rescaled);
        write(graph, NOTICES, &self.notices);
    }
}
