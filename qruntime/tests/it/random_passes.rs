//! On the random graphs, every pass keeps the meaning, and a file changes nothing.

use std::io::Cursor;

use qgraph::{DType, Data, Graph, Op, Tensor, free_batch, lower, prune, raise, simplify};

use crate::generator::random_graph;
use crate::network::{Random, run, same_bits, session};
use crate::random_graphs::{alone, node_by_node};

const SEEDS: u64 = 200;

fn cases() -> impl Iterator<Item = (u64, Graph, [Tensor; 1])> {
    (0..SEEDS).map(|seed| {
        let (graph, sample) = random_graph(seed);
        let input = Random::new(seed).tensor(DType::F32, &[&[2], &sample[..]].concat());
        (seed, graph, [input])
    })
}

fn reference(graph: &Graph, input: &[Tensor]) -> Vec<Tensor> {
    run(&session(graph, "reference", 1), input)
}

fn assert_survives_a_file(graph: &Graph) {
    let mut file = Cursor::new(Vec::new());
    qformats::qmodel::write(graph, &mut file).unwrap();
    let (loaded, _) = qformats::read_model(file, &Default::default()).unwrap();
    assert!(loaded == *graph, "{graph}\nbecame\n{loaded}");
}

/// Whether results differ by no more than reordered float arithmetic explains, and `steps` codes.
fn close(want: &Tensor, got: &Tensor, steps: u8) -> bool {
    let floats = |(&a, &b): (&f32, &f32)| {
        a == b || (a - b).abs() <= 1e-4 * (1.0 + a.abs()) || (a.is_nan() && b.is_nan())
    };
    want.shape() == got.shape()
        && match (want.data(), got.data()) {
            (Data::F32(want), Data::F32(got)) => want.iter().zip(got).all(floats),
            (Data::I8(want), Data::I8(got)) => {
                want.iter().zip(got).all(|(a, &b)| a.abs_diff(b) <= steps)
            }
            (Data::U8(want), Data::U8(got)) => {
                want.iter().zip(got).all(|(a, &b)| a.abs_diff(b) <= steps)
            }
            (want, got) => want == got,
        }
}

#[test]
fn passes_that_compute_nothing_keep_every_bit() {
    let mut freed = 0;
    for (seed, graph, input) in cases() {
        let want = reference(&graph, &input);
        let fixed = graph
            .bind(&graph.bindings(&[input[0].shape()]).unwrap())
            .unwrap();
        let free = free_batch(&fixed).unwrap();
        for changed in [&prune(&graph).unwrap(), &fixed, &free] {
            assert!(same_bits(&reference(changed, &input), &want), "seed {seed}");
        }
        if free.fixed_batch().is_none() {
            let other =
                [Random::new(seed).tensor(DType::F32, &[&[3], &input[0].shape()[1..]].concat())];
            // The source's own batch may have been in a size or a position, which binding fixed.
            if graph.samples_are_independent() {
                assert!(
                    same_bits(&reference(&free, &other), &reference(&graph, &other)),
                    "seed {seed}"
                );
                freed += 1;
            }
        }
    }
    assert!(freed > SEEDS / 4, "only {freed} batches were freed");
}

/// An exact sum and its float form can fall on either side of a tie, and later layers would
/// enlarge that, so each operator is raised alone.
#[test]
fn a_raised_operator_is_within_one_code() {
    let mut raised = 0;
    for (seed, graph, [input]) in cases() {
        let values = node_by_node(&graph, &input);
        let graph = graph
            .bind(&graph.bindings(&[input.shape()]).unwrap())
            .unwrap();
        for node in graph
            .nodes()
            .iter()
            .filter(|node| matches!(node.op, Op::Integer(_)))
        {
            // A run-time scale of NaN gives the lowest code, where quantizing NaN gives the code 0.
            let operand = values[node.inputs[0].index()].as_slice::<f32>();
            if !operand.unwrap_or_default().iter().all(|x| x.is_finite()) {
                continue;
            }
            let float = raise(&alone(node, &values)).unwrap();
            let want = &values[node.output().index()];
            assert!(
                close(want, &reference(&float, &[])[0], 1),
                "seed {seed}\n{float}"
            );
            raised += 1;
        }
    }
    assert!(raised > SEEDS, "only {raised} operators were raised");
}

#[test]
fn simplifying_and_lowering_keep_the_meaning_and_files_keep_everything() {
    let mut rewritten = 0;
    for (seed, graph, input) in cases() {
        let raised = raise(&graph).unwrap();
        let [exact, float] = [&graph, &raised].map(|graph| reference(graph, &input));
        let (simplified, lowered) = (simplify(&raised).unwrap(), lower(&raised).unwrap());
        rewritten += u64::from(simplified != raised && lowered != simplified);
        for after in [&graph, &raised, &simplified, &lowered] {
            assert_survives_a_file(after);
            let got = reference(after, &input);
            let follows =
                |want: &[Tensor]| want.iter().zip(&got).all(|(want, got)| close(want, got, 0));
            assert!(
                follows(&exact) || follows(&float),
                "seed {seed}\n{raised}\nbecame\n{after}"
            );
            let planned = run(&session(after, qruntime::backends()[0], 1), &input);
            assert!(same_bits(&planned, &got), "seed {seed}\n{after}");
        }
    }
    assert!(
        rewritten > SEEDS / 4,
        "only {rewritten} graphs were changed by both"
    );
}
