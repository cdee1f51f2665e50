//! Why a kernel refuses its arguments.

/// Why a kernel refuses its arguments.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A slice does not have the length that the other arguments call for.
    #[error("{what} has {found} elements, but needs {expected}")]
    Length {
        /// The slice.
        what: &'static str,
        /// The length that it needs.
        expected: usize,
        /// The length that it has.
        found: usize,
    },
    /// Sizes or parameters that describe no operation.
    #[error("{0}")]
    Invalid(&'static str),
    /// Some input would take an output channel's sum beyond 32 bits.
    #[error("the sum of output channel {channel} could overflow 32 bits; keep this layer in float")]
    Overflow {
        /// The first such channel.
        channel: usize,
    },
}

pub(crate) fn check_length(what: &'static str, found: usize, expected: usize) -> Result<(), Error> {
    if found == expected {
        Ok(())
    } else {
        Err(Error::Length {
            what,
            expected,
            found,
        })
    }
}

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::Invalid(otherwise))
    }
}
