//! The operators of transformers and decoders, each as a step from one real tensor to another.

use qgraph::{
    Binary, Compare, Coordinates, DType, Dim, Dynamic, Integer, Op, Quantization, Reduction,
    Resize, Sampling, Tensor,
};

use super::Generator;
use crate::network::Wire;

impl Generator {
    pub(super) fn extend_sequence(&mut self, x: &Wire, axis: usize) -> Option<Wire> {
        match self.below(11) {
            0 => self.resample(x),
            1 => self.gather(x, axis),
            2 => self.gate(x),
            choice => {
                let x = &self.real(x)?;
                match choice {
                    3 => self.layer_norm(x),
                    4 | 5 => self.attend(x),
                    6 => self.mask(x, axis),
                    7 => self.embed(x, axis),
                    8 => self.round_at_run_time(x),
                    _ => self.scan(x, axis),
                }
            }
        }
    }

    fn plain(&mut self, op: Op, inputs: &[&Wire]) -> Option<Wire> {
        self.net.try_apply(op, inputs, None, None)
    }

    fn real(&mut self, x: &Wire) -> Option<Wire> {
        match x.grid.clone() {
            Some(grid) => self.plain(Op::Dequantize(grid), &[x]),
            None => Some(x.clone()),
        }
    }

    fn resample(&mut self, x: &Wire) -> Option<Wire> {
        let axes = self.net.shape(x).len().checked_sub(2)?;
        let op = if self.chance(40) {
            Op::DepthToSpace {
                block: self.list(axes, &[1, 2, 2]),
            }
        } else {
            Op::Resize(Resize {
                size: Dim::shape(&self.list(axes, &[1, 4, 7, 10])),
                factors: None,
                coordinates: self
                    .net
                    .random
                    .pick(&[Coordinates::HalfPixel, Coordinates::AlignCorners]),
                sampling: self.net.random.pick(&[Sampling::Floor, Sampling::Linear]),
            })
        };
        self.apply(op, &[x])
    }

    fn gather(&mut self, x: &Wire, axis: usize) -> Option<Wire> {
        let len = self.net.shape(x).get(axis)?.size().filter(|&len| len > 0)?;
        let rank = self.below(3);
        let shape = self.list(rank, &[1, 2, 3]);
        let indices =
            (0..shape.iter().product()).map(|_: usize| self.below(2 * len) as i32 - len as i32);
        let indices = Tensor::new(shape, indices.collect()).unwrap();
        let id = self.net.graph.add_constant("indices", indices);
        self.apply(Op::Gather { axis }, &[x, &Wire { id, grid: None }])
    }

    /// Squeeze and excite.
    pub(super) fn gate(&mut self, x: &Wire) -> Option<Wire> {
        let axes = (2..self.net.shape(x).len()).collect();
        let gate = self.apply(
            Op::Mean {
                axes,
                keep_dims: true,
            },
            &[x],
        )?;
        let op = self.net.random.pick(&[
            Binary::Mul,
            Binary::Mul,
            Binary::Add,
            Binary::Sub,
            Binary::Prelu,
        ]);
        let pair = self.net.random.pick(&[[x, &gate], [x, &gate], [&gate, x]]);
        self.apply(Op::Binary(op), &pair)
    }

    fn layer_norm(&mut self, x: &Wire) -> Option<Wire> {
        let len = [self.net.shape(x).last()?.size()?];
        let [weight, bias] = [(); 2].map(|()| self.net.constant(&len, None));
        let x = if self.chance(50) {
            self.binary(x)?
        } else {
            x.clone()
        };
        let count = self.net.random.pick(&[1, 3]);
        self.plain(
            Op::LayerNorm { epsilon: 1e-5 },
            &[&x, &weight, &bias][..count],
        )
    }

