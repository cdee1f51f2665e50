//! The layers of a language model, on one token and on many.

use qgraph::{
    Binary, DType, Dim, Dynamic, Graph, Integer, Op, Quantization, RangeRule, Scope, Tensor, Unary,
};
use qruntime::Input;

use crate::network::{Network, Random, Wire, grid, run_everywhere, session};

/// The ways in which a layer takes its input: on a fixed grid, or scaled for each token.
pub const INPUTS: [Option<RangeRule>; 4] = [
    None,
    Some(RangeRule::Fixed { zero_point: 128 }),
    Some(RangeRule::MinMax),
    Some(RangeRule::Int16 { limit: 16383 }),
];

fn binary(net: &mut Network, op: Binary, a: &Wire, b: &Wire) -> Wire {
    net.apply(Op::Binary(op), &[a, b], None)
}

fn number(net: &mut Network, value: f32) -> Wire {
    let id = net.graph.add_constant("number", Tensor::scalar(value));
    Wire { id, grid: None }
}

/// The steps' operators and kernels, after checking that all backends agree.
fn steps(graph: &Graph, input: Tensor) -> [String; 2] {
    let input = [input];
    run_everywhere(graph, &input);
    let session = session(graph, "portable", 1);
    let steps = session.profile(&[Input::from(&input[0])], 1).unwrap().steps;
    let names = steps.into_iter().map(|step| (step.operator, step.kernel));
    let (operators, kernels): (Vec<_>, Vec<_>) = names.unzip();
    [operators.join(" "), kernels.join(" ")]
}

/// Of `x * (numerator / root)`, or else `x / root`, and a weight.
fn norm_steps(sample: [usize; 2], axis: usize, numerator: Option<f32>) -> String {
    let (mut net, x) = Network::new(1, &sample);
    let squares = binary(&mut net, Binary::Mul, &x, &x);
    let (axes, keep_dims) = (vec![axis], true);
    let mean = net.apply(Op::Mean { axes, keep_dims }, &[&squares], None);
    let epsilon = number(&mut net, 0.01);
    let padded = binary(&mut net, Binary::Add, &mean, &epsilon);
    let root = net.apply(Op::Unary(Unary::Sqrt), &[&padded], None);
    let normal = match numerator {
        Some(numerator) => {
            let numerator = number(&mut net, numerator);
            let factor = binary(&mut net, Binary::Div, &numerator, &root);
            binary(&mut net, Binary::Mul, &x, &factor)
        }
        None => binary(&mut net, Binary::Div, &x, &root),
    };
    let weight = net.constant(&sample[1..], None);
    let y = binary(&mut net, Binary::Mul, &weight, &normal);
    let input = Random::new(2).tensor(DType::F32, &[1, sample[0], sample[1]]);
    let [operators, _] = steps(&net.finish(&[&y]), input);
    operators
}

#[test]
fn an_rms_norm_is_one_step_with_its_weight() {
    for sample in [[1, 67], [6, 1], [150, 67]] {
        for numerator in [None, Some(1.0)] {
            assert_eq!(norm_steps(sample, 2, numerator), "rms_norm+mul");
        }
    }
    for (axis, numerator) in [(1, None), (2, Some(3.0))] {
        assert!(!norm_steps([7, 7], axis, numerator).contains("rms_norm"));
    }
}

/// For `[tokens, heads, width]` seen through `axes`, whose rows are turned at `cut`.
fn rotary_steps(tokens: usize, axes: [usize; 4], cut: usize) -> String {
    const WIDTH: usize = 12;
    let (mut net, x) = Network::new(1, &[tokens, WIDTH, WIDTH]);
    let x = net.apply(Op::Permute { axes: axes.into() }, &[&x], None);
    let [first, second] = [0..cut, cut..WIDTH].map(|part| {
        let slice = Op::Slice {
            axis: 3,
            start: part.start.into(),
            end: part.end.into(),
            step: 1,
        };
        net.apply(slice, &[&x], None)
    });
    let negated = net.apply(Op::Unary(Unary::Neg), &[&second], None);
    let turned = net.apply(Op::Concat { axis: 3 }, &[&negated, &first], None);
    let [cosines, sines] = [(); 2].map(|()| net.constant(&[tokens, WIDTH], None));
    let straight = binary(&mut net, Binary::Mul, &x, &cosines);
    let crossed = binary(&mut net, Binary::Mul, &sines, &turned);
    let y = binary(&mut net, Binary::Add, &straight, &crossed);
    let input = Random::new(2).tensor(DType::F32, &[1, tokens, WIDTH, WIDTH]);
    let [operators, _] = steps(&net.finish(&[&y]), input);
    operators.trim_end_matches(" output").into()
}

