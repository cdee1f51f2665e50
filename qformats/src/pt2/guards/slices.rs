//! Slices such as `x[:, :16]` on an axis whose length is free.

use std::collections::BTreeSet;

use qgraph::Dim;

use super::Relation;
use crate::pt2::liveness;
use crate::pt2::schema::{Argument, Graph, Node};
use crate::pt2::sizes::Symbols;
use crate::{Limits, Result};

/// What the slices of a program explain of its guards.
#[derive(Default)]
pub(crate) struct Slices {
    /// The symbols that the program computes with; `None` if that may be any.
    read: Option<BTreeSet<String>>,
    /// Lengths with a bound that the example did not reach, and that the graph applies at run time.
    clamped: Vec<(Dim, i64)>,
    /// Lengths with a bound that the example reached.
    cut: Vec<(Dim, i64)>,
}

impl Slices {
    pub fn new(graph: &Graph, symbols: &Symbols, limits: &Limits) -> Self {
        let mut read = BTreeSet::new();
        Self {
            read: add_read(graph, (symbols, limits), &mut read).map(|()| read),
            ..Self::default()
        }
    }

    /// How much of `length` lies within `bound` elements of one of its ends.
    pub fn reach(&mut self, length: &Dim, example: usize, bound: i64) -> Result<Dim> {
        if i64::try_from(example).is_ok_and(|example| example >= bound) {
            self.cut.push((length.clone(), bound));
            return Ok(Dim::number(bound));
        }
        // Export took the slice to be as long as its source, and wrote one size for both.
        let is_unread = |read: &BTreeSet<_>| length.symbols().iter().all(|&s| !read.contains(s));
        if !self.read.as_ref().is_some_and(is_unread) || length.least().is_none() {
            return Ok(length.clone());
        }
        self.clamped.push((length.clone(), bound));
        Ok(length.lesser(&Dim::number(bound))?)
    }

    /// The guards that the graph does not need. A file without a list of guards is of a torch whose
    /// slices also let the length equal the bound.
    pub(super) fn explained(&self, lists_guards: bool) -> BTreeSet<Relation> {
        let below: &[&str] = if lists_guards { &["<"] } else { &["<", "<="] };
        let clamped =
            (self.clamped.iter()).flat_map(|slice| below.iter().map(move |&op| (slice, op)));
        let cut = self.cut.iter().map(|slice| (slice, "!="));
        let relation = |((length, bound), op): (&(Dim, i64), &str)| {
            Relation::parse(&format!("{length} {op} {bound}"))
        };
        clamped.chain(cut).filter_map(relation).collect()
    }
}

fn add_read(
    graph: &Graph,
    context @ (symbols, limits): (&Symbols, &Limits),
    read: &mut BTreeSet<String>,
) -> Option<()> {
    for node in liveness::analyse(graph).nodes {
        for input in &node.inputs {
            if let Argument::Graph { graph } = &input.arg {
                add_read(graph, context, read)?;
            }
        }
        if reads_size(node) {
            let size = size_read_by(node, graph, symbols, limits)?;
            read.extend(size.symbols().into_iter().map(String::from));
        }
    }
    Some(())
}

pub(crate) fn reads_size(node: &Node) -> bool {
    node.operator().starts_with("aten.sym_size") || node.operator().starts_with("aten.sym_numel")
}

/// The length of an axis or the number of elements, as export recorded it.
pub(crate) fn size_read_by(
    node: &Node,
    graph: &Graph,
    symbols: &Symbols,
    limits: &Limits,
) -> Option<Dim> {
    let tensor = *node.inputs.first()?.arg.names().first()?;
    let shape = symbols
        .shape(graph.tensor_values.get(tensor)?, limits)
        .ok()?;
    match node.inputs.get(1).map(|input| &input.arg) {
        Some(&Argument::Int(axis)) => {
            let axis = axis.checked_rem_euclid(shape.len() as i64)?;
            shape.into_iter().nth(axis as usize)
        }
        _ => Dim::product(&shape).ok(),
    }
}
