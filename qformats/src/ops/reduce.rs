//! Sums, extremes, spreads and norms along axes.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("mean", "mean mean.dim", |call| {
            let x = call.operand("self")?;
            Axes::of(call, x)?.mean(call, x).map(Made::Value)
        }),
        ("sum", "sum sum.dim_IntList", |call| {
            reduce(call, Reduction::Sum)
        }),
        ("product", "prod prod.dim_int", |call| {
            reduce(call, Reduction::Product)
        }),
        ("reduce_max", "amax max any any.dim any.dims", |call| {
            reduce(call, Reduction::Max)
        }),
        ("reduce_min", "amin min all all.dim all.dims", |call| {
            reduce(call, Reduction::Min)
        }),
        ("reduce_max argmax", "max.dim", |call| {
            extreme(call, Reduction::Max)
        }),
        ("reduce_min argmax", "min.dim", |call| {
            extreme(call, Reduction::Min)
        }),
        ("argmax", "argmax", |call| {
            position(call, Reduction::Max).map(Made::Value)
        }),
        ("argmax", "argmin", |call| {
            position(call, Reduction::Min).map(Made::Value)
        }),
        ("cumsum", "cumsum", |call| {
            running(call, |axis| Op::CumSum { axis })
        }),
        ("cumprod", "cumprod", |call| {
            running(call, |axis| Op::CumProd { axis })
        }),
        ("mean", "var var.dim var.correction", |call| {
            variance(call).map(Made::Value)
        }),
        ("mean sqrt", "std std.dim std.correction", |call| {
            let variance = variance(call)?;
            call.emit(Op::Unary(Unary::Sqrt), &[variance])
                .map(Made::Value)
        }),
        (
            "mean",
            "var_mean var_mean.dim var_mean.correction",
            |call| {
                let (variance, x) = (variance(call)?, call.input()?);
                Ok(Made::Values(vec![
                    variance,
                    Axes::of(call, x)?.mean(call, x)?,
                ]))
            },
        ),
        ("sum sqrt", "linalg_vector_norm", |call| norm(call, "ord")),
        ("sum sqrt", "norm.Scalar norm.ScalarOpt_dim", |call| {
            norm(call, "p")
        }),
        (
            "sum sqrt",
            "_weight_norm _weight_norm_interface",
            weight_norm,
        ),
        ("sum sqrt", "cosine_similarity", cosine_similarity),
    ];

    /// The axes that a node reduces. A tensor without axes has none.
    #[derive(Clone)]
    struct Axes {
        axes: Vec<usize>,
        keep_dims: bool,
    }

    impl Axes {
        fn of(call: &Call<'_, '_>, x: ValueId) -> Result<Self> {
            let rank = call.shape(x).len();
            let named = call
                .axes("dim", rank)?
                .filter(|axes| !axes.is_empty() && rank > 0);
            let mut axes = named.unwrap_or_else(|| (0..rank).collect());
            axes.sort_unstable();
            let keep_dims = call.flag("keepdim")?.unwrap_or(false);
            Ok(Self { axes, keep_dims })
        }

        fn kept(self) -> Self {
            Self {
                keep_dims: true,
                ..self
            }
        }

        fn mean(self, call: &mut Call<'_, '_>, x: ValueId) -> Result<ValueId> {
            let Self { axes, keep_dims } = self;
            if axes.is_empty() {
                return Ok(x);
            }
            call.emit(Op::Mean { axes, keep_dims }, &[x])
        }

        fn reduce(
            self,
            call: &mut Call<'_, '_>,
            reduction: Reduction,
            x: ValueId,
        ) -> Result<ValueId> {
            let Self { axes, keep_dims } = self;
            if axes.is_empty() {
                return Ok(x);
            }
            call.emit(
                Op::Reduce {
                    reduction,
                    axes,
                    keep_dims,
                },
                &[x],
            )
        }

        fn euclidean_norm(self, call: &mut Call<'_, '_>, x: ValueId) -> Result<ValueId> {
            let squares = call.binary(Binary::Mul, x, x)?;
            let sum = self.reduce(call, Reduction::Sum, squares)?;
            call.emit(Op::Unary(Unary::Sqrt), &[sum])
        }
    }

    fn reduce(call: &mut Call<'_, '_>, reduction: Reduction) -> Result<Made> {
        // `any` and `all` of bytes give bytes.
        let logical = ["aten.any", "aten.all"]
            .iter()
            .any(|name| call.node.operator().starts_with(name));
        let x = if logical {
            call.operand_as("self", DType::Bool)?
        } else {
            call.operand("self")?
        };
        let reduced = Axes::of(call, x)?.reduce(call, reduction, x)?;
        call.result(reduced)
    }

    fn running(call: &mut Call<'_, '_>, op: fn(usize) -> Op) -> Result<Made> {
        let x = call.operand("self")?;
        let axis = call.axis("dim", call.shape(x).len()).required()?;
        let totals = call.emit(op(axis), &[x])?;
        call.result(totals)
    }

    fn extreme(call: &mut Call<'_, '_>, reduction: Reduction) -> Result<Made> {
        let x = call.operand("self")?;
        let values = Axes::of(call, x)?.reduce(call, reduction, x)?;
        let values = call.cast(values, call.result_dtype()?)?;
        Ok(Made::Values(vec![values, position(call, reduction)?]))
    }

    fn position(call: &mut Call<'_, '_>, reduction: Reduction) -> Result<ValueId> {
        let dtype = match call.dtype_of("self")? {
            DType::F32 => DType::F32,
            _ => DType::I64,
        };
        let mut x = call.operand_as("self", dtype)?;
        let (shape, Axes { axes, keep_dims }) = (call.shape(x), Axes::of(call, x)?);
        if reduction == Reduction::Min {
            // Unlike a negation, `-1 - x` reverses the order of all integers.
            let pivot = call.number(if dtype == DType::F32 { 0.0 } else { -1.0 }, dtype)?;
            x = call.binary(Binary::Sub, pivot, x)?;
        }
        let (x, axis) = match axes[..] {
            [axis] => (x, axis),
            _ => (call.reshape(x, vec![Dim::product(&shape)?])?, 0),
        };
        let found = call.emit(Op::ArgMax { axis }, &[x])?;
        let left = |(axis, dim)| {
            if axes.contains(&axis) {
                keep_dims.then(|| 1.into())
            } else {
                Some(dim)
            }
        };
        call.reshape(
            found,
            shape.into_iter().enumerate().filter_map(left).collect(),
        )
    }

    fn variance(call: &mut Call<'_, '_>) -> Result<ValueId> {
        let x = call.operand("self")?;
        let (shape, over) = (call.shape(x), Axes::of(call, x)?);
        let lengths: Vec<Dim> = over.axes.iter().map(|&axis| shape[axis].clone()).collect();
        let mean = over.clone().kept().mean(call, x)?;
        let deviations = call.binary(Binary::Sub, x, mean)?;
        let squares = call.binary(Binary::Mul, deviations, deviations)?;
        let correction = call
            .float("correction")?
            .or(call.float("unbiased")?)
            .unwrap_or(1.0);
        if correction == 0.0 {
            return over.mean(call, squares);
        }
        let count = call.size_as(&Dim::product(&lengths)?, DType::F32)?;
        let correction = call.scalar(correction);
        let freedom = call.binary(Binary::Sub, count, correction)?;
        let freedom = call.emit(Op::Clamp(Clamp::RELU), &[freedom])?;
        let sum = over.reduce(call, Reduction::Sum, squares)?;
        call.binary(Binary::Div, sum, freedom)
    }

    fn norm(call: &mut Call<'_, '_>, order: &str) -> Result<Made> {
        let x = call.operand("self")?;
        let (over, order) = (Axes::of(call, x)?, call.float(order)?.unwrap_or(2.0));
        if order == 2.0 {
            return over.euclidean_norm(call, x).map(Made::Value);
        }
        let sizes = call.emit(Op::Unary(Unary::Abs), &[x])?;
        let result = match order {
            1.0 => over.reduce(call, Reduction::Sum, sizes),
            f64::INFINITY => over.reduce(call, Reduction::Max, sizes),
            f64::NEG_INFINITY => over.reduce(call, Reduction::Min, sizes),
            0.0 => {
                let zero = call.scalar(0.0);
                let nonzero = call.emit(Op::Compare(Compare::NotEqual), &[x, zero])?;
                let ones = call.cast(nonzero, DType::F32)?;
                over.reduce(call, Reduction::Sum, ones)
            }
            _ => {
                let (power, root) = (call.scalar(order), call.scalar(1.0 / order));
                let powers = call.binary(Binary::Pow, sizes, power)?;
                let sum = over.reduce(call, Reduction::Sum, powers)?;
                call.binary(Binary::Pow, sum, root)
            }
        };
        result.map(Made::Value)
    }

    /// `v`, scaled to the norm `g` at each position of one axis, or as a whole for axis -1.
    fn weight_norm(call: &mut Call<'_, '_>) -> Result<Made> {
        let (v, g, kept) = (
            call.tensor("v")?,
            call.tensor("g")?,
            call.int("dim")?.unwrap_or(0),
        );
        let rank = call.shape(v).len();
        let kept = (kept != -1).then(|| axis(kept, rank)).transpose()?;
        let axes = (0..rank).filter(|&axis| Some(axis) != kept).collect();
        let norm = Axes {
            axes,
            keep_dims: true,
        }
        .euclidean_norm(call, v)?;
        let gain = call.binary(Binary::Div, g, norm)?;
        call.binary(Binary::Mul, v, gain).map(Made::Value)
    }

    fn cosine_similarity(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut pair = [call.operand("x1")?, call.operand("x2")?];
        let shapes = pair.map(|x| call.shape(x));
        let shape = qgraph::ops::broadcast(&shapes[0], &shapes[1]);
        let shape = shape.map_err(|error| Error::unsupported(error.to_string()))?;
        let over = Axes {
            axes: vec![call.axis("dim", shape.len())?.unwrap_or(1)],
            keep_dims: false,
        };
        let min = call.float("eps")?.unwrap_or(1e-8) as f32;
        for x in &mut pair {
            let whole = call.expand(*x, shape.clone())?;
            let norm = over.clone().kept().euclidean_norm(call, whole)?;
            let norm = call.emit(Op::Clamp(Clamp { min, ..Clamp::NONE }), &[norm])?;
            *x = call.binary(Binary::Div, whole, norm)?;
        }
        let products = call.binary(Binary::Mul, pair[0], pair[1])?;
        over.reduce(call, Reduction::Sum, products).map(Made::Value)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("ReduceMean", "mean", |c| one(reduce(c, c.input(0)?, None))),
        ("ReduceSum", "sum", |c| plain(c, Reduction::Sum)),
        ("ReduceProd", "product", |c| plain(c, Reduction::Product)),
        ("ReduceMin", "reduce_min", |c| plain(c, Reduction::Min)),
        ("ReduceMax", "reduce_max", |c| plain(c, Reduction::Max)),
        ("ReduceL1", "abs sum", |c| {
            let magnitudes = c.unary(Unary::Abs, c.input(0)?)?;
            one(reduce(c, magnitudes, Some(Reduction::Sum)))
        }),
        ("ReduceSumSquare", "mul sum", |c| one(sum_of_squares(c))),
        ("ReduceL2", "mul sum sqrt", |c| {
            let sum = sum_of_squares(c)?;
            one(c.unary(Unary::Sqrt, sum))
        }),
        ("LpNormalization", "sum sqrt div", normalize),
        ("ArgMax", "argmax", |c| extreme_position(c, false)),
        ("ArgMin", "argmax", |c| extreme_position(c, true)),
        ("CumSum", "cumsum", |c| {
            running(c, |axis| Op::CumSum { axis }, 0.0)
        }),
        ("CumProd", "cumprod", |c| {
            running(c, |axis| Op::CumProd { axis }, 1.0)
        }),
    ];

    /// Reduces `x` along the node's axes; no `reduction` stands for the mean.
    fn reduce(
        call: &mut Call<'_, '_>,
        x: ValueId,
        reduction: Option<Reduction>,
    ) -> Result<ValueId> {
        let mut axes = resolve_axes(&call.list("axes", 1)?.unwrap_or_default(), call.rank(x))?;
        let keep_dims = call.flag("keepdims", true)?;
        if !call.flag("noop_with_empty_axes", false)? && axes.is_empty() {
            axes.extend(0..call.rank(x));
        }
        axes.sort_unstable();
        let op = match reduction {
            _ if axes.is_empty() => return Ok(x),
            None => Op::Mean { axes, keep_dims },
            Some(reduction) => Op::Reduce {
                reduction,
                axes,
                keep_dims,
            },
        };
        call.widened(&[x], |call, x| call.emit(op, x))
    }

    fn plain(call: &mut Call<'_, '_>, reduction: Reduction) -> Made {
        one(reduce(call, call.input(0)?, Some(reduction)))
    }

    fn sum_of_squares(call: &mut Call<'_, '_>) -> Result<ValueId> {
        let squares = call.binary(Binary::Mul, call.input(0)?, call.input(0)?)?;
        reduce(call, squares, Some(Reduction::Sum))
    }

    fn normalize(call: &mut Call<'_, '_>) -> Made {
        let (x, order) = (call.input(0)?, call.int("p", 2)?);
        let terms = match order {
            1 => call.unary(Unary::Abs, x)?,
            2 => call.binary(Binary::Mul, x, x)?,
            _ => return refuse(format!("p = {order} is not supported")),
        };
        let sum = Op::Reduce {
            reduction: Reduction::Sum,
            axes: vec![call.axis(x, -1)?],
            keep_dims: true,
        };
        let mut norm = call.emit(sum, &[terms])?;
        if order == 2 {
            norm = call.unary(Unary::Sqrt, norm)?;
        }
        let (zero, unit) = (call.scalar(0f32), call.scalar(1f32));
        let vanishes = call.emit(Op::Compare(Compare::Equal), &[norm, zero])?;
        let divisor = call.emit(Op::Where, &[vanishes, unit, norm])?;
        one(call.binary(Binary::Div, x, divisor))
    }

    fn extreme_position(call: &mut Call<'_, '_>, smallest: bool) -> Made {
        let mut x = call.input(0)?;
        let (axis, mut shape) = (call.axis(x, 0)?, call.shape(x));
        if call.dtype(x) != DType::F32 {
            x = call.cast(x, DType::I64)?;
        }
        if smallest {
            x = call.with_number(Binary::Mul, x, -1.0)?;
        }
        let last = call.flag("select_last_index", false)?;
        if last {
            x = call.compose().flip(x, axis)?;
        }
        let mut position = call.emit(Op::ArgMax { axis }, &[x])?;
        if last {
            let end = call.compose().size(&shape[axis].plus(-1)?)?;
            position = call.binary(Binary::Sub, end, position)?;
        }
        if call.flag("keepdims", true)? {
            shape[axis] = Dim::number(1);
            position = call.reshape(position, shape)?;
        }
        Ok(vec![position])
    }

    fn running(call: &mut Call<'_, '_>, op: fn(usize) -> Op, neutral: f32) -> Made {
        let mut x = call.input(0)?;
        let [axis] = resolve_axes(&call.numbers(call.input(1)?, "axis")?, call.rank(x))?[..] else {
            return refuse("it takes one axis");
        };
        let reverse = call.flag("reverse", false)?;
        if reverse {
            x = call.compose().flip(x, axis)?;
        }
        if call.flag("exclusive", false)? {
            let mut shift = vec![[Dim::number(0), Dim::number(0)]; call.rank(x)];
            shift[axis] = [Dim::number(1), Dim::number(-1)];
            x = call.compose().pad(x, &shift, PadMode::Constant(neutral))?;
        }
        x = call.emit(op(axis), &[x])?;
        if reverse {
            x = call.compose().flip(x, axis)?;
        }
        Ok(vec![x])
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            op,
            all,
            x,
            shape,
            dtype,
            ..
        } = at;
        Ok(Some(match op {
            Op::Mean {
                axes,
                keep_dims: true,
            } if shape.len() == 4 && axes == &[2, 3] => w.plain("GlobalAveragePool", all),
            Op::Mean { axes, keep_dims } => w.reduce("ReduceMean", x, axes, *keep_dims),
            Op::Reduce {
                reduction,
                axes,
                keep_dims,
            } => {
                let op = match reduction {
                    Reduction::Sum => "ReduceSum",
                    Reduction::Product => "ReduceProd",
                    Reduction::Min => "ReduceMin",
                    Reduction::Max => "ReduceMax",
                };
                if dtype != DType::Bool {
                    return Ok(Some(w.reduce(op, x, axes, *keep_dims)));
                }
                let (numbers, zero) = (w.cast(x, DType::I32), w.scalar(0i32));
                let reduced = w.reduce(op, &numbers, axes, *keep_dims);
                w.plain("Greater", &[&reduced, &zero])
            }
            Op::ArgMax { axis } => {
                w.node("ArgMax", all, vec![int("axis", *axis), int("keepdims", 0)])
            }
            Op::CumSum { axis } => {
                let axis = w.scalar(*axis as i64);
                w.plain("CumSum", &[x, &axis])
            }
            // ONNX has it only from opset 26, so each product is taken on its own, with ones for what follows.
            &Op::CumProd { axis } => {
                let positions = w.range(&0.into(), &shape[axis], 1)?;
                let [results, factors] = [0, 1].map(|at| {
                    let others =
                        Vec::from_iter((0..=shape.len() - axis).filter(|&other| other != at));
                    let others = w.axes(&others);
                    w.plain("Unsqueeze", &[&positions, &others])
                });
                let (counts, at, one) = (
                    w.plain("LessOrEqual", &[&factors, &results]),
                    w.axes(&[axis]),
                    w.scalar(1f32),
                );
                let (x, one) = (w.plain("Unsqueeze", &[x, &at]), w.cast(&one, dtype));
                let factors = w.plain("Where", &[&counts, &x, &one]);
                w.reduce("ReduceProd", &factors, &[axis + 1], false)
            }
            _ => return Ok(None),
        }))
    }

    impl Writer<'_> {
        pub fn reduce(&mut self, op: &str, x: &str, axes: &[usize], keep_dims: bool) -> String {
            let axes = self.axes(axes);
            self.node(op, &[x, &axes], vec![int("keepdims", keep_dims)])
        }
    }
}
