//! Stage 4: rounding the weights, to the [`nearest`] codes and then perhaps by [`gptq`].

mod gptq;
pub(crate) mod int16;
pub(crate) mod nearest;

use crate::progress::Report;
use crate::recipe::Recipe;
use crate::{Effort, QuantizeOptions, Result, Statistics};

pub(crate) fn request(recipe: &Recipe, options: &QuantizeOptions, wanted: &mut Statistics) {
    if options.effort == Effort::High {
        wanted.grams = gptq::requests(&recipe.graph, &recipe.precisions, &recipe.channels);
    }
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
