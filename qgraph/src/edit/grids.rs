//! The grid of a value, which the nodes around it state.

use crate::error::{Result, ensure, invalid};
use crate::{DType, Dim, Graph, Op, Quantization, Tensor, ValueId};

impl Graph {
    /// The grid of a value's codes: as the node that writes it has it, or else the first that reads
    /// it, also within bodies.
    pub fn grid(&self, id: ValueId) -> Option<&Quantization> {
        self.grids()[id.index()]
    }

    /// [`Graph::grid`] of every value, by [`ValueId::index`], in one pass.
    pub fn grids(&self) -> Vec<Option<&Quantization>> {
        let mut grids = vec![None; self.values().len()];
        for node in self.nodes() {
            let (inputs, result) = stated(&node.op);
            grids[node.output().index()] = result;
            for (input, grid) in node.inputs.iter().zip(inputs) {
                grids[input.index()] = grids[input.index()].or(grid);
            }
        }
        grids
    }

    /// The real values of a constant: dequantized if it has a grid or blocks, and else as they are stored.
    pub fn weight(&self, id: ValueId) -> Option<Tensor> {
        let _environment = qkernels::FloatEnvironment::standard();
        let tensor = self.constant(id)?;
        match (self.grid(id), self.blocks(id)) {
            (Some(grid), _) => Op::Dequantize(grid.clone()).evaluate(&[tensor]).ok(),
            (_, Some(blocks)) => super::blocks::real(tensor, blocks).ok(),
            (None, None) => Some(tensor.clone()),
        }
    }
}

/// The grids of an operator's operands and of its result.
fn stated(op: &Op) -> (Vec<Option<&Quantization>>, Option<&Quantization>) {
    match (op, op.body()) {
        (Op::Quantize(grid), _) => (Vec::new(), Some(grid)),
        (Op::Dequantize(grid), _) => (vec![Some(grid)], None),
        (Op::Integer(integer), _) => {
            let inputs = integer.inputs.iter().map(Option::as_ref);
            (inputs.collect(), integer.output.as_ref())
        }
        (_, Some(body)) => {
            let grids = body.graph().grids();
            let inputs = body.operands().iter().map(|id| grids[id.index()]);
            (inputs.collect(), grids[body.result_id().index()])
        }
        _ => (Vec::new(), None),
    }
}

/// `op` with new grids for those of its operands and its result that have one.
pub(super) fn with_grids(
    op: &Op,
    inputs: &[Option<&Quantization>],
    result: Option<&Quantization>,
) -> Op {
    let mut op = op.clone();
    let pairs: Vec<_> = match &mut op {
        Op::Quantize(grid) => vec![(Some(grid), result)],
        Op::Dequantize(grid) => vec![(Some(grid), inputs.first().copied().flatten())],
        Op::Integer(integer) => (integer.inputs.iter_mut().map(Option::as_mut))
            .zip(inputs.iter().copied())
            .chain([(integer.output.as_mut(), result)])
            .collect(),
        _ => Vec::new(),
    };
    for (old, new) in pairs.into_iter().filter_map(|(old, new)| old.zip(new)) {
        old.clone_from(new);
    }
    op
}

/// What to store for real values.
pub(super) fn round(values: &Tensor, grid: Option<&Quantization>) -> Result<Tensor> {
    let (Some(reals), shape) = (values.as_slice::<f32>(), values.shape()) else {
        return Err(invalid!(
            "real values are {}, not {}",
            DType::F32,
            values.dtype()
        ));
    };
    let Some(grid) = grid else {
        return Ok(values.clone());
    };
    grid.check(&Dim::shape(shape))?;
    let inner: usize = grid
        .axis
        .map_or(1, |axis| shape[axis + 1..].iter().product());
    for (position, &real) in reals.iter().enumerate() {
        let channel = position / inner % grid.scales.len();
        let [low, high] = [grid.qmin, grid.qmax].map(|code| grid.real(channel, code));
        let step = grid.channel(channel).0 as f32;
        ensure!(
            low - step < real && real < high + step,
            "{real} is beyond its grid, which runs from {low} to {high}; give it a wider grid in the same edit"
        );
    }
    Op::Quantize(grid.clone())
        .evaluate(&[values])
        .ok()
        .ok_or_else(|| invalid!("it cannot be rounded to its grid"))
}
