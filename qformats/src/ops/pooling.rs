//! Pooling.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        (
            "max_pool",
            "max_pool1d max_pool1d_with_indices max_pool2d max_pool2d_with_indices max_pool3d max_pool3d_with_indices",
            max_pool,
        ),
        ("avg_pool", "avg_pool1d avg_pool2d avg_pool3d", avg_pool),
        (
            "adaptive_avg_pool",
            "adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool3d",
            adaptive_avg_pool,
        ),
        (
            "max_pool",
            "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
            adaptive_max_pool,
        ),
        ("scatter", "max_unpool2d max_unpool3d", |call| {
            let (operands, size) = (
                [call.input()?, call.tensor("indices")?],
                call.sizes("output_size").required()?,
            );
            call.gives(operands, &|[x, indices]| {
                let first = x.rank().saturating_sub(size.len());
                let empty = x
                    .like(0)
                    .expand([&x.shape()?[..first], &[Dim::product(&size)?]].concat());
                empty
                    .scatter(
                        first,
                        indices.merge(first..x.rank())?,
                        x.merge(first..x.rank())?,
                        None,
                    )
                    .recut(first..first + 1, size.clone())
            })
        }),
    ];

    /// The digit in the operator's name.
    fn spatial_axes(call: &Call<'_, '_>) -> usize {
        call.name()
            .chars()
            .find_map(|character| character.to_digit(10))
            .unwrap_or(2) as usize
    }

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

    /// What `build` gives for the input with a batch axis, which it is lent if it has none.
    fn pool(call: &mut Call<'_, '_>, build: Formulas<1>) -> Result<Made> {
        let (x, axes) = (call.input()?, spatial_axes(call));
        call.gives_all([x], &|[x]| match x.rank() == axes + 1 {
            true => build([x.unsqueeze(0)?])?
                .into_iter()
                .map(|y| y.recut(0..1, Vec::new()))
                .collect(),
            false => build([x]),
        })
    }

    /// The position of each pixel in its image.
    fn numbers(x: Term) -> Result<Term> {
        let image = Vec::from_iter(x.shape()?.into_iter().skip(2));
        x.range(Dim::product(&image)?).reshape(image).between(2, 0)
    }

    fn max_pool(call: &mut Call<'_, '_>) -> Result<Made> {
        let (windows, needs_indices) = (windows(call, spatial_axes(call))?, call.needs(1));
        pool(call, &|[x]| {
            let largest = x.with(&|graph, x| graph.pool(x, windows.clone(), Op::MaxPool));
            Ok(if needs_indices {
                vec![largest, x.pooled_numbers(&windows, largest, numbers(x)?)?]
            } else {
                vec![largest]
            })
        })
    }

    fn avg_pool(call: &mut Call<'_, '_>) -> Result<Made> {
        let (windows, divisor) = (
            windows(call, spatial_axes(call))?,
            call.float("divisor_override")?,
        );
        let count_include_pad = call.flag("count_include_pad")?.unwrap_or(true);
        pool(call, &|[x]| {
            Ok(vec![match divisor {
                Some(divisor) => x.window_sums(&windows)? / divisor,
                None => x.with(&|graph, x| {
                    graph.pool(x, windows.clone(), |pool| Op::AvgPool {
                        pool,
                        count_include_pad,
                    })
                }),
            }])
        })
    }

    fn adaptive_avg_pool(call: &mut Call<'_, '_>) -> Result<Made> {
        let (axes, mut size) = (spatial_axes(call), call.sizes("output_size").required()?);
        size.resize(axes, size.first().cloned().unwrap_or(1.into()));
        pool(call, &|[mut x]| {
            match size.iter().map(Dim::size).collect::<Option<Vec<_>>>() {
                Some(size) if axes < 3 => x = x.op(Op::AdaptiveAvgPool { size }, &[]),
                Some(size) if size == [1; 3] => x = x.mean(2..5, true),
                _ => {
                    for (axis, count) in (2..).zip(&size) {
                        let [positions, counts] = x.adaptive_windows(axis, count)?;
                        let counts = counts.along(axis, axes + 3)?;
                        x = x
                            .gather(axis, positions)
                            .only(counts, 0)
                            .sum([axis + 1], false)
                            / counts.float().sum([axis + 1], false);
                    }
                }
            }
            Ok(vec![x])
        })
    }

    fn adaptive_max_pool(call: &mut Call<'_, '_>) -> Result<Made> {
        let axes = spatial_axes(call);
        let (size, needs_indices) = (
            call.per_axis("output_size", axes).required()?,
            call.needs(1),
        );
        pool(call, &|[mut x]| {
            let shape = x.shape()?;
            let window = |(length, &count): (&Dim, &usize)| length.exact_div(&count.into())?.size();
            match shape
                .iter()
                .skip(2)
                .zip(&size)
                .map(window)
                .collect::<Option<Vec<_>>>()
            {
                _ if needs_indices => {}
                Some(kernel) => {
                    let windows = Pool {
                        stride: kernel.clone(),
                        kernel,
                        ..Pool::uniform(axes, 1, 1, 0)
                    };
                    return Ok(vec![
                        x.with(&|graph, x| graph.pool(x, windows.clone(), Op::MaxPool)),
                    ]);
                }
                None if size == vec![1; axes] => {
                    return Ok(vec![x.reduce(Reduction::Max, 2..axes + 2, true)]);
                }
                None => {}
            }
            let mut numbers = numbers(x)?.expand(shape);
            for (axis, &count) in (2..axes + 2).zip(&size).rev() {
                let [positions, _] = x.adaptive_windows(axis, &count.into())?;
                let best = x
                    .gather(axis, positions)
                    .op(Op::ArgMax { axis: axis + 1 }, &[])
                    .unsqueeze(axis + 1)?;
                let [largest, its_number] = [x, numbers].map(|all| {
                    all.gather(axis, positions)
                        .take(axis + 1, best)
                        .at(axis + 1, 0)
                });
                (x, numbers) = (largest?, its_number?);
            }
            Ok(vec![x, numbers])
        })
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
        ("GlobalLpPool", "pow sum", |c| {
            let order = c.int("p", 2)? as f64;
            c.formula(&|[x]| Ok(x.norm(order, &Vec::from_iter(2..x.rank()), true)))
        }),
        ("LpPool", "pow sum", |c| {
            let order = c.int("p", 2)? as f64;
            let (x, pool) = convolution::padded_window(c, c.input(0)?, None, Some(0.0))?;
            c.gives([x], &|[x]| {
                Ok(x.abs().pow(order).window_sums(&pool)?.pow(1.0 / order))
            })
        }),
        ("MaxUnpool", "scatter", |c| {
            let (pool, mut shape) = (
                convolution::window(c, c.input(0)?, None)?,
                c.shape(c.input(0)?),
            );
            for (axis, length) in shape[2..].iter_mut().enumerate() {
                let margins = (pool.pad_before[axis] + pool.pad_after[axis]) as i64;
                *length = length
                    .plus(-1)?
                    .mul(&pool.stride[axis].into())?
                    .plus(pool.kernel[axis] as i64 - margins)?;
            }
            let shape = c.dim_list("output_shape", 2)?.unwrap_or(shape);
            c.formula(&|[x, indices]| {
                Ok(x.like(0)
                    .expand(vec![Dim::product(&shape)?])
                    .put(0, indices, x, None)?
                    .reshape(shape.clone()))
            })
        }),
    ];

    pub fn max_pool(call: &mut Call<'_, '_>) -> Made {
        let (mut x, by_columns) = (call.input(0)?, call.flag("storage_order", false)?);
        let given = x;
        let dtype = call.dtype(x);
        let codes = matches!(dtype, DType::I8 | DType::U8);
        let unit = Quantization::per_tensor(dtype, 1.0, 0);
        if codes {
            x = call.emit(Op::Dequantize(unit.clone()), &[x])?;
        }
        let (x, pool) = convolution::padded_window(call, x, None, Some(f32::NEG_INFINITY))?;
        let largest = call.compose().pool(x, pool.clone(), Op::MaxPool)?;
        if codes {
            return one(call.emit(Op::Quantize(unit), &[largest]));
        }
        if call.outputs == 1 || x != given {
            return Ok(vec![largest]);
        }
        call.gives_all([x, largest], &|[x, largest]| {
            let (shape, mut axes) = (x.shape()?, Vec::from_iter(0..x.rank()));
            let numbers = x.range(x.count()?).reshape(shape.clone());
            let found = x.pooled_numbers(&pool, largest, numbers)?;
            axes[2..].reverse();
            let by_columns = by_columns.then(|| {
                numbers
                    .reshape(axes.iter().map(|&axis| shape[axis].clone()).collect())
                    .permute(axes)
                    .flat()
            });
            Ok(vec![
                largest,
                by_columns
                    .transpose()?
                    .map_or(found, |numbers| numbers.gather(0, found)),
            ])
        })
    }

    pub fn average_pool(call: &mut Call<'_, '_>) -> Made {
        let count_include_pad = call.flag("count_include_pad", false)?;
        let (x, pool) = convolution::padded_window(
            call,
            call.input(0)?,
            None,
            count_include_pad.then_some(0.0),
        )?;
        one(call.compose().pool(x, pool, |pool| Op::AvgPool {
            pool,
            count_include_pad,
        }))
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
