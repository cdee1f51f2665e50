//! Reading quantization that a model spells out in casts and arithmetic.

use std::iter::successors;

use crate::{
    Binary, Clamp, Codes, DType, Dim, Dynamic, Graph, Op, RangeRule, Rounding, Scope, Tensor,
    Unary, ValueId,
};

/// How far back a search goes, so that none is quadratic in the graph.
const DEPTH: usize = 16;

/// The range of a value's elements.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Bounds {
    pub low: f64,
    pub high: f64,
    pub are_whole: bool,
}

impl Bounds {
    fn whole(low: impl Into<f64>, high: impl Into<f64>) -> Self {
        Self {
            low: low.into(),
            high: high.into(),
            are_whole: true,
        }
    }

    fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::whole(0, 1),
            DType::I8 => Self::whole(i8::MIN, i8::MAX),
            DType::U8 => Self::whole(0, u8::MAX),
            DType::I32 => Self::whole(i32::MIN, i32::MAX),
            DType::I64 => Self::whole(i64::MIN as f64, i64::MAX as f64),
            DType::F32 => Self {
                low: f64::NEG_INFINITY,
                high: f64::INFINITY,
                are_whole: false,
            },
        }
    }

    pub fn magnitude(self) -> f64 {
        self.high.max(-self.low)
    }

    /// Whether `dtype` holds each such number exactly.
    pub fn fit(self, dtype: DType) -> bool {
        let room = match dtype {
            DType::F32 => Self::whole(-(1 << 24), 1 << 24),
            _ => Self::of(dtype),
        };
        self.are_whole && room.low <= self.low && self.high <= room.high
    }
}

/// `clamp(round(source / scale) + zero_point)`.
pub(crate) struct SpelledCodes {
    pub source: ValueId,
    pub scale: ValueId,
    pub zero_point: Option<ValueId>,
    pub limits: Bounds,
    pub rounding: Rounding,
}

impl Graph {
    /// As [`Graph::folded`], and also for a dequantized value.
    pub(crate) fn computed(&self, id: ValueId) -> Option<Tensor> {
        match self.dequantized(id) {
            Some((codes, grid)) => Op::Dequantize(grid.clone())
                .evaluate(&[&self.folded(codes)?])
                .ok(),
            None => self.folded(id),
        }
    }

    pub(crate) fn bounds(&self, id: ValueId) -> Bounds {
        self.bounds_within(id, &mut (4 * DEPTH))
    }

    fn bounds_within(&self, id: ValueId, steps: &mut usize) -> Bounds {
        let dtype = self.value(id).dtype;
        let mut found = || {
            if let Some(tensor) = self.constant(id) {
                let number = (tensor.len() == 1)
                    .then(|| tensor.to_f64_vec()[0])
                    .filter(|it| !it.is_nan())?;
                return Some(Bounds {
                    low: number,
                    high: number,
                    are_whole: number.fract() == 0.0,
                });
            }
            *steps = steps.checked_sub(1)?;
            let node = self.producer(id)?;
            let mut operand = |at: usize| self.bounds_within(node.inputs[at], steps);
            Some(match &node.op {
                Op::Quantize(grid) => Bounds::whole(grid.qmin, grid.qmax),
                Op::Dequantize(grid) if grid.scales.iter().all(|&scale| scale == 1.0) => {
                    let (codes, zeros) = (operand(0), grid.zero_points.iter().copied());
                    let (least, most) = (f64::from(zeros.clone().min()?), f64::from(zeros.max()?));
                    Bounds::whole(codes.low - most, codes.high - least)
                }
                Op::Cast { .. } => Some(operand(0)).filter(|it| it.fit(dtype))?,
                Op::Identity | Op::Reshape { .. } | Op::Permute { .. } | Op::Expand { .. } => {
                    operand(0)
                }
                Op::Unary(Unary::Round) => {
                    let x = operand(0);
                    Bounds::whole(x.low.floor(), x.high.ceil())
                }
                &Op::Clamp(Clamp { min, max }) => {
                    let (x, limit) = (operand(0), |end: f64| end.clamp(min.into(), max.into()));
                    let are_whole = x.are_whole && min.floor() == min && max.floor() == max;
                    Bounds {
                        low: limit(x.low),
                        high: limit(x.high),
                        are_whole,
                    }
                }
                Op::Binary(function @ (Binary::Add | Binary::Sub | Binary::Max | Binary::Min)) => {
                    // The second is the smaller expression, as a rule.
                    let (b, a) = (operand(1), operand(0));
                    let (low, high) = match function {
                        Binary::Add => (a.low + b.low, a.high + b.high),
                        Binary::Sub => (a.low - b.high, a.high - b.low),
                        Binary::Max => (a.low.max(b.low), a.high.max(b.high)),
                        _ => (a.low.min(b.low), a.high.min(b.high)),
                    };
                    Bounds {
                        low,
                        high,
                        are_whole: a.are_whole && b.are_whole,
                    }
                }
                _ => return None,
            })
        };
        // Beyond their type's range, integers wrap around.
        let holds = |it: &Bounds| it.low <= it.high && (dtype == DType::F32 || it.fit(dtype));
        found().filter(holds).unwrap_or(Bounds::of(dtype))
    }

