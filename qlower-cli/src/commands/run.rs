//! `run`: streams data through a model into a file, or onto the screen.

use anyhow::{Result, anyhow, ensure};
use qlower::Tensor;
use qlower::data::{self, Source};
use qlower::qgraph::{Dim, Graph};

use super::accuracy::Accuracy;
use super::predictions;
use super::sheet::Sheet;
use super::sink::Sink;
use crate::args::Run;
use crate::limits::Bounds;
use crate::text::{self, count, plain};
use crate::{console, output};

/// Enough samples at once to keep threads busy on a small model, in little memory.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_SAMPLES: usize = 256;

pub fn run(args: &Run, bounds: &Bounds) -> Result<String> {
    let model = args
        .naming
        .apply(bounds.load_for(&args.model, Some(&args.input))?)?;
    let graph = model.graph();
    let data = args
        .pixels
        .open(&args.input, &model, &args.engine, bounds)?;
    let ports = model.outputs();
    let names: Vec<_> = ports.iter().map(|port| port.name.as_str()).collect();
    let (mut sink, mut sheet) = (None, None);
    if let Some(path) = &args.output {
        output::check(path, model.source_files(), Some(&data))?;
        match output::has_extension(path, "csv") {
            true => sheet = Some(Sheet::new(path)?),
            false => sink = Some(Sink::new(path, &names)?),
        }
    }
    let (top, has_names) = (
        predictions::top(args, &model, data.len())?,
        model.classes().is_some(),
    );
    let has_scores = model.classifier().is_some();
    // A regression can pass for a classifier, so its values are shown too.
    let is_guess = !has_names && args.top.is_none();
    let batches = data::batches(&data, graph, batch_size(graph, &data)?);
    let mut session = model.into_session(&args.engine.options(bounds))?;
    if args.loops {
        session = session.looping();
    }
    session.check_samples(data.len())?;
    if let Some(notice) = session.notice(data.len()) {
        console::note(&notice);
    }

    let bar = console::progress_bar("running", data.len());
    let mut accuracy = Accuracy::default();
    let (mut shapes, mut first, mut stream) = (Vec::new(), None, None);
    for batch in batches {
        let batch = batch?;
        let in_batch = |error| anyhow!("{}: {error}", batch.names[0]);
        let mut results = session
            .run_next(&mut stream, &batch.inputs)
            .map_err(|e| in_batch(e.into()))?;
        if batch.names.len() < data.len() {
            // A result for a whole batch joins those of the others along a new axis.
            for result in results.iter_mut().filter(|result| !batch.has_rows(result)) {
                *result = result.reshape([&[1], result.shape()].concat())?;
            }
        }
        accuracy.add(&results, &batch.labels);
        let best = top
            .as_ref()
            .map(|(classifier, count)| (classifier.top(&results, *count), *count));
        if let Some((best, _)) = &best {
            ensure!(
                best.len() == batch.names.len(),
                "the model's scores have no row for each sample; save them with -o y.npz"
            );
        }
        if sink.is_some() || best.is_none() || is_guess {
            grow(&mut shapes, &results).map_err(in_batch)?;
        }
        match (&mut sheet, &best) {
            (Some(sheet), Some((best, count))) => {
                sheet.add_predictions(&batch.names, best, *count, has_names)?
            }
            (Some(sheet), None) => sheet.add_values(&batch, &names, &results)?,
            (None, Some((best, _))) => {
                bar.suspend(|| console::print(&predictions::lines(&batch.names, best)))?
            }
            (None, None) => {}
        }
        match &mut sink {
            Some(sink) => sink.append(results)?,
            None => _ = first.get_or_insert(results),
        }
        bar.inc(batch.names.len() as u64);
    }
    sink.map(Sink::finish).transpose()?;
    sheet.map(Sheet::finish).transpose()?;
    if let Some(reason) = &accuracy.unused {
        console::warning(&format!("the labels are not used: {reason}"));
    }

    let Some(path) = &args.output else {
        let outputs = names.iter().zip(&shapes).zip(first.iter().flatten());
        let previews = String::from_iter(
            outputs.map(|((name, shape), first)| predictions::preview(name, shape, first)),
        );
        if top.is_none() {
            let or_top = if has_scores {
                "; if they are scores of classes, --top 5 gives the best"
            } else {
                ""
            };
            console::note(&format!(
                "-o FILE saves the outputs, as .npy, .npz or .csv{or_top}"
            ));
        }
        return Ok(previews + &accuracy.report());
    };
    let mut report = format!(
        "Wrote {} from {}",
        path.display(),
        count(data.len(), "sample")
    );
    if !shapes.is_empty() {
        let written = (names.iter().zip(&shapes)).map(|(n, s)| format!("{n} {}", text::shape(s)));
        report += &format!(": {}", Vec::from_iter(written).join(", "));
    }
    Ok(output::report(
        path,
        plain(&report) + "\n" + &accuracy.report(),
    ))
}

fn batch_size(graph: &Graph, data: &dyn Source) -> Result<usize> {
    // Cutting the data up would change such a model's results.
    if !graph.samples_are_independent() {
        return Ok(data.len());
    }
    let first = data.samples().next().transpose()?;
    let bytes = first.map_or(0, |sample| sample_bytes(graph, &sample.inputs));
    let size = (BATCH_BYTES / bytes.max(1)).clamp(1, BATCH_SAMPLES);
    let is_admitted = |count| count == 0 || data::guards_admit(data, graph, count);
    Ok(match is_admitted(size) && is_admitted(data.len() % size) {
        true => size,
        false => data.len(),
    })
}

/// Of one sample's inputs and outputs.
fn sample_bytes(graph: &Graph, inputs: &[Tensor]) -> usize {
    let sizes = graph.bindings(&Vec::from_iter(inputs.iter().map(Tensor::shape)));
    let outputs = graph.outputs().iter().filter_map(|output| {
        let (value, sizes) = (graph.value(output.value), sizes.as_ref().ok()?);
        let length = |name: &str| sizes.get(name).map(|&size| size.into());
        let count = Dim::product(&value.shape).and_then(|count| count.substitute(&length));
        Some(count.ok()?.size()?.saturating_mul(value.dtype.size()))
    });
    let inputs = inputs.iter().map(|input| input.bytes().len());
    inputs.chain(outputs).fold(0, usize::saturating_add)
}

/// Adds a batch's rows to the shapes of the whole outputs.
fn grow(shapes: &mut Vec<Vec<usize>>, results: &[Tensor]) -> Result<()> {
    if shapes.is_empty() {
        shapes.extend(results.iter().map(|result| result.shape().to_vec()));
        return Ok(());
    }
    for (shape, result) in shapes.iter_mut().zip(results) {
        ensure!(
            shape[1..] == result.shape()[1..],
            "its output has the shape {} and earlier ones {}, which one array cannot hold; \
             give samples of one size (--resize and --crop do that for images)",
            text::shape(&result.shape()[1..]),
            text::shape(&shape[1..]),
        );
        shape[0] += result.shape()[0];
    }
    Ok(())
}
