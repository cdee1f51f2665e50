//! Everything in a model that cannot be imported, gathered into one message.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::printable;
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Problems {
    /// The modules for each operator and reason; no reason means that the operator is unknown.
    places: BTreeMap<(String, Option<String>), BTreeSet<String>>,
}

impl Problems {
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn add(&mut self, operator: &str, place: String, reason: Option<String>) {
        self.places
            .entry((printable(operator), reason))
            .or_default()
            .insert(printable(place));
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
