//! Each of the graph's float operators, in ONNX's.

use qgraph::{
    Binary, Compare, Conv, Coordinates, DType, Dim, Node, Op, Pool, RangeRule, Reduction, Resize,
    Sampling, Unary,
};

use super::writer::{Writer, float, int, ints, text};
use crate::onnx::proto::Attribute;
use crate::{Error, Result};

pub(super) fn conv_attributes(conv: &Conv, kernel: &[usize]) -> Vec<Attribute> {
    vec![
        ints("kernel_shape", kernel),
        ints("strides", &conv.stride),
        ints("dilations", &conv.dilation),
        ints("pads", &[&conv.pad_before[..], &conv.pad_after].concat()),
        int("group", conv.groups),
    ]
}

fn pool_attributes(pool: &Pool) -> Vec<Attribute> {
    let mut attributes = vec![
        ints("kernel_shape", &pool.kernel),
        ints("strides", &pool.stride),
        ints("pads", &[&pool.pad_before[..], &pool.pad_after].concat()),
        int("ceil_mode", pool.ceil_mode),
    ];
    // ONNX Runtime's int8 average does not know this attribute.
    if pool.dilation.iter().any(|&dilation| dilation > 1) {
        attributes.push(ints("dilations", &pool.dilation));
    }
    attributes
}

