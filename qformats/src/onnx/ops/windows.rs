//! Convolution and pooling.

use qgraph::{
    Conv, ConvTranspose, DType, Dim, Op, PadMode, Pool, Quantization, Reduction, ValueId,
};

use super::{Made, Table, apply, one};
use crate::Result;
use crate::onnx::call::{Call, refuse, size};

pub(super) const TABLE: Table = &[
    ("Conv", "conv", conv),
    ("ConvTranspose", "conv depth_to_space", conv_transpose),
    ("MaxPool", "max_pool", max_pool),
    ("AveragePool", "avg_pool", average_pool),
    ("GlobalAveragePool", "adaptive_avg_pool", global_average),
    ("GlobalMaxPool", "reduce_max", |c| {
        let op = Op::Reduce {
            reduction: Reduction::Max,
            axes: (2..c.rank(c.input(0)?)).collect(),
            keep_dims: true,
        };
        apply(c, op)
    }),
];

/// Keeps the arithmetic on a window's settings within an i64.
const LARGEST_SETTING: i64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Stated,
    Valid,
    /// Keep the size; an odd element of padding goes behind.
    Upper,
    Lower,
}

fn auto_pad(call: &mut Call<'_, '_>) -> Result<AutoPad> {
    let choices = [
        ("NOTSET", AutoPad::Stated),
        ("", AutoPad::Stated),
        ("VALID", AutoPad::Valid),
        ("SAME_UPPER", AutoPad::Upper),
        ("SAME_LOWER", AutoPad::Lower),
    ];
    call.choice("auto_pad", &choices)
}

fn setting(call: &mut Call<'_, '_>, name: &str, count: usize, default: i64) -> Result<Vec<usize>> {
    let list = call.ints(name)?.unwrap_or_else(|| vec![default; count]);
    let valid = default.min(1)..=LARGEST_SETTING;
    if list.len() != count || !list.iter().all(|n| valid.contains(n)) {
        return refuse(format!("{name} = {list:?} is not valid here"));
    }
    list.into_iter().map(|number| size(number, name)).collect()
}

/// The windows over `x`, with the padding that is stated.
fn window(call: &mut Call<'_, '_>, x: ValueId, weight: Option<ValueId>) -> Result<Pool> {
    let axes = call.rank(x).saturating_sub(2);
    if !matches!(axes, 1 | 2) {
        return refuse(format!(
            "it has {axes} spatial axes, and only 1 or 2 are supported"
        ));
    }
    let mut kernel = setting(call, "kernel_shape", axes, 1)?;
    if let Some(weight) = weight {
        let fits = |taps: &usize| (1..=LARGEST_SETTING as usize).contains(taps);
        kernel = match call.builder.graph.value(weight).sizes().as_deref() {
            Some([_, _, taps @ ..]) if taps.len() == axes && taps.iter().all(fits) => taps.to_vec(),
            _ => return refuse(format!("the weight {:?} does not fit", call.shape(weight))),
        };
    }
    let mut pad_before = setting(call, "pads", 2 * axes, 0)?;
    Ok(Pool {
        kernel,
        stride: setting(call, "strides", axes, 1)?,
        dilation: setting(call, "dilations", axes, 1)?,
        pad_after: pad_before.split_off(axes),
        pad_before,
        ceil_mode: call.flag("ceil_mode", false)?,
    })
}

fn extent(window: &Pool, axis: usize) -> i64 {
    (window.kernel[axis] as i64 - 1) * window.dilation[axis] as i64 + 1
}

/// As [`window`], with `auto_pad` resolved. Padding that varies with the image's size cannot be an
/// attribute, so `x` is padded with `fill` instead.
fn padded_window(
    call: &mut Call<'_, '_>,
    x: ValueId,
    weight: Option<ValueId>,
    fill: Option<f32>,
) -> Result<(ValueId, Pool)> {
    let (mut window, mode) = (window(call, x, weight)?, auto_pad(call)?);
    window.ceil_mode &= mode == AutoPad::Stated;
    if matches!(mode, AutoPad::Stated | AutoPad::Valid) {
        return Ok((x, window));
    }
    let none = [Dim::number(0), Dim::number(0)];
    let mut varying = vec![none.clone(); call.rank(x)];
    for (axis, length) in call.shape(x)[2..].iter().enumerate() {
        let (stride, extent) = (window.stride[axis] as i64, extent(&window, axis));
        let last_start = length
            .plus(-1)?
            .floor_div(stride)?
            .mul(&Dim::number(stride))?;
        let total = last_start.plus(extent)?.sub(length)?;
        let total = match total.as_number() {
            Some(total) => Dim::number(total.max(0)),
            None if extent == 1 => Dim::number(0),
            None if extent >= stride && fill.is_some() => total,
            None => return refuse("`auto_pad` needs a fixed image size here"),
        };
        let before = total.plus((mode == AutoPad::Lower).into())?.floor_div(2)?;
        let after = total.sub(&before)?;
        match (before.size(), after.size()) {
            (Some(before), Some(after)) => {
                (window.pad_before[axis], window.pad_after[axis]) = (before, after);
            }
            _ => varying[2 + axis] = [before, after],
        }
    }
    match fill.filter(|_| varying.iter().any(|amounts| *amounts != none)) {
        Some(fill) => Ok((
            call.compose().pad(x, &varying, PadMode::Constant(fill))?,
            window,
        )),
        None => Ok((x, window)),
    }
}

