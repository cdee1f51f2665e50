//! Quantization with constant scales.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "",
            "fused_moving_avg_obs_fake_quant _fused_moving_avg_obs_fq_helper _fused_moving_avg_obs_fq_helper_functional",
            |_| {
                Err(Error::wrong_format(
                    "the model still has its observers; call `convert_pt2e` on it before exporting",
                ))
            },
        ),
        (
            "quantize",
            "quantize_per_tensor quantize_per_tensor.tensor quantize_per_tensor.tensor2",
            |call| per_tensor(call, Direction::ToCodes),
        ),
        (
            "dequantize",
            "dequantize_per_tensor dequantize_per_tensor.tensor dequantize_per_tensor.tensor2",
            |call| per_tensor(call, Direction::ToFloats),
        ),
        ("quantize", "quantize_per_channel", |call| {
            per_channel(call, Direction::ToCodes)
        }),
        ("dequantize", "dequantize_per_channel", |call| {
            per_channel(call, Direction::ToFloats)
        }),
        (
            "quantize",
            "quantize_per_token quantize_per_channel_group",
            |call| per_run(call, Direction::ToCodes),
        ),
        (
            "dequantize",
            "dequantize_per_token dequantize_per_channel_group",
            |call| per_run(call, Direction::ToFloats),
        ),
    ];

    #[derive(Clone, Copy, PartialEq)]
    pub enum Direction {
        ToCodes,
        ToFloats,
    }

    impl Direction {
        fn on(self, grid: Quantization) -> Op {
            match self {
                Self::ToCodes => Op::Quantize(grid),
                Self::ToFloats => Op::Dequantize(grid),
            }
        }
    }

    fn per_tensor(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
        if let Some(made) =
            dynamic::convert(call, ["scale", "zero_point"], Scope::Tensor, direction)?
        {
            return Ok(made);
        }
        let grid = grid(call, "scale", "zero_point", None)?;
        apply(call, direction.on(grid))
    }

    fn per_channel(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
        let rank = call.input_shape()?.len();
        let axis = call.axis("axis", rank).required()?;
        let grid = grid(call, "scales", "zero_points", Some(axis))?;
        apply(call, direction.on(grid))
    }

    /// One scale for each run of consecutive elements: a token, or a group of weights.
    fn per_run(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
        if call.argument("group_size").is_none()
            && let Some(made) =
                dynamic::convert(call, ["scales", "zero_points"], Scope::Row, direction)?
        {
            return Ok(made);
        }
        let grid = grid(call, "scales", "zero_points", Some(0))?;
        let input = call.input()?;
        let (shape, runs) = (call.shape(input), Dim::from(grid.scales.len()));
        let length = Dim::product(&shape)?
            .exact_div(&runs)
            .filter(|length| length.size().is_some());
        let length = length.ok_or_else(|| {
            Error::unsupported("where the scales do not divide a fixed shape evenly")
        })?;
        let rows = call.reshape(input, vec![runs, length])?;
        let result = call.emit(direction.on(grid), &[rows])?;
        call.reshape(result, shape).map(Made::Value)
    }

    fn grid(
        call: &mut Call<'_, '_>,
        scales: &str,
        zero_points: &str,
        axis: Option<usize>,
    ) -> Result<Quantization> {
        let dtype = match call.element("dtype")? {
            Element::I8 => DType::I8,
            Element::U8 => DType::U8,
            Element::I32 => DType::I32,
            other => {
                return Err(Error::unsupported(format!(
                    "with {} codes; use int8 or uint8",
                    other.name()
                )));
            }
        };
        let scales = call.numbers(scales).required()?;
        let zero_points = match call.numbers(zero_points)? {
            Some(numbers) => numbers.into_iter().map(code).collect::<Result<_>>()?,
            None => vec![0; scales.len()],
        };
        let mut limit = |name| match call.numbers(name).required()?[..] {
            [number] => code(number),
            _ => Err(Error::unsupported(format!("`{name}` must be one number"))),
        };
        Ok(Quantization {
            scales,
            zero_points,
            axis,
            qmin: limit("quant_min")?,
            qmax: limit("quant_max")?,
            dtype,
            rounding: Rounding::PyTorch,
        })
    }

    fn code(number: f64) -> Result<i32> {
        let code = number as i32;
        if f64::from(code) == number {
            Ok(code)
        } else {
            Err(Error::unsupported(format!(
                "{number} is not an integer code"
            )))
        }
    }
}

