//! Parts of an axis.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("slice", "slice.Tensor", |call| {
            slice(call).map(|steps| Made::Views(vec![steps]))
        }),
        ("slice", "select.int", |call| {
            select(call).map(|steps| Made::Views(vec![steps]))
        }),
        ("slice", "narrow", narrow),
        (
            "slice",
            "tensor_split.sections tensor_split.indices hsplit.int hsplit.array vsplit.int vsplit.array dsplit.int dsplit.array",
            tensor_split,
        ),
        (
            "slice",
            "split_with_sizes unsafe_split_with_sizes",
            |call| split(call, |call, _| call.sizes("split_sizes").required()),
        ),
        ("slice", "split.sizes", |call| {
            split(call, |call, _| call.sizes("split_size").required())
        }),
        ("slice", "split.Tensor unsafe_split.Tensor", |call| {
            split(call, |call, total| {
                equal_parts(call, total, &call.size("split_size").required()?)
            })
        }),
        ("slice", "chunk unsafe_chunk", |call| split(call, chunks)),
        ("slice", "unbind.int", unbind),
    ];

    /// The input's shape, the axis that `dim` names, and its length.
    fn along(call: &mut Call<'_, '_>) -> Result<(Vec<Dim>, usize, Dim)> {
        let shape = call.input_shape()?;
        let usual = match call.name() {
            "hsplit" => usize::from(shape.len() > 1),
            "dsplit" => 2,
            _ => 0,
        };
        let axis = call.axis("dim", shape.len())?.unwrap_or(usual);
        let total = views::length(&shape, axis)?;
        Ok((shape, axis, total))
    }

    /// Counts a negative index from the end. Where its sign is open, it must be that of the example.
    fn from_front(call: &mut Call<'_, '_>, index: Dim, total: &Dim) -> Result<Dim> {
        let is_negative = index.compared(Compare::Less, &0.into())?;
        let example = is_negative
            .substitute(&|symbol| call.memory.examples.get(symbol).map(|&size| size.into()))?;
        if is_negative == example || example.size().is_none() {
            return Ok(is_negative.choose(&index.add(total)?, &index)?);
        }
        let relation = if example.size() == Some(0) { ">=" } else { "<" };
        (call.memory.graph.compose("", "")).require(format!("{index} {relation} 0").parse()?);
        Ok(example.choose(&index.add(total)?, &index)?)
    }

    fn tensor_split(call: &mut Call<'_, '_>) -> Result<Made> {
        let ((_, axis, total), count) = (along(call)?, result_count(call));
        let mut cuts = vec![Dim::number(0)];
        for at in 1..count {
            cuts.push(
                match call
                    .sizes("indices")?
                    .as_deref()
                    .and_then(|cuts| cuts.get(at - 1))
                {
                    Some(cut) => bound(call, cut.clone(), axis, &total)?,
                    None => {
                        let each = total.floor_div(count as i64)?;
                        each.mul(&at.into())?
                            .add(&total.sub(&each.mul(&count.into())?)?.lesser(&at.into())?)?
                    }
                },
            );
        }
        cuts.push(total);
        let part = |ends: &[Dim]| {
            Ok(vec![Op::Slice {
                axis,
                start: ends[0].clone(),
                end: ends[1].greater(&ends[0])?,
                step: 1,
            }])
        };
        cuts.windows(2)
            .map(part)
            .collect::<Result<_>>()
            .map(Made::Views)
    }

    /// A slice's bound, brought within `0..=total` as far as the sizes are known.
    fn bound(call: &mut Call<'_, '_>, index: Dim, axis: usize, total: &Dim) -> Result<Dim> {
        // An open end is written as the largest integer.
        const OPEN: i64 = 1 << 62;
        let recorded = call.recorded().ok().filter(|_| total.as_number().is_none());
        let example = recorded.and_then(|(input, _)| input.sizes.get(axis)?.example());
        Ok(match (index.as_number(), example) {
            (Some(OPEN..), _) => total.clone(),
            (Some(number), _) if number <= -OPEN => Dim::number(0),
            (Some(number @ 1..), Some(example)) => {
                call.memory.slices.reach(total, example, number)?
            }
            (Some(number @ ..=-1), Some(example)) => {
                total.sub(&call.memory.slices.reach(total, example, -number)?)?
            }
            _ => {
                let index = from_front(call, index, total)?;
                // Export has no example of such sizes, and so no guard.
                if index.depends_on_data() || total.depends_on_data() {
                    return Ok(index.greater(&0.into())?.lesser(total)?);
                }
                let is_negative = |size: &Dim| size.as_number().is_some_and(|number| number < 0);
                if is_negative(&index) {
                    Dim::number(0)
                } else if is_negative(&total.sub(&index)?) {
                    total.clone()
                } else {
                    index
                }
            }
        })
    }

    pub fn slice(call: &mut Call<'_, '_>) -> Result<Vec<Op>> {
        let (_, axis, total) = along(call)?;
        let start = call.size("start")?.unwrap_or(Dim::number(0));
        let end = call.size("end")?.unwrap_or(total.clone());
        let start = bound(call, start, axis, &total)?;
        let mut end = bound(call, end, axis, &total)?;
        let span = end.sub(&start)?;
        if span.size().is_none() && (span.as_number().is_some() || span.depends_on_data()) {
            end = end.greater(&start)?;
        }
        let step = call.count("step")?.unwrap_or(1);
        let is_whole = start.size() == Some(0) && end == total && step == 1;
        Ok(if is_whole {
            Vec::new()
        } else {
            vec![Op::Slice {
                axis,
                start,
                end,
                step,
            }]
        })
    }

    pub fn select(call: &mut Call<'_, '_>) -> Result<Vec<Op>> {
        let (shape, axis, total) = along(call)?;
        pick(
            shape,
            axis,
            from_front(call, call.size("index").required()?, &total)?,
        )
    }

    fn pick(mut shape: Vec<Dim>, axis: usize, index: Dim) -> Result<Vec<Op>> {
        shape.remove(axis);
        Ok(vec![
            Op::Slice {
                axis,
                end: index.plus(1)?,
                start: index,
                step: 1,
            },
            Op::Reshape { shape },
        ])
    }

    fn narrow(call: &mut Call<'_, '_>) -> Result<Made> {
        let (_, axis, total) = along(call)?;
        let start = from_front(call, call.size("start").required()?, &total)?;
        let end = start.add(&call.size("length").required()?)?;
        Ok(Made::view(Op::Slice {
            axis,
            start,
            end,
            step: 1,
        }))
    }

    /// The number of results, which export has fixed even where the axis is dynamic.
    fn result_count(call: &Call<'_, '_>) -> usize {
        call.node
            .outputs
            .iter()
            .map(|output| output.names().len())
            .sum()
    }

    fn split(
        call: &mut Call<'_, '_>,
        lengths: fn(&Call<'_, '_>, &Dim) -> Result<Vec<Dim>>,
    ) -> Result<Made> {
        let (_, axis, total) = along(call)?;
        let mut end = Dim::number(0);
        let mut views = Vec::new();
        for length in lengths(call, &total)? {
            let start = end.clone();
            end = start.add(&length)?;
            views.push(vec![Op::Slice {
                axis,
                start,
                end: end.clone(),
                step: 1,
            }]);
        }
        Ok(Made::Views(views))
    }

    /// Parts of one length, of which the last takes what is left.
    fn equal_parts(call: &Call<'_, '_>, total: &Dim, length: &Dim) -> Result<Vec<Dim>> {
        let mut lengths = vec![length.clone(); result_count(call).saturating_sub(1)];
        lengths.push(total.sub(&length.mul(&lengths.len().into())?)?);
        Ok(lengths)
    }

    fn chunks(call: &Call<'_, '_>, total: &Dim) -> Result<Vec<Dim>> {
        let count = call.int("chunks").required()?;
        equal_parts(call, total, &total.plus(-1)?.floor_div(count)?.plus(1)?)
    }

    fn unbind(call: &mut Call<'_, '_>) -> Result<Made> {
        let (shape, axis, _) = along(call)?;
        (0..result_count(call))
            .map(|index| pick(shape.clone(), axis, index.into()))
            .collect::<Result<_>>()
            .map(Made::Views)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[("Slice", "slice", slice), ("Split", "slice", split)];

    /// A position counted from the front, within `low..=high`. Unless it `clamps`, one that only the sizes can
    /// place is taken to lie within them, which keeps shapes simple and is checked once they are known.
    fn bound(position: &Dim, length: &Dim, [low, high]: [&Dim; 2], clamps: bool) -> Result<Dim> {
        let zero = Dim::number(0);
        if exceeds(&zero.sub(length)?, position, 1) {
            return Ok(low.clone());
        }
        if position != low && exceeds(position, high, 0) {
            return Ok(high.clone());
        }
        let is_negative = position.compared(Compare::Less, &zero)?;
        let position = is_negative.choose(&position.add(length)?, position)?;
        match clamps
            || is_negative.size().is_none()
            || position.depends_on_data()
            || length.depends_on_data()
        {
            true => Ok(position.greater(low)?.lesser(high)?),
            false => Ok(position),
        }
    }

    fn slice(call: &mut Call<'_, '_>) -> Made {
        let mut x = call.input(0)?;
        let starts = call.offsets("starts", 1)?.unwrap_or_default();
        let ends = call.offsets("ends", 2)?.unwrap_or_default();
        let axes = call.list("axes", 3)?;
        let axes = axes.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = call
            .list("steps", 4)?
            .unwrap_or_else(|| vec![1; axes.len()]);
        if [starts.len(), ends.len(), steps.len()] != [axes.len(); 3] || steps.contains(&0) {
            return refuse("it needs a start, an end and a step other than 0 for each axis");
        }
        for (i, axis) in resolve_axes(&axes, call.rank(x))?.into_iter().enumerate() {
            x = slice_axis(call, x, axis, [&starts[i], &ends[i]], steps[i])?;
        }
        Ok(vec![x])
    }

    fn slice_axis(
        call: &mut Call<'_, '_>,
        x: ValueId,
        axis: usize,
        [start, end]: [&Dim; 2],
        step: i64,
    ) -> Result<ValueId> {
        let (length, zero) = (call.shape(x).remove(axis), Dim::number(0));
        if length == zero {
            return Ok(x);
        }
        if step < 0 {
            let last = length.plus(-1)?;
            let start = bound(start, &length, [&zero, &last], true)?;
            let count =
                start.steps_to(&bound(end, &length, [&Dim::number(-1), &last], true)?, step)?;
            let positions = call.compose().range(start, count, step)?;
            return call.emit(Op::Gather { axis }, &[x, positions]);
        }
        // The first or the last so many, or so many that they are meant to be all.
        let (is_head, is_tail) = (
            *start == zero && end.size().is_some(),
            start.as_number() < Some(0) && exceeds(end, &length, 0),
        );
        let clamps_end = is_head || end.size() >= Some(1024);
        let start = bound(
            start,
            &length,
            [&zero, &length],
            is_tail && start.as_number().is_some(),
        )?;
        let end = bound(end, &length, [&zero, &length], clamps_end)?;
        let op = Op::Slice {
            axis,
            end: if exceeds(&start, &end, 0) || end.sub(&start)?.depends_on_data() {
                end.greater(&start)?
            } else {
                end
            },
            start,
            step: size(step, "step")?,
        };
        call.emit(op, &[x])
    }

    fn split(call: &mut Call<'_, '_>) -> Made {
        let x = call.input(0)?;
        let axis = call.axis(x, 0)?;
        let (length, parts) = (call.shape(x).remove(axis), call.outputs);
        call.require("num_outputs", parts as i64)?;
        let sizes = match call.dim_list("split", 1)? {
            Some(sizes) => sizes,
            None => {
                let each = Dim::number(0).steps_to(&length, parts as i64)?;
                let mut sizes = vec![each.clone(); parts - 1];
                sizes.push(length.sub(&each.mul(&(parts - 1).into())?)?);
                sizes
            }
        };
        if sizes.len() != parts {
            return refuse(format!("it has {} sizes for {parts} outputs", sizes.len()));
        }
        let mut end = Dim::number(0);
        let part = |size: &Dim| {
            let start = end.clone();
            end = start.add(size)?;
            Ok(call.compose().slice(x, axis, start, end.clone())?)
        };
        sizes.iter().map(part).collect()
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, x, .. } = at;
        Ok(Some(match op {
            Op::Slice {
                axis,
                start,
                end,
                step,
            } => w.slice(x, *axis, [start, end], *step)?,
            _ => return Ok(None),
        }))
    }

    impl Writer<'_> {
        pub fn slice(
            &mut self,
            x: &str,
            axis: usize,
            ends: [&Dim; 2],
            step: usize,
        ) -> Result<String> {
            let [start, end] = ends.map(|end| self.sizes(std::slice::from_ref(end)));
            let (axis, step) = (
                self.axes(&[axis]),
                self.axes(&[step.min(i64::MAX as usize)]),
            );
            Ok(self.plain("Slice", &[x, &start?, &end?, &axis, &step]))
        }
    }
}
