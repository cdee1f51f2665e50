//! Arithmetic on two operands.

pub(crate) mod aten {
    use std::f64::consts::LN_2;

    use crate::pt2::translation::*;

    pub const PAIR: [&str; 2] = ["self", "other"];

    pub const TABLE: Table = &[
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
            match call.float("exponent") {
                Ok(Some(exponent)) => power(call, exponent),
                _ => binary(call, Binary::Pow, "self", "exponent"),
            }
        }),
        (
            "pow",
            "pow.Scalar pow.Tensor pow.Tensor_Tensor float_power.Scalar float_power.Tensor float_power.Tensor_Scalar float_power.Tensor_Tensor",
            |call| binary(call, Binary::Pow, "self", "exponent"),
        ),
        ("min", "minimum min.other", |call| {
            binary(call, Binary::Min, "self", "other")
        }),
        ("max", "maximum max.other", |call| {
            binary(call, Binary::Max, "self", "other")
        }),
        (
            "remainder",
            "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
            |call| binary(call, Binary::Remainder, "self", "other"),
        ),
        ("remainder", "fmod.Tensor fmod.Scalar", |call| {
            call.formula(PAIR, &|[a, b]| Ok(a.fmod(b)))
        }),
        (
            "div",
            "floor_divide floor_divide.Tensor floor_divide.Scalar",
            |call| divide(call, Some("floor")),
        ),
        (
            "div",
            "div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode",
            |call| divide(call, call.text("rounding_mode")),
        ),
        ("mul", "addcmul", |call| add_to(call, Binary::Mul)),
        ("div", "addcdiv", |call| add_to(call, Binary::Div)),
        ("mul", "lerp.Scalar lerp.Tensor", |call| {
            call.formula(["self", "end", "weight"], &|[a, b, t]| {
                Ok((a + (b - a) * t).only(t.abs().lt(0.5), b - (b - a) * (1.0 - t)))
            })
        }),
        ("atan", "atan2 arctan2", |call| {
            call.formula(PAIR, &|[a, b]| Ok(a.atan2(b)))
        }),
        ("sqrt", "hypot", |call| {
            call.formula(PAIR, &|[a, b]| Ok(a.hypot(b)))
        }),
        ("max", "fmax", |call| {
            call.formula(PAIR, &|[a, b]| {
                Ok(a.max(b).unless(a.is_nan(), b).unless(b.is_nan(), a))
            })
        }),
        ("min", "fmin", |call| {
            call.formula(PAIR, &|[a, b]| {
                Ok(a.min(b).unless(a.is_nan(), b).unless(b.is_nan(), a))
            })
        }),
        ("abs", "copysign.Tensor copysign.Scalar", |call| {
            call.formula(PAIR, &|[a, b]| Ok(a.abs().unless(b.has_sign(), -a.abs())))
        }),
        ("log1p", "logaddexp", |call| {
            call.formula(PAIR, &|[a, b]| Ok(a.log_add_exp(b)))
        }),
        ("log1p", "logaddexp2", |call| {
            call.formula(PAIR, &|[a, b]| Ok((a * LN_2).log_add_exp(b * LN_2) / LN_2))
        }),
        (
            "log",
            "xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other special_xlogy",
            |call| {
                call.formula(PAIR, &|[a, b]| {
                    Ok((a * b.log()).unless(a.eq(0) & b.eq(b), 0))
                })
            },
        ),
        ("pow", "ldexp.Tensor", |call| {
            call.formula(PAIR, &|[a, b]| Ok(a * b.like(2).pow(b)))
        }),
        ("where", "heaviside", |call| {
            call.formula(["self", "values"], &|[x, at_zero]| {
                Ok(at_zero.only(x.eq(0), x.gt(0).cast(x.dtype())))
            })
        }),
        (
            "pow",
            "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor __lshift__.Tensor __lshift__.Scalar",
            |call| call.formula(PAIR, &|[a, b]| Ok(a.shifted(b, true))),
        ),
        (
            "pow",
            "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor __rshift__.Tensor __rshift__.Scalar",
            |call| call.formula(PAIR, &|[a, b]| Ok(a.shifted(b, false))),
        ),
    ];

    fn binary(call: &mut Call<'_, '_>, op: Binary, left: &str, right: &str) -> Result<Made> {
        let (left, right) = (call.operand(left)?, call.operand(right)?);
        let right = scaled(call, right, "alpha")?;
        let value = call.binary(op, left, right)?;
        call.result(value)
    }

    fn divide(call: &mut Call<'_, '_>, rounding: Option<&str>) -> Result<Made> {
        call.formula(PAIR, &|[a, b]| {
            Ok(match rounding {
                Some("floor") => a.floor_divide(b),
                Some(_) if a.dtype() == DType::F32 => (a / b).trunc(),
                _ => a / b,
            })
        })
    }

    fn add_to(call: &mut Call<'_, '_>, function: Binary) -> Result<Made> {
        let a = call.operand("tensor1")?;
        let operands = [
            call.operand("self")?,
            scaled(call, a, "value")?,
            call.operand("tensor2")?,
        ];
        call.gives(operands, &|[x, a, b]| Ok(x + a.binary(function, b)))
    }

    /// `value` times the argument `factor`, which is 1 by default.
    pub fn scaled(call: &mut Call<'_, '_>, value: ValueId, factor: &str) -> Result<ValueId> {
        match call.float(factor) {
            Ok(None | Some(1.0)) => Ok(value),
            _ => {
                let factor = call.operand_as(factor, call.dtype(value))?;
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
            size => {
                let size = call.number(size, call.dtype(x))?;
                call.binary(Binary::Pow, x, size)?
            }
        };
        if exponent < 0.0 {
            let one = call.scalar(1.0);
            result = call.emit(Op::Binary(Binary::Div), &[one, result])?;
        }
        call.result(result)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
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
                Some(grid) => apply(c, Op::DynamicQuantize(grid)),
                None => one(fold(c, Binary::Add)),
            }
        }),
        ("Mean", "add div", |c| {
            let sum = fold(c, Binary::Add)?;
            one(c.with_number(Binary::Div, sum, c.inputs.len() as f32))
        }),
        ("BitwiseAnd", "and", |c| pair(c, Op::Binary(Binary::And))),
        ("BitwiseOr", "or", |c| pair(c, Op::Binary(Binary::Or))),
        ("BitwiseXor", "and or", |c| {
            c.formula(&|[a, b]| Ok(a.xor(b)))
        }),
        ("BitwiseNot", "sub", |c| c.formula(&|[x]| Ok(!x))),
        ("BitShift", "pow", |c| {
            let left = c.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
            c.formula(&|[x, by]| Ok(x.shifted(by, left)))
        }),
    ];

    pub fn pair(call: &mut Call<'_, '_>, op: Op) -> Made {
        one(call.widened(&call.all_inputs()?, |call, inputs| call.emit(op, inputs)))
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
        call.formula(&|[a, b]| Ok(a.fmod(b)))
    }

    fn power(call: &mut Call<'_, '_>) -> Made {
        call.formula(&|[x, exponent]| {
            let working = if exponent.dtype() == DType::F32 {
                DType::F32
            } else {
                x.dtype()
            };
            Ok(x.cast(working).pow(exponent.cast(working)).cast(x.dtype()))
        })
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            node,
            op,
            all,
            x,
            shape,
            dtype,
        } = at;
        Ok(Some(match op {
            Op::Binary(Binary::Prelu) if shape != w.shape(node.output()) => {
                let wanted = w.sizes(w.shape(node.output()))?;
                let x = w.plain("Expand", &[x, &wanted]);
                w.plain("PRelu", &[&x, all[1]])
            }
            Op::Binary(Binary::Div)
                if dtype == DType::F32 && follows_sizes(w.graph, node.output()) =>
            {
                w.rounded_quotient(x, all[1])
            }
            Op::Binary(op) => w.binary(*op, all, dtype)?,
            _ => return Ok(None),
        }))
    }

    /// Whether a few steps lead to a value from sizes and constants alone, as to the positions of a resize.
    fn follows_sizes(graph: &qgraph::Graph, id: ValueId) -> bool {
        let mut pending = vec![id];
        for _ in 0..64 {
            match pending
                .pop()
                .map(|id| (graph.producer(id), graph.constant(id)))
            {
                None => return true,
                Some((None, None)) => break,
                Some((node, _)) => pending.extend(node.iter().flat_map(|node| &node.inputs)),
            }
        }
        false
    }

    impl Writer<'_> {
        /// OpenVINO multiplies by the reciprocal, and the last bit decides the pixel at a tie. So the quotient is
        /// corrected by its remainder, which is exact from halves of 12 bits.
        fn rounded_quotient(&mut self, a: &str, b: &str) -> String {
            let quotient = self.plain("Div", &[a, b]);
            let [ours, theirs] = [&quotient, b].map(|x| {
                let scaled = self.with_number("Mul", x, 4097.0);
                let rest = self.plain("Sub", &[&scaled, x]);
                let high = self.plain("Sub", &[&scaled, &rest]);
                let low = self.plain("Sub", &[x, &high]);
                [high, low]
            });
            let mut remainder = a.to_owned();
            for pair in ours
                .iter()
                .flat_map(|x| theirs.iter().map(move |y| [&x[..], y]))
            {
                let product = self.plain("Mul", &pair);
                remainder = self.plain("Sub", &[&remainder, &product]);
            }
            let error = self.plain("Div", &[&remainder, b]);
            let corrected = self.plain("Add", &[&quotient, &error]);
            let is_number = self.plain("Equal", &[&corrected, &corrected]);
            self.plain("Where", &[&is_number, &corrected, &quotient])
        }

        pub fn binary(&mut self, op: Binary, operands: &[&str], dtype: DType) -> Result<String> {
            let name = match op {
                Binary::Add => "Add",
                Binary::Sub => "Sub",
                Binary::Mul => "Mul",
                Binary::Div => "Div",
                Binary::Min => "Min",
                Binary::Max => "Max",
                Binary::Pow => "Pow",
                Binary::Prelu => "PRelu",
                Binary::And if dtype == DType::Bool => "And",
                Binary::Or if dtype == DType::Bool => "Or",
                Binary::And => "BitwiseAnd",
                Binary::Or => "BitwiseOr",
                Binary::Remainder if dtype != DType::F32 => "Mod",
                Binary::Remainder => return Ok(self.float_remainder(operands[0], operands[1])),
                _ => return refuse(format!("{op:?} cannot be exported")),
            };
            Ok(self.plain(name, operands))
        }

        /// On floats, `Mod` gives the sign of `a`, where that of `b` is wanted.
        fn float_remainder(&mut self, a: &str, b: &str) -> String {
            let rest = self.node("Mod", &[a, b], vec![int("fmod", 1)]);
            let sign = self.plain("Sign", &[b]);
            let agreement = self.plain("Mul", &[&rest, &sign]);
            let opposite = self.with_number("Less", &agreement, 0.0);
            let moved = self.plain("Add", &[&rest, b]);
            self.plain("Where", &[&opposite, &moved, &rest])
        }
    }
}
