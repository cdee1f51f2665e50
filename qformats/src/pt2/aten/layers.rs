//! Layers with weights, and those that act differently in training.

use qgraph::{Conv, ConvTranspose, Dim, Op};

use super::{Made, Table, batched};
use crate::pt2::call::{Call, Required};
use crate::pt2::problems::training_mode;
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("conv", "conv1d conv2d conv1d.padding conv2d.padding convolution _convolution _convolution.deprecated _convolution_mode", convolution),
    ("conv depth_to_space", "conv_transpose1d conv_transpose2d.input", transposed),
    ("linear", "linear", linear),
    (
        "batch_norm", "batch_norm native_batch_norm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats
         _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _batch_norm_no_update",
        batch_norm,
    ),
    ("", "_batch_norm_with_update _batch_norm_with_update_functional", |call| Err(training_mode(UPDATING, call.place.module))),
    ("identity", "dropout feature_dropout alpha_dropout feature_alpha_dropout", |call| dropout(call).map(|()| Made::same())),
    ("identity", "native_dropout", |call| dropout(call).map(|()| Made::Copy)),
    ("", "bernoulli bernoulli.p bernoulli.float", |call| Err(training_mode("a random mask, as dropout and stochastic depth have", call.place.module))),
    ("", "fused_moving_avg_obs_fake_quant _fused_moving_avg_obs_fq_helper _fused_moving_avg_obs_fq_helper_functional", |_| {
        Err(Error::wrong_format("the model still has its observers; call `convert_pt2e` on it before exporting"))
    }),
];

const UPDATING: &str = "a batch norm that updates its statistics";

fn convolution(call: &mut Call<'_, '_>) -> Result<Made> {
    if call.flag("transposed")? == Some(true) {
        return transposed(call);
    }
    let weight = call.tensor("weight")?;
    let bias = call.optional_tensor("bias")?;
    let kernel: Vec<usize> = call
        .shape(weight)
        .iter()
        .skip(2)
        .filter_map(Dim::size)
        .collect();
    let axes = kernel.len();
    let dilation = call.per_axis("dilation", axes)?.unwrap_or(vec![1; axes]);
    let (pad_before, pad_after) = match call.text("padding") {
        // An odd element of padding goes behind.
        Some("same") => {
            let totals = kernel
                .iter()
                .zip(&dilation)
                .map(|(taps, &dilation)| taps.saturating_sub(1).saturating_mul(dilation));
            totals.map(|total| (total / 2, total.div_ceil(2))).unzip()
        }
        Some("valid") => (vec![0; axes], vec![0; axes]),
        _ => {
            let padding = call.per_axis("padding", axes)?.unwrap_or(vec![0; axes]);
            (padding.clone(), padding)
        }
    };
    let stride = call.per_axis("stride", axes)?.unwrap_or(vec![1; axes]);
    let conv = Conv {
        stride,
        dilation,
        pad_before,
        pad_after,
        groups: call.count("groups")?.unwrap_or(1),
    };
    batched(call, axes, |call, input| {
        call.emit(
            Op::Conv(conv),
            &[&[input, weight], bias.as_slice()].concat(),
        )
    })
}

fn transposed(call: &mut Call<'_, '_>) -> Result<Made> {
    let (weight, bias) = (call.tensor("weight")?, call.optional_tensor("bias")?);
    let axes = call.shape(weight).len().saturating_sub(2);
    let list =
        |name, default| Ok::<_, Error>(call.per_axis(name, axes)?.unwrap_or(vec![default; axes]));
    let crop_before: Vec<i64> = list("padding", 0)?
        .into_iter()
        .map(|pad| pad as i64)
        .collect();
    let extra = list("output_padding", 0)?;
    let geometry = ConvTranspose {
        stride: list("stride", 1)?,
        dilation: list("dilation", 1)?,
        crop_after: crop_before
            .iter()
            .zip(extra)
            .map(|(pad, extra)| pad - extra as i64)
            .collect(),
        crop_before,
        groups: call.count("groups")?.unwrap_or(1),
    };
    batched(call, axes, |call, x| {
        call.compose(|graph| graph.conv_transpose(x, weight, bias, &geometry))
    })
}

fn linear(call: &mut Call<'_, '_>) -> Result<Made> {
    let mut inputs = vec![call.input()?, call.tensor("weight")?];
    inputs.extend(call.optional_tensor("bias")?);
    call.emit(Op::Linear, &inputs).map(Made::Value)
}

pub(super) fn batch_norm(call: &mut Call<'_, '_>) -> Result<Made> {
    if call.argument("running_mean").is_none() {
        return super::normalization::of_one_sample(call);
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

fn dropout(call: &Call<'_, '_>) -> Result<()> {
    if call.flag("train")?.unwrap_or(true) && call.float("p").required()? > 0.0 {
        return Err(training_mode("an active dropout", call.place.module));
    }
    Ok(())
}
