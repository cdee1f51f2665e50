//! Numbers, names and tables as people read them.

#![allow(
    missing_docs,
    reason = "shared with the command, and no part of the API"
)]

mod float_layers;

use std::fmt::Display;

use comfy_table::{CellAlignment, ColumnConstraint, Table, Width, presets};

#[cfg(feature = "quantize")]
pub(crate) use float_layers::by_reason;
pub use float_layers::float_layers;

/// A name from a user's file, with nothing left in it that a terminal would obey.
pub fn plain(name: &str) -> String {
    let reorders_text = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut text = String::with_capacity(name.len());
    for c in name.chars() {
        if c.is_control() || reorders_text(c) {
            text.extend(c.escape_default());
        } else {
            text.push(c);
        }
    }
    text
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn shape(sizes: &[impl Display]) -> String {
    let sizes: Vec<_> = sizes.iter().map(ToString::to_string).collect();
    format!("[{}]", sizes.join(", "))
}

fn scaled(value: u64, unit: &str) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.iter().find(|(size, _)| value as f64 >= *size) {
        Some((size, prefix)) => format!("{:.2} {prefix}{unit}", value as f64 / size),
        None => format!("{value} {unit}").trim_end().to_owned(),
    }
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes, "B")
}

pub fn amount(amount: u64) -> String {
    scaled(amount, "")
}

/// `3.90x smaller`, with the second word for a ratio below 1.
pub fn ratio(ratio: f64, [above_one, below_one]: [&str; 2]) -> String {
    match ratio >= 1.0 {
        true => format!("{ratio:.2}x {above_one}"),
        false => format!("{:.2}x {below_one}", 1.0 / ratio),
    }
}

/// Only all is 100%, and only none is 0%.
pub fn percent(share: f64) -> String {
    if share <= 0.0 || share >= 1.0 {
        format!("{:.0}%", share * 100.0)
    } else {
        format!("{:.1}%", (share * 100.0).clamp(0.1, 99.9))
    }
}

/// Lines up rows whose first `left` columns are text, and whose others are numbers.
pub fn table(left: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    let escape = |row: Vec<String>| Vec::from_iter(row.iter().map(|cell| plain(cell)));
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(escape));
    let columns = table.column_count();
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if column.index >= left {
            column.set_cell_alignment(CellAlignment::Right);
        } else if column.index + 1 < columns {
            // One very long name must not push every row off the screen.
            column.set_constraint(ColumnConstraint::UpperBoundary(Width::Fixed(120)));
        }
    }
    let lines = table.lines();
    lines.map(|line| format!("{}\n", line.trim_end())).collect()
}

/// A row of a [`table`] from anything that can be displayed.
#[doc(hidden)]
#[macro_export]
macro_rules! __table_row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub use __table_row as row;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_never_rounded_to_all_or_none() {
        let shares = [0.0, 1e-9, 0.5, 0.99999, 1.0].map(percent);
        assert_eq!(shares, ["0%", "0.1%", "50.0%", "99.9%", "100%"]);
    }

    #[test]
    fn a_table_keeps_names_as_text() {
        let rows = [row!["a\x1b[2J\n", 5], row!["é", bytes(11_700_000)]];
        let expected = "a\\u{1b}[2J\\n         5\né             11.70 MB\n";
        assert_eq!(table(1, rows), expected);
    }
}
