//! Arithmetic on tensors, and matrix products.

use qgraph::{Binary, Dim, Op, Unary, ValueId};

use super::{Made, Table};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("add.Tensor add.Scalar", |call| {
        binary(call, Binary::Add, "self", "other")
    }),
    (
        "sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar",
        |call| binary(call, Binary::Sub, "self", "other"),
    ),
    ("rsub.Tensor rsub.Scalar", |call| {
        binary(call, Binary::Sub, "other", "self")
    }),
    (
        "mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar",
        |call| binary(call, Binary::Mul, "self", "other"),
    ),
    (
        "div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar",
        |call| binary(call, Binary::Div, "self", "other"),
    ),
    ("square", |call| power(call, 2.0)),
    ("reciprocal", |call| power(call, -1.0)),
    ("rsqrt", |call| power(call, -0.5)),
    ("pow.Tensor_Scalar pow.Scalar", |call| {
        power(call, call.float("exponent").required()?)
    }),
    ("matmul", |call| {
        product(call, "self", "other").map(Made::Value)
    }),
    ("mm bmm", |call| {
        product(call, "self", "mat2").map(Made::Value)
    }),
    ("mv", |call| product(call, "self", "vec").map(Made::Value)),
    ("addmm", addmm),
];

fn binary(call: &mut Call<'_, '_>, op: Binary, left: &str, right: &str) -> Result<Made> {
    let (left, right) = (call.operand(left)?, call.operand(right)?);
    let right = scaled(call, right, "alpha")?;
    call.emit(Op::Binary(op), &[left, right]).map(Made::Value)
}

/// `value` times the argument `factor`, which is 1 by default.
fn scaled(call: &mut Call<'_, '_>, value: ValueId, factor: &str) -> Result<ValueId> {
    match call.float(factor)? {
        None | Some(1.0) => Ok(value),
        Some(factor) => {
            let factor = call.scalar(factor);
            call.emit(Op::Binary(Binary::Mul), &[value, factor])
        }
    }
}

fn power(call: &mut Call<'_, '_>, exponent: f64) -> Result<Made> {
    let x = call.operand("self")?;
    let mut result = match exponent.abs() {
        0.5 => call.emit(Op::Unary(Unary::Sqrt), &[x])?,
        1.0 => x,
        2.0 => call.emit(Op::Binary(Binary::Mul), &[x, x])?,
        3.0 => {
            let square = call.emit(Op::Binary(Binary::Mul), &[x, x])?;
            call.emit(Op::Binary(Binary::Mul), &[square, x])?
        }
        _ => return Err(Error::unsupported(format!("with the exponent {exponent}"))),
    };
    if exponent < 0.0 {
        let one = call.scalar(1.0);
        result = call.emit(Op::Binary(Binary::Div), &[one, result])?;
    }
    Ok(Made::Value(result))
}

/// A matrix product in which a vector counts as a row on the left and as a column on the right.
fn product(call: &mut Call<'_, '_>, left: &str, right: &str) -> Result<ValueId> {
    let (mut left, mut right) = (call.tensor(left)?, call.tensor(right)?);
    let (left_shape, right_shape) = (call.shape(left), call.shape(right));
    if let [depth] = &left_shape[..] {
        left = call.reshape(left, vec![Dim::number(1), depth.clone()])?;
    }
    if let [depth] = &right_shape[..] {
        right = call.reshape(right, vec![depth.clone(), Dim::number(1)])?;
    }
    let result = call.emit(Op::MatMul, &[left, right])?;
    let mut shape = call.shape(result);
    if left_shape.len() == 1 {
        shape.remove(shape.len() - 2);
    }
    if right_shape.len() == 1 {
        shape.pop();
    }
    call.reshape(result, shape)
}

fn addmm(call: &mut Call<'_, '_>) -> Result<Made> {
    let product = product(call, "mat1", "mat2")?;
    let product = scaled(call, product, "alpha")?;
    // PyTorch does not read the addend then, so a NaN in it must not show.
    if call.float("beta")? == Some(0.0) {
        return Ok(Made::Value(product));
    }
    let addend = call.tensor("self")?;
    let addend = scaled(call, addend, "beta")?;
    call.emit(Op::Binary(Binary::Add), &[product, addend])
        .map(Made::Value)
}
