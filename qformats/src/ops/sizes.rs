//! Symbolic sizes, and arithmetic on them.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("range", "sym_size.int", |call| {
            let shape = call.input_shape()?;
            views::length(&shape, call.axis("dim", shape.len()).required()?).map(Made::Size)
        }),
        ("range", "sym_numel", |call| {
            Ok(Made::Size(Dim::product(&call.input_shape()?)?))
        }),
        (
            "range",
            "sym_stride.int sym_storage_offset sym_is_contiguous",
            layout,
        ),
        ("size", "item _local_scalar_dense is_nonzero", item),
    ];

    pub const PYTHON_TABLE: Table = &[
        ("range", "add", |call| arithmetic(call, Binary::Add)),
        ("range", "sub", |call| arithmetic(call, Binary::Sub)),
        ("range", "mul", |call| arithmetic(call, Binary::Mul)),
        ("range", "truediv", |call| arithmetic(call, Binary::Div)),
        ("range", "pow", |call| arithmetic(call, Binary::Pow)),
        ("range", "floordiv", |call| combine(call, Dim::over)),
        ("range", "mod", |call| {
            combine(call, |a, b| a.sub(&a.over(b)?.mul(b)?))
        }),
        ("range", "neg", |call| {
            Ok(Made::Size(operand(call, 0)?.negated()?))
        }),
        ("range", "pos", |call| operand(call, 0).map(Made::Size)),
        ("range", "eq", |call| {
            combine(call, |a, b| a.compared(Compare::Equal, b))
        }),
        ("range", "ne", |call| {
            combine(call, |a, b| a.compared(Compare::NotEqual, b))
        }),
        ("range", "lt", |call| {
            combine(call, |a, b| a.compared(Compare::Less, b))
        }),
        ("range", "gt", |call| {
            combine(call, |a, b| b.compared(Compare::Less, a))
        }),
        ("range", "le", |call| {
            combine(call, |a, b| a.compared(Compare::LessOrEqual, b))
        }),
        ("range", "ge", |call| {
            combine(call, |a, b| b.compared(Compare::LessOrEqual, a))
        }),
        ("range", "and_", |call| logic(call, Dim::lesser)),
        ("range", "or_", |call| logic(call, Dim::greater)),
    ];

    pub const MATH_TABLE: Table = &[
        ("range", "floor", |call| {
            whole(call, |a, b| a.over(b), |x| x.floor())
        }),
        ("range", "ceil", |call| {
            whole(call, |a, b| a.negated()?.over(b)?.negated(), |x| x.ceil())
        }),
        ("range", "trunc", truncated),
    ];

    pub const TORCH_TABLE: Table = &[
        ("range", "sym_int", truncated),
        ("range", "sym_float", |call| {
            Ok(Made::Bindings(vec![Binding::Real(real(call, 0)?)]))
        }),
        ("range", "sym_min", |call| arithmetic(call, Binary::Min)),
        ("range", "sym_max", |call| arithmetic(call, Binary::Max)),
        ("range", "sym_not", |call| {
            Ok(Made::Size(Dim::number(1).sub(&operand(call, 0)?)?))
        }),
        ("range", "sym_ite", |call| {
            Ok(Made::Size(
                operand(call, 0)?.choose(&operand(call, 1)?, &operand(call, 2)?)?,
            ))
        }),
        ("sqrt", "sym_sqrt _sym_sqrt", |call| {
            let given = real(call, 0)?;
            let value = call.emit(Op::Unary(Unary::Sqrt), &[given.value])?;
            Ok(Made::Bindings(vec![Binding::Real(Real {
                value,
                ratio: None,
                ..given
            })]))
        }),
    ];

    /// That of a row-major tensor, since no other has one here.
    fn layout(call: &mut Call<'_, '_>) -> Result<Made> {
        let (shape, meta) = (call.input_shape()?, call.recorded_input()?);
        if views::is_dense(meta) != Some(true) || meta.storage_offset.example() != Some(0) {
            return refuse("of a tensor that is not contiguous; call `contiguous` on it first");
        }
        Ok(Made::Size(match call.axis("dim", shape.len())? {
            Some(axis) => Dim::product(shape.get(axis + 1..).unwrap_or_default())?,
            None => usize::from(call.name() == "sym_is_contiguous").into(),
        }))
    }

    fn item(call: &mut Call<'_, '_>) -> Result<Made> {
        let x = call.input()?;
        let value = if call.name() == "is_nonzero" {
            call.cast(x, DType::Bool)?
        } else {
            x
        };
        let value = call.reshape(value, Vec::new())?;
        if call.dtype(value) == DType::F32 {
            return Ok(Made::Bindings(vec![Binding::Real(Real {
                value,
                ratio: None,
                rounds_alike: true,
            })]));
        }
        let symbol = call
            .recorded_size()
            .and_then(|size| Some(size.as_symbol()?.to_owned()));
        let is_natural = call.dtype(value) == DType::Bool
            || symbol.is_some_and(|symbol| call.memory.natural.contains(&*symbol));
        measure(call, value, |x| x, is_natural)
    }

    fn measure(
        call: &mut Call<'_, '_>,
        value: ValueId,
        round: fn(Term) -> Term,
        is_natural: bool,
    ) -> Result<Made> {
        let mut size = Dim::number(0);
        call.trace(value, &mut |x| {
            size = if is_natural {
                round(x).measure()
            } else {
                round(x).measure_signed()
            }?;
            Ok(Vec::new())
        })?;
        Ok(Made::Size(size))
    }

    fn argument<'a>(call: &Call<'_, 'a>, position: usize) -> Result<&'a Argument> {
        Ok(call.node.inputs.get(position).map(|input| &input.arg)).required()
    }

    fn operand(call: &Call<'_, '_>, position: usize) -> Result<Dim> {
        call.size_of(argument(call, position)?)
    }

    fn combine(call: &Call<'_, '_>, op: fn(&Dim, &Dim) -> qgraph::Result<Dim>) -> Result<Made> {
        Ok(Made::Size(op(&operand(call, 0)?, &operand(call, 1)?)?))
    }

    fn logic(call: &Call<'_, '_>, op: fn(&Dim, &Dim) -> qgraph::Result<Dim>) -> Result<Made> {
        match argument(call, 0)? {
            Argument::Symbolic(_) | Argument::Bool(_) => combine(call, op),
            _ => refuse("on the bits of sizes"),
        }
    }

    /// A float as a ratio of small numbers, if its product with a multiple of the lower one is never off by a rounding.
    pub fn fraction(number: f64) -> Option<[Dim; 2]> {
        let below = (1..=1024)
            .map(f64::from)
            .find(|below| (number * below).round() / below == number)?;
        let above = (number * below).round();
        let is_exact = above.abs() < 1e12
            && (1..=1 << 14)
                .map(f64::from)
                .all(|times| times * below * number == times * above);
        is_exact.then(|| [above, below].map(|it| Dim::number(it as i64)))
    }

    fn real(call: &mut Call<'_, '_>, position: usize) -> Result<Real> {
        let given = argument(call, position)?;
        let (value, ratio) = match (call.real(given), given) {
            (Some(real), _) => return Ok(real.clone()),
            (_, Argument::Float(number)) => {
                let number = Ok(number.value()).required()?;
                (call.scalar(number), fraction(number))
            }
            _ => {
                let size = call.size_of(given)?;
                (call.size_as(&size, DType::F32)?, Some([size, 1.into()]))
            }
        };
        Ok(Real {
            value,
            rounds_alike: ratio.is_some(),
            ratio,
        })
    }

    /// On sizes, or on floats if an operand or the result is one.
    fn arithmetic(call: &mut Call<'_, '_>, function: Binary) -> Result<Made> {
        if let (Ok(a), Ok(b)) = (operand(call, 0), operand(call, 1)) {
            let whole = match (function, b.size()) {
                (Binary::Add, _) => Some(a.add(&b)),
                (Binary::Sub, _) => Some(a.sub(&b)),
                (Binary::Mul, _) => Some(a.mul(&b)),
                (Binary::Min, _) => Some(a.lesser(&b)),
                (Binary::Max, _) => Some(a.greater(&b)),
                (Binary::Pow, Some(exponent @ ..64)) => Some(Dim::product(&vec![a; exponent])),
                _ => None,
            };
            if let Some(size) = whole {
                return Ok(Made::Size(size?));
            }
        }
        let (a, b) = (real(call, 0)?, real(call, 1)?);
        let ratio = a.ratio.zip(b.ratio).and_then(|([a, a_by], [b, b_by])| {
            let (left, right, below) = (
                a.mul(&b_by).ok()?,
                b.mul(&a_by).ok()?,
                a_by.mul(&b_by).ok()?,
            );
            Some(match function {
                Binary::Add => [left.add(&right).ok()?, below],
                Binary::Sub => [left.sub(&right).ok()?, below],
                Binary::Mul => [a.mul(&b).ok()?, below],
                Binary::Div => [left, right],
                _ => return None,
            })
        });
        let value = call.binary(function, a.value, b.value)?;
        Ok(Made::Bindings(vec![Binding::Real(Real {
            value,
            ratio,
            rounds_alike: a.rounds_alike && b.rounds_alike,
        })]))
    }

    /// A float rounded to a size, by `divide` if its ratio is known.
    fn whole(
        call: &mut Call<'_, '_>,
        divide: fn(&Dim, &Dim) -> qgraph::Result<Dim>,
        round: fn(Term) -> Term,
    ) -> Result<Made> {
        match real(call, 0)? {
            Real {
                ratio: Some([above, below]),
                ..
            } => Ok(Made::Size(divide(&above, &below)?)),
            Real {
                value,
                rounds_alike: true,
                ..
            } => measure(call, value, round, false),
            _ => refuse(
                "of a size times a fraction that a float does not hold; multiply and divide by whole numbers",
            ),
        }
    }

    fn truncated(call: &mut Call<'_, '_>) -> Result<Made> {
        let towards_zero = |a: &Dim, b: &Dim| {
            a.mul(b)?
                .compared(Compare::Less, &0.into())?
                .choose(&a.negated()?.over(b)?.negated()?, &a.over(b)?)
        };
        whole(call, towards_zero, |x| x.trunc())
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Shape", "range", shape),
        ("Size", "range", |c| {
            let count = Dim::product(&c.shape(c.input(0)?))?;
            one(c.compose().size(&count))
        }),
    ];

    fn shape(call: &mut Call<'_, '_>) -> Made {
        let shape = call.shape(call.input(0)?);
        let rank = shape.len() as i64;
        let clamped =
            |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
        let (start, end) = (
            clamped(call.int("start", 0)?),
            clamped(call.int("end", rank)?),
        );
        let sizes = shape[start..end.max(start)].iter();
        let sizes = sizes.map(|size| call.compose().range(size.clone(), Dim::number(1), 1));
        match sizes.collect::<Result<Vec<_>, _>>()? {
            sizes if sizes.is_empty() => {
                Ok(vec![call.constant(Tensor::new::<i64>([0], Vec::new())?)])
            }
            sizes => one(call.emit(Op::Concat { axis: 0 }, &sizes)),
        }
    }
}
