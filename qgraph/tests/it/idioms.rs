//! What exporters spell out, and the masks and factors around attention.

use qgraph::{Graph, Op, free_batch, simplify};

use crate::{check, parse};

fn operators(graph: &Graph) -> Vec<&str> {
    graph.nodes().iter().map(|node| node.op.name()).collect()
}

/// Simplifies steps on `x`, separated by `;`, in which a number stands for a constant.
fn simplified(steps: &str) -> Graph {
    let mut text = String::from("input x: f32[n,3,4]\ninput z: f32[n,3,4]\n");
    let mut steps = steps.replace("; ", "\n");
    let numbers: Vec<String> = (steps.split(['(', ',', ')']).map(str::trim))
        .filter(|word| word.parse::<f32>().is_ok())
        .map(String::from)
        .collect();
    for (index, number) in numbers.iter().enumerate() {
        text += &format!("const k{index}: f32[] = [{number}]\n");
        steps = steps.replacen(&format!(" {number})"), &format!(" k{index})"), 1);
    }
    simplify(&parse(&(text + &steps))).unwrap()
}

#[test]
fn activations_are_found_in_any_order_of_their_factors() {
    let erf = "a = div(x, 1.4142135); e = erf(a); g = add(e, 1)";
    let ramp = "a = add(x, 3); g = relu6(a)";
    for (steps, name) in [
        ("g = sigmoid(x); y = mul(g, x)".into(), "silu"),
        (format!("{erf}; p = mul(x, g); y = mul(p, 0.5)"), "gelu"),
        (format!("{erf}; p = mul(x, 0.5); y = mul(p, g)"), "gelu"),
        (format!("{erf}; p = mul(g, 0.5); y = mul(x, p)"), "gelu"),
        (format!("{ramp}; y = div(g, 6)"), "hardsigmoid"),
        (format!("{ramp}; p = mul(x, g); y = div(p, 6)"), "hardswish"),
        (
            "a = mul(x, 0.16666667); b = add(a, 0.5); g = clamp(b) min=0 max=1; y = mul(x, g)"
                .into(),
            "hardswish",
        ),
        (
            "c = pow(x, 3); d = mul(c, 0.044715); s = add(x, d); a = mul(s, 0.7978846); \
             t = tanh(a); g = add(t, 1); h = mul(x, 0.5); y = mul(h, g)"
                .into(),
            "gelu_tanh",
        ),
    ] {
        assert_eq!(operators(&simplified(&steps)), [name], "{steps}");
    }
    let of_product = simplified("p = mul(x, z); g = sigmoid(p); y = mul(p, g)");
    assert_eq!(operators(&of_product), ["mul", "silu"]);
}

#[test]
fn what_only_resembles_an_activation_stays() {
    for steps in [
        "g = sigmoid(z); y = mul(x, g)",
        "a = mul(x, 1.702); g = sigmoid(a); y = mul(x, g)",
        "a = mul(x, 0.2); b = add(a, 0.5); y = clamp(b) min=0 max=1",
        "a = div(x, 1.41); e = erf(a); g = add(e, 1); p = mul(x, g); y = mul(p, 0.5)",
        "a = div(x, 1.4142135); e = erf(a); g = add(e, 1); y = mul(x, g)",
    ] {
        assert_eq!(
            simplified(steps).nodes().len(),
            steps.split(';').count(),
            "{steps}"
        );
    }
}

fn normalized(axis: usize, variance_axis: usize) -> String {
    format!(
        "m = mean(x) axes=[{axis}] keep_dims; d = sub(x, m); s = pow(d, 2); \
         v = mean(s) axes=[{variance_axis}] keep_dims; e = add(v, 0.25); r = sqrt(e); y = div(d, r)"
    )
}

#[test]
fn a_layer_norm_is_found_on_any_one_axis() {
    let affine = "const g: f32[4]; const b: f32[4] = [5,6,7,8]; p = mul(y, g); q = add(p, b)";
    let graph = simplified(&normalized(2, 2));
    assert_eq!(graph.nodes()[0].op, Op::LayerNorm { epsilon: 0.25 });
    check(
        simplify,
        &format!("input x: f32[n,4]; y = layer_norm(x); {affine}").replace("; ", "\n"),
        "const y.weight: f32[4] = [1.0,2.0,3.0,4.0]
        const y.bias: f32[4] = [5.0,6.0,7.0,8.0]
        y: f32[n,4] = layer_norm(x, y.weight, y.bias) epsilon=0.0
        output out = y",
    );
    assert_eq!(
        operators(&simplified(&normalized(1, 1))),
        ["permute", "layer_norm", "permute"]
    );
    assert!(!operators(&simplified(&normalized(1, 2))).contains(&"layer_norm"));
}

