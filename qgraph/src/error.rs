/// Why a tensor, a size or a graph was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An operator does not fit its inputs.
    #[error("{op} {layer:?}: {reason}")]
    Node {
        /// The node's module path, or the name of its result.
        layer: String,
        /// The operator's name.
        op: String,
        /// What does not fit.
        reason: String,
    },
    /// A tensor given to a graph does not fit the input that it is meant for.
    #[error("input {name:?}: {reason}")]
    Input {
        /// The input's name.
        name: String,
        /// What does not fit.
        reason: String,
    },
    /// A size does not fit in a machine word, or its expression is too long.
    #[error("a size is too large")]
    TooLarge,
    /// Two sizes must be equal, and are not written alike.
    #[doc(hidden)]
    #[error("{1}")]
    Unequal(Box<[crate::Dim; 2]>, String),
    /// Anything else that is malformed.
    #[error("{0}")]
    Invalid(String),
}

/// The result of anything in this crate that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::error::invalid!($($message)*)),
        }
    };
}

pub(crate) use {ensure, invalid};
