//! Attention, as two matrix products and a softmax.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[(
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
        let count = sizes::divide(heads, groups)?;
        indexing::repeat_along(call, x, shape.len() - 3, &count, indexing::Repeat::Elements)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[("Attention", "matmul safe_softmax", attention)];

    fn attention(call: &mut Call<'_, '_>) -> Made {
        if (4..call.inputs.len()).any(|position| call.optional(position).is_some()) {
            return refuse("a cache of keys and values is not supported");
        }
        call.ignore("qk_matmul_output_mode softmax_precision");
        call.require("left_window_size", -1)?;
        call.require("right_window_size", -1)?;
        let (heads, shared_heads) = (call.int("q_num_heads", 0)?, call.int("kv_num_heads", 0)?);
        let query = by_head(call, call.input(0)?, heads)?;
        let shape = call.shape(query);
        let [key, value] = [1, 2].map(|position| {
            let x = by_head(call, call.input(position)?, shared_heads)?;
            repeat_heads(call, x, &shape[1])
        });

        let key = products::transposed(call, key?)?;
        let scores = call.emit(Op::MatMul, &[query, key])?;
        let scale = match (call.optional_float("scale")?, shape[3].size()) {
            (Some(scale), _) => scale,
            (None, Some(width)) => 1.0 / (width as f32).sqrt(),
            (None, None) => return refuse("the width of a head must be constant"),
        };
        let mut scores = call.with_number(Binary::Mul, scores, scale)?;
        let cap = call.float("softcap", 0.0)?;
        if cap > 0.0 {
            scores = call.with_number(Binary::Div, scores, cap)?;
            scores = call.unary(Unary::Tanh, scores)?;
            scores = call.with_number(Binary::Mul, scores, cap)?;
        }
        if let Some(mask) = call.optional(3) {
            if call.shape(mask).last() != call.shape(scores).last() {
                return refuse("its mask must cover every key");
            }
            scores = masked(call, scores, mask)?;
        }
        if call.flag("is_causal", false)? {
            let shape = call.shape(scores);
            let positions = [3, 2].map(|axis| call.compose().positions(&shape, axis));
            let [keys, queries] = positions;
            let seen = call.emit(Op::Compare(Compare::LessOrEqual), &[keys?, queries?])?;
            scores = masked(call, scores, seen)?;
        }
        let weights = call.emit(Op::SafeSoftmax { axis: 3 }, &[scores])?;
        let result = call.emit(Op::MatMul, &[weights, value?])?;
        if call.rank(call.input(0)?) == 4 {
            return Ok(vec![result]);
        }
        let result = call.permute(result, [0, 2, 1, 3])?;
        let shape = call.shape(result);
        one(call.reshape(
            result,
            [&shape[..2], &[Dim::product(&shape[2..])?]].concat(),
        ))
    }

    /// `x` as `[batch, heads, length, width]`.
    fn by_head(call: &mut Call<'_, '_>, x: ValueId, heads: i64) -> Result<ValueId> {
        match &call.shape(x)[..] {
            [_, _, _, _] => Ok(x),
            [batch, length, all] => {
                let split = [batch, length, &Dim::number(heads), &all.floor_div(heads)?];
                let split = call.reshape(x, split.map(Dim::clone))?;
                call.permute(split, [0, 2, 1, 3])
            }
            shape => refuse(format!("{shape:?} has neither 3 nor 4 axes")),
        }
    }

    /// Gives each of the query's heads the key or value head of its group.
    fn repeat_heads(call: &mut Call<'_, '_>, x: ValueId, heads: &Dim) -> Result<ValueId> {
        let mut shape = call.shape(x);
        if shape[1] == *heads {
            return Ok(x);
        }
        let Some(group) = heads.exact_div(&shape[1]) else {
            return refuse(format!("{heads} heads cannot share {}", shape[1]));
        };
        shape.insert(2, Dim::number(1));
        let x = call.reshape(x, shape.clone())?;
        shape[2] = group;
        let merged = [&shape[0], heads, &shape[3], &shape[4]].map(Dim::clone);
        let x = call.emit(Op::Expand { shape }, &[x])?;
        call.reshape(x, merged)
    }

    fn masked(call: &mut Call<'_, '_>, scores: ValueId, mut mask: ValueId) -> Result<ValueId> {
        if call.dtype(mask) == DType::Bool {
            let (kept, hidden) = (call.scalar(0f32), call.scalar(f32::NEG_INFINITY));
            mask = call.emit(Op::Where, &[mask, kept, hidden])?;
        }
        call.binary(Binary::Add, scores, mask)
    }
}
