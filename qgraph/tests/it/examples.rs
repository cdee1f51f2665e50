//! Each operator's examples, against what its definition claims.

use qgraph::ops::Example;
use qgraph::{DType, Dim, Op, Tensor};

fn operands(example: &Example) -> Vec<Tensor> {
    Vec::from_iter(example.operands.iter().map(|operand| operand.0.clone()))
}

fn evaluate(op: &Op, operands: &[Tensor]) -> Tensor {
    op.evaluate(&Vec::from_iter(operands))
        .unwrap_or_else(|error| panic!("{op:?}: {error}"))
}

/// A session tests the one that is left out.
fn examples() -> impl Iterator<Item = Example> {
    (Op::examples().into_iter()).filter(|example| !matches!(example.op, Op::DynamicQuantize(_)))
}

#[track_caller]
fn assert_same(got: &Tensor, want: &Tensor, op: &Op) {
    let bits = |tensor: &Tensor| {
        (
            tensor.dtype(),
            tensor.shape().to_vec(),
            tensor.bytes().to_vec(),
        )
    };
    assert!(
        bits(got) == bits(want),
        "{op:?} gives {got:?}, not {want:?}"
    );
}

#[test]
fn results_are_those_worked_out_by_hand() {
    let mut known = 0;
    for example in examples() {
        if let Some(expected) = &example.expected {
            assert_same(
                &evaluate(&example.op, &operands(&example)),
                expected,
                &example.op,
            );
            known += 1;
        }
    }
    assert!(known > 20, "{known}");
}

fn reversed(x: &Tensor, axis: usize) -> Tensor {
    let len = x.shape()[axis];
    let backwards = Tensor::new([len], (0..len as i64).rev().collect()).unwrap();
    evaluate(&Op::Gather { axis }, &[x.clone(), backwards])
}

#[test]
fn reversing_every_axis_that_goes_to_one_reverses_that_one() {
    let mut followed = 0;
    for example in examples() {
        let (graph, op) = (example.graph().unwrap().0, &example.op);
        let result = evaluate(op, &operands(&example));
        for target in 0..result.shape().len() {
            let (mut changed, runs) = (operands(&example), Dim::from(result.shape()[target]));
            for (input, operand) in changed.iter_mut().enumerate() {
                for axis in 0..operand.shape().len() {
                    let goes = graph.follow(&graph.nodes()[0], input, axis, &runs).target();
                    if goes == Some(target) && operand.shape()[axis] == result.shape()[target] {
                        *operand = reversed(operand, axis);
                    }
                }
            }
            if (changed.iter().zip(operands(&example))).any(|(new, old)| new.bytes() != old.bytes())
            {
                assert_same(&evaluate(op, &changed), &reversed(&result, target), op);
                followed += 1;
            }
        }
    }
    assert!(followed > 100, "{followed}");
}

#[test]
fn a_factor_passes_a_homogeneous_operator() {
    let halved = |x: &Tensor| {
        evaluate(
            &Op::Binary(qgraph::Binary::Mul),
            &[x.clone(), Tensor::scalar(0.5f32)],
        )
    };
    let has_floats = |example: &Example| example.operands[0].0.dtype() == DType::F32;
    let cases = Vec::from_iter(examples().filter(|it| it.op.is_homogeneous() && has_floats(it)));
    for example in &cases {
        let mut changed = operands(example);
        let result = evaluate(&example.op, &changed);
        changed[0] = halved(&changed[0]);
        assert_same(
            &evaluate(&example.op, &changed),
            &halved(&result),
            &example.op,
        );
    }
    assert!(cases.len() > 10);
}
