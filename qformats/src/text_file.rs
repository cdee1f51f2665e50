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
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok(),
        _ => None,
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    let text = text.filter(|text| !text.contains('\0'));
    text.ok_or_else(|| "it is not text in UTF-8 or UTF-16; save it as UTF-8".into())
}
