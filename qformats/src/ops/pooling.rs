//! Pooling.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("max_pool", "max_pool1d max_pool1d_with_indices", |call| {
            max_pool(call, 1)
        }),
        ("max_pool", "max_pool2d max_pool2d_with_indices", |call| {
            max_pool(call, 2)
        }),
        ("avg_pool", "avg_pool1d", |call| avg_pool(call, 1)),
        ("avg_pool", "avg_pool2d", |call| avg_pool(call, 2)),
        ("adaptive_avg_pool", "adaptive_avg_pool1d", |call| {
            adaptive_avg_pool(call, 1)
        }),
        (
            "adaptive_avg_pool",
            "adaptive_avg_pool2d _adaptive_avg_pool2d",
            |call| adaptive_avg_pool(call, 2),
        ),
        ("max_pool", "adaptive_max_pool1d", |call| {
            adaptive_max_pool(call, 1)
        }),
        ("max_pool", "adaptive_max_pool2d", |call| {
            adaptive_max_pool(call, 2)
        }),
    ];

    fn windows(call: &Call<'_, '_>, axes: usize) -> Result<Pool> {
        let kernel = call.per_axis("kernel_size", axes).required()?;
        let padding = call.per_axis("padding", axes)?.unwrap_or(vec![0; axes]);
        Ok(Pool {
            stride: call.per_axis("stride", axes)?.unwrap_or(kernel.clone()),
            kernel,
            dilation: call.per_axis("dilation", axes)?.unwrap_or(vec![1; axes]),
            pad_before: padding.clone(),
            pad_after: padding,
            ceil_mode: call.flag("ceil_mode")?.unwrap_or(false),
        })
    }

    fn pool(call: &mut Call<'_, '_>, axes: usize, op: Op) -> Result<Made> {
        batched(call, axes, |call, input| call.emit(op, &[input]))
    }

    fn max_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
        pool(call, axes, Op::MaxPool(windows(call, axes)?))
    }

    fn avg_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
        if call.argument("divisor_override").is_some() {
            return Err(Error::unsupported("with `divisor_override`"));
        }
        let count_include_pad = call.flag("count_include_pad")?.unwrap_or(true);
        pool(
            call,
            axes,
            Op::AvgPool {
                pool: windows(call, axes)?,
                count_include_pad,
            },
        )
    }

    fn adaptive_avg_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
        pool(
            call,
            axes,
            Op::AdaptiveAvgPool {
                size: call.per_axis("output_size", axes).required()?,
            },
        )
    }

    /// An ordinary max pool, where the windows are all alike.
    fn adaptive_max_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
        let shape = call.input_shape()?;
        let spatial = shape.len().saturating_sub(axes)..shape.len();
        if shape[spatial.clone()]
            .iter()
            .any(|length| length.size().is_none())
            && call.per_axis("output_size", axes)? == Some(vec![1; axes])
        {
            return apply(
                call,
                Op::Reduce {
                    reduction: Reduction::Max,
                    axes: spatial.collect(),
                    keep_dims: true,
                },
            );
        }
        let lengths = shape[spatial].iter().map(Dim::size);
        let window = |(length, count): (Option<usize>, usize)| {
            length
                .filter(|length| length.is_multiple_of(count))?
                .checked_div(count)
        };
        let kernel: Option<Vec<usize>> = lengths
            .zip(call.per_axis("output_size", axes).required()?)
            .map(window)
            .collect();
        let kernel = kernel.ok_or_else(|| {
            Error::unsupported("where the input's size is not a fixed multiple of the output's")
        })?;
        pool(
            call,
            axes,
            Op::MaxPool(Pool {
                stride: kernel.clone(),
                kernel,
                ..Pool::uniform(axes, 1, 1, 0)
            }),
        )
    }
}

