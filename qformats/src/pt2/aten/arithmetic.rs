//! Arithmetic on tensors, and matrix products.

use qgraph::{Binary, DType, Dim, Op, Unary, ValueId};

use super::{Made, Table};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("add", "add.Tensor add.Scalar", |call| {
        binary(call, Binary::Add, "self", "other")
    }),
    (
        "sub",
        "sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar",
        |call| binary(call, Binary::Sub, "self", "other"),
    ),
    ("sub", "rsub.Tensor rsub.Scalar", |call| {
        binary(call, Binary::Sub, "other", "self")
    }),
    (
        "mul",
        "mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar",
        |call| binary(call, Binary::Mul, "self", "other"),
    ),
    (
        "div",
        "div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar",
        |call| binary(call, Binary::Div, "self", "other"),
    ),
    ("mul", "square", |call| power(call, 2.0)),
    ("div", "reciprocal", |call| power(call, -1.0)),
    ("sqrt", "rsqrt", |call| power(call, -0.5)),
    ("pow", "pow.Tensor_Scalar", |call| {
        power(call, call.float("exponent").required()?)
    }),
    ("pow", "pow.Scalar pow.Tensor_Tensor", |call| {
        binary(call, Binary::Pow, "self", "exponent")
    }),
    ("min", "minimum min.other", |call| {
        binary(call, Binary::Min, "self", "other")
    }),
    ("max", "maximum max.other", |call| {
        binary(call, Binary::Max, "self", "other")
    }),
    ("remainder", "remainder.Tensor remainder.Scalar", |call| {
        binary(call, Binary::Remainder, "self", "other")
    }),
    ("div", "fmod.Tensor fmod.Scalar", |call| {
        let (a, b) = (call.operand("self")?, call.operand("other")?);
        let times = quotient(call, a, b, Some("trunc"))?;
        let whole = call.binary(Binary::Mul, times, b)?;
        let rest = call.binary(Binary::Sub, a, whole)?;
        call.result(rest)
    }),
    ("div", "floor_divide floor_divide.Scalar", |call| {
        divide(call, Some("floor"))
    }),
    ("div", "div.Tensor_mode div.Scalar_mode", |call| {
        divide(call, call.text("rounding_mode"))
    }),
    ("mul", "addcmul", |call| {
        let (x, a, b) = (
            call.operand("self")?,
            call.operand("tensor1")?,
            call.operand("tensor2")?,
        );
        let a = scaled(call, a, "value")?;
        let product = call.binary(Binary::Mul, a, b)?;
        let sum = call.binary(Binary::Add, x, product)?;
        call.result(sum)
    }),
    ("matmul", "matmul", |call| {
        product(call, "self", "other").map(Made::Value)
    }),
    ("matmul", "mm bmm", |call| {
        product(call, "self", "mat2").map(Made::Value)
    }),
    ("matmul", "mv", |call| {
        product(call, "self", "vec").map(Made::Value)
    }),
    ("matmul", "addmm", |call| add_product(call, "mat1", "mat2")),
    ("matmul", "baddbmm", |call| {
        add_product(call, "batch1", "batch2")
    }),
];

fn binary(call: &mut Call<'_, '_>, op: Binary, left: &str, right: &str) -> Result<Made> {
    let (left, right) = (call.operand(left)?, call.operand(right)?);
    let right = scaled(call, right, "alpha")?;
    let value = call.binary(op, left, right)?;
    call.result(value)
}

fn divide(call: &mut Call<'_, '_>, rounding: Option<&str>) -> Result<Made> {
    let (a, b) = (call.operand("self")?, call.operand("other")?);
    let value = quotient(call, a, b, rounding)?;
    call.result(value)
}

fn quotient(
    call: &mut Call<'_, '_>,
    mut a: ValueId,
    b: ValueId,
    rounding: Option<&str>,
) -> Result<ValueId> {
    let whole = call.dtype(a) != DType::F32;
    if whole && rounding == Some("floor") {
        let rest = call.binary(Binary::Remainder, a, b)?;
        a = call.binary(Binary::Sub, a, rest)?;
    }
    let ratio = call.binary(Binary::Div, a, b)?;
    match rounding.filter(|_| !whole) {
        None => Ok(ratio),
        Some("floor") => call.emit(Op::Unary(Unary::Floor), &[ratio]),
        Some(_) => super::elementwise::truncate(call, ratio),
    }
}

/// `value` times the argument `factor`, which is 1 by default.
fn scaled(call: &mut Call<'_, '_>, value: ValueId, factor: &str) -> Result<ValueId> {
    match call.float(factor)? {
        None | Some(1.0) => Ok(value),
        Some(factor) => {
            let factor = call.number(factor, call.dtype(value))?;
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
        _ if call.dtype(x) != DType::F32 => {
            return Err(Error::unsupported(format!(
                "of integers, with the exponent {exponent}"
            )));
        }
        size => {
            let size = call.scalar(size);
            call.binary(Binary::Pow, x, size)?
        }
    };
    if exponent < 0.0 {
        let one = call.scalar(1.0);
        result = call.emit(Op::Binary(Binary::Div), &[one, result])?;
    }
    call.result(result)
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

fn add_product(call: &mut Call<'_, '_>, left: &str, right: &str) -> Result<Made> {
    let product = product(call, left, right)?;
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
