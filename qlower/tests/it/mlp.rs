//! A small network in float, or rounded with chosen ranges, whose errors are known.

use qlower::qgraph::{Op, Quantization, ValueId};
use qlower::{DType, Model, Tensor};

use crate::support::*;

pub const WIDTH: usize = 16;
pub const LAYERS: [&str; 5] = ["a", "b", "c", "d", "e"];

pub fn vectors(count: usize) -> Tensor {
    uniform(1, &[count, WIDTH], -1.0, 1.0)
}

/// Linear layers with a ReLU after all but the last, as another tool might write them.
pub struct Mlp {
    pub names: [&'static str; 5],
    pub seed: u64,
    /// The top of the range of the input and of each ReLU. Without them the model is float.
    pub ranges: Option<[f64; 5]>,
    /// A gain for each channel of the second layer's result, which the third undoes.
    pub gain: fn(usize) -> f32,
    /// Whether a ReLU is a node, or is left to a range that starts at zero.
    pub states_relu: bool,
}

pub const FLOAT: Mlp = Mlp {
    names: LAYERS,
    seed: 10,
    ranges: None,
    gain: |_| 1.0,
    states_relu: true,
};
pub const ROUNDED: Mlp = Mlp {
    ranges: Some([1.0, 3.0, 3.0, 3.0, 3.0]),
    ..FLOAT
};

impl Mlp {
    pub fn build(&self) -> Model {
        let mut net = Net::default();
        let mut x = net.input("x", &[WIDTH]);
        for (index, name) in self.names.into_iter().enumerate() {
            let weight = uniform(self.seed + index as u64, &[WIDTH, WIDTH], -0.6, 0.6);
            let scaled = floats(&weight)
                .iter()
                .enumerate()
                .map(|(at, w)| match index {
                    1 => w * (self.gain)(at / WIDTH),
                    2 => w / (self.gain)(at % WIDTH),
                    _ => *w,
                });
            let weight: Vec<f32> = scaled.collect();
            let weight = match self.ranges {
                None => net.constant(tensor(&[WIDTH, WIDTH], &weight)),
                Some(ranges) => {
                    let grid = match index {
                        0 => Quantization::per_tensor(DType::I8, ranges[0] / 127.0, 0),
                        _ => Quantization::per_tensor(DType::U8, ranges[index] / 255.0, 0),
                    };
                    x = net.op("q", Op::Quantize(grid.clone()), &[x]);
                    x = net.op("dq", Op::Dequantize(grid), &[x]);
                    rounded_weight(&mut net, &weight)
                }
            };
            x = net.op(name, Op::Linear, &[x, weight]);
            if self.states_relu && index + 1 < LAYERS.len() {
                x = net.relu(x);
            }
        }
        net.finish(&[x])
    }
}

pub fn rounded_weight(net: &mut Net, weight: &[f32]) -> ValueId {
    let scale = |row: &[f32]| row.iter().fold(0.0f32, |most, w| most.max(w.abs())) / 127.0;
    let scales: Vec<f32> = weight.chunks(WIDTH).map(scale).collect();
    let codes = (weight.iter().enumerate()).map(|(at, w)| (w / scales[at / WIDTH]).round() as i8);
    let codes = net.constant(Tensor::new([WIDTH, WIDTH], codes.collect()).unwrap());
    let scales = scales.into_iter().map(f64::from).collect();
    let grid = Quantization::per_channel(DType::I8, 0, scales, vec![0; WIDTH]);
    net.op("weight", Op::Dequantize(grid), &[codes])
}
