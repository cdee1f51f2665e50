//! Tensors that are made from their sizes alone: ranges, identities and noise.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("range", "arange arange.start arange.start_step", arange),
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
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Range", "range", range),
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
        Ok(Some(match at.op {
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
