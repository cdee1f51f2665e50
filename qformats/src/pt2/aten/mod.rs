//! Translations of PyTorch's operators: one table for each family.
//!
//! To add an operator, add a row to its family's table. Its in-place form (`relu_`) and its copying
//! form (`view_copy`) are found from that row.

mod arithmetic;
mod attention;
mod copies;
pub(super) mod dynamic;
mod einsum;
mod elementwise;
mod indexing;
mod joins;
mod layers;
mod logic;
mod normalization;
mod pooling;
mod quantized;
mod reductions;
mod resampling;
mod sizes;
mod views;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use qgraph::{Dim, Op, ValueId};

use super::call::{Binding, Call};
use crate::Result;

/// What a node gives.
pub(super) enum Made {
    /// A new tensor.
    Value(ValueId),
    /// The first argument's elements in new memory.
    Copy,
    /// Views of the first argument: for each result, the steps that lead to it.
    Views(Vec<Vec<Op>>),
    Size(Dim),
    /// Several new tensors.
    Values(Vec<ValueId>),
    /// Results that are not tensors of the graph.
    Bindings(Vec<Binding>),
}

impl Made {
    /// The first argument itself.
    fn same() -> Self {
        Self::Views(vec![Vec::new()])
    }

    fn view(op: Op) -> Self {
        Self::Views(vec![vec![op]])
    }
}

type Translate = fn(&mut Call<'_, '_>) -> Result<Made>;

/// The main operators of ours that a row becomes, PyTorch's spellings, and their translation. Names
/// are separated by spaces, and `relu` is short for `aten.relu.default`.
type Table = &'static [(&'static str, &'static str, Translate)];

const FAMILIES: &[(&str, Table)] = &[
    ("aten", arithmetic::TABLE),
    ("aten", attention::TABLE),
    ("aten", einsum::TABLE),
    ("aten", indexing::TABLE),
    ("aten", logic::TABLE),
    ("aten", normalization::TABLE),
    ("aten", reductions::TABLE),
    ("aten", resampling::TABLE),
    ("aten", copies::TABLE),
    ("aten", elementwise::TABLE),
    ("aten", joins::TABLE),
    ("aten", layers::TABLE),
    ("aten", pooling::TABLE),
    ("aten", sizes::TABLE),
    ("aten", views::TABLE),
    ("_operator", sizes::PYTHON_TABLE),
    ("quantized_decomposed", dynamic::TABLE),
    ("quantized_decomposed", quantized::TABLE),
];

fn rows() -> impl Iterator<Item = (String, &'static str, Translate)> {
    FAMILIES.iter().flat_map(|&(namespace, table)| {
        table
            .iter()
            .flat_map(move |&(becomes, spellings, translate)| {
                spellings
                    .split_whitespace()
                    .map(move |spelling| (format!("{namespace}.{spelling}"), becomes, translate))
            })
    })
}

/// Each spelling, and the operators that it becomes.
#[cfg(all(test, feature = "onnx"))]
pub(crate) fn spellings() -> Vec<(String, &'static str)> {
    rows()
        .map(|(spelling, becomes, _)| (spelling, becomes))
        .collect()
}

/// A translation, and the form in which a node uses it.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub translate: Translate,
    pub in_place: bool,
    pub copies: bool,
}

pub(super) fn find(operator: &str) -> Option<Form> {
    static TRANSLATIONS: LazyLock<BTreeMap<String, Translate>> = LazyLock::new(|| {
        rows()
            .map(|(spelling, _, translate)| (spelling, translate))
            .collect()
    });
    let operator = operator.strip_suffix(".default").unwrap_or(operator);
    let name_end = operator
        .match_indices('.')
        .nth(1)
        .map_or(operator.len(), |(at, _)| at);
    let (name, overload) = operator.split_at(name_end);
    ["", "_", "_copy"].into_iter().find_map(|suffix| {
        let translate = *TRANSLATIONS.get(&format!("{}{overload}", name.strip_suffix(suffix)?))?;
        Some(Form {
            translate,
            in_place: suffix == "_",
            copies: suffix == "_copy",
        })
    })
}

/// Applies `op` to the first argument.
fn apply(call: &mut Call<'_, '_>, op: Op) -> Result<Made> {
    let input = call.input()?;
    call.emit(op, &[input]).map(Made::Value)
}

/// Runs `build` on an input with `spatial` axes, lending it a batch axis if it has none.
fn batched(
    call: &mut Call<'_, '_>,
    spatial: usize,
    build: impl FnOnce(&mut Call<'_, '_>, ValueId) -> Result<ValueId>,
) -> Result<Made> {
    let input = call.input()?;
    let shape = call.shape(input);
    if shape.len() != spatial + 1 {
        return build(call, input).map(Made::Value);
    }
    let input = call.reshape(input, [vec![Dim::number(1)], shape].concat())?;
    let result = build(call, input)?;
    call.reshape(result, call.shape(result).split_off(1))
        .map(Made::Value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_is_listed_twice() {
        let mut seen = std::collections::BTreeSet::new();
        for (spelling, ..) in rows() {
            assert!(seen.insert(spelling.clone()), "{spelling}");
        }
    }

    #[test]
    fn forms_are_found_from_the_plain_row() {
        let form = |operator| find(operator).map(|form| (form.in_place, form.copies));
        assert_eq!(form("aten.add.Tensor"), Some((false, false)));
        assert_eq!(form("aten.add_.Tensor"), Some((true, false)));
        assert_eq!(form("aten.view_copy.default"), Some((false, true)));
        assert_eq!(form("aten._to_copy.default"), Some((false, false)));
        assert_eq!(form("aten.view.dtype"), None);
        assert_eq!(form("mine.relu.default"), None);
    }
}
