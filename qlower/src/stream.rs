//! The state that calibration data meets.

use qgraph::{Graph, Tensor};
use qruntime::{Input, Session};

use crate::{Result, SessionOptions};

/// Gives each run's inputs the carried ones. Without a context, samples follow on each other.
pub(crate) struct Stream<'a> {
    graph: &'a Graph,
    session: Option<Session>,
    carried: Vec<Tensor>,
}

impl<'a> Stream<'a> {
    pub fn new(graph: &'a Graph, options: &SessionOptions) -> Result<Self> {
        let session = graph
            .state()
            .is_stream()
            .then(|| Session::observing(graph, options, &[]))
            .transpose()?;
        Ok(Self {
            graph,
            session,
            carried: Vec::new(),
        })
    }

    pub fn complete(&mut self, given: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if self.graph.state().is_empty() {
            return Ok(given);
        }
        let Some(session) = &self.session else {
            return Ok(self.graph.first_call(&given)?);
        };
        let run = |inputs: &[Tensor]| session.run(&Vec::from_iter(inputs.iter().map(Input::from)));
        let mut inputs = [&given[..], &self.carried].concat();
        // A sequence starts at first, and again where the last cannot go on, as when its cache is full.
        let mut outputs = match run(&inputs) {
            Ok(outputs) => outputs,
            Err(_) => {
                inputs = self.graph.first_call(&given)?;
                run(&inputs)?
            }
        };
        self.carried = outputs.split_off(self.graph.shown_outputs().len());
        Ok(inputs)
    }
}
