use qgraph::{lower, raise};

use crate::parse;

/// A quantized image `x`, and a quantized 1x1 weight `v` for it.
const IMAGE: &str = "
    input image: i8[n,3,4,4]
    const w: i8[3,3,1,1]
    x = dequantize(image) <0.5,3>
    v = dequantize(w) <0.25,0>";

/// Also checks that raising and lowering again changes nothing.
#[track_caller]
fn check(before: &str, after: &str) {
    let lowered = crate::check(lower, &format!("{IMAGE}\n{before}"), after);
    assert_eq!(lower(&raise(&lowered).unwrap()).unwrap(), lowered);
}

#[test]
fn a_convolution_takes_its_activation_and_float_bias() {
    check(
        "const b: f32[3] = [1,2,1e30]
        c = conv(x, v, b) stride=[2,2]  # stem.conv
        r = relu(c)  # stem.act
        y = quantize(r) <0.125,-128>",
        "const b: f32[3] = [1.0,2.0,1e30]
        c: i8[n,3,2,2] = int conv(image<0.5,3>, w<0.25,0>, b) stride=[2,2] then relu <0.125,-128>  # stem.conv
        output out = c",
    );
}

#[test]
fn float_weights_are_quantized_by_channel_and_dropped() {
    check(
        "input rows: f32[n,7,2]
        const m: f32[2,2] = [1,2,3,4]
        a = round(rows) <0.5,128,onnx> to=u8
        k = round(m) <[0.5,0.25],[0,0],axis=0,-127..127>
        l = linear(a, k)
        y = round(l) <2,100> to=u8",
        "a.q: u8[n,7,2] = quantize(rows) <0.5,128,onnx>
        const k.q: i8[2,2] = [2,4,12,16]
        l: u8[n,7,2] = int linear(a.q<0.5,128,onnx>, k.q<[0.5,0.25],[0,0],axis=0,-127..127>) <2.0,100>
        l.real: f32[n,7,2] = dequantize(l) <2.0,100>
        output out = l.real",
    );
}

#[test]
fn an_integer_bias_joins_the_sum_only_where_that_is_right() {
    let model = |codes, scale| {
        format!("const b: i32[3] = {codes}\n d = dequantize(b) <{scale},0>\n c = conv(x, v, d)")
    };
    let lowered = |bias, grid| {
        format!(
            "const b: {bias}\n c: f32[n,3,4,4] = int conv(image<0.5,3>, w<0.25,0>, b{grid})\n output out = c"
        )
    };
    check(
        &model("[1,2,3]", 0.125),
        &lowered("i32[3] = [1,2,3]", "<0.125,0>"),
    );
    check(
        &model("[1,2,3]", 0.5),
        &lowered("f32[3] = [0.5,1.0,1.5]", ""),
    );
    check(
        &model("[8,8,2147483647]", 0.125),
        &lowered("f32[3] = [1.0,1.0,268435460.0]", ""),
    );
}

#[test]
fn a_pair_between_a_convolution_and_its_hardtanh_folds() {
    check(
        "c = conv(x, v)
        d = round(c) <0.031,9>
        h = relu6(d)
        y = quantize(h) <0.031,9>",
        "c: i8[n,3,4,4] = int conv(image<0.5,3>, w<0.25,0>) then relu6 <0.031,9>
        output out = c",
    );
}

#[test]
fn a_clamp_keeps_its_own_rounding_or_its_other_readers() {
    check(
        "c = conv(x, v)
        d = round(c) <0.125,9>
        h = relu6(d)
        y = quantize(h) <0.03,-128>",
        "c: i8[n,3,4,4] = int conv(image<0.5,3>, w<0.25,0>) <0.125,9>
        h: i8[n,3,4,4] = int relu6(c<0.125,9>) <0.03,-128>
        output out = h",
    );
    check(
        "c = conv(x, v)
        d = round(c) <0.125,9>
        h = relu(d)
        y = quantize(h) <0.125,9>
        output before = d.q
        output after = y",
        "c: i8[n,3,4,4] = int conv(image<0.5,3>, w<0.25,0>) <0.125,9>
        h: i8[n,3,4,4] = int relu(c<0.125,9>) <0.125,9>
        output before = c
        output after = h",
    );
}

#[test]
fn a_clamp_that_would_miss_a_nan_stays_apart() {
    check(
        "s = sqrt(x)
        d = round(s) <0.125,9>
        h = relu(d)
        y = quantize(h) <0.125,9>",
        "s: i8[n,3,4,4] = int sqrt(image<0.5,3>) <0.125,9>
        h: i8[n,3,4,4] = int relu(s<0.125,9>) <0.125,9>
        output out = h",
    );
}

#[test]
fn a_residual_add_takes_an_unrounded_sum() {
    check(
        "c = conv(x, v)
        s = add(c, x)
        r = relu(s)
        y = quantize(r) <1,-128>",
        "c: f32[n,3,4,4] = int conv(image<0.5,3>, w<0.25,0>)
        s: i8[n,3,4,4] = int add(c, image<0.5,3>) then relu <1.0,-128>
        output out = s",
    );
}

