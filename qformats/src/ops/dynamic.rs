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
        let x = call.input()?;
        let axes = match call.shape(x).len() {
            0 => Vec::new(),
            rank => Vec::from_iter(scope.axes(rank)),
        };
        let grid = choose_grid(call, x, &axes, rule(codes))?;
        let shape = match scope {
            Scope::Row => call.shape(grid[0]),
            // The file records whether it has an axis.
            _ => vec![Dim::number(1); call.scope.meta(call.place.name)?.sizes.len()],
        };
        results(call, grid, shape)
    }

    /// The scale and zero point as arithmetic, so that any use of them is right. Where they only round `x`, that
    /// becomes one operator.
    pub fn choose_grid(
        call: &mut Call<'_, '_>,
        x: ValueId,
        axes: &[usize],
        rule: RangeRule,
    ) -> Result<[ValueId; 2]> {
        let mut grid = [x; 2];
        call.compose(|graph| {
            grid = graph.choose_grid(x, axes, rule)?;
            Ok(grid[0])
        })?;
        Ok(grid)
    }

    /// A scale and zero point in this shape, and in the types that the file records.
    pub fn results(call: &mut Call<'_, '_>, grid: [ValueId; 2], shape: Vec<Dim>) -> Result<Made> {
        let names = call.node.outputs.iter().flat_map(Argument::names);
        let result = |(value, name)| {
            let value = call.cast(value, call.scope.meta(name)?.dtype.element()?.dtype())?;
            call.reshape(value, shape.clone())
        };
        grid.into_iter()
            .zip(names)
            .map(result)
            .collect::<Result<_>>()
            .map(Made::Values)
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
        ("com.microsoft.MatMulIntegerToFloat", "matmul linear", |c| {
            let a = match undone(c, [0, 2, 4]) {
                Some(rounded) => rounded,
                None => real(c, [0, 2, 4], -2)?,
            };
            let b = real(c, [1, 3, 5], -1)?;
            with_bias(c, a, b, 6)
        }),
    ];

    pub const ONNX_RULE: Op = Op::DynamicQuantize(Dynamic {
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
        /// Sums as i32, which are `real` as f32.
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

    /// What an input stands for, if it holds run-time codes and the other their zero point.
    fn rounded_input(call: &Call<'_, '_>, positions: [usize; 2]) -> Option<ValueId> {
        match positions.map(|position| origin(call, call.optional(position))) {
            [
                Some(Origin::Codes { rounded }),
                Some(Origin::ZeroPoint { rounded: own }),
            ] => (rounded == own).then_some(rounded),
            _ => None,
        }
    }

    /// The real values, if these inputs are the three results of a `DynamicQuantizeLinear`.
    pub fn undone(call: &Call<'_, '_>, [codes, scale, zero_point]: [usize; 3]) -> Option<ValueId> {
        match origin(call, call.optional(scale))? {
            Origin::Scale {
                rounded,
                factor: None,
            } => rounded_input(call, [codes, zero_point]).filter(|&own| own == rounded),
            _ => None,
        }
    }

    /// The real values of codes, their scale and their zero point in these inputs. A list of those lies along `axis`.
    pub fn real(
        call: &mut Call<'_, '_>,
        [codes, scale, zero_point]: [usize; 3],
        axis: i64,
    ) -> Result<ValueId> {
        let codes = call.input(codes)?;
        let scaling = quantized::scaling(
            call,
            codes,
            call.input(scale)?,
            call.optional(zero_point),
            axis,
        )?;
        quantized::real(call, codes, scaling)
    }

    /// The operand at `position` less its zero point, in f32, and the largest magnitude that this can have.
    fn centred(call: &mut Call<'_, '_>, position: usize, axis: i64) -> Result<(ValueId, f64)> {
        let (codes, zero_point, unit) = (
            call.input(position)?,
            call.optional(position + 2),
            call.scalar(1f32),
        );
        let lowest = match call.dtype(codes) {
            DType::I8 => -128.0,
            DType::U8 => 0.0,
            other => return refuse(format!("it takes int8 or uint8, not {other}")),
        };
        let points = zero_point.map_or(Some(vec![0.0]), |id| {
            call.builder.graph.constant(id).map(Tensor::to_f64_vec)
        });
        let reach = |point: f64| (point - lowest).max(lowest + 255.0 - point);
        let reach = points.map_or(255.0, |points| {
            points.into_iter().map(reach).fold(0.0, f64::max)
        });
        let scaling = quantized::scaling(call, codes, unit, zero_point, axis)?;
        Ok((quantized::real(call, codes, scaling)?, reach))
    }

    fn sums(call: &mut Call<'_, '_>, convolves: bool) -> Made {
        let axes = if convolves { [1, 0] } else { [-2, -1] };
        let ((a, a_reach), (b, b_reach)) = (centred(call, 0, axes[0])?, centred(call, 1, axes[1])?);
        let reach = [a_reach, b_reach];
        let (whole, op) = if convolves {
            let (padded, op) = convolution::conv_op(call, a, b)?;
            (
                call.compose().exact_sums(op.clone(), [padded, b], reach)?,
                (padded == a).then_some(op),
            )
        } else {
            // A vector is a row on the left, and a column on the right.
            let (left, right, single) = (call.shape(a), call.shape(b), [Dim::number(1)]);
            let rows = if left.len() == 1 {
                call.reshape(a, [&single[..], &left].concat())?
            } else {
                a
            };
            let columns = if right.len() == 1 {
                call.reshape(b, [&right[..], &single].concat())?
            } else {
                b
            };
            let whole = call
                .compose()
                .exact_sums(Op::MatMul, [rows, columns], reach)?;
            let mut shape = call.shape(whole);
            if left.len() == 1 {
                shape.remove(shape.len() - 2);
            }
            shape.truncate(shape.len() - usize::from(right.len() == 1));
            (
                call.reshape(whole, shape)?,
                (left.len() >= 2 && right.len() == 2).then_some(Op::MatMul),
            )
        };
        let real = match call.builder.graph.producer(whole) {
            Some(node) if matches!(node.op, Op::Cast { .. }) => node.inputs[0],
            _ => call.cast(whole, DType::F32)?,
        };
        let (weight, zero_points) = (call.input(1)?, call.optional(3));
        let constant = |id| call.builder.graph.constant(id).is_some();
        if let (Some(rounded), Some(op)) = (rounded_input(call, [0, 2]), op)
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
        call.builder.origins.insert(whole, Origin::Whole { real });
        Ok(vec![whole])
    }

    /// The result of a `MatMulInteger` or `ConvInteger` as f32.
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
                        let scale = call.constant(Tensor::new([scales.len()], scales)?);
                        let zero_points = match zero_points {
                            Some(id) => Some(call.reshape(id, [Dim::product(&call.shape(id))?])?),
                            None => None,
                        };
                        let scaling = quantized::scaling(call, weight, scale, zero_points, axis)?;
                        let weight = quantized::real(call, weight, scaling)?;
                        return call.emit(op, &[rounded, weight]);
                    }
                }
                _ => {}
            }
        }
        Ok(product)
    }

    fn fused_matmul(call: &mut Call<'_, '_>) -> Made {
        let (rounded, weight) = (
            call.emit(ONNX_RULE, &[call.input(0)?])?,
            real(call, [1, 2, 3], -1)?,
        );
        with_bias(call, rounded, weight, 4)
    }

    fn with_bias(call: &mut Call<'_, '_>, a: ValueId, b: ValueId, bias: usize) -> Made {
        let product = products::matmul(call, a, b)?;
        match call.optional(bias) {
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
