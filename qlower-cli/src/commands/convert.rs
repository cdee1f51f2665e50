//! `quantize`, `lower` and `set`: a model in, a `.qmodel` and its summary out.

use std::path::Path;

use anyhow::{Result, ensure};
use qlower::data::Dataset;
use qlower::{Model, QuantizeOptions};

use crate::args::{Lower, Quantize, Saving, Set};
use crate::limits::Bounds;
use crate::{console, output, summary};

pub fn quantize(args: &Quantize, bounds: &Bounds) -> Result<String> {
    let options = options(args, bounds)?;
    ensure!(
        !options.needs_data() || args.calib.is_some(),
        "give typical inputs with `--calib DATA`, or use `--dynamic`, which needs none"
    );
    if args.calib.is_none() {
        options.check_without_data()?;
    }
    // No other model may be left to hold the weights.
    let model =
        (args.pixels.images).apply(&bounds.load_for(&args.model, args.calib.as_deref())?)?;
    let model = args.description.apply(model)?;
    model.check_quantizable()?;
    let Some(calib) = &args.calib else {
        check_output(&args.output, &model, None)?;
        return save(&model.quantize_dynamic(&options)?, &args.output);
    };
    let data = args.pixels.open(calib, &model, &args.engine, bounds)?;
    check_output(&args.output, &model, Some(&data))?;

    let quantized = model.quantize_with_progress(&data, &options, &mut console::progress())?;
    save(&quantized, &args.output)
}

pub fn lower(Lower { model, saving }: &Lower, bounds: &Bounds) -> Result<String> {
    save(
        &load_to_save(model, saving, bounds)?.lower()?,
        &saving.output,
    )
}

pub fn set(Set { model, saving }: &Set, bounds: &Bounds) -> Result<String> {
    let model = load_to_save(model, saving, bounds)?;
    model.save(&saving.output)?;
    let interface = summary::interface(&model.summary());
    Ok(output::report(
        &saving.output,
        summary::wrote(&saving.output, &interface),
    ))
}

fn load_to_save(path: &Path, saving: &Saving, bounds: &Bounds) -> Result<Model> {
    let model = saving.images.apply(&bounds.load(path)?)?;
    let model = saving.description.apply(model)?;
    check_output(&saving.output, &model, None)?;
    Ok(model)
}

/// The file's options, if there is one, and over them those of the flags that were given.
fn options(args: &Quantize, bounds: &Bounds) -> Result<QuantizeOptions> {
    let mut options = args
        .config
        .as_ref()
        .map(QuantizeOptions::load)
        .transpose()?
        .unwrap_or_default();
    options.update(serde_json::to_value(args)?)?;
    options.session = args.engine.options(bounds);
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
        .warning()
        .inspect(|warning| console::warning(warning));
    Ok(output::report(
        path,
        summary::conversion(&summary, path, bytes),
    ))
}
