//! Tests of the graph and its passes. A pass's test is graph text before and after.

mod batch;
mod building;
mod compose;
mod custom;
mod dims;
mod dynamic;
mod examples;
mod float_layers;
mod guards;
mod idioms;
mod lower;
mod mobile;
mod parse;
mod patterns;
mod random;
mod simplify;

use qgraph::{Graph, Result};

use parse::parse;

/// Checks the printed result of a pass. The lines of inputs, which no pass drops, and of constants
/// too long to print are left out of `after`.
#[track_caller]
fn check(pass: fn(&Graph) -> Result<Graph>, before: &str, after: &str) -> Graph {
    let result = pass(&parse(before)).unwrap();
    let printed = result.to_string();
    let actual: Vec<&str> = printed
        .lines()
        .filter(|line| line.contains(" = "))
        .collect();
    let expected: Vec<&str> = after.trim().lines().map(str::trim).collect();
    assert!(
        actual == expected,
        "the pass gave:\n{}\n",
        actual.join("\n")
    );
    result
}
