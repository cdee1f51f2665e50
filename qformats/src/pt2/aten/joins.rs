//! Operators that assemble a new tensor from pieces.

use qgraph::{Dim, Op, ValueId};

use super::{Made, Table, views};
use crate::error::printable;
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("cat concat concatenate", cat),
    ("stack", stack),
    ("pad constant_pad_nd", pad),
    ("slice_scatter", |call| {
        views::slice(call).and_then(|steps| scatter(call, &steps))
    }),
    ("select_scatter", |call| {
        views::select(call).and_then(|steps| scatter(call, &steps[..1]))
    }),
    ("channel_shuffle", channel_shuffle),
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
fn pad(call: &mut Call<'_, '_>) -> Result<Made> {
    if let Some(mode) = call.text("mode").filter(|&mode| mode != "constant") {
        return Err(Error::unsupported(format!("in mode `{}`", printable(mode))));
    }
    let mut result = call.input()?;
    let shape = call.shape(result);
    let (mut before, mut after) = (vec![0; shape.len()], vec![0; shape.len()]);
    for (axis, &[front, back]) in (0..shape.len())
        .rev()
        .zip(call.ints("pad").required()?.as_chunks().0)
    {
        (before[axis], after[axis]) = (front.max(0) as usize, back.max(0) as usize);
        if front < 0 || back < 0 {
            let (start, end) = (
                Dim::number(front.min(0).saturating_neg()),
                shape[axis].plus(back.min(0))?,
            );
            result = call.emit(
                Op::Slice {
                    axis,
                    start,
                    end,
                    step: 1,
                },
                &[result],
            )?;
        }
    }
    if before.iter().chain(&after).any(|&amount| amount > 0) {
        let value = call.float("value")?.unwrap_or(0.0) as f32;
        result = call.emit(
            Op::Pad {
                before,
                after,
                value,
            },
            &[result],
        )?;
    }
    Ok(Made::Value(result))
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
