//! From a graph with symbolic sizes to one for given inputs.

use std::collections::BTreeMap;

use crate::error::{Error, Result, ensure};
use crate::{Dim, Graph, Guard, Node, Op, ValueId};

/// A size for each symbol.
pub type Bindings = BTreeMap<String, usize>;

impl Dim {
    /// The one symbol of `a * symbol + b`, and its value on an axis of this `size`, rounded down.
    #[doc(hidden)]
    pub fn solve(&self, size: usize) -> Option<(&str, usize)> {
        let (scale, symbol, offset) = self.as_affine()?;
        let solved = (size as i128 - i128::from(offset)) / i128::from(scale);
        Some((symbol, solved.try_into().ok()?))
    }
}

impl Graph {
    /// The sizes that the symbols take when the inputs have these shapes, in order. Those of the carried ones may
    /// be left out.
    pub fn bindings(&self, shapes: &[&[usize]]) -> Result<Bindings> {
        let ids = match shapes.len() == self.inputs().len() {
            true => self.inputs(),
            false => self.given_inputs(),
        };
        let inputs: Vec<_> = ids.iter().map(|&id| self.value(id)).collect();
        ensure!(
            shapes.len() == inputs.len(),
            "the model takes the inputs {:?}, but {} were given",
            inputs.iter().map(|input| &input.name).collect::<Vec<_>>(),
            shapes.len()
        );
        let mut bindings = Bindings::new();
        for (input, shape) in inputs.iter().zip(shapes) {
            for (dim, &size) in input.shape.iter().zip(*shape) {
                if let Some((symbol, solved)) = dim.solve(size) {
                    bindings.entry(symbol.into()).or_insert(solved);
                }
            }
        }
        for (input, shape) in inputs.iter().zip(shapes) {
            let bound = input
                .shape
                .iter()
                .map(|dim| bind(dim, &bindings))
                .collect::<Result<Vec<_>>>()?;
            if bound != Dim::shape(shape) {
                let mut reason = format!(
                    "its shape is {shape:?}, but the model takes {:?}",
                    input.shape
                );
                if bound != input.shape && bound.len() == shape.len() {
                    reason += &format!(", which here is {bound:?}");
                }
                return Err(Error::Input {
                    name: input.name.clone(),
                    reason,
                });
            }
        }
        self.bind_capacity(&mut bindings);
        Ok(bindings)
    }

    /// This graph with sizes in place of symbols. Values and nodes keep their positions, and
    /// constants are shared. Refused if some operator does not fit those sizes.
    pub fn bind(&self, bindings: &Bindings) -> Result<Self> {
        self.substitute(&|symbol| bindings.get(symbol).map(|&size| size.into()))
    }

    fn substitute(&self, value: &dyn Fn(&str) -> Option<Dim>) -> Result<Self> {
        let mut graph = self.resize(
            |id| {
                self.value(id)
                    .shape
                    .iter()
                    .map(|dim| dim.substitute(value))
                    .collect()
            },
            |op, _| {
                op.dims_mut().into_iter().try_for_each(|dim| {
                    *dim = dim.substitute(value)?;
                    Ok(())
                })
            },
        )?;
        let guards = self.guards().iter().map(|guard| guard.substitute(value));
        *graph.guards_mut() = guards.collect::<Result<_>>()?;
        let is_settled = |guard: &Guard| guard.holds(&Bindings::new()) == Some(true);
        graph.guards_mut().retain(|guard| !is_settled(guard));
        Ok(graph)
    }

    /// This graph with one name for the sizes that its guards say are equal.
    #[doc(hidden)]
    pub fn with_equal_symbols_merged(mut self) -> Self {
        let sides = |guard: &Guard| {
            let text = guard.to_string();
            let (a, b) = text.split_once(" == ")?;
            Some([a.parse::<Dim>().ok()?, b.parse().ok()?])
        };
        let renaming = |guard: &Guard| {
            let is_plain = |size: &Dim| size.size().is_some() || size.as_symbol().is_some();
            let [old, new] = sides(guard).filter(|[old, new]| old != new && is_plain(new))?;
            Some((old.as_symbol()?.to_owned(), new))
        };
        // Each round takes one symbol away.
        while let Some((old, new)) = self.guards().iter().find_map(renaming)
            && let Ok(merged) = self.substitute(&|symbol| (symbol == old).then(|| new.clone()))
        {
            self = merged;
        }
        self.guards_mut()
            .retain(|guard| sides(guard).is_none_or(|[a, b]| a != b));
        self
    }

    /// This graph with one symbol for the same axis of two inputs, where the positions of one index
    /// the other. An exporter that chooses symbols itself keeps such axes apart.
    pub(crate) fn with_shared_symbols(&self) -> Self {
        let mut places = BTreeMap::new();
        for input in self.inputs().iter().map(|&id| self.value(id)) {
            for (axis, dim) in input.shape.iter().enumerate() {
                places.extend(
                    dim.as_symbol()
                        .map(|symbol| (symbol, (input.shape.len(), axis))),
                );
            }
        }
        let twins = |node: &Node| {
            let (length, count) = self.gathers_in_order(&node.op, &node.inputs)?;
            let (own, other) = (length.as_symbol()?, count.as_symbol()?);
            (own != other && places.get(own)? == places.get(other)?)
                .then(|| (own.to_owned(), count.clone()))
        };
        let renamed: BTreeMap<String, Dim> = self.nodes().iter().filter_map(twins).collect();
        let shared = (!renamed.is_empty())
            .then(|| self.substitute(&|symbol| renamed.get(symbol).cloned()).ok());
        shared.flatten().unwrap_or_else(|| self.clone())
    }

    /// Rebuilds the graph value for value, with new shapes for its inputs. `adjust` gets each
    /// operator with the id of its result.
    pub(crate) fn resize(
        &self,
        input_shape: impl Fn(ValueId) -> Result<Vec<Dim>>,
        adjust: impl Fn(&mut Op, ValueId) -> Result<()>,
    ) -> Result<Self> {
        let mut graph = self.blank();
        for (id, value) in self.value_ids().zip(self.values()) {
            if let Some(node) = self.producer(id) {
                let mut op = node.op.clone();
                adjust(&mut op, id)?;
                graph.add_node(&value.name, &node.module, op, &node.inputs)?;
            } else if let Some(tensor) = &value.constant {
                graph.add_constant(&value.name, tensor.clone());
            } else {
                graph.add_input(&value.name, value.dtype, input_shape(id)?)?;
            }
        }
        for output in self.outputs() {
            graph.add_output(&output.name, output.value)?;
        }
        Ok(graph.with_ranges_of(self))
    }
}

fn bind(dim: &Dim, bindings: &Bindings) -> Result<Dim> {
    dim.substitute(&|symbol| bindings.get(symbol).map(|&size| size.into()))
}
