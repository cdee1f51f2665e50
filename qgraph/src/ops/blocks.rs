//! Layers whose weights have a scale for each block.

use qkernels::{BlockGrid, BlockHeader};

use super::*;

family! {
    /// `linear` on a weight of 4 to 8 bits with a scale for each block, which is u8 `[out, bytes]`. It rounds each
    /// 32 inputs to 8 bits at a scale of their own, and sums their products exactly.
    BlockLinear "block_linear" (blocks: Blocks),
    /// Such a weight and `indices`: the real values of those rows, as `gather` on axis 0 picks them.
    BlockGather "block_gather" (blocks: Blocks),
}

impl Field for Blocks {
    fn settings(&self, _: &str) -> Settings {
        settings!(self => bits, block)
    }
}

impl Op {
    /// The position of the operand that is stored in blocks, and how.
    pub fn blocks(&self) -> Option<(usize, Blocks)> {
        match *self {
            Self::BlockLinear(blocks) => Some((1, blocks)),
            Self::BlockGather(blocks) => Some((0, blocks)),
            _ => None,
        }
    }

    /// Whether it is an [`Integer`], or has its weight in [`Blocks`].
    pub fn is_integer(&self) -> bool {
        self.role() == Role::Integer
    }

    /// The operator that does the same job on float weights, of which [`Op::inner`] knows only some.
    #[doc(hidden)]
    pub fn in_float(&self) -> &Self {
        match self {
            Self::BlockLinear(_) => &Self::Linear,
            Self::BlockGather(_) => &Self::Gather { axis: 0 },
            op => op.inner(),
        }
    }
}

/// What the operator gives on the real weight.
fn infer(op: &Op, inputs: &[Type]) -> Result<Inferred> {
    let (position, blocks) = op.blocks().expect("it has blocks");
    blocks.check().map_err(|error| invalid!("{error}"))?;
    let (mut real, bytes) = (inputs.to_vec(), blocks.row_bytes());
    let shape = match inputs.get(position).map(|it| (it.dtype, it.shape)) {
        Some((DType::U8, [rows, row])) if row.size() == Some(bytes) => {
            [rows.clone(), blocks.depth.into()]
        }
        _ => return Err(invalid!("its weight must be u8, with rows of {bytes}")),
    };
    (real[position].dtype, real[position].shape) = (DType::F32, &shape);
    op.in_float().infer(&real)
}

/// Two rows of three weights: -2, 0, 5.5 and 0, 14, 30.
fn two_rows(bits: usize, header: BlockHeader) -> (Blocks, Vec<u8>) {
    let (depth, block, mut stored) = (3, 3, Vec::new());
    let blocks = Blocks {
        bits,
        depth,
        block,
        header,
    };
    for (scale, zero_point, codes) in [(0.5, 4, [0, 4, 15]), (2.0, 0, [0, 7, 15])] {
        blocks.write_row(&[BlockGrid { scale, zero_point }], &codes, &mut stored);
    }
    (blocks, stored)
}

impl Operator for view::BlockLinear<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        infer(self.op, inputs)
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        let blocks = *self.blocks;
        Ok(Box::new(move |x, y| {
            let bias = x.get(2).map_or(&[][..], |bias| elements(bias));
            blocks.multiply(x[1], elements(x[0]), bias, elements_mut(y));
            Ok(())
        }))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        Op::Linear.axis(at)
    }

    fn role(&self) -> Role {
        Role::Integer
    }

    fn examples() -> Vec<Example> {
        let (blocks, stored) = two_rows(4, BlockHeader::Short);
        let layer = example(Op::BlockLinear(blocks))
            .given(&[2, 3], &[127f32, 3., -2., 1., -63.5, 4.])
            .given(&[2, blocks.row_bytes()], &stored)
            .fixed();
        vec![(layer.given(&[2], &[1f32, -1.]).fixed()).gives(&[2, 2], &[-264f32, -19., 21., -770.])]
    }
}

impl Operator for view::BlockGather<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        infer(self.op, inputs)
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        let (blocks, rows, dtype) = (*self.blocks, inputs[0].shape[0], inputs[1].dtype);
        Ok(Box::new(move |x, y| {
            for (at, y) in elements_mut(y).chunks_mut(blocks.depth).enumerate() {
                let start = position(x[1], dtype, at, rows)? * blocks.row_bytes();
                blocks.read_row(&x[0][start..][..blocks.row_bytes()], y);
            }
            Ok(())
        }))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        match at.input {
            1 => Axis::Kept(at.axis),
            _ => Axis::Mixed,
        }
    }

    fn role(&self) -> Role {
        Role::Integer
    }

    fn examples() -> Vec<Example> {
        let (blocks, stored) = two_rows(5, BlockHeader::Long);
        let table = example(Op::BlockGather(blocks)).given(&[2, blocks.row_bytes()], &stored);
        vec![
            (table.fixed().given(&[2], &[-1i64, 0]))
                .gives(&[2, 3], &[0f32, 14., 30., -2., 0., 5.5]),
        ]
    }
}
