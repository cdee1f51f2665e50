//! Whether a node's operands let it run in integers. Lowering and its report both ask here.

use crate::infer::integer::Product;
use crate::op::Kind;
use crate::{FloatReason, Graph, Op, Quantization, Tensor, ValueId};

/// An operand of an integer operator.
pub(crate) enum Operand {
    Float(ValueId),
    Codes(ValueId, Quantization),
    /// A quantized bias that cannot join the integer sum: its codes, and their real values.
    RealBias(ValueId, Tensor),
}

pub(crate) fn operands(
    graph: &Graph,
    op: &Op,
    inputs: &[ValueId],
) -> Result<Vec<Operand>, FloatReason> {
    match op.kind() {
        Kind::Weighted => weighted(graph, inputs),
        Kind::Arithmetic | Kind::Movement => {
            let operand = |&id: &ValueId| match graph.dequantized(id) {
                Some((codes, grid)) if grid.suits_activations() => {
                    Operand::Codes(codes, grid.clone())
                }
                _ => Operand::Float(id),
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
        Kind::FloatOnly | Kind::Conversion | Kind::Integer => Err(FloatReason::NoIntegerKernel),
    }
}

fn weighted(graph: &Graph, inputs: &[ValueId]) -> Result<Vec<Operand>, FloatReason> {
    let (weight, codes, weight_grid) = graph
        .stored(inputs[1])
        .ok_or(FloatReason::WeightNotConstant)?;
    let input = graph.dequantized(inputs[0]);
    let product = Product::new(input.map(|(_, grid)| grid), weight_grid, Some(codes))?;
    let (input, _) = input.ok_or(FloatReason::InputNotQuantized)?;
    let mut operands = vec![
        Operand::Codes(input, product.input.clone()),
        Operand::Codes(weight, product.weight.clone()),
    ];
    if let Some(&bias) = inputs.get(2) {
        operands.push(
            match graph.stored(bias).ok_or(FloatReason::BiasNotConstant)? {
                (_, _, None) => Operand::Float(bias),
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
