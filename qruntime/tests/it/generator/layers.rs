//! Convolutions and linear layers with each kind of input, weight and result.

use qgraph::{
    Binary, Codes, Conv, DType, Dim, Dynamic, Integer, LARGEST_INT16, Op, Quantization, RangeRule,
    Scope, Unary,
};

use super::Generator;
use crate::network::Wire;

const SCOPES: [Scope; 6] = [
    Scope::Tensor,
    Scope::Sample,
    Scope::Row,
    Scope::Column,
    Scope::Pixel,
    Scope::Channel,
];

impl Generator {
    /// What the blocks of mobile networks are made of.
    pub(super) fn extend_real(&mut self, x: &Wire) -> Option<Wire> {
        match self.below(10) {
            0..=3 => self.weighted(x, false),
            4..=6 => self.residual(x),
            7 | 8 => self.gate(x),
            _ => self.round_at_run_time(x),
        }
    }

    pub(super) fn residual(&mut self, x: &Wire) -> Option<Wire> {
        let branch = self.weighted(x, true)?;
        let pair = self.net.random.pick(&[[x, &branch], [&branch, x]]);
        self.apply(Op::Binary(Binary::Add), &pair)
    }

    pub(super) fn round_at_run_time(&mut self, x: &Wire) -> Option<Wire> {
        let scope = self.net.random.pick(&SCOPES);
        let rule = match scope {
            Scope::Column => RangeRule::Words,
            Scope::Channel => RangeRule::Int16 { limit: 1000 },
            _ if self.chance(20) => RangeRule::Words,
            _ => self.rule(),
        };
        let op = Op::DynamicQuantize(Dynamic { scope, rule });
        self.net.try_apply(op, &[x], None, None)
    }

    /// A convolution or a linear layer; as a `branch` it keeps the shape.
    pub(super) fn weighted(&mut self, x: &Wire, branch: bool) -> Option<Wire> {
        let shape = self.net.shape(x);
        let is_conv = matches!(shape.len(), 3 | 4) && self.chance(85);
        let inputs = if is_conv { &shape[1] } else { shape.last()? }
            .size()
            .filter(|&n| (1..200).contains(&n))?;
        let groups = if is_conv && self.chance(30) {
            inputs
        } else {
            1
        };
        let outputs = if branch || groups > 1 {
            inputs
        } else {
            self.net.random.pick(&[1, 5, 8, 16, 19])
        };
        let mut weight = vec![outputs, inputs / groups];
        let op = if is_conv {
            let (axes, size) = (shape.len() - 2, self.net.random.pick(&[1, 3]));
            let mut conv = Conv {
                groups,
                ..Conv::uniform(axes, 1, size / 2)
            };
            if !branch && self.chance(50) {
                (conv.stride, conv.dilation) =
                    (self.list(axes, &[1, 2]), self.list(axes, &[1, 1, 2]));
                (conv.pad_before, conv.pad_after) =
                    (self.list(axes, &[0, 1, 2]), self.list(axes, &[0, 1]));
            }
            weight.resize(shape.len(), size);
            Op::Conv(conv)
        } else {
            Op::Linear
        };
        let scale = 0.01 / (weight[1..].iter().product::<usize>() as f64).sqrt();
        let weight_grid = match self.below(3) {
            0 => Quantization::per_tensor(DType::U8, scale, 131),
            _ => Quantization::per_channel(
                DType::I8,
                0,
                (0..outputs)
                    .map(|c| scale * (1.0 + c as f64 / 16.0))
                    .collect(),
                vec![0; outputs],
            ),
        };
        if x.grid.is_none() && (self.stays_real || self.chance(60)) {
            return self.dynamic(op, x, &weight, weight_grid);
        }
        let mut weight = self.net.constant(&weight, Some(weight_grid.clone()));
        if x.grid.is_none() {
            weight = self
                .net
                .try_apply(Op::Dequantize(weight_grid), &[&weight], None, None)?;
        }
        let wide = (x.grid.is_some() && self.chance(30))
            .then(|| Quantization::per_tensor(DType::I32, 1e-4, 0));
        let bias = self.net.constant(&[outputs], wide);
        let operands = &[x, &weight, &bias][..2 + usize::from(self.chance(80))];
        if x.grid.is_some() && self.chance(15) {
            return self.layer(op, operands, None);
        }
        match self.chance(if branch { 40 } else { 10 }) {
            true => self.net.try_apply(op, operands, None, None),
            false => self.apply(op, operands),
        }
    }

