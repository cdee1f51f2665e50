//! Options from files, as people save them.

use qlower::{Effort, QuantizeOptions, RangeMethod};

const TEXT: &str = "# Tuned\npercentile = 99.9\nper_tensor = true\neffort = \"high\"\nkeep-float = [\"head\"]\nmin-sqnr = 30\n";

fn load(bytes: &[u8]) -> qlower::Result<QuantizeOptions> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Ok(QuantizeOptions::load(&file)?)
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let mut expected = QuantizeOptions::default();
    (expected.range, expected.per_channel) = (RangeMethod::Percentile(99.9), false);
    (expected.effort, expected.min_sqnr) = (Effort::High, Some(30.0));
    expected.keep_float.push("head".into());
    let windows = format!("\u{feff}{}", TEXT.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        TEXT.as_bytes(),
        windows.as_bytes(),
        &wide,
        expected.to_toml().as_bytes(),
    ] {
        assert_eq!(load(bytes).unwrap(), expected);
    }
    assert_eq!(load(b"").unwrap(), QuantizeOptions::default());
}

#[test]
fn an_update_changes_only_what_it_names() {
    let mut options = QuantizeOptions::from_toml(TEXT).unwrap();
    options
        .update(serde_json::json!({"observer": "minmax", "effort": null}))
        .unwrap();
    assert_eq!(
        (options.range, options.effort),
        (RangeMethod::MinMax, Effort::High)
    );
}

#[test]
fn mistakes_are_named() {
    for (bytes, words) in [
        (&b"efort = 'high'"[..], "unknown field `efort`"),
        (b"effort = 'max'", "`normal` or `high`"),
        (b"keep-float = 3", "a module path"),
        (b"observer = 'mse'\npercentile = 99", "goes only with"),
        (b"max-drop = -1", "0 to 100 points"),
        (b"min-sqnr = nan", "decibels"),
        (b"dynamic = true\nobserver = 'minmax'", "fixed ranges"),
        (b"search = false\nmax-kl = 0.1", "turned off"),
        (b"max-kl = 0", "above 0"),
        (b"effort = ", "line 1"),
        (b"\x80PK\0", "not text"),
    ] {
        let message = load(bytes).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
