//! Rules that undo what exporters do to bring products to two or three axes.

use super::rewrite::{Patch, Rewrite, Site};
use crate::{Binary, Dim, Op, Result, Tensor, ValueId};

/// A linear layer, a matrix product or a transposition between reshapes that only merge and split
/// leading axes.
pub(super) fn unflatten(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (Op::Reshape { shape }, Some(node)) = (site.op, rewrite.absorbable(site.inputs[0])) else {
        return Ok(None);
    };
    let (op, operands, own_axes) = match (&node.op, shape.len()) {
        (Op::Linear, _) => (Op::Linear, 1, 1),
        (Op::MatMul, _) => (Op::MatMul, 2, 2),
        (Op::Permute { axes }, rank @ 4..) if *axes == [0, 2, 1] => {
            let axes = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
            (Op::Permute { axes }, 1, 2)
        }
        _ => return Ok(None),
    };
    let graph = rewrite.graph();
    let split = |shape: &'_ [Dim]| {
        let (leading, own) = shape.split_at(shape.len().checked_sub(own_axes)?);
        Some((leading.to_vec(), own.to_vec()))
    };
    let parts = |id: ValueId| split(&graph.value(id).shape);
    let sources = || {
        let (leading, own) = split(shape)?;
        let (merged, old_own) = parts(node.output())?;
        let source = |&id: &ValueId| {
            let reshape = graph.producer(id)?;
            let (flat, own) = parts(id)?;
            let fits = matches!(reshape.op, Op::Reshape { .. }) && flat == merged;
            fits.then(|| (reshape.inputs[0], [&leading[..], &own].concat()))
        };
        (own == old_own).then_some(())?;
        node.inputs[..operands]
            .iter()
            .map(source)
            .collect::<Option<Vec<_>>>()
    };
    let Some(sources) = sources() else {
        return Ok(None);
    };
    let mut inputs = node.inputs.clone();
    for (input, (source, shape)) in inputs.iter_mut().zip(sources) {
        *input = if rewrite.graph().value(source).shape == shape {
            source
        } else {
            let name = rewrite.name(*input);
            rewrite.node(&name, &node.module, Op::Reshape { shape }, &[source])?
        };
    }
    rewrite.supersede(&node, op, &inputs).map(Some)
}

/// The factors on both operands of a matrix product become one on its result, from where it can
/// fold into a weight or a softmax.
pub(super) fn join_factors(rewrite: &mut Rewrite, site: &Site) -> Patch {
    if *site.op != Op::MatMul {
        return Ok(None);
    }
    let (mut inputs, mut total) = (site.inputs.clone(), 1.0);
    for input in &mut inputs {
        let graph = rewrite.graph();
        if let Some(node) = rewrite.absorbable(*input)
            && let Some((x, factor)) = graph.scaling(&node.op, &node.inputs)
            && graph.value(x).shape == graph.value(*input).shape
        {
            (*input, total) = (x, total * factor);
        }
    }
    if inputs == site.inputs || !total.is_normal() {
        return Ok(None);
    }
    scaled_product(rewrite, site, &inputs, total).map(Some)
}

fn scaled_product(
    rewrite: &mut Rewrite,
    site: &Site,
    inputs: &[ValueId],
    factor: f32,
) -> Result<ValueId> {
    let name = &site.result.name;
    let product = rewrite.replace(site, Op::MatMul, inputs)?;
    let factor = rewrite.constant(&format!("{name}.factor"), Tensor::scalar(factor));
    let times = Op::Binary(Binary::Mul);
    rewrite.node(
        &format!("{name}.scaled"),
        site.module,
        times,
        &[product, factor],
    )
}