#[test]
fn a_float_result_takes_its_clamp() {
    check(
        "c = conv(x, v)\n y = clamp(c) min=-1 max=1",
        "c: f32[n,3,4,4] = int conv(image<0.5,3>, w<0.25,0>) then clamp min=-1.0 max=1.0
        output out = c",
    );
}

#[test]
fn a_head_of_pooling_flatten_cat_and_dropout_stays_in_codes() {
    check(
        "input extra: i8[n,2]
        e = dequantize(extra) <0.5,3>
        m = max_pool(x) kernel=[2,2]
        m1 = round(m) <0.5,3>
        p = mean(m1) axes=[2,3] keep_dims
        p1 = round(p) <0.5,3>
        f = reshape(p1) shape=[n,3]
        f1 = round(f) <0.5,3>
        j = concat(f1, e) axis=1
        j1 = round(j) <0.5,3>
        dropout = identity(j1)
        y = quantize(dropout) <0.25,11>",
        "m: i8[n,3,3,3] = int max_pool(image<0.5,3>) kernel=[2,2] <0.5,3>
        p: i8[n,3,1,1] = int mean(m<0.5,3>) axes=[2,3] <0.5,3>
        f: i8[n,3] = int reshape(p<0.5,3>) <0.5,3>
        j: i8[n,5] = int concat(f<0.5,3>, extra<0.5,3>) axis=1 <0.5,3>
        y: i8[n,5] = int identity(j<0.5,3>) <0.25,11>
        output out = y",
    );
}

#[test]
fn a_concat_of_several_grids_requantizes() {
    check(
        "other = dequantize(image) <2,0>
        j = concat(x, other) axis=1
        y = quantize(j) <1,0>",
        "j: i8[n,6,4,4] = int concat(image<0.5,3>, image<2.0,0>) axis=1 <1.0,0>
        output out = j",
    );
}

#[test]
fn views_around_a_decomposed_linear_layer_do_not_part_it_from_its_grids() {
    check(
        "const m: i8[5,4]
        k = dequantize(m) <0.25,0>
        rows = reshape(x) shape=[12*n,4]
        t = permute(k) axes=[1,0]
        l = matmul(rows, t)
        back = reshape(l) shape=[n,3,4,5]
        r = relu(back)
        y = quantize(r) <1,0>",
        "l: i8[n,3,4,5] = int linear(image<0.5,3>, m<0.25,0>) then relu <1.0,0>
        output out = l",
    );
}

#[test]
fn a_round_trip_goes_unless_it_narrows() {
    check("y = quantize(x) <0.5,3,onnx>", "output out = image");
    check(
        "y = quantize(x) <0.5,3,-127..127>",
        "y: i8[n,3,4,4] = int identity(image<0.5,3>) <0.5,3,-127..127>\n output out = y",
    );
}

#[test]
fn padding_moves_codes_only_if_its_value_is_one() {
    let pad = "p = pad(x) before=[0,1,0,0] after=[0,0,0,0]";
    check(
        &format!("{pad} value=1.5"),
        "p: i8[n,4,4,4] = int pad(image<0.5,3>) before=[0,1,0,0] after=[0,0,0,0] value=1.5 <0.5,3>
        p.real: f32[n,4,4,4] = dequantize(p) <0.5,3>
        output out = p.real",
    );
    check(
        &format!("{pad} value=0.3"),
        "image.real: f32[n,3,4,4] = dequantize(image) <0.5,3>
        p: f32[n,4,4,4] = pad(image.real) before=[0,1,0,0] after=[0,0,0,0] value=0.3
        output out = p",
    );
}

#[test]
fn batch_norm_between_pairs_runs_as_a_depthwise_layer() {
    check(
        "const gain: f32[3] = [2,-4,0]
        const one: f32[3] = [1]
        b = batch_norm(x, gain, one, one, one)  # norm
        r = relu(b)
        y = quantize(r) <1,0>",
        "const b.weight: i8[3,1,1,1] = [1,-1,0]
        const b.bias: f32[3] = [-1.0,5.0,1.0]
        b: i8[n,3,4,4] = int conv(image<0.5,3>, b.weight<[2.0,4.0,1.0],[0,0,0],axis=0>, b.bias) groups=3 then relu <1.0,0>  # norm
        output out = b",
    );
}

#[test]
fn raising_states_each_step() {
    let lowered = lower(&parse(&format!(
        "{IMAGE}\n c = conv(x, v)\n r = relu(c)\n y = quantize(r) <1,0>"
    )))
    .unwrap();
    assert_eq!(
        raise(&lowered).unwrap().to_string(),
        "input image: i8[n,3,4,4]\n\
        image.real: f32[n,3,4,4] = dequantize(image) <0.5,3>\n\
        const w: i8[3,3,1,1]\n\
        w.real: f32[3,3,1,1] = dequantize(w) <0.25,0>\n\
        c: f32[n,3,4,4] = conv(image.real, w.real)\n\
        c.clamped: f32[n,3,4,4] = relu(c)\n\
        c.codes: i8[n,3,4,4] = quantize(c.clamped) <1.0,0>\n\
        output out = c.codes\n"
    );
}
