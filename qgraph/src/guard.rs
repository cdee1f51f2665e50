//! Conditions on sizes, under which a traced graph computes what its source did.

mod evaluate;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, ensure, invalid};
use crate::{Bindings, Dim, Graph};
use evaluate::{evaluate, tokens};

/// Bounds the work that a guard from a file can cause in each run.
const LONGEST: usize = 4096;

/// A condition on symbolic sizes in Python's notation, such as `n <= 16` or `h % 2 == 0`.
///
/// Tracing follows one side of each branch, so the graph is right only where the guards hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Guard {
    condition: String,
    /// Whether it only bounds what was exported, and no branch is known to depend on it.
    is_declared: bool,
}

impl Guard {
    /// The same guard as one that [`free_batch`](crate::free_batch) drops if it is on the batch.
    #[doc(hidden)]
    pub fn declared(self) -> Self {
        Self {
            is_declared: true,
            ..self
        }
    }

    /// Whether the graph is right without it.
    #[doc(hidden)]
    pub fn is_declared(&self) -> bool {
        self.is_declared
    }

    /// The symbols that occur, sorted.
    pub fn symbols(&self) -> Vec<&str> {
        let symbols = tokens(&self.condition).filter_map(|token| token.symbol());
        let mut symbols = Vec::from_iter(symbols);
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    /// Whether it holds for these sizes; `None` if they lack one of its symbols.
    pub fn holds(&self, bindings: &Bindings) -> Option<bool> {
        let size = |symbol: &str| bindings.get(symbol).map(|&size| size as f64);
        evaluate(&self.condition, &size).map(|value| value != 0.0)
    }

    /// Replaces each symbol for which `value` has an answer.
    pub fn substitute(&self, value: &dyn Fn(&str) -> Option<Dim>) -> Result<Self> {
        let mut condition = String::new();
        for token in tokens(&self.condition) {
            condition += token.space;
            condition += &match token.symbol().and_then(value) {
                Some(size) if size.as_symbol().is_some() => size.to_string(),
                Some(size) => format!("({size})"),
                None => token.text.into(),
            };
        }
        Ok(Self {
            is_declared: self.is_declared,
            ..condition.parse()?
        })
    }
}

impl Graph {
    /// Refuses sizes for which one of the [guards](Graph::guards) fails.
    pub fn check_guards(&self, bindings: &Bindings) -> Result<()> {
        let fails = |guard: &&Guard| guard.holds(bindings) == Some(false);
        let Some(guard) = self.guards().iter().find(fails) else {
            return Ok(());
        };
        let size = |symbol: &str| format!("{symbol} is {}", bindings[symbol]);
        let sizes: Vec<_> = guard.symbols().into_iter().map(size).collect();
        ensure!(!sizes.is_empty(), "the model's guard `{guard}` fails");
        Err(invalid!(
            "the model was exported for sizes with `{guard}`, but here {}. Its code may take \
             another branch there, which the export did not record; export it with an example of \
             such sizes, or without the branch",
            sizes.join(" and ")
        ))
    }

    /// Drops the declared ranges of the batch, which mean nothing where samples are independent.
    pub(crate) fn without_declared_batch(mut self) -> Self {
        let batch = self
            .sample_axis()
            .and_then(Dim::as_symbol)
            .map(String::from);
        let bounds_batch =
            |guard: &Guard| guard.is_declared && guard.symbols() == batch.as_deref().as_slice();
        if self.guards().iter().any(bounds_batch) && self.samples_are_independent() {
            self.guards_mut().retain(|guard| !bounds_batch(guard));
        }
        self
    }
}

impl PartialEq for Guard {
    fn eq(&self, other: &Self) -> bool {
        self.condition == other.condition
    }
}

impl Eq for Guard {}

impl FromStr for Guard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.len() <= LONGEST, "a guard is too long");
        ensure!(
            evaluate(text, &|_| Some(1.0)).is_some(),
            "{text:?} is not a condition on sizes"
        );
        Ok(Self {
            condition: text.trim().into(),
            is_declared: false,
        })
    }
}

impl TryFrom<String> for Guard {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Guard> for String {
    fn from(guard: Guard) -> Self {
        guard.condition
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.condition)
    }
}
