//! Two products and the softmax between them, which run as one step.

use qgraph::{Binary, DType, Graph, Op, Tensor};
use qruntime::{Options, Session};

use crate::network::{Network, Random, Wire, run, run_everywhere};

const WIDTH: usize = 8;

/// Self-attention, whose scores pass through `masked`.
fn attention(tokens: usize, masked: impl Fn(&mut Network, Wire) -> Wire) -> Graph {
    let (mut net, x) = Network::new(0, &[tokens, WIDTH]);
    let axes = vec![0, 2, 1];
    let keys = net.apply(Op::Permute { axes }, &[&x], None);
    let scores = net.apply(Op::MatMul, &[&x, &keys], None);
    let factor = constant(&mut net, Tensor::scalar(0.35f32));
    let scores = net.apply(Op::Binary(Binary::Mul), &[&scores, &factor], None);
    let scores = masked(&mut net, scores);
    let weights = net.apply(Op::SafeSoftmax { axis: 2 }, &[&scores], None);
    let y = net.apply(Op::MatMul, &[&weights, &x], None);
    net.finish(&[&y])
}

fn constant(net: &mut Network, tensor: Tensor) -> Wire {
    let id = net.graph.add_constant("c", tensor);
    Wire { id, grid: None }
}

#[test]
fn skipping_masked_keys_changes_no_bit() {
    const TOKENS: usize = 203;
    let masks: [fn(usize, usize) -> bool; 3] = [
        |query, key| key <= query,
        |query, key| query.abs_diff(key) < 20,
        // Some queries see nothing.
        |query, key| query % 50 != 0 && key >= 130,
    ];
    let usual = Random::new(1).tensor(DType::F32, &[1, TOKENS, WIDTH]);
    // A closed key still counts where its score outweighs the mask, or its value is not finite.
    let inputs = [1.0, 1e18, f32::INFINITY].map(|last| {
        let mut values = usual.as_slice::<f32>().unwrap().to_vec();
        values[TOKENS * WIDTH - 1] = last;
        [Tensor::new(usual.shape(), values).unwrap()]
    });
    for is_open in masks {
        let open = Vec::from_iter((0..TOKENS * TOKENS).map(|at| is_open(at / TOKENS, at % TOKENS)));
        let added = |closed: f32| {
            attention(TOKENS, |net, scores| {
                let mask = open.iter().map(|&open| if open { 0.0 } else { closed });
                let mask = constant(net, Tensor::new([TOKENS, TOKENS], mask.collect()).unwrap());
                net.apply(Op::Binary(Binary::Add), &[&scores, &mask], None)
            })
        };
        let selected = attention(TOKENS, |net, scores| {
            let mask = constant(net, Tensor::new([TOKENS, TOKENS], open.clone()).unwrap());
            let fill = constant(net, Tensor::scalar(f32::NEG_INFINITY));
            net.apply(Op::Where, &[&mask, &scores, &fill], None)
        });
        for graph in [added(f32::MIN), added(-5.0), selected] {
            for input in &inputs {
                run_everywhere(&graph, input);
            }
        }
    }
}

#[test]
fn the_scores_are_never_all_in_memory() {
    const TOKENS: usize = 1500;
    let mut options = Options::default();
    options.max_arena_bytes = 16 * 4 * TOKENS * WIDTH;
    let session = Session::new(&attention(TOKENS, |_, scores| scores), &options).unwrap();
    let x = Tensor::new([1, TOKENS, WIDTH], vec![0.5f32; TOKENS * WIDTH]).unwrap();
    let y = run(&session, &[x]).remove(0).to_f64_vec();
    assert!(y.iter().all(|mean| (mean - 0.5).abs() < 1e-4));
}
