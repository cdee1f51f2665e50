//! `bench`: times a model, whole and by layer.

use std::time::{Duration, Instant};
use std::{fs, io, iter};

use anyhow::{Result, anyhow};
use qlower::qruntime::{Input, StepProfile};
use qlower::{Model, Session, Tensor, data};
use serde::Serialize;

use super::{json, noise};
use crate::args::Bench;
use crate::console;
use crate::limits::Bounds;
use crate::text::{self, count, percent, row, table};

/// Enough real data for its values to vary, without counting much towards peak memory.
const BATCHES_KEPT: usize = 32;
const WARMUP: Duration = Duration::from_millis(200);
const PROFILED_RUNS: usize = 50;

#[derive(Serialize)]
struct Report {
    median_ms: f64,
    min_ms: f64,
    p90_ms: f64,
    runs: usize,
    load_ms: f64,
    peak_memory_bytes: Option<u64>,
    backend: &'static str,
    threads: usize,
    input_shapes: Vec<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    layers: Option<Vec<Layer>>,
}

#[derive(Serialize)]
struct Layer {
    name: String,
    op: String,
    kernel: String,
    median_ms: f64,
    macs: u64,
    macs_per_second: Option<f64>,
    share_of_ceiling: Option<f64>,
}

pub fn bench(args: &Bench, bounds: &Bounds) -> Result<String> {
    let start = Instant::now();
    let model = bounds.load_for(&args.model, args.input.as_deref())?;
    let (reading, batches) = (start.elapsed(), batches(args, bounds, &model)?);
    let start = Instant::now();
    let session = model.into_session(&args.engine.options(bounds))?;
    let load_ms = milliseconds(reading + start.elapsed());

    let mut timer = Timer {
        session: &session,
        batches: batches.iter().cycle(),
    };
    if args.paced {
        return paced(timer, load_ms);
    }
    timer.measure(args.warmup, WARMUP)?;
    let mut times = timer.measure(args.runs, args.time)?;
    times.sort_by(f64::total_cmp);
    let runs = times.len();
    let runtime = session.runtime();
    let mut report = Report {
        median_ms: (times[(runs - 1) / 2] + times[runs / 2]) / 2.0,
        min_ms: times[0],
        p90_ms: times[(runs * 9).div_ceil(10) - 1],
        runs,
        load_ms,
        peak_memory_bytes: peak_memory(),
        backend: runtime.backend(),
        threads: runtime.threads(),
        input_shapes: batches[0].iter().map(|t| t.shape().to_vec()).collect(),
        layers: None,
    };
    if args.profile {
        let inputs: Vec<_> = batches[0].iter().map(Input::from).collect();
        let profile = runtime.profile(&inputs, runs.min(PROFILED_RUNS))?;
        report.layers = Some(profile.steps.iter().map(Layer::new).collect());
    }
    match args.json {
        true => json(&report),
        false => Ok(report.text()),
    }
}

fn batches(args: &Bench, bounds: &Bounds, model: &Model) -> Result<Vec<Vec<Tensor>>> {
    let asked = args.batch.unwrap_or(1);
    let size = model.fixed_batch().unwrap_or(asked);
    if size != asked {
        let samples = count(size, "sample");
        console::note(&format!(
            "the model's batch is fixed, so each run is of {samples}"
        ));
    }
    let Some(path) = &args.input else {
        return Ok(vec![noise::inputs(model.graph(), size, &args.shape)?]);
    };
    let data = args.pixels.open(path, model, &args.engine, bounds)?;
    let mut kept = Vec::new();
    for batch in data::batches(&data, model.graph(), size).take(BATCHES_KEPT) {
        let batch = batch?;
        // A short batch would pass for a fast run.
        if batch.names.len() == size {
            kept.push(batch.inputs);
        }
    }
    match kept.is_empty() {
        true => Err(anyhow!(
            "{} has too few samples of one shape for a batch of {size}",
            path.display(),
        )),
        false => Ok(kept),
    }
}