#[test]
fn a_rotary_embedding_is_one_step() {
    assert_eq!(rotary_steps(1, [0, 2, 1, 3], 6), "rotary");
    assert_eq!(rotary_steps(301, [0, 2, 1, 3], 6), "rotary");
    // Rows with gaps are copied first.
    assert_eq!(rotary_steps(5, [0, 3, 1, 2], 6), "rotary rotary");
    assert!(!rotary_steps(5, [0, 2, 1, 3], 4).contains("rotary"));
}

/// An embedding, and a head on the same table, each with its zero point for it.
pub fn tied(shape: [usize; 2], rule: Option<RangeRule>, zero_points: [i32; 2]) -> Graph {
    let (mut graph, mut random) = (Graph::new(), Random::new(3));
    let tokens = graph.add_input("tokens", DType::I64, [1.into(), Dim::symbol("length")]);
    let codes = (0..shape[0] * shape[1]).map(|_| random.below(200) as i32 - 100);
    let codes = Tensor::new(shape, codes.map(|code| code as i8).collect()).unwrap();
    let table = graph.add_constant("table", codes);
    let [rows, weight] = zero_points.map(|zero_point| {
        let scales = (1..=shape[0]).map(|row| 0.01 + 1e-5 * row as f64).collect();
        let grid = Quantization::per_channel(DType::I8, 0, scales, vec![zero_point; shape[0]]);
        Wire {
            id: table,
            grid: Some(grid),
        }
    });
    let (id, mut net) = (tokens.unwrap(), Network { graph, random });
    let gather = Op::Gather { axis: 0 };
    let embedded = net.apply(gather, &[&rows, &Wire { id, grid: None }], None);
    let x = match rule {
        Some(_) => embedded.clone(),
        None => net.quantize(&embedded, grid(0.02, 0)),
    };
    let scope = Scope::Row;
    let head = Integer {
        op: Op::Linear,
        inputs: vec![x.grid.clone(), weight.grid.clone()],
        dynamic: rule.map(|rule| Dynamic { scope, rule }),
        activation: None,
        clamp: None,
        output: None,
    };
    let logits = net.integer(head, &[&x, &weight]).unwrap();
    net.finish(&[&embedded, &logits])
}

fn tokens(len: i64) -> Tensor {
    let ids = (0..len).map(|at| -1 - at * 397 % 2999).collect();
    Tensor::new([1, len as usize], ids).unwrap()
}

#[test]
fn an_embedding_reads_the_packed_weights_of_its_head() {
    for (rule, len) in INPUTS.into_iter().zip([1, 2, 3, 1]) {
        for (len, zero_points) in [(len, [0, 0]), (9, [5, 5])] {
            let [_, kernels] = steps(&tied([2999, 37], rule, zero_points), tokens(len));
            assert!(kernels.starts_with("gather packed "), "{kernels}");
        }
    }
    let [_, kernels] = steps(&tied([2999, 37], None, [0, 5]), tokens(2));
    assert!(!kernels.contains("packed"), "{kernels}");
}

#[test]
fn a_packed_embedding_refuses_a_token_that_it_lacks() {
    let (graph, tokens) = (tied([2999, 37], None, [0, 0]), [2999i64]);
    let [plain, packed] = ["reference", "portable"].map(|backend| {
        let outcome = session(&graph, backend, 1).run(&[Input::new(&[1, 1], &tokens)]);
        outcome.unwrap_err().to_string()
    });
    assert_eq!(packed, plain);
}
