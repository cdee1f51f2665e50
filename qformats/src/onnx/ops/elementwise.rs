//! Functions of one element.

use qgraph::{Binary, Clamp, Compare, DType, Op, Unary, ValueId};

use super::{Made, Table, apply, dynamic, one};
use crate::Result;
use crate::onnx::call::{Call, refuse};
use crate::onnx::tensors::element;

pub(super) const TABLE: Table = &[
    ("Abs", "abs", |c| signed(c, Unary::Abs)),
    ("Neg", "neg", |c| signed(c, Unary::Neg)),
    ("Sign", "less cast sub", sign),
    ("Exp", "exp", |c| apply(c, Op::Unary(Unary::Exp))),
    ("Log", "log", |c| apply(c, Op::Unary(Unary::Log))),
    ("Sqrt", "sqrt", |c| apply(c, Op::Unary(Unary::Sqrt))),
    ("Erf", "erf", |c| apply(c, Op::Unary(Unary::Erf))),
    ("Sin", "sin", |c| apply(c, Op::Unary(Unary::Sin))),
    ("Cos", "cos", |c| apply(c, Op::Unary(Unary::Cos))),
    ("Floor", "floor", |c| apply(c, Op::Unary(Unary::Floor))),
    ("Ceil", "floor neg", |c| {
        one(chain(c, &[Unary::Neg, Unary::Floor, Unary::Neg]))
    }),
    ("Round", "round", |c| apply(c, Op::Unary(Unary::Round))),
    ("Reciprocal", "div", |c| {
        let unit = c.scalar(1f32);
        one(c.binary(Binary::Div, unit, c.input(0)?))
    }),
    ("Relu", "relu", |c| match c.dtype(c.input(0)?) {
        DType::F32 => apply(c, Op::Clamp(Clamp::RELU)),
        _ => one(c.widened(&[c.input(0)?], |c, x| c.with_number(Binary::Max, x[0], 0.0))),
    }),
    ("Clip", "clamp relu6", clip),
    ("Sigmoid", "sigmoid", |c| {
        apply(c, Op::Unary(Unary::Sigmoid))
    }),
    ("Tanh", "tanh", |c| apply(c, Op::Unary(Unary::Tanh))),
    ("Softplus", "softplus", |c| {
        apply(c, Op::Unary(Unary::Softplus))
    }),
    ("HardSwish", "hardswish", |c| {
        apply(c, Op::Unary(Unary::Hardswish))
    }),
    ("HardSigmoid", "hardsigmoid", hard_sigmoid),
    ("LeakyRelu", "leaky_relu", leaky_relu),
    ("Elu", "elu", |c| {
        let alpha = c.float("alpha", 1.0)?;
        apply(c, Op::Unary(Unary::Elu(alpha)))
    }),
    ("Selu", "elu mul", |c| {
        let (alpha, gamma) = (c.float("alpha", 1.673_263_2)?, c.float("gamma", 1.050_701)?);
        let elu = chain(c, &[Unary::Elu(alpha)])?;
        one(c.with_number(Binary::Mul, elu, gamma))
    }),
    ("Gelu", "gelu gelu_tanh", |c| {
        let op = c.choice(
            "approximate",
            &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)],
        )?;
        apply(c, Op::Unary(op))
    }),
    ("Swish", "silu", swish),
    ("Mish", "softplus tanh mul", |c| {
        let gate = chain(c, &[Unary::Softplus, Unary::Tanh])?;
        one(c.binary(Binary::Mul, c.input(0)?, gate))
    }),
    ("Softsign", "abs add div", |c| {
        let magnitude = chain(c, &[Unary::Abs])?;
        let divisor = c.with_number(Binary::Add, magnitude, 1.0)?;
        one(c.binary(Binary::Div, c.input(0)?, divisor))
    }),
    ("IsNaN", "not_equal", |c| {
        one(c.emit(Op::Compare(Compare::NotEqual), &[c.input(0)?; 2]))
    }),
    ("IsInf", "equal or", is_infinite),
    ("Cast", "cast", |c| {
        let to = element(c.int("to", 0)?)?.dtype();
        cast(c, to)
    }),
    ("CastLike", "cast", |c| cast(c, c.dtype(c.input(1)?))),
    ("Identity", "identity", |c| one(c.input(0))),
    ("Dropout", "identity", dropout),
];

fn chain(call: &mut Call<'_, '_>, ops: &[Unary]) -> Result<ValueId> {
    ops.iter()
        .try_fold(call.input(0)?, |x, &op| call.unary(op, x))
}

