//! Arithmetic, comparisons and logic on operands that broadcast.

use qgraph::{Binary, Compare, DType, Op, Unary, ValueId};

use super::{Made, Table, dynamic, one};
use crate::Result;
use crate::onnx::call::Call;

pub(super) const TABLE: Table = &[
    ("Add", "add", |c| pair(c, Op::Binary(Binary::Add))),
    ("Sub", "sub", |c| pair(c, Op::Binary(Binary::Sub))),
    ("Mul", "mul", multiply),
    ("Div", "div", |c| pair(c, Op::Binary(Binary::Div))),
    ("Mod", "remainder", modulo),
    ("Pow", "pow", power),
    ("PRelu", "prelu", |c| pair(c, Op::Binary(Binary::Prelu))),
    ("Min", "min", |c| one(fold(c, Binary::Min))),
    ("Max", "max", |c| one(fold(c, Binary::Max))),
    ("Sum", "add", |c| {
        match c.node.run_time_grid(c.builder.limits)? {
            Some(grid) => super::apply(c, Op::DynamicQuantize(grid)),
            None => one(fold(c, Binary::Add)),
        }
    }),
    ("Mean", "add div", |c| {
        let sum = fold(c, Binary::Add)?;
        one(c.with_number(Binary::Div, sum, c.inputs.len() as f32))
    }),
    ("And", "and", |c| pair(c, Op::Binary(Binary::And))),
    ("Or", "or", |c| pair(c, Op::Binary(Binary::Or))),
    ("Xor", "not_equal", |c| {
        pair(c, Op::Compare(Compare::NotEqual))
    }),
    ("Not", "equal", |c| {
        let no = c.scalar(false);
        one(c.emit(Op::Compare(Compare::Equal), &[c.input(0)?, no]))
    }),
    ("Equal", "equal", |c| pair(c, Op::Compare(Compare::Equal))),
    ("Less", "less", |c| pair(c, Op::Compare(Compare::Less))),
    ("LessOrEqual", "less_or_equal", |c| {
        pair(c, Op::Compare(Compare::LessOrEqual))
    }),
    ("Greater", "less", |c| swapped(c, Compare::Less)),
    ("GreaterOrEqual", "less_or_equal", |c| {
        swapped(c, Compare::LessOrEqual)
    }),
    ("Where", "where", |c| {
        one(c.emit(Op::Where, &c.all_inputs()?))
    }),
];

fn pair(call: &mut Call<'_, '_>, op: Op) -> Made {
    one(call.widened(&call.all_inputs()?, |call, inputs| call.emit(op, inputs)))
}

fn swapped(call: &mut Call<'_, '_>, op: Compare) -> Made {
    call.inputs.reverse();
    pair(call, Op::Compare(op))
}

fn fold(call: &mut Call<'_, '_>, op: Binary) -> Result<ValueId> {
    call.widened(&call.all_inputs()?, |call, inputs| {
        inputs[1..]
            .iter()
            .try_fold(inputs[0], |a, &b| call.binary(op, a, b))
    })
}

fn multiply(call: &mut Call<'_, '_>) -> Made {
    let product = pair(call, Op::Binary(Binary::Mul))?;
    one(dynamic::follow_product(call, product[0]))
}

fn modulo(call: &mut Call<'_, '_>) -> Made {
    if !call.flag("fmod", false)? {
        return pair(call, Op::Binary(Binary::Remainder));
    }
    if call.dtype(call.input(0)?) == DType::F32 {
        let (a, b, zero) = (call.input(0)?, call.input(1)?, call.scalar(0f32));
        let magnitudes = [call.unary(Unary::Abs, a)?, call.unary(Unary::Abs, b)?];
        let rest = call.emit(Op::Binary(Binary::Remainder), &magnitudes)?;
        let negative = call.emit(Op::Compare(Compare::Less), &[a, zero])?;
        let negated = call.unary(Unary::Neg, rest)?;
        return one(call.emit(Op::Where, &[negative, negated, rest]));
    }
    one(
        call.widened(&[call.input(0)?, call.input(1)?], |call, inputs| {
            let quotient = call.binary(Binary::Div, inputs[0], inputs[1])?;
            let multiple = call.binary(Binary::Mul, quotient, inputs[1])?;
            call.binary(Binary::Sub, inputs[0], multiple)
        }),
    )
}

fn power(call: &mut Call<'_, '_>) -> Made {
    let exponent = call.cast(call.input(1)?, DType::F32)?;
    one(call.binary(Binary::Pow, call.input(0)?, exponent))
}
