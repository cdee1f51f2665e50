//! Activations, gates and clamps. Their export is that of [`super::unary`].

pub(crate) mod aten {
    use crate::ops::unary::aten::{of, scaled, unary};
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("relu", "relu", |call| {
            of(call, |x| {
                if x.dtype() == DType::F32 {
                    x.op(Op::Clamp(Clamp::RELU), &[])
                } else {
                    x.max(0)
                }
            })
        }),
        ("relu6", "relu6", |call| {
            apply(call, Op::Clamp(Clamp::RELU6))
        }),
        ("clamp", "hardtanh", |call| {
            clamp(call, ("min_val", -1.0), ("max_val", 1.0))
        }),
        (
            "clamp",
            "clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor",
            |call| clamp(call, ("min", f32::NEG_INFINITY), ("max", f32::INFINITY)),
        ),
        ("sigmoid", "sigmoid special_expit", |call| {
            unary(call, Unary::Sigmoid)
        }),
        ("tanh", "tanh", |call| unary(call, Unary::Tanh)),
        ("silu", "silu", |call| unary(call, Unary::Silu)),
        ("hardswish", "hardswish", |call| {
            unary(call, Unary::Hardswish)
        }),
        ("hardsigmoid", "hardsigmoid", |call| {
            unary(call, Unary::Hardsigmoid)
        }),
        ("gelu gelu_tanh", "gelu", |call| {
            unary(
                call,
                if call.text("approximate") == Some("tanh") {
                    Unary::GeluTanh
                } else {
                    Unary::Gelu
                },
            )
        }),
        ("leaky_relu", "leaky_relu", |call| {
            unary(
                call,
                Unary::LeakyRelu(call.float("negative_slope")?.unwrap_or(0.01) as f32),
            )
        }),
        ("softplus", "log_sigmoid log_sigmoid_forward", |call| {
            of(call, |x| -(-x).map(Unary::Softplus))
        }),
        ("elu", "celu", |call| {
            let alpha = call.float("alpha")?.unwrap_or(1.0);
            call.formula(["self"], &|[x]| {
                Ok(x.only(x.gt(0), (x / alpha).map(Unary::Expm1) * alpha))
            })
        }),
        ("where", "threshold", |call| {
            call.formula(["self", "threshold", "value"], &|[x, least, value]| {
                Ok(x.unless(x.le(least), value))
            })
        }),
        ("where", "hardshrink softshrink", |call| {
            let (least, is_soft) = (
                call.float("lambd")?.unwrap_or(0.5),
                call.name() == "softshrink",
            );
            call.formula(["self"], &|[x]| {
                Ok(if is_soft { x - x.sign() * least } else { x }.unless(x.abs().le(least), 0))
            })
        }),
        ("leaky_relu", "rrelu rrelu_with_noise", |call| {
            if call.is("training")? {
                return Err(training_mode("a random slope", call.place.module));
            }
            let ends = call.float("lower")?.unwrap_or(1.0 / 8.0)
                + call.float("upper")?.unwrap_or(1.0 / 3.0);
            unary(call, Unary::LeakyRelu((ends / 2.0) as f32))
        }),
        ("elu", "elu", |call| {
            let [alpha, scale, input_scale] = ["alpha", "scale", "input_scale"]
                .map(|name| call.float(name).map(|number| number.unwrap_or(1.0)));
            let input_scale = input_scale?;
            scaled(
                call,
                input_scale,
                Unary::Elu((alpha? * input_scale) as f32),
                scale? / input_scale,
            )
        }),
        ("elu", "selu", |call| {
            scaled(call, 1.0, Unary::Elu(SELU_ALPHA as f32), SELU_SCALE)
        }),
        ("softplus", "softplus", softplus),
        ("softplus tanh", "mish", |call| {
            let x = call.operand("self")?;
            let gate = call.emit(Op::Unary(Unary::Softplus), &[x])?;
            let gate = call.emit(Op::Unary(Unary::Tanh), &[gate])?;
            call.binary(Binary::Mul, x, gate).map(Made::Value)
        }),
        ("sigmoid", "glu", glu),
        ("prelu", "prelu", prelu),
        ("prelu", "_prelu_kernel", |call| {
            let (x, slope) = (call.input()?, call.tensor("weight")?);
            call.binary(Binary::Prelu, x, slope).map(Made::Value)
        }),
    ];

    const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;

    const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

    fn softplus(call: &mut Call<'_, '_>) -> Result<Made> {
        /// Above this, softplus is its argument in f32 anyway.
        const EXACT: f64 = 20.0;
        let beta = call.float("beta")?.unwrap_or(1.0);
        let curve = scaled(call, beta, Unary::Softplus, 1.0 / beta)?;
        let (&Made::Value(y), Some(threshold @ ..EXACT)) = (&curve, call.float("threshold")?)
        else {
            return Ok(curve);
        };
        let (x, beta, threshold) = (
            call.operand("self")?,
            call.scalar(beta),
            call.scalar(threshold),
        );
        let argument = call.binary(Binary::Mul, x, beta)?;
        let linear = call.emit(Op::Compare(Compare::Less), &[threshold, argument])?;
        call.emit(Op::Where, &[linear, x, y]).map(Made::Value)
    }

    fn glu(call: &mut Call<'_, '_>) -> Result<Made> {
        let x = call.input()?;
        let shape = call.shape(x);
        let axis = call
            .axis("dim", shape.len())?
            .unwrap_or(shape.len().saturating_sub(1));
        let half = views::length(&shape, axis)?.floor_div(2)?;
        call.compose(|graph| {
            let values = graph.slice(x, axis, 0.into(), half.clone())?;
            let gate = graph.slice(x, axis, half.clone(), half.add(&half)?)?;
            let gate = graph.node(Op::Unary(Unary::Sigmoid), &[gate])?;
            graph.binary(Binary::Mul, values, gate)
        })
        .map(Made::Value)
    }

    fn prelu(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, slope) = (call.input()?, call.tensor("weight")?);
        let mut column = vec![Dim::number(1); call.shape(x).len().saturating_sub(1)];
        if let Some(channels) = column.first_mut() {
            *channels = Dim::product(&call.shape(slope))?;
        }
        let slope = call.reshape(slope, column)?;
        call.binary(Binary::Prelu, x, slope).map(Made::Value)
    }

    fn clamp(call: &mut Call<'_, '_>, min: (&str, f32), max: (&str, f32)) -> Result<Made> {
        let mut x = call.operand(call.first())?;
        let varies = |name| {
            matches!(
                call.argument(name),
                Some(Argument::Tensor(_) | Argument::Size(_) | Argument::Symbolic(_))
            )
        };
        if call.dtype(x) != DType::F32 || varies(min.0) || varies(max.0) {
            for ((name, default), op) in [(min, Binary::Max), (max, Binary::Min)] {
                let limit = match call.argument(name) {
                    Some(_) => call.operand(name)?,
                    None if default.is_finite() => call.number(default.into(), call.dtype(x))?,
                    None => continue,
                };
                x = call.binary(op, x, limit)?;
            }
            return call.result(x);
        }
        let limit = |(name, default): (&str, f32)| {
            call.float(name)
                .map(|given| given.map_or(default, |number| number as f32))
        };
        let (min, max) = (limit(min)?, limit(max)?);
        // Where the limits cross, PyTorch gives the upper one.
        let min = if min > max { max } else { min };
        call.emit(Op::Clamp(Clamp { min, max }), &[x])
            .map(Made::Value)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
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
        ("Gelu", "gelu gelu_tanh", gelu),
        ("Swish", "silu", |c| swish(c, 1.0)),
        ("Mish", "softplus tanh mul", |c| {
            let gate = chain(c, &[Unary::Softplus, Unary::Tanh])?;
            one(c.binary(Binary::Mul, c.input(0)?, gate))
        }),
        ("Softsign", "abs add div", |c| {
            let magnitude = chain(c, &[Unary::Abs])?;
            let divisor = c.with_number(Binary::Add, magnitude, 1.0)?;
            one(c.binary(Binary::Div, c.input(0)?, divisor))
        }),
        ("GeGLU", "gelu gelu_tanh", |c| gated(gelu(c), c)),
        ("SwiGLU", "silu", |c| gated(swish(c, 1.0), c)),
        ("Celu", "expm1", |c| {
            let alpha = f64::from(c.float("alpha", 1.0)?);
            c.formula(&|[x]| Ok(x.only(x.gt(0), (x / alpha).map(Unary::Expm1) * alpha)))
        }),
        ("ThresholdedRelu", "where", |c| {
            let least = f64::from(c.float("alpha", 1.0)?);
            c.formula(&|[x]| Ok(x.only(x.gt(least), 0)))
        }),
        ("Shrink", "where", |c| {
            let [bias, least] = [c.float("bias", 0.0)?, c.float("lambd", 0.5)?].map(f64::from);
            c.formula(&|[x]| {
                Ok((x.float() - x.float().sign() * bias)
                    .only(x.float().abs().gt(least), 0)
                    .cast(x.dtype()))
            })
        }),
    ];

    fn chain(call: &mut Call<'_, '_>, ops: &[Unary]) -> Result<ValueId> {
        ops.iter()
            .try_fold(call.input(0)?, |x, &op| call.unary(op, x))
    }

    fn gelu(call: &mut Call<'_, '_>) -> Made {
        let function = call.choice(
            "approximate",
            &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)],
        )?;
        apply(call, Op::Unary(function))
    }

    /// The gate that `made` holds, times the second input.
    fn gated(made: Made, call: &mut Call<'_, '_>) -> Made {
        one(call.binary(Binary::Mul, made?[0], call.input(1)?))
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

    pub fn leaky_relu(call: &mut Call<'_, '_>) -> Made {
        let slope = call.float("alpha", 0.01)?;
        apply(call, Op::Unary(Unary::LeakyRelu(slope)))
    }

    pub fn swish(call: &mut Call<'_, '_>, default: f32) -> Made {
        let (x, alpha) = (call.input(0)?, call.float("alpha", default)?);
        if alpha == 1.0 {
            return apply(call, Op::Unary(Unary::Silu));
        }
        let scaled = call.with_number(Binary::Mul, x, alpha)?;
        let gate = call.unary(Unary::Sigmoid, scaled)?;
        one(call.binary(Binary::Mul, x, gate))
    }
}
