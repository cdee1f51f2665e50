//! Quantization, as a sequence of stages.
//!
//! 1. A [`Pass`] over the data measures each channel. [`bundles`] finds the channels that can be
//!    rescaled, [`equalize`] chooses their gains, and [`rescale`] applies them.
//! 2. [`placement`] decides what is rounded to a fixed grid. A second pass measures those values,
//!    [`calibration`] chooses their grids, and [`rows`] the layers that do better with run-time scales.
//! 3. [`weights`] or [`compensation`] rounds the weights, and [`bias`] makes up for their mean error.
//! 4. The [`recipe`] writes it all down as quantize and dequantize nodes. That is the form in which
//!    other tools' models arrive, so the same lowering finishes the job.
//! 5. Passes of the quantized model correct its [`drift`] and measure the result. If that misses a
//!    target, [`mixed`] finds layers to leave in float.

mod agreement;
mod answers;
mod bias;
mod bundles;
mod calibration;
mod channels;
mod compensation;
mod drift;
mod dynamic;
mod equalize;
mod exemplars;
mod feed;
mod filters;
mod gram;
mod groups;
mod kept;
mod mixed;
mod options;
mod parallel;
mod pass;
mod placement;
mod recipe;
mod rescale;
mod roles;
mod rows;
mod statistics;
mod weights;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use qgraph::Graph;

use crate::record::Record;
use crate::{Progress, Result};
pub(crate) use answers::Answers;
use channels::Channels;
use drift::Gauge;
use exemplars::Exemplars;
use kept::Nodes;
use mixed::Mix;
pub use options::{Effort, QuantizeOptions};
pub use pass::Pass;
use pass::Stage;
use placement::Placement;
use recipe::Recipe;
use rescale::Rescaled;
pub(crate) use roles::saturation;
pub use statistics::Statistics;

pub(crate) type Report<'a> = dyn FnMut(&Progress) -> ControlFlow<()> + 'a;
/// Runs a pass over all the data, wherever that is.
pub(crate) type Measure<'a> = dyn FnMut(&Pass, &mut Report) -> Result<Statistics> + 'a;

/// The channels' gains need only a rough idea of the data, which saves most of a pass: they are
/// measured on the samples with these fingerprints, a third of all,
const SURVEYED: u64 = u64::MAX / 3;
/// and on the others too if that makes fewer than this.
const ENOUGH_SURVEYED: u64 = 24;

struct Quantizer<'a> {
    options: &'a QuantizeOptions,
    measure: &'a mut Measure<'a>,
    /// How many the passes so far have seen.
    samples: u64,
}

/// Gives the lowered graph, with its [`Record`].
pub(crate) fn quantize<'a>(
    graph: &Graph,
    options: &'a QuantizeOptions,
    measure: &'a mut Measure<'a>,
    report: &mut Report,
) -> Result<Graph> {
    let kept = checked(graph, options)?;

    let mut quantizer = Quantizer {
        options,
        measure,
        samples: 0,
    };
    let rescaled = quantizer.equalize(graph, &kept, report)?;
    let mut record = Record {
        equalizers: names(&rescaled.graph, &rescaled.multiplications),
        rescaled: rescaled.scaled.iter().cloned().collect(),
        ..record(graph, &kept, options)
    };
    let (kept, is_equivalent) = (rescaled.kept.clone(), rescaled.is_equivalent);
    let (recipe, exemplars) = quantizer.calibrate(rescaled, &mut record.notices, report)?;

    let reference = if is_equivalent { &recipe.graph } else { graph };
    let mut mix = quantizer.attempt(reference, &recipe, kept, Stage::Check, report)?;
    if !mixed::meets(options, &mix.agreement)? {
        let mut attempt = |kept, report: &mut Report| {
            quantizer.attempt(reference, &recipe, kept, Stage::Search, report)
        };
        let found = mixed::search(
            &recipe,
            &mix,
            &exemplars.inputs()?,
            options,
            &mut attempt,
            report,
        )?;
        record.notices.push(mixed::notice(&recipe, &mix, &found)?);
        mix = found;
    }
    record.kept = names(&recipe.graph, &mix.kept);
    record.sqnr_db = mix
        .agreement
        .decibels()
        .map(|db| (db * 100.0).round() / 100.0);
    record.write(&mut mix.graph);
    Ok(mix.graph)
}

/// As [`quantize`], with every layer's input scaled at run time.
pub(crate) fn quantize_dynamic(graph: &Graph, options: &QuantizeOptions) -> Result<Graph> {
    let options = QuantizeOptions {
        dynamic: true,
        ..options.clone()
    };
    let kept = checked(graph, &options)?;
    let recipe = Recipe {
        graph: graph.clone(),
        dynamic: dynamic::everywhere(graph),
        weights: weights::round(graph, &kept, &options, &mut |_| ControlFlow::Continue(()))?,
        ..Recipe::default()
    };
    let mut lowered = recipe.lowered(&kept, &recipe.biases)?;
    record(graph, &kept, &options).write(&mut lowered);
    Ok(lowered)
}

