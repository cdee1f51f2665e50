//! Exact sums of the products of codes. A layer gives its sums as f32, so a long one is cut into parts that f32 holds.

use std::ops::Range;

use super::{Composer, Scaling, Spread};
use crate::error::{ensure, invalid};
use crate::spelled::SpelledCodes;
use crate::{
    Binary, DType, Dim, Dynamic, Op, PadMode, Reduction, Result, Rounding, Tensor, Unary, ValueId,
};

/// Every whole number up to this is an f32.
const EXACT: f64 = (1 << 24) as f64;

/// Codes on a grid that is chosen at run time, plus a number, and perhaps less their zero point.
struct Shifted {
    codes: SpelledCodes,
    dynamic: Dynamic,
    shift: f64,
    is_centred: bool,
}

impl Composer<'_> {
    /// A linear layer, a matrix product or a convolution of integers that have about 8 bits, in i32.
    pub fn integer_product(&mut self, op: Op, a: ValueId, b: ValueId) -> Result<ValueId> {
        let b = self.whole_floats(b)?;
        if matches!(op, Op::Linear | Op::MatMul)
            && let Some(shifted) = self.shifted(a)
            && let Some(weight) = self.graph.computed(b).filter(|it| it.shape().len() == 2)
        {
            return self.product_with_chosen_grid(op, &shifted, self.shape(a), (b, &weight));
        }
        let a = self.whole_floats(a)?;
        let reach = [a, b].map(|id| self.graph.bounds(id).magnitude());
        self.exact_sums(op, [a, b], reach)
    }

    /// Integers as floats: dequantized with a scale of 1 if they are codes, so that the layer can be lowered.
    fn whole_floats(&mut self, x: ValueId) -> Result<ValueId> {
        let scale = self.constant(Tensor::scalar(1f32));
        if let Some((codes, zero_point)) = self.graph.centred(x)
            && let scaling = (Scaling {
                scale,
                zero_point,
                spread: Spread::Broadcast,
                rounding: Rounding::PyTorch,
            })
            && let Some(grid) = scaling.grid(self.graph, codes, self.graph.value(codes).dtype)
        {
            return self.node(Op::Dequantize(grid), &[codes]);
        }
        self.cast(x, DType::F32)
    }

    fn shifted(&self, a: ValueId) -> Option<Shifted> {
        const STEPS: usize = 4;
        let (graph, mut id, mut shift, mut subtracted) = (&*self.graph, a, 0.0, None);
        for _ in 0..STEPS {
            id = graph.unshaped(id);
            if let Some(codes) = graph.spelled_codes(id) {
                let dtype = if codes.limits.fit(DType::I8) {
                    DType::I8
                } else {
                    DType::U8
                };
                let (dynamic, own) = (graph.chosen_by(&codes, dtype)?, codes.zero_point?);
                let shape = &graph.value(codes.source).shape;
                let is_own = |zero: ValueId| {
                    let (given, wanted) = (&graph.value(zero).shape, &graph.value(own).shape);
                    let is_single = given.iter().all(|dim| dim.size() == Some(1));
                    graph.unshaped(zero) == graph.unshaped(own) && (is_single || given == wanted)
                };
                let fits = shape.len() >= 2
                    && shape.last() == graph.value(a).shape.last()
                    && subtracted.is_none_or(is_own);
                return fits.then_some(Shifted {
                    codes,
                    dynamic,
                    shift,
                    is_centred: subtracted.is_some(),
                });
            }
            let node = graph.producer(id).filter(|node| node.inputs.len() == 2)?;
            let other = graph.bounds(node.inputs[1]);
            (graph.value(node.inputs[0]).shape == graph.value(id).shape).then_some(())?;
            match node.op {
                Op::Binary(Binary::Add) if other.low == other.high => shift += other.low,
                Op::Binary(Binary::Sub) if subtracted.is_none() => {
                    subtracted = Some(node.inputs[1])
                }
                _ => return None,
            }
            id = node.inputs[0];
        }
        None
    }

    /// The sums follow from a layer that scales its own input. The model goes on to multiply them by that scale, and
    /// [`restate_quantization`](crate::restate_quantization) then leaves only the layer.
    fn product_with_chosen_grid(
        &mut self,
        op: Op,
        a: &Shifted,
        mut shape: Vec<Dim>,
        (b, weight): (ValueId, &Tensor),
    ) -> Result<ValueId> {
        let axes = vec![usize::from(op == Op::Linear)];
        let rounded = self.node(Op::DynamicQuantize(a.dynamic), &[a.codes.source])?;
        let real = self.node(op, &[rounded, b])?;
        let steps = self.binary(Binary::Div, real, a.codes.scale)?;
        let steps = self.node(Op::Unary(Unary::Round), &[steps])?;
        let mut sums = self.cast(steps, DType::I32)?;

        let weight = Op::Cast { to: DType::I32 }.evaluate(&[weight])?;
        let totals = Op::Reduce {
            reduction: Reduction::Sum,
            axes,
            keep_dims: false,
        }
        .evaluate(&[&weight])?;
        shape.pop();
        shape.push(totals.len().into());
        let (totals, shift) = (
            self.constant(totals),
            self.constant(Tensor::scalar(a.shift as i32)),
        );
        let zero_point = a.codes.zero_point.filter(|_| !a.is_centred);
        for offset in zero_point.into_iter().chain([shift]) {
            if self.graph.bounds(offset).magnitude() > 0.0 {
                let offset = self.cast(offset, DType::I32)?;
                let part = self.binary(Binary::Mul, offset, totals)?;
                sums = self.binary(Binary::Add, sums, part)?;
            }
        }
        self.reshape(sums, shape)
    }

    /// `op` of floats that are whole numbers of at most these magnitudes, in i32.
    pub fn exact_sums(&mut self, op: Op, [a, b]: [ValueId; 2], reach: [f64; 2]) -> Result<ValueId> {
        ensure!(
            reach[0] * reach[1] <= EXACT,
            "its operands may have too many bits; give it int8 or uint8 codes"
        );
        let whole = self.node(op.clone(), &[a, b])?;
        let (left, right) = (self.shape(a), self.shape(b));
        let (a_axis, b_axis, groups) = match &op {
            Op::MatMul => (left.len() - 1, right.len() - 2, 1),
            Op::Conv(conv) => (1, 1, conv.groups),
            _ => (left.len() - 1, 1, 1),
        };
        let window = if op == Op::MatMul { &[] } else { &right[2..] };
        let terms = (EXACT / (reach[0] * reach[1]).max(1.0)) as usize;
        let (depth, taps) = match (right[b_axis].size(), Dim::product(window)?.size()) {
            (Some(depth), Some(taps)) => (depth, taps),
            _ if op == Op::MatMul => return self.sums_of_any_depth([a, b], terms),
            _ => return Err(invalid!("its weight must have a fixed shape")),
        };
        if depth.saturating_mul(taps) <= terms
            || self.shape(whole).iter().any(|dim| dim.size() == Some(0))
        {
            return self.cast(whole, DType::I32);
        }
        // Fewer parts are worth a look at the weight only where they are lowered.
        let weight = self
            .graph
            .dequantized(a)
            .filter(|_| taps <= terms)
            .and_then(|_| self.graph.computed(b));
        let parts = match weight {
            Some(weight) => longest_parts(&weight, b_axis, taps, EXACT / reach[0]),
            None if op == Op::MatMul => return self.sums_of_any_depth([a, b], terms),
            None => even_parts(depth, (terms / taps).max(1)),
        };
        if parts.len() == 1 && taps <= terms {
            return self.cast(whole, DType::I32);
        }
        let mut total = None;
        for part in parts {
            let (start, end) = (Dim::from(part.start), Dim::from(part.end));
            let x = match groups {
                1 => self.slice(a, a_axis, start.clone(), end.clone())?,
                _ => {
                    let channels = (0..groups)
                        .flat_map(|group| part.clone().map(move |at| (group * depth + at) as i64));
                    let channels =
                        self.constant(Tensor::new([groups * part.len()], channels.collect())?);
                    self.node(Op::Gather { axis: a_axis }, &[a, channels])?
                }
            };
            let weight = self.slice(b, b_axis, start, end)?;
            for kept in even_parts(taps, terms) {
                let mut weight = weight;
                if kept.len() < taps {
                    let mask = (0..taps)
                        .map(|tap| f32::from(kept.contains(&tap)))
                        .collect();
                    let mask = self.constant(Tensor::new(
                        Vec::from_iter(window.iter().filter_map(Dim::size)),
                        mask,
                    )?);
                    weight = self.binary(Binary::Mul, weight, mask)?;
                }
                let sums = self.node(op.clone(), &[x, weight])?;
                let sums = self.cast(sums, DType::I32)?;
                total =
                    Some(total.map_or(Ok(sums), |total| self.binary(Binary::Add, total, sums))?);
            }
        }
        Ok(total.expect("a sum of more terms than fit has parts"))
    }

    /// A matrix product in parts of so many terms, which lie along one more leading axis.
    fn sums_of_any_depth(&mut self, operands: [ValueId; 2], terms: usize) -> Result<ValueId> {
        let mut cut = |x: ValueId, from_end: usize| {
            let mut shape = self.shape(x);
            let axis = shape.len() - from_end;
            let parts = shape[axis]
                .plus(terms as i64 - 1)?
                .floor_div(terms as i64)?;
            let mut amounts = vec![[Dim::number(0), Dim::number(0)]; shape.len()];
            amounts[axis][1] = parts.mul(&terms.into())?.sub(&shape[axis])?;
            let padded = self.pad(x, &amounts, PadMode::Constant(0.0))?;
            shape.splice(axis..=axis, [parts, terms.into()]);
            self.reshape(padded, shape)
        };
        let (a, b) = (cut(operands[0], 1)?, cut(operands[1], 2)?);
        let mut axes = Vec::from_iter(0..self.shape(a).len());
        let parts = axes.len() - 2;
        axes.swap(parts - 1, parts);
        let a = self.node(Op::Permute { axes }, &[a])?;
        let sums = self.node(Op::MatMul, &[a, b])?;
        let (sums, axes) = (
            self.cast(sums, DType::I32)?,
            vec![self.shape(sums).len() - 3],
        );
        self.node(
            Op::Reduce {
                reduction: Reduction::Sum,
                axes,
                keep_dims: false,
            },
            &[sums],
        )
    }
}

