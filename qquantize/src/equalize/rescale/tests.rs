//! On random graphs, any gains for the bundles that are found must keep the function.

use std::collections::BTreeSet;

use fastrand::Rng;
use qgraph::{Binary, Clamp, Conv, DType, Dim, Graph, Op, Pool, Tensor, Unary, ValueId};
use qruntime::{Input, Options, Session};

use super::*;
use crate::equalize::bundles;

const INPUT: [usize; 4] = [2, 4, 4, 4];

fn numbers(rng: &mut Rng, shape: &[usize], low: f32) -> Tensor {
    let values = (0..shape.iter().product()).map(|_: usize| low + (1.0 - low) * rng.f32());
    Tensor::new(shape, values.collect()).unwrap()
}

/// An operator for `x`, and its other operands. It need not fit; the graph then refuses it.
fn step(rng: &mut Rng, graph: &mut Graph, x: ValueId, other: ValueId) -> (Op, Vec<ValueId>) {
    let shape = graph.value(x).sizes().unwrap();
    let (rank, axis) = (shape.len(), rng.usize(..shape.len()));
    let (channels, last, choice) = (shape[1.min(rank - 1)], shape[rank - 1], rng.usize(..22));
    let mut seeds = rng.fork();
    let mut constant =
        |shape: &[usize], low| graph.add_constant("c", numbers(&mut seeds, shape, low));
    let binary = [
        Binary::Add,
        Binary::Sub,
        Binary::Mul,
        Binary::Max,
        Binary::Prelu,
    ][rng.usize(..5)];
    match choice {
        0..=4 => {
            let groups = [1, 1, 2, channels][rng.usize(..4)];
            let conv = Conv {
                groups,
                ..Conv::uniform(2, 1, 1)
            };
            let weight = constant(&[4, (channels / groups).max(1), 3, 3], -1.0);
            (Op::Conv(conv), vec![weight, constant(&[4], -1.0)])
        }
        5 | 6 => (Op::Linear, vec![constant(&[4, last], -1.0)]),
        7 => (
            Op::BatchNorm { epsilon: 1e-5 },
            [-1.0, -1.0, -1.0, 0.5]
                .map(|low| constant(&[channels], low))
                .into(),
        ),
        8 => (
            Op::LayerNorm { epsilon: 0.1 },
            [0.5, -1.0].map(|low| constant(&[last], low)).into(),
        ),
        9 => (Op::Clamp(Clamp::RELU), vec![]),
        10 => (
            Op::Unary([Unary::LeakyRelu(0.1), Unary::Abs, Unary::Neg, Unary::Tanh][rng.usize(..4)]),
            vec![],
        ),
        11 | 12 => (Op::Binary(binary), vec![other]),
        13 => (
            Op::Binary([binary, Binary::Div][rng.usize(..2)]),
            vec![constant(&[last], 0.5)],
        ),
        14 => (Op::Concat { axis }, vec![other]),
        15 => (Op::MaxPool(Pool::uniform(2, 3, 1, 1)), vec![]),
        16 => (Op::AdaptiveAvgPool { size: vec![2, 2] }, vec![]),
        17 => (
            Op::Mean {
                axes: vec![axis],
                keep_dims: rank == 1 || rng.bool(),
            },
            vec![],
        ),
        18 => {
            let mut axes = Vec::from_iter(0..rank);
            rng.shuffle(&mut axes);
            (Op::Permute { axes }, vec![])
        }
        19 => {
            let (start, end) = (rng.usize(..shape[axis]).into(), shape[axis].into());
            (
                Op::Slice {
                    axis,
                    start,
                    end,
                    step: rng.usize(1..3),
                },
                vec![],
            )
        }
        20 => {
            let after = (0..rank).map(|at| usize::from(at == axis)).collect();
            (
                Op::Pad {
                    before: vec![0; rank],
                    after,
                    value: [0.0, 0.0, 1.0][rng.usize(..3)],
                },
                vec![],
            )
        }
        _ => {
            let (outer, inner): (usize, usize) = (
                shape[..axis].iter().product(),
                shape[axis..].iter().product(),
            );
            let shapes = [
                vec![outer, inner],
                vec![outer, inner / 2, 1, 2],
                vec![1, outer, inner],
            ];
            (
                Op::Reshape {
                    shape: Dim::shape(&shapes[rng.usize(..3)]),
                },
                vec![],
            )
        }
    }
}

fn random_graph(rng: &mut Rng) -> Graph {
    let mut graph = Graph::new();
    let mut values = vec![
        graph
            .add_input("x", DType::F32, Dim::shape(&INPUT))
            .unwrap(),
    ];
    while values.len() < 10 {
        let x = values[values.len() - 1];
        let other = values[rng.usize(values.len().saturating_sub(3)..values.len())];
        let (op, mut inputs) = step(rng, &mut graph, x, other);
        inputs.insert(0, x);
        if inputs == [x, other] && rng.bool() {
            inputs.reverse();
        }
        values.extend(graph.add_node("y", "", op, &inputs));
    }
    graph.add_output("last", values[9]).unwrap();
    graph.add_output("any", values[rng.usize(..10)]).unwrap();
    graph
}

#[test]
fn any_gains_keep_the_function() {
    let mut carriers = BTreeSet::new();
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let graph = random_graph(rng);
        let found = bundles::find(&graph, &Precisions::default(), &|_| seed % 4 == 0);
        let gains =
            |count| Vec::from_iter((0..count).map(|_| [0.125, 0.5, 2.0, 16.0][rng.usize(..4)]));
        let chosen = Vec::from_iter(
            found.iter().zip(
                found
                    .iter()
                    .map(|bundle| bundle.gains)
                    .map(gains)
                    .map(Scaling::from),
            ),
        );
        if chosen.is_empty() {
            continue;
        }
        let rescaled = rescale(
            graph.clone(),
            &chosen,
            &Channels::default(),
            &Precisions::default(),
        )
        .unwrap();
        let producers = rescaled
            .scaled
            .iter()
            .filter_map(|name| graph.producer(graph.find(name)?));
        carriers.extend(producers.map(|node| node.op.name().to_owned()));

        // Powers of two change no bit.
        let x = numbers(rng, &INPUT, -1.0);
        let options = Options::default().with_backend("reference").with_threads(1);
        let run = |graph| {
            Session::new(graph, &options)
                .unwrap()
                .run(&[Input::from(&x)])
                .unwrap()
        };
        assert_eq!(run(&graph), run(&rescaled.graph), "seed {seed}\n{graph}");
    }
    let expected = "abs adaptive_avg_pool add batch_norm concat conv div layer_norm leaky_relu linear max max_pool \
                    mean mul neg pad permute prelu relu reshape slice sub";
    assert_eq!(
        Vec::from_iter(carriers),
        Vec::from_iter(expected.split(' '))
    );
}
