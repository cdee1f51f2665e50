//! Grids that are chosen at run time, and the other integer forms of a transformer.

use qgraph::{Codes, DType, FloatReason, Graph, RangeRule, lower, raise};

use crate::{check, parse};

const BLOCK: &str = "
    input ids: i64[n,t]
    const table: i8[2,2]
    const w: i8[2,2]
    const b: f32[2]
    rows = dequantize(table) <[0.5,0.25],[0,0],axis=0>
    e = gather(rows, ids)
    x = layer_norm(e)
    q = dynamic_quantize(x) <row,128>
    v = dequantize(w) <0.5,0>
    l = linear(q, v, b)
    r = relu(l)
    t = permute(r) axes=[0,2,1]
    left = dynamic_quantize(r) <row,words>
    right = dynamic_quantize(t) <column,words>
    p = matmul(left, right)
    s = softmax(p) axis=2
    y = add(s, p)";

#[test]
fn a_transformer_lowers_and_raises() {
    let lowered = check(
        lower,
        BLOCK,
        "const table: i8[2,2] = [1,2,3,4]
        e: f32[n,t,2] = int gather(table<[0.5,0.25],[0,0],axis=0>, ids) axis=0
        x: f32[n,t,2] = layer_norm(e) epsilon=0.0
        const w: i8[2,2] = [1,2,3,4]
        const b: f32[2] = [1.0,2.0]
        l: f32[n,t,2] = int linear(x<row,128>, w<0.5,0>, b) then relu
        t: f32[n,2,t] = permute(l) axes=[0,2,1]
        p: f32[n,t,t] = int matmul(l<row,words>, t)
        s: f32[n,t,t] = softmax(p) axis=2
        y: f32[n,t,t] = add(s, p)
        output out = y",
    );
    assert_eq!(lower(&raise(&lowered).unwrap()).unwrap(), lowered);
    assert_eq!(lowered.integer_mac_share(), 1.0);
    assert!(lowered.samples_are_independent());
    assert_eq!(reasons(&lowered), [FloatReason::ByDesign; 3]);
}

fn reasons(graph: &Graph) -> Vec<FloatReason> {
    graph
        .float_layers()
        .iter()
        .map(|layer| layer.reason)
        .collect()
}

#[test]
fn attention_counts_at_a_typical_length() {
    let float_product = lower(&parse(&BLOCK.replace("matmul(left,", "matmul(r,"))).unwrap();
    let (linear, product) = (128.0 * 2.0 * 2.0, 128.0 * 128.0 * 2.0);
    assert_eq!(
        float_product.integer_mac_share(),
        linear / (linear + product)
    );
    assert!(reasons(&float_product).contains(&FloatReason::OperandsNotScaled));
}

#[test]
fn a_sum_cannot_mix_grids() {
    let convolution = |scope| {
        let text = format!(
            "input x: f32[n,1,4,4]
            const w: i8[1,1,2,2]
            v = dequantize(w) <0.5,0>
            q = dynamic_quantize(x) <{scope},0>
            y = conv(q, v)"
        );
        reasons(&lower(&parse(&text)).unwrap())
    };
    assert_eq!(convolution("sample"), []);
    assert_eq!(convolution("row"), [FloatReason::InputGrid]);
}

#[test]
fn an_integer_bias_becomes_real_where_the_scale_varies() {
    let lowered = lower(&parse(
        "input x: f32[n,2]
        const w: i8[1,2]
        const b: i32[1] = [6]
        v = dequantize(w) <0.5,0>
        c = dequantize(b) <0.5,0>
        q = dynamic_quantize(x) <tensor,onnx>
        y = linear(q, v, c)",
    ));
    assert!(
        lowered
            .unwrap()
            .to_string()
            .contains("const b: f32[1] = [3.0]")
    );
}

#[test]
fn foreign_rules_give_their_known_grids() {
    let codes = Codes {
        dtype: DType::I8,
        qmin: -128,
        qmax: 127,
        epsilon: 0.25,
    };
    for (rule, [min, max], grid) in [
        (RangeRule::Onnx, [-3.0, 2.0], (5.0 / 255.0, 153)),
        (RangeRule::Onnx, [1.0, 510.0], (2.0, 0)),
        (RangeRule::Onnx, [0.0, 0.0], (1.0, 0)),
        (RangeRule::Affine(codes), [-55.0, 200.0], (1.0, -73)),
        (RangeRule::Affine(codes), [-1.0, 1.0], (0.25, -124)),
        (RangeRule::Nudged(codes), [-1.0, 1.0], (0.25, 123)),
        (RangeRule::Symmetric(codes), [-255.0, 3.0], (2.0, 0)),
    ] {
        assert_eq!(rule.choose(min, max), Some(grid), "{rule:?}");
    }
}
