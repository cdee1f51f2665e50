//! Quantization as PyTorch's other recipes leave it: the fake quantization of training, torchao's tensors, and the
//! integer products of PT2E's reference representation.

use qgraph::{Scaling, Spread};

use crate::pt2::translation::*;

pub const ATEN_TABLE: Table = &[
    (
        "quantize dequantize",
        "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams fake_quantize_per_channel_affine",
        |call| fake(call, "scale", "zero_point").map(first),
    ),
    (
        "quantize dequantize",
        "fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask",
        |call| fake(call, "scale", "zero_point").map(Made::Values),
    ),
    (
        "quantize dequantize",
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
        |call| {
            match is_on(call, "fake_quant_enabled")? {
                true => fake(call, "scale", "zero_point"),
                false => unrounded(call),
            }
            .map(Made::Values)
        },
    ),
    (
        "quantize dequantize",
        "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine",
        learnable,
    ),
    (
        "quantize dequantize",
        "fused_moving_avg_obs_fake_quant",
        |call| observed(call).map(first),
    ),
    (
        "quantize dequantize",
        "_fused_moving_avg_obs_fq_helper",
        |call| observed(call).map(Made::Values),
    ),
    (
        "quantize dequantize",
        "_fused_moving_avg_obs_fq_helper_functional",
        |call| {
            let mut results = observed(call)?;
            for state in ["running_min", "running_max", "scale", "zero_point"] {
                results.push(call.tensor(state)?);
            }
            Ok(Made::Values(results))
        },
    ),
    ("linear", "_int_mm", |call| {
        let (a, b) = (call.input()?, call.tensor("mat2")?);
        call.compose(|graph| graph.integer_product(Op::MatMul, a, b))
            .map(Made::Value)
    }),
    ("linear", "_weight_int8pack_mm", |call| {
        let (x, codes, scale) = (call.input()?, call.tensor("mat2")?, call.tensor("scales")?);
        let scaling = scaling(scale, None, Spread::Axis(0));
        let weight = call.compose(|graph| graph.dequantize(codes, &scaling))?;
        call.emit(Op::Linear, &[x, weight]).map(Made::Value)
    }),
];

pub const TORCHAO_TABLE: Table = &[
    ("dynamic_quantize", "choose_qparams_affine", choose_affine),
    ("quantize", "quantize_affine", |call| {
        let (x, scaling, dtype) = (call.input()?, in_blocks(call)?, call.result_dtype()?);
        let (qmin, qmax) = limits(call, "output_dtype")?;
        call.compose(|graph| graph.quantize(x, &scaling, dtype, qmin..=qmax))
            .map(Made::Value)
    }),
    ("dequantize", "dequantize_affine", |call| {
        let (codes, scaling) = (call.input()?, in_blocks(call)?);
        call.compose(|graph| graph.dequantize(codes, &scaling))
            .map(Made::Value)
    }),
];

pub const EXPORT_TABLE: Table = &[("", "access_subclass_inner_tensor", |call| {
    let attribute = Ok(call.text("attr")).required()?;
    let outer = match call.binding(call.first()) {
        Some(Binding::Subclass(name)) => Some(name.as_str()),
        _ => call.memory.weight_name(call.input_slot()?),
    };
    let outer = outer
        .ok_or_else(|| Error::unsupported("of a tensor that is no weight; give plain tensors"))?;
    let name = format!("{outer}.{attribute}");
    Ok(match call.memory.inner_weight(&name)? {
        Some(value) => Made::Value(value),
        None => Made::Bindings(vec![Binding::Subclass(name)]),
    })
})];

fn first(results: Vec<ValueId>) -> Made {
    Made::Value(results[0])
}

pub fn scaling(scale: ValueId, zero_point: Option<ValueId>, spread: Spread) -> Scaling {
    Scaling {
        scale,
        zero_point,
        spread,
        rounding: Rounding::PyTorch,
    }
}

/// The arguments `scale` and `zero_point`, which are tensors or numbers.
pub fn given(
    call: &mut Call<'_, '_>,
    [scale, zero_point]: [&str; 2],
    spread: Spread,
) -> Result<Scaling> {
    let zero_point = call
        .argument(zero_point)
        .map(|_| call.operand_as(zero_point, DType::F32));
    Ok(scaling(
        call.operand_as(scale, DType::F32)?,
        zero_point.transpose()?,
        spread,
    ))
}

