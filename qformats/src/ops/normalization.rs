//! Normalizations and softmax.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
    ("safe_softmax", "_safe_softmax", |call| {
        let x = call.operand("self")?;
        call.emit(Op::SafeSoftmax { axis: call.dim(x, -1)? }, &[x]).map(Made::Value)
    }),
    ("softmax", "softmax.int _softmax special_softmax", |call| {
        softmax(call, false)
    }),
    ("log_softmax", "log_softmax.int _log_softmax special_log_softmax", |call| {
        softmax(call, true)
    }),
    (
        "batch_norm", "batch_norm native_batch_norm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats
         _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _batch_norm_no_update",
        batch_norm,
    ),
    ("", "_batch_norm_with_update _batch_norm_with_update_functional", |call| Err(training_mode(UPDATING, call.place.module))),
    ("layer_norm", "layer_norm native_layer_norm", |call| {
        let (x, axis) = trailing(call)?;
        let (parameters, epsilon) = (parameters(call)?, call.float("eps")?.unwrap_or(EPSILON));
        let normal = call.compose(|graph| graph.layer_norm(x, axis, parameters, epsilon))?;
        call.gives_all([x, normal], &|[x, normal]| Ok([&[normal], &x.moments(axis..x.rank(), epsilon)[..]].concat()))
    }),
    ("mean sqrt", "rms_norm _fused_rms_norm", |call| {
        let (x, axis) = trailing(call)?;
        let weight = call.optional_tensor("weight")?;
        let epsilon = call.float("eps")?.unwrap_or(f32::EPSILON.into());
        call.compose(|graph| graph.rms_norm(x, axis, weight, epsilon))
            .map(Made::Value)
    }),
    ("layer_norm", "group_norm", |call| {
        grouped(call, call.count("num_groups").required()?)
    }),
    ("layer_norm", "native_group_norm", |call| {
        grouped(call, call.count("group").required()?)
    }),
    ("layer_norm batch_norm", "instance_norm", |call| {
        if call.flag("use_input_stats")? == Some(false) {
            return batch_norm(call);
        }
        let channels = views::length(&call.input_shape()?, 1)?.size();
        grouped(
            call,
            channels.ok_or_else(|| Error::unsupported("with a dynamic number of channels"))?,
        )
    }),
    ];

    fn softmax(call: &mut Call<'_, '_>, log: bool) -> Result<Made> {
        let input = call.operand(call.first())?;
        let axis = call.axis("dim", call.shape(input).len()).required()?;
        call.emit(Op::Softmax { axis, log }, &[input])
            .map(Made::Value)
    }

    const UPDATING: &str = "a batch norm that updates its statistics";

    fn batch_norm(call: &mut Call<'_, '_>) -> Result<Made> {
        if call.argument("running_mean").is_none() {
            return by_own_statistics(call);
        }
        if call.flag("training")? == Some(true) {
            return Err(training_mode(UPDATING, call.place.module));
        }
        let (input, mean, variance) = (
            call.input()?,
            call.tensor("running_mean")?,
            call.tensor("running_var")?,
        );
        let mut parameter = |name, neutral| match call.optional_tensor(name)? {
            Some(given) => Ok(given),
            None => {
                let neutral = call.scalar(neutral);
                call.expand(neutral, call.shape(mean))
            }
        };
        let (weight, bias) = (parameter("weight", 1.0)?, parameter("bias", 0.0)?);
        let epsilon = call
            .float(if call.argument("eps").is_some() {
                "eps"
            } else {
                "epsilon"
            })
            .required()?;
        call.emit(
            Op::BatchNorm { epsilon },
            &[input, weight, bias, mean, variance],
        )
        .map(Made::Value)
    }

    const EPSILON: f64 = 1e-5;

    fn parameters(call: &mut Call<'_, '_>) -> Result<[Option<ValueId>; 2]> {
        Ok([
            call.optional_tensor("weight")?,
            call.optional_tensor("bias")?,
        ])
    }

    /// The input, and the first of the axes that are normalized.
    fn trailing(call: &mut Call<'_, '_>) -> Result<(ValueId, usize)> {
        let (x, axes) = (
            call.input()?,
            call.sizes("normalized_shape").required()?.len(),
        );
        Ok((x, call.shape(x).len().saturating_sub(axes)))
    }

    fn grouped(call: &mut Call<'_, '_>, groups: usize) -> Result<Made> {
        let (x, parameters) = (call.input()?, parameters(call)?);
        let epsilon = call.float("eps")?.unwrap_or(EPSILON);
        let normal = call.compose(|graph| graph.group_norm(x, groups, parameters, epsilon))?;
        if !call.needs(1) {
            return Ok(Made::Value(normal));
        }
        call.gives_all([x, normal], &|[x, normal]| {
            let rows = x.merge(1..x.rank())?;
            let [mean, scale] = rows
                .recut(1..2, dims![groups, rows.len(1)?.floor_div(groups as i64)?])?
                .moments([2], epsilon);
            Ok(vec![normal, mean.at(2, 0)?, scale.at(2, 0)?])
        })
    }

    /// A batch norm without running statistics. Over a batch of one, that is how core ATen writes an instance norm.
    fn by_own_statistics(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, parameters, epsilon) = (
            call.input()?,
            parameters(call)?,
            call.float("eps").required()?,
        );
        call.gives([x], &|[x]| {
            let rows = if x.len(0)?.size() == Some(1) {
                x
            } else {
                x.moved(1, 0).between(1, 0)?
            };
            let [weight, bias] = parameters.map(|id| {
                x.maybe(id)
                    .map(|it| it.between(0, rows.rank().saturating_sub(2)))
                    .transpose()
            });
            let parameters = [weight?, bias?].map(|term| term.map(|term| term.id));
            let normal = rows.with(&|graph, rows| graph.layer_norm(rows, 2, parameters, epsilon));
            Ok(if rows.rank() == x.rank() {
                normal
            } else {
                normal.at(0, 0)?.moved(0, 1)
            })
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("BatchNormalization", "batch_norm", |c| {
            c.ignore("momentum");
            c.require("training_mode", 0)?;
            c.require("spatial", 1)?;
            let epsilon = epsilon(c)?;
            one(c.emit(Op::BatchNorm { epsilon }, &c.all_inputs()?))
        }),
        ("LayerNormalization", "layer_norm", layer_norm),
        ("RMSNormalization", "mean sqrt div mul", rms_norm),
        (
            "SimplifiedLayerNormalization",
            "mean sqrt div mul",
            rms_norm,
        ),
        ("LRN", "avg_pool pow", local_response),
        ("MeanVarianceNormalization", "mean sqrt", |c| {
            let mut axes = resolve_axes(
                &c.ints("axes")?.unwrap_or(vec![0, 2, 3]),
                c.rank(c.input(0)?),
            )?;
            axes.sort_unstable();
            let epsilon = f64::from(c.float("epsilon", 1e-9)?);
            c.formula(&|[x]| {
                let [mean, scale] = x.moments(axes.clone(), 0.0);
                Ok((x - mean) / (1.0 / scale + epsilon))
            })
        }),
        ("InstanceNormalization", "layer_norm", |c| {
            let channels = c.shape(c.input(1)?).first().and_then(Dim::size);
            group_norm(c, channels.unwrap_or(0))
        }),
        ("GroupNormalization", "layer_norm", |c| {
            let groups = size(c.int("num_groups", 0)?, "number of groups")?;
            group_norm(c, groups)
        }),
        ("Softmax", "softmax", |c| softmax(c, false)),
        ("LogSoftmax", "log_softmax", |c| softmax(c, true)),
    ];

    fn epsilon(call: &mut Call<'_, '_>) -> Result<f64> {
        // Statistics are always taken in f32.
        call.ignore("stash_type");
        Ok(call.float("epsilon", 1e-5)?.into())
    }

    fn rms_norm(call: &mut Call<'_, '_>) -> Made {
        let (x, weight) = (call.input(0)?, call.optional(1));
        let (axis, epsilon) = (call.axis(x, -1)?, epsilon(call)?);
        one(call.compose().rms_norm(x, axis, weight, epsilon))
    }

    fn layer_norm(call: &mut Call<'_, '_>) -> Made {
        let (x, parameters) = (call.input(0)?, [call.optional(1), call.optional(2)]);
        let (axis, epsilon) = (call.axis(x, -1)?, epsilon(call)?);
        let normal = call.compose().layer_norm(x, axis, parameters, epsilon)?;
        call.gives_all([x, normal], &|[x, normal]| {
            Ok([&[normal], &x.moments(axis..x.rank(), epsilon)[..]].concat())
        })
    }

    pub fn group_norm(call: &mut Call<'_, '_>, groups: usize) -> Made {
        let (x, mut parameters, epsilon) = (
            call.input(0)?,
            [call.optional(1), call.optional(2)],
            epsilon(call)?,
        );
        // Before opset 21 they are given for each group.
        for id in parameters.iter_mut().flatten() {
            *id = call.term([x, *id], &|[x, given]| {
                given.repeat_each(0, &x.len(1)?.over(&given.len(0)?)?)
            })?;
        }
        one(call.compose().group_norm(x, groups, parameters, epsilon))
    }

    fn local_response(call: &mut Call<'_, '_>) -> Made {
        let [alpha, beta, bias] = [
            call.float("alpha", 1e-4)?,
            call.float("beta", 0.75)?,
            call.float("bias", 1.0)?,
        ]
        .map(f64::from);
        let reach = size(call.int("size", 0)?.saturating_sub(1), "size")?;
        let pool = Pool {
            kernel: vec![reach + 1, 1],
            pad_before: vec![reach / 2, 0],
            pad_after: vec![reach.div_ceil(2), 0],
            ..Pool::uniform(2, 1, 1, 0)
        };
        call.formula(&|[x]| {
            let squares = (x * x).merge(2..x.rank())?.unsqueeze(1)?;
            let means = squares
                .op(
                    Op::AvgPool {
                        pool: pool.clone(),
                        count_include_pad: true,
                    },
                    &[],
                )
                .reshape(x.shape()?);
            Ok(x / (means * alpha + bias).pow(beta))
        })
    }

    pub fn softmax(call: &mut Call<'_, '_>, log: bool) -> Made {
        let (x, flattens) = (call.input(0)?, call.opset < 13);
        let (axis, shape) = (call.axis(x, if flattens { 1 } else { -1 })?, call.shape(x));
        if call.node.is_exact_softmax() && !log {
            return apply(call, Op::ExactSoftmax { axis });
        }
        if !flattens {
            return apply(call, Op::Softmax { axis, log });
        }
        let rows = [&shape[..axis], &[Dim::product(&shape[axis..])?]].concat();
        let rows = call.reshape(x, rows)?;
        let result = call.emit(Op::Softmax { axis, log }, &[rows])?;
        one(call.reshape(result, shape))
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            op, all, x, shape, ..
        } = at;
        Ok(Some(match op {
            Op::BatchNorm { epsilon } => w.node(
                "BatchNormalization",
                all,
                vec![float("epsilon", *epsilon as f32)],
            ),
            Op::LayerNorm { epsilon } => {
                let attributes = vec![float("epsilon", *epsilon as f32)];
                if all.len() == 3 {
                    return Ok(Some(w.node("LayerNormalization", all, attributes)));
                }
                let (unit, length) = (w.scalar(1f32), w.sizes(&shape[shape.len() - 1..])?);
                let weight = w.plain("Expand", &[&unit, &length]);
                w.node("LayerNormalization", &[x, &weight], attributes)
            }
            Op::Softmax { axis, log } => {
                let op = if *log { "LogSoftmax" } else { "Softmax" };
                w.node(op, all, vec![int("axis", *axis)])
            }
            Op::SafeSoftmax { axis } | Op::ExactSoftmax { axis } => {
                let note = if matches!(op, Op::ExactSoftmax { .. }) {
                    EXACT_SOFTMAX
                } else {
                    ""
                };
                let weights = w.noted("Softmax", x, vec![int("axis", *axis)], note);
                let (undefined, zero) = (w.plain("IsNaN", &[&weights]), w.scalar(0f32));
                w.plain("Where", &[&undefined, &zero, &weights])
            }
            _ => return Ok(None),
        }))
    }
}
