//! Translations of ONNX's operators: one table for each family. To add an operator, add a row.

mod arithmetic;
mod attention;
mod dynamic;
mod elementwise;
mod indexing;
mod layers;
mod quantized;
mod reductions;
mod resize;
mod shapes;
mod windows;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use qgraph::{Op, ValueId};

use super::call::Call;
use crate::Result;
pub(super) use dynamic::Origin;

/// A node's results, of which the last ones may be left out.
type Made = Result<Vec<ValueId>>;

pub(super) type Translate = fn(&mut Call<'_, '_>) -> Made;

/// An operator's name, the names of the operators that it becomes, and its translation.
type Table = &'static [(&'static str, &'static str, Translate)];

const FAMILIES: &[Table] = &[
    arithmetic::TABLE,
    attention::TABLE,
    dynamic::TABLE,
    elementwise::TABLE,
    indexing::TABLE,
    layers::TABLE,
    quantized::TABLE,
    reductions::TABLE,
    resize::TABLE,
    shapes::TABLE,
    windows::TABLE,
];

fn rows() -> impl Iterator<Item = (&'static str, &'static str, Translate)> {
    FAMILIES.iter().flat_map(|table| table.iter().copied())
}

/// Each operator that is read, with the names of those that it becomes, separated by spaces.
#[cfg(test)]
pub(crate) fn spellings() -> Vec<(&'static str, &'static str)> {
    rows().map(|(name, becomes, _)| (name, becomes)).collect()
}

pub(super) fn find(operator: &str) -> Option<Translate> {
    static TRANSLATIONS: LazyLock<BTreeMap<&str, Translate>> = LazyLock::new(|| {
        rows()
            .map(|(name, _, translate)| (name, translate))
            .collect()
    });
    TRANSLATIONS.get(operator).copied()
}

fn one<E: Into<crate::Error>>(result: Result<ValueId, E>) -> Made {
    result.map(|id| vec![id]).map_err(Into::into)
}

/// Applies `op` to the first input.
fn apply(call: &mut Call<'_, '_>, op: Op) -> Made {
    one(call.emit(op, &[call.input(0)?]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_operator_is_listed_twice() {
        let mut seen = std::collections::BTreeSet::new();
        for (name, _) in super::spellings() {
            assert!(seen.insert(name), "{name}");
        }
    }
}
