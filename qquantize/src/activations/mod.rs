//! Stage 3: the scales of activations, [`fixed`] or taken at run time.

pub(crate) mod dynamic;
mod fixed;
pub(crate) mod per_token;

use std::collections::BTreeMap;

use crate::placement::Placement;
use crate::recipe::{Grids, Precision, Recipe};
use crate::{QuantizeOptions, Result, Statistics};

pub(crate) fn request(recipe: &Recipe, placement: &Placement, wanted: &mut Statistics) {
    fixed::request(&recipe.graph, placement, wanted);
    wanted.rows = per_token::requests(&recipe.graph, &recipe.precisions);
}

/// Chooses a grid for all that `placement` rounds, and the layers that do better without one.
pub(crate) fn apply(
    recipe: &mut Recipe,
    placement: &Placement,
    seen: &Statistics,
    options: &QuantizeOptions,
) -> Result<()> {
    recipe.grids = fixed::grids(&recipe.graph, placement, seen, options.range)?;
    recipe.ranges = fixed::ranges(&recipe.graph, seen);
    let layers = per_token::choose(&recipe.graph, &seen.rows, &recipe.precisions);
    make_dynamic(recipe, layers);
    let notices = fixed::notices(&recipe.graph, &recipe.placement(), seen);
    recipe.notices.extend(notices);
    Ok(())
}

/// The grids that a part of the data gives.
pub(crate) fn grids(
    recipe: &Recipe,
    placement: &Placement,
    seen: &Statistics,
    options: &QuantizeOptions,
) -> Result<Grids> {
    fixed::grids(&recipe.graph, placement, seen, options.range)
}

/// Every layer scales its input at run time, for which it needs no data.
pub(crate) fn apply_dynamic(recipe: &mut Recipe) {
    make_dynamic(recipe, dynamic::everywhere(&recipe.graph));
}

/// Layers that stay in float are left so.
fn make_dynamic(recipe: &mut Recipe, layers: BTreeMap<usize, Precision>) {
    for (layer, precision) in layers {
        if !recipe.precisions.is_float(layer) {
            recipe.precisions.set(layer, precision);
        }
    }
}
