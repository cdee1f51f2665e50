//! Seeded numbers, and short ways to build and run graphs.

use qgraph::{Binary, Clamp, Conv, DType, Dim, Graph, Integer, Op, Quantization, Tensor, ValueId};
use qruntime::{Input, Options, Session};

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound)
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Floats lie between -2 and 2.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let draws =
            (0..shape.iter().product()).map(|_: usize| self.below(1 << 16) as i32 - (1 << 15));
        match dtype {
            DType::F32 => Tensor::new(shape, draws.map(|n| n as f32 / 16381.0).collect()),
            DType::I8 => Tensor::new(shape, draws.map(|n| n as i8).collect()),
            DType::U8 => Tensor::new(shape, draws.map(|n| n as u8).collect()),
            _ => Tensor::new(shape, draws.map(|n| n / 16).collect()),
        }
        .unwrap()
    }
}

/// A value, with its grid if it holds codes.
#[derive(Clone)]
pub struct Wire {
    pub id: ValueId,
    pub grid: Option<Quantization>,
}

pub struct Network {
    pub graph: Graph,
    pub random: Random,
}

pub fn grid(scale: f64, zero_point: i32) -> Quantization {
    Quantization::per_tensor(DType::I8, scale, zero_point)
}

impl Network {
    /// A graph with one float input: a symbolic batch of `sample`s.
    pub fn new(seed: u64, sample: &[usize]) -> (Self, Wire) {
        let mut graph = Graph::new();
        let shape = [vec![Dim::symbol("batch")], Dim::shape(sample)].concat();
        let id = graph.add_input("x", DType::F32, shape).unwrap();
        (
            Self {
                graph,
                random: Random::new(seed),
            },
            Wire { id, grid: None },
        )
    }

    pub fn shape(&self, wire: &Wire) -> Vec<Dim> {
        self.graph.value(wire.id).shape.clone()
    }

    pub fn constant(&mut self, shape: &[usize], grid: Option<Quantization>) -> Wire {
        let dtype = grid.as_ref().map_or(DType::F32, |grid| grid.dtype);
        let id = self
            .graph
            .add_constant("c", self.random.tensor(dtype, shape));
        Wire { id, grid }
    }

    /// `op` as it is if all are floats, and as an integer operator if not.
    pub fn try_apply(
        &mut self,
        op: Op,
        inputs: &[&Wire],
        clamp: Option<Clamp>,
        output: Option<Quantization>,
    ) -> Option<Wire> {
        let grids: Vec<_> = inputs.iter().map(|wire| wire.grid.clone()).collect();
        let is_float = grids.iter().all(Option::is_none) && output.is_none();
        let op = match op {
            Op::Quantize(_) | Op::Dequantize(_) => op,
            op if is_float => op,
            op => Integer {
                dynamic: None,
                op,
                inputs: grids,
                activation: None,
                clamp,
                output: output.clone(),
            }
            .into(),
        };
        let ids: Vec<_> = inputs.iter().map(|wire| wire.id).collect();
        let id = self.graph.add_node(op.name(), "", op.clone(), &ids).ok()?;
        Some(Wire { id, grid: output })
    }

    pub fn integer(&mut self, integer: Integer, inputs: &[&Wire]) -> Option<Wire> {
        let (grid, op) = (integer.output.clone(), Op::from(integer));
        let ids: Vec<_> = inputs.iter().map(|wire| wire.id).collect();
        let id = self.graph.add_node(op.name(), "", op.clone(), &ids).ok()?;
        Some(Wire { id, grid })
    }

    pub fn apply(&mut self, op: Op, inputs: &[&Wire], output: Option<Quantization>) -> Wire {
        self.try_apply(op, inputs, None, output).unwrap()
    }

    pub fn quantize(&mut self, x: &Wire, grid: Quantization) -> Wire {
        self.apply(Op::Quantize(grid.clone()), &[x], Some(grid))
    }

    /// A convolution that keeps the image's size, in integers if `x` holds codes.
    pub fn conv(
        &mut self,
        x: &Wire,
        outputs: usize,
        size: usize,
        output: Option<Quantization>,
    ) -> Wire {
        let inputs = self.shape(x)[1].size().unwrap();
        let scale = 0.01 / ((inputs * size * size) as f64).sqrt();
        let weight = self.constant(
            &[outputs, inputs, size, size],
            x.grid.as_ref().map(|_| grid(scale, 0)),
        );
        let bias = self.constant(&[outputs], None);
        self.apply(
            Op::Conv(Conv::uniform(2, 1, size / 2)),
            &[x, &weight, &bias],
            output,
        )
    }

    pub fn finish(mut self, outputs: &[&Wire]) -> Graph {
        for (index, wire) in outputs.iter().enumerate() {
            self.graph
                .add_output(&format!("y{index}"), wire.id)
                .unwrap();
        }
        self.graph
    }
}

/// A quantized classifier of `[batch, 3, side, side]`, with this many residual blocks.
pub fn residual_network(side: usize, blocks: usize) -> Graph {
    let (mut net, x) = Network::new(1, &[3, side, side]);
    let codes = || Some(grid(0.04, -20));
    let x = net.quantize(&x, grid(0.02, 0));
    let x = net.conv(&x, 16, 3, codes());
    let mut x = net.apply(
        Op::MaxPool(qgraph::Pool::uniform(2, 3, 2, 1)),
        &[&x],
        codes(),
    );
    for _ in 0..blocks {
        let inner = net.conv(&x, 16, 3, codes());
        let inner = net.conv(&inner, 16, 1, codes());
        x = net.apply(Op::Binary(Binary::Add), &[&x, &inner], codes());
    }
    let x = net.apply(Op::AdaptiveAvgPool { size: vec![1, 1] }, &[&x], codes());
    let shape = vec![Dim::symbol("batch"), 16.into()];
    let x = net.apply(Op::Reshape { shape }, &[&x], codes());
    let weight = net.constant(&[10, 16], Some(grid(0.01, 0)));
    let logits = net.apply(Op::Linear, &[&x, &weight], None);
    net.finish(&[&logits])
}

pub fn session(graph: &Graph, backend: &str, threads: usize) -> Session {
    Session::new(
        graph,
        &Options::default()
            .with_backend(backend)
            .with_threads(threads),
    )
    .unwrap()
}

pub fn run(session: &Session, inputs: &[Tensor]) -> Vec<Tensor> {
    session
        .run(&inputs.iter().map(Input::from).collect::<Vec<_>>())
        .unwrap()
}

/// Equal in type, shape and every bit, also where they hold NaN or -0.
pub fn same_bits(a: &[Tensor], b: &[Tensor]) -> bool {
    fn parts(tensor: &Tensor) -> (DType, &[usize], &[u8]) {
        (tensor.dtype(), tensor.shape(), tensor.bytes())
    }
    a.iter().map(parts).eq(b.iter().map(parts))
}

/// The outputs, after checking that all backends give the same.
pub fn run_everywhere(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let want = run(&session(graph, "reference", 1), inputs);
    for backend in qruntime::backends() {
        let got = run(&session(graph, backend, 2), inputs);
        assert!(
            same_bits(&got, &want),
            "{backend} gives {got:?}, not {want:?}"
        );
    }
    want
}
