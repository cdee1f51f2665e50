//! PyTorch's tensors can be changed in place, also through views; a graph's values cannot.
//!
//! Each tensor is a slot that holds its present value. A write through a view is carried up to the
//! slot that owns the memory, and any other view of that memory is computed anew when next read.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};

use qgraph::{Bindings, Composer, Dim, Graph, Op, Tensor, Value, ValueId};

use super::guards::Slices;
use super::weights::Weights;
use crate::compose::{Term, trace};
use crate::error::printable;
use crate::{Error, Limits, Result};

#[derive(Clone, Copy)]
pub(crate) struct SlotId(usize);

#[derive(Clone, Copy)]
enum Content<'a> {
    /// A weight, by name, that need not have been read yet.
    Weight(&'a str),
    Value(ValueId),
}

struct Slot<'a> {
    content: Content<'a>,
    /// What it is a view of, and how.
    view: Option<(SlotId, Step)>,
    /// The slot that owns the memory, and the number of views between.
    owner: SlotId,
    depth: usize,
    /// The number of writes to the owner that `content` reflects.
    version: usize,
    /// Whether it is a weight itself, which would outlast a call.
    is_state: bool,
    /// Whether PyTorch has it as a view that is a copy here.
    is_frozen: bool,
}

/// From a tensor to a view of it: an operator, and the indices of a gather.
pub(crate) type Step = (Op, Option<ValueId>);

/// What to call the nodes that are added.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub name: &'a str,
    pub module: &'a str,
}

/// The graph so far, and the tensors that stand for its values.
pub(crate) struct Memory<'a> {
    pub graph: Graph,
    pub limits: &'a Limits,
    pub slices: Slices,
    /// The size that each symbol had in the export.
    pub examples: Bindings,
    /// PyTorch's symbols for numbers in the data that it knows not to be negative.
    pub natural: BTreeSet<&'a str>,
    /// The weights that were written to, and so must be imported again as state.
    pub changed: BTreeSet<&'a str>,
    weights: Weights<'a>,
    constants: BTreeMap<&'a str, ValueId>,
    slots: Vec<Slot<'a>>,
    nodes_in_bodies: usize,
}

impl<'a> Memory<'a> {
    pub fn new(weights: Weights<'a>, limits: &'a Limits) -> Self {
        Self {
            graph: Graph::new(),
            limits,
            slices: Slices::default(),
            examples: Bindings::new(),
            natural: BTreeSet::new(),
            changed: BTreeSet::new(),
            weights,
            constants: BTreeMap::new(),
            slots: Vec::new(),
            nodes_in_bodies: 0,
        }
    }

    pub fn emit(&mut self, place: Place<'_>, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.compose(place, |graph| graph.node(op, inputs))
    }

    /// Adds the nodes that `build` does.
    pub fn compose(
        &mut self,
        place: Place<'_>,
        build: impl FnOnce(&mut Composer<'_>) -> qgraph::Result<ValueId>,
    ) -> Result<ValueId> {
        self.limits.check_nodes(self.graph.nodes().len() + 1)?;
        let value =
            build(&mut self.graph.compose(place.name, place.module)).map_err(
                |error| match error {
                    // The message that this becomes part of names the node already.
                    qgraph::Error::Node { reason, .. } | qgraph::Error::Invalid(reason) => {
                        Error::unsupported(printable(reason))
                    }
                    error => error.into(),
                },
            )?;
        self.limits
            .check_rank(self.graph.value(value).shape.len())?;
        Ok(value)
    }

    pub fn trace(
        &mut self,
        place: Place<'_>,
        seed: ValueId,
        build: &mut dyn for<'t> FnMut(Term<'t>) -> Result<Vec<Term<'t>>>,
    ) -> Result<Vec<ValueId>> {
        let results = trace(
            &mut self.graph,
            ([place.name, place.module], self.limits),
            seed,
            build,
        )?;
        (results.iter())
            .try_for_each(|&id| self.limits.check_rank(self.graph.value(id).shape.len()))?;
        Ok(results)
    }

    /// Goes on with a subgraph, and gives what [`Memory::resume`] needs.
    pub fn set_aside(&mut self) -> (Graph, BTreeMap<&'a str, ValueId>) {
        let inner = self.graph.nested();
        (replace(&mut self.graph, inner), take(&mut self.constants))
    }

