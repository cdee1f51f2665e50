//! Users' operators that have a body: fused, saved, edited and exported.

use std::path::{Path, PathBuf};

use qformats::{ArrayFile, ErrorKind, Limits};
use qgraph::{Op, Replacement};
use qlower::{Edit, Error, Model, Pattern, QuantizeOptions, SessionOptions, State, Tensor};

use crate::archives::arrays;
use crate::support::*;
#[cfg(feature = "onnx")]
use crate::user_kernels::blend_body;

pub fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../testdata")
        .join(name)
}

pub fn npy(name: &str) -> Tensor {
    let mut file = ArrayFile::open(testdata(name), &Limits::default()).unwrap();
    file.read(0).unwrap()
}

pub fn reloaded(model: &Model) -> Model {
    let loaded = Model::from_bytes(&file(model)).unwrap();
    assert_eq!(file(&loaded), file(model));
    loaded
}

pub fn outputs(model: &Model, options: &SessionOptions, inputs: &[Tensor]) -> Vec<Tensor> {
    model.session(options).unwrap().run(inputs).unwrap()
}

fn names(model: &Model) -> Vec<String> {
    let operators = model.summary().user_operators.into_iter();
    operators.map(|operator| operator.name).collect()
}

/// Dequantize, operator, quantize, as people write them for PT2E.
fn groups() -> Vec<(&'static str, Pattern)> {
    let real = |name| {
        Pattern::op("dequantize", [Pattern::any(name)]).capture("scale", &format!("{name}_scale"))
    };
    let codes = |real| {
        Pattern::op("quantize", [real])
            .capture("scale", "scale")
            .capture("zero_point", "zero_point")
    };
    let layer = |name| Pattern::op(name, [real("x"), real("weight"), Pattern::optional("bias")]);
    let alone = |name| codes(Pattern::op(name, [real("x")]));
    let add = || Pattern::op("add", [real("x"), real("y")]);
    let relu = |x| Pattern::op("relu", [x]);
    vec![
        ("my::conv_relu", codes(relu(layer("conv")))),
        ("my::conv", codes(layer("conv"))),
        ("my::max_pool", alone("max_pool")),
        ("my::add", codes(relu(add()))),
        ("my::add", codes(add())),
        ("my::avg_pool", alone("adaptive_avg_pool")),
        ("my::flatten", alone("reshape")),
        ("my::linear", codes(relu(layer("linear")))),
        ("my::linear", codes(layer("linear"))),
        ("my::quantize", codes(Pattern::any("x"))),
        ("my::dequantize", real("x")),
    ]
}

/// The PT2E test network has a ReLU6 and a concatenation beyond what a ResNet has.
pub fn fuse_all(model: &Model) -> Model {
    let real = |x| Pattern::op("dequantize", [x]);
    let x = || Pattern::any("x");
    let codes = |x| Pattern::op("quantize", [x]);
    let conv = Pattern::op(
        "conv",
        [
            real(x()),
            real(Pattern::any("weight")),
            Pattern::any("bias"),
        ],
    );
    let clamped = |x| codes(Pattern::op("relu6", [x]));
    let others = [
        ("my::conv_relu", clamped(real(codes(conv.clone())))),
        ("my::conv_relu", clamped(conv)),
        (
            "my::cat",
            codes(Pattern::op("concat", [real(x()), Pattern::any("y")])),
        ),
    ];
    (others.into_iter().chain(groups())).fold(model.clone(), |model, (name, pattern)| {
        model.fuse(&pattern, name).unwrap().0
    })
}

pub fn pt2e() -> (Model, Vec<Tensor>) {
    let model = Model::load(testdata("pt2/pt2e-per-channel/model.pt2")).unwrap();
    let inputs = arrays(&testdata("pt2/pt2e-per-channel/input.npz"), &model.inputs());
    (model, inputs)
}

fn steps(model: &Model, inputs: &[Tensor]) -> Vec<(String, String)> {
    let session = model
        .session(&SessionOptions::default().with_threads(1))
        .unwrap();
    let inputs = Vec::from_iter(inputs.iter().map(Into::into));
    let steps = session
        .runtime()
        .profile(&inputs, 1)
        .unwrap()
        .steps
        .into_iter();
    steps.map(|step| (step.operator, step.kernel)).collect()
}

