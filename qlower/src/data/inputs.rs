//! A model's inputs, as data sees them.

use std::fmt;

use qgraph::{DType, Dim, Graph, Value};

/// One input of a model.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// Whether the first axis counts samples. If not, every sample shares the whole input.
    pub batched: bool,
}

/// Where one sample keeps its channels, if it could be a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channels {
    First(usize),
    Last(usize),
    Absent,
}

impl Channels {
    pub(super) fn count(self) -> usize {
        match self {
            Self::First(count) | Self::Last(count) => count,
            Self::Absent => 1,
        }
    }
}

impl Slot {
    pub(super) fn all(graph: &Graph) -> Vec<Self> {
        let batch = graph.sample_axis();
        let is_free = |dim: &Dim| dim.size().is_none();
        let is_inner = |dim| values(graph).any(|v| v.shape.iter().skip(1).any(|d| d == dim));
        let slot = |value: &'_ Value, batched| Self {
            name: value.name.clone(),
            dtype: value.dtype,
            shape: value.shape.clone(),
            batched,
        };
        let slots = values(graph).map(|value| match (value.shape.first(), batch) {
            (Some(first), Some(batch)) => {
                // An export may give each input's batch a symbol of its own.
                let alias = is_free(first) && is_free(batch) && !is_inner(first);
                slot(value, first == batch || alias)
            }
            _ => slot(value, false),
        });
        slots.collect()
    }

    pub(super) fn sample_shape(&self) -> &[Dim] {
        &self.shape[usize::from(self.batched)..]
    }

    pub(super) fn channels(&self) -> Option<Channels> {
        let sizes: Vec<_> = self.sample_shape().iter().map(Dim::size).collect();
        match sizes[..] {
            [Some(count @ 1..=4), _, _] => Some(Channels::First(count)),
            [_, _, Some(count @ 1..=4)] => Some(Channels::Last(count)),
            [_, _] => Some(Channels::Absent),
            _ => None,
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape: Vec<_> = self.shape.iter().map(Dim::to_string).collect();
        write!(f, "{:?} ({} [{}])", self.name, self.dtype, shape.join(", "))
    }
}

pub(super) fn list(slots: &[Slot]) -> String {
    let slots: Vec<_> = slots.iter().map(Slot::to_string).collect();
    slots.join(", ")
}

fn values(graph: &Graph) -> impl DoubleEndedIterator<Item = &Value> {
    graph.given_inputs().iter().map(|&id| graph.value(id))
}
