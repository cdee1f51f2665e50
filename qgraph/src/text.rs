//! The printed form of a graph: one line for each value.
//!
//! A grid reads `<scale,zero point>`, then whatever is unusual about it. Attributes that have their
//! usual value are left out. The body of a user's operator is indented below it.

use std::collections::BTreeSet;
use std::fmt::{self, Debug, Display, Formatter};

use crate::codes::type_range;
use crate::{
    Attribute, Clamp, Codes, Data, Dynamic, Graph, Node, Op, Quantization, RangeRule, Rounding,
    Tensor, ValueId,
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
            for body in self.producer(id).iter().flat_map(|node| node.op.bodies()) {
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
        Op::Clamp(Clamp::RELU | Clamp::RELU6) => Ok(()),
        Op::DynamicQuantize(dynamic) => write!(f, " {dynamic}"),
        Op::Quantize(grid) | Op::Dequantize(grid) => write!(f, " {grid}"),
        Op::Integer(integer) => {
            write_attributes(f, &integer.op)?;
            if let Some(next) = integer.follower() {
                write!(f, " then {}", next.name())?;
                write_attributes(f, &next)?;
            }
            (integer.output.iter()).try_for_each(|grid| write!(f, " {grid}"))
        }
        Op::Custom(custom) => (custom.attributes().iter())
            .try_for_each(|(name, value)| write!(f, " {}={value}", Name(name))),
        _ => write_settings(f, &op.settings()),
    }
}

fn write_settings(f: &mut Formatter<'_>, settings: &[(String, Attribute)]) -> fmt::Result {
    for (at, (name, value)) in settings.iter().enumerate() {
        let items = value.as_list().unwrap_or(std::slice::from_ref(value));
        let all = |usual| items.iter().all(|item| item.as_int() == Some(usual));
        match (name.as_str(), value) {
            // The name or the result's type says these.
            ("log" | "shape" | "size" | "count" | "to" | "keep_dims", _) => {}
            ("stride" | "dilation" | "groups" | "step", _) if all(1) => {}
            ("pad_before", _) if all(0) => {}
            ("pad_before", _) => write!(f, " pad={}", bare(value))?,
            ("pad_after", _) if *value == settings[at - 1].1 => {}
            (_, Attribute::None | Attribute::Bool(false)) => {}
            (_, Attribute::Bool(true)) => write!(f, " {name}")?,
            _ => write!(f, " {name}={}", bare(value))?,
        }
    }
    Ok(())
}

fn bare(value: &Attribute) -> String {
    match value {
        Attribute::Text(text) => text.clone(),
        &Attribute::Float(real) if f64::from(real as f32) == real => format!("{:?}", real as f32),
        Attribute::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(bare)).join(",")),
        _ => value.to_string(),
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
