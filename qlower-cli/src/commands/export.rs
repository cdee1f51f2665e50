//! `export`: a model in, a standard ONNX file out.

use anyhow::Result;
use qlower::State;

use crate::args::Export;
use crate::{output, text};

pub fn export(args: &Export) -> Result<String> {
    let path = &args.output;
    let mut model = args.limits.load(&args.model)?;
    output::check(path, model.source_files(), None)?;
    output::check_name(path, "onnx", "the result is an ONNX model")?;
    if args.inline {
        model = model.inline(None)?;
    }
    let exported = model.export(path)?;

    let advice = match model.state() {
        State::Float => "the model is not quantized, so neither is the file; `quantize` it first",
        _ => {
            "on x86 without VNNI, ONNX Runtime's sums can saturate unless its session option \
              session.x64quantprecision is 1"
        }
    };
    let mut report = text::plain(&format!(
        "Wrote {} ({})",
        path.display(),
        text::bytes(exported.bytes)
    )) + "\n";
    for notice in exported.notices.iter().map(String::as_str).chain([advice]) {
        report += &format!("Note: {notice}\n");
    }
    Ok(output::report(path, report))
}
