//! What `run` prints of its results.

use anyhow::{Context, Result, bail};
use qlower::qgraph::Data;
use qlower::{Classifier, Model, OutputKind, Prediction, Tensor};

use crate::args::Run;
use crate::text::{self, percent, plain, row, table};
use crate::{console, output};

/// The classes that are printed unasked, for a single sample.
const USUAL_TOP: usize = 5;

/// How many classes each sample gets, if any.
pub fn top(args: &Run, model: &Model, samples: usize) -> Result<Option<(Classifier, usize)>> {
    let (classifier, has_names) = (model.classifier(), model.classes().is_some());
    let wanted = match (args.top, &args.output) {
        (Some(_), Some(path)) if output::is_standard(path) => {
            bail!("--top and the outputs would both go to standard output; leave one of them out")
        }
        (Some(count), _) => count,
        _ if classifier.is_none() => return Ok(None),
        (None, Some(path)) if has_names && output::has_extension(path, "csv") => 1,
        (None, None) if has_names || was_graded_as_classes(model, classifier.as_ref()) => {
            if samples == 1 { USUAL_TOP } else { 1 }
        }
        _ => return Ok(None),
    };
    let classifier = classifier.context("--top needs an output with one row of scores for each sample, and this model has none; leave it out")?;
    if !has_names {
        let output = &model.outputs()[classifier.output()].name;
        console::note(&format!(
            "{output:?} is read as scores of classes; --classes FILE gives them names"
        ));
    }
    let count = wanted.min(classifier.classes());
    Ok(Some((classifier, count)))
}

/// Without names or calibration, a row may as well be an embedding or a regression.
fn was_graded_as_classes(model: &Model, classifier: Option<&Classifier>) -> bool {
    let Some(classifier) = classifier.filter(|it| it.ends_in_a_layer()) else {
        return false;
    };
    let summary = model.summary();
    let name = &summary.outputs[classifier.output()].name;
    let mut outputs = summary
        .accuracy
        .iter()
        .flat_map(|accuracy| &accuracy.outputs);
    outputs.any(|it| it.output == *name && it.kind == OutputKind::Classes)
}

/// A line for each class of each sample.
pub fn lines(samples: &[String], best: &[Vec<Prediction<'_>>]) -> String {
    let mut rows = Vec::new();
    for (sample, best) in samples.iter().zip(best) {
        for (
            rank,
            Prediction {
                class,
                name,
                probability,
                ..
            },
        ) in best.iter().enumerate()
        {
            let name = name.map_or_else(|| format!("class {class}"), String::from);
            let share = percent(f64::from(*probability));
            rows.push(row![if rank == 0 { sample } else { "" }, name, share]);
        }
        if best.is_empty() {
            rows.push(row![sample, "no class, since a score is NaN", ""]);
        }
    }
    table(2, rows)
}

/// An element as text, which reads back as the same number.
pub fn element(tensor: &Tensor, index: usize) -> String {
    match tensor.data() {
        Data::F32(values) => format!("{:?}", values[index]),
        Data::I8(values) => values[index].to_string(),
        Data::U8(values) => values[index].to_string(),
        Data::I32(values) => values[index].to_string(),
        Data::I64(values) => values[index].to_string(),
        Data::Bool(values) => u8::from(values[index]).to_string(),
    }
}

/// An output's name and `shape`, and the elements that `first` starts with.
pub fn preview(name: &str, shape: &[usize], first: &Tensor) -> String {
    const SHOWN: usize = 6;
    let shown = Vec::from_iter((0..first.len().min(SHOWN)).map(|index| element(first, index)));
    let more = if shape.iter().product::<usize>() > shown.len() {
        ", ..."
    } else {
        ""
    };
    format!(
        "{} {}: {}{more}\n",
        plain(name),
        text::shape(shape),
        shown.join(", ")
    )
}
