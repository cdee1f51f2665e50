//! Writes `docs/operators.md` from the operators and the importers' tables.
//!
//! The test fails when the page is stale. `QLOWER_UPDATE_DOCS=1 cargo test -p qformats --lib`
//! rewrites it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use qgraph::Op;
use qgraph::ops::Role;

/// A format's name for an operator, and the names of ours that it becomes.
type Spellings = Vec<(String, &'static str)>;

fn formats() -> [Spellings; 2] {
    let aten = crate::pt2::spellings().into_iter();
    let onnx = crate::onnx::spellings().into_iter();
    [
        aten.map(|(name, becomes)| (name.trim_start_matches("aten.").into(), becomes))
            .chain(
                [
                    ("cond", "if"),
                    ("while_loop", "while"),
                    ("scan", "scan"),
                    ("map", "scan"),
                ]
                .map(|(name, becomes)| (name.into(), becomes)),
            )
            .collect(),
        (onnx.chain([
            ("If", "if tuple item"),
            ("Loop", "while scan"),
            ("Scan", "scan"),
        ]))
        .map(|(name, becomes)| (name.into(), becomes))
        .collect(),
    ]
}

fn cell(spellings: &Spellings, operator: &str) -> String {
    let becomes = |row: &&(String, &str)| row.1.split_whitespace().any(|name| name == operator);
    let names: BTreeSet<_> = spellings
        .iter()
        .filter(becomes)
        .map(|row| format!("`{}`", row.0))
        .collect();
    Vec::from_iter(names).join(", ")
}

/// One of each name.
fn operators() -> Vec<Op> {
    let (mut names, all) = (BTreeSet::new(), Op::examples().into_iter());
    Vec::from_iter(
        all.map(|example| example.op)
            .filter(|op| names.insert(op.name().to_owned())),
    )
}

fn describe(op: &Op) -> (&'static str, &'static str) {
    let form = match op.role() {
        Role::Layer => "exact sums",
        Role::Integer => "as it is",
        Role::Arithmetic => "8 bits",
        Role::Delicate => "8 bits, if another tool quantized it",
        Role::Selection | Role::Movement => "pass-through",
        _ => "",
    };
    (op.description(), form)
}

fn page() -> String {
    let (mut forms, mut spellings) = (String::new(), String::new());
    let formats = formats();
    for family in operators().chunk_by(|a, b| describe(a) == describe(b)) {
        let names: Vec<_> = family.iter().map(|op| format!("`{}`", op.name())).collect();
        let (meaning, integer) = describe(&family[0]);
        writeln!(forms, "| {} | {meaning} | {integer} |", names.join(", ")).unwrap();
        for (op, name) in family.iter().zip(names) {
            let [aten, onnx] = formats.each_ref().map(|format| cell(format, op.name()));
            writeln!(spellings, "| {name} | {aten} | {onnx} |").unwrap();
        }
    }
    include_str!("manual/page.md")
        .replace("\r\n", "\n")
        .replace("{forms}\n", &forms)
        .replace("{spellings}\n", &spellings)
}

#[test]
fn the_page_of_operators_is_fresh() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/operators.md");
    if std::env::var_os("QLOWER_UPDATE_DOCS").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path)
            .unwrap()
            .lines()
            .eq(page().lines()),
        "docs/operators.md is stale; run `QLOWER_UPDATE_DOCS=1 cargo test -p qformats --lib`"
    );
}

#[test]
fn the_importers_name_only_operators_that_are_listed() {
    let operators = operators();
    let listed: BTreeSet<_> = operators.iter().map(|op| op.name()).collect();
    for (spelling, becomes) in formats().concat() {
        for name in becomes.split_whitespace() {
            assert!(listed.contains(name), "{spelling} becomes {name}");
        }
    }
}
