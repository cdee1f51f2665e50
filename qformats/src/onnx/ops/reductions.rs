//! Operators that combine the elements along axes.

use qgraph::{Binary, Compare, DType, Dim, Op, Reduction, Unary, ValueId};

use super::{Made, Table, one};
use crate::Result;
use crate::onnx::call::{Call, refuse, resolve_axes};

pub(super) const TABLE: Table = &[
    ("ReduceMean", "mean", |c| one(reduce(c, c.input(0)?, None))),
    ("ReduceSum", "sum", |c| plain(c, Reduction::Sum)),
    ("ReduceProd", "product", |c| plain(c, Reduction::Product)),
    ("ReduceMin", "reduce_min", |c| plain(c, Reduction::Min)),
    ("ReduceMax", "reduce_max", |c| plain(c, Reduction::Max)),
    ("ReduceL1", "abs sum", |c| {
        let magnitudes = c.unary(Unary::Abs, c.input(0)?)?;
        one(reduce(c, magnitudes, Some(Reduction::Sum)))
    }),
    ("ReduceSumSquare", "mul sum", |c| one(sum_of_squares(c))),
    ("ReduceL2", "mul sum sqrt", |c| {
        let sum = sum_of_squares(c)?;
        one(c.unary(Unary::Sqrt, sum))
    }),
    ("LpNormalization", "sum sqrt div", normalize),
    ("ArgMax", "argmax", |c| extreme_position(c, false)),
    ("ArgMin", "argmax", |c| extreme_position(c, true)),
    ("CumSum", "cumsum", running_sum),
];

/// Reduces `x` along the node's axes; no `reduction` stands for the mean.
fn reduce(call: &mut Call<'_, '_>, x: ValueId, reduction: Option<Reduction>) -> Result<ValueId> {
    let mut axes = resolve_axes(&call.list("axes", 1)?.unwrap_or_default(), call.rank(x))?;
    let keep_dims = call.flag("keepdims", true)?;
    if !call.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..call.rank(x));
    }
    axes.sort_unstable();
    let op = match reduction {
        _ if axes.is_empty() => return Ok(x),
        None => Op::Mean { axes, keep_dims },
        Some(reduction) => Op::Reduce {
            reduction,
            axes,
            keep_dims,
        },
    };
    call.widened(&[x], |call, x| call.emit(op, x))
}

fn plain(call: &mut Call<'_, '_>, reduction: Reduction) -> Made {
    one(reduce(call, call.input(0)?, Some(reduction)))
}

fn sum_of_squares(call: &mut Call<'_, '_>) -> Result<ValueId> {
    let squares = call.binary(Binary::Mul, call.input(0)?, call.input(0)?)?;
    reduce(call, squares, Some(Reduction::Sum))
}

fn normalize(call: &mut Call<'_, '_>) -> Made {
    let (x, order) = (call.input(0)?, call.int("p", 2)?);
    let terms = match order {
        1 => call.unary(Unary::Abs, x)?,
        2 => call.binary(Binary::Mul, x, x)?,
        _ => return refuse(format!("p = {order} is not supported")),
    };
    let sum = Op::Reduce {
        reduction: Reduction::Sum,
        axes: vec![call.axis(x, -1)?],
        keep_dims: true,
    };
    let mut norm = call.emit(sum, &[terms])?;
    if order == 2 {
        norm = call.unary(Unary::Sqrt, norm)?;
    }
    let (zero, unit) = (call.scalar(0f32), call.scalar(1f32));
    let vanishes = call.emit(Op::Compare(Compare::Equal), &[norm, zero])?;
    let divisor = call.emit(Op::Where, &[vanishes, unit, norm])?;
    one(call.binary(Binary::Div, x, divisor))
}

fn extreme_position(call: &mut Call<'_, '_>, smallest: bool) -> Made {
    let mut x = call.input(0)?;
    let (axis, mut shape) = (call.axis(x, 0)?, call.shape(x));
    if call.dtype(x) != DType::F32 {
        x = call.cast(x, DType::I64)?;
    }
    if smallest {
        x = call.with_number(Binary::Mul, x, -1.0)?;
    }
    let last = call.flag("select_last_index", false)?;
    if last {
        x = call.compose().flip(x, axis)?;
    }
    let mut position = call.emit(Op::ArgMax { axis }, &[x])?;
    if last {
        let end = call.compose().size(&shape[axis].plus(-1)?)?;
        position = call.binary(Binary::Sub, end, position)?;
    }
    if call.flag("keepdims", true)? {
        shape[axis] = Dim::number(1);
        position = call.reshape(position, shape)?;
    }
    Ok(vec![position])
}

fn running_sum(call: &mut Call<'_, '_>) -> Made {
    let mut x = call.input(0)?;
    let [axis] = resolve_axes(&call.numbers(call.input(1)?, "axis")?, call.rank(x))?[..] else {
        return refuse("it takes one axis");
    };
    let reverse = call.flag("reverse", false)?;
    if reverse {
        x = call.compose().flip(x, axis)?;
    }
    if call.flag("exclusive", false)? {
        let mut shift = vec![[Dim::number(0), Dim::number(0)]; call.rank(x)];
        shift[axis] = [Dim::number(1), Dim::number(-1)];
        x = call
            .compose()
            .pad(x, &shift, qgraph::PadMode::Constant(0.0))?;
    }
    x = call.emit(Op::CumSum { axis }, &[x])?;
    if reverse {
        x = call.compose().flip(x, axis)?;
    }
    Ok(vec![x])
}
