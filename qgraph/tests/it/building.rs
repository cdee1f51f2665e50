use qgraph::{Clamp, DType, Dim, Graph, Integer, Op, Quantization, Tensor};

use crate::parse::{parse, try_parse};

fn shape(text: &str) -> String {
    let graph = parse(&text.replace("; ", "\n"));
    format!("{:?}", graph.value(graph.outputs()[0].value).shape)
}

#[test]
fn shapes_follow_the_operators() {
    for (text, expected) in [
        (
            "input x: f32[n,4,9,9]; const w: f32[6,2,3,3]; y = conv(x, w) groups=2 stride=[2,2] pad=[0,1] pad_after=[1,2]",
            "[n, 6, 4, 5]",
        ),
        (
            "input x: f32[1,2,t]; const w: f32[3,2,3]; y = conv(x, w) stride=[1] dilation=[4]",
            "[1, 3, t-8]",
        ),
        (
            "input x: f32[n,t,4]; const w: f32[5,4]; y = linear(x, w)",
            "[n, t, 5]",
        ),
        (
            "input a: f32[n,1,3,4]; input b: f32[2,4,t]; y = matmul(a, b)",
            "[n, 2, 3, t]",
        ),
        (
            "input a: f32[n,1,3]; input b: f32[2,1]; y = add(a, b)",
            "[n, 2, 3]",
        ),
        (
            "input x: f32[1,1,5]; y = avg_pool(x) kernel=[2] stride=[2] ceil_mode",
            "[1, 1, 3]",
        ),
        // A fourth window would start in the padding.
        (
            "input x: f32[1,1,5]; y = max_pool(x) kernel=[2] stride=[2] pad=[1] ceil_mode",
            "[1, 1, 3]",
        ),
        ("input x: f32[n,3,h,w]; y = mean(x) axes=[2,3]", "[n, 3]"),
        (
            "input a: f32[n,t]; input b: f32[n,2]; y = concat(a, b, a) axis=1",
            "[n, 2*t+2]",
        ),
        (
            "input x: f32[n,10]; y = slice(x) axis=1 start=1 end=8 step=3",
            "[n, 3]",
        ),
        (
            "input x: f32[n,10]; y = slice(x) axis=1 start=4 end=4",
            "[n, 0]",
        ),
        (
            "input x: f32[n,3]; y = pad(x) before=[0,1] after=[0,2]",
            "[n, 6]",
        ),
    ] {
        assert_eq!(shape(text), expected, "{text}");
    }
}

#[test]
fn an_operator_that_does_not_fit_is_refused_by_name() {
    let start = "input x: f32[2,4,3,3]\n input k: i64[2]\n const w: f32[6,3,1,1]\n const big: f32[1,4,5,5]\n";
    for (node, reason) in [
        ("conv(x, w)", "does not fit the weight"),
        ("conv(x, w) groups=0", "groups = 0"),
        ("conv(x, big)", "smaller than a window of 5"),
        ("conv(x, big) stride=[0,1]", "the stride [0, 1]"),
        ("conv(x)", "1 inputs instead of 2"),
        ("conv(x, big, k)", "the bias [2]"),
        (
            "max_pool(x) kernel=[2,2] pad=[2,2]",
            "leaves a window of 2 empty",
        ),
        ("add(x, w)", "do not broadcast"),
        ("relu(k)", "an input is i64"),
        ("clamp(x) min=NaN", "not a range"),
        ("reshape(x) shape=[7]", "cannot be reshaped"),
        ("reshape(x) shape=[-8,-9]", "negative"),
        ("expand(k) shape=[4294967296,4294967296,2]", "too large"),
        ("permute(x) axes=[0,1,1,2]", "not an order"),
        ("slice(x) axis=1 end=5", "outside axis 1"),
        ("slice(x) axis=1 end=2 step=0", "divided by 0"),
        ("softmax(x) axis=4", "no axis 4"),
        ("mean(x) axes=[2,2]", "rising order"),
        ("quantize(x) <0,0>", "the scale 0.0"),
        ("quantize(x) <1,128>", "the zero point 128"),
        ("quantize(x) <1,0,0..255>", "not a range of i8"),
        ("quantize(x) <[1,2],[0,0],axis=1>", "4 of each"),
    ] {
        let message = try_parse(&format!("{start}y = {node}  # body.1"))
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("\"body.1\"") && message.contains(reason),
            "{node}: {message}"
        );
    }
}

