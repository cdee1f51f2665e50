//! Quantization with scales that are chosen at run time.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("dynamic_quantize", "choose_qparams.tensor", |call| {
            per_tensor(call, RangeRule::Affine)
        }),
        (
            "dynamic_quantize",
            "choose_qparams_symmetric.tensor",
            |call| per_tensor(call, RangeRule::Symmetric),
        ),
        // PyTorch limits the largest magnitude, not the scale.
        ("dynamic_quantize", "choose_qparams_per_token", |call| {
            per_token(call, RangeRule::Symmetric, -127, 1e-5 / 127.0)
        }),
        (
            "dynamic_quantize",
            "choose_qparams_per_token_asymmetric _choose_qparams_per_token_asymmetric_impl",
            |call| per_token(call, RangeRule::Nudged, -128, f32::EPSILON),
        ),
    ];

    /// A grid that is chosen from `source` as the model runs.
    #[derive(Clone, Copy, PartialEq)]
    pub struct Chosen {
        source: ValueId,
        dynamic: Dynamic,
        codes: Codes,
    }

    /// The values that stand for a [`Chosen`] grid in the file, but not in the graph.
    #[derive(Clone, Copy, PartialEq)]
    pub enum Part {
        Scale,
        ZeroPoint,
        Codes,
    }

    fn per_tensor(call: &mut Call<'_, '_>, rule: fn(Codes) -> RangeRule) -> Result<Made> {
        let limit = |name| Ok::<_, Error>(call.float(name).required()? as i32);
        let codes = Codes {
            dtype: call.element("dtype")?.dtype(),
            qmin: limit("quant_min")?,
            qmax: limit("quant_max")?,
            epsilon: (call.float("eps").required()? as f32).max(f32::MIN_POSITIVE),
        };
        choose(call, Scope::Tensor, rule, codes)
    }

    fn per_token(
        call: &mut Call<'_, '_>,
        rule: fn(Codes) -> RangeRule,
        qmin: i32,
        epsilon: f32,
    ) -> Result<Made> {
        let codes = Codes {
            dtype: DType::I8,
            qmin,
            qmax: 127,
            epsilon,
        };
        choose(call, Scope::Row, rule, codes)
    }

    fn choose(
        call: &mut Call<'_, '_>,
        scope: Scope,
        rule: fn(Codes) -> RangeRule,
        codes: Codes,
    ) -> Result<Made> {
        let (source, rule) = (call.input()?, rule(codes));
        let chosen = Chosen {
            source,
            dynamic: Dynamic { scope, rule },
            codes,
        };
        Ok(Made::Bindings(
            [Part::Scale, Part::ZeroPoint]
                .map(|part| Binding::Dynamic(chosen, part))
                .into(),
        ))
    }

    /// A quantize or dequantize node, if its `scale` was chosen at run time.
    pub fn convert(
        call: &mut Call<'_, '_>,
        [scale, zero_point]: [&str; 2],
        scope: Scope,
        direction: quantized::Direction,
    ) -> Result<Option<Made>> {
        let Some(&Binding::Dynamic(chosen, Part::Scale)) = call.binding(scale) else {
            return Ok(None);
        };
        let is = |name, wanted| matches!(call.binding(name), Some(&Binding::Dynamic(other, part)) if other == chosen && part == wanted);
        let Codes {
            dtype, qmin, qmax, ..
        } = chosen.codes;
        let (low, high) = (
            call.int("quant_min").required()?,
            call.int("quant_max").required()?,
        );
        // A symmetric grid for each token never reaches -128.
        let unreached = scope == Scope::Row && (low, qmin) == (-128, -127);
        let same_codes = (low == i64::from(qmin) || unreached)
            && high == i64::from(qmax)
            && call.element("dtype")?.dtype() == dtype;
        if same_codes && scope == chosen.dynamic.scope && is(zero_point, Part::ZeroPoint) {
            if direction == quantized::Direction::ToFloats && is(call.first(), Part::Codes) {
                let rounded = call.emit(Op::DynamicQuantize(chosen.dynamic), &[chosen.source])?;
                return Ok(Some(Made::Value(rounded)));
            }
            if direction == quantized::Direction::ToCodes && call.input()? == chosen.source {
                return Ok(Some(Made::Bindings(vec![Binding::Dynamic(
                    chosen,
                    Part::Codes,
                )])));
            }
        }
        Err(Error::unsupported(
            "with a grid that was chosen for another tensor or other codes",
        ))
    }
}

