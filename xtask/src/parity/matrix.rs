//! The verdict: a hash for each target, backend and setting, and what went wrong where.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;

use super::listing::{Cell, Listing};
use crate::table::Table;

pub struct Matrix<'a> {
    expected: &'a Listing,
    /// The cells of each target that ran.
    ran: Vec<(String, Vec<Cell>)>,
    failures: Vec<String>,
}

impl<'a> Matrix<'a> {
    pub fn new(expected: &'a Listing) -> Self {
        Self {
            expected,
            ran: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn add(&mut self, target: &str, cells: Result<Vec<Cell>>) {
        match cells {
            Ok(cells) => self.ran.push((target.into(), cells)),
            Err(error) => self.failures.push(format!("{target} failed: {error:#}")),
        }
    }

    fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.ran.iter().flat_map(|(_, cells)| cells)
    }

    pub fn agrees(&self) -> bool {
        self.failures.is_empty() && self.cells().all(|cell| cell.listing == *self.expected)
    }

    pub fn only_the_list_differs(&self) -> bool {
        let digests = BTreeSet::from_iter(self.cells().map(|cell| cell.listing.digest()));
        self.failures.is_empty() && digests.len() == 1 && !self.agrees()
    }

    fn table(&self) -> String {
        let (mut settings, mut rows) = (Vec::new(), Vec::new());
        for (target, cells) in &self.ran {
            for cell in cells {
                if !settings.contains(&&cell.setting) {
                    settings.push(&cell.setting);
                }
                if !rows.contains(&(target, &cell.backend, cells)) {
                    rows.push((target, &cell.backend, cells));
                }
            }
        }
        let (count, digest) = (self.expected.len(), &self.expected.digest());
        let title = format!("Expected: {digest}, the hash of {count} hashes");
        let mut table = Table::new(title, &rows)
            .text("target", |row| row.0)
            .text("backend", |row| row.1);
        for setting in settings {
            table = table.text(setting, move |&(_, backend, cells)| {
                let is_wanted = |cell: &&Cell| cell.backend == *backend && cell.setting == *setting;
                match cells.iter().find(is_wanted) {
                    Some(cell) if cell.listing == *self.expected => digest.clone(),
                    Some(cell) => format!("NOT: {}", cell.listing.digest()),
                    None => String::new(),
                }
            });
        }
        table.to_string()
    }
}

impl fmt::Display for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.table())?;
        let mut told = BTreeSet::new();
        for (target, cells) in &self.ran {
            for Cell {
                backend,
                setting,
                listing,
            } in cells
            {
                if let Some(difference) = listing.first_difference(self.expected)
                    && told.insert(listing.digest())
                {
                    writeln!(f, "{target}, {backend}, {setting}: first, {difference}")?;
                }
            }
        }
        self.failures
            .iter()
            .try_for_each(|failure| writeln!(f, "{failure}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_cell_or_one_target_that_cannot_run_fails_it() {
        let expected = Listing::parse(["1 net/float/layer conv"].into_iter()).unwrap();
        let cells =
            |hash| Cell::parse_all(&format!("== neon, 1 thread\n{hash} net/float/layer conv\n"));
        let with = |second| {
            let mut matrix = Matrix::new(&expected);
            matrix.add("native", cells(1));
            matrix.add("arm", second);
            (matrix.agrees(), matrix.to_string())
        };
        assert!(with(cells(1)).0);
        let (agrees, text) = with(cells(2));
        assert!(!agrees && text.contains("arm, neon, 1 thread: first, net/float/layer conv is"));
        let (agrees, text) = with(Err(anyhow::anyhow!("no emulator")));
        assert!(!agrees && text.contains("arm failed: no emulator"));
    }
}
