//! Results go to standard output; notes, errors and progress go to standard error.

use std::io::{self, ErrorKind, Write};

use std::ops::ControlFlow;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use qlower::Progress;

use crate::text::plain;

pub fn print(result: &str) -> Result<()> {
    send(result.as_bytes())
}

/// A reader that has left, as `head` does, is no failure.
pub fn send(result: impl io::Read) -> Result<()> {
    offer(result).map(drop)
}

/// Sends a part of a result, and says whether the reader is still there.
pub fn offer(mut result: impl io::Read) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    let written = io::copy(&mut result, &mut stdout);
    match written.and_then(|_| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            bail!("cannot write to standard output: {cause}")
        }
        outcome => Ok(outcome.is_ok()),
    }
}

pub fn note(note: &str) {
    let _ = writeln!(io::stderr(), "note: {}", plain(note));
}

pub fn warning(warning: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", plain(warning));
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<_> = error.to_string().lines().map(plain).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
}

/// A bar that is drawn only when standard error is a terminal, and is gone once dropped.
pub fn progress_bar(stage: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:30}] {pos}/{len}, {eta} left")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = ProgressBar::new(total as u64)
        .with_style(style)
        .with_message(stage)
        .with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}

/// A callback that shows the library's progress in such a bar, stage after stage.
pub fn progress() -> impl FnMut(&Progress) -> ControlFlow<()> {
    let bar = progress_bar("", 0);
    move |progress| {
        if bar.message() != progress.stage || progress.done == 0 {
            bar.reset();
            bar.set_message(progress.stage);
        }
        bar.set_length(progress.total.unwrap_or(progress.done) as u64);
        bar.set_position(progress.done as u64);
        ControlFlow::Continue(())
    }
}
