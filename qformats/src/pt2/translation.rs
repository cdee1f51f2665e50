//! What the translations of PyTorch's operators in [`crate::ops`] are made with, and how one is found.
//!
//! An operator's in-place form (`relu_`) and its copying form (`view_copy`) are found from its plain row.

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use qgraph::{
    Binary, Clamp, Codes, Compare, Conv, ConvTranspose, Coordinates, DType, Dim, Op, PadMode, Pool,
    Quantization, RangeRule, Reduction, Resize, Rounding, Sampling, Scope, Tensor, Unary, ValueId,
};

pub(crate) use super::call::{Binding, Call, Reading, Real, Required, axis};
pub(crate) use super::memory::{Memory, Place, SlotId, Step};
pub(crate) use super::problems::training_mode;
pub(crate) use super::schema::{Argument, Size, TensorMeta};
pub(crate) use crate::compose::{Formula, Formulas, Term, dims, refuse};
pub(crate) use crate::element::Element;
pub(crate) use crate::error::printable;
pub(crate) use crate::ops::{dynamic::aten as dynamic, quantized::aten as quantized, simulated};
pub(crate) use crate::torch::stored::is_row_major;
pub use crate::{Error, Result};

/// What a node gives.
pub(crate) enum Made {
    /// A new tensor.
    Value(ValueId),
    /// The first argument's elements in new memory.
    Copy,
    /// Views of the first argument: for each result, the steps that lead to it.
    Views(Vec<Vec<Op>>),
    /// One such view, of which some steps are gathers.
    Picked(Vec<Step>),
    /// What is a view in PyTorch, and can only be read here.
    Frozen(ValueId),
    Size(Dim),
    /// Several new tensors.
    Values(Vec<ValueId>),
    /// Results that are not tensors of the graph.
    Bindings(Vec<Binding>),
}

impl Made {
    /// The first argument itself.
    pub fn same() -> Self {
        Self::Views(vec![Vec::new()])
    }

    pub fn view(op: Op) -> Self {
        Self::Views(vec![vec![op]])
    }
}

pub(crate) type Translate = fn(&mut Call<'_, '_>) -> Result<Made>;

/// The main operators of ours that a row becomes, PyTorch's spellings, and their translation. Names
/// are separated by spaces, and `relu` is short for `aten.relu.default`.
pub(crate) type Table = &'static [(&'static str, &'static str, Translate)];

/// Gives each family's module its short name, and lists their tables.
macro_rules! families {
    ($($family:ident)*) => {
        $(pub(crate) use crate::ops::$family::aten as $family;)*
        const TABLES: &[Table] = &[$($family::TABLE),*];
    };
}

families! {
    activations arithmetic attention complex conversion convolution fourier indexing joins logic normalization
    norms order pooling products ranges recurrent reduce resize scatter sizes slices unary views vision windows
}

fn rows() -> impl Iterator<Item = (String, &'static str, Translate)> {
    let others = [
        ("_operator", sizes::PYTHON_TABLE),
        ("math", sizes::MATH_TABLE),
        ("torch", sizes::TORCH_TABLE),
        ("torchvision", vision::TORCHVISION_TABLE),
        ("transformers", products::TRANSFORMERS_TABLE),
        ("quantized_decomposed", dynamic::TABLE),
        ("quantized_decomposed", quantized::TABLE),
        ("aten", simulated::ATEN_TABLE),
        ("torchao", simulated::TORCHAO_TABLE),
        ("export", simulated::EXPORT_TABLE),
    ];
    let tables = TABLES.iter().map(|&table| ("aten", table)).chain(others);
    tables.flat_map(|(namespace, table)| {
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
pub(crate) struct Form {
    pub translate: Translate,
    /// The operators that it becomes.
    pub becomes: &'static str,
    pub in_place: bool,
    pub copies: bool,
}

pub(crate) fn find(operator: &str) -> Option<Form> {
    static TRANSLATIONS: LazyLock<BTreeMap<String, (&str, Translate)>> = LazyLock::new(|| {
        rows()
            .map(|(spelling, becomes, translate)| (spelling, (becomes, translate)))
            .collect()
    });
    let operator = operator.strip_suffix(".default").unwrap_or(operator);
    let name_end = operator
        .match_indices('.')
        .nth(1)
        .map_or(operator.len(), |(at, _)| at);
    let (name, overload) = operator.split_at(name_end);
    ["", "_", "_copy"].into_iter().find_map(|suffix| {
        let (becomes, translate) =
            *TRANSLATIONS.get(&format!("{}{overload}", name.strip_suffix(suffix)?))?;
        Some(Form {
            translate,
            becomes,
            in_place: suffix == "_" || name.starts_with("aten.__i"),
            copies: suffix == "_copy",
        })
    })
}

/// Applies `op` to the first argument.
pub(crate) fn apply(call: &mut Call<'_, '_>, op: Op) -> Result<Made> {
    let input = call.input()?;
    call.emit(op, &[input]).map(Made::Value)
}

/// Runs `build` on an input with `spatial` axes, lending it a batch axis if it has none.
pub(crate) fn batched(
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
        assert_eq!(form("aten.__ior__.Tensor"), Some((true, false)));
        assert_eq!(form("aten.add.out"), None);
        assert_eq!(form("mine.relu.default"), None);
    }
}