    /// The operand and the limits, if `id` is a clamp or half of one.
    fn limited(&self, id: ValueId) -> Option<(ValueId, f64, f64)> {
        let node = self.producer(id)?;
        let number = || {
            let Bounds { low, high, .. } = self.bounds(node.inputs[1]);
            (low == high && self.value(node.inputs[0]).shape == self.value(id).shape).then_some(low)
        };
        let (low, high) = match node.op {
            Op::Clamp(Clamp { min, max }) => (min.into(), max.into()),
            Op::Binary(Binary::Max) => (number()?, f64::INFINITY),
            Op::Binary(Binary::Min) => (f64::NEG_INFINITY, number()?),
            _ => return None,
        };
        Some((node.inputs[0], low, high))
    }

    /// `id`, and then the values before it that hold the same numbers, in any type.
    fn equals(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        let before = |&id: &ValueId| {
            let node = self.producer(id)?;
            let x = *node.inputs.first()?;
            let keeps = match node.op {
                Op::Identity => true,
                Op::Cast { to } => to == self.value(x).dtype || self.bounds(x).fit(to),
                _ => {
                    let ((_, low, high), bounds) = (self.limited(id)?, self.bounds(x));
                    low <= bounds.low && bounds.high <= high
                }
            };
            keeps.then_some(x)
        };
        successors(Some(id), before).take(DEPTH)
    }

    /// The first value that holds the numbers of `id`.
    pub(crate) fn original(&self, id: ValueId) -> ValueId {
        self.equals(id).last().unwrap_or(id)
    }

    /// The same, in any shape.
    pub(crate) fn unshaped(&self, id: ValueId) -> ValueId {
        let before = |&id: &ValueId| {
            let node = self
                .producer(id)
                .filter(|node| matches!(node.op, Op::Reshape { .. }))?;
            Some(self.original(node.inputs[0]))
        };
        successors(Some(self.original(id)), before)
            .take(DEPTH)
            .last()
            .unwrap_or(id)
    }

    /// The 8-bit codes that `id` holds, and what is subtracted from them.
    pub(crate) fn centred(&self, id: ValueId) -> Option<(ValueId, Option<ValueId>)> {
        let is_bytes = |&id: &ValueId| matches!(self.value(id).dtype, DType::I8 | DType::U8);
        let codes = |id| self.equals(id).filter(is_bytes).last();
        if let Some(codes) = codes(id) {
            return Some((codes, None));
        }
        // A zero point of any size would be rounded by a cast, and only those of a grid are taken later.
        let wide = self
            .operands_of(id, &Op::Cast { to: DType::F32 })
            .map_or(id, |[whole]| whole);
        let [shifted, zero_point] =
            self.operands_of(self.original(wide), &Op::Binary(Binary::Sub))?;
        (self.value(shifted).shape == self.value(id).shape)
            .then_some((codes(shifted)?, Some(zero_point)))
    }

