//! Sizes as text, in Python's notation: `2*n+((h+1)//2)`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Dim, Factor, Pair};
use crate::error::{Error, Result, ensure, invalid};

/// Deeper than any expression that a `Dim` can hold.
const MAX_NESTING: usize = 160;

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.as_number() {
            return write!(f, "{number}");
        }
        for (position, (product, coefficient)) in self.monomials().enumerate() {
            match (coefficient < 0, position) {
                (true, _) => f.write_str("-")?,
                (false, 0) => {}
                (false, _) => f.write_str("+")?,
            }
            let mut parts = Vec::new();
            if coefficient.unsigned_abs() != 1 || product.is_empty() {
                parts.push(coefficient.unsigned_abs().to_string());
            }
            parts.extend(product.iter().map(|factor| match factor {
                Factor::Symbol(name) => name.clone(),
                Factor::Pair(Pair::Floor, both) => {
                    let [a, b] = both.each_ref().map(|size| {
                        match size.as_symbol().is_some() || size.size().is_some() {
                            true => size.to_string(),
                            false => format!("({size})"),
                        }
                    });
                    format!("({a}//{b})")
                }
                Factor::Pair(Pair::Min, [a, b]) => format!("min({a},{b})"),
                Factor::Pair(Pair::Max, [a, b]) => format!("max({a},{b})"),
            }));
            f.write_str(&parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Dim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text };
        let whole = parser.sum(0).and_then(|dim| {
            ensure!(parser.rest.trim().is_empty(), "an operator is missing");
            Ok(dim)
        });
        whole.map_err(|reason| invalid!("{text:?} is not a size: {reason}"))
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn sum(&mut self, depth: usize) -> Result<Dim> {
        let mut sum = self.product(depth)?;
        loop {
            if self.eat("+") {
                sum = sum.add(&self.product(depth)?)?;
            } else if self.eat("-") {
                sum = sum.sub(&self.product(depth)?)?;
            } else {
                return Ok(sum);
            }
        }
    }

    fn product(&mut self, depth: usize) -> Result<Dim> {
        let mut product = self.atom(depth)?;
        loop {
            if self.eat("*") {
                product = product.mul(&self.atom(depth)?)?;
            } else if self.eat("//") {
                product = product.over(&self.atom(depth)?)?;
            } else {
                return Ok(product);
            }
        }
    }

    fn atom(&mut self, depth: usize) -> Result<Dim> {
        ensure!(depth < MAX_NESTING, "it is nested too deeply");
        if self.eat("-") {
            return Dim::number(0).sub(&self.atom(depth + 1)?);
        }
        if let Some(name) = ["min(", "max("].into_iter().find(|name| self.eat(name)) {
            let a = self.sum(depth + 1)?;
            ensure!(self.eat(","), "a minimum or maximum needs two operands");
            let b = self.sum(depth + 1)?;
            ensure!(self.eat(")"), "a parenthesis is not closed");
            return if name == "min(" {
                a.lesser(&b)
            } else {
                a.greater(&b)
            };
        }
        if self.eat("(") {
            let inner = self.sum(depth + 1)?;
            ensure!(self.eat(")"), "a parenthesis is not closed");
            return Ok(inner);
        }
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.rest = rest;
        match word.chars().next() {
            None => Err(invalid!("a number or a symbol is missing")),
            Some('0'..='9') => word.parse().map(Dim::number).map_err(|e| invalid!("{e}")),
            Some(_) => Ok(Dim::symbol(word)),
        }
    }
}

impl Serialize for Dim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.as_number() {
            Some(number) => serializer.serialize_i64(number),
            None => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Dim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a size is a whole number or an expression")]
        enum Stored {
            Number(i64),
            Text(String),
        }
        match Stored::deserialize(deserializer)? {
            Stored::Number(number) => Ok(Self::number(number)),
            Stored::Text(text) => text.parse().map_err(serde::de::Error::custom),
        }
    }
}
