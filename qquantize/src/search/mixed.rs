//! Finding the cheapest layers to leave in float, so that a model meets a target of accuracy.
//!
//! Each layer's noise at the outputs is measured alone, on a few samples. Taking those noises to
//! add up, a knapsack gives the quietest set for every cost. A bisection over these sets then
//! finds the cheapest that really meets the target on all the data.

use qgraph::{Graph, Tensor};
use qruntime::{Input, Session};

use crate::progress::Report;
use crate::recipe::{Precision, Precisions, Recipe, Why};
use crate::roles::is_quantizable;
use crate::stats::agreement::Agreement;
use crate::{Error, Progress, QuantizeOptions, Result};

/// The samples on which each layer is tried alone.
pub(crate) const EXEMPLARS: usize = 8;
/// How many times as long a multiply-add takes in float, and as much room a weight. It is a
/// constant, since a timing would make the file depend on the machine.
const FLOAT_COST: f64 = 4.0;
/// The cost of all layers together, in the knapsack's units.
const UNITS: f64 = 4096.0;
/// A dearer set is only tried if it is expected to leave at most this share of a cheaper one's noise.
const WORTH_TRYING: f64 = 0.98;

/// A model with these precisions, and how it did on the data.
pub(crate) struct Mix {
    pub precisions: Precisions,
    pub graph: Graph,
    pub agreement: Agreement,
}

impl Mix {
    fn kept(&self) -> usize {
        self.precisions.floats(Why::Kept).count()
    }
}

/// Whether the targets hold; an error if this model or data cannot tell.
pub(crate) fn meets(options: &QuantizeOptions, agreement: &Agreement) -> Result<bool> {
    let loud_enough = match options.min_sqnr {
        Some(least) => agreement.decibels().ok_or(Error::NoFloatOutput)? >= least,
        None => true,
    };
    let right_enough = match options.max_drop {
        Some(_) if agreement.misfits > 0 => return Err(Error::LabelsDoNotFit),
        Some(most) => agreement.drop().ok_or(Error::NoLabels)? <= most,
        None => true,
    };
    Ok(loud_enough && right_enough)
}

/// `plain` has missed the targets. `attempt` makes and measures the model that keeps some nodes.
pub(crate) fn search(
    recipe: &Recipe,
    plain: &Mix,
    exemplars: &[Vec<Tensor>],
    options: &QuantizeOptions,
    attempt: &mut dyn FnMut(Precisions, &mut Report) -> Result<Mix>,
    report: &mut Report,
) -> Result<Mix> {
    let graph = &recipe.graph;
    let is_open =
        |&at: &usize| !plain.precisions.is_float(at) && is_quantizable(graph, &graph.nodes()[at]);
    let layers: Vec<usize> = (0..graph.nodes().len()).filter(is_open).collect();
    let noises = noises(
        recipe,
        &plain.precisions,
        &layers,
        exemplars,
        options,
        report,
    )?;
    let sets = frontier(&costs(graph, &layers), &noises);
    let with = |set: &[usize]| {
        let nodes = set.iter().map(|&at| layers[at]);
        plain.precisions.with(nodes, Precision::KEPT)
    };

    let mut best = match sets.last() {
        Some(dearest) => attempt(with(dearest), report)?,
        None => return Err(unmet(options, plain, plain, layers.len())),
    };
    if !meets(options, &best.agreement)? {
        return Err(unmet(options, plain, &best, layers.len()));
    }
    let (mut low, mut high) = (0, sets.len() - 1);
    while low < high {
        let middle = low.midpoint(high);
        let mix = attempt(with(&sets[middle]), report)?;
        match meets(options, &mix.agreement)? {
            true => (best, high) = (mix, middle),
            false => low = middle + 1,
        }
    }
    Ok(best)
}

/// What a search has cost, for the summary.
pub(crate) fn notice(recipe: &Recipe, plain: &Mix, mix: &Mix) -> Result<String> {
    let macs = recipe.graph.multiply_adds();
    let time = |mix: &Mix| {
        let cost = |at| {
            if mix.precisions.of(at) == Precision::KEPT {
                FLOAT_COST
            } else {
                1.0
            }
        };
        macs.iter()
            .enumerate()
            .map(|(at, &macs)| macs as f64 * cost(at))
            .sum::<f64>()
            .max(1.0)
    };
    let size =
        |mix: &Mix| qformats::qmodel::write(&mix.graph, std::io::sink()).map(|bytes| bytes as f64);
    Ok(format!(
        "to meet the target, {} in float: from {} to {}, for {:.2}x the size and, by a fixed \
         cost model, about {:.2}x the time",
        match mix.kept() - plain.kept() {
            1 => "1 layer stays".into(),
            count => format!("{count} layers stay"),
        },
        score(&plain.agreement),
        score(&mix.agreement),
        size(mix)? / size(plain)?,
        time(mix) / time(plain),
    ))
}

fn score(agreement: &Agreement) -> String {
    let sqnr = agreement
        .decibels()
        .map(|decibels| format!("{decibels:.1} dB"));
    let drop = agreement
        .drop()
        .map(|points| format!("a top-1 drop of {points:.1} points"));
    Vec::from_iter(sqnr.into_iter().chain(drop)).join(" and ")
}

