//! Small tensors whose elements are known while importing, as numbers or in terms of the inputs'
//! sizes. ONNX computes shapes, paddings and slices with ordinary operators, and this follows them.

use std::collections::BTreeMap;
use std::ops::Range;

use qgraph::ops::Role;
use qgraph::{
    Binary, Compare, DType, Data, Dim, Graph, Node, Op, Reduction, Tensor, Unary, ValueId,
};

use crate::Result;
use crate::compose::Term;

/// Anything larger is data, and is left to the graph's own passes.
const MOST_ELEMENTS: usize = 64;

/// Exporters write "up to the end" as a number at least this large.
const ENDLESS: i64 = 1_000_000_000;

#[derive(Clone, PartialEq)]
pub(crate) enum Number {
    /// An integer, or a bool as 0 or 1.
    Whole(Dim),
    Real(f32),
    /// A float that is a symbolic size over a positive number.
    Ratio(Dim, i64),
}
use Number::{Ratio, Real, Whole};

impl Number {
    pub fn whole(&self) -> Option<&Dim> {
        match self {
            Whole(dim) => Some(dim),
            Real(_) | Ratio(..) => None,
        }
    }

    fn ratio(&self) -> Option<(Dim, i64)> {
        match self {
            Whole(dim) => Some((dim.clone(), 1)),
            Ratio(dim, by) => Some((dim.clone(), *by)),
            Real(real) => fraction(*real).map(|(above, by)| (Dim::number(above), by)),
        }
    }
}

/// `real` as a whole number over a small power of two.
pub(crate) fn fraction(real: f32) -> Option<(i64, i64)> {
    let mut scaled = (0..=10).map(|power| (real * (1 << power) as f32, 1 << power));
    let (above, by) = scaled.find(|(above, _)| above.fract() == 0.0 && above.abs() < 1e9)?;
    Some((above as i64, by))
}

/// Whether `a > b` (with a `margin` of 1) or `a >= b` (0) whatever sizes the symbols have.
pub(crate) fn exceeds(a: &Dim, b: &Dim, margin: i64) -> bool {
    match (a.as_number(), b.as_number()) {
        (Some(a), Some(b)) => i128::from(a) - i128::from(b) >= margin.into(),
        (Some(ENDLESS..), None) => true,
        (None, Some(b)) if b <= -ENDLESS => true,
        _ => (a.sub(b).ok().and_then(|gap| gap.least())).is_some_and(|least| least >= margin),
    }
}

/// The elements of a value.
#[derive(Clone)]
pub(crate) struct Elements {
    pub numbers: Vec<Number>,
    /// Sizes that must not be negative for them to be right: a size divides by flooring, an integer by truncating.
    pub assumed: Vec<Dim>,
}

#[derive(Default)]
pub(crate) struct Known {
    results: BTreeMap<ValueId, Elements>,
    /// How many of the graph's nodes have been looked at.
    followed: usize,
    /// The items of each value that stands for a sequence.
    pub sequences: BTreeMap<ValueId, Vec<ValueId>>,
}

impl Known {
    pub fn get(&mut self, graph: &Graph, id: ValueId) -> Option<Elements> {
        for node in &graph.nodes()[self.followed..] {
            if let Some(elements) = self.evaluate(graph, node) {
                self.results.insert(node.output(), elements);
            }
        }
        self.followed = graph.nodes().len();
        self.elements(graph, id)
    }

