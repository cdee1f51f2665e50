//! Runs and exports the cases that `tools/checks/onnx_node_tests.py` writes, each a folder with
//! `model.onnx` and `input_N.npy`. It adds `output_N.npy` and `exported.onnx`, or `refusal.txt`.

use std::error::Error;
use std::path::Path;

use qlower::qformats::{ArrayFile, Limits, array};
use qlower::{Model, SessionOptions, State};

fn run(case: &Path) -> Result<(), Box<dyn Error>> {
    let mut model = Model::load(case.join("model.onnx"))?;
    if model.state() == State::Annotated {
        model = model.lower()?;
    }
    let inputs = (0..model.inputs().len()).map(|index| {
        ArrayFile::open(case.join(format!("input_{index}.npy")), &Limits::default())?.read(0)
    });
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let outputs = model.session(&SessionOptions::default())?.run(&inputs)?;
    for (index, output) in outputs.iter().enumerate() {
        array::save_npy(case.join(format!("output_{index}.npy")), output)?;
    }
    model.export(case.join("exported.onnx"))?;
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os()
        .nth(1)
        .ok_or("give the folder of the cases")?;
    for entry in std::fs::read_dir(folder)? {
        let case = entry?.path();
        // A panic leaves neither outputs nor a refusal, which the script counts as wrong.
        if let Ok(Err(refusal)) = std::panic::catch_unwind(|| run(&case)) {
            std::fs::write(case.join("refusal.txt"), refusal.to_string())?;
        }
    }
    Ok(())
}
