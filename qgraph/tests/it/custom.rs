//! What passes and edits do with users' operators.

use qgraph::{
    Attribute, Body, Custom, DType, Edit, FloatReason, Graph, Op, Pattern, Quantization, Tensor,
    Unary, free_batch, fuse, inline, inline_where, lower, raise, simplify,
};

use crate::parse;
use crate::patterns::{BLOCK, conv, conv_relu, rounded};

fn fused(graph: &Graph, pattern: &Pattern, name: &str) -> Graph {
    let (graph, matches) = fuse(graph, pattern, name).unwrap();
    assert!(!matches.found.is_empty());
    graph
}

fn custom<'a>(graph: &'a Graph, name: &str) -> &'a Custom {
    let mut all = graph.walk().filter_map(|(_, node)| node.op.as_custom());
    all.find(|custom| custom.name() == name).expect(name)
}

/// The operators and grids, without the names of values.
fn operators(graph: &Graph) -> Vec<Op> {
    let nodes = inline(graph).unwrap().nodes().to_vec();
    nodes.into_iter().map(|node| node.op).collect()
}

fn around(name: &str, operands: &[&str]) -> Pattern {
    Pattern::op(name, operands.iter().map(|name| Pattern::any(name)))
}

/// The first layer of the block as `inner`, within `outer`.
fn nested(graph: &Graph) -> Graph {
    let pattern = around("inner", &["x", "weight", "bias"]).capture("x_scale", "input_scale");
    fused(&fused(graph, &conv_relu(), "inner"), &pattern, "outer")
}

#[test]
fn lowering_and_raising_reach_into_bodies_and_keep_the_operators() {
    let (plain, annotated) = (lower(&parse(BLOCK)).unwrap(), nested(&parse(BLOCK)));
    assert_eq!(simplify(&annotated).unwrap(), annotated);
    let lowered = lower(&annotated).unwrap();
    assert_eq!(operators(&lowered), operators(&plain));
    assert_eq!(
        (lowered.integer_mac_share(), lowered.float_layers()),
        (1.0, vec![])
    );
    assert_eq!(lowered.multiply_adds(), plain.multiply_adds());

    let raised = raise(&lowered).unwrap();
    assert_eq!(custom(&raised, "inner").operands(), ["x", "weight", "bias"]);
    assert_eq!(raised.integer_mac_share(), 0.0);
    assert_eq!(operators(&lower(&raised).unwrap()), operators(&plain));
}

#[test]
fn a_float_layer_in_a_body_takes_in_the_conversions_around_it() {
    let pattern = Pattern::op("relu", [around("conv", &["x", "weight", "bias"])]);
    let lowered = lower(&fused(&parse(BLOCK), &pattern, "user")).unwrap();
    assert_eq!(
        operators(&lowered),
        operators(&lower(&parse(BLOCK)).unwrap())
    );
    assert_eq!(custom(&lowered, "user").operands(), ["x", "weight", "bias"]);
}

#[test]
fn a_layer_that_a_border_keeps_in_float_is_named() {
    let lowered = lower(&fused(&parse(BLOCK), &around("add", &["a", "b"]), "user")).unwrap();
    let [layer] = lowered.float_layers()[..] else {
        panic!("{lowered}");
    };
    assert_eq!(lowered.nodes()[layer.node].op.name(), "user");
    assert_eq!(layer.reason, FloatReason::UserOperator);
}

#[test]
fn a_weight_that_lowering_recomputes_is_still_stored_once() {
    let text = "input x: f32[n,2]\n a = round(x) <0.5,0>\n const w: i8[2,3]\n r = dequantize(w) <0.25,0>\n \
                p = matmul(a, r)\n y = round(p) <1.0,0>";
    let product = Pattern::op("matmul", ["x", "weight"].map(crate::patterns::real));
    let lowered = lower(&fused(&parse(text), &rounded(product), "user")).unwrap();
    let inlined = inline(&lowered).unwrap();
    let constants = inlined.values().iter().flat_map(|value| &value.constant);
    assert_eq!(Vec::from_iter(constants.map(Tensor::shape)), [[3, 2]]);
    assert_eq!(custom(&lowered, "user").operands(), ["x", "weight"]);
}

