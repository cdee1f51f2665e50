//! Activations and other functions of one element.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("relu", "relu", |call| apply(call, Op::Clamp(Clamp::RELU))),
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
        ("sigmoid", "sigmoid", |call| unary(call, Unary::Sigmoid)),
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
        ("neg", "neg negative", |call| unary(call, Unary::Neg)),
        ("abs", "abs absolute", |call| unary(call, Unary::Abs)),
        ("exp", "exp", |call| unary(call, Unary::Exp)),
        ("sqrt", "sqrt", |call| unary(call, Unary::Sqrt)),
        ("erf", "erf", |call| unary(call, Unary::Erf)),
        ("log", "log", |call| unary(call, Unary::Log)),
        ("sin", "sin", |call| unary(call, Unary::Sin)),
        ("cos", "cos", |call| unary(call, Unary::Cos)),
        ("floor", "floor", |call| unary(call, Unary::Floor)),
        ("round", "round", |call| unary(call, Unary::Round)),
        ("floor", "ceil", |call| {
            chain(call, &[Unary::Neg, Unary::Floor, Unary::Neg])
        }),
        ("floor", "trunc", |call| {
            let x = call.operand_as("self", DType::F32)?;
            let whole = truncate(call, x)?;
            call.result(whole)
        }),
        ("less", "sign", sign),
        ("log", "log1p", |call| {
            let (x, one) = (call.operand("self")?, call.scalar(1.0));
            let sum = call.binary(Binary::Add, x, one)?;
            call.emit(Op::Unary(Unary::Log), &[sum]).map(Made::Value)
        }),
        ("log", "log2", |call| {
            scaled(call, 1.0, Unary::Log, std::f64::consts::LOG2_E)
        }),
        ("log", "log10", |call| {
            scaled(call, 1.0, Unary::Log, std::f64::consts::LOG10_E)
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

    fn unary(call: &mut Call<'_, '_>, function: Unary) -> Result<Made> {
        chain(call, &[function])
    }

    /// Applies functions in turn. Only those that keep whole numbers whole have integer results.
    fn chain(call: &mut Call<'_, '_>, functions: &[Unary]) -> Result<Made> {
        let mut x = call.operand(call.first())?;
        let dtype = call.dtype(x);
        for &function in functions {
            x = match function {
                Unary::Floor | Unary::Round if dtype != DType::F32 => x,
                Unary::Neg | Unary::Abs if dtype != DType::F32 => {
                    let zero = call.number(0.0, dtype)?;
                    let negated = call.binary(Binary::Sub, zero, x)?;
                    if function == Unary::Neg {
                        negated
                    } else {
                        call.binary(Binary::Max, x, negated)?
                    }
                }
                _ => call.emit(Op::Unary(function), &[x])?,
            };
        }
        call.result(x)
    }

    /// `function(x * before) * after`.
    fn scaled(call: &mut Call<'_, '_>, before: f64, function: Unary, after: f64) -> Result<Made> {
        let (x, before, after) = (
            call.operand("self")?,
            call.scalar(before),
            call.scalar(after),
        );
        let x = call.binary(Binary::Mul, x, before)?;
        let y = call.emit(Op::Unary(function), &[x])?;
        call.binary(Binary::Mul, y, after).map(Made::Value)
    }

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

    /// Rounds floats towards zero.
    pub fn truncate(call: &mut Call<'_, '_>, x: ValueId) -> Result<ValueId> {
        let size = call.emit(Op::Unary(Unary::Abs), &[x])?;
        let whole = call.emit(Op::Unary(Unary::Floor), &[size])?;
        let negated = call.emit(Op::Unary(Unary::Neg), &[whole])?;
        let negative = call.emit(Op::Compare(Compare::Less), &[x, size])?;
        call.emit(Op::Where, &[negative, negated, whole])
    }

    fn sign(call: &mut Call<'_, '_>) -> Result<Made> {
        let x = call.operand("self")?;
        let zero = call.number(0.0, call.dtype(x))?;
        let mut count = |pair: [ValueId; 2]| {
            let holds = call.emit(Op::Compare(Compare::Less), &pair)?;
            call.cast(holds, call.dtype(x))
        };
        let (positive, negative) = (count([zero, x])?, count([x, zero])?);
        let sign = call.binary(Binary::Sub, positive, negative)?;
        call.result(sign)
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
                Some(Argument::Tensor(_) | Argument::Size(_))
            )
        };
        if call.dtype(x) != DType::F32 || varies(min.0) || varies(max.0) {
            for (name, op) in [(min.0, Binary::Max), (max.0, Binary::Min)] {
                if call.argument(name).is_some() {
                    let limit = call.operand(name)?;
                    x = call.binary(op, x, limit)?;
                }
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

    pub fn leaky_relu(call: &mut Call<'_, '_>) -> Made {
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

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, x, .. } = at;
        Ok(Some(match op {
            Op::Clamp(clamp) => w.clamp(x, *clamp),
            Op::Unary(op) => w.unary(*op, x)?,
            _ => return Ok(None),
        }))
    }

    impl Writer<'_> {
        pub fn unary(&mut self, op: Unary, x: &str) -> Result<String> {
            let name = match op {
                Unary::Sigmoid => "Sigmoid",
                Unary::Tanh => "Tanh",
                Unary::Hardswish => "HardSwish",
                Unary::Neg => "Neg",
                Unary::Abs => "Abs",
                Unary::Exp => "Exp",
                Unary::Sqrt => "Sqrt",
                Unary::Erf => "Erf",
                Unary::Log => "Log",
                Unary::Sin => "Sin",
                Unary::Cos => "Cos",
                Unary::Floor => "Floor",
                Unary::Round => "Round",
                Unary::Softplus => "Softplus",
                Unary::Hardsigmoid => {
                    return Ok(self.node("HardSigmoid", &[x], vec![float("alpha", 1.0 / 6.0)]));
                }
                Unary::LeakyRelu(slope) => {
                    return Ok(self.node("LeakyRelu", &[x], vec![float("alpha", slope)]));
                }
                Unary::Elu(alpha) => {
                    return Ok(self.node("Elu", &[x], vec![float("alpha", alpha)]));
                }
                Unary::Silu => {
                    let gate = self.plain("Sigmoid", &[x]);
                    return Ok(self.plain("Mul", &[x, &gate]));
                }
                Unary::Gelu => {
                    let scaled = self.with_number("Div", x, std::f32::consts::SQRT_2);
                    return Ok(self.gelu(x, "Erf", &scaled));
                }
                Unary::GeluTanh => {
                    let cube = self.with_number("Pow", x, 3.0);
                    let cube = self.with_number("Mul", &cube, 0.044715);
                    let sum = self.plain("Add", &[x, &cube]);
                    let scaled = self.with_number("Mul", &sum, std::f32::consts::FRAC_2_PI.sqrt());
                    return Ok(self.gelu(x, "Tanh", &scaled));
                }
                _ => return refuse(format!("{op:?} cannot be exported")),
            };
            Ok(self.plain(name, &[x]))
        }

        /// `x * (1 + curve(argument)) / 2`.
        fn gelu(&mut self, x: &str, curve: &str, argument: &str) -> String {
            let gate = self.plain(curve, &[argument]);
            let gate = self.with_number("Add", &gate, 1.0);
            let doubled = self.plain("Mul", &[x, &gate]);
            self.with_number("Mul", &doubled, 0.5)
        }
    }
}
