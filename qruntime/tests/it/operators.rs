//! Operators against values worked out from their definitions.

use qgraph::{
    Binary, Conv, DType, Dim, Element, Graph, Integer, Op, Pool, Quantization, Tensor, Unary,
};

use crate::network::{grid, run_everywhere};

pub fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

pub fn floats(shape: &[usize], values: &[i32]) -> Tensor {
    Tensor::new(shape, values.iter().map(|&value| value as f32).collect()).unwrap()
}

pub fn counting(shape: &[usize]) -> Tensor {
    floats(
        shape,
        &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>(),
    )
}

/// One node on inputs and then constants.
pub fn apply(op: impl Into<Op>, inputs: &[Tensor], constants: &[Tensor]) -> Tensor {
    let mut graph = Graph::new();
    let mut ids = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        ids.push(
            graph
                .add_input(
                    &format!("x{index}"),
                    input.dtype(),
                    Dim::shape(input.shape()),
                )
                .unwrap(),
        );
    }
    ids.extend(
        constants
            .iter()
            .map(|constant| graph.add_constant("c", constant.clone())),
    );
    let result = graph.add_node("y", "", op.into(), &ids).unwrap();
    graph.add_output("y", result).unwrap();
    run_everywhere(&graph, inputs).remove(0)
}

#[test]
fn shape_operators_move_the_right_elements() {
    let on_matrix = |op: Op| apply(op, &[counting(&[2, 3])], &[]);
    assert_eq!(
        on_matrix(Op::Permute { axes: vec![1, 0] }),
        floats(&[3, 2], &[0, 3, 1, 4, 2, 5])
    );
    let slice = |start: usize| Op::Slice {
        axis: 1,
        start: start.into(),
        end: 3.into(),
        step: 2,
    };
    assert_eq!(on_matrix(slice(0)), floats(&[2, 2], &[0, 2, 3, 5]));
    assert_eq!(on_matrix(slice(1)), floats(&[2, 1], &[1, 4]));
    assert_eq!(on_matrix(slice(3)), floats(&[2, 0], &[]));
    let pad = Op::Pad {
        before: vec![1, 0],
        after: vec![0, 1],
        value: -1.0,
    };
    assert_eq!(
        on_matrix(pad),
        floats(&[3, 4], &[-1, -1, -1, -1, 0, 1, 2, -1, 3, 4, 5, -1])
    );
    let expand = Op::Expand {
        shape: Dim::shape(&[2, 2, 2]),
    };
    assert_eq!(
        apply(expand, &[counting(&[2, 1])], &[]),
        floats(&[2, 2, 2], &[0, 0, 1, 1, 0, 0, 1, 1])
    );
    let parts = [
        tensor(&[2, 1], &[-1i64, -2]),
        tensor::<i64>(&[2, 0], &[]),
        tensor(&[2, 2], &[1i64, 2, 3, 4]),
    ];
    assert_eq!(
        apply(Op::Concat { axis: 1 }, &parts, &[]),
        tensor(&[2, 3], &[-1i64, 1, 2, -2, 3, 4])
    );
}

#[test]
fn means_and_softmax_take_the_right_axes() {
    let mean = |axes: &[usize]| {
        apply(
            Op::Mean {
                axes: axes.to_vec(),
                keep_dims: false,
            },
            &[counting(&[3, 2, 3])],
            &[],
        )
    };
    assert_eq!(mean(&[0]), floats(&[2, 3], &[6, 7, 8, 9, 10, 11]));
    assert_eq!(mean(&[0, 2]), floats(&[2], &[7, 10]));
    let softmax = apply(
        Op::Softmax {
            axis: 0,
            log: false,
        },
        &[floats(&[2, 2], &[0, 500, 0, 0])],
        &[],
    );
    assert_eq!(softmax, tensor(&[2, 2], &[0.5f32, 1.0, 0.5, 0.0]));
}

#[test]
fn products_broadcast_and_take_weights_from_inputs() {
    let stack = apply(
        Op::MatMul,
        &[counting(&[2, 1, 1, 2]), counting(&[2, 2, 1])],
        &[],
    );
    assert_eq!(stack, floats(&[2, 2, 1, 1], &[1, 3, 3, 13]));
    let operands = [
        counting(&[1, 3]),
        counting(&[2, 3]),
        floats(&[2], &[100, 200]),
    ];
    for inputs in 1..=3 {
        let (inputs, constants) = operands.split_at(inputs);
        assert_eq!(
            apply(Op::Linear, inputs, constants),
            floats(&[1, 2], &[105, 214])
        );
    }
    let along_a_line = apply(
        Op::Conv(Conv::uniform(1, 2, 1)),
        &[counting(&[1, 2, 3])],
        &[floats(&[1, 2, 2], &[1, 2, 10, 20])],
    );
    assert_eq!(along_a_line, floats(&[1, 1, 2], &[60, 145]));
}

#[test]
fn empty_operands_give_the_sum_of_nothing() {
    let (rows, bias) = ([floats(&[2, 0], &[])], floats(&[1], &[7]));
    assert_eq!(
        apply(Op::Linear, &rows, &[floats(&[1, 0], &[]), bias]),
        floats(&[2, 1], &[7, 7])
    );
    assert_eq!(
        apply(Op::MatMul, &rows, &[floats(&[0, 1], &[])]),
        floats(&[2, 1], &[0, 0])
    );
    assert_eq!(
        apply(Op::Linear, &[counting(&[2, 3])], &[floats(&[0, 3], &[])]),
        floats(&[2, 0], &[])
    );
    let mean = apply(
        Op::Mean {
            axes: vec![1],
            keep_dims: false,
        },
        &rows,
        &[],
    );
    assert!(
        mean.as_slice::<f32>()
            .unwrap()
            .iter()
            .all(|value| value.is_nan())
    );
}

