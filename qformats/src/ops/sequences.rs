//! Lists of tensors whose lengths are known while importing. They leave no trace in the graph.

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("SequenceEmpty", "", |c| {
            c.ignore("dtype");
            c.sequence(Vec::new())
        }),
        ("SequenceConstruct", "identity", |c| {
            c.sequence(c.all_inputs()?)
        }),
        ("SequenceLength", "identity", |c| {
            let count = c.items()?.len() as i64;
            Ok(vec![c.scalar(count)])
        }),
        ("SequenceAt", "identity", |c| {
            let items = c.items()?;
            Ok(vec![items[position(c, 1, items.len(), 0)?]])
        }),
        ("SequenceInsert", "identity", |c| {
            let mut items = c.items()?;
            items.insert(position(c, 2, items.len(), 1)?, c.input(1)?);
            c.sequence(items)
        }),
        ("SequenceErase", "identity", |c| {
            let mut items = c.items()?;
            items.remove(position(c, 1, items.len(), 0)?);
            c.sequence(items)
        }),
        ("ConcatFromSequence", "concat", |c| {
            let (items, stacks) = (c.items()?, c.flag("new_axis", false)?);
            let first = items
                .first()
                .copied()
                .map_or_else(|| refuse("its sequence is empty"), Ok)?;
            let axis = resolve_axis(c.int("axis", 0)?, c.rank(first) + usize::from(stacks))?;
            c.gives([first], &|[x]| {
                if stacks {
                    Term::stack(&x.all(&items), axis)
                } else {
                    Term::concat(&x.all(&items), axis)
                }
            })
        }),
        ("SplitToSequence", "slice", split),
    ];

    /// Among `count` items and `beyond` places after them; by default the last.
    fn position(
        call: &mut Call<'_, '_>,
        input: usize,
        count: usize,
        beyond: usize,
    ) -> Result<usize> {
        let given = call
            .optional(input)
            .map(|id| call.numbers(id, "position"))
            .transpose()?;
        let at = given
            .and_then(|all| all.first().copied())
            .unwrap_or(if beyond > 0 { count as i64 } else { -1 });
        let at = usize::try_from(if at < 0 { at + count as i64 } else { at }).ok();
        at.filter(|&at| at < count + beyond)
            .map_or_else(|| refuse("its position is outside its sequence"), Ok)
    }

    fn split(call: &mut Call<'_, '_>) -> Made {
        let (x, given) = (call.input(0)?, call.optional(1));
        let (axis, keeps_axis) = (
            call.axis(x, 0)?,
            call.flag("keepdims", true)? || given.is_some(),
        );
        let (total, mut sizes) = (
            call.shape(x).remove(axis),
            call.dim_list("split", 1)?.unwrap_or(dims![1]),
        );
        if given.is_none_or(|id| call.rank(id) == 0) {
            let Some((total, each @ 1..)) = total.size().zip(sizes[0].size()) else {
                return refuse(
                    "the length of its sequence varies; export it with a fixed size on this axis",
                );
            };
            call.builder.limits.check_nodes(total / each)?;
            sizes = (0..total)
                .step_by(each)
                .map(|start| each.min(total - start).into())
                .collect();
        }
        let items = call.gives_all([x], &|[x]| {
            let mut end = Dim::number(0);
            let part = |size: &Dim| {
                let start = end.clone();
                end = start.add(size)?;
                if keeps_axis {
                    Ok(x.slice(axis, start, &end))
                } else {
                    x.at(axis, start)
                }
            };
            sizes.iter().map(part).collect()
        })?;
        call.sequence(items)
    }
}
