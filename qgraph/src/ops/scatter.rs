//! Reading and writing with an index for each element. Indices are i32 or i64, and a negative one counts from the end.

use bytemuck::Pod;

use super::indexing::check_indices;
use super::*;

family! {
    /// `data` and `indices` of one rank, which broadcast on all other axes. Each index stands for its own position on the axis.
    GatherElements "gather_elements" {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `data`, `indices` and `updates` of one rank. Each update, in order, goes to its own place, but on the axis
    /// to its index. The indices broadcast to the updates.
    Scatter "scatter" {
        /// The axis that is indexed.
        axis: usize,
        /// How an update of f32, i32 or i64 joins what is there; without one, it takes its place.
        combine: Option<Binary>,
    },
}

impl Field for Option<Binary> {
    fn settings(&self, name: &str) -> Settings {
        Vec::from_iter(self.map(|function| (name.into(), Op::Binary(function).name().into())))
    }
}

/// Pairs the elements of a dense tensor with the places in `data` that indices give them.
struct Indexing {
    /// For each axis of the dense tensor but the last: its length, and its strides in the data and the indices.
    outer: Vec<[usize; 3]>,
    last: [usize; 3],
    /// The length and the stride of the data's indexed axis.
    axis: [usize; 2],
    dtype: DType,
}

impl Indexing {
    fn new(data: &Layout, indices: &Layout, dense: &Layout, axis: usize) -> Self {
        let [mut own, theirs] = [data, indices].map(|it| it.spread(&dense.shape));
        own[axis] = 0;
        let mut outer =
            Vec::from_iter((0..own.len()).map(|at| [dense.shape[at], own[at], theirs[at]]));
        // Elements that share an index and lie side by side make one run.
        while let [.., [count, stride, 0], [len, 1, 0]] = outer[..]
            && stride == len
        {
            outer.splice(outer.len() - 2.., [[count * len, 1, 0]]);
        }
        let last = outer.pop().expect("it has the indexed axis");
        Self {
            outer,
            last,
            axis: [data.shape[axis], data.strides[axis]],
            dtype: indices.dtype,
        }
    }

    /// Calls `visit` with the start of each run in the dense tensor and in the data, and its length.
    #[inline]
    fn runs(&self, indices: &[u8], mut visit: impl FnMut(usize, usize, usize)) -> Result<()> {
        let ([len, step, index_step], [positions, stride]) = (self.last, self.axis);
        let run = if (step, index_step) == (1, 0) { len } else { 1 };
        for row in 0..self.outer.iter().map(|axis| axis[0]).product() {
            let [_, start, index] =
                self.outer
                    .iter()
                    .rev()
                    .fold([row, 0, 0], |[rest, start, index], [len, a, b]| {
                        [rest / len, start + rest % len * a, index + rest % len * b]
                    });
            for at in (0..len).step_by(run.max(1)) {
                let position = position(indices, self.dtype, index + at * index_step, positions)?;
                visit(row * len + at, start + at * step + position * stride, run);
            }
        }
        Ok(())
    }
}

fn check_ranks(data: Type, indices: Type, axis: usize) -> Result<()> {
    length(data.shape, axis).and(check_indices(indices))?;
    ensure!(
        data.shape.len() == indices.shape.len(),
        "the indices {:?} do not fit {:?}",
        indices.shape,
        data.shape
    );
    Ok(())
}

fn gather<T: Pod>(indexing: Indexing) -> Kernel {
    Box::new(move |x, y| {
        let (data, y) = (elements::<T>(x[0]), elements_mut::<T>(y));
        indexing.runs(x[1], |to, from, len| match len {
            1 => y[to] = data[from],
            _ => y[to..][..len].copy_from_slice(&data[from..][..len]),
        })
    })
}

impl Operator for view::GatherElements<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [data, indices] = exactly(inputs)?;
        check_ranks(data, indices, *self.axis)?;
        let mut others = data.shape.to_vec();
        others[*self.axis] = Dim::number(1);
        Ok((data.dtype, broadcast(&others, indices.shape)?))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        Ok(for_type!(result.dtype, gather)(Indexing::new(
            &inputs[0], &inputs[1], result, *self.axis,
        )))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        match (at.input, at.axis == *self.axis) {
            (0, true) => Axis::Mixed,
            _ => at.broadcast(),
        }
    }

    fn examples() -> Vec<Example> {
        let gather = || example(Op::GatherElements { axis: 1 });
        vec![
            gather()
                .given(&[2, 2], &[1f32, 2., 3., 4.])
                .given(&[2, 1], &[-1, 0])
                .gives(&[2, 1], &[2f32, 3.]),
            gather()
                .on(&[2, 4, 3, 2])
                .on_type(DType::I64, &[2, 5, 1, 1]),
        ]
    }
}

