//! Markdown tables that also line up in a terminal.

use std::fmt;

use comfy_table::{CellAlignment, presets};

/// Some rows, to which columns are added from left to right.
pub struct Table<'a, R> {
    title: String,
    rows: &'a [R],
    columns: Vec<Column<'a, R>>,
}

type Column<'a, R> = (String, CellAlignment, Box<dyn Fn(&'a R) -> String + 'a>);

impl<'a, R> Table<'a, R> {
    pub fn new(title: impl ToString, rows: &'a [R]) -> Self {
        Self {
            title: title.to_string(),
            rows,
            columns: Vec::new(),
        }
    }

    pub fn text<T: ToString>(mut self, title: &str, cell: impl Fn(&'a R) -> T + 'a) -> Self {
        let cell = Box::new(move |row| cell(row).to_string());
        self.columns.push((title.into(), CellAlignment::Left, cell));
        self
    }

    /// With a dash where there is none.
    pub fn figure<T: Into<Option<f64>>>(
        mut self,
        title: &str,
        decimals: usize,
        cell: impl Fn(&'a R) -> T + 'a,
    ) -> Self {
        let cell = Box::new(move |row| match cell(row).into() {
            Some(value) => format!("{value:.decimals$}"),
            None => "-".into(),
        });
        self.columns
            .push((title.into(), CellAlignment::Right, cell));
        self
    }
}

/// A table without rows prints nothing.
impl<R> fmt::Display for Table<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(self.columns.iter().map(|(title, ..)| title));
        for row in self.rows {
            table.add_row(self.columns.iter().map(|(.., cell)| cell(row)));
        }
        for (column, &(_, alignment, _)) in table.column_iter_mut().zip(&self.columns) {
            column.set_cell_alignment(alignment);
        }
        match self.rows {
            [] => Ok(()),
            _ => writeln!(f, "\n{}\n\n{table}", self.title),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_align_left_and_figures_right() {
        let text = |rows: &[(&str, Option<f64>)]| {
            Table::new("Times", rows)
                .text("model", |row| row.0)
                .figure("ms", 1, |row| row.1)
                .to_string()
        };
        assert_eq!(text(&[]), "");
        let expected = "
Times

| model    |   ms |
|----------|------|
| resnet18 | 12.3 |
| mlp      |    - |
";
        assert_eq!(text(&[("resnet18", Some(12.345)), ("mlp", None)]), expected);
    }
}
