//! Normalizations and softmax.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
    ("safe_softmax", "_safe_softmax", |call| {
        let rank = call.input_shape()?.len();
        apply(
            call,
            Op::SafeSoftmax {
                axis: call.axis("dim", rank).required()?,
            },
        )
    }),
    ("softmax", "softmax.int _softmax", |call| {
        softmax(call, false)
    }),
    ("log_softmax", "log_softmax.int _log_softmax", |call| {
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
        call.compose(|graph| graph.layer_norm(x, axis, parameters, epsilon))
            .map(Made::Value)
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
            return of_one_sample(call);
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
        call.compose(|graph| graph.group_norm(x, groups, parameters, epsilon))
            .map(Made::Value)
    }

    /// A batch norm without running statistics over a batch of one, which is how core ATen writes an
    /// instance norm.
    fn of_one_sample(call: &mut Call<'_, '_>) -> Result<Made> {
        let x = call.input()?;
        let shape = call.shape(x);
        if shape.len() < 3 || shape[0].size() != Some(1) {
            return Err(Error::unsupported("without running statistics"));
        }
        let (mut parameters, epsilon) = (parameters(call)?, call.float("eps").required()?);
        let column = [vec![shape[1].clone()], vec![1.into(); shape.len() - 2]].concat();
        for parameter in parameters.iter_mut().flatten() {
            *parameter = call.reshape(*parameter, column.clone())?;
        }
        call.compose(|graph| graph.layer_norm(x, 2, parameters, epsilon))
            .map(Made::Value)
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
        ("RMSNormalization", "mean sqrt div mul", |c| {
            let (x, weight) = (c.input(0)?, c.optional(1));
            let (axis, epsilon) = (c.axis(x, -1)?, epsilon(c)?);
            one(c.compose().rms_norm(x, axis, weight, epsilon))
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

    fn layer_norm(call: &mut Call<'_, '_>) -> Made {
        let (x, parameters) = (call.input(0)?, [call.optional(1), call.optional(2)]);
        let (axis, epsilon) = (call.axis(x, -1)?, epsilon(call)?);
        let normal = call.compose().layer_norm(x, axis, parameters, epsilon)?;
        if call.outputs == 1 {
            return Ok(vec![normal]);
        }
        let average = Op::Mean {
            axes: (axis..call.rank(x)).collect(),
            keep_dims: true,
        };
        let mean = call.emit(average.clone(), &[x])?;
        let centred = call.binary(Binary::Sub, x, mean)?;
        let squares = call.binary(Binary::Mul, centred, centred)?;
        let variance = call.emit(average, &[squares])?;
        let variance = call.with_number(Binary::Add, variance, epsilon as f32)?;
        let (unit, deviation) = (call.scalar(1f32), call.unary(Unary::Sqrt, variance)?);
        Ok(vec![
            normal,
            mean,
            call.binary(Binary::Div, unit, deviation)?,
        ])
    }

    fn group_norm(call: &mut Call<'_, '_>, groups: usize) -> Made {
        let (x, parameters) = (call.input(0)?, [call.optional(1), call.optional(2)]);
        let epsilon = epsilon(call)?;
        one(call.compose().group_norm(x, groups, parameters, epsilon))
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
