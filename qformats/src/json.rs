//! JSON within the limits, including the non-finite numbers that Python writes.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use crate::{Error, Limits, Result};

pub(crate) fn parse<T: DeserializeOwned>(text: &[u8], limits: &Limits) -> Result<T> {
    serde_json::from_slice(&prepare(text, limits)?).map_err(Error::damaged)
}

/// Checks the depth, and puts quotes around a bare `Infinity`, `-Infinity` or `NaN`.
fn prepare<'a>(text: &'a [u8], limits: &Limits) -> Result<Cow<'a, [u8]>> {
    let mut quoted = Vec::new();
    let (mut at, mut copied, mut depth) = (0, 0, 0usize);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at = closing_quote(text, at),
            b'[' | b'{' => {
                depth += 1;
                limits.check_nesting(depth)?;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'-' | b'I' | b'N' => {
                let words: [&[u8]; 3] = [b"Infinity", b"-Infinity", b"NaN"];
                if let Some(word) = words.into_iter().find(|word| text[at..].starts_with(word)) {
                    quoted.extend([&text[copied..at], b"\"", word, b"\""].concat());
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 {
        return Ok(Cow::Borrowed(text));
    }
    quoted.extend_from_slice(&text[copied..]);
    Ok(Cow::Owned(quoted))
}

fn closing_quote(text: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    while at < text.len() && text[at] != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_become_strings_and_strings_stay() {
        let text = br#"[Infinity, -Infinity, NaN, -1, "a \" NaN [[["]"#;
        let limits = Limits {
            nesting: 1,
            ..Limits::default()
        };
        let value: serde_json::Value = parse(text, &limits).unwrap();
        assert_eq!(
            value,
            serde_json::json!(["Infinity", "-Infinity", "NaN", -1, "a \" NaN [[["])
        );
    }
}
