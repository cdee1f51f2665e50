//! The operators. Each family's file declares its variants of [`Op`], and says all about each in an `Operator`.

mod arithmetic;
mod blocks;
mod control;
mod conversion;
mod convolution;
mod example;
mod indexing;
mod integer;
mod joins;
mod kernel;
mod logic;
mod normalization;
mod order;
mod pooling;
mod products;
mod reduce;
mod resize;
mod scatter;
mod table;
pub(crate) mod types;
mod unary;
mod views;

use serde::{Deserialize, Serialize};

use crate::custom;
use crate::error::{Result, ensure, invalid};
use crate::{Attributes, Body, Custom, DType, Dim, Dynamic, Quantization, Tensor};
pub use control::repeat;
pub use convolution::Conv;
pub use example::Example;
use example::example;
pub use indexing::position;
pub use integer::Integer;
pub use kernel::{Kernel, Layout, elements, elements_mut, image};
use kernel::{for_type, kernel};
pub use logic::Compare;
pub use pooling::Pool;
pub use qkernels::float::{Binary, Unary};
pub use qkernels::{Blocks, Clamp};
pub use reduce::Reduction;
pub use resize::{Coordinates, Resize, Sampling};
pub(crate) use table::{Field, Settings, family, settings};
use types::{Inferred, exactly, length, takes};
pub use types::{Type, broadcast};
pub(crate) use unary::check_clamp;

table::gather! {
    [convolution products normalization arithmetic logic unary pooling reduce resize indexing scatter order joins views conversion control integer blocks custom]
    [] []
}

/// All that there is to know of an operator. It is implemented for the operator's struct in [`view`].
pub(crate) trait Operator {
    /// Checks the attributes against the operands, and gives the result's type and shape.
    fn infer(&self, inputs: &[Type]) -> Result<Inferred>;

    /// The one definition of what it computes, made for operands that [`Operator::infer`] has accepted
    /// and a result that is not empty. Running the kernel should allocate nothing.
    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel>;

    /// Cases that every backend, format and law is tested on, and that give it its row in the manual.
    fn examples() -> Vec<Example>
    where
        Self: Sized;

    /// Where an axis of an operand goes.
    fn axis(&self, at: &AxisOf) -> Axis {
        match self.is_elementwise() {
            true => at.broadcast(),
            false => Axis::Mixed,
        }
    }

    /// Whether its operands broadcast, and each element of the result depends on one of each. Its kernel
    /// may then be given the axes in any order, and if there are several operands, with any strides.
    fn is_elementwise(&self) -> bool {
        false
    }

    /// What it can do with quantized values.
    fn role(&self) -> Role {
        Role::Float
    }

    /// Whether a positive factor on its first operand comes out as that factor on its result.
    fn is_homogeneous(&self) -> bool {
        false
    }

    /// Its name, where that depends on its attributes.
    fn own_name(&self) -> Option<&'static str> {
        None
    }
}

/// What an operator can do with quantized values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Sums products with a weight: in integers once the input and the weight are quantized.
    Layer,
    /// Computes new values, in integers between a dequantize and a quantize.
    Arithmetic,
    /// The same where another tool says so. 8 bits would ruin it, so the quantizer leaves it in float.
    Delicate,
    /// Selects or limits floats, so that one rounding serves both its sides.
    Selection,
    /// A selection that copies elements of any type.
    Movement,
    /// Has no integer form.
    Float,
    /// Changes the type of elements.
    Conversion,
    /// Is in integers already.
    Integer,
    /// A user's own.
    Custom,
}

impl Role {
    /// Whether it has an integer form without being a layer.
    pub fn takes_codes(self) -> bool {
        matches!(
            self,
            Self::Arithmetic | Self::Delicate | Self::Selection | Self::Movement
        )
    }
}

/// One axis of one operand.
#[derive(Clone, Copy)]
pub struct AxisOf<'a> {
    /// The shapes of all operands.
    pub inputs: &'a [&'a [Dim]],
    /// The result's shape.
    pub result: &'a [Dim],
    /// The operand's position.
    pub input: usize,
    /// The axis.
    pub axis: usize,
    /// The number of equal runs along it that are to stay apart. Only a reshape tells that from its length.
    pub runs: &'a Dim,
}

