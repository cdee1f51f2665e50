//! The list of an archive's members.

use std::io::BufReader;

use zip::CompressionMethod;

use super::{END_OF_DIRECTORY, Member};
use crate::region::Region;
use crate::{Error, Limits, Result};

/// Each tensor keeps the name of the member that holds it, and many may share one.
const LONGEST_NAME: usize = 1024;

pub(super) fn read<'a>(file: &Region<'a>, limits: &Limits) -> Result<Vec<Member<'a>>> {
    let cut = || Error::damaged("it is a zip archive that is cut short");
    // Without this the search for the directory would go on through the whole file.
    let tail = file.tail(22 + u64::from(u16::MAX))?;
    if !tail.windows(4).any(|bytes| bytes == END_OF_DIRECTORY) {
        return Err(cut());
    }
    // Left to guess where the archive starts, the crate is misled by the zip64 records that
    // PyTorch always writes, whenever they are as long as the directory's first entry.
    let config = zip::read::Config {
        archive_offset: zip::read::ArchiveOffset::Known(0),
    };
    let reader = BufReader::with_capacity(512, file.clone());
    let mut zip = zip::ZipArchive::with_config(config, reader).map_err(zip_error)?;
    limits.check_nodes(zip.len())?;
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index).map_err(zip_error)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        if name.ends_with('/') || name.starts_with("__MACOSX/") {
            continue;
        }
        if name.len() > LONGEST_NAME {
            return Err(Error::unsupported(format!(
                "a name in the archive is longer than {LONGEST_NAME} bytes"
            )));
        }
        let method = entry.compression();
        let deflated = method == CompressionMethod::DEFLATE;
        if entry.encrypted() || !(deflated || method == CompressionMethod::STORE) {
            let problem = "it is encrypted, or compressed by a method other than deflate; unpack the archive and use what is inside";
            return Err(Error::unsupported(problem).within(name));
        }
        let packed = file.part(entry.data_start().ok_or_else(cut)?, entry.compressed_size())?;
        // Deflate cannot shrink anything by more than 1032 to 1.
        let most = if deflated {
            packed.len().saturating_mul(1032)
        } else {
            packed.len()
        };
        if entry.size() > most {
            return Err(Error::damaged(format!(
                "{name} claims more bytes than it can hold"
            )));
        }
        members.push(Member {
            name,
            packed,
            len: entry.size(),
            deflated,
            crc: entry.crc32(),
        });
    }
    Ok(members)
}

fn zip_error(error: zip::result::ZipError) -> Error {
    match error {
        zip::result::ZipError::Io(error) => error.into(),
        error => Error::damaged(format!("it is cut short or altered: {error}")),
    }
}