#[test]
fn a_model_that_is_all_users_operators_keeps_its_bits_steps_and_weights() {
    let ((annotated, inputs), options) = (pt2e(), SessionOptions::default());
    let plain = annotated.lower().unwrap();
    let before = reloaded(&fuse_all(&annotated));
    assert_eq!(before.state(), State::Annotated);
    assert_eq!(
        outputs(&before, &options, &inputs),
        outputs(&annotated, &options, &inputs)
    );

    for fused in [before.lower().unwrap(), fuse_all(&plain)] {
        let fused = reloaded(&fused);
        let summary = fused.summary();
        assert!(
            summary
                .layers
                .iter()
                .all(|layer| layer.op.starts_with("my::")),
            "{}",
            fused.graph()
        );
        assert_eq!(names(&fused).len(), 10);
        assert_eq!(
            (summary.state, summary.integer_mac_share),
            (State::Integer, 1.0)
        );
        assert_eq!(
            (summary.weight_bytes, summary.macs),
            (plain.summary().weight_bytes, plain.summary().macs)
        );
        assert_eq!(summary.float_layers, []);

        let pool = Pattern::op("my::avg_pool", [Pattern::any("x")]);
        let (again, matches) = fused
            .fuse(&Pattern::op("my::flatten", [pool]), "my::head")
            .unwrap();
        assert_eq!(matches.found.len(), 1);
        for model in [reloaded(&again), again.inline(None).unwrap()] {
            assert_eq!(
                outputs(&model, &options, &inputs),
                outputs(&plain, &options, &inputs)
            );
            assert_eq!(steps(&model, &inputs), steps(&plain, &inputs));
        }
    }
}

#[test]
fn a_body_in_qdq_form_runs_on_integer_kernels_in_a_lowered_model() {
    let (annotated, inputs) = pt2e();
    let (name, pattern) = groups().remove(0);
    let found = pattern.find(annotated.graph()).found.remove(0);
    let operator = found.operator(annotated.graph(), name).unwrap();
    let plain = annotated.lower().unwrap();
    let (edited, _) = plain
        .replace(&pattern, |_| Ok(Replacement::Operator(operator.clone())))
        .unwrap();
    assert_eq!(
        (names(&edited), edited.summary().integer_mac_share),
        (vec![name.into()], 1.0)
    );
    let options = SessionOptions::default();
    assert_eq!(
        outputs(&edited, &options, &inputs),
        outputs(&plain, &options, &inputs)
    );
}

#[test]
fn an_edited_weight_reaches_the_layer_in_its_body() {
    let (annotated, inputs) = pt2e();
    let plain = annotated.lower().unwrap();
    let id = plain.graph().find("_frozen_param6").unwrap();
    let weight = plain.graph().weight(id).unwrap();
    let negated = Vec::from_iter(floats(&weight).iter().map(|value| -value));
    let edit = Edit::new().weight("_frozen_param6", tensor(weight.shape(), &negated));
    let results = |model: &Model| outputs(model, &SessionOptions::default(), &inputs);
    let edited = results(&reloaded(&fuse_all(&plain).edit(&edit).unwrap()));
    assert_eq!(edited, results(&plain.edit(&edit).unwrap()));
    assert_ne!(edited, results(&plain));
}

#[test]
fn compare_sees_the_layers_within_users_operators() {
    let (float, x) = (resnet(None), images(1, 8));
    let plain = quantize(&float, &x);
    let data = qlower::data::Dataset::from_tensors(vec![x], float.graph()).unwrap();
    let mut options = qlower::CompareOptions::default();
    options.timing = Default::default();
    let fused = plain.fuse(&groups()[0].1, "my::conv_relu").unwrap().0;
    assert_eq!(names(&fused), ["my::conv_relu"]);
    let [plain, fused] =
        [plain, fused].map(|model| float.compare(&model, &data, &options).unwrap());
    assert_eq!(fused.layers, plain.layers);
}

#[test]
fn the_nodes_in_bodies_count_towards_the_limits() {
    let fused = fuse_all(&pt2e().0.lower().unwrap());
    let mut limits = Limits::default();
    limits.nodes = fused.graph().walk().count() - 1;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fused.qmodel");
    fused.save(&path).unwrap();
    let refusal = Model::load_with_limits(&path, &limits).unwrap_err();
    assert!(matches!(refusal, Error::File(error) if error.kind() == ErrorKind::Limit));
}