fn even_parts(total: usize, length: usize) -> Vec<Range<usize>> {
    (0..total)
        .step_by(length)
        .map(|start| start..total.min(start + length))
        .collect()
}

/// Runs along `axis` within which no output's weights have magnitudes that add up to more than `most`.
/// An output has `taps` consecutive weights at each position.
fn longest_parts(weight: &Tensor, axis: usize, taps: usize, most: f64) -> Vec<Range<usize>> {
    let (values, depth) = (
        weight.as_slice::<f32>().unwrap_or_default(),
        weight.shape()[axis],
    );
    let inner: usize = weight.shape()[axis + 1..].iter().product();
    let (mut parts, mut start, mut totals) =
        (Vec::new(), 0, vec![0.0; values.len() / depth / taps]);
    for at in 0..depth {
        let outputs = values
            .chunks(depth * inner)
            .flat_map(|block| block[at * inner..][..inner].chunks(taps));
        let loads = Vec::from_iter(
            outputs.map(|taps| taps.iter().map(|tap| f64::from(tap.abs())).sum::<f64>()),
        );
        totals
            .iter_mut()
            .zip(&loads)
            .for_each(|(total, load)| *total += load);
        if totals.iter().any(|&total| total > most) {
            parts.push(start..at);
            (start, totals) = (at, loads);
        }
    }
    parts.push(start..depth);
    parts
}