/// The convolution that the attributes describe, and its input.
pub(super) fn conv_op(
    call: &mut Call<'_, '_>,
    x: ValueId,
    weight: ValueId,
) -> Result<(ValueId, Op)> {
    let (x, window) = padded_window(call, x, Some(weight), Some(0.0))?;
    let conv = Conv {
        stride: window.stride,
        dilation: window.dilation,
        pad_before: window.pad_before,
        pad_after: window.pad_after,
        groups: size(call.int("group", 1)?, "number of groups")?,
    };
    Ok((x, Op::Conv(conv)))
}

pub(super) fn conv(call: &mut Call<'_, '_>) -> Made {
    let weight = call.input(1)?;
    let (x, op) = conv_op(call, call.input(0)?, weight)?;
    let inputs: Vec<_> = [x, weight].into_iter().chain(call.optional(2)).collect();
    one(call.emit(op, &inputs))
}

fn conv_transpose(call: &mut Call<'_, '_>) -> Made {
    let (x, weight, bias) = (call.input(0)?, call.input(1)?, call.optional(2));
    let (window, mode) = (window(call, x, Some(weight))?, auto_pad(call)?);
    let axes = window.kernel.len();
    let extra = setting(call, "output_padding", axes, 0)?;
    let wanted = call.ints("output_shape")?.unwrap_or_default();
    let wanted = &wanted[wanted.len().saturating_sub(axes)..];
    let (mut crop_before, mut crop_after) = (Vec::new(), Vec::new());
    for (axis, length) in call.shape(x)[2..].iter().enumerate() {
        let (stride, extra) = (window.stride[axis] as i64, extra[axis] as i64);
        let overhang = extent(&window, axis) + extra - stride;
        let total = match (wanted.get(axis), mode) {
            (Some(&wanted), _) => {
                let full = length.mul(&Dim::number(stride))?.plus(overhang)?;
                match full.sub(&Dim::number(wanted))?.as_number() {
                    Some(total) if total.unsigned_abs() < 1 << 40 => Some(total),
                    _ => return refuse("`output_shape` does not fit the image"),
                }
            }
            (None, AutoPad::Upper | AutoPad::Lower) => Some(overhang),
            (None, AutoPad::Stated | AutoPad::Valid) => None,
        };
        let (before, after) = match total {
            Some(total) => {
                let before = (total + i64::from(mode != AutoPad::Upper)).max(0) / 2;
                (before, total - before)
            }
            None => (
                window.pad_before[axis] as i64,
                window.pad_after[axis] as i64,
            ),
        };
        crop_before.push(before);
        crop_after.push(after - extra);
    }
    let geometry = ConvTranspose {
        stride: window.stride,
        dilation: window.dilation,
        crop_before,
        crop_after,
        groups: size(call.int("group", 1)?, "number of groups")?,
    };
    one(call.compose().conv_transpose(x, weight, bias, &geometry))
}

fn max_pool(call: &mut Call<'_, '_>) -> Made {
    // It concerns the indices, which are not given.
    call.ignore("storage_order");
    let mut x = call.input(0)?;
    let dtype = call.dtype(x);
    let codes = matches!(dtype, DType::I8 | DType::U8);
    let unit = Quantization::per_tensor(dtype, 1.0, 0);
    if codes {
        x = call.emit(Op::Dequantize(unit.clone()), &[x])?;
    }
    let (x, pool) = padded_window(call, x, None, Some(f32::NEG_INFINITY))?;
    let largest = call.emit(Op::MaxPool(pool), &[x])?;
    if codes {
        return one(call.emit(Op::Quantize(unit), &[largest]));
    }
    Ok(vec![largest])
}

pub(super) fn average_pool(call: &mut Call<'_, '_>) -> Made {
    let count_include_pad = call.flag("count_include_pad", false)?;
    let (x, pool) = padded_window(call, call.input(0)?, None, count_include_pad.then_some(0.0))?;
    let op = Op::AvgPool {
        pool,
        count_include_pad,
    };
    one(call.emit(op, &[x]))
}

pub(super) fn global_average(call: &mut Call<'_, '_>) -> Made {
    let op = match call.rank(call.input(0)?) {
        rank @ (3 | 4) => Op::AdaptiveAvgPool {
            size: vec![1; rank - 2],
        },
        rank => Op::Mean {
            axes: (2..rank).collect(),
            keep_dims: true,
        },
    };
    apply(call, op)
}