/// Pooling. ONNX Runtime and OpenVINO each mishandle some uses of `ceil_mode`, `count_include_pad` and
/// `dilations`, so the first is never written and the others only where both are right.
#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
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
        let (x, pool) = convolution::padded_window(call, x, None, Some(f32::NEG_INFINITY))?;
        let largest = call.emit(Op::MaxPool(pool), &[x])?;
        if codes {
            return one(call.emit(Op::Quantize(unit), &[largest]));
        }
        Ok(vec![largest])
    }

    pub fn average_pool(call: &mut Call<'_, '_>) -> Made {
        let count_include_pad = call.flag("count_include_pad", false)?;
        let (x, pool) = convolution::padded_window(
            call,
            call.input(0)?,
            None,
            count_include_pad.then_some(0.0),
        )?;
        let op = Op::AvgPool {
            pool,
            count_include_pad,
        };
        one(call.emit(op, &[x]))
    }

    pub fn global_average(call: &mut Call<'_, '_>) -> Made {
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

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            node, op, x, shape, ..
        } = at;
        Ok(Some(match op {
            Op::MaxPool(pool) => w.max_pool(x, pool, shape),
            Op::AvgPool {
                pool,
                count_include_pad,
            } => w.average_pool(node, x, pool, *count_include_pad)?,
            Op::AdaptiveAvgPool { size } => w.adaptive_pool(x, shape, size)?,
            _ => return Ok(None),
        }))
    }

    /// Padding that is 0 for any sum, but that runtimes do not fold back into the pool.
    const NEARLY_ZERO: f32 = f32::MIN_POSITIVE;

    /// The same windows without `ceil_mode`: the padding behind grows to hold the last one.
    fn floored(pool: &Pool, image: &[Dim]) -> Pool {
        let mut floored = Pool {
            ceil_mode: false,
            ..pool.clone()
        };
        for (axis, length) in image.iter().enumerate().filter(|_| pool.ceil_mode) {
            let (stride, after) = (pool.stride[axis], pool.pad_after[axis]);
            let reach = (pool.kernel[axis] - 1).saturating_mul(pool.dilation[axis]);
            let most = (after + stride - 1).min(reach);
            let last_start = |length: usize| length + pool.pad_before[axis] + most - reach - 1;
            let unused = length
                .size()
                .map_or(0, |length| last_start(length) % stride);
            floored.pad_after[axis] = most.saturating_sub(unused).max(after);
        }
        floored
    }

    fn pads(pool: &Pool) -> Vec<usize> {
        [&pool.pad_before[..], &pool.pad_after].concat()
    }

    fn is_padded(pool: &Pool) -> bool {
        pads(pool).iter().any(|&pad| pad > 0)
    }

    fn is_dilated(pool: &Pool) -> bool {
        pool.dilation.iter().any(|&dilation| dilation > 1)
    }

    fn has_zero_at_code_0(node: &Node) -> bool {
        let is_zero =
            |grid: &Quantization| unsigned(grid).zero_points.iter().all(|&point| point == 0);
        matches!(&node.op, Op::Integer(integer) if integer.inputs.iter().flatten().all(is_zero))
    }

    impl Writer<'_> {
        pub fn max_pool(&mut self, x: &str, pool: &Pool, shape: &[Dim]) -> String {
            let (x, attributes) = self.windows(x, floored(pool, &shape[2..]), f32::NEG_INFINITY);
            self.node("MaxPool", &[&x], attributes)
        }

        pub fn average_pool(
            &mut self,
            node: &Node,
            x: &str,
            stated: &Pool,
            count_include_pad: bool,
        ) -> Result<String> {
            let image = &self.shape(node.inputs[0])[2..];
            let pool = floored(stated, image);
            let counts_pads = count_include_pad && is_padded(stated);
            // OpenVINO pads codes with code 0, whatever that stands for, and ONNX Runtime's int8 average
            // knows no dilations.
            let x = match is_dilated(&pool) || counts_pads && !has_zero_at_code_0(node) {
                true => self.kept_in_float(x),
                false => x.into(),
            };
            let divides_by_taps = counts_pads || is_dilated(&pool);
            let (x, mut attributes) = self.windows(&x, pool.clone(), NEARLY_ZERO);
            attributes.push(int("count_include_pad", divides_by_taps));
            let mut mean = self.node("AveragePool", &[&x], attributes);

            let windows = &self.shape(node.output())[2..];
            for axis in (0..image.len()).filter(|_| divides_by_taps) {
                let (before, after) = (stated.pad_before[axis], stated.pad_after[axis]);
                let (start, beyond) = if counts_pads { (0, after) } else { (before, 0) };
                if (start, beyond) != (0, pool.pad_after[axis]) {
                    let counted = [start.into(), image[axis].plus((before + beyond) as i64)?];
                    let share = self.share_of_taps(&pool, axis, &windows[axis], counted)?;
                    mean = self.plain("Div", &[&mean, &share]);
                }
            }
            Ok(mean)
        }

        /// For each of `count` windows along `axis`, the share of its taps that lie in `start..end` of the
        /// padded image.
        fn share_of_taps(
            &mut self,
            pool: &Pool,
            axis: usize,
            count: &Dim,
            [start, end]: [Dim; 2],
        ) -> Result<String> {
            let starts = self.range(&Dim::number(0), count, pool.stride[axis] as i64)?;
            let second_axis = self.axes(&[1]);
            let starts = self.plain("Unsqueeze", &[&starts, &second_axis]);
            let offsets = self.range(
                &Dim::number(0),
                &pool.kernel[axis].into(),
                pool.dilation[axis] as i64,
            )?;
            let taps = self.plain("Add", &[&starts, &offsets]);
            let (start, end) = (self.sizes(&[start])?, self.sizes(&[end])?);
            let after_start = self.plain("LessOrEqual", &[&start, &taps]);
            let before_end = self.plain("Less", &[&taps, &end]);
            let inside = self.plain("And", &[&after_start, &before_end]);
            let inside = self.cast(&inside, DType::F32);
            Ok(self.reduce("ReduceMean", &inside, &[1], axis + 1 < pool.kernel.len()))
        }

        /// A pool's input and attributes. ONNX Runtime wants less padding than taps, however far those
        /// reach, so for more the input is padded with `fill`.
        fn windows(&mut self, x: &str, pool: Pool, fill: f32) -> (String, Vec<Attribute>) {
            let mut attributes = vec![
                ints("kernel_shape", &pool.kernel),
                ints("strides", &pool.stride),
            ];
            attributes.extend(is_dilated(&pool).then(|| ints("dilations", &pool.dilation)));
            let (pads, taps) = (pads(&pool), pool.kernel.iter().cycle());
            if pads.iter().zip(taps).all(|(pad, taps)| pad < taps) {
                attributes.push(ints("pads", &pads));
                return (x.into(), attributes);
            }
            let [before, after] =
                [pool.pad_before, pool.pad_after].map(|pads| [vec![0; 2], pads].concat());
            (self.pad(x, [&before, &after], fill, DType::F32), attributes)
        }

        pub fn adaptive_pool(&mut self, x: &str, shape: &[Dim], size: &[usize]) -> Result<String> {
            if size.iter().all(|&count| count == 1) {
                return Ok(self.plain("GlobalAveragePool", &[x]));
            }
            let even = |(length, &count): (&Dim, &usize)| length.exact_div(&count.into())?.size();
            if let Some(kernel) = shape[2..]
                .iter()
                .zip(size)
                .map(even)
                .collect::<Option<Vec<_>>>()
            {
                let attributes = vec![ints("kernel_shape", &kernel), ints("strides", &kernel)];
                return Ok(self.node("AveragePool", &[x], attributes));
            }
            // Each window becomes several nodes.
            const MOST_WINDOWS: usize = 1024;
            if size.iter().any(|&count| count > MOST_WINDOWS) {
                return Err(crate::Error::unsupported(format!(
                    "ONNX has no adaptive pooling, and {size:?} uneven windows are too many to spell \
                 out; use a size that divides the image's, or at most {MOST_WINDOWS}"
                )));
            }
            let mut x = x.to_owned();
            for (axis, &count) in (2..).zip(size) {
                let mut means = Vec::new();
                for i in 0..count {
                    let [start, end] = [(i, 0), (i + 1, count - 1)].map(|(i, rounding)| {
                        shape[axis]
                            .mul(&i.into())?
                            .add(&rounding.into())?
                            .floor_div(count as i64)
                    });
                    let window = self.slice(&x, axis, [&start?, &end?], 1)?;
                    means.push(self.reduce("ReduceMean", &window, &[axis], true));
                }
                let means: Vec<&str> = means.iter().map(String::as_str).collect();
                x = self.node("Concat", &means, vec![int("axis", axis)]);
            }
            Ok(x)
        }
    }
}
