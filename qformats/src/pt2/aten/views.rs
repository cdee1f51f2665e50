//! Operators that give another view of the same elements.

use qgraph::{Dim, Op};

use super::{Made, Table, apply};
use crate::pt2::call::{Call, Required};
use crate::torch::stored::is_row_major;
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("reshape", "view _unsafe_view", |call| {
        reshape(call, call.sizes("size").required()?)
    }),
    ("reshape", "reshape", |call| {
        reshape(call, call.sizes("shape").required()?)
    }),
    ("reshape", "view_as reshape_as", |call| {
        shape_of_other(call).and_then(|shape| reshape(call, shape))
    }),
    ("reshape", "flatten.using_ints ravel", flatten),
    ("reshape", "unflatten.int", unflatten),
    ("reshape", "squeeze squeeze.dim squeeze.dims", squeeze),
    ("reshape", "unsqueeze", unsqueeze),
    ("permute", "permute", |call| {
        reorder(call, |call, rank| call.axes("dims", rank).required())
    }),
    ("permute", "t numpy_T", |call| {
        reorder(call, |_, rank| Ok((0..rank).rev().collect()))
    }),
    ("permute", "mT", |call| {
        reorder(call, |_, rank| {
            Ok(swapped(rank, rank.saturating_sub(2), rank - 1))
        })
    }),
    ("permute", "transpose.int swapdims", |call| {
        swap(call, "dim0", "dim1")
    }),
    ("permute", "swapaxes", |call| swap(call, "axis0", "axis1")),
    (
        "permute",
        "movedim.int movedim.intlist moveaxis.int moveaxis.intlist",
        |call| reorder(call, moved),
    ),
    ("expand", "expand broadcast_to", |call| {
        expand(call, call.sizes("size").required()?)
    }),
    ("expand", "expand_as", |call| {
        shape_of_other(call).and_then(|shape| expand(call, shape))
    }),
    ("slice", "slice.Tensor", |call| {
        slice(call).map(|steps| Made::Views(vec![steps]))
    }),
    ("slice", "select.int", |call| {
        select(call).map(|steps| Made::Views(vec![steps]))
    }),
    ("slice", "narrow", narrow),
    ("slice", "split_with_sizes", |call| {
        split(call, |call, _| call.sizes("split_sizes").required())
    }),
    ("slice", "split.sizes", |call| {
        split(call, |call, _| call.sizes("split_size").required())
    }),
    ("slice", "split.Tensor", |call| {
        split(call, |call, total| {
            equal_parts(call, total, &call.size("split_size").required()?)
        })
    }),
    ("slice", "chunk", |call| split(call, chunks)),
    ("slice", "unbind.int", unbind),
];

pub(super) fn length(shape: &[Dim], axis: usize) -> Result<Dim> {
    shape
        .get(axis)
        .cloned()
        .ok_or_else(|| Error::damaged("a scalar has no axis"))
}

fn shape_of_other(call: &mut Call<'_, '_>) -> Result<Vec<Dim>> {
    call.tensor("other").map(|other| call.shape(other))
}

/// Replaces a -1 in `shape` by what makes it hold `total` elements.
fn resolve(mut shape: Vec<Dim>, total: &Dim) -> Result<Vec<Dim>> {
    if let Some(open) = shape.iter().position(|size| size.as_number() == Some(-1)) {
        shape[open] = Dim::number(1);
        shape[open] = super::sizes::divide(total, &Dim::product(&shape)?)?;
    }
    Ok(shape)
}

fn reshape(call: &mut Call<'_, '_>, shape: Vec<Dim>) -> Result<Made> {
    let before = call.input_shape()?;
    let shape = resolve(shape, &Dim::product(&before)?)?;
    if shape == before {
        return Ok(Made::same());
    }
    // A view of a tensor that is not row-major never is so itself, whereas a copy always is.
    let (from, to) = call.recorded()?;
    let [from, to] = [from, to].map(|meta| {
        meta.example()
            .map(|(shape, strides)| is_row_major(&shape, &strides))
    });
    if (from, to) == (Some(false), Some(true)) {
        return apply(call, Op::Reshape { shape });
    }
    Ok(Made::view(Op::Reshape { shape }))
}

