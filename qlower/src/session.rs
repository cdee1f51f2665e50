//! Running a model on any number of samples.

use qgraph::{Graph, Tensor};
use qruntime::Input;

use crate::data::{self, Batch, Source};
use crate::generation::Decoder;
use crate::{Error, Model, Result, SessionOptions, SessionState};

const ROW_OVERHEAD: usize = 256;

/// A model that is ready to run. Several threads may share one.
#[derive(Debug)]
pub struct Session {
    runtime: qruntime::Session,
    fixed_batch: Option<usize>,
    /// The model's inputs alone, which is all that cutting samples into batches needs.
    interface: Graph,
    outputs: Vec<String>,
    loops: bool,
    is_stream: bool,
    max_bytes: usize,
    /// Or why the model cannot generate.
    pub(crate) decoder: Result<Decoder, String>,
}

impl Session {
    pub(crate) fn new(model: Model, options: &SessionOptions) -> Result<Self> {
        let mut interface = Graph::new();
        for input in model
            .graph()
            .given_inputs()
            .iter()
            .map(|&id| model.graph().value(id))
        {
            interface.add_input(&input.name, input.dtype, input.shape.clone())?;
        }
        Ok(Self {
            fixed_batch: model.fixed_batch(),
            interface,
            outputs: model.outputs().into_iter().map(|port| port.name).collect(),
            is_stream: model.graph().state().is_stream(),
            decoder: Decoder::of(model.graph()),
            runtime: qruntime::Session::with_state(model.into_graph(), options)?,
            loops: false,
            max_bytes: options.max_arena_bytes,
        })
    }

    /// The same session, which cuts any number of samples into runs of the [fixed
    /// batch](Model::fixed_batch) and fills a short last one with repeats of its own samples. That
    /// changes the results wherever an operator mixes samples.
    pub fn looping(self) -> Self {
        Self {
            loops: true,
            ..self
        }
    }

