//! Mathematical functions of one element, and the export of all that take one element.

pub(crate) mod aten {
    use std::f64::consts::{FRAC_1_SQRT_2, PI};

    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("neg", "neg negative", |call| of(call, |x| -x)),
        ("abs", "abs absolute", |call| of(call, |x| x.abs())),
        ("exp", "exp", |call| unary(call, Unary::Exp)),
        ("sqrt", "sqrt", |call| unary(call, Unary::Sqrt)),
        ("erf", "erf special_erf", |call| unary(call, Unary::Erf)),
        ("log", "log", |call| unary(call, Unary::Log)),
        ("sin", "sin", |call| unary(call, Unary::Sin)),
        ("cos", "cos", |call| unary(call, Unary::Cos)),
        ("floor", "floor", |call| of(call, |x| x.floor())),
        ("round", "round", |call| unary(call, Unary::Round)),
        ("floor", "ceil", |call| of(call, |x| x.ceil())),
        ("floor", "trunc fix", |call| of(call, |x| x.trunc())),
        ("floor", "frac", |call| of(call, |x| x - x.trunc())),
        ("less", "sign sgn", |call| of(call, |x| x.sign())),
        ("log1p", "log1p special_log1p", |call| {
            unary(call, Unary::Log1p)
        }),
        ("expm1", "expm1 special_expm1", |call| {
            unary(call, Unary::Expm1)
        }),
        ("erfc", "erfc special_erfc", |call| unary(call, Unary::Erfc)),
        ("tan", "tan", |call| unary(call, Unary::Tan)),
        ("asin", "asin arcsin", |call| unary(call, Unary::Asin)),
        ("acos", "acos arccos", |call| unary(call, Unary::Acos)),
        ("atan", "atan arctan", |call| unary(call, Unary::Atan)),
        ("sinh", "sinh", |call| unary(call, Unary::Sinh)),
        ("cosh", "cosh", |call| unary(call, Unary::Cosh)),
        ("asinh", "asinh arcsinh", |call| unary(call, Unary::Asinh)),
        ("acosh", "acosh arccosh", |call| unary(call, Unary::Acosh)),
        ("atanh", "atanh arctanh", |call| unary(call, Unary::Atanh)),
        ("pow", "exp2 special_exp2", |call| {
            of(call, |x| x.like(2).pow(x))
        }),
        ("mul", "deg2rad", |call| of(call, |x| x * (PI / 180.0))),
        ("mul", "rad2deg", |call| of(call, |x| x * (180.0 / PI))),
        ("sin", "sinc special_sinc", |call| {
            of(call, |x| {
                ((x * PI).map(Unary::Sin) / (x * PI)).unless(x.eq(0), 1)
            })
        }),
        ("erfc", "special_ndtr", |call| {
            of(call, |x| (x * -FRAC_1_SQRT_2).map(Unary::Erfc) * 0.5)
        }),
        ("log", "logit special_logit", |call| {
            let margin = call.float("eps")?.filter(|&margin| margin >= 0.0);
            call.formula(["self"], &|[x]| {
                let x = margin.map_or(x, |margin| {
                    x.unless(x.gt(1.0 - margin), 1.0 - margin)
                        .unless(x.lt(margin), margin)
                });
                Ok((x / (1.0 - x)).log())
            })
        }),
        ("round", "round.decimals", |call| {
            let decimals = call.float("decimals").required()?;
            let unit = (0..decimals.abs().min(400.0) as u32).fold(1.0, |unit, _| unit * 10.0);
            call.formula(["self"], &|[x]| {
                Ok(if decimals < 0.0 {
                    (x / unit).map(Unary::Round) * unit
                } else {
                    (x * unit).map(Unary::Round) / unit
                })
            })
        }),
        ("where", "nan_to_num", |call| {
            let given =
                |name, default: f32| Ok::<_, Error>(call.float(name)?.unwrap_or(default.into()));
            let (nan, high, low) = (
                given("nan", 0.0)?,
                given("posinf", f32::MAX)?,
                given("neginf", f32::MIN)?,
            );
            call.formula(["self"], &|[x]| {
                let is = |value| x.float().eq(value);
                Ok(x.unless(x.is_nan(), nan)
                    .unless(is(f64::INFINITY), high)
                    .unless(is(f64::NEG_INFINITY), low))
            })
        }),
        ("log", "log2", |call| {
            scaled(call, 1.0, Unary::Log, std::f64::consts::LOG2_E)
        }),
        ("log", "log10", |call| {
            scaled(call, 1.0, Unary::Log, std::f64::consts::LOG10_E)
        }),
    ];

    pub fn of(call: &mut Call<'_, '_>, function: fn(Term) -> Term) -> Result<Made> {
        call.formula([call.first()], &|[x]| Ok(function(x)))
    }

    /// Only a function that keeps whole numbers whole has an integer result.
    pub fn unary(call: &mut Call<'_, '_>, function: Unary) -> Result<Made> {
        call.formula([call.first()], &|[x]| {
            Ok(if function == Unary::Round && x.dtype() != DType::F32 {
                x
            } else {
                x.map(function)
            })
        })
    }

    /// `function(x * before) * after`.
    pub fn scaled(
        call: &mut Call<'_, '_>,
        before: f64,
        function: Unary,
        after: f64,
    ) -> Result<Made> {
        let (x, before, after) = (
            call.operand("self")?,
            call.scalar(before),
            call.scalar(after),
        );
        let x = call.binary(Binary::Mul, x, before)?;
        let y = call.emit(Op::Unary(function), &[x])?;
        call.binary(Binary::Mul, y, after).map(Made::Value)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Abs", "abs", |c| c.formula(&|[x]| Ok(x.abs()))),
        ("Neg", "neg", |c| c.formula(&|[x]| Ok(-x))),
        ("Sign", "less cast sub", |c| {
            c.formula(&|[x]| Ok(x.sign().unless(x.is_nan(), x)))
        }),
        ("Exp", "exp", |c| apply(c, Op::Unary(Unary::Exp))),
        ("Log", "log", |c| apply(c, Op::Unary(Unary::Log))),
        ("Sqrt", "sqrt", |c| apply(c, Op::Unary(Unary::Sqrt))),
        ("Erf", "erf", |c| apply(c, Op::Unary(Unary::Erf))),
        ("Sin", "sin", |c| apply(c, Op::Unary(Unary::Sin))),
        ("Cos", "cos", |c| apply(c, Op::Unary(Unary::Cos))),
        ("Floor", "floor", |c| apply(c, Op::Unary(Unary::Floor))),
        ("Ceil", "floor neg", |c| c.formula(&|[x]| Ok(x.ceil()))),
        ("Round", "round", |c| apply(c, Op::Unary(Unary::Round))),
        ("Reciprocal", "div", |c| {
            let unit = c.scalar(1f32);
            one(c.binary(Binary::Div, unit, c.input(0)?))
        }),
        ("IsNaN", "not_equal", |c| {
            one(c.emit(Op::Compare(Compare::NotEqual), &[c.input(0)?; 2]))
        }),
        ("IsInf", "equal or", is_infinite),
        ("Log1p", "log1p", |c| apply(c, Op::Unary(Unary::Log1p))),
        ("Expm1", "expm1", |c| apply(c, Op::Unary(Unary::Expm1))),
        ("Tan", "tan", |c| apply(c, Op::Unary(Unary::Tan))),
        ("Asin", "asin", |c| apply(c, Op::Unary(Unary::Asin))),
        ("Acos", "acos", |c| apply(c, Op::Unary(Unary::Acos))),
        ("Atan", "atan", |c| apply(c, Op::Unary(Unary::Atan))),
        ("Sinh", "sinh", |c| apply(c, Op::Unary(Unary::Sinh))),
        ("Cosh", "cosh", |c| apply(c, Op::Unary(Unary::Cosh))),
        ("Asinh", "asinh", |c| apply(c, Op::Unary(Unary::Asinh))),
        ("Acosh", "acosh", |c| apply(c, Op::Unary(Unary::Acosh))),
        ("Atanh", "atanh", |c| apply(c, Op::Unary(Unary::Atanh))),
    ];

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
                Unary::Tan => "Tan",
                Unary::Asin => "Asin",
                Unary::Acos => "Acos",
                Unary::Atan => "Atan",
                Unary::Sinh => "Sinh",
                Unary::Cosh => "Cosh",
                Unary::Asinh => "Asinh",
                Unary::Acosh => "Acosh",
                Unary::Atanh => "Atanh",
                Unary::Erfc => {
                    let (unit, erf) = (self.scalar(1f32), self.plain("Erf", &[x]));
                    return Ok(self.plain("Sub", &[&unit, &erf]));
                }
                // Near 0, the plain formulas lose the digits that these keep.
                Unary::Expm1 => {
                    let (half, growth) = (self.with_number("Mul", x, 0.5), self.plain("Exp", &[x]));
                    let (slope, sum) = (
                        self.plain("Tanh", &[&half]),
                        self.with_number("Add", &growth, 1.0),
                    );
                    return Ok(self.plain("Mul", &[&slope, &sum]));
                }
                Unary::Log1p => {
                    let (one_more, two_more) = (
                        self.with_number("Add", x, 1.0),
                        self.with_number("Add", x, 2.0),
                    );
                    let (far, ratio) = (
                        self.plain("Log", &[&one_more]),
                        self.plain("Div", &[x, &two_more]),
                    );
                    let (half, size) = (self.plain("Atanh", &[&ratio]), self.plain("Abs", &[x]));
                    let (near, is_near) = (
                        self.with_number("Mul", &half, 2.0),
                        self.with_number("Less", &size, 0.5),
                    );
                    return Ok(self.plain("Where", &[&is_near, &near, &far]));
                }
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
