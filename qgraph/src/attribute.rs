//! Operators' settings as plain data, which patterns fix or capture and users' operators carry.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Coordinates, DType, Dim, RangeRule, Rounding, Sampling, Scope};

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
    DType => |dtype| dtype.name().into(),
    Sampling => |choice| word(choice),
    Coordinates => |choice| word(choice),
    Rounding => |choice| word(choice),
    Scope => |choice| word(choice),
    RangeRule => |rule| if rule == RangeRule::MinMax { "min_max".into() } else { word(rule) },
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

/// The name of a variant, in lower case.
fn word(variant: impl fmt::Debug) -> Attribute {
    let text = format!("{variant:?}").to_lowercase();
    Attribute::Text(
        text.chars()
            .take_while(char::is_ascii_alphanumeric)
            .collect(),
    )
}
