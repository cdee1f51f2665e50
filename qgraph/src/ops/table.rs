//! Makes [`Op`](super::Op) from the variants that the families declare, with all that follows from their fields.

use crate::{Attribute, DType, Dim};

/// Declares a family's variants of `Op`. A variant is written as in an enum, with its name in text after
/// its own; the one field of a tuple has a name too. Its documentation is also its entry in the manual.
macro_rules! family {
    ($($variants:tt)*) => {
        macro_rules! variants {
            ($families:tt $known:tt) => { table::gather! { $families $known [$($variants)*] } };
        }
        pub(crate) use variants;
    };
}

/// Asks each family for its variants, and then makes the enum.
macro_rules! gather {
    ([$next:ident $($families:ident)*] [$($known:tt)*] [$($new:tt)*]) => {
        $next::variants! { [$($families)*] [$($known)* $($new)*] }
    };
    ([] [$($known:tt)*] [$($new:tt)*]) => { table::define! { $($known)* $($new)* } };
}

macro_rules! define {
    ($(
        $(#[doc = $doc:literal])* $(#[serde $stored:tt])? $variant:ident $name:literal
        $(($only:ident: $only_type:ty))?
        $({ $($(#[$attribute:meta])* $field:ident: $type:ty,)* })?,
    )*) => {
        /// An operator. Importers translate each framework's spellings into this small set.
        ///
        /// Shapes are logical, with channels on axis 1, and axes count from the front. Operators that
        /// only move elements take any type; the others take and give f32 unless they say otherwise.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case", deny_unknown_fields)]
        #[non_exhaustive]
        pub enum Op {$(
            $(#[doc = $doc])* $(#[serde $stored])?
            $variant $(($only_type))? $({ $($(#[$attribute])* $field: $type,)* })?,
        )*}

        /// The types of the variants' fields, whose names the structs below would hide.
        #[allow(non_snake_case, non_camel_case_types)]
        mod field {$(
            pub(super) mod $variant {
                #[allow(unused_imports)]
                use super::super::*;
                $(pub(crate) type $only = $only_type;)?
                $($(pub(crate) type $field = $type;)*)?
            }
        )*}

        /// For each variant, a struct that borrows its fields.
        #[allow(dead_code, reason = "an operator need not read every field")]
        pub(crate) mod view {$(
            #[derive(Clone, Copy)]
            pub(crate) struct $variant<'a> {
                $(pub $only: &'a super::field::$variant::$only,)?
                $($(pub $field: &'a super::field::$variant::$field,)*)?
                pub op: &'a super::Op,
            }
        )*}

        impl Op {
            fn visit(&self, visitor: &mut dyn FnMut(&dyn Operator)) {
                match self {$(
                    Self::$variant $(($only))? $({ $($field),* })? => {
                        visitor(&view::$variant { $($only,)? $($($field,)*)? op: self })
                    }
                )*}
            }

            /// The variant's name and documentation.
            fn row(&self) -> (&'static str, &'static str) {
                match self { $(Self::$variant { .. } => ($name, concat!($($doc),*)),)* }
            }

            /// The attributes, in the order of the fields.
            pub(crate) fn settings(&self) -> Settings {
                let all: &[Settings] = match self {$(
                    Self::$variant $(($only))? $({ $($field),* })? => {
                        &[$($only.settings(stringify!($only)),)? $($($field.settings(stringify!($field)),)*)?]
                    }
                )*};
                all.concat()
            }

            /// The attributes that may hold symbols.
            #[doc(hidden)]
            pub fn dims_mut(&mut self) -> Vec<&mut Dim> {
                let mut all = Vec::new();
                match self {$(
                    Self::$variant $(($only))? $({ $($field),* })? => {
                        $(all.extend(Field::dims_mut($only));)?
                        $($(all.extend(Field::dims_mut($field));)*)?
                    }
                )*}
                all
            }

            /// Those of every operator.
            #[doc(hidden)]
            pub fn examples() -> Vec<Example> {
                [$(view::$variant::examples()),*].concat()
            }
        }
    };
}

/// The [`Settings`] of some fields of a struct.
macro_rules! settings {
    ($of:expr => $($field:ident),*) => {
        [$($crate::ops::Field::settings(&$of.$field, stringify!($field))),*].concat()
    };
}

pub(crate) use {define, family, gather, settings};

/// Attributes with their names.
pub(crate) type Settings = Vec<(String, Attribute)>;

/// The type of a variant's field.
pub(crate) trait Field {
    /// What a field of this name shows to patterns, and in print.
    fn settings(&self, _name: &str) -> Settings {
        Settings::new()
    }

    /// The sizes in it, which may hold symbols.
    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        Vec::new()
    }
}

macro_rules! plain_fields {
    ($($type:ty $(=> |$it:ident| $dims:expr)?),*) => {$(
        impl Field for $type {
            fn settings(&self, name: &str) -> Settings {
                vec![(name.into(), self.to_owned().into())]
            }

            $(fn dims_mut(&mut self) -> Vec<&mut Dim> {
                let $it = self;
                $dims
            })?
        }
    )*};
}

plain_fields! {
    bool, usize, i32, i64, f32, f64, DType, Vec<usize>, Option<usize>, Option<Vec<f64>>,
    crate::Sampling, crate::Coordinates, crate::Rounding, crate::Scope, crate::RangeRule,
    Dim => |dim| vec![dim],
    Vec<Dim> => |dims| dims.iter_mut().collect()
}
