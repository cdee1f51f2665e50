//! Rows that a slice drops are not computed, and no bit changes.

use qgraph::{
    Binary, DType, Dim, Dynamic, Graph, Integer, Op, Quantization, RangeRule, Scope, Tensor, Unary,
    ValueId,
};
use qruntime::Input;

use crate::network::{Random, run_everywhere, session};

const TOKENS: usize = 6;
const WIDTH: usize = 8;

/// Two linear layers with a residual add and `shift` between, then the tokens 1 and 3.
fn block(scope: Scope, shift: &[usize], also_whole: bool) -> (Graph, Tensor) {
    let (mut graph, mut random) = (Graph::new(), Random::new(1));
    let shape = [Dim::symbol("batch"), TOKENS.into(), WIDTH.into()];
    let x = graph.add_input("x", DType::F32, shape).unwrap();
    let weight = graph.add_constant("w", random.tensor(DType::I8, &[WIDTH, WIDTH]));
    let shift = graph.add_constant("shift", random.tensor(DType::F32, shift));
    let linear = Op::from(Integer {
        op: Op::Linear,
        inputs: vec![None, Some(Quantization::per_tensor(DType::I8, 0.01, 0))],
        dynamic: Some(Dynamic {
            scope,
            rule: RangeRule::Fixed { zero_point: 128 },
        }),
        activation: None,
        clamp: None,
        output: None,
    });
    let mut add = |op, inputs: &[ValueId]| graph.add_node("y", "", op, inputs).unwrap();
    let first = add(linear.clone(), &[x, weight]);
    let shifted = add(Op::Binary(Binary::Add), &[shift, first]);
    let normed = add(Op::LayerNorm { epsilon: 1e-5 }, &[shifted]);
    let (axes, keep_dims) = (vec![2], true);
    let mean = add(Op::Mean { axes, keep_dims }, &[shifted]);
    let scaled = add(Op::Binary(Binary::Mul), &[normed, mean]);
    let gelu = add(Op::Unary(Unary::Gelu), &[scaled]);
    let second = add(linear, &[gelu, weight]);
    let sum = add(Op::Binary(Binary::Add), &[second, shifted]);
    let kept = add(
        Op::Slice {
            axis: 1,
            start: 1.into(),
            end: 4.into(),
            step: 2,
        },
        &[sum],
    );
    graph.add_output("kept", kept).unwrap();
    if also_whole {
        graph.add_output("whole", normed).unwrap();
    }
    (graph, random.tensor(DType::F32, &[1, TOKENS, WIDTH]))
}

#[test]
fn only_the_rows_that_are_read_are_multiplied() {
    for (scope, shift, also_whole, rows) in [
        (Scope::Row, &[WIDTH][..], false, 2 + 2),
        (Scope::Row, &[1, TOKENS, WIDTH], false, 2 + 2),
        (Scope::Row, &[1, 1, WIDTH], false, 2 + 2),
        (Scope::Row, &[TOKENS, WIDTH], false, TOKENS + 2),
        (Scope::Row, &[WIDTH], true, TOKENS + 2),
        (Scope::Tensor, &[WIDTH], false, 2 * TOKENS),
    ] {
        let (graph, x) = block(scope, shift, also_whole);
        run_everywhere(&graph, std::slice::from_ref(&x));
        let profile = session(&graph, "portable", 1)
            .profile(&[Input::from(&x)], 1)
            .unwrap();
        let macs: u64 = profile.steps.iter().map(|step| step.macs).sum();
        assert_eq!(
            macs,
            (rows * WIDTH * WIDTH) as u64,
            "{scope:?} {shift:?} {also_whole}"
        );
    }
}
