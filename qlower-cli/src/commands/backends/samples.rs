//! Small seeded models with the layers that backends have kernels for.

use anyhow::Result;
use qlower::data::Dataset;
use qlower::qgraph::{Binary, Clamp, Conv, Dim, Graph, Op, Pool, Unary, ValueId};
use qlower::{DType, Model, QuantizeOptions, Tensor};

/// Channels and the side of the image: whole vectors and tails, and enough for Winograd's algorithm.
pub const SIZES: [[usize; 2]; 4] = [[5, 9], [16, 7], [32, 12], [41, 6]];

/// A model in float, with fixed scales, and with scales taken at run time.
type Forms = [(&'static str, Model); 3];

/// A model and its input.
pub fn of_size([channels, side]: [usize; 2]) -> Result<(Forms, Vec<Tensor>)> {
    let mut net = Net(Graph::new(), fastrand::Rng::with_seed(channels as u64));
    let shape = [1, 3, 2 * side, 2 * side];
    let x = net.0.add_input("x", DType::F32, Dim::shape(&shape))?;
    let x = net.conv("stem", x, [channels, 3, 3, 3], 2, 1)?;
    let stem = net.node("relu", Op::Clamp(Clamp::RELU), &[x])?;
    let x = net.conv("3x3", stem, [channels, channels, 3, 3], 1, 1)?;
    let sum = net.node("add", Op::Binary(Binary::Add), &[x, stem])?;
    let x = net.conv("1x1", sum, [channels, channels, 1, 1], 1, 1)?;
    let x = net.node("hardswish", Op::Unary(Unary::Hardswish), &[x])?;
    net.conv("depthwise 3x3", x, [channels, 1, 3, 3], 1, channels)?;
    net.conv("depthwise 5x5", x, [channels, 1, 5, 5], 2, channels)?;
    net.node("max pool", Op::MaxPool(Pool::uniform(2, 3, 2, 1)), &[sum])?;
    let mean = net.node(
        "average pool",
        Op::AdaptiveAvgPool { size: vec![1, 1] },
        &[sum],
    )?;
    net.node("gate", Op::Binary(Binary::Mul), &[stem, mean])?;

    let x = net.node(
        "tokens",
        Op::Permute {
            axes: vec![0, 2, 3, 1],
        },
        &[sum],
    )?;
    let x = net.node("layer norm", Op::LayerNorm { epsilon: 1e-5 }, &[x])?;
    let weight = net.weight(&[2 * channels, channels])?;
    let queries = net.node("linear", Op::Linear, &[x, weight])?;
    let x = net.node("gelu", Op::Unary(Unary::Gelu), &[queries])?;
    let keys = net.node(
        "keys",
        Op::Permute {
            axes: vec![0, 1, 3, 2],
        },
        &[x],
    )?;
    let x = net.node("matmul", Op::MatMul, &[queries, keys])?;
    net.node(
        "softmax",
        Op::Softmax {
            axis: 3,
            log: false,
        },
        &[x],
    )?;

    let input = vec![net.tensor(&shape, 2.0)?];
    let Net(mut graph, _) = net;
    for (id, readers) in graph.value_ids().zip(graph.consumers()) {
        if readers.is_empty() {
            let name = graph.value(id).name.clone();
            graph.add_output(&name, id)?;
        }
    }
    let float = Model::from_graph(graph)?;
    let mut options = QuantizeOptions::default();
    options.search = false;
    let fixed = float.quantize(
        &Dataset::from_tensors(input.clone(), float.graph())?,
        &options,
    )?;
    let dynamic = float.quantize_dynamic(&options)?;
    Ok((
        [("float", float), ("static", fixed), ("dynamic", dynamic)],
        input,
    ))
}

struct Net(Graph, fastrand::Rng);

impl Net {
    fn tensor(&mut self, shape: &[usize], range: f32) -> Result<Tensor> {
        let values = (0..shape.iter().product()).map(|_: usize| range * (self.1.f32() - 0.5));
        Ok(Tensor::new(shape, values.collect())?)
    }

    /// Weights that keep the size of the values.
    fn weight(&mut self, shape: &[usize]) -> Result<ValueId> {
        let depth: usize = shape[1..].iter().product();
        let weight = self.tensor(shape, (12.0 / depth as f32).sqrt())?;
        Ok(self.0.add_constant("weight", weight))
    }

    fn node(&mut self, name: &str, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.0.add_node(name, "", op, inputs)?)
    }

    fn conv(
        &mut self,
        name: &str,
        x: ValueId,
        filters: [usize; 4],
        stride: usize,
        groups: usize,
    ) -> Result<ValueId> {
        let conv = Conv {
            groups,
            ..Conv::uniform(2, stride, filters[2] / 2)
        };
        let weight = self.weight(&filters)?;
        self.node(name, Op::Conv(conv), &[x, weight])
    }
}
