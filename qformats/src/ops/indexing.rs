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
        ("gather", "gather", |call| {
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
            let (x, count) = (call.input()?, call.size("repeats").required()?);
            let (x, axis) = match call.axis("dim", call.shape(x).len())? {
                Some(axis) => (x, axis),
                None => (call.reshape(x, vec![Dim::product(&call.shape(x))?])?, 0),
            };
            repeat_along(call, x, axis, &count, Repeat::Elements).map(Made::Value)
        }),
    ];

    fn indexed(call: &mut Call<'_, '_>) -> Result<(ValueId, usize, ValueId)> {
        let x = call.input()?;
        let axis = call.axis("dim", call.shape(x).len()).required()?;
        Ok((x, axis, call.tensor("index")?))
    }

    fn arange(call: &mut Call<'_, '_>) -> Result<Made> {
        let (start, end, step) = (call.size("start"), call.size("end"), call.int("step"));
        if let (Ok(start), Ok(Some(end)), Ok(step)) = (start, end, step) {
            let (start, step) = (start.unwrap_or(0.into()), step.unwrap_or(1));
            let span = end.sub(&start)?.mul(&Dim::number(step.signum()))?;
            let count = span.plus(-1)?.floor_div(step.saturating_abs())?.plus(1)?;
            let numbers = call.emit(Op::Range { start, count, step }, &[])?;
            return call.result(numbers);
        }
        let start = call.float("start")?.unwrap_or(0.0);
        let step = call.float("step")?.unwrap_or(1.0);
        let count = ((call.float("end").required()? - start) / step).ceil();
        let positions =
            call.compose(|graph| graph.range(0.into(), Dim::number(count as i64), 1))?;
        let positions = call.cast(positions, DType::F32)?;
        let (start, step) = (call.scalar(start), call.scalar(step));
        let offsets = call.binary(Binary::Mul, positions, step)?;
        let numbers = call.binary(Binary::Add, offsets, start)?;
        call.result(numbers)
    }

    fn index(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut x = call.input()?;
        let given = call.optional_tensors("indices")?.into_iter().enumerate();
        let (axes, indices): (Vec<usize>, Vec<ValueId>) = given
            .filter_map(|(axis, index)| Some((axis, index?)))
            .unzip();
        if indices
            .iter()
            .any(|&index| matches!(call.dtype(index), DType::Bool | DType::U8))
        {
            return Err(Error::unsupported(
                "with a mask, so that the result's size depends on the data; use `torch.where`",
            ));
        }
        let mut first = axes.first().copied().unwrap_or(0);
        // Indexed axes that are not neighbours go to the front.
        if axes.last().is_some_and(|last| last - first >= axes.len()) {
            let others = (0..call.shape(x).len()).filter(|axis| !axes.contains(axis));
            let axes = axes.iter().copied().chain(others).collect();
            (x, first) = (call.emit(Op::Permute { axes }, &[x])?, 0);
        }
        call.compose(|graph| graph.index(x, first, &indices))
            .map(Made::Value)
    }

    fn roll(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut x = call.input()?;
        let shape = call.shape(x);
        let mut axes = call.axes("dims", shape.len())?.unwrap_or_default();
        if axes.is_empty() {
            (x, axes) = (call.reshape(x, vec![Dim::product(&shape)?])?, vec![0]);
        }
        for (axis, shift) in axes.into_iter().zip(call.ints("shifts").required()?) {
            let length = views::length(&call.shape(x), axis)?;
            let cut = match length.as_number() {
                Some(length) => Dim::number((length - shift.rem_euclid(length.max(1))).max(0)),
                None if shift > 0 => length.plus(-shift)?,
                None => Dim::number(shift.saturating_neg()),
            };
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
        let shape = call.shape(x);
        let rank = shape.len().max(counts.len());
        let mut x = call.reshape(
            x,
            [vec![Dim::number(1); rank - shape.len()], shape].concat(),
        )?;
        for (axis, count) in (rank - counts.len()..).zip(&counts) {
            x = repeat_along(call, x, axis, count, Repeat::Whole)?;
        }
        Ok(Made::Value(x))
    }

    /// What is repeated along an axis.
    #[derive(Clone, Copy, PartialEq)]
    pub enum Repeat {
        Whole,
        Elements,
    }

    pub fn repeat_along(
        call: &mut Call<'_, '_>,
        x: ValueId,
        axis: usize,
        count: &Dim,
        what: Repeat,
    ) -> Result<ValueId> {
        let mut shape = call.shape(x);
        let length = views::length(&shape, axis)?;
        shape[axis] = length.mul(count)?;
        if length.size() == Some(1) || count.size() == Some(1) {
            return call.expand(x, shape);
        }
        let (mut split, new) = (call.shape(x), axis + usize::from(what == Repeat::Elements));
        split.insert(new, Dim::number(1));
        let once = call.reshape(x, split.clone())?;
        split[new] = count.clone();
        let repeated = call.expand(once, split)?;
        call.reshape(repeated, shape)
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
        ("GatherElements", "gather", |c| {
            let (x, indices) = (c.input(0)?, c.input(1)?);
            let axis = c.axis(x, 0)?;
            one(c.compose().gather_elements(x, axis, indices))
        }),
        ("GatherND", "gather", gather_nd),
        ("Range", "range", range),
        ("Tile", "expand", tile),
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

    /// How many of `start`, `start + step`, ... come before `end`.
    pub fn count(start: &Dim, end: &Dim, step: i64) -> Result<Dim> {
        let span = if step > 0 {
            end.sub(start)
        } else {
            start.sub(end)
        }?;
        let count = span.plus(-1)?.floor_div(step.saturating_abs())?.plus(1)?;
        Ok(count.as_number().map_or(count, |n| Dim::number(n.max(0))))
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
        if dtype != DType::F32 {
            let start = call.dims(first, "start")?.remove(0);
            let (end, step) = (
                call.dims(end, "limit")?.remove(0),
                call.numbers(step, "step")?[0],
            );
            let count = count(&start, &end, step)?;
            let numbers = call.compose().range(start, count, step)?;
            return one(call.cast(numbers, dtype));
        }
        let back = call.binary(Binary::Sub, first, end)?;
        let back = call.binary(Binary::Div, back, step)?;
        let back = call.unary(qgraph::Unary::Floor, back)?;
        let back = call.cast(back, DType::I64)?;
        let count = count(&call.dims(back, "limits")?[0], &Dim::number(0), 1)?;
        let positions = call.compose().range(Dim::number(0), count, 1)?;
        let positions = call.cast(positions, dtype)?;
        let offsets = call.binary(Binary::Mul, positions, step)?;
        one(call.binary(Binary::Add, offsets, first))
    }

    fn tile(call: &mut Call<'_, '_>) -> Made {
        let mut x = call.input(0)?;
        let repeats = views::new_shape(call, 1)?;
        if repeats.len() != call.rank(x) {
            return refuse(format!(
                "the repeats {repeats:?} do not fit {:?}",
                call.shape(x)
            ));
        }
        for (axis, times) in repeats
            .iter()
            .enumerate()
            .filter(|(_, n)| n.size() != Some(1))
        {
            let (mut shape, mut merged) = (call.shape(x), call.shape(x));
            merged[axis] = merged[axis].mul(times)?;
            shape.insert(axis, Dim::number(1));
            x = call.reshape(x, shape.clone())?;
            shape[axis] = times.clone();
            x = call.emit(Op::Expand { shape }, &[x])?;
            x = call.reshape(x, merged)?;
        }
        Ok(vec![x])
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, all, .. } = at;
        Ok(Some(match op {
            Op::Gather { axis } => w.node("Gather", all, vec![int("axis", *axis)]),
            Op::Range { start, count, step } => w.range(start, count, *step)?,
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
