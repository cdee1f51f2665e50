//! Finding and replacing patterns.

use qgraph::{
    Attribute, Body, DeclineReason, Graph, Pattern, Replacement, Tensor, fuse, inline, lower,
};

use crate::parse;

/// Two layers that share the dequantized input, and their sum.
pub const BLOCK: &str = "
    input x: f32[n,2,4,4]
    a = round(x) <0.5,1>
    const w: i8[2,2,1,1]
    w.real = dequantize(w) <0.25,0>
    const b: f32[2]
    conv = conv(a, w.real, b)  # first
    relu = relu(conv)
    c = round(relu) <0.125,-128>
    const v: i8[2,2,1,1] = [4,3,2,1]
    v.real = dequantize(v) <0.25,0>
    other = conv(a, v.real) stride=[1,1]  # second
    d = round(other) <2.0,0>
    sum = add(c, d)  # block
    y = round(sum) <4.0,0>";

pub fn real(name: &str) -> Pattern {
    Pattern::op("dequantize", [Pattern::any(name)])
}

pub fn conv() -> Pattern {
    let x = real("x").capture("scale", "x_scale");
    Pattern::op("conv", [x, real("weight"), Pattern::optional("bias")])
}

pub fn rounded(pattern: Pattern) -> Pattern {
    Pattern::op("quantize", [pattern]).capture("scale", "scale")
}

pub fn conv_relu() -> Pattern {
    rounded(Pattern::op("relu", [conv()]))
}

fn modules(pattern: &Pattern, graph: &Graph) -> Vec<String> {
    let matches = pattern.find(graph);
    assert_eq!(matches.declined, []);
    matches
        .found
        .into_iter()
        .map(|found| found.module)
        .collect()
}

fn declined(pattern: &Pattern, text: &str) -> Vec<String> {
    let declined = pattern.find(&parse(text)).declined;
    declined.iter().map(|one| one.reason.to_string()).collect()
}

#[test]
fn a_fused_operator_holds_what_was_matched_and_what_was_captured() {
    let (fused, _) = fuse(&lower(&parse(BLOCK)).unwrap(), &conv_relu(), "acme::conv").unwrap();
    let text = fused.to_string();
    let expected = "\
conv: i8[n,2,4,4] = user acme::conv(x=a.q, weight=w, bias=b) scale=0.125 x_scale=0.5  # first
    conv: i8[n,2,4,4] = int conv(x<0.5,1>, weight<0.25,0>, bias) then relu <0.125,-128>  # first
    output result = conv
";
    assert!(text.contains(expected), "{text}");
}

#[test]
fn one_pattern_serves_before_and_after_lowering() {
    let annotated = parse(BLOCK);
    let add = rounded(Pattern::op("add", [real("a"), real("b")]));
    for graph in [lower(&annotated).unwrap(), annotated] {
        assert_eq!(modules(&conv_relu(), &graph), ["first"]);
        assert_eq!(modules(&rounded(conv()), &graph), ["second"]);
        assert_eq!(modules(&add, &graph), ["block"]);
        assert_eq!(
            modules(&rounded(conv().with("stride", [1, 1])), &graph).len(),
            1
        );
        assert_eq!(
            modules(&rounded(conv().with("stride", [2, 2])), &graph).len(),
            0
        );
    }
}

#[test]
fn half_of_an_integer_operator_is_no_match() {
    let lowered = lower(&parse(BLOCK)).unwrap();
    let found = |name| {
        Pattern::op(name, [Pattern::any("x")])
            .find(&lowered)
            .found
            .len()
    };
    assert_eq!(["quantize", "relu", "dequantize"].map(found), [1, 0, 1]);

    let regrid = lower(&parse(
        "input x: f32[2]\n a = round(x) <0.5,0>\n b = round(a) <0.3,0>",
    ))
    .unwrap();
    assert_eq!(rounded(Pattern::any("x")).find(&regrid).found.len(), 1);
    assert_eq!(real("x").find(&regrid).found.len(), 1);
    assert_eq!(rounded(real("x")).find(&regrid).found.len(), 1);
}

#[test]
fn fusing_and_inlining_gives_the_lowered_graph_back() {
    let lowered = lower(&parse(BLOCK)).unwrap();
    let (fused, _) = fuse(&lowered, &conv_relu(), "first").unwrap();
    let (fused, _) = fuse(&fused, &rounded(conv()), "second").unwrap();
    assert_ne!(fused, lowered);
    assert_eq!(inline(&fused).unwrap(), lowered);
}

