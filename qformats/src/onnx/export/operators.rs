//! Each of the graph's float operators, in ONNX's.

// The graph's enums may grow. Where a last arm would hide a new variant, clippy points at it.
#![deny(clippy::wildcard_enum_match_arm)]

use qgraph::{Binary, Compare, DType, Dim, Node, Op, Reduction};

use super::images::conv_attributes;
use super::too_new;
use super::writer::{Writer, float, int, ints};
use crate::{Error, Result};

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
            Op::Binary(op) => self.binary(*op, &all, dtype)?,
            Op::Compare(compare) => match compare {
                Compare::Equal => self.plain("Equal", &all),
                Compare::Less => self.plain("Less", &all),
                Compare::LessOrEqual => self.plain("LessOrEqual", &all),
                Compare::NotEqual => {
                    let equal = self.plain("Equal", &all);
                    self.plain("Not", &[&equal])
                }
            },
            // Runtimes do not choose between single bytes.
            Op::Where if dtype.size() == 1 => {
                let [a, b] = [all[1], all[2]].map(|operand| self.cast(operand, DType::I32));
                let chosen = self.plain("Where", &[x, &a, &b]);
                self.cast(&chosen, dtype)
            }
            Op::Where => self.plain("Where", &all),
            Op::Clamp(clamp) => self.clamp(x, *clamp),
            Op::Unary(op) => self.unary(*op, x)?,
            Op::Softmax { axis, log } => {
                let op = if *log { "LogSoftmax" } else { "Softmax" };
                self.node(op, &all, vec![int("axis", *axis)])
            }
            Op::SafeSoftmax { axis } | Op::ExactSoftmax { axis } => {
                let note = if matches!(op, Op::ExactSoftmax { .. }) {
                    crate::onnx::EXACT_SOFTMAX
                } else {
                    ""
                };
                let weights = self.noted("Softmax", x, vec![int("axis", *axis)], note);
                let (undefined, zero) = (self.plain("IsNaN", &[&weights]), self.scalar(0f32));
                self.plain("Where", &[&undefined, &zero, &weights])
            }
            Op::MaxPool(pool) => self.max_pool(x, pool, shape),
            Op::AvgPool {
                pool,
                count_include_pad,
            } => self.average_pool(node, x, pool, *count_include_pad)?,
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
            Op::Resize(resize) => self.resize(x, resize, shape)?,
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
            } => self.pad(x, [before, after], *value, dtype),
            // OpenVINO takes a cast between floats and bytes for a part of a quantization, and drops it.
            Op::Cast { to }
                if matches!(
                    (dtype, *to),
                    (DType::F32, DType::I8 | DType::U8) | (DType::I8 | DType::U8, DType::F32)
                ) =>
            {
                let whole = self.cast(x, DType::I32);
                self.cast(&whole, *to)
            }
            Op::Cast { to } => self.cast(x, *to),
            Op::Identity => x.into(),
            Op::DynamicQuantize(dynamic) => self.rounded_at_run_time(x, *dynamic)?,
            Op::Quantize(_) | Op::Dequantize(_) | Op::Integer(_) | Op::Custom(_) => {
                return Err(Error::unsupported(format!(
                    "{} has no integer form",
                    op.name()
                )));
            }
            _ => return Err(too_new(op.name())),
        })
    }

    pub fn pad(&mut self, x: &str, amounts: [&[usize]; 2], value: f32, dtype: DType) -> String {
        let (pads, mut fill) = (self.axes(&amounts.concat()), self.scalar(value));
        let mut x = x.to_owned();
        if dtype != DType::F32 {
            fill = self.cast(&fill, dtype);
        } else if value != 0.0 {
            // OpenVINO would pad the codes, with the value cut to a byte.
            x = self.kept_in_float(&x);
        }
        self.plain("Pad", &[&x, &pads, &fill])
    }

    pub fn matmul_plus(&mut self, x: &str, weight: &str, bias: Option<&str>) -> String {
        let product = self.plain("MatMul", &[x, weight]);
        match bias {
            Some(bias) => self.plain("Add", &[&product, bias]),
            None => product,
        }
    }

    pub fn reduce(&mut self, op: &str, x: &str, axes: &[usize], keep_dims: bool) -> String {
        let axes = self.axes(axes);
        self.node(op, &[x, &axes], vec![int("keepdims", keep_dims)])
    }

    pub fn slice(&mut self, x: &str, axis: usize, ends: [&Dim; 2], step: usize) -> Result<String> {
        let [start, end] = ends.map(|end| self.sizes(std::slice::from_ref(end)));
        let (axis, step) = (
            self.axes(&[axis]),
            self.axes(&[step.min(i64::MAX as usize)]),
        );
        Ok(self.plain("Slice", &[x, &start?, &end?, &axis, &step]))
    }

    pub fn range(&mut self, start: &Dim, count: &Dim, step: i64) -> Result<String> {
        let first = self.scalar_size(start)?;
        if step == 0 || count.size() == Some(1) {
            let count = self.sizes(std::slice::from_ref(count))?;
            return Ok(self.plain("Expand", &[&first, &count]));
        }
        let end = self.scalar_size(&count.mul(&Dim::number(step))?.add(start)?)?;
        let step = self.scalar(step);
        Ok(self.plain("Range", &[&first, &end, &step]))
    }
}
