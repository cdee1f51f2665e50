//! Quantization at run time, against the float graph that states it.

use qgraph::{
    Codes, Conv, DType, Dim, Dynamic, Graph, Integer, Op, RangeRule, Scope, Tensor, Unary,
};
use qruntime::Input;

use crate::network::{Network, Random, Wire, grid, run_everywhere, same_bits, session};
use crate::operators::{apply, floats, tensor};

const CODES: Codes = Codes {
    dtype: DType::I8,
    qmin: -128,
    qmax: 127,
    epsilon: 1e-6,
};
const INT16: RangeRule = RangeRule::Int16 { limit: 16383 };
const RULES: [RangeRule; 7] = [
    RangeRule::Fixed { zero_point: 100 },
    RangeRule::Onnx,
    RangeRule::Affine(CODES),
    RangeRule::Symmetric(CODES),
    RangeRule::Nudged(CODES),
    RangeRule::MinMax,
    INT16,
];

fn layer(net: &mut Network, op: Op, [x, weight]: [&Wire; 2], dynamic: Dynamic) -> Wire {
    let inputs = vec![None, weight.grid.clone()];
    let integer = Integer {
        op,
        inputs,
        dynamic: Some(dynamic),
        activation: None,
        clamp: None,
        output: None,
    };
    net.integer(integer, &[x, weight]).unwrap()
}

/// An integer layer, and the float layer between the same roundings.
fn both_forms(op: &Op, sample: &[usize], weight: &[usize], dynamic: Dynamic) -> Graph {
    let (mut net, x) = Network::new(5, sample);
    let weight = net.constant(weight, Some(grid(0.002, 3)));
    let integer = layer(&mut net, op.clone(), [&x, &weight], dynamic);
    let rounded = net.apply(Op::DynamicQuantize(dynamic), &[&x], None);
    let weight = net.apply(Op::Dequantize(grid(0.002, 3)), &[&weight], None);
    let float = net.apply(op.clone(), &[&rounded, &weight], None);
    net.finish(&[&integer, &float])
}

/// Each sample has a range and a zero point of its own.
fn lopsided(sample: &[usize]) -> Tensor {
    let input = Random::new(1).tensor(DType::F32, &[&[3], sample].concat());
    let samples = input.as_slice::<f32>().unwrap().chunks(input.len() / 3);
    let values = samples
        .zip([-1.5, 0.0, 3.0])
        .flat_map(|(values, shift)| values.iter().map(move |x| x + shift));
    Tensor::new(input.shape(), values.collect()).unwrap()
}

#[test]
fn layers_give_what_their_float_statement_gives() {
    let uneven = Conv {
        pad_before: vec![2, 0],
        groups: 2,
        ..Conv::uniform(2, 2, 1)
    };
    // A window of one tap is the same at any dilation.
    let pointwise = Conv {
        dilation: vec![2, 3],
        groups: 2,
        ..Conv::uniform(2, 1, 0)
    };
    let depthwise = |axes| Conv {
        groups: 5,
        ..Conv::uniform(axes, 2, 1)
    };
    let cases: [(Op, &[usize], &[usize], Scope); 7] = [
        (Op::Conv(pointwise), &[4, 5, 6], &[6, 2, 1, 1], Scope::Pixel),
        (
            Op::Conv(Conv::uniform(1, 1, 0)),
            &[3, 9],
            &[5, 3, 1],
            Scope::Pixel,
        ),
        (
            Op::Conv(depthwise(2)),
            &[5, 7, 6],
            &[5, 1, 3, 3],
            Scope::Channel,
        ),
        (Op::Conv(depthwise(1)), &[5, 9], &[5, 1, 3], Scope::Channel),
        (Op::Conv(uneven), &[4, 5, 6], &[6, 2, 3, 3], Scope::Sample),
        (
            Op::Conv(Conv::uniform(1, 1, 1)),
            &[3, 9],
            &[5, 3, 3],
            Scope::Sample,
        ),
        (Op::Linear, &[7, 20], &[9, 20], Scope::Row),
    ];
    for (op, sample, weight, own) in cases {
        for (rule, scope) in RULES
            .into_iter()
            .flat_map(|rule| [(rule, own), (rule, Scope::Tensor)])
            .filter(|&(rule, scope)| match scope {
                Scope::Tensor => rule != INT16,
                Scope::Channel => rule == INT16,
                _ => true,
            })
        {
            let graph = both_forms(&op, sample, weight, Dynamic { scope, rule });
            let outputs = run_everywhere(&graph, &[lopsided(sample)]);
            let [got, want] = [0, 1].map(|index| outputs[index].as_slice::<f32>().unwrap());
            assert!(
                got.iter().zip(want).all(|(a, b)| (a - b).abs() < 1e-5),
                "{op:?} {rule:?} {scope:?}"
            );
        }
    }
}

