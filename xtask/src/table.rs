//! Markdown tables that also line up in a terminal.

use std::fmt;

use comfy_table::{CellAlignment, presets};

pub struct Table {
    title: String,
    cells: comfy_table::Table,
}

impl Table {
    pub fn new(title: &str, names: &[&str], figures: &[&str]) -> Self {
        let (title, mut cells) = (title.to_owned(), comfy_table::Table::new());
        cells.load_style(presets::ASCII_MARKDOWN);
        cells.set_header(names.iter().chain(figures));
        for column in cells.column_iter_mut().skip(names.len()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        Self { title, cells }
    }

    pub fn push(&mut self, row: Vec<String>) {
        assert_eq!(row.len(), self.cells.column_count());
        self.cells.add_row(row);
    }
}

/// A table without rows prints nothing.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cells.is_empty() {
            true => Ok(()),
            false => writeln!(f, "\n{}\n\n{}", self.title, self.cells),
        }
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
|----------|------|
| resnet18 | 12.3 |
| mlp      |    - |
";
        assert_eq!(table.to_string(), expected);
    }
}
