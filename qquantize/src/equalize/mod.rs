//! Stage 1: rescaling channels between layers, so that they share their grids better.
//!
//! [`bundles`] finds the channels that can be rescaled, [`gains`] chooses by how much, and
//! [`rescale`] writes that into the weights. Raw [`features`] are also centred.

pub(crate) mod bundles;
pub(crate) mod features;
pub(crate) mod filters;
mod gains;
pub(crate) mod groups;
mod rescale;
mod sensitivity;

use std::collections::BTreeMap;

use crate::activations::doubts::{self, Doubts};
use crate::activations::per_token::takes_tokens;
use crate::collect::screen::Findings;
use crate::progress::Report;
use crate::recipe::Recipe;
use crate::stats::channels::Channels;
use crate::{Effort, QuantizeOptions, Result, Statistics, parallel};
use bundles::Bundle;
use gains::Chooser;
use rescale::Scaling;

/// The bundles to equalize, and what to measure, if anything.
pub(crate) fn request(
    recipe: &Recipe,
    options: &QuantizeOptions,
) -> (Vec<Bundle>, Option<Statistics>) {
    let (graph, placement) = (&recipe.graph, recipe.placement());
    // Otherwise the input arrives as codes, and a multiplication would round it once more.
    let has_floats = |index: usize| {
        let node = &graph.nodes()[index];
        takes_tokens(graph, node) || placement.has_floats(node.inputs[0])
    };
    let mut bundles = match options.equalize {
        true => bundles::find(graph, &recipe.precisions, &has_floats),
        false => Vec::new(),
    };
    // Blocks have scales for a few channels each already.
    let needs_no_gains = |&reader: &usize| recipe.precisions.has_blocks(reader);
    bundles
        .retain(|it| it.is_raw || it.readers.is_empty() || !it.readers.iter().all(needs_no_gains));
    // GPTQ needs the channels' moments to make its own request.
    let is_needed = !bundles.is_empty() || options.effort == Effort::High;
    let wanted = is_needed.then(|| {
        let mut wanted = Channels::requests(graph, &bundles, &placement);
        doubts::request(graph, &mut wanted);
        wanted
    });
    (bundles, wanted)
}

/// Replaces the recipe's graph, so positions and ids from before no longer hold.
pub(crate) fn apply(
    recipe: &mut Recipe,
    bundles: &[Bundle],
    seen: &Statistics,
    findings: &Findings,
    options: &QuantizeOptions,
    report: &mut Report,
) -> Result<()> {
    let (graph, channels) = (&recipe.graph, Channels::new(seen));
    let chooser = Chooser::new(graph, &channels, &recipe.precisions, !options.per_channel);
    let doubts = Doubts::new(graph, findings, seen);
    let is_unmeasured = |bundle: &Bundle| {
        let readers = bundle.readers.iter();
        // Gains would have a clamp cut more of any sample that is larger than those measured.
        let in_doubt = match bundle.limits.is_empty() {
            true => &doubts.unmeasured,
            false => &doubts.unbounded,
        };
        readers.into_iter().any(|reader| in_doubt.contains(reader))
    };

    // A multiplication must gain on what the layers can do alone, so those come first.
    let mut chosen: Vec<(&Bundle, Scaling)> = Vec::new();
    for group in bundles.chunk_by(|a, b| a.multiplied == b.multiplied) {
        let applied = BTreeMap::from_iter(chosen.iter().flat_map(|(bundle, scaling)| {
            let members = bundle.members.iter();
            members.map(|(&id, member)| (id, member.spread(&scaling.gains)))
        }));
        let choose = |bundle: &Bundle| match is_unmeasured(bundle) {
            true => from_weights(recipe, bundle),
            false => chooser.choose(bundle, &applied),
        };
        let scalings = parallel::map(group, options.threads(), choose, "equalizing", report)?;
        let pairs = group.iter().zip(scalings);
        chosen.extend(pairs.filter_map(|(bundle, scaling)| Some((bundle, scaling?))));
    }
    write(recipe, &chosen, &channels)
}

/// With no data, only raw features are evened out.
pub(crate) fn apply_without_data(recipe: &mut Recipe, options: &QuantizeOptions) -> Result<()> {
    if !options.equalize {
        return Ok(());
    }
    let bundles = bundles::find(&recipe.graph, &recipe.precisions, &|_| false);
    let scaled = |bundle| Some((bundle, from_weights(recipe, bundle)?));
    let chosen = Vec::from_iter(bundles.iter().filter_map(scaled));
    write(recipe, &chosen, &Channels::default())
}

fn from_weights(recipe: &Recipe, bundle: &Bundle) -> Option<Scaling> {
    let gains = bundle
        .is_raw
        .then(|| features::gains_from_weights(&recipe.graph, bundle))?;
    gains.map(Scaling::from)
}

fn write(recipe: &mut Recipe, chosen: &[(&Bundle, Scaling)], channels: &Channels) -> Result<()> {
    let old = std::mem::take(&mut recipe.graph);
    let new = rescale::rescale(old, chosen, channels, &recipe.precisions)?;
    recipe.graph = new.graph;
    recipe.is_equivalent = new.is_equivalent;
    recipe.rescaled = new.scaled;
    recipe.precisions = new.precisions;
    recipe.channels = new.channels;
    Ok(())
}
