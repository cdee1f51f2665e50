//! The archives that `torch.export.save` writes.
//!
//! `schema` is the JSON, `weights` finds tensors in each layout, `import` walks the nodes, `translation`
//! finds the translation of each of them, and `memory` keeps in-place operators right.

mod call;
mod control;
mod custom;
mod guards;
mod import;
mod liveness;
mod memory;
mod nesting;
mod offsets;
mod own;
mod problems;
mod schema;
mod signature;
mod sizes;
mod state;
pub(crate) mod translation;
mod weights;

#[cfg(all(test, feature = "onnx"))]
pub(crate) use translation::spellings;

use qgraph::Graph;
use serde::Deserialize;

use crate::archive::Archive;
use crate::error::printable;
use crate::{Error, ErrorKind, Limits, Result, json};

/// Where an archive keeps its parts.
pub(crate) enum Layout {
    /// Up to torch 2.7: everything at the top, and weights pickled.
    Flat { folder: String },
    /// From torch 2.8: a package of named models. Their weights are pickled, and later raw.
    Package { folder: String, model: String },
}

const FLAT_PROGRAM: &str = "serialized_exported_program.json";

impl Layout {
    /// `None` if the archive holds no exported program.
    pub fn of(archive: &Archive<'_>) -> Result<Option<Self>> {
        if let Some(folder) = archive.folder_holding(FLAT_PROGRAM) {
            return Ok(Some(Self::Flat {
                folder: folder.into(),
            }));
        }
        let Some(folder) = archive.folder_holding("archive_format") else {
            return Ok(None);
        };
        let names = archive.members().iter().map(|member| member.name.as_str());
        let models: Vec<&str> = names
            .filter_map(|name| {
                name.strip_prefix(folder)?
                    .strip_prefix("models/")?
                    .strip_suffix(".json")
            })
            .collect();
        match models[..] {
            [] => Ok(None),
            [model] => Ok(Some(Self::Package {
                folder: folder.into(),
                model: model.into(),
            })),
            _ => Err(Error::unsupported(format!(
                "this package holds several models ({}); save the one that you want with `torch.export.save`",
                printable(models.join(", "))
            ))),
        }
    }

    fn program(&self) -> String {
        match self {
            Self::Flat { folder } => format!("{folder}{FLAT_PROGRAM}"),
            Self::Package { folder, model } => format!("{folder}models/{model}.json"),
        }
    }
}

pub(crate) fn import(archive: &Archive<'_>, layout: &Layout, limits: &Limits) -> Result<Graph> {
    let program = parse_program(&archive.require(&layout.program())?.header(limits)?, limits)?;
    import::import(
        &program,
        &|| weights::Weights::find(archive, layout, limits),
        limits,
    )
}

/// Another schema need not parse as ours, so its version is looked at even when parsing fails.
fn parse_program(text: &[u8], limits: &Limits) -> Result<schema::Program> {
    #[derive(Deserialize)]
    struct Versioned {
        schema_version: schema::Version,
    }
    match json::parse::<schema::Program>(text, limits) {
        Ok(program) => check_version(&program.schema_version).map(|()| program),
        Err(error) if error.kind() == ErrorKind::Limit => Err(error),
        Err(error) => {
            check_version(&json::parse::<Versioned>(text, limits)?.schema_version).and(Err(error))
        }
    }
}

fn check_version(version: &schema::Version) -> Result<()> {
    let way_out = match version.major {
        ..7 => "export the model again with torch 2.5 or later",
        7..=8 => return Ok(()),
        9.. => "upgrade qlower",
    };
    Err(Error::unsupported(format!(
        "this .pt2 has schema {}.{}, and this qlower reads schemas 7 and 8; {way_out}",
        version.major, version.minor
    )))
}
