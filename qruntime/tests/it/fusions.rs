//! Which steps a graph becomes. Each case also checks that all backends agree.

use qgraph::{Binary, Clamp, DType, Dynamic, Graph, Op, RangeRule, Scope, Unary};
use qruntime::Input;

use crate::network::{Network, Random, Wire, grid, residual_network, run_everywhere, session};

const SHAPE: [usize; 4] = [1, 3, 8, 8];

fn steps(graph: &Graph, backend: &str) -> String {
    let input = [Random::new(7).tensor(DType::F32, &SHAPE)];
    run_everywhere(graph, &input);
    let profile = session(graph, backend, 1)
        .profile(&[Input::from(&input[0])], 1)
        .unwrap();
    let name = |step: &qruntime::StepProfile| match &step.kernel[..] {
        "copy" | "lookup" | "quantize-planes" => step.kernel.clone(),
        _ => step.operator.clone(),
    };
    profile.steps.iter().map(name).collect::<Vec<_>>().join(" ")
}

/// The steps of `body` on a quantized image, without those that bring it in and out.
fn check(body: impl FnOnce(&mut Network, Wire) -> Wire, want: &str) {
    let (mut net, x) = Network::new(3, &SHAPE[1..]);
    let x = net.quantize(&x, grid(0.02, 3));
    let y = body(&mut net, x);
    assert_eq!(
        steps(&net.finish(&[&y]), "portable").trim_end_matches(" output"),
        format!("quantize-planes {want} copy")
    );
}

#[test]
fn a_residual_network_has_no_copy_and_no_separate_add() {
    let graph = residual_network(8, 2);
    let fused =
        "quantize-planes conv max_pool conv conv+add conv conv+add adaptive_avg_pool linear";
    assert_eq!(steps(&graph, "portable"), fused);
    assert!(!steps(&graph, "reference").contains('+'));
}

#[test]
fn an_unrounded_sum_and_its_activation_join_the_epilogue() {
    let body = |net: &mut Network, x: Wire| {
        let branch = net.conv(&x, 3, 3, None);
        let sum = net.try_apply(
            Op::Binary(Binary::Add),
            &[&branch, &x],
            Some(Clamp::RELU),
            Some(grid(0.03, -128)),
        );
        net.apply(
            Op::Unary(Unary::Tanh),
            &[&sum.unwrap()],
            Some(grid(0.01, 0)),
        )
    };
    check(body, "conv+add+tanh");
}

#[test]
fn a_result_with_two_readers_is_written_out() {
    let body = |net: &mut Network, x: Wire| {
        let shared = net.conv(&x, 3, 1, Some(grid(0.03, 0)));
        let sum = net.apply(Op::Binary(Binary::Add), &[&x, &shared], Some(grid(0.05, 0)));
        net.apply(
            Op::Binary(Binary::Add),
            &[&sum, &shared],
            Some(grid(0.07, 0)),
        )
    };
    check(body, "conv add add");
}

#[test]
fn a_gate_and_a_requantization_become_the_table_of_the_convolution() {
    let body = |net: &mut Network, x: Wire| {
        let x = net.conv(&x, 8, 1, Some(grid(0.03, 0)));
        let gate = net.apply(Op::Unary(Unary::Sigmoid), &[&x], Some(grid(0.004, -128)));
        let gated = net.apply(
            Op::Binary(Binary::Mul),
            &[&x, &gate],
            Some(grid(0.02, -100)),
        );
        net.apply(Op::Identity, &[&gated], Some(grid(0.03, -90)))
    };
    check(body, "conv+identity");
}

#[test]
fn a_gate_for_each_channel_stays_in_bytes() {
    let body = |net: &mut Network, x: Wire| {
        let pool = Op::AdaptiveAvgPool { size: vec![1, 1] };
        let mean = net.apply(pool, &[&x], Some(grid(0.002, 0)));
        let gate = net.conv(&mean, 3, 1, None);
        net.apply(Op::Binary(Binary::Mul), &[&gate, &x], Some(grid(0.03, 5)))
    };
    check(body, "adaptive_avg_pool conv mul");
}

#[test]
fn a_chain_without_a_convolution_is_one_lookup() {
    let body = |net: &mut Network, x: Wire| {
        let x = net.apply(Op::Unary(Unary::Gelu), &[&x], Some(grid(0.01, -100)));
        let x = net.apply(Op::Clamp(Clamp::RELU), &[&x], Some(grid(0.02, -128)));
        net.conv(&x, 8, 1, None)
    };
    check(body, "lookup conv");
}

#[test]
fn a_clamp_that_changes_no_possible_byte_is_dropped() {
    let body = |net: &mut Network, x: Wire| {
        let narrow = grid(0.03, 0).with_range(0, 100);
        let x = net.conv(&x, 8, 1, Some(narrow.clone()));
        net.apply(Op::Clamp(Clamp::RELU), &[&x], Some(narrow))
    };
    check(body, "conv");
}

#[test]
fn the_layers_around_an_operator_on_rows_share_its_step() {
    let (mut net, x) = Network::new(3, &SHAPE[1..]);
    let (scale, mask) = (net.constant(&[], None), net.constant(&[3, 1, 8], None));
    let scaled = net.apply(Op::Binary(Binary::Mul), &[&x, &scale], None);
    let masked = net.apply(Op::Binary(Binary::Sub), &[&mask, &scaled], None);
    let weights = net.apply(Op::SafeSoftmax { axis: 3 }, &[&masked], None);
    let sum = net.apply(Op::Binary(Binary::Add), &[&weights, &weights], None);
    let normal = net.apply(Op::LayerNorm { epsilon: 1e-5 }, &[&sum], None);
    let y = net.quantize(&normal, grid(0.02, 0));
    assert_eq!(
        steps(&net.finish(&[&y]), "portable"),
        "mul+sub+safe_softmax add+layer_norm+quantize output"
    );
}

/// Blocks and threads' parts start in the middle of the operands that broadcast.
#[test]
fn a_chain_over_many_blocks_keeps_its_bits() {
    let (mut net, x) = Network::new(4, &[5, 70, 67]);
    let bias = net.constant(&[5, 1, 67], None);
    let x = net.apply(Op::Unary(Unary::Gelu), &[&x], None);
    let x = net.apply(Op::Binary(Binary::Add), &[&x, &bias], None);
    let x = net.apply(Op::LayerNorm { epsilon: 1e-5 }, &[&x], None);
    let dynamic = Dynamic {
        scope: Scope::Row,
        rule: RangeRule::Onnx,
    };
    let y = net.apply(Op::DynamicQuantize(dynamic), &[&x], None);
    run_everywhere(
        &net.finish(&[&y]),
        &[Random::new(1).tensor(DType::F32, &[1, 5, 70, 67])],
    );
}

#[test]
fn a_float_network_stays_channels_last_and_a_permute_is_free() {
    let (mut net, x) = Network::new(3, &SHAPE[1..]);
    let x = net.conv(&x, 8, 3, None);
    let x = net.apply(Op::Clamp(Clamp::RELU), &[&x], None);
    let branch = net.conv(&x, 8, 1, None);
    let x = net.apply(Op::Binary(Binary::Add), &[&x, &branch], None);
    let x = net.apply(
        Op::Permute {
            axes: vec![0, 2, 3, 1],
        },
        &[&x],
        None,
    );
    let weight = net.constant(&[4, 8], None);
    let y = net.apply(Op::Linear, &[&x, &weight], None);
    assert_eq!(
        steps(&net.finish(&[&y]), "portable"),
        "copy conv+relu conv add linear"
    );
}
