//! Quantization with given scales.

pub(crate) mod aten {
    use qgraph::Spread;

    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("quantize dequantize", "fake_quant_per_channel", |call| {
            Ok(Made::Value(
                simulated::fake(call, "scales", "zero_points")?[0],
            ))
        }),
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
    enum Direction {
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

    /// The result, if the scales or zero points are computed as the model runs.
    fn on_computed_grid(
        call: &mut Call<'_, '_>,
        names: [&str; 2],
        spread: Spread,
        direction: Direction,
    ) -> Result<Option<Made>> {
        if names.iter().all(|name| call.numbers(name).is_ok()) {
            return Ok(None);
        }
        let (x, scaling, dtype) = (
            call.input()?,
            simulated::given(call, names, spread)?,
            call.result_dtype()?,
        );
        let (qmin, qmax) = simulated::limits(call, "dtype")?;
        let result = call.compose(|graph| match direction {
            Direction::ToCodes => graph.quantize(x, &scaling, dtype, qmin..=qmax),
            Direction::ToFloats => graph.dequantize(x, &scaling),
        });
        Ok(Some(Made::Value(result?)))
    }

    fn per_tensor(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
        if let Some(made) =
            on_computed_grid(call, ["scale", "zero_point"], Spread::Broadcast, direction)?
        {
            return Ok(made);
        }
        let grid = grid(call, "scale", "zero_point", None)?;
        apply(call, direction.on(grid))
    }

    fn per_channel(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
        let rank = call.input_shape()?.len();
        let axis = call.axis("axis", rank).required()?;
        if let Some(made) = on_computed_grid(
            call,
            ["scales", "zero_points"],
            Spread::Axis(axis),
            direction,
        )? {
            return Ok(made);
        }
        let grid = grid(call, "scales", "zero_points", Some(axis))?;
        apply(call, direction.on(grid))
    }