#[test]
fn both_guards_of_a_softmax_are_found() {
    for guard in [
        "g = not_equal(s, s)",
        "const no: bool[] = [0]; a = equal(x, -inf); b = equal(a, no); \
         c = reduce_max(b) axes=[2] keep_dims; g = equal(c, no)",
    ] {
        let steps = format!(
            "const zero: f32[] = [0]; s = softmax(x) axis=2; {guard}; y = where(g, zero, s)"
        );
        assert_eq!(operators(&simplified(&steps)), ["safe_softmax"]);
        let ones = steps.replace("f32[] = [0]", "f32[] = [1]");
        assert!(operators(&simplified(&ones)).contains(&"where"));
    }
}

#[test]
fn a_padding_mask_shrinks_to_its_keys_and_keeps_samples_apart() {
    let model = "input mask: bool[n,t]
        input scores: f32[n,2,t,t]
        const zero: i64[] = [0]
        const open: f32[] = [0]
        const shut: f32[] = [-inf]
        samples = range() count=n
        column = reshape(samples) shape=[n,1,1,1]
        places = range() count=t
        queries = reshape(places) shape=[1,1,t,1]
        keys = reshape(places) shape=[1,1,1,t]
        always = less_or_equal(zero, queries)
        picked = mask[column, keys]
        both = and(always, picked)
        square = expand(both) shape=[n,1,t,t]
        added = where(square, open, shut)
        y = add(scores, added)";
    let lookup = "flat = reshape(mask) shape=[n*t]
        length = range() start=t count=1
        row = mul(column, length)
        index = add(row, keys)
        picked = gather(flat, index)";
    let model = model.replace("picked = mask[column, keys]", lookup);
    let graph = simplify(&parse(&model)).unwrap();
    assert_eq!(operators(&graph), ["reshape", "where", "add"]);
    assert!(graph.samples_are_independent());

    // ONNX joins the two indices, and its importer parts and checks them.
    let joined = model.replace(
        "row = mul(column, length)",
        "tall = expand(column) shape=[n,1,1,t]
        wide = expand(keys) shape=[n,1,1,t]
        pair = concat(tall, wide) axis=2
        first = slice(pair) axis=2 end=1
        checked = gather(samples, first)
        row = mul(checked, length)",
    );
    assert_eq!(
        operators(&simplify(&parse(&joined)).unwrap()),
        operators(&graph)
    );

    let reversed = model.replace("range() count=t", "range() start=t-1 count=t step=-1");
    assert!(operators(&simplify(&parse(&reversed)).unwrap()).contains(&"gather"));
}

#[test]
fn attention_gets_its_heads_back_and_its_factors_go_into_a_weight() {
    check(
        simplify,
        "input x: f32[n,t,2]
        input k: f32[n,2,1,t]
        const w: f32[2,2]
        const half: f32[] = [0.5]
        l = linear(x, w)
        heads = reshape(l) shape=[n,t,2,1]
        q = permute(heads) axes=[0,2,1,3]
        qs = mul(q, half)
        ks = mul(k, half)
        a = reshape(qs) shape=[2*n,t,1]
        b = reshape(ks) shape=[2*n,1,t]
        p = matmul(a, b)
        y = reshape(p) shape=[n,2,t,t]",
        "const w: f32[2,2] = [0.25,0.5,0.75,1.0]
        const l.bias: f32[2] = [0.0,0.0]
        l: f32[n,t,2] = linear(x, w, l.bias)
        heads: f32[n,t,2,1] = reshape(l)
        q: f32[n,2,t,1] = permute(heads) axes=[0,2,1,3]
        p: f32[n,2,t,t] = matmul(q, k)
        output out = p",
    );
}

#[test]
fn a_layer_scale_follows_its_channels_through_a_permutation() {
    let model = |gamma| {
        format!(
            "input x: f32[n,2,2]
            const w: f32[2,2]
            const gamma: f32{gamma} = [10,100]
            l = linear(x, w)
            p = permute(l) axes=[0,2,1]
            y = mul(p, gamma)"
        )
    };
    let folded = simplify(&parse(&model("[2,1]"))).unwrap();
    assert!(folded.to_string().contains("[10.0,20.0,300.0,400.0]"));
    assert_eq!(operators(&folded), ["linear", "permute"]);
    let across = simplify(&parse(&model("[2]"))).unwrap();
    assert_eq!(operators(&across), ["linear", "permute", "mul"]);
}

