//! Ranges, lookups and repetition.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("range", "arange arange.start arange.start_step", arange),
        ("gather", "embedding", |call| {
            let operands = [call.tensor("weight")?, call.tensor("indices")?];
            call.emit(Op::Gather { axis: 0 }, &operands)
                .map(Made::Value)
        }),
        ("gather", "index_select", |call| {
            let (x, axis, index) = indexed(call)?;
            let index = call.reshape(index, vec![Dim::product(&call.shape(index))?])?;
            call.emit(Op::Gather { axis }, &[x, index]).map(Made::Value)
        }),
        ("gather_elements", "gather", |call| {
            let (x, axis, index) = indexed(call)?;
            call.compose(|graph| graph.gather_elements(x, axis, index))
                .map(Made::Value)
        }),
        ("gather", "index.Tensor _unsafe_index.Tensor", index),
        ("gather", "flip", |call| {
            let x = call.input()?;
            let axes = call.axes("dims", call.shape(x).len()).required()?;
            call.compose(|graph| axes.into_iter().try_fold(x, |x, axis| graph.flip(x, axis)))
                .map(Made::Value)
        }),
        ("concat", "roll", roll),
        ("expand", "repeat", |call| repeat(call, "repeats")),
        ("expand", "tile", |call| repeat(call, "dims")),
        ("expand", "repeat_interleave.self_int", |call| {
            let ((x, axis), count) = (
                flattened_unless_named(call)?,
                call.size("repeats").required()?,
            );
            call.gives([x], &|[x]| x.repeat_each(axis, &count))
        }),
        (
            "size gather",
            "repeat_interleave.self_Tensor repeat_interleave.Tensor",
            repeat_by_counts,
        ),
        ("gather", "take", |call| {
            let operands = [call.input()?, call.tensor("index")?];
            call.gives(operands, &|[x, index]| Ok(x.flat()?.gather(0, index)))
        }),
        ("gather_elements", "take_along_dim", |call| {
            let ((x, axis), indices) = (flattened_unless_named(call)?, call.tensor("indices")?);
            call.gives([x, indices], &|[x, indices]| {
                Ok(x.take(
                    axis,
                    if x.rank() == 1 {
                        indices.flat()?
                    } else {
                        indices
                    },
                ))
            })
        }),
        ("gather", "fliplr flipud", |call| {
            let (x, axis) = (call.input()?, usize::from(call.name() == "fliplr"));
            call.gives([x], &|[x]| Ok(x.flip(axis)))
        }),
        ("gather permute", "rot90", |call| {
            let (x, turns) = (call.input()?, call.int("k")?.unwrap_or(1).rem_euclid(4));
            let [a, b] = call
                .axes("dims", call.shape(x).len())?
                .unwrap_or(vec![0, 1])[..]
            else {
                return refuse("it takes two axes");
            };
            let swap = |axis| {
                if axis == a {
                    b
                } else if axis == b {
                    a
                } else {
                    axis
                }
            };
            call.gives([x], &|[x]| {
                Ok((0..turns).fold(x, |x, _| {
                    x.flip(b).permute(Vec::from_iter((0..x.rank()).map(swap)))
                }))
            })
        }),
        ("equal", "one_hot", |call| {
            let classes = call
                .size("num_classes")?
                .filter(|classes| classes.as_number() != Some(-1));
            call.formula(["self"], &|[x]| {
                let classes = classes.clone().map_or_else(
                    || (x.flat()?.reduce(Reduction::Max, [0], false) + 1).measure(),
                    Ok,
                )?;
                // Looking each up checks it.
                Ok(x.range(&classes)
                    .gather(0, x.unless(x.lt(0), &classes))
                    .between(0, 1)?
                    .eq(x.range(classes)))
            })
        }),
        ("range equal", "eye eye.m", |call| {
            let (rows, columns) = (call.size("n").required()?, call.size("m")?);
            call.creates(&|[x]| {
                Ok(x.range(&rows)
                    .between(0, 1)?
                    .eq(x.range(columns.as_ref().unwrap_or(&rows))))
            })
        }),
        (
            "range",
            "linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor logspace",
            evenly,
        ),
        ("range sort", "tril_indices triu_indices", |call| {
            let (rows, columns, offset) = (
                call.size("row").required()?,
                call.size("col").required()?,
                call.int("offset")?.unwrap_or(0),
            );
            let (is_upper, count) = (
                call.name() == "triu_indices",
                call.scope
                    .meta(call.place.name)?
                    .example()
                    .and_then(|it| it.0.get(1).copied()),
            );
            let count = count.filter(|_| rows.size().and(columns.size()).is_some());
            call.creates(&|[x]| {
                let diagonals = x.range(&columns) - x.range(&rows).between(0, 1)?;
                let mask = if is_upper {
                    diagonals.ge(offset)
                } else {
                    diagonals.le(offset)
                };
                let flat = count.map_or_else(
                    || mask.selected(),
                    |count| Ok(mask.flat()?.order(0, true, count)),
                )?;
                Term::stack(&[flat / &columns, flat % &columns], 0)
            })
        }),
    ];

    fn flattened_unless_named(call: &mut Call<'_, '_>) -> Result<(ValueId, usize)> {
        let x = call.input()?;
        match call.axis("dim", call.shape(x).len())? {
            Some(axis) => Ok((x, axis)),
            None => Ok((call.term([x], &|[x]| x.flat())?, 0)),
        }
    }

    fn repeat_by_counts(call: &mut Call<'_, '_>) -> Result<Made> {
        let ((x, axis), counts) = (flattened_unless_named(call)?, call.tensor("repeats")?);
        let (total, gives_positions) = (call.size("output_size")?, call.first() == "repeats");
        call.gives([x, counts], &|[x, counts]| {
            let counts = counts.long().flat()?.expand(vec![x.len(axis)?]);
            let total = total
                .clone()
                .map_or_else(|| counts.sum([0], false).measure(), Ok)?;
            let positions = (counts.cumsum(0) - counts).runs(&total)?;
            Ok(if gives_positions {
                positions
            } else {
                x.gather(axis, positions)
            })
        })
    }

    /// Each half is counted from its own end, so that both ends are exact.
    fn evenly(call: &mut Call<'_, '_>) -> Result<Made> {
        let (ends, count) = (
            call.operands(&["start", "end"], DType::F32)?,
            call.size("steps").required()?,
        );
        let (base, dtype) = (
            (call.name() == "logspace").then_some(call.float("base")?.unwrap_or(10.0)),
            call.result_dtype()?,
        );
        if dtype != DType::F32 {
            return refuse("of integers; use `torch.arange`");
        }
        call.gives([ends[0], ends[1]], &|[start, end]| {
            let (steps, last) = (start.range(&count).float(), start.like(&count.plus(-1)?));
            let step = (end - start) / last.max(1);
            let numbers =
                (start + step * steps).only((steps * 2).le(last), end - step * (last - steps));
            Ok(base.map_or(numbers, |base| start.like(base).pow(numbers)))
        })
    }

    fn indexed(call: &mut Call<'_, '_>) -> Result<(ValueId, usize, ValueId)> {
        let x = call.input()?;
        let axis = call.axis("dim", call.shape(x).len()).required()?;
        Ok((x, axis, call.tensor("index")?))
    }

    fn arange(call: &mut Call<'_, '_>) -> Result<Made> {
        let (start, end, step) = (call.size("start"), call.size("end"), call.int("step"));
        if let (Ok(start), Ok(Some(end)), Ok(step)) = (start, end, step) {
            let (start, step) = (start.unwrap_or(0.into()), step.unwrap_or(1));
            let count = start.steps_to(&end, step)?;
            let numbers = call.emit(Op::Range { start, count, step }, &[])?;
            return call.result(numbers);
        }
        if let (Ok(None | Some(0)), Ok(Some(end)), Ok(Some(step))) =
            (call.int("start"), call.size("end"), call.size("step"))
            && let Some(count) = end
                .exact_div(&step)
                .filter(|count| count.least() >= Some(0))
        {
            return call.creates(&|[x]| Ok(x.range(&count) * &step));
        }
        let fixed = |name, default| Some(call.float(name).ok()?.unwrap_or(default));
        if let (Some(start), Some(end), Some(step)) =
            (fixed("start", 0.0), fixed("end", 0.0), fixed("step", 1.0))
        {
            // PyTorch computes in f64, or in integers if the result has them.
            let is_whole = call.result_dtype()? != DType::F32;
            let count = ((end - start) / step).ceil() as usize;
            let count = call
                .scope
                .meta(call.place.name)?
                .example()
                .and_then(|it| it.0.first().copied())
                .unwrap_or(count);
            call.memory
                .limits
                .check_unpacked((count as u64).saturating_mul(8))?;
            let numbers = match is_whole {
                true => Tensor::new(
                    [count],
                    (0..count as i64)
                        .map(|at| (start as i64).wrapping_add(at.wrapping_mul(step as i64)))
                        .collect(),
                )?,
                false => Tensor::new(
                    [count],
                    (0..count)
                        .map(|at| (start + at as f64 * step) as f32)
                        .collect(),
                )?,
            };
            let numbers = call.constant(numbers);
            return call.result(numbers);
        }
        let mut given = |name, default| match call.argument(name) {
            Some(_) => call.operand_as(name, DType::F32),
            None => Ok(call.scalar(default)),
        };
        let operands = [
            given("start", 0.0)?,
            given("end", 0.0)?,
            given("step", 1.0)?,
        ];
        // With whole ends and a step that is a simple fraction, the count follows from the sizes.
        let whole = |name| {
            call.size(name).ok().or_else(|| {
                Some(Some(Dim::number(
                    call.float(name).ok()?.filter(|it| it.fract() == 0.0)? as i64,
                )))
            })
        };
        let step = call
            .float("step")
            .ok()
            .and_then(|step| sizes::fraction(step.unwrap_or(1.0)));
        let count = match (whole("start"), whole("end"), step) {
            (Some(start), Some(Some(end)), Some([above, below])) => Some(
                start
                    .unwrap_or(0.into())
                    .sub(&end)?
                    .mul(&below)?
                    .over(&above)?
                    .negated()?,
            ),
            _ => None,
        };
        call.gives(operands, &|[start, end, step]| {
            let count = count
                .clone()
                .map_or_else(|| ((end - start) / step).ceil().max(0).measure(), Ok)?;
            Ok(start.range(count).float() * step + start)
        })
    }

    /// NumPy's indices, with each mask as the positions that it selects: the axes, and a list for each.
    pub fn index_lists<'t>(
        x: Term<'t>,
        given: &[Option<ValueId>],
    ) -> Result<(Vec<usize>, Vec<Term<'t>>)> {
        let (mut axes, mut lists, mut axis) = (Vec::new(), Vec::new(), 0);
        for index in given.iter().map(|&id| x.maybe(id)) {
            let own = match index {
                Some(mask)
                    if matches!(mask.dtype(), DType::Bool | DType::U8) && mask.rank() == 0 =>
                {
                    return refuse("with one bool as an index");
                }
                Some(mask) if matches!(mask.dtype(), DType::Bool | DType::U8) => mask.nonzero()?,
                other => Vec::from_iter(other),
            };
            axes.extend(axis..axis + own.len());
            axis += own.len().max(1);
            lists.extend(own);
        }
        Ok((axes, lists))
    }

    /// The order in which indexed axes are neighbours, and the first of them there. If they are none, they go to the front.
    pub fn gathered_order(axes: &[usize], rank: usize) -> (Vec<usize>, usize) {
        let first = axes.first().copied().unwrap_or(0);
        match axes.last().is_some_and(|last| last - first >= axes.len()) {
            true => (
                axes.iter()
                    .copied()
                    .chain((0..rank).filter(|axis| !axes.contains(axis)))
                    .collect(),
                0,
            ),
            false => ((0..rank).collect(), first),
        }
    }

    fn index(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, given) = (call.input()?, call.optional_tensors("indices")?);
        call.gives([x], &|[x]| {
            let (axes, lists) = index_lists(x, &given)?;
            let ((order, first), lists) = (
                gathered_order(&axes, x.rank()),
                Vec::from_iter(lists.iter().map(|list| list.id)),
            );
            Ok(x.permute(order)
                .with(&|graph, x| graph.index(x, first, &lists)))
        })
    }

    fn roll(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut x = call.input()?;
        let shape = call.shape(x);
        let mut axes = call.axes("dims", shape.len())?.unwrap_or_default();
        if axes.is_empty() {
            (x, axes) = (call.reshape(x, vec![Dim::product(&shape)?])?, vec![0]);
        }
        for (axis, shift) in axes.into_iter().zip(call.sizes("shifts").required()?) {
            let length = views::length(&call.shape(x), axis)?;
            let period = length.greater(&1.into())?;
            let cut = shift
                .negated()?
                .sub(&shift.negated()?.over(&period)?.mul(&period)?)?;
            x = call.compose(|graph| {
                let parts = [
                    graph.slice(x, axis, cut.clone(), length)?,
                    graph.slice(x, axis, 0.into(), cut)?,
                ];
                graph.node(Op::Concat { axis }, &parts)
            })?;
        }
        call.reshape(x, shape).map(Made::Value)
    }

    fn repeat(call: &mut Call<'_, '_>, counts: &str) -> Result<Made> {
        let (x, counts) = (call.input()?, call.sizes(counts).required()?);
        call.gives([x], &|[x]| {
            let rank = x.rank().max(counts.len());
            (rank - counts.len()..)
                .zip(&counts)
                .try_fold(x.between(rank - x.rank(), 0)?, |x, (axis, count)| {
                    x.tile(axis, count)
                })
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Gather", "gather", |c| {
            let axis = c.axis(c.input(0)?, 0)?;
            one(c.emit(Op::Gather { axis }, &c.all_inputs()?))
        }),
        ("GatherElements", "gather_elements", |c| {
            let (x, indices) = (c.input(0)?, c.input(1)?);
            let axis = c.axis(x, 0)?;
            one(c.compose().gather_elements(x, axis, indices))
        }),
        ("GatherND", "gather", gather_nd),
        ("Range", "range", range),
        ("Tile", "expand", tile),
        ("OneHot", "equal where", one_hot),
        ("ReverseSequence", "gather_elements", reverse_sequence),
        ("EyeLike", "range equal", |c| {
            let (x, offset) = (c.input(0)?, c.int("k", 0)?);
            let dtype = c.optional_int("dtype")?.map_or(Ok(c.dtype(x)), |number| {
                element(number).map(|it| it.dtype())
            })?;
            c.gives([x], &|[x]| {
                Ok((x.positions(1)? - x.positions(0)?).eq(offset).cast(dtype))
            })
        }),
        ("RandomUniform", "random", uniform),
        ("RandomUniformLike", "random", uniform),
        ("RandomNormal", "random", normal),
        ("RandomNormalLike", "random", normal),
    ];

    fn gather_nd(call: &mut Call<'_, '_>) -> Made {
        let (x, tuples) = (call.input(0)?, call.input(1)?);
        let batch_axes = size(call.int("batch_dims", 0)?, "batch_dims")?;
        let mut shape = call.shape(tuples);
        let width = shape.pop().and_then(|width| width.size());
        let Some(width) = width.filter(|&width| width <= call.rank(x) && batch_axes <= shape.len())
        else {
            return refuse(format!("the indices do not fit {:?}", call.shape(x)));
        };
        let mut indices = Vec::new();
        for axis in 0..batch_axes {
            indices.push(call.compose().positions(&shape, axis)?);
        }
        for item in 0..width {
            let column =
                (call.compose()).slice(tuples, shape.len(), item.into(), (item + 1).into())?;
            indices.push(call.reshape(column, shape.clone())?);
        }
        one(call.compose().index(x, 0, &indices))
    }

    fn range(call: &mut Call<'_, '_>) -> Made {
        call.ignore("stash_type");
        let (first, end, step) = (call.input(0)?, call.input(1)?, call.input(2)?);
        if [first, end, step]
            .iter()
            .any(|&id| call.shape(id).iter().any(|dim| dim.size() != Some(1)))
        {
            return refuse("its start, limit and step must be single numbers");
        }
        let dtype = call.dtype(first);
        if let [Some(start), Some(end), Some(step)] =
            [first, end, step].map(|id| call.builder.size_in(id))
            && let Some(step) = step.as_number()
        {
            let numbers = call
                .compose()
                .range(start.clone(), start.steps_to(&end, step)?, step)?;
            return one(call.cast(numbers, dtype));
        }
        let known = [first, end, step].map(|id| {
            call.builder
                .graph
                .folded(id)
                .map(|number| number.to_f64_vec()[0])
        });
        let count = match known {
            // ONNX Runtime divides in f64.
            [Some(start), Some(end), Some(step)] if dtype == DType::F32 => Dim::number(
                (f64::from(end as f32 - start as f32) / step)
                    .ceil()
                    .max(0.0) as i64,
            ),
            _ => {
                let count = call.term([first, end, step], &|[start, end, step]| {
                    Ok(if dtype == DType::F32 {
                        ((end - start) / step).ceil()
                    } else {
                        -(start - end).floor_divide(step)
                    }
                    .long()
                    .max(0))
                })?;
                call.dims(count, "count")?.remove(0)
            }
        };
        call.gives([first, step], &|[start, step]| {
            Ok(start.range(&count).cast(dtype) * step + start)
        })
    }

    fn tile(call: &mut Call<'_, '_>) -> Made {
        let (x, repeats) = (call.input(0)?, views::new_shape(call, 1)?);
        if repeats.len() != call.rank(x) {
            return refuse(format!(
                "the repeats {repeats:?} do not fit {:?}",
                call.shape(x)
            ));
        }
        call.gives([x], &|[x]| {
            repeats
                .iter()
                .enumerate()
                .try_fold(x, |x, (axis, count)| x.tile(axis, count))
        })
    }

    fn one_hot(call: &mut Call<'_, '_>) -> Made {
        let (x, depth) = (call.input(0)?, call.cast(call.input(1)?, DType::I64)?);
        let (axis, classes) = (
            resolve_axis(call.int("axis", -1)?, call.rank(x) + 1)?,
            call.dims(depth, "depth")?,
        );
        let classes = Dim::product(&classes)?;
        call.gives([x, call.input(2)?], &|[x, values]| {
            let x = x.long().unsqueeze(axis)?;
            let is_hot = x
                .unless(x.lt(0), x + &classes)
                .eq(x.range(&classes).along(axis, x.rank())?);
            Ok(values.at(0, 1)?.only(is_hot, values.at(0, 0)?))
        })
    }

    fn reverse_sequence(call: &mut Call<'_, '_>) -> Made {
        let (batch, time) = (
            size(call.int("batch_axis", 1)?, "batch axis")?,
            size(call.int("time_axis", 0)?, "time axis")?,
        );
        call.gives([call.input(0)?, call.input(1)?], &|[x, lengths]| {
            let (steps, lengths) = (
                x.range(x.len(time)?).along(time.min(1), x.rank())?,
                lengths.along(batch.min(1), x.rank())?,
            );
            Ok(x.take(time, (lengths - 1 - steps).only(steps.lt(lengths), steps)))
        })
    }

    /// Noise of the first input's shape, or of the one that is stated, as `draw` makes it from even spreads.
    fn random(call: &mut Call<'_, '_>, draw: &dyn for<'t> Fn([Term<'t>; 2]) -> Term<'t>) -> Made {
        call.ignore("dtype");
        let stated = call
            .ints("shape")?
            .map(|sizes| sizes.into_iter().map(Dim::number).collect());
        let shape = stated.map_or_else(|| call.input(0).map(|x| call.shape(x)), Ok)?;
        // Each node without a seed needs its own, and an export holds it in a float.
        let seed = call
            .optional_float("seed")?
            .map_or(call.builder.graph.nodes().len() as i32, |seed| seed as i32)
            % (1 << 23);
        let [a, b] = [seed, seed + (1 << 23)].map(|seed| {
            call.emit(
                Op::Random {
                    shape: shape.clone(),
                    seed,
                },
                &[],
            )
        });
        call.gives([a?, b?], &|both| Ok(draw(both)))
    }

    fn uniform(call: &mut Call<'_, '_>) -> Made {
        let [low, high] = [call.float("low", 0.0)?, call.float("high", 1.0)?].map(f64::from);
        random(call, &|[x, _]| x * (high - low) + low)
    }

    fn normal(call: &mut Call<'_, '_>) -> Made {
        let [mean, scale] = [call.float("mean", 0.0)?, call.float("scale", 1.0)?].map(f64::from);
        random(call, &|[a, b]| {
            (a.log() * -2.0).sqrt() * (b * std::f64::consts::TAU).map(Unary::Cos) * scale + mean
        })
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, all, .. } = at;
        Ok(Some(match op {
            Op::Gather { axis } => w.node("Gather", all, vec![int("axis", *axis)]),
            Op::Range { start, count, step } => w.range(start, count, *step)?,
            Op::Size { size } => w.found(size, at.x),
            Op::Random { shape, seed } => {
                let (zero, shape) = (w.scalar(0f32), w.sizes(shape)?);
                let like = w.plain("Expand", &[&zero, &shape]);
                w.node(
                    "RandomUniformLike",
                    &[&like],
                    vec![float("seed", *seed as f32)],
                )
            }
            _ => return Ok(None),
        }))
    }

    impl Writer<'_> {
        pub fn range(&mut self, start: &Dim, count: &Dim, step: i64) -> Result<String> {
            let first = self.scalar_size(start)?;
            if step == 0 || count.size() == Some(1) {
                let count = self.sizes(std::slice::from_ref(count))?;
                return Ok(self.plain("Expand", &[&first, &count]));
            }
            let end = self.scalar_size(&count.mul(&Dim::number(step))?.add(start)?)?;
            let step = self.scalar(step);
            Ok(self.plain("Range", &[&first, &end, &step]))
        }
    }
}
