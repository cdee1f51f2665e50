//! Integers, masks, indices and resampling, against values worked out from their definitions.

use qgraph::{
    Binary, Compare, Coordinates, DType, Dim, Graph, Integer, Op, Quantization, Reduction, Resize,
    Sampling, Tensor,
};
use qruntime::Input;

use crate::network::{run_everywhere, session};
use crate::operators::{apply, counting, floats, tensor};

#[test]
fn integers_wrap_and_survive_a_division_by_zero() {
    let operands = [
        tensor(&[4], &[-7, 7, 5, i32::MIN]),
        tensor(&[4], &[2, -2, 0, -1]),
    ];
    let result = |op| apply(Op::Binary(op), &operands, &[]);
    assert_eq!(result(Binary::Div), tensor(&[4], &[-3, -3, 0, i32::MIN]));
    assert_eq!(result(Binary::Remainder), tensor(&[4], &[1, -1, 0, 0]));
    assert_eq!(result(Binary::Add), tensor(&[4], &[-5, 5, 5, i32::MAX]));
    let reals = [floats(&[2], &[-7, 7]), floats(&[2], &[2, -2])];
    assert_eq!(
        apply(Op::Binary(Binary::Remainder), &reals, &[]),
        floats(&[2], &[1, -1])
    );
}

#[test]
fn a_mask_broadcasts() {
    let (rows, columns) = (tensor(&[2, 1], &[0i64, 1]), tensor(&[3], &[0i64, 1, 2]));
    let mask = apply(Op::Compare(Compare::LessOrEqual), &[columns, rows], &[]);
    assert_eq!(
        mask,
        tensor(&[2, 3], &[true, false, false, true, true, false])
    );
    let masked = apply(Op::Where, &[mask, counting(&[3])], &[floats(&[], &[-9])]);
    assert_eq!(masked, floats(&[2, 3], &[0, -9, -9, 0, 1, -9]));
}

#[test]
fn reductions_follow_their_axes() {
    let x = [floats(&[2, 3], &[1, 5, 5, 4, -2, 3])];
    let reduce = |reduction, axis| Op::Reduce {
        reduction,
        axes: vec![axis],
        keep_dims: false,
    };
    assert_eq!(
        apply(reduce(Reduction::Sum, 0), &x, &[]),
        floats(&[3], &[5, 3, 8])
    );
    assert_eq!(
        apply(reduce(Reduction::Product, 1), &x, &[]),
        floats(&[2], &[25, -24])
    );
    assert_eq!(
        apply(reduce(Reduction::Min, 1), &x, &[]),
        floats(&[2], &[1, -2])
    );
    assert_eq!(
        apply(Op::ArgMax { axis: 1 }, &x, &[]),
        tensor(&[2], &[1i64, 0])
    );
    assert_eq!(
        apply(Op::CumSum { axis: 0 }, &x, &[]),
        floats(&[2, 3], &[1, 5, 5, 5, 3, 8])
    );
    let nothing = [tensor::<bool>(&[1, 0], &[])];
    assert_eq!(
        apply(reduce(Reduction::Min, 1), &nothing, &[]),
        tensor(&[1], &[true])
    );
    let with_nan = [tensor(&[3], &[9.0, f32::NAN, f32::NAN])];
    assert_eq!(
        apply(Op::ArgMax { axis: 0 }, &with_nan, &[]),
        Tensor::scalar(1i64)
    );
}

#[test]
fn images_are_resampled() {
    let resize = |sampling, coordinates| {
        let size = Dim::shape(&[3, 4]);
        let op = Op::Resize(Resize {
            size,
            factors: None,
            coordinates,
            sampling,
        });
        apply(op, &[floats(&[1, 1, 2, 2], &[0, 6, 12, 18])], &[])
    };
    assert_eq!(
        resize(Sampling::Floor, Coordinates::Asymmetric),
        floats(&[1, 1, 3, 4], &[0, 0, 6, 6, 0, 0, 6, 6, 12, 12, 18, 18])
    );
    let smooth = [
        0.0f32, 1.5, 4.5, 6.0, 6.0, 7.5, 10.5, 12.0, 12.0, 13.5, 16.5, 18.0,
    ];
    assert_eq!(
        resize(Sampling::Linear, Coordinates::HalfPixel),
        tensor(&[1, 1, 3, 4], &smooth)
    );
    assert_eq!(
        apply(
            Op::DepthToSpace { block: vec![2, 2] },
            &[counting(&[1, 8, 1, 2])],
            &[]
        ),
        floats(
            &[1, 2, 2, 4],
            &[0, 4, 1, 5, 8, 12, 9, 13, 2, 6, 3, 7, 10, 14, 11, 15]
        )
    );
}

fn embedding() -> Graph {
    let mut graph = Graph::new();
    let tokens = graph
        .add_input(
            "tokens",
            DType::I64,
            [Dim::symbol("batch"), Dim::symbol("length")],
        )
        .unwrap();
    let table = graph.add_constant("table", tensor(&[3, 2], &[1i8, -2, 3, -4, 5, -128]));
    let grid = Quantization::per_channel(DType::I8, 0, vec![1.0, 2.0, 4.0], vec![0, 1, 0]);
    let op = Integer {
        op: Op::Gather { axis: 0 },
        inputs: vec![Some(grid), None],
        dynamic: None,
        activation: None,
        clamp: None,
        output: None,
    };
    let y = graph
        .add_node("y", "words", op.into(), &[table, tokens])
        .unwrap();
    graph.add_output("y", y).unwrap();
    graph
}

#[test]
fn an_embedding_reads_only_its_rows() {
    let (graph, tokens) = (embedding(), [tensor(&[1, 3], &[1i64, -1, 0])]);
    assert_eq!(
        run_everywhere(&graph, &tokens),
        [floats(&[1, 3, 2], &[4, -10, 20, -512, 1, -2])]
    );
    let profile = session(&graph, "portable", 1).profile(&[Input::from(&tokens[0])], 1);
    assert_eq!(profile.unwrap().steps.len(), 1);
}

#[test]
fn the_first_index_outside_its_table_is_named() {
    let mut tokens = vec![0i64; 64];
    (tokens[20], tokens[63]) = (3, i64::MIN);
    for threads in [1, 2] {
        let error =
            session(&embedding(), "portable", threads).run(&[Input::new(&[64, 1], &tokens)]);
        let message = error.unwrap_err().to_string();
        assert!(
            message.starts_with("layer \"words\": the index 3 is outside its table of 3 entries"),
            "{message}"
        );
    }
}

#[test]
fn a_range_follows_a_symbolic_length() {
    let (mut graph, length) = (Graph::new(), Dim::symbol("length"));
    graph
        .add_input("x", DType::F32, [1.into(), length.clone()])
        .unwrap();
    let op = Op::Range {
        start: length.plus(-3).unwrap(),
        count: length,
        step: -2,
    };
    let y = graph.add_node("y", "", op, &[]).unwrap();
    graph.add_output("y", y).unwrap();
    assert_eq!(
        run_everywhere(&graph, &[counting(&[1, 2])]),
        [tensor(&[2], &[-1i64, -3])]
    );
}
