//! Quantization whose scales and zero points are values of the graph. Where a [`Quantization`] can state them it is
//! one node, which lowering knows. Otherwise it is arithmetic.

use std::ops::RangeInclusive;

use super::Composer;
use crate::codes::{codes, store, type_range};
use crate::error::{ensure, invalid};
use crate::{
    Binary, Clamp, Compare, DType, Dim, Graph, Op, Quantization, RangeRule, Reduction, Result,
    Rounding, Tensor, Unary, ValueId,
};

/// The scales and zero points of a tensor.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Scaling {
    pub scale: ValueId,
    /// Of any type; 0 if there is none.
    pub zero_point: Option<ValueId>,
    pub spread: Spread,
    pub rounding: Rounding,
}

/// Which elements each scale and zero point serves. A single one always serves all.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum Spread {
    /// As NumPy broadcasts.
    Broadcast,
    /// A list of them lies along this axis.
    Axis(usize),
    /// One for each block of this shape, in row-major order. The last block on an axis may be short.
    Blocks(Vec<Dim>),
}

/// Scales and zero points that are known before a run, one of each for every block.
struct Table {
    /// The number of blocks along each axis.
    counts: Vec<usize>,
    scales: Vec<f64>,
    zero_points: Vec<i32>,
}

impl Spread {
    /// The shape, with the axes of `x`, that a parameter of the shape `own` stands for.
    fn counts(&self, x: &[Dim], own: &[Dim]) -> Result<Vec<Dim>> {
        let (total, mut counts) = (Dim::product(own)?, vec![Dim::number(1); x.len()]);
        match self {
            _ if total.size() == Some(1) => {}
            Self::Broadcast if own.len() <= x.len() => {
                for ((count, own), length) in counts
                    .iter_mut()
                    .rev()
                    .zip(own.iter().rev())
                    .zip(x.iter().rev())
                {
                    if own.size() != Some(1) {
                        *count = length.size().map_or(own, |_| length).clone();
                    }
                }
            }
            &Self::Axis(axis) if axis < x.len() => {
                counts[axis] = x[axis].size().map_or(total.clone(), Dim::from)
            }
            Self::Blocks(block) if block.len() == x.len() => {
                for ((count, length), block) in counts.iter_mut().zip(x).zip(block) {
                    *count = match block.as_number() {
                        _ if block == length => continue,
                        Some(block @ 1..) => length.plus(block - 1)?.floor_div(block)?,
                        _ => return Err(invalid!("a block cannot have the length {block}")),
                    };
                }
            }
            _ => {}
        }
        ensure!(
            Dim::product(&counts)? == total,
            "scales or zero points of the shape {own:?} do not fit {x:?}"
        );
        Ok(counts)
    }

    /// How many consecutive positions share a scale, on an axis that has several.
    fn run(&self, axis: usize) -> usize {
        match self {
            Self::Blocks(block) => block[axis].size().unwrap_or(1),
            _ => 1,
        }
    }
}

impl Scaling {
    fn table(&self, graph: &Graph, x: ValueId, dtype: DType) -> Option<Table> {
        let shape = &graph.value(x).shape;
        let stored = |id| {
            let counts = self.spread.counts(shape, &graph.value(id).shape).ok()?;
            graph
                .computed(id)?
                .reshape(counts.iter().map(Dim::size).collect::<Option<Vec<_>>>()?)
                .ok()
        };
        let (scales, zero_points) = (
            stored(self.scale)?,
            self.zero_point.map_or(Some(Tensor::scalar(0)), stored)?,
        );
        let most = if scales.len() == 1 && zero_points.len() > 1 {
            &zero_points
        } else {
            &scales
        };
        let each = |tensor: &Tensor| {
            (tensor.len() == 1 || tensor.shape() == most.shape())
                .then(|| tensor.to_f64_vec().into_iter().cycle().take(most.len()))
        };
        let code = |number: f64| {
            Some(number as i32)
                .filter(|code| f64::from(*code) == number && type_range(dtype).contains(code))
        };
        Some(Table {
            counts: most.shape().to_vec(),
            scales: each(&scales)?
                .map(|scale| Some(scale).filter(|it| it.is_finite()))
                .collect::<Option<_>>()?,
            zero_points: each(&zero_points)?.map(code).collect::<Option<_>>()?,
        })
    }

