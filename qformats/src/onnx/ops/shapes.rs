//! Operators that make a tensor from sizes, or rearrange one.

use qgraph::{Binary, DType, Dim, Op, Tensor};

use super::{Made, Table, apply, one};
use crate::Result;
use crate::onnx::call::{Call, refuse, resolve_axes, resolve_axis};
use crate::onnx::proto::Attribute;

pub(super) const TABLE: Table = &[
    ("Constant", "", constant),
    ("ConstantOfShape", "expand", |c| {
        let shape = new_shape(c, 0)?;
        let value = c.stored_tensor("value")?.unwrap_or(Tensor::scalar(0f32));
        one(c.compose().full(value, shape))
    }),
    ("Shape", "range", shape),
    ("Size", "range", |c| {
        let count = Dim::product(&c.shape(c.input(0)?))?;
        one(c.compose().size(&count))
    }),
    ("Range", "range", range),
    ("Reshape", "reshape", reshape),
    ("Flatten", "reshape", flatten),
    ("Squeeze", "reshape", squeeze),
    ("Unsqueeze", "reshape", unsqueeze),
    ("Transpose", "permute", |c| {
        let rank = c.rank(c.input(0)?);
        let reversed = || (0..rank as i64).rev().collect();
        let axes = resolve_axes(&c.ints("perm")?.unwrap_or_else(reversed), rank)?;
        apply(c, Op::Permute { axes })
    }),
    ("Expand", "expand", |c| {
        let (own, wanted) = (c.shape(c.input(0)?), new_shape(c, 1)?);
        let shape = Op::Binary(Binary::Add).result_shape(&[&own, &wanted])?;
        apply(c, Op::Expand { shape })
    }),
    ("Tile", "expand", tile),
    ("Concat", "concat", concat),
    ("DepthToSpace", "depth_to_space", depth_to_space),
    ("SpaceToDepth", "permute", space_to_depth),
];

/// An input that has one number for each axis of the result.
fn new_shape(call: &mut Call<'_, '_>, position: usize) -> Result<Vec<Dim>> {
    let shape = call.dims(call.input(position)?, "shape")?;
    call.builder.limits.check_rank(shape.len())?;
    Ok(shape)
}

fn constant(call: &mut Call<'_, '_>) -> Made {
    let tensor = if let Some(tensor) = call.stored_tensor("value")? {
        tensor
    } else if let Some(number) = call.optional_float("value_float")? {
        Tensor::scalar(number)
    } else if let Some(number) = call.optional_int("value_int")? {
        Tensor::scalar(number)
    } else if let Some(list) = call.ints("value_ints")? {
        Tensor::new([list.len()], list)?
    } else if let Some(found) = call.attribute("value_floats", Attribute::FLOATS)? {
        Tensor::new([found.floats.len()], found.floats.clone())?
    } else {
        return refuse("it holds neither a dense tensor nor numbers");
    };
    Ok(vec![call.constant(tensor)])
}

fn shape(call: &mut Call<'_, '_>) -> Made {
    let shape = call.shape(call.input(0)?);
    let rank = shape.len() as i64;
    let clamped = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (
        clamped(call.int("start", 0)?),
        clamped(call.int("end", rank)?),
    );
    let sizes = shape[start..end.max(start)].iter();
    let sizes = sizes.map(|size| call.compose().range(size.clone(), Dim::number(1), 1));
    match sizes.collect::<Result<Vec<_>, _>>()? {
        sizes if sizes.is_empty() => Ok(vec![call.constant(Tensor::new::<i64>([0], Vec::new())?)]),
        sizes => one(call.emit(Op::Concat { axis: 0 }, &sizes)),
    }
}

/// How many of `start`, `start + step`, ... come before `end`.
pub(super) fn count(start: &Dim, end: &Dim, step: i64) -> Result<Dim> {
    let span = if step > 0 {
        end.sub(start)
    } else {
        start.sub(end)
    }?;
    let count = span.plus(-1)?.floor_div(step.saturating_abs())?.plus(1)?;
    Ok(count.as_number().map_or(count, |n| Dim::number(n.max(0))))
}

fn range(call: &mut Call<'_, '_>) -> Made {
    call.ignore("stash_type");
    let (first, end, step) = (call.input(0)?, call.input(1)?, call.input(2)?);
    if [first, end, step]
        .iter()
        .any(|&id| call.shape(id).iter().any(|dim| dim.size() != Some(1)))
    {
        return refuse("its start, limit and step must be single numbers");
    }
    let dtype = call.dtype(first);
    if dtype != DType::F32 {
        let start = call.dims(first, "start")?.remove(0);
        let (end, step) = (
            call.dims(end, "limit")?.remove(0),
            call.numbers(step, "step")?[0],
        );
        let count = count(&start, &end, step)?;
        let numbers = call.compose().range(start, count, step)?;
        return one(call.cast(numbers, dtype));
    }
    let back = call.binary(Binary::Sub, first, end)?;
    let back = call.binary(Binary::Div, back, step)?;
    let back = call.unary(qgraph::Unary::Floor, back)?;
    let back = call.cast(back, DType::I64)?;
    let count = count(&call.dims(back, "limits")?[0], &Dim::number(0), 1)?;
    let positions = call.compose().range(Dim::number(0), count, 1)?;
    let positions = call.cast(positions, dtype)?;
    let offsets = call.binary(Binary::Mul, positions, step)?;
    one(call.binary(Binary::Add, offsets, first))
}

