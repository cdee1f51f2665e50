//! Putting bodies in the place of users' operators, and giving bodies to opaque ones.

use std::collections::BTreeSet;

use super::{Body, Custom, LONGEST_NAME};
use crate::error::{Result, ensure, invalid};
use crate::{Graph, Node, Op, ValueId};

/// Replaces each user's operator that has a body by that body, at every depth. The graph computes
/// the same bits, and each of its values keeps its name.
pub fn inline(graph: &Graph) -> Result<Graph> {
    inline_where(graph, &|_| true)
}

/// As [`inline`], for the operators that are `chosen`, also within those that are not.
#[doc(hidden)]
pub fn inline_where(graph: &Graph, chosen: &dyn Fn(&Custom) -> bool) -> Result<Graph> {
    let mut inliner = Inliner {
        source: graph,
        chosen,
        renamed: 0,
    };
    graph.rebuild(&mut |target, id, inputs| match graph.producer(id) {
        Some(node) => inliner.add(target, &graph.value(id).name, &node.module, node, inputs),
        None => target.add_like(&graph.value(id).name, graph.value(id)),
    })
}

struct Inliner<'a> {
    source: &'a Graph,
    chosen: &'a dyn Fn(&Custom) -> bool,
    renamed: usize,
}

impl Inliner<'_> {
    fn add(
        &mut self,
        target: &mut Graph,
        name: &str,
        module: &str,
        node: &Node,
        inputs: &[ValueId],
    ) -> Result<ValueId> {
        let Some((custom, body)) = node.op.as_custom().zip(node.op.body()) else {
            return target.add_node(name, module, node.op.clone(), inputs);
        };
        let graph = body.graph();
        if !(self.chosen)(custom) {
            let body = body.succeeded_by(inline_where(graph, self.chosen)?)?;
            return target.add_node(name, module, custom.clone().with_body(body).into(), inputs);
        }
        let has_modules = graph.nodes().iter().any(|node| !node.module.is_empty());
        body.copy_into(target, inputs, &mut |target, id, inputs| {
            let name = match id == body.result_id() {
                true => name.to_owned(),
                false => self.unused(target, &graph.value(id).name, name),
            };
            match graph.producer(id) {
                Some(node) if has_modules => self.add(target, &name, &node.module, node, inputs),
                Some(node) => self.add(target, &name, module, node, inputs),
                None => target.add_like(&name, graph.value(id)),
            }
        })
    }

    /// A name for a value within `owner` that no value outside has, or will come to have.
    fn unused(&mut self, target: &Graph, wanted: &str, owner: &str) -> String {
        let mut name = wanted.to_owned();
        while name == owner || self.source.find(&name).or(target.find(&name)).is_some() {
            self.renamed += 1;
            let stem = &wanted[..wanted.floor_char_boundary(LONGEST_NAME)];
            name = format!("{stem}.{}", self.renamed);
        }
        name
    }
}

impl Graph {
    /// This graph with a body for each opaque operator of that name, at any depth. `body` gets the
    /// node and the graph that holds it. Refused if a result's type would change.
    pub fn define(
        &self,
        name: &str,
        body: &mut dyn FnMut(&Graph, &Node) -> Result<Body>,
    ) -> Result<Self> {
        let opaque = |op: &Op| op.as_custom().is_some() && op.body().is_none();
        if !self.has_op(|op| opaque(op) && op.name() == name) {
            let names = self.walk().filter(|(_, node)| opaque(&node.op));
            let names = BTreeSet::from_iter(names.map(|(_, node)| node.op.name()));
            return Err(invalid!(
                "no operator named {name:?} lacks a body; those that do are {:?}",
                Vec::from_iter(names)
            ));
        }
        self.define_within(name, body)
    }

    fn define_within(
        &self,
        name: &str,
        make: &mut dyn FnMut(&Graph, &Node) -> Result<Body>,
    ) -> Result<Self> {
        self.rebuild(&mut |target, id, inputs| {
            let node = self.producer(id);
            let Some((node, custom)) = node.zip(node.and_then(|node| node.op.as_custom())) else {
                return target.add_copy(self, id, inputs);
            };
            let body = match custom.body() {
                Some(body) => body.succeeded_by(body.graph().define_within(name, make)?)?,
                None if custom.name() == name => make(self, node)?,
                None => return target.add_copy(self, id, inputs),
            };
            let (old, op) = (self.value(id), custom.clone().with_body(body).into());
            let copy = target.add_node(&old.name, &node.module, op, inputs)?;
            let new = target.value(copy);
            ensure!(
                (new.dtype, &new.shape) == (old.dtype, &old.shape),
                "{name} {:?} gives {}{:?}, but the body for it gives {}{:?}",
                self.label(node),
                old.dtype,
                old.shape,
                new.dtype,
                new.shape
            );
            Ok(copy)
        })
    }
}