/// Quantization on stated grids. Each `QLinear` operator becomes its definition: dequantize, the
/// float operator, quantize.
#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("QuantizeLinear", "quantize", quantize_linear),
        ("DequantizeLinear", "dequantize", dequantize_linear),
        ("com.microsoft.QuantizeLinear", "quantize", quantize_linear),
        (
            "com.microsoft.DequantizeLinear",
            "dequantize",
            dequantize_linear,
        ),
        ("QLinearConv", "conv", |c| {
            let operands = weighted(c, 0, 8)?;
            between(c, operands, 6, convolution::conv)
        }),
        ("QLinearMatMul", "matmul linear", |c| {
            let operands = vec![dequantize(c, 0, -2)?, dequantize(c, 3, -1)?];
            between(c, operands, 6, |c| {
                one(products::matmul(c, c.input(0)?, c.input(1)?))
            })
        }),
        ("com.microsoft.QGemm", "linear", gemm),
        ("com.microsoft.QLinearAdd", "add", |c| {
            binary(c, Binary::Add)
        }),
        ("com.microsoft.QLinearMul", "mul", |c| {
            binary(c, Binary::Mul)
        }),
        ("com.microsoft.QLinearSigmoid", "sigmoid", |c| {
            unary(c, |c| apply(c, Op::Unary(Unary::Sigmoid)))
        }),
        ("com.microsoft.QLinearLeakyRelu", "leaky_relu", |c| {
            unary(c, unary::leaky_relu)
        }),
        ("com.microsoft.QLinearSoftmax", "softmax", |c| {
            c.opset = c.int("opset", c.opset)?;
            unary(c, |c| normalization::softmax(c, false))
        }),
        ("com.microsoft.QLinearAveragePool", "avg_pool", |c| {
            c.require("channels_last", 0)?;
            unary(c, pooling::average_pool)
        }),
        (
            "com.microsoft.QLinearGlobalAveragePool",
            "adaptive_avg_pool",
            |c| {
                c.require("channels_last", 0)?;
                unary(c, pooling::global_average)
            },
        ),
        ("com.microsoft.QLinearConcat", "concat", |c| {
            let operands = (2..c.inputs.len())
                .step_by(3)
                .map(|at| dequantize(c, at, 1));
            let operands = operands.collect::<Result<_>>()?;
            between(c, operands, 0, joins::concat)
        }),
    ];

    /// The grid of `x` with these scales and the zero points in an input. Several lie along `axis`.
    pub fn grid(
        call: &mut Call<'_, '_>,
        x: ValueId,
        dtype: DType,
        mut scales: Vec<f32>,
        zero_points: Option<ValueId>,
        axis: i64,
    ) -> Result<Quantization> {
        let mut points = match zero_points {
            Some(id) if call.dtype(id) != dtype => {
                return refuse(format!("its zero point is {}, not {dtype}", call.dtype(id)));
            }
            Some(id) => call
                .numbers(id, "zero point")?
                .iter()
                .map(|&n| n as i32)
                .collect(),
            None => vec![0],
        };
        if let [point] = points[..] {
            points = vec![point; scales.len()];
        } else if let [scale] = scales[..] {
            scales = vec![scale; points.len()];
        }
        let several = scales.len() != 1;
        let axis = several
            .then(|| resolve_axis(axis, call.rank(x)))
            .transpose()?;
        let scales = scales.into_iter().map(f64::from).collect();
        Ok(Quantization {
            axis,
            ..Quantization::per_channel(dtype, 0, scales, points).with_rounding(Rounding::Onnx)
        })
    }

    /// The grid whose scale is the input at `position`, and whose zero point follows it.
    fn stated_grid(
        call: &mut Call<'_, '_>,
        x: ValueId,
        dtype: DType,
        position: usize,
        axis: i64,
    ) -> Result<Quantization> {
        let scales = call.floats(call.input(position)?, "scale")?;
        grid(call, x, dtype, scales, call.optional(position + 1), axis)
    }

    /// The real values of the input at `position`, which its scale and zero point follow.
    fn dequantize(call: &mut Call<'_, '_>, position: usize, axis: i64) -> Result<ValueId> {
        let mut codes = call.input(position)?;
        let mut grid = stated_grid(call, codes, call.dtype(codes), position + 1, axis)?;
        // The exporter widens the 8-bit weights of a 16-bit layer.
        if let Some(cast) = call.builder.graph.producer(codes)
            && cast.op == (Op::Cast { to: DType::I32 })
            && call.dtype(cast.inputs[0]) == DType::I8
            && grid.zero_points.iter().all(|&point| point == 0)
        {
            (codes, grid.dtype) = (cast.inputs[0], DType::I8);
            grid = grid.with_range(i8::MIN.into(), i8::MAX.into());
        }
        call.emit(Op::Dequantize(grid), &[codes])
    }

    fn quantize_linear(call: &mut Call<'_, '_>) -> Made {
        call.ignore("saturate");
        call.require("block_size", 0)?;
        if call.int("precision", 0)? > 1 {
            return refuse("it can only divide in float32");
        }
        let dtype = match (call.int("output_dtype", 0)?, call.optional(2)) {
            (_, Some(zero_point)) => call.dtype(zero_point),
            (0, None) => DType::U8,
            (number, None) => element(number)?.dtype(),
        };
        let (x, axis) = (call.cast(call.input(0)?, DType::F32)?, call.int("axis", 1)?);
        let grid = stated_grid(call, x, dtype, 1, axis)?;
        one(call.emit(Op::Quantize(grid), &[x]))
    }

    fn dequantize_linear(call: &mut Call<'_, '_>) -> Made {
        // Every float is computed in f32.
        call.ignore("output_dtype");
        call.require("block_size", 0)?;
        let axis = call.int("axis", 1)?;
        match dynamic::undone(call) {
            Some(rounded) => Ok(vec![rounded]),
            None => one(dequantize(call, 0, axis)),
        }
    }

    /// Runs `float` on `operands`, and quantizes to the grid whose scale is at `position`.
    fn between(
        call: &mut Call<'_, '_>,
        operands: Vec<ValueId>,
        position: usize,
        float: Translate,
    ) -> Made {
        let typed = call
            .optional(position + 1)
            .map_or_else(|| call.input(0), Ok)?;
        let stated = std::mem::replace(&mut call.inputs, operands.into_iter().map(Some).collect());
        let result = float(call)?[0];
        call.inputs = stated;
        if call.optional(position).is_none() {
            return Ok(vec![result]);
        }
        let grid = stated_grid(call, result, call.dtype(typed), position, 1)?;
        one(call.emit(Op::Quantize(grid), &[result]))
    }

    fn unary(call: &mut Call<'_, '_>, float: Translate) -> Made {
        let operands = vec![dequantize(call, 0, 1)?];
        between(call, operands, 3, float)
    }

    fn binary(call: &mut Call<'_, '_>, op: Binary) -> Made {
        let (a, b) = (dequantize(call, 0, 1)?, dequantize(call, 3, 1)?);
        let result = call.binary(op, a, b)?;
        between(call, vec![result], 6, |call| one(call.input(0)))
    }

    /// The real input, weight and bias of a layer. The bias is on the grid of the products.
    fn weighted(call: &mut Call<'_, '_>, channels: i64, bias: usize) -> Result<Vec<ValueId>> {
        let mut operands = vec![dequantize(call, 0, 1)?, dequantize(call, 3, channels)?];
        if let Some(bias) = call.optional(bias) {
            let [input] = call.floats(call.input(1)?, "scale")?[..] else {
                return refuse("its input must have one scale");
            };
            let weight = call.floats(call.input(4)?, "scale")?;
            let scales = weight.iter().map(|scale| scale * input).collect();
            let grid = grid(call, bias, DType::I32, scales, None, -1)?;
            operands.push(call.emit(Op::Dequantize(grid), &[bias])?);
        }
        Ok(operands)
    }

    fn gemm(call: &mut Call<'_, '_>) -> Made {
        let by_rows = call.flag("transB", false)?;
        let operands = weighted(call, (!by_rows).into(), 6)?;
        let result = products::product(call, &operands, by_rows, 1.0, 1.0)?;
        // Unlike Gemm's, this factor covers the bias.
        let result = match call.float("alpha", 1.0)? {
            1.0 => result,
            alpha => call.with_number(Binary::Mul, result, alpha)?,
        };
        between(call, vec![result], 7, |call| one(call.input(0)))
    }
}