    /// Gives the subgraph.
    pub fn resume(&mut self, (graph, constants): (Graph, BTreeMap<&'a str, ValueId>)) -> Graph {
        self.constants = constants;
        let mut inner = replace(&mut self.graph, graph);
        // Nothing would check them there.
        (self.graph.guards_mut()).extend(
            take(inner.guards_mut())
                .into_iter()
                .filter(|guard| !guard.is_declared()),
        );
        inner
    }

    /// Holds a node that was added with a body to the limit on nodes.
    pub fn count_bodies(&mut self, result: ValueId) -> Result<()> {
        let body = self.graph.producer(result).and_then(|node| node.op.body());
        self.nodes_in_bodies += body.map_or(0, |body| body.graph().walk().count());
        self.limits
            .check_nodes(self.graph.nodes().len() + self.nodes_in_bodies)
    }

    fn owning(&mut self, content: Content<'a>, is_state: bool) -> SlotId {
        let owner = SlotId(self.slots.len());
        self.slots.push(Slot {
            content,
            view: None,
            owner,
            depth: 0,
            version: 0,
            is_state,
            is_frozen: false,
        });
        owner
    }

    /// A tensor with memory of its own.
    pub fn fresh(&mut self, value: ValueId) -> SlotId {
        self.owning(Content::Value(value), false)
    }

    /// The same where a write would have to reach another tensor, and so is refused.
    pub fn frozen(&mut self, value: ValueId) -> SlotId {
        let slot = self.fresh(value);
        self.slots[slot.0].is_frozen = true;
        slot
    }

    pub fn weight(&mut self, name: &'a str) -> SlotId {
        self.owning(Content::Weight(name), true)
    }

    /// The same elements in other memory.
    pub fn copy(&mut self, place: Place<'_>, of: SlotId) -> Result<SlotId> {
        let content = self.content(place, of)?;
        Ok(self.owning(content, false))
    }

    pub fn view(&mut self, place: Place<'_>, of: SlotId, step: Step) -> Result<SlotId> {
        let base = self.read(place, of)?;
        let content = Content::Value(self.follow(place, base, &step)?);
        let Slot {
            owner,
            depth,
            version,
            ..
        } = self.slots[of.0];
        self.slots.push(Slot {
            content,
            view: Some((of, step)),
            owner,
            depth: depth + 1,
            version,
            is_state: false,
            is_frozen: false,
        });
        Ok(SlotId(self.slots.len() - 1))
    }

    fn follow(&mut self, place: Place<'_>, base: ValueId, (op, indices): &Step) -> Result<ValueId> {
        self.emit(place, op.clone(), &[&[base], indices.as_slice()].concat())
    }

    pub fn read(&mut self, place: Place<'_>, slot: SlotId) -> Result<ValueId> {
        let content = self.content(place, slot)?;
        self.load(content)
    }

    /// The value that a slot last held, for its type and shape; `None` for a weight.
    pub fn last_value(&self, slot: SlotId) -> Option<&Value> {
        match self.slots[slot.0].content {
            Content::Value(value) => Some(self.graph.value(value)),
            Content::Weight(_) => None,
        }
    }

    /// The elements, if they are known before the model runs.
    pub fn numbers(&mut self, place: Place<'_>, slot: SlotId) -> Result<Option<Vec<f64>>> {
        match self.content(place, slot)? {
            Content::Weight(name) => self.weights.numbers(name).map(Some),
            Content::Value(value) => Ok(self.graph.folded(value).as_ref().map(Tensor::to_f64_vec)),
        }
    }

    /// The name of the weight that a slot holds.
    pub fn weight_name(&self, slot: SlotId) -> Option<&'a str> {
        match self.slots[slot.0].content {
            Content::Weight(name) => Some(name),
            Content::Value(_) => None,
        }
    }

    /// Whether a slot holds a weight's elements as they were stored.
    pub fn holds_weight(&self, slot: SlotId, name: &str) -> bool {
        match self.slots[slot.0].content {
            Content::Weight(own) => own == name,
            Content::Value(value) => {
                self.slots[slot.0].view.is_none() && self.constants.get(name) == Some(&value)
            }
        }
    }

    /// A weight's elements, which do not join the graph.
    pub fn stored(&mut self, name: &str) -> Result<Tensor> {
        self.weights.tensor(name)
    }

    /// A tensor within a tensor subclass; `None` if it is a subclass too.
    pub fn inner_weight(&mut self, name: &str) -> Result<Option<ValueId>> {
        Ok(self
            .weights
            .inner(name)?
            .map(|tensor| self.graph.add_constant(name, tensor)))
    }

