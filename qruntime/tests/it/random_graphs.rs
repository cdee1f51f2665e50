//! Layouts, arena reuse, fusion, slicing and threads must not change a bit.

use std::collections::BTreeSet;

use qgraph::{DType, Graph, Node, Op, Tensor};
use qruntime::{Input, Options, Session};

use crate::generator::random_graph;
use crate::network::{Random, run, same_bits, session};

/// A graph of one node, whose operands are constants.
pub fn alone(node: &Node, values: &[Tensor]) -> Graph {
    let mut alone = Graph::new();
    let operands: Vec<_> = node
        .inputs
        .iter()
        .map(|id| alone.add_constant("c", values[id.index()].clone()))
        .collect();
    let result = alone.add_node("y", "", node.op.clone(), &operands).unwrap();
    alone.add_output("y", result).unwrap();
    alone
}

/// Every value, from one session for each node: nothing is shared, and all operands are row-major.
pub fn node_by_node(graph: &Graph, input: &Tensor) -> Vec<Tensor> {
    let graph = graph
        .bind(&graph.bindings(&[input.shape()]).unwrap())
        .unwrap();
    let mut values: Vec<Tensor> = Vec::new();
    for id in graph.value_ids() {
        let Some(node) = graph.producer(id) else {
            values.push(graph.constant(id).unwrap_or(input).clone());
            continue;
        };
        let alone = alone(node, &values);
        values.extend(run(&session(&alone, "reference", 1), &[]));
    }
    values
}

fn input_for(seed: u64, sample: &[usize]) -> Tensor {
    let batch = [1, 2, 3, 1, 0, 2, 35][seed as usize % 7];
    let input = Random::new(seed).tensor(DType::F32, &[&[batch], sample].concat());
    let mut values = input.as_slice::<f32>().unwrap().to_vec();
    if seed.is_multiple_of(5) {
        let specials = [f32::NAN, -0.0, f32::INFINITY, 1e-42, f32::NEG_INFINITY];
        values
            .iter_mut()
            .step_by(11)
            .zip(specials)
            .for_each(|(value, special)| *value = special);
    }
    Tensor::new(input.shape(), values).unwrap()
}

fn canonical(tensor: &Tensor) -> Tensor {
    let mut graph = Graph::new();
    let id = graph.add_constant("c", tensor.clone());
    graph.add_output("y", id).unwrap();
    run(&session(&graph, "reference", 1), &[]).remove(0)
}

/// The scope, the rule and the weights' type of a layer that is scaled at run time.
fn run_time_form(op: &Op) -> Option<String> {
    let Op::Integer(layer) = op else {
        return None;
    };
    let (dynamic, weight) = (layer.dynamic?, layer.inputs[1].as_ref()?);
    let rule = format!("{:?}", dynamic.rule);
    let rule = rule.split([' ', '(']).next()?;
    Some(format!("{:?} {rule} {}", dynamic.scope, weight.dtype))
}

#[test]
fn every_backend_and_thread_count_gives_the_bits_of_the_single_nodes() {
    let (mut operators, mut forms) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..500 {
        let (graph, sample) = random_graph(seed);
        let input = [input_for(seed, &sample)];
        let values = node_by_node(&graph, &input[0]);
        let want: Vec<_> = graph
            .outputs()
            .iter()
            .map(|output| canonical(&values[output.value.index()]))
            .collect();
        for backend in qruntime::backends() {
            for threads in 1..=if backend == "reference" { 1 } else { 3 } {
                let got = run(&session(&graph, backend, threads), &input);
                assert!(
                    same_bits(&got, &want),
                    "seed {seed} on {backend} with {threads} threads"
                );
            }
        }
        operators.extend(graph.nodes().iter().map(|node| node.op.name().to_owned()));
        forms.extend(
            graph
                .nodes()
                .iter()
                .filter_map(|node| run_time_form(&node.op)),
        );
    }
    for form in [
        "Pixel MinMax i8",
        "Sample MinMax i8",
        "Row MinMax i8",
        "Pixel Int16 i8",
        "Pixel Int16 i32",
        "Sample Int16 u8",
        "Sample Int16 i32",
        "Row Int16 i32",
        "Channel Int16 i8",
        "Channel Int16 i32",
    ] {
        assert!(forms.contains(form), "{form} is not among {forms:?}");
    }
    assert!(operators.len() >= 70, "only {operators:?} were tried");
}

#[test]
fn watched_values_survive_fusion() {
    for seed in 500..600 {
        let (graph, sample) = random_graph(seed);
        let mut random = Random::new(seed);
        let input = random.tensor(DType::F32, &[&[1], &sample[..]].concat());
        let values = node_by_node(&graph, &input);
        let watched: Vec<_> = graph.value_ids().filter(|_| random.chance(30)).collect();
        let session = Session::observing(&graph, &Options::default(), &watched).unwrap();
        let mut seen = Vec::new();
        let mut observe = |observation: qruntime::Observation<'_>| {
            let want = &values[observation.value.index()..][..1];
            assert!(
                same_bits(&[observation.to_tensor().unwrap()], want),
                "seed {seed}: {observation:?}"
            );
            seen.push(observation.value);
        };
        session
            .run_observed(&[Input::from(&input)], &mut observe)
            .unwrap();
        seen.sort();
        assert_eq!(seen, watched);
    }
}
