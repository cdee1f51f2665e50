//! Kernels that a program brings for users' operators.

mod check;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use qgraph::{Custom, DType, Graph, Tensor};

use crate::{Error, Result};
pub use check::{KernelCheck, check_kernels};

/// Why a kernel failed. The run ends with this message and the layer's name.
pub type KernelError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Function = dyn Fn(&KernelCall<'_>) -> Result<Tensor, KernelError> + Send + Sync;

/// What a kernel is to compute.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KernelCall<'a> {
    /// The operator, with its attributes and its body.
    pub operator: &'a Custom,
    /// Its operands, row-major. They may hold only a slice of the caller's batch.
    pub inputs: &'a [Tensor],
    /// The type that the result must have.
    pub dtype: DType,
    /// The shape that the result must have.
    pub shape: &'a [usize],
}

impl<'a> KernelCall<'a> {
    /// The operand of that name.
    pub fn input(&self, name: &str) -> Result<&'a Tensor, KernelError> {
        let names = self.operator.operands();
        match names.iter().position(|own| own == name) {
            Some(position) => Ok(&self.inputs[position]),
            None => Err(format!("there is no operand {name:?} among {names:?}").into()),
        }
    }

    /// The attribute of that name, which is a number.
    pub fn number(&self, name: &str) -> Result<f64, KernelError> {
        let attribute = self.operator.attributes().get(name);
        let number = attribute.and_then(qgraph::Attribute::as_float);
        number.ok_or_else(|| format!("there is no attribute {name:?} that is a number").into())
    }

    /// The kernel's result, if it has the right type and shape.
    pub(crate) fn run(&self, kernel: &Function) -> Result<Tensor, String> {
        let name = self.operator.name();
        let result =
            kernel(self).map_err(|error| format!("the kernel for {name} failed: {error}"))?;
        if (result.dtype(), result.shape()) == (self.dtype, self.shape) {
            return Ok(result);
        }
        Err(format!(
            "the kernel for {name} gave {}{:?} instead of {}{:?}",
            result.dtype(),
            result.shape(),
            self.dtype,
            self.shape
        ))
    }
}

/// Kernels by the name of their operator.
#[derive(Clone, Default)]
pub(crate) struct Kernels(BTreeMap<String, Arc<Function>>);

impl Kernels {
    pub fn insert(&mut self, name: String, kernel: Arc<Function>) {
        self.0.insert(name, kernel);
    }

    pub fn get(&self, operator: &Custom) -> Option<&Arc<Function>> {
        self.0.get(operator.name())
    }

    /// The graph with bodies in place of the operators that have no kernel.
    pub fn runnable<'a>(&self, graph: &'a Graph) -> Result<Cow<'a, Graph>> {
        let lacks_kernel = |operator: &Custom| self.get(operator).is_none();
        let has_bodies = graph.nodes().iter().any(|node| node.op.body().is_some());
        let graph = match has_bodies {
            true => Cow::Owned(qgraph::inline_where(graph, &lacks_kernel)?),
            false => Cow::Borrowed(graph),
        };
        let operators = graph.nodes().iter().filter_map(|node| node.op.as_custom());
        let missing = operators.filter(|operator| lacks_kernel(operator));
        let missing: BTreeSet<_> = missing.map(|operator| operator.name().to_owned()).collect();
        match missing.is_empty() {
            true => Ok(graph),
            false => Err(Error::NoKernel {
                operators: missing.into_iter().collect(),
            }),
        }
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl PartialEq for Kernels {
    fn eq(&self, other: &Self) -> bool {
        let mut functions = self.0.values().zip(other.0.values());
        self.0.keys().eq(other.0.keys()) && functions.all(|(a, b)| Arc::ptr_eq(a, b))
    }
}

impl Eq for Kernels {}