/// The lowest and highest code, which are those of the type in `dtype` unless they are given.
pub fn limits(call: &mut Call<'_, '_>, dtype: &str) -> Result<(i32, i32)> {
    let mut limit = |name, end: usize| match call.numbers(name)?.as_deref() {
        Some(&[number]) => quantized::code(number),
        Some(_) => Err(Error::unsupported(format!("`{name}` must be one number"))),
        None => Ok(quantized::code_range(call.element(dtype)?)?[end]),
    };
    match (limit("quant_min", 0)?, limit("quant_max", 1)?) {
        (qmin, qmax) if qmin <= qmax => Ok((qmin, qmax)),
        (qmin, qmax) => Err(Error::unsupported(format!(
            "with the codes {qmin} to {qmax}"
        ))),
    }
}

fn along_axis(call: &mut Call<'_, '_>) -> Result<Spread> {
    let rank = call.input_shape()?.len();
    Ok(call
        .axis("axis", rank)?
        .map_or(Spread::Broadcast, Spread::Axis))
}

/// The rounded input, and where it lay within the grid.
pub fn fake(call: &mut Call<'_, '_>, scale: &str, zero_point: &str) -> Result<Vec<ValueId>> {
    let spread = along_axis(call)?;
    let is_fractional =
        matches!(spread, Spread::Axis(_)) && call.dtype_of(zero_point)? == DType::F32;
    let scaling = given(call, [scale, zero_point], spread)?;
    if !is_fractional {
        return round(call, &scaling);
    }
    // Such a zero point is added before the rounding.
    let (x, (qmin, qmax)) = (call.input()?, limits(call, "dtype")?);
    let unlimited = call.compose(|graph| {
        let steps = graph.steps(x, &scaling)?;
        let codes = graph.with_zero_point(Binary::Add, steps, &scaling)?;
        graph.node(Op::Unary(Unary::Round), &[codes])
    })?;
    let [codes, inside] = limited(call, unlimited, (qmin, qmax))?;
    Ok(vec![
        call.compose(|graph| graph.dequantize(codes, &scaling))?,
        inside,
    ])
}

fn limited(
    call: &mut Call<'_, '_>,
    unlimited: ValueId,
    (qmin, qmax): (i32, i32),
) -> Result<[ValueId; 2]> {
    let codes = call.emit(
        Op::Clamp(Clamp {
            min: qmin as f32,
            max: qmax as f32,
        }),
        &[unlimited],
    )?;
    Ok([
        codes,
        call.emit(Op::Compare(Compare::Equal), &[codes, unlimited])?,
    ])
}

fn round(call: &mut Call<'_, '_>, scaling: &Scaling) -> Result<Vec<ValueId>> {
    let (x, (qmin, qmax)) = (call.input()?, limits(call, "dtype")?);
    let dtype = match (qmin, qmax) {
        (0.., ..=255) => DType::U8,
        (-128.., ..=127) => DType::I8,
        _ => DType::I32,
    };
    let real = call.compose(|graph| {
        let codes = graph.quantize(x, scaling, dtype, qmin..=qmax)?;
        graph.dequantize(codes, scaling)
    })?;
    let unlimited = call.compose(|graph| graph.unlimited_codes(x, scaling))?;
    Ok(vec![real, limited(call, unlimited, (qmin, qmax))?[1]])
}

fn unrounded(call: &mut Call<'_, '_>) -> Result<Vec<ValueId>> {
    let (inside, shape) = (call.constant(Tensor::scalar(true)), call.input_shape()?);
    Ok(vec![call.input()?, call.expand(inside, shape)?])
}

/// Training moves its zero point freely, so that is brought to a code first.
fn learnable(call: &mut Call<'_, '_>) -> Result<Made> {
    let (spread, limits) = (along_axis(call)?, limits(call, "dtype")?);
    let (scale, zero_point) = (
        call.tensor("scale")?,
        call.operand_as("zero_point", DType::F32)?,
    );
    let zero_point = call.emit(Op::Unary(Unary::Round), &[zero_point])?;
    let [zero_point, _] = limited(call, zero_point, limits)?;
    round(call, &scaling(scale, Some(zero_point), spread)).map(first)
}

