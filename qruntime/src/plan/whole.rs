//! Arithmetic on integers, logic, comparison and choice: what masks and positions are made with.

use bytemuck::Pod;
use qgraph::{Binary, Compare, DType};
use qkernels::float::Broadcast;

use super::builder::{Builder, View};
use super::{elements, elements_mut, in_parts};
use crate::Result;
use crate::program::Layer;

/// Integers of any width are computed in 64 bits, whose last bits wrap as theirs would.
#[deny(clippy::wildcard_enum_match_arm)]
fn arithmetic(op: Binary, a: i64, b: i64) -> i64 {
    match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div | Binary::Remainder if b == 0 => 0,
        Binary::Div => a.wrapping_div(b),
        Binary::Remainder => match a.wrapping_rem(b) {
            rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
            rest => rest,
        },
        Binary::Min | Binary::And => a.min(b),
        Binary::Max | Binary::Or => a.max(b),
        Binary::Pow | Binary::Prelu => unreachable!("a graph has {op:?} only on floats"),
        _ => unreachable!("a program holds no operator that is newer than the runtime"),
    }
}

fn zip<T: Pod, Y: Pod>(
    pairing: &Broadcast<2>,
    operands: [&[u8]; 2],
    result: &mut [u8],
    op: impl Fn(T, T) -> Y,
) {
    pairing.zip(operands.map(elements), 0, elements_mut(result), op);
}

fn compare_as<T: Pod + PartialOrd>(
    compare: Compare,
    pairing: &Broadcast<2>,
    operands: [&[u8]; 2],
    result: &mut [u8],
) {
    zip(pairing, operands, result, |a: T, b: T| {
        u8::from(match compare {
            Compare::Equal => a == b,
            Compare::NotEqual => a != b,
            Compare::Less => a < b,
            Compare::LessOrEqual => a <= b,
        })
    });
}

impl Builder<'_> {
    pub(super) fn whole(&mut self, layer: &Layer, op: Binary) -> Result<View> {
        let (operands, result, pairing) = self.broadcast(layer)?;
        let dtype = result.dtype;
        self.step(
            "integers",
            operands.each_ref(),
            &result,
            move |operands, y, _| match dtype {
                DType::I64 => zip(&pairing, operands, y, |a, b| arithmetic(op, a, b)),
                DType::I32 => zip(&pairing, operands, y, |a: i32, b: i32| {
                    arithmetic(op, a.into(), b.into()) as i32
                }),
                _ if op == Binary::And => zip(&pairing, operands, y, u8::min),
                _ => zip(&pairing, operands, y, u8::max),
            },
        );
        Ok(result)
    }

    pub(super) fn compare(&mut self, layer: &Layer, compare: Compare) -> Result<View> {
        let (operands, result, pairing) = self.broadcast(layer)?;
        let run = match operands[0].dtype {
            DType::F32 => compare_as::<f32>,
            DType::I32 => compare_as::<i32>,
            DType::I64 => compare_as::<i64>,
            DType::I8 | DType::U8 | DType::Bool => compare_as::<u8>,
        };
        self.step(
            "compare",
            operands.each_ref(),
            &result,
            move |operands, y, _| {
                run(compare, &pairing, operands, y);
            },
        );
        Ok(result)
    }

    pub(super) fn select(&mut self, layer: &Layer) -> Result<View> {
        match self.view(layer.inputs[1])?.dtype.size() {
            1 => self.select_as::<u8>(layer),
            4 => self.select_as::<u32>(layer),
            _ => self.select_as::<u64>(layer),
        }
    }

    fn select_as<T: Pod + Send + Sync>(&mut self, layer: &Layer) -> Result<View> {
        let (operands, result, pairing) = self.broadcast(layer)?;
        self.step(
            "where",
            operands.each_ref(),
            &result,
            move |[conditions, a, b], y, workers| {
                in_parts(workers, y, 1, 1, |first, part: &mut [T]| {
                    pairing.select(conditions, [a, b].map(elements), first, part);
                });
            },
        );
        Ok(result)
    }
}
