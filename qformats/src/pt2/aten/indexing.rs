//! Ranges, lookups, and rearrangements that copy.

use qgraph::{Binary, DType, Dim, Op, ValueId};

use super::{Made, Table, views};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("range", "arange arange.start arange.start_step", arange),
    ("gather", "embedding", |call| {
        let operands = [call.tensor("weight")?, call.tensor("indices")?];
        call.emit(Op::Gather { axis: 0 }, &operands)
            .map(Made::Value)
    }),
    ("gather", "index_select", |call| {
        let (x, axis, index) = indexed(call)?;
        let index = call.reshape(index, vec![Dim::product(&call.shape(index))?])?;
        call.emit(Op::Gather { axis }, &[x, index]).map(Made::Value)
    }),
    ("gather", "gather", |call| {
        let (x, axis, index) = indexed(call)?;
        call.compose(|graph| graph.gather_elements(x, axis, index))
            .map(Made::Value)
    }),
    ("gather", "index.Tensor _unsafe_index.Tensor", index),
    ("gather", "flip", |call| {
        let x = call.input()?;
        let axes = call.axes("dims", call.shape(x).len()).required()?;
        call.compose(|graph| axes.into_iter().try_fold(x, |x, axis| graph.flip(x, axis)))
            .map(Made::Value)
    }),
    ("concat", "roll", roll),
    ("expand", "repeat", |call| repeat(call, "repeats")),
    ("expand", "tile", |call| repeat(call, "dims")),
    ("expand", "repeat_interleave.self_int", |call| {
        let (x, count) = (call.input()?, call.size("repeats").required()?);
        let (x, axis) = match call.axis("dim", call.shape(x).len())? {
            Some(axis) => (x, axis),
            None => (call.reshape(x, vec![Dim::product(&call.shape(x))?])?, 0),
        };
        repeat_along(call, x, axis, &count, Repeat::Elements).map(Made::Value)
    }),
];

fn indexed(call: &mut Call<'_, '_>) -> Result<(ValueId, usize, ValueId)> {
    let x = call.input()?;
    let axis = call.axis("dim", call.shape(x).len()).required()?;
    Ok((x, axis, call.tensor("index")?))
}

fn arange(call: &mut Call<'_, '_>) -> Result<Made> {
    let (start, end, step) = (call.size("start"), call.size("end"), call.int("step"));
    if let (Ok(start), Ok(Some(end)), Ok(step)) = (start, end, step) {
        let (start, step) = (start.unwrap_or(0.into()), step.unwrap_or(1));
        let span = end.sub(&start)?.mul(&Dim::number(step.signum()))?;
        let count = span.plus(-1)?.floor_div(step.saturating_abs())?.plus(1)?;
        let numbers = call.emit(Op::Range { start, count, step }, &[])?;
        return call.result(numbers);
    }
    let start = call.float("start")?.unwrap_or(0.0);
    let step = call.float("step")?.unwrap_or(1.0);
    let count = ((call.float("end").required()? - start) / step).ceil();
    let positions = call.compose(|graph| graph.range(0.into(), Dim::number(count as i64), 1))?;
    let positions = call.cast(positions, DType::F32)?;
    let (start, step) = (call.scalar(start), call.scalar(step));
    let offsets = call.binary(Binary::Mul, positions, step)?;
    let numbers = call.binary(Binary::Add, offsets, start)?;
    call.result(numbers)
}

fn index(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut x = call.input()?;
    let given = call.optional_tensors("indices")?.into_iter().enumerate();
    let (axes, indices): (Vec<usize>, Vec<ValueId>) = given
        .filter_map(|(axis, index)| Some((axis, index?)))
        .unzip();
    if indices
        .iter()
        .any(|&index| matches!(call.dtype(index), DType::Bool | DType::U8))
    {
        return Err(Error::unsupported(
            "with a mask, so that the result's size depends on the data; use `torch.where`",
        ));
    }
    let mut first = axes.first().copied().unwrap_or(0);
    // Indexed axes that are not neighbours go to the front.
    if axes.last().is_some_and(|last| last - first >= axes.len()) {
        let others = (0..call.shape(x).len()).filter(|axis| !axes.contains(axis));
        let axes = axes.iter().copied().chain(others).collect();
        (x, first) = (call.emit(Op::Permute { axes }, &[x])?, 0);
    }
    call.compose(|graph| graph.index(x, first, &indices))
        .map(Made::Value)
}

fn roll(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut x = call.input()?;
    let shape = call.shape(x);
    let mut axes = call.axes("dims", shape.len())?.unwrap_or_default();
    if axes.is_empty() {
        (x, axes) = (call.reshape(x, vec![Dim::product(&shape)?])?, vec![0]);
    }
    for (axis, shift) in axes.into_iter().zip(call.ints("shifts").required()?) {
        let length = views::length(&call.shape(x), axis)?;
        let cut = match length.as_number() {
            Some(length) => Dim::number((length - shift.rem_euclid(length.max(1))).max(0)),
            None if shift > 0 => length.plus(-shift)?,
            None => Dim::number(shift.saturating_neg()),
        };
        x = call.compose(|graph| {
            let parts = [
                graph.slice(x, axis, cut.clone(), length)?,
                graph.slice(x, axis, 0.into(), cut)?,
            ];
            graph.node(Op::Concat { axis }, &parts)
        })?;
    }
    call.reshape(x, shape).map(Made::Value)
}

fn repeat(call: &mut Call<'_, '_>, counts: &str) -> Result<Made> {
    let (x, counts) = (call.input()?, call.sizes(counts).required()?);
    let shape = call.shape(x);
    let rank = shape.len().max(counts.len());
    let mut x = call.reshape(
        x,
        [vec![Dim::number(1); rank - shape.len()], shape].concat(),
    )?;
    for (axis, count) in (rank - counts.len()..).zip(&counts) {
        x = repeat_along(call, x, axis, count, Repeat::Whole)?;
    }
    Ok(Made::Value(x))
}

/// What is repeated along an axis.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeat {
    Whole,
    Elements,
}

pub(super) fn repeat_along(
    call: &mut Call<'_, '_>,
    x: ValueId,
    axis: usize,
    count: &Dim,
    what: Repeat,
) -> Result<ValueId> {
    let mut shape = call.shape(x);
    let length = views::length(&shape, axis)?;
    shape[axis] = length.mul(count)?;
    if length.size() == Some(1) || count.size() == Some(1) {
        return call.expand(x, shape);
    }
    let (mut split, new) = (call.shape(x), axis + usize::from(what == Repeat::Elements));
    split.insert(new, Dim::number(1));
    let once = call.reshape(x, split.clone())?;
    split[new] = count.clone();
    let repeated = call.expand(once, split)?;
    call.reshape(repeated, shape)
}