fn unmet(options: &QuantizeOptions, plain: &Mix, best: &Mix, layers: usize) -> Error {
    let sqnr = options.min_sqnr.map(|least| format!("{least} dB"));
    let drop = options
        .max_drop
        .map(|most| format!("a top-1 drop of at most {most} points"));
    let mut reached = format!(
        "with {layers} of {layers} layers in integers it gives {}",
        score(&plain.agreement)
    );
    if let kept @ 1.. = best.kept() - plain.kept() {
        reached += &format!(
            ", and with only {} it gives {}",
            layers - kept,
            score(&best.agreement)
        );
    }
    Error::TargetNotMet {
        target: Vec::from_iter(sqnr.into_iter().chain(drop)).join(" and "),
        reached,
    }
}

/// For each of `layers`, the noise at the outputs when it alone is quantized.
fn noises(
    recipe: &Recipe,
    precisions: &Precisions,
    layers: &[usize],
    exemplars: &[Vec<Tensor>],
    options: &QuantizeOptions,
    report: &mut Report,
) -> Result<Vec<f64>> {
    let run = |graph: &Graph| -> Result<Vec<Vec<Tensor>>> {
        let session = Session::new(graph, &options.session)?;
        let run = |inputs: &Vec<Tensor>| {
            Ok(session.run(&Vec::from_iter(inputs.iter().map(Input::from)))?)
        };
        exemplars.iter().map(run).collect()
    };
    let expected = run(&recipe.graph)?;
    let alone = |(done, &layer): (usize, &usize)| {
        Progress::report(report, "trying each layer", done, layers.len())?;
        let others = layers.iter().copied().filter(|&other| other != layer);
        let precisions = precisions.with(others, Precision::KEPT);
        let mut agreement = Agreement::default();
        for (expected, actual) in expected
            .iter()
            .zip(run(&recipe.lowered(&precisions, &recipe.biases)?)?)
        {
            agreement.add(expected, &actual, &[]);
        }
        // With no float output to tell them apart, all layers count alike.
        Ok(agreement
            .noise()
            .map_or(1.0, |noise| noise.min(f32::MAX.into())))
    };
    layers.iter().enumerate().map(alone).collect()
}

/// A layer costs its share of the multiply-adds plus its share of the weights.
fn costs(graph: &Graph, layers: &[usize]) -> Vec<usize> {
    let all_macs = graph.multiply_adds();
    let macs: Vec<f64> = layers.iter().map(|&at| all_macs[at] as f64).collect();
    let constants = |&at: &usize| {
        graph.nodes()[at]
            .inputs
            .iter()
            .filter_map(|&id| graph.constant(id))
    };
    let weights = layers
        .iter()
        .map(|at| constants(at).map(|tensor| tensor.len() as f64).sum());
    let weights: Vec<f64> = weights.collect();
    let [total_macs, total_weights] =
        [&macs, &weights].map(|parts| parts.iter().sum::<f64>().max(1.0));
    let shares = macs
        .iter()
        .zip(&weights)
        .map(|(macs, weights)| macs / total_macs + weights / total_weights);
    shares
        .map(|share| ((share / 2.0 * UNITS).ceil() as usize).max(1))
        .collect()
}

/// Sets of positions, by rising cost, each leaving the least noise that its cost can buy. None is
/// empty, and none holds every position.
fn frontier(costs: &[usize], noises: &[f64]) -> Vec<Vec<usize>> {
    let total: usize = costs.iter().sum();
    // By budget: the least noise of the items so far that are left out.
    let mut left = vec![0.0; total];
    let mut taken = Vec::with_capacity(costs.len());
    for (&cost, &noise) in costs.iter().zip(noises) {
        let mut takes = vec![false; total];
        for budget in (0..total).rev() {
            takes[budget] = budget >= cost && left[budget - cost] < left[budget] + noise;
            left[budget] = if takes[budget] {
                left[budget - cost]
            } else {
                left[budget] + noise
            };
        }
        taken.push(takes);
    }
    let set = |mut budget: usize| {
        let mut set = Vec::new();
        for (item, takes) in taken.iter().enumerate().rev() {
            if takes[budget] {
                set.push(item);
                budget -= costs[item];
            }
        }
        set
    };
    let (Some(&(mut last)), Some(&least)) = (left.first(), left.last()) else {
        return Vec::new();
    };
    let mut sets = Vec::new();
    for (budget, &noise) in left.iter().enumerate() {
        if noise < last && (noise <= WORTH_TRYING * last || noise == least) {
            sets.push(set(budget));
            last = noise;
        }
    }
    sets
}

#[cfg(test)]
mod tests {
    use super::frontier;

    #[test]
    fn two_cheap_layers_can_beat_the_noisiest() {
        let sets = frontier(&[5, 2, 2], &[10.0, 6.0, 7.0]);
        assert_eq!(sets, [vec![2], vec![2, 1], vec![2, 0]]);
    }

    #[test]
    fn one_layer_leaves_no_choice() {
        assert!(frontier(&[3], &[1.0]).is_empty());
        assert!(frontier(&[], &[]).is_empty());
    }
}
