//! The real values of a weight in blocks.

use crate::error::{Result, ensure, invalid};
use crate::{Blocks, Graph, Op, Tensor, ValueId};

impl Graph {
    /// How a value is stored in blocks, if the first node that reads it so says it is, also within bodies.
    pub fn blocks(&self, id: ValueId) -> Option<Blocks> {
        self.nodes().iter().find_map(|node| {
            let position = node.inputs.iter().position(|&input| input == id)?;
            match (node.op.blocks(), node.op.body()) {
                (Some((stored, blocks)), _) => (stored == position).then_some(blocks),
                (_, body) => body?.graph().blocks(body?.operands()[position]),
            }
        })
    }
}

pub(super) fn real(stored: &Tensor, blocks: Blocks) -> Result<Tensor> {
    let rows = stored.shape()[0];
    let all = Tensor::new([rows], Vec::from_iter(0..rows as i64))?;
    Op::BlockGather(blocks).evaluate(&[stored, &all])
}

/// What to store for real values. A block keeps the grid that it has in `old` if its values fit that.
pub(super) fn round(values: &Tensor, old: &Tensor, blocks: Blocks) -> Result<Tensor> {
    let depth = blocks.depth;
    let (Some(reals), &[rows, _]) = (values.as_slice::<f32>(), values.shape()) else {
        return Err(invalid!("its real values are an f32 matrix"));
    };
    ensure!(
        values.shape()[1] == depth,
        "its rows have {depth} values, not {}",
        values.shape()[1]
    );
    ensure!(
        reals.iter().all(|real| real.is_finite()),
        "blocks cannot hold infinity or NaN"
    );
    let (mut old, mut stored) = (old.bytes().chunks(blocks.row_bytes()), Vec::new());
    let importance = vec![1.0; blocks.block];
    for row in reals.chunks(depth) {
        let mut old = old.next().into_iter().flat_map(|row| blocks.grids(row));
        let (mut grids, mut codes) = (Vec::new(), Vec::new());
        for block in row.chunks(blocks.block) {
            let fits = |&grid: &qkernels::BlockGrid| {
                let error = |&real: &f32| (grid.real(blocks.nearest(grid, real)) - real).abs();
                let noise = block.iter().map(error).fold(0.0, f32::max);
                // Values that have become far smaller need finer steps.
                let peak = block.iter().fold(0f32, |peak, real| peak.max(real.abs()));
                noise <= grid.scale.abs() / 2.0 && noise <= peak / (1 << (blocks.bits - 1)) as f32
            };
            let grid = old.next().filter(fits);
            let grid = grid.unwrap_or_else(|| blocks.fit(block, &importance[..block.len()]));
            codes.extend(block.iter().map(|&real| blocks.nearest(grid, real)));
            grids.push(grid);
        }
        blocks.write_row(&grids, &codes, &mut stored);
    }
    Tensor::new([rows, blocks.row_bytes()], stored)
}
