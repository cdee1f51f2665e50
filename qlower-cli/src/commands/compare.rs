//! `compare`: a quantized model against its float original, as a table, JSON or a page.

use anyhow::{Result, anyhow};
use qlower::CompareOptions;
use qlower::qformats::write_atomically;

use super::json;
use crate::args::Compare;
use crate::limits::Bounds;
use crate::{console, output};

pub fn compare(args: &Compare, bounds: &Bounds) -> Result<String> {
    let load = |model| bounds.load_for(model, Some(&args.data));
    let (float, quantized) = (load(&args.float)?, load(&args.quantized)?);
    let naming_files = |error| match error {
        qlower::Error::NotComparable { reason } => anyhow!(
            "cannot compare {} with {}: {reason}",
            args.float.display(),
            args.quantized.display(),
        ),
        other => other.into(),
    };
    float.check_comparable(&quantized).map_err(naming_files)?;
    let float = match quantized.preprocessing() {
        Some(stored) => float.with_preprocessing(&stored)?,
        None => float,
    };
    let data = args.pixels.open(&args.data, &float, &args.engine, bounds)?;
    if let Some(page) = &args.html {
        output::check(page, float.source_files(), Some(&data))?;
        output::check(page, quantized.source_files(), None)?;
        output::check_name(page, "html", "--html writes a web page")?;
    }

    let mut options = CompareOptions::default();
    options.layer_samples = args.layer_samples;
    options.outputs.clone_from(&args.outputs);
    options.advice = !args.no_advice;
    options.timing = args.time;
    options.session = args.engine.options(bounds);
    let comparison =
        float.compare_with_progress(&quantized, &data, &options, &mut console::progress());
    let comparison = comparison.map_err(naming_files)?;
    let report = match args.json {
        true => json(&comparison)?,
        false => comparison.to_string(),
    };
    let Some(page) = &args.html else {
        return Ok(report);
    };
    write_atomically(page, |file| file.write_all(comparison.to_html().as_bytes()))?;
    console::note(&format!("wrote {}", page.display()));
    Ok(output::report(page, report))
}
