use qgraph::{Graph, Op, simplify};

use crate::{check, parse};

/// Gains of 2 and -0.5, and shifts of -1 and 2.
const NORM: &str = "
    const gain: f32[2] = [4,-2]
    const shift: f32[2] = [1,1]
    const mean: f32[2] = [1,2]
    const variance: f32[2] = [3,15]
    y = batch_norm(c, gain, shift, mean, variance) epsilon=1";

#[test]
fn batch_norm_folds_into_a_convolution() {
    check(
        simplify,
        &format!(
            "input x: f32[n,2,5,5]
            const w: f32[2,2,1,1] = [1,2,3,4]
            const b: f32[2] = [10,20]
            c = conv(x, w, b)  # conv1{NORM}"
        ),
        "const w: f32[2,2,1,1] = [2.0,4.0,-1.5,-2.0]
        const c.bias: f32[2] = [19.0,-8.0]
        c: f32[n,2,5,5] = conv(x, w, c.bias)  # conv1
        output out = c",
    );
}

#[test]
fn batch_norm_folds_into_the_scales_of_quantized_weights() {
    let model = |codes| {
        format!(
            "input x: f32[n,2]
            const w: i8[2,2] = {codes}
            v = dequantize(w) <0.5,0>
            c = linear(x, v) {NORM}"
        )
    };
    let folded = |codes, zero| {
        format!(
            "const w: i8[2,2] = {codes}
            w.real: f32[2,2] = dequantize(w) <[1.0,0.25],[0,{zero}],axis=0>
            const c.bias: f32[2] = [-1.0,2.0]
            c: f32[n,2] = linear(x, w.real, c.bias)
            output out = c"
        )
    };
    check(simplify, &model("[1,2,3,-4]"), &folded("[1,2,-3,4]", 0));
    // 128 is no i8, but 127 is 128 steps above -1.
    check(
        simplify,
        &model("[1,2,3,-128]"),
        &folded("[1,2,-4,127]", -1),
    );
}

#[test]
fn a_gain_of_zero_leaves_a_valid_scale() {
    check(
        simplify,
        "input x: f32[n,1]
        const w: u8[2,1] = [9,200]
        v = dequantize(w) <0.5,128>
        c = linear(x, v)
        const gain: f32[2] = [0,3]
        y = mul(gain, c)",
        "const w: u8[2,1] = [128,200]
        w.real: f32[2,1] = dequantize(w) <[0.5,1.5],[128,128],axis=0>
        const c.bias: f32[2] = [0.0,0.0]
        c: f32[n,2] = linear(x, w.real, c.bias)
        output out = c",
    );
}

#[test]
fn what_is_not_a_gain_for_each_output_stays() {
    let start = "input x: f32[n,2,2]\n const w: f32[2,2]\n const k: f32[2,1]\n const zero: f32[] = [0]\n c = linear(x, w)\n";
    let shared = "y = add(c, zero)\n z = mul(y, c)";
    for (rest, nodes) in [
        (NORM, 2),
        ("y = add(c, k)", 2),
        ("y = div(c, zero)", 2),
        ("y = sub(zero, c)", 2),
        (shared, 2),
    ] {
        assert_eq!(
            simplify(&parse(&format!("{start}{rest}")))
                .unwrap()
                .nodes()
                .len(),
            nodes,
            "{rest}"
        );
    }
}

#[test]
fn addmm_becomes_linear() {
    check(
        simplify,
        "input x: f32[n,2]
        const w: f32[2,2] = [1,2,3,4]
        const b: f32[1,2] = [5,6]
        m = matmul(x, w)  # fc
        y = add(b, m)",
        "const w: f32[2,2] = [1.0,3.0,2.0,4.0]
        const m.bias: f32[2] = [5.0,6.0]
        m: f32[n,2] = linear(x, w, m.bias)  # fc
        output out = m",
    );
}

#[test]
fn a_shared_weight_is_still_stored_once() {
    check(
        simplify,
        "input x: f32[n,32]
        const w: f32[32,32]
        a = matmul(x, w)
        b = matmul(a, w)",
        "a: f32[n,32] = linear(x, w)
        b: f32[n,32] = linear(a, w)
        output out = b",
    );
}

#[test]
fn scales_follow_their_channels() {
    check(
        simplify,
        "input x: f32[n,2]
        const w: i8[3,2,1]
        v = dequantize(w) <[1,2,3],[4,5,6],axis=0>
        r = reshape(v) shape=[3,2]
        t = permute(r) axes=[1,0]
        s = slice(t) axis=1 end=3 step=2
        y = matmul(x, s)",
        "const w: i8[2,2] = [1,2,5,6]
        w.real: f32[2,2] = dequantize(w) <[1.0,3.0],[4,6],axis=0>
        y: f32[n,2] = linear(x, w.real)
        output out = y",
    );
}

