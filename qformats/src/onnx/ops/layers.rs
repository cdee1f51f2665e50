//! Matrix products, normalizations and softmax.

use qgraph::{Binary, Dim, Op, Unary, ValueId};

use super::{Made, Table, apply, one};
use crate::Result;
use crate::onnx::call::{Call, refuse, size};

pub(super) const TABLE: Table = &[
    ("Gemm", "linear", gemm),
    ("MatMul", "matmul linear", |c| {
        one(matmul(c, c.input(0)?, c.input(1)?))
    }),
    ("BatchNormalization", "batch_norm", |c| {
        c.ignore("momentum");
        c.require("training_mode", 0)?;
        c.require("spatial", 1)?;
        let epsilon = epsilon(c)?;
        one(c.emit(Op::BatchNorm { epsilon }, &c.all_inputs()?))
    }),
    ("LayerNormalization", "layer_norm", layer_norm),
    ("RMSNormalization", "mean sqrt div mul", |c| {
        let (x, weight) = (c.input(0)?, c.optional(1));
        let (axis, epsilon) = (c.axis(x, -1)?, epsilon(c)?);
        one(c.compose().rms_norm(x, axis, weight, epsilon))
    }),
    ("InstanceNormalization", "layer_norm", |c| {
        let channels = c.shape(c.input(1)?).first().and_then(Dim::size);
        group_norm(c, channels.unwrap_or(0))
    }),
    ("GroupNormalization", "layer_norm", |c| {
        let groups = size(c.int("num_groups", 0)?, "number of groups")?;
        group_norm(c, groups)
    }),
    ("Softmax", "softmax", |c| softmax(c, false)),
    ("LogSoftmax", "log_softmax", |c| softmax(c, true)),
];

fn epsilon(call: &mut Call<'_, '_>) -> Result<f64> {
    // Statistics are always taken in f32.
    call.ignore("stash_type");
    Ok(call.float("epsilon", 1e-5)?.into())
}

fn layer_norm(call: &mut Call<'_, '_>) -> Made {
    let (x, parameters) = (call.input(0)?, [call.optional(1), call.optional(2)]);
    let (axis, epsilon) = (call.axis(x, -1)?, epsilon(call)?);
    let normal = call.compose().layer_norm(x, axis, parameters, epsilon)?;
    if call.outputs == 1 {
        return Ok(vec![normal]);
    }
    let average = Op::Mean {
        axes: (axis..call.rank(x)).collect(),
        keep_dims: true,
    };
    let mean = call.emit(average.clone(), &[x])?;
    let centred = call.binary(Binary::Sub, x, mean)?;
    let squares = call.binary(Binary::Mul, centred, centred)?;
    let variance = call.emit(average, &[squares])?;
    let variance = call.with_number(Binary::Add, variance, epsilon as f32)?;
    let (unit, deviation) = (call.scalar(1f32), call.unary(Unary::Sqrt, variance)?);
    Ok(vec![
        normal,
        mean,
        call.binary(Binary::Div, unit, deviation)?,
    ])
}

fn group_norm(call: &mut Call<'_, '_>, groups: usize) -> Made {
    let (x, parameters) = (call.input(0)?, [call.optional(1), call.optional(2)]);
    let epsilon = epsilon(call)?;
    one(call.compose().group_norm(x, groups, parameters, epsilon))
}

/// `x` with its last two axes swapped, if it has two.
pub(super) fn transposed(call: &mut Call<'_, '_>, x: ValueId) -> Result<ValueId> {
    let mut axes: Vec<usize> = (0..call.rank(x)).collect();
    if let [.., rows, columns] = &mut axes[..] {
        std::mem::swap(rows, columns);
    }
    call.permute(x, axes)
}

fn gemm(call: &mut Call<'_, '_>) -> Made {
    let (alpha, beta) = (call.float("alpha", 1.0)?, call.float("beta", 1.0)?);
    let mut operands = vec![call.input(0)?, call.input(1)?];
    operands.extend(call.optional(2).filter(|_| beta != 0.0));
    let by_rows = call.flag("transB", false)?;
    one(product(call, &operands, by_rows, alpha, beta))
}

/// `alpha * x * weight + beta * bias`, where the weight may hold each output's row.
pub(super) fn product(
    call: &mut Call<'_, '_>,
    operands: &[ValueId],
    by_rows: bool,
    alpha: f32,
    beta: f32,
) -> Result<ValueId> {
    let (mut x, mut weight, bias) = (operands[0], operands[1], operands.get(2).copied());
    if call.flag("transA", false)? {
        x = transposed(call, x)?;
    }
    if !by_rows {
        weight = transposed(call, weight)?;
    }
    if let Some(bias) = bias
        && (alpha, beta) == (1.0, 1.0)
        && call.shape(weight).get(..1) == Some(&call.shape(bias))
    {
        return call.emit(Op::Linear, &[x, weight, bias]);
    }
    let product = call.emit(Op::Linear, &[x, weight])?;
    let mut scaled = |x, factor: f32| match factor {
        1.0 => Ok(x),
        _ => call.with_number(Binary::Mul, x, factor),
    };
    let product = scaled(product, alpha)?;
    match bias.map(|bias| scaled(bias, beta)) {
        Some(bias) => call.binary(Binary::Add, product, bias?),
        None => Ok(product),
    }
}

/// NumPy's product, in which a vector is a row on the left and a column on the right.
pub(super) fn matmul(call: &mut Call<'_, '_>, a: ValueId, b: ValueId) -> Result<ValueId> {
    let (mut left, mut right) = (call.shape(a), call.shape(b));
    if left.is_empty() || right.is_empty() {
        return refuse("an operand has no axes");
    }
    let (row, column) = (left.len() == 1, right.len() == 1);
    if row {
        left.insert(0, Dim::number(1));
    }
    if column {
        right.push(Dim::number(1));
    }
    let operands = [call.reshape(a, left)?, call.reshape(b, right)?];
    let product = call.emit(Op::MatMul, &operands)?;
    let mut shape = call.shape(product);
    if row {
        shape.remove(shape.len() - 2);
    }
    if column {
        shape.pop();
    }
    call.reshape(product, shape)
}

pub(super) fn softmax(call: &mut Call<'_, '_>, log: bool) -> Made {
    let (x, flattens) = (call.input(0)?, call.opset < 13);
    let (axis, shape) = (call.axis(x, if flattens { 1 } else { -1 })?, call.shape(x));
    if call.node.is_exact_softmax() && !log {
        return apply(call, Op::ExactSoftmax { axis });
    }
    if !flattens {
        return apply(call, Op::Softmax { axis, log });
    }
    let rows = [&shape[..axis], &[Dim::product(&shape[axis..])?]].concat();
    let rows = call.reshape(x, rows)?;
    let result = call.emit(Op::Softmax { axis, log }, &[rows])?;
    one(call.reshape(result, shape))
}