impl Quantizer<'_> {
    fn measure(&mut self, pass: &Pass, report: &mut Report) -> Result<Statistics> {
        let seen = pass.accept((self.measure)(pass, report)?)?;
        self.samples = seen.samples();
        Ok(seen)
    }

    fn equalize(&mut self, graph: &Graph, kept: &Nodes, report: &mut Report) -> Result<Rescaled> {
        let options = self.options;
        let placement = Placement::new(graph, &Default::default(), kept);
        // Otherwise the input arrives as codes, and a multiplication would round it once more.
        let has_floats = |index: usize| {
            let node = &graph.nodes()[index];
            !kept.contains(&index)
                && (rows::takes_tokens(graph, node)
                    || node
                        .inputs
                        .first()
                        .is_some_and(|&x| placement.has_floats(x)))
        };
        let bundles = match options.equalize {
            true => bundles::find(graph, &has_floats),
            false => Vec::new(),
        };
        let mut channels = Channels::default();
        if !bundles.is_empty() || options.effort == Effort::High {
            let pass = || {
                Pass::new(
                    Stage::Channels,
                    graph,
                    Channels::requests(graph, &bundles, &placement),
                )
            };
            let mut seen = self.measure(&pass().on_part(0..=SURVEYED), report)?;
            if seen.full_batches < ENOUGH_SURVEYED {
                seen.merge(&self.measure(&pass().on_part(SURVEYED + 1..=u64::MAX), report)?)?;
            }
            channels = Channels::new(&seen);
        }
        let choose =
            |bundle: &_| equalize::gains(graph, bundle, &channels, kept, !options.per_channel);
        let gains = parallel::map(&bundles, options.threads(), choose, "equalizing", report)?;
        let chosen = bundles
            .iter()
            .zip(gains)
            .filter_map(|(bundle, gains)| Some((bundle, gains?)));
        rescale::rescale(graph, &Vec::from_iter(chosen), &channels, kept)
    }

    fn calibrate(
        &mut self,
        model: Rescaled,
        notices: &mut Vec<String>,
        report: &mut Report,
    ) -> Result<(Recipe, Exemplars)> {
        let (options, graph, kept) = (self.options, &model.graph, &model.kept);
        let placement =
            Placement::new(graph, &Default::default(), &(kept | &model.multiplications));
        let mut wanted = calibration::requests(graph, &placement);
        wanted.rows = rows::requests(graph, kept);
        if options.bias_correction {
            wanted.channels = Channels::requests(graph, &[], &placement).channels;
        }
        if options.effort == Effort::High {
            wanted.grams = compensation::requests(graph, kept, &model.channels);
        }
        if options.min_sqnr.or(options.max_drop).is_some() {
            wanted.exemplars = Exemplars::with_room(mixed::EXEMPLARS);
        }
        let pass = Pass::new(Stage::Ranges, graph, wanted).of_reference(model.is_equivalent);
        let seen = self.measure(&pass, report)?;
        let channels = Channels::new(&seen);
        let grids = calibration::grids(graph, &placement, &seen, options.range)?;

        let mut weights = weights::round(graph, kept, options, report)?;
        if options.effort == Effort::High {
            compensation::round(
                graph,
                kept,
                &seen.grams,
                &mut weights,
                options.threads(),
                report,
            )?;
        }
        let recipe = Recipe {
            dynamic: rows::choose(graph, &seen.rows, &model.multiplications),
            grids,
            ranges: calibration::ranges(graph, &seen),
            biases: bias::corrected(graph, &weights, &channels),
            weights,
            always_float: model.multiplications,
            channels,
            graph: model.graph,
        };
        notices.extend(calibration::notices(
            &recipe.graph,
            &recipe.placement(kept),
            &seen,
        ));
        Ok((recipe, seen.exemplars))
    }

    /// Makes the model that keeps these nodes in float, and compares it with the float `reference`.
    fn attempt(
        &mut self,
        reference: &Graph,
        recipe: &Recipe,
        kept: Nodes,
        stage: Stage,
        report: &mut Report,
    ) -> Result<Mix> {
        let mut biases = recipe.biases.clone();
        let layers = drift::last_layers(recipe, &kept, self.samples);
        if !layers.is_empty() {
            let gauge = Gauge::new(recipe.lowered(&kept, &biases)?, recipe, &layers)?;
            let pass = Pass::new(Stage::Drift, &gauge.graph, gauge.requests(recipe));
            gauge.correct(
                recipe,
                &Channels::new(&self.measure(&pass, report)?),
                &mut biases,
            );
        }
        let graph = recipe.lowered(&kept, &biases)?;
        let pass = Pass::new(stage, reference, Statistics::default()).against(&graph);
        let agreement = self.measure(&pass, report)?.agreement;
        Ok(Mix {
            kept,
            graph,
            agreement,
        })
    }
}

/// Refuses what can be refused before any data is read, and gives the nodes to keep in float.
fn checked(graph: &Graph, options: &QuantizeOptions) -> Result<Nodes> {
    options.check()?;
    let kept = kept::matching(graph, &options.keep_float)?;
    weights::check(graph, &kept)?;
    Ok(kept)
}

/// What is known before any data.
fn record(graph: &Graph, kept: &Nodes, options: &QuantizeOptions) -> Record {
    let nodes = graph.nodes().iter().enumerate();
    let layers = Vec::from_iter(nodes.filter(|(_, node)| roles::is_quantizable(graph, node)));
    let nothing = match layers.iter().all(|(index, _)| kept.contains(index)) {
        true if layers.is_empty() => {
            Some("the model has no convolution or linear layer with constant weights")
        }
        true => Some("every layer was asked to stay in float"),
        false => None,
    };
    Record {
        options: Some(options.clone()),
        kept: names(graph, kept),
        notices: Vec::from_iter(nothing.map(|why| format!("nothing was quantized: {why}"))),
        ..Record::default()
    }
}

fn names(graph: &Graph, nodes: &Nodes) -> BTreeSet<String> {
    let results = nodes.iter().map(|&index| graph.nodes()[index].output());
    results.map(|id| graph.value(id).name.clone()).collect()
}