#[test]
fn an_integer_layer_that_could_overflow_cannot_be_built() {
    let mut graph = parse("input x: u8[1,70000]\n const w: i8[1,70000] = [127]");
    let before = graph.clone();
    let grid = |dtype| Some(Quantization::per_tensor(dtype, 1.0, 0));
    let layer = Integer {
        dynamic: None,
        op: Op::Linear,
        inputs: vec![grid(DType::U8), grid(DType::I8)],
        activation: None,
        clamp: None,
        output: None,
    };
    let inputs: Vec<_> = graph.value_ids().collect();
    let refusal = graph.add_node("y", "", layer.into(), &inputs).unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("70000 products could overflow"),
        "{refusal}"
    );
    assert_eq!(graph, before);
}

#[test]
fn binding_gives_sizes_and_keeps_ids() {
    let graph = parse(
        "input x: f32[n,1,h]\n input mask: f32[n,2*k+1]\n y = max_pool(x) kernel=[3] stride=[2]",
    );
    let bind = |shapes: &[&[usize]]| graph.bind(&graph.bindings(shapes)?);
    let bound = bind(&[&[3, 1, 9], &[3, 5]]).unwrap();
    assert_eq!(
        bound.value(graph.find("y").unwrap()).sizes(),
        Some(vec![3, 1, 4])
    );

    let refusal = |shapes| bind(shapes).unwrap_err().to_string();
    assert_eq!(
        refusal(&[&[3, 1, 9], &[2, 5]]),
        "input \"mask\": its shape is [2, 5], but the model takes [n, 2*k+1], which here is [3, 5]"
    );
    assert!(refusal(&[&[3, 1, 9], &[3, 4]]).contains("\"mask\""));
    assert!(refusal(&[&[3, 1, 2], &[3, 5]]).contains("smaller than a window"));
    assert!(refusal(&[&[3, 1, 9]]).contains("but 1 were given"));
}

#[test]
fn names_are_unique_and_print_as_text() {
    let mut graph = Graph::new();
    graph.add_constant("x", Tensor::scalar(1.0f32));
    let x = graph.add_input("x", DType::F32, Dim::shape(&[2])).unwrap();
    let y = graph
        .add_node("x", "a\n\u{1b}[2J", Op::Identity, &[x])
        .unwrap();
    graph.add_output("y", y).unwrap();
    assert!(graph.add_input("x", DType::F32, []).is_err());
    assert!(graph.add_output("y", x).is_err());
    assert_eq!(
        graph.to_string(),
        "const x_1: f32[] = [1.0]\ninput x: f32[2]\nx_2: f32[2] = identity(x)  # \"a\\n\\u{1b}[2J\"\noutput y = x_2\n"
    );
}

#[test]
fn a_tensor_must_fill_its_shape() {
    assert!(Tensor::new([2, 2], vec![1.0f32; 3]).is_err());
    assert!(Tensor::new([usize::MAX, 2, 0], Vec::<u8>::new()).is_err());
    assert!(Tensor::from_le_bytes(DType::I32, [1], &[0; 5]).is_err());
    let tensor = Tensor::from_le_bytes(DType::I32, [1], &[1, 1, 0, 0]).unwrap();
    assert_eq!(tensor.as_slice::<i32>(), Some(&[257][..]));
}

#[test]
fn infinities_survive_json() {
    for op in [
        Op::Clamp(Clamp::RELU),
        Op::Pad {
            before: vec![1],
            after: vec![0],
            value: f32::NEG_INFINITY,
        },
    ] {
        assert_eq!(
            serde_json::from_str::<Op>(&serde_json::to_string(&op).unwrap()).unwrap(),
            op
        );
    }
}

#[test]
fn long_names_are_cut_or_refused_and_metadata_survives_binding() {
    let (mut graph, long) = (Graph::new(), "é".repeat(20_000));
    assert!(graph.add_input(&long, DType::F32, []).is_err());
    assert!(
        graph
            .add_input("x", DType::F32, [Dim::symbol(&long)])
            .is_err()
    );
    let x = graph.add_input("x", DType::F32, []).unwrap();
    for _ in 0..2 {
        let y = graph.add_node(&long, &long, Op::Identity, &[x]).unwrap();
        assert!(
            graph.value(y).name.len() <= 1024 && graph.producer(y).unwrap().module.len() <= 1024
        );
    }
    graph
        .metadata_mut()
        .insert("author".into(), "someone".into());
    assert_eq!(graph.bind(&Default::default()).unwrap(), graph);
}
