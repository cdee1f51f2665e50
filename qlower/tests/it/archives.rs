//! Archives that PyTorch wrote, from the file to the results, against PyTorch's own.
//! `tools/make_test_archives.py` makes them.

use std::path::Path;

use qformats::{ArrayFile, Limits};
use qlower::{Model, SessionOptions, State, Tensor};

const FLOAT_DECIBELS: f64 = 80.0;
/// A sum that lands on the other side of a tie moves a code by one.
const QUANTIZED_DECIBELS: f64 = 28.0;

struct Case {
    name: String,
    model: Model,
    inputs: Vec<Tensor>,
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

fn cases(quantized: bool) -> Vec<Case> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/pt2");
    let mut cases = Vec::new();
    for entry in std::fs::read_dir(root).unwrap().map(Result::unwrap) {
        let (name, folder) = (entry.file_name().into_string().unwrap(), entry.path());
        if name.contains("pt2e") == quantized {
            let model = Model::load(folder.join("model.pt2")).unwrap();
            let inputs = arrays(&folder.join("input.npz"), &model.inputs());
            let expected = arrays(&folder.join("expected.npz"), &model.outputs());
            cases.push(Case {
                name,
                model,
                inputs,
                expected,
            });
        }
    }
    assert!(cases.len() >= 7);
    cases
}

/// Signal to noise; integers are right or wrong.
pub fn decibels(actual: &Tensor, expected: &Tensor) -> f64 {
    match (actual.as_slice::<f32>(), expected.as_slice::<f32>()) {
        _ if actual == expected => f64::INFINITY,
        (Some(ours), Some(theirs)) if actual.shape() == expected.shape() => {
            let signal: f64 = theirs.iter().map(|&value| f64::from(value).powi(2)).sum();
            let noise: f64 = ours
                .iter()
                .zip(theirs)
                .map(|(&a, &b)| f64::from(a - b).powi(2))
                .sum();
            10.0 * (signal / noise).log10()
        }
        _ => f64::NEG_INFINITY,
    }
}

impl Case {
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
            let found = decibels(actual, expected);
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
