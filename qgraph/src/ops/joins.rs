//! Operators that assemble a new tensor from pieces.

use super::*;

family! {
    /// Joins its inputs. Quantized ones are brought to one scale.
    Concat "concat" {
        /// The axis along which they are joined.
        axis: usize,
    },
    /// Surrounds a tensor with a constant. Zeros join the convolution after them.
    Pad "pad" {
        /// Elements added in front, for every axis.
        before: Vec<usize>,
        /// Elements added behind, for every axis.
        after: Vec<usize>,
        /// What they hold.
        #[serde(with = "qkernels::float::stored")]
        value: f32,
    },
    /// Spreads channels over one or two spatial axes: `x[n, (i, j, c), y, x]` goes to
    /// `result[n, c, y * block[0] + i, x * block[1] + j]`.
    DepthToSpace "depth_to_space" {
        /// The factor by which each spatial axis grows.
        block: Vec<usize>,
    },
}

impl Operator for view::Concat<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let (
            &Type {
                dtype,
                shape: first,
            },
            rest,
        ) = inputs
            .split_first()
            .ok_or_else(|| invalid!("it has no inputs"))?;
        let (axis, mut shape) = (*self.axis, first.to_vec());
        length(first, axis).and(types::alike(rest, &[dtype]))?;
        for Type { shape: other, .. } in rest {
            let misfit = format_args!("{first:?} and {other:?} cannot be joined along axis {axis}");
            ensure!(other.len() == first.len(), "{misfit}");
            (0..first.len())
                .filter(|&at| at != axis)
                .try_for_each(|at| types::equal(&first[at], &other[at], misfit))?;
            shape[axis] = shape[axis].add(&other[axis])?;
        }
        Ok((dtype, shape))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (step, mut end) = (result.strides[*self.axis] * result.dtype.size(), 0);
        let place = |part: &Layout| {
            let start = end;
            end += part.shape[*self.axis] * step;
            (part.copy_to(&result.strides), start)
        };
        let parts = Vec::from_iter(inputs.iter().map(place));
        kernel(move |x, y| {
            for (at, (copy, start)) in parts.iter().enumerate() {
                copy.run(x(at), &mut y[*start..]);
            }
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        match at.axis == *self.axis {
            true => Axis::Mixed,
            false => Axis::Kept(at.axis),
        }
    }

    fn role(&self) -> Role {
        Role::Movement
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Concat { axis: 1 })
                .on(&[2, 3, 4])
                .on(&[2, 1, 4]),
        ]
    }
}

impl Operator for view::Pad<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([Type { dtype, shape: x }], Self { before, after, .. }) = (exactly(inputs)?, self);
        ensure!(
            before.len() == x.len() && after.len() == x.len(),
            "the padding {before:?}, {after:?} does not cover each axis of {x:?}"
        );
        let padded = |i: usize| x[i].add(&before[i].into())?.add(&after[i].into());
        Ok((dtype, (0..x.len()).map(padded).collect::<Result<_>>()?))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let fill = Op::Cast { to: result.dtype }.evaluate(&[&Tensor::scalar(*self.value)])?;
        let corner: usize = self
            .before
            .iter()
            .zip(&result.strides)
            .map(|(at, stride)| at * stride)
            .sum();
        let (copy, size) = (inputs[0].copy_to(&result.strides), result.dtype.size());
        kernel(move |x, y| {
            y.chunks_mut(size)
                .for_each(|y| y.copy_from_slice(fill.bytes()));
            copy.run(x(0), y.get_mut(corner * size..).unwrap_or_default());
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(at.shape()[at.axis] == at.result[at.axis])
    }

    fn role(&self) -> Role {
        Role::Movement
    }

    fn is_homogeneous(&self) -> bool {
        *self.value == 0.0
    }

    fn examples() -> Vec<Example> {
        let pad = Op::Pad {
            before: vec![0, 1],
            after: vec![0, 2],
            value: 0.5,
        };
        vec![
            example(pad)
                .given(&[2, 1], &[1f32, 2.])
                .gives(&[2, 4], &[0.5f32, 1., 0.5, 0.5, 0.5, 2., 0.5, 0.5]),
        ]
    }
}

impl Operator for view::DepthToSpace<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([Type { dtype, shape: x }], block) = (exactly(inputs)?, Dim::shape(self.block));
        types::check_image(block.len(), x)?;
        let channels = (x[1].exact_div(&Dim::product(&block)?))
            .ok_or_else(|| invalid!("the channels of {x:?} do not fill blocks of {block:?}"))?;
        let image = x[2..].iter().zip(&block).map(|(dim, by)| dim.mul(by));
        Ok((
            dtype,
            [Ok(x[0].clone()), Ok(channels)]
                .into_iter()
                .chain(image)
                .collect::<Result<_>>()?,
        ))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (x, axes) = (&inputs[0].shape, self.block.len());
        let split = [&x[..1], self.block, &result.shape[1..2], &x[2..]].concat();
        let pairs = (0..axes).flat_map(|axis| [axes + 2 + axis, 1 + axis]);
        let order = Vec::from_iter([0, 1 + axes].into_iter().chain(pairs));
        Layout::row_major(result.dtype, &split)
            .permuted(&order)
            .picked(0)
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(at.axis == 0)
    }

    fn role(&self) -> Role {
        Role::Movement
    }

    fn examples() -> Vec<Example> {
        let spread = |block: &[usize]| {
            example(Op::DepthToSpace {
                block: block.into(),
            })
        };
        vec![
            spread(&[2, 3]).on(&[2, 12, 2, 3]),
            spread(&[2])
                .given(&[1, 2, 2], &[1f32, 2., 3., 4.])
                .gives(&[1, 1, 4], &[1f32, 3., 2., 4.]),
        ]
    }
}