#[test]
fn constants_fold_and_dead_weights_go() {
    let graph = check(
        simplify,
        "input unused: f32[1]
        const dead: f32[100]
        const a: i64[2,1] = [1,-2]
        const b: f32[2] = [4,16]
        real = cast(a) to=f32
        root = sqrt(b)
        product = mul(real, root)
        joined = concat(product, real) axis=1
        cut = slice(joined) axis=1 start=1 end=3
        y = relu6(cut)",
        "const y: f32[2,2] = [4.0,1.0,0.0,0.0]
        output out = y",
    );
    assert_eq!((graph.inputs().len(), graph.values().len()), (1, 2));
}

#[test]
fn constants_are_quantized_by_their_own_rule() {
    check(
        simplify,
        "const ties: f32[4] = [0.5,1.5,2.5,1e9]
        const near: f32[1] = [2.25]
        a = quantize(ties) <1,0,-127..126>
        b = quantize(ties) <[1,0.5,0.25,1],[0,1,2,3],axis=0> to=u8
        c = quantize(ties) <0.25,0> to=i32
        torch = quantize(near) <0.3,0>
        onnx = quantize(near) <0.3,0,onnx>
        output a = a
        output b = b
        output c = c
        output torch = torch
        output onnx = onnx",
        "const a: i8[4] = [0,2,2,126]
        const b: u8[4] = [0,4,12,255]
        const c: i32[4] = [2,6,10,2147483647]
        const torch: i8[1] = [8]
        const onnx: i8[1] = [7]
        output a = a
        output b = b
        output c = c
        output torch = torch
        output onnx = onnx",
    );
}

#[test]
fn folding_does_not_blow_constants_up() {
    let mut text = String::from("const c0: f32[4]\n");
    for step in 0..40 {
        text += &format!("c{} = concat(c{step}, c{step})\n", step + 1);
    }
    text += "const one: f32[1]\n wide = expand(one) shape=[1000000000]\n output a = c40\n output b = wide";
    let graph = simplify(&parse(&text)).unwrap();
    let stored: usize = graph
        .values()
        .iter()
        .flat_map(|value| &value.constant)
        .map(|tensor| tensor.len())
        .sum();
    assert!(stored < 1 << 20, "{stored}");
}

#[test]
fn no_ops_go_and_pairs_join() {
    check(
        simplify,
        "input x: f32[n,2,3,3]
        const one: f32[] = [1]
        a = identity(x)
        b = permute(a) axes=[0,2,3,1]
        c = permute(b) axes=[0,3,1,2]
        d = mul(c, one)
        e = adaptive_avg_pool(d) size=[3,3]
        f = relu(e)
        g = clamp(f) min=-1 max=6
        h = reshape(g) shape=[n,2,9]
        y = reshape(h) shape=[n,18]",
        "g: f32[n,2,3,3] = relu6(x)
        y: f32[n,18] = reshape(g)
        output out = y",
    );
}

#[test]
fn zero_padding_joins_its_convolution() {
    let model = |value| {
        format!(
            "input x: f32[1,1,4,4]
            const w: f32[1,1,3,3]
            p = pad(x) before=[0,0,0,1] after=[0,0,1,1] value={value}
            y = conv(p, w) pad=[1,0]"
        )
    };
    check(
        simplify,
        &model(0),
        "y: f32[1,1,5,4] = conv(x, w) pad=[1,1] pad_after=[2,1]\n output out = y",
    );
    assert_eq!(simplify(&parse(&model(1))).unwrap().nodes().len(), 2);
}

#[test]
fn duplicated_dequantize_nodes_merge() {
    check(
        simplify,
        "input x: i8[4]
        a = dequantize(x) <0.5,0>
        b = dequantize(x) <0.5,0>
        c = dequantize(x) <0.5,1>
        y = concat(a, b, c)",
        "a: f32[4] = dequantize(x) <0.5,0>
        c: f32[4] = dequantize(x) <0.5,1>
        y: f32[12] = concat(a, a, c) axis=0
        output out = y",
    );
}

#[test]
fn a_very_deep_graph_needs_no_stack() {
    let mut graph: Graph = parse("input x: f32[2,2]");
    let mut last = graph.inputs()[0];
    for _ in 0..10_000 {
        last = graph
            .add_node(
                "same",
                "",
                Op::Softmax {
                    axis: 1,
                    log: false,
                },
                &[last],
            )
            .unwrap();
    }
    graph.add_output("last", last).unwrap();
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    let passes = move || qgraph::free_batch(&simplify(&graph)?);
    assert_eq!(
        small_stack
            .spawn(passes)
            .unwrap()
            .join()
            .unwrap()
            .unwrap()
            .nodes()
            .len(),
        10_000
    );
}
