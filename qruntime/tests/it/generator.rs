//! Small random graphs that mix every operator, in floats and in integers.

mod layers;
mod sequences;

use qgraph::{Binary, Clamp, DType, Dim, Graph, Op, Pool, Quantization, Rounding, Unary};

use crate::network::{Network, Wire};

const LARGEST_SAMPLE: usize = 4000;

struct Generator {
    net: Network,
    wires: Vec<Wire>,
    /// Whether values mostly stay real, between layers that scale them at run time.
    stays_real: bool,
}

/// A graph, and the shape of one sample of its input.
pub fn random_graph(seed: u64) -> (Graph, Vec<usize>) {
    let mut random = crate::network::Random::new(seed);
    let mut sample = vec![
        random.pick(&[1, 3, 4, 8, 17]),
        1 + random.below(9),
        1 + random.below(9),
    ];
    sample.truncate(random.pick(&[3, 3, 3, 3, 2, 1]));
    let (net, x) = Network::new(random.below(1 << 30) as u64, &sample);
    let mut generator = Generator {
        net,
        wires: vec![x],
        stays_real: seed % 4 == 3,
    };
    for _ in 0..4 + random.below(16) {
        // Mostly a chain, so that there is something to fuse.
        let back = if random.chance(75) {
            0
        } else {
            random.below(generator.wires.len())
        };
        let x = generator.wires[generator.wires.len() - 1 - back].clone();
        if let Some(wire) = generator.extend(&x)
            && generator
                .net
                .shape(&wire)
                .iter()
                .filter_map(Dim::size)
                .product::<usize>()
                <= LARGEST_SAMPLE
        {
            generator.wires.push(wire);
        }
    }
    let Generator { net, wires, .. } = generator;
    let mut outputs = vec![&wires[wires.len() - 1]];
    outputs.extend(wires.iter().filter(|_| random.chance(12)));
    (net.finish(&outputs), sample)
}

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        self.net.random.below(bound)
    }

    fn chance(&mut self, percent: usize) -> bool {
        self.net.random.chance(percent)
    }

    fn list(&mut self, len: usize, choices: &[usize]) -> Vec<usize> {
        (0..len).map(|_| self.net.random.pick(choices)).collect()
    }

    fn grid(&mut self) -> Quantization {
        let (dtype, lowest) = self.net.random.pick(&[(DType::I8, -128), (DType::U8, 0)]);
        let scale = self.net.random.pick(&[0.013, 0.02, 0.03125, 0.05]);
        let grid = Quantization::per_tensor(dtype, scale, lowest + 60 + self.below(130) as i32);
        match self.below(6) {
            0 => grid.with_range(lowest + 20, lowest + 200),
            1 => grid.with_rounding(Rounding::Onnx),
            _ => grid,
        }
    }

    fn apply(&mut self, op: Op, inputs: &[&Wire]) -> Option<Wire> {
        let codes = inputs.iter().find_map(|wire| wire.grid.clone());
        let output = match codes {
            Some(grid) if grid.axis.is_none() && self.chance(50) => Some(grid),
            Some(_) => Some(self.grid()),
            None => None,
        };
        let clamp = self.chance(25).then(|| self.clamp());
        self.net.try_apply(op, inputs, clamp, output)
    }

    fn clamp(&mut self) -> Clamp {
        self.net.random.pick(&[
            Clamp::RELU,
            Clamp::RELU6,
            Clamp {
                min: -0.7,
                max: 1.1,
            },
        ])
    }

    fn extend(&mut self, x: &Wire) -> Option<Wire> {
        let shape = self.net.shape(x);
        let (rank, axis) = (shape.len(), self.below(shape.len().max(1)));
        if shape.iter().skip(2).any(|dim| dim.size().is_none()) {
            // A window over the batch would fit only some batches.
            return self.binary(x);
        }
        if self.stays_real && self.chance(85) {
            return self.extend_real(x);
        }
        match self.below(30) {
            0..=3 if x.grid.is_none() => self.quantize(x, axis),
            0 => self
                .net
                .try_apply(Op::Dequantize(x.grid.clone()?), &[x], None, None),
            1..=5 => self.weighted(x, false),
            6..=8 => self.residual(x),
            9 | 10 => self.binary(x),
            11 | 12 => {
                use Unary::*;
                let functions = [
                    Sigmoid,
                    Tanh,
                    Silu,
                    Hardswish,
                    Hardsigmoid,
                    Gelu,
                    GeluTanh,
                    LeakyRelu(0.1),
                    Neg,
                    Abs,
                    Exp,
                    Sqrt,
                    Erf,
                    Log,
                    Sin,
                    Cos,
                    Floor,
                    Round,
                    Softplus,
                    Elu(0.5),
                ];
                let function = self.net.random.pick(&functions);
                self.apply(Op::Unary(function), &[x])
            }
            13 | 14 => {
                let op = if self.chance(75) {
                    Op::Clamp(self.clamp())
                } else {
                    Op::Identity
                };
                self.apply(op, &[x])
            }
            15 | 16 => self.reduce(x, rank, axis),
            17 => self.normalize_or_multiply(x, &shape),
            18..=25 => self.extend_sequence(x, axis),
            _ => self.rearrange(x, shape, axis),
        }
    }

    fn quantize(&mut self, x: &Wire, axis: usize) -> Option<Wire> {
        let mut grid = self.grid();
        if self.chance(85) {
            return self
                .net
                .try_apply(Op::Quantize(grid.clone()), &[x], None, Some(grid));
        }
        let channels = self.net.shape(x).get(axis)?.size()?;
        grid.scales = (0..channels)
            .map(|channel| 0.02 + 0.003 * channel as f64)
            .collect();
        grid.zero_points = vec![grid.zero_points[0]; channels];
        grid.axis = Some(axis);
        let codes =
            self.net
                .try_apply(Op::Quantize(grid.clone()), &[x], None, Some(grid.clone()))?;
        self.net
            .try_apply(Op::Dequantize(grid), &[&codes], None, None)
    }

    fn binary(&mut self, x: &Wire) -> Option<Wire> {
        let op = self.net.random.pick(&[
            Binary::Add,
            Binary::Add,
            Binary::Sub,
            Binary::Mul,
            Binary::Mul,
            Binary::Div,
            Binary::Min,
            Binary::Pow,
            Binary::Prelu,
        ]);
        let shape = self.net.shape(x);
        let other = match self.below(4) {
            0 => self.net.constant(&[], None),
            1 => {
                let sizes: Vec<_> = shape
                    .iter()
                    .map(|dim| dim.size().filter(|_| self.chance(50)).unwrap_or(1))
                    .collect();
                let grid = self.chance(30).then(|| self.grid());
                self.net.constant(&sizes, grid)
            }
            _ => self.twin(x),
        };
        let pair = if self.chance(50) {
            [x, &other]
        } else {
            [&other, x]
        };
        self.apply(Op::Binary(op), &pair)
    }

    /// Any value so far that has the shape of `x`.
    fn twin(&mut self, x: &Wire) -> Wire {
        let twins: Vec<_> = self
            .wires
            .iter()
            .chain([x])
            .filter(|wire| self.net.shape(wire) == self.net.shape(x))
            .collect();
        self.net.random.pick(&twins).clone()
    }

    fn reduce(&mut self, x: &Wire, rank: usize, axis: usize) -> Option<Wire> {
        let axes = rank.saturating_sub(2);
        let mut pool = Pool::uniform(axes, 2 + self.below(2), 1 + self.below(2), self.below(2));
        pool.ceil_mode = self.chance(50);
        let op = match self.below(5) {
            0 => Op::MaxPool(Pool {
                dilation: self.list(axes, &[1, 1, 2]),
                ..pool
            }),
            1 => Op::AvgPool {
                pool,
                count_include_pad: self.chance(50),
            },
            2 => Op::AdaptiveAvgPool {
                size: self.list(axes, &[1, 1, 2, 3]),
            },
            3 => Op::Softmax {
                axis,
                log: self.chance(50),
            },
            _ => Op::Mean {
                axes: (0..rank)
                    .filter(|&a| a == axis || (a > 0 && self.chance(40)))
                    .collect(),
                keep_dims: self.chance(60),
            },
        };
        self.apply(op, &[x])
    }

    fn normalize_or_multiply(&mut self, x: &Wire, shape: &[Dim]) -> Option<Wire> {
        if self.chance(50) {
            let channels = [shape.get(1)?.size()?];
            let [weight, bias, mean] = [(); 3].map(|()| self.net.constant(&channels, None));
            let variance = self
                .net
                .try_apply(Op::Unary(Unary::Abs), &[&mean], None, None)?;
            return self.apply(
                Op::BatchNorm { epsilon: 0.5 },
                &[x, &weight, &bias, &mean, &variance],
            );
        }
        let mut axes: Vec<_> = (0..shape.len()).collect();
        axes.swap(shape.len().checked_sub(2)?, shape.len() - 1);
        let transposed = self.apply(Op::Permute { axes }, &[x])?;
        self.apply(Op::MatMul, &[x, &transposed])
    }

    fn rearrange(&mut self, x: &Wire, mut shape: Vec<Dim>, axis: usize) -> Option<Wire> {
        let rank = shape.len();
        let len = shape.get(axis)?.size()?;
        let op = match self.below(7) {
            0 => {
                let twin = self.twin(x);
                return self.apply(Op::Concat { axis }, &[x, &twin]);
            }
            1 => {
                let mut axes: Vec<_> = (0..rank).collect();
                axes.swap(axis, self.below(rank));
                Op::Permute { axes }
            }
            2 => Op::Slice {
                axis,
                start: self.below(len.min(3)).into(),
                end: len.into(),
                step: 1 + self.below(2),
            },
            3 => {
                shape
                    .iter_mut()
                    .filter(|dim| dim.size() == Some(1))
                    .for_each(|dim| *dim = 3.into());
                Op::Expand { shape }
            }
            4 => {
                let [mut before, mut after] = [(); 2].map(|()| self.list(rank, &[0, 0, 1]));
                (before[0], after[0]) = (0, 0);
                Op::Pad {
                    before,
                    after,
                    value: 0.3,
                }
            }
            5 => {
                let next = (axis + 1 < rank).then(|| shape.remove(axis + 1))?;
                shape[axis] = shape[axis].mul(&next).ok()?;
                Op::Reshape { shape }
            }
            _ => {
                let factor = if len % 2 == 0 { 2 } else { 1 };
                shape.splice(axis..=axis, [factor.into(), (len / factor).into()]);
                Op::Reshape { shape }
            }
        };
        self.apply(op, &[x])
    }
}