    /// Makes the elements of a few integers known, by letting a run `measure` those that do not follow from others.
    pub fn complete(
        &mut self,
        x: Term,
        measure: for<'t> fn(Term<'t>) -> Result<Dim>,
        depth: usize,
    ) -> Result<()> {
        const DEEPEST: usize = 24;
        let count = |x: Term| {
            x.count()
                .ok()?
                .size()
                .filter(|&count| count <= MOST_ELEMENTS && x.dtype() != DType::F32)
        };
        let (Some(len), None) = (count(x), x.look(|graph| self.get(graph, x.id))) else {
            return Ok(());
        };
        if let Some(tensor) = x.known() {
            self.results.insert(
                x.id,
                Elements {
                    numbers: numbers(&tensor),
                    assumed: Vec::new(),
                },
            );
            return Ok(());
        }
        let node = x
            .look(|graph| graph.producer(x.id).cloned())
            .filter(|node| node.op.is_elementwise() || node.op.role() == Role::Movement);
        if let Some(node) = node.filter(|node| {
            depth < DEEPEST && node.inputs.iter().all(|&id| count(x.of(id)).is_some())
        }) {
            node.inputs
                .iter()
                .try_for_each(|&id| self.complete(x.of(id), measure, depth + 1))?;
            if let Some(elements) = x.look(|graph| self.evaluate(graph, &node)) {
                self.results.insert(x.id, elements);
                return Ok(());
            }
        }
        let numbers = (0..len)
            .map(|at| measure(x.flat()?.at(0, at)?).map(Whole))
            .collect::<Result<_>>()?;
        self.results.insert(
            x.id,
            Elements {
                numbers,
                assumed: Vec::new(),
            },
        );
        Ok(())
    }

    fn elements(&self, graph: &Graph, id: ValueId) -> Option<Elements> {
        let Some(tensor) = graph.constant(id) else {
            return self.results.get(&id).cloned();
        };
        (tensor.len() <= MOST_ELEMENTS).then(|| Elements {
            numbers: numbers(tensor),
            assumed: Vec::new(),
        })
    }

    fn evaluate(&self, graph: &Graph, node: &Node) -> Option<Elements> {
        let result = graph.value(node.output());
        let shape = result.sizes()?;
        // Codes are left to lowering.
        let is_codes = matches!(result.dtype, DType::I8 | DType::U8)
            || matches!(node.op, Op::Dequantize(_) | Op::Quantize(_));
        let is_opaque = matches!(node.op, Op::Random { .. } | Op::Size { .. })
            || !node.op.subgraphs().is_empty();
        if is_codes || is_opaque || shape.iter().product::<usize>() > MOST_ELEMENTS {
            return None;
        }
        let (mut operands, mut assumed) = (Vec::new(), Vec::new());
        for &id in &node.inputs {
            let (elements, value) = (self.elements(graph, id)?, graph.value(id));
            operands.push(Operand {
                numbers: elements.numbers,
                dtype: value.dtype,
                shape: value.sizes()?,
            });
            assumed.extend(elements.assumed);
        }
        let plain: Option<Vec<Tensor>> = operands.iter().map(Operand::tensor).collect();
        let numbers = match plain.map(|all| node.op.evaluate(&Vec::from_iter(&all))) {
            Some(Ok(result)) => numbers(&result),
            _ => symbolic(&node.op, &operands, &shape, &mut assumed)?,
        };
        assumed.dedup();
        (assumed.len() <= MOST_ELEMENTS).then_some(Elements { numbers, assumed })
    }
}

pub(crate) fn numbers(tensor: &Tensor) -> Vec<Number> {
    fn whole<T: Copy + Into<i64>>(values: &[T]) -> Vec<Number> {
        values
            .iter()
            .map(|&n| Whole(Dim::number(n.into())))
            .collect()
    }
    match tensor.data() {
        Data::F32(values) => values.iter().copied().map(Real).collect(),
        Data::I8(values) => whole(values),
        Data::U8(values) => whole(values),
        Data::I32(values) => whole(values),
        Data::I64(values) => whole(values),
        Data::Bool(values) => whole(values),
    }
}

/// The constant that holds `numbers`, if there is no symbol in them.
pub(crate) fn tensor(numbers: &[Number], dtype: DType, shape: &[usize]) -> Option<Tensor> {
    let real = |number: &Number| match number {
        Real(real) => Some(*real),
        Whole(_) | Ratio(..) => None,
    };
    let whole = numbers.iter().map(|number| number.whole()?.as_number());
    let data = match dtype {
        DType::F32 => Data::F32(numbers.iter().map(real).collect::<Option<_>>()?),
        DType::I64 => Data::I64(whole.collect::<Option<_>>()?),
        DType::I32 => Data::I32(whole.map(|n| n?.try_into().ok()).collect::<Option<_>>()?),
        DType::Bool => Data::Bool(whole.map(|n| Some(n? != 0)).collect::<Option<_>>()?),
        DType::I8 | DType::U8 => return None,
    };
    Tensor::from_data(shape, data).ok()
}

struct Operand {
    numbers: Vec<Number>,
    dtype: DType,
    shape: Vec<usize>,
}

