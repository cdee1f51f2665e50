//! Archives that PyTorch wrote, from the file to the results, against PyTorch's own.
//! `tools/fixtures/make_archives.py` makes them.

use std::path::{Path, PathBuf};

use qformats::{ArrayFile, Limits};
use qlower::{Model, SessionOptions, State, Tensor};

use crate::support::snr;

const FLOAT_DECIBELS: f64 = 80.0;
/// A sum that lands on the other side of a tie moves a code by one.
const QUANTIZED_DECIBELS: f64 = 28.0;

pub struct Case {
    name: String,
    pub model: Model,
    pub inputs: Vec<Tensor>,
    expected: Vec<Tensor>,
}

/// The arrays with these names, which must be all that the file holds.
pub fn arrays(path: &Path, ports: &[qlower::Port]) -> Vec<Tensor> {
    let mut file = ArrayFile::open(path, &Limits::default()).unwrap();
    assert_eq!(file.arrays().len(), ports.len(), "{path:?}");
    let read = |port: &qlower::Port| {
        let index = file
            .arrays()
            .iter()
            .position(|array| array.name.as_ref() == Some(&port.name));
        file.read(index.unwrap_or_else(|| panic!("{path:?} has no {}", port.name)))
            .unwrap()
    };
    ports.iter().map(read).collect()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/pt2")
}

fn cases(quantized: bool) -> Vec<Case> {
    let entries = std::fs::read_dir(root()).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = names.filter(|name| name.contains("pt2e") == quantized);
    let cases: Vec<Case> = names.map(|name| Case::load(&name)).collect();
    assert!(cases.len() >= 7);
    cases
}

impl Case {
    pub fn load(name: &str) -> Self {
        let folder = root().join(name);
        let model = Model::load(folder.join("model.pt2")).unwrap();
        Self {
            name: name.into(),
            inputs: arrays(&folder.join("input.npz"), &model.inputs()),
            expected: arrays(&folder.join("expected.npz"), &model.outputs()),
            model,
        }
    }

    /// How `model` falls short of PyTorch. Every backend must give the same bits.
    fn faults(&self, model: &Model, least: f64) -> Vec<String> {
        let run = |backend| {
            model
                .session(&SessionOptions::default().with_backend(backend))?
                .run(&self.inputs)
        };
        let results = match run("reference") {
            Ok(results) => results,
            Err(error) => return vec![format!("{}: {error}", self.name)],
        };
        let mut faults = Vec::new();
        for ((port, actual), expected) in model.outputs().iter().zip(&results).zip(&self.expected) {
            let found = snr(expected, actual);
            if found < least || found.is_nan() {
                faults.push(format!(
                    "{}: {} agrees to {found:.1} dB",
                    self.name, port.name
                ));
            }
        }
        for backend in qruntime::backends() {
            if !run(backend)
                .unwrap()
                .iter()
                .map(Tensor::bytes)
                .eq(results.iter().map(Tensor::bytes))
            {
                faults.push(format!(
                    "{}: {backend} differs from the reference",
                    self.name
                ));
            }
        }
        faults
    }
}

#[test]
fn float_archives_agree_with_pytorch() {
    let faults: Vec<_> = cases(false)
        .iter()
        .flat_map(|case| case.faults(&case.model, FLOAT_DECIBELS))
        .collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn pt2e_archives_agree_with_pytorch_before_and_after_lowering() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lowered.qmodel");
    let mut faults = Vec::new();
    for case in cases(true) {
        case.model.lower().unwrap().save(&path).unwrap();
        let lowered = Model::load(&path).unwrap();
        assert_eq!(
            (lowered.state(), lowered.summary().integer_mac_share),
            (State::Integer, 1.0),
            "{}",
            case.name
        );
        faults.extend(case.faults(&case.model, QUANTIZED_DECIBELS));
        faults.extend(case.faults(&lowered, QUANTIZED_DECIBELS));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn transposed_and_dynamic_layers_lower_with_their_own_scales() {
    let mut cases = cases(false);
    cases.retain(|case| ["quantize-transposed", "quantize-dynamic"].contains(&case.name.as_str()));
    assert_eq!(cases.len(), 2);
    for case in cases {
        let lowered = case.model.lower().unwrap();
        assert_eq!(lowered.summary().integer_mac_share, 1.0, "{}", case.name);
        assert_eq!(case.faults(&lowered, FLOAT_DECIBELS), [""; 0]);
    }
}

#[test]
fn both_spellings_of_an_encoder_keep_their_linear_layers_and_their_samples_apart() {
    for case in cases(false)
        .iter()
        .filter(|case| case.name.starts_with("encoder"))
    {
        let graph = case.model.graph();
        let count = |name| {
            graph
                .nodes()
                .iter()
                .filter(|node| node.op.name() == name)
                .count()
        };
        assert_eq!(
            ["linear", "matmul", "safe_softmax"].map(count),
            [8, 4, 2],
            "{}",
            case.name
        );
        assert!(graph.samples_are_independent());
    }
}
