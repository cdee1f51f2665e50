//! Stage 1: rescaling channels between layers, so that they share their grids better.
//!
//! [`bundles`] finds the channels that can be rescaled, [`gains`] chooses by how much, and
//! [`rescale`] writes that into the weights.

pub(crate) mod bundles;
pub(crate) mod filters;
mod gains;
pub(crate) mod groups;
mod rescale;

use crate::activations::per_token::takes_tokens;
use crate::progress::Report;
use crate::recipe::Recipe;
use crate::stats::channels::Channels;
use crate::{Effort, QuantizeOptions, Result, Statistics, parallel};
use bundles::Bundle;

/// The bundles to equalize, and what to measure, if anything.
pub(crate) fn request(
    recipe: &Recipe,
    options: &QuantizeOptions,
) -> (Vec<Bundle>, Option<Statistics>) {
    let (graph, placement) = (&recipe.graph, recipe.placement());
    // Otherwise the input arrives as codes, and a multiplication would round it once more.
    let has_floats = |index: usize| {
        let node = &graph.nodes()[index];
        !recipe.precisions.is_float(index)
            && (takes_tokens(graph, node)
                || node
                    .inputs
                    .first()
                    .is_some_and(|&x| placement.has_floats(x)))
    };
    let bundles = match options.equalize {
        true => bundles::find(graph, &has_floats),
        false => Vec::new(),
    };
    // GPTQ needs the channels' moments to make its own request.
    let is_needed = !bundles.is_empty() || options.effort == Effort::High;
    let wanted = is_needed.then(|| Channels::requests(graph, &bundles, &placement));
    (bundles, wanted)
}

/// Replaces the recipe's graph, so positions and ids from before no longer hold.
pub(crate) fn apply(
    recipe: &mut Recipe,
    bundles: &[Bundle],
    seen: &Statistics,
    options: &QuantizeOptions,
    report: &mut Report,
) -> Result<()> {
    let (graph, precisions) = (&recipe.graph, &recipe.precisions);
    let channels = Channels::new(seen);
    let choose =
        |bundle: &_| gains::gains(graph, bundle, &channels, precisions, !options.per_channel);
    let gains = parallel::map(bundles, options.threads(), choose, "equalizing", report)?;
    let chosen = bundles
        .iter()
        .zip(gains)
        .filter_map(|(bundle, gains)| Some((bundle, gains?)));
    let new = rescale::rescale(graph, &Vec::from_iter(chosen), &channels, precisions)?;
    recipe.graph = new.graph;
    recipe.is_equivalent = new.is_equivalent;
    recipe.rescaled = new.scaled;
    recipe.precisions = new.precisions;
    recipe.channels = new.channels;
    Ok(())
}
