//! Arithmetic on two operands.

pub(crate) mod aten {
    use crate::pt2::translation::*;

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
            Some(_) => unary::truncate(call, ratio),
        }
    }

    /// `value` times the argument `factor`, which is 1 by default.
    pub fn scaled(call: &mut Call<'_, '_>, value: ValueId, factor: &str) -> Result<ValueId> {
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
            Op::Binary(op) => w.binary(*op, all, dtype)?,
            _ => return Ok(None),
        }))
    }

    impl Writer<'_> {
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
                Binary::And => "And",
                Binary::Or => "Or",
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