fn reshape(call: &mut Call<'_, '_>) -> Made {
    let (own, mut shape) = (call.shape(call.input(0)?), new_shape(call, 1)?);
    if !call.flag("allowzero", false)? {
        let copied = shape
            .iter_mut()
            .zip(&own)
            .filter(|(dim, _)| dim.size() == Some(0));
        copied.for_each(|(dim, own)| dim.clone_from(own));
    }
    if let Some(free) = shape.iter().position(|dim| dim.as_number() == Some(-1)) {
        shape[free] = Dim::number(1);
        let (all, others) = (Dim::product(&own)?, Dim::product(&shape)?);
        // A quotient that is whole for some sizes only is checked once they are known.
        let rounded = || all.floor_div(others.as_number()?).ok();
        let Some(rest) = all.exact_div(&others).or_else(rounded) else {
            return refuse(format!("{own:?} cannot be divided into parts of {others}"));
        };
        shape[free] = rest;
    }
    apply(call, Op::Reshape { shape })
}

fn flatten(call: &mut Call<'_, '_>) -> Made {
    let own = call.shape(call.input(0)?);
    let (outer, inner) = own.split_at(match call.int("axis", 1)? {
        axis if axis == own.len() as i64 => own.len(),
        axis => resolve_axis(axis, own.len())?,
    });
    let shape = vec![Dim::product(outer)?, Dim::product(inner)?];
    apply(call, Op::Reshape { shape })
}

fn squeeze(call: &mut Call<'_, '_>) -> Made {
    let own = call.shape(call.input(0)?);
    let axes = match call.list("axes", 1)? {
        Some(axes) => resolve_axes(&axes, own.len())?,
        None => (0..own.len())
            .filter(|&axis| own[axis].size() == Some(1))
            .collect(),
    };
    let kept = (0..own.len()).filter(|axis| !axes.contains(axis));
    let shape = kept.map(|axis| own[axis].clone()).collect();
    apply(call, Op::Reshape { shape })
}

fn unsqueeze(call: &mut Call<'_, '_>) -> Made {
    let mut shape = call.shape(call.input(0)?);
    let axes = call.list("axes", 1)?.unwrap_or_default();
    call.builder.limits.check_rank(shape.len() + axes.len())?;
    let mut axes = resolve_axes(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter()
        .for_each(|axis| shape.insert(axis, Dim::number(1)));
    apply(call, Op::Reshape { shape })
}

fn tile(call: &mut Call<'_, '_>) -> Made {
    let mut x = call.input(0)?;
    let repeats = new_shape(call, 1)?;
    if repeats.len() != call.rank(x) {
        return refuse(format!(
            "the repeats {repeats:?} do not fit {:?}",
            call.shape(x)
        ));
    }
    for (axis, times) in repeats
        .iter()
        .enumerate()
        .filter(|(_, n)| n.size() != Some(1))
    {
        let (mut shape, mut merged) = (call.shape(x), call.shape(x));
        merged[axis] = merged[axis].mul(times)?;
        shape.insert(axis, Dim::number(1));
        x = call.reshape(x, shape.clone())?;
        shape[axis] = times.clone();
        x = call.emit(Op::Expand { shape }, &[x])?;
        x = call.reshape(x, merged)?;
    }
    Ok(vec![x])
}

pub(super) fn concat(call: &mut Call<'_, '_>) -> Made {
    let axis = call.axis(call.input(0)?, 0)?;
    one(call.emit(Op::Concat { axis }, &call.all_inputs()?))
}

/// The image's shape, the side of a block, and whether a channel's phases lie together.
fn blocks(call: &mut Call<'_, '_>) -> Result<([Dim; 4], i64, bool)> {
    let by_channel = call.choice("mode", &[("DCR", false), ("CRD", true)])?;
    match (
        call.shape(call.input(0)?).try_into(),
        call.int("blocksize", 0)?,
    ) {
        (Ok(shape), side @ 1..=0xffff) => Ok((shape, side, by_channel)),
        _ => refuse("it takes an image and a positive block size"),
    }
}

fn depth_to_space(call: &mut Call<'_, '_>) -> Made {
    let (shape, side, by_channel) = blocks(call)?;
    let mut x = call.input(0)?;
    if by_channel {
        let [n, c, h, w] = shape.clone();
        x = call.reshape(
            x,
            [n, c.floor_div(side * side)?, Dim::number(side * side), h, w],
        )?;
        x = call.permute(x, [0, 2, 1, 3, 4])?;
        x = call.reshape(x, shape)?;
    }
    let block = vec![side as usize; 2];
    one(call.emit(Op::DepthToSpace { block }, &[x]))
}

fn space_to_depth(call: &mut Call<'_, '_>) -> Made {
    let ([n, c, h, w], side, by_channel) = blocks(call)?;
    let (h, w, block) = (h.floor_div(side)?, w.floor_div(side)?, Dim::number(side));
    let split = [&n, &c, &h, &block, &w, &block].map(Dim::clone);
    let x = call.reshape(call.input(0)?, split)?;
    let order = if by_channel {
        [0, 1, 3, 5, 2, 4]
    } else {
        [0, 3, 5, 1, 2, 4]
    };
    let x = call.permute(x, order)?;
    one(call.reshape(x, [n, c.mul(&block)?.mul(&block)?, h, w]))
}
