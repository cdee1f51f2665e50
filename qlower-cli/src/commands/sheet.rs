//! Gathers a row for each sample into a `.csv` file.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use anyhow::{Result, ensure};
use qlower::data::Batch;
use qlower::qformats::write_atomically;
use qlower::{Prediction, Tensor};

use super::predictions::element;
use super::sink::{cannot_write, nameless_file};

/// Spreadsheets drop any further ones.
const MOST_COLUMNS: usize = 16_384;

pub struct Sheet<'a> {
    path: &'a Path,
    rows: csv::Writer<File>,
    has_header: bool,
    is_ascii: bool,
}

impl<'a> Sheet<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        let file = nameless_file(path).map_err(|cause| cannot_write(path)(cause.into()))?;
        Ok(Self {
            path,
            rows: csv::Writer::from_writer(file),
            has_header: false,
            is_ascii: true,
        })
    }

    /// Columns for `count` classes, of which a sample with a NaN has none.
    pub fn add_predictions(
        &mut self,
        samples: &[String],
        best: &[Vec<Prediction<'_>>],
        count: usize,
        has_names: bool,
    ) -> Result<()> {
        let titles: &[&str] = if has_names {
            &["class", "name", "probability"]
        } else {
            &["class", "probability"]
        };
        let title = |rank: usize, title: &str| {
            if rank == 1 {
                title.into()
            } else {
                format!("{title}_{rank}")
            }
        };
        self.start(
            count * titles.len(),
            (1..=count).flat_map(|rank| titles.iter().map(move |it| title(rank, it))),
        )?;
        for (sample, best) in samples.iter().zip(best) {
            let cells = |it: &Prediction<'_>| {
                [
                    Some(it.class.to_string()),
                    it.name.map(as_text),
                    Some(format!("{:?}", it.probability)),
                ]
            };
            let cells = best
                .iter()
                .flat_map(cells)
                .flatten()
                .chain(std::iter::repeat(String::new()));
            self.add_row(sample, cells.take(count * titles.len()))?;
        }
        Ok(())
    }

    /// A column for each element of a sample's outputs.
    pub fn add_values(&mut self, batch: &Batch, names: &[&str], results: &[Tensor]) -> Result<()> {
        for (name, result) in names.iter().zip(results) {
            ensure!(
                batch.has_rows(result),
                "the output {name:?} has no row for each sample, as a .csv needs; write a .npy or a .npz"
            );
        }
        let widths = Vec::from_iter(
            results
                .iter()
                .map(|result| result.len() / batch.names.len()),
        );
        let titles = names.iter().zip(&widths).flat_map(|(&name, &width)| {
            (0..width).map(move |index| {
                if width == 1 {
                    name.into()
                } else {
                    format!("{name}_{index}")
                }
            })
        });
        self.start(widths.iter().sum(), titles)?;
        for (row, sample) in batch.names.iter().enumerate() {
            let cells = results.iter().zip(&widths).flat_map(|(result, &width)| {
                (row * width..(row + 1) * width).map(move |index| element(result, index))
            });
            // It would be taken for a formula.
            self.add_row(
                sample,
                cells.map(|cell| if cell == "-inf" { as_text(&cell) } else { cell }),
            )?;
        }
        Ok(())
    }

    fn start(&mut self, columns: usize, titles: impl Iterator<Item = String>) -> Result<()> {
        if std::mem::replace(&mut self.has_header, true) {
            return Ok(());
        }
        ensure!(
            columns < MOST_COLUMNS,
            "each sample needs {columns} columns, and a spreadsheet has {MOST_COLUMNS}; write a .npy or a .npz"
        );
        self.add_row("file", titles.map(|title| as_text(&title)))
    }

    fn add_row(&mut self, sample: &str, cells: impl Iterator<Item = String>) -> Result<()> {
        let cells = [as_text(sample)].into_iter().chain(cells);
        let written = self
            .rows
            .write_record(cells.inspect(|cell| self.is_ascii &= cell.is_ascii()));
        written.map_err(|cause| cannot_write(self.path)(cause.into()))
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(write_atomically(self.path, |file| {
            self.rows.flush()?;
            let mut rows = self.rows.get_ref();
            rows.rewind()?;
            // Without this mark, Excel does not read UTF-8.
            if !self.is_ascii {
                file.write_all("\u{feff}".as_bytes())?;
            }
            io::copy(&mut rows, file).map(drop)
        })?)
    }
}

/// With an apostrophe first, if a spreadsheet would run it as a formula, or turn it into a number, a date or a truth.
fn as_text(name: &str) -> String {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    let core = name.trim().to_lowercase();
    let mut words = core
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty());
    let is_part_of_a_number = |word: &str| {
        ["e", "t", "am", "pm"].contains(&word)
            || (word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word)))
    };
    let is_number = core.contains(|c: char| c.is_ascii_digit())
        && !core.contains('_')
        && words.all(is_part_of_a_number);
    let is_formula =
        name.starts_with(['\t', '\r', '\n']) || core.starts_with(['=', '+', '-', '@', '#', '\'']);
    let name = without_inner_formulas(name);
    match is_formula || is_number || ["true", "false"].contains(&&*core) {
        true => format!("'{name}"),
        false => name,
    }
}

/// Where semicolons or tabs part the cells, quotes may not hold a name together, and a formula could start within it.
fn without_inner_formulas(name: &str) -> String {
    let (mut text, mut starts_a_cell) = (String::new(), false);
    for c in name.chars() {
        if starts_a_cell && "=+-@".contains(c) {
            text.push('\'');
        }
        starts_a_cell = ";\t\r\n".contains(c) || (starts_a_cell && "\" ".contains(c));
        text.push(c);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_spreadsheet_would_change_is_marked() {
        for name in [
            "=1+1",
            " @SUM(A1)",
            "-x",
            "+x",
            "\tx",
            "007",
            "1e5",
            "3/4",
            "12:30 PM",
            "SEPT2",
            "1-Mar",
            "50%",
            "TRUE",
            "#N/A",
            "'quoted",
        ] {
            assert_eq!(as_text(name), format!("'{name}"));
        }
        for name in [
            "cat",
            "007.jpg",
            "May",
            "T-shirt/top",
            "x.npy[3]",
            "a=b",
            "e_1",
            "猫",
        ] {
            assert_eq!(as_text(name), name);
        }
        assert_eq!(as_text("a;=1\n@b;\" +c"), "a;'=1\n'@b;\" '+c");
    }
}