/// The samples are large enough for threads to share each.
#[test]
fn a_result_does_not_depend_on_the_rest_of_the_batch() {
    let sample = [8, 96, 96];
    let mut values = lopsided(&sample).as_slice::<f32>().unwrap().to_vec();
    let len = values.len() / 3;
    values[2 * len + 5] = f32::NAN;
    for rule in [RULES[0], RangeRule::Onnx, RangeRule::MinMax, INT16] {
        let dynamic = Dynamic {
            scope: Scope::Sample,
            rule,
        };
        let graph = both_forms(
            &Op::Conv(Conv::uniform(2, 4, 1)),
            &sample,
            &[2, 8, 3, 3],
            dynamic,
        );
        let at = |batch: usize, values: &[f32]| {
            let shape = [batch, 8, 96, 96];
            let fixed = graph.bind(&graph.bindings(&[&shape]).unwrap()).unwrap();
            run_everywhere(&fixed, &[tensor(&shape, values)]).remove(0)
        };
        let together = at(3, &values);
        let parts: Vec<_> = together
            .as_slice::<f32>()
            .unwrap()
            .chunks(together.len() / 3)
            .collect();
        let alone = at(1, &values[len..2 * len]);
        assert!(same_bits(&[tensor(alone.shape(), parts[1])], &[alone]));
        assert!(parts[2].iter().all(|y| y.is_nan()));
    }
}

#[test]
fn rules_have_their_known_grids() {
    let round_trip = |rule| {
        let op = Op::DynamicQuantize(Dynamic {
            scope: Scope::Row,
            rule,
        });
        apply(op, &[floats(&[2, 4], &[-110, 400, 5, 7, 0, 0, 0, 0])], &[])
    };
    assert_eq!(
        round_trip(RangeRule::Onnx),
        floats(&[2, 4], &[-110, 400, 4, 8, 0, 0, 0, 0])
    );
    let fixed = RangeRule::Fixed { zero_point: 155 };
    assert_eq!(
        round_trip(fixed),
        floats(&[2, 4], &[-112, 400, 4, 8, 0, 0, 0, 0])
    );
}

#[test]
fn pixels_and_channels_have_grids_of_their_own() {
    let round_trip = |scope, rule, shape: &[usize], values: &[i32]| {
        apply(
            Op::DynamicQuantize(Dynamic { scope, rule }),
            &[floats(shape, values)],
            &[],
        )
    };
    // The pixels are -20 488 5 and 1016 7 0, in steps of 2 and 4.
    assert_eq!(
        round_trip(
            Scope::Pixel,
            RangeRule::MinMax,
            &[1, 3, 2],
            &[-20, 1016, 488, 7, 5, 0]
        ),
        floats(&[1, 3, 2], &[-20, 1016, 488, 8, 4, 0])
    );
    let (coarse, shape) = (RangeRule::Int16 { limit: 10 }, [1, 2, 1, 3]);
    for (scope, want) in [
        (Scope::Channel, [-80, 16, 0, 20, 4, 8]),
        (Scope::Sample, [-80, 16, 0, 16, 8, 8]),
    ] {
        let got = round_trip(scope, coarse, &shape, &[-80, 13, -1, 20, 5, 7]);
        assert!(same_bits(&[got], &[floats(&shape, &want)]), "{scope:?}");
    }
}

