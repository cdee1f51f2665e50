//! Lists of hashes: the committed one, and those that the program prints.

use std::fmt;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh64::xxh64;

/// Items and their hashes, each cause ahead of its effects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing(Vec<(String, u64)>);

/// What one backend gave with one setting.
#[derive(PartialEq)]
pub struct Cell {
    pub backend: String,
    pub setting: String,
    pub listing: Listing,
}

impl Cell {
    /// Gives at least one.
    pub fn parse_all(printed: &str) -> Result<Vec<Self>> {
        let cells = printed
            .strip_prefix("== ")
            .context("it printed no hashes")?;
        let parse = |cell: &str| {
            let mut lines = cell.lines();
            let heading = lines.next().and_then(|line| line.split_once(", "));
            let (backend, setting) = heading.context("a heading is incomplete")?;
            Ok(Self {
                backend: backend.into(),
                setting: setting.into(),
                listing: Listing::parse(lines)?,
            })
        };
        cells.split("\n== ").map(parse).collect()
    }
}

impl Listing {
    pub fn parse<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Self> {
        let parse = |line: &str| {
            let (hash, item) = line.split_once(' ')?;
            Some((item.to_owned(), u64::from_str_radix(hash, 16).ok()?))
        };
        let items = lines
            .map(|line| parse(line).with_context(|| format!("{line:?} is not a hash and a name")));
        let items = items.collect::<Result<Vec<_>>>()?;
        ensure!(!items.is_empty(), "the list of hashes is empty");
        Ok(Self(items))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// One short hash for all of it.
    pub fn digest(&self) -> String {
        format!("{:08x}", xxh64(self.to_string().as_bytes(), 0) >> 32)
    }

    pub fn first_difference(&self, expected: &Self) -> Option<String> {
        let position =
            (0..self.len().max(expected.len())).find(|&at| self.0.get(at) != expected.0.get(at))?;
        Some(match (self.0.get(position), expected.0.get(position)) {
            (Some((item, hash)), Some((listed, listed_hash))) if item == listed => {
                format!("{item} is {hash:016x}, not {listed_hash:016x}")
            }
            (found, listed) => {
                let [found, listed] =
                    [found, listed].map(|entry| entry.map_or("the end", |entry| &entry.0));
                format!("{found} comes in place of {listed}")
            }
        })
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut items = self.0.iter();
        items.try_for_each(|(item, hash)| writeln!(f, "{hash:016x} {item}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_changed_missing_or_extra_item_is_named() {
        let listing = |text: &str| Listing::parse(text.lines()).unwrap();
        let difference = |text| listing(text).first_difference(&listing("1 layer a\n2 layer b\n"));
        assert_eq!(difference("1 layer a\r\n2 layer b\r\n"), None);
        for (text, expected) in [
            (
                "3 layer a\n4 layer b",
                "layer a is 0000000000000003, not 0000000000000001",
            ),
            ("1 layer a", "the end comes in place of layer b"),
            (
                "1 layer a\n2 layer b\n2 layer c",
                "layer c comes in place of the end",
            ),
        ] {
            assert_eq!(difference(text).unwrap(), expected);
        }
    }

    #[test]
    fn a_program_that_prints_no_hashes_does_not_pass() {
        for printed in [
            "",
            "== avx2, 1 thread\n",
            "== avx2\n1 a\n",
            "== avx2, 1 thread\noops\n",
        ] {
            assert!(Cell::parse_all(printed).is_err(), "{printed:?}");
        }
    }
}
