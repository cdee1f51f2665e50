//! Stage 6: measuring the quantized model, and raising precisions if it misses its [`target`].
//!
//! Each layer has a [`ladder`] of precisions, with a [`cost`] and, from a [`probe`], an estimated loss for
//! each. Those give the [`path`] on which layers are raised, and a few [`trial`]s find where to stop.

mod cost;
mod ladder;
mod outcome;
mod path;
mod probe;
mod target;
mod trial;

use qgraph::Graph;

use crate::collect::exemplars::{Exemplar, Exemplars};
use crate::collect::{Collector, Stage};
use crate::padding::windows;
use crate::progress::Report;
use crate::recipe::Recipe;
use crate::roles::feeds_layer;
use crate::weights::blocks;
use crate::{Error, QuantizeOptions, Result, Statistics, named_outputs};
use ladder::Ladder;
pub use outcome::{Accuracy, Raised};
use path::{Path, Reach};
use probe::Prober;
use target::Target;
use trial::{Judge, Trial};

/// For the default target, every step is taken that saves this share of the target's noise for the cost
/// of a whole model. To stop at the target itself would leave no margin for other data.
const BARGAIN: f64 = 0.5;

/// Without data, the last layers get these bits, since all their errors reach the result.
const BITS_OF_HEADS: usize = 6;

/// The model that a search settles on.
pub(crate) struct Found {
    pub graph: Graph,
    pub sqnr_db: Option<f64>,
    pub accuracy: Accuracy,
}

pub(crate) fn request(recipe: &Recipe, options: &QuantizeOptions, wanted: &mut Statistics) {
    if options.search {
        let batch = recipe.graph.samples_per_run().unwrap_or(1).max(1);
        wanted.exemplars = Exemplars::with_room(probe::EXEMPLARS.div_ceil(batch));
    }
}

/// Settles the recipe's precisions, by how well they follow `original`.
pub(crate) fn apply(
    recipe: &mut Recipe,
    original: &Graph,
    exemplars: &Exemplars,
    options: &QuantizeOptions,
    data: &mut Collector,
    report: &mut Report,
) -> Result<Found> {
    let float_metric = options.metric.as_ref().map(|metric| metric.of(original));
    let mut judge = Judge {
        recipe,
        // The outputs of the recipe's graph are known from calibration.
        reference: if recipe.is_equivalent {
            &recipe.graph
        } else {
            original
        },
        judged: named_outputs(original, &options.outputs)?,
        float_metric: float_metric.transpose()?,
        options,
        data,
    };
    let target = Target::of(options);
    let mut trial = judge.attempt(recipe.precisions.clone(), Stage::Check, report)?;
    let mut raised = None;
    if options.search && !target.is_met(&trial, options)? {
        let ladders = estimated(&judge, &trial, &exemplars.runs()?, report)?;
        let mut search = Search {
            judge: &mut judge,
            ladders: &ladders,
            plain: &trial,
            report,
        };
        let found = match target {
            Target::Explicit => Some(search.require(target)?),
            _ => search.by_default()?,
        };
        if let Some(found) = found {
            raised = Raised::new(&judge, &ladders, &trial, &found)?;
            trial = found;
        }
    }
    if trial.metric.is_none() {
        trial.metric = judge.metric(&trial.graph)?;
    }
    let accuracy = Accuracy {
        raised,
        ..Accuracy::new(&judge, &trial, target.is_met(&trial, options)?)
    };
    recipe.precisions = trial.precisions;
    Ok(Found {
        graph: trial.graph,
        sqnr_db: trial.agreement.decibels(),
        accuracy,
    })
}

/// Spends the bits that a search could on a guess: first on the last layers, unless they are most of the model, and then as
/// if all others caused the same loss, which favours the smallest.
pub(crate) fn apply_without_data(recipe: &mut Recipe, options: &QuantizeOptions) -> Result<()> {
    if !(options.search && options.has_blocks()) {
        return Ok(());
    }
    let (graph, precisions) = (&recipe.graph, &recipe.precisions);
    let bound = graph.bind(&graph.typical_bindings())?;
    let mut ladders = ladder::ladders(&bound, precisions, &Default::default());
    ladders.retain(Ladder::has_blocks);
    let feeds_layer = feeds_layer(graph);
    let is_head = |ladder: &Ladder| !feeds_layer[graph.nodes()[ladder.node].output().index()];
    let lead = |ladder: &Ladder| ladder.work.weights * if is_head(ladder) { 1.0 } else { -1.0 };
    let raises_heads = ladders.iter().map(lead).sum::<f64>() <= 0.0;
    let is_raised = Vec::from_iter(ladders.iter().map(|it| raises_heads && is_head(it)));
    for (ladder, &is_raised) in ladders.iter_mut().zip(&is_raised) {
        ladder.lose_in_blocks(if is_raised { f32::MAX.into() } else { 1.0 });
        ladder.rungs.truncate(ladder.clean() + 1);
    }
    let path = Path::new(&ladders, Reach::Cheap);
    let mut rungs = path.rungs(path.bargains(0.0));
    for (rung, _) in rungs.iter_mut().zip(is_raised).filter(|it| it.1) {
        *rung = BITS_OF_HEADS - blocks::FEWEST_BITS;
    }
    recipe.precisions = ladder::on_rungs(&ladders, precisions, |at| rungs[at]);
    Ok(())
}

