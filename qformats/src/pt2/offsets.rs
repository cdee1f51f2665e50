//! The exact constants that a program adds to its float64 inputs, or subtracts.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::ValueId;

use super::call::{Call, Reading, Scope};
use super::memory::{Memory, Place};
use crate::element::Element;

pub(super) fn find<'a>(scope: &Scope<'a>, memory: &mut Memory<'a>) -> BTreeMap<ValueId, Vec<f64>> {
    let inputs = BTreeSet::from_iter(memory.graph.inputs().iter().copied());
    let arguments = BTreeSet::from_iter(scope.source.inputs.iter().flat_map(|it| it.names()));
    let offsets = scope.source.nodes.iter().filter_map(|node| {
        let (operator, _) = node.operator().rsplit_once('.')?;
        let first = *node.inputs.first()?.arg.names().first()?;
        let is_shift = matches!(operator, "aten.add" | "aten.sub" | "aten.rsub");
        let is_double = scope.meta(first).ok()?.dtype.element().ok()? == Element::F64;
        if !(is_shift && is_double && arguments.contains(first)) {
            return None;
        }
        let place = Place {
            name: first,
            module: "",
        };
        let mut call = Call {
            node,
            place,
            scope,
            memory,
            reading: Reading::AsTheyAre,
        };
        let input = call.input().ok().filter(|input| inputs.contains(input))?;
        Some((input, call.numbers("other").ok()??))
    });
    offsets.collect()
}
