//! Markdown tables that also line up in a terminal.

use std::fmt;

pub struct Table {
    title: String,
    /// How many columns, from the left, hold names. The others hold figures, and align right.
    name_columns: usize,
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, names: &[&str], figures: &[&str]) -> Self {
        Self {
            title: title.to_owned(),
            name_columns: names.len(),
            header: names
                .iter()
                .chain(figures)
                .map(|&cell| cell.to_owned())
                .collect(),
            rows: Vec::new(),
        }
    }

    pub fn push(&mut self, row: Vec<String>) {
        assert_eq!(row.len(), self.header.len());
        self.rows.push(row);
    }
}

/// A table without rows prints nothing.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let widths: Vec<usize> = (0..self.header.len())
            .map(|column| {
                let rows = self.rows.iter().chain([&self.header]);
                rows.map(|row| row[column].chars().count())
                    .fold(3, usize::max)
            })
            .collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        writeln!(f, "\n{}\n", self.title)?;
        for row in [&self.header, &rule].into_iter().chain(&self.rows) {
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                if column < self.name_columns {
                    write!(f, "| {cell:<width$} ")?;
                } else {
                    write!(f, "| {cell:>width$} ")?;
                }
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// A figure, or a dash where there is none.
pub fn figure(value: impl Into<Option<f64>>, decimals: usize) -> String {
    value
        .into()
        .map_or("-".to_owned(), |value| format!("{value:.decimals$}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_align_left_and_figures_right() {
        let mut table = Table::new("Times", &["model"], &["ms"]);
        assert_eq!(table.to_string(), "");
        table.push(vec!["resnet18".into(), figure(12.345, 1)]);
        table.push(vec!["mlp".into(), figure(None, 1)]);
        let expected = "
Times

| model    |   ms |
| -------- | ---- |
| resnet18 | 12.3 |
| mlp      |    - |
";
        assert_eq!(table.to_string(), expected);
    }
}
