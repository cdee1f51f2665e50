//! Copies, casts and filled tensors.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "identity",
            "alias detach positive resolve_conj resolve_neg conj _conj real",
            |_| Ok(Made::same()),
        ),
        (
            "identity",
            "clone lift_fresh lift_fresh_copy conj_physical _conj_physical",
            |_| Ok(Made::Copy),
        ),
        ("cast", "_to_copy", |call| convert(call, true)),
        (
            "cast",
            "contiguous type_as to.dtype to.device to.dtype_layout to.other",
            |call| convert(call, call.flag("copy")? == Some(true)),
        ),
        ("identity", "view.dtype", |call| match call.recorded()? {
            (from, to) if from.dtype == to.dtype => Ok(Made::same()),
            _ => refuse("where it reads bits as another type"),
        }),
        ("expand", "copy", |call| overwrite(call, "src")),
        ("expand", "zeros zeros_like new_zeros zero", |call| {
            counted(call, 0)
        }),
        // Uninitialized memory may hold anything, and zeros are the same everywhere.
        (
            "expand",
            "empty.memory_format empty_like new_empty new_empty_strided empty_strided empty_permuted",
            |call| counted(call, 0),
        ),
        ("expand", "ones ones_like new_ones", |call| counted(call, 1)),
        ("expand", "full full_like new_full", |call| {
            filled_with(call, "fill_value")
        }),
        ("expand", "fill.Scalar", |call| filled_with(call, "value")),
        ("expand", "fill.Tensor", |call| overwrite(call, "value")),
        ("expand", "scalar_tensor", |call| filled_with(call, "s")),
        (
            "identity",
            "dropout feature_dropout alpha_dropout feature_alpha_dropout",
            |call| dropout(call).map(|()| Made::same()),
        ),
        ("identity", "native_dropout", |call| {
            dropout(call).map(|()| Made::Copy)
        }),
        (
            "",
            "rand rand_like randn randn_like randint randint.low randperm normal.Tensor_Tensor normal uniform multinomial",
            |_| {
                refuse(
                    "each run would draw the same numbers; take the noise as an argument of `forward`",
                )
            },
        ),
        ("", "bernoulli bernoulli.p bernoulli.float", |call| {
            Err(training_mode(
                "a random mask, as dropout and stochastic depth have",
                call.place.module,
            ))
        }),
    ];

    fn convert(call: &mut Call<'_, '_>, always_copies: bool) -> Result<Made> {
        let (from, to) = call.recorded()?;
        let (source, target) = (from.dtype.element()?, to.dtype.element()?);
        // These are held in wider types, which would not wrap as they do.
        if source != target
            && (target != Element::I16 || source.size() > 1)
            && matches!(
                target,
                Element::I16 | Element::U16 | Element::U32 | Element::U64
            )
        {
            return Err(Error::unsupported(format!("to {}", target.name())));
        }
        if source.dtype() != target.dtype() {
            apply(call, Op::Cast { to: target.dtype() })
        } else if always_copies || source != target || !same_layout(from, to) {
            Ok(Made::Copy)
        } else {
            Ok(Made::same())
        }
    }

    /// Whether two tensors have their elements in the same places. An axis of length 1 has no stride.
    pub fn same_layout(a: &TensorMeta, b: &TensorMeta) -> bool {
        let layout = |meta: &TensorMeta| {
            let (shape, strides) = meta.example()?;
            let axes: Vec<_> = shape
                .into_iter()
                .zip(strides)
                .filter(|&(length, _)| length != 1)
                .collect();
            Some(axes)
        };
        layout(a).is_some_and(|a| Some(a) == layout(b))
    }

    /// The argument `source`, with the type and shape of the first.
    fn overwrite(call: &mut Call<'_, '_>, source: &str) -> Result<Made> {
        let (shape, source) = (
            call.input_shape()?,
            call.operand_as(source, call.result_dtype()?)?,
        );
        call.expand(source, shape).map(Made::Value)
    }

    fn counted(call: &mut Call<'_, '_>, number: usize) -> Result<Made> {
        let element = call.size_as(&number.into(), call.result_dtype()?)?;
        filled(call, element)
    }

    fn filled_with(call: &mut Call<'_, '_>, name: &str) -> Result<Made> {
        let element = call.operand_as(name, call.result_dtype()?)?;
        filled(call, element)
    }

    fn filled(call: &mut Call<'_, '_>, element: ValueId) -> Result<Made> {
        let shape: Vec<Dim> = match call.sizes("size")? {
            Some(shape) => shape,
            None if call.argument("self").is_some() => call.input_shape()?,
            None => Vec::new(),
        };
        call.expand(element, shape).map(Made::Value)
    }

    fn dropout(call: &Call<'_, '_>) -> Result<()> {
        if call.flag("train")?.unwrap_or(true) && call.float("p").required()? > 0.0 {
            return Err(training_mode("an active dropout", call.place.module));
        }
        Ok(())
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Cast", "cast", |c| {
            let to = element(c.int("to", 0)?)?.dtype();
            cast(c, to)
        }),
        ("CastLike", "cast", |c| cast(c, c.dtype(c.input(1)?))),
        ("Identity", "identity", |c| one(c.input(0))),
        ("Dropout", "identity", dropout),
        ("Constant", "", constant),
        ("ConstantOfShape", "expand", |c| {
            let shape = views::new_shape(c, 0)?;
            let value = c.stored_tensor("value")?.unwrap_or(Tensor::scalar(0f32));
            one(c.compose().full(value, shape))
        }),
    ];

    fn cast(call: &mut Call<'_, '_>, to: DType) -> Made {
        let (x, saturates) = (call.input(0)?, call.flag("saturate", true)?);
        let x = match call.narrow_result() {
            Some(Narrow::Integer {
                bits: bits @ ..8,
                signed,
            }) if call.dtype(x) == DType::F32 => narrow::zero_beyond(call, x, bits, signed)?,
            _ => x,
        };
        let x = match dynamic::real_sums(call, x) {
            Some(real) if to == DType::F32 => real,
            _ => call.cast(x, to)?,
        };
        let result = match call.narrow_result() {
            Some(Narrow::Float(float)) => float.round(call, x, saturates),
            Some(Narrow::PowerOfTwo) => narrow::to_power_of_two(call, x, saturates),
            _ => Ok(x),
        };
        call.ignore("round_mode");
        one(result)
    }

    fn dropout(call: &mut Call<'_, '_>) -> Made {
        call.ignore("ratio seed");
        if let Some(training) = call.optional(2)
            && call.numbers(training, "training mode")? != [0]
        {
            return refuse("it is in training mode; call `model.eval()` before exporting");
        }
        let (x, kept) = (call.input(0)?, call.scalar(true));
        let shape = call.shape(x);
        Ok(vec![x, call.emit(Op::Expand { shape }, &[kept])?])
    }

    fn constant(call: &mut Call<'_, '_>) -> Made {
        let tensor = if let Some(tensor) = call.stored_tensor("value")? {
            tensor
        } else if let Some(number) = call.optional_float("value_float")? {
            Tensor::scalar(number)
        } else if let Some(number) = call.optional_int("value_int")? {
            Tensor::scalar(number)
        } else if let Some(list) = call.ints("value_ints")? {
            Tensor::new([list.len()], list)?
        } else if let Some(found) = call.attribute("value_floats", Attribute::FLOATS)? {
            Tensor::new([found.floats.len()], found.floats.clone())?
        } else {
            return refuse("it holds neither a dense tensor nor numbers");
        };
        Ok(vec![call.constant(tensor)])
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, x, dtype, .. } = at;
        Ok(Some(match op {
            // OpenVINO takes a cast between floats and bytes for a part of a quantization, and drops it.
            Op::Cast { to }
                if matches!(
                    (dtype, *to),
                    (DType::F32, DType::I8 | DType::U8) | (DType::I8 | DType::U8, DType::F32)
                ) =>
            {
                let whole = w.cast(x, DType::I32);
                w.cast(&whole, *to)
            }
            Op::Cast { to } => w.cast(x, *to),
            Op::Identity => x.into(),
            _ => return Ok(None),
        }))
    }
}