    fn rule(&mut self) -> RangeRule {
        let (dtype, qmin, qmax) = self
            .net
            .random
            .pick(&[(DType::I8, -128, 127), (DType::U8, 0, 127)]);
        let codes = Codes {
            dtype,
            qmin,
            qmax,
            epsilon: 1e-5,
        };
        let limit = self.net.random.pick(&[100, 4000, LARGEST_INT16]);
        let mobile = [RangeRule::MinMax, RangeRule::Int16 { limit }];
        if self.chance(if self.stays_real { 85 } else { 20 }) {
            return self.net.random.pick(&mobile);
        }
        self.net.random.pick(&[
            RangeRule::Fixed { zero_point: 0 },
            RangeRule::Fixed { zero_point: 16 },
            RangeRule::Fixed { zero_point: 128 },
            RangeRule::Onnx,
            RangeRule::Affine(codes),
            RangeRule::Symmetric(codes),
            RangeRule::Nudged(codes),
        ])
    }

    /// A layer that quantizes its float input in each run.
    fn dynamic(
        &mut self,
        op: Op,
        x: &Wire,
        weight: &[usize],
        mut grid: Quantization,
    ) -> Option<Wire> {
        let mut rule = self.rule();
        let is_int16 = matches!(rule, RangeRule::Int16 { .. });
        if let RangeRule::Int16 { limit } = &mut rule
            && self.chance(50)
        {
            // These weights are within 2048.
            let depth: usize = weight[1..].iter().product();
            *limit = (*limit).min((((1 << 20) - 1) / depth).min(LARGEST_INT16.into()) as u16);
            let scales = Vec::from_iter(grid.scales.iter().map(|scale| scale / 16.0));
            grid = match grid.axis {
                Some(axis) => Quantization::per_channel(DType::I32, axis, scales, grid.zero_points),
                None => Quantization::per_tensor(DType::I32, scales[0], 0),
            };
        }
        let suits = |dynamic: &Dynamic| {
            dynamic.suits(&op, &Dim::shape(weight)) && (is_int16 || dynamic.scope != Scope::Channel)
        };
        let choices = SCOPES.map(|scope| Dynamic { scope, rule });
        let choices = Vec::from_iter(choices.into_iter().filter(suits));
        let dynamic = match self.chance(50) {
            true => *choices.last()?,
            false => self.net.random.pick(&choices),
        };
        let bias = self.net.constant(&weight[..1], None);
        let weight = self.net.constant(weight, Some(grid));
        let operands = &[x, &weight, &bias][..2 + usize::from(self.chance(80))];
        self.layer(op, operands, Some(dynamic))
    }

    /// An integer layer whose result is mostly real.
    fn layer(&mut self, op: Op, operands: &[&Wire], dynamic: Option<Dynamic>) -> Option<Wire> {
        let functions = [Unary::Silu, Unary::Hardswish];
        let activation = self.chance(30).then(|| self.net.random.pick(&functions));
        let clamp = (activation.is_none() && self.chance(25)).then(|| self.clamp());
        let rounds = activation.is_none() && self.chance(if self.stays_real { 8 } else { 25 });
        let integer = Integer {
            op,
            inputs: operands.iter().map(|wire| wire.grid.clone()).collect(),
            dynamic,
            activation,
            clamp,
            output: rounds.then(|| self.grid()),
        };
        self.net.integer(integer, operands)
    }
}
