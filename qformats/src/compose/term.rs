//! A value of a graph that is being built, with arithmetic.
//!
//! A step that fails gives a stand-in, and its error waits for the next question about a shape, or for the end.

use std::cell::RefCell;

use qgraph::Composer;

use super::*;
use crate::Limits;

pub(super) struct Tracer<'a> {
    graph: RefCell<Graph>,
    name: &'a str,
    module: &'a str,
    limits: &'a Limits,
    failure: RefCell<Option<qgraph::Error>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Term<'t> {
    tracer: &'t Tracer<'t>,
    pub id: ValueId,
}

/// One result, or several, from `N` operands.
pub(crate) type Formula<'f, const N: usize> = &'f dyn for<'t> Fn([Term<'t>; N]) -> Result<Term<'t>>;
pub(crate) type Formulas<'f, const N: usize> =
    &'f dyn for<'t> Fn([Term<'t>; N]) -> Result<Vec<Term<'t>>>;

/// Adds to `graph` what `build` does, which reaches it through the term for `seed`.
pub(crate) fn trace(
    graph: &mut Graph,
    ([name, module], limits): ([&str; 2], &Limits),
    seed: ValueId,
    build: &mut dyn for<'t> FnMut(Term<'t>) -> Result<Vec<Term<'t>>>,
) -> Result<Vec<ValueId>> {
    let tracer = Tracer {
        graph: std::mem::take(graph).into(),
        name,
        module,
        limits,
        failure: RefCell::default(),
    };
    let seed = Term {
        tracer: &tracer,
        id: seed,
    };
    let results = build(seed).map(|terms| Vec::from_iter(terms.iter().map(|term| term.id)));
    let outcome = seed.check().and(results);
    *graph = tracer.graph.into_inner();
    outcome
}

/// What can stand beside a term in arithmetic.
pub(crate) trait Operand<'t> {
    /// A number takes the type of `other`.
    fn beside(self, other: Term<'t>) -> Term<'t>;
}

impl<'t> Operand<'t> for Term<'t> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'t> Operand<'t> for f64 {
    fn beside(self, other: Term<'t>) -> Term<'t> {
        match other.dtype() {
            DType::F32 => other.constant(Tensor::scalar(self as f32)),
            DType::Bool => other.constant(Tensor::scalar(self != 0.0)),
            _ => (self as i64).beside(other),
        }
    }
}

impl<'t> Operand<'t> for i64 {
    fn beside(self, other: Term<'t>) -> Term<'t> {
        let cast = Op::Cast { to: other.dtype() };
        other.with(&|graph, _| Ok(graph.constant(cast.evaluate(&[&Tensor::scalar(self)])?)))
    }
}

impl<'t> Operand<'t> for &Dim {
    fn beside(self, other: Term<'t>) -> Term<'t> {
        match self.as_number() {
            Some(number) => number.beside(other),
            None => other.with(&|graph, _| graph.size(self)).cast(other.dtype()),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident),*) => {$(
        impl<'t, O: Operand<'t>> std::ops::$trait<O> for Term<'t> {
            type Output = Self;

            fn $method(self, other: O) -> Self {
                self.binary(Binary::$function, other.beside(self))
            }
        }

        impl<'t> std::ops::$trait<Term<'t>> for f64 {
            type Output = Term<'t>;

            fn $method(self, other: Term<'t>) -> Term<'t> {
                other.like(self).binary(Binary::$function, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Remainder, BitAnd bitand And, BitOr bitor Or);

impl std::ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.dtype() == DType::F32 {
            self.map(Unary::Neg)
        } else {
            0.0 - self
        }
    }
}

impl std::ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        if self.dtype() == DType::Bool {
            self.eq(0)
        } else {
            -1.0 - self
        }
    }
}

macro_rules! methods {
    ($($name:ident: |$a:ident, $b:ident| $result:expr,)*) => {$(
        pub fn $name(self, other: impl Operand<'t>) -> Self {
            let ($a, $b) = (self, other.beside(self));
            $result
        }
    )*};
}

impl<'t> Term<'t> {
    pub fn of(self, id: ValueId) -> Self {
        Self { id, ..self }
    }

    pub fn maybe(self, id: Option<ValueId>) -> Option<Self> {
        id.map(|id| self.of(id))
    }

    /// The error of the first step that failed.
    pub fn check(self) -> Result<()> {
        match &*self.tracer.failure.borrow() {
            // The message that this becomes part of names the node already.
            Some(qgraph::Error::Node { reason, .. }) => refuse(reason),
            Some(error) => refuse(error),
            None => self
                .tracer
                .limits
                .check_nodes(self.look(|graph| graph.nodes().len())),
        }
    }

    pub fn look<T>(self, question: impl FnOnce(&Graph) -> T) -> T {
        question(&self.tracer.graph.borrow())
    }

    /// What `build` gives, unless a step has failed.
    pub fn compose<T>(self, build: impl FnOnce(&mut Composer) -> qgraph::Result<T>) -> Result<T> {
        self.check()?;
        let Tracer {
            graph,
            name,
            module,
            failure,
            ..
        } = self.tracer;
        let outcome = build(&mut graph.borrow_mut().compose(name, module));
        outcome.or_else(|error| {
            *failure.borrow_mut() = Some(error.clone());
            self.check().and(Err(error.into()))
        })
    }

    pub fn with(self, build: &dyn Fn(&mut Composer, ValueId) -> qgraph::Result<ValueId>) -> Self {
        self.of(self
            .compose(|graph| build(graph, self.id))
            .unwrap_or(self.id))
    }

    /// A graph of its own, on inputs like `operands`, of which there is at least one.
    pub fn subgraph(
        self,
        operands: &[Self],
        build: &dyn for<'i> Fn(&[Term<'i>]) -> Result<Vec<Term<'i>>>,
    ) -> Result<Graph> {
        let (mut graph, mut inputs) = (self.look(Graph::nested), Vec::new());
        for (at, operand) in operands.iter().enumerate() {
            inputs.push(graph.add_input(
                &format!("operand.{at}"),
                operand.dtype(),
                operand.shape()?,
            )?);
        }
        let Tracer {
            name,
            module,
            limits,
            ..
        } = *self.tracer;
        let results = trace(
            &mut graph,
            ([name, module], limits),
            inputs[0],
            &mut |seed| build(&Vec::from_iter(inputs.iter().map(|&id| seed.of(id)))),
        )?;
        (results.into_iter().enumerate())
            .try_for_each(|(at, id)| graph.add_output(&at.to_string(), id))?;
        Ok(graph)
    }

    /// `op` on this term and `others`.
    pub fn op(self, op: Op, others: &[Self]) -> Self {
        self.with(&|graph, _| {
            graph.node(
                op.clone(),
                &Vec::from_iter([self].iter().chain(others).map(|term| term.id)),
            )
        })
    }

    pub fn constant(self, tensor: Tensor) -> Self {
        self.with(&|graph, _| Ok(graph.constant(tensor.clone())))
    }

    /// The elements, if they are known before the model runs.
    pub fn known(self) -> Option<Tensor> {
        self.check()
            .ok()
            .and(self.look(|graph| graph.folded(self.id)))
    }

    /// A number of this term's type.
    pub fn like(self, number: impl Operand<'t>) -> Self {
        number.beside(self)
    }

    pub fn dtype(self) -> DType {
        self.look(|graph| graph.value(self.id).dtype)
    }

    pub fn cast(self, to: DType) -> Self {
        self.with(&|graph, x| graph.cast(x, to))
    }

    pub fn float(self) -> Self {
        self.cast(DType::F32)
    }

    pub fn long(self) -> Self {
        self.cast(DType::I64)
    }

    pub fn map(self, function: Unary) -> Self {
        self.op(Op::Unary(function), &[])
    }

    pub fn binary(self, function: Binary, other: Self) -> Self {
        self.op(Op::Binary(function), &[other])
    }

    methods! {
        min: |a, b| a.binary(Binary::Min, b),
        max: |a, b| a.binary(Binary::Max, b),
        pow: |a, b| a.binary(Binary::Pow, b),
        eq: |a, b| a.op(Op::Compare(Compare::Equal), &[b]),
        ne: |a, b| a.op(Op::Compare(Compare::NotEqual), &[b]),
        lt: |a, b| a.op(Op::Compare(Compare::Less), &[b]),
        le: |a, b| a.op(Op::Compare(Compare::LessOrEqual), &[b]),
        gt: |a, b| b.lt(a),
        ge: |a, b| b.le(a),
    }

    /// This where the condition holds, and else `other`.
    pub fn only(self, condition: Self, other: impl Operand<'t>) -> Self {
        condition.op(Op::Where, &[self, other.beside(self)])
    }

    /// `other` where the condition holds, and else this.
    pub fn unless(self, condition: Self, other: impl Operand<'t>) -> Self {
        other.beside(self).only(condition, self)
    }

    /// Plus a term that may be absent.
    pub fn plus(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| self + other)
    }
}