/// `write` joins a run of updates with what is in their place.
fn scatter<T: Pod>(
    indexing: Indexing,
    write: impl Fn(&mut [T], &[T]) + Send + Sync + 'static,
) -> Kernel {
    Box::new(move |x, y| {
        y.copy_from_slice(x[0]);
        let (updates, y) = (elements::<T>(x[2]), elements_mut::<T>(y));
        indexing.runs(x[1], |from, to, len| {
            write(&mut y[to..][..len], &updates[from..][..len])
        })
    })
}

fn replace<T: Pod>(indexing: Indexing) -> Kernel {
    scatter(indexing, <[T]>::copy_from_slice)
}

fn join<T: Pod>(indexing: Indexing, join: impl Fn(T, T) -> T + Send + Sync + 'static) -> Kernel {
    scatter(indexing, move |y: &mut [T], x| {
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = join(*y, x))
    })
}

impl Operator for view::Scatter<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([data, indices, updates], axis) = (exactly(inputs)?, *self.axis);
        check_ranks(data, indices, axis).and(types::alike(&[updates], &[data.dtype]))?;
        if let Some(function) = self.combine {
            use Binary::*;
            ensure!(
                matches!(function, Add | Mul | Min | Max),
                "it cannot combine by {function:?}"
            );
            types::alike(&[data], types::NUMBERS)?;
        }
        // With symbols it may hold for some sizes only; binding them checks again.
        let passes = |at: usize| {
            at != axis
                && data.shape[at]
                    .sub(&updates.shape[at])
                    .is_ok_and(|room| types::is_negative(&room))
        };
        ensure!(
            broadcast(indices.shape, updates.shape)? == updates.shape
                && updates.shape.len() == data.shape.len()
                && !(0..data.shape.len()).any(passes),
            "the updates {:?} do not fit {:?} and the indices {:?}",
            updates.shape,
            data.shape,
            indices.shape
        );
        Ok(data.again())
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let indexing = Indexing::new(result, &inputs[1], &inputs[2], *self.axis);
        Ok(match (*self.combine, result.dtype) {
            (None, dtype) => for_type!(dtype, replace)(indexing),
            (Some(Binary::Add), DType::F32) => scatter(indexing, |y: &mut [f32], x| {
                qkernels::float::add_scaled(y, 1.0, x)
            }),
            (Some(function), DType::F32) => join(indexing, move |a, b| function.apply(a, b)),
            (Some(function), DType::I64) => {
                join(indexing, move |a, b| arithmetic::whole(function, a, b))
            }
            (Some(function), _) => join(indexing, move |a: i32, b| {
                arithmetic::whole(function, a.into(), b.into()) as i32
            }),
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        match at.axis != *self.axis && at.inputs[2][at.axis] == at.result[at.axis] {
            true if at.input == 1 => at.broadcast(),
            true => Axis::Kept(at.axis),
            false => Axis::Mixed,
        }
    }

    fn examples() -> Vec<Example> {
        let twice = |combine| {
            example(Op::Scatter { axis: 0, combine })
                .given(&[3], &[1f32, 2., 3.])
                .given(&[2], &[-1, 2])
                .given(&[2], &[7f32, 5.])
        };
        let rows = example(Op::Scatter {
            axis: 1,
            combine: Some(Binary::Mul),
        })
        .on_type(DType::I64, &[2, 4, 3]);
        vec![
            twice(None).gives(&[3], &[1f32, 2., 5.]),
            twice(Some(Binary::Add)).gives(&[3], &[1f32, 2., 15.]),
            twice(Some(Binary::Max)).gives(&[3], &[1f32, 2., 7.]),
            rows.on_type(DType::I64, &[1, 5, 1])
                .on_type(DType::I64, &[2, 5, 3]),
        ]
    }
}
