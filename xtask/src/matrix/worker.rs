//! Processes that each hold one loaded model, and take turns at being timed.
//!
//! A worker prints a line of JSON once loaded. It answers each line with a number of milliseconds by running for
//! that long, at least once, and printing each run's milliseconds as a JSON array.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::machine;
use crate::process;

const KIB_PER_MIB: f64 = 1024.0;

#[derive(Clone, Copy, clap::Args)]
pub struct Schedule {
    /// How many turns each engine gets.
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// How long a turn lasts.
    #[arg(long, default_value_t = 120, value_name = "MS")]
    pub round_ms: u32,
}

#[derive(Default, Serialize)]
pub struct Measurement {
    pub median_ms: f64,
    /// The quartiles, which show how noisy the machine was.
    pub lower_quartile_ms: f64,
    pub upper_quartile_ms: f64,
    pub runs: usize,
    pub load_ms: f64,
    /// Apart from the others, as engines leave different amounts of loading to it.
    pub first_run_ms: f64,
    pub peak_mib: Option<f64>,
    /// The part of the peak that Python and NumPy took before the peer was imported.
    pub interpreter_mib: Option<f64>,
    /// A peer's version, or qlower's backend.
    pub variant: String,
}

/// Times the workers in interleaved rounds, so that a slow moment of the machine falls on all alike.
pub fn measure(commands: Vec<Command>, schedule: Schedule) -> Result<Vec<Measurement>> {
    let started = commands
        .into_iter()
        .map(|command| Worker::start(command, schedule.round_ms));
    let mut workers = started.collect::<Result<Vec<_>>>()?;
    let count = workers.len();
    for round in 0..schedule.rounds as usize {
        for turn in 0..count {
            workers[(round + turn) % count].take_turn(schedule.round_ms)?;
        }
    }
    Ok(workers.into_iter().map(Worker::finish).collect())
}

#[derive(Deserialize)]
struct Greeting {
    load_ms: f64,
    #[serde(rename = "version", alias = "backend")]
    variant: String,
    interpreter_kib: Option<f64>,
}

struct Worker {
    connection: Connection,
    greeting: Greeting,
    first_run_ms: f64,
    times: Vec<f64>,
}

impl Worker {
    fn start(command: Command, warm_up_ms: u32) -> Result<Self> {
        let mut connection = Connection::open(command)?;
        let greeting = connection.receive()?;
        let first_run_ms = connection.run_for(0)?[0];
        connection.run_for(warm_up_ms)?;
        connection.wait_until_idle()?;
        Ok(Self {
            connection,
            greeting,
            first_run_ms,
            times: Vec::new(),
        })
    }

    fn take_turn(&mut self, milliseconds: u32) -> Result<()> {
        let times = self.connection.run_for(milliseconds)?;
        // A turn's first run finds the caches cold and the threads asleep.
        self.times.extend(&times[usize::from(times.len() > 1)..]);
        self.connection.wait_until_idle()
    }

    fn finish(mut self) -> Measurement {
        self.times.sort_by(f64::total_cmp);
        Measurement {
            median_ms: quantile(&self.times, 0.5),
            lower_quartile_ms: quantile(&self.times, 0.25),
            upper_quartile_ms: quantile(&self.times, 0.75),
            runs: self.times.len(),
            load_ms: self.greeting.load_ms,
            first_run_ms: self.first_run_ms,
            peak_mib: machine::peak_kib(self.connection.child.id()).map(|kib| kib / KIB_PER_MIB),
            interpreter_mib: self.greeting.interpreter_kib.map(|kib| kib / KIB_PER_MIB),
            variant: self.greeting.variant,
        }
    }
}

fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let position = (sorted.len() - 1) as f64 * fraction;
    let (below, above) = (
        sorted[position.floor() as usize],
        sorted[position.ceil() as usize],
    );
    below + (above - below) * position.fract()
}

struct Connection {
    description: String,
    child: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Connection {
    fn open(mut command: Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| process::cannot_start(&command))?;
        Ok(Self {
            description: process::describe(&command),
            requests: child.stdin.take().expect("standard input is piped"),
            answers: BufReader::new(child.stdout.take().expect("standard output is piped")),
            child,
        })
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        ensure!(
            self.answers.read_line(&mut line)? > 0,
            "`{}` ended early",
            self.description
        );
        serde_json::from_str(&line)
            .with_context(|| format!("`{}` answered {line:?}", self.description))
    }

    fn run_for(&mut self, milliseconds: u32) -> Result<Vec<f64>> {
        writeln!(self.requests, "{milliseconds}")
            .with_context(|| format!("`{}` ended early", self.description))?;
        let times: Vec<f64> = self.receive()?;
        ensure!(!times.is_empty(), "`{}` timed no run", self.description);
        Ok(times)
    }

    /// Thread pools spin for a while after a run, which would slow down the next engine.
    fn wait_until_idle(&self) -> Result<()> {
        let idle = machine::wait_until_idle(self.child.id());
        ensure!(
            idle,
            "`{}` keeps a core busy between runs, so the others cannot be timed",
            self.description
        );
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // These fail only if the worker has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(quantile(&[7.0], 0.5), 7.0);
        assert_eq!(quantile(&[1.0, 2.0, 4.0, 100.0], 0.5), 3.0);
        assert_eq!(quantile(&[1.0, 2.0, 4.0, 100.0], 0.25), 1.75);
    }

    #[cfg(unix)]
    fn shell(script: &str) -> Vec<Command> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        vec![command]
    }

    #[cfg(unix)]
    #[test]
    fn warm_up_and_cold_runs_stay_out_of_the_median() {
        let script = r#"echo '{"load_ms": 5, "backend": "avx2"}'
            read ms; echo '[90]'; read ms; echo '[80, 80]'
            read ms; echo '[70, 1, 2]'; read ms; echo '[3]'; read ms"#;
        let found = &measure(
            shell(script),
            Schedule {
                rounds: 2,
                round_ms: 1,
            },
        )
        .unwrap()[0];
        assert_eq!((found.median_ms, found.runs), (2.0, 3));
        assert_eq!((found.load_ms, found.first_run_ms), (5.0, 90.0));
        assert_eq!(found.variant, "avx2");
    }

    #[cfg(unix)]
    #[test]
    fn a_worker_that_fails_is_an_error() {
        let error = measure(
            shell("exit 1"),
            Schedule {
                rounds: 1,
                round_ms: 1,
            },
        )
        .err()
        .unwrap();
        assert_eq!(error.to_string(), "`sh -c exit 1` ended early");
    }
}