struct Timer<'a> {
    session: &'a Session,
    batches: iter::Cycle<std::slice::Iter<'a, Vec<Tensor>>>,
}

impl Timer<'_> {
    /// The milliseconds of each of `runs` runs, or else of as many as fit `budget`, at least one.
    fn measure(&mut self, runs: Option<usize>, budget: Duration) -> Result<Vec<f64>> {
        let began = Instant::now();
        let mut times = Vec::new();
        for inputs in self.batches.by_ref().take(runs.unwrap_or(usize::MAX)) {
            let start = Instant::now();
            self.session.run_next(&mut None, inputs)?;
            times.push(milliseconds(start.elapsed()));
            if runs.is_none() && began.elapsed() >= budget {
                break;
            }
        }
        Ok(times)
    }
}

/// Lets another program interleave this model's rounds with those of other runtimes.
fn paced(mut timer: Timer<'_>, load_ms: f64) -> Result<String> {
    let backend = timer.session.runtime().backend();
    let ready = serde_json::json!({ "load_ms": load_ms, "backend": backend });
    console::print(&format!("{ready}\n"))?;
    for line in io::stdin().lines() {
        let line = line?;
        let budget = (line.trim().parse()).map_err(|_| anyhow!("{line:?} is not milliseconds"))?;
        let times = timer.measure(None, Duration::from_millis(budget))?;
        console::print(&(serde_json::to_string(&times)? + "\n"))?;
    }
    Ok(String::new())
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// The most memory that this process has had resident, where the system says (Linux).
fn peak_memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kibibytes: u64 = peak.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

impl Layer {
    fn new(step: &StepProfile) -> Self {
        let multiplies = step.macs > 0 && !step.time.is_zero();
        Self {
            name: step.path.clone(),
            op: step.operator.clone(),
            kernel: step.kernel.clone(),
            median_ms: milliseconds(step.time),
            macs: step.macs,
            macs_per_second: multiplies.then(|| step.macs_per_second()),
            share_of_ceiling: step.share_of_peak().filter(|_| multiplies),
        }
    }
}

impl Report {
    fn text(&self) -> String {
        let Self {
            median_ms,
            min_ms,
            p90_ms,
            ..
        } = self;
        let runs = count(self.runs, "run");
        let shapes: Vec<_> = self.input_shapes.iter().map(|s| text::shape(s)).collect();
        let mut rows = vec![
            row![
                "median",
                format!("{median_ms:.3} ms over {runs} (min {min_ms:.3}, p90 {p90_ms:.3})")
            ],
            row!["input", shapes.join(", ")],
            row![
                "backend",
                format!("{}, {}", self.backend, count(self.threads, "thread"))
            ],
            row!["load", format!("{:.1} ms", self.load_ms)],
        ];
        rows.extend(
            self.peak_memory_bytes
                .map(|peak| row!["peak memory", text::bytes(peak)]),
        );
        let layers = self.layers.as_deref().map(profile_table);
        layers.unwrap_or_default() + &table(2, rows)
    }
}

fn profile_table(layers: &[Layer]) -> String {
    let total: f64 = layers.iter().map(|layer| layer.median_ms).sum();
    let header = row![
        "layer",
        "operator",
        "kernel",
        "ms",
        "of time",
        "GMAC/s",
        "of ceiling"
    ];
    let rows = layers.iter().map(|layer| {
        let speed = layer
            .macs_per_second
            .map(|speed| format!("{:.1}", speed / 1e9));
        row![
            layer.name,
            layer.op,
            layer.kernel,
            format!("{:.3}", layer.median_ms),
            percent(layer.median_ms / total.max(f64::MIN_POSITIVE)),
            speed.unwrap_or_default(),
            layer.share_of_ceiling.map(percent).unwrap_or_default(),
        ]
    });
    table(3, iter::once(header).chain(rows)) + "\n"
}
