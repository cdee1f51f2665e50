//! Changing a model. Each step gives a new one, so a refusal leaves the old one as it was.

use std::collections::BTreeSet;

use qgraph::{Body, Custom, Edit, Graph, Match, Matches, Node, Pattern, Replacement};
use qruntime::{Input, KernelCheck};

use crate::{Model, Result, SessionOptions, Tensor};

impl Model {
    /// Makes each match of `pattern` a user's operator of that name, whose body is what was
    /// matched. The model computes the same bits, as fast.
    ///
    /// The [`Matches`] say what was fused and what was declined, by the ids of this model's graph.
    pub fn fuse(&self, pattern: &Pattern, name: &str) -> Result<(Self, Matches)> {
        let (graph, matches) = qgraph::fuse(self.graph(), pattern, name)?;
        Ok((self.with_graph(graph)?, matches))
    }

    /// Replaces each match of `pattern` by what `replacement` gives for it.
    pub fn replace(
        &self,
        pattern: &Pattern,
        mut replacement: impl FnMut(&Match) -> qgraph::Result<Replacement>,
    ) -> Result<(Self, Matches)> {
        let (graph, matches) = self.graph().replace(pattern, &mut replacement)?;
        Ok((self.with_graph(graph)?, matches))
    }

    /// Puts its body back in the place of each user's operator of that name, or of any name for
    /// `None`. Refused if the name is that of no operator with a body.
    pub fn inline(&self, name: Option<&str>) -> Result<Self> {
        let nodes = self
            .graph()
            .walk()
            .filter(|(_, node)| node.op.body().is_some());
        let names: BTreeSet<_> = nodes.map(|(_, node)| node.op.name()).collect();
        if let Some(name) = name.filter(|name| !names.contains(name)) {
            let names = Vec::from_iter(names);
            let message = format!("no operator with a body is named {name:?}; there are {names:?}");
            return Err(qgraph::Error::Invalid(message).into());
        }
        let chosen = |operator: &Custom| name.is_none_or(|name| name == operator.name());
        self.with_graph(qgraph::inline_where(self.graph(), &chosen)?)
    }

    /// Gives a body to each opaque operator of that name. `body` gets the node and the graph that
    /// holds it. In a lowered model, a body in Q/DQ form is lowered.
    pub fn define(
        &self,
        name: &str,
        mut body: impl FnMut(&Graph, &Node) -> qgraph::Result<Body>,
    ) -> Result<Self> {
        self.with_graph(self.graph().define(name, &mut body)?)
    }

    /// Changes weights, grids or operators. Refused if any node no longer fits its operands.
    pub fn edit(&self, edit: &Edit) -> Result<Self> {
        self.with_graph(self.graph().edit(edit)?)
    }

    /// Checks that the model can run with these options: that each opaque operator has a kernel,
    /// and each layer can be packed. Its graph needs no check, as it is always valid.
    pub fn validate(&self, options: &SessionOptions) -> Result<()> {
        self.session(options).map(drop)
    }

    /// Compares each kernel of `options` with the body of every node that it would run, on the
    /// operands that the node has for these inputs.
    pub fn check_kernels(
        &self,
        options: &SessionOptions,
        inputs: &[Tensor],
    ) -> Result<Vec<KernelCheck>> {
        let inputs = Vec::from_iter(inputs.iter().map(Input::from));
        Ok(qruntime::check_kernels(self.graph(), options, &inputs)?)
    }
}

/// Tests the Rust code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/editing.md")]
#[doc = include_str!("../../docs/generation.md")]
#[doc = include_str!("../../docs/rust.md")]
#[doc = include_str!("../../docs/state.md")]
#[doc = include_str!("../../docs/tutorial.md")]
struct Manual;
