//! Whether a node's operands let it run in integers. Lowering and its report both ask here.

use crate::integer_rules::{InputGrid, Product, takes_grid};
use crate::ops::Role;
use crate::{Dynamic, FloatReason, Graph, Op, Quantization, Tensor, ValueId};

/// An operand of an integer operator.
pub(crate) enum Operand {
    /// An operand that stays as it is: floats, or indices.
    Plain(ValueId),
    /// Floats that are quantized at run time.
    Dynamic(ValueId, Dynamic),
    Codes(ValueId, Quantization),
    /// A quantized bias that cannot join the integer sum: its codes, and their real values.
    RealBias(ValueId, Tensor),
}

pub(crate) fn operands(
    graph: &Graph,
    op: &Op,
    inputs: &[ValueId],
) -> Result<Vec<Operand>, FloatReason> {
    match op.role() {
        Role::Layer => weighted(graph, op, inputs),
        _ if *op == Op::MatMul => match [0, 1].map(|i| graph.dynamic(inputs[i])) {
            [Some((a, &left)), Some((b, &right))] if left.partner(op) == Some(right) => {
                Ok(vec![Operand::Dynamic(a, left), Operand::Plain(b)])
            }
            _ => Err(FloatReason::OperandsNotScaled),
        },
        role if role.takes_codes() => {
            let operand = |&id: &ValueId| match graph.dequantized(id) {
                Some((codes, grid)) if takes_grid(op, grid) => Operand::Codes(codes, grid.clone()),
                _ => Operand::Plain(id),
            };
            let operands: Vec<Operand> = inputs.iter().map(operand).collect();
            if operands
                .iter()
                .any(|operand| matches!(operand, Operand::Codes(..)))
            {
                Ok(operands)
            } else if inputs.iter().any(|&id| graph.dequantized(id).is_some()) {
                Err(FloatReason::InputGrid)
            } else {
                Err(FloatReason::InputNotQuantized)
            }
        }
        _ => Err(FloatReason::NoIntegerKernel),
    }
}

/// Whether a weight is stored with a row for each block, and then brought into shape.
fn is_in_blocks(graph: &Graph, weight: ValueId) -> bool {
    let before = |&id: &ValueId| {
        let node = graph
            .producer(id)
            .filter(|node| node.op.role() == Role::Movement)?;
        node.inputs.first().copied()
    };
    std::iter::successors(Some(weight), before)
        .take(8)
        .any(|id| matches!(graph.stored(id), Some((_, _, Some(_)))))
}

fn weighted(graph: &Graph, op: &Op, inputs: &[ValueId]) -> Result<Vec<Operand>, FloatReason> {
    let (weight, codes, weight_grid) =
        graph
            .stored(inputs[1])
            .ok_or_else(|| match is_in_blocks(graph, inputs[1]) {
                true => FloatReason::WeightGrid,
                false => FloatReason::WeightNotConstant,
            })?;
    let input = match (graph.dequantized(inputs[0]), graph.dynamic(inputs[0])) {
        (Some((codes, grid)), _) => {
            Some((Operand::Codes(codes, grid.clone()), InputGrid::Static(grid)))
        }
        (_, Some((_, dynamic))) if !dynamic.suits(op, &graph.value(inputs[1]).shape) => {
            return Err(FloatReason::InputGrid);
        }
        (_, Some((x, dynamic))) => {
            Some((Operand::Dynamic(x, *dynamic), InputGrid::Dynamic(dynamic)))
        }
        (None, None) => None,
    };
    let product = Product::new(
        input.as_ref().map(|(_, grid)| *grid),
        weight_grid,
        Some(codes),
    )?;
    let (input, _) = input.ok_or(FloatReason::InputNotQuantized)?;
    let mut operands = vec![input, Operand::Codes(weight, product.weight.clone())];
    if let Some(&bias) = inputs.get(2) {
        operands.push(
            match graph.stored(bias).ok_or(FloatReason::BiasNotConstant)? {
                (_, _, None) => Operand::Plain(bias),
                (id, codes, Some(grid)) if product.takes_bias(codes, grid) => {
                    Operand::Codes(id, grid.clone())
                }
                (id, ..) => Operand::RealBias(
                    id,
                    graph
                        .real_constant(bias)
                        .ok_or(FloatReason::BiasNotConstant)?,
                ),
            },
        );
    }
    Ok(operands)
}
