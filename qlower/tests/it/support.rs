//! Small seeded models, and measures of how well their quantized forms follow them.

use qlower::data::Dataset;
use qlower::qgraph::{Binary, Carried, Clamp, Conv, Dim, Graph, Op, Pool, Unary, ValueId};
use qlower::{DType, Model, QuantizeOptions, Session, SessionOptions, Tensor};

/// A tensor of values spread evenly over `low..high`.
pub fn uniform(seed: u64, shape: &[usize], low: f32, high: f32) -> Tensor {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let values = (0..shape.iter().product()).map(|_: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        let share = (state >> 40) as f32 / (1 << 24) as f32;
        low * (1.0 - share) + high * share
    });
    Tensor::new(shape, values.collect()).unwrap()
}

pub fn tensor(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

pub fn floats(tensor: &Tensor) -> &[f32] {
    tensor.as_slice().unwrap()
}

pub fn same_bits(a: &[f32], b: &[f32]) -> bool {
    bytemuck::cast_slice::<_, u32>(a) == bytemuck::cast_slice::<_, u32>(b)
}

/// The samples at `indices`.
pub fn rows(samples: &Tensor, indices: impl IntoIterator<Item = usize>) -> Tensor {
    let length = samples.len() / samples.shape()[0];
    let row = |index: usize| &floats(samples)[index * length..][..length];
    let rows: Vec<&[f32]> = indices.into_iter().map(row).collect();
    tensor(
        &[&[rows.len()], &samples.shape()[1..]].concat(),
        &rows.concat(),
    )
}

/// The samples of all `parts`.
pub fn joined(parts: &[Tensor]) -> Tensor {
    let mut shape = parts[0].shape().to_vec();
    shape[0] = parts.iter().map(|part| part.shape()[0]).sum();
    Tensor::new(shape, parts.iter().flat_map(floats).copied().collect()).unwrap()
}

/// Feeds the outputs from the second on back into the inputs `names`.
pub fn carried(names: &[&str]) -> Vec<Carried> {
    let pair = |(at, name): (usize, &&str)| Carried {
        input: (*name).into(),
        output: format!("y{}", at + 1),
    };
    names.iter().enumerate().map(pair).collect()
}

/// A graph under construction, whose nodes are named like modules.
#[derive(Default)]
pub struct Net(pub Graph);

impl Net {
    /// An input of any number of samples of this shape.
    pub fn input(&mut self, name: &str, sample: &[usize]) -> ValueId {
        let shape = [vec![Dim::symbol("batch")], Dim::shape(sample)].concat();
        self.0.add_input(name, DType::F32, shape).unwrap()
    }

    pub fn fixed_input(&mut self, name: &str, shape: &[usize]) -> ValueId {
        self.0
            .add_input(name, DType::F32, Dim::shape(shape))
            .unwrap()
    }

    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.0.add_constant("constant", tensor)
    }

    pub fn op(&mut self, name: &str, op: Op, inputs: &[ValueId]) -> ValueId {
        self.0.add_node(name, name, op, inputs).unwrap()
    }

    pub fn layer(&mut self, name: &str, op: Op, x: ValueId, parameters: &[Tensor]) -> ValueId {
        let mut inputs = vec![x];
        inputs.extend(
            parameters
                .iter()
                .map(|tensor| self.constant(tensor.clone())),
        );
        self.op(name, op, &inputs)
    }

    /// A layer with seeded weights of this shape, which about keep the size of the values.
    pub fn random_layer(&mut self, name: &str, op: Op, x: ValueId, shape: &[usize]) -> ValueId {
        let seed = self.0.values().len() as u64;
        let limit = (4.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
        let weight = uniform(seed, shape, -limit, limit);
        self.layer(
            name,
            op,
            x,
            &[weight, uniform(seed + 1, &shape[..1], -0.2, 0.2)],
        )
    }

    /// A 3x3 convolution that keeps the image's size.
    pub fn conv(&mut self, name: &str, x: ValueId, outputs: usize) -> ValueId {
        let inputs = self.0.value(x).shape[1].size().unwrap();
        self.random_layer(
            name,
            Op::Conv(Conv::uniform(2, 1, 1)),
            x,
            &[outputs, inputs, 3, 3],
        )
    }

    pub fn linear(&mut self, name: &str, x: ValueId, outputs: usize) -> ValueId {
        let inputs = self.0.value(x).shape.last().unwrap().size().unwrap();
        self.random_layer(name, Op::Linear, x, &[outputs, inputs])
    }

    pub fn relu(&mut self, x: ValueId) -> ValueId {
        self.op("relu", Op::Clamp(Clamp::RELU), &[x])
    }

    pub fn add(&mut self, name: &str, a: ValueId, b: ValueId) -> ValueId {
        self.op(name, Op::Binary(Binary::Add), &[a, b])
    }

    pub fn max_pool(&mut self, x: ValueId) -> ValueId {
        self.op("pool", Op::MaxPool(Pool::uniform(2, 2, 2, 0)), &[x])
    }

    pub fn mean(&mut self, x: ValueId, axes: &[usize], keep_dims: bool) -> ValueId {
        let axes = axes.to_vec();
        self.op("mean", Op::Mean { axes, keep_dims }, &[x])
    }

    pub fn finish(mut self, outputs: &[ValueId]) -> Model {
        for (index, &output) in outputs.iter().enumerate() {
            self.0.add_output(&format!("y{index}"), output).unwrap();
        }
        Model::from_graph(self.0).unwrap()
    }
}

/// A residual network for 3x8x8 images, in a fixed batch or a free one.
pub fn resnet(batch: Option<usize>) -> Model {
    let mut net = Net::default();
    let x = match batch {
        Some(batch) => net.fixed_input("x", &[batch, 3, 8, 8]),
        None => net.input("x", &[3, 8, 8]),
    };
    let x = net.conv("stem", x, 8);
    let x = net.relu(x);
    let x = net.max_pool(x);
    let branch = net.conv("conv1", x, 8);
    let branch = net.relu(branch);
    let branch = net.conv("conv2", branch, 8);
    let x = net.add("add", branch, x);
    let x = net.relu(x);
    let x = net.mean(x, &[2, 3], false);
    let y = net.linear("head", x, 5);
    net.finish(&[y])
}

/// A block of a mobile network for the same images, wide enough for its 1x1 layers to take 8 bits.
pub fn mobile_block() -> Model {
    let mut net = Net::default();
    let conv = |groups, padding| {
        Op::Conv(Conv {
            groups,
            ..Conv::uniform(2, 1, padding)
        })
    };
    let x = net.input("x", &[3, 8, 8]);
    let x = net.conv("stem", x, 48);
    let x = net.op("stem.act", Op::Unary(Unary::Hardswish), &[x]);
    let wide = net.random_layer("expand", conv(1, 0), x, &[96, 48, 1, 1]);
    let wide = net.op("expand.act", Op::Unary(Unary::Silu), &[wide]);
    let wide = net.random_layer("depthwise", conv(96, 1), wide, &[96, 1, 3, 3]);
    let wide = net.op("depthwise.act", Op::Unary(Unary::Silu), &[wide]);
    let gate = net.mean(wide, &[2, 3], true);
    let gate = net.random_layer("excite", conv(1, 0), gate, &[96, 96, 1, 1]);
    let gate = net.op("gate", Op::Unary(Unary::Hardsigmoid), &[gate]);
    let wide = net.op("gated", Op::Binary(Binary::Mul), &[wide, gate]);
    let narrow = net.random_layer("project", conv(1, 0), wide, &[48, 96, 1, 1]);
    let y = net.add("add", narrow, x);
    net.finish(&[y])
}

pub fn images(seed: u64, count: usize) -> Tensor {
    uniform(seed, &[count, 3, 8, 8], -1.0, 2.0)
}

pub fn try_quantize(
    model: &Model,
    inputs: &[Tensor],
    options: &QuantizeOptions,
) -> qlower::Result<Model> {
    model.quantize(
        &Dataset::from_tensors(inputs.to_vec(), model.graph())?,
        options,
    )
}

pub fn quantize(model: &Model, x: &Tensor) -> Model {
    try_quantize(model, std::slice::from_ref(x), &QuantizeOptions::default()).unwrap()
}

pub fn session(model: &Model) -> Session {
    model.session(&SessionOptions::default()).unwrap()
}

/// The first output for one input.
pub fn run(model: &Model, x: &Tensor) -> Tensor {
    session(model)
        .run(std::slice::from_ref(x))
        .unwrap()
        .remove(0)
}

pub fn file(model: &Model) -> Vec<u8> {
    let mut bytes = Vec::new();
    qlower::qformats::qmodel::write(model.graph(), &mut bytes).unwrap();
    bytes
}

/// The signal-to-noise ratio in decibels. Integers are right or wrong.
pub fn snr(expected: &Tensor, actual: &Tensor) -> f64 {
    assert_eq!(expected.shape(), actual.shape());
    if expected == actual {
        return f64::INFINITY;
    }
    if [expected.dtype(), actual.dtype()] != [DType::F32; 2] {
        return f64::NEG_INFINITY;
    }
    let (mut signal, mut noise) = (0.0, 0.0);
    for (&expected, &actual) in floats(expected).iter().zip(floats(actual)) {
        signal += f64::from(expected).powi(2);
        noise += (f64::from(expected) - f64::from(actual)).powi(2);
    }
    10.0 * (signal / noise).log10()
}

/// Quantizes on `x`, and checks that all multiply-adds are integer and the results close.
#[track_caller]
pub fn quantize_faithfully(model: &Model, x: &Tensor, least_snr: f64) -> Model {
    let quantized = quantize(model, x);
    assert_eq!(
        quantized.summary().integer_mac_share,
        1.0,
        "{}",
        quantized.graph()
    );
    let snr = snr(&run(model, x), &run(&quantized, x));
    assert!(snr > least_snr, "{snr} dB\n{}", quantized.graph());
    quantized
}

pub fn scaled(x: &Tensor, gain: impl Fn(usize) -> f32) -> Tensor {
    let values = floats(x).iter().enumerate().map(|(at, x)| x * gain(at));
    Tensor::new(x.shape(), values.collect()).unwrap()
}
