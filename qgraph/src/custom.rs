//! Users' own operators.

mod body;
mod inline;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, invalid};
use crate::ops::types::Inferred;
use crate::ops::{Example, Field, Kernel, Layout, Operator, Role, Settings, Type, family, view};
use crate::{Attribute, Attributes, DType, Dim, Graph, Node, Op, Value, ValueId};
pub use body::Body;
pub use inline::{inline, inline_where};

family! {
    /// A user's own operator.
    Custom "custom" (custom: Box<Custom>),
}

/// Short enough that a graph never cuts a name, nor one that is made from it.
const LONGEST_NAME: usize = 256;

/// A user's operator: a name, attributes, and a [`Body`] that says what it computes. Without a body
/// it is *opaque*, and runs only on a kernel. It has one result, and changes no operand.
///
/// Serde gives everything but the body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    name: String,
    operands: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attributes: Attributes,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) links: BTreeMap<String, Link>,
    dtype: DType,
    shape: Vec<Dim>,
    #[serde(skip)]
    body: Option<Arc<Body>>,
}

/// What a captured attribute repeats, so that it stays true when that grid is edited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Link {
    /// The operand that has the grid; the result if there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operand: Option<String>,
    /// `scale` or `zero_point`.
    pub field: String,
}

impl From<Custom> for Op {
    fn from(custom: Custom) -> Self {
        Self::Custom(Box::new(custom))
    }
}

impl Custom {
    /// An operator that computes `body`, and names its operands as that does.
    pub fn new(name: &str, body: Body) -> Self {
        let result = body.result();
        Self::opaque(name, body.operand_names(), result.dtype, &result.shape[..]).with_body(body)
    }

    /// An operator of which only the result's type is known, in the symbols of the graph it joins.
    pub fn opaque(
        name: &str,
        operands: impl IntoIterator<Item: Into<String>>,
        dtype: DType,
        shape: impl Into<Vec<Dim>>,
    ) -> Self {
        Self {
            name: name.into(),
            operands: operands.into_iter().map(Into::into).collect(),
            attributes: Attributes::new(),
            links: BTreeMap::new(),
            dtype,
            shape: shape.into(),
            body: None,
        }
    }

    /// The same with this attribute. Attributes are for kernels and patterns; a body does not read them.
    pub fn with_attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.links.remove(name);
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// The same with this body, whose operands stand for the operator's in order.
    pub fn with_body(mut self, body: Body) -> Self {
        self.body = Some(Arc::new(body));
        self
    }

    /// Its name, by convention `namespace::name`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A name for each input of its node.
    pub fn operands(&self) -> &[String] {
        &self.operands
    }

    /// Its attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// What it computes, unless it is opaque.
    pub fn body(&self) -> Option<&Body> {
        self.body.as_deref()
    }

    /// The same with a body that has operands of its own, by name.
    pub(crate) fn reshaped(&self, body: Body) -> Self {
        let mut custom = self.clone();
        custom.operands = body.operand_names().map(String::from).collect();
        custom.with_body(body)
    }

    /// The operator as a node holds it: its body rebuilt on these operands, and so checked.
    pub(crate) fn applied_to(mut self, operands: &[&Value]) -> Result<Self> {
        ensure!(
            !self.name.is_empty() && !self.name.contains(char::is_control),
            "an operator's name cannot be empty or hold control characters"
        );
        let mut names = self.operands.iter().chain(Some(&self.name));
        ensure!(
            names.all(|name| name.len() <= LONGEST_NAME),
            "the name of an operator or an operand is longer than {LONGEST_NAME} bytes"
        );
        ensure!(
            operands.len() == self.operands.len(),
            "it takes {:?}, but has {} inputs",
            self.operands,
            operands.len()
        );
        ensure!(
            BTreeSet::from_iter(&self.operands).len() == operands.len(),
            "two of its operands {:?} have one name",
            self.operands
        );
        let Some(body) = self.body() else {
            return Ok(self);
        };
        let body = body.applied_to(&self.operands, operands)?;
        (self.dtype, self.shape) = (body.result().dtype, body.result().shape.clone());
        if !self.links.is_empty() {
            self.check_links()?;
            let grids = body.graph().grids();
            self.links.retain(|name, link| {
                let value = body.linked(link, &grids);
                value
                    .map(|value| self.attributes.insert(name.clone(), value))
                    .is_some()
            });
        }
        Ok(self.with_body(body))
    }