/// Quantization at run time, which ONNX spreads over several nodes:
///
/// ```text
/// codes, scale, zero = DynamicQuantizeLinear(x)
/// y = Cast(MatMulInteger(codes, weight, zero, weight_zero)) * (scale * weight_scale)
/// ```
///
/// Each node is translated as it stands, so any use of its results is right. Beside that, their
/// [`Origin`]s are noted, and the last product is restated as one layer on quantized operands.
#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("DynamicQuantizeLinear", "dynamic_quantize", quantize),
        ("MatMulInteger", "matmul linear", |c| sums(c, false)),
        ("ConvInteger", "conv", |c| sums(c, true)),
        (
            "com.microsoft.DynamicQuantizeMatMul",
            "dynamic_quantize linear",
            fused_matmul,
        ),
    ];

    const ONNX_RULE: Op = Op::DynamicQuantize(Dynamic {
        scope: Scope::Tensor,
        rule: RangeRule::Onnx,
    });

    /// What a value is to `rounded`, the floats that a `DynamicQuantizeLinear`'s results stand for.
    #[derive(Clone)]
    pub enum Origin {
        Codes {
            rounded: ValueId,
        },
        ZeroPoint {
            rounded: ValueId,
        },
        /// The scale, perhaps times a constant.
        Scale {
            rounded: ValueId,
            factor: Option<ValueId>,
        },
        /// The sums, in f32, of the codes' products with a constant.
        Sums {
            rounded: ValueId,
            op: Op,
            weight: ValueId,
            zero_points: Option<ValueId>,
        },
        /// Sums as i32, which were cast from `real`.
        Whole {
            real: ValueId,
        },
    }

    fn origin(call: &Call<'_, '_>, id: Option<ValueId>) -> Option<Origin> {
        call.builder.origins.get(&id?).cloned()
    }

    fn quantize(call: &mut Call<'_, '_>) -> Made {
        let x = call.input(0)?;
        let rounded = call.emit(ONNX_RULE, &[x])?;
        let flat = call.reshape(x, [Dim::product(&call.shape(x))?])?;
        let ends = [(Reduction::Min, Binary::Min), (Reduction::Max, Binary::Max)];
        let [min, max] = ends.map(|(reduction, with_zero)| {
            let op = Op::Reduce {
                reduction,
                axes: vec![0],
                keep_dims: false,
            };
            let end = call.emit(op, &[flat])?;
            call.with_number(with_zero, end, 0.0)
        });
        let (min, zero, unit) = (min?, call.scalar(0f32), call.scalar(1f32));
        let width = call.binary(Binary::Sub, max?, min)?;
        let scale = call.with_number(Binary::Div, width, 255.0)?;
        let vanishes = call.emit(Op::Compare(Compare::Equal), &[scale, zero])?;
        let scale = call.emit(Op::Where, &[vanishes, unit, scale])?;
        let mut code = |real, offset| {
            let steps = call.binary(Binary::Div, real, scale)?;
            let steps = call.unary(Unary::Round, steps)?;
            let code = match offset {
                Some(offset) => call.binary(Binary::Add, steps, offset)?,
                None => call.unary(Unary::Neg, steps)?,
            };
            call.emit(
                Op::Clamp(Clamp {
                    min: 0.0,
                    max: 255.0,
                }),
                &[code],
            )
        };
        let zero_point = code(min, None)?;
        let codes = code(x, Some(zero_point))?;
        let results = vec![
            call.cast(codes, DType::U8)?,
            scale,
            call.cast(zero_point, DType::U8)?,
        ];
        let origins = [
            Origin::Codes { rounded },
            Origin::Scale {
                rounded,
                factor: None,
            },
            Origin::ZeroPoint { rounded },
        ];
        call.builder
            .origins
            .extend(results.iter().copied().zip(origins));
        Ok(results)
    }

    /// What the first input stands for, if it holds run-time codes and the third their zero point.
    fn rounded_input(call: &Call<'_, '_>) -> Option<ValueId> {
        match [0, 2].map(|position| origin(call, call.optional(position))) {
            [
                Some(Origin::Codes { rounded }),
                Some(Origin::ZeroPoint { rounded: own }),
            ] => (rounded == own).then_some(rounded),
            _ => None,
        }
    }

    /// The result of a `DequantizeLinear` that takes all three results of a `DynamicQuantizeLinear`.
    pub fn undone(call: &Call<'_, '_>) -> Option<ValueId> {
        match origin(call, call.optional(1))? {
            Origin::Scale {
                rounded,
                factor: None,
            } => rounded_input(call).filter(|&own| own == rounded),
            _ => None,
        }
    }

    /// The operand at `position` less its zero point, in f32. Several zero points lie along `axis`.
    fn centred(call: &mut Call<'_, '_>, position: usize, axis: i64) -> Result<ValueId> {
        let (codes, zero_points) = (call.input(position)?, call.optional(position + 2));
        let Some(varying) = zero_points.filter(|&id| call.builder.graph.constant(id).is_none())
        else {
            let grid =
                quantized::grid(call, codes, call.dtype(codes), vec![1.0], zero_points, axis)?;
            return call.emit(Op::Dequantize(grid), &[codes]);
        };
        if call.shape(varying).iter().any(|dim| dim.size() != Some(1)) {
            return refuse("zero points for each row or channel must be constant");
        }
        let (codes, zero_point) = (
            call.cast(codes, DType::F32)?,
            call.cast(varying, DType::F32)?,
        );
        call.binary(Binary::Sub, codes, zero_point)
    }

    fn sums(call: &mut Call<'_, '_>, convolves: bool) -> Made {
        let (real, op) = if convolves {
            let (x, weight) = (centred(call, 0, 1)?, centred(call, 1, 0)?);
            let (padded, op) = convolution::conv_op(call, x, weight)?;
            (
                call.emit(op.clone(), &[padded, weight])?,
                (padded == x).then_some(op),
            )
        } else {
            let (a, b) = (centred(call, 0, -2)?, centred(call, 1, -1)?);
            let plain = call.rank(a) >= 2 && call.rank(b) == 2;
            (products::matmul(call, a, b)?, plain.then_some(Op::MatMul))
        };
        let (weight, zero_points) = (call.input(1)?, call.optional(3));
        let constant = |id| call.builder.graph.constant(id).is_some();
        if let (Some(rounded), Some(op)) = (rounded_input(call), op)
            && constant(weight)
            && zero_points.is_none_or(constant)
        {
            let origin = Origin::Sums {
                rounded,
                op,
                weight,
                zero_points,
            };
            call.builder.origins.insert(real, origin);
        }
        let whole = call.cast(real, DType::I32)?;
        call.builder.origins.insert(whole, Origin::Whole { real });
        Ok(vec![whole])
    }

    /// The floats that the result of a `MatMulInteger` or `ConvInteger` was cast from.
    pub fn real_sums(call: &Call<'_, '_>, id: ValueId) -> Option<ValueId> {
        match origin(call, Some(id))? {
            Origin::Whole { real } => Some(real),
            _ => None,
        }
    }

    /// Looks at a `Mul` whose result is `product`, and gives that or the layer that it completes.
    pub fn follow_product(call: &mut Call<'_, '_>, product: ValueId) -> Result<ValueId> {
        let (a, b) = (call.input(0)?, call.input(1)?);
        for (first, second) in [(a, b), (b, a)] {
            match (origin(call, Some(first)), origin(call, Some(second))) {
                (
                    Some(Origin::Scale {
                        rounded,
                        factor: None,
                    }),
                    _,
                ) if call.builder.graph.constant(second).is_some() => {
                    let factor = Some(second);
                    call.builder
                        .origins
                        .insert(product, Origin::Scale { rounded, factor });
                }
                (
                    Some(Origin::Sums {
                        rounded,
                        op,
                        weight,
                        zero_points,
                    }),
                    Some(Origin::Scale {
                        rounded: own,
                        factor,
                    }),
                ) if rounded == own && call.shape(product) == call.shape(first) => {
                    // The channels' axis, in the weight and from the end of the result.
                    let (axis, from_end) = if op == Op::MatMul {
                        (1, 0)
                    } else {
                        (0, call.rank(first) - 2)
                    };
                    let scales = factor.map_or(Ok(vec![1.0]), |id| call.floats(id, "scale"))?;
                    let sizes = call.shape(second).into_iter().rev().enumerate();
                    let by_channel =
                        { sizes }.all(|(at, dim)| at == from_end || dim.size() == Some(1));
                    if by_channel && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()) {
                        let grid = quantized::grid(
                            call,
                            weight,
                            call.dtype(weight),
                            scales,
                            zero_points,
                            axis,
                        )?;
                        let weight = call.emit(Op::Dequantize(grid), &[weight])?;
                        return call.emit(op, &[rounded, weight]);
                    }
                }
                _ => {}
            }
        }
        Ok(product)
    }

    fn fused_matmul(call: &mut Call<'_, '_>) -> Made {
        let (rounded, weight) = (call.emit(ONNX_RULE, &[call.input(0)?])?, call.input(1)?);
        let scales = call.floats(call.input(2)?, "scale")?;
        let grid = quantized::grid(
            call,
            weight,
            call.dtype(weight),
            scales,
            call.optional(3),
            -1,
        )?;
        let weight = call.emit(Op::Dequantize(grid), &[weight])?;
        let product = products::matmul(call, rounded, weight)?;
        match call.optional(4) {
            Some(bias) => one(call.binary(Binary::Add, product, bias)),
            None => Ok(vec![product]),
        }
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export { op, x, .. } = at;
        Ok(Some(match op {
            Op::DynamicQuantize(dynamic) => w.rounded_at_run_time(x, *dynamic)?,
            _ => return Ok(None),
        }))
    }
}
