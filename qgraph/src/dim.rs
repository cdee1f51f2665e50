mod bounds;
mod text;

use std::collections::BTreeMap;

use crate::error::{Error, Result, ensure};

/// Bounds the work that any expression from a file can cause.
const MAX_COMPLEXITY: usize = 4096;

/// The length of an axis: a number, or an expression over symbols.
///
/// Expressions are kept as sums of products, so that `==` compares them by meaning in the
/// common cases. The printed form parses back, and is what serde stores.
///
/// ```
/// use qgraph::Dim;
///
/// let halved = Dim::symbol("h").plus(1)?.floor_div(2)?;
/// assert_eq!(halved.plus(1)?.floor_div(2)?, "(h+3)//4".parse()?);
/// # Ok::<(), qgraph::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim {
    /// Sorted products with their coefficients, none of which is 0.
    terms: BTreeMap<Vec<Factor>, i64>,
    constant: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    Symbol(String),
    Pair(Pair, [Dim; 2]),
}

/// A function of two sizes that is no polynomial.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Pair {
    Floor,
    Min,
    Max,
}

/// Opens the name of a symbol whose value a run finds in the data.
const FOUND: &str = "found_";

/// One step of [`Dim::compute`], on the results of earlier steps.
#[derive(Debug)]
#[doc(hidden)]
pub enum DimStep<'a, T> {
    /// A number.
    Number(i64),
    /// The value of a symbol.
    Symbol(&'a str),
    /// A sum.
    Add(T, T),
    /// A product.
    Mul(T, T),
    /// A quotient, rounded down, and whether that is known to be towards 0.
    Div(T, T, bool),
    /// The lesser of two.
    Min(T, T),
    /// The greater of two.
    Max(T, T),
}

impl From<usize> for Dim {
    /// Saturates: a graph refuses an axis that long anyway.
    fn from(size: usize) -> Self {
        Self::number(i64::try_from(size).unwrap_or(i64::MAX))
    }
}

impl Dim {
    /// A number, which may be negative as part of a larger expression.
    pub fn number(constant: i64) -> Self {
        Self {
            terms: BTreeMap::new(),
            constant,
        }
    }

