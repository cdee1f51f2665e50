//! Comparisons, logic and choices.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("equal", "eq.Tensor eq.Scalar", |call| {
            compare(call, Compare::Equal, "self", "other")
        }),
        (
            "not_equal",
            "ne.Tensor ne.Scalar not_equal.Tensor not_equal.Scalar",
            |call| compare(call, Compare::NotEqual, "self", "other"),
        ),
        (
            "less",
            "lt.Tensor lt.Scalar less.Tensor less.Scalar",
            |call| compare(call, Compare::Less, "self", "other"),
        ),
        (
            "less",
            "gt.Tensor gt.Scalar greater.Tensor greater.Scalar",
            |call| compare(call, Compare::Less, "other", "self"),
        ),
        (
            "less_or_equal",
            "le.Tensor le.Scalar less_equal.Tensor less_equal.Scalar",
            |call| compare(call, Compare::LessOrEqual, "self", "other"),
        ),
        (
            "less_or_equal",
            "ge.Tensor ge.Scalar greater_equal.Tensor greater_equal.Scalar",
            |call| compare(call, Compare::LessOrEqual, "other", "self"),
        ),
        ("not_equal", "isnan", |call| {
            compare(call, Compare::NotEqual, "self", "self")
        }),
        ("equal", "isinf", |call| {
            against_infinity(call, Compare::Equal)
        }),
        ("less", "isfinite", |call| {
            against_infinity(call, Compare::Less)
        }),
        ("equal", "isposinf isneginf", |call| {
            let (x, sign) = (
                call.operand_as("self", DType::F32)?,
                if call.name() == "isposinf" { 1.0 } else { -1.0 },
            );
            call.gives([x], &|[x]| Ok(x.eq(sign * f64::INFINITY)))
        }),
        ("less", "signbit", |call| {
            let x = call.operand_as("self", DType::F32)?;
            call.gives([x], &|[x]| Ok(x.has_sign()))
        }),
        ("less_or_equal", "isclose", |call| {
            let (relative, absolute) = (
                call.float("rtol")?.unwrap_or(1e-5),
                call.float("atol")?.unwrap_or(1e-8),
            );
            let (nans_agree, pair) = (call.is("equal_nan")?, common(call, "self", "other")?);
            call.gives(pair, &|[a, b]| {
                let gap = (a - b).float().abs();
                let is_close = a.eq(b)
                    | (gap.lt(f64::INFINITY) & gap.le((b.float() * relative).abs() + absolute));
                Ok(if nans_agree {
                    is_close | (a.is_nan() & b.is_nan())
                } else {
                    is_close
                })
            })
        }),
        ("equal", "isin.Tensor_Tensor isin.Tensor_Scalar", |call| {
            let (inverts, tested) = (
                call.is("invert")?,
                call.node.inputs.get(1).map_or("", |input| &input.name),
            );
            let pair = common(call, "elements", tested)?;
            call.gives(pair, &|[x, set]| {
                Ok(x.between(0, 1)?
                    .eq(set.flat()?)
                    .reduce(Reduction::Max, [x.rank()], false)
                    .ne(i64::from(inverts)))
            })
        }),
        (
            "and",
            "logical_and bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar __iand__.Tensor __iand__.Scalar",
            |call| logic(call, &|[a, b]| Ok(a & b)),
        ),
        (
            "or",
            "logical_or bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar __ior__.Tensor __ior__.Scalar",
            |call| logic(call, &|[a, b]| Ok(a | b)),
        ),
        (
            "not_equal",
            "logical_xor bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor __xor__.Scalar __ixor__.Tensor __ixor__.Scalar",
            |call| logic(call, &|[a, b]| Ok(a.xor(b))),
        ),
        ("equal", "logical_not bitwise_not", |call| {
            logic(call, &|[x]| Ok(!x))
        }),
        (
            "where",
            "where.self where.ScalarSelf where.ScalarOther where.Scalar",
            |call| choose(call, "condition", "self", "other"),
        ),
        ("where", "masked_fill.Scalar masked_fill.Tensor", |call| {
            choose(call, "mask", "value", "self")
        }),
        ("where", "triu", |call| triangle(call, true)),
        ("where", "tril", |call| triangle(call, false)),
    ];

    fn compare(call: &mut Call<'_, '_>, op: Compare, left: &str, right: &str) -> Result<Made> {
        let are_bools = [call.dtype_of(left)?, call.dtype_of(right)?] == [DType::Bool; 2];
        let operands = match op {
            Compare::Equal | Compare::NotEqual if are_bools => {
                call.operands(&[left, right], DType::Bool)?
            }
            _ => common(call, left, right)?.into(),
        };
        call.emit(Op::Compare(op), &operands).map(Made::Value)
    }

    /// Two arguments as numbers of one type.
    pub fn common(call: &mut Call<'_, '_>, left: &str, right: &str) -> Result<[ValueId; 2]> {
        let has_floats = [call.dtype_of(left)?, call.dtype_of(right)?].contains(&DType::F32);
        let dtype = if has_floats { DType::F32 } else { DType::I64 };
        Ok([
            call.operand_as(left, dtype)?,
            call.operand_as(right, dtype)?,
        ])
    }

    fn against_infinity(call: &mut Call<'_, '_>, op: Compare) -> Result<Made> {
        let x = call.operand_as("self", DType::F32)?;
        let size = call.emit(Op::Unary(qgraph::Unary::Abs), &[x])?;
        let infinity = call.scalar(f64::INFINITY);
        call.emit(Op::Compare(op), &[size, infinity])
            .map(Made::Value)
    }

    /// On bools, or on the bits of integers.
    fn logic<const N: usize>(call: &mut Call<'_, '_>, build: Formula<N>) -> Result<Made> {
        let is_logical = call.name().starts_with("logical") || call.result_dtype()? == DType::Bool;
        let operands = call.operands(
            &arithmetic::PAIR[..N],
            if is_logical {
                DType::Bool
            } else {
                call.working_dtype()?
            },
        )?;
        call.gives(std::array::from_fn(|at| operands[at]), build)
    }

    fn choose(call: &mut Call<'_, '_>, condition: &str, yes: &str, no: &str) -> Result<Made> {
        let dtype = call.result_dtype()?;
        let operands = [
            call.operand_as(condition, DType::Bool)?,
            call.operand_as(yes, dtype)?,
            call.operand_as(no, dtype)?,
        ];
        call.emit(Op::Where, &operands).map(Made::Value)
    }

    fn triangle(call: &mut Call<'_, '_>, upper: bool) -> Result<Made> {
        let (x, diagonal) = (call.input()?, call.size("diagonal")?.unwrap_or(0.into()));
        call.compose(|graph| {
            let diagonal = graph.size(&diagonal)?;
            graph.triangle(x, diagonal, upper)
        })
        .map(Made::Value)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("And", "and", |c| {
            arithmetic::pair(c, Op::Binary(Binary::And))
        }),
        ("Or", "or", |c| arithmetic::pair(c, Op::Binary(Binary::Or))),
        ("Xor", "not_equal", |c| {
            arithmetic::pair(c, Op::Compare(Compare::NotEqual))
        }),
        ("Not", "equal", |c| {
            let no = c.scalar(false);
            one(c.emit(Op::Compare(Compare::Equal), &[c.input(0)?, no]))
        }),
        ("Equal", "equal", |c| {
            arithmetic::pair(c, Op::Compare(Compare::Equal))
        }),
        ("Less", "less", |c| {
            arithmetic::pair(c, Op::Compare(Compare::Less))
        }),
        ("LessOrEqual", "less_or_equal", |c| {
            arithmetic::pair(c, Op::Compare(Compare::LessOrEqual))
        }),
        ("Greater", "less", |c| swapped(c, Compare::Less)),
        ("GreaterOrEqual", "less_or_equal", |c| {
            swapped(c, Compare::LessOrEqual)
        }),
        ("Where", "where", |c| {
            one(c.emit(Op::Where, &c.all_inputs()?))
        }),
        ("Trilu", "where", |c| {
            let (x, upper) = (c.input(0)?, c.flag("upper", true)?);
            let diagonal = c.optional(1).unwrap_or_else(|| c.scalar(0i64));
            one(c.compose().triangle(x, diagonal, upper))
        }),
    ];

    fn swapped(call: &mut Call<'_, '_>, op: Compare) -> Made {
        call.inputs.reverse();
        arithmetic::pair(call, Op::Compare(op))
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            op, all, x, dtype, ..
        } = at;
        Ok(Some(match op {
            Op::Compare(compare) => match compare {
                Compare::Equal => w.plain("Equal", all),
                Compare::Less => w.plain("Less", all),
                Compare::LessOrEqual => w.plain("LessOrEqual", all),
                Compare::NotEqual => {
                    let equal = w.plain("Equal", all);
                    w.plain("Not", &[&equal])
                }
            },
            // Runtimes do not choose between single bytes.
            Op::Where if dtype.size() == 1 => {
                let [a, b] = [all[1], all[2]].map(|operand| w.cast(operand, DType::I32));
                let chosen = w.plain("Where", &[x, &a, &b]);
                w.cast(&chosen, dtype)
            }
            Op::Where => w.plain("Where", all),
            _ => return Ok(None),
        }))
    }
}
