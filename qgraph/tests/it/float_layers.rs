use qgraph::FloatReason::{self, *};
use qgraph::{Graph, lower};

use crate::parse;

fn reasons(graph: &Graph) -> Vec<(&str, FloatReason)> {
    graph
        .float_layers()
        .iter()
        .map(|layer| (graph.label(&graph.nodes()[layer.node]), layer.reason))
        .collect()
}

const START: &str = "
    input real: f32[2,2]
    input row: f32[2]
    const floats: f32[2,2]
    const codes: i8[2,2]
    x = round(real) <0.5,0>
    mixed = concat(real, x) axis=0
    w = dequantize(codes) <0.5,0>
    across = dequantize(codes) <[1,2],[0,0],axis=1>
    channels = round(real) <[1,2],[0,0],axis=1>";

#[test]
fn each_float_layer_has_its_reason() {
    for (node, reason) in [
        ("linear(real, w)", NotLowered),
        ("linear(mixed, w)", InputNotQuantized),
        ("linear(x, floats)", WeightNotQuantized),
        ("linear(x, x)", WeightNotConstant),
        ("linear(x, w, row)", BiasNotConstant),
        ("linear(x, across)", WeightGrid),
        ("linear(channels, w)", InputGrid),
        ("silu(x)", ResultNotQuantized),
        ("softmax(x) axis=1", ByDesign),
        ("cumsum(x) axis=1", NoIntegerKernel),
        ("matmul(x, x)", OperandsNotScaled),
    ] {
        let lowered = lower(&parse(&format!("{START}\n y = {node}  # head"))).unwrap();
        assert_eq!(reasons(&lowered), [("head", reason)], "{node}");
    }
}

#[test]
fn a_whole_model_may_lack_a_step() {
    assert_eq!(
        reasons(&parse(
            "input x: f32[2]\n r = reshape(x) shape=[1,2]\n y = relu(r)"
        )),
        [("y", ModelNotQuantized)]
    );
    let annotated = parse(&format!("{START}\n y = linear(x, w)"));
    assert_eq!(reasons(&annotated), [("y", NotLowered)]);
    assert_eq!(reasons(&lower(&annotated).unwrap()), []);
}

#[test]
fn the_overflow_bound_is_exact() {
    // 255 * 128 * 65793 is 128 short of 2^31.
    let lowered = |depth, zero_point| {
        let text = format!(
            "input a: u8[1,{depth}]
            const b: i8[1,{depth}] = [-128]
            x = dequantize(a) <1,{zero_point}>
            w = dequantize(b) <1,0>
            y = linear(x, w)"
        );
        lower(&parse(&text)).unwrap()
    };
    assert_eq!(reasons(&lowered(65793, 0)), []);
    assert_eq!(
        reasons(&lowered(65794, 0)),
        [("y", Overflow { depth: 65794 })]
    );
    assert_eq!(reasons(&lowered(65794, 128)), []);
}

#[test]
fn multiply_adds_count_one_sample() {
    let graph = parse(
        "input codes: i8[n,4,5,5]
        const w: i8[6,2,3,3]
        const m: f32[2,3]
        x = dequantize(codes) <1,0>
        v = dequantize(w) <1,0>
        c = conv(x, v) groups=2
        square = matmul(c, c)
        y = linear(square, m)",
    );
    let lowered = lower(&graph).unwrap();
    assert_eq!(lowered.multiply_adds(), [54 * 18, 54 * 3, 36 * 3]);
    assert_eq!(lowered.integer_mac_share(), 972.0 / 1242.0);
    assert_eq!(graph.integer_mac_share(), 0.0);
}
