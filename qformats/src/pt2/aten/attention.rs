//! Attention, as two matrix products and a softmax.

use qgraph::{Binary, Compare, DType, Op, ValueId};

use super::indexing::{Repeat, repeat_along};
use super::{Made, Table};
use crate::pt2::call::Call;
use crate::pt2::problems::training_mode;
use crate::{Error, Result};

pub(super) const TABLE: Table = &[(
    "matmul softmax safe_softmax",
    "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu
     _scaled_dot_product_attention_math",
    attention,
)];

fn attention(call: &mut Call<'_, '_>) -> Result<Made> {
    if call.float("dropout_p")?.is_some_and(|share| share > 0.0) {
        return Err(training_mode("an active dropout", call.place.module));
    }
    let query = call.tensor("query")?;
    let (key, value) = (for_each_head(call, "key")?, for_each_head(call, "value")?);
    let (rank, depth) = match &call.shape(key)[..] {
        shape @ [.., _, depth] => (shape.len(), depth.size()),
        _ => return Err(Error::damaged("its keys are not a matrix")),
    };
    let scale = (call.float("scale")?)
        .or(depth.map(|depth| 1.0 / (depth as f64).sqrt()))
        .ok_or_else(|| Error::unsupported("with a dynamic head size; give `scale`"))?;
    let axes = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let key = call.emit(Op::Permute { axes }, &[key])?;
    let scores = call.emit(Op::MatMul, &[query, key])?;
    let scale = call.scalar(scale);
    let mut scores = call.binary(Binary::Mul, scores, scale)?;

    let shape = call.shape(scores);
    let (axis, mask) = (shape.len() - 1, call.optional_tensor("attn_mask")?);
    let causal = (call.flag("is_causal")? == Some(true)).then(|| {
        call.compose(|graph| {
            let positions = [
                graph.positions(&shape, axis)?,
                graph.positions(&shape, axis - 1)?,
            ];
            graph.node(Op::Compare(Compare::LessOrEqual), &positions)
        })
    });
    for mut mask in causal.transpose()?.into_iter().chain(mask) {
        if call.dtype(mask) == DType::Bool {
            let operands = [mask, call.scalar(0.0), call.scalar(f64::NEG_INFINITY)];
            mask = call.emit(Op::Where, &operands)?;
        }
        scores = call.binary(Binary::Add, scores, mask)?;
    }
    let softmax = match mask {
        Some(_) => Op::SafeSoftmax { axis },
        None => Op::Softmax { axis, log: false },
    };
    let weights = call.emit(softmax, &[scores])?;
    call.emit(Op::MatMul, &[weights, value]).map(Made::Value)
}

/// Keys or values, repeated where a group of heads shares them.
fn for_each_head(call: &mut Call<'_, '_>, name: &str) -> Result<ValueId> {
    let (query, x) = (call.tensor("query")?, call.tensor(name)?);
    let (query, shape) = (call.shape(query), call.shape(x));
    let (Some(true), [.., heads, _, _], [.., groups, _, _]) =
        (call.flag("enable_gqa")?, &query[..], &shape[..])
    else {
        return Ok(x);
    };
    let count = super::sizes::divide(heads, groups)?;
    repeat_along(call, x, shape.len() - 3, &count, Repeat::Elements)
}
