//! `qlower backends`.

use anyhow::{Result, bail};
use qkernels::conformance::{self, Operator};
use qkernels::{Backend, Reference};
use qlower::qruntime::{self, FloatEnvironment};

use crate::console;
use crate::text::{row, table};

/// The cases of each operator in a check.
const CASES: u32 = 32;

pub fn backends(check: bool) -> Result<String> {
    let not_built = qruntime::backends_not_built();
    if !not_built.is_empty() {
        console::note(&format!(
            "this build lacks {}, which its C compiler could not compile; \
             build with GCC 10, Clang 11 or later for more speed on CPUs with those instructions",
            not_built.join(" and ")
        ));
    }
    let names = qruntime::backends();
    if !check {
        let rows = names
            .iter()
            .enumerate()
            .map(|(rank, name)| row![name, default_mark(rank)]);
        return Ok(table(2, rows));
    }
    let mut outcomes = Vec::new();
    for name in names.into_iter().filter(|&name| name != Reference.name()) {
        outcomes.push((name, compare(&*qruntime::find_backend(Some(name))?)));
    }
    verdict(&outcomes)
}

fn default_mark(rank: usize) -> &'static str {
    if rank == 0 { "(default)" } else { "" }
}

/// The number of cases that gave the reference's bits, or the first difference.
type Outcome = Result<u64, String>;

fn compare(backend: &dyn Backend) -> Outcome {
    let _environment = FloatEnvironment::standard();
    let bar = console::progress_bar(backend.name(), Operator::ALL.len());
    let cases = |&operator| match conformance::check(backend, operator, CASES) {
        Ok(report) => Ok(report.cases),
        Err(failure) => Err(failure.to_string()),
    };
    bar.wrap_iter(Operator::ALL.iter()).map(cases).sum()
}

fn verdict(outcomes: &[(&str, Outcome)]) -> Result<String> {
    let rows = outcomes.iter().enumerate().map(|(rank, (name, outcome))| {
        let result = match outcome {
            Ok(cases) => format!("ok: the reference's bits in {cases} cases"),
            Err(_) => "FAILED".to_owned(),
        };
        row![name, default_mark(rank), result]
    });
    let report = table(3, rows);
    let failures: Vec<_> = outcomes
        .iter()
        .filter_map(|(_, outcome)| outcome.clone().err())
        .collect();
    if failures.is_empty() {
        return Ok(report);
    }
    let passed = outcomes.iter().find(|(_, outcome)| outcome.is_ok());
    bail!(
        "{}\n{report}use `--backend {}` on this CPU, and please report this message",
        failures.join("\n"),
        passed.map_or(Reference.name(), |(name, _)| name)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_check_names_the_difference_and_a_backend_that_passed() {
        let failed = ("fast", Err("output 3 differs".to_owned()));
        let message = verdict(&[failed.clone(), ("slow", Ok(9))])
            .unwrap_err()
            .to_string();
        for part in ["output 3 differs", "FAILED", "9 cases", "--backend slow"] {
            assert!(message.contains(part), "{message}");
        }
        let message = verdict(&[failed]).unwrap_err().to_string();
        assert!(message.contains("--backend reference"), "{message}");
    }
}
