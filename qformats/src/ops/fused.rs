//! What ONNX Runtime's optimizer fuses. The forms of attention are in their own family.

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("com.microsoft.Gelu", "gelu", |c| biased(c, Unary::Gelu)),
        ("com.microsoft.BiasGelu", "gelu", |c| biased(c, Unary::Gelu)),
        ("com.microsoft.FastGelu", "gelu_tanh", |c| {
            biased(c, Unary::GeluTanh)
        }),
        ("com.microsoft.QuickGelu", "sigmoid silu", |c| {
            activations::swish(c, 1.702)
        }),
        ("com.microsoft.BiasAdd", "add", |c| {
            c.formula(&|[x, bias, skip]| Ok(x + bias + skip))
        }),
        ("com.microsoft.BiasSplitGelu", "gelu", |c| {
            c.formula(&|[x, bias]| {
                (x + bias)
                    .parts()
                    .map(|[value, gate]| value * gate.map(Unary::Gelu))
            })
        }),
        ("com.microsoft.GemmFastGelu", "matmul gelu_tanh", |c| {
            let bias = c.optional(2);
            c.formula(&|[x, weight]| Ok(x.matmul(weight)?.plus(x.maybe(bias)).map(Unary::GeluTanh)))
        }),
        (
            "com.microsoft.SkipLayerNormalization",
            "add layer_norm",
            |c| skip_norm(c, true),
        ),
        (
            "com.microsoft.SkipSimplifiedLayerNormalization",
            "add mean sqrt",
            |c| skip_norm(c, false),
        ),
        (
            "com.microsoft.EmbedLayerNormalization",
            "gather layer_norm",
            embed,
        ),
        ("com.microsoft.FusedConv", "conv", |c| {
            let (sums, addend) = (convolution::conv(c)?[0], c.optional(3));
            let parameters = c.float_list("activation_params")?.unwrap_or_default();
            let sums = c.term([sums], &|[sums]| Ok(sums.plus(sums.maybe(addend))))?;
            activate(c, sums, [0, 1].map(|at| parameters.get(at).copied()))
        }),
        ("com.microsoft.FusedGemm", "linear", |c| {
            c.ignore("activation_gamma");
            let (sums, parameters) = (
                products::gemm(c)?[0],
                [
                    c.optional_float("activation_alpha")?,
                    c.optional_float("activation_beta")?,
                ],
            );
            activate(c, sums, parameters)
        }),
        ("com.microsoft.FusedMatMul", "matmul", product),
        ("com.microsoft.TransposeMatMul", "matmul", product),
        ("com.microsoft.NhwcConv", "conv", |c| {
            channels_last(c, 2, convolution::conv)
        }),
        ("com.microsoft.NhwcMaxPool", "max_pool", |c| {
            channels_last(c, 1, pooling::max_pool)
        }),
        ("com.microsoft.GroupNorm", "layer_norm", |c| {
            let has_silu = c.flag("activation", false)?;
            let normalize: Translate = |c| {
                size(c.int("groups", 0)?, "number of groups")
                    .and_then(|groups| normalization::group_norm(c, groups))
            };
            let normal = if c.flag("channels_last", true)? {
                channels_last(c, 1, normalize)
            } else {
                normalize(c)
            }?;
            c.gives([normal[0]], &|[x]| {
                Ok(if has_silu { x.map(Unary::Silu) } else { x })
            })
        }),
        ("com.microsoft.CDist", "sum", |c| {
            let is_squared = c.choice("metric", &[("sqeuclidean", true), ("euclidean", false)])?;
            c.formula(&|[a, b]| {
                a.distances(b, 2.0)
                    .map(|it| if is_squared { it * it } else { it })
            })
        }),
    ];

    fn biased(call: &mut Call<'_, '_>, function: Unary) -> Made {
        let bias = call.optional(1);
        call.formula(&|[x]| Ok(x.plus(x.maybe(bias)).map(function)))
    }

    fn activate(call: &mut Call<'_, '_>, x: ValueId, parameters: [Option<f32>; 2]) -> Made {
        let functions = recurrent::activations(
            &Vec::from_iter(call.text("activation")?),
            parameters.map(Vec::from_iter),
        )?;
        call.gives([x], &|[x]| {
            Ok(functions.iter().fold(x, |x, function| function(x)))
        })
    }

    /// `translate`, for so many first inputs and a result that have their channels last.
    fn channels_last(call: &mut Call<'_, '_>, inputs: usize, translate: Translate) -> Made {
        for at in 0..inputs {
            call.inputs[at] = Some(call.term([call.input(at)?], &|[x]| Ok(x.moved(x.last(), 1)))?);
        }
        let result = translate(call)?[0];
        call.gives([result], &|[y]| Ok(y.moved(1, y.last())))
    }

    fn product(call: &mut Call<'_, '_>) -> Made {
        let alpha = f64::from(call.float("alpha", 1.0)?);
        let flags = [
            [
                call.flag("transBatchA", false)?,
                call.flag("transA", false)?,
            ],
            [
                call.flag("transBatchB", false)?,
                call.flag("transB", false)?,
            ],
        ];
        call.formula(&|mut operands: [_; 2]| {
            for (x, [rows_lead, is_transposed]) in operands.iter_mut().zip(flags) {
                *x = if rows_lead {
                    x.moved(0, x.rank().saturating_sub(2))
                } else {
                    *x
                };
                *x = if is_transposed { x.transposed() } else { *x };
            }
            Ok(operands[0].matmul(operands[1])? * alpha)
        })
    }

    /// The result, the statistics, and the sum.
    fn skip_norm(call: &mut Call<'_, '_>, centres: bool) -> Made {
        let (epsilon, weight) = (call.float("epsilon", 1e-12)?.into(), call.optional(2));
        let (shift, bias) = if centres {
            (call.optional(3), call.optional(4))
        } else {
            (None, call.optional(3))
        };
        call.gives_all([call.input(0)?, call.input(1)?], &|[x, skip]| {
            let (sum, last) = (x.plus(x.maybe(bias)) + skip, x.last());
            let normal = sum.with(&|graph, x| {
                if centres {
                    graph.layer_norm(x, last, [weight, shift], epsilon)
                } else {
                    graph.rms_norm(x, last, weight, epsilon)
                }
            });
            let [mean, scale] = if centres {
                sum.moments([last], epsilon)
            } else {
                [
                    sum.mean([last], true) * 0.0,
                    1.0 / ((sum * sum).mean([last], true) + epsilon).sqrt(),
                ]
            };
            Ok(vec![normal, mean, scale, sum])
        })
    }

    /// The result, each sample's number of tokens, and the sum.
    pub fn embed(call: &mut Call<'_, '_>) -> Made {
        call.ignore("mask_index_type");
        let (epsilon, parameters, optional) = (
            call.float("epsilon", 1e-12)?.into(),
            [call.optional(5), call.optional(6)],
            [1, 4, 7, 8].map(|at| call.optional(at)),
        );
        call.gives_all(
            [call.input(0)?, call.input(2)?, call.input(3)?],
            &|[tokens, words, places]| {
                let ([segments, table, mask, positions], [batch, length]) =
                    (optional.map(|id| tokens.maybe(id)), tokens.dims()?);
                let sum = words.gather(0, tokens)
                    + places.gather(0, positions.unwrap_or(tokens.range(&length)));
                let sum = sum.plus(
                    table
                        .zip(segments)
                        .map(|(table, segments)| table.gather(0, segments)),
                );
                let lengths = mask.map_or(tokens.like(0).expand(dims![batch]), |mask| {
                    mask.eq(1).cast(DType::I32).sum([1], false)
                });
                Ok(vec![
                    sum.with(&|graph, x| graph.layer_norm(x, 2, parameters, epsilon)),
                    lengths,
                    sum,
                ])
            },
        )
    }
}