    /// Each link copies a grid, so a small file with many could fill the memory.
    fn check_links(&self) -> Result<()> {
        const MOST_FOR_A_GRID: usize = 8;
        let mut counts = BTreeMap::new();
        for link in self.links.values() {
            let count: &mut usize = counts.entry(&link.operand).or_default();
            *count += 1;
            ensure!(
                *count <= MOST_FOR_A_GRID,
                "more than {MOST_FOR_A_GRID} of its attributes repeat one grid"
            );
        }
        Ok(())
    }
}

impl Field for Box<Custom> {
    fn settings(&self, _: &str) -> Settings {
        self.attributes.clone().into_iter().collect()
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        let Custom { shape, body, .. } = &mut **self;
        let inner = body.iter_mut().map(Arc::make_mut);
        let inner = inner.flat_map(Body::dims_mut);
        shape.iter_mut().chain(inner).collect()
    }
}

impl Operator for view::Custom<'_> {
    fn infer(&self, _: &[Type]) -> Result<Inferred> {
        Ok((self.custom.dtype, self.custom.shape.clone()))
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        Err(invalid!("only a session runs a user's operator"))
    }

    fn role(&self) -> Role {
        Role::Custom
    }

    fn examples() -> Vec<Example> {
        Vec::new()
    }
}

impl Op {
    /// The user's operator, if it is one.
    pub fn as_custom(&self) -> Option<&Custom> {
        match self {
            Self::Custom(custom) => Some(custom),
            _ => None,
        }
    }

    /// The body of a user's operator that has one.
    pub fn body(&self) -> Option<&Body> {
        self.as_custom()?.body()
    }

    /// That body, or the subgraphs of control flow.
    #[doc(hidden)]
    pub fn bodies(&self) -> &[Body] {
        self.body().map_or(self.subgraphs(), std::slice::from_ref)
    }
}

impl Graph {
    /// Every node, with the graph that holds it. A node is followed by those of its body or subgraphs.
    pub fn walk(&self) -> impl Iterator<Item = (&Graph, &Node)> {
        let mut open = vec![(self, self.nodes().iter())];
        std::iter::from_fn(move || {
            loop {
                let (graph, nodes) = open.last_mut()?;
                let (graph, Some(node)) = (*graph, nodes.next()) else {
                    open.pop();
                    continue;
                };
                let bodies = node.op.bodies().iter().rev().map(Body::graph);
                open.extend(bodies.map(|body| (body, body.nodes().iter())));
                return Some((graph, node));
            }
        })
    }

    /// The start of a body for these operands: a graph that holds each under its name, a constant as
    /// that constant and any other as an input. Add nodes and an output, and then call
    /// [`Body::with_operands`] with the ids.
    pub fn start_body(
        &self,
        names: &[String],
        operands: &[ValueId],
    ) -> Result<(Self, Vec<ValueId>)> {
        ensure!(
            names.len() == operands.len(),
            "there are {} operands, but the names {names:?}",
            operands.len()
        );
        let mut graph = Self::new();
        let ids = names
            .iter()
            .zip(operands)
            .map(|(name, &id)| graph.add_like(name, self.value(id)));
        let ids = ids.collect::<Result<_>>()?;
        Ok((graph, ids))
    }

    /// Whether some operator passes `test`, also within bodies.
    pub(crate) fn has_op(&self, test: impl Fn(&Op) -> bool) -> bool {
        self.walk().any(|(_, node)| test(&node.op))
    }
}
