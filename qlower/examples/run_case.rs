//! Runs one case of `tools/checks/coverage`: `run_case MODEL CASE RESULTS [--quantize] [--export]`.
//!
//! It reads `input_N.npy` from the folder CASE, and writes `output_N.npy` into RESULTS. `--quantize` then calibrates on
//! `calibration_N.npy` and writes `integer_mac_share.txt`, and `--export` writes `exported.onnx`. A refusal is printed,
//! with the exit status 1.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use qlower::data::Dataset;
use qlower::qformats::{self, ArrayFile, Limits, array};
use qlower::{Model, QuantizeOptions, SessionOptions, State, Tensor};

fn arrays(case: &Path, kind: &str) -> qformats::Result<Vec<Tensor>> {
    (0..)
        .map(|index| case.join(format!("{kind}_{index}.npy")))
        .take_while(|path| path.exists())
        .map(|path| ArrayFile::open(path, &Limits::default())?.read(0))
        .collect()
}

fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    let [model, case, results, flags @ ..] = arguments else {
        return Err("give a model, the folder of its case, and a folder for the results".into());
    };
    let (case, results) = (Path::new(case), Path::new(results));
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    let mut model = Model::load(model)?;
    if model.state() == State::Annotated {
        model = model.lower()?;
    }
    // Cases run side by side.
    let one_thread = SessionOptions::default().with_threads(1);
    let inputs = arrays(case, "input")?;
    let outputs = model.session(&one_thread)?.run(&inputs)?;
    for (index, output) in outputs.iter().enumerate() {
        array::save_npy(results.join(format!("output_{index}.npy")), output)?;
    }
    if has("--export") {
        model.export(results.join("exported.onnx"))?;
    }
    if has("--quantize") {
        let mut options = QuantizeOptions::default();
        (options.search, options.session) = (false, one_thread);
        let data = Dataset::from_tensors(arrays(case, "calibration")?, model.graph())?;
        let quantized = Model::from_bytes(&model.quantize(&data, &options)?.to_bytes()?)?;
        quantized.session(&options.session)?.run(&inputs)?;
        let share = quantized.summary().integer_mac_share;
        std::fs::write(results.join("integer_mac_share.txt"), share.to_string())?;
    }
    Ok(())
}

fn main() -> ExitCode {
    match run(&Vec::from_iter(std::env::args().skip(1))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(refusal) => {
            eprintln!("{refusal}");
            ExitCode::FAILURE
        }
    }
}
