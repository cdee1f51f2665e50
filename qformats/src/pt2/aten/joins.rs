//! Operators that assemble a new tensor from pieces.

use qgraph::{Dim, Op, PadMode, ValueId};

use super::{Made, Table, views};
use crate::error::printable;
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("concat", "cat concat concatenate", cat),
    ("concat", "stack", stack),
    ("pad", "pad constant_pad_nd", |call| {
        pad(call, call.text("mode").unwrap_or("constant"), "pad")
    }),
    (
        "gather concat",
        "reflection_pad1d reflection_pad2d reflection_pad3d",
        |call| pad(call, "reflect", "padding"),
    ),
    (
        "gather concat",
        "replication_pad1d replication_pad2d replication_pad3d",
        |call| pad(call, "replicate", "padding"),
    ),
    ("concat", "slice_scatter", |call| {
        views::slice(call).and_then(|steps| scatter(call, &steps))
    }),
    ("concat", "select_scatter", |call| {
        views::select(call).and_then(|steps| scatter(call, &steps[..1]))
    }),
    ("permute", "channel_shuffle", channel_shuffle),
];

/// The tensors to join, promoted to the result's type.
fn pieces(call: &mut Call<'_, '_>) -> Result<Vec<ValueId>> {
    let dtype = call.result_dtype()?;
    call.tensors("tensors")?
        .into_iter()
        .map(|piece| call.cast(piece, dtype))
        .collect()
}

fn rank_of_first(call: &Call<'_, '_>, pieces: &[ValueId]) -> usize {
    pieces.first().map_or(0, |&first| call.shape(first).len())
}

fn cat(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut pieces = pieces(call)?;
    // PyTorch lets an empty vector join tensors of any rank.
    let has_place = |piece: &ValueId| call.shape(*piece) != [Dim::number(0)];
    if pieces.iter().any(has_place) {
        pieces.retain(has_place);
    }
    let axis = call.axis("dim", rank_of_first(call, &pieces))?.unwrap_or(0);
    call.emit(Op::Concat { axis }, &pieces).map(Made::Value)
}

fn stack(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut pieces = pieces(call)?;
    let axis = call
        .axis("dim", rank_of_first(call, &pieces) + 1)?
        .unwrap_or(0);
    for piece in &mut pieces {
        let mut shape = call.shape(*piece);
        shape.insert(axis.min(shape.len()), Dim::number(1));
        *piece = call.reshape(*piece, shape)?;
    }
    call.emit(Op::Concat { axis }, &pieces).map(Made::Value)
}

/// Amounts come in pairs from the last axis backwards, and a negative one crops.
fn pad(call: &mut Call<'_, '_>, mode: &str, amounts: &str) -> Result<Made> {
    let mode = match mode {
        "constant" => PadMode::Constant(call.float("value")?.unwrap_or(0.0) as f32),
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Edge,
        "circular" => PadMode::Wrap,
        _ => return Err(Error::unsupported(format!("in mode `{}`", printable(mode)))),
    };
    let x = call.input()?;
    let mut amounts = call.sizes(amounts).required()?.as_chunks().0.to_vec();
    amounts.resize(call.shape(x).len(), [0.into(), 0.into()]);
    amounts.reverse();
    call.compose(|graph| graph.pad(x, &amounts, mode))
        .map(Made::Value)
}

/// The first argument with `src` in the place of a slice, or of all of it if there is none.
fn scatter(call: &mut Call<'_, '_>, slice: &[Op]) -> Result<Made> {
    let (base, part) = (call.input()?, call.tensor("src")?);
    let part = call.cast(part, call.result_dtype()?)?;
    let [slice @ Op::Slice { axis, .. }] = slice else {
        return Ok(Made::Value(part));
    };
    let mut shape = call.shape(part);
    if shape.len() < call.shape(base).len() {
        shape.insert(shape.len().min(*axis), Dim::number(1));
    }
    let part = call.reshape(part, shape)?;
    call.memory
        .scatter(call.place, base, slice, part)
        .map(Made::Value)
}

fn channel_shuffle(call: &mut Call<'_, '_>) -> Result<Made> {
    let input = call.input()?;
    let (shape, groups) = (call.shape(input), call.int("groups").required()?);
    let each = views::length(&shape, 1)?.floor_div(groups)?;
    let grouped = call.reshape(
        input,
        vec![
            shape[0].clone(),
            Dim::number(groups),
            each,
            Dim::product(&shape[2..])?,
        ],
    )?;
    let shuffled = call.emit(
        Op::Permute {
            axes: vec![0, 2, 1, 3],
        },
        &[grouped],
    )?;
    call.reshape(shuffled, shape).map(Made::Value)
}
