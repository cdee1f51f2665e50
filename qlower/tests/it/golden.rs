//! Files of every format give the bits that were recorded when they were written.
//!
//! A failure here means that users' files have changed their results. Mend the code: the files in
//! `testdata/qmodel` are never written again.

use std::path::Path;

use qlower::qformats::{ArrayFile, Limits, load_model};
use qlower::qruntime::{self, Input};
use qlower::{Model, Port, SessionOptions, Tensor};

fn arrays(path: &Path, ports: Vec<Port>) -> Vec<Tensor> {
    let mut file = ArrayFile::open(path, &Limits::default()).unwrap();
    assert_eq!(file.arrays().len(), ports.len(), "{path:?}");
    let read = |port: Port| {
        let mut names = file.arrays().iter().map(|array| array.name.as_ref());
        let index = names.position(|name| name == Some(&port.name));
        file.read(index.unwrap()).unwrap()
    };
    ports.into_iter().map(read).collect()
}

#[test]
fn every_golden_file_gives_its_recorded_bits_on_every_backend() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/qmodel");
    let cases = Vec::from_iter(
        std::fs::read_dir(folder)
            .unwrap()
            .map(|case| case.unwrap().path()),
    );
    assert!(cases.len() >= 20, "a golden file is never removed");
    for case in cases {
        let path = case.join("model.qmodel");
        let model = Model::load(&path).unwrap();
        let (as_stored, _) = load_model(&path, &Limits::default()).unwrap();
        let inputs = arrays(&case.join("input.npz"), model.inputs());
        let inputs = Vec::from_iter(inputs.iter().map(Input::from));
        let expected = arrays(&case.join("expected.npz"), model.outputs());
        for backend in qruntime::backends() {
            for graph in [model.graph(), &as_stored] {
                let options = SessionOptions::default().with_backend(backend);
                let results = qruntime::Session::with_state(graph, &options)
                    .unwrap()
                    .run(&inputs)
                    .unwrap();
                for ((got, want), output) in results.iter().zip(&expected).zip(graph.outputs()) {
                    assert!(
                        (got.dtype(), got.shape(), got.bytes())
                            == (want.dtype(), want.shape(), want.bytes()),
                        "{case:?} on {backend}: {} is {got:?}, not {want:?}",
                        output.name
                    );
                }
            }
        }
    }
}
