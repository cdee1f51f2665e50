//! The printed form of a graph: one line for each value.
//!
//! A grid reads `<scale,zero point>`, then whatever is unusual about it. Attributes that have their
//! usual value are left out. The body of a user's operator is indented below it.

use std::collections::BTreeSet;
use std::fmt::{self, Debug, Display, Formatter};

use crate::codes::type_range;
use crate::{
    Clamp, Codes, Data, Dynamic, Graph, Node, Op, Pool, Quantization, RangeRule, Rounding, Tensor,
    Unary, ValueId,
};

/// Lists longer than this are not written out.
const SHORT: usize = 4;

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_lines(f, "", &BTreeSet::new())
    }
}

impl Graph {
    /// Writes all values but a body's `operands`, and then the outputs.
    fn write_lines(
        &self,
        f: &mut Formatter<'_>,
        indent: &str,
        operands: &BTreeSet<ValueId>,
    ) -> fmt::Result {
        for id in self.value_ids().filter(|id| !operands.contains(id)) {
            let value = self.value(id);
            let typed = format!(
                "{}: {}{}",
                Name(&value.name),
                value.dtype,
                List(&value.shape)
            );
            f.write_str(indent)?;
            match (self.producer(id), &value.constant) {
                (Some(node), _) => {
                    write!(f, "{typed} = ")?;
                    self.write_node(f, node)?;
                }
                (None, Some(tensor)) if tensor.len() <= SHORT => {
                    write!(f, "const {typed} = {}", elements(tensor))?
                }
                (None, Some(_)) => write!(f, "const {typed}")?,
                (None, None) => write!(f, "input {typed}")?,
            }
            writeln!(f)?;
            if let Some(body) = self.producer(id).and_then(|node| node.op.body()) {
                let operands = body.operands().iter().copied().collect();
                body.graph()
                    .write_lines(f, &format!("{indent}    "), &operands)?;
            }
        }
        for output in self.outputs() {
            let (name, value) = (Name(&output.name), Name(&self.value(output.value).name));
            writeln!(f, "{indent}output {name} = {value}")?;
        }
        Ok(())
    }

    fn write_node(&self, f: &mut Formatter<'_>, node: &Node) -> fmt::Result {
        let mut operands: Vec<String> = node
            .inputs
            .iter()
            .map(|&id| Name(&self.value(id).name).to_string())
            .collect();
        if let Op::Integer(integer) = &node.op {
            f.write_str("int ")?;
            operands[0].extend(integer.dynamic.as_ref().map(Dynamic::to_string));
            for (operand, grid) in operands.iter_mut().zip(&integer.inputs) {
                operand.extend(grid.as_ref().map(Quantization::to_string));
            }
        }
        if let Op::Custom(custom) = &node.op {
            f.write_str(if custom.body().is_some() {
                "user "
            } else {
                "opaque "
            })?;
            for (operand, name) in operands.iter_mut().zip(custom.operands()) {
                *operand = format!("{}={operand}", Name(name));
            }
        }
        write!(f, "{}({})", Name(node.op.name()), operands.join(", "))?;
        write_attributes(f, &node.op)?;
        if !node.module.is_empty() {
            write!(f, "  # {}", Name(&node.module))?;
        }
        Ok(())
    }
}

fn write_attributes(f: &mut Formatter<'_>, op: &Op) -> fmt::Result {
    match op {
        Op::Conv(conv) => {
            write_window(
                f,
                [
                    &conv.stride,
                    &conv.dilation,
                    &conv.pad_before,
                    &conv.pad_after,
                ],
            )?;
            write_if(f, conv.groups != 1, format_args!("groups={}", conv.groups))
        }
        Op::BatchNorm { epsilon } | Op::LayerNorm { epsilon } => write!(f, " epsilon={epsilon:?}"),
        Op::Clamp(Clamp::RELU | Clamp::RELU6) => Ok(()),
        Op::Clamp(Clamp { min, max }) => write!(f, " min={min:?} max={max:?}"),
        Op::Unary(Unary::LeakyRelu(slope)) => write!(f, " slope={slope:?}"),
        Op::Unary(Unary::Elu(alpha)) => write!(f, " alpha={alpha:?}"),
        Op::Resize(resize) => {
            write!(
                f,
                " sampling={:?} coordinates={:?}",
                resize.sampling, resize.coordinates
            )?;
            resize
                .factors
                .iter()
                .try_for_each(|factors| write!(f, " factors={}", List(factors)))
        }
        Op::DepthToSpace { block } => write!(f, " block={}", List(block)),
        Op::Range { start, step, .. } => write!(f, " start={start} step={step}"),
        Op::DynamicQuantize(dynamic) => write!(f, " {dynamic}"),
        Op::Softmax { axis, .. }
        | Op::SafeSoftmax { axis }
        | Op::ExactSoftmax { axis }
        | Op::ArgMax { axis }
        | Op::CumSum { axis }
        | Op::Gather { axis }
        | Op::Concat { axis } => write!(f, " axis={axis}"),
        Op::MaxPool(pool) => write_pool(f, pool),
        Op::AvgPool {
            pool,
            count_include_pad,
        } => {
            write_pool(f, pool)?;
            write_if(f, *count_include_pad, "count_include_pad")
        }
        Op::Mean { axes, .. } | Op::Reduce { axes, .. } | Op::Permute { axes } => {
            write!(f, " axes={}", List(axes))
        }
        Op::Slice {
            axis,
            start,
            end,
            step,
        } => {
            write!(f, " axis={axis} start={start} end={end}")?;
            write_if(f, *step != 1, format_args!("step={step}"))
        }
        Op::Pad {
            before,
            after,
            value,
        } => write!(
            f,
            " before={} after={} value={value:?}",
            List(before),
            List(after)
        ),
        Op::Quantize(grid) | Op::Dequantize(grid) => write!(f, " {grid}"),
        Op::Integer(integer) => {
            write_attributes(f, &integer.op)?;
            if let Some(next) = integer.follower() {
                write!(f, " then {}", next.name())?;
                write_attributes(f, &next)?;
            }
            integer
                .output
                .iter()
                .try_for_each(|grid| write!(f, " {grid}"))
        }
        Op::Custom(custom) => (custom.attributes().iter())
            .try_for_each(|(name, value)| write!(f, " {}={value}", Name(name))),
        // The name and the result's type say it all.
        Op::Linear
        | Op::MatMul
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Where
        | Op::Unary(_)
        | Op::AdaptiveAvgPool { .. }
        | Op::Reshape { .. }
        | Op::Expand { .. }
        | Op::Cast { .. }
        | Op::Identity => Ok(()),
    }
}

