//! Quantize and dequantize nodes in place of the arithmetic that other tools spell them in.

use super::rewrite::{Patch, Rewrite, Site, sweep};
use crate::compose::{Scaling, Spread};
use crate::{Binary, DType, Graph, Op, Quantization, Result, Rounding, Unary, Value, ValueId};

const MUL: Op = Op::Binary(Binary::Mul);

/// States the quantization of a model that spells it out, as PT2E's reference representation and torchao do.
///
/// A float model may round or cast too, and must stay one. So unless the caller knows that it `is_quantized`, it must
/// show that by a dequantize node, or by rounding to 8 bits beside an 8-bit weight.
#[doc(hidden)]
pub fn restate_quantization(graph: Graph, is_quantized: bool) -> Result<Graph> {
    let _environment = qkernels::FloatEnvironment::standard();
    let is_weight =
        |value: &Value| is_bytes(value.dtype) && value.constant.is_some() && value.shape.len() >= 2;
    let rounds = |id: ValueId| is_bytes(graph.value(id).dtype) && graph.spelled_codes(id).is_some();
    if !(is_quantized
        || graph
            .nodes()
            .iter()
            .any(|node| matches!(node.op, Op::Dequantize(_)))
        || (graph.values().iter().any(is_weight) && graph.value_ids().any(rounds)))
    {
        return Ok(graph);
    }
    let mut changed = false;
    let mut any = |rewrite: &mut Rewrite, site: &Site| {
        for rule in [quantize, dequantize, cast_weight, rescaled_sums] {
            if let Some(patch) = rule(rewrite, site)? {
                changed = true;
                return Ok(Some(patch));
            }
        }
        Ok(None)
    };
    let restated = sweep(&graph, &mut [&mut any])?;
    Ok(if changed { restated } else { graph })
}