#[test]
fn a_batch_is_freed_and_bound_within_bodies() {
    let graph = parse("input x: f32[2,3,4]\n r = reshape(x) shape=[2,12]\n y = relu(r)");
    let freed = free_batch(&fused(&graph, &around("reshape", &["x"]), "flatten")).unwrap();
    assert_eq!(inline(&freed).unwrap(), free_batch(&graph).unwrap());
    let bindings = [("batch".into(), 2)].into();
    assert_eq!(inline(&freed.bind(&bindings).unwrap()).unwrap(), graph);

    let mixing = fused(
        &parse("input x: f32[2,3]\n y = softmax(x) axis=0"),
        &around("softmax", &["x"]),
        "mix",
    );
    assert_eq!(free_batch(&mixing).unwrap().fixed_batch(), Some(2));
}

#[test]
fn an_opaque_operator_survives_the_passes_until_it_is_defined() {
    let mut graph = parse("input x: f32[2,3]\n const c: f32[3]\n output first = x");
    let [x, c] = ["x", "c"].map(|name| graph.find(name).unwrap());
    let opaque = Custom::opaque("user", ["x", "c"], DType::F32, graph.value(x).shape.clone());
    let y = graph.add_node("y", "", opaque.into(), &[x, c]).unwrap();
    graph.add_output("y", y).unwrap();
    for pass in [simplify, lower, raise, free_batch, inline] {
        assert_eq!(pass(&graph).unwrap(), graph);
    }
    let define = |name, text| graph.define(name, &mut |_, _| Body::new(parse(text)));
    let sum = "input a: f32[n,d]\n input b: f32[d]\n y = add(a, b)";
    assert_eq!(operators(&define("user", sum).unwrap())[0].name(), "add");
    let refusal = |name, text| define(name, text).unwrap_err().to_string();
    assert!(refusal("other", sum).contains(r#"those that do are ["user"]"#));
    assert!(refusal("user", "input a: f32[1]\n y = relu(a)").contains("its body takes"));
    assert!(
        refusal("user", "input a: f32[1]\n input b: f32[1]\n y = relu(b)").contains("gives f32[3]")
    );
}

#[test]
fn one_operator_can_be_inlined_within_another() {
    let graph = inline_where(&nested(&parse(BLOCK)), &|custom| custom.name() == "inner").unwrap();
    let names = graph
        .walk()
        .filter_map(|(_, node)| node.op.as_custom().map(Custom::name));
    assert_eq!(Vec::from_iter(names), ["outer"]);
}

#[test]
fn bodies_nest_only_so_deep() {
    let mut graph = fused(
        &parse("input x: f32[2]\n y = relu(x)"),
        &around("relu", &["x"]),
        "user",
    );
    for _ in 1..Body::MAX_DEPTH {
        graph = fused(&graph, &around("user", &["x"]), "user");
    }
    assert_eq!(operators(&lower(&graph).unwrap()).len(), 1);
    let refusal = fuse(&graph, &around("user", &["x"]), "user").unwrap_err();
    assert!(refusal.to_string().contains("nest more than 16 deep"));
}

#[test]
fn a_grid_changes_in_every_node_body_and_attribute_that_states_it() {
    let plain = lower(&parse(BLOCK)).unwrap();
    let grid = Quantization::per_tensor(DType::I8, 0.75, -3);
    let edit = Edit::new()
        .grid("a.q", grid.clone())
        .grid("conv", grid.clone());
    let edited = nested(&plain).edit(&edit).unwrap();
    let expected = BLOCK
        .replace("<0.5,1>", "<0.75,-3>")
        .replace("<0.125,-128>", "<0.75,-3>");
    assert_eq!(
        operators(&edited),
        operators(&lower(&parse(&expected)).unwrap())
    );
    assert_eq!(edited.grid(edited.find("conv").unwrap()), Some(&grid));
    for (operator, attribute) in [
        ("inner", "x_scale"),
        ("inner", "scale"),
        ("outer", "input_scale"),
    ] {
        assert_eq!(
            custom(&edited, operator).attributes()[attribute],
            Attribute::Float(0.75)
        );
    }
}

#[test]
fn a_weight_is_read_and_written_in_real_values() {
    let graph = nested(&lower(&parse(BLOCK)).unwrap());
    let weight = |values: [f32; 4]| Tensor::new([2, 2, 1, 1], values.to_vec()).unwrap();
    let read = |graph: &Graph| graph.weight(graph.find("w").unwrap()).unwrap();
    assert_eq!(read(&graph), weight([0.25, 0.5, 0.75, 1.0]));

    let edited = graph
        .edit(&Edit::new().weight("w", weight([-1.0, 0.3, 0.0, 31.0])))
        .unwrap();
    assert_eq!(read(&edited), weight([-1.0, 0.25, 0.0, 31.0]));
    let inner = custom(&edited, "inner").body().unwrap();
    assert_eq!(
        inner.graph().weight(inner.operands()[1]),
        Some(read(&edited))
    );

    let large = Edit::new().weight("w", weight([100.0; 4]));
    assert!(
        graph
            .edit(&large)
            .unwrap_err()
            .to_string()
            .contains("beyond its grid")
    );
    let wider = large.grid(
        "w",
        Quantization::per_channel(DType::I8, 0, vec![1.0, 2.0], vec![0, 0]),
    );
    assert_eq!(read(&graph.edit(&wider).unwrap()), weight([100.0; 4]));
}

#[test]
fn operators_and_their_inputs_change_outside_and_inside_bodies() {
    let graph =
        parse("input x: f32[2]\n a = relu(x)\n b = sigmoid(a)\n const c: f32[2]\n y = add(b, c)");
    let graph = fused(&graph, &around("sigmoid", &["x"]), "user");
    let edit = Edit::new()
        .inside("b", Edit::new().op("b", Op::Unary(Unary::Tanh)))
        .attribute("b", "tile", [4, 4])
        .inputs("b", ["c"])
        .inputs("y", ["b", "x"]);
    assert_eq!(
        graph.edit(&edit).unwrap().to_string(),
        "input x: f32[2]\nconst c: f32[2] = [1.0,2.0]\nb: f32[2] = user user(x=c) tile=[4,4]\n    \
         b: f32[2] = tanh(x)\n    output result = b\ny: f32[2] = add(b, x)\noutput out = y\n"
    );
}

#[test]
fn an_edit_that_breaks_the_graph_is_refused_with_its_cause() {
    let graph = fused(&lower(&parse(BLOCK)).unwrap(), &conv_relu(), "user");
    let graph = fused(&graph, &rounded(conv()), "other");
    let grid = |scale| Quantization::per_tensor(DType::I8, scale, 0);
    let floats = Tensor::new([2, 2, 1, 1], vec![0f32; 4]).unwrap();
    let three = Tensor::new([3], vec![0f32; 3]).unwrap();
    for (edit, cause) in [
        (Edit::new().constant("w", floats.clone()), "it takes i8"),
        (Edit::new().constant("b", three), "does not fit the weight"),
        (Edit::new().grid("conv", grid(0.0)), "not a positive"),
        (Edit::new().grid("b", grid(1.0)), "is not quantized"),
        (
            Edit::new().constant("conv", floats.clone()),
            "is not a constant",
        ),
        (
            Edit::new().constant("first", floats.clone()),
            r#"its nodes give ["conv"]"#,
        ),
        (
            Edit::new().inputs("a.q", ["conv"]),
            "does not come before it",
        ),
        (
            Edit::new().attribute("conv", "x_scale", 1.0),
            "change that grid",
        ),
        (
            Edit::new().attribute("sum", "tile", 1),
            "is not a user's operator",
        ),
        (
            Edit::new().inside("conv", Edit::new().constant("weight", floats)),
            "is an operand",
        ),
    ] {
        let message = graph.edit(&edit).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn attributes_keep_their_types_in_json() {
    let numbers = [
        Attribute::Int(1),
        Attribute::Float(1.0),
        f64::NEG_INFINITY.into(),
    ];
    let value = Attribute::from([
        numbers.into(),
        Attribute::None,
        true.into(),
        "inf".into(),
        Attribute::List(vec![]),
    ]);
    let text = serde_json::to_string(&value).unwrap();
    assert_eq!(text, r#"[[1,1.0,{"float":"-inf"}],null,true,"inf",[]]"#);
    assert_eq!(serde_json::from_str::<Attribute>(&text).unwrap(), value);
}

#[test]
fn names_stay_text_in_dot() {
    let graph = parse("input x: f32[2]\n y = relu(x)  # a\"];&lt;\\N");
    let dot = fused(&graph, &around("relu", &["x"]), "<b>").to_dot();
    let label = r#"[label="\"<b>\"\n= relu\n\"a\\\"];&amp;lt;\\\\N\"\ny: f32[2]", peripheries=2];"#;
    assert!(dot.contains(label) && dot.contains("v0 -> v1;"), "{dot}");
}
