//! Fuses a quantized model into operators of one's own, saves it, and carries on in a new process.
//!
//! `cargo run --release -p qlower --example custom_op` quantizes the bundled model first. After `--`,
//! a model that PT2E has quantized and a `.npy` of its inputs take that one's place.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use qlower::data::{self, Dataset};
use qlower::{
    DType, KernelCall, KernelError, Model, Pattern, QuantizeOptions, SessionOptions, Tensor,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let (model, data) = match &arguments[..] {
        [] => (bundled()?, demo("test.npz")),
        [model, data] => (Model::load(model)?.lower()?, data.clone()),
        [flag, folder, data] if flag == Path::new("--resume") => return resume(folder, data),
        _ => return Err("give no arguments, or a quantized model and its data".into()),
    };
    let folder = tempfile::tempdir()?;
    begin(&model, folder.path())?;
    println!("\nIn a new process:");
    let mut command = Command::new(std::env::current_exe()?);
    let status = command
        .arg("--resume")
        .arg(folder.path())
        .arg(data)
        .status()?;
    Ok(status
        .success()
        .then_some(())
        .ok_or("the second process failed")?)
}

/// On a lowered model a pattern need not spell out the conversions around an operator.
fn patterns() -> Vec<(&'static str, Pattern)> {
    let x = || Pattern::any("x");
    let layer = |name| {
        Pattern::op(
            name,
            [x(), Pattern::constant("weight"), Pattern::optional("bias")],
        )
    };
    let conv = || layer("conv").capture("stride", "stride");
    let add = || Pattern::op("add", [x(), Pattern::any("y")]);
    let quantize = Pattern::op("quantize", [x()])
        .capture("scale", "scale")
        .capture("zero_point", "zero_point");
    vec![
        (
            "acme::conv_relu",
            Pattern::op("clamp", [conv()]).capture("max", "ceiling"),
        ),
        ("acme::conv", conv()),
        ("acme::max_pool", Pattern::op("max_pool", [x()])),
        ("acme::add_relu", Pattern::op("relu", [add()])),
        ("acme::add", add()),
        ("acme::avg_pool", Pattern::op("adaptive_avg_pool", [x()])),
        ("acme::flatten", Pattern::op("reshape", [x()])),
        ("acme::linear", layer("linear")),
        ("acme::quantize", quantize),
        ("acme::dequantize", Pattern::op("dequantize", [x()])),
    ]
}

fn begin(plain: &Model, folder: &Path) -> Result<()> {
    let mut model = plain.clone();
    for (name, pattern) in patterns() {
        let matches;
        (model, matches) = model.fuse(&pattern, name)?;
        println!("fused {:>2} x {name}", matches.found.len());
        matches
            .declined
            .iter()
            .for_each(|reason| println!("  {reason}"));
    }
    if let Some(node) = (model.graph().nodes().iter()).find(|node| node.op.as_custom().is_none()) {
        return Err(format!("no pattern took {}", node.op.name()).into());
    }
    plain.save(folder.join("plain.qmodel"))?;
    println!("saved {} bytes", model.save(folder.join("fused.qmodel"))?);
    Ok(())
}

fn resume(folder: &Path, data: &Path) -> Result<()> {
    let fused = Model::load(folder.join("fused.qmodel"))?;
    for operator in fused.summary().user_operators {
        println!("found {:>2} x {}", operator.nodes, operator.name);
    }

    let pooled = Pattern::op("acme::avg_pool", [Pattern::any("x")]);
    let flat = Pattern::op("acme::flatten", [pooled]);
    let head = [flat, Pattern::any("weight"), Pattern::optional("bias")];
    let (edited, matches) = fused.fuse(&Pattern::op("acme::linear", head), "acme::head")?;
    println!("fused {:>2} x acme::head", matches.found.len());
    println!("saved {} bytes", edited.save(folder.join("edited.qmodel"))?);
    let edited = Model::load(folder.join("edited.qmodel"))?;

    let samples = Dataset::open(data, edited.graph(), &Default::default())?;
    let batch = data::batches(&samples, edited.graph(), 1).next();
    let inputs = batch.ok_or("the data has no sample")??.inputs;
    let bodies = SessionOptions::default().with_threads(1);
    let kernels = bodies.clone().with_kernel("acme::quantize", quantize);
    for check in edited.check_kernels(&kernels, &inputs)? {
        let (differing, elements) = (check.differing, check.elements);
        println!(
            "the kernel for {} and its body differ in {differing} of {elements} elements",
            check.operator
        );
    }

    let plain = Model::load(folder.join("plain.qmodel"))?;
    let variants = [
        ("plainly lowered", &plain, &bodies),
        ("fused", &fused, &bodies),
        ("fused again", &edited, &bodies),
        ("with the kernel", &edited, &kernels),
    ];
    compare(&variants, &inputs)
}

/// PyTorch's rule, from the attributes that the pattern captured.
fn quantize(call: &KernelCall<'_>) -> std::result::Result<Tensor, KernelError> {
    let x: &[f32] = call.input("x")?.as_slice().ok_or("x is not f32")?;
    let reciprocal = (1.0 / call.number("scale")?) as f32;
    let zero_point = call.number("zero_point")? as f32;
    let codes = x
        .iter()
        .map(|x| (x * reciprocal).round_ties_even() + zero_point);
    Ok(match call.dtype {
        DType::I8 => Tensor::new(call.shape, codes.map(|code| code as i8).collect())?,
        _ => Tensor::new(call.shape, codes.map(|code| code as u8).collect())?,
    })
}

/// Runs the variants in turn, so that a change in the machine's speed meets them all.
fn compare(variants: &[(&str, &Model, &SessionOptions)], inputs: &[Tensor]) -> Result<()> {
    const ROUNDS: usize = if cfg!(test) { 1 } else { 200 };
    let sessions = variants
        .iter()
        .map(|(_, model, options)| model.session(options));
    let sessions = sessions.collect::<qlower::Result<Vec<_>>>()?;
    let expected = sessions[0].run(inputs)?;
    let mut times = vec![Vec::new(); variants.len()];
    for _ in 0..ROUNDS {
        for ((session, times), (name, ..)) in sessions.iter().zip(&mut times).zip(variants) {
            let start = Instant::now();
            let outputs = session.run(inputs)?;
            times.push(start.elapsed());
            if !(outputs.iter().map(Tensor::bytes)).eq(expected.iter().map(Tensor::bytes)) {
                return Err(format!("{name}: the outputs differ").into());
            }
        }
    }
    for ((name, ..), mut times) in variants.iter().zip(times) {
        times.sort();
        let median = times[ROUNDS / 2].as_secs_f64() * 1e3;
        println!("{name:<16}{median:>8.3} ms, the same bits");
    }
    Ok(())
}

fn bundled() -> Result<Model> {
    let float = Model::load(demo("fashion.pt2"))?;
    let calibration = Dataset::open(demo("calib.npz"), float.graph(), &Default::default())?;
    Ok(float.quantize(&calibration, &QuantizeOptions::default())?)
}

fn demo(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../demo")
        .join(name)
}

#[test]
fn the_bundled_model_is_fused_saved_and_fused_again_with_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    begin(&bundled().unwrap(), folder.path()).unwrap();
    resume(folder.path(), &demo("test.npz")).unwrap();
    let edited = Model::load(folder.path().join("edited.qmodel")).unwrap();
    let last = edited.graph().nodes().last().unwrap();
    assert_eq!(last.op.name(), "acme::head");
    assert_eq!(edited.summary().integer_mac_share, 1.0);
}