    /// Gives the outputs for `inputs`, both in the model's order and with samples on axis 0.
    ///
    /// A model whose batch is fixed at 1 runs once for each sample. At any other fixed batch, another
    /// number of samples is refused unless the session is [looping](Session::looping). For a model with
    /// a [context](qgraph::Context), each sample is a whole sequence. One with other state needs [`Session::step`].
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.refuse_stream()?;
        if let Some(inputs) = data::with_zero_remainders(inputs, &self.interface) {
            return self.run(&inputs);
        }
        match self.batch_to_loop_over(inputs.iter().map(Tensor::shape)) {
            Some(batch) => self.run_in_batches(inputs.to_vec(), batch, &|| false),
            None => self.run_once(inputs),
        }
    }

    /// As [`Session::run`], on inputs that are copied only if the model has to loop over them.
    ///
    /// Between the layers of a long run `cancelled` is asked, on this thread, whether to end with
    /// [`Error::Cancelled`].
    pub fn run_borrowed(
        &self,
        inputs: &[Input<'_>],
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Tensor>> {
        self.refuse_stream()?;
        if let Some(batch) = self.batch_to_loop_over(inputs.iter().map(Input::shape)) {
            let inputs: Result<_, _> = inputs.iter().map(Input::to_tensor).collect();
            return self.run_in_batches(inputs?, batch, cancelled);
        }
        match self.runtime.run_unless(inputs, cancelled) {
            Err(qruntime::Error::Cancelled) => Err(Error::Cancelled),
            outcome => Ok(outcome?),
        }
    }

    /// As [`Session::run_borrowed`], into memory of the caller's.
    #[doc(hidden)]
    pub fn run_into(
        &self,
        inputs: &[Input<'_>],
        places: &mut qruntime::Places<'_, '_>,
    ) -> Result<()> {
        self.refuse_stream()?;
        Ok(
            match self.batch_to_loop_over(inputs.iter().map(Input::shape)) {
                Some(_) => qruntime::copy_into(&self.run_borrowed(inputs, &|| false)?, places),
                None => self.runtime.run_into(inputs, places),
            }?,
        )
    }

    fn refuse_stream(&self) -> Result<()> {
        if self.is_stream {
            Err(Error::NeedsState)
        } else {
            Ok(())
        }
    }

    /// The state at the start of a sequence. `fixed` are the model's [fixed](qgraph::State::fixed) inputs, in its order.
    pub fn new_state(&self, fixed: &[Input<'_>]) -> Result<SessionState> {
        self.new_state_unless(fixed, &|| false)
    }

    /// Takes the next part of a sequence: the inputs that are not fixed. The [outputs](SessionState::output) are left in
    /// the state. A call at the sizes of the one before plans nothing and allocates nothing, unless a cache has to grow.
    pub fn step(&self, state: &mut SessionState, inputs: &[Input<'_>]) -> Result<()> {
        Ok(self.runtime.step(state, inputs)?)
    }

    /// As [`Session::step`], where outputs keep only the last position, which is quicker. A long input is taken in
    /// pieces, and if one of those is refused, the state holds the ones before.
    pub fn step_last(&self, state: &mut SessionState, inputs: &[Input<'_>]) -> Result<()> {
        Ok(self.runtime.step_last(state, inputs)?)
    }

    /// As [`Session::run`], for the next batch of some data. Where samples follow on each other, `stream` has their state.
    #[doc(hidden)]
    pub fn run_next(
        &self,
        stream: &mut Option<SessionState>,
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        if !self.is_stream {
            return self.run(inputs);
        }
        let [varying, fixed] = self
            .runtime
            .varying_and_fixed(&Vec::from_iter(inputs.iter().map(Input::from)))?;
        let state = match stream {
            Some(state) => state,
            None => stream.insert(self.new_state(&fixed)?),
        };
        self.step(state, &varying)?;
        Ok(state.outputs()?)
    }

    /// Gives the error that a run has for this many samples, before any of them is read.
    pub fn check_samples(&self, samples: usize) -> Result<()> {
        match self.fixed_batch {
            Some(batch @ 2..) if batch != samples && !self.loops && !self.is_stream => {
                Err(Error::FixedBatch { batch, samples })
            }
            _ => Ok(()),
        }
    }

    /// What a user should know about a run on this many samples, if it loops or pads.
    pub fn notice(&self, samples: usize) -> Option<String> {
        if self.is_stream {
            return Some(
                "the model keeps state, so the samples run in order, as one sequence".into(),
            );
        }
        let batch = self.fixed_batch.filter(|&b| b != samples && samples > 0)?;
        self.check_samples(samples).ok()?;
        let runs = samples.div_ceil(batch);
        let mut notice = format!("the model's batch is fixed at {batch}, so it runs ");
        notice += &match runs {
            1 => "once".to_owned(),
            _ => format!("{runs} times"),
        };
        if !samples.is_multiple_of(batch) {
            notice += ", and the last batch is padded with repeats of its own samples; \
                       these affect any operator that mixes samples";
        }
        Some(notice)
    }

    /// The runtime's session: its backend, its threads and its profile.
    pub fn runtime(&self) -> &qruntime::Session {
        &self.runtime
    }

    fn batch_to_loop_over<'a>(&self, shapes: impl Iterator<Item = &'a [usize]>) -> Option<usize> {
        let fit_as_they_are = || self.interface.bindings(&shapes.collect::<Vec<_>>()).is_ok();
        self.fixed_batch.filter(|_| !fit_as_they_are())
    }

    fn run_once(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs: Vec<Input> = inputs.iter().map(Input::from).collect();
        Ok(self.runtime.run(&inputs)?)
    }

    fn run_in_batches(
        &self,
        inputs: Vec<Tensor>,
        size: usize,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Tensor>> {
        let samples = data::in_memory(inputs, &self.interface)?;
        self.check_samples(samples.len())?;
        let no_rows = |output: &String| Error::OutputWithoutBatch {
            output: output.clone(),
            batch: size,
            samples: samples.len(),
        };
        let mut parts = vec![Vec::new(); self.outputs.len()];
        for batch in data::batches(&samples, &self.interface, size) {
            if cancelled() {
                return Err(Error::Cancelled);
            }
            let batch = batch?;
            let real = batch.names.len();
            let results = match real < size {
                true => self.run_once(&self.padded(&batch, size)?)?,
                false => self.run_once(&batch.inputs)?,
            };
            for ((parts, result), name) in parts.iter_mut().zip(results).zip(&self.outputs) {
                let rows = data::rows(&result, 0, real).filter(|_| result.shape()[0] == size);
                parts.push(rows.ok_or_else(|| no_rows(name))?);
            }
        }
        let outputs = parts.into_iter().zip(&self.outputs);
        outputs
            .map(|(parts, name)| data::concatenate(&parts).ok_or_else(|| no_rows(name)))
            .collect()
    }

    fn padded(&self, batch: &Batch, size: usize) -> Result<Vec<Tensor>> {
        let bytes: usize = batch.inputs.iter().map(|input| input.bytes().len()).sum();
        // Each row is a tensor of its own on the way.
        let needed = (2 * bytes / batch.names.len() + ROW_OVERHEAD).saturating_mul(size);
        if needed > self.max_bytes || Vec::<u8>::new().try_reserve_exact(needed).is_err() {
            let samples = batch.names.len();
            return Err(Error::TooMuchPadding {
                batch: size,
                samples,
            });
        }
        Ok(data::cycled(batch, &self.interface, 0, size))
    }
}

pub(crate) fn state_notice(state: &qgraph::State) -> Option<String> {
    let values = crate::text::count(state.carried.len(), "value");
    (!state.carried.is_empty()).then(|| match &state.context {
        Some(context) => format!(
            "it keeps {values} from call to call, for a sequence of up to {} positions",
            context.limit
        ),
        None => format!(
            "it keeps {values} from call to call, so samples count as one sequence, in their order"
        ),
    })
}

pub(crate) fn fixed_batch_notice(batch: usize) -> String {
    let others = match batch {
        1 => "samples run one at a time",
        _ => "it takes no other number of samples",
    };
    format!(
        "the batch is fixed at {batch}, because an operator or a constant depends on it; {others}"
    )
}
