//! Nodes as the calls of torch operators. The package's tests take them through torch itself.

use qformats::Limits;
use qformats::torch_call::Description;
use qgraph::{Graph, Node, Tensor};

use crate::support::*;

/// A node's description as text, and the constants among the operands of its call.
fn call(graph: &Graph, node: &Node) -> (String, Vec<Tensor>) {
    let (description, within) = Description::of(graph, node);
    let operands = node.inputs.iter().map(|&id| graph.value(id)).chain(within);
    let constants = operands.filter_map(|value| value.constant.clone());
    (
        serde_json::to_string(&description).unwrap(),
        constants.collect(),
    )
}

fn alone(text: &str, constants: Vec<Tensor>, limits: &Limits) -> qformats::Result<Graph> {
    Description::parse(text, limits)?.graph(constants, limits)
}

#[test]
fn every_operator_of_the_format_is_rebuilt_from_its_description() {
    let mut bodies = 0;
    for folder in std::fs::read_dir(testdata("qmodel")).unwrap() {
        let bytes = std::fs::read(folder.unwrap().path().join("model.qmodel")).unwrap();
        let graph = model(&bytes).unwrap();
        for node in graph.nodes() {
            let (text, constants) = call(&graph, node);
            let rebuilt = alone(&text, constants, &Limits::default()).unwrap();
            let twin = &rebuilt.nodes()[0];
            // As text, since one pads with NaN.
            assert_eq!(format!("{:?}", twin.op), format!("{:?}", node.op));
            assert_eq!(twin.module, node.module);
            assert_eq!(
                rebuilt.value(twin.output()).shape,
                graph.value(node.output()).shape
            );
            bodies += usize::from(node.op.body().is_some());
        }
    }
    assert!(bodies > 0);
}

#[test]
fn a_description_is_held_to_its_operands_its_version_and_the_limits() {
    let graph = model(&file("qmodel/user-operators/model.qmodel")).unwrap();
    let with_bodies = graph.nodes().iter().filter(|node| node.op.body().is_some());
    let mut calls = with_bodies.map(|node| call(&graph, node));
    let (text, constants) = calls.find(|(_, constants)| !constants.is_empty()).unwrap();
    let mut limits = Limits::default();
    assert_refused(alone(&text, Vec::new(), &limits), &["to_torch"]);
    let [older, newer] =
        [1, 3].map(|version| text.replace("\"version\":2", &format!("\"version\":{version}")));
    assert!(older != text && alone(&older, constants.clone(), &limits).is_ok());
    assert_refused(alone(&newer, constants.clone(), &limits), &["upgrade"]);
    limits.nodes = 1;
    assert_refused(alone(&text, constants, &limits), &["nodes"]);
}
