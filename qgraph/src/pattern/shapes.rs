//! What a pattern can ask of an operator that takes the shapes around it to answer.

use crate::{Attribute, Dim, Op};

/// The shapes of an operator's first operand and of its result.
#[derive(Clone, Copy)]
pub(super) struct Shapes<'a> {
    pub operand: &'a [Dim],
    pub result: &'a [Dim],
}

impl Shapes<'_> {
    /// An attribute that frameworks state, and the graph only implies.
    pub fn implied(self, op: &Op, name: &str) -> Option<Attribute> {
        Some(match (op, name) {
            (Op::Custom(_), _) => return None,
            (_, "rank") => self.operand.len().into(),
            (Op::Quantize(grid) | Op::Dequantize(grid), "per_channel") => {
                grid.axis.is_some().into()
            }
            (Op::Reshape { .. }, "flattens") => self.flattened().is_some().into(),
            (Op::Reshape { .. }, "start_dim") => self.flattened().map(|run| run.0).into(),
            (Op::Reshape { .. }, "end_dim") => self.flattened().map(|run| run.1).into(),
            (Op::Permute { axes }, "swaps") => {
                Vec::from_iter((0..axes.len()).filter(|&axis| axes[axis] != axis)).into()
            }
            _ => return None,
        })
    }

    /// The first and the last of the axes that become one. Axes of length 1 allow several answers,
    /// of which this is the last.
    fn flattened(self) -> Option<(usize, usize)> {
        let gone = self.operand.len().checked_sub(self.result.len())?;
        let mut runs = (0..self.result.len()).rev().map(|at| (at, at + gone));
        runs.find(|&(first, last)| {
            self.operand[..first] == self.result[..first]
                && self.operand[last + 1..] == self.result[first + 1..]
        })
    }

    /// A demanded value as the operator would state it: axes count from the front, and no size is -1.
    pub fn resolved(self, op: &Op, name: &str, wanted: &Attribute) -> Attribute {
        let from_front = |axis: &Attribute| match *axis {
            Attribute::Int(axis @ ..0) => Attribute::Int(axis + self.operand.len() as i64),
            _ => axis.clone(),
        };
        match (op, name, wanted.as_list()) {
            (Op::Custom(_), ..) => wanted.clone(),
            (_, "axis" | "start_dim" | "end_dim", None) => from_front(wanted),
            (_, "axes" | "swaps", Some(axes)) => {
                let mut axes = Vec::from_iter(axes.iter().map(from_front));
                if name == "swaps" || !matches!(op, Op::Permute { .. }) {
                    axes.sort_by_key(Attribute::as_int);
                }
                axes.into()
            }
            (_, "shape", Some(sizes)) if sizes.len() == self.result.len() => {
                let size = |(size, real): (&Attribute, &Dim)| match size {
                    Attribute::Int(-1) => real.clone().into(),
                    _ => size.clone(),
                };
                Attribute::List(sizes.iter().zip(self.result).map(size).collect())
            }
            _ => wanted.clone(),
        }
    }
}