impl Writer<'_> {
    /// Writes `op`, which is the node's or the one inside it. The last operand is of type `dtype`.
    pub fn operator(
        &mut self,
        node: &Node,
        op: &Op,
        operands: &[String],
        dtype: DType,
    ) -> Result<String> {
        let all: Vec<&str> = operands.iter().map(String::as_str).collect();
        let x = all.first().copied().unwrap_or_default();
        let shape = node.inputs.first().map_or(&[][..], |&id| self.shape(id));
        Ok(match op {
            Op::Conv(conv) => {
                let kernel = self.shape(node.inputs[1])[2..].iter().filter_map(Dim::size);
                self.node("Conv", &all, conv_attributes(conv, &Vec::from_iter(kernel)))
            }
            Op::Linear if shape.len() == 2 => self.node("Gemm", &all, vec![int("transB", 1)]),
            Op::Linear => {
                let weight = self.plain("Transpose", &[all[1]]);
                self.matmul_plus(x, &weight, all.get(2).copied())
            }
            Op::MatMul => self.plain("MatMul", &all),
            Op::BatchNorm { epsilon } => self.node(
                "BatchNormalization",
                &all,
                vec![float("epsilon", *epsilon as f32)],
            ),
            Op::LayerNorm { epsilon } => {
                let attributes = vec![float("epsilon", *epsilon as f32)];
                if all.len() == 3 {
                    return Ok(self.node("LayerNormalization", &all, attributes));
                }
                let (unit, length) = (self.scalar(1f32), self.sizes(&shape[shape.len() - 1..])?);
                let weight = self.plain("Expand", &[&unit, &length]);
                self.node("LayerNormalization", &[x, &weight], attributes)
            }
            Op::Binary(Binary::Prelu) if shape != self.shape(node.output()) => {
                let wanted = self.sizes(self.shape(node.output()))?;
                let x = self.plain("Expand", &[x, &wanted]);
                self.plain("PRelu", &[&x, all[1]])
            }
            Op::Binary(op) => self.binary(*op, &all, dtype),
            Op::Compare(Compare::Equal) => self.plain("Equal", &all),
            Op::Compare(Compare::Less) => self.plain("Less", &all),
            Op::Compare(Compare::LessOrEqual) => self.plain("LessOrEqual", &all),
            Op::Compare(Compare::NotEqual) => {
                let equal = self.plain("Equal", &all);
                self.plain("Not", &[&equal])
            }
            // Runtimes do not choose between single bytes.
            Op::Where if dtype.size() == 1 => {
                let [a, b] = [all[1], all[2]].map(|operand| self.cast(operand, DType::I32));
                let chosen = self.plain("Where", &[x, &a, &b]);
                self.cast(&chosen, dtype)
            }
            Op::Where => self.plain("Where", &all),
            Op::Clamp(clamp) => self.clamp(x, *clamp),
            Op::Unary(op) => self.unary(*op, x),
            Op::Softmax { axis, log } => {
                let op = if *log { "LogSoftmax" } else { "Softmax" };
                self.node(op, &all, vec![int("axis", *axis)])
            }
            Op::SafeSoftmax { axis } => {
                let weights = self.node("Softmax", &all, vec![int("axis", *axis)]);
                let (undefined, zero) = (self.plain("IsNaN", &[&weights]), self.scalar(0f32));
                self.plain("Where", &[&undefined, &zero, &weights])
            }
            Op::MaxPool(pool) => self.node("MaxPool", &all, pool_attributes(pool)),
            Op::AvgPool {
                pool,
                count_include_pad,
            } => {
                let mut attributes = pool_attributes(pool);
                attributes.push(int("count_include_pad", *count_include_pad));
                self.node("AveragePool", &all, attributes)
            }
            Op::AdaptiveAvgPool { size } => self.adaptive_pool(x, shape, size)?,
            Op::Mean {
                axes,
                keep_dims: true,
            } if shape.len() == 4 && axes == &[2, 3] => self.plain("GlobalAveragePool", &all),
            Op::Mean { axes, keep_dims } => self.reduce("ReduceMean", x, axes, *keep_dims),
            Op::Reduce {
                reduction,
                axes,
                keep_dims,
            } => {
                let op = match reduction {
                    Reduction::Sum => "ReduceSum",
                    Reduction::Product => "ReduceProd",
                    Reduction::Min => "ReduceMin",
                    Reduction::Max => "ReduceMax",
                };
                if dtype != DType::Bool {
                    return Ok(self.reduce(op, x, axes, *keep_dims));
                }
                let (numbers, zero) = (self.cast(x, DType::I32), self.scalar(0i32));
                let reduced = self.reduce(op, &numbers, axes, *keep_dims);
                self.plain("Greater", &[&reduced, &zero])
            }
            Op::ArgMax { axis } => {
                self.node("ArgMax", &all, vec![int("axis", *axis), int("keepdims", 0)])
            }
            Op::CumSum { axis } => {
                let axis = self.scalar(*axis as i64);
                self.plain("CumSum", &[x, &axis])
            }
            Op::Resize(resize) => self.resize(x, resize, self.shape(node.output()))?,
            Op::DepthToSpace { block } => {
                self.depth_to_space(x, block, shape, self.shape(node.output()))?
            }
            Op::Gather { axis } => self.node("Gather", &all, vec![int("axis", *axis)]),
            Op::Range { start, count, step } => self.range(start, count, *step)?,
            Op::Concat { axis } => self.node("Concat", &all, vec![int("axis", *axis)]),
            Op::Reshape { shape } => self.reshape(x, shape)?,
            Op::Permute { axes } if axes.is_empty() => x.into(),
            Op::Permute { axes } => self.node("Transpose", &all, vec![ints("perm", axes)]),
            Op::Slice {
                axis,
                start,
                end,
                step,
            } => self.slice(x, *axis, [start, end], *step)?,
            Op::Expand { shape } => {
                let shape = self.sizes(shape)?;
                self.plain("Expand", &[x, &shape])
            }
            Op::Pad {
                before,
                after,
                value,
            } => {
                let (pads, mut value) = (
                    self.axes(&[&before[..], after].concat()),
                    self.scalar(*value),
                );
                if dtype != DType::F32 {
                    value = self.cast(&value, dtype);
                }
                self.plain("Pad", &[x, &pads, &value])
            }
            Op::Cast { to } => self.cast(x, *to),
            Op::Identity => x.into(),
            Op::DynamicQuantize(dynamic) if dynamic.rule == RangeRule::Words => x.into(),
            Op::DynamicQuantize(_) => {
                let [codes, scale, zero_point] = self.dynamic_codes(x);
                self.plain("DequantizeLinear", &[&codes, &scale, &zero_point])
            }
            Op::Quantize(_) | Op::Dequantize(_) | Op::Integer(_) => {
                return Err(Error::unsupported(format!(
                    "{} has no integer form",
                    op.name()
                )));
            }
        })
    }

    pub fn matmul_plus(&mut self, x: &str, weight: &str, bias: Option<&str>) -> String {
        let product = self.plain("MatMul", &[x, weight]);
        match bias {
            Some(bias) => self.plain("Add", &[&product, bias]),
            None => product,
        }
    }

    fn binary(&mut self, op: Binary, operands: &[&str], dtype: DType) -> String {
        let name = match op {
            Binary::Add => "Add",
            Binary::Sub => "Sub",
            Binary::Mul => "Mul",
            Binary::Div => "Div",
            Binary::Min => "Min",
            Binary::Max => "Max",
            Binary::Pow => "Pow",
            Binary::Prelu => "PRelu",
            Binary::And => "And",
            Binary::Or => "Or",
            Binary::Remainder if dtype != DType::F32 => "Mod",
            Binary::Remainder => {
                let quotient = self.plain("Div", operands);
                let quotient = self.plain("Floor", &[&quotient]);
                let multiple = self.plain("Mul", &[&quotient, operands[1]]);
                return self.plain("Sub", &[operands[0], &multiple]);
            }
        };
        self.plain(name, operands)
    }

    fn unary(&mut self, op: Unary, x: &str) -> String {
        let name = match op {
            Unary::Sigmoid => "Sigmoid",
            Unary::Tanh => "Tanh",
            Unary::Hardswish => "HardSwish",
            Unary::Neg => "Neg",
            Unary::Abs => "Abs",
            Unary::Exp => "Exp",
            Unary::Sqrt => "Sqrt",
            Unary::Erf => "Erf",
            Unary::Log => "Log",
            Unary::Sin => "Sin",
            Unary::Cos => "Cos",
            Unary::Floor => "Floor",
            Unary::Round => "Round",
            Unary::Softplus => "Softplus",
            Unary::Hardsigmoid => {
                return self.node("HardSigmoid", &[x], vec![float("alpha", 1.0 / 6.0)]);
            }
            Unary::LeakyRelu(slope) => {
                return self.node("LeakyRelu", &[x], vec![float("alpha", slope)]);
            }
            Unary::Elu(alpha) => return self.node("Elu", &[x], vec![float("alpha", alpha)]),
            Unary::Silu => {
                let gate = self.plain("Sigmoid", &[x]);
                return self.plain("Mul", &[x, &gate]);
            }
            Unary::Gelu => {
                let scaled = self.with_number("Div", x, std::f32::consts::SQRT_2);
                return self.gelu(x, "Erf", &scaled);
            }
            Unary::GeluTanh => {
                let cube = self.with_number("Pow", x, 3.0);
                let cube = self.with_number("Mul", &cube, 0.044715);
                let sum = self.plain("Add", &[x, &cube]);
                let scaled = self.with_number("Mul", &sum, std::f32::consts::FRAC_2_PI.sqrt());
                return self.gelu(x, "Tanh", &scaled);
            }
        };
        self.plain(name, &[x])
    }

    /// `x * (1 + curve(argument)) / 2`.
    fn gelu(&mut self, x: &str, curve: &str, argument: &str) -> String {
        let gate = self.plain(curve, &[argument]);
        let gate = self.with_number("Add", &gate, 1.0);
        let doubled = self.plain("Mul", &[x, &gate]);
        self.with_number("Mul", &doubled, 0.5)
    }

    fn reduce(&mut self, op: &str, x: &str, axes: &[usize], keep_dims: bool) -> String {
        let axes = self.axes(axes);
        self.node(op, &[x, &axes], vec![int("keepdims", keep_dims)])
    }

    fn slice(&mut self, x: &str, axis: usize, ends: [&Dim; 2], step: usize) -> Result<String> {
        let [start, end] = ends.map(|end| self.sizes(std::slice::from_ref(end)));
        let (axis, step) = (
            self.axes(&[axis]),
            self.axes(&[step.min(i64::MAX as usize)]),
        );
        Ok(self.plain("Slice", &[x, &start?, &end?, &axis, &step]))
    }

    fn range(&mut self, start: &Dim, count: &Dim, step: i64) -> Result<String> {
        let first = self.scalar_size(start)?;
        if step == 0 || count.size() == Some(1) {
            let count = self.sizes(std::slice::from_ref(count))?;
            return Ok(self.plain("Expand", &[&first, &count]));
        }
        let end = self.scalar_size(&count.mul(&Dim::number(step))?.add(start)?)?;
        let step = self.scalar(step);
        Ok(self.plain("Range", &[&first, &end, &step]))
    }

    fn adaptive_pool(&mut self, x: &str, shape: &[Dim], size: &[usize]) -> Result<String> {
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

    fn resize(&mut self, x: &str, resize: &Resize, result: &[Dim]) -> Result<String> {
        let coordinates = match resize.coordinates {
            Coordinates::Asymmetric => "asymmetric",
            Coordinates::HalfPixel => "half_pixel",
            Coordinates::HalfPixelOrFirst => "pytorch_half_pixel",
            Coordinates::HalfPixelSymmetric => "half_pixel_symmetric",
            Coordinates::AlignCorners => "align_corners",
        };
        let sampling = match resize.sampling {
            Sampling::Floor => text("nearest_mode", "floor"),
            Sampling::Ceil => text("nearest_mode", "ceil"),
            Sampling::RoundDown => text("nearest_mode", "round_prefer_floor"),
            Sampling::RoundUp => text("nearest_mode", "round_prefer_ceil"),
            Sampling::Linear => text("mode", "linear"),
        };
        let attributes = vec![
            text("coordinate_transformation_mode", coordinates),
            sampling,
        ];
        let (scales, sizes) = match &resize.factors {
            Some(factors) => {
                let scales = [1.0, 1.0]
                    .iter()
                    .chain(factors)
                    .map(|&factor| factor as f32);
                (self.list(scales.collect()), String::new())
            }
            None => (String::new(), self.sizes(result)?),
        };
        let inputs = [x, "", &scales, &sizes];
        Ok(self.node(
            "Resize",
            &inputs[..if sizes.is_empty() { 3 } else { 4 }],
            attributes,
        ))
    }

    fn depth_to_space(
        &mut self,
        x: &str,
        block: &[usize],
        shape: &[Dim],
        result: &[Dim],
    ) -> Result<String> {
        let order: &[usize] = match *block {
            [rows, columns] if rows == columns => {
                return Ok(self.node("DepthToSpace", &[x], vec![int("blocksize", rows)]));
            }
            [_, _] => &[0, 3, 4, 1, 5, 2],
            _ => &[0, 2, 3, 1],
        };
        let split = [&shape[..1], &Dim::shape(block), &result[1..2], &shape[2..]].concat();
        let split = self.reshape(x, &split)?;
        let spread = self.node("Transpose", &[&split], vec![ints("perm", order)]);
        self.reshape(&spread, result)
    }
}
