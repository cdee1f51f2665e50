//! Rules for the arithmetic on positions and masks that surrounds attention.

use super::rewrite::{Patch, Rewrite, Site};
use crate::{Binary, Compare, DType, Dim, Graph, Op, Tensor, ValueId};

/// The most nodes that are looked at to learn what one value holds.
const MAX_STEPS: usize = 48;
/// The longest constant that is searched for a pattern.
const MAX_SEARCHED: usize = 1 << 14;

impl Graph {
    /// The one element, with no axes, that a constant or a rearrangement of it holds everywhere.
    pub(super) fn uniform(&self, mut id: ValueId) -> Option<Tensor> {
        for _ in 0..MAX_STEPS {
            let Some(node) = self.producer(id) else { break };
            match node.op {
                Op::Expand { .. } | Op::Reshape { .. } | Op::Permute { .. } => id = node.inputs[0],
                _ => return None,
            }
        }
        let tensor = self.constant(id).filter(|t| t.len() <= MAX_SEARCHED)?;
        let mut elements = tensor.bytes().chunks(tensor.dtype().size());
        let first = elements.next()?;
        elements.all(|other| other == first).then_some(())?;
        Tensor::from_data([], tensor.data().gather(0..1)).ok()
    }
}

/// Integers that are `start` plus, for each axis, the position on it times its step.
struct Progression {
    start: Dim,
    /// 0 for an axis of length 1.
    steps: Vec<Dim>,
}

impl Progression {
    fn of(graph: &Graph, id: ValueId, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1)?;
        let shape = &graph.value(id).shape;
        let Some(node) = graph.producer(id) else {
            return Self::of_constant(graph.constant(id)?);
        };
        let mut operand = |i: usize| Self::of(graph, node.inputs[i], budget);
        let found = match &node.op {
            Op::Range { start, step, .. } => Self {
                start: start.clone(),
                steps: vec![Dim::number(*step)],
            },
            Op::Expand { .. } => operand(0)?.with_rank(shape.len()),
            Op::Reshape { .. } => {
                operand(0)?.reshaped(&graph.value(node.inputs[0]).shape, shape)?
            }
            // Positions that are looked up among all positions are themselves.
            Op::Gather { axis: 0 } if graph.value(node.inputs[0]).shape.len() == 1 => {
                let (all, index) = (operand(0)?, operand(1)?);
                let counts = all.start.size() == Some(0) && all.steps == [Dim::number(1)];
                (counts && index.is_never_negative()).then_some(index)?
            }
            Op::Binary(Binary::Add) => {
                let [a, b] = [operand(0)?, operand(1)?].map(|p| p.with_rank(shape.len()));
                let steps = a.steps.iter().zip(&b.steps).map(|(a, b)| a.add(b).ok());
                Self {
                    start: a.start.add(&b.start).ok()?,
                    steps: steps.collect::<Option<_>>()?,
                }
            }
            Op::Binary(Binary::Mul) => {
                let [a, b] = [operand(0)?, operand(1)?].map(|p| p.with_rank(shape.len()));
                let [a, b] = if b.is_flat() { [a, b] } else { [b, a] };
                let steps = a.steps.iter().map(|step| step.mul(&b.start).ok());
                b.is_flat().then_some(Self {
                    start: a.start.mul(&b.start).ok()?,
                    steps: steps.collect::<Option<_>>()?,
                })?
            }
            _ => return None,
        };
        Some(found.without_single(shape))
    }

    fn of_constant(tensor: &Tensor) -> Option<Self> {
        let values = tensor
            .as_slice::<i64>()
            .filter(|v| v.len() <= MAX_SEARCHED)?;
        let (start, shape) = (*values.first()?, tensor.shape());
        let mut steps = vec![Dim::number(0); shape.len()];
        let mut stride = 1;
        for (axis, &length) in shape.iter().enumerate().rev() {
            if length > 1 {
                let step = values[stride].checked_sub(start)?;
                let follows = |i: usize| values[i].checked_sub(values[i - stride]) == Some(step);
                (stride..stride * length).all(follows).then_some(())?;
                steps[axis] = Dim::number(step);
            }
            stride *= length;
        }
        let start = Dim::number(start);
        Some(Self { start, steps })
    }

    fn is_never_negative(&self) -> bool {
        self.steps
            .iter()
            .chain([&self.start])
            .all(|number| number.size().is_some())
    }

    fn is_flat(&self) -> bool {
        self.steps.iter().all(|step| step.size() == Some(0))
    }

    fn with_rank(mut self, rank: usize) -> Self {
        let missing = vec![Dim::number(0); rank - self.steps.len()];
        self.steps.splice(..0, missing);
        self
    }

    fn without_single(mut self, shape: &[Dim]) -> Self {
        for (step, length) in self.steps.iter_mut().zip(shape) {
            if length.size() == Some(1) {
                *step = Dim::number(0);
            }
        }
        self
    }

    /// `0, 1, 2..` in row-major order.
    fn counting(shape: &[Dim]) -> Option<Self> {
        let steps = (0..shape.len()).map(|axis| Dim::product(&shape[axis + 1..]).ok());
        let (start, steps) = (Dim::number(0), steps.collect::<Option<_>>()?);
        Some(Self { start, steps }.without_single(shape))
    }

    fn reshaped(self, from: &[Dim], to: &[Dim]) -> Option<Self> {
        let Self { start, steps } = self;
        if steps == Self::counting(from)?.steps {
            let steps = Self::counting(to)?.steps;
            return Some(Self { start, steps });
        }
        // Otherwise only axes of length 1 may come and go.
        let single = |length: &Dim| length.size() == Some(1);
        let mut long = from.iter().zip(steps).filter(|(length, _)| !single(length));
        let steps = to.iter().map(|length| match single(length) {
            true => Some(Dim::number(0)),
            false => long
                .next()
                .filter(|(old, _)| *old == length)
                .map(|(_, step)| step),
        });
        let steps = steps.collect::<Option<_>>()?;
        long.next().is_none().then_some(Self { start, steps })
    }
}

