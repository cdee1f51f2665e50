//! Layers within control flow. No range is measured there, so they scale their inputs at run time.

use std::ops::ControlFlow;

use qgraph::{Graph, Op};

use super::{Precision, Recipe};
use crate::activations::dynamic;
use crate::roles::has_layers_within;
use crate::{QuantizeOptions, Result, Statistics, weights};

impl Recipe {
    /// `op` with each of its layers at `least` this precision.
    pub(super) fn with_subgraphs_annotated(&self, op: &Op, least: Precision) -> Result<Op> {
        let mut options = QuantizeOptions {
            per_channel: self.per_channel,
            ..Default::default()
        };
        options.session = options.session.with_threads(1);
        op.map_subgraphs(|graph: &Graph| {
            let mut inner = Self::new(graph, &options)?;
            weights::nearest::check(graph, &inner.precisions)?;
            let nested = graph
                .nodes()
                .iter()
                .enumerate()
                .filter(|(_, node)| has_layers_within(node));
            let nested = nested.map(|(at, _)| (at, least));
            // In a loop, the last layer feeds the first.
            for (at, own) in dynamic::everywhere(graph, !matches!(op, Op::If { .. }))
                .into_iter()
                .chain(nested)
            {
                let is_enough =
                    least == Precision::Fixed || own == Precision::Int16 { weights_too: true };
                inner
                    .precisions
                    .set(at, if is_enough { own } else { least });
            }
            weights::apply(&mut inner, &Statistics::default(), &options, &mut |_| {
                ControlFlow::Continue(())
            })?;
            inner.annotated(
                &inner.precisions,
                &inner.biases,
                &inner.grids,
                &inner.outputs(),
            )
        })
    }
}