    pub(crate) fn spelled_codes(&self, id: ValueId) -> Option<SpelledCodes> {
        let limited = self.original(id);
        let (mut sum, mut low, mut high) = self.limited(limited)?;
        if let Some((inner, min, max)) = self.limited(sum) {
            (sum, low, high) = (inner, min.clamp(low, high), max.clamp(low, high));
        }
        let (steps, zero_point) = match self.operands_of(sum, &Op::Binary(Binary::Add)) {
            Some([steps, zero_point]) => (steps, Some(zero_point)),
            None => (sum, None),
        };
        let is_wide_cast = |op: &Op| {
            matches!(
                op,
                Op::Cast {
                    to: DType::I32 | DType::I64
                }
            )
        };
        let before = |&id: &ValueId| {
            Some(
                self.producer(id)
                    .filter(|node| is_wide_cast(&node.op))?
                    .inputs[0],
            )
        };
        let rounded = successors(Some(steps), before).take(DEPTH).last()?;
        let [ratio] = self.operands_of(rounded, &Op::Unary(Unary::Round))?;
        let (source, scale, rounding) = match self.operands_of(ratio, &Op::Binary(Binary::Div)) {
            Some([source, scale]) => (source, scale, Rounding::Onnx),
            None => {
                let [source, inverse] = self.operands_of(ratio, &Op::Binary(Binary::Mul))?;
                let [one, scale] = self.operands_of(inverse, &Op::Binary(Binary::Div))?;
                (self.bounds(one) == Bounds::whole(1, 1)).then_some((
                    source,
                    scale,
                    Rounding::PyTorch,
                ))?
            }
        };
        let fits = low.fract() == 0.0
            && high.fract() == 0.0
            && self.value(source).shape == self.value(id).shape;
        fits.then_some(SpelledCodes {
            source,
            scale,
            zero_point,
            limits: Bounds::whole(low, high),
            rounding,
        })
    }

    /// The rule by which [`Composer::choose_grid`](crate::Composer::choose_grid) took the scale and zero point of
    /// these codes from their own source.
    pub(crate) fn chosen_by(&self, spelled: &SpelledCodes, dtype: DType) -> Option<Dynamic> {
        let (shape, scale) = (
            &self.value(spelled.source).shape,
            self.unshaped(spelled.scale),
        );
        let Op::Clamp(Clamp { min: epsilon, .. }) = self.producer(scale)?.op else {
            return None;
        };
        let zero_point = spelled.zero_point?;
        let by_row = |id: ValueId| {
            self.value(id).shape
                == [&shape[..shape.len().saturating_sub(1)], &[Dim::number(1)]].concat()
        };
        let single = |id: ValueId| self.value(id).shape.iter().all(|dim| dim.size() == Some(1));
        let scopes: [(_, &dyn Fn(ValueId) -> bool); 2] =
            [(Scope::Row, &by_row), (Scope::Tensor, &single)];
        let scopes = scopes
            .into_iter()
            .filter(|(_, fits)| fits(spelled.scale) && fits(zero_point));
        let codes = Codes {
            dtype,
            qmin: spelled.limits.low as i32,
            qmax: spelled.limits.high as i32,
            epsilon,
        };
        // A scale for -127 to 127 never gives the code -128.
        let unreached = Codes {
            qmin: codes.qmin.max(-codes.qmax),
            ..codes
        };
        let rules = [
            RangeRule::Affine(codes),
            RangeRule::Nudged(codes),
            RangeRule::Symmetric(codes),
            RangeRule::Symmetric(unreached),
        ];
        let gives_them = |dynamic: &Dynamic| {
            dynamic.check(shape).ok()?;
            let mut model = Self::new();
            let x = model.add_input("x", DType::F32, shape.clone()).ok()?;
            let axes = Vec::from_iter(dynamic.scope.axes(shape.len()));
            let grid = model
                .compose("grid", "")
                .choose_grid(x, &axes, dynamic.rule)
                .ok()?;
            let same = |own, theirs| self.is_like(own, &model, theirs, spelled.source);
            let same_zero = match dynamic.rule {
                RangeRule::Symmetric(_) => self.bounds(zero_point) == model.bounds(grid[1]),
                _ => same(self.unshaped(zero_point), model.unshaped(grid[1])),
            };
            Some(same(scale, grid[0]) && same_zero)
        };
        let mut candidates =
            scopes.flat_map(|(scope, _)| rules.map(|rule| Dynamic { scope, rule }));
        candidates.find(|dynamic| gives_them(dynamic) == Some(true))
    }

    /// Whether `id` is computed from `source` as `theirs` is from the one input of `model`.
    fn is_like(&self, id: ValueId, model: &Self, theirs: ValueId, source: ValueId) -> bool {
        match (model.producer(theirs), model.constant(theirs)) {
            (Some(wanted), _) => self.producer(id).is_some_and(|node| {
                let mut pairs = node.inputs.iter().zip(&wanted.inputs);
                node.op == wanted.op
                    && pairs.all(|(&id, &theirs)| self.is_like(id, model, theirs, source))
            }),
            (None, Some(wanted)) => self.constant(id) == Some(wanted),
            (None, None) => id == source,
        }
    }
}
