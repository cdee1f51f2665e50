//! Sorting, searching, and results whose size depends on the data.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "sort",
            "sort sort.stable msort argsort argsort.stable",
            |call| {
                let (x, is_descending, skipped) = (
                    call.input()?,
                    call.is("descending")?,
                    usize::from(call.name() == "argsort"),
                );
                let axis = call.dim(x, if call.name() == "msort" { 0 } else { -1 })?;
                call.gives_all([x], &|[x]| {
                    Ok(x.top(axis, is_descending, x.len(axis)?).split_off(skipped))
                })
            },
        ),
        ("sort", "topk", |call| {
            let (x, count, is_descending) = (
                call.input()?,
                call.size("k").required()?,
                call.flag("largest")?.unwrap_or(true),
            );
            let axis = call.dim(x, -1)?;
            call.gives_all([x], &|[x]| Ok(x.top(axis, is_descending, &count)))
        }),
        ("sort", "kthvalue median median.dim", nth),
        ("size sort", "nonzero argwhere", |call| {
            let x = call.input()?;
            call.gives([x], &|[x]| {
                Ok(Term::stack(&x.nonzero()?, 1)?.slice(1, 0, x.rank()))
            })
        }),
        ("size sort", "nonzero_numpy where", |call| {
            let x = call.input()?;
            call.gives_all([x], &|[x]| x.nonzero())
        }),
        ("size sort", "masked_select", |call| {
            let operands = [call.input()?, call.tensor("mask")?];
            call.gives(operands, &|[x, mask]| {
                let shape = x.only(mask, x).shape()?;
                Ok(x.expand(shape.clone())
                    .flat()?
                    .gather(0, mask.expand(shape).selected()?))
            })
        }),
        ("size sort", "_unique _unique2 unique_consecutive", |call| {
            let (x, sorts) = (call.input()?, call.name() != "unique_consecutive");
            if call.argument("dim").is_some() && call.shape(x).len() > 1 {
                return refuse("along an axis");
            }
            let is_asked = [call.is("return_inverse")?, call.is("return_counts")?];
            call.gives_all([x], &|[x]| {
                let [values, _, inverse, counts] = x.flat()?.unique(sorts)?;
                let [inverse, counts] = [
                    (inverse.reshape(x.shape()?), is_asked[0]),
                    (counts, is_asked[1]),
                ]
                .map(|(it, is_asked)| if is_asked { it } else { x.range(0) });
                Ok(vec![values, inverse, counts])
            })
        }),
        (
            "gather_elements",
            "searchsorted.Tensor searchsorted.Scalar",
            |call| search(call, "sorted_sequence"),
        ),
        (
            "gather_elements",
            "bucketize.Tensor bucketize.Scalar",
            |call| search(call, "boundaries"),
        ),
    ];

    fn nth(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, rank, keep_dims) = (call.input()?, call.size("k")?, call.is("keepdim")?);
        let axis = (call.name() == "kthvalue" || call.argument("dim").is_some())
            .then(|| call.dim(x, -1))
            .transpose()?;
        call.gives_all([x], &|[x]| {
            let (x, axis) = (
                if axis.is_some() { x } else { x.flat()? },
                axis.unwrap_or(0),
            );
            let count = rank.clone().unwrap_or(x.len(axis)?.plus(1)?.floor_div(2)?);
            let mut position = x
                .order(axis, false, &count)
                .slice(axis, count.plus(-1)?, count);
            if rank.is_none() && x.dtype() == DType::F32 {
                let largest = x.order(axis, true, 1);
                position = position.unless(x.take(axis, largest).is_nan(), largest);
            }
            [x.take(axis, position), position]
                .into_iter()
                .map(|it| if keep_dims { Ok(it) } else { it.at(axis, 0) })
                .collect()
        })
    }

    fn search(call: &mut Call<'_, '_>, sorted: &str) -> Result<Made> {
        let (operands, order) = (
            logic::common(call, sorted, "self")?,
            call.optional_tensor("sorter")?,
        );
        let counts_equal = call.is("right")? || call.text("side") == Some("right");
        call.gives(operands, &|[sorted, values]| {
            let sorted = sorted
                .maybe(order)
                .map_or(sorted, |order| sorted.take(sorted.last(), order));
            Ok(sorted
                .search(
                    if sorted.rank() == 1 {
                        values.flat()?
                    } else {
                        values
                    },
                    counts_equal,
                )?
                .reshape(values.shape()?))
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("TopK", "sort", |c| {
            c.ignore("sorted");
            let (x, is_descending) = (c.input(0)?, c.flag("largest", true)?);
            let (axis, count) = (
                c.axis(x, -1)?,
                c.optional_int("k")?
                    .map_or_else(|| c.size(1, "count"), |count| Ok(Dim::number(count)))?,
            );
            c.gives_all([x], &|[x]| Ok(x.top(axis, is_descending, &count)))
        }),
        ("NonZero", "size sort", |c| {
            c.gives([c.input(0)?], &|[x]| {
                Ok(Term::stack(&x.nonzero()?, 0)?.slice(0, 0, x.rank()))
            })
        }),
        ("Compress", "size sort", |c| {
            let axis = named_axis(c)?;
            c.gives([c.input(0)?, c.input(1)?], &|[x, mask]| {
                Ok(if axis.is_some() { x } else { x.flat()? }
                    .gather(axis.unwrap_or(0), mask.selected()?))
            })
        }),
        ("Unique", "size sort", |c| {
            let (x, sorts) = (c.input(0)?, c.flag("sorted", true)?);
            if named_axis(c)?.is_some() && c.rank(x) > 1 {
                return refuse("it compares slices along an axis");
            }
            c.gives_all([x], &|[x]| {
                let [values, firsts, inverse, counts] = x.flat()?.unique(true)?;
                let count = values.len(0)?;
                let order = if sorts {
                    x.range(&count)
                } else {
                    firsts.order(0, false, &count)
                };
                Ok(vec![
                    values.gather(0, order),
                    firsts.gather(0, order),
                    order.order(0, false, count).gather(0, inverse),
                    counts.gather(0, order),
                ])
            })
        }),
        ("NonMaxSuppression", "suppress", suppress),
    ];

    fn named_axis(call: &mut Call<'_, '_>) -> Result<Option<usize>> {
        let rank = call.rank(call.input(0)?);
        call.optional_int("axis")?
            .map(|axis| resolve_axis(axis, rank))
            .transpose()
    }

    fn suppress(call: &mut Call<'_, '_>) -> Made {
        let (is_centred, limits) = (
            call.flag("center_point_box", false)?,
            [2, 3, 4].map(|at| call.optional(at)),
        );
        call.gives([call.input(0)?, call.input(1)?], &|[boxes, scores]| {
            let [a, b] = boxes.parts()?;
            let corners = Term::concat(
                &if is_centred {
                    [a - b / 2.0, a + b / 2.0]
                } else {
                    [a.min(b), a.max(b)]
                },
                2,
            )?;
            let [most, overlap, floor] =
                limits.map(|id| boxes.maybe(id).map(|it| it.reshape(Vec::new())));
            let limits = [
                &[
                    most.unwrap_or(boxes.long().like(0)),
                    overlap.unwrap_or(boxes.like(0)),
                ],
                floor.as_slice(),
            ]
            .concat();
            Term::stack(&corners.suppress(scores, &limits)?, 1)
        })
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            node,
            op,
            all,
            x,
            dtype,
            ..
        } = at;
        Ok(Some(match op {
            Op::Sort {
                axis,
                descending,
                count,
            } => {
                let (keys, count) = (
                    if dtype.size() == 1 {
                        w.cast(x, DType::I32)
                    } else {
                        x.into()
                    },
                    w.sizes(std::slice::from_ref(count))?,
                );
                let results = vec![w.fresh("TopK"), w.fresh("positions")];
                w.push(
                    "TopK",
                    &[&keys, &count],
                    results.clone(),
                    vec![int("axis", *axis), int("largest", *descending)],
                );
                results[1].clone()
            }
            Op::Suppress => {
                let first = w.axes(&[0]);
                let limits = Vec::from_iter(
                    all[2..]
                        .iter()
                        .map(|limit| w.plain("Unsqueeze", &[limit, &first])),
                );
                let kept = w.plain(
                    "NonMaxSuppression",
                    &Vec::from_iter(
                        all[..2]
                            .iter()
                            .copied()
                            .chain(limits.iter().map(String::as_str)),
                    ),
                );
                let (shape, count) = (
                    w.sizes(w.shape(node.output()))?,
                    w.node("Shape", &[&kept], vec![int("end", 1)]),
                );
                let (no, yes) = (w.scalar(false), w.scalar(true));
                let (none, marks) = (
                    w.plain("Expand", &[&no, &shape]),
                    w.plain("Expand", &[&yes, &count]),
                );
                w.plain("ScatterND", &[&none, &kept, &marks])
            }
            _ => return Ok(None),
        }))
    }
}
