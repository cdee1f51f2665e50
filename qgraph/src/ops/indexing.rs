//! Picking by index, and making numbers.

use super::*;

family! {
    /// `data` and `indices` (i32 or i64), whose shape replaces one axis: an embedding, on axis 0.
    /// A negative index counts from the end, and one outside the axis is an error of the run.
    Gather "gather" {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `start + i * step` for each `i` below `count`, as i64. It has no inputs, and is how a
    /// symbolic size becomes a value.
    Range "range" {
        /// The first number.
        start: Dim,
        /// The result's length.
        count: Dim,
        /// The distance between numbers.
        step: i64,
    },
    /// Its input, an i64 without axes, which from then on is the value of a symbol. So the shapes after it can
    /// depend on the data.
    Size "size" {
        /// The symbol.
        size: Dim,
    },
    /// Numbers spread evenly between 0 and 1, which follow from the seed and their position. So every run draws the same.
    Random "random" {
        /// The result's shape.
        shape: Vec<Dim>,
        /// Sets it apart from the model's other draws.
        seed: i32,
    },
}

pub(super) fn check_indices(Type { dtype, .. }: Type) -> Result<()> {
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        "its indices are {dtype}, not i32 or i64"
    );
    Ok(())
}

/// The position on an axis of `len` that index number `number` stands for.
#[inline]
pub fn position(indices: &[u8], dtype: DType, number: usize, len: usize) -> Result<usize> {
    let index = match dtype {
        DType::I32 => elements::<i32>(indices)[number].into(),
        _ => elements::<i64>(indices)[number],
    };
    let from_start = if index < 0 { index + len as i64 } else { index };
    usize::try_from(from_start)
        .ok()
        .filter(|&position| position < len)
        .ok_or_else(|| {
            invalid!(
                "the index {index} is outside its table of {len} entries; check that the inputs, \
             such as token ids and their number, are meant for this model"
            )
        })
}

impl Operator for view::Gather<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let ([x, indices], axis) = (exactly(inputs)?, *self.axis);
        length(x.shape, axis).and(check_indices(indices))?;
        Ok((
            x.dtype,
            [&x.shape[..axis], indices.shape, &x.shape[axis + 1..]].concat(),
        ))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let [_, len, inner] = inputs[0].around(*self.axis..self.axis + 1);
        let (entry, count, dtype) = (
            inner * result.dtype.size(),
            inputs[1].len(),
            inputs[1].dtype,
        );
        Ok(Box::new(move |x, y| {
            for (at, y) in y.chunks_mut(entry).enumerate() {
                let row = at / count * len + position(x[1], dtype, at % count, len)?;
                y.copy_from_slice(&x[0][row * entry..][..entry]);
            }
            Ok(())
        }))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        match at.input {
            1 => Axis::Kept(self.axis + at.axis),
            _ if at.axis > *self.axis => Axis::Kept(at.axis + at.inputs[1].len() - 1),
            _ => at.stays_if(at.axis < *self.axis),
        }
    }

    fn role(&self) -> Role {
        Role::Movement
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Gather { axis: 1 })
                .on(&[2, 4, 3])
                .on_type(DType::I64, &[5, 2]),
            (example(Op::Gather { axis: 0 })
                .given(&[3], &[7i8, 8, -9])
                .given(&[2], &[-1, 0]))
            .gives(&[2], &[-9i8, 7]),
        ]
    }
}

impl Operator for view::Range<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        exactly(inputs).map(|[]| (DType::I64, vec![self.count.clone()]))
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        let (start, step) = (types::known(self.start)?, *self.step);
        kernel::<u8, i64>(move |_, y| {
            for (y, index) in y.iter_mut().zip(0..) {
                *y = start.wrapping_add(step.wrapping_mul(index));
            }
        })
    }

    fn examples() -> Vec<Example> {
        let range = Op::Range {
            start: 5.into(),
            count: 3.into(),
            step: -2,
        };
        vec![example(range).gives(&[3], &[5i64, 3, 1])]
    }
}

impl Operator for view::Size<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = takes(inputs, &[DType::I64])?;
        ensure!(x.shape.is_empty(), "{:?} is not one number", x.shape);
        Ok(x.again())
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        Ok(Box::new(|x, y| {
            let size = elements::<i64>(x[0])[0];
            ensure!(
                size >= 0,
                "it takes a size from the data, and here that is {size}; check the inputs"
            );
            y.copy_from_slice(x[0]);
            Ok(())
        }))
    }

    fn role(&self) -> Role {
        Role::Conversion
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Size {
                size: Dim::found(0),
            })
            .given(&[], &[3i64])
            .gives(&[], &[3i64]),
        ]
    }
}

impl crate::Graph {
    /// Whether any of its sizes depends on the data.
    #[doc(hidden)]
    pub fn finds_sizes(&self) -> bool {
        self.nodes()
            .iter()
            .any(|node| node.op.found_symbol().is_some())
    }
}

impl Op {
    /// The symbol that it gives a value.
    #[doc(hidden)]
    pub fn found_symbol(&self) -> Option<&str> {
        match self {
            Self::Size { size } => size.as_symbol(),
            _ => None,
        }
    }
}

impl Operator for view::Random<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        exactly(inputs).map(|[]| (DType::F32, self.shape.clone()))
    }

    /// SplitMix64, spelled out since its bits are part of the format.
    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        let first = u64::from(*self.seed as u32) << 32;
        kernel::<u8, f32>(move |_, y| {
            for (y, position) in y.iter_mut().zip(1..) {
                let mut bits = first
                    .wrapping_add(position)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15);
                for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)] {
                    bits = (bits ^ bits >> shift).wrapping_mul(factor);
                }
                *y = ((bits >> 41) as f32 + 0.5) / (1 << 23) as f32;
            }
        })
    }

    fn examples() -> Vec<Example> {
        vec![example(Op::Random {
            shape: Dim::shape(&[2, 3]),
            seed: 7,
        })]
    }
}
