//! Stage 3: the scales of activations, [`fixed`] or taken at run time.

pub(crate) mod doubts;
pub(crate) mod dynamic;
mod fixed;
pub(crate) mod per_token;

use std::collections::BTreeMap;

use crate::collect::screen::Findings;
use crate::equalize::features;
use crate::padding::windows;
use crate::placement::Placement;
use crate::recipe::{Grids, Precision, Recipe, Why};
use crate::{QuantizeOptions, Result, Statistics};
use doubts::Doubts;

pub(crate) fn request(recipe: &Recipe, placement: &Placement, wanted: &mut Statistics) {
    fixed::request(&recipe.graph, placement, wanted);
    doubts::request(&recipe.graph, wanted);
    wanted.rows = per_token::requests(&recipe.graph, &recipe.precisions);
}

/// Chooses a grid for all that `placement` rounds, and the layers that do better without one.
pub(crate) fn apply(
    recipe: &mut Recipe,
    placement: &Placement,
    seen: &Statistics,
    findings: &Findings,
    options: &QuantizeOptions,
) -> Result<()> {
    recipe.grids = fixed::grids(&recipe.graph, placement, seen, options.range)?;
    recipe.ranges = fixed::ranges(&recipe.graph, seen);
    let layers = per_token::choose(&recipe.graph, &seen.rows, &recipe.precisions);
    make_dynamic(recipe, layers);

    let doubts = Doubts::new(&recipe.graph, findings, seen);
    let mut layers = without_ranges(recipe);
    layers.retain(|layer, _| doubts.unbounded.contains(layer));
    for &layer in layers.keys() {
        recipe.ranges.remove(&recipe.graph.nodes()[layer].output());
    }
    make_dynamic(recipe, layers);
    recipe.notices.extend(doubts.notices);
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
    make_dynamic(recipe, without_ranges(recipe));
}

/// By node: the precision that each layer needs if nothing is known of its input's range.
fn without_ranges(recipe: &Recipe) -> BTreeMap<usize, Precision> {
    let (graph, raw) = (&recipe.graph, features::raw(&recipe.graph));
    let mut layers = dynamic::everywhere(graph, false);
    for (&layer, precision) in &mut layers {
        let node = &graph.nodes()[layer];
        if recipe.precisions.has_blocks(layer) {
            *precision = recipe.precisions.of(layer);
        }
        if raw[node.inputs[0].index()] {
            *precision = features::raised(*precision, graph, &recipe.precisions, node);
        }
    }
    layers
}

/// Layers that stay in float are left so.
fn make_dynamic(recipe: &mut Recipe, layers: BTreeMap<usize, Precision>) {
    let unscalable = windows::unscalable(&recipe.graph);
    for (layer, precision) in layers {
        let why = match precision {
            _ if recipe.precisions.is_float(layer) => continue,
            _ if unscalable.contains(&layer) => {
                "a scale taken at run time would let padding change its other positions. Calibration \
                 data gives it a fixed scale"
            }
            Precision::Float(_) => {
                "its biases show that its input has a mean which would leave too few bits for the \
                 rest. Calibration on varied data takes that mean away"
            }
            _ => {
                recipe.precisions.set(layer, precision);
                continue;
            }
        };
        recipe
            .precisions
            .set(layer, Precision::Float(Why::NeedsFixedScale));
        let name = recipe.graph.label(&recipe.graph.nodes()[layer]);
        recipe
            .notices
            .push(format!("{name:?} stays in float: {why}"));
    }
}