fn is_bytes(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

fn broadcast(scale: ValueId, zero_point: Option<ValueId>, rounding: Rounding) -> Scaling {
    Scaling {
        scale,
        zero_point,
        spread: Spread::Broadcast,
        rounding,
    }
}

/// `cast(clamp(round(x / scale) + zero_point))`.
fn quantize(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (graph, dtype) = (rewrite.graph(), site.result.dtype);
    let found = || {
        (matches!(site.op, Op::Cast { .. }) && is_bytes(dtype)).then_some(())?;
        let codes = graph
            .spelled_codes(site.inputs[0])
            .filter(|it| it.limits.fit(dtype))?;
        let grid = broadcast(codes.scale, codes.zero_point, codes.rounding).grid(
            graph,
            codes.source,
            dtype,
        )?;
        Some((
            codes.source,
            grid.with_range(codes.limits.low as i32, codes.limits.high as i32),
        ))
    };
    found()
        .map(|(x, grid)| rewrite.replace(site, Op::Quantize(grid), &[x]))
        .transpose()
}

/// `(cast(codes) - zero_point) * scale`.
fn dequantize(rewrite: &mut Rewrite, site: &Site) -> Patch {
    if *site.op != MUL || site.result.dtype != DType::F32 {
        return Ok(None);
    }
    let graph = rewrite.graph();
    let found = |at: usize| {
        let (codes, zero_point) = graph.centred(site.inputs[at])?;
        (graph.value(codes).shape == site.result.shape).then_some(())?;
        // Lowering moves a dequantize node only where its grid is that of the quantize node before it.
        let grid = broadcast(site.inputs[1 - at], zero_point, Rounding::Onnx).grid(
            graph,
            codes,
            graph.value(codes).dtype,
        )?;
        let (qmin, qmax) = graph.possible_codes(codes).into_inner();
        Some((codes, grid.with_range(qmin, qmax)))
    };
    let found = (0..2).find_map(found);
    found
        .map(|(codes, grid)| rewrite.replace(site, Op::Dequantize(grid), &[codes]))
        .transpose()
}

/// A product with 8-bit weights that are only cast. Their scales follow it, and fold into this grid.
fn cast_weight(rewrite: &mut Rewrite, site: &Site) -> Patch {
    if !matches!(site.op, Op::MatMul | Op::Linear | Op::Conv(_)) {
        return Ok(None);
    }
    let graph = rewrite.graph();
    let Some((codes, None)) = graph
        .centred(site.inputs[1])
        .filter(|it| graph.computed(it.0).is_some())
    else {
        return Ok(None);
    };
    let (grid, mut inputs) = (
        Quantization::per_tensor(graph.value(codes).dtype, 1.0, 0),
        site.inputs.clone(),
    );
    inputs[1] = rewrite.dequantize(codes, grid)?;
    rewrite.replace(site, site.op.clone(), &inputs).map(Some)
}

/// The sums that [`Composer::integer_product`](crate::Composer::integer_product) took from a layer, times the scale
/// that it divided by, and less what the zero point added to them.
fn rescaled_sums(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (graph, shape) = (rewrite.graph(), site.result.shape.clone());
    let layer = || {
        let (product, correction) = match site.op {
            Op::Binary(Binary::Mul) => ([site.inputs[0], site.inputs[1]], None),
            Op::Binary(Binary::Sub) => (
                graph.operands_of(site.inputs[0], &MUL)?,
                Some(site.inputs[1]),
            ),
            _ => return None,
        };
        let is_by_row = |id: ValueId| {
            let own = &graph.value(id).shape;
            let ones = own
                .iter()
                .rev()
                .take_while(|dim| dim.size() == Some(1))
                .count();
            ones == own.len()
                || (ones > 0
                    && own.len() == shape.len()
                    && own[..own.len() - 1] == shape[..own.len() - 1])
        };
        let same_rows = |given: ValueId, own: ValueId| {
            is_by_row(given) && graph.unshaped(given) == graph.unshaped(own)
        };
        let same_columns = |given: ValueId, own: ValueId| {
            let (given, own) = (graph.computed(given)?, graph.computed(own)?);
            (given.to_f64_vec() == own.to_f64_vec() && given.shape().last() == own.shape().last())
                .then_some(())
        };
        let added =
            |sums: ValueId| graph.operands_of(graph.unshaped(sums), &Op::Binary(Binary::Add));

        let [mut sums] = graph.operands_of(product[0], &Op::Cast { to: DType::F32 })?;
        // Where torchao moves the codes to uint8, it takes their shift out of the sums again.
        if let Some([shifted, taken]) = graph.operands_of(sums, &Op::Binary(Binary::Sub)) {
            let [own, shift] = added(shifted)?;
            sums = same_columns(taken, shift).map(|()| own)?;
        }
        if let Some(correction) = correction {
            let ([own, part], [factors, totals]) =
                (added(sums)?, graph.operands_of(correction, &MUL)?);
            let ([own_zero, own_totals], [zero, scale]) = (
                graph.operands_of(part, &MUL)?,
                graph.operands_of(factors, &MUL)?,
            );
            same_columns(totals, own_totals)?;
            sums = (same_rows(zero, own_zero) && same_rows(scale, product[1])).then_some(own)?;
        }
        let [steps] = graph.operands_of(graph.unshaped(sums), &Op::Cast { to: DType::I32 })?;
        let [ratio] = graph.operands_of(steps, &Op::Unary(Unary::Round))?;
        let [real, scale] = graph.operands_of(ratio, &Op::Binary(Binary::Div))?;
        graph.dynamic(*graph.producer(real)?.inputs.first()?)?;
        let fits = same_rows(product[1], scale)
            && graph.computed(scale).is_none()
            && graph.value(product[0]).shape == shape
            && graph.value(real).shape.last() == shape.last();
        fits.then_some(real)
    };
    layer()
        .map(|real| rewrite.replace(site, Op::Reshape { shape }, &[real]))
        .transpose()
}
