//! Text files as editors and shells save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A file in UTF-8, or in UTF-16 with a byte order mark, as Windows PowerShell writes it. The mark is
/// dropped. An error is a clause about the file.
pub fn read(path: &Path, most_bytes: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > most_bytes {
        return Err(format!(
            "it has over {most_bytes} bytes, too many for a text file of this kind"
        ));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match is_malformed || text.contains('\0') {
        true => Err("it is not text in UTF-8 or UTF-16; save it as UTF-8".into()),
        false => Ok(text.into_owned()),
    }
}
