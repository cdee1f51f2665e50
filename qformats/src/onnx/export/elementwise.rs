//! Functions of one or two elements.

// The graph's enums may grow. Where a last arm would hide a new variant, clippy points at it.
#![deny(clippy::wildcard_enum_match_arm)]

use qgraph::{Binary, DType, Unary};

use super::too_new;
use super::writer::{Writer, float, int};
use crate::Result;

impl Writer<'_> {
    pub fn binary(&mut self, op: Binary, operands: &[&str], dtype: DType) -> Result<String> {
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
            Binary::Remainder => return Ok(self.float_remainder(operands[0], operands[1])),
            _ => return Err(too_new(op)),
        };
        Ok(self.plain(name, operands))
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

    pub fn unary(&mut self, op: Unary, x: &str) -> Result<String> {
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
                return Ok(self.node("HardSigmoid", &[x], vec![float("alpha", 1.0 / 6.0)]));
            }
            Unary::LeakyRelu(slope) => {
                return Ok(self.node("LeakyRelu", &[x], vec![float("alpha", slope)]));
            }
            Unary::Elu(alpha) => return Ok(self.node("Elu", &[x], vec![float("alpha", alpha)])),
            Unary::Silu => {
                let gate = self.plain("Sigmoid", &[x]);
                return Ok(self.plain("Mul", &[x, &gate]));
            }
            Unary::Gelu => {
                let scaled = self.with_number("Div", x, std::f32::consts::SQRT_2);
                return Ok(self.gelu(x, "Erf", &scaled));
            }
            Unary::GeluTanh => {
                let cube = self.with_number("Pow", x, 3.0);
                let cube = self.with_number("Mul", &cube, 0.044715);
                let sum = self.plain("Add", &[x, &cube]);
                let scaled = self.with_number("Mul", &sum, std::f32::consts::FRAC_2_PI.sqrt());
                return Ok(self.gelu(x, "Tanh", &scaled));
            }
            _ => return Err(too_new(op)),
        };
        Ok(self.plain(name, &[x]))
    }

    /// `x * (1 + curve(argument)) / 2`.
    fn gelu(&mut self, x: &str, curve: &str, argument: &str) -> String {
        let gate = self.plain(curve, &[argument]);
        let gate = self.with_number("Add", &gate, 1.0);
        let doubled = self.plain("Mul", &[x, &gate]);
        self.with_number("Mul", &doubled, 0.5)
    }
}