fn flatten(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut shape = call.input_shape()?;
    if shape.is_empty() {
        shape.push(Dim::number(1));
    }
    let first = call.axis("start_dim", shape.len())?.unwrap_or(0);
    let last = call
        .axis("end_dim", shape.len())?
        .unwrap_or(shape.len() - 1)
        .max(first);
    let merged = Dim::product(&shape[first..=last])?;
    shape.splice(first..=last, [merged]);
    reshape(call, shape)
}

fn unflatten(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut shape = call.input_shape()?;
    let axis = call.axis("dim", shape.len()).required()?;
    let parts = resolve(call.sizes("sizes").required()?, &length(&shape, axis)?)?;
    shape.splice(axis..=axis, parts);
    reshape(call, shape)
}

fn squeeze(call: &mut Call<'_, '_>) -> Result<Made> {
    let shape = call.input_shape()?;
    let axes = call.axes("dim", shape.len())?;
    let goes = |axis: &usize, size: &Dim| {
        size.size() == Some(1) && axes.as_ref().is_none_or(|axes| axes.contains(axis))
    };
    reshape(
        call,
        shape
            .into_iter()
            .enumerate()
            .filter(|(axis, size)| !goes(axis, size))
            .map(|(_, size)| size)
            .collect(),
    )
}

fn unsqueeze(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut shape = call.input_shape()?;
    shape.insert(
        call.axis("dim", shape.len() + 1).required()?,
        Dim::number(1),
    );
    reshape(call, shape)
}

/// Permutes by the order that `order` gives for the input's rank, which is at least 2.
fn reorder(
    call: &mut Call<'_, '_>,
    order: impl FnOnce(&Call<'_, '_>, usize) -> Result<Vec<usize>>,
) -> Result<Made> {
    let rank = call.input_shape()?.len();
    if rank < 2 {
        return Ok(Made::same());
    }
    Ok(Made::view(Op::Permute {
        axes: order(call, rank)?,
    }))
}

fn swapped(rank: usize, a: usize, b: usize) -> Vec<usize> {
    let mut axes: Vec<usize> = (0..rank).collect();
    axes.swap(a, b);
    axes
}

fn swap(call: &mut Call<'_, '_>, a: &str, b: &str) -> Result<Made> {
    reorder(call, |call, rank| {
        Ok(swapped(
            rank,
            call.axis(a, rank).required()?,
            call.axis(b, rank).required()?,
        ))
    })
}

fn moved(call: &Call<'_, '_>, rank: usize) -> Result<Vec<usize>> {
    let sources = call.axes("source", rank).required()?;
    let destinations = call.axes("destination", rank).required()?;
    let mut others = (0..rank).filter(|axis| !sources.contains(axis));
    let source_of = |axis| {
        destinations
            .iter()
            .zip(&sources)
            .find(|&(&to, _)| to == axis)
            .map(|(_, &from)| from)
    };
    Ok((0..rank)
        .filter_map(|axis| source_of(axis).or_else(|| others.next()))
        .collect())
}

fn expand(call: &mut Call<'_, '_>, mut shape: Vec<Dim>) -> Result<Made> {
    let before = call.input_shape()?;
    for (size, old) in shape.iter_mut().rev().zip(before.iter().rev()) {
        if size.as_number() == Some(-1) {
            size.clone_from(old);
        }
    }
    Ok(if shape == before {
        Made::same()
    } else {
        Made::view(Op::Expand { shape })
    })
}

/// The input's shape, the axis that `dim` names, and its length.
fn along(call: &mut Call<'_, '_>) -> Result<(Vec<Dim>, usize, Dim)> {
    let shape = call.input_shape()?;
    let axis = call.axis("dim", shape.len())?.unwrap_or(0);
    let total = length(&shape, axis)?;
    Ok((shape, axis, total))
}

/// Counts a negative index from the end. Sizes are positive, so `-size` is known to be negative.
fn from_front(index: Dim, total: &Dim) -> Result<Dim> {
    const LARGE: i64 = 1 << 10;
    let sample = index.substitute(&|_| Some(Dim::number(LARGE)))?;
    Ok(if sample.as_number().is_some_and(|number| number < 0) {
        index.add(total)?
    } else {
        index
    })
}

