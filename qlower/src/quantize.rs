//! Quantization, as a sequence of stages.
//!
//! [`rows`] or [`dynamic`] says which layers scale their inputs at run time, [`placement`] decides
//! from that and the graph what is rounded to a fixed grid, [`calibration`] measures those values
//! and chooses their grids, [`weights`] rounds the weights, and [`annotation`] writes it all down as
//! quantize and dequantize nodes. That is the form in which other tools' models arrive, so the same
//! lowering finishes the job.

mod annotation;
mod calibration;
mod dynamic;
mod feed;
mod placement;
mod roles;
mod rows;
mod weights;

use std::ops::ControlFlow;

use qgraph::Graph;

use crate::data::Source;
use crate::{RangeMethod, Result, SessionOptions};
use feed::Feed;
use placement::Placement;
pub(crate) use roles::saturation;

/// How to quantize. The defaults suit most models.
///
/// ```
/// let mut options = qlower::QuantizeOptions::default();
/// options.range = qlower::RangeMethod::Percentile(99.99);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// How the range of each activation is chosen. The default is the least squared error.
    pub range: RangeMethod,
    /// Whether each output channel's weights get their own scale, as they do by default.
    pub per_channel: bool,
    /// How the float model is run on the data. It has no effect on the result.
    pub session: SessionOptions,
}

impl Default for QuantizeOptions {
    fn default() -> Self {
        Self {
            range: RangeMethod::SquaredError,
            per_channel: true,
            session: SessionOptions::default(),
        }
    }
}

/// How far one stage of long work has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done, in a word or two for a progress bar.
    pub stage: &'static str,
    /// The samples that this stage has finished.
    pub done: usize,
    /// The samples that it will go through, if that is known.
    pub total: Option<usize>,
}

/// Gives the lowered graph, and notices for its summary.
pub(crate) fn quantize(
    graph: &Graph,
    data: &dyn Source,
    options: &QuantizeOptions,
    progress: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
) -> Result<(Graph, Vec<String>)> {
    options.range.check()?;
    // Before the data, so that broken weights are refused at once.
    let weights = weights::round(graph, options.per_channel)?;
    let mut feed = Feed {
        graph,
        data,
        options: &options.session,
        progress,
    };
    let placement = Placement::new(graph, rows::choose(graph, &mut feed)?);
    let statistics = calibration::measure(graph, &placement, &mut feed)?;
    let grids = statistics.grids(&placement, options.range)?;

    let ranges = statistics.unrounded();
    let annotated = annotation::annotate(graph, &placement, &grids, ranges, &weights)?;
    let mut notices = notices(graph);
    notices.extend(statistics.notices(graph, &placement));
    Ok((qgraph::lower(&annotated)?, notices))
}

/// As [`quantize`], with every layer's input scaled at run time.
pub(crate) fn quantize_dynamic(
    graph: &Graph,
    options: &QuantizeOptions,
) -> Result<(Graph, Vec<String>)> {
    let weights = weights::round(graph, options.per_channel)?;
    let placement = Placement::new(graph, dynamic::everywhere(graph));
    let annotated = annotation::annotate(graph, &placement, &[], [], &weights)?;
    Ok((qgraph::lower(&annotated)?, notices(graph)))
}

fn notices(graph: &Graph) -> Vec<String> {
    let quantized =
        |node| weights::position(graph, node).is_some() || roles::is_product(graph, node);
    match graph.nodes().iter().any(quantized) {
        true => Vec::new(),
        false => vec![
            "nothing was quantized: the model has no convolution or linear layer with constant \
             weights"
                .into(),
        ],
    }
}