#[cfg(feature = "onnx")]
fn through_onnx(model: &Model) -> Model {
    let mut bytes = Vec::new();
    qformats::onnx::write(model.graph(), &mut bytes).unwrap();
    Model::from_bytes(&bytes).unwrap()
}

#[cfg(feature = "onnx")]
#[test]
fn users_operators_come_back_from_onnx() {
    let ((annotated, inputs), options) = (pt2e(), SessionOptions::default());
    let plain = annotated.lower().unwrap();
    let pool = Pattern::op("my::avg_pool", [Pattern::any("x")]).capture("scale", "scale");
    let (fused, _) = fuse_all(&plain)
        .fuse(&Pattern::op("my::flatten", [pool]), "head")
        .unwrap();
    let back = through_onnx(&fused).lower().unwrap();
    let signatures = |model: &Model| {
        let operators = model
            .graph()
            .walk()
            .filter_map(|(_, node)| node.op.as_custom());
        Vec::from_iter(operators.map(|op| {
            (
                op.name().to_owned(),
                op.operands().to_vec(),
                op.attributes().len(),
            )
        }))
    };
    assert_eq!(signatures(&back), signatures(&fused));
    assert_eq!(back.summary().integer_mac_share, 1.0);
    let expected = outputs(&through_onnx(&plain).lower().unwrap(), &options, &inputs);
    assert_eq!(outputs(&back, &options, &inputs), expected);

    let opaque = Model::load(testdata("custom/model.pt2")).unwrap();
    let operator = |model: &Model| model.graph().nodes()[1].op.clone();
    assert_eq!(operator(&through_onnx(&opaque)), operator(&opaque));
    let defined = opaque.define("demo::blend", blend_body).unwrap();
    let x = npy("custom/input.npy");
    assert_eq!(run(&through_onnx(&defined), &x), run(&defined, &x));
}

/// Each node as a user's operator of its own.
fn every_node_fused(model: &Model) -> Model {
    let mut graph = model.graph().clone();
    while let Some(node) = graph
        .nodes()
        .iter()
        .find(|node| node.op.as_custom().is_none())
    {
        let operands = (0..node.inputs.len()).map(|i| Pattern::any(&format!("x{i}")));
        let mut pattern = Pattern::op(node.op.name(), operands);
        if matches!(&node.op, Op::Integer(integer) if integer.clamp.is_some()) {
            pattern = Pattern::op("clamp", [pattern]);
        }
        let (fused, matches) =
            qgraph::fuse(&graph, &pattern, &format!("my::{}", node.op.name())).unwrap();
        assert!(!matches.found.is_empty(), "{node:?}");
        graph = fused;
    }
    Model::from_graph(graph).unwrap()
}

#[test]
fn any_operator_can_be_a_body_at_symbolic_sizes() {
    let options = SessionOptions::default();
    let bytes =
        |tensors: Vec<Tensor>| Vec::from_iter(tensors.iter().map(|tensor| tensor.bytes().to_vec()));
    for name in [
        "encoder",
        "masks",
        "resampling",
        "sizes-core",
        "quantize-dynamic",
    ] {
        let source = Model::load(testdata(&format!("pt2/{name}/model.pt2"))).unwrap();
        let inputs = arrays(
            &testdata(&format!("pt2/{name}/input.npz")),
            &source.inputs(),
        );
        let lowered = source
            .lower()
            .or_else(|_| source.quantize_dynamic(&QuantizeOptions::default()));
        for model in [lowered.unwrap(), source] {
            let fused = reloaded(&every_node_fused(&model));
            let results = |model: &Model| bytes(outputs(model, &options, &inputs));
            assert!(results(&fused) == results(&model), "{name}");
            assert_eq!(
                fused.summary().integer_mac_share,
                model.summary().integer_mac_share
            );
            #[cfg(feature = "onnx")]
            {
                let back = through_onnx(&fused);
                assert_eq!(names(&back), names(&fused), "{name}");
                if fused.state() == State::Float {
                    let [back, source] =
                        [&back, &model].map(|model| outputs(model, &options, &inputs));
                    for (back, source) in back.iter().zip(&source) {
                        assert!(back == source || snr(source, back) > 80.0, "{name}");
                    }
                }
            }
        }
    }
}
