//! One pass of a model over calibration data, or over a shard of it.

use std::io::Cursor;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use qformats::Limits;
use qgraph::{Graph, Tensor, ValueId};
use qruntime::{FloatEnvironment, Input, Session};
use serde::{Deserialize, Serialize};

use super::HELD_OUT;
use super::answers::Answers;
use super::feed::{self, Batch, Batches, Round};
use super::screen::{Screen, Screener, Task};
use crate::padding::trim::Trimmer;
use crate::progress::Report;
use crate::stats::gram::Squarer;
use crate::stats::{Statistics, decode, encode};
use crate::{Error, Progress, Result, SessionOptions};

/// With more threads than this, they share each layer instead of taking samples of their own.
const MOST_WORKERS: usize = 16;

/// A request for [`Statistics`] of the calibration data, from [`quantize_with`](crate::quantize_with).
/// It holds the model, so a worker needs nothing else but its samples.
#[derive(Clone, Debug)]
pub struct Pass {
    settings: Settings,
    graph: Graph,
    /// A quantized form whose outputs are to be compared, and perhaps another for the held-out samples.
    rivals: Vec<Graph>,
    screen: Option<Screen>,
    /// What is to be gathered, with nothing in it yet. It can be large, so clones share it.
    blank: Arc<Statistics>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Settings {
    stage: Stage,
    /// The fingerprints of the samples to run; the others are only counted.
    part: RangeInclusive<u64>,
    /// Whether the model is the one that quantized forms are held against.
    is_reference: bool,
    /// The positions of the outputs that are compared.
    judged: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Stage {
    Channels,
    Ranges,
    Drift,
    Check,
    Search,
}

#[derive(Serialize, Deserialize)]
struct StoredPass {
    settings: Settings,
    /// The screen's task and graph.
    screen: Option<(Task, Option<Vec<u8>>)>,
    blank: Vec<u8>,
    graph: Vec<u8>,
    rivals: Vec<Vec<u8>>,
}

/// Everything that a thread needs to add rounds to its statistics.
struct Runner<'a> {
    pass: &'a Pass,
    answers: &'a Answers,
    session: Session,
    rivals: Vec<Session>,
    squarer: Squarer,
    trimmer: Trimmer<'a>,
    screener: Option<Screener<'a>>,
}

impl Pass {
    pub(crate) fn new(stage: Stage, graph: &Graph, blank: Statistics) -> Self {
        Self {
            settings: Settings {
                stage,
                part: 0..=u64::MAX,
                is_reference: false,
                judged: Vec::new(),
            },
            graph: graph.clone(),
            rivals: Vec::new(),
            blank: Arc::new(blank),
            screen: None,
        }
    }

    pub(crate) fn behind(mut self, screen: Option<Screen>) -> Self {
        self.screen = screen;
        self
    }

    pub(crate) fn on_part(mut self, fingerprints: RangeInclusive<u64>) -> Self {
        self.settings.part = fingerprints;
        self
    }

    pub(crate) fn of_reference(mut self, is_reference: bool) -> Self {
        self.settings.is_reference = is_reference;
        self
    }

    pub(crate) fn against(
        mut self,
        rival: &Graph,
        understudy: Option<&Graph>,
        judged: &[usize],
    ) -> Self {
        self.rivals = [rival].into_iter().chain(understudy).cloned().collect();
        self.settings.judged = judged.to_vec();
        self.of_reference(true)
    }

    /// What the pass is for, in a word or two.
    pub fn stage(&self) -> &'static str {
        match self.settings.stage {
            Stage::Channels => "measuring channels",
            Stage::Ranges => "calibrating",
            Stage::Drift => "correcting biases",
            Stage::Check => "checking",
            Stage::Search => "trying a mix",
        }
    }

    /// The form of the model that is run, for fitting data to its inputs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Goes through `batches`, which hold `samples` samples: any part of the data, or none. If
    /// `progress` breaks, the work ends with [`Error::Cancelled`].
    pub fn measure(
        &self,
        batches: &mut dyn Iterator<Item = Result<Batch>>,
        samples: usize,
        options: &SessionOptions,
        progress: &mut Report,
    ) -> Result<Statistics> {
        self.measure_knowing(&Answers::default(), batches, samples, options, progress)
    }