    /// The grid of `x` in codes of `dtype`, if one can state this.
    pub(crate) fn grid(&self, graph: &Graph, x: ValueId, dtype: DType) -> Option<Quantization> {
        let Table {
            counts,
            scales,
            zero_points,
        } = self.table(graph, x, dtype)?;
        let mut varying = (0..counts.len()).filter(|&axis| counts[axis] != 1);
        let axis = varying.next();
        let is_plain =
            varying.next().is_none() && axis.is_none_or(|axis| self.spread.run(axis) == 1);
        let grid = Quantization {
            axis,
            ..Quantization::per_channel(dtype, 0, scales, zero_points)
        };
        (is_plain && grid.check(&graph.value(x).shape).is_ok())
            .then(|| grid.with_rounding(self.rounding))
    }
}

impl Composer<'_> {
    /// The codes of `x`, within `limits`.
    pub fn quantize(
        &mut self,
        x: ValueId,
        scaling: &Scaling,
        dtype: DType,
        limits: RangeInclusive<i32>,
    ) -> Result<ValueId> {
        let (qmin, qmax) = limits.into_inner();
        if let Some(grid) = scaling.grid(self.graph, x, dtype) {
            return self.node(Op::Quantize(grid.with_range(qmin, qmax)), &[x]);
        }
        let codes = self.unlimited_codes(x, scaling)?;
        let limits = Clamp {
            min: qmin as f32,
            max: (qmax as f32).min((i32::MAX as f32).next_down()),
        };
        let codes = self.node(Op::Clamp(limits), &[codes])?;
        self.cast(codes, dtype)
    }

    /// The codes of `x` before they are limited, as floats.
    pub fn unlimited_codes(&mut self, x: ValueId, scaling: &Scaling) -> Result<ValueId> {
        let steps = self.steps(x, scaling)?;
        let steps = self.node(Op::Unary(Unary::Round), &[steps])?;
        self.with_zero_point(Binary::Add, steps, scaling)
    }

    /// `x` over its scales.
    pub fn steps(&mut self, x: ValueId, scaling: &Scaling) -> Result<ValueId> {
        let scale = self.spread_over(x, scaling.scale, &scaling.spread)?;
        if scaling.rounding == Rounding::Onnx {
            return self.binary(Binary::Div, x, scale);
        }
        let one = self.constant(Tensor::scalar(1f32));
        let inverse = self.binary(Binary::Div, one, scale)?;
        self.binary(Binary::Mul, x, inverse)
    }

    /// The floats `x` with their zero points added or subtracted.
    pub fn with_zero_point(
        &mut self,
        op: Binary,
        x: ValueId,
        scaling: &Scaling,
    ) -> Result<ValueId> {
        let Some(zero_point) = scaling.zero_point else {
            return Ok(x);
        };
        let zero_point = self.spread_over(x, zero_point, &scaling.spread)?;
        self.binary(op, x, zero_point)
    }

    /// The real values of `codes`, which may be floats themselves.
    pub fn dequantize(&mut self, codes: ValueId, scaling: &Scaling) -> Result<ValueId> {
        let dtype = self.graph.value(codes).dtype;
        if let Some(grid) = scaling.grid(self.graph, codes, dtype) {
            return self.node(Op::Dequantize(grid), &[codes]);
        }
        if let Some((op, source)) = self.round_trip(codes, scaling) {
            return self.node(op, &[source]);
        }
        if matches!(dtype, DType::I8 | DType::U8)
            && let Some(table) = scaling.table(self.graph, codes, dtype)
            && let Some(stored) = self.graph.computed(codes).filter(|it| !it.is_empty())
        {
            return self.dequantize_blocks(&stored, table, scaling);
        }
        let real = self.cast(codes, DType::F32)?;
        let centred = self.with_zero_point(Binary::Sub, real, scaling)?;
        let scale = self.spread_over(codes, scaling.scale, &scaling.spread)?;
        self.binary(Binary::Mul, centred, scale)
    }

    /// The one operator that gives the real values, and its operand, if the grid was chosen for these very codes.
    fn round_trip(&self, codes: ValueId, scaling: &Scaling) -> Option<(Op, ValueId)> {
        let (graph, spelled) = (&*self.graph, self.graph.spelled_codes(codes)?);
        let same = |given: ValueId, own: ValueId| {
            let counts = |id, spread: &Spread| {
                spread
                    .counts(&graph.value(codes).shape, &graph.value(id).shape)
                    .ok()
            };
            graph.unshaped(given) == graph.unshaped(own)
                && counts(given, &scaling.spread) == counts(own, &Spread::Broadcast)
        };
        (same(scaling.scale, spelled.scale) && same(scaling.zero_point?, spelled.zero_point?))
            .then_some(())?;
        let dynamic = graph.chosen_by(&spelled, graph.value(codes).dtype)?;
        Some((Op::DynamicQuantize(dynamic), spelled.source))
    }

    /// A weight stays in its codes, which are stored with a row for each block.
    fn dequantize_blocks(
        &mut self,
        stored: &Tensor,
        mut table: Table,
        scaling: &Scaling,
    ) -> Result<ValueId> {
        let (shape, dtype) = (stored.shape(), stored.dtype());
        let run = |axis: usize| {
            if table.counts[axis] == 1 {
                shape[axis]
            } else {
                scaling.spread.run(axis)
            }
        };
        let padded = Vec::from_iter((0..shape.len()).map(|axis| table.counts[axis] * run(axis)));
        // Each axis as its blocks and the positions within one, and the order that brings the blocks first.
        let halves =
            (0..shape.len()).flat_map(|axis| [(false, table.counts[axis]), (true, run(axis))]);
        let (within, split): (Vec<bool>, Vec<usize>) = halves.filter(|half| half.1 > 1).unzip();
        let mut order = Vec::from_iter(0..split.len());
        order.sort_by_key(|&half| within[half]);

        let mut rows = stored.clone();
        if padded != shape {
            let after = padded
                .iter()
                .zip(shape)
                .map(|(padded, length)| padded - length)
                .collect();
            rows = Op::Pad {
                before: vec![0; shape.len()],
                after,
                value: 0.0,
            }
            .evaluate(&[&rows])?;
        }
        if !order.is_sorted() {
            rows = Op::Permute {
                axes: order.clone(),
            }
            .evaluate(&[&rows.reshape(&split[..])?])?;
        }
        let (length, ends) = (rows.len() / table.scales.len(), type_range(dtype));
        let mut all = Vec::from_iter(codes(&rows, 0..rows.len()));
        // A grid's scales are positive, so the codes take their signs.
        for ((row, scale), zero_point) in all
            .chunks_mut(length)
            .zip(&mut table.scales)
            .zip(&mut table.zero_points)
        {
            if *scale == 0.0 {
                row.fill(*zero_point);
                *scale = 1.0;
            } else if *scale < 0.0 {
                row.iter_mut()
                    .chain([zero_point])
                    .for_each(|code| *code = ends.start() + ends.end() - *code);
                *scale = -*scale;
            }
        }
        let rows = self.constant(Tensor::from_data(
            [table.scales.len(), length],
            store(dtype, all.into_iter()),
        )?);
        let grid = Quantization::per_channel(dtype, 0, table.scales, table.zero_points);
        let mut real = self.node(
            Op::Dequantize(grid.with_rounding(scaling.rounding)),
            &[rows],
        )?;
        if !order.is_sorted() {
            real = self.reshape(
                real,
                Vec::from_iter(order.iter().map(|&half| Dim::from(split[half]))),
            )?;
            let mut axes = Vec::from_iter(0..order.len());
            axes.sort_by_key(|&at| order[at]);
            real = self.node(Op::Permute { axes }, &[real])?;
        }
        real = self.reshape(real, Dim::shape(&padded))?;
        (0..shape.len())
            .filter(|&axis| padded[axis] != shape[axis])
            .try_fold(real, |real, axis| {
                self.slice(real, axis, Dim::number(0), shape[axis].into())
            })
    }

    /// Scales or zero points as floats that broadcast to `x`.
    fn spread_over(&mut self, x: ValueId, parameter: ValueId, spread: &Spread) -> Result<ValueId> {
        let shape = self.shape(x);
        let counts = spread.counts(&shape, &self.shape(parameter))?;
        let mut spread_out = self.cast(parameter, DType::F32)?;
        spread_out = self.reshape(spread_out, counts.clone())?;
        for axis in
            (0..shape.len()).filter(|&axis| counts[axis].size() != Some(1) && spread.run(axis) > 1)
        {
            let positions = self.range(Dim::number(0), shape[axis].clone(), 1)?;
            let run = self.size(&spread.run(axis).into())?;
            let blocks = self.binary(Binary::Div, positions, run)?;
            spread_out = self.node(Op::Gather { axis }, &[spread_out, blocks])?;
        }
        Ok(spread_out)
    }

    /// The scales and zero points, as floats, that one of PyTorch's rules gives the elements along `axes`.
    pub fn choose_grid(
        &mut self,
        x: ValueId,
        axes: &[usize],
        rule: RangeRule,
    ) -> Result<[ValueId; 2]> {
        let (RangeRule::Affine(codes) | RangeRule::Symmetric(codes) | RangeRule::Nudged(codes)) =
            rule
        else {
            return Err(invalid!("{rule:?} is no rule of PyTorch's"));
        };
        let (qmin, qmax) = (codes.qmin as f32, codes.qmax as f32);
        let ends = [
            (
                Reduction::Min,
                Clamp {
                    min: f32::NEG_INFINITY,
                    max: 0.0,
                },
            ),
            (Reduction::Max, Clamp::RELU),
        ];
        let [min, max] = ends.map(|(reduction, with_zero)| {
            let end = match axes {
                [] => x,
                _ => self.node(
                    Op::Reduce {
                        reduction,
                        axes: axes.to_vec(),
                        keep_dims: true,
                    },
                    &[x],
                )?,
            };
            self.node(Op::Clamp(with_zero), &[end])
        });
        let (min, max, is_symmetric) = (min?, max?, matches!(rule, RangeRule::Symmetric(_)));
        let (reach, steps) = if is_symmetric {
            let negated = self.node(Op::Unary(Unary::Neg), &[min])?;
            (self.binary(Binary::Max, max, negated)?, (qmax - qmin) / 2.0)
        } else {
            (self.binary(Binary::Sub, max, min)?, qmax - qmin)
        };
        let [steps, lowest, highest, zero] =
            [steps, qmin, qmax, 0.0].map(|number| self.constant(Tensor::scalar(number)));
        let scale = self.binary(Binary::Div, reach, steps)?;
        let scale = self.node(
            Op::Clamp(Clamp {
                min: codes.epsilon,
                max: f32::INFINITY,
            }),
            &[scale],
        )?;
        if is_symmetric {
            let middle = Tensor::scalar(if codes.dtype == DType::U8 {
                128f32
            } else {
                0.0
            });
            return Ok([scale, self.full(middle, self.shape(scale))?]);
        }
        let low = self.binary(Binary::Div, min, scale)?;
        let zero_point = if let RangeRule::Affine(_) = rule {
            let low = self.node(Op::Unary(Unary::Round), &[low])?;
            self.binary(Binary::Sub, lowest, low)?
        } else {
            let high = self.binary(Binary::Div, max, scale)?;
            let errors = [
                self.binary(Binary::Add, lowest, low)?,
                self.binary(Binary::Add, highest, high)?,
            ];
            let error = self.binary(Binary::Add, errors[0], errors[1])?;
            let from_min = self.node(Op::Compare(Compare::Less), &[zero, error])?;
            let choices = [
                from_min,
                self.binary(Binary::Sub, lowest, low)?,
                self.binary(Binary::Sub, highest, high)?,
            ];
            let chosen = self.node(Op::Where, &choices)?;
            self.node(Op::Unary(Unary::Round), &[chosen])?
        };
        Ok([
            scale,
            self.node(
                Op::Clamp(Clamp {
                    min: qmin,
                    max: qmax,
                }),
                &[zero_point],
            )?,
        ])
    }
}