#[test]
fn positions_and_masks_of_known_sizes_fold() {
    check(
        simplify,
        "const table: f32[3] = [5,6,7]
        const one: i64[] = [1]
        const other: f32[] = [9]
        back = range() start=-1 count=3 step=-1
        picked = gather(table, back)
        places = range() count=3
        late = less_or_equal(one, places)
        y = where(late, picked, other)",
        "const y: f32[3] = [9.0,6.0,5.0]\n output out = y",
    );
    let outside = "const t: f32[3]\n const i: i64[1] = [3]\n y = gather(t, i)";
    assert_eq!(operators(&simplify(&parse(outside)).unwrap()), ["gather"]);
}

#[test]
fn a_weight_that_is_repeated_for_each_sample_makes_a_linear_layer() {
    for weight in [
        "const w: f32[3,2]\n m = expand(w) shape=[n,3,2]",
        "const m: f32[1,3,2]",
    ] {
        let graph = parse(&format!(
            "input x: f32[n,5,3]\n {weight}\n y = matmul(x, m)"
        ));
        assert_eq!(operators(&simplify(&graph).unwrap()), ["linear"]);
    }
}

#[test]
fn a_mask_shares_the_batch_of_the_tokens_that_index_it() {
    let model = "input x: f32[n,2]\n input mask: f32[m,2]\n all = range() count=n\n own = gather(mask, all)\n y = add(x, own)";
    let graph = simplify(&free_batch(&parse(model)).unwrap()).unwrap();
    assert!(graph.samples_are_independent());
    let apart = parse("input x: f32[n,2]\n input keys: f32[m,2]\n y = linear(x, keys)");
    assert_eq!(free_batch(&apart).unwrap(), apart);
}

#[test]
fn folding_leaves_a_fixed_batch_to_be_freed() {
    let model = "input x: f32[2,3,4]\n const table: f32[2,4]\n const types: i64[1,3] = [0]
each = expand(types) shape=[2,3]\n e = gather(table, each)\n y = add(x, e)";
    assert!(simplify(&parse(model)).unwrap().samples_are_independent());
}

#[test]
fn token_types_that_are_all_alike_need_no_lookup() {
    let model = |types| {
        format!(
            "input places: i64[n,t]\n const types: i64[8] = {types}\n y = gather(types, places)"
        )
    };
    for (types, name) in [("[0]", "expand"), ("[0,1]", "gather")] {
        assert_eq!(operators(&simplify(&parse(&model(types))).unwrap()), [name]);
    }
}

#[test]
fn a_normalized_weight_is_a_constant() {
    check(
        simplify,
        "const v: f32[2,2] = [3,4,0,2]
        squares = mul(v, v)
        sums = sum(squares) axes=[1] keep_dims
        norm = sqrt(sums)
        w = div(v, norm)",
        "const w: f32[2,2] = [0.6,0.8,0.0,1.0]\n output out = w",
    );
}

#[test]
fn keys_are_transposed_in_one_step() {
    check(
        simplify,
        "input x: f32[n,t,2,3]
        heads = permute(x) axes=[0,2,1,3]
        flat = reshape(heads) shape=[2*n,t,3]
        turned = permute(flat) axes=[0,2,1]
        y = reshape(turned) shape=[n,2,3,t]",
        "turned: f32[n,2,3,t] = permute(x) axes=[0,2,3,1]\n output out = turned",
    );
}

#[test]
fn a_class_token_does_not_fix_a_batch_of_one() {
    let model = "input x: f32[1,3,2]\n const token: f32[1,1,2]\n y = concat(token, x) axis=1";
    let freed = free_batch(&parse(model)).unwrap();
    assert!(freed.fixed_batch().is_none() && freed.samples_are_independent());
}

#[test]
fn new_operators_keep_samples_apart_only_off_the_batch_axis() {
    let start =
        "input x: f32[n,3]\n input ids: i64[n,3]\n const table: f32[5,2]\n const pick: i64[2]";
    for (nodes, independent) in [
        ("y = gather(table, ids)", true),
        ("y = gather(x, pick) axis=1", true),
        ("y = gather(x, ids)", false),
        ("y = layer_norm(x)", true),
        ("y = cumsum(x) axis=1", true),
        ("y = cumsum(x) axis=0", false),
        ("y = argmax(x) axis=1", true),
        ("m = reduce_max(x) axes=[0]\n y = sub(x, m)", false),
        ("r = range() start=n count=3\n y = add(ids, r)", false),
        ("y = dynamic_quantize(x) <row,128>", true),
        ("y = dynamic_quantize(x) <tensor,onnx>", false),
        ("y = dynamic_quantize(x) <column,words>", false),
    ] {
        let graph = parse(&format!("{start}\n {nodes}"));
        assert_eq!(graph.samples_are_independent(), independent, "{nodes}");
    }
}
