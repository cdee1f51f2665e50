//! A float operator on quantized values.

use super::*;

family! {
    /// A float operator on quantized values.
    Integer "integer" (integer: Box<Integer>),
}

/// Dequantize the inputs, apply `op`, clamp, quantize.
///
/// A convolution, a linear layer or an average follows the numeric contract's exact accumulation
/// and one requantization. Any other operator gives the very bits of the sentence above.
///
/// In a convolution or linear layer the input has one 8-bit grid; the weight is an 8-bit constant
/// with one grid, or one for each output; the bias is an f32 constant, or an i32 constant with zero
/// point 0 whose scale is taken to be the product of the other two. Beside a 16-bit input the weight
/// may be i32 too, with codes within [`LARGEST_INT16`](crate::LARGEST_INT16) of their zero point.
///
/// The table of a gather may have a grid for each position on the gathered axis. Its indices have
/// none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Integer {
    /// The float operator.
    pub op: Op,
    /// The grid of each input; `None` for one that is f32.
    pub inputs: Vec<Option<Quantization>>,
    /// How the first input, which is then f32, is quantized at run time.
    ///
    /// A convolution or linear layer takes any grid that [suits](Dynamic::suits) it, and only an
    /// f32 bias. A matrix product takes
    /// [`Dynamic::WORD_ROWS`], which implies [`Dynamic::WORD_COLUMNS`] for its second input, or
    /// [`Dynamic::WEIGHTED_ROWS`] for both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dynamic: Option<Dynamic>,
    /// SiLU or hardswish of a convolution's or linear layer's real result, which then has no
    /// `clamp` and no `output`. The numeric contract has quicker formulas for them than the float operators.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activation: Option<Unary>,
    /// Limits on the real result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clamp: Option<Clamp>,
    /// The result's 8-bit, per-tensor grid; `None` leaves it in f32.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Quantization>,
}

impl Integer {
    /// The activation or the clamp, as the float operator that follows [`Integer::op`].
    pub fn follower(&self) -> Option<Op> {
        (self.activation.map(Op::Unary)).or(self.clamp.map(Op::Clamp))
    }
}

impl From<Integer> for Op {
    fn from(integer: Integer) -> Self {
        Self::Integer(Box::new(integer))
    }
}

impl Op {
    /// Every grid that the operator carries: those of its inputs, then that of its result.
    /// Those within a body are not among them.
    #[doc(hidden)]
    pub fn quantizations_mut(&mut self) -> Vec<&mut Quantization> {
        match self {
            Self::Quantize(grid) | Self::Dequantize(grid) => vec![grid],
            Self::Integer(integer) => integer
                .inputs
                .iter_mut()
                .chain([&mut integer.output])
                .flatten()
                .collect(),
            _ => Vec::new(),
        }
    }
}

impl Field for Box<Integer> {
    fn settings(&self, _: &str) -> Settings {
        self.op.settings()
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.op.dims_mut()
    }
}

impl Operator for view::Integer<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let Integer {
            op,
            inputs: grids,
            output,
            ..
        } = &**self.integer;
        ensure!(
            !matches!(op.role(), Role::Conversion | Role::Integer | Role::Custom)
                && op.subgraphs().is_empty(),
            "it has no integer form"
        );
        ensure!(
            grids.len() == inputs.len(),
            "it has {} inputs, but describes {}",
            inputs.len(),
            grids.len()
        );
        let mut real = inputs.to_vec();
        for (at, (grid, input)) in grids.iter().zip(&mut real).enumerate() {
            if matches!(op, Op::Gather { .. }) && at == 1 {
                ensure!(grid.is_none(), "its indices cannot have a grid");
                continue;
            }
            types::alike(
                &[*input],
                &[grid.as_ref().map_or(DType::F32, |grid| grid.dtype)],
            )?;
            input.dtype = DType::F32;
        }
        let (dtype, shape) = op.infer(&real)?;
        ensure!(
            dtype == DType::F32,
            "it has no integer form for these inputs"
        );
        Ok((output.as_ref().map_or(dtype, |grid| grid.dtype), shape))
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        Err(invalid!("only a session runs an integer operator"))
    }

    /// A scale that is taken at run time mixes the elements that share it.
    fn axis(&self, at: &AxisOf) -> Axis {
        let Integer { op, dynamic, .. } = &**self.integer;
        let own =
            dynamic.and_then(|first| [Some(first), first.partner(op)].into_iter().nth(at.input)?);
        match own.is_some_and(|own| own.scope.axes(at.shape().len()).contains(&at.axis)) {
            true => Axis::Mixed,
            false => op.axis(at),
        }
    }

    fn role(&self) -> Role {
        Role::Integer
    }

    /// Lowering makes them from those of the other operators.
    fn examples() -> Vec<Example> {
        Vec::new()
    }
}
