//! Making the model for some precisions, and measuring it on all the data.

use qgraph::Graph;

use crate::collect::{Collector, Pass, Stage};
use crate::progress::Report;
use crate::recipe::{Precisions, Recipe};
use crate::stats::agreement::{Agreement, Fidelity, OutputKind};
use crate::{QuantizeOptions, Result, Statistics, bias};

/// A model, and how it did.
pub(super) struct Trial {
    pub precisions: Precisions,
    pub graph: Graph,
    /// Of the outputs that matter.
    pub agreement: Agreement,
    /// The same on half of the samples, had only the others set the fixed ranges.
    pub held_out: Option<Agreement>,
    /// The user's metric of the float model and of this one, if the target needs it.
    pub metric: Option<[f64; 2]>,
}

impl Trial {
    pub(super) fn agreements(&self) -> impl Iterator<Item = &Agreement> {
        std::iter::once(&self.agreement).chain(&self.held_out)
    }

    pub(super) fn kinds(&self) -> Vec<OutputKind> {
        self.agreement.kinds()
    }
}

/// All that the trials of one search share.
pub(super) struct Judge<'a, 'data> {
    pub recipe: &'a Recipe,
    /// The float model that they are held against.
    pub reference: &'a Graph,
    /// The positions of the outputs that matter.
    pub judged: Vec<usize>,
    /// The user's metric of the float model.
    pub float_metric: Option<f64>,
    pub options: &'a QuantizeOptions,
    pub data: &'a mut Collector<'data>,
}

impl Judge<'_, '_> {
    pub(super) fn attempt(
        &mut self,
        precisions: Precisions,
        stage: Stage,
        report: &mut Report,
    ) -> Result<Trial> {
        let recipe = self.recipe;
        (recipe.blocks).prepare(&recipe.graph, &precisions, self.options.threads(), report)?;
        let biases = bias::without_drift(recipe, &precisions, self.data, report)?;
        let graph = recipe.lowered(&precisions, &biases)?;
        let understudy = recipe
            .held_out_grids
            .as_ref()
            .filter(|_| recipe.has_grids(&precisions));
        let understudy =
            understudy.map(|grids| recipe.variant(&precisions, &biases, grids, &recipe.outputs()));
        let understudy = understudy.transpose()?;

        let pass = Pass::new(stage, self.reference, Statistics::default());
        let pass = pass.against(&graph, understudy.as_ref(), &self.judged);
        let seen = self.data.measure(&pass, report)?;
        Ok(Trial {
            precisions,
            agreement: seen.agreement,
            held_out: understudy.map(|_| seen.held_out),
            metric: match self.options.max_drop {
                Some(_) => self.metric(&graph)?,
                None => None,
            },
            graph,
        })
    }

    /// The user's metric of the float model, and of this one.
    pub(super) fn metric(&self, graph: &Graph) -> Result<Option<[f64; 2]>> {
        let metric = self.options.metric.as_ref().map(|metric| metric.of(graph));
        Ok(self.float_metric.zip(metric.transpose()?).map(Into::into))
    }

    pub(super) fn fidelities(&self, agreement: &Agreement) -> Vec<Fidelity> {
        let judged = self.judged.iter();
        agreement.fidelities(judged.map(|&at| self.reference.outputs()[at].name.as_str()))
    }
}
