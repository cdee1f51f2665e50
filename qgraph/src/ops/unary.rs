//! Functions of one element. Each function is a row of the table in `qkernels/src/float/unary.rs`.

use super::*;

family! {
    /// Limits each element: ReLU, ReLU6, hardtanh. NaN stays, and a zero is +0.
    Clamp "clamp" (clamp: Clamp),
    /// A function of each element. On 8 bits it is a table.
    Unary "unary" (function: Unary),
}

impl Field for Clamp {
    fn settings(&self, _: &str) -> Settings {
        settings!(self => min, max)
    }
}

pub(crate) fn check_clamp(Clamp { min, max }: &Clamp) -> Result<()> {
    ensure!(min <= max, "the limits {min} and {max} are not a range");
    Ok(())
}

impl Operator for view::Clamp<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        check_clamp(self.clamp).and(takes(inputs, types::FLOATS).map(|[x]| x.again()))
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        let function = Unary::Clamp(*self.clamp);
        kernel(move |x, y| function.apply(x(0), y))
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn role(&self) -> Role {
        Role::Selection
    }

    /// Only within its limits, which the equalizer heeds.
    fn is_homogeneous(&self) -> bool {
        self.clamp.min <= 0.0 && self.clamp.max >= 0.0
    }

    fn own_name(&self) -> Option<&'static str> {
        match *self.clamp {
            Clamp::RELU => Some("relu"),
            Clamp::RELU6 => Some("relu6"),
            _ => None,
        }
    }

    fn examples() -> Vec<Example> {
        let clamps = [Clamp::RELU, Clamp::RELU6, Clamp { min: 0.5, max: 2.0 }];
        clamps
            .map(|clamp| example(Op::Clamp(clamp)).given(&[2, 2], &[-1f32, 0.25, 1., 2.5]))
            .into()
    }
}

impl Field for Unary {
    fn settings(&self, _: &str) -> Settings {
        Vec::from_iter(
            self.describe()
                .1
                .map(|(name, value)| (name.into(), value.into())),
        )
    }
}

impl Operator for view::Unary<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        ensure!(
            !matches!(self.function, Unary::Clamp(_)),
            "a clamp is `Op::Clamp`"
        );
        if let Some((name, value)) = self.function.describe().1 {
            ensure!(value.is_finite(), "the {name} is {value}");
        }
        takes(inputs, types::FLOATS).map(|[x]| x.again())
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        let function = *self.function;
        kernel(move |x, y| function.apply(x(0), y))
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn role(&self) -> Role {
        use Unary::*;
        match self.function {
            Sigmoid | Tanh | Silu | Hardswish | Hardsigmoid | Gelu | GeluTanh => Role::Arithmetic,
            LeakyRelu(_) | Elu(_) | Softplus | Neg | Abs | Erf => Role::Arithmetic,
            _ => Role::Delicate,
        }
    }

    fn is_homogeneous(&self) -> bool {
        matches!(self.function, Unary::LeakyRelu(_) | Unary::Neg | Unary::Abs)
    }

    fn own_name(&self) -> Option<&'static str> {
        Some(self.function.describe().0)
    }

    fn examples() -> Vec<Example> {
        Vec::from_iter(
            Unary::ALL
                .iter()
                .map(|&function| example(Op::Unary(function)).on(&[2, 19])),
        )
    }
}
