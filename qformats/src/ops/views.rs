//! Reshapes, permutations and broadcasts.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("reshape", "view _unsafe_view", |call| {
            reshape(call, call.sizes("size").required()?)
        }),
        ("reshape", "reshape", |call| {
            reshape(call, call.sizes("shape").required()?)
        }),
        ("reshape", "view_as reshape_as", |call| {
            shape_of_other(call).and_then(|shape| reshape(call, shape))
        }),
        ("reshape", "flatten.using_ints", flatten),
        ("reshape", "ravel", |call| {
            match (flatten(call)?, is_dense(call.recorded()?.0)) {
                (Made::Views(_), Some(false)) => {
                    let x = call.input()?;
                    call.gives([x], &|[x]| x.flat())
                }
                (made, _) => Ok(made),
            }
        }),
        ("reshape", "resize", |call| {
            reshape(call, call.sizes("size").required()?)
        }),
        ("reshape", "atleast_1d atleast_2d atleast_3d", |call| {
            let (mut shape, least) = (
                call.input_shape()?,
                call.name()
                    .chars()
                    .find_map(|it| it.to_digit(10))
                    .unwrap_or(1) as usize,
            );
            while shape.len() < least {
                shape.insert(if shape.len() == 2 { 2 } else { 0 }, 1.into());
            }
            reshape(call, shape)
        }),
        ("reshape", "unflatten.int", unflatten),
        ("reshape", "squeeze squeeze.dim squeeze.dims", squeeze),
        ("reshape", "unsqueeze", unsqueeze),
        ("permute", "permute", |call| {
            reorder(call, |call, rank| call.axes("dims", rank).required())
        }),
        ("permute", "t numpy_T matrix_H", |call| {
            reorder(call, |_, rank| Ok((0..rank).rev().collect()))
        }),
        ("permute", "mT mH adjoint", |call| {
            reorder(call, |_, rank| {
                Ok(swapped(rank, rank.saturating_sub(2), rank - 1))
            })
        }),
        ("permute", "transpose transpose.int swapdims", |call| {
            swap(call, "dim0", "dim1")
        }),
        ("permute", "swapaxes", |call| swap(call, "axis0", "axis1")),
        (
            "permute",
            "movedim.int movedim.intlist moveaxis.int moveaxis.intlist",
            |call| reorder(call, moved),
        ),
        ("expand", "expand broadcast_to", |call| {
            expand(call, call.sizes("size").required()?)
        }),
        ("expand", "expand_as", |call| {
            shape_of_other(call).and_then(|shape| expand(call, shape))
        }),
        ("expand", "broadcast_tensors", |call| {
            expand_all(call, &|x, _, _| Ok(x))
        }),
        ("expand", "meshgrid meshgrid.indexing", |call| {
            let swaps = call.text("indexing") == Some("xy");
            expand_all(call, &|x, at, count| {
                x.flat()?.along(
                    if swaps && count > 1 && at < 2 {
                        1 - at
                    } else {
                        at
                    },
                    count,
                )
            })
        }),
    ];

    pub fn length(shape: &[Dim], axis: usize) -> Result<Dim> {
        shape
            .get(axis)
            .cloned()
            .ok_or_else(|| Error::damaged("a scalar has no axis"))
    }

    /// Whether PyTorch held it in row-major order.
    pub fn is_dense(meta: &TensorMeta) -> Option<bool> {
        meta.example()
            .map(|(shape, strides)| is_row_major(&shape, &strides))
    }

    /// Each tensor of a list, as `spread` lays it out, expanded to the shape of all.
    fn expand_all(
        call: &mut Call<'_, '_>,
        spread: &dyn for<'t> Fn(Term<'t>, usize, usize) -> Result<Term<'t>>,
    ) -> Result<Made> {
        let given = call.tensors("tensors")?;
        let first = *given
            .first()
            .ok_or_else(|| Error::damaged("its list is empty"))?;
        let results = call.trace(first, &mut |x| {
            let all = x
                .all(&given)
                .into_iter()
                .enumerate()
                .map(|(at, term)| spread(term, at, given.len()))
                .collect::<Result<Vec<_>>>()?;
            let shape = all
                .iter()
                .fold(x.constant(Tensor::scalar(true)), |whole, term| {
                    whole & term.cast(DType::Bool)
                })
                .shape()?;
            Ok(all
                .into_iter()
                .map(|term| term.expand(shape.clone()))
                .collect())
        })?;
        Ok(Made::Bindings(
            results
                .into_iter()
                .map(|value| Binding::Tensor(call.memory.frozen(value)))
                .collect(),
        ))
    }

    fn shape_of_other(call: &mut Call<'_, '_>) -> Result<Vec<Dim>> {
        call.tensor("other").map(|other| call.shape(other))
    }

    /// Replaces a -1 in `shape` by what makes it hold `total` elements.
    fn resolve(mut shape: Vec<Dim>, total: &Dim) -> Result<Vec<Dim>> {
        if let Some(open) = shape.iter().position(|size| size.as_number() == Some(-1)) {
            shape[open] = Dim::number(1);
            shape[open] = total.over(&Dim::product(&shape)?)?;
        }
        Ok(shape)
    }

    fn reshape(call: &mut Call<'_, '_>, shape: Vec<Dim>) -> Result<Made> {
        let before = call.input_shape()?;
        let shape = resolve(shape, &Dim::product(&before)?)?;
        if shape == before {
            return Ok(Made::same());
        }
        // A view of a tensor that is not row-major never is so itself, whereas a copy always is.
        let (from, to) = call.recorded()?;
        if [from, to].map(is_dense) == [Some(false), Some(true)] {
            return apply(call, Op::Reshape { shape });
        }
        Ok(Made::view(Op::Reshape { shape }))
    }

    fn flatten(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut shape = call.input_shape()?;
        if shape.is_empty() {
            shape.push(Dim::number(1));
        }
        let first = call.axis("start_dim", shape.len())?.unwrap_or(0);
        let last = call
            .axis("end_dim", shape.len())?
            .unwrap_or(shape.len() - 1)
            .max(first);
        let merged = Dim::product(&shape[first..=last])?;
        shape.splice(first..=last, [merged]);
        reshape(call, shape)
    }

    fn unflatten(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut shape = call.input_shape()?;
        let axis = call.axis("dim", shape.len()).required()?;
        let parts = resolve(call.sizes("sizes").required()?, &length(&shape, axis)?)?;
        shape.splice(axis..=axis, parts);
        reshape(call, shape)
    }

    fn squeeze(call: &mut Call<'_, '_>) -> Result<Made> {
        let shape = call.input_shape()?;
        let axes = call.axes("dim", shape.len())?;
        let goes = |axis: &usize, size: &Dim| {
            size.size() == Some(1) && axes.as_ref().is_none_or(|axes| axes.contains(axis))
        };
        reshape(
            call,
            shape
                .into_iter()
                .enumerate()
                .filter(|(axis, size)| !goes(axis, size))
                .map(|(_, size)| size)
                .collect(),
        )
    }

    fn unsqueeze(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut shape = call.input_shape()?;
        shape.insert(
            call.axis("dim", shape.len() + 1).required()?,
            Dim::number(1),
        );
        reshape(call, shape)
    }

    /// Permutes by the order that `order` gives for the input's rank, which is at least 2.
    fn reorder(
        call: &mut Call<'_, '_>,
        order: impl FnOnce(&Call<'_, '_>, usize) -> Result<Vec<usize>>,
    ) -> Result<Made> {
        let rank = call.input_shape()?.len();
        if rank < 2 {
            return Ok(Made::same());
        }
        Ok(Made::view(Op::Permute {
            axes: order(call, rank)?,
        }))
    }

    fn swapped(rank: usize, a: usize, b: usize) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..rank).collect();
        axes.swap(a, b);
        axes
    }

    fn swap(call: &mut Call<'_, '_>, a: &str, b: &str) -> Result<Made> {
        reorder(call, |call, rank| {
            Ok(swapped(
                rank,
                call.axis(a, rank).required()?,
                call.axis(b, rank).required()?,
            ))
        })
    }

    fn moved(call: &Call<'_, '_>, rank: usize) -> Result<Vec<usize>> {
        let sources = call.axes("source", rank).required()?;
        let destinations = call.axes("destination", rank).required()?;
        let mut others = (0..rank).filter(|axis| !sources.contains(axis));
        let source_of = |axis| {
            destinations
                .iter()
                .zip(&sources)
                .find(|&(&to, _)| to == axis)
                .map(|(_, &from)| from)
        };
        Ok((0..rank)
            .filter_map(|axis| source_of(axis).or_else(|| others.next()))
            .collect())
    }

    fn expand(call: &mut Call<'_, '_>, mut shape: Vec<Dim>) -> Result<Made> {
        let before = call.input_shape()?;
        for (size, old) in shape.iter_mut().rev().zip(before.iter().rev()) {
            if size.as_number() == Some(-1) {
                size.clone_from(old);
            }
        }
        Ok(if shape == before {
            Made::same()
        } else {
            Made::view(Op::Expand { shape })
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Reshape", "reshape", reshape),
        ("Flatten", "reshape", flatten),
        ("Squeeze", "reshape", squeeze),
        ("Unsqueeze", "reshape", unsqueeze),
        ("Transpose", "permute", |c| {
            let rank = c.rank(c.input(0)?);
            let reversed = || (0..rank as i64).rev().collect();
            let axes = resolve_axes(&c.ints("perm")?.unwrap_or_else(reversed), rank)?;
            apply(c, Op::Permute { axes })
        }),
        ("Expand", "expand", |c| {
            let (own, mut shape) = (c.shape(c.input(0)?), new_shape(c, 1)?);
            shape.splice(
                0..0,
                vec![Dim::number(1); own.len().saturating_sub(shape.len())],
            );
            let kept = shape
                .iter_mut()
                .rev()
                .zip(own.into_iter().rev())
                .filter(|(size, _)| size.size() == Some(1));
            kept.for_each(|(size, own)| *size = own);
            apply(c, Op::Expand { shape })
        }),
    ];

    /// An input that has one number for each axis of the result.
    pub fn new_shape(call: &mut Call<'_, '_>, position: usize) -> Result<Vec<Dim>> {
        let shape = call.dims(call.input(position)?, "shape")?;
        call.builder.limits.check_rank(shape.len())?;
        Ok(shape)
    }

    fn reshape(call: &mut Call<'_, '_>) -> Made {
        let (own, mut shape) = (call.shape(call.input(0)?), new_shape(call, 1)?);
        if !call.flag("allowzero", false)? {
            let copied = shape
                .iter_mut()
                .zip(&own)
                .filter(|(dim, _)| dim.size() == Some(0));
            copied.for_each(|(dim, own)| dim.clone_from(own));
        }
        if let Some(free) = shape.iter().position(|dim| dim.as_number() == Some(-1)) {
            shape[free] = Dim::number(1);
            // A quotient that is whole for some sizes only is checked once they are known.
            shape[free] = Dim::product(&own)?.over(&Dim::product(&shape)?)?;
        }
        apply(call, Op::Reshape { shape })
    }

    fn flatten(call: &mut Call<'_, '_>) -> Made {
        let own = call.shape(call.input(0)?);
        let (outer, inner) = own.split_at(match call.int("axis", 1)? {
            axis if axis == own.len() as i64 => own.len(),
            axis => resolve_axis(axis, own.len())?,
        });
        let shape = vec![Dim::product(outer)?, Dim::product(inner)?];
        apply(call, Op::Reshape { shape })
    }

    fn squeeze(call: &mut Call<'_, '_>) -> Made {
        let own = call.shape(call.input(0)?);
        let axes = match call.list("axes", 1)? {
            Some(axes) => resolve_axes(&axes, own.len())?,
            None => {
                let axes =
                    Vec::from_iter((0..own.len()).filter(|&axis| own[axis].size() == Some(1)));
                // Another axis would go too if it were 1. That changes no value for a batch of vectors.
                let left = own.len() - axes.len();
                for (axis, size) in own
                    .iter()
                    .enumerate()
                    .filter(|(_, size)| size.size().is_none() && size.least() < Some(2))
                {
                    let guard: qgraph::Guard = format!("{size} != 1").parse()?;
                    match (left, axis) {
                        (1, _) => {}
                        _ if size.depends_on_data() => {
                            return refuse(
                                "without `axes`, its number of axes depends on the data",
                            );
                        }
                        (2, 0) => call.compose().require(guard.declared()),
                        _ => call.compose().require(guard),
                    }
                }
                axes
            }
        };
        let kept = (0..own.len()).filter(|axis| !axes.contains(axis));
        let shape = kept.map(|axis| own[axis].clone()).collect();
        apply(call, Op::Reshape { shape })
    }

    fn unsqueeze(call: &mut Call<'_, '_>) -> Made {
        let mut shape = call.shape(call.input(0)?);
        let axes = call.list("axes", 1)?.unwrap_or_default();
        call.builder.limits.check_rank(shape.len() + axes.len())?;
        let mut axes = resolve_axes(&axes, shape.len() + axes.len())?;
        axes.sort_unstable();
        axes.into_iter()
            .for_each(|axis| shape.insert(axis, Dim::number(1)));
        apply(call, Op::Reshape { shape })
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, all, x, .. } = at;
        Ok(Some(match op {
            Op::Reshape { shape } => w.reshape(x, shape)?,
            Op::Permute { axes } if axes.is_empty() => x.into(),
            Op::Permute { axes } => w.node("Transpose", all, vec![ints("perm", axes)]),
            Op::Expand { shape } => {
                let shape = w.sizes(shape)?;
                w.plain("Expand", &[x, &shape])
            }
            _ => return Ok(None),
        }))
    }
}
