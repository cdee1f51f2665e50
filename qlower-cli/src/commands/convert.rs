//! `quantize` and `lower`: a model in, a `.qmodel` and its summary out.

use std::path::Path;

use anyhow::{Result, ensure};
use qlower::data::Dataset;
use qlower::{Interface, Model, QuantizeOptions};
use serde_json::json;

use crate::args::{Lower, Quantize};
use crate::{console, output, summary};

pub fn quantize(args: &Quantize) -> Result<String> {
    let options = options(args)?;
    ensure!(
        options.dynamic || args.calib.is_some(),
        "give typical inputs with `--calib DATA`, or use `--dynamic`, which needs none"
    );
    if args.calib.is_none() {
        options.check_without_data()?;
    }
    if let Some(config) = &args.config {
        output::check(&args.output, std::slice::from_ref(config), None)?;
    }
    let model = args.pixels.images.apply(&args.limits.load(&args.model)?)?;
    model.check_quantizable()?;
    let Some(calib) = &args.calib else {
        check_output(&args.output, &model, None)?;
        return save(&model.quantize_dynamic(&options)?, &args.output);
    };
    let data = args.pixels.open(calib, &model, &args.limits)?;
    check_output(&args.output, &model, Some(&data))?;

    let quantized = model.quantize_with_progress(&data, &options, &mut console::progress())?;
    save(&quantized, &args.output)
}

pub fn lower(args: &Lower) -> Result<String> {
    let model = args.images.apply(&args.limits.load(&args.model)?)?;
    check_output(&args.output, &model, None)?;
    save(&model.lower()?, &args.output)
}

/// The file's options, if there is one, and over them those of the flags that were given.
fn options(args: &Quantize) -> Result<QuantizeOptions> {
    let mut options = args
        .config
        .as_ref()
        .map(QuantizeOptions::load)
        .transpose()?
        .unwrap_or_default();
    // JSON would take these for absent.
    let numbers = [
        ("percentile", args.percentile),
        ("min-sqnr", args.min_sqnr),
        ("max-kl", args.max_kl),
        ("max-drop", args.max_drop),
    ];
    for (flag, number) in numbers {
        ensure!(
            number.is_none_or(f64::is_finite),
            "--{flag} needs a finite number"
        );
    }
    options.update(json!({
        "dynamic": args.dynamic.then_some(true),
        "observer": args.observer,
        "percentile": args.percentile,
        "per-tensor": args.per_tensor.then_some(true),
        "equalize": args.no_equalize.then_some(false),
        "bias-correction": args.no_bias_correction.then_some(false),
        "effort": args.effort,
        "keep-float": Some(&args.keep_float).filter(|patterns| !patterns.is_empty()),
        "min-sqnr": args.min_sqnr,
        "search": args.no_search.then_some(false),
        "outputs": Some(&args.outputs).filter(|names| !names.is_empty()),
        "max-kl": args.max_kl,
        "max-drop": args.max_drop,
    }))?;
    options.session = args.engine.options();
    Ok(options)
}

fn check_output(path: &Path, model: &Model, data: Option<&Dataset>) -> Result<()> {
    output::check(path, model.source_files(), data)?;
    output::check_name(path, "qmodel", "the result is in qlower's own format")
}

fn save(model: &Model, path: &Path) -> Result<String> {
    let bytes = model.save(path)?;
    let summary = model.summary();
    summary
        .warning_for(Interface::Command)
        .inspect(|warning| console::warning(warning));
    Ok(output::report(
        path,
        summary::conversion(&summary, path, bytes),
    ))
}
