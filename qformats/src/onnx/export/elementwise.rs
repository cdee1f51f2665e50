//! Functions of one or two elements.

use qgraph::{Binary, DType, Unary};

use super::writer::{Writer, float, int};

impl Writer<'_> {
    pub fn binary(&mut self, op: Binary, operands: &[&str], dtype: DType) -> String {
        let name = match op {
            Binary::Add => "Add",
            Binary::Sub => "Sub",
            Binary::Mul => "Mul",
            Binary::Div => "Div",
            Binary::Min => "Min",
            Binary::Max => "Max",
            Binary::Pow => "Pow",
            Binary::Prelu => "PRelu",
            Binary::And => "And",
            Binary::Or => "Or",
            Binary::Remainder if dtype != DType::F32 => "Mod",
            Binary::Remainder => return self.float_remainder(operands[0], operands[1]),
        };
        self.plain(name, operands)
    }

    /// On floats, `Mod` gives the sign of `a`, where that of `b` is wanted.
    fn float_remainder(&mut self, a: &str, b: &str) -> String {
        let rest = self.node("Mod", &[a, b], vec![int("fmod", 1)]);
        let sign = self.plain("Sign", &[b]);
        let agreement = self.plain("Mul", &[&rest, &sign]);
        let opposite = self.with_number("Less", &agreement, 0.0);
        let moved = self.plain("Add", &[&rest, b]);
        self.plain("Where", &[&opposite, &moved, &rest])
    }

    pub fn unary(&mut self, op: Unary, x: &str) -> String {
        let name = match op {
            Unary::Sigmoid => "Sigmoid",
            Unary::Tanh => "Tanh",
            Unary::Hardswish => "HardSwish",
            Unary::Neg => "Neg",
            Unary::Abs => "Abs",
            Unary::Exp => "Exp",
            Unary::Sqrt => "Sqrt",
            Unary::Erf => "Erf",
            Unary::Log => "Log",
            Unary::Sin => "Sin",
            Unary::Cos => "Cos",
            Unary::Floor => "Floor",
            Unary::Round => "Round",
            Unary::Softplus => "Softplus",
            Unary::Hardsigmoid => {
                return self.node("HardSigmoid", &[x], vec![float("alpha", 1.0 / 6.0)]);
            }
            Unary::LeakyRelu(slope) => {
                return self.node("LeakyRelu", &[x], vec![float("alpha", slope)]);
            }
            Unary::Elu(alpha) => return self.node("Elu", &[x], vec![float("alpha", alpha)]),
            Unary::Silu => {
                let gate = self.plain("Sigmoid", &[x]);
                return self.plain("Mul", &[x, &gate]);
            }
            Unary::Gelu => {
                let scaled = self.with_number("Div", x, std::f32::consts::SQRT_2);
                return self.gelu(x, "Erf", &scaled);
            }
            Unary::GeluTanh => {
                let cube = self.with_number("Pow", x, 3.0);
                let cube = self.with_number("Mul", &cube, 0.044715);
                let sum = self.plain("Add", &[x, &cube]);
                let scaled = self.with_number("Mul", &sum, std::f32::consts::FRAC_2_PI.sqrt());
                return self.gelu(x, "Tanh", &scaled);
            }
        };
        self.plain(name, &[x])
    }

    /// `x * (1 + curve(argument)) / 2`.
    fn gelu(&mut self, x: &str, curve: &str, argument: &str) -> String {
        let gate = self.plain(curve, &[argument]);
        let gate = self.with_number("Add", &gate, 1.0);
        let doubled = self.plain("Mul", &[x, &gate]);
        self.with_number("Mul", &doubled, 0.5)
    }
}
