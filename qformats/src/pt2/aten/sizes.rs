//! Symbolic sizes, and Python's arithmetic on them.

use qgraph::Dim;

use super::{Made, Table};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("range", "sym_size.int", size),
    ("range", "sym_numel", |call| {
        Ok(Made::Size(Dim::product(&call.input_shape()?)?))
    }),
];

pub(super) const PYTHON_TABLE: Table = &[
    ("range", "add", |call| combine(call, |a, b| Ok(a.add(b)?))),
    ("range", "sub", |call| combine(call, |a, b| Ok(a.sub(b)?))),
    ("range", "mul", |call| combine(call, |a, b| Ok(a.mul(b)?))),
    ("range", "floordiv", |call| combine(call, divide)),
    ("range", "mod", |call| {
        combine(call, |a, b| Ok(a.sub(&divide(a, b)?.mul(b)?)?))
    }),
    ("range", "pow", |call| combine(call, power)),
    ("range", "neg", |call| {
        Ok(Made::Size(Dim::number(0).sub(&operand(call, 0)?)?))
    }),
    ("range", "pos", |call| operand(call, 0).map(Made::Size)),
];

fn size(call: &mut Call<'_, '_>) -> Result<Made> {
    let shape = call.input_shape()?;
    let axis = call.axis("dim", shape.len()).required()?;
    super::views::length(&shape, axis).map(Made::Size)
}

fn operand(call: &Call<'_, '_>, position: usize) -> Result<Dim> {
    call.node
        .inputs
        .get(position)
        .map(|input| call.size_of(&input.arg))
        .transpose()
        .required()
}

fn combine(call: &Call<'_, '_>, op: fn(&Dim, &Dim) -> Result<Dim>) -> Result<Made> {
    op(&operand(call, 0)?, &operand(call, 1)?).map(Made::Size)
}

/// `size // divisor`.
pub(super) fn divide(size: &Dim, divisor: &Dim) -> Result<Dim> {
    match divisor.as_number() {
        Some(number) => Ok(size.floor_div(number)?),
        None => size.exact_div(divisor).ok_or_else(|| {
            Error::unsupported(format!("the size {size} is not a multiple of {divisor}"))
        }),
    }
}

fn power(size: &Dim, exponent: &Dim) -> Result<Dim> {
    match exponent.size() {
        Some(exponent @ ..64) => Ok(Dim::product(&vec![size.clone(); exponent])?),
        _ => Err(Error::unsupported(format!("with the exponent {exponent}"))),
    }
}