#[test]
fn an_inner_value_that_is_used_outside_declines_the_match() {
    let pattern = Pattern::op("relu", [Pattern::op("sigmoid", [Pattern::any("x")])]);
    let start = "input x: f32[2]\n s = sigmoid(x)\n r = relu(s)\n";
    assert_eq!(
        declined(&pattern, &format!("{start} y = add(r, s)")),
        [r#"its inner value "s" is used outside it, by "y""#]
    );
    assert_eq!(
        declined(&pattern, &format!("{start} output a = r\n output b = s")),
        [r#"its inner value "s" is used outside it, as an output"#]
    );
    let own_operand = Pattern::op(
        "add",
        [
            Pattern::op("sigmoid", [Pattern::any("x")]),
            Pattern::any("y"),
        ],
    );
    assert_eq!(
        declined(
            &own_operand,
            "input x: f32[2]\n s = sigmoid(x)\n y = add(s, s)"
        )
        .len(),
        1
    );
}

#[test]
fn a_shared_dequantize_keeps_the_codes_behind_it_outside() {
    let pattern = Pattern::op(
        "relu",
        [Pattern::op("dequantize", [rounded(Pattern::any("x"))])],
    );
    let text = "input x: f32[2]\n a = round(x) <0.5,0>\n r = relu(a)\n y = add(r, a)";
    assert_eq!(
        declined(&pattern, text),
        [r#"its inner value "a.q" is used outside it, by "a""#]
    );
}

#[test]
fn of_two_matches_that_overlap_the_earlier_is_found() {
    let tanh = |x| Pattern::op("tanh", [x]);
    let graph = parse("input x: f32[2]\n a = tanh(x)\n b = tanh(a)\n c = tanh(b)\n d = tanh(c)");
    let matches = tanh(tanh(Pattern::any("x"))).find(&graph);
    let results = matches
        .found
        .iter()
        .map(|found| &graph.value(found.result).name);
    assert_eq!(Vec::from_iter(results), ["b", "d"]);
    assert_eq!(
        matches.declined[0].reason,
        DeclineReason::Overlaps { value: "b".into() }
    );
}

#[test]
fn a_misspelt_attribute_is_named() {
    let reasons = declined(&rounded(conv().capture("strides", "s")), BLOCK);
    assert!(
        reasons[0].starts_with(r#"conv has no attribute "strides", but ["dilation""#),
        "{reasons:?}"
    );
}

#[test]
fn names_that_repeat_must_stand_for_one_thing() {
    let twice = Pattern::op("add", [Pattern::any("x"), Pattern::any("x")]);
    let graph = parse("input x: f32[2]\n a = add(x, x)  # same\n b = add(a, x)  # mixed");
    assert_eq!(modules(&twice, &graph), ["same"]);

    let same_scale = rounded(Pattern::op("relu", [real("x").capture("scale", "scale")]));
    let text = "input x: f32[2]\n a = round(x) <0.5,0>\n r = relu(a)  # kept\n b = round(r) <0.5,0>\n \
                s = relu(b)  # changed\n c = round(s) <0.25,0>";
    assert_eq!(modules(&same_scale, &parse(text)), ["kept"]);
}

#[test]
fn a_graph_is_a_pattern_whatever_its_shapes() {
    let example = parse(
        "input codes: i8[1,7,1,1]\n input unread: f32[]\n a = dequantize(codes) <1.0,0>\n \
         flat = reshape(a) shape=[1,7]\n const two: f32[] = [2]\n y = mul(flat, two)",
    );
    let text = |factor| {
        format!(
            "input x: f32[n,3,2]\n a = round(x) <0.5,0>\n r = reshape(a) shape=[n,6]\n \
             const c: f32[1] = [{factor}]\n y = mul(r, c)"
        )
    };
    let fixed = Pattern::from_graph(&example).unwrap();
    assert_eq!(fixed.operands(), ["codes"]);
    assert_eq!(fixed.find(&parse(&text(2))).found, []);

    let free = fixed.capture_at("a", "scale", "s").unwrap();
    assert_eq!(
        free.find(&parse(&text(2))).found[0].attributes["s"],
        Attribute::Float(0.5)
    );
    assert_eq!(free.find(&parse(&text(3))).found, []);
    let any_factor = free.with_operands(["two", "codes"]).unwrap();
    let graph = parse(&text(3));
    assert_eq!(
        any_factor.find(&graph).found[0].operand("two"),
        graph.find("c")
    );
    assert!(any_factor.with_operands(["codes"]).is_err());
}

#[test]
fn a_subgraph_takes_the_sizes_of_each_match() {
    let graph = parse("input x: f32[n,3]\n const c: f32[] = [2]\n y = mul(x, c)  # double");
    let pattern = Pattern::op(
        "mul",
        [Pattern::any("x"), Pattern::equal(Tensor::scalar(2f32))],
    );
    let replace = |text| {
        let body = Body::new(parse(text)).unwrap();
        graph.replace(&pattern, &mut |_| Ok(Replacement::Subgraph(body.clone())))
    };
    let sum = "input x: f32[a,b]\n t = reshape(x) shape=[a*b]\n s = add(t, t)\n r = reshape(s) shape=[a,b]";
    assert_eq!(
        replace(sum).unwrap().0.to_string(),
        "input x: f32[n,3]\n\
         y.t: f32[3*n] = reshape(x)  # double\n\
         y.s: f32[3*n] = add(y.t, y.t)  # double\n\
         y: f32[n,3] = reshape(y.s)  # double\n\
         output out = y\n"
    );
    let refusal = |text| replace(text).unwrap_err().to_string();
    assert!(
        refusal("input x: f32[a,b]\n s = sum(x) axes=[1]").contains("its replacement gives f32[n]")
    );
    assert!(refusal("input z: f32[a,b]\n s = relu(z)").contains(r#"takes "z""#));
}

#[test]
fn a_replacement_in_a_lowered_graph_is_lowered() {
    let lowered = lower(&parse(BLOCK)).unwrap();
    let pattern = rounded(Pattern::op("add", [real("a"), real("b")]));
    let body = Body::new(parse(
        "input a: i8[1]\n input b: i8[1]\n p = dequantize(a) <0.125,-128>\n q = dequantize(b) <2.0,0>\n \
         r = sub(p, q)\n y = quantize(r) <4.0,0>",
    ));
    let replaced = lowered.replace(&pattern, &mut |_| body.clone().map(Replacement::Subgraph));
    let text = replaced.unwrap().0.to_string();
    assert!(
        text.contains("= int sub(conv<0.125,-128>, other<2.0,0>) <4.0,0>"),
        "{text}"
    );
}

/// Each of these matches shares one dequantize with all the others.
#[test]
fn a_long_graph_with_a_much_read_value_is_fused_in_linear_time() {
    const COUNT: usize = 10_000;
    let mut text = String::from("input x: f32[2]\n s0 = round(x) <0.5,0>\n");
    text.extend((1..=COUNT).map(|i| format!("s{i} = add(s{}, s0)\n", i - 1)));
    let pattern = Pattern::op("add", [Pattern::any("sum"), real("x")]);
    let (fused, matches) = fuse(&parse(&text), &pattern, "step").unwrap();
    assert_eq!(
        (matches.found.len(), fused.nodes().len()),
        (COUNT, COUNT + 2)
    );
}

#[test]
fn a_pattern_can_ask_what_only_the_shapes_show() {
    let graph = parse(
        "input x: f32[n,4,3,2]
         turned = permute(x) axes=[0,1,3,2]
         flat = reshape(turned) shape=[n,24]
         other = reshape(x) shape=[n,6,4]
         y = softmax(flat) axis=1",
    );
    let op = |name| Pattern::op(name, [Pattern::any("x")]);
    let results = |pattern: Pattern| {
        let found = pattern.find(&graph).found;
        Vec::from_iter(found.iter().map(|one| &*graph.value(one.result).name))
    };
    assert_eq!(results(op("softmax").with("axis", -1)), ["y"]);
    assert_eq!(results(op("permute").with("swaps", [-1, 2])), ["turned"]);
    let flatten = op("reshape").with("start_dim", 1).with("end_dim", -1);
    assert_eq!(results(flatten), ["flat"]);
    assert_eq!(results(op("reshape").with("flattens", false)), ["other"]);
    assert_eq!(results(op("reshape").with("shape", [-1, 6, 4])), ["other"]);
    assert!(results(op("softmax").with("axis", -2)).is_empty());
    assert!(results(op("softmax").with("rank", 4)).is_empty());
    assert_eq!(results(op("softmax").of_user(false)), ["y"]);
    assert!(results(op("softmax").of_user(true)).is_empty());
    let alike = op("permute")
        .capture("axes", "both")
        .capture("swaps", "both");
    assert!(results(alike).is_empty());
}
