//! How many samples go into each run of calibration or of a comparison.

use qgraph::{Graph, Tensor};
use qruntime::{Input, Session};

use crate::SessionOptions;
use crate::data::{self, Batch, Source};

/// So many samples are run together and alone, to see whether that matters.
const SAMPLES_TRIED: usize = 4;

/// The sizes for [`data::batches_of`]. Samples go singly unless that would change the results of
/// one of `graphs`, which take the same inputs.
pub(crate) fn run_sizes(
    data: &dyn Source,
    graphs: &[&Graph],
    options: &SessionOptions,
) -> Vec<usize> {
    let needs_company = |graph: &&Graph| {
        graph.samples_per_run().is_none()
            && (!data::guards_admit(data, graph, 1)
                || !graph.samples_are_independent() && is_seen_to_mix(data, graph, options))
    };
    match data.batch_sizes() {
        _ if !graphs.iter().any(needs_company) => vec![1],
        [] => vec![data.len()],
        given => given.to_vec(),
    }
}

/// Many a graph that cannot be shown to keep its samples apart does so. As every sum has a fixed
/// order, a sample then gets the same bits in any company.
fn is_seen_to_mix(data: &dyn Source, graph: &Graph, options: &SessionOptions) -> bool {
    let has_company = |batch: &Batch| batch.names.len() > 1;
    let mut batches = data::batches(data, graph, SAMPLES_TRIED).map_while(Result::ok);
    // Whatever fails here fails again in the real run, and is reported there.
    let (Some(batch), Ok(session)) = (
        batches.find(has_company),
        Session::observing(graph, options, &[]),
    ) else {
        return false;
    };
    let run = |inputs: &[Tensor]| session.run(&Vec::from_iter(inputs.iter().map(Input::from)));
    let together = run(&batch.inputs);
    (0..batch.names.len()).any(|sample| {
        let (Ok(together), Ok(alone)) = (&together, run(&data::cycled(&batch, graph, sample, 1)))
        else {
            return true;
        };
        together.iter().zip(&alone).any(|(all, own)| {
            let part = data::rows(all, sample, 1).filter(|_| all.shape() != own.shape());
            part.as_ref().unwrap_or(all).bytes() != own.bytes()
        })
    })
}