    /// A size that is known only at run time. Anything in `name` that could not be part of an
    /// ASCII identifier becomes `_`.
    pub fn symbol(name: &str) -> Self {
        let keep = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let mut name: String = name.chars().map(keep).collect();
        if name.chars().next().is_none_or(|c| c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        Self::factor(Factor::Symbol(name))
    }

    /// The symbol for size number `index` among those that a run finds in the data.
    pub(crate) fn found(index: usize) -> Self {
        Self::symbol(&format!("{FOUND}{index}"))
    }

    /// Whether it has a symbol that the inputs' shapes do not settle.
    #[doc(hidden)]
    pub fn depends_on_data(&self) -> bool {
        self.symbols().iter().any(|name| name.starts_with(FOUND))
    }

    /// A shape of known sizes.
    pub fn shape(sizes: &[usize]) -> Vec<Self> {
        sizes.iter().map(|&size| size.into()).collect()
    }

    fn factor(factor: Factor) -> Self {
        Self {
            terms: [(vec![factor], 1)].into(),
            constant: 0,
        }
    }

    /// The value, if there are no symbols.
    pub fn as_number(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The value, if there are no symbols and it is not negative.
    pub fn size(&self) -> Option<usize> {
        self.as_number()?.try_into().ok()
    }

    /// The symbol's name, if this is one symbol alone.
    pub fn as_symbol(&self) -> Option<&str> {
        self.as_affine()
            .filter(|&(scale, _, offset)| (scale, offset) == (1, 0))
            .map(|found| found.1)
    }

    /// `(a, symbol, b)`, if this is `a * symbol + b`.
    #[doc(hidden)]
    pub fn as_affine(&self) -> Option<(i64, &str, i64)> {
        match self
            .terms
            .first_key_value()
            .map(|(product, &a)| (product.as_slice(), a))?
        {
            ([Factor::Symbol(name)], a) if self.terms.len() == 1 => Some((a, name, self.constant)),
            _ => None,
        }
    }

    /// The symbols that occur, sorted.
    pub fn symbols(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for factor in self.terms.keys().flatten() {
            match factor {
                Factor::Symbol(name) => names.push(name.as_str()),
                Factor::Pair(_, both) => names.extend(both.iter().flat_map(Self::symbols)),
            }
        }
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Restates the expression in other arithmetic, such as a file format's.
    #[doc(hidden)]
    pub fn compute<T>(&self, step: &mut dyn FnMut(DimStep<'_, T>) -> T) -> T {
        let mut terms = Vec::new();
        for (product, coefficient) in self.monomials() {
            let mut factors = Vec::new();
            for factor in product {
                let next = match factor {
                    Factor::Symbol(name) => DimStep::Symbol(name),
                    Factor::Pair(pair, both) => {
                        let [a, b] = both.each_ref().map(|size| size.compute(step));
                        match pair {
                            Pair::Floor => {
                                DimStep::Div(a, b, both.iter().all(|size| size.least() >= Some(0)))
                            }
                            Pair::Min => DimStep::Min(a, b),
                            Pair::Max => DimStep::Max(a, b),
                        }
                    }
                };
                factors.push(step(next));
            }
            if coefficient != 1 || factors.is_empty() {
                factors.push(step(DimStep::Number(coefficient)));
            }
            terms.extend(factors.into_iter().reduce(|a, b| step(DimStep::Mul(a, b))));
        }
        let sum = terms.into_iter().reduce(|a, b| step(DimStep::Add(a, b)));
        sum.unwrap_or_else(|| step(DimStep::Number(0)))
    }

    /// `self + number`.
    pub fn plus(&self, number: i64) -> Result<Self> {
        self.add(&Self::number(number))
    }

    /// `self + other`.
    pub fn add(&self, other: &Self) -> Result<Self> {
        let mut sum = self.clone();
        for (product, coefficient) in other.monomials() {
            sum.add_term(product.to_vec(), coefficient)?;
        }
        sum.bounded()
    }

    /// `self - other`.
    pub fn sub(&self, other: &Self) -> Result<Self> {
        self.add(&other.mul(&Self::number(-1))?)
    }

    /// `self * other`.
    pub fn mul(&self, other: &Self) -> Result<Self> {
        let mut result = Self::number(0);
        for (left, a) in self.monomials() {
            for (right, b) in other.monomials() {
                let mut product = [left, right].concat();
                product.sort();
                result.add_term(product, a.checked_mul(b).ok_or(Error::TooLarge)?)?;
            }
            result.check()?;
        }
        Ok(result)
    }

    /// The product of `dims`, such as the number of elements in a shape.
    pub fn product(dims: &[Self]) -> Result<Self> {
        dims.iter()
            .try_fold(Self::number(1), |product, dim| product.mul(dim))
    }

    /// `self / divisor`, rounded down. The divisor must be positive.
    pub fn floor_div(&self, divisor: i64) -> Result<Self> {
        ensure!(divisor > 0, "a size cannot be divided by {divisor}");
        let (mut whole, mut rest) = (Self::number(0), Self::number(0));
        for (product, coefficient) in self.monomials() {
            whole.add_term(product.to_vec(), coefficient.div_euclid(divisor))?;
            rest.add_term(product.to_vec(), coefficient.rem_euclid(divisor))?;
        }
        if rest.terms.is_empty() {
            return Ok(whole);
        }
        let common = rest.terms.values().fold(divisor, |a, &b| gcd(a, b));
        rest.terms
            .values_mut()
            .for_each(|coefficient| *coefficient /= common);
        rest.constant /= common;
        let divisor = divisor / common;

        // (a//b + c)//d is (a + b*c)//(b*d), which keeps a chain of strides flat.
        if let Some((product, 1)) = rest.terms.first_key_value()
            && let ([Factor::Pair(Pair::Floor, [inner, by])], 1) =
                (product.as_slice(), rest.terms.len())
            && let Some(by) = by.as_number()
        {
            let both = by.checked_mul(divisor).ok_or(Error::TooLarge)?;
            return whole.add(&inner.plus(by * rest.constant)?.floor_div(both)?);
        }
        whole.add(&Self::factor(Factor::Pair(
            Pair::Floor,
            [rest, Self::number(divisor)],
        )))
    }

    /// `self // divisor`, as in Python.
    #[doc(hidden)]
    pub fn over(&self, divisor: &Self) -> Result<Self> {
        match divisor.as_number() {
            Some(..0) => self.negated()?.over(&divisor.negated()?),
            Some(number) => self.floor_div(number),
            None => match self.exact_div(divisor) {
                Some(quotient) => Ok(quotient),
                None => Self::factor(Factor::Pair(Pair::Floor, [self.clone(), divisor.clone()]))
                    .bounded(),
            },
        }
    }

    /// `-self`.
    #[doc(hidden)]
    pub fn negated(&self) -> Result<Self> {
        self.mul(&Self::number(-1))
    }

    /// `self / divisor`, if that leaves no remainder whatever the symbols are.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let (lead, lead_coefficient) = divisor.leading()?;
        let (mut quotient, mut rest) = (Self::number(0), self.clone());
        while let Some((product, coefficient)) = rest.leading() {
            let mut product = product.to_vec();
            for factor in lead {
                product.remove(product.iter().position(|f| f == factor)?);
            }
            if coefficient.checked_rem(lead_coefficient)? != 0 {
                return None;
            }
            let mut step = Self::number(0);
            step.add_term(product, coefficient / lead_coefficient)
                .ok()?;
            rest = rest.sub(&step.mul(divisor).ok()?).ok()?;
            quotient = quotient.add(&step).ok()?;
        }
        Some(quotient)
    }

    /// Replaces each symbol for which `value` has an answer.
    pub fn substitute(&self, value: &dyn Fn(&str) -> Option<Self>) -> Result<Self> {
        let mut sum = Self::number(self.constant);
        for (product, &coefficient) in &self.terms {
            let mut term = Self::number(coefficient);
            for factor in product {
                term = term.mul(&match factor {
                    Factor::Symbol(name) => value(name).unwrap_or_else(|| Self::symbol(name)),
                    Factor::Pair(pair, [a, b]) => {
                        let (a, b) = (a.substitute(value)?, b.substitute(value)?);
                        match pair {
                            Pair::Floor => a.over(&b)?,
                            Pair::Min => a.lesser(&b)?,
                            Pair::Max => a.greater(&b)?,
                        }
                    }
                })?;
            }
            sum = sum.add(&term)?;
        }
        Ok(sum)
    }

    fn monomials(&self) -> impl Iterator<Item = (&[Factor], i64)> {
        let terms = self
            .terms
            .iter()
            .map(|(product, &c)| (product.as_slice(), c));
        terms.chain((self.constant != 0).then_some((&[][..], self.constant)))
    }

    fn leading(&self) -> Option<(&[Factor], i64)> {
        self.monomials()
            .max_by_key(|&(product, _)| (product.len(), product))
    }

    fn add_term(&mut self, product: Vec<Factor>, coefficient: i64) -> Result<()> {
        if product.is_empty() {
            self.constant = self
                .constant
                .checked_add(coefficient)
                .ok_or(Error::TooLarge)?;
            return Ok(());
        }
        let before = self.terms.remove(&product).unwrap_or(0);
        let after = before.checked_add(coefficient).ok_or(Error::TooLarge)?;
        if after != 0 {
            self.terms.insert(product, after);
        }
        Ok(())
    }

    pub(crate) fn complexity(&self) -> usize {
        let of = |factor: &Factor| match factor {
            Factor::Symbol(name) => 1 + name.len() / 64 * 16,
            Factor::Pair(_, [a, b]) => 4 + a.complexity() + b.complexity(),
        };
        self.terms.keys().flatten().map(of).sum()
    }

    pub(crate) fn check(&self) -> Result<()> {
        (self.complexity() <= MAX_COMPLEXITY)
            .then_some(())
            .ok_or(Error::TooLarge)
    }

    fn bounded(self) -> Result<Self> {
        self.check().map(|()| self)
    }
}

fn gcd(mut a: i64, mut b: i64) -> i64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
