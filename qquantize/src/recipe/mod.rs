//! All that the stages decided, from which a model is made with any precision for each node.

mod annotate;
mod kept;
mod precision;
mod subgraphs;

use std::collections::BTreeMap;

use qgraph::{Graph, Quantization, ValueId};
use qobserve::Range;

use crate::bias::Biases;
use crate::placement::Placement;

use crate::stats::channels::Channels;

use crate::weights::blocks::{self, Rounder};
use crate::weights::nearest::Weight;
use crate::{QuantizeOptions, Result};
pub(crate) use precision::{Precision, Precisions, Why};

/// For each value that is rounded if every layer has a fixed grid.
pub(crate) type Grids = BTreeMap<ValueId, Quantization>;

#[derive(Default)]
pub(crate) struct Recipe {
    /// The float model.
    pub graph: Graph,
    /// Whether that computes what the user's model does on any input.
    pub is_equivalent: bool,
    /// The values that are their namesakes in the user's model times gains.
    pub rescaled: Vec<String>,
    pub precisions: Precisions,
    /// Whether each output channel of a weight has its own scale.
    pub per_channel: bool,
    pub grids: Grids,
    /// The same without the samples that are [held out](crate::collect::HELD_OUT), if there are enough.
    pub held_out_grids: Option<Grids>,
    /// For each convolution's result that may be left unrounded.
    pub ranges: BTreeMap<ValueId, Range>,
    pub weights: BTreeMap<ValueId, Weight>,
    pub blocks: Rounder,
    /// Corrected for the rounded weights.
    pub biases: Biases,
    /// What the float model's layers read.
    pub channels: Channels,
    /// What the stages found that the graph will not show.
    pub notices: Vec<String>,
}

impl Recipe {
    /// With nothing decided but the nodes that the options keep in float, and those that get blocks.
    pub(crate) fn new(graph: &Graph, options: &QuantizeOptions) -> Result<Self> {
        let mut precisions = kept::matching(graph, &options.keep_float)?;
        if options.has_blocks() {
            blocks::assign(graph, &mut precisions);
        }
        Ok(Self {
            graph: graph.clone(),
            is_equivalent: true,
            per_channel: options.per_channel,
            precisions,
            ..Self::default()
        })
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement::new(&self.graph, &self.precisions)
    }

    /// The integer model. A search tries other precisions and biases than the recipe's own.
    pub(crate) fn lowered(&self, precisions: &Precisions, biases: &Biases) -> Result<Graph> {
        self.variant(precisions, biases, &self.grids, &self.outputs())
    }

    /// The same with other grids or outputs too.
    pub(crate) fn variant(
        &self,
        precisions: &Precisions,
        biases: &Biases,
        grids: &Grids,
        outputs: &[(String, ValueId)],
    ) -> Result<Graph> {
        Ok(qgraph::lower(
            &self.annotated(precisions, biases, grids, outputs)?,
        )?)
    }

    pub(crate) fn outputs(&self) -> Vec<(String, ValueId)> {
        let outputs = self.graph.outputs().iter();
        outputs.map(|it| (it.name.clone(), it.value)).collect()
    }

    /// Whether these precisions round any value to a fixed grid.
    pub(crate) fn has_grids(&self, precisions: &Precisions) -> bool {
        !Placement::new(&self.graph, precisions)
            .measured()
            .is_empty()
    }
}
