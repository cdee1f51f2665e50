//! What an integer operator demands beyond its float form.

use super::check_clamp;
use crate::error::{Result, ensure};
use crate::{DType, Dim, Integer, Op, Value};

pub(super) fn check(integer: &Integer, inputs: &[&Value], result: &[Dim]) -> Result<()> {
    ensure!(
        !matches!(
            integer.op,
            Op::Integer(_) | Op::Quantize(_) | Op::Dequantize(_) | Op::Cast { .. }
        ),
        "it has no integer form"
    );
    ensure!(
        integer.inputs.len() == inputs.len(),
        "it has {} inputs, but describes {}",
        inputs.len(),
        integer.inputs.len()
    );
    for (grid, input) in integer.inputs.iter().zip(inputs) {
        let dtype = grid.as_ref().map_or(DType::F32, |grid| grid.dtype);
        ensure!(
            input.dtype == dtype,
            "it takes {dtype}, but {:?} is {}",
            input.name,
            input.dtype
        );
        grid.iter().try_for_each(|grid| grid.check(&input.shape))?;
    }
    integer.clamp.iter().try_for_each(check_clamp)?;
    integer
        .output
        .iter()
        .try_for_each(|grid| grid.check(result))
}
