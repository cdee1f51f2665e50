//! `qlower backends`.

mod samples;

use anyhow::{Result, bail};
use qlower::{SessionOptions, Tensor, qruntime};

use crate::console;
use crate::text::{row, table};

const REFERENCE: &str = "reference";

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
    let tested = names.into_iter().filter(|&name| name != REFERENCE);
    let mut outcomes = Vec::from_iter(tested.map(|name| (name, Ok(0))));
    let bar = console::progress_bar("checking", samples::SIZES.len());
    for &size in bar.wrap_iter(samples::SIZES.iter()) {
        let (models, input) = samples::of_size(size)?;
        for (form, model) in models {
            let run = |backend, threads| {
                let options = SessionOptions::default().with_backend(backend);
                model
                    .session(&options.with_threads(threads))?
                    .run_next(&mut None, &input)
            };
            let expected = run(REFERENCE, 1)?;
            for (name, outcome) in &mut outcomes {
                for threads in [1, 3] {
                    let Ok(cases) = outcome else { break };
                    *cases += expected.len();
                    if let Some(output) = first_difference(&run(name, threads)?, &expected) {
                        let layer = &model.outputs()[output].name;
                        *outcome = Err(format!(
                            "backend {name} differs from the reference in {form} {layer}, \
                             at size {size:?} on {threads} threads"
                        ));
                    }
                }
            }
        }
    }
    verdict(&outcomes)
}

fn first_difference(found: &[Tensor], expected: &[Tensor]) -> Option<usize> {
    (found.iter().zip(expected)).position(|(found, expected)| found.bytes() != expected.bytes())
}

fn default_mark(rank: usize) -> &'static str {
    if rank == 0 { "(default)" } else { "" }
}

/// The number of cases that gave the reference's bits, or the first difference.
type Outcome = Result<usize, String>;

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
        passed.map_or(REFERENCE, |(name, _)| name)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_the_sign_of_a_zero_is_a_difference() {
        let [a, b] = [[1.0f32, 0.0], [1.0, -0.0]].map(|values| values.map(Tensor::scalar));
        assert_eq!(first_difference(&a, &a), None);
        assert_eq!(first_difference(&a, &b), Some(1));
    }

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
