//! Stage 6: measuring the quantized model, and changing precisions if it misses a target.

mod mixed;

use qgraph::Graph;

use crate::collect::exemplars::Exemplars;
use crate::collect::{Collector, Pass, Stage};
use crate::progress::Report;
use crate::recipe::{Precisions, Recipe};
use crate::{QuantizeOptions, Result, Statistics, bias};
use mixed::Mix;

pub(crate) fn request(options: &QuantizeOptions, wanted: &mut Statistics) {
    if options.min_sqnr.or(options.max_drop).is_some() {
        wanted.exemplars = Exemplars::with_room(mixed::EXEMPLARS);
    }
}

/// Settles the recipe's precisions. Gives the lowered model, and its decibels against `original`.
pub(crate) fn apply(
    recipe: &mut Recipe,
    original: &Graph,
    exemplars: &Exemplars,
    options: &QuantizeOptions,
    data: &mut Collector,
    report: &mut Report,
) -> Result<(Graph, Option<f64>)> {
    // The outputs of the recipe's graph are known from calibration.
    let reference = if recipe.is_equivalent {
        &recipe.graph
    } else {
        original
    };
    let plain = recipe.precisions.clone();
    let mut mix = attempt(recipe, plain, reference, Stage::Check, data, report)?;
    if !mixed::meets(options, &mix.agreement)? {
        let mut attempt = |precisions, report: &mut Report| {
            attempt(recipe, precisions, reference, Stage::Search, data, report)
        };
        let inputs = exemplars.inputs()?;
        let found = mixed::search(recipe, &mix, &inputs, options, &mut attempt, report)?;
        recipe.notices.push(mixed::notice(recipe, &mix, &found)?);
        mix = found;
    }
    recipe.precisions = mix.precisions;
    Ok((mix.graph, mix.agreement.decibels()))
}

/// Makes the model with these precisions, and compares it with the float `reference`.
fn attempt(
    recipe: &Recipe,
    precisions: Precisions,
    reference: &Graph,
    stage: Stage,
    data: &mut Collector,
    report: &mut Report,
) -> Result<Mix> {
    let biases = bias::without_drift(recipe, &precisions, data, report)?;
    let graph = recipe.lowered(&precisions, &biases)?;
    let pass = Pass::new(stage, reference, Statistics::default()).against(&graph);
    let agreement = data.measure(&pass, report)?.agreement;
    Ok(Mix {
        precisions,
        graph,
        agreement,
    })
}