    fn attend(&mut self, x: &Wire) -> Option<Wire> {
        let rank = self.net.shape(x).len();
        let mut swapped = |x: &Wire, axis: usize| {
            let mut axes: Vec<_> = (0..rank).collect();
            axes.swap(axis, axis + 1);
            self.plain(Op::Permute { axes }, &[x])
        };
        let heads = if rank > 3 {
            swapped(x, rank - 3)?
        } else {
            x.clone()
        };
        let keys = swapped(&heads, rank.checked_sub(2)?)?;
        let mut scores = self.multiply(&heads, &keys)?;
        for _ in 0..self.below(3) {
            scores = self.binary(&scores).filter(|wire| wire.grid.is_none())?;
        }
        let weights = self.plain(Op::SafeSoftmax { axis: rank - 1 }, &[&scores])?;
        self.multiply(&weights, &heads)
    }

    fn multiply(&mut self, a: &Wire, b: &Wire) -> Option<Wire> {
        if self.chance(40) {
            return self.plain(Op::MatMul, &[a, b]);
        }
        let integer = Integer {
            op: Op::MatMul,
            inputs: vec![None; 2],
            dynamic: Some(Dynamic::WORD_ROWS),
            activation: None,
            clamp: None,
            output: None,
        };
        self.net.integer(integer, &[a, b])
    }

    fn mask(&mut self, x: &Wire, axis: usize) -> Option<Wire> {
        let shape = self.net.shape(x);
        let range = Op::Range {
            start: Dim::number(-2),
            count: shape.get(axis)?.clone(),
            step: 1,
        };
        let positions = self.plain(range, &[])?;
        let mut column = vec![Dim::number(1); shape.len() - axis];
        column[0] = shape[axis].clone();
        let positions = self.plain(Op::Reshape { shape: column }, &[&positions])?;
        let whole = self.plain(Op::Cast { to: DType::I64 }, &[x])?;
        let op = self
            .net
            .random
            .pick(&[Binary::Add, Binary::Div, Binary::Remainder, Binary::Max]);
        let mixed = self.plain(Op::Binary(op), &[&whole, &positions])?;
        let compares = [
            Compare::Equal,
            Compare::NotEqual,
            Compare::Less,
            Compare::LessOrEqual,
        ];
        let [first, second] = [(); 2].map(|()| Op::Compare(self.net.random.pick(&compares)));
        let filler = self.net.constant(&[], None);
        let (first, second) = (
            self.plain(first, &[&mixed, &whole])?,
            self.plain(second, &[x, &filler])?,
        );
        let logic = self.net.random.pick(&[Binary::And, Binary::Or]);
        let kept = self.plain(Op::Binary(logic), &[&first, &second])?;
        let [a, b] = self.net.random.pick(&[[x, &filler], [&filler, x]]);
        self.plain(Op::Where, &[&kept, a, b])
    }

    /// Looks the position of each largest value up in a quantized table.
    fn embed(&mut self, x: &Wire, axis: usize) -> Option<Wire> {
        let rows = self.net.shape(x).get(axis)?.size()?;
        let tokens = self.plain(Op::ArgMax { axis }, &[x])?;
        let mut grid = self.grid();
        if self.chance(60) {
            let scales = (0..rows).map(|row| 0.01 + 0.001 * row as f64).collect();
            grid =
                Quantization::per_channel(grid.dtype, 0, scales, vec![grid.zero_points[0]; rows]);
        }
        let table = self.net.constant(&[rows, 6], Some(grid));
        let output = self.chance(30).then(|| self.grid());
        self.net
            .try_apply(Op::Gather { axis: 0 }, &[&table, &tokens], None, output)
    }

    fn scan(&mut self, x: &Wire, axis: usize) -> Option<Wire> {
        let reductions = [
            Reduction::Sum,
            Reduction::Product,
            Reduction::Min,
            Reduction::Max,
        ];
        let op = match reductions.get(self.below(5)) {
            Some(&reduction) => Op::Reduce {
                reduction,
                axes: (0..self.net.shape(x).len())
                    .filter(|&a| a == axis || (a > 0 && self.chance(30)))
                    .collect(),
                keep_dims: self.chance(60),
            },
            None => Op::CumSum { axis },
        };
        self.plain(op, &[x])
    }
}
