//! Rules that recognize one operator in the several that an exporter wrote for it.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::sync::LazyLock;

use super::rewrite::{Patch, Rewrite, Site};
use crate::{Binary, Clamp, Compare, Graph, Match, Op, Pattern, Tensor, Unary, ValueId};

/// Exporters round their constants differently, but all to about the last bit.
const TOLERANCE: f32 = 2e-6;
/// The most operands, constants aside, that a product is taken apart into.
const MAX_FACTORS: usize = 4;
const MAX_DEPTH: usize = 3;

fn near(value: f32, wanted: f32) -> bool {
    (value / wanted - 1.0).abs() <= TOLERANCE
}

impl Graph {
    /// The operands of the node behind `id`, if that applies `op`.
    pub(crate) fn operands_of<const N: usize>(&self, id: ValueId, op: &Op) -> Option<[ValueId; N]> {
        let node = self.producer(id).filter(|node| node.op == *op)?;
        node.inputs[..].try_into().ok()
    }

    /// The number that a constant of one f32 holds.
    pub(super) fn scalar(&self, id: ValueId) -> Option<f32> {
        match self.constant(id)?.as_slice()? {
            &[value] => Some(value),
            _ => None,
        }
    }

    /// `(x, c)`, if this operator gives `x * c` for a number `c`.
    pub(super) fn scaling(&self, op: &Op, inputs: &[ValueId]) -> Option<(ValueId, f32)> {
        match (op, inputs) {
            (Op::Binary(Binary::Mul), &[a, b]) => self.with_scalar([a, b]),
            (Op::Binary(Binary::Div), &[a, b]) => Some((a, 1.0 / self.scalar(b)?)),
            _ => None,
        }
    }

    fn with_scalar(&self, [a, b]: [ValueId; 2]) -> Option<(ValueId, f32)> {
        let split = |x, number| Some((x, self.scalar(number)?));
        split(a, b).or_else(|| split(b, a))
    }

    /// `x`, if `id` is `x * factor`.
    fn scaled_by(&self, id: ValueId, factor: f32) -> Option<ValueId> {
        let node = self.producer(id)?;
        let (x, found) = self.scaling(&node.op, &node.inputs)?;
        near(found, factor).then_some(x)
    }

    /// `x`, if `id` is `x + shift`.
    fn shifted_by(&self, id: ValueId, shift: f32) -> Option<ValueId> {
        let (x, found) = self.with_scalar(self.operands_of(id, &Op::Binary(Binary::Add))?)?;
        near(found, shift).then_some(x)
    }

    fn argument_of(&self, id: ValueId, op: Op) -> Option<ValueId> {
        self.operands_of(id, &op).map(|[x]| x)
    }
}

/// A number times some values.
struct Product {
    number: f32,
    factors: Vec<ValueId>,
}

impl Product {
    /// Takes an operator's products apart, in whatever order they were taken, but never `whole`.
    fn of(graph: &Graph, op: &Op, inputs: &[ValueId], whole: Option<ValueId>) -> Option<Self> {
        let mut product = Self {
            number: 1.0,
            factors: Vec::new(),
        };
        let mut pending = product.open(graph, op, inputs)?;
        for _ in 0..MAX_DEPTH {
            for id in std::mem::take(&mut pending) {
                let node = graph.producer(id).filter(|_| Some(id) != whole);
                match node.and_then(|node| product.open(graph, &node.op, &node.inputs)) {
                    Some(inner) => pending.extend(inner),
                    None => product.factors.push(id),
                }
            }
        }
        product.factors.extend(pending);
        Some(product)
    }

    fn open(&mut self, graph: &Graph, op: &Op, inputs: &[ValueId]) -> Option<Vec<ValueId>> {
        if let Some((x, number)) = graph.scaling(op, inputs) {
            self.number *= number;
            return Some(vec![x]);
        }
        (*op == Op::Binary(Binary::Mul)).then(|| inputs.to_vec())
    }
}

/// A factor that, times `x` and `number`, makes `function` of `x`.
struct Gate {
    x: ValueId,
    number: f32,
    function: Unary,
}