fn write_pool(f: &mut Formatter<'_>, pool: &Pool) -> fmt::Result {
    write!(f, " kernel={}", List(&pool.kernel))?;
    write_window(
        f,
        [
            &pool.stride,
            &pool.dilation,
            &pool.pad_before,
            &pool.pad_after,
        ],
    )?;
    write_if(f, pool.ceil_mode, "ceil_mode")
}

fn write_window(
    f: &mut Formatter<'_>,
    [stride, dilation, before, after]: [&[usize]; 4],
) -> fmt::Result {
    for (name, list, usual) in [
        ("stride", stride, 1),
        ("dilation", dilation, 1),
        ("pad", before, 0),
    ] {
        write_if(
            f,
            list.iter().any(|&n| n != usual),
            format_args!("{name}={}", List(list)),
        )?;
    }
    write_if(
        f,
        after != before,
        format_args!("pad_after={}", List(after)),
    )
}

fn write_if(f: &mut Formatter<'_>, wanted: bool, attribute: impl Display) -> fmt::Result {
    if wanted {
        write!(f, " {attribute}")
    } else {
        Ok(())
    }
}

impl Display for Quantization {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.axis, &self.scales[..], &self.zero_points[..]) {
            (None, [scale], [zero_point]) => write!(f, "<{scale:?},{zero_point}")?,
            (_, scales, zeros) if scales.len() <= SHORT => {
                write!(f, "<{},{}", List(scales), List(zeros))?
            }
            (_, scales, _) => write!(f, "<{}_scales", scales.len())?,
        }
        if let Some(axis) = self.axis {
            write!(f, ",axis={axis}")?;
        }
        if type_range(self.dtype) != (self.qmin..=self.qmax) {
            write!(f, ",{}..{}", self.qmin, self.qmax)?;
        }
        f.write_str(match self.rounding {
            Rounding::PyTorch => ">",
            Rounding::Onnx => ",onnx>",
        })
    }
}

impl Display for Dynamic {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "<{},", format!("{:?}", self.scope).to_lowercase())?;
        let (name, Codes { qmin, qmax, .. }) = match self.rule {
            RangeRule::Fixed { zero_point } => return write!(f, "{zero_point}>"),
            RangeRule::MinMax => return f.write_str("min_max>"),
            RangeRule::Int16 { limit } => return write!(f, "int16,{limit}>"),
            RangeRule::Words => return f.write_str("words>"),
            RangeRule::Onnx => return f.write_str("onnx>"),
            RangeRule::Affine(codes) => ("affine", codes),
            RangeRule::Symmetric(codes) => ("symmetric", codes),
            RangeRule::Nudged(codes) => ("nudged", codes),
        };
        write!(f, "{name},{qmin}..{qmax}>")
    }
}

fn elements(tensor: &Tensor) -> String {
    match tensor.data() {
        Data::F32(values) => List(values).to_string(),
        Data::I8(values) => List(values).to_string(),
        Data::U8(values) => List(values).to_string(),
        Data::I32(values) => List(values).to_string(),
        Data::I64(values) => List(values).to_string(),
        Data::Bool(values) => List(values).to_string(),
    }
}

pub(crate) struct List<'a, T>(pub &'a [T]);

impl<T: Debug> Display for List<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let items: Vec<String> = self.0.iter().map(|item| format!("{item:?}")).collect();
        write!(f, "[{}]", items.join(","))
    }
}

/// A name from a user's file: quoted and escaped unless it is plain.
pub(crate) struct Name<'a>(pub &'a str);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plain = !self.0.is_empty()
            && self
                .0
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_./:".contains(c));
        if plain {
            f.write_str(self.0)
        } else {
            write!(f, "{:?}", self.0)
        }
    }
}
