//! Operators that rank elements. Of equal ones, the earlier comes first.

use super::*;

family! {
    /// The positions, as i64, of the first elements in sorted order. Any type; NaN counts as largest.
    Sort "sort" {
        /// The axis to sort along.
        axis: usize,
        /// Whether the largest comes first.
        descending: bool,
        /// How many positions it gives.
        count: Dim,
    },
    /// Non-maximum suppression, of `boxes[b, n, 4]` as lower and upper corners with `scores[b, classes, n]`. Three
    /// numbers follow: the most boxes for a class, as i64; the intersection over union above which a box suppresses
    /// one with a lower score; and optionally a score to exceed. It gives a bool for each score: whether that box stays.
    Suppress "suppress",
}

/// An integer that is in the same order as the floats are.
fn rank(x: f32) -> i64 {
    let size = i64::from(x.abs().to_bits());
    match x {
        _ if x.is_nan() => i64::MAX,
        ..0.0 => -size,
        _ => size,
    }
}

fn sort<T: bytemuck::Pod>(
    key: fn(T) -> i64,
    [_, len, inner]: [usize; 3],
    count: usize,
    descending: bool,
) -> Result<Kernel> {
    kernel(move |x, y: &mut [i64]| {
        let (x, mut line) = (x(0), Vec::with_capacity(len));
        for index in 0..y.len() / count {
            let (outer, at) = (index / inner, index % inner);
            let keys = x[outer * len * inner + at..]
                .iter()
                .step_by(inner)
                .take(len)
                .map(|&x| key(x));
            line.clear();
            line.extend(keys.map(|key| if descending { !key } else { key }).zip(0..));
            line.select_nth_unstable(count - 1);
            line[..count].sort_unstable();
            for (y, (_, position)) in y[outer * count * inner + at..]
                .iter_mut()
                .step_by(inner)
                .zip(&line[..count])
            {
                *y = *position;
            }
        }
    })
}

impl Operator for view::Sort<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([x], count) = (exactly(inputs)?, self.count);
        let len = length(x.shape, *self.axis)?;
        ensure!(
            !types::is_negative(&len.sub(count)?),
            "it takes the first {count} of only {len}"
        );
        let mut shape = x.shape.to_vec();
        shape[*self.axis] = count.clone();
        Ok((DType::I64, shape))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (sizes, count, descending) = (
            inputs[0].around(*self.axis..self.axis + 1),
            result.shape[*self.axis],
            *self.descending,
        );
        match inputs[0].dtype {
            DType::F32 => sort(rank, sizes, count, descending),
            DType::I64 => sort(|x: i64| x, sizes, count, descending),
            DType::I32 => sort(|x: i32| x.into(), sizes, count, descending),
            DType::I8 => sort(|x: i8| x.into(), sizes, count, descending),
            DType::U8 | DType::Bool => sort(|x: u8| x.into(), sizes, count, descending),
        }
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(at.axis != *self.axis)
    }

    fn examples() -> Vec<Example> {
        let sort = |axis, descending, count: usize| {
            example(Op::Sort {
                axis,
                descending,
                count: count.into(),
            })
        };
        vec![
            sort(0, true, 4)
                .given(&[5], &[-0f32, 2., -1., 0., 2.])
                .gives(&[4], &[1i64, 4, 0, 3]),
            sort(0, true, 2)
                .given(&[3], &[false, true, true])
                .gives(&[2], &[1i64, 2]),
            sort(1, false, 5).on(&[2, 5, 3]),
        ]
    }
}

fn overlap(a: &[f32; 4], b: &[f32; 4]) -> f32 {
    let area = |it: &[f32; 4]| (it[2] - it[0]) * (it[3] - it[1]);
    let side = |at: usize| (a[at + 2].min(b[at + 2]) - a[at].max(b[at])).max(0.0);
    let shared = side(0) * side(1);
    shared / (area(a) + area(b) - shared)
}

impl Operator for view::Suppress<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [boxes, scores, most, limits @ ..] = inputs else {
            return Err(invalid!("it takes boxes, scores and limits"));
        };
        types::alike(&[&[*boxes, *scores], limits].concat(), types::FLOATS)
            .and(types::alike(&[*most], &[DType::I64]))?;
        ensure!(
            matches!(limits.len(), 1 | 2) && inputs[2..].iter().all(|it| it.shape.is_empty()),
            "its limits must be single numbers"
        );
        let misfit = format_args!(
            "the boxes {:?} do not fit the scores {:?}",
            boxes.shape, scores.shape
        );
        let ([batch, count, corners], [same_batch, _, same_count]) = (boxes.shape, scores.shape)
        else {
            return Err(invalid!("{misfit}"));
        };
        for (a, b) in [
            (batch, same_batch),
            (count, same_count),
            (corners, &Dim::number(4)),
        ] {
            types::equal(a, b, misfit)?;
        }
        Ok((DType::Bool, scores.shape.to_vec()))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (classes, count, has_floor) = (result.shape[1], result.shape[2], inputs.len() == 5);
        Ok(Box::new(move |x, y| {
            let number = |at: usize| elements::<f32>(x[at])[0];
            let (most, limit, floor) = (
                elements::<i64>(x[2])[0],
                number(3),
                has_floor.then(|| number(4)),
            );
            y.fill(0);
            for (line, (scores, stays)) in elements::<f32>(x[1])
                .chunks(count)
                .zip(y.chunks_mut(count))
                .enumerate()
            {
                let boxes = &elements::<f32>(x[0]).as_chunks().0[line / classes * count..];
                let candidates = scores
                    .iter()
                    .zip(0..)
                    .filter(|(score, _)| floor.is_none_or(|floor| **score > floor));
                let mut order: Vec<(i64, i64)> =
                    candidates.map(|(&score, at)| (!rank(score), at)).collect();
                order.sort_unstable();
                let mut kept = Vec::new();
                for at in order.into_iter().map(|(_, at)| at as usize) {
                    if (kept.len() as i64) < most
                        && !kept.iter().any(|other| overlap(&boxes[at], other) > limit)
                    {
                        kept.push(boxes[at]);
                        stays[at] = 1;
                    }
                }
            }
            Ok(())
        }))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        if at.axis == 0 {
            Axis::Kept(0)
        } else {
            Axis::Mixed
        }
    }

    fn examples() -> Vec<Example> {
        let boxes = example(Op::Suppress).given(
            &[1, 3, 4],
            &[0f32, 0., 2., 2., 0., 0., 2., 3., 5., 5., 6., 6.],
        );
        let scored = boxes.given(&[1, 2, 3], &[0.5f32, 0.9, 0.3, 0.8, 0.7, 0.1]);
        vec![
            scored
                .given(&[], &[9i64])
                .given(&[], &[0.5f32])
                .given(&[], &[0.2f32])
                .gives(&[1, 2, 3], &[false, true, true, true, false, false]),
        ]
    }
}
