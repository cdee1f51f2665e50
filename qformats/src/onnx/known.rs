//! Small tensors whose elements are known while importing, as numbers or in terms of the inputs'
//! sizes. ONNX computes shapes, paddings and slices with ordinary operators, and this follows them.

use std::collections::BTreeMap;

use qgraph::{
    Binary, Compare, DType, Data, Dim, Graph, Node, Op, Reduction, Tensor, Unary, ValueId,
};

/// Anything larger is data, and is left to the graph's own passes.
const MOST_ELEMENTS: usize = 64;

/// Exporters write "up to the end" as a number at least this large.
pub(super) const ENDLESS: i64 = i32::MAX as i64;

#[derive(Clone, PartialEq)]
pub(super) enum Number {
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
pub(super) fn fraction(real: f32) -> Option<(i64, i64)> {
    let mut scaled = (0..=10).map(|power| (real * (1 << power) as f32, 1 << power));
    let (above, by) = scaled.find(|(above, _)| above.fract() == 0.0 && above.abs() < 1e9)?;
    Some((above as i64, by))
}

/// Whether `a > b` (with a `margin` of 1) or `a >= b` (0) whatever sizes the symbols have.
pub(super) fn exceeds(a: &Dim, b: &Dim, margin: i64) -> bool {
    match (a.as_number(), b.as_number()) {
        (Some(a), Some(b)) => i128::from(a) - i128::from(b) >= margin.into(),
        (Some(ENDLESS..), None) => true,
        (None, Some(b)) if b <= -ENDLESS => true,
        _ => (a.sub(b).ok().and_then(|gap| gap.least())).is_some_and(|least| least >= margin),
    }
}

#[derive(Default)]
pub(super) struct Known {
    results: BTreeMap<ValueId, Vec<Number>>,
    /// How many of the graph's nodes have been looked at.
    followed: usize,
}

impl Known {
    pub fn get(&mut self, graph: &Graph, id: ValueId) -> Option<Vec<Number>> {
        for node in &graph.nodes()[self.followed..] {
            if let Some(numbers) = self.evaluate(graph, node) {
                self.results.insert(node.output(), numbers);
            }
        }
        self.followed = graph.nodes().len();
        self.elements(graph, id)
    }

    fn elements(&self, graph: &Graph, id: ValueId) -> Option<Vec<Number>> {
        match graph.constant(id) {
            Some(tensor) => (tensor.len() <= MOST_ELEMENTS).then(|| numbers(tensor)),
            None => self.results.get(&id).cloned(),
        }
    }

