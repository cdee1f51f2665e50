//! The graph that an ONNX file is turned into.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use qgraph::{DType, Dim, Graph, ValueId};

use super::known::{Known, Number};
use super::tensors::Reader;
use super::translation::dynamic::Origin;
use crate::Limits;

/// The graph so far, and what is known about its values.
pub(crate) struct Builder<'a> {
    pub graph: Graph,
    pub tensors: Reader<'a>,
    pub limits: &'a Limits,
    pub known: Known,
    pub origins: BTreeMap<ValueId, Origin>,
}

impl<'a> Builder<'a> {
    pub fn new(tensors: Reader<'a>, limits: &'a Limits) -> Self {
        Self {
            graph: Graph::new(),
            tensors,
            limits,
            known: Known::default(),
            origins: BTreeMap::new(),
        }
    }

    /// The size that a value of one element holds.
    pub fn size_in(&mut self, id: ValueId) -> Option<Dim> {
        match &self
            .known
            .get(&self.graph, id)
            .filter(|it| it.assumed.is_empty())?
            .numbers[..]
        {
            [Number::Whole(size)] => Some(size.clone()),
            _ => None,
        }
    }

    /// The elements of an i64 value that follows from the inputs' sizes alone.
    pub fn sizes_in(&mut self, id: ValueId) -> Option<Vec<Dim>> {
        let known = self
            .known
            .get(&self.graph, id)
            .filter(|it| it.assumed.is_empty())?;
        let is_plain = self.graph.value(id).dtype == DType::I64 && !known.numbers.is_empty();
        is_plain.then(|| {
            known
                .numbers
                .iter()
                .map(|number| number.whole().cloned())
                .collect()
        })?
    }

    /// Goes on with another graph.
    pub fn set_aside(&mut self, graph: Graph) -> SetAside {
        SetAside(
            replace(&mut self.graph, graph),
            take(&mut self.known),
            take(&mut self.origins),
        )
    }

    /// Takes up the graph that was set aside, and gives the one that was built meanwhile.
    pub fn resume(&mut self, SetAside(graph, known, origins): SetAside) -> Graph {
        (self.known, self.origins) = (known, origins);
        replace(&mut self.graph, graph)
    }
}

/// A graph that waits while a body is built.
pub(crate) struct SetAside(Graph, Known, BTreeMap<ValueId, Origin>);
