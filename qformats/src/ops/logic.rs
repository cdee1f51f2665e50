//! Comparisons, logic and choices.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("equal", "eq.Tensor eq.Scalar", |call| {
            compare(call, Compare::Equal, "self", "other")
        }),
        ("not_equal", "ne.Tensor ne.Scalar", |call| {
            compare(call, Compare::NotEqual, "self", "other")
        }),
        ("less", "lt.Tensor lt.Scalar", |call| {
            compare(call, Compare::Less, "self", "other")
        }),
        ("less", "gt.Tensor gt.Scalar", |call| {
            compare(call, Compare::Less, "other", "self")
        }),
        ("less_or_equal", "le.Tensor le.Scalar", |call| {
            compare(call, Compare::LessOrEqual, "self", "other")
        }),
        ("less_or_equal", "ge.Tensor ge.Scalar", |call| {
            compare(call, Compare::LessOrEqual, "other", "self")
        }),
        ("not_equal", "isnan", |call| {
            compare(call, Compare::NotEqual, "self", "self")
        }),
        ("equal", "isinf", |call| {
            against_infinity(call, Compare::Equal)
        }),
        ("less", "isfinite", |call| {
            against_infinity(call, Compare::Less)
        }),
        (
            "and",
            "logical_and bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar",
            |call| logic(call, Op::Binary(Binary::And)),
        ),
        (
            "or",
            "logical_or bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar",
            |call| logic(call, Op::Binary(Binary::Or)),
        ),
        (
            "not_equal",
            "logical_xor bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar",
            |call| logic(call, Op::Compare(Compare::NotEqual)),
        ),
        ("equal", "logical_not bitwise_not", |call| {
            let x = truth(call, "self")?;
            not(call, x).map(Made::Value)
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

    fn not(call: &mut Call<'_, '_>, x: ValueId) -> Result<ValueId> {
        let no = call.constant(Tensor::scalar(false));
        call.emit(Op::Compare(Compare::Equal), &[x, no])
    }

    fn compare(call: &mut Call<'_, '_>, op: Compare, left: &str, right: &str) -> Result<Made> {
        let dtype = match (call.dtype_of(left)?, call.dtype_of(right)?) {
            (DType::F32, _) | (_, DType::F32) => DType::F32,
            (DType::Bool, DType::Bool) if matches!(op, Compare::Equal | Compare::NotEqual) => {
                DType::Bool
            }
            _ => DType::I64,
        };
        let operands = [
            call.operand_as(left, dtype)?,
            call.operand_as(right, dtype)?,
        ];
        call.emit(Op::Compare(op), &operands).map(Made::Value)
    }

    fn against_infinity(call: &mut Call<'_, '_>, op: Compare) -> Result<Made> {
        let x = call.operand_as("self", DType::F32)?;
        let size = call.emit(Op::Unary(qgraph::Unary::Abs), &[x])?;
        let infinity = call.scalar(f64::INFINITY);
        call.emit(Op::Compare(op), &[size, infinity])
            .map(Made::Value)
    }

    fn truth(call: &mut Call<'_, '_>, name: &str) -> Result<ValueId> {
        if call.result_dtype()? != DType::Bool {
            return Err(Error::unsupported("on the bits of integers"));
        }
        call.operand_as(name, DType::Bool)
    }

    fn logic(call: &mut Call<'_, '_>, op: Op) -> Result<Made> {
        let operands = [truth(call, "self")?, truth(call, "other")?];
        call.emit(op, &operands).map(Made::Value)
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
