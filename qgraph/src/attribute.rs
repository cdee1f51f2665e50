//! Operators' settings as plain data, which patterns fix or capture and users' operators carry.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Clamp, Dim, Op, Pool, Quantization, RangeRule, Unary};

/// Attributes by name.
pub type Attributes = BTreeMap<String, Attribute>;

/// One setting of an operator. In JSON it is the plain value, and `{"float":"inf"}` for a float
/// that is not finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Attribute {
    /// Python's `None`.
    None,
    /// A flag.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A string, an element type such as `i8`, or a size that holds symbols.
    Text(String),
    /// Several values.
    List(Vec<Attribute>),
    /// A real number.
    Float(#[serde(with = "any_double")] f64),
}

mod any_double {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Finite(f64),
        Other { float: String },
    }

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        let float = value.to_string();
        match value.is_finite() {
            true => Stored::Finite(*value).serialize(serializer),
            false => Stored::Other { float }.serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        match Stored::deserialize(deserializer)? {
            Stored::Finite(number) => Ok(number),
            Stored::Other { float } => float.parse().map_err(serde::de::Error::custom),
        }
    }
}

impl Attribute {
    /// The value of a whole number.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    /// The value of a whole or real number.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    /// The text of a string.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The items of a list.
    pub fn as_list(&self) -> Option<&[Self]> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }

    /// Equality for patterns. Files hold many floats as f32, so 0.1 is to match either form.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(a), Self::List(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.agrees_with(b))
            }
            (Self::Float(a), b) | (b, Self::Float(a)) => {
                b.as_float().is_some_and(|b| b as f32 == *a as f32)
            }
            _ => self == other,
        }
    }
}

macro_rules! attribute_from {
    ($($type:ty => |$value:ident| $attribute:expr),* $(,)?) => {$(
        impl From<$type> for Attribute {
            fn from($value: $type) -> Self {
                $attribute
            }
        }
    )*};
}

attribute_from! {
    bool => |flag| Self::Bool(flag),
    i32 => |number| Self::Int(number.into()),
    i64 => |number| Self::Int(number),
    usize => |number| Self::Int(number.try_into().unwrap_or(i64::MAX)),
    f32 => |number| Self::Float(number.into()),
    f64 => |number| Self::Float(number),
    &str => |text| Self::Text(text.into()),
    String => |text| Self::Text(text),
    Dim => |dim| dim.as_number().map_or_else(|| dim.to_string().into(), Self::Int),
}

impl<T: Into<Attribute>> From<Vec<T>> for Attribute {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Attribute>, const N: usize> From<[T; N]> for Attribute {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: Into<Attribute>> From<Option<T>> for Attribute {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl fmt::Display for Attribute {
    /// A long list is cut short.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        match self {
            Self::None => f.write_str("none"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::List(items) if items.len() > SHOWN => write!(f, "[{}_items]", items.len()),
            Self::List(items) => {
                let items = Vec::from_iter(items.iter().map(Self::to_string));
                write!(f, "[{}]", items.join(","))
            }
        }
    }
}

/// Attributes that are named after the variables that hold them.
macro_rules! named {
    ($($name:ident),*) => {
        Attributes::from([$((stringify!($name).to_owned(), $name.to_owned().into())),*])
    };
}

/// The name of a variant, in lower case.
fn word(variant: impl fmt::Debug) -> String {
    let text = format!("{variant:?}").to_lowercase();
    text.chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}

impl Quantization {
    pub(crate) fn attributes(&self) -> Attributes {
        let (scale, zero_point): (Attribute, Attribute) =
            match (self.axis, &self.scales[..], &self.zero_points[..]) {
                (None, &[scale], &[zero_point]) => (scale.into(), zero_point.into()),
                _ => (self.scales.clone().into(), self.zero_points.clone().into()),
            };
        let (axis, qmin, qmax) = (self.axis, self.qmin, self.qmax);
        let (dtype, rounding) = (self.dtype.name(), word(self.rounding));
        named!(scale, zero_point, axis, qmin, qmax, dtype, rounding)
    }
}

impl Pool {
    fn attributes(&self) -> Attributes {
        let Self {
            kernel,
            stride,
            dilation,
            pad_before,
            pad_after,
            ceil_mode,
        } = self;
        named!(kernel, stride, dilation, pad_before, pad_after, ceil_mode)
    }
}

impl Op {
    /// The settings by the names that patterns use: those of the operator's fields, and for a grid
    /// `scale`, `zero_point`, `axis`, `qmin`, `qmax`, `dtype` and `rounding`. An integer operator
    /// has those of its float form.
    pub fn attributes(&self) -> Attributes {
        match self {
            Self::Conv(crate::Conv {
                stride,
                dilation,
                pad_before,
                pad_after,
                groups,
            }) => named!(stride, dilation, pad_before, pad_after, groups),
            Self::BatchNorm { epsilon } | Self::LayerNorm { epsilon } => named!(epsilon),
            Self::Clamp(Clamp { min, max }) => named!(min, max),
            Self::Unary(Unary::LeakyRelu(slope)) => named!(slope),
            Self::Unary(Unary::Elu(alpha)) => named!(alpha),
            Self::Softmax { axis, .. }
            | Self::SafeSoftmax { axis }
            | Self::ExactSoftmax { axis }
            | Self::ArgMax { axis }
            | Self::CumSum { axis }
            | Self::Gather { axis }
            | Self::Concat { axis } => named!(axis),
            Self::MaxPool(pool) => pool.attributes(),
            Self::AvgPool {
                pool,
                count_include_pad,
            } => (pool.attributes().into_iter())
                .chain(named!(count_include_pad))
                .collect(),
            Self::AdaptiveAvgPool { size } => named!(size),
            Self::Mean { axes, keep_dims }
            | Self::Reduce {
                axes, keep_dims, ..
            } => named!(axes, keep_dims),
            Self::Resize(resize) => {
                let (sampling, coordinates) = (word(resize.sampling), word(resize.coordinates));
                let (size, factors) = (&resize.size, &resize.factors);
                named!(size, factors, sampling, coordinates)
            }
            Self::DepthToSpace { block } => named!(block),
            Self::Range { start, count, step } => named!(start, count, step),
            Self::Reshape { shape } | Self::Expand { shape } => named!(shape),
            Self::Permute { axes } => named!(axes),
            Self::Slice {
                axis,
                start,
                end,
                step,
            } => named!(axis, start, end, step),
            Self::Pad {
                before,
                after,
                value,
            } => named!(before, after, value),
            Self::Cast { to } => {
                let to = to.name();
                named!(to)
            }
            Self::Quantize(grid) | Self::Dequantize(grid) => grid.attributes(),
            Self::DynamicQuantize(dynamic) => {
                let rule = match dynamic.rule {
                    RangeRule::MinMax => "min_max".into(),
                    rule => word(rule),
                };
                let scope = word(dynamic.scope);
                named!(scope, rule)
            }
            Self::Integer(integer) => integer.op.attributes(),
            Self::Custom(custom) => custom.attributes().clone(),
            Self::Linear
            | Self::MatMul
            | Self::Binary(_)
            | Self::Compare(_)
            | Self::Where
            | Self::Unary(_)
            | Self::Identity => Attributes::new(),
        }
    }
}
