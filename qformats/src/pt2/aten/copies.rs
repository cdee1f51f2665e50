//! Copies, conversions and filled tensors. What matters here is which of them share memory.

use qgraph::{Dim, Op, ValueId};

use super::{Made, Table, apply};
use crate::element::Element;
use crate::pt2::call::{Call, Required};
use crate::pt2::schema::TensorMeta;
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("identity", "alias detach", |_| Ok(Made::same())),
    ("identity", "clone lift_fresh lift_fresh_copy", |_| {
        Ok(Made::Copy)
    }),
    ("cast", "_to_copy", |call| convert(call, true)),
    (
        "cast",
        "contiguous type_as to.dtype to.device to.dtype_layout to.other",
        |call| convert(call, call.flag("copy")? == Some(true)),
    ),
    ("identity", "as_strided", as_strided),
    ("expand", "copy", |call| overwrite(call, "src")),
    ("expand", "zeros zeros_like new_zeros zero", |call| {
        counted(call, 0)
    }),
    // Uninitialized memory may hold anything, and zeros are the same everywhere.
    (
        "expand",
        "empty.memory_format empty_like new_empty empty_strided empty_permuted",
        |call| counted(call, 0),
    ),
    ("expand", "ones ones_like new_ones", |call| counted(call, 1)),
    ("expand", "full full_like new_full", |call| {
        filled_with(call, "fill_value")
    }),
    ("expand", "fill.Scalar", |call| filled_with(call, "value")),
    ("expand", "fill.Tensor", |call| overwrite(call, "value")),
    ("expand", "scalar_tensor", |call| filled_with(call, "s")),
];

fn convert(call: &mut Call<'_, '_>, always_copies: bool) -> Result<Made> {
    let (from, to) = call.recorded()?;
    let (source, target) = (from.dtype.element()?, to.dtype.element()?);
    // These are held in wider types, which would not wrap as they do.
    if source != target
        && matches!(
            target,
            Element::I16 | Element::U16 | Element::U32 | Element::U64
        )
    {
        return Err(Error::unsupported(format!("to {}", target.name())));
    }
    if source.dtype() != target.dtype() {
        apply(call, Op::Cast { to: target.dtype() })
    } else if always_copies || source != target || !same_layout(from, to) {
        Ok(Made::Copy)
    } else {
        Ok(Made::same())
    }
}

/// Whether two tensors have their elements in the same places. An axis of length 1 has no stride.
fn same_layout(a: &TensorMeta, b: &TensorMeta) -> bool {
    let layout = |meta: &TensorMeta| {
        let (shape, strides) = meta.example()?;
        let axes: Vec<_> = shape
            .into_iter()
            .zip(strides)
            .filter(|&(length, _)| length != 1)
            .collect();
        Some(axes)
    };
    layout(a).is_some_and(|a| Some(a) == layout(b))
}

/// Pooling to 1x1 is decomposed with one that only relabels a channels-last result.
fn as_strided(call: &mut Call<'_, '_>) -> Result<Made> {
    let (from, to) = call.recorded()?;
    let keeps_offset = from.storage_offset.example() == to.storage_offset.example();
    if keeps_offset
        && same_layout(from, to)
        && call.sizes("size").required()? == call.input_shape()?
    {
        return Ok(Made::same());
    }
    Err(Error::unsupported("where it moves elements"))
}

/// The argument `source`, with the type and shape of the first.
fn overwrite(call: &mut Call<'_, '_>, source: &str) -> Result<Made> {
    let (shape, source) = (call.input_shape()?, call.tensor(source)?);
    let source = call.cast(source, call.result_dtype()?)?;
    call.expand(source, shape).map(Made::Value)
}

fn counted(call: &mut Call<'_, '_>, number: usize) -> Result<Made> {
    let element = call.size_as(&number.into(), call.result_dtype()?)?;
    filled(call, element)
}

fn filled_with(call: &mut Call<'_, '_>, name: &str) -> Result<Made> {
    let element = call.operand_as(name, call.result_dtype()?)?;
    filled(call, element)
}

fn filled(call: &mut Call<'_, '_>, element: ValueId) -> Result<Made> {
    let shape: Vec<Dim> = match call.sizes("size")? {
        Some(shape) => shape,
        None if call.argument("self").is_some() => call.input_shape()?,
        None => Vec::new(),
    };
    call.expand(element, shape).map(Made::Value)
}
