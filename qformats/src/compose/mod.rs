//! Operators that both importers spell with several of ours, written as formulas on [`Term`]s.

pub(crate) mod attention;
mod control;
mod einsum;
pub(crate) mod fourier;
mod functions;
mod indexing;
pub(crate) mod recurrent;
pub(crate) mod resampling;
pub(crate) mod sampling;
mod shapes;
mod term;
mod windows;

use qgraph::{Binary, Compare, DType, Dim, Graph, Op, PadMode, Reduction, Tensor, Unary, ValueId};

use crate::error::printable;
use crate::{Error, Result};
pub(crate) use shapes::{Size, dims};
pub(crate) use term::{Formula, Formulas, Term, trace};

pub(crate) fn refuse<T>(reason: impl std::fmt::Display) -> Result<T> {
    Err(Error::unsupported(printable(reason)))
}
