//! Scales by pixel and by channel, 16-bit layers, and activations on rescaled sums.

use qgraph::{
    Attribute, FloatReason, Graph, Op, Pattern, Tensor, free_batch, fuse, inline, lower, raise,
};

use crate::patterns::real;
use crate::{check, parse};

const BLOCK: &str = "
    input x: f32[n,2,4,4]
    const w: i8[2,2,1,1]
    const d: i32[2,1,1,2] = [16383,-16383,300,0]
    pixels = dynamic_quantize(x) <pixel,min_max>
    v = dequantize(w) <0.5,0>
    expand = conv(pixels, v)  # expand
    silu = silu(expand)
    channels = dynamic_quantize(silu) <channel,int16,16383>
    e = dequantize(d) <[0.5,0.25],[0,0],axis=0>
    filter = conv(channels, e) groups=2 pad=[0,1] pad_after=[0,0]  # filter
    swish = hardswish(filter)
    y = add(swish, x)";

fn lowered(text: &str) -> Graph {
    let lowered = lower(&parse(text)).unwrap();
    assert_eq!(lower(&raise(&lowered).unwrap()).unwrap(), lowered);
    lowered
}

fn reasons(text: &str) -> Vec<FloatReason> {
    let layers = lowered(text).float_layers().into_iter();
    let costly = layers.filter(|layer| layer.multiply_adds > 0);
    costly.map(|layer| layer.reason).collect()
}

#[test]
fn layers_take_their_scales_and_activations_and_keep_their_names() {
    let graph = check(
        lower,
        BLOCK,
        "const w: i8[2,2,1,1] = [1,2,3,4]
        expand: f32[n,2,4,4] = int conv(x<pixel,min_max>, w<0.5,0>) then silu  # expand
        const d: i32[2,1,1,2] = [16383,-16383,300,0]
        filter: f32[n,2,4,4] = int conv(expand<channel,int16,16383>, d<[0.5,0.25],[0,0],axis=0>) pad=[0,1] pad_after=[0,0] groups=2 then hardswish  # filter
        y: f32[n,2,4,4] = add(filter, x)
        output out = y",
    );
    assert_eq!(graph, lowered(BLOCK));
    assert_eq!(graph.integer_mac_share(), 1.0);
    assert_eq!(graph.float_layers()[0].reason, FloatReason::ByDesign);
    assert!(graph.to_dot().contains("int conv + hardswish"));
    let fixed = lowered(&BLOCK.replace("[n,", "[3,"));
    assert_eq!(free_batch(&fixed).unwrap().fixed_batch(), None);
}

#[test]
fn only_the_one_reader_of_an_unclamped_real_result_joins_it() {
    let steps = |tail: &str| {
        let (head, _) = BLOCK.split_once("silu =").unwrap();
        let graph = lowered(&format!("{head}{tail}"));
        let name = |op: &Op| match op {
            Op::Integer(layer) => match layer.follower() {
                Some(next) => format!("{}+{}", op.name(), next.name()),
                None => op.name().into(),
            },
            _ => op.name().into(),
        };
        Vec::from_iter(graph.nodes().iter().map(|node| name(&node.op))).join(" ")
    };
    for (tail, expected) in [
        ("a = silu(expand)\n b = add(a, expand)", "conv silu add"),
        ("a = silu(expand)\n b = silu(a)", "conv+silu silu"),
        ("a = silu(expand)\n b = relu(a)", "conv+silu relu"),
        ("a = relu(expand)\n b = silu(a)", "conv+relu silu"),
        (
            "a = silu(expand)\n b = quantize(a) <0.5,0>",
            "conv+silu quantize",
        ),
        (
            "const k: f32[] = [3]\n a = silu(expand)\n b = mul(a, k)",
            "conv+silu mul",
        ),
        ("a = tanh(expand)", "conv tanh"),
    ] {
        assert_eq!(steps(tail), expected);
    }
}

#[test]
fn a_layer_stays_in_float_where_its_sums_would_mix_scales_or_overflow() {
    assert_eq!(reasons(BLOCK), []);
    for (old, new, reason) in [
        (
            "<pixel,min_max>",
            "<channel,int16,100>",
            FloatReason::InputGrid,
        ),
        (
            "<pixel,min_max>",
            "<tensor,int16,100>",
            FloatReason::InputGrid,
        ),
        (
            "<channel,int16,16383>",
            "<pixel,int16,100>",
            FloatReason::InputGrid,
        ),
        (
            "<channel,int16,16383>",
            "<sample,min_max>",
            FloatReason::WeightGrid,
        ),
        ("[16383,", "[16384,", FloatReason::WeightGrid),
        ("[0,0],axis=0", "[0,1],axis=0", FloatReason::WeightGrid),
    ] {
        assert_eq!(reasons(&BLOCK.replace(old, new)), [reason], "{new}");
    }
    // 131,080 * 16,383 is 2^31 - 8.
    let linear = |last: i32| {
        reasons(&format!(
            "input x: f32[n,9]
            const w: i32[1,9] = [{}{last}]
            q = dynamic_quantize(x) <row,int16,16383>
            v = dequantize(w) <0.5,0>
            y = linear(q, v)",
            "-16383,".repeat(8)
        ))
    };
    assert_eq!(linear(16), []);
    assert_eq!(linear(17), [FloatReason::Overflow { depth: 9 }]);
}

#[test]
fn a_shift_joins_the_bias_beside_16_bit_weights_and_a_gain_stays_apart() {
    let graph = lowered(&BLOCK.replace(
        "swish = hardswish(filter)",
        "const k: f32[2,1,1] = [3,-5]
        shifted = add(filter, k)
        swish = mul(shifted, k)",
    ));
    let [_, filter, gain, _] = graph.nodes() else {
        panic!("{graph}");
    };
    assert_eq!(gain.op.name(), "mul");
    let [weight, bias] = [1, 2].map(|at| graph.weight(filter.inputs[at]).unwrap());
    assert_eq!(
        weight.as_slice(),
        Some(&[8191.5f32, -8191.5, 75.0, 0.0][..])
    );
    assert_eq!(bias, Tensor::new([2], vec![3f32, -5.0]).unwrap());
}

#[test]
fn one_pattern_takes_a_layer_with_its_activation_before_and_after_lowering() {
    let input = || Pattern::op("dynamic_quantize", [Pattern::any("x")]).capture("rule", "rule");
    let conv = || Pattern::op("conv", [input(), real("weight")]);
    let whole = lowered(BLOCK);
    assert_eq!(conv().find(&whole).found.len(), 0);
    for (function, rule) in [("silu", "min_max"), ("hardswish", "int16")] {
        for graph in [&parse(BLOCK), &whole] {
            let (fused, matches) =
                fuse(graph, &Pattern::op(function, [conv()]), "acme::layer").unwrap();
            let [found] = &matches.found[..] else {
                panic!("{matches:?}");
            };
            assert_eq!(found.attributes["rule"], Attribute::Text(rule.into()));
            let inlined = inline(&lower(&fused).unwrap()).unwrap();
            let operators =
                |graph: &Graph| Vec::from_iter(graph.nodes().iter().map(|node| node.op.clone()));
            assert_eq!(operators(&inlined), operators(&whole), "{function}");
        }
    }
}