#[test]
fn outputs_have_one_nan() {
    let input = [tensor(
        &[3],
        &[f32::from_bits(0xffc1_2345), -1.0, f32::NEG_INFINITY],
    )];
    let roots = apply(Op::Unary(Unary::Sqrt), &input, &[]);
    assert_eq!(roots.bytes(), 0x7fc0_0000u32.to_ne_bytes().repeat(3));
}

#[test]
fn casts_truncate_and_know_signed_bytes() {
    let cast = |to, input: Tensor| apply(Op::Cast { to }, &[input], &[]);
    assert_eq!(
        cast(DType::I8, tensor(&[3], &[-1.9f32, 0.5, 127.0])),
        tensor(&[3], &[-1i8, 0, 127])
    );
    assert_eq!(
        cast(DType::I64, tensor(&[2], &[-128i8, 5])),
        tensor(&[2], &[-128i64, 5])
    );
    assert_eq!(
        cast(DType::Bool, tensor(&[2], &[256i32, 0])),
        tensor(&[2], &[true, false])
    );
    assert_eq!(
        cast(DType::F32, tensor(&[2], &[true, false])),
        floats(&[2], &[1, 0])
    );
}

#[test]
fn grids_by_channel_and_of_32_bits() {
    let by_column = Quantization::per_channel(DType::I8, 1, vec![1.0, 0.5], vec![0, -3]);
    let (values, codes) = (
        floats(&[2, 2], &[1, 2, -3, 4]),
        tensor(&[2, 2], &[1i8, 1, -3, 5]),
    );
    assert_eq!(
        apply(
            Op::Quantize(by_column.clone()),
            std::slice::from_ref(&values),
            &[]
        ),
        codes
    );
    assert_eq!(apply(Op::Dequantize(by_column), &[codes], &[]), values);
    let wide = Quantization::per_tensor(DType::I32, 0.5, 0);
    let codes = apply(
        Op::Quantize(wide.clone()),
        &[tensor(&[3], &[1000.25f32, 1e20, f32::NAN])],
        &[],
    );
    assert_eq!(codes, tensor(&[3], &[2000, i32::MAX, 0]));
    assert_eq!(
        apply(Op::Dequantize(wide), &[codes], &[]),
        floats(&[3], &[1000, 1 << 30, 0])
    );
}

fn integer(op: Op, inputs: &[Option<Quantization>], output: Quantization) -> Integer {
    Integer {
        dynamic: None,
        op,
        inputs: inputs.to_vec(),
        activation: None,
        clamp: None,
        output: Some(output),
    }
}

#[test]
fn padding_is_real_zero_and_a_bias_may_lie_beyond_int32() {
    let conv = Op::Conv(Conv::uniform(1, 1, 1));
    let (input, weight) = (
        [tensor(&[1, 1, 2], &[11i8, 12])],
        tensor(&[1, 1, 3], &[1i8, 1, 10]),
    );
    let padded = integer(
        conv.clone(),
        &[Some(grid(1.0, 10)), Some(grid(1.0, 0))],
        grid(1.0, -5),
    );
    assert_eq!(
        apply(padded, &input, std::slice::from_ref(&weight)),
        tensor(&[1, 1, 2], &[16i8, -2])
    );
    let biased = integer(
        conv,
        &[Some(grid(1.0, 10)), Some(grid(1e-9, 0)), None],
        grid(0.1, 0),
    );
    assert_eq!(
        apply(biased, &input, &[weight, floats(&[1], &[5])]),
        tensor(&[1, 1, 2], &[50i8, 50])
    );
}

#[test]
fn integer_pooling_rounds_ties_to_even_and_keeps_a_partial_window() {
    let (input, codes) = (
        [tensor(&[1, 1, 5], &[1i8, 2, 2, 3, -7])],
        [Some(grid(1.0, 0))],
    );
    let pool = Pool {
        ceil_mode: true,
        ..Pool::uniform(1, 2, 2, 0)
    };
    let average = integer(
        Op::AvgPool {
            pool,
            count_include_pad: true,
        },
        &codes,
        grid(1.0, 0),
    );
    assert_eq!(
        apply(average, &input, &[]),
        tensor(&[1, 1, 3], &[2i8, 2, -7])
    );
    // Both taps step over the only pixel.
    let pool = Pool {
        dilation: vec![2],
        ..Pool::uniform(1, 2, 1, 1)
    };
    let largest = integer(
        Op::MaxPool(pool),
        &codes,
        grid(1.0, 0).with_range(-100, 100),
    );
    assert_eq!(
        apply(largest, &[tensor(&[1, 1, 1], &[9i8])], &[]),
        tensor(&[1, 1, 1], &[-100i8])
    );
}

#[test]
fn an_integer_operator_without_a_kernel_goes_through_floats() {
    let product = integer(
        Op::Binary(Binary::Mul),
        &[Some(grid(0.5, 1)), Some(grid(2.0, 0))],
        grid(4.0, 0),
    );
    let inputs = [tensor(&[2, 1], &[3i8, 11]), tensor(&[2], &[1i8, -100])];
    assert_eq!(
        apply(product, &inputs, &[]),
        tensor(&[2, 2], &[0i8, -50, 2, -128])
    );
}
