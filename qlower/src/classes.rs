//! The names of a model's classes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::description::MOST_BYTES;
use crate::{Result, data};

/// What a model's classes are called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Classes {
    /// By class number.
    pub names: Vec<String>,
    /// Whether a sample may have several, so that each has a probability of its own.
    #[serde(default)]
    pub multi_label: bool,
}

impl Classes {
    /// Classes of which each sample has one.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            names: names.into_iter().map(Into::into).collect(),
            multi_label: false,
        }
    }

    /// Reads a text file or a `.csv` with a name on each line, or a `.json`: a list, an object with class numbers as
    /// its keys, or the configuration of a Hugging Face or timm model.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let text = qformats::text_file::read(path, MOST_BYTES as u64)?;
            match path.extension().map(|it| it.to_ascii_lowercase()) {
                Some(extension) if extension == "json" => from_json(&text),
                Some(extension) if extension == "csv" => from_lines(cells(&text)?),
                _ => from_lines(text.lines().map(String::from).collect()),
            }
        };
        Ok(read().map_err(|problem| data::Error::unusable(path.display(), problem))?)
    }
}

fn cells(text: &str) -> Result<Vec<String>, String> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let cell = |record: csv::Result<csv::StringRecord>| match record {
        Ok(record) if record.iter().skip(1).all(str::is_empty) => Ok(record[0].to_owned()),
        _ => Err("has several columns; keep only the names, without a header".to_owned()),
    };
    reader.records().map(cell).collect()
}

fn from_lines(lines: Vec<String>) -> Result<Classes, String> {
    let mut names = Vec::from_iter(lines.iter().map(|line| line.trim()));
    while names.pop_if(|name| name.is_empty()).is_some() {}
    match names.iter().position(|name| name.is_empty()) {
        Some(line) => Err(format!(
            "line {} is blank; remove it, or name that class",
            line + 1
        )),
        None => Ok(Classes::new(names)),
    }
}

fn from_json(text: &str) -> Result<Classes, String> {
    let whole: Value =
        serde_json::from_str(text).map_err(|cause| format!("is not JSON ({cause})"))?;
    let listed = ["id2label", "label_names"]
        .iter()
        .find_map(|key| whole.get(key))
        .unwrap_or(&whole);
    let names = Vec::<String>::deserialize(listed).ok().or_else(|| {
        let numbered = BTreeMap::<usize, String>::deserialize(listed).ok()?;
        numbered
            .keys()
            .copied()
            .eq(0..numbered.len())
            .then(|| numbered.into_values().collect())
    });
    Ok(Classes {
        names: names
            .ok_or("names no classes; give a list of names, or a name for each number from 0 on")?,
        multi_label: whole["problem_type"] == "multi_label_classification",
    })
}
