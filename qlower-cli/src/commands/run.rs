//! `run`: streams data through a model into a `.npy` or `.npz` file.

use anyhow::{Result, anyhow, ensure};
use qlower::Tensor;
use qlower::data::{self, Source};
use qlower::qgraph::{Dim, Graph};

use super::accuracy::Accuracy;
use super::sink::Sink;
use crate::args::Run;
use crate::limits::Bounds;
use crate::text::{self, count, plain};
use crate::{console, output};

/// Enough samples at once to keep threads busy on a small model, in little memory.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_SAMPLES: usize = 256;

pub fn run(args: &Run, bounds: &Bounds) -> Result<String> {
    let model = bounds.load_for(&args.model, Some(&args.input))?;
    let graph = model.graph();
    let data = args
        .pixels
        .open(&args.input, &model, &args.engine, bounds)?;
    output::check(&args.output, model.source_files(), Some(&data))?;
    let ports = model.outputs();
    let names: Vec<_> = ports.iter().map(|port| port.name.as_str()).collect();
    let mut sink = Sink::new(&args.output, &names)?;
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
    let mut shapes = Vec::new();
    for batch in batches {
        let batch = batch?;
        let in_batch = |error| anyhow!("{}: {error}", batch.names[0]);
        let mut results = session.run(&batch.inputs).map_err(|e| in_batch(e.into()))?;
        if batch.names.len() < data.len() {
            // A result for a whole batch joins those of the others along a new axis.
            for result in results.iter_mut().filter(|result| !batch.has_rows(result)) {
                *result = result.reshape([&[1], result.shape()].concat())?;
            }
        }
        accuracy.add(&results, &batch.labels);
        grow(&mut shapes, &results).map_err(in_batch)?;
        sink.append(results)?;
        bar.inc(batch.names.len() as u64);
    }
    sink.finish()?;
    if let Some(reason) = &accuracy.unused {
        console::warning(&format!("the labels are not used: {reason}"));
    }

    let written = (names.iter().zip(&shapes)).map(|(n, s)| format!("{n} {}", text::shape(s)));
    let report = format!(
        "Wrote {} from {}: {}",
        args.output.display(),
        count(data.len(), "sample"),
        written.collect::<Vec<_>>().join(", "),
    );
    Ok(output::report(
        &args.output,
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
