//! The conditions on sizes that export recorded: guards, ranges and assertions.
//!
//! Not all of them stand for a branch in the model's code. Torch takes every size to be at least 2,
//! and a slice guards on which side of its bound a length lies. Those are left out.

mod assertions;
mod slices;
mod sources;

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Bindings, Dim, Graph, Guard};

use super::schema::Program;
use super::sizes::Symbols;
use crate::{Limits, Result};
pub(crate) use slices::Slices;
use sources::Sources;

/// Adds the guards of `program` to `graph`, which holds its inputs.
pub(crate) fn record(
    program: &Program,
    (symbols, slices): (&Symbols, &Slices),
    graph: &mut Graph,
    limits: &Limits,
) -> Result<()> {
    let module = &program.graph_module;
    let recorded = program.guards_code.as_deref().unwrap_or_default();
    limits.check_nodes(recorded.len().max(program.range_constraints.len()))?;
    let mut guards = Guards {
        examples: symbols.examples(),
        stated: slices.explained(program.guards_code.is_some()),
        kept: BTreeMap::new(),
    };
    let sources = Sources::new(module, symbols, limits);
    for code in recorded {
        match sources.translate(code) {
            Some(condition) => guards.add(&condition, false),
            None => guards.pin(|symbol| symbol != "batch"),
        }
    }
    for condition in assertions::conditions(&module.graph, symbols, limits) {
        guards.add(&condition, false);
    }
    for (name, range) in &program.range_constraints {
        // The range of an expression follows from those of its symbols.
        let Some(size) = symbols.get(name) else {
            continue;
        };
        if let Some(least) = range.min_val.as_i64() {
            guards.add(&format!("{size} >= {least}"), true);
        }
        if let Some(most) = range.max_val.as_i64().filter(|&most| most < i64::MAX - 1) {
            guards.add(&format!("{size} <= {most}"), true);
        }
    }
    graph.guards_mut().extend(guards.kept.into_values());
    Ok(())
}

struct Guards<'a> {
    /// The size that each symbol had in the export.
    examples: &'a Bindings,
    /// What is kept already, or need not be.
    stated: BTreeSet<Relation>,
    kept: BTreeMap<String, Guard>,
}

impl Guards<'_> {
    fn add(&mut self, condition: &str, is_declared: bool) {
        let parts: Vec<_> = condition.split(" and ").collect();
        let is_conjunction = !condition.contains(" or ")
            && !condition.contains(" if ")
            && parts.iter().all(|part| part.parse::<Guard>().is_ok());
        for part in if is_conjunction {
            parts
        } else {
            vec![condition]
        } {
            let is_new =
                |relation: Relation| !relation.is_trivial() && self.stated.insert(relation);
            if !only_rules_out_one(part) && Relation::parse(part).is_none_or(is_new) {
                self.keep(part, is_declared);
            }
        }
    }

    fn keep(&mut self, condition: &str, is_declared: bool) {
        let Ok(guard) = condition.parse::<Guard>() else {
            return self.pin(|symbol| condition.contains(symbol));
        };
        // Other symbols belong to arguments that nothing reads, or to the values of tensors.
        let symbols = guard.symbols();
        if !symbols.is_empty() && symbols.iter().all(|&s| self.examples.contains_key(s)) {
            let guard = if is_declared { guard.declared() } else { guard };
            self.kept.entry(condition.into()).or_insert(guard);
        }
    }

    /// A guard that cannot be read is known to hold only at the example's sizes.
    fn pin(&mut self, concerns: impl Fn(&str) -> bool) {
        for (symbol, size) in self.examples.iter().filter(|(symbol, _)| concerns(symbol)) {
            let condition = format!("{symbol} == {size}");
            self.kept
                .extend(condition.parse().ok().map(|guard| (condition, guard)));
        }
    }
}

/// Whether it says that some size is not 0 or 1. Torch's own operators ask that, to choose strides.
fn only_rules_out_one(condition: &str) -> bool {
    let endings = [" != 0", " != 1", " > 0", " > 1", " >= 0", " >= 1", " >= 2"];
    condition.split(" or ").any(|alternative| {
        let alternative = alternative.trim_end_matches(')');
        let size = endings.iter().find_map(|end| alternative.strip_suffix(end));
        // A remainder is no size.
        size.is_some_and(|size| !size.contains('%'))
    })
}

/// A comparison of two sizes, in a form that is the same however it was written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    NotNegative(Dim),
    Zero(Dim),
    NotZero(Dim),
}

impl Relation {
    fn parse(condition: &str) -> Option<Self> {
        let operators = ["<=", ">=", "==", "!=", "<", ">"].into_iter();
        let mut splits = operators.filter_map(|op| Some((op, condition.split_once(op)?)));
        let (operator, (left, right)) = splits.next()?;
        let (left, right): (Dim, Dim) = (left.parse().ok()?, right.parse().ok()?);
        let (excess, lack) = (left.sub(&right).ok()?, right.sub(&left).ok()?);
        Some(match operator {
            ">=" => Self::NotNegative(excess),
            "<=" => Self::NotNegative(lack),
            ">" => Self::NotNegative(excess.plus(-1).ok()?),
            "<" => Self::NotNegative(lack.plus(-1).ok()?),
            "==" => Self::Zero(excess.max(lack)),
            _ => Self::NotZero(excess.max(lack)),
        })
    }

    fn is_trivial(&self) -> bool {
        let (Self::NotNegative(size) | Self::Zero(size) | Self::NotZero(size)) = self;
        size.as_number().is_some()
    }
}