    /// As [`Pass::measure`], with what earlier passes of the same quantization found.
    #[doc(hidden)]
    pub fn measure_knowing(
        &self,
        answers: &Answers,
        batches: &mut dyn Iterator<Item = Result<Batch>>,
        samples: usize,
        options: &SessionOptions,
        progress: &mut Report,
    ) -> Result<Statistics> {
        let _environment = FloatEnvironment::standard();
        let mut report = |done| Progress::report(progress, self.stage(), done, samples);
        report(0)?;
        let threads = options.threads.unwrap_or_else(qruntime::default_threads);
        // Observing is not shared among a session's threads, so whole samples divide the work better.
        let by_sample = (2..=MOST_WORKERS).contains(&threads)
            && !cfg!(target_family = "wasm")
            && samples >= 2 * threads
            && !self.blank.is_large();
        if by_sample {
            let runner = Runner::new(self, answers, &options.clone().with_threads(1))?;
            return runner.in_threads(threads, batches, &mut report);
        }
        let (runner, mut statistics) = (
            Runner::new(self, answers, options)?,
            Statistics::clone(&self.blank),
        );
        for round in feed::rounds(batches, self.graph()) {
            let mut round = round?;
            runner.add(&mut round, &mut statistics)?;
            report(round.end)?;
        }
        statistics.finish(&runner.squarer)?;
        Ok(statistics)
    }

    /// For sending to a worker with the same version of qlower.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let file = |graph: &Graph| {
            let mut bytes = Vec::new();
            qformats::qmodel::write(graph, &mut bytes).map(|_| bytes)
        };
        let screen = self.screen.as_ref().map(|screen| {
            let front = screen.front.as_ref().map(file).transpose();
            front.map(|front| (screen.task.clone(), front))
        });
        encode(&StoredPass {
            screen: screen.transpose()?,
            settings: self.settings.clone(),
            blank: self.blank.to_bytes()?,
            graph: file(&self.graph)?,
            rivals: self.rivals.iter().map(file).collect::<Result<_, _>>()?,
        })
    }

    /// Reads what [`Pass::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let stored: StoredPass = decode(bytes)?;
        // The model has passed whatever limits its sender set, which may be above the defaults.
        let mut limits = Limits::default();
        (limits.unpacked_bytes, limits.header_bytes) = (u64::MAX, u64::MAX);
        (limits.nodes, limits.rank) = (usize::MAX, usize::MAX);
        let graph = |bytes: Vec<u8>| {
            qformats::read_model(Cursor::new(bytes), &limits).map(|(graph, _)| graph)
        };
        let screen = stored.screen.map(|(task, front)| {
            let front = front.map(graph).transpose();
            front.map(|front| Screen { front, task })
        });
        Ok(Self {
            screen: screen.transpose()?,
            settings: stored.settings,
            graph: graph(stored.graph)?,
            rivals: stored
                .rivals
                .into_iter()
                .map(graph)
                .collect::<Result<_, _>>()?,
            blank: Arc::new(Statistics::from_bytes(&stored.blank)?),
        })
    }

    /// Refuses statistics that were gathered for another pass, or on no samples.
    pub(crate) fn accept(&self, statistics: Statistics) -> Result<Statistics> {
        self.blank.check_alike(&statistics)?;
        match statistics.samples() {
            0 => Err(Error::NoSamples),
            _ => Ok(statistics),
        }
    }
}

impl<'a> Runner<'a> {
    fn new(pass: &'a Pass, answers: &'a Answers, options: &SessionOptions) -> Result<Self> {
        let ids = pass.graph.value_ids();
        let watched: Vec<ValueId> = ids.filter(|&id| pass.blank.watches(id)).collect();
        let rivals = pass
            .rivals
            .iter()
            .map(|graph| Session::observing(graph, options, &[]));
        Ok(Self {
            pass,
            answers,
            session: Session::observing(&pass.graph, options, &watched)?,
            rivals: rivals.collect::<Result<_, _>>()?,
            squarer: Squarer::new(options),
            trimmer: Trimmer::new(&pass.graph, options)?,
            screener: (pass.screen.as_ref())
                .map(|screen| Screener::new(screen, &pass.graph, options))
                .transpose()?,
        })
    }

