//! An f32 for `#[serde(with)]`. JSON has no infinity, so such a value is stored as text.

#![allow(missing_docs, reason = "serde prescribes them")]

use serde::{Deserialize, Deserializer, Serializer};

pub fn serialize<S: Serializer>(value: &f32, serializer: S) -> Result<S::Ok, S::Error> {
    if value.is_finite() {
        serializer.serialize_f64(f64::from(*value))
    } else {
        serializer.collect_str(value)
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f32, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a float is a number, \"inf\" or \"-inf\"")]
    enum Stored {
        Number(f64),
        Text(String),
    }
    match Stored::deserialize(deserializer)? {
        Stored::Number(number) => Ok(number as f32),
        Stored::Text(text) => text.parse().map_err(serde::de::Error::custom),
    }
}
