//! Static quantization, as a sequence of stages.
//!
//! [`placement`] decides from the graph alone what is rounded, [`calibration`] measures those
//! values and chooses their grids, [`weights`] rounds the weights, and [`annotation`] writes it all
//! down as quantize and dequantize nodes. That is the form in which other tools' models arrive, so
//! the same lowering finishes the job.

mod annotation;
mod calibration;
mod placement;
mod weights;

use std::ops::ControlFlow;

use qgraph::Graph;

use crate::data::Source;
use crate::{Error, RangeMethod, Result, SessionOptions};
use placement::Placement;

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
    let mut notices = Vec::new();
    let placement = Placement::new(graph);
    if placement.layers().is_empty() {
        notices.push(
            "nothing was quantized: the model has no convolution or linear layer with constant \
             weights"
                .into(),
        );
    }
    // Before the data, so that broken weights are refused at once.
    let weights = weights::round(graph, &placement, options.per_channel)?;

    let mut report = |done| {
        let step = Progress {
            stage: "calibrating",
            done,
            total: Some(data.len()),
        };
        match progress(&step) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        }
    };
    let statistics = calibration::measure(graph, &placement, data, &options.session, &mut report)?;
    notices.extend(statistics.notices(graph, &placement));
    let grids = statistics.grids(options.range)?;

    let annotated = annotation::annotate(graph, &placement, &grids, &weights)?;
    Ok((qgraph::lower(&annotated)?, notices))
}
