//! Putting an operator or a subgraph in the place of each match.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{Match, Matches, Pattern};
use crate::error::{Result, ensure, invalid};
use crate::{Body, Custom, Graph, Op, ValueId};

/// What takes the place of a match. Its operands are the match's, by name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Replacement {
    /// A user's operator.
    Operator(Custom),
    /// Other operators. In a lowered graph, those in Q/DQ form are lowered.
    Subgraph(Body),
    /// Nothing: this match stays as it is.
    Keep,
}

/// Makes each match a user's operator of that name, which computes the same bits.
pub fn fuse(graph: &Graph, pattern: &Pattern, name: &str) -> Result<(Graph, Matches)> {
    graph.replace(pattern, &mut |found| {
        found.operator(graph, name).map(Replacement::Operator)
    })
}

impl Match {
    /// The value of a wildcard.
    pub fn operand(&self, name: &str) -> Option<ValueId> {
        let found = self.operands.iter().find(|(own, _)| own == name);
        found.map(|&(_, id)| id)
    }

    /// The matched nodes of `graph` as a user's operator, with the captured attributes.
    pub fn operator(&self, graph: &Graph, name: &str) -> Result<Custom> {
        let body = self.body(graph)?;
        let grids = body.graph().grids();
        let mut links = self.links.clone();
        // An operand that is read on two grids has no one grid to follow.
        links.retain(|name, link| body.linked(link, &grids).as_ref() == self.attributes.get(name));
        let mut custom = Custom::new(name, body);
        for (name, value) in &self.attributes {
            custom = custom.with_attribute(name, value.clone());
        }
        custom.links = links;
        Ok(custom)
    }

    fn body(&self, graph: &Graph) -> Result<Body> {
        let (names, ids): (Vec<_>, Vec<_>) = self.operands.iter().cloned().unzip();
        let (mut body, operands) = graph.start_body(&names, &ids)?;
        // Of two wildcards for one value, the first stands for it.
        let mut copies: BTreeMap<_, _> = ids.into_iter().zip(operands.clone()).rev().collect();
        for &id in &self.nodes {
            let mut inputs = Vec::new();
            for &input in graph.producer(id).iter().flat_map(|node| &node.inputs) {
                // What is neither an operand nor computed here is a constant that the pattern states.
                if let Entry::Vacant(entry) = copies.entry(input) {
                    entry.insert(body.add_like(&graph.value(input).name, graph.value(input))?);
                }
                inputs.push(copies[&input]);
            }
            let copy = body.add_copy(graph, id, &inputs)?;
            body.take_range(copy, graph.value(id));
            copies.insert(id, copy);
        }
        body.add_output("result", copies[&self.result])?;
        Body::with_operands(body, operands)
    }

    fn operands_named(&self, names: &[String]) -> Result<Vec<ValueId>> {
        let known = || Vec::from_iter(self.operands.iter().map(|(name, _)| name));
        let operand = |name: &String| {
            self.operand(name).ok_or_else(|| {
                invalid!(
                    "the replacement takes {name:?}, but the match has {:?}",
                    known()
                )
            })
        };
        names.iter().map(operand).collect()
    }
}

impl Graph {
    /// This graph with each match of `pattern` replaced as `replacement` says, and those matches.
    /// Refused if a replacement does not fit its operands or gives another type than its match.
    pub fn replace(
        &self,
        pattern: &Pattern,
        replacement: &mut dyn FnMut(&Match) -> Result<Replacement>,
    ) -> Result<(Self, Matches)> {
        let _environment = qkernels::FloatEnvironment::standard();
        let matches = pattern.find(self);
        let by_result: BTreeMap<_, _> = matches.found.iter().map(|m| (m.result, m)).collect();
        let is_lowered = self.has_op(Op::is_integer);
        let mut copies: Vec<ValueId> = Vec::new();
        let graph = self.rebuild(&mut |graph, id, inputs| {
            let replaced = match by_result.get(&id) {
                Some(found) => {
                    self.substitute_match(graph, found, replacement(found)?, &copies, is_lowered)?
                }
                None => None,
            };
            copies.push(replaced.map_or_else(|| graph.add_copy(self, id, inputs), Ok)?);
            Ok(copies[id.index()])
        })?;
        Ok((crate::prune(&graph)?.with_ranges_of(&graph), matches))
    }

    /// Adds the replacement for a match to `target`, where `copies` stand for the values before it.
    fn substitute_match(
        &self,
        target: &mut Self,
        found: &Match,
        replacement: Replacement,
        copies: &[ValueId],
        is_lowered: bool,
    ) -> Result<Option<ValueId>> {
        let old = self.value(found.result);
        let operands = |names: &[String]| -> Result<Vec<ValueId>> {
            let ids = found.operands_named(names)?;
            Ok(ids.iter().map(|id| copies[id.index()]).collect())
        };
        let result = match replacement {
            Replacement::Keep => return Ok(None),
            Replacement::Operator(custom) => {
                let inputs = operands(custom.operands())?;
                target.add_node(&old.name, &found.module, custom.into(), &inputs)?
            }
            Replacement::Subgraph(body) => {
                let names = Vec::from_iter(body.operand_names().map(String::from));
                let inputs = operands(&names)?;
                let values = Vec::from_iter(inputs.iter().map(|&id| target.value(id)));
                let mut body = (body.applied_to(&names, &values))
                    .map_err(|error| invalid!("the replacement for {:?}: {error}", old.name))?;
                if is_lowered {
                    body = crate::passes::lowered_body(&body)?.unwrap_or(body);
                }
                let names = Vec::from_iter(body.operand_names().map(String::from));
                self.splice(target, found, &body, &operands(&names)?)?
            }
        };
        let new = target.value(result);
        ensure!(
            (new.dtype, &new.shape) == (old.dtype, &old.shape),
            "{:?} is {}{:?}, but its replacement gives {}{:?}",
            old.name,
            old.dtype,
            old.shape,
            new.dtype,
            new.shape
        );
        Ok(Some(result))
    }
    /// Copies a body into `target`, under names that follow from the match's.
    fn splice(
        &self,
        target: &mut Self,
        found: &Match,
        body: &Body,
        operands: &[ValueId],
    ) -> Result<ValueId> {
        let (own, graph) = (&self.value(found.result).name, body.graph());
        body.copy_into(target, operands, &mut |target, id, inputs| {
            let name = match id == body.result_id() {
                true => own.clone(),
                false => format!("{own}.{}", graph.value(id).name),
            };
            match graph.producer(id) {
                Some(node) => target.add_node(&name, &found.module, node.op.clone(), inputs),
                None => target.add_like(&name, graph.value(id)),
            }
        })
    }
}
