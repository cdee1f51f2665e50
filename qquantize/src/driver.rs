//! The stages, in order.
//!
//! A stage's `request` says what it needs measured, and its `apply` writes what follows into the
//! [`Recipe`]. Requests that do not depend on each other share one reading of the data.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::ops::ControlFlow;

use qgraph::Graph;
use qruntime::FloatEnvironment;

use crate::collect::exemplars::Exemplars;
use crate::collect::{Answers, Batch, Collector, Measure, Pass, Stage};
use crate::progress::Report;
use crate::recipe::{Recipe, Why};
use crate::{Accuracy, QuantizeOptions, Result, Statistics, named_outputs};
use crate::{activations, bias, equalize, roles, search, weights};

/// A quantized model, and what its graph does not show.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantized {
    /// Lowered to integer operators.
    pub graph: Graph,
    /// The options that made it.
    pub options: QuantizeOptions,
    /// The signal-to-noise ratio of its worst float output on the data, in decibels.
    pub sqnr_db: Option<f64>,
    /// How each output did, and what the search raised. `None` without data.
    pub accuracy: Option<Accuracy>,
    /// The results of nodes that the options, or their target, kept in float.
    pub kept: BTreeSet<String>,
    /// Those of layers that stay in float because a scale taken at run time would spoil them.
    pub unscalable: BTreeSet<String>,
    /// The results of multiplications that were added to even out channels.
    pub equalizers: BTreeSet<String>,
    /// Values that are the float model's times a gain for each channel.
    pub rescaled: BTreeSet<String>,
    /// Anything else that its user should know.
    pub notices: Vec<String>,
    /// Names the samples that were left out. Unlike all else here, it depends on their order.
    pub warning: Option<String>,
}

/// Quantizes a float graph to 8 bits, or to 4-bit weights, with activation ranges measured on `batches`.
///
/// Give it what [`qgraph::simplify`] gives, in which batch norm and constants are folded.
pub fn quantize(graph: &Graph, batches: &[Batch], options: &QuantizeOptions) -> Result<Quantized> {
    let answers = Answers::of(graph);
    let samples = batches.iter().map(|batch| batch.names.len()).sum();
    let mut measure = |pass: &Pass, report: &mut Report| {
        let mut batches = batches.iter().cloned().map(Ok);
        pass.measure_knowing(&answers, &mut batches, samples, &options.session, report)
    };
    quantize_with(graph, &mut measure, options, &mut |_| {
        ControlFlow::Continue(())
    })
}

/// As [`quantize`], for data that is streamed or lies in shards.
///
/// For each pass, `measure` must call [`Pass::measure`] on every shard and
/// [merge](Statistics::merge) the results. If `report` breaks, the work ends with
/// [`Error::Cancelled`](crate::Error::Cancelled).
///
/// If it is given the graph itself, it frees the weights that equalization replaces.
pub fn quantize_with<'a>(
    given: impl Borrow<Graph>,
    measure: &'a mut Measure<'a>,
    options: &QuantizeOptions,
    report: &mut Report,
) -> Result<Quantized> {
    let _environment = FloatEnvironment::standard();
    let graph = given.borrow();
    let mut recipe = start(graph, options)?;
    let data = &mut Collector::new(measure, &recipe)?;

    // This changes the graph, so it cannot share the others' reading.
    let (bundles, wanted) = equalize::request(&recipe, options);
    let seen = wanted.map(|wanted| data.survey(graph, wanted, report));
    // Only gains through a clamp can make the recipe's graph differ from the user's.
    let may_differ = bundles.iter().any(|bundle| !bundle.limits.is_empty());
    let original = (may_differ || options.metric.is_some()).then(|| graph.clone());
    drop(given);
    equalize::apply(
        &mut recipe,
        &bundles,
        &seen.transpose()?.unwrap_or_default(),
        &data.findings,
        options,
        report,
    )?;

    let original = original.unwrap_or_else(|| recipe.graph.clone());

    if options.dynamic {
        activations::apply_dynamic(&mut recipe);
    }
    let exemplars = calibrate(&mut recipe, options, data, report)?;
    let found = search::apply(&mut recipe, &original, &exemplars, options, data, report)?;
    Ok(Quantized {
        sqnr_db: found.sqnr_db.map(|db| (db * 100.0).round() / 100.0),
        accuracy: Some(found.accuracy),
        warning: data.findings.warning(),
        ..finish(recipe, found.graph, options.clone())
    })
}

