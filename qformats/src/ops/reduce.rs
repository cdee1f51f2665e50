//! Sums, products and extremes along axes, whole or running.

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
        ("reduce_min reduce_max", "aminmax", |call| {
            along(call, &|x, Axes { axes, keep_dims }| {
                Ok([Reduction::Min, Reduction::Max]
                    .map(|it| x.reduce(it, axes.clone(), *keep_dims))
                    .into())
            })
        }),
        ("sum", "nansum", |call| {
            along(call, &|x, it| {
                Ok(vec![
                    x.unless(x.is_nan(), 0).sum(it.axes.clone(), it.keep_dims),
                ])
            })
        }),
        ("sum", "nanmean", |call| {
            along(call, &|x, it| {
                let [sum, count] = [x.unless(x.is_nan(), 0), x.eq(x).float()]
                    .map(|x| x.sum(it.axes.clone(), it.keep_dims));
                Ok(vec![sum / count])
            })
        }),
        ("sum", "count_nonzero count_nonzero.dim_IntList", |call| {
            let x = call.operand_as("self", DType::Bool)?;
            let axes = Axes::of(call, x)?.axes;
            call.gives([x], &|[x]| Ok(x.long().sum(axes.clone(), false)))
        }),
        ("exp sum log", "logsumexp special_logsumexp", |call| {
            along(call, &|x, it| {
                Ok(vec![x.log_sum_exp(&it.axes, it.keep_dims)?])
            })
        }),
        ("scan", "logcumsumexp _logcumsumexp", |call| {
            let x = call.operand("self")?;
            let axis = call.dim(x, 0)?;
            call.gives([x], &|[x]| x.log_cumsum_exp(axis))
        }),
        ("scan", "cummax cummin", running_extreme),
        ("sub", "diff", |call| {
            let dtype = call.working_dtype()?;
            let names = ["prepend", "self", "append"]
                .into_iter()
                .filter(|name| call.argument(name).is_some());
            let pieces = call.operands(&Vec::from_iter(names), dtype)?;
            let (axis, times, are_bools) = (
                call.dim(pieces[0], -1)?,
                call.count("n")?.unwrap_or(1),
                call.result_dtype()? == DType::Bool,
            );
            call.gives([pieces[0]], &|[x]| {
                (0..times).try_fold(Term::concat(&x.all(&pieces), axis)?, |x, _| {
                    let length = x.len(axis)?;
                    let gaps = x.slice(axis, 1, &length) - x.slice(axis, 0, length.plus(-1)?);
                    Ok(if are_bools { gaps.abs() } else { gaps })
                })
            })
        }),
    ];

    /// The axes that a node reduces. A tensor without axes has none.
    #[derive(Clone)]
    pub struct Axes {
        pub axes: Vec<usize>,
        pub keep_dims: bool,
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

    /// What `build` gives for the first argument and the node's axes.
    pub fn along(
        call: &mut Call<'_, '_>,
        build: &dyn for<'t> Fn(Term<'t>, &Axes) -> Result<Vec<Term<'t>>>,
    ) -> Result<Made> {
        let (x, dtype) = (call.operand(call.first())?, call.result_dtype()?);
        let over = Axes::of(call, x)?;
        call.gives_all([x], &|[x]| {
            Ok(build(x, &over)?
                .into_iter()
                .map(|result| result.cast(dtype))
                .collect())
        })
    }

    /// Of equal elements it names the last.
    fn running_extreme(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, dtype, is_max) = (
            call.operand("self")?,
            call.result_dtype()?,
            call.name() == "cummax",
        );
        let axis = call.dim(x, 0)?;
        call.gives_all([x], &|[x]| {
            let (numbers, first) = (x.positions(axis)?.expand(x.shape()?), x.at(axis, 0)?);
            let found = Term::running(
                &[x, numbers],
                axis,
                &[first, numbers.like(0)],
                &|best, next| {
                    let wins = if is_max {
                        next[0].ge(best[0])
                    } else {
                        next[0].le(best[0])
                    } | next[0].is_nan();
                    vec![next[0].only(wins, best[0]), next[1].only(wins, best[1])]
                },
            )?;
            Ok(vec![found[0].cast(dtype), found[1]])
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("ReduceMean", "mean", |c| {
            reduce(c, &|x, axes, keep| {
                Ok(x.float().mean(axes.to_vec(), keep).cast(x.dtype()))
            })
        }),
        ("ReduceSum", "sum", |c| plain(c, Reduction::Sum)),
        ("ReduceProd", "product", |c| plain(c, Reduction::Product)),
        ("ReduceMin", "reduce_min", |c| plain(c, Reduction::Min)),
        ("ReduceMax", "reduce_max", |c| plain(c, Reduction::Max)),
        ("ReduceSumSquare", "mul sum", |c| {
            reduce(c, &|x, axes, keep| Ok((x * x).sum(axes.to_vec(), keep)))
        }),
        ("ReduceLogSum", "sum log", |c| {
            reduce(c, &|x, axes, keep| Ok(x.sum(axes.to_vec(), keep).log()))
        }),
        ("ReduceLogSumExp", "exp sum log", |c| {
            reduce(c, &|x, axes, keep| x.log_sum_exp(axes, keep))
        }),
        ("LogCumSumExp", "scan", |c| {
            let axis = c.axis(c.input(0)?, 0)?;
            c.formula(&|[x]| x.log_cumsum_exp(axis))
        }),
        ("Hardmax", "argmax", |c| {
            let (x, flattens) = (c.input(0)?, c.opset < 13);
            let axis = c.axis(x, if flattens { 1 } else { -1 })?;
            c.formula(&|[x]| {
                let rows = if flattens {
                    x.merge(axis..x.rank())?
                } else {
                    x
                };
                Ok(rows
                    .op(Op::ArgMax { axis }, &[])
                    .unsqueeze(axis)?
                    .eq(rows.positions(axis)?)
                    .float()
                    .reshape(x.shape()?))
            })
        }),
        ("ArgMax", "argmax", |c| extreme_position(c, false)),
        ("ArgMin", "argmax", |c| extreme_position(c, true)),
        ("CumSum", "cumsum", |c| {
            running(c, |axis| Op::CumSum { axis }, 0.0)
        }),
        ("CumProd", "cumprod", |c| {
            running(c, |axis| Op::CumProd { axis }, 1.0)
        }),
    ];

    type Reducer<'f> = &'f dyn for<'t> Fn(Term<'t>, &[usize], bool) -> Result<Term<'t>>;

    /// What `build` gives for the node's axes, and for whether they stay.
    pub fn reduce(call: &mut Call<'_, '_>, build: Reducer) -> Made {
        let rank = call.rank(call.input(0)?);
        let mut axes = resolve_axes(&call.list("axes", 1)?.unwrap_or_default(), rank)?;
        let keep_dims = call.flag("keepdims", true)?;
        if !call.flag("noop_with_empty_axes", false)? && axes.is_empty() {
            axes.extend(0..rank);
        }
        axes.sort_unstable();
        call.formula(&|[x]| build(x, &axes, keep_dims))
    }

    fn plain(call: &mut Call<'_, '_>, reduction: Reduction) -> Made {
        reduce(call, &|x, axes, keep_dims| {
            Ok(x.reduce(reduction, axes.to_vec(), keep_dims))
        })
    }

    fn extreme_position(call: &mut Call<'_, '_>, smallest: bool) -> Made {
        let mut x = call.input(0)?;
        let (axis, mut shape) = (call.axis(x, 0)?, call.shape(x));
        if call.dtype(x) != DType::F32 {
            x = call.cast(x, DType::I64)?;
        }
        if smallest {
            // Unlike a negation, `-1 - x` reverses the order of all integers.
            x = call.term([x], &|[x]| {
                Ok(if x.dtype() == DType::F32 { -x } else { !x })
            })?;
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
