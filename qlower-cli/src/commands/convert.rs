//! `quantize` and `lower`: a model in, a `.qmodel` and its summary out.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use qlower::data::Source;
use qlower::{Model, Progress, QuantizeOptions, RangeMethod};

use crate::args::{Lower, Observer, Quantize};
use crate::{console, output, summary};

pub fn quantize(args: &Quantize) -> Result<String> {
    let mut options = QuantizeOptions::default();
    options.range = range_method(args)?.unwrap_or(options.range);
    options.per_channel = !args.per_tensor;
    options.session = args.engine.options();

    ensure!(
        args.dynamic || args.calib.is_some(),
        "give typical inputs with `--calib DATA`, or use `--dynamic`, which needs none"
    );
    let model = args.limits.load(&args.model)?;
    model.check_quantizable()?;
    let Some(calib) = &args.calib else {
        output::check(&args.output, &args.model, None)?;
        check_name(&args.output)?;
        return save(&model.quantize_dynamic(&options)?, &args.output);
    };
    let data = args.pixels.open(calib, &model, &args.limits)?;
    output::check(&args.output, &args.model, Some(&data))?;
    check_name(&args.output)?;

    let bar = console::progress_bar("calibrating", data.len());
    let mut report = |progress: &Progress| {
        if bar.message() != progress.stage {
            bar.reset();
            bar.set_message(progress.stage);
            bar.set_length(progress.total.unwrap_or(data.len()) as u64);
        }
        bar.set_position(progress.done as u64);
        ControlFlow::Continue(())
    };
    let quantized = model.quantize_with_progress(&data, &options, &mut report)?;
    drop(bar);
    save(&quantized, &args.output)
}

pub fn lower(args: &Lower) -> Result<String> {
    output::check(&args.output, &args.model, None)?;
    check_name(&args.output)?;
    save(&args.limits.load(&args.model)?.lower()?, &args.output)
}

fn range_method(args: &Quantize) -> Result<Option<RangeMethod>> {
    Ok(Some(match (args.observer, args.percentile) {
        (None, None) => return Ok(None),
        (None | Some(Observer::Percentile), percent) => {
            RangeMethod::Percentile(percent.unwrap_or(99.99))
        }
        (_, Some(_)) => bail!("--percentile goes only with `--observer percentile`"),
        (Some(Observer::MinMax), None) => RangeMethod::MinMax,
        (Some(Observer::Mse), None) => RangeMethod::SquaredError,
        (Some(Observer::Entropy), None) => RangeMethod::Entropy,
    }))
}

/// Any name will do, but not one that promises another program a format of its own.
fn check_name(path: &Path) -> Result<()> {
    let foreign = ["pt", "pt2", "pth", "onnx", "npy", "npz"];
    ensure!(
        !foreign.iter().any(|end| output::has_extension(path, end)),
        "{}: the result is in qlower's own format; name it {}",
        path.display(),
        path.with_extension("qmodel").display(),
    );
    Ok(())
}

fn save(model: &Model, path: &Path) -> Result<String> {
    let bytes = model.save(path)?;
    Ok(output::report(
        path,
        summary::conversion(&model.summary(), path, bytes),
    ))
}
