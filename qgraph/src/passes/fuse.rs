//! Rules that make integer operators.

use super::operands::{Operand, operands};
use super::rewrite::{Patch, Rewrite, Site};
use crate::integer_rules::takes_activation;
use crate::ops::Role;
use crate::{Binary, Clamp, Graph, Integer, Node, Op, Quantization, Unary, ValueId};

/// Dequantize, operator, perhaps a clamp, quantize.
pub(super) fn quantized_result(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let Op::Quantize(output) = site.op else {
        return Ok(None);
    };
    if !output.suits_activations() {
        return Ok(None);
    }
    if let Ok(operands) = operands(rewrite.graph(), &Op::Identity, &site.inputs) {
        let (op, inputs) = integer(rewrite, &Op::Identity, operands, None, Some(output));
        return rewrite.replace(site, op, &inputs).map(Some);
    }
    let Some(last) = rewrite.absorbable(site.inputs[0]) else {
        return Ok(None);
    };
    let clamped = match last.op {
        Op::Clamp(clamp) => rewrite
            .absorbable(last.inputs[0])
            .map(|node| (node, Some(clamp))),
        _ => None,
    };
    for (node, clamp) in clamped.into_iter().chain([(last, None)]) {
        if let Ok(operands) = operands(rewrite.graph(), &node.op, &node.inputs) {
            let (op, inputs) = integer(rewrite, &node.op, operands, clamp, Some(output));
            return rewrite.supersede(&node, op, &inputs).map(Some);
        }
    }
    Ok(None)
}

/// A product or an embedding on quantized operands whose result is wanted unrounded.
pub(super) fn float_result(rewrite: &mut Rewrite, site: &Site) -> Patch {
    if site.op.role() != Role::Layer && !matches!(site.op, Op::MatMul | Op::Gather { .. }) {
        return Ok(None);
    }
    let Ok(operands) = operands(rewrite.graph(), site.op, &site.inputs) else {
        return Ok(None);
    };
    let (op, inputs) = integer(rewrite, site.op, operands, None, None);
    rewrite.replace(site, op, &inputs).map(Some)
}

/// A clamp on the float result of an integer operator.
pub(super) fn clamp_on_floats(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (Op::Clamp(clamp), Some(node)) = (site.op, rewrite.absorbable(site.inputs[0])) else {
        return Ok(None);
    };
    match &node.op {
        Op::Integer(producer) if producer.activation.is_none() => rewrite
            .supersede(&node, with_clamp(producer, *clamp), &node.inputs)
            .map(Some),
        _ => Ok(None),
    }
}

/// An activation function on the float result of a layer.
pub(super) fn activation_on_floats(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let &Op::Unary(function) = site.op else {
        return Ok(None);
    };
    let Some(node) = rewrite.absorbable(site.inputs[0]) else {
        return Ok(None);
    };
    match &node.op {
        Op::Integer(layer) if layer.activation.is_none() && takes_activation(layer, function) => {
            let layer = Integer {
                activation: Some(function),
                ..(**layer).clone()
            };
            rewrite
                .supersede(&node, layer.into(), &node.inputs)
                .map(Some)
        }
        _ => Ok(None),
    }
}

/// A clamp that stays on its producer's grid only narrows the codes that the producer may give.
pub(super) fn clamp_on_codes(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let Op::Integer(limit) = site.op else {
        return Ok(None);
    };
    let (Op::Clamp(clamp), [Some(from)], None, Some(to)) =
        (&limit.op, &limit.inputs[..], limit.clamp, &limit.output)
    else {
        return Ok(None);
    };
    let Some(node) = rewrite.absorbable(site.inputs[0]) else {
        return Ok(None);
    };
    let Op::Integer(producer) = &node.op else {
        return Ok(None);
    };
    let Some(grid) = producer.output.as_ref().filter(|&grid| grid == to) else {
        return Ok(None);
    };

    let (low, high) = (grid.code(0, clamp.min), grid.code(0, clamp.max));
    let stated = |code| to.code(0, clamp.apply(from.real(0, code)));
    let same_bits = (grid.qmin..=grid.qmax).all(|code| stated(code) == code.max(low).min(high));
    // NaN passes a clamp and becomes code 0, which only a separate clamp would then limit.
    if !same_bits || (stated(0) != 0 && may_give_nan(rewrite.graph(), &node, producer)) {
        return Ok(None);
    }
    rewrite
        .supersede(&node, with_clamp(producer, *clamp), &node.inputs)
        .map(Some)
}

fn may_give_nan(graph: &Graph, node: &Node, integer: &Integer) -> bool {
    let finite = |id: ValueId| {
        let values = graph
            .constant(id)
            .and_then(|tensor| tensor.as_slice::<f32>());
        values.is_some_and(|values| values.iter().all(|value| value.is_finite()))
    };
    matches!(
        integer.op,
        Op::Binary(Binary::Div | Binary::Remainder | Binary::Pow)
            | Op::Unary(Unary::Sqrt | Unary::Log)
    ) || integer
        .inputs
        .iter()
        .zip(&node.inputs)
        .any(|(grid, &id)| grid.is_none() && !finite(id))
}

fn with_clamp(integer: &Integer, clamp: Clamp) -> Op {
    let mut integer = integer.clone();
    let clamp = Clamp::chain(integer.clamp.take(), clamp);
    match integer.op {
        Op::Identity => integer.op = Op::Clamp(clamp),
        Op::Clamp(first) => integer.op = Op::Clamp(Clamp::chain(Some(first), clamp)),
        _ => integer.clamp = Some(clamp),
    }
    integer.into()
}

/// The integer form of `op`, and its inputs.
fn integer(
    rewrite: &mut Rewrite,
    op: &Op,
    operands: Vec<Operand>,
    clamp: Option<Clamp>,
    output: Option<&Quantization>,
) -> (Op, Vec<ValueId>) {
    let dynamic = match operands[0] {
        Operand::Dynamic(_, dynamic) => Some(dynamic),
        _ => None,
    };
    let (values, inputs) = operands
        .into_iter()
        .map(|operand| match operand {
            Operand::Plain(id) | Operand::Dynamic(id, _) => (id, None),
            Operand::Codes(id, grid) => (id, Some(grid)),
            Operand::RealBias(id, real) => (rewrite.constant(&rewrite.name(id), real), None),
        })
        .unzip();
    let plain = Integer {
        op: op.clone(),
        inputs,
        dynamic,
        activation: None,
        clamp: None,
        output: output.cloned(),
    };
    match clamp {
        Some(clamp) => (with_clamp(&plain, clamp), values),
        None => (plain.into(), values),
    }
}