#[test]
fn tensors_without_elements_are_scaled_at_run_time() {
    let scopes = [
        Scope::Tensor,
        Scope::Sample,
        Scope::Row,
        Scope::Pixel,
        Scope::Channel,
    ];
    for shape in [[0, 3, 2, 2], [2, 0, 2, 2], [2, 3, 0, 2], [2, 3, 2, 0]] {
        let empty = [floats(&shape, &[])];
        for (scope, rule) in scopes
            .into_iter()
            .flat_map(|scope| RULES.map(|rule| (scope, rule)))
        {
            if scope != Scope::Channel || rule == INT16 {
                let op = Op::DynamicQuantize(Dynamic { scope, rule });
                assert_eq!(apply(op, &empty, &[]), empty[0]);
            }
        }
    }
}

/// Where nothing but padding is summed, or nothing at all, the bias is left.
#[test]
fn a_layer_on_an_empty_input_gives_its_bias() {
    let conv = |padding, groups| {
        Op::Conv(Conv {
            groups,
            ..Conv::uniform(1, 1, padding)
        })
    };
    let cases: [(Op, &[usize], &[usize], Scope); 4] = [
        (conv(1, 1), &[1, 2, 0], &[2, 2, 1], Scope::Sample),
        (conv(1, 2), &[1, 2, 0], &[2, 1, 1], Scope::Channel),
        (conv(0, 1), &[1, 0, 2], &[2, 0, 1], Scope::Pixel),
        (Op::Linear, &[2, 0], &[2, 0], Scope::Row),
    ];
    for (op, input, weight, scope) in cases {
        let rules = RULES
            .into_iter()
            .filter(|&rule| scope != Scope::Channel || rule == INT16);
        for rule in rules {
            let integer = Integer {
                op: op.clone(),
                inputs: vec![None, Some(grid(0.5, 0)), None],
                dynamic: Some(Dynamic { scope, rule }),
                activation: Some(Unary::Hardswish),
                clamp: None,
                output: None,
            };
            let constants = [
                Random::new(1).tensor(DType::I8, weight),
                floats(&[2], &[7, 7]),
            ];
            let result = apply(integer, &[floats(input, &[])], &constants);
            assert_eq!(
                result.as_slice(),
                Some(&[7f32; 4][..]),
                "{scope:?} {rule:?}"
            );
        }
    }
}

#[test]
fn attention_quantizes_its_input_once_and_copies_nothing() {
    let (mut net, x) = Network::new(2, &[5, 8]);
    let dynamic = Dynamic {
        scope: Scope::Row,
        rule: RULES[0],
    };
    let project = |net: &mut Network, x: &Wire| {
        let weight = net.constant(&[8, 8], Some(grid(0.002, 0)));
        layer(net, Op::Linear, [x, &weight], dynamic)
    };
    let reshape = |sizes: &[usize]| Op::Reshape {
        shape: [vec![Dim::symbol("batch")], Dim::shape(sizes)].concat(),
    };
    let [q, k, v] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|axes| {
        let projected = project(&mut net, &x);
        let heads = net.apply(reshape(&[5, 2, 4]), &[&projected], None);
        net.apply(Op::Permute { axes: axes.into() }, &[&heads], None)
    });
    let scores = layer(&mut net, Op::MatMul, [&q, &k], Dynamic::WORD_ROWS);
    let weights = net.apply(Op::SafeSoftmax { axis: 3 }, &[&scores], None);
    let mixed = layer(&mut net, Op::MatMul, [&weights, &v], Dynamic::WORD_ROWS);
    let mixed = net.apply(
        Op::Permute {
            axes: vec![0, 2, 1, 3],
        },
        &[&mixed],
        None,
    );
    let mixed = net.apply(reshape(&[5, 8]), &[&mixed], None);
    let y = project(&mut net, &mixed);
    let (graph, input) = (net.finish(&[&y]), [lopsided(&[5, 8])]);
    run_everywhere(&graph, &input);
    let profile = session(&graph, "portable", 1)
        .profile(&[Input::from(&input[0])], 1)
        .unwrap();
    let steps: Vec<_> = profile
        .steps
        .iter()
        .map(|step| &step.operator[..])
        .collect();
    assert_eq!(
        steps.join(" "),
        "dynamic_quantize linear linear linear matmul+safe_softmax+matmul dynamic_quantize linear"
    );
}
