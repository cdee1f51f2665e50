//! Spreads, norms and distances.

pub(crate) mod aten {
    use crate::ops::reduce::aten::{Axes, along};
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "mean sqrt",
            "var var.dim var.correction std std.dim std.correction var_mean var_mean.dim var_mean.correction std_mean std_mean.dim std_mean.correction",
            spread,
        ),
        ("sum sqrt", "linalg_vector_norm", |call| norm(call, "ord")),
        (
            "sum sqrt",
            "norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype frobenius_norm.dim",
            |call| norm(call, "p"),
        ),
        (
            "sum sqrt",
            "linalg_norm linalg_norm.ord_str linalg_matrix_norm linalg_matrix_norm.str_ord",
            any_norm,
        ),
        (
            "sum sqrt",
            "_weight_norm _weight_norm_interface",
            weight_norm,
        ),
        ("sum sqrt", "cosine_similarity", cosine_similarity),
        ("sum sqrt", "dist", |call| {
            let order = call.float("p")?.unwrap_or(2.0);
            call.formula(arithmetic::PAIR, &|[a, b]| {
                Ok((a - b).flat()?.norm(order, &[0], false))
            })
        }),
        ("sum sqrt", "pairwise_distance", |call| {
            let (order, epsilon, keep_dims) = (
                call.float("p")?.unwrap_or(2.0),
                call.float("eps")?.unwrap_or(1e-6),
                call.is("keepdim")?,
            );
            call.formula(["x1", "x2"], &|[a, b]| {
                Ok((a - b + epsilon).norm(order, &[a.last().max(b.last())], keep_dims))
            })
        }),
        ("sum sqrt", "cdist _cdist_forward", |call| {
            let order = call.float("p")?.unwrap_or(2.0);
            call.formula(["x1", "x2"], &|[a, b]| a.distances(b, order))
        }),
        ("sum sqrt", "pdist _pdist_forward", |call| {
            let order = call.float("p")?.unwrap_or(2.0);
            call.formula(["self"], &|[x]| {
                let (all, rows) = (x.distances(x, order)?, x.len(0)?);
                let pairs = all.positions(0)?.lt(all.positions(1)?).flat()?.order(
                    0,
                    true,
                    rows.mul(&rows.plus(-1)?)?.floor_div(2)?,
                );
                Ok(all.flat()?.gather(0, pairs))
            })
        }),
    ];

    /// The variance or the deviation, and the mean.
    fn spread(call: &mut Call<'_, '_>) -> Result<Made> {
        let correction = call
            .float("correction")?
            .or(call.float("unbiased")?)
            .unwrap_or(1.0);
        let takes_root = call.name().starts_with("std");
        along(call, &|x, Axes { axes, keep_dims }| {
            let (shape, deviations) = (x.shape()?, x - x.mean(axes.clone(), true));
            let count = Dim::product(&Vec::from_iter(
                axes.iter().map(|&axis| shape[axis].clone()),
            ))?;
            let variance = match correction {
                0.0 => (deviations * deviations).mean(axes.clone(), *keep_dims),
                _ => {
                    (deviations * deviations).sum(axes.clone(), *keep_dims)
                        / (x.like(&count) - correction).max(0)
                }
            };
            Ok(vec![
                if takes_root {
                    variance.sqrt()
                } else {
                    variance
                },
                x.mean(axes.clone(), *keep_dims),
            ])
        })
    }

    fn norm(call: &mut Call<'_, '_>, order: &str) -> Result<Made> {
        let order = call.float(order)?.unwrap_or(2.0);
        along(call, &|x, over| {
            Ok(vec![x.norm(order, &over.axes, over.keep_dims)])
        })
    }

    /// That of vectors, or of matrices if it has an order and two axes.
    fn any_norm(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, keep_dims) = (call.operand("self")?, call.is("keepdim")?);
        let rank = call.shape(x).len();
        let first = if call.name() == "linalg_norm" {
            0
        } else {
            rank.saturating_sub(2)
        };
        let axes = call
            .axes("dim", rank)?
            .filter(|axes| !axes.is_empty())
            .unwrap_or_else(|| (first..rank).collect());
        let mut sorted = axes.clone();
        sorted.sort_unstable();
        let order = match call.text("ord") {
            Some("fro") => None,
            Some(_) => Some(2.0),
            None => call.float("ord")?,
        };
        call.gives([x], &|[x]| match (order, &axes[..]) {
            (Some(order), &[rows, columns]) => {
                let summed = match order.abs() {
                    1.0 => rows,
                    f64::INFINITY => columns,
                    _ => return refuse("with an order that needs singular values"),
                };
                Ok(x.abs().sum([summed], true).reduce(
                    if order > 0.0 {
                        Reduction::Max
                    } else {
                        Reduction::Min
                    },
                    sorted.clone(),
                    keep_dims,
                ))
            }
            _ => Ok(x.norm(order.unwrap_or(2.0), &sorted, keep_dims)),
        })
    }

    /// `v`, scaled to the norm `g` at each position of one axis, or as a whole for axis -1.
    fn weight_norm(call: &mut Call<'_, '_>) -> Result<Made> {
        let kept = call.int("dim")?.unwrap_or(0);
        call.formula(["v", "g"], &|[v, g]| {
            let kept = (kept != -1).then(|| axis(kept, v.rank())).transpose()?;
            Ok(v * (g / v.norm(
                2.0,
                &Vec::from_iter((0..v.rank()).filter(|&axis| Some(axis) != kept)),
                true,
            )))
        })
    }

    fn cosine_similarity(call: &mut Call<'_, '_>) -> Result<Made> {
        let (dim, min) = (
            call.int("dim")?.unwrap_or(1),
            call.float("eps")?.unwrap_or(1e-8) as f32,
        );
        call.formula(["x1", "x2"], &|[a, b]| {
            let shape = (a * b).shape()?;
            let axis = axis(dim, shape.len())?;
            let [a, b] = [a, b].map(|x| x.expand(shape.clone())).map(|x| {
                x / x
                    .norm(2.0, &[axis], true)
                    .op(Op::Clamp(Clamp { min, ..Clamp::NONE }), &[])
            });
            Ok((a * b).sum([axis], false))
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;
    use crate::ops::reduce::onnx::reduce;

    pub const TABLE: Table = &[
        ("ReduceL1", "abs sum", |c| {
            reduce(c, &|x, axes, keep| Ok(x.norm(1.0, axes, keep)))
        }),
        ("ReduceL2", "mul sum sqrt", |c| {
            reduce(c, &|x, axes, keep| Ok(x.norm(2.0, axes, keep)))
        }),
        ("LpNormalization", "sum sqrt div", normalize),
    ];

    fn normalize(call: &mut Call<'_, '_>) -> Made {
        let (axis, order) = (call.axis(call.input(0)?, -1)?, call.int("p", 2)?);
        call.formula(&|[x]| {
            let norm = x.norm(order as f64, &[axis], true);
            Ok(x / norm.unless(norm.eq(0), 1))
        })
    }
}
