//! Shows that no output of a graph depends on the last positions of a sequence, as long as its masks close them.
//!
//! At a shorter length, each value must be the start of what it is at the full one. Operators that treat positions
//! alone keep that true. So do sums over the positions, if a mask makes the terms that are cut off zero.

use std::collections::BTreeSet;

use qgraph::ops::Role;
use qgraph::{Binary, Dim, Dynamic, Graph, Node, Op, Reduction, ValueId};
use qkernels::float::Softmax;

/// The multiples of this are the lengths at which a plain softmax sums in the same order.
const SOFTMAX_LANES: usize = 16;
/// Each length needs a plan.
const STEP: usize = 4;

/// What must close a position before it is cut off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mask {
    /// This value is some scores after masking, and the scores are this operand of its node.
    Keys(ValueId, usize),
    /// Where this value is zero, so are the terms of a sum or the elements of an output. They run along this axis of it.
    Terms(ValueId, usize),
}

pub(super) struct Proof<'a> {
    graph: &'a Graph,
    length: &'a str,
    /// By value: whether it is made without any product, and so costs little.
    is_cheap: Vec<bool>,
    pub masks: BTreeSet<Mask>,
    /// A shorter length must be at least this, and a multiple of `step`.
    pub least: usize,
    pub step: usize,
}

impl<'a> Proof<'a> {
    pub fn of(graph: &'a Graph, length: &'a str) -> Option<Self> {
        let (is_cheap, masks) = (vec![true; graph.values().len()], BTreeSet::new());
        let mut proof = Self {
            graph,
            length,
            is_cheap,
            masks,
            least: 1,
            step: STEP,
        };
        let sizes = graph.values().iter().flat_map(|value| &value.shape);
        let is_plain = sizes
            .filter(|size| proof.mentions(size))
            .all(|size| proof.is_length(size));
        is_plain.then_some(())?;
        for node in graph.nodes() {
            proof.through(node)?;
            proof.is_cheap[node.output().index()] = node.op.in_float().role() != Role::Layer
                && *node.op.inner() != Op::MatMul
                && node.inputs.iter().all(|id| proof.is_cheap[id.index()]);
        }
        for output in graph.outputs() {
            proof.zeroed(output.value)?;
        }
        proof
            .masks
            .iter()
            .any(|mask| matches!(mask, Mask::Keys(..)))
            .then_some(proof)
    }

    /// An output that has the positions must be zero at those that a mask closes.
    fn zeroed(&mut self, output: ValueId) -> Option<()> {
        let (graph, shape) = (self.graph, self.shape(output));
        let axes = Vec::from_iter((0..shape.len()).filter(|&axis| self.is_length(&shape[axis])));
        let [axis] = axes[..] else {
            return axes.is_empty().then_some(());
        };
        let choice = graph.producer(output).filter(|node| node.op == Op::Where)?;
        let is_zero = graph
            .constant(choice.inputs[2])?
            .bytes()
            .iter()
            .all(|&byte| byte == 0);
        let mask = self
            .terms(choice.inputs[0], output, axis)
            .filter(|_| is_zero)?;
        self.masks.insert(mask);
        Some(())
    }

    /// `mask`, if it costs little and tells apart the positions on this axis of `x`.
    fn terms(&self, mask: ValueId, x: ValueId, axis: usize) -> Option<Mask> {
        let own = (axis + self.shape(mask).len()).checked_sub(self.shape(x).len())?;
        (self.is_cheap[mask.index()] && self.is_length(&self.shape(mask)[own]))
            .then_some(Mask::Terms(mask, own))
    }

    fn mentions(&self, size: &Dim) -> bool {
        size.symbols().contains(&self.length)
    }

    fn is_length(&self, size: &Dim) -> bool {
        size.as_symbol() == Some(self.length)
    }

    fn shape(&self, id: ValueId) -> &'a [Dim] {
        &self.graph.value(id).shape
    }

    fn through(&mut self, node: &Node) -> Option<()> {
        match node.op.inner() {
            Op::Range { start, .. } | Op::Slice { start, .. } => {
                (!self.mentions(start)).then_some(())?
            }
            Op::Reshape { .. } | Op::Expand { .. } => {}
            op if op.symbols().iter().any(|symbol| symbol == self.length) => return None,
            op => (op.subgraphs().is_empty() && op.as_custom().is_none()).then_some(())?,
        }
        for (input, &id) in node.inputs.iter().enumerate() {
            for (axis, size) in self.shape(id).iter().enumerate() {
                let stays = || {
                    self.graph
                        .follow(node, input, axis, size)
                        .target()
                        .is_some_and(|to| self.shape(node.output())[to] == *size)
                };
                if self.is_length(size) && !stays() {
                    self.across(node, input, axis)?;
                }
            }
        }
        Some(())
    }

    /// Through a node that tells the positions of an operand apart, or joins them.
    fn across(&mut self, node: &Node, input: usize, axis: usize) -> Option<()> {
        let (graph, x) = (self.graph, node.inputs[0]);
        match (node.op.inner(), input) {
            (Op::Slice { axis: cut, end, .. }, 0) if *cut == axis => {
                self.least = self
                    .least
                    .max(if self.is_length(end) { 1 } else { end.size()? });
            }
            (Op::Gather { axis: picked }, 0) if *picked == axis => {
                for &index in graph.constant(node.inputs[1])?.as_slice::<i64>()? {
                    self.least = self.least.max(usize::try_from(index).ok()? + 1);
                }
            }
            (Op::GatherElements { .. }, 1) => {}
            (Op::CumSum { axis: summed, .. }, 0) if *summed == axis => {}
            (
                Op::Reduce {
                    reduction: Reduction::Sum,
                    axes,
                    ..
                },
                0,
            ) if *axes == [axis] => {
                let product = graph
                    .producer(x)
                    .filter(|node| node.op == Op::Binary(Binary::Mul));
                let factors = product.iter().flat_map(|node| &node.inputs);
                let mask = [&x]
                    .into_iter()
                    .chain(factors)
                    .find_map(|&id| self.terms(id, x, axis));
                self.masks.insert(mask?);
            }
            (Op::MatMul, _) => {
                // Its weights are zero where their softmax, which has been passed already, is masked.
                let (keys, _) = graph.producer(x)?.op.as_softmax()?;
                let ignores_zeros = match &node.op {
                    Op::Integer(integer) => integer.dynamic == Some(Dynamic::WEIGHTED_ROWS),
                    _ => true,
                };
                let is_depth = axis + 1 + input == self.shape(node.inputs[input]).len();
                (ignores_zeros && is_depth && keys + 1 == self.shape(x).len()).then_some(())?;
            }
            _ => {
                let (_, form) = node
                    .op
                    .as_softmax()
                    .filter(|&(keys, form)| keys == axis && form != Softmax::Log)?;
                let masking = graph
                    .producer(x)
                    .filter(|_| axis + 1 == self.shape(x).len())?;
                let mut costly = (0..masking.inputs.len())
                    .filter(|&at| !self.is_cheap[masking.inputs[at].index()]);
                let scores = costly.next().filter(|_| costly.next().is_none())?;
                matches!(
                    (&masking.op, scores),
                    (Op::Binary(Binary::Add), _) | (Op::Where, 1..)
                )
                .then_some(())?;
                self.masks.insert(Mask::Keys(x, scores));
                if form != Softmax::Exact {
                    self.step = SOFTMAX_LANES;
                }
            }
        }
        Some(())
    }
}