    /// Gives a weight that has not been read yet another name in the graph.
    pub fn load_as(&mut self, slot: SlotId, name: &str) -> Result<()> {
        if let Content::Weight(key) = self.slots[slot.0].content {
            self.load_weight(key, name)?;
        }
        Ok(())
    }

    fn load(&mut self, content: Content<'a>) -> Result<ValueId> {
        match content {
            Content::Value(value) => Ok(value),
            Content::Weight(key) => self.load_weight(key, key),
        }
    }

    fn load_weight(&mut self, key: &'a str, name: &str) -> Result<ValueId> {
        if !self.constants.contains_key(key) {
            let value = self.graph.add_constant(name, self.weights.tensor(key)?);
            self.constants.insert(key, value);
        }
        Ok(self.constants[key])
    }

    /// What a slot holds now, after replaying the views that a write has left behind.
    fn content(&mut self, place: Place<'_>, slot: SlotId) -> Result<Content<'a>> {
        let version = self.slots[self.slots[slot.0].owner.0].version;
        let (mut stale, mut current) = (Vec::new(), slot);
        while let Slot {
            view: Some((base, op)),
            version: seen,
            ..
        } = &self.slots[current.0]
            && *seen != version
        {
            stale.push((current, op.clone()));
            current = *base;
        }
        let mut content = self.slots[current.0].content;
        for (view, op) in stale.into_iter().rev() {
            let base = self.load(content)?;
            content = Content::Value(self.follow(place, base, &op)?);
            (self.slots[view.0].content, self.slots[view.0].version) = (content, version);
        }
        Ok(content)
    }

    pub fn write(&mut self, place: Place<'_>, slot: SlotId, mut value: ValueId) -> Result<()> {
        let owner = &self.slots[self.slots[slot.0].owner.0];
        if let (true, Content::Weight(name)) = (owner.is_state, owner.content) {
            self.changed.insert(name);
        }
        if owner.is_frozen {
            return Err(Error::unsupported(
                "it writes into a view that is a copy here; `clone` that first",
            ));
        }
        let version = owner.version + 1;
        self.limits.check_nesting(self.slots[slot.0].depth)?;
        let mut changes = vec![(slot, value)];
        let mut current = slot;
        while let Some((base, op)) = self.slots[current.0].view.clone() {
            let before = self.read(place, base)?;
            value = self.scatter(place, before, &op, value)?;
            changes.push((base, value));
            current = base;
        }
        for (slot, value) in changes {
            (self.slots[slot.0].content, self.slots[slot.0].version) =
                (Content::Value(value), version);
        }
        Ok(())
    }

    /// `base`, with `part` in the place of the elements that `view` selects.
    pub fn scatter(
        &mut self,
        place: Place<'_>,
        base: ValueId,
        (view, indices): &Step,
        part: ValueId,
    ) -> Result<ValueId> {
        let shape = self.graph.value(base).shape.clone();
        match view {
            Op::Reshape { .. } => self.emit(place, Op::Reshape { shape }, &[part]),
            Op::Permute { axes } => {
                let mut inverse: Vec<usize> = (0..axes.len()).collect();
                inverse.sort_by_key(|&axis| axes[axis]);
                self.emit(place, Op::Permute { axes: inverse }, &[part])
            }
            &Op::Slice {
                axis,
                ref start,
                ref end,
                step: 1,
            } => {
                let mut kept = |start: &Dim, end: &Dim| {
                    let slice = Op::Slice {
                        axis,
                        start: start.clone(),
                        end: end.clone(),
                        step: 1,
                    };
                    (start != end)
                        .then(|| self.emit(place, slice, &[base]))
                        .transpose()
                };
                let pieces = [
                    kept(&Dim::number(0), start)?,
                    Some(part),
                    kept(end, &shape[axis])?,
                ];
                self.emit(
                    place,
                    Op::Concat { axis },
                    &pieces.into_iter().flatten().collect::<Vec<_>>(),
                )
            }
            _ => {
                let scattered = self.trace(place, base, &mut |base| {
                    let numbers = base.range(base.count()?).reshape(shape.clone());
                    let places = numbers.op(view.clone(), base.maybe(*indices).as_slice());
                    Ok(vec![
                        base.flat()?
                            .put(0, places, base.of(part), None)?
                            .reshape(shape.clone()),
                    ])
                });
                Ok(scattered?[0])
            }
        }
    }
}