/// The ladders, with their costs at the size of a real sample, and their losses.
fn estimated(
    judge: &Judge,
    plain: &Trial,
    exemplars: &[Exemplar],
    report: &mut Report,
) -> Result<Vec<Ladder>> {
    let recipe = judge.recipe;
    let sample = exemplars.first().ok_or(Error::NoSamples)?;
    let shapes = Vec::from_iter(sample.inputs.iter().map(|input| input.shape()));
    let bound = recipe.graph.bind(&recipe.graph.bindings(&shapes)?)?;
    let unscalable = windows::unscalable(&recipe.graph);
    let mut ladders = ladder::ladders(&bound, &plain.precisions, &unscalable);
    let prober = Prober {
        recipe,
        grids: recipe.held_out_grids.as_ref().unwrap_or(&recipe.grids),
        exemplars,
        judged: &judge.judged,
        kinds: &plain.kinds(),
        options: judge.options,
    };
    prober.estimate(&mut ladders, report)?;
    Ok(ladders)
}

struct Search<'a, 'judge, 'data, 'report> {
    judge: &'a mut Judge<'judge, 'data>,
    ladders: &'a [Ladder],
    /// The model that missed the target.
    plain: &'a Trial,
    report: &'a mut Report<'report>,
}

impl Search<'_, '_, '_, '_> {
    /// Pursues the default target as far as that is cheap, and further only if the result would be of
    /// no use. `None` keeps the plain model.
    fn by_default(&mut self) -> Result<Option<Trial>> {
        let (options, path) = (self.judge.options, Path::new(self.ladders, Reach::Cheap));
        let steps = path.bargains(BARGAIN);
        let bargain = (steps > 0)
            .then(|| self.attempt(&path, steps))
            .transpose()?;
        let bargain = bargain.filter(|trial| target::excess(trial) < target::excess(self.plain));
        let best = bargain.as_ref().unwrap_or(self.plain);
        if Target::Default.is_met(best, options)? {
            return Ok(bargain);
        }
        if path.least_loss() <= 1.0
            && let Some(Ok(trial)) = self.bisect(&path, steps, Target::Default)?
        {
            return Ok(Some(trial));
        }
        match Target::Tolerable.is_met(best, options)? {
            true => Ok(bargain),
            false => self.require(Target::Tolerable).map(Some),
        }
    }

    /// The cheapest model that meets `target`, with layers in float only if integers cannot.
    fn require(&mut self, target: Target) -> Result<Trial> {
        let mut dearest = None;
        for reach in [Reach::Integers, Reach::Float] {
            let path = Path::new(self.ladders, reach);
            match self.bisect(&path, 0, target)? {
                Some(Ok(trial)) => return Ok(trial),
                Some(Err(trial)) => dearest = Some(trial),
                None => {}
            }
        }
        let mut reached = format!(
            "in {} bits it gives {}",
            self.judge.options.weights,
            self.score(self.plain)
        );
        if let Some(dearest) = dearest {
            reached += &format!("; at best, {}", self.score(&dearest));
        }
        let target = target.describe(self.judge.options);
        Err(Error::TargetNotMet { target, reached })
    }

    /// The first model beyond `first` steps that meets `target`, or else the last, if there is any.
    fn bisect(
        &mut self,
        path: &Path,
        first: usize,
        target: Target,
    ) -> Result<Option<Result<Trial, Trial>>> {
        let (options, stops) = (self.judge.options, path.stops(first));
        let Some(&last) = stops.last() else {
            return Ok(None);
        };
        let mut best = self.attempt(path, last)?;
        if !target.is_met(&best, options)? {
            return Ok(Some(Err(best)));
        }
        let (mut low, mut high) = (0, stops.len() - 1);
        while low < high {
            let middle = low.midpoint(high);
            let trial = self.attempt(path, stops[middle])?;
            match target.is_met(&trial, options)? {
                true => (best, high) = (trial, middle),
                false => low = middle + 1,
            }
        }
        Ok(Some(Ok(best)))
    }

    fn attempt(&mut self, path: &Path, steps: usize) -> Result<Trial> {
        let rungs = path.rungs(steps);
        let precisions = ladder::on_rungs(self.ladders, &self.plain.precisions, |at| rungs[at]);
        self.judge.attempt(precisions, Stage::Search, self.report)
    }

    /// For a message.
    fn score(&self, trial: &Trial) -> String {
        let outputs = self.judge.fidelities(&trial.agreement);
        let pooled = trial
            .agreement
            .decibels()
            .map(|ratio| format!("{ratio:.1} dB in all"));
        let drop = match trial.metric {
            Some([float, quantized]) => Some(format!("a metric of {quantized} against {float}")),
            None => trial
                .agreement
                .drop()
                .map(|points| format!("a top-1 drop of {points:.1} points")),
        };
        let outputs = outputs.iter().map(|it| format!("{it} ({:?})", it.output));
        Vec::from_iter(pooled.into_iter().chain(drop).chain(outputs)).join(", ")
    }
}
