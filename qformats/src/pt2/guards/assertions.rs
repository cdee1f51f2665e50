//! Conditions on sizes that a program checks as it runs.

use std::collections::BTreeMap;

use super::slices::{reads_size, size_read_by};
use crate::Limits;
use crate::pt2::schema::{Argument, Graph, Node};
use crate::pt2::sizes::Symbols;

/// An operand can be used twice, so the text could double with each node.
const LONGEST: usize = 4096;

/// Each in Python's notation. Those on the values of tensors are left out.
pub(super) fn conditions(graph: &Graph, symbols: &Symbols, limits: &Limits) -> Vec<String> {
    let (mut values, mut conditions) = (BTreeMap::<&str, String>::new(), Vec::new());
    for node in &graph.nodes {
        let operand = |argument: &Argument| match argument {
            Argument::Int(number) => Some(number.to_string()),
            Argument::Float(number) => number.value().map(|number| number.to_string()),
            Argument::Size(_) | Argument::Symbolic(_) => {
                values.get(argument.names().first()?).cloned()
            }
            _ => None,
        };
        let first = node.inputs.first().and_then(|input| operand(&input.arg));
        if node.operator().starts_with("aten._assert_scalar") {
            conditions.extend(first);
        } else if node.operator().starts_with("aten.sym_constrain_range") {
            for (name, relation) in [("min", ">="), ("max", "<=")] {
                let bound = node.inputs.iter().find(|input| input.name == name);
                let both = first.as_ref().zip(bound.and_then(|b| operand(&b.arg)));
                conditions.extend(both.map(|(size, bound)| format!("{size} {relation} {bound}")));
            }
        } else if let Some(name) = node.outputs.iter().flat_map(Argument::names).next() {
            let text = match reads_size(node) {
                true => size_read_by(node, graph, symbols, limits).map(|size| size.to_string()),
                false => spelled(node, operand),
            };
            values.extend(text.filter(|t| t.len() <= LONGEST).map(|text| (name, text)));
        }
    }
    conditions
}

/// A node of Python's own arithmetic or logic.
fn spelled(node: &Node, operand: impl Fn(&Argument) -> Option<String>) -> Option<String> {
    let ("_operator" | "math" | "torch", name) = node.operator().split_once('.')? else {
        return None;
    };
    let operands = node.inputs.iter().map(|input| operand(&input.arg));
    let operands: Vec<_> = operands
        .map(|text| text.map(grouped))
        .collect::<Option<_>>()?;
    let operator = match name {
        "add" => "+",
        "sub" => "-",
        "mul" => "*",
        "truediv" => "/",
        "floordiv" => "//",
        "mod" => "%",
        "pow" => "**",
        "eq" => "==",
        "ne" => "!=",
        "lt" => "<",
        "le" => "<=",
        "gt" => ">",
        "ge" => ">=",
        "and_" => "and",
        "or_" => "or",
        "neg" => return Some(format!("-{}", operands.first()?)),
        "sym_not" => return Some(format!("(not {})", operands.first()?)),
        _ => {
            let function = name.trim_start_matches('_').trim_start_matches("sym_");
            return Some(format!("{function}({})", operands.join(", ")));
        }
    };
    Some(operands.join(&format!(" {operator} ")))
}

/// A size or a condition as an operand of another.
pub(super) fn grouped(text: String) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => text,
        false => format!("({text})"),
    }
}
