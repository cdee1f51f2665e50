//! `export`: a model in, a standard ONNX file out.

use anyhow::Result;
use qlower::State;
use qlower::qformats::onnx::ExportOptions;

use crate::args::Export;
use crate::limits::Bounds;
use crate::{output, text};

pub fn export(args: &Export, bounds: &Bounds) -> Result<String> {
    let path = &args.output;
    let mut model = bounds.load(&args.model)?;
    output::check(path, model.source_files(), None)?;
    output::check_name(path, "onnx", "the result is an ONNX model")?;
    if args.inline {
        model = model.inline(None)?;
    }
    let mut options = ExportOptions::default();
    options.signed_weights = args.signed_weights;
    let exported = model.export_with(path, options)?;

    let advice = (model.state() == State::Float)
        .then_some("the model is not quantized, so neither is the file; `quantize` it first");
    let mut report = text::plain(&format!(
        "Wrote {} ({})",
        path.display(),
        text::bytes(exported.bytes)
    )) + "\n";
    for notice in exported.notices.iter().map(String::as_str).chain(advice) {
        report += &format!("Note: {notice}\n");
    }
    Ok(output::report(path, report))
}
