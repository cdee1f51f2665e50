//! What the translations from and to ONNX's operators in [`crate::ops`] are made with, and how one is found.

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use qgraph::{
    Binary, Clamp, Compare, Conv, ConvTranspose, Coordinates, DType, Dim, Dynamic, Node, Op,
    PadMode, Pool, Quantization, RangeRule, Reduction, Resize, Rounding, Sampling, Scope, Tensor,
    Unary, ValueId,
};

pub(crate) use super::EXACT_SOFTMAX;
pub(crate) use super::call::{Call, refuse, resolve_axes, resolve_axis, size};
pub(crate) use super::export::grids::unsigned;
pub(crate) use super::export::writer::{Export, Writer, float, int, ints, text};
pub(crate) use super::known::{exceeds, fraction};
pub(crate) use super::narrow::{self, Narrow};
pub(crate) use super::proto::Attribute;
pub(crate) use super::tensors::element;
pub(crate) use crate::compose::{Term, dims};
pub(crate) use crate::ops::{blocks, packed, quantized_fused};
pub use crate::{Error, Result};

/// A node's results, of which the last ones may be left out.
pub(crate) type Made = Result<Vec<ValueId>>;

pub(crate) type Translate = fn(&mut Call<'_, '_>) -> Made;

/// An operator's name, the names of the operators that it becomes, and its translation.
pub(crate) type Table = &'static [(&'static str, &'static str, Translate)];

/// Gives each family's module its short name, and lists their tables.
macro_rules! families {
    ($($family:ident)*) => {
        $(pub(crate) use crate::ops::$family::onnx as $family;)*
        const TABLES: &[Table] = &[$($family::TABLE,)* blocks::TABLE, packed::TABLE, quantized_fused::TABLE];
    };
}

families! {
    activations arithmetic attention conversion convolution dynamic fourier fused indexing joins logic losses
    normalization norms order pooling products quantized ranges recurrent reduce resize scatter sequences sizes
    slices tabular unary views vision windows
}

/// Writes an operator and gives its result's name, if it is of the family.
pub(crate) type Exporter = fn(&mut Writer<'_>, Export<'_>) -> Result<Option<String>>;

pub(crate) const EXPORTERS: &[Exporter] = &[
    arithmetic::export,
    conversion::export,
    convolution::export,
    dynamic::export,
    indexing::export,
    ranges::export,
    joins::export,
    logic::export,
    normalization::export,
    order::export,
    pooling::export,
    products::export,
    reduce::export,
    resize::export,
    scatter::export,
    slices::export,
    unary::export,
    views::export,
];

fn rows() -> impl Iterator<Item = (&'static str, &'static str, Translate)> {
    TABLES.iter().flat_map(|table| table.iter().copied())
}

/// Each operator that is read, with the names of those that it becomes, separated by spaces.
#[cfg(test)]
pub(crate) fn spellings() -> Vec<(&'static str, &'static str)> {
    rows().map(|(name, becomes, _)| (name, becomes)).collect()
}

pub(crate) fn find(operator: &str) -> Option<Translate> {
    static TRANSLATIONS: LazyLock<BTreeMap<&str, Translate>> = LazyLock::new(|| {
        rows()
            .map(|(name, _, translate)| (name, translate))
            .collect()
    });
    TRANSLATIONS.get(operator).copied()
}

pub(crate) fn one<E: Into<crate::Error>>(result: Result<ValueId, E>) -> Made {
    result.map(|id| vec![id]).map_err(Into::into)
}

/// Applies `op` to the first input.
pub(crate) fn apply(call: &mut Call<'_, '_>, op: Op) -> Made {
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