    /// One scale for each run of consecutive elements: a token, or a group of weights.
    fn per_run(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
        let mut block = call.input_shape()?;
        block
            .iter_mut()
            .rev()
            .skip(1)
            .for_each(|length| *length = Dim::number(1));
        if let (Some(last), Some(group)) = (block.last_mut(), call.size("group_size")?) {
            *last = group;
        }
        if let Some(made) = on_computed_grid(
            call,
            ["scales", "zero_points"],
            Spread::Blocks(block),
            direction,
        )? {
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
        let element = call.element("dtype")?;
        code_range(element)?;
        let scales = call.numbers(scales).required()?;
        let zero_points = match call.numbers(zero_points)? {
            Some(numbers) => numbers.into_iter().map(code).collect::<Result<_>>()?,
            None => vec![0; scales.len()],
        };
        let (qmin, qmax) = simulated::limits(call, "dtype")?;
        Ok(Quantization {
            scales,
            zero_points,
            axis,
            qmin,
            qmax,
            dtype: element.dtype(),
            rounding: Rounding::PyTorch,
        })
    }

    pub fn code_range(element: Element) -> Result<[i32; 2]> {
        Ok(match element {
            Element::I8 => [i8::MIN.into(), i8::MAX.into()],
            Element::U8 => [0, u8::MAX.into()],
            Element::I16 => [i16::MIN.into(), i16::MAX.into()],
            Element::U16 => [0, u16::MAX.into()],
            Element::I32 => [i32::MIN, i32::MAX],
            other => {
                return Err(Error::unsupported(format!(
                    "with {} codes; use integers of 8 or 16 bits",
                    other.name()
                )));
            }
        })
    }

    pub fn code(number: f64) -> Result<i32> {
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
    use qgraph::{Scaling, Spread};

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
        ("QLinearConv", "conv", conv),
        ("com.microsoft.QLinearConv", "conv", |c| {
            channels_first(c, conv)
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
            unary(c, activations::leaky_relu)
        }),
        ("com.microsoft.QLinearSoftmax", "softmax", |c| {
            unary(c, softmax)
        }),
        ("com.microsoft.QLinearAveragePool", "avg_pool", |c| {
            channels_first(c, |c| unary(c, pooling::average_pool))
        }),
        (
            "com.microsoft.QLinearGlobalAveragePool",
            "adaptive_avg_pool",
            |c| channels_first(c, |c| unary(c, pooling::global_average)),
        ),
        ("com.microsoft.QLinearReduceMean", "mean", |c| {
            unary(c, |c| as_float(c, "ReduceMean"))
        }),
        ("com.microsoft.QLinearWhere", "where", |c| {
            let operands = vec![c.input(0)?, dequantize(c, 1, 1)?, dequantize(c, 4, 1)?];
            between(c, operands, 7, |c| as_float(c, "Where"))
        }),
        ("com.microsoft.QLinearConcat", "concat", |c| {
            let operands = (2..c.inputs.len())
                .step_by(3)
                .map(|at| dequantize(c, at, 1));
            let operands = operands.collect::<Result<_>>()?;
            between(c, operands, 0, joins::concat)
        }),
    ];

    /// Translates the node as the standard operator of this name.
    pub fn as_float(call: &mut Call<'_, '_>, operator: &str) -> Made {
        find(operator).expect("the float operator is in a table")(call)
    }

    /// The scales and zero points of `x`. A list of them lies along `axis`, and more axes broadcast.
    pub fn scaling(
        call: &Call<'_, '_>,
        x: ValueId,
        scale: ValueId,
        zero_point: Option<ValueId>,
        axis: i64,
    ) -> Result<Scaling> {
        let is_list =
            |id: ValueId| matches!(&call.shape(id)[..], [length] if length.size() != Some(1));
        let spread = match is_list(scale) || zero_point.is_some_and(is_list) {
            true => Spread::Axis(resolve_axis(axis, call.rank(x))?),
            false => Spread::Broadcast,
        };
        Ok(Scaling {
            scale,
            zero_point,
            spread,
            rounding: Rounding::Onnx,
        })
    }

    /// Those whose scale is the input at `position`, and whose zero point follows it.
    fn stated(call: &mut Call<'_, '_>, x: ValueId, position: usize, axis: i64) -> Result<Scaling> {
        let (scale, zero_point) = (call.input(position)?, call.optional(position + 1));
        let spread = match call.int("block_size", 0)? {
            0 => return scaling(call, x, scale, zero_point, axis),
            length => blocks::along(
                call,
                x,
                resolve_axis(axis, call.rank(x))?,
                Dim::number(length),
            ),
        };
        Ok(Scaling {
            scale,
            zero_point,
            spread,
            rounding: Rounding::Onnx,
        })
    }

    /// The real values of `codes`.
    pub fn real(
        call: &mut Call<'_, '_>,
        mut codes: ValueId,
        mut scaling: Scaling,
    ) -> Result<ValueId> {
        if let Some(id) = scaling
            .zero_point
            .filter(|&id| call.dtype(id) != call.dtype(codes))
        {
            return refuse(format!(
                "its zero point is {}, not {}",
                call.dtype(id),
                call.dtype(codes)
            ));
        }
        // The exporter widens the 8-bit weights of a 16-bit layer.
        let graph = &call.builder.graph;
        let is_zero = |id| {
            graph
                .constant(id)
                .is_some_and(|points| points.bytes().iter().all(|&byte| byte == 0))
        };
        if let Some(cast) = graph.producer(codes)
            && cast.op == (Op::Cast { to: DType::I32 })
            && call.dtype(cast.inputs[0]) == DType::I8
            && scaling.zero_point.is_none_or(is_zero)
        {
            (codes, scaling.zero_point) = (cast.inputs[0], None);
        }
        Ok(call.compose().dequantize(codes, &scaling)?)
    }

    /// The real values of the input at `position`, which its scale and zero point follow.
    fn dequantize(call: &mut Call<'_, '_>, position: usize, axis: i64) -> Result<ValueId> {
        let codes = call.input(position)?;
        let scaling = stated(call, codes, position + 1, axis)?;
        real(call, codes, scaling)
    }

    /// The codes of `x`, in the node's narrow type if it has one.
    fn codes(call: &mut Call<'_, '_>, x: ValueId, scaling: &Scaling, dtype: DType) -> Made {
        let saturates = call.flag("saturate", true)?;
        let limits = match (call.narrow_result(), dtype) {
            (Some(Narrow::Float(float)), _) => {
                let steps = call.compose().steps(x, scaling)?;
                let steps = call
                    .compose()
                    .with_zero_point(Binary::Add, steps, scaling)?;
                return one(float.round(call, steps, saturates));
            }
            (
                Some(Narrow::Integer {
                    bits: bits @ ..=16,
                    signed,
                }),
                _,
            ) => narrow::range(bits, signed),
            (None, DType::I8) => i8::MIN.into()..=i8::MAX.into(),
            (None, DType::U8) => 0..=u8::MAX.into(),
            (None, DType::I32) => i32::MIN..=i32::MAX,
            _ => return refuse("its result has no type of codes"),
        };
        one(call.compose().quantize(x, scaling, dtype, limits))
    }

    fn quantize_linear(call: &mut Call<'_, '_>) -> Made {
        if call.int("precision", 0)? > 1 {
            return refuse("it can only divide in float32");
        }
        let dtype = match (call.int("output_dtype", 0)?, call.optional(2)) {
            (_, Some(zero_point)) => call.dtype(zero_point),
            (0, None) => DType::U8,
            (number, None) => element(number)?.dtype(),
        };
        let (x, axis) = (call.cast(call.input(0)?, DType::F32)?, call.int("axis", 1)?);
        let scaling = stated(call, x, 1, axis)?;
        codes(call, x, &scaling, dtype)
    }

    fn dequantize_linear(call: &mut Call<'_, '_>) -> Made {
        // Every float is computed in f32.
        call.ignore("output_dtype");
        let axis = call.int("axis", 1)?;
        match dynamic::undone(call, [0, 1, 2]) {
            Some(rounded) => Ok(vec![rounded]),
            None => one(dequantize(call, 0, axis)),
        }
    }

    fn conv(call: &mut Call<'_, '_>) -> Made {
        let operands = weighted(call, 0, 8)?;
        between(call, operands, 6, convolution::conv)
    }

    /// Runs `translate` with the channels of its image on axis 1, wherever the node has them.
    fn channels_first(call: &mut Call<'_, '_>, translate: Translate) -> Made {
        let (x, rank) = (call.input(0)?, call.rank(call.input(0)?));
        if !call.flag("channels_last", false)? || rank < 3 {
            return translate(call);
        }
        call.inputs[0] = Some(call.permute(
            x,
            Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1)),
        )?);
        let result = translate(call)?[0];
        one(call.permute(
            result,
            Vec::from_iter([0].into_iter().chain(2..rank).chain([1])),
        ))
    }

    /// Its axis is the last by default, even where it follows the opsets that flatten.
    fn softmax(call: &mut Call<'_, '_>) -> Made {
        let (x, shape) = (call.input(0)?, call.shape(call.input(0)?));
        let axis = call.axis(x, -1)?;
        let rows = match call.int("opset", call.opset)? {
            ..13 => call.reshape(
                x,
                [&shape[..axis], &[Dim::product(&shape[axis..])?]].concat(),
            )?,
            _ => x,
        };
        let result = call.emit(Op::Softmax { axis, log: false }, &[rows])?;
        one(call.reshape(result, shape))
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
        let own = std::mem::replace(&mut call.inputs, operands.into_iter().map(Some).collect());
        let result = float(call)?[0];
        call.inputs = own;
        if call.optional(position).is_none() {
            return Ok(vec![result]);
        }
        let scaling = stated(call, result, position, 1)?;
        codes(call, result, &scaling, call.dtype(typed))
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
            let scale = call.binary(Binary::Mul, call.input(4)?, call.input(1)?)?;
            operands.push(real(call, bias, scaling(call, bias, scale, None, -1)?)?);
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
