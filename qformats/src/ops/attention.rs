//! Attention, as two matrix products and a softmax.

pub(crate) mod aten {
    use crate::compose::attention::Attention;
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
        let operands = [
            call.tensor("query")?,
            call.tensor("key")?,
            call.tensor("value")?,
        ];
        let (mask, scale) = (
            call.optional_tensor("attn_mask")?,
            call.argument("scale")
                .map(|_| call.operand("scale"))
                .transpose()?,
        );
        let (fixed, reach, has_groups) = (
            call.float("scale").ok().flatten(),
            [None, call.is("is_causal")?.then_some(0)],
            call.is("enable_gqa")? || call.name().ends_with("cpu"),
        );
        call.gives(operands, &|[mut query, mut key, mut value]| {
            if has_groups {
                (key, value) = (key.for_each_head(query)?, value.for_each_head(query)?);
            }
            if let (Some(varying), None) = (query.maybe(scale), fixed) {
                query = query * varying;
            }
            let attention = Attention {
                scale: scale.map(|_| fixed.unwrap_or(1.0)),
                reach,
                masks: Vec::from_iter(query.maybe(mask)),
                ..Default::default()
            };
            Ok(attention.apply(query, key, value)?.0)
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::compose::attention::Attention;
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Attention", "matmul safe_softmax", attention),
        ("RotaryEmbedding", "mul concat", |c| rotary(c, [1, 2, 3])),
        ("com.microsoft.RotaryEmbedding", "mul concat", |c| {
            rotary(c, [2, 3, 1])
        }),
        (
            "com.microsoft.Attention",
            "linear matmul safe_softmax",
            projected,
        ),
        (
            "com.microsoft.MultiHeadAttention",
            "matmul safe_softmax",
            multi_head,
        ),
        (
            "com.microsoft.GroupQueryAttention",
            "matmul safe_softmax scatter",
            grouped,
        ),
    ];

    fn after<'t>(past: Option<Term<'t>>, new: Term<'t>) -> Result<Term<'t>> {
        past.map_or(Ok(new), |past| Term::concat(&[past, new], 2))
    }

    fn attention(call: &mut Call<'_, '_>) -> Made {
        call.ignore("softmax_precision");
        let (heads, shared_heads) = (call.int("q_num_heads", 0)?, call.int("kv_num_heads", 0)?);
        let (scale, cap) = (
            call.optional_float("scale")?.map(f64::from),
            call.float("softcap", 0.0)?.into(),
        );
        let [before, mut behind] = [
            call.int("left_window_size", -1)?,
            call.int("right_window_size", -1)?,
        ]
        .map(|size| (size >= 0).then_some(size));
        if call.flag("is_causal", false)? {
            behind = Some(0);
        }
        let (shown, optional) = (
            call.int("qk_matmul_output_mode", 0)?.clamp(0, 3) as usize,
            [3, 4, 5, 6].map(|at| call.optional(at)),
        );
        call.gives_all(
            [call.input(0)?, call.input(1)?, call.input(2)?],
            &|[given, key, value]| {
                let ([mask, past_key, past_value, lengths], query) =
                    (optional.map(|id| given.maybe(id)), given.by_head(heads)?);
                let (key, value) = (
                    after(past_key, key.by_head(shared_heads)?)?,
                    after(past_value, value.by_head(shared_heads)?)?,
                );
                let mut attention = Attention {
                    scale,
                    cap,
                    reach: [before, behind],
                    ..Default::default()
                };
                if let Some(mask) = mask {
                    let lacking = [[0.into(), key.len(2)?.sub(&mask.len(mask.last())?)?]];
                    attention.masks.push(mask.pad(
                        mask.last(),
                        &lacking,
                        PadMode::Constant(if mask.dtype() == DType::Bool {
                            0.0
                        } else {
                            f32::NEG_INFINITY
                        }),
                    ));
                }
                if let Some(lengths) = lengths.map(|it| it.between(0, 3)).transpose()? {
                    attention.masks.push(key.range(key.len(2)?).lt(lengths));
                    attention.offset = Some(lengths - &query.len(2)?);
                } else if let Some(past) = past_key {
                    attention.offset = Some(past.long().like(&past.len(2)?));
                }
                let (result, scores) = attention.apply(
                    query,
                    key.for_each_head(query)?,
                    value.for_each_head(query)?,
                )?;
                Ok(vec![
                    if given.rank() == 4 {
                        result
                    } else {
                        result.by_token()?
                    },
                    key,
                    value,
                    scores[shown],
                ])
            },
        )
    }

    /// The positions among the inputs of the cosines, the sines and the tokens' positions.
    fn rotary(call: &mut Call<'_, '_>, [cos, sin, positions]: [usize; 3]) -> Made {
        call.require("is_packed_batching", 0)?;
        let (heads, channels, is_interleaved) = (
            call.int("num_heads", 0)?,
            call.int("rotary_embedding_dim", 0)?,
            call.flag("interleaved", false)?,
        );
        let positions = call.optional(positions);
        if call.float("scale", 1.0)? != 1.0 {
            return refuse("it has a scale");
        }
        call.gives(
            [call.input(0)?, call.input(cos)?, call.input(sin)?],
            &|[given, cos, sin]| {
                let implied = given
                    .len(given.last())?
                    .over(&cos.len(cos.last())?.mul(&2.into())?)?
                    .as_number();
                let x = given.by_head(if heads > 0 {
                    heads
                } else {
                    implied.unwrap_or(0)
                })?;
                let angles = match x.maybe(positions) {
                    Some(first) if first.rank() < 2 => {
                        Some((first + x.range(x.len(2)?)).between(1, 0)?)
                    }
                    each => each,
                };
                let turned = x.rotated(
                    [cos, sin].map(|table| angles.map_or(table, |at| table.gather(0, at))),
                    channels,
                    is_interleaved,
                )?;
                if given.rank() == 4 {
                    Ok(turned)
                } else {
                    turned.by_token()
                }
            },
        )
    }

    /// The attributes that ONNX Runtime's forms share.
    pub struct Settings {
        heads: i64,
        scale: Option<f64>,
        is_causal: bool,
        /// What a hidden key adds to its score.
        hidden: f64,
    }

    impl Settings {
        pub fn of(call: &mut Call<'_, '_>) -> Result<Self> {
            call.require("do_rotary", 0)
                .and(call.require("past_present_share_buffer", 0))?;
            call.ignore("rotary_embedding_dim");
            Ok(Self {
                heads: call.int("num_heads", 0)?,
                scale: call
                    .optional_float("scale")?
                    .filter(|&scale| scale != 0.0)
                    .map(f64::from),
                is_causal: call.flag("unidirectional", false)?,
                hidden: call.float("mask_filter_value", -10_000.0)?.into(),
            })
        }

        /// The result, and all keys and values. The mask has each sample's length, its end and start, or a 1 for what is seen.
        pub fn apply<'t>(
            &self,
            operands: [Term<'t>; 3],
            past: [Option<Term<'t>>; 2],
            [mask, bias]: [Option<Term<'t>>; 2],
        ) -> Result<[Term<'t>; 3]> {
            let [query, key, value] = operands.map(|x| x.by_head(self.heads));
            let (query, key, value) = (query?, after(past[0], key?)?, after(past[1], value?)?);
            let mut attention = Attention {
                scale: self.scale,
                reach: [None, self.is_causal.then_some(0)],
                masks: Vec::from_iter(bias),
                ..Default::default()
            };
            attention.offset = past[0]
                .map(|past| past.len(2))
                .transpose()?
                .map(|length| key.long().like(&length));
            if let Some(mask) = mask.map(Term::long) {
                let (batch, keys) = (query.len(0)?, key.range(key.len(2)?));
                let is_seen = match mask.rank() {
                    1 if mask.len(0)? == batch.mul(&2.into())? => {
                        let [end, start] = mask.parts()?;
                        keys.lt(end.between(0, 3)?) & keys.ge(start.between(0, 3)?)
                    }
                    1 => keys.lt(mask.reshape(dims![batch, 1, 1, 1])),
                    2 => mask.gt(0).recut(1..1, dims![1, 1])?,
                    3 => mask.gt(0).unsqueeze(1)?,
                    _ => return refuse("its mask has over 3 axes"),
                };
                attention
                    .masks
                    .push(query.like(0).only(is_seen, self.hidden));
            }
            Ok([
                attention.apply(query, key, value)?.0.by_token()?,
                key,
                value,
            ])
        }
    }

    /// With the three projections in one weight.
    fn projected(call: &mut Call<'_, '_>) -> Made {
        let (settings, widths) = (Settings::of(call)?, call.ints("qkv_hidden_sizes")?);
        let optional = [2, 3, 4, 5].map(|at| call.optional(at));
        call.gives_all([call.input(0)?, call.input(1)?], &|[x, weight]| {
            let ([bias, mask, past, scores], third) =
                (optional.map(|id| x.maybe(id)), weight.len(1)?.floor_div(3)?);
            let (first, second) = match widths.as_deref() {
                Some(&[query, key, _]) => (Dim::number(query), Dim::number(query).plus(key)?),
                _ => (third.clone(), third.add(&third)?),
            };
            let ends = dims![0, first, second, weight.len(1)?];
            let part = |at: usize| {
                x.linear(
                    weight.transposed().slice(0, &ends[at], &ends[at + 1]),
                    bias.map(|bias| bias.slice(0, &ends[at], &ends[at + 1])),
                )
            };
            let [keys, values] = [0, 1].map(|at| past.map(|past| past.at(0, at)).transpose());
            let [result, key, value] =
                settings.apply([0, 1, 2].map(part), [keys?, values?], [mask, scores])?;
            let present = (key.shape()? == value.shape()?)
                .then(|| Term::stack(&[key, value], 0))
                .transpose()?;
            Ok([result].into_iter().chain(present).collect())
        })
    }

    fn multi_head(call: &mut Call<'_, '_>) -> Made {
        let (settings, optional) = (
            Settings::of(call)?,
            [1, 2, 3, 4, 5, 6, 7, 8].map(|at| call.optional(at)),
        );
        call.gives_all([call.input(0)?], &|[query]| {
            let [key, value, bias, mask, scores, past_key, past_value, None] =
                optional.map(|id| query.maybe(id))
            else {
                return refuse("its cache shares a buffer");
            };
            let part = |packed: Term<'_>, at: usize| {
                Ok::<_, Error>(packed.at(3, at)?.merge(2..4)?.id).map(|id| query.of(id))
            };
            let mut operands = match (key, value) {
                (Some(key), Some(value)) => [query, key, value],
                (Some(both), None) => [query, part(both, 0)?, part(both, 1)?],
                _ => [part(query, 0)?, part(query, 1)?, part(query, 2)?],
            };
            let mut start = Dim::number(0);
            // Keys and values that come by head have their bias already.
            for (x, bias) in operands
                .iter_mut()
                .filter(|x| x.rank() == 3)
                .zip(bias.into_iter().cycle())
            {
                let end = start.add(&x.len(2)?)?;
                (*x, start) = (*x + bias.slice(0, &start, &end), end);
            }
            Ok(settings
                .apply(operands, [past_key, past_value], [mask, scores])?
                .into())
        })
    }

    /// Each sample's new keys go behind those that it has in the cache.
    fn grouped(call: &mut Call<'_, '_>) -> Made {
        call.require("qk_output", 0)?;
        let (heads, shared_heads) = (call.int("num_heads", 0)?, call.int("kv_num_heads", 0)?);
        let (scale, cap) = (
            call.optional_float("scale")?
                .filter(|&scale| scale != 0.0)
                .map(f64::from),
            call.float("softcap", 0.0)?.into(),
        );
        let (rotates, is_interleaved) = (
            call.flag("do_rotary", false)?,
            call.flag("rotary_interleaved", false)?,
        );
        let window = Some(call.int("local_window_size", -1)?)
            .filter(|&size| size > 0)
            .map(|size| size - 1);
        if call.int("smooth_softmax", 0)? > 0
            || (11..call.inputs.len()).any(|at| call.optional(at).is_some())
        {
            return refuse("its softmax has a sink, or its cache is quantized");
        }
        let (total, optional) = (
            call.size(6, "total length")?,
            [1, 2, 3, 4, 7, 8, 9, 10].map(|at| call.optional(at)),
        );
        call.gives_all([call.input(0)?, call.input(5)?], &|[query, last]| {
            let [key, value, past_key, past_value, cos, sin, positions, bias] =
                optional.map(|id| query.maybe(id));
            let [mut query, mut key, value] = match key.zip(value) {
                Some((key, value)) => [
                    query.by_head(heads)?,
                    key.by_head(shared_heads)?,
                    value.by_head(shared_heads)?,
                ],
                None => {
                    let ends = [
                        0,
                        heads,
                        heads.saturating_add(shared_heads),
                        heads.saturating_add(shared_heads.saturating_mul(2)),
                    ];
                    let all = query.by_head(ends[3])?;
                    [0, 1, 2]
                        .map(|at| all.slice(1, Dim::number(ends[at]), Dim::number(ends[at + 1])))
                }
            };
            let (steps, lengths) = (query.len(2)?, last.long().flat()?.between(0, 1)? + 1);
            let before = (lengths - &steps).max(0);
            let places = before + query.range(&steps);
            if let (true, Some(cos), Some(sin)) = (rotates, cos, sin) {
                let (angles, pairs) = (
                    [cos, sin].map(|table| table.gather(0, positions.unwrap_or(places))),
                    cos.len(1)?.as_number(),
                );
                let [turned_query, turned_key] =
                    [query, key].map(|x| x.rotated(angles, pairs.unwrap_or(0) * 2, is_interleaved));
                (query, key) = (turned_query?, turned_key?);
            }
            let [key, value] = [(past_key, key), (past_value, value)].map(|(past, new)| {
                let past = past.unwrap_or(new.slice(2, 0, 0));
                let room = [[0.into(), total.sub(&past.len(2)?)?.greater(&0.into())?]];
                Ok::<_, Error>(past.pad(2, &room, PadMode::Constant(0.0)).scatter(
                    2,
                    places.unsqueeze(1)?.between(0, 1)?,
                    new,
                    None,
                ))
            });
            let (key, value) = (key?, value?);
            let masks = [key.range(key.len(2)?).lt(lengths.between(0, 2)?)]
                .into_iter()
                .chain(bias)
                .collect();
            let attention = Attention {
                scale,
                cap,
                reach: [window, Some(0)],
                offset: Some(before.between(0, 2)?),
                masks,
            };
            Ok(vec![
                attention
                    .apply(
                        query,
                        key.for_each_head(query)?,
                        value.for_each_head(query)?,
                    )?
                    .0
                    .by_token()?,
                key,
                value,
            ])
        })
    }
}
