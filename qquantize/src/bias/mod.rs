//! Stage 5: making up for the mean error, from the weights ([`analytic`]) and from a run of the
//! quantized model ([`empirical`]).

mod analytic;
mod empirical;

use std::collections::BTreeMap;

use qgraph::Tensor;

use crate::collect::{Collector, Pass, Stage};
use crate::placement::Placement;
use crate::progress::Report;
use crate::recipe::{Precisions, Recipe};
use crate::stats::channels::Channels;
use crate::{QuantizeOptions, Result, Statistics};
use empirical::Gauge;

/// By node: the bias to use with its rounded weights.
pub(crate) type Biases = BTreeMap<usize, Tensor>;

pub(crate) fn request(
    recipe: &Recipe,
    placement: &Placement,
    options: &QuantizeOptions,
    wanted: &mut Statistics,
) {
    if options.bias_correction {
        wanted.channels = Channels::requests(&recipe.graph, &[], placement).channels;
    }
}

pub(crate) fn apply(recipe: &mut Recipe, seen: &Statistics) {
    recipe.channels = Channels::new(seen);
    recipe.biases = analytic::corrected(&recipe.graph, &recipe.weights, &recipe.channels);
}

/// The recipe's biases, corrected for the drift of the model with these precisions. That differs
/// for each model that a search tries, so it takes a pass of its own.
pub(crate) fn without_drift(
    recipe: &Recipe,
    precisions: &Precisions,
    data: &mut Collector,
    report: &mut Report,
) -> Result<Biases> {
    let mut biases = recipe.biases.clone();
    let layers = empirical::last_layers(recipe, precisions, data.samples());
    if !layers.is_empty() {
        let gauge = Gauge::new(recipe.lowered(precisions, &biases)?, recipe, &layers)?;
        let pass = Pass::new(Stage::Drift, &gauge.graph, gauge.requests(recipe));
        let seen = data.measure(&pass, report)?;
        gauge.correct(recipe, &Channels::new(&seen), &mut biases);
    }
    Ok(biases)
}
