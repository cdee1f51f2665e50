//! Small graphs that ask for much memory or time.

use qgraph::{Binary, DType, Dim, Graph, Op, Tensor, ValueId};
use qruntime::{Error, Input, Options, Session};

fn node(graph: &mut Graph, op: Op, inputs: &[ValueId]) -> ValueId {
    graph.add_node("y", "", op, inputs).unwrap()
}

fn expand(graph: &mut Graph, x: ValueId, shape: &[usize]) -> ValueId {
    let shape = Dim::shape(shape);
    node(graph, Op::Expand { shape }, &[x])
}

fn zeros(graph: &mut Graph, shape: &[usize]) -> ValueId {
    let values = vec![0f32; shape.iter().product()];
    graph.add_constant("c", Tensor::new(shape, values).unwrap())
}

/// `build` gives the outputs for one number as input.
#[track_caller]
fn assert_over_a_megabyte(build: impl FnOnce(&mut Graph, ValueId) -> Vec<ValueId>) {
    let mut graph = Graph::new();
    let x = graph.add_input("x", DType::F32, []).unwrap();
    for (index, output) in build(&mut graph, x).into_iter().enumerate() {
        graph.add_output(&index.to_string(), output).unwrap();
    }
    let mut options = Options::default();
    options.max_arena_bytes = 1 << 20;
    let input = Tensor::scalar(1f32);
    let outcome =
        Session::new(&graph, &options).and_then(|session| session.run(&[Input::from(&input)]));
    assert!(
        matches!(outcome, Err(Error::ArenaLimit { .. })),
        "{:?}",
        outcome.map(drop)
    );
}

#[test]
fn a_broadcast_cannot_buy_endless_work() {
    assert_over_a_megabyte(|graph, x| {
        let operands = [[1, 1 << 50], [1 << 50, 1]].map(|shape| expand(graph, x, &shape));
        vec![node(graph, Op::MatMul, &operands)]
    });
}

#[test]
fn each_output_counts() {
    assert_over_a_megabyte(|graph, x| vec![expand(graph, x, &[10_000]); 100]);
}

#[test]
fn constants_that_are_made_at_load_count() {
    assert_over_a_megabyte(|graph, _| {
        let operands = [[100, 1], [1, 100]].map(|shape| zeros(graph, &shape));
        let table = |_| node(graph, Op::Binary(Binary::Add), &operands);
        let tables = Vec::from_iter((0..100).map(table));
        let total = |&table: &ValueId| {
            let op = Op::Mean {
                axes: vec![0, 1],
                keep_dims: false,
            };
            node(graph, op, &[table])
        };
        tables.iter().map(total).collect()
    });
}

#[test]
fn each_packing_of_a_weight_counts() {
    assert_over_a_megabyte(|graph, x| {
        let (x, weight) = (expand(graph, x, &[100]), zeros(graph, &[100, 100]));
        vec![(0..100).fold(x, |x, _| node(graph, Op::Linear, &[x, weight]))]
    });
    assert_over_a_megabyte(|graph, _| {
        let operands = [[0, 0], [1 << 40, 0]].map(|shape| zeros(graph, &shape));
        vec![node(graph, Op::Linear, &operands)]
    });
}
