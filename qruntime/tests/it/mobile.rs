//! The steps of blocks whose values stay real between layers. Each case also checks that all backends agree.

use qgraph::{Binary, Clamp, Conv, DType, Dynamic, Graph, Integer, Op, RangeRule, Scope, Unary};
use qruntime::Input;

use crate::network::{Network, Random, Wire, grid, run_everywhere, session};

const CHANNELS: usize = 19;

/// A 1x1 layer on 8-bit pixels, or a depthwise one on 16-bit channels.
fn layer(net: &mut Network, x: &Wire, scope: Scope, activation: Option<Unary>) -> Wire {
    let (groups, size, rule) = match scope {
        Scope::Channel => (CHANNELS, 3, RangeRule::Int16 { limit: 16383 }),
        _ => (1, 1, RangeRule::MinMax),
    };
    let weight = net.constant(
        &[CHANNELS, CHANNELS / groups, size, size],
        Some(grid(0.004, 0)),
    );
    let integer = Integer {
        op: Op::Conv(Conv {
            groups,
            ..Conv::uniform(2, 1, size / 2)
        }),
        inputs: vec![None, weight.grid.clone()],
        dynamic: Some(Dynamic { scope, rule }),
        activation,
        clamp: None,
        output: None,
    };
    net.integer(integer, &[x, &weight]).unwrap()
}

fn add(net: &mut Network, pair: [&Wire; 2]) -> Wire {
    net.apply(Op::Binary(Binary::Add), &pair, None)
}

fn build(side: usize, body: impl FnOnce(&mut Network, Wire) -> Wire) -> Graph {
    let (mut net, x) = Network::new(3, &[CHANNELS, side, side]);
    let y = body(&mut net, x);
    net.finish(&[&y])
}

/// The steps that compute something.
fn steps(body: impl FnOnce(&mut Network, Wire) -> Wire) -> Vec<String> {
    let (graph, input) = (
        build(5, body),
        [Random::new(7).tensor(DType::F32, &[2, CHANNELS, 5, 5])],
    );
    run_everywhere(&graph, &input);
    let profile = session(&graph, "portable", 1).profile(&[Input::from(&input[0])], 1);
    let steps = profile
        .unwrap()
        .steps
        .into_iter()
        .filter(|step| step.kernel != "copy");
    steps.map(|step| step.operator).collect()
}

fn inverted_residual(net: &mut Network, x: Wire) -> Wire {
    let wide = layer(net, &x, Scope::Pixel, Some(Unary::Silu));
    let filtered = layer(net, &wide, Scope::Channel, Some(Unary::Hardswish));
    let mean = net.apply(Op::AdaptiveAvgPool { size: vec![1, 1] }, &[&filtered], None);
    let gate = net.apply(Op::Unary(Unary::Hardsigmoid), &[&mean], None);
    let gated = net.apply(Op::Binary(Binary::Mul), &[&filtered, &gate], None);
    let narrow = layer(net, &gated, Scope::Pixel, None);
    add(net, [&x, &narrow])
}

#[test]
fn a_gate_joins_the_next_quantization_and_a_residual_the_epilogue() {
    let steps = steps(inverted_residual);
    for fused in ["mul+dynamic_quantize", "conv+add"] {
        assert!(steps.iter().any(|step| step.contains(fused)), "{steps:?}");
    }
    assert!(
        !steps.iter().any(|step| step == "mul" || step == "add"),
        "{steps:?}"
    );
}

/// Blocks and threads' parts start in the middle of a sample, and of its gate.
#[test]
fn a_block_keeps_its_bits_on_large_and_on_no_images() {
    let graph = build(47, inverted_residual);
    for batch in [0, 3] {
        run_everywhere(
            &graph,
            &[Random::new(2).tensor(DType::F32, &[batch, CHANNELS, 47, 47])],
        );
    }
}

#[test]
fn an_epilogue_takes_one_addend_and_a_clamp_only_without_an_activation() {
    for scope in [Scope::Pixel, Scope::Channel] {
        let last_steps = |activation, twice: bool| {
            let steps = steps(|net, x| {
                let branch = layer(net, &x, scope, activation);
                let sum = add(net, [&branch, &x]);
                match twice {
                    true => add(net, [&x, &sum]),
                    false => net.apply(Op::Clamp(Clamp::RELU), &[&sum], None),
                }
            });
            let steps = steps.join(" ");
            steps[steps.find("conv").unwrap()..].to_owned()
        };
        assert_eq!(last_steps(None, false), "conv+add+relu");
        assert_eq!(last_steps(Some(Unary::Silu), false), "conv+add relu");
        assert_eq!(last_steps(None, true), "conv+add add");
    }
}

#[test]
fn a_sum_after_a_clamp_or_with_a_smaller_tensor_stays_apart() {
    let clamped = steps(|net, x| {
        let branch = layer(net, &x, Scope::Pixel, None);
        let branch = net.apply(Op::Clamp(Clamp::RELU), &[&branch], None);
        add(net, [&x, &branch])
    });
    let broadcast = steps(|net, x| {
        let mean = net.apply(Op::AdaptiveAvgPool { size: vec![1, 1] }, &[&x], None);
        let branch = layer(net, &x, Scope::Pixel, None);
        add(net, [&mean, &branch])
    });
    assert_eq!(
        [clamped.last().unwrap(), broadcast.last().unwrap()],
        ["add"; 2]
    );
}