fn is_on(call: &mut Call<'_, '_>, flag: &str) -> Result<bool> {
    Ok(call
        .numbers(flag)
        .required()?
        .iter()
        .any(|&number| number != 0.0))
}

/// PyTorch takes the grid from the observed range in each call, so the stored one may be stale.
fn observed(call: &mut Call<'_, '_>) -> Result<Vec<ValueId>> {
    if is_on(call, "observer_on")? {
        return Err(Error::wrong_format(
            "the model still has its observers; call `convert_pt2e` on it before exporting, or freeze them with \
             `model.apply(torch.ao.quantization.disable_observer)`",
        ));
    }
    if !is_on(call, "fake_quant_on")? {
        return unrounded(call);
    }
    let (lows, highs) = (
        call.numbers("running_min").required()?,
        call.numbers("running_max").required()?,
    );
    if lows.is_empty()
        || lows.len() != highs.len()
        || lows.iter().chain(&highs).any(|end| !end.is_finite())
    {
        return Err(Error::unsupported(
            "its observer has seen no data; calibrate or train the model first",
        ));
    }
    let (limits, is_symmetric) = (
        limits(call, "dtype")?,
        call.flag("symmetric_quant")? == Some(true),
    );
    let grids = lows
        .iter()
        .zip(highs)
        .map(|(&low, high)| observers_grid([low, high], limits, is_symmetric));
    let (scales, zero_points): (Vec<f32>, Vec<i32>) = grids.unzip();
    let scale = call.constant(Tensor::new([lows.len()], scales)?);
    let zero_point = call.constant(Tensor::new([lows.len()], zero_points)?);
    let rank = call.input_shape()?.len();
    let spread = match call.flag("per_row_fake_quant")? {
        Some(true) => Spread::Axis(call.axis("ch_axis", rank).required()?),
        _ => Spread::Broadcast,
    };
    round(call, &scaling(scale, Some(zero_point), spread))
}

fn observers_grid(
    [mut low, mut high]: [f64; 2],
    (qmin, qmax): (i32, i32),
    is_symmetric: bool,
) -> (f32, i32) {
    const SMALLEST_SCALE: f32 = 6.1e-5;
    let (qmin, qmax, is_centred) = (
        f64::from(qmin),
        f64::from(qmax),
        is_symmetric && low < 0.0 && high > 0.0,
    );
    if is_centred {
        let above = ((qmax - qmin) / 2.0).floor();
        let step = f64::from((low / -(above + 1.0)).max(high / above) as f32);
        [low, high] = [-(above + 1.0), above].map(|steps| f64::from((step * steps) as f32));
    }
    let (low, high) = (low.min(0.0), high.max(0.0));
    let scale = Some(((high - low) / (qmax - qmin)) as f32)
        .filter(|scale| scale.recip().is_finite())
        .unwrap_or(0.1);
    let zero_point = match is_centred {
        true => (qmin + qmax) / 2.0,
        false => (qmin - low / f64::from(scale)).clamp(qmin, qmax),
    };
    (
        scale.max(SMALLEST_SCALE),
        zero_point.round_ties_even() as i32,
    )
}

fn in_blocks(call: &mut Call<'_, '_>) -> Result<Scaling> {
    given(
        call,
        ["scale", "zero_point"],
        Spread::Blocks(call.sizes("block_size").required()?),
    )
}

