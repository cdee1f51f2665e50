//! Each operator's examples, on every backend and through every format.

use std::io::Cursor;

use qgraph::{Graph, Op, Tensor};

use crate::network::{run, same_bits, session};

fn reference(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    run(&session(graph, "reference", 1), inputs)
}

#[test]
fn every_backend_gives_the_bits_of_the_definition() {
    for example in Op::examples() {
        let (graph, inputs) = example.graph().unwrap();
        let want = match example.op {
            Op::DynamicQuantize(_) => reference(&graph, &inputs),
            _ => graph.evaluate(&inputs).unwrap(),
        };
        for backend in qruntime::backends() {
            let got = run(&session(&graph, backend, 1), &inputs);
            assert!(
                same_bits(&got, &want),
                "{backend} gives {got:?}, not {want:?}, for\n{graph}"
            );
        }
    }
}

#[test]
fn files_keep_each_example() {
    for example in Op::examples() {
        let (graph, inputs) = example.graph().unwrap();
        let (mut own, mut onnx) = (Vec::new(), Vec::new());
        qformats::qmodel::write(&graph, &mut own).unwrap();
        let read = |file| {
            qformats::read_model(Cursor::new(file), &Default::default())
                .unwrap()
                .0
        };
        assert!(read(own) == graph, "{graph}");

        // In ONNX a tuple stands only around control flow.
        if matches!(example.op, Op::Tuple | Op::Item { .. }) {
            continue;
        }
        qformats::onnx::write(&graph, &mut onnx).unwrap();
        // It spells some operators by several, which round otherwise.
        let exported = read(onnx);
        let [want, got] = [&graph, &exported].map(|graph| reference(graph, &inputs).remove(0));
        let close = |(a, b): (f64, f64)| {
            a == b || (a - b).abs() <= 1e-5 * (1.0 + a.abs()) || (a.is_nan() && b.is_nan())
        };
        assert!(
            (want.dtype(), want.shape()) == (got.dtype(), got.shape())
                && want
                    .to_f64_vec()
                    .into_iter()
                    .zip(got.to_f64_vec())
                    .all(close),
            "{graph}\ngives {want:?}, but\n{exported}\ngives {got:?}"
        );
    }
}