impl Graph {
    /// For a gather whose indices are `0, 1, 2..`: the length of the indexed axis, and their number.
    pub(crate) fn gathers_in_order(&self, op: &Op, inputs: &[ValueId]) -> Option<(&Dim, Dim)> {
        let (Op::Gather { axis }, &[x, indices]) = (op, inputs) else {
            return None;
        };
        let shape = &self.value(indices).shape;
        let found = Progression::of(self, indices, &mut { MAX_STEPS })?;
        let wanted = Progression::counting(shape)?;
        ((found.start, found.steps) == (wanted.start, wanted.steps))
            .then_some((&self.value(x).shape[*axis], Dim::product(shape).ok()?))
    }
}

/// A gather of every position in its order, as in `mask[arange(n)[:, None], arange(m)]`.
pub(super) fn drop_gather(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let whole = graph
        .gathers_in_order(site.op, &site.inputs)
        .filter(|(length, count)| *length == count);
    let shape = site.result.shape.clone();
    match whole.map(|_| site.inputs[0]) {
        Some(x) if graph.value(x).shape == shape => Ok(Some(x)),
        Some(x) => rewrite.replace(site, Op::Reshape { shape }, &[x]).map(Some),
        None => Ok(None),
    }
}

/// A condition that is known beforehand, such as `0 <= arange(n)`, and the logic on it.
pub(super) fn decide(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let known = |input: usize| Some(graph.uniform(site.inputs[input])?.as_slice::<bool>()?[0]);
    let never_negative = |id| {
        let found = Progression::of(graph, id, &mut { MAX_STEPS });
        found.is_some_and(|found| found.is_never_negative())
    };
    let is_zero = |id| graph.uniform(id) == Some(Tensor::scalar(0i64));
    let (chosen, answer) = match (site.op, &site.inputs[..]) {
        (Op::Compare(Compare::LessOrEqual), &[a, b]) if is_zero(a) && never_negative(b) => {
            (None, Some(true))
        }
        (Op::Compare(Compare::Less), &[a, b]) if is_zero(b) && never_negative(a) => {
            (None, Some(false))
        }
        (Op::Binary(op @ (Binary::And | Binary::Or)), &[a, b]) => {
            let neutral = *op == Binary::And;
            let pick = |value: bool, own, other| if value == neutral { other } else { own };
            let first = known(0).map(|value| pick(value, a, b));
            (first.or(known(1).map(|value| pick(value, b, a))), None)
        }
        (Op::Where, &[_, a, b]) => (known(0).map(|holds| if holds { a } else { b }), None),
        _ => return Ok(None),
    };
    let answer = answer.map(|holds| rewrite.constant(&site.result.name, Tensor::scalar(holds)));
    (chosen.or(answer).map(|x| expand(rewrite, site, x))).transpose()
}

/// An operator on each element or matrix of something repeated: apply it first, and repeat last.
pub(super) fn repeat_last(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let own_axes = match site.op {
        Op::Binary(_) | Op::Compare(_) | Op::Where | Op::Cast { .. } => 0,
        Op::MatMul => 2,
        _ => return Ok(None),
    };
    let graph = rewrite.graph();
    let own = |id: ValueId| graph.value(id).shape.iter().rev().take(own_axes);
    let unexpanded = |&id: &ValueId| match graph.producer(id) {
        Some(node) if matches!(node.op, Op::Expand { .. }) && own(id).eq(own(node.inputs[0])) => {
            node.inputs[0]
        }
        _ => id,
    };
    let inputs: Vec<ValueId> = site.inputs.iter().map(unexpanded).collect();
    if inputs == site.inputs {
        return Ok(None);
    }
    let small = rewrite.replace(site, site.op.clone(), &inputs)?;
    expand(rewrite, site, small).map(Some)
}

/// Integers or bools that are all alike are repeated in one step, which [`repeat_last`] can see.
/// Looking one up, as for token types that are all 0, needs no index.
pub(super) fn shrink_uniform(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let picks = match site.op {
        Op::Expand { .. } => graph.producer(site.inputs[0]).is_some(),
        Op::Reshape { .. } | Op::Permute { .. } | Op::Gather { .. } => true,
        _ => false,
    };
    let element = picks.then(|| graph.uniform(site.inputs[0])).flatten();
    let Some(element) = element.filter(|element| element.dtype() != DType::F32) else {
        return Ok(None);
    };
    let element = rewrite.constant(&site.result.name, element);
    expand(rewrite, site, element).map(Some)
}

fn expand(rewrite: &mut Rewrite, site: &Site, x: ValueId) -> crate::Result<ValueId> {
    let shape = site.result.shape.clone();
    if rewrite.graph().value(x).shape == shape {
        return Ok(x);
    }
    rewrite.replace(site, Op::Expand { shape }, &[x])
}