fn gate(graph: &Graph, id: ValueId) -> Option<Gate> {
    let found = |x, number, function| {
        Some(Gate {
            x,
            number,
            function,
        })
    };
    let node = graph.producer(id)?;
    match node.op {
        Op::Unary(Unary::Sigmoid) => found(node.inputs[0], 1.0, Unary::Silu),
        Op::Unary(Unary::Hardsigmoid) => found(node.inputs[0], 1.0, Unary::Hardswish),
        Op::Clamp(_) => found(ramp(graph, id)?, 1.0 / 6.0, Unary::Hardswish),
        _ => {
            let curve = graph.shifted_by(id, 1.0)?;
            if let Some(inner) = graph.argument_of(curve, Op::Unary(Unary::Erf)) {
                return found(graph.scaled_by(inner, FRAC_1_SQRT_2)?, 0.5, Unary::Gelu);
            }
            let inner = graph.argument_of(curve, Op::Unary(Unary::Tanh))?;
            let sum = graph.scaled_by(inner, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?;
            let [a, b] = graph.operands_of(sum, &Op::Binary(Binary::Add))?;
            let has_cube = |&(x, term): &(ValueId, ValueId)| {
                let product =
                    |node: &crate::Node| Product::of(graph, &node.op, &node.inputs, Some(x));
                (graph.producer(term).and_then(product))
                    .is_some_and(|cube| near(cube.number, 0.044_715) && cube.factors == [x; 3])
            };
            let (x, _) = [(a, b), (b, a)].into_iter().find(has_cube)?;
            found(x, 0.5, Unary::GeluTanh)
        }
    }
}

/// `x`, if `id` is `clamp(x + 3, 0, 6)`, in one clamp or two.
fn ramp(graph: &Graph, mut id: ValueId) -> Option<ValueId> {
    let mut limits = Clamp::NONE;
    for _ in 0..2 {
        if let Some(node) = graph.producer(id)
            && let Op::Clamp(clamp) = node.op
        {
            (limits, id) = (Clamp::chain(Some(clamp), limits), node.inputs[0]);
        }
    }
    graph.shifted_by(id, 3.0).filter(|_| limits == Clamp::RELU6)
}

/// SiLU, GELU, hardswish or hardsigmoid.
pub(super) fn activation(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let hardsigmoid = || match site.op {
        Op::Clamp(Clamp { min: 0.0, max: 1.0 }) => {
            graph.scaled_by(graph.shifted_by(site.inputs[0], 0.5)?, 1.0 / 6.0)
        }
        op => {
            let (clamped, factor) = graph.scaling(op, &site.inputs)?;
            ramp(graph, clamped).filter(|_| near(factor, 1.0 / 6.0))
        }
    };
    let gated = || {
        let parts = |whole| Product::of(graph, site.op, &site.inputs, whole);
        let factors = parts(None)?.factors;
        factors.into_iter().take(MAX_FACTORS).find_map(|id| {
            let gate = gate(graph, id)?;
            let Product { number, factors } = parts(Some(gate.x))?;
            let exact = factors == [gate.x, id] || factors == [id, gate.x];
            (exact && near(number, gate.number)).then_some((gate.x, gate.function))
        })
    };
    let found = (hardsigmoid().map(|x| (x, Unary::Hardsigmoid))).or_else(gated);
    match found.filter(|&(x, _)| graph.value(x).shape == site.result.shape) {
        Some((x, function)) => rewrite.replace(site, Op::Unary(function), &[x]).map(Some),
        None => Ok(None),
    }
}

/// A power or a limit whose second operand is a number.
pub(super) fn by_number(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (graph, Op::Binary(op), &[x, number]) = (rewrite.graph(), site.op, &site.inputs[..]) else {
        return Ok(None);
    };
    let number = graph.scalar(number).filter(|number| !number.is_nan());
    let Some(number) = number.filter(|_| graph.value(x).shape == site.result.shape) else {
        return Ok(None);
    };
    let times = Op::Binary(Binary::Mul);
    let (op, inputs) = match (op, number) {
        (Binary::Pow, 0.5) => (Op::Unary(Unary::Sqrt), vec![x]),
        (Binary::Pow, 1.0) => return Ok(Some(x)),
        (Binary::Pow, 2.0) => (times, vec![x, x]),
        (Binary::Pow, 3.0) => {
            let square = rewrite.replace(site, times.clone(), &[x, x])?;
            (times, vec![square, x])
        }
        (Binary::Max, min) => (Op::Clamp(Clamp { min, ..Clamp::NONE }), vec![x]),
        (Binary::Min, max) => (Op::Clamp(Clamp { max, ..Clamp::NONE }), vec![x]),
        (Binary::Prelu, slope) if slope.is_finite() => {
            (Op::Unary(Unary::LeakyRelu(slope)), vec![x])
        }
        _ => return Ok(None),
    };
    rewrite.replace(site, op, &inputs).map(Some)
}

/// `(x - mean) / sqrt(variance + epsilon)` along one axis.
pub(super) fn layer_norm(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let averaged = |id| match graph.producer(id) {
        Some(crate::Node {
            op: Op::Mean {
                axes,
                keep_dims: true,
            },
            inputs,
            ..
        }) if axes.len() == 1 => Some((inputs[0], axes[0])),
        _ => None,
    };
    let centred = |id| {
        let [x, mean] = graph.operands_of(id, &Op::Binary(Binary::Sub))?;
        averaged(mean).filter(|&(of, _)| of == x)
    };
    let found = || {
        let (deviation, root) = match (site.op, &site.inputs[..]) {
            (Op::Binary(Binary::Div), &[deviation, root]) => (deviation, root),
            (Op::Binary(Binary::Mul), &[deviation, inverse]) => {
                let [one, root] = graph.operands_of(inverse, &Op::Binary(Binary::Div))?;
                (graph.scalar(one)? == 1.0).then_some((deviation, root))?
            }
            _ => return None,
        };
        let (x, axis) = centred(deviation)?;
        let padded = graph.argument_of(root, Op::Unary(Unary::Sqrt))?;
        let (variance, epsilon) =
            graph.with_scalar(graph.operands_of(padded, &Op::Binary(Binary::Add))?)?;
        let (squares, _) = averaged(variance).filter(|&(_, along)| along == axis)?;
        let [a, b] = graph.operands_of(squares, &Op::Binary(Binary::Mul))?;
        let same = a == b && centred(a) == Some((x, axis));
        let valid = epsilon.is_finite() && epsilon >= 0.0;
        (same && valid && graph.value(x).shape == site.result.shape).then_some((x, axis, epsilon))
    };
    let Some((x, axis, epsilon)) = found() else {
        return Ok(None);
    };
    let (norm, rank) = (
        Op::LayerNorm {
            epsilon: epsilon.into(),
        },
        site.result.shape.len(),
    );
    if axis + 1 == rank {
        return rewrite.replace(site, norm, &[x]).map(Some);
    }
    let there = (0..axis).chain(axis + 1..rank).chain([axis]).collect();
    let back = (0..axis).chain([rank - 1]).chain(axis..rank - 1).collect();
    [
        Op::Permute { axes: there },
        norm,
        Op::Permute { axes: back },
    ]
    .into_iter()
    .try_fold(x, |x, op| rewrite.replace(site, op, &[x]))
    .map(Some)
}

/// `not any(x != -inf)` along some axes, with the comparison either way round.
static ALL_MASKED: LazyLock<[Pattern; 2]> = LazyLock::new(|| {
    let not = |x| Pattern::op("equal", [x, Pattern::equal(Tensor::scalar(false))]);
    let (x, mask) = (
        Pattern::any("x"),
        Pattern::equal(Tensor::scalar(f32::NEG_INFINITY)),
    );
    [[x.clone(), mask.clone()], [mask, x]].map(|operands| {
        let any = Pattern::op("reduce_max", [not(Pattern::op("equal", operands))]);
        not(any.with("keep_dims", true).capture("axes", "axes"))
    })
});

/// A softmax whose rows of NaN, or rows that are all masked, are replaced by zeros.
pub(super) fn safe_softmax(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let found = || {
        let (Op::Where, &[guard, zeros, weights]) = (site.op, &site.inputs[..]) else {
            return None;
        };
        let softmax = graph.producer(weights)?;
        let (axis, safe) = match softmax.op {
            Op::Softmax { axis, log: false } => (axis, Op::SafeSoftmax { axis }),
            Op::ExactSoftmax { axis } => (axis, Op::ExactSoftmax { axis }),
            _ => return None,
        };
        let x = softmax.inputs[0];
        let all_masked = |found: Match| {
            found.operand("x") == Some(x) && found.attributes["axes"] == [axis].into()
        };
        let guarded = graph.operands_of(guard, &Op::Compare(Compare::NotEqual))
            == Some([weights; 2])
            || ALL_MASKED
                .iter()
                .filter_map(|pattern| pattern.at(graph, guard))
                .any(all_masked);
        let zero = graph.uniform(zeros)? == Tensor::scalar(0f32);
        (guarded && zero && graph.value(x).shape == site.result.shape).then_some((x, safe))
    };
    match found() {
        Some((x, safe)) => rewrite.replace(site, safe, &[x]).map(Some),
        None => Ok(None),
    }
}
