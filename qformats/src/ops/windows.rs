//! Sliding windows, diagonals and other views that are gathered.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("gather", "im2col", |call| {
            let (x, pool) = (call.input()?, windows(call)?);
            call.gives([x], &|[x]| {
                let first = x.rank().saturating_sub(2);
                x.unfold(&x.cover(&x.shape()?[first..], &pool, None)?, 0.0)?
                    .merge(first.saturating_sub(1)..first + 1)
            })
        }),
        ("scatter", "col2im", |call| {
            let (pool, size) = (windows(call)?, call.sizes("output_size").required()?);
            batched(call, 1, |call, x| {
                call.term([x], &|[x]| x.fold(&size, &pool))
            })
        }),
        ("gather", "unfold", |call| {
            let (x, size, step) = (
                call.input()?,
                call.size("size").required()?,
                call.size("step").required()?,
            );
            let rank = call.shape(x).len();
            let axis = call.axis("dimension", rank).required()?;
            let positions =
                call.term([x], &|[x]| x.frame_positions(&x.len(axis)?, &size, &step))?;
            let axes = (0..=rank)
                .filter(|&other| other != axis + 1)
                .chain([axis + 1])
                .collect();
            Ok(Made::Picked(vec![
                (Op::Gather { axis }, Some(positions)),
                (Op::Permute { axes }, None),
            ]))
        }),
        ("gather", "diagonal linalg_diagonal", |call| {
            diagonal(call).map(Made::Picked)
        }),
        ("gather sum", "trace", |call| {
            call.formula(["self"], &|[x]| {
                Ok(x.flat()?
                    .gather(0, x.diagonal_positions(x.dims()?.each_ref(), 0)?)
                    .sum([0], false))
            })
        }),
        ("scatter", "diagonal_scatter", |call| {
            let (steps, copy) = (
                diagonal(call)?,
                call.memory.copy(call.place, call.input_slot()?)?,
            );
            let view = steps
                .into_iter()
                .try_fold(copy, |slot, step| call.memory.view(call.place, slot, step))?;
            let source = call.operand_as("src", call.result_dtype()?)?;
            call.memory
                .write(call.place, view, source)
                .map(|()| Made::Bindings(vec![Binding::Tensor(copy)]))
        }),
        ("gather scatter", "diag diagflat diag_embed", embed),
        ("gather", "as_strided", as_strided),
    ];

    fn windows(call: &Call<'_, '_>) -> Result<Pool> {
        let list = |name| call.per_axis(name, 2).required();
        let (kernel, padding) = (list("kernel_size")?, list("padding")?);
        Ok(Pool {
            kernel,
            stride: list("stride")?,
            dilation: list("dilation")?,
            pad_before: padding.clone(),
            pad_after: padding,
            ceil_mode: false,
        })
    }

    /// The offset, and an order of `rank` axes in which the matrices' come last.
    fn matrices(call: &Call<'_, '_>, rank: usize) -> Result<(i64, Vec<usize>)> {
        let first = if matches!(call.name(), "diag_embed" | "linalg_diagonal") {
            -2
        } else {
            0
        };
        let pair = [
            axis(call.int("dim1")?.unwrap_or(first), rank)?,
            axis(call.int("dim2")?.unwrap_or(first + 1), rank)?,
        ];
        let order = (0..rank)
            .filter(|axis| !pair.contains(axis))
            .chain(pair)
            .collect();
        Ok((
            call.int("offset")?.or(call.int("diagonal")?).unwrap_or(0),
            order,
        ))
    }

    fn diagonal(call: &mut Call<'_, '_>) -> Result<Vec<Step>> {
        let x = call.input()?;
        let (offset, axes) = matrices(call, call.shape(x).len())?;
        let sizes = axes
            .iter()
            .map(|&axis| views::length(&call.shape(x), axis))
            .collect::<Result<Vec<_>>>()?;
        let (others, [rows, columns]) = sizes.split_last_chunk().expect("two axes come last");
        let positions = call.term([x], &|[x]| x.diagonal_positions([rows, columns], offset))?;
        let shape = [others, &[rows.mul(columns)?]].concat();
        Ok(vec![
            (Op::Permute { axes }, None),
            (Op::Reshape { shape }, None),
            (Op::Gather { axis: others.len() }, Some(positions)),
        ])
    }

    fn embed(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut x = call.input()?;
        match call.name() {
            "diag" if call.shape(x).len() == 2 => {
                let steps = diagonal(call)?;
                return call.gives([x], &|[x]| {
                    Ok(steps.iter().fold(x, |x, (op, indices)| {
                        x.op(op.clone(), x.maybe(*indices).as_slice())
                    }))
                });
            }
            "diagflat" => x = call.term([x], &|[x]| x.flat())?,
            _ => {}
        }
        let (offset, order) = matrices(call, call.shape(x).len() + 1)?;
        let mut back = Vec::from_iter(0..order.len());
        back.sort_by_key(|&axis| order[axis]);
        call.gives([x], &|[x]| {
            let (last, side) = (x.last(), x.len(x.last())?.plus(offset.saturating_abs())?);
            let empty = x
                .like(0)
                .expand([&x.shape()?[..last], &[side.mul(&side)?]].concat());
            Ok(empty
                .put(last, x.diagonal_positions([&side; 2], offset)?, x, None)?
                .recut(last..last + 1, dims![side, side])?
                .permute(back.clone()))
        })
    }

    fn as_strided(call: &mut Call<'_, '_>) -> Result<Made> {
        let ((from, to), x, size) = (
            call.recorded()?,
            call.input()?,
            call.sizes("size").required()?,
        );
        // Pooling to 1x1 is decomposed with one that only relabels a channels-last result.
        if from.storage_offset.example() == to.storage_offset.example()
            && conversion::same_layout(from, to)
            && size == call.shape(x)
        {
            return Ok(Made::same());
        }
        let Some((shape, own)) = from.example() else {
            return refuse("on a size that depends on the data");
        };
        let mut axes = Vec::from_iter(0..own.len().min(shape.len()));
        axes.sort_by_key(|&axis| std::cmp::Reverse(own[axis]));
        let [shape, own] =
            [shape, own].map(|all| Vec::from_iter(axes.iter().map(|&axis| all[axis])));
        let first = match (call.size("storage_offset")?, &from.storage_offset) {
            _ if !is_row_major(&shape, &own) => {
                return refuse("on a tensor with gaps; call `contiguous` on it first");
            }
            (None, _) => Dim::number(0),
            (Some(first), Size::Int(offset)) => first.plus(offset.saturating_neg())?,
            _ => return refuse("on a view whose offset varies"),
        };
        let strides = call.sizes("stride").required()?;
        let positions = call.term([x], &|[x]| {
            let mut steps = size.iter().zip(&strides).enumerate();
            let flat = steps.try_fold(x.long().like(&first), |sum, (axis, (length, stride))| {
                Ok::<_, Error>(sum + (x.range(length) * stride).along(axis, size.len())?)
            })?;
            // What lies before the tensor is not its end.
            Ok(flat.unless(flat.lt(0), i64::MAX))
        })?;
        let shape = vec![Dim::product(&call.shape(x))?];
        Ok(Made::Picked(vec![
            (Op::Permute { axes }, None),
            (Op::Reshape { shape }, None),
            (Op::Gather { axis: 0 }, Some(positions)),
        ]))
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[("Col2Im", "scatter", |c| {
        let (image, kernel) = (
            views::new_shape(c, 1)?,
            c.numbers(c.input(2)?, "block shape")?,
        );
        let axes = image.len();
        let kernel = kernel
            .into_iter()
            .map(|taps| size(taps, "block shape"))
            .collect::<Result<_>>()?;
        let pool = convolution::stated_window(c, kernel, axes)?;
        c.formula(&|[x]| x.fold(&image, &pool))
    })];
}