/// A slice's bound, brought within `0..=total` as far as the sizes are known.
fn bound(call: &mut Call<'_, '_>, index: Dim, axis: usize, total: &Dim) -> Result<Dim> {
    // An open end is written as the largest integer.
    const OPEN: i64 = 1 << 62;
    let recorded = call.recorded().ok().filter(|_| total.as_number().is_none());
    let example = recorded.and_then(|(input, _)| input.sizes.get(axis)?.example());
    Ok(match (index.as_number(), example) {
        (Some(OPEN..), _) => total.clone(),
        (Some(number), _) if number <= -OPEN => Dim::number(0),
        (Some(number @ 1..), Some(example)) => call.memory.slices.reach(total, example, number)?,
        (Some(number @ ..=-1), Some(example)) => {
            total.sub(&call.memory.slices.reach(total, example, -number)?)?
        }
        _ => {
            let index = from_front(index, total)?;
            let is_negative = |size: &Dim| size.as_number().is_some_and(|number| number < 0);
            if is_negative(&index) {
                Dim::number(0)
            } else if is_negative(&total.sub(&index)?) {
                total.clone()
            } else {
                index
            }
        }
    })
}

pub(super) fn slice(call: &mut Call<'_, '_>) -> Result<Vec<Op>> {
    let (_, axis, total) = along(call)?;
    let start = call.size("start")?.unwrap_or(Dim::number(0));
    let end = call.size("end")?.unwrap_or(total.clone());
    let start = bound(call, start, axis, &total)?;
    let mut end = bound(call, end, axis, &total)?;
    if end.sub(&start)?.as_number().is_some_and(|span| span < 0) {
        end = start.clone();
    }
    let step = call.count("step")?.unwrap_or(1);
    let is_whole = start.size() == Some(0) && end == total && step == 1;
    Ok(if is_whole {
        Vec::new()
    } else {
        vec![Op::Slice {
            axis,
            start,
            end,
            step,
        }]
    })
}

pub(super) fn select(call: &mut Call<'_, '_>) -> Result<Vec<Op>> {
    let (shape, axis, total) = along(call)?;
    pick(
        shape,
        axis,
        from_front(call.size("index").required()?, &total)?,
    )
}

fn pick(mut shape: Vec<Dim>, axis: usize, index: Dim) -> Result<Vec<Op>> {
    shape.remove(axis);
    Ok(vec![
        Op::Slice {
            axis,
            end: index.plus(1)?,
            start: index,
            step: 1,
        },
        Op::Reshape { shape },
    ])
}

fn narrow(call: &mut Call<'_, '_>) -> Result<Made> {
    let (_, axis, total) = along(call)?;
    let start = from_front(call.size("start").required()?, &total)?;
    let end = start.add(&call.size("length").required()?)?;
    Ok(Made::view(Op::Slice {
        axis,
        start,
        end,
        step: 1,
    }))
}

/// The number of results, which export has fixed even where the axis is dynamic.
fn result_count(call: &Call<'_, '_>) -> usize {
    call.node
        .outputs
        .iter()
        .map(|output| output.names().len())
        .sum()
}

fn split(
    call: &mut Call<'_, '_>,
    lengths: fn(&Call<'_, '_>, &Dim) -> Result<Vec<Dim>>,
) -> Result<Made> {
    let (_, axis, total) = along(call)?;
    let mut end = Dim::number(0);
    let mut views = Vec::new();
    for length in lengths(call, &total)? {
        let start = end.clone();
        end = start.add(&length)?;
        views.push(vec![Op::Slice {
            axis,
            start,
            end: end.clone(),
            step: 1,
        }]);
    }
    Ok(Made::Views(views))
}

/// Parts of one length, of which the last takes what is left.
fn equal_parts(call: &Call<'_, '_>, total: &Dim, length: &Dim) -> Result<Vec<Dim>> {
    let mut lengths = vec![length.clone(); result_count(call).saturating_sub(1)];
    lengths.push(total.sub(&length.mul(&lengths.len().into())?)?);
    Ok(lengths)
}

fn chunks(call: &Call<'_, '_>, total: &Dim) -> Result<Vec<Dim>> {
    let count = call.int("chunks").required()?;
    equal_parts(call, total, &total.plus(-1)?.floor_div(count)?.plus(1)?)
}

fn unbind(call: &mut Call<'_, '_>) -> Result<Made> {
    let (shape, axis, _) = along(call)?;
    (0..result_count(call))
        .map(|index| pick(shape.clone(), axis, index.into()))
        .collect::<Result<_>>()
        .map(Made::Views)
}