/// `Neg` or `Abs`, which take integers too.
fn signed(call: &mut Call<'_, '_>, op: Unary) -> Made {
    if call.dtype(call.input(0)?) == DType::F32 {
        return apply(call, Op::Unary(op));
    }
    one(call.widened(&[call.input(0)?], |call, x| {
        let negated = call.with_number(Binary::Mul, x[0], -1.0)?;
        match op {
            Unary::Abs => call.binary(Binary::Max, x[0], negated),
            _ => Ok(negated),
        }
    }))
}

fn sign(call: &mut Call<'_, '_>) -> Made {
    one(call.widened(&[call.input(0)?], |call, inputs| {
        let (x, zero) = (inputs[0], call.number_like(inputs[0], 0.0)?);
        let [above, below] = [[zero, x], [x, zero]].map(|pair| {
            let holds = call.emit(Op::Compare(Compare::Less), &pair)?;
            call.cast(holds, call.dtype(x))
        });
        call.binary(Binary::Sub, above?, below?)
    }))
}

fn clip(call: &mut Call<'_, '_>) -> Made {
    let x = call.input(0)?;
    let sides = [(1, "min", f32::NEG_INFINITY), (2, "max", f32::INFINITY)];
    let [min, max] = sides.map(|(position, name, open)| match call.optional(position) {
        Some(id) => match call.floats(id, name).ok()?[..] {
            [limit] => Some(limit),
            _ => None,
        },
        None => call.float(name, open).ok(),
    });
    if let (Some(min), Some(max), DType::F32) = (min, max, call.dtype(x)) {
        let min = min.min(max);
        return apply(call, Op::Clamp(Clamp { min, max }));
    }
    one(call.widened(&[x], |call, inputs| {
        let mut x = inputs[0];
        for (op, position) in [(Binary::Max, 1), (Binary::Min, 2)] {
            if let Some(limit) = call.optional(position) {
                let limit = call.cast(limit, call.dtype(x))?;
                x = call.binary(op, x, limit)?;
            }
        }
        Ok(x)
    }))
}

fn hard_sigmoid(call: &mut Call<'_, '_>) -> Made {
    let (alpha, beta) = (call.float("alpha", 0.2)?, call.float("beta", 0.5)?);
    if (alpha, beta) == (1.0 / 6.0, 0.5) {
        return apply(call, Op::Unary(Unary::Hardsigmoid));
    }
    let scaled = call.with_number(Binary::Mul, call.input(0)?, alpha)?;
    let shifted = call.with_number(Binary::Add, scaled, beta)?;
    one(call.emit(Op::Clamp(Clamp { min: 0.0, max: 1.0 }), &[shifted]))
}

pub(super) fn leaky_relu(call: &mut Call<'_, '_>) -> Made {
    let slope = call.float("alpha", 0.01)?;
    apply(call, Op::Unary(Unary::LeakyRelu(slope)))
}

fn swish(call: &mut Call<'_, '_>) -> Made {
    let (x, alpha) = (call.input(0)?, call.float("alpha", 1.0)?);
    if alpha == 1.0 {
        return apply(call, Op::Unary(Unary::Silu));
    }
    let scaled = call.with_number(Binary::Mul, x, alpha)?;
    let gate = call.unary(Unary::Sigmoid, scaled)?;
    one(call.binary(Binary::Mul, x, gate))
}

fn is_infinite(call: &mut Call<'_, '_>) -> Made {
    let sides = [("detect_negative", -1.0), ("detect_positive", 1.0)];
    let [below, above] = sides.map(|(name, sign)| {
        // Nothing equals NaN.
        let wanted = if call.flag(name, true)? {
            sign * f32::INFINITY
        } else {
            f32::NAN
        };
        let wanted = call.scalar(wanted);
        call.emit(Op::Compare(Compare::Equal), &[call.input(0)?, wanted])
    });
    one(call.binary(Binary::Or, below?, above?))
}

fn cast(call: &mut Call<'_, '_>, to: DType) -> Made {
    // Both concern floats of 8 bits.
    call.ignore("saturate round_mode");
    let x = call.input(0)?;
    match dynamic::real_sums(call, x) {
        Some(real) if to == DType::F32 => Ok(vec![real]),
        _ => one(call.cast(x, to)),
    }
}

fn dropout(call: &mut Call<'_, '_>) -> Made {
    call.ignore("ratio seed");
    if let Some(training) = call.optional(2)
        && call.numbers(training, "training mode")? != [0]
    {
        return refuse("it is in training mode; call `model.eval()` before exporting");
    }
    let (x, kept) = (call.input(0)?, call.scalar(true));
    let shape = call.shape(x);
    Ok(vec![x, call.emit(Op::Expand { shape }, &[kept])?])
}