    fn add(&self, round: &mut Round, statistics: &mut Statistics) -> Result<()> {
        statistics.count(round);
        if round.is_short {
            return Ok(());
        }
        self.trimmer.trim(&mut round.batch.inputs)?;
        if let Some(screener) = &self.screener
            && !screener.admits(round, &mut statistics.screened)?
        {
            return Ok(());
        }
        let inputs = &round.batch.inputs;
        let (settings, fingerprint) = (&self.pass.settings, feed::fingerprint(inputs));
        if !settings.part.contains(&fingerprint) {
            return Ok(());
        }
        statistics.full_batches += 1;
        statistics.exemplars.offer(fingerprint, inputs, round);
        let known = self
            .rivals
            .first()
            .and_then(|_| self.answers.get(fingerprint));
        let inputs: Vec<Input> = inputs.iter().map(Input::from).collect();
        let mut outcome = Ok(());
        let outputs: Vec<Tensor> = match known {
            Some(outputs) => outputs,
            None => self.session.run_observed(&inputs, &mut |seen| {
                if outcome.is_ok() {
                    outcome = statistics.observe(&seen, &self.squarer);
                }
            })?,
        };
        if settings.is_reference {
            self.answers.offer(fingerprint, &outputs);
        }
        let judged =
            |all: &[Tensor]| Vec::from_iter(settings.judged.iter().map(|&at| all[at].clone()));
        let held_out = HELD_OUT
            .contains(&fingerprint)
            .then_some(&mut statistics.held_out);
        let agreements = [&mut statistics.agreement].into_iter().chain(held_out);
        for (rival, agreement) in self.rivals.iter().zip(agreements) {
            let (float, quantized) = (judged(&outputs), judged(&rival.run(&inputs)?));
            agreement.add(&float, &quantized, &round.batch.labels);
        }
        outcome
    }

    /// This thread reads the data, and each worker gathers statistics of its own.
    fn in_threads(
        &self,
        workers: usize,
        batches: Batches,
        report: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Statistics> {
        let failed = AtomicBool::new(false);
        let work = |rounds: Arc<Mutex<mpsc::Receiver<Round>>>| {
            let _environment = FloatEnvironment::standard();
            let mut statistics = Statistics::clone(&self.pass.blank);
            let next = || rounds.lock().unwrap_or_else(PoisonError::into_inner).recv();
            while let Ok(mut round) = next() {
                if let Err(error) = self.add(&mut round, &mut statistics) {
                    failed.store(true, Ordering::Relaxed);
                    return Err((round.end, error));
                }
            }
            Ok(statistics)
        };
        let (fed, mut results) = thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let receivers = std::iter::repeat_n(Arc::new(Mutex::new(receiver)), workers);
            let handles = Vec::from_iter(receivers.map(|rounds| scope.spawn(|| work(rounds))));
            let rounds = feed::rounds(batches, self.pass.graph());
            let fed = rounds
                .take_while(|_| !failed.load(Ordering::Relaxed))
                .try_for_each(|round| {
                    let round = round?;
                    let done = round.end;
                    // This fails only when every worker has, and they say why.
                    sender.send(round).map_or(Ok(()), |()| report(done))
                });
            drop(sender);
            let joined = handles.into_iter().map(|handle| handle.join());
            let results =
                joined.map(|result| result.unwrap_or_else(|p| std::panic::resume_unwind(p)));
            (fed, Vec::from_iter(results))
        });
        // The first failure in the data's order is the one that a single thread would meet.
        results.sort_by_key(|result| result.as_ref().err().map(|(end, _)| *end));
        let mut merged = Statistics::clone(&self.pass.blank);
        for result in results {
            merged.merge(&result.map_err(|(_, error)| error)?)?;
        }
        fed.map(|()| merged)
    }
}
