//! Lookups and repetition.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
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

    fn indexed(call: &mut Call<'_, '_>) -> Result<(ValueId, usize, ValueId)> {
        let x = call.input()?;
        let axis = call.axis("dim", call.shape(x).len()).required()?;
        Ok((x, axis, call.tensor("index")?))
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
        ("Tile", "expand", tile),
        ("OneHot", "equal where", one_hot),
        ("ReverseSequence", "gather_elements", reverse_sequence),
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

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        Ok(match at.op {
            Op::Gather { axis } => Some(w.node("Gather", at.all, vec![int("axis", *axis)])),
            _ => None,
        })
    }
}
