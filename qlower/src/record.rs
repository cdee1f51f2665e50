//! What a quantized model remembers of its making, in its graph's metadata.

use std::collections::BTreeSet;

use qgraph::Graph;

/// Declares the record, with each part as JSON under a key of its own.
macro_rules! record {
    ($($(#[$attribute:meta])* $key:literal => $part:ident: $type:ty,)*) => {
        pub(crate) struct Record {
            $($(#[$attribute])* pub $part: $type,)*
        }

        impl Record {
            /// A part that cannot be read counts as absent.
            pub(crate) fn of(graph: &Graph) -> Self {
                Self { $($(#[$attribute])* $part: read(graph, $key),)* }
            }

            /// Names of values that the graph no longer has are dropped.
            #[cfg(feature = "quantize")]
            pub(crate) fn written(mut made: qquantize::Quantized) -> Graph {
                for names in [&mut made.kept, &mut made.unscalable, &mut made.equalizers, &mut made.rescaled] {
                    names.retain(|name| made.graph.find(name).is_some());
                }
                $(write(&mut made.graph, $key, &made.$part);)*
                made.graph
            }
        }
    };
}

// Each part is the field of that name in `qquantize::Quantized`.
record! {
    #[cfg(feature = "quantize")]
    "qlower.options" => options: Option<crate::QuantizeOptions>,
    #[cfg(feature = "quantize")]
    "qlower.accuracy" => accuracy: Option<crate::Accuracy>,
    #[cfg(feature = "quantize")]
    "qlower.rescaled" => rescaled: BTreeSet<String>,
    "qlower.sqnr_db" => sqnr_db: Option<f64>,
    "qlower.kept_float" => kept: BTreeSet<String>,
    "qlower.unscalable" => unscalable: BTreeSet<String>,
    "qlower.equalizers" => equalizers: BTreeSet<String>,
    "qlower.notices" => notices: Vec<String>,
}

impl Record {
    /// The light arithmetic around such layers is left in float on purpose.
    pub(crate) fn has_raised_layers(&self) -> bool {
        #[cfg(feature = "quantize")]
        return self.accuracy.as_ref().is_some_and(|it| it.raised.is_some());
        #[cfg(not(feature = "quantize"))]
        false
    }
}

pub(crate) fn read<T: serde::de::DeserializeOwned + Default>(graph: &Graph, key: &str) -> T {
    let text = graph.metadata().get(key);
    let part = text.and_then(|text| serde_json::from_str(text).ok());
    part.unwrap_or_default()
}

#[cfg(feature = "quantize")]
fn write(graph: &mut Graph, key: &str, part: &impl serde::Serialize) {
    // Numbers are printed.
    let _environment = qruntime::FloatEnvironment::standard();
    match serde_json::to_string(part) {
        Ok(text) if text != "null" && text != "[]" => graph.metadata_mut().insert(key.into(), text),
        _ => graph.metadata_mut().remove(key),
    };
}