/// As [`quantize`], with no data: every layer's input is scaled at run time.
pub fn quantize_dynamic(graph: &Graph, options: &QuantizeOptions) -> Result<Quantized> {
    let _environment = FloatEnvironment::standard();
    let options = QuantizeOptions {
        dynamic: true,
        ..options.clone()
    };
    options.check_without_data()?;
    let mut recipe = start(graph, &options)?;
    equalize::apply_without_data(&mut recipe, &options)?;
    activations::apply_dynamic(&mut recipe);
    let report = &mut |_: &_| ControlFlow::Continue(());
    weights::apply(&mut recipe, &Statistics::default(), &options, report)?;
    search::apply_without_data(&mut recipe, &options)?;
    (recipe.blocks).prepare(&recipe.graph, &recipe.precisions, options.threads(), report)?;
    let lowered = recipe.lowered(&recipe.precisions, &recipe.biases)?;
    Ok(finish(recipe, lowered, options))
}

/// Refuses what can be refused before any data is read.
fn start(graph: &Graph, options: &QuantizeOptions) -> Result<Recipe> {
    options.check()?;
    named_outputs(graph, &options.outputs)?;
    let mut recipe = Recipe::new(graph, options)?;
    weights::nearest::check(graph, &recipe.precisions)?;

    let nodes = graph.nodes().iter().enumerate();
    let layers = Vec::from_iter(nodes.filter(|(_, node)| roles::is_quantizable(graph, node)));
    if layers.iter().all(|&(at, _)| recipe.precisions.is_float(at)) {
        let why = match layers.is_empty() {
            true => "the model has no convolution or linear layer with constant weights",
            false => "every layer was asked to stay in float",
        };
        recipe.notices.push(format!("nothing was quantized: {why}"));
    } else if options.has_blocks() && recipe.precisions.blocks().next().is_none() {
        let notice = "no weight has 4 bits: those are for linear layers and embeddings of 4,096 weights or \
                      more, in rows of about 32 or more";
        recipe.notices.push(notice.into());
    }
    Ok(recipe)
}

/// The stages that share one reading. Only what the search needs outlives it, as the rest can be large.
fn calibrate(
    recipe: &mut Recipe,
    options: &QuantizeOptions,
    data: &mut Collector,
    report: &mut Report,
) -> Result<Exemplars> {
    let placement = recipe.placement();

    let mut wanted = Statistics::default();
    if !options.dynamic {
        activations::request(recipe, &placement, &mut wanted);
    }
    weights::request(recipe, options, &mut wanted);
    bias::request(recipe, &placement, options, &mut wanted);
    search::request(recipe, options, &mut wanted);

    let pass = Pass::new(Stage::Ranges, &recipe.graph, wanted).of_reference(recipe.is_equivalent);
    let mut seen = if options.dynamic {
        data.measure(&pass, report)?
    } else {
        let grids = |half: &_| activations::grids(recipe, &placement, half, options);
        let (seen, held_out_grids) = match placement.measured() {
            [] => (data.measure(&pass, report)?, None),
            _ => data.measure_by_halves(pass, grids, report)?,
        };
        recipe.held_out_grids = held_out_grids;
        activations::apply(recipe, &placement, &seen, &data.findings, options)?;
        seen
    };

    weights::learn(recipe, &mut seen, options, data, report)?;
    weights::apply(recipe, &seen, options, report)?;
    // The means would be those of the largest samples.
    if data.findings.uneven.is_empty() {
        bias::apply(recipe, &seen);
    }
    Ok(seen.exemplars)
}

fn finish(recipe: Recipe, graph: Graph, options: QuantizeOptions) -> Quantized {
    let names = |why| {
        let nodes = recipe.precisions.floats(why);
        let results = nodes.map(|index| recipe.graph.nodes()[index].output());
        results
            .map(|id| recipe.graph.value(id).name.clone())
            .collect()
    };
    Quantized {
        graph,
        options,
        sqnr_db: None,
        accuracy: None,
        kept: names(Why::Kept),
        unscalable: names(Why::NeedsFixedScale),
        equalizers: names(Why::Equalizer),
        rescaled: recipe.rescaled.into_iter().collect(),
        notices: recipe.notices,
        warning: None,
    }
}