impl Operand {
    fn tensor(&self) -> Option<Tensor> {
        tensor(&self.numbers, self.dtype, &self.shape)
    }
}

/// The result of an operator that only picks among the elements of the operands in `data`. It is evaluated on
/// their positions.
fn picked(op: &Op, operands: &[Operand], data: Range<usize>) -> Option<Vec<Number>> {
    let (mut all, mut tensors) = (Vec::new(), Vec::new());
    for (at, operand) in operands.iter().enumerate() {
        tensors.push(match data.contains(&at) {
            true => {
                let positions = (all.len()..)
                    .take(operand.numbers.len())
                    .map(|at| at as i64);
                all.extend(&operand.numbers);
                Tensor::new(&operand.shape[..], positions.collect()).ok()?
            }
            false => operand.tensor()?,
        });
    }
    let positions = op.evaluate(&Vec::from_iter(&tensors)).ok()?;
    Some(Vec::from_iter(
        positions
            .as_slice::<i64>()?
            .iter()
            .map(|&at| all[at as usize].clone()),
    ))
}

/// The result where a symbol is involved.
fn symbolic(
    op: &Op,
    operands: &[Operand],
    shape: &[usize],
    assumed: &mut Vec<Dim>,
) -> Option<Vec<Number>> {
    let spread = |at: usize| {
        picked(
            &Op::Expand {
                shape: Dim::shape(shape),
            },
            &operands[at..=at],
            0..1,
        )
    };
    let pairs = || Some(spread(0)?.into_iter().zip(spread(1)?));
    let each = || operands[0].numbers.iter().cloned();
    match op {
        Op::Range { start, step, .. } => {
            let number = |at| Some(Whole(start.plus(step.checked_mul(at as i64)?).ok()?));
            (0..shape[0]).map(number).collect()
        }
        Op::Pad { .. } => None,
        Op::Concat { .. } => picked(op, operands, 0..operands.len()),
        Op::Where if operands[0].tensor().is_some() => picked(op, operands, 1..3),
        Op::Where => {
            let choose = |((holds, a), b): ((Number, Number), Number)| {
                Some(Whole(holds.whole()?.choose(a.whole()?, b.whole()?).ok()?))
            };
            pairs()?.zip(spread(2)?).map(choose).collect()
        }
        // On the bits of integers.
        Op::Binary(Binary::And | Binary::Or) if operands[0].dtype != DType::Bool => None,
        _ if op.role() == Role::Movement => picked(op, operands, 0..1),
        Op::Reduce { reduction, .. } if operands[0].shape.len() == 1 => {
            let op = match reduction {
                Reduction::Sum => Binary::Add,
                Reduction::Product => Binary::Mul,
                Reduction::Min => Binary::Min,
                Reduction::Max => Binary::Max,
            };
            let total = each()
                .map(Some)
                .reduce(|a, b| binary(op, &a?, &b?, assumed));
            Some(vec![total??])
        }
        Op::Binary(op) => pairs()?
            .map(|(a, b)| binary(*op, &a, &b, assumed))
            .collect(),
        Op::Compare(op) => pairs()?.map(|(a, b)| compare(*op, &a, &b)).collect(),
        Op::Cast { to } => each().map(|number| cast(number, *to, assumed)).collect(),
        Op::Clamp(clamp) => {
            let limits = [(Binary::Max, clamp.min), (Binary::Min, clamp.max)];
            let apply = |number| {
                let mut finite = limits.iter().filter(|(_, limit)| limit.is_finite());
                finite.try_fold(number, |x, &(op, limit)| {
                    binary(op, &x, &Real(limit), assumed)
                })
            };
            each().map(apply).collect()
        }
        Op::Unary(function) => {
            let apply = |number| match (function, number) {
                (_, Real(real)) => numbers(&op.evaluate(&[&Tensor::scalar(real)]).ok()?).pop(),
                (Unary::Neg, Ratio(dim, by)) => Some(Ratio(dim.mul(&Dim::number(-1)).ok()?, by)),
                (Unary::Floor, Ratio(dim, by)) => Some(Ratio(dim.floor_div(by).ok()?, 1)),
                _ => None,
            };
            each().map(apply).collect()
        }
        _ => None,
    }
}

