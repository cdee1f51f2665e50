//! Stage 4: rounding the weights, to the [`nearest`] codes and then perhaps by [`gptq`], or to [`blocks`].

pub(crate) mod blocks;
mod gptq;
pub(crate) mod int16;
pub(crate) mod nearest;

use crate::collect::{Collector, Pass, Stage};
use crate::progress::Report;
use crate::recipe::Recipe;
use crate::{Effort, QuantizeOptions, Result, Statistics};

pub(crate) fn request(recipe: &Recipe, options: &QuantizeOptions, wanted: &mut Statistics) {
    if options.effort == Effort::High {
        wanted.grams = gptq::requests(&recipe.graph, &recipe.precisions, &recipe.channels);
    }
    let passes = blocks::requests(&recipe.graph, &recipe.precisions);
    wanted.grams.extend(passes.into_iter().take(1).flatten());
}

/// Takes the statistics for blocks out of `seen`, and gathers those for which that pass had no room.
pub(crate) fn learn(
    recipe: &mut Recipe,
    seen: &mut Statistics,
    options: &QuantizeOptions,
    data: &mut Collector,
    report: &mut Report,
) -> Result<()> {
    let (graph, precisions) = (&recipe.graph, &recipe.precisions);
    for mut grams in blocks::requests(graph, precisions) {
        if grams.keys().all(|key| seen.grams.contains_key(key)) {
            grams = (seen.grams.extract_if(.., |key, _| grams.contains_key(key))).collect();
        } else {
            let mut wanted = Statistics::default();
            wanted.grams = grams;
            grams = (data.measure(&Pass::new(Stage::Ranges, graph, wanted), report)?).grams;
        }
        (recipe.blocks).learn(graph, precisions, &grams, options.threads(), report)?;
    }
    Ok(())
}

pub(crate) fn apply(
    recipe: &mut Recipe,
    seen: &Statistics,
    options: &QuantizeOptions,
    report: &mut Report,
) -> Result<()> {
    let (graph, precisions) = (&recipe.graph, &recipe.precisions);
    recipe.weights = nearest::round(graph, precisions, options, report)?;
    if options.effort == Effort::High {
        let (weights, threads) = (&mut recipe.weights, options.threads());
        gptq::round(graph, precisions, &seen.grams, weights, threads, report)?;
    }
    Ok(())
}