    fn evaluate(&self, graph: &Graph, node: &Node) -> Option<Vec<Number>> {
        let result = graph.value(node.output());
        let shape = result.sizes()?;
        let count: usize = shape.iter().product();
        // Arithmetic on narrower integers wraps around, which sizes do not.
        if count > MOST_ELEMENTS || matches!(result.dtype, DType::I8 | DType::U8) {
            return None;
        }
        let operand = |&id: &ValueId| {
            Some(Operand {
                elements: self.elements(graph, id)?,
                shape: graph.value(id).sizes()?,
            })
        };
        let inputs: Vec<Operand> = node.inputs.iter().map(operand).collect::<Option<_>>()?;
        let fits = |number: &Number| match number {
            // CPUs differ in the NaN that they produce.
            Real(real) => !real.is_nan(),
            Whole(dim) if result.dtype == DType::I32 => {
                dim.as_number().is_none_or(|n| i32::try_from(n).is_ok())
            }
            Whole(_) | Ratio(..) => true,
        };
        (0..count)
            .map(|flat| element(&node.op, &inputs, flat, &position(flat, &shape)).filter(fits))
            .collect()
    }
}

pub(super) fn numbers(tensor: &Tensor) -> Vec<Number> {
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
pub(super) fn tensor(numbers: &[Number], dtype: DType, shape: &[usize]) -> Option<Tensor> {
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
    elements: Vec<Number>,
    shape: Vec<usize>,
}

impl Operand {
    /// The element at a position, which may be one of a shape that this broadcasts to.
    fn at(&self, position: &[usize]) -> Number {
        let own = &position[position.len() - self.shape.len()..];
        let step = |flat, (&size, &at): (&usize, &usize)| flat * size + at.min(size - 1);
        self.elements[self.shape.iter().zip(own).fold(0, step)].clone()
    }
}

fn position(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (at, &size) in position.iter_mut().zip(shape).rev() {
        (*at, flat) = (flat % size, flat / size);
    }
    position
}

/// One element of an operator's result, which is the `flat`th and lies `at` that position.
fn element(op: &Op, inputs: &[Operand], flat: usize, at: &[usize]) -> Option<Number> {
    let operand = |input: usize| inputs[input].at(at);
    let mut from = at.to_vec();
    Some(match op {
        Op::Range { start, step, .. } => Whole(start.plus(step.checked_mul(flat as i64)?).ok()?),
        Op::Identity | Op::Reshape { .. } => inputs[0].elements[flat].clone(),
        Op::Expand { .. } => operand(0),
        Op::Permute { axes } => {
            axes.iter().zip(at).for_each(|(&axis, &at)| from[axis] = at);
            inputs[0].at(&from)
        }
        Op::Slice {
            axis, start, step, ..
        } => {
            from[*axis] = start.size()? + at[*axis] * step;
            (from[*axis] < inputs[0].shape[*axis]).then(|| inputs[0].at(&from))?
        }
        Op::Concat { axis } => inputs.iter().find_map(|input| {
            let Some(rest) = from[*axis].checked_sub(input.shape[*axis]) else {
                return Some(input.at(&from));
            };
            from[*axis] = rest;
            None
        })?,
        Op::Gather { axis } => {
            let own = *axis..axis + inputs[1].shape.len();
            let index = inputs[1].at(&at[own.clone()]).whole()?.as_number()?;
            let length = inputs[0].shape[*axis] as i64;
            let index = (-length..length)
                .contains(&index)
                .then(|| index.rem_euclid(length))?;
            from.splice(own, [index as usize]);
            inputs[0].at(&from)
        }
        Op::Reduce { reduction, .. } if inputs[0].shape.len() == 1 => {
            let op = match reduction {
                Reduction::Sum => Binary::Add,
                Reduction::Product => Binary::Mul,
                Reduction::Min => Binary::Min,
                Reduction::Max => Binary::Max,
            };
            let (first, rest) = inputs[0].elements.split_first()?;
            rest.iter()
                .try_fold(first.clone(), |a, b| binary(op, &a, b))?
        }
        Op::Binary(op) => binary(*op, &operand(0), &operand(1))?,
        Op::Compare(op) => truth(compare(*op, &operand(0), &operand(1))?),
        Op::Where => operand(if operand(0).whole()?.as_number()? == 0 {
            2
        } else {
            1
        }),
        Op::Cast { to } => cast(operand(0), *to)?,
        Op::Unary(op) => match (op, operand(0)) {
            (Unary::Neg, Real(real)) => Real(-real),
            (Unary::Sqrt, Real(real)) => Real(real.sqrt()),
            (Unary::Floor, Real(real)) => Real(real.floor()),
            (Unary::Neg, Ratio(dim, by)) => Ratio(dim.mul(&Dim::number(-1)).ok()?, by),
            (Unary::Floor, Ratio(dim, by)) => Ratio(dim.floor_div(by).ok()?, 1),
            _ => return None,
        },
        _ => return None,
    })
}

fn truth(holds: bool) -> Number {
    Whole(Dim::number(holds.into()))
}

fn cast(number: Number, to: DType) -> Option<Number> {
    Some(match (number, to) {
        (number, DType::Bool) => truth(compare(Compare::NotEqual, &number, &truth(false))?),
        (Whole(dim), DType::F32) => dim.as_number().map_or(Ratio(dim, 1), |n| Real(n as f32)),
        (number, DType::F32) | (number @ Whole(_), _) => number,
        (Real(real), _) => Whole(Dim::number(real as i64)),
        (Ratio(dim, by), _) => Whole(divide(&dim, &Dim::number(by))?),
    })
}

/// The quotient, rounded towards 0.
fn divide(a: &Dim, b: &Dim) -> Option<Dim> {
    match (a.as_number(), b.as_number()) {
        (Some(a), Some(b)) => a.checked_div(b).map(Dim::number),
        (None, Some(b @ 1..)) if !exceeds(&Dim::number(0), a, 0) => a.floor_div(b).ok(),
        _ => a.exact_div(b),
    }
}

fn binary(op: Binary, a: &Number, b: &Number) -> Option<Number> {
    Some(match (a, b) {
        (Whole(a), Whole(b)) => Whole(match op {
            Binary::Add => a.add(b).ok()?,
            Binary::Sub => a.sub(b).ok()?,
            Binary::Mul => a.mul(b).ok()?,
            Binary::Div => divide(a, b)?,
            Binary::Remainder => {
                let multiple = a.floor_div(b.as_number()?).ok()?.mul(b).ok()?;
                a.sub(&multiple).ok()?
            }
            Binary::Max | Binary::Or if exceeds(a, b, 0) => a.clone(),
            Binary::Max | Binary::Or if exceeds(b, a, 0) => b.clone(),
            Binary::Min | Binary::And if exceeds(a, b, 0) => b.clone(),
            Binary::Min | Binary::And if exceeds(b, a, 0) => a.clone(),
            _ => return None,
        }),
        (Real(a), Real(b)) => Real(match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            _ => return None,
        }),
        _ => {
            let ((a, a_by), (b, b_by)) = (a.ratio()?, b.ratio()?);
            let times = |dim: &Dim, by: i64| dim.mul(&Dim::number(by)).ok();
            let (above, by) = match op {
                Binary::Add => (times(&a, b_by)?.add(&times(&b, a_by)?).ok()?, b_by),
                Binary::Sub => (times(&a, b_by)?.sub(&times(&b, a_by)?).ok()?, b_by),
                Binary::Mul => (a.mul(&b).ok()?, b_by),
                Binary::Div => (times(&a, b_by)?, b.as_number().filter(|&b| b > 0)?),
                _ => return None,
            };
            Ratio(above, a_by.checked_mul(by)?)
        }
    })
}

fn compare(op: Compare, a: &Number, b: &Number) -> Option<bool> {
    let (a, b) = (a.whole()?, b.whole()?);
    let (holds, fails) = match op {
        Compare::Equal => (a == b, exceeds(a, b, 1) || exceeds(b, a, 1)),
        Compare::NotEqual => (exceeds(a, b, 1) || exceeds(b, a, 1), a == b),
        Compare::Less => (exceeds(b, a, 1), exceeds(a, b, 0)),
        Compare::LessOrEqual => (exceeds(b, a, 0), exceeds(a, b, 1)),
    };
    (holds || fails).then_some(holds)
}
