//! What a model says of itself: its classes, and its user's own metadata.

use std::collections::BTreeMap;

use qgraph::{DType, Graph};

use crate::{Classes, Error, Model, Result, record, text};

const CLASSES: &str = "qlower.classes";
const METADATA: &str = "qlower.metadata";
/// Of each of those, as JSON.
pub(crate) const MOST_BYTES: usize = 16 << 20;

impl Model {
    /// The names of its classes, if it has them.
    pub fn classes(&self) -> Option<Classes> {
        record::read(self.graph(), CLASSES)
    }

    /// The same model with these classes, which it keeps when it is quantized and saved. Some output must have a
    /// score for each, or hold class numbers.
    pub fn with_classes(&self, classes: &Classes) -> Result<Self> {
        let (outputs, count) = (self.outputs(), classes.names.len());
        let fits = |port: &crate::Port| {
            matches!(port.dtype, DType::I32 | DType::I64)
                || port.shape.contains(&crate::Extent::Fixed(count))
        };
        if count == 0 || !outputs.iter().any(fits) {
            let shapes = outputs
                .iter()
                .map(|port| format!("{:?} {}", port.name, text::shape(&port.shape)));
            return Err(Error::ClassCount {
                names: count,
                outputs: Vec::from_iter(shapes).join(", "),
            });
        }
        self.noting(CLASSES, classes)
    }

    /// The same model with whichever of these is given. It stays multi-label unless that is turned off.
    #[doc(hidden)]
    pub fn relabelled(&self, classes: Option<Classes>, multi_label: Option<bool>) -> Result<Self> {
        if classes.is_none() && multi_label.is_none() {
            return Ok(self.clone());
        }
        let stored = self.classes();
        let was_multi_label = stored.as_ref().is_some_and(|it| it.multi_label);
        let mut classes = classes.or(stored).ok_or(Error::NoClasses)?;
        classes.multi_label = multi_label.unwrap_or(classes.multi_label || was_multi_label);
        self.with_classes(&classes)
    }

    /// The text that [`Model::with_metadata`] has stored, by key.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        record::read(self.graph(), METADATA)
    }

    /// The same model with these entries added to its metadata, which it keeps when it is quantized and saved. An
    /// empty value removes its key.
    pub fn with_metadata(
        &self,
        entries: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let mut all = self.metadata();
        all.extend(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), value.into())),
        );
        all.retain(|_, value| !value.is_empty());
        match all == self.metadata() {
            true => Ok(self.clone()),
            false => self.noting(METADATA, &all),
        }
    }

    /// The same model with a note of qlower's own in its graph's metadata.
    #[doc(hidden)]
    pub fn with_note(&self, key: &str, text: String) -> Self {
        let mut graph = Graph::clone(self.graph());
        graph.metadata_mut().insert(key.into(), text);
        self.holding(graph)
    }

    pub(crate) fn noting(&self, key: &str, note: &impl serde::Serialize) -> Result<Self> {
        let text = serde_json::to_string(note).expect("strings are JSON");
        match text.len() {
            ..=MOST_BYTES => Ok(self.with_note(key, text)),
            bytes => Err(Error::LongDescription { bytes }),
        }
    }

    /// This model, with the preprocessing, classes and metadata of another reading of it.
    pub(crate) fn described_as(mut self, other: &Self) -> Result<Self> {
        if let Some(preprocessing) = other.preprocessing() {
            self = self.with_preprocessing(&preprocessing)?;
        }
        if let Some(classes) = other.classes() {
            self = self.with_classes(&classes)?;
        }
        self.with_metadata(other.metadata())
    }
}