fn choose_affine(call: &mut Call<'_, '_>) -> Result<Made> {
    let (x, block, (qmin, qmax)) = (
        call.input()?,
        call.sizes("block_size").required()?,
        limits(call, "target_dtype")?,
    );
    let epsilon = (call.float("eps")?.unwrap_or(0.0) as f32).max(f32::MIN_POSITIVE);
    let middle = (i64::from(qmin) + i64::from(qmax) + 1) / 2;
    let codes = Codes {
        dtype: if middle == 128 { DType::U8 } else { DType::I8 },
        qmin,
        qmax,
        epsilon,
    };
    let (rule, offset) = match Ok(call.text("mapping_type")).required()? {
        "ASYMMETRIC" => (RangeRule::Affine(codes), 0),
        "SYMMETRIC" => (
            RangeRule::Symmetric(codes),
            if middle == 128 { 0 } else { middle },
        ),
        other => {
            return Err(Error::unsupported(format!(
                "with the mapping {} at run time; use SYMMETRIC or ASYMMETRIC",
                printable(other)
            )));
        }
    };
    // An axis with several blocks of several elements becomes two.
    let (mut split, mut axes, mut counts, mut kept) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (length, block) in call.shape(x).into_iter().zip(block) {
        let count = length
            .exact_div(&block)
            .ok_or_else(|| Error::unsupported("where the blocks do not divide the shape"))?;
        if block.size() == Some(1) || count.size() != Some(1) {
            split.push(count.clone());
            kept.push(count.clone());
        }
        if block.size() != Some(1) {
            axes.push(split.len());
            split.push(block);
        }
        counts.push(count);
    }
    // An axis of length 1 may count as either, and a kernel knows a whole tensor only by all its axes.
    if counts.iter().all(|count| count.size() == Some(1)) && axes.len() > 1 {
        axes = Vec::from_iter(0..split.len());
    }
    let x = call.reshape(x, split)?;
    let [scale, mut zero_point] = dynamic::choose_grid(call, x, &axes, rule)?;
    if offset != 0 {
        let offset = call.scalar(offset as f64);
        zero_point = call.binary(Binary::Add, zero_point, offset)?;
    }
    dynamic::results(
        call,
        [scale, zero_point],
        if call.flag("keepdim")? == Some(true) {
            counts
        } else {
            kept
        },
    )
}

/// `out_dtype(operator, dtype, ..)`, which runs an operator in a wider type and converts its result.
pub fn out_dtype(call: &mut Call<'_, '_>) -> Result<ValueId> {
    let arguments = Vec::from_iter(call.node.inputs.iter().map(|input| &input.arg));
    let [
        Argument::Operator(operator),
        Argument::ScalarType(dtype),
        a,
        b,
        rest @ ..,
    ] = &arguments[..]
    else {
        return Err(Error::damaged("its operator, type or operands are missing"));
    };
    let mut operand = |argument: &Argument| match argument {
        Argument::Tensor(tensor) => call.memory.read(call.place, call.scope.slot(&tensor.name)?),
        &Argument::Int(number) => Ok(call.constant(Tensor::scalar(number))),
        Argument::Float(number) => Ok(call.scalar(Ok(number.value()).required()?)),
        _ => Err(Error::unsupported(
            "an operand is neither a tensor nor a fixed number",
        )),
    };
    let (a, b, dtype) = (operand(a)?, operand(b)?, dtype.element()?.dtype());
    let has_floats = [call.dtype(a), call.dtype(b), dtype].contains(&DType::F32);
    let counts = |list: &[i64]| match *list {
        [both] | [both, _] => [both, list[list.len() - 1]]
            .iter()
            .map(|&n| usize::try_from(n).ok())
            .collect(),
        _ => None,
    };
    let op = match (operator.trim_start_matches("torch.ops.aten."), rest) {
        ("mul.Tensor" | "mul.Scalar", []) => Some(Op::Binary(Binary::Mul)),
        ("div.Tensor" | "div.Scalar", []) => Some(Op::Binary(Binary::Div)),
        ("mm.default", []) => Some(Op::MatMul),
        ("linear.default", [] | [Argument::None(_)]) => Some(Op::Linear),
        (
            "convolution.default",
            [
                Argument::None(_),
                Argument::Ints(stride),
                Argument::Ints(padding),
                Argument::Ints(dilation),
                Argument::Bool(false),
                _,
                Argument::Int(groups),
            ],
        ) => (|| {
            let (stride, dilation, groups) = (
                counts(stride)?,
                counts(dilation)?,
                usize::try_from(*groups).ok()?,
            );
            Some(Op::Conv(Conv {
                stride,
                dilation,
                pad_before: counts(padding)?,
                pad_after: counts(padding)?,
                groups,
            }))
        })(),
        _ => None,
    };
    let op =
        op.ok_or_else(|| Error::unsupported(format!("of this call to {}", printable(operator))))?;
    let result = match op {
        Op::Binary(Binary::Mul) if !has_floats => {
            let operands = [call.cast(a, dtype)?, call.cast(b, dtype)?];
            call.emit(op, &operands)?
        }
        _ if has_floats || op == Op::Binary(Binary::Div) => {
            let operands = [call.cast(a, DType::F32)?, call.cast(b, DType::F32)?];
            call.emit(op, &operands)?
        }
        _ => call.compose(|graph| graph.integer_product(op, a, b))?,
    };
    call.cast(result, dtype)
}
