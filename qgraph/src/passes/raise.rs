//! The statement of an integer operator in float operators.

use super::rewrite::{Patch, Rewrite, Site};
use crate::Op;

pub(super) fn expand(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let Op::Integer(integer) = site.op else {
        return Ok(None);
    };
    let mut inputs = site.inputs.clone();
    for (input, grid) in inputs.iter_mut().zip(&integer.inputs) {
        if let Some(grid) = grid {
            *input = rewrite.dequantize(*input, grid.clone())?;
        }
    }
    if let Some(dynamic) = integer.dynamic {
        let second = dynamic.partner(&integer.op);
        for (input, dynamic) in inputs.iter_mut().zip([dynamic].into_iter().chain(second)) {
            let name = format!("{}.rounded", rewrite.name(*input));
            *input = rewrite.node(&name, "", Op::DynamicQuantize(dynamic), &[*input])?;
        }
    }
    let steps = [
        (
            Some(integer.op.clone()).filter(|op| *op != Op::Identity),
            "",
        ),
        (integer.activation.map(Op::Unary), ".activated"),
        (integer.clamp.map(Op::Clamp), ".clamped"),
        (integer.output.clone().map(Op::Quantize), ".codes"),
    ];
    let steps = steps
        .into_iter()
        .filter_map(|(op, suffix)| Some((op?, suffix)));
    // The first step takes the name, which is where lowering looks for it.
    for (position, (op, suffix)) in steps.enumerate() {
        let name = format!(
            "{}{}",
            site.result.name,
            if position == 0 { "" } else { suffix }
        );
        inputs = vec![rewrite.node(&name, site.module, op, &inputs)?];
    }
    Ok(Some(inputs[0]))
}
