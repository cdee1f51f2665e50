//! Operators that give another view of the same elements. At run time most only change strides.

use super::*;

family! {
    /// The same elements in row-major order.
    Reshape "reshape" {
        /// The result's shape. [`Dim::exact_div`] resolves a framework's -1.
        shape: Vec<Dim>,
    },
    /// Reorders axes.
    Permute "permute" {
        /// For each axis of the result, the input's axis.
        axes: Vec<usize>,
    },
    /// Every `step`th position of `start..end`, where `0 <= start <= end <= length`.
    Slice "slice" {
        /// The axis to cut.
        axis: usize,
        /// The first position.
        start: Dim,
        /// The position after the last.
        end: Dim,
        /// At least 1.
        step: usize,
    },
    /// Broadcasts to a shape.
    Expand "expand" {
        /// The result's shape.
        shape: Vec<Dim>,
    },
    /// Its input: dropout, a copy or, inside an integer operator, a change of scale.
    Identity "identity",
}

macro_rules! moves_elements {
    () => {
        fn role(&self) -> Role {
            Role::Movement
        }

        fn is_homogeneous(&self) -> bool {
            !matches!(self.op, Op::Expand { .. })
        }
    };
}

impl Operator for view::Reshape<'_> {
    moves_elements!();

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([Type { dtype, shape: x }], shape) = (exactly(inputs)?, self.shape);
        types::check_shape(shape)?;
        // With symbols it may hold for some sizes only, or be too long to tell; binding them checks again.
        let difference = Dim::product(x).and_then(|count| count.sub(&Dim::product(shape)?));
        let is_open = || x.iter().chain(shape).any(|size| size.as_number().is_none());
        ensure!(
            difference.map_or_else(|_| is_open(), |it| it.as_number().is_none_or(|n| n == 0)),
            "{x:?} cannot be reshaped to {shape:?}"
        );
        Ok((dtype, shape.clone()))
    }

    fn kernel(&self, _: &[Layout], result: &Layout) -> Result<Kernel> {
        result.picked(0)
    }

    /// Runs stay apart on the axis that has as many elements outside it as before.
    fn axis(&self, at: &AxisOf) -> Axis {
        let whole = |shape: &[Dim]| Dim::product(shape).ok();
        // It may only restate later sizes.
        if at.result.starts_with(&at.shape()[..=at.axis]) && whole(at.shape()) != whole(at.result) {
            return Axis::Kept(at.axis);
        }
        let outer = whole(&at.shape()[..at.axis]).filter(|_| whole(at.shape()) == whole(at.result));
        let takes = |&axis: &usize| {
            outer.is_some()
                && whole(&at.result[..axis]) == outer
                && at.result[axis].exact_div(at.runs).is_some()
        };
        (0..at.result.len())
            .find(takes)
            .map_or(Axis::Mixed, Axis::Kept)
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Reshape {
                shape: Dim::shape(&[2, 12]),
            })
            .on(&[2, 3, 4]),
        ]
    }
}

impl Operator for view::Permute<'_> {
    moves_elements!();

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([Type { dtype, shape: x }], axes) = (exactly(inputs)?, self.axes);
        ensure!(
            axes.len() == x.len() && (0..x.len()).all(|axis| axes.contains(&axis)),
            "{axes:?} is not an order for the axes of {x:?}"
        );
        Ok((dtype, axes.iter().map(|&axis| x[axis].clone()).collect()))
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        inputs[0].permuted(self.axes).picked(0)
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        self.axes
            .iter()
            .position(|&axis| axis == at.axis)
            .map_or(Axis::Mixed, Axis::Kept)
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Permute {
                axes: vec![2, 0, 1],
            })
            .on(&[2, 3, 4]),
        ]
    }
}

impl Operator for view::Slice<'_> {
    moves_elements!();

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let (
            [Type { dtype, shape: x }],
            Self {
                axis, start, end, ..
            },
        ) = (exactly(inputs)?, *self);
        let (span, beyond) = (end.sub(start)?, length(x, *axis)?.sub(end)?);
        ensure!(
            ![start, &span, &beyond].into_iter().any(types::is_negative),
            "{start}..{end} is outside axis {axis} of {x:?}"
        );
        let (mut shape, step) = (x.to_vec(), (*self.step).try_into().unwrap_or(i64::MAX));
        shape[*axis] = span.plus(-1)?.floor_div(step)?.plus(1)?;
        Ok((dtype, shape))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (axis, mut strides) = (*self.axis, inputs[0].strides.clone());
        let first = types::known(self.start)? as usize * strides[axis];
        strides[axis] *= inputs[0].shape[axis].min(*self.step);
        Layout {
            strides,
            ..result.clone()
        }
        .picked(first)
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(at.axis != *self.axis || (at.shape() == at.result && *self.step == 1))
    }

    fn examples() -> Vec<Example> {
        let slice = Op::Slice {
            axis: 1,
            start: 1.into(),
            end: 4.into(),
            step: 2,
        };
        vec![
            example(slice)
                .given(&[2, 4], &[0, 1, 2, 3, 4, 5, 6, 7])
                .gives(&[2, 2], &[1, 3, 5, 7]),
        ]
    }
}

impl Operator for view::Expand<'_> {
    moves_elements!();

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([Type { dtype, shape: x }], shape) = (exactly(inputs)?, self.shape);
        ensure!(
            broadcast(x, shape)? == *shape,
            "{x:?} cannot be expanded to {shape:?}"
        );
        Ok((dtype, shape.clone()))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        Layout {
            strides: inputs[0].spread(&result.shape),
            ..result.clone()
        }
        .picked(0)
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.broadcast()
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Expand {
                shape: Dim::shape(&[2, 3, 4]),
            })
            .on(&[3, 1]),
        ]
    }
}

impl Operator for view::Identity<'_> {
    moves_elements!();

    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        exactly(inputs).map(|[x]| x.again())
    }

    fn kernel(&self, _: &[Layout], result: &Layout) -> Result<Kernel> {
        result.picked(0)
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn examples() -> Vec<Example> {
        vec![example(Op::Identity).on(&[2, 3])]
    }
}