/// Where an operand's axis goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Its positions meet, move or are told apart.
    Mixed,
    /// Each position gives the same one of this axis of the result, and all are treated alike.
    Kept(usize),
    /// The same, but an axis of length 1 serves every position.
    Broadcast(usize),
}

impl Axis {
    /// The result's axis, unless it is mixed.
    pub fn target(self) -> Option<usize> {
        match self {
            Self::Mixed => None,
            Self::Kept(axis) | Self::Broadcast(axis) => Some(axis),
        }
    }
}

impl AxisOf<'_> {
    fn shape(&self) -> &[Dim] {
        self.inputs[self.input]
    }

    fn is_last(&self) -> bool {
        self.axis + 1 == self.shape().len()
    }

    /// An axis of the first operand stays in its place on this condition. Other operands are parameters.
    fn stays_if(&self, condition: bool) -> Axis {
        match condition && self.input == 0 {
            true => Axis::Kept(self.axis),
            false => Axis::Mixed,
        }
    }

    fn broadcast(&self) -> Axis {
        Axis::Broadcast(self.axis + self.result.len() - self.shape().len())
    }
}

impl Op {
    /// A short name for tables and messages. An integer operator has that of its float form.
    pub fn name(&self) -> &str {
        match self.inner() {
            Self::Custom(custom) => custom.name(),
            op => op.ask(|it| it.own_name()).unwrap_or(op.row().0),
        }
    }

    /// The float operator inside an integer one; any other operator itself.
    pub fn inner(&self) -> &Self {
        match self {
            Self::Integer(integer) => &integer.op,
            other => other,
        }
    }

    /// The settings by the names that patterns use: those of the operator's fields, and for a grid
    /// `scale`, `zero_point`, `axis`, `qmin`, `qmax`, `dtype` and `rounding`. An integer operator
    /// has those of its float form.
    pub fn attributes(&self) -> Attributes {
        self.settings().into_iter().collect()
    }

    fn ask<T>(&self, mut question: impl FnMut(&dyn Operator) -> T) -> T {
        let mut answer = None;
        self.visit(&mut |operator| answer = Some(question(operator)));
        answer.expect("every variant has an operator")
    }
}

/// What the other crates may ask of an [`Operator`].
#[doc(hidden)]
impl Op {
    pub fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let (dtype, shape) = self.ask(|it| it.infer(inputs))?;
        types::check_shape(&shape).map(|()| (dtype, shape))
    }

    pub fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        self.ask(|it| it.kernel(inputs, result))
    }

    pub fn axis(&self, at: &AxisOf) -> Axis {
        self.ask(|it| it.axis(at))
    }

    pub fn is_elementwise(&self) -> bool {
        self.ask(|it| it.is_elementwise())
    }

    pub fn role(&self) -> Role {
        self.ask(|it| it.role())
    }

    pub fn is_homogeneous(&self) -> bool {
        self.ask(|it| it.is_homogeneous())
    }

    /// The symbols in its attributes.
    pub fn symbols(&self) -> Vec<String> {
        let mut op = self.clone();
        let sizes = op.dims_mut();
        sizes
            .iter()
            .flat_map(|size| size.symbols())
            .map(String::from)
            .collect()
    }

    /// Its documentation, as one line.
    pub fn description(&self) -> &'static str {
        self.row().1.trim()
    }
}

impl crate::Graph {
    /// Where a node leaves an axis of one operand, which is `runs` equal runs.
    #[doc(hidden)]
    pub fn follow(&self, node: &crate::Node, input: usize, axis: usize, runs: &Dim) -> Axis {
        let inputs = Vec::from_iter(node.inputs.iter().map(|&id| &self.value(id).shape[..]));
        let (inputs, result) = (&inputs[..], &self.value(node.output()).shape[..]);
        node.op.axis(&AxisOf {
            inputs,
            result,
            input,
            axis,
            runs,
        })
    }
}
