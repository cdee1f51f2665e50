//! Convolution.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "conv",
            "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding convolution _convolution _convolution.deprecated _convolution_mode",
            convolution,
        ),
        (
            "conv depth_to_space",
            "conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
            transposed,
        ),
    ];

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
            call.compose(|graph| graph.conv(conv, &[&[input, weight], bias.as_slice()].concat()))
        })
    }

    fn transposed(call: &mut Call<'_, '_>) -> Result<Made> {
        let (weight, bias) = (call.tensor("weight")?, call.optional_tensor("bias")?);
        let axes = call.shape(weight).len().saturating_sub(2);
        let list = |name, default| {
            Ok::<_, Error>(call.per_axis(name, axes)?.unwrap_or(vec![default; axes]))
        };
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
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Conv", "conv", conv),
        ("ConvTranspose", "conv depth_to_space", conv_transpose),
        ("CausalConvWithState", "concat conv", |c| {
            let (dilation, has_silu) = (
                size(c.int("dilation", 1)?, "dilation")?,
                c.choice(
                    "activation",
                    &[("none", false), ("silu", true), ("swish", true)],
                )?,
            );
            let (bias, past) = (c.optional(2), c.optional(3));
            c.gives_all([c.input(0)?, c.input(1)?], &|[x, weight]| {
                let ([batch, channels, length], reach) =
                    (x.dims()?, weight.len(2)?.plus(-1)?.mul(&dilation.into())?);
                let all = Term::concat(
                    &[
                        x.maybe(past)
                            .unwrap_or(x.like(0))
                            .expand(dims![batch, channels, reach]),
                        x,
                    ],
                    2,
                )?;
                let conv = Conv {
                    dilation: vec![dilation],
                    groups: channels.size().unwrap_or(0),
                    ..Conv::uniform(1, 1, 0)
                };
                let y = all.op(
                    Op::Conv(conv),
                    &[&[weight], x.maybe(bias).as_slice()].concat(),
                );
                Ok(vec![
                    if has_silu { y.map(Unary::Silu) } else { y },
                    all.slice(2, &length, length.add(&reach)?),
                ])
            })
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

    fn setting(
        call: &mut Call<'_, '_>,
        name: &str,
        count: usize,
        default: i64,
    ) -> Result<Vec<usize>> {
        let list = call.ints(name)?.unwrap_or_else(|| vec![default; count]);
        let valid = default.min(1)..=LARGEST_SETTING;
        if list.len() != count || !list.iter().all(|n| valid.contains(n)) {
            return refuse(format!("{name} = {list:?} is not valid here"));
        }
        list.into_iter().map(|number| size(number, name)).collect()
    }

    /// The windows over `x`, with the padding that is stated.
    pub fn window(call: &mut Call<'_, '_>, x: ValueId, weight: Option<ValueId>) -> Result<Pool> {
        let axes = call.rank(x).saturating_sub(2);
        if !matches!(axes, 1..=3) {
            return refuse(format!(
                "it has {axes} spatial axes, and only 1 to 3 are supported"
            ));
        }
        let mut kernel = setting(call, "kernel_shape", axes, 1)?;
        if let Some(weight) = weight {
            let fits = |taps: &usize| (1..=LARGEST_SETTING as usize).contains(taps);
            kernel = match call.builder.graph.value(weight).sizes().as_deref() {
                Some([_, _, taps @ ..]) if taps.len() == axes && taps.iter().all(fits) => {
                    taps.to_vec()
                }
                _ => return refuse(format!("the weight {:?} does not fit", call.shape(weight))),
            };
        }
        stated_window(call, kernel, axes)
    }

    pub fn stated_window(call: &mut Call<'_, '_>, kernel: Vec<usize>, axes: usize) -> Result<Pool> {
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
    pub fn padded_window(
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
                None if fill.is_some() => total.greater(&Dim::number(0))?,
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
    pub fn conv_op(call: &mut Call<'_, '_>, x: ValueId, weight: ValueId) -> Result<(ValueId, Op)> {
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

    pub fn conv(call: &mut Call<'_, '_>) -> Made {
        let weight = call.input(1)?;
        let (x, op) = conv_op(call, call.input(0)?, weight)?;
        let inputs: Vec<_> = [x, weight].into_iter().chain(call.optional(2)).collect();
        match op {
            Op::Conv(conv) => one(call.compose().conv(conv, &inputs)),
            op => one(call.emit(op, &inputs)),
        }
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

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { node, op, all, .. } = at;
        Ok(Some(match op {
            Op::Conv(conv) => {
                let kernel = w.shape(node.inputs[1])[2..].iter().filter_map(Dim::size);
                w.node("Conv", all, conv_attributes(conv, &Vec::from_iter(kernel)))
            }
            _ => return Ok(None),
        }))
    }

    pub fn conv_attributes(conv: &Conv, kernel: &[usize]) -> Vec<Attribute> {
        vec![
            ints("kernel_shape", kernel),
            ints("strides", &conv.stride),
            ints("dilations", &conv.dilation),
            ints("pads", &[&conv.pad_before[..], &conv.pad_after].concat()),
            int("group", conv.groups),
        ]
    }
}
