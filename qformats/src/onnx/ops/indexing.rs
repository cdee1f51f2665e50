//! Operators that pick elements by position.

use qgraph::{Dim, Op, PadMode, ValueId};

use super::shapes::count;
use super::{Made, Table, one};
use crate::Result;
use crate::onnx::call::{Call, refuse, resolve_axes, size};
use crate::onnx::known::exceeds;

pub(super) const TABLE: Table = &[
    ("Slice", "slice", slice),
    ("Split", "slice", split),
    ("Gather", "gather", |c| {
        let axis = c.axis(c.input(0)?, 0)?;
        one(c.emit(Op::Gather { axis }, &c.all_inputs()?))
    }),
    ("GatherElements", "gather", |c| {
        let (x, indices) = (c.input(0)?, c.input(1)?);
        let axis = c.axis(x, 0)?;
        one(c.compose().gather_elements(x, axis, indices))
    }),
    ("GatherND", "gather", gather_nd),
    ("Pad", "pad", pad),
    ("Trilu", "where", |c| {
        let (x, upper) = (c.input(0)?, c.flag("upper", true)?);
        let diagonal = c.optional(1).unwrap_or_else(|| c.scalar(0i64));
        one(c.compose().triangle(x, diagonal, upper))
    }),
];

/// A position counted from the front, within `low..=high`. One that only the sizes can place is
/// taken to lie within them, which the slice checks once they are known.
fn bound(position: &Dim, length: &Dim, low: &Dim, high: &Dim) -> Result<Dim> {
    let zero = Dim::number(0);
    let position = if exceeds(&zero.sub(length)?, position, 1) {
        low.clone()
    } else if exceeds(&zero, position, 1) {
        position.add(length)?
    } else {
        position.clone()
    };
    Ok(if position != *low && exceeds(&position, high, 0) {
        high.clone()
    } else {
        position
    })
}

fn slice(call: &mut Call<'_, '_>) -> Made {
    let mut x = call.input(0)?;
    let starts = call.dim_list("starts", 1)?.unwrap_or_default();
    let ends = call.dim_list("ends", 2)?.unwrap_or_default();
    let axes = call.list("axes", 3)?;
    let axes = axes.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call
        .list("steps", 4)?
        .unwrap_or_else(|| vec![1; axes.len()]);
    if [starts.len(), ends.len(), steps.len()] != [axes.len(); 3] || steps.contains(&0) {
        return refuse("it needs a start, an end and a step other than 0 for each axis");
    }
    for (i, axis) in resolve_axes(&axes, call.rank(x))?.into_iter().enumerate() {
        x = slice_axis(call, x, axis, [&starts[i], &ends[i]], steps[i])?;
    }
    Ok(vec![x])
}

fn slice_axis(
    call: &mut Call<'_, '_>,
    x: ValueId,
    axis: usize,
    [start, end]: [&Dim; 2],
    step: i64,
) -> Result<ValueId> {
    let (length, zero) = (call.shape(x).remove(axis), Dim::number(0));
    if length == zero {
        return Ok(x);
    }
    if step < 0 {
        let last = length.plus(-1)?;
        let start = bound(start, &length, &zero, &last)?;
        let count = count(&start, &bound(end, &length, &Dim::number(-1), &last)?, step)?;
        let positions = call.compose().range(start, count, step)?;
        return call.emit(Op::Gather { axis }, &[x, positions]);
    }
    let start = bound(start, &length, &zero, &length)?;
    let end = bound(end, &length, &zero, &length)?;
    let op = Op::Slice {
        axis,
        end: if exceeds(&start, &end, 0) {
            start.clone()
        } else {
            end
        },
        start,
        step: size(step, "step")?,
    };
    call.emit(op, &[x])
}

fn split(call: &mut Call<'_, '_>) -> Made {
    let x = call.input(0)?;
    let axis = call.axis(x, 0)?;
    let (length, parts) = (call.shape(x).remove(axis), call.outputs);
    call.require("num_outputs", parts as i64)?;
    let sizes = match call.dim_list("split", 1)? {
        Some(sizes) => sizes,
        None => {
            let each = count(&Dim::number(0), &length, parts as i64)?;
            let mut sizes = vec![each.clone(); parts - 1];
            sizes.push(length.sub(&each.mul(&(parts - 1).into())?)?);
            sizes
        }
    };
    if sizes.len() != parts {
        return refuse(format!("it has {} sizes for {parts} outputs", sizes.len()));
    }
    let mut end = Dim::number(0);
    let part = |size: &Dim| {
        let start = end.clone();
        end = start.add(size)?;
        Ok(call.compose().slice(x, axis, start, end.clone())?)
    };
    sizes.iter().map(part).collect()
}

fn gather_nd(call: &mut Call<'_, '_>) -> Made {
    let (x, tuples) = (call.input(0)?, call.input(1)?);
    let batch_axes = size(call.int("batch_dims", 0)?, "batch_dims")?;
    let mut shape = call.shape(tuples);
    let width = shape.pop().and_then(|width| width.size());
    let Some(width) = width.filter(|&width| width <= call.rank(x) && batch_axes <= shape.len())
    else {
        return refuse(format!("the indices do not fit {:?}", call.shape(x)));
    };
    let mut indices = Vec::new();
    for axis in 0..batch_axes {
        indices.push(call.compose().positions(&shape, axis)?);
    }
    for item in 0..width {
        let column = (call.compose()).slice(tuples, shape.len(), item.into(), (item + 1).into())?;
        indices.push(call.reshape(column, shape.clone())?);
    }
    one(call.compose().index(x, 0, &indices))
}

fn pad(call: &mut Call<'_, '_>) -> Made {
    let x = call.input(0)?;
    let mut value = call.float("value", 0.0)?;
    if let Some(id) = call.optional(2) {
        let given = match call.floats(id, "value") {
            Ok(floats) => floats,
            Err(_) => call
                .numbers(id, "value")?
                .iter()
                .map(|&n| n as f32)
                .collect(),
        };
        value = given.first().copied().unwrap_or(value);
    }
    let modes = [
        ("constant", PadMode::Constant(value)),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Edge),
        ("wrap", PadMode::Wrap),
    ];
    let mode = call.choice("mode", &modes)?;
    let axes = match call.list("axes", 3)? {
        Some(axes) => resolve_axes(&axes, call.rank(x))?,
        None => (0..call.rank(x)).collect(),
    };
    let pads = call.dim_list("pads", 1)?.unwrap_or_default();
    if pads.len() != 2 * axes.len() {
        return refuse(format!(
            "it has {} paddings for {} axes",
            pads.len(),
            axes.len()
        ));
    }
    let mut amounts = vec![[Dim::number(0), Dim::number(0)]; call.rank(x)];
    for (i, &axis) in axes.iter().enumerate() {
        amounts[axis] = [pads[i].clone(), pads[axes.len() + i].clone()];
    }
    one(call.compose().pad(x, &amounts, mode))
}