fn cast(number: Number, to: DType, assumed: &mut Vec<Dim>) -> Option<Number> {
    Some(match (number, to) {
        (number, DType::Bool) => compare(Compare::NotEqual, &number, &Whole(0.into()))?,
        (Whole(dim), DType::F32) => dim.as_number().map_or(Ratio(dim, 1), |n| Real(n as f32)),
        (number, DType::F32) | (number @ Whole(_), _) => number,
        (Real(real), _) => Whole(Dim::number(real as i64)),
        (Ratio(dim, by), _) => Whole(divide(&dim, &Dim::number(by), assumed)?),
    })
}

/// The quotient, rounded towards 0.
fn divide(a: &Dim, b: &Dim, assumed: &mut Vec<Dim>) -> Option<Dim> {
    let (zero, negated) = (Dim::number(0), |size: &Dim| size.mul(&Dim::number(-1)).ok());
    match (a.as_number(), b.as_number()) {
        (Some(a), Some(b)) => a.checked_div(b).map(Dim::number),
        (None, Some(b @ 2..)) => {
            // Where the sign is open, it is taken to be that for large inputs.
            let large = a
                .substitute(&|_| Some(Dim::number(1 << 10)))
                .ok()?
                .as_number()?;
            let size = if large < 0 { negated(a)? } else { a.clone() };
            // No guard can wait for the data.
            if a.depends_on_data() {
                let [above, below] = [a.clone(), negated(a)?]
                    .map(|size| size.greater(&zero).ok()?.floor_div(b).ok());
                return above?.sub(&below?).ok();
            }
            assumed.extend(
                (!exceeds(&size, &zero, 0) && size.exact_div(&Dim::number(b)).is_none())
                    .then(|| size.clone()),
            );
            let quotient = size.floor_div(b).ok()?;
            if large < 0 {
                negated(&quotient)
            } else {
                Some(quotient)
            }
        }
        _ if a.reaches(&zero) && b.reaches(&zero) => a.over(b).ok(),
        _ => a.exact_div(b),
    }
}

fn binary(op: Binary, a: &Number, b: &Number, assumed: &mut Vec<Dim>) -> Option<Number> {
    Some(match (a, b) {
        (Whole(a), Whole(b)) => Whole(match op {
            Binary::Add => a.add(b).ok()?,
            Binary::Sub => a.sub(b).ok()?,
            Binary::Mul => a.mul(b).ok()?,
            Binary::Div => divide(a, b, assumed)?,
            Binary::Remainder => {
                let multiple = a.over(b).ok()?.mul(b).ok()?;
                a.sub(&multiple).ok()?
            }
            Binary::Max | Binary::Or if exceeds(a, b, 0) => a.clone(),
            Binary::Max | Binary::Or if exceeds(b, a, 0) => b.clone(),
            Binary::Min | Binary::And if exceeds(a, b, 0) => b.clone(),
            Binary::Min | Binary::And if exceeds(b, a, 0) => a.clone(),
            Binary::Max | Binary::Or => a.greater(b).ok()?,
            Binary::Min | Binary::And => a.lesser(b).ok()?,
            _ => return None,
        }),
        (Real(a), Real(b)) => Real(op.apply(*a, *b)),
        _ => {
            let ((a, a_by), (b, b_by)) = (a.ratio()?, b.ratio()?);
            let times = |dim: &Dim, by: i64| dim.mul(&Dim::number(by)).ok();
            let (above, by) = match op {
                Binary::Add => (times(&a, b_by)?.add(&times(&b, a_by)?).ok()?, b_by),
                Binary::Sub => (times(&a, b_by)?.sub(&times(&b, a_by)?).ok()?, b_by),
                Binary::Max => (times(&a, b_by)?.greater(&times(&b, a_by)?).ok()?, b_by),
                Binary::Min => (times(&a, b_by)?.lesser(&times(&b, a_by)?).ok()?, b_by),
                Binary::Mul => (a.mul(&b).ok()?, b_by),
                Binary::Div => (times(&a, b_by)?, b.as_number().filter(|&b| b > 0)?),
                _ => return None,
            };
            Ratio(above, a_by.checked_mul(by)?)
        }
    })
}

fn compare(op: Compare, a: &Number, b: &Number) -> Option<Number> {
    a.whole()?.compared(op, b.whole()?).ok().map(Whole)
}
