//! Writing by index, and sums over bags of rows.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "scatter",
            "scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add scatter_reduce.two",
            |call| {
                let source = if call.argument("src").is_some() {
                    "src"
                } else {
                    "value"
                };
                combine(call, source, &|[_, index, source], _| {
                    let shape = index.shape()?;
                    let cut = |x: Term<'_>, (axis, length): (usize, &Dim)| {
                        index.of(x.slice(axis, 0, length).id)
                    };
                    Ok([
                        index,
                        if source.rank() == 0 {
                            source.expand(shape)
                        } else {
                            shape.iter().enumerate().fold(source, cut)
                        },
                    ])
                })
            },
        ),
        (
            "scatter",
            "index_add index_copy index_reduce index_fill.int_Scalar index_fill.int_Tensor",
            |call| {
                let source = if call.argument("source").is_some() {
                    "source"
                } else {
                    "value"
                };
                combine(call, source, &|[x, index, source], axis| {
                    let (mut shape, index) = (x.shape()?, index.flat()?);
                    x.len(axis)?;
                    shape[axis] = index.len(0)?;
                    Ok([index.along(axis, x.rank())?, source.expand(shape)])
                })
            },
        ),
        (
            "scatter",
            "index_put index_put.hacked_twin _index_put_impl _unsafe_index_put _unsafe_index_put.hacked_twin",
            index_put,
        ),
        ("cumsum gather", "masked_scatter", |call| {
            let operands = [call.input()?, call.tensor("mask")?, call.tensor("source")?];
            call.gives(operands, &|[x, mask, source]| {
                let shape = x.only(mask, x).shape()?;
                let mask = mask.expand(shape.clone());
                // The element before the first serves where nothing has been taken yet.
                let source = source
                    .flat()?
                    .pad(0, &[[1.into(), 0.into()]], PadMode::Constant(0.0));
                Ok(source
                    .gather(0, mask.long().flat()?.cumsum(0))
                    .reshape(shape)
                    .only(mask, x))
            })
        }),
        ("size scatter", "bincount", |call| {
            let (x, weights, least) = (
                call.input()?,
                call.optional_tensor("weights")?,
                call.size("minlength")?.unwrap_or(0.into()),
            );
            call.gives([x], &|[x]| {
                let (x, weights) = (x.long(), x.maybe(weights).unwrap_or(x.long().like(1)));
                let count = (x.reduce(Reduction::Max, [0], false).max(-1) + 1)
                    .max(&least)
                    .measure()?;
                weights.like(0).expand(dims![count]).put(
                    0,
                    x.unless(x.lt(0), &count),
                    weights,
                    Some(Binary::Add),
                )
            })
        }),
        ("scatter", "histc", |call| {
            let (x, bins) = (
                call.operand_as("self", DType::F32)?,
                call.size("bins")?.unwrap_or(100.into()),
            );
            let ends = [call.float("min")?, call.float("max")?].map(|end| end.unwrap_or(0.0));
            call.gives([x], &|[x]| {
                let x = x.flat()?;
                let [low, high] = match ends[0] == ends[1] {
                    true => [Reduction::Min, Reduction::Max].map(|it| x.reduce(it, [0], false)),
                    false => ends.map(|end| x.like(end)),
                };
                let (low, high) = (low - low.eq(high).float(), high + low.eq(high).float());
                let places = ((x - low) * &bins / (high - low))
                    .long()
                    .max(0)
                    .min(&bins.plus(-1)?);
                x.like(0).expand(dims![bins]).put(
                    0,
                    places,
                    (x.ge(low) & x.le(high)).float(),
                    Some(Binary::Add),
                )
            })
        }),
        (
            "gather scatter",
            "embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only",
            bags,
        ),
    ];

    /// The data, the index and the source to the indices and updates of a scatter along an axis.
    type Arrange<'f> = &'f dyn for<'t> Fn([Term<'t>; 3], usize) -> Result<[Term<'t>; 2]>;

    fn combine(call: &mut Call<'_, '_>, source: &str, arrange: Arrange) -> Result<Made> {
        let (x, index) = (call.input()?, call.tensor("index")?);
        let (source, axis) = (call.operand_as(source, call.dtype(x))?, call.dim(x, 0)?);
        let (source, includes_self) = (
            arithmetic::scaled(call, source, "alpha")?,
            call.flag("include_self")?.unwrap_or(true),
        );
        let reduction = call
            .text("reduce")
            .or(call.name().contains("_add").then_some("sum"));
        let (function, neutral) = match reduction {
            None => (None, 0.0),
            Some("sum" | "add" | "mean") => (Some(Binary::Add), 0.0),
            Some("prod" | "multiply") => (Some(Binary::Mul), 1.0),
            Some("amax") => (Some(Binary::Max), f64::NEG_INFINITY),
            Some("amin") => (Some(Binary::Min), f64::INFINITY),
            Some(other) => return refuse(format!("with the reduction `{other}`")),
        };
        call.gives([x, index, source], &|[x, index, source]| {
            if index.shape()?.contains(&0.into()) {
                return Ok(x);
            }
            let [index, updates] = arrange([x, index, source], axis)?;
            // For the least and the greatest, one of the updates is as good as the neutral element.
            let first = if neutral.is_finite() {
                updates.like(neutral).expand(updates.shape()?)
            } else {
                updates
            };
            let combined = if includes_self {
                x
            } else {
                x.scatter(axis, index, first, None)
            }
            .scatter(axis, index, updates, function);
            if reduction != Some("mean") {
                return Ok(combined);
            }
            let counts = x
                .like(i64::from(includes_self))
                .expand(x.shape()?)
                .scatter(axis, index, x.like(1).expand(updates.shape()?), function)
                .max(1);
            Ok(if x.dtype() == DType::F32 {
                combined / counts
            } else {
                combined.floor_divide(counts)
            })
        })
    }

    fn index_put(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, given) = (call.input()?, call.optional_tensors("indices")?);
        let (values, function) = (
            call.operand_as("values", call.dtype(x))?,
            call.is("accumulate")?.then_some(Binary::Add),
        );
        call.gives([x, values], &|[x, values]| {
            // One number under one mask needs no positions.
            if let [before @ .., Some(mask)] = &given[..]
                && before.iter().all(Option::is_none)
                && (x.of(*mask).dtype(), values.count()?.size(), function)
                    == (DType::Bool, Some(1), None)
            {
                return Ok(x.unless(
                    x.of(*mask).along(before.len(), x.rank())?,
                    values.reshape(Vec::new()),
                ));
            }
            let (axes, lists) = indexing::index_lists(x, &given)?;
            let (order, first) = indexing::gathered_order(&axes, x.rank());
            let mut back = Vec::from_iter(0..order.len());
            back.sort_by_key(|&axis| order[axis]);
            Ok(x.permute(order)
                .put_at(first, &lists, values, function)?
                .permute(back))
        })
    }

    /// The step of a range from 0, which may be a size.
    fn spacing(graph: &qgraph::Graph, range: ValueId) -> Option<Dim> {
        let node = graph.producer(range)?;
        match (&node.op, &node.inputs[..]) {
            (Op::Range { start, step, .. }, _) if start.size() == Some(0) => {
                Some(Dim::number(*step))
            }
            (Op::Binary(Binary::Mul), &[range, factor]) => {
                let scalar = graph
                    .producer(factor)
                    .filter(|node| matches!(node.op, Op::Reshape { .. }))?;
                match &graph.producer(scalar.inputs[0])?.op {
                    Op::Range { start, count, .. } if count.size() == Some(1) => {
                        spacing(graph, range)?.mul(start).ok()
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn bags(call: &mut Call<'_, '_>) -> Result<Made> {
        let operands = [
            call.tensor("weight")?,
            call.tensor("indices")?,
            call.tensor("offsets")?,
        ];
        let (mode, weights, has_end) = (
            call.int("mode")?.unwrap_or(0),
            call.optional_tensor("per_sample_weights")?,
            call.is("include_last_offset")?,
        );
        let padding = call
            .int("padding_idx")?
            .filter(|&index| index >= 0 || call.name() == "embedding_bag");
        let step = spacing(&call.memory.graph, operands[2]).filter(|_| !has_end);
        let (is_mean, is_max) = (mode == 1, mode == 2);
        call.gives(operands, &|[table, indices, offsets]| {
            let (mut indices, mut weights) = (indices.flat()?, table.maybe(weights));
            let (total, count) = (indices.len(0)?, offsets.len(0)?.plus(-i64::from(has_end))?);
            // Bags of one length are an axis, along which the samples stay apart.
            let length = step
                .clone()
                .filter(|step| step.mul(&count).as_ref() == Ok(&total));
            if let Some(length) = &length {
                indices = indices.reshape(dims![count, length]);
                weights = weights.map(|weights| weights.reshape(dims![count, length]));
            }
            let mut rows = table.gather(0, indices);
            if let Some(weights) = weights {
                rows = rows * weights.between(0, 1)?;
            }
            let (mut counted, neutral) = (
                table.like(1).expand(indices.shape()?).between(0, 1)?,
                if is_max { f64::NEG_INFINITY } else { 0.0 },
            );
            if let Some(padding) = padding {
                let counts = indices
                    .ne(indices.like(padding) % &table.len(0)?)
                    .between(0, 1)?;
                (rows, counted) = (rows.only(counts, neutral), counts.float());
            }
            if is_mean
                && padding.is_none()
                && length.as_ref().is_some_and(|it| it.least() > Some(0))
            {
                return Ok(rows.mean([1], false));
            }
            let (function, reduction) = if is_max {
                (Binary::Max, Reduction::Max)
            } else {
                (Binary::Add, Reduction::Sum)
            };
            let [joined, sizes] = match length {
                Some(_) => [rows.reduce(reduction, [1], false), counted.sum([1], false)],
                None => {
                    let bags = offsets.slice(0, 0, &count).runs(&total)?;
                    let start = |value: f64, like: Term<'_>| {
                        Ok::<_, Error>(table.like(value).expand(dims![count, like.len(1)?]))
                    };
                    [
                        start(neutral, rows)?.put(0, bags, rows, Some(function))?,
                        start(0.0, counted)?.put(0, bags, counted, Some(Binary::Add))?,
                    ]
                }
            };
            Ok(if is_mean {
                joined / sizes.max(1)
            } else if is_max {
                joined.only(sizes.gt(0), 0)
            } else {
                joined
            })
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("ScatterElements", "scatter", elements),
        ("Scatter", "scatter", elements),
        ("ScatterND", "scatter", |c| {
            let function = c.choice("reduction", &REDUCTIONS)?;
            c.gives([c.input(0)?, c.input(1)?, c.input(2)?], &|[
                x,
                tuples,
                updates,
            ]| {
                let width = tuples
                    .len(tuples.last())?
                    .size()
                    .filter(|&width| width <= x.rank());
                let lists = (0..width
                    .map_or_else(|| refuse("its indices do not fit the data"), Ok)?)
                    .map(|at| tuples.at(tuples.last(), at));
                x.put_at(0, &lists.collect::<Result<Vec<_>>>()?, updates, function)
            })
        }),
        ("TensorScatter", "scatter", |c| {
            let (x, starts, wraps) = (
                c.input(0)?,
                c.optional(2),
                c.choice("mode", &[("linear", false), ("circular", true)])?,
            );
            let axis = c.axis(x, -2)?;
            c.gives([x, c.input(1)?], &|[x, update]| {
                let starts = x
                    .maybe(starts)
                    .map(|starts| starts.along(0, x.rank()))
                    .transpose()?;
                let places = x
                    .range(update.len(axis)?)
                    .along(axis, x.rank())?
                    .plus(starts);
                Ok(x.scatter(
                    axis,
                    if wraps {
                        places % &x.len(axis)?
                    } else {
                        places
                    },
                    update,
                    None,
                ))
            })
        }),
    ];

    const REDUCTIONS: [(&str, Option<Binary>); 5] = [
        ("none", None),
        ("add", Some(Binary::Add)),
        ("mul", Some(Binary::Mul)),
        ("min", Some(Binary::Min)),
        ("max", Some(Binary::Max)),
    ];

    fn elements(call: &mut Call<'_, '_>) -> Made {
        let (axis, function) = (
            call.axis(call.input(0)?, 0)?,
            call.choice("reduction", &REDUCTIONS)?,
        );
        call.gives(
            [call.input(0)?, call.input(1)?, call.input(2)?],
            &|[x, indices, updates]| Ok(x.scatter(axis, indices, updates, function)),
        )
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            node,
            op,
            all,
            shape,
            ..
        } = at;
        let spread = |w: &mut Writer<'_>, at: usize, shape: &[Dim]| match w.shape(node.inputs[at])
            == shape
        {
            true => Ok(all[at].to_owned()),
            false => w
                .sizes(shape)
                .map(|shape| w.plain("Expand", &[all[at], &shape])),
        };
        Ok(Some(match op {
            &Op::GatherElements { axis } => {
                let mut whole = w.shape(node.output()).to_vec();
                let indices = spread(w, 1, &whole)?;
                whole[axis] = shape[axis].clone();
                let data = spread(w, 0, &whole)?;
                w.node(
                    "GatherElements",
                    &[&data, &indices],
                    vec![int("axis", axis)],
                )
            }
            Op::Scatter { axis, combine } => {
                let indices = spread(w, 1, w.shape(node.inputs[2]))?;
                let reduction = REDUCTIONS
                    .iter()
                    .find(|row| row.1 == *combine)
                    .map_or("none", |row| row.0);
                w.node(
                    "ScatterElements",
                    &[all[0], &indices, all[2]],
                    vec![int("axis", *axis), text("reduction", reduction)],
                )
            }
            _ => return Ok(None),
        }))
    }
}
